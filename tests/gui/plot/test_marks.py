"""Gone runs, earlier attempts and a search's notes, where the user looks."""

from dataclasses import replace

import pytest
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtWidgets import QMessageBox
from support.oversized import place
from support.writers import write_training

from expmonitor.gui.runs.run_text import details_text, state_phrase
from expmonitor.gui.shell.storage_dialog import StorageDialog
from expmonitor.runs.run_loader import RunLoader
from expmonitor.sync.search.scanner import DirectoryScanner
from expmonitor.workspace.annotations import RunAnnotations
from expmonitor.workspace.workspace import Workspace

NOTE = "data: 12,000 like files were passed over"


@pytest.fixture
def marked(runs, monkeypatch):
    marks = {"purged": {"gone": True}, "rerun": {"attempts": 2, "former_locations": (str(runs / "old"),)}}
    for name in marks:
        write_training(runs / name)
    judged = RunLoader._judged
    monkeypatch.setattr(RunLoader, "_judged", lambda *given: replace(run := judged(*given), **marks[run.name]))
    monkeypatch.setattr(DirectoryScanner, "notes", lambda self: (NOTE,))
    return runs


def test_commands_show_them_and_do_not_fail(marked, cli):
    listed = cli("list", marked, "--json")
    assert (listed.status, listed.err) == (0, f"expmonitor: {NOTE}\n")
    assert [(run["gone"], run["attempts"]) for run in listed.json] == [(True, 0), (False, 2)]
    head, purged, rerun = cli("list", marked).out.splitlines()
    assert "earlier attempts" in head and purged.split()[2::2] == ["running", "gone"] and rerun.split()[-2] == "2"
    assert cli("sync", marked) == (0, "2 runs, up to date; 1 gone\n", f"expmonitor: {NOTE}\n")
    rows = cli("compare", marked, "-o", "-").rows
    assert [(row["state"], row["files"]) for row in rows] == [("running", "gone"), ("running", "")]
    assert [run["gone"] for run in cli("compare", marked, "--json").json] == [True, False]


def test_a_command_follows_a_rename(marked, cli, tmp_path):
    Workspace([str(marked)], {str(marked / "old"): RunAnnotations(name="best")}).save(tmp_path / "w.json")
    assert [run["name"] for run in cli("compare", "--workspace", tmp_path / "w.json", "--json").json] == [
        "purged",
        "best",
    ]


def test_the_run_list_shows_them_quietly(marked, opened):
    user = opened(marked)
    user.until(lambda: len(user.steps()) == 2 and user.window.bridge.hosts[0].notes)
    purged, rerun = (each.run for each in user.model.runs)
    assert state_phrase(user.window.bridge.statuses[purged.location], True).text == "gone · running"
    assert details_text(rerun, True).startswith("↻2")
    rows = user.window.run_list.model()
    assert NOTE in rows.index(0).data(Qt.ToolTipRole) and "2 earlier attempts" in rows.index(2).data(Qt.ToolTipRole)
    assert not user.window.banner.isVisible()
    user.mouse(user.window.run_list, user.window.run_list.visualRect(rows.index(0)).bottomLeft() + QPoint(90, -12))
    assert NOTE in user.window.run_list.findChild(QMessageBox).text() and not user.window.run_list.folded


def test_storage_keeps_the_ends_of_paths(opened):
    user = opened()
    dialog = StorageDialog(user.window, user.window.bridge, user.window.workers, user.model)
    assert dialog.table.textElideMode() == Qt.ElideLeft


def test_an_overlong_integer_does_not_stop_the_window(opened, runs):
    for name, value in (("a", "1"), ("b", "0x" + "7" * 4000), ("c", "7" * 40_000)):
        place(runs / name, "hparams.yaml", f"big: {value}")
    user = opened(runs)
    user.until(lambda: user.steps() == [99] * 3)
    assert len(user.tab("Compare").table.as_shown().rows) == 3
