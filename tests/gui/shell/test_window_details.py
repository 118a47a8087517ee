"""Shortcuts, headings and keys, and the work that an update leaves undone."""

import threading
from types import SimpleNamespace

import platformdirs
import pytest
from PyQt5.QtCore import QPoint
from support import age
from support.saved_settings import table, write_files

from expmonitor.charts import pages
from expmonitor.gui import app
from expmonitor.gui.maps import chimerax
from expmonitor.gui.runs.run_text import evidence_text
from expmonitor.gui.shell import status_widgets
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.monitor import host_driver
from expmonitor.monitor.alert_delivery import settings_path
from expmonitor.sync.search import subfolders


def write_run(folder, lr=0.1, seed=0):
    folder.mkdir()
    (folder / "config.yaml").write_text(f"lr: {lr}\nseed: {seed}\n")
    (folder / "metrics.csv").write_text("step,loss\n1,4\n2,2\n")
    return folder


def append(folder):
    with (folder / "metrics.csv").open("a") as log:
        log.write("3,1\n")


def test_the_heading_gives_the_age_of_the_last_write_once(opened, runs):
    age(write_run(runs / "a"), 150)
    user = opened(runs)
    heading = user.window.heading
    user.until(lambda: heading.state.text().startswith("last wrote"))
    assert heading.evidence.text() == ""


def test_the_heading_says_when_only_the_newest_runs_are_listed_so_far(opened, sshd, runs, monkeypatch):
    monkeypatch.setattr(subfolders, "MANY_TO_SEARCH", 2)
    monkeypatch.setattr(subfolders, "SEARCHED_FIRST", 2)
    monkeypatch.setattr(host_driver, "_NEWEST_SECONDS", 600)
    for seed in range(3):
        age(write_run(runs / f"seed{seed}", seed=seed), 90_000 - seed)
    user = opened(f"cluster:{runs}")
    user.until(lambda: user.window.heading.counts.text() == "2 loading · searching for older runs…")
    user.window.bridge.monitors.refresh()
    user.until(lambda: user.window.heading.counts.text() == "3 quiet")


@pytest.mark.parametrize(
    ("evidence", "rest"),
    [
        ("It last wrote 2.5 h ago; it writes about every 3 h.", "It writes about every 3 h."),
        ("It last wrote 2 min ago. Joined to its start, a.", "Joined to its start, a."),
        ("Its files are dated in the future.", "Its files are dated in the future."),
    ],
)
def test_the_rest_of_the_evidence_stays(evidence, rest):
    run = Run(RunId(parse_location("/a")), "a", "test", state=State.RUNNING, is_certain=False, evidence=evidence)
    assert evidence_text(run) == rest


def test_dots_have_a_key_and_a_group_tells_of_a_failed_member(opened, runs):
    for at in range(4):
        write_run(runs / f"r{at}", (0.1, 0.2)[at % 2], at // 2)
    (runs / "r3" / "slurm-1.out").write_text("Traceback (most recent call last):\nValueError: x\n")
    user = opened(runs)
    user.until(lambda: user.steps() == [2] * 4 and user.model.runs[3].run.state == State.FAILED)
    tab = user.tab("Compare")
    assert [key[:2] for key in tab.card.legend.entries] == [each[1:] for each in user.model.runs]
    user.model.set_options(group_by=("lr",))
    user.until(lambda: tab.table.as_shown().columns[0] == "group")
    assert [key[:2] for key in tab.card.legend.entries] == [(g.label, g.colour) for g in user.model.groups().values()]
    assert {row[0]: row[-1] for row in tab.table.as_shown().rows} == {"lr=0.1": None, "lr=0.2": "1 of 2 failed"}


def test_derived_metrics_wait_for_their_worker_and_never_go_missing(opened, runs, qtbot):
    user = opened(folder := write_run(runs / "a"))
    user.until(lambda: user.steps() == [2])
    user.model.set_expressions({"twice": "2 * loss"})
    user.until(lambda: "twice" in user.model.runs[0].run.series)

    def values():
        return user.model.runs[0].run.series["twice"].values.tolist()

    gate = threading.Event()
    user.window.workers.derived.submit("gate", gate.wait, lambda _: None)
    append(folder)
    qtbot.waitUntil(lambda: user.window.bridge.runs[0].step == 3, timeout=40_000)
    assert values() == [8, 4]
    gate.set()
    user.until(lambda: values() == [8, 4, 2])
    user.model.set_expressions({})
    user.until(lambda: "twice" not in user.model.runs[0].run.series)


def test_only_a_compared_run_redraws_the_overview_and_the_lists_counts_stay_true(opened, runs):
    ticked, other = write_run(runs / "a"), write_run(runs / "b")
    user = opened(runs)
    user.until(lambda: user.steps() == [2, 2])
    user.model.tick_only([str(ticked)])
    user.model.select(str(ticked))
    (card,) = user.tab("Overview").cards()
    chart, run_list = card.chart, user.window.run_list
    append(other)
    (other / "slurm-1.out").write_text("Traceback (most recent call last):\nValueError: x\n")
    user.until(lambda: user.steps() == [2, 3] and user.model.runs[1].run.state == State.FAILED)
    assert card.chart is chart
    kept = run_list.painter._summary(run_list.rows[0])
    assert kept.ticks == {True, False} and [each.words for each in kept.states] == ["1 running", "1 failed"]
    append(ticked)
    user.until(lambda: card.chart.lines[0].trace.y.tolist() == [4, 2, 1])


def test_parameters_from_names_say_so(opened, runs):
    for name in ("lr0.1_seed1", "lr0.2_seed1"):
        write_files(runs / name, {"metrics.csv": table("step", [1, 2, 3])})
    driver = opened(runs)
    panel = driver.tab("Parameters")
    driver.until(lambda: ("seed", 1, 1) in panel.table.as_shown().rows)
    assert panel.summary.text() == "Parameters are read from folder or file names."
    compare = driver.tab("Compare")
    driver.until(lambda: "read from folder or file names" in compare.tally.text())


def test_an_unchanged_run_is_not_searched_again_for_its_tabs_cards_and_usage(runs, opened, monkeypatch):
    age(write_run(runs / "a"), 86400)
    user = opened(runs)
    user.until(lambda: user.steps() == [2] and user.window.bridge.hosts[0].caught_up)
    calls = []
    monkeypatch.setattr(pages, "diagnostic_specs", calls.append)
    monkeypatch.setattr(status_widgets, "usage_of", lambda run: calls.append(run) or {})
    monkeypatch.setattr(user.window.tabs.panel, "findChildren", calls.append)
    user.window.menus.runs.aboutToShow.emit()
    user.window.bridge.aged.emit()
    assert calls == []
    append(runs / "a")
    user.act("refresh")
    user.until(lambda: user.steps() == [3] and len(calls) >= 2)


def test_garbage_is_collected_in_small_steps_and_in_full_only_while_the_pointer_rests(qapp, monkeypatch):
    now, pointer, generations = [0.0], [QPoint(0, 0)], []
    monkeypatch.setattr(app, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(app, "QCursor", SimpleNamespace(pos=lambda: pointer[0]))
    counts = iter([10, 8000, 10, 10, 10, 10])
    monkeypatch.setattr(app, "gc", SimpleNamespace(get_count=lambda: (next(counts), 0, 0), collect=generations.append))
    collector = app.GarbageCollector()
    assert [collector.step() for _ in range(3)] == [250, 50, 250] and generations == [0, 1, 0]
    pointer[0] = QPoint(5, 5)
    for now[0] in (700, 711, 722):
        collector.step()
    assert generations[3:] == [1, 2, 1]


def test_the_private_settings_share_a_folder_that_is_not_the_cache_on_windows(monkeypatch):
    from platformdirs import windows

    monkeypatch.setattr(windows, "get_win_folder", lambda name: "Local")
    monkeypatch.setattr(platformdirs, "PlatformDirs", windows.Windows)
    assert chimerax._setting().parent == settings_path().parent != platformdirs.user_data_path("expmonitor")
