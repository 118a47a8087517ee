import doctest
import re
import shlex

from support import ROOT
from support.sshd import Sshd
from support.sweep import two_clusters, write_sweep_run
from support.writers import write_cryo

from expmonitor.cli.arguments import parse
from expmonitor.workspace.workspace import Workspace


def test_the_python_examples(tmp_path, monkeypatch, closing):
    write_cryo(tmp_path / "home/exp/ring"), write_cryo(tmp_path / "home/exp/disc")
    for lr, seed in ((0.03, 1), (0.03, 3), (0.6, 1)):
        write_sweep_run(tmp_path / "home/sweep", lr, seed)
    server = closing(Sshd(tmp_path / "sshd", sftp=f"internal-sftp -d {tmp_path}/home"))
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testfile(str(ROOT / "docs/python.md"), module_relative=False, encoding="utf-8")
    assert outcome.attempted > 10 and not outcome.failed


def test_the_walk_throughs_commands(tmp_path, monkeypatch, closing, cli):
    servers, config = two_clusters(tmp_path)
    for server in servers:
        closing(server)
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(config))
    monkeypatch.chdir(tmp_path)
    Workspace(["north:sweep", "south:sweep"]).save(tmp_path / "paper.json")
    commands = re.findall(r"(?m)^expmonitor (.*)", (ROOT / "docs/comparing.md").read_text())
    assert len(commands) > 5
    for command in commands:
        assert cli(*shlex.split(command))[::2] == (0, ""), command


def test_the_commands_of_the_general_pages(tmp_path, monkeypatch, closing, cli):
    for folder in ("sweep", "exp", "projects/segmentation"):
        write_sweep_run(tmp_path / "home" / folder, 0.03, 1)
    server = closing(Sshd(tmp_path / "sshd", sftp=f"internal-sftp -d {tmp_path}/home"))
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
    monkeypatch.chdir(tmp_path)
    pages = ("window", "commands", "connecting", "search", "states", "jobs", "alerts")
    text = "".join((ROOT / f"docs/{page}.md").read_text(encoding="utf-8") for page in pages)
    commands = re.findall(r"(?m)^expmonitor (.*)", "".join(re.findall(r"(?s)```sh\n(.*?)```", text)))
    assert len(commands) > 10
    for words in (shlex.split(command, comments=True) for command in commands):
        # The window and a watch do not end by themselves, so they are only parsed.
        if parse(words).command not in ("", "demo") and "--watch" not in words:
            assert cli(*words)[0] == 0, words


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
