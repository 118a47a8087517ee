"""The walk-throughs' commands work on the data of their pictures, and print what the pages show."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT
from support.examples.cluster import demo_host

from expmonitor.demo.relion import write_example_project
from expmonitor.demo.sweep import write_sweep
from expmonitor.workspace.workspace import Workspace

COMMAND = re.compile(r"(?m)^expmonitor (.*)|^\$ expmonitor (.*)\n((?s:.*?))```")


@pytest.fixture
def follow_page(tmp_path, monkeypatch, cli):
    """Runs a page's commands. Gives what the page shows beside what was printed, for those that show their output."""

    def follow(name, config):
        monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(config))
        monkeypatch.chdir(tmp_path)
        outputs = []
        for silent, shown, output in COMMAND.findall((ROOT / f"docs/walkthrough-{name}.md").read_text()):
            words = shlex.split(silent or shown)
            if words[0] not in ("list", "sync", "compare", "export"):  # the window would open these runs
                words.insert(0, "list")
            outcome = cli(*words)
            assert outcome.status == 0, (words, outcome.err)
            assert Path(words[-1]).stat().st_size if "-o" in words else outcome.out, words
            outputs += [(output, outcome.out)] if shown else []
        return outputs

    return follow


@pytest.fixture
def home(tmp_path):
    """An ssh config for a host with the RELION project."""
    write_example_project(tmp_path / "home/barrel", edge=36)
    with demo_host(tmp_path) as config:
        yield config


def test_the_relion_project(follow_page, home, tmp_path):
    ((shown, printed),) = follow_page("relion", home)
    assert shown == printed
    rows = (tmp_path / "micrographs.csv").read_text().splitlines()[1:]
    assert sum(float(row.rpartition(",")[2]) > 5 for row in rows) == 34


def test_the_figure(follow_page, home, tmp_path):
    write_sweep(tmp_path / "home/spirals")
    Workspace(["demo-host:spirals"]).save(tmp_path / "paper.json")
    follow_page("figure", home)
    assert (tmp_path / "results.tex").read_text().count(" & 3 & ") == 4
    assert "0.58 to 2.04" in (tmp_path / "table1.tex").read_text()


def test_the_sweep(follow_page, home, tmp_path):
    def groups(table):
        """Return the rows without the accuracies, whose last digits depend on the processor."""
        return sorted(line.split() for line in re.sub(r"  +0(\.\d+)?", "", table).splitlines())

    write_sweep(tmp_path / "home/spirals")
    ((shown, printed),) = follow_page("sweep", home)
    assert groups(shown) == groups(printed)
