import json

import pytest
from PyQt5.QtCore import Qt

from expmonitor.gui.runs.parts import PartsDialog


def version(runs, number, steps, lr=0.1):
    (folder := runs / f"version_{number}").mkdir()
    (folder / "hparams.yaml").write_text(f"lr: {lr}\nmax_epochs: {number + 3}\n")
    (folder / "metrics.csv").write_text("step,loss\n" + "".join(f"{step},{number}\n" for step in steps))
    return str(folder)


def lists(user, *locations):
    user.until(lambda: [each.run.location for each in user.model.runs] == list(locations))
    user.until(lambda: not user.model.awaits_subject)  # Notes follow a split only once the host is fully listed.


def choose(user, name):
    action = user.window.menus.actions[name]
    action.parent().aboutToShow.emit()
    assert action.isEnabled()
    action.trigger()


def test_a_part_is_split_off_from_the_heading_and_the_split_is_saved_and_undone(runs, opened, qtbot, cli, tmp_path):
    first, later = version(runs, 0, (10, 20, 30)), version(runs, 1, (40, 50))
    user = opened(runs)
    lists(user, first)
    assert user.window.heading.parts.text() == "2 parts…"
    qtbot.mouseClick(user.window.heading.parts, Qt.LeftButton)
    qtbot.mouseClick(user.window.findChild(PartsDialog).split_buttons[later], Qt.LeftButton)
    lists(user, first, later)
    assert len(user.model.context.ticked) == 2 and not user.window.heading.parts.isVisible()
    user.model.select(later)
    user.until(user.window.menus.actions["automatic"].isVisible)
    user.model.merge(["/elsewhere/a", "/elsewhere/b"])
    user.window.save_workspace(saved := tmp_path / "saved.json")
    user.until(saved.exists)
    assert "elsewhere" not in saved.read_text()
    choose(user, "undo_correction")
    assert len({row["run"] for row in cli("export", "--workspace", saved, "--metric", "loss", "-o", "-").rows}) == 2
    choose(user, "undo_correction")
    lists(user, first)
    assert not user.window.menus.actions["automatic"].isVisible()
    (record,) = cli("list", "--json", runs).json
    assert [part["location"] for part in record["parts"]] == [first, later] and "questions" not in record


def test_a_merge_carries_text_over_and_a_split_gives_it_back(runs, opened):
    first, later = version(runs, 0, (10, 20, 30)), version(runs, 1, (40, 50), lr=1)
    user = opened(runs)
    lists(user, first, later)
    user.model.annotate(first, note="warm-up", tags=("a",), ticked=False)
    user.model.annotate(later, name="best", note="tuned", tags=("b",))
    user.window.run_list.selectAll()
    choose(user, "merge")
    lists(user, first)
    assert user.model.annotations(first).text == ("best", "warm-up\ntuned", ("a", "b")) and user.model.context.ticked
    user.model.annotate(first, note="written while joined")
    choose(user, "split")
    lists(user, first, later)
    assert user.model.annotations(first).text == ("", "written while joined", ("a",))
    assert user.model.annotations(later).text == ("best", "tuned", ("b",))


@pytest.mark.parametrize("merges", [True, False])
def test_a_question_is_answered_with_one_click(runs, opened, qtbot, merges):
    first, second, later = version(runs, 0, (10, 20, 30)), version(runs, 1, (10, 20, 30)), version(runs, 2, (40, 50))
    user = opened(runs)
    lists(user, first, second, later)
    user.model.select(later)
    question = user.window.heading.question
    user.until(question.isVisible)
    qtbot.mouseClick(question.answers[1] if merges else question.keep_apart, Qt.LeftButton)
    user.until(lambda: not question.isVisible())
    assert [each.run.step for each in user.model.runs] == ([30, 50] if merges else [30, 30, 50])


@pytest.mark.parametrize(("lr", "has_starts"), [(0.1, False), (1, True)])
def test_a_figure_saved_of_the_later_part_shows_the_whole_run_under_its_name(runs, cli, tmp_path, lr, has_starts):
    first, later = version(runs, 0, (10, 20, 30)), version(runs, 1, (40, 50), lr)
    entries = {first: {"ticked": False, "colour": "#111111"}, later: {"name": "mine", "colour": "#222222"}}
    stored = {"version": 1, "locations": [str(runs)], "runs": entries, "starts": {later: first} if has_starts else {}}
    (saved := tmp_path / "saved.json").write_text(json.dumps(stored))
    table = cli("export", "--workspace", saved, "--metric", "loss", "-o", "-")
    assert table.column("value") == [0, 0, 0, 1, 1] and {row["run"] for row in table.rows} == {"mine"}
