"""The run list as a tree."""

import pytest
from PyQt5.QtCore import QEvent, QPoint, Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication, QLineEdit
from support import age
from support.projects import write_project
from support.specimens import lay_down
from support.writers import write_cryo, write_training

from expmonitor.analysis.parameters import labels
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare.filters import Query
from expmonitor.charts.compare.grouping import largest_similar_set, similar_to_ticked
from expmonitor.gui.runs.run_painter import RowPainter
from expmonitor.gui.runs.run_text import state_counts
from expmonitor.gui.runs.run_tree import HostTree
from expmonitor.model.location import Location, RunId
from expmonitor.model.run import Run
from expmonitor.model.states import State

NAMES = ("deep/er/a1", "deep/er/a2", "deep/er/a3", "flat/b1", "flat/b2", "lone/c1")


def run(path, name="", format="table", **fields):
    return Run(RunId(Location(path)), name or path.rpartition("/")[2], format, **fields)


def outline(rows):
    return [" " * row.depth + row.title for row in rows]


def index_of(view, title):
    return view.model().index([row.title for row in view.rows].index(title))


def click(user, title, x=120):
    view = user.window.run_list
    user.mouse(view, QPoint(x, view.visualRect(index_of(view, title)).top() + 10))


def ticked(user):
    return [each.run.name for each in user.model.context.ticked]


@pytest.fixture
def user(runs, opened):
    for name in NAMES:
        write_training(runs / name)
    user = opened(runs)
    user.until(lambda: user.steps() == [49] * 6)
    return user


def test_chains_collapse_jobs_keep_their_order_and_a_filter_only_takes_rows_away():
    project = RunId(Location("/d/em/ribo"))
    runs = [run(f"/d/{name}") for name in NAMES]
    runs += [run(f"/d/em/ribo/{name}", project=project) for name in ("Class2D/job010", "Import/job001")]
    runs += [run(f"/d/logs/version_{n}", f"logs/version_{n}") for n in (0, 1)]
    styled = [StyledRun(each, each.name, "") for each in runs]
    rows = HostTree("h", {each.location for each in runs}, (), ()).rows(styled)
    assert outline(rows) == [
        *("h", " c1", " deep/er", "  a1", "  a2", "  a3", " flat", "  b1", "  b2"),
        *(" em/ribo", "  Import/job001", "  Class2D/job010", " logs", "  version_0", "  version_1"),
    ]
    assert outline(HostTree("h", {"/d/flat/b2"}, (), ()).rows(styled)) == ["h", " flat", "  b2"]


def test_a_branch_ticks_its_runs_and_a_fold_outlasts_updates(user, runs):
    view = user.window.run_list
    click(user, "deep/er", 18)
    assert ticked(user) == ["b1", "b2", "c1"]
    click(user, "a2", 25)
    click(user, "deep/er", 18)
    assert len(ticked(user)) == 6
    click(user, "deep/er", 37)
    write_training(runs / "deep/d1")
    user.act("refresh")
    user.until(lambda: len(user.steps()) == 7)
    assert outline(view.rows)[1:6] == [" c1", " deep", "  d1", "  er", " flat"]


def test_the_keys_walk_fold_and_tick(user):
    view = user.window.run_list
    click(user, "b2")
    for key in (Qt.Key_Left, Qt.Key_Left, Qt.Key_Space):
        QTest.keyClick(view, key)
        user.until(lambda: True)
    assert outline(view.rows)[-1] == " flat" and ticked(user) == ["a1", "a2", "a3", "c1"]
    for key in (Qt.Key_Right, Qt.Key_Down):
        QTest.keyClick(view, key)
        user.until(lambda: True)
    assert user.model.selected.endswith("b1")


def test_runs_that_appear_above_do_not_move_what_is_in_view(runs, opened):
    for number in range(30):
        write_training(runs / f"m{number}", count=2)
    user = opened(runs)
    user.until(lambda: len(user.steps()) == 30)
    view = user.window.run_list
    view.verticalScrollBar().setValue(400)
    before = view.visualRect(index_of(view, "m15"))
    write_training(runs / "a", count=2)
    user.act("refresh")
    user.until(lambda: len(user.steps()) == 31)
    assert view.visualRect(index_of(view, "m15")) == before


def test_several_runs_are_tagged_and_keep_their_own_tags(user, runs):
    user.model.annotate(str(runs / "flat/b1"), tags=("own",))
    user.window.run_list.setCurrentIndex(index_of(user.window.run_list, "flat"))
    user.act("edit")
    form = user.dialog()
    form.findChild(QLineEdit).setText("paper")
    form.accept()
    assert [user.model.annotations(str(runs / name)).tags for name in NAMES[3:]] == [("own", "paper"), ("paper",), ()]


def test_pointing_goes_both_ways(user, runs):
    view = user.window.run_list
    user.mouse(view, view.visualRect(index_of(view, "b1")).center(), button=Qt.NoButton)
    assert user.model.pointed == str(runs / "flat/b1")
    QApplication.sendEvent(view.viewport(), QEvent(QEvent.Leave))
    assert not user.model.pointed
    click(user, "deep/er", 37)
    for name, title in (("flat/b2", "b2"), ("deep/er/a1", "deep/er")):
        user.model.point_at(str(runs / name))
        assert [row.title for row in view.rows if view.painter.is_pointed(row)] == [title]


def test_a_mixed_folder_is_counted_ticks_one_kind_and_offers_location_and_log(runs, opened):
    write_training(runs / "t1"), write_training(runs / "t2")
    (write_cryo(runs / "ring") / "stdout").write_text("x\nExperiment: ring\n")
    jobs = {"Import/job001": [], "Novel/job002": [], "Novel/job003": []}
    write_project(runs / "ribo", jobs, {"Novel/job002": "Failed", "Novel/job003": "Failed"})
    user = opened(runs)
    user.until(lambda: len(user.steps()) == 6)
    assert ticked(user) in (["t1", "t2"], ["ring"])  # by which were read first
    view = user.window.run_list
    project = view.rows[index_of(view, "ribo").row()]
    assert [each.words for each in state_counts(project.runs, user.window.bridge)] == ["2 failed", "1 finished"]
    click(user, "ring")
    user.act("copy_location")
    user.act("show_log")
    assert QApplication.clipboard().text() == str(runs / "ring") and user.window.tabs.panel.title == "Log"


def test_a_long_name_keeps_its_end(runs, opened, monkeypatch):
    write_training(runs / "resnet50_imagenet_augmented_cosine_warmup_lr0.0003_seed17")
    user, drawn = opened(runs), []
    user.until(lambda: user.steps() == [49])
    monkeypatch.setattr(RowPainter, "_draw_pair", staticmethod(lambda *given: drawn.append(given[2][0])))
    user.window.run_list.grab()
    assert any(text.startswith("…") and text.endswith("_lr0.0003_seed17") for text in drawn)


def test_details_that_do_not_fit_are_left_out_whole(runs, opened, monkeypatch):
    write_training(runs / "a")
    user, drawn = opened(runs), []
    user.until(lambda: user.steps() == [49])
    user.model.annotate(str(runs / "a"), tags=("a-tag-that-is-far-too-long-for-the-list-of-runs-to-show",))
    user.until(lambda: True)
    monkeypatch.setattr(RowPainter, "_draw_pair", staticmethod(lambda *given: drawn.append(given[2][0])))
    user.window.run_list.grab()
    assert "step 49 …" in drawn


def test_a_sweep_is_ticked_though_its_logs_were_found_first(runs, opened, monkeypatch):
    monkeypatch.setattr("expmonitor.monitor.host_group._PUBLISH_SECONDS", -1)  # each run is shown once it is read
    printed = "".join(f"step {step} reward {step}\n" for step in range(9))
    logs = {f"logs/x-4815{task}.out": f"Writing to runs/r{task}\n{printed}".encode() for task in (0, 1)}
    lay_down(runs / "sweep", logs)
    user = opened(runs)
    user.until(lambda: len(ticked(user)) == 2)
    for task in (0, 1):
        write_training(runs.parent / f"new/r{task}")
    (runs.parent / "new").rename(runs / "sweep/runs")
    user.until(lambda: [each.run.name for each in user.model.runs] == ["r0", "r1"])
    assert ticked(user) == ["r0", "r1"]


def test_of_many_runs_the_newest_are_ticked(runs, opened, monkeypatch):
    monkeypatch.setattr("expmonitor.gui.runs.arrivals.MOST_TICKED_BY_DEFAULT", 2)
    monkeypatch.setattr("expmonitor.monitor.host_group._PUBLISH_SECONDS", 600)  # all runs are shown together
    for name, seconds in {"a": 900, "b": 600, "c": 800, "d": 500}.items():
        write_training(runs / name)
        age(runs / name, seconds)
    user = opened(runs)
    user.until(lambda: user.steps() == [49] * 4)
    assert ticked(user) == ["b", "d"]


def test_only_runs_of_one_kind_and_project_go_together():
    ours = [run(f"/a/{n}", series={"loss": None, "acc": None}) for n in range(2)]
    begun, theirs = run("/a/new", series={"loss": None}), run("/b/0", series={"reward": None})
    job = run("/p/job1", series={"loss": None}, project=RunId(Location("/p")))
    assert largest_similar_set([theirs, job, *ours]) == ours
    assert similar_to_ticked([theirs, begun, job, run("/c", format="cryo")], ours) == [begun]


def test_the_filter_sees_paths_and_aliases():
    one = run("/engineering/failed/groel/job007", alias="all_D7", state=State.FINISHED)
    texts = ("groel", "/groel/job", "all_d7", "alias=all*", "path=*/groel/*", "ring", "failed", "path!=*groel*")
    assert [Query(text).admits(one, "job007") for text in texts] == [True] * 5 + [False] * 3


def test_a_namesake_of_another_format_changes_no_label():
    twins = [run(f"/{lr}/net", params={"lr": lr, "depth": 2}) for lr in (1, 2)]
    stranger = run("/x/net", format="cryo", params={"k": 3})
    assert labels([*twins, stranger])[:2] == labels(twins) == ["net (lr=1)", "net (lr=2)"]


def test_names_from_a_tracker_stay_in_the_label():
    runs = [run("/d/old/mlruns/1/d199a8", "net"), run("/d/new/mlruns/1/d25551", "net")]
    assert labels(runs) == ["net (old)", "net (new)"]
