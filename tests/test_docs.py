"""Runs every shell command and Python example of the manual, and compares any output that a page shows."""

import doctest
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, eventually, specimens
from support.cryodrgn_files import array
from support.examples.cluster import demo_host
from support.receivers import webhook
from support.sshd import Sshd
from support.sweep import two_clusters, write_sweep_run
from support.writers import write_cryo, write_map

from expmonitor.cli.arguments import parse
from expmonitor.demo.relion import write_example_project
from expmonitor.demo.sweep import write_sweep
from expmonitor.workspace.workspace import Workspace

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# The lines that are not run, by a pattern that they contain.
NOT_RUN = {
    r"^(uv|pipx) ": "They download and install packages. test_installing.py runs the demo from an installed copy.",
    r"^scripts/": "They install packages, and then run the program, these tests or the benchmarks.",
    r"--completion (zsh|fish|powershell)": "They are for other shells.",
    r"^nvidia-smi ": "It needs a GPU.",
}
_EXAMPLE_ADDRESS = "ntfys://ntfy.example.org/my-runs"


def blocks(page):
    """Return the language and the text of each fenced block."""
    return re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", page.read_text(encoding="utf-8"))


def commands(language, text):
    """Return each command of a shell block, with the output that the block shows for it."""
    if language == "console":
        return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)
    return [(line, "") for line in text.splitlines() if language == "sh"]


def _write_cluster(home):
    """Write the runs that the pages name on the host `cluster`, apart from the RELION project."""
    write_cryo(home / "exp/ring"), write_cryo(home / "exp/disc")
    for lr, seed in ((0.03, 1), (0.03, 3), (0.6, 1)):
        write_sweep_run(home / "sweep", lr, seed)
    write_sweep_run(home / "projects/segmentation", 0.03, 1)
    job = {name.replace("J7", "J24"): data for name, data in specimens.cryosparc(3, 0).items()}
    specimens.lay_down(home / "CS-ribosome/J24", job)


def _write_local_files(folder):
    """Write the files that the pages name without a host, into the folder where their commands run."""
    specimens.lay_down(folder / "00_vae128", specimens.cryodrgn(2, 0) | {"analyze.2/umap.pkl": array(np.eye(4, 2))})
    write_sweep_run(folder / "results", 0.1, 1)
    write_map(folder / "averages.mrcs", np.random.default_rng(0).random((8, 8, 3)))
    (folder / "train.log").write_text("round 1: score 0.5\nround 2: score 0.7\n")
    Workspace(["demo-host:spirals"]).save(folder / "paper.json")


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Serve all the manual's hosts on loopback, and yield the folder with their files and their ssh config."""
    folder = tmp_path_factory.mktemp("hosts")
    write_sweep(folder / "home/spirals")
    write_example_project(folder / "home/barrel", edge=36)
    shutil.copytree(folder / "home/barrel", folder / "cluster/relion/barrel", copy_function=os.link)
    with ExitStack() as stack:
        servers, sweep_config = two_clusters(folder / "sweeps")
        servers.append(Sshd(folder / "sshd", sftp=f"internal-sftp -d {folder}/cluster"))
        for server in servers:
            stack.callback(server.stop)
        configs = stack.enter_context(demo_host(folder)), sweep_config, servers[-1].config
        # A host that a page names by mistake fails here, and is not looked up.
        others = "Host * !demo-host !north !south !cluster\n  HostName 127.0.0.1\n  ProxyCommand false\n"
        (folder / "config").write_text("".join(each.read_text() for each in configs) + others)
        yield folder


@pytest.fixture
def run_command(cli, tmp_path):
    """Return a function that runs one line of a shell block, and returns what it printed."""

    def until_it_has_runs(words):
        """Run a command that does not end by itself until it has downloaded or shown something, and then stop it."""
        cache, scratch = Path(os.environ["EXPMONITOR_CACHE_DIR"]), Path(tempfile.mkdtemp(dir=tmp_path))
        environment = os.environ | {"TMPDIR": str(scratch)}  # The demo's cache is a temporary folder.
        sign = "announced.json" if "--watch" in words else "last-seen.json"
        (cache / sign).unlink(missing_ok=True)
        command = [sys.executable, "-m", "expmonitor", *words]
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                eventually(lambda: (cache / sign).exists() or any(scratch.glob(f"*/{sign}")) or process.poll(), 60)
            finally:
                process.send_signal(signal.SIGTERM)
            errors = process.communicate(timeout=60)[1]
        assert process.returncode == (143 if "--watch" in words else 0) and "Traceback" not in errors, errors

    def run(line):
        program, *words = shlex.split(line, comments=True)
        if program != "expmonitor":
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            done = subprocess.run(["bash", "-ec", line], env=os.environ | {"PATH": path}, capture_output=True)
            assert (done.returncode, done.stderr) == (0, b""), line
            return done.stdout.decode()
        arguments = parse(words)
        if arguments.command in ("", "demo") or "--watch" in words:
            return until_it_has_runs(words)
        outcome = cli(*words)
        assert outcome.status == 0, (line, outcome.err)
        assert arguments.command in ("list", "sync") or not outcome.err, line  # Only these may print notes.
        if (output := str(getattr(arguments, "output", None) or "-")) != "-":
            assert Path(output).stat().st_size, line
        return outcome.out

    return run


def _without_accuracies(table):
    """Return a table's rows without the fractions, whose digits and order depend on the processor after a training."""
    return sorted(line.split() for line in re.sub(r"  +0(\.\d+)?", "", table).splitlines())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, hosts, run_command, tmp_path, monkeypatch):
    _write_cluster(hosts / "cluster")  # They are written again, so that they are still running.
    here = tmp_path / "here"
    _write_local_files(here)
    for kind in ("Class2D", "Refine3D"):  # Some pages run commands inside a project.
        (here / kind).symlink_to(hosts / "home/barrel" / kind)
    monkeypatch.chdir(here)
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(hosts / "config"))
    with webhook() as hook:
        for language, text in blocks(page):
            assert language in ("sh", "console", "python", "pycon", "json", "toml", "text")
            assert language != "text" or not re.search(r"(?m)^(\$ |expmonitor |>>> )", text), "mark it as sh or pycon"
            if language == "python":
                exec(text, {})
            for line, shown in commands(language, text):
                if not any(re.search(pattern, line) for pattern in NOT_RUN):
                    line = line.replace(_EXAMPLE_ADDRESS, hook.address)
                    assert set(re.findall(r"\w+://\S+", line)) <= {hook.address}, "it could reach another computer"
                    printed = run_command(line)
                    comparable = _without_accuracies if "val_accuracy" in shown else str
                    assert not shown or comparable(printed) == comparable(shown)
    assert not doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed
    if page.stem == "walkthrough-relion":
        rows = (here / "micrographs.csv").read_text().splitlines()[1:]
        assert sum(float(row.rpartition(",")[2]) > 5 for row in rows) == 34
    if page.stem == "walkthrough-figure":
        assert "0.58 to 2.04" in (here / "table1.tex").read_text()
