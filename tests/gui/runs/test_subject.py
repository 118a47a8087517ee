"""What the window shows: a summary, one run, or the ticked runs."""

import json

import pytest
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtTest import QTest
from support import eventually
from support.writers import write_training
from tensorboardX import SummaryWriter

from expmonitor.charts import pages


def names(styled):
    return [each.run.name.rpartition("/")[2] for each in styled]


def click(user, title):
    view = user.window.run_list
    index = view.model().index([row.title for row in view.rows].index(title))
    user.mouse(view, QPoint(120, view.visualRect(index).top() + 10))


def heading(user):
    shown = user.window.heading
    return (shown.subject if shown.subject.isVisible() else shown.name).text()


def loaded(user, count):
    user.until(lambda: len(user.model.runs) == count and not user.model.awaits_subject)
    return user


@pytest.fixture
def user(runs, opened):
    for number, name in enumerate(("a/a1", "a/a2", "b/b1", "b/b2")):
        write_training(runs / name, seed=number, **{f"of_{name[0]}": number})
    return loaded(opened(runs), 4)


def test_a_named_folder_is_the_scope_and_a_named_run_is_selected(user, runs, opened):
    assert user.model.context.scope.title == runs.name
    user.window.close()
    assert names(loaded(opened(runs / "b"), 4).model.context.scope.runs) == ["b1", "b2"]
    context = loaded(opened(runs / "a/a2"), 4).model.context
    assert context.scope is None and names(context.compared) == ["a2"]


def test_the_mouse_and_the_keys_select_a_folder_or_a_run(user):
    click(user, "b")
    assert (user.window.tabs.panel.title, heading(user)) == ("Summary", "Summary: b")
    assert (user.model.context.scope.title, names(user.model.context.scope.runs)) == ("b", ["b1", "b2"])
    QTest.keyClick(user.window.run_list, Qt.Key_Down)
    user.until(lambda: user.model.context.scope is None)
    assert user.model.selected.endswith("b1") and heading(user) == "4 ticked runs"
    QTest.keyClick(user.window.run_list, Qt.Key_Left)
    user.until(lambda: user.model.context.scope and user.model.context.scope.title == "b")


def test_several_hosts_have_a_row_for_all_of_them(runs, sshd, opened):
    user = loaded(opened(write_training(runs / "a"), f"cluster:{write_training(runs / 'b')}"), 2)
    assert user.model.context.scope.title == "All hosts"
    click(user, "cluster")
    assert names(user.model.context.scope.runs) == ["b"]
    click(user, "All hosts")
    assert len(user.model.context.scope.runs) == 2


def test_an_unticked_run_shows_only_its_own_curves(user, runs, cli, tmp_path):
    click(user, "b2")
    user.model.tick([str(runs / "b/b2")], False)
    user.until(lambda: heading(user) == "3 ticked runs")
    click(user, "b2")
    assert names(user.model.context.compared) == ["b2"] and heading(user).endswith("b2")
    user.window.save_workspace(saved := tmp_path / "saved.json")
    user.until(saved.exists)
    assert {row["run"] for row in cli("export", "--workspace", saved, "-o", "-").rows} == {"b2"}


def test_a_workspace_without_a_scope_opens_on_its_ticked_runs(runs, opened, tmp_path):
    places = [str(write_training(runs / name)) for name in "abc"]
    ticks = {place: {"ticked": place != places[2]} for place in places}
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps({"version": 1, "locations": places, "runs": ticks, "selected": places[2]}))
    user = loaded(opened(workspace=saved), 3)
    assert (user.window.tabs.panel.title, heading(user)) == ("Overview", "2 ticked runs")


def test_compare_covers_the_selected_folder_or_the_ticked_runs(user, runs):
    click(user, "b")
    table = user.tab("Compare").table
    assert len(table.as_shown().rows) == 2 and "of_b" in table.as_shown().columns
    assert "of_a" not in table.as_shown().columns
    user.model.tick([str(runs / "a/a1")], False)
    click(user, "b1")
    user.until(lambda: len(table.as_shown().rows) == 3)
    assert heading(user) == "3 ticked runs"


def test_a_failed_run_leads_with_its_error_and_the_end_of_its_log(runs, opened):
    lines = "step 1\nTraceback (most recent call last):\n  File 'x.py', line 1\nValueError: bad batch\n"
    (write_training(runs / "a") / "slurm-7.out").write_text(lines)
    user = loaded(opened(runs / "a"), 1)
    failure = user.tab("Overview").failure
    user.until(lambda: failure.text.toPlainText() == lines.rstrip())
    assert failure.isVisible() and "ValueError: bad batch" in failure.error.text()


def test_a_run_that_is_being_downloaded_is_loading(runs, proxy, watch):
    for number in range(3):
        write_training(runs / f"r{number}", count=20_000)
    proxy.rate = 500_000
    monitors, seen = watch(f"cluster:{runs}"), set()

    def arrived():
        found = [each.run for each in monitors.statuses if each.run.name.startswith("r") and each.run.format]
        seen.update((run.is_loading, run.detail[-1:]) for run in found if not run.series)
        return sum(run.step == 19_999 and not run.is_loading for run in found) == 3

    eventually(arrived)
    assert seen == {(True, "%")}


def test_the_overview_of_a_language_model_has_its_health_and_no_bookkeeping_tiles(runs, opened):
    curves = ("train/loss", "val/loss", "val/ppl", "lr", "train/grad_norm", "perf/tokens_per_sec", "perf/mfu")
    with SummaryWriter(str(runs / "llm")) as writer:
        for step in range(1, 4):
            writer.add_histogram("weights", [0.0, 1.0, 2.0 * step], step)
            for name in curves:
                writer.add_scalar(name, 1 / step, step)
        for name, value in {"test/acc": 0.5, "system/cpu": 40, "start_time": 1.7e9, "timestamp": 5}.items():
            writer.add_scalar(name, value, 0)
    user = loaded(opened(runs / "llm"), 1)
    charts = {name for spec in pages.overview_specs(user.model.context) for name in spec.arguments.get("names", ())}
    assert charts >= set(curves)
    for tab in ("Overview", "Metrics"):
        assert [each.name for each in user.tab(tab).value_tiles.values] == ["test/acc"]
    assert ("weights",) in [spec.arguments["names"] for spec in user.tab("Metrics").specs()]
    assert "Diagnostics" not in user.tabs()
