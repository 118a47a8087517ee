"""The manual's links lead somewhere, and its page on commands leaves nothing out."""

import json
import re
import shlex
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from support import ROOT
from support.writers import write_training

from expmonitor.charts.catalogue import names_without_arguments
from expmonitor.cli import arguments

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
every_command = pytest.mark.parametrize("command", ["", "demo", "list", "sync", "export", "compare"])


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if not leads_somewhere(page, link)]


def undocumented(words):
    code = " ".join(re.findall(r"`([^`\n]+)`", COMMANDS))
    return set(words) - set(re.findall(r"[\w-]+", code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


@every_command
def test_every_option_has_help_text(command):
    assert [action.dest for action in arguments._parser(command, ())._actions if not action.help] == []


@every_command
def test_help_gives_examples_that_parse(cli, command):
    examples = cli(*command.split(), "--help")[1].partition("\nexamples:\n")[2].splitlines()
    assert {arguments.parse(shlex.split(example)[1:]).command for example in examples} == {command}


@every_command
def test_every_option_is_documented(cli, command):
    status, text, _ = cli(*command.split(), "--help")
    options = re.findall(r"(?<=\s)--?[a-z][a-z-]*\b", text)
    assert status == 0 and "--offline" in options
    assert undocumented(options) == set()


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[2:] if f"](docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_wheel_has_the_whole_manual_and_no_script_of_it(tmp_path):
    with zipfile.ZipFile(next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"]))) as wheel:
        wheel.extractall(tmp_path)
    package = tmp_path / "expmonitor"
    assert {file.suffix for file in package.glob("docs/**/*.*")} == {".md", ".png"}
    assert (package / "resources/style.qss").exists()
    for page in PAGES:
        assert broken_links(package / page.relative_to(ROOT)) == []


def test_every_named_chart_is_documented():
    assert undocumented(names_without_arguments()) == set()


@pytest.mark.parametrize(
    "command", ["list", "list --jobs", "compare --at-best train_loss", "compare --group-by lr --at-best train_loss"]
)
def test_every_json_key_is_documented(cli, runs, command):
    for rate in (0.1, 0.3):
        write_training(runs / f"lr{rate}", 50, rate, 1)
    (runs / "slurm-48151.out").write_text("Killed\n")
    first, *_ = json.loads(cli(*command.split(), runs, "--json")[1])
    assert "name" in first
    assert undocumented(first) == set()
