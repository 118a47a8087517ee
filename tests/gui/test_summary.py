import os
import shutil
import subprocess
import sysconfig

import mrcfile
import numpy as np
import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QAbstractButton, QApplication
from support import age

from expmonitor.charts.context import ALL_HOSTS
from expmonitor.gui.runs.run_tree import key_around
from expmonitor.gui.widgets.builders import ElidedLabel
from expmonitor.model.location import parse_location

ERROR = "RuntimeError: <b>CUDA</b> out of memory"


def write_run(folder, lr, seed=0, accuracy=0.5, steps=3):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "hparams.yaml").write_text(f"lr: {lr}\nseed: {seed}\nmax_steps: 3\n")
    (folder / "metrics.csv").write_text("step,val_acc\n" + "".join(f"{n + 1},{accuracy}\n" for n in range(steps)))
    age(folder, 86400)


def fail(folder, error=ERROR):
    (folder / "slurm-7.out").write_text(f'Traceback (most recent call last):\n  File "train.py", line 3\n{error}\n')
    age(folder, 80000)


def rows(section):
    items = map(section.lines.topLevelItem, range(section.lines.topLevelItemCount()))
    return [(item.text(0), item.text(1), item.text(3)) for item in items] if section.isVisible() else []


def loaded(driver, count):
    driver.until(lambda: all(driver.steps()) and len(driver.steps()) == count)
    driver.until(lambda: all(host.caught_up for host in driver.window.bridge.hosts))
    return driver.window.tabs.panel


def test_a_sweep_opens_on_its_failure_and_its_best_setting(opened, runs, qtbot):
    for lr, seed, accuracy in ((0.1, 0, 0.6), (0.1, 1, 0.7), (0.01, 0, 0.8), (0.01, 1, 0.9)):
        write_run(runs / f"lr{lr}_s{seed}", lr, seed, accuracy)
    write_run(runs / "broken", 1, accuracy=0.1, steps=1)
    fail(runs / "broken")
    driver = opened(runs)
    panel = loaded(driver, 5)
    assert driver.tabs()[0] == panel.title == "Summary"
    assert rows(panel.attention) == [("failed", "broken", f"slurm-7.out: {ERROR}")]
    assert rows(panel.leaders)[0] == ("0.850 ± 0.071", "lr=0.01", "n = 2")
    assert not panel.active.isVisible() and not panel.changes.isVisible()
    assert [len(card.chart.lines) for card in panel.cards()] == [5]

    lines = panel.attention.lines
    qtbot.mouseClick(lines.viewport(), Qt.LeftButton, pos=lines.visualItemRect(lines.topLevelItem(0)).center())
    driver.until(lambda: driver.window.tabs.panel.title == "Log")
    assert driver.model.context.selected.label == "broken"


def test_a_long_cause_is_wrapped(opened, runs):
    for name in "ab":
        write_run(runs / name, 0.1, steps=1)
    fail(runs / "b", f"{ERROR}. " + "Tried to allocate 2 GiB, of which 1 GiB is free. " * 3)
    lines = loaded(opened(runs), 2).attention.lines
    item = lines.topLevelItem(0)
    room = lines.visualRect(lines.indexFromItem(item, 3))
    needed = lines.fontMetrics().boundingRect(room, Qt.TextWordWrap, item.text(3))
    assert lines.fontMetrics().height() < needed.height() <= room.height() <= lines.height()


def test_a_full_summary_in_a_low_window_scrolls_to_its_slices(opened, runs):
    for name in "abc":
        write_run(runs / name, ord(name), steps=1)
    fail(runs / "b")
    mrcfile.write(runs / "map.mrc", np.arange(512, dtype="f4").reshape(8, 8, 8))
    driver = opened(runs, runs / "map.mrc")
    driver.window.resize(1280, 560)
    driver.until(lambda: sum(bool(each.run.format) for each in driver.model.runs) == 4)
    driver.model.select_scope(ALL_HOSTS)
    driver.model.tick([each.run.location for each in driver.model.runs], True)
    driver.model.select(str(runs / "map.mrc"), keep_scope=True)
    panel = driver.tab("Summary")
    driver.until(lambda: rows(panel.attention) and rows(panel.leaders) and panel.orthogonal.slices[0].chart)
    panel.page.ensureWidgetVisible(panel.maps)
    assert panel.maps.visibleRegion().boundingRect() == panel.maps.rect() and driver.window.height() == 560


def test_changes_are_counted_from_the_last_start_and_stay_out_of_the_workspace(opened, runs, setup):
    for name in "ab":
        write_run(runs / name, 0.1, steps=1)
    first = opened(runs)
    assert not loaded(first, 2).changes.isVisible()
    first.window.close()
    write_run(runs / "a", 0.1)
    fail(runs / "b")
    second = opened(runs)
    panel = loaded(second, 2)
    second.until(lambda: panel.changes.text() == "1 failed: b  ·  1 finished: a")
    second.window.close()
    assert "finished" not in (setup().cache.root / "workspace.json").read_text()
    assert not loaded(opened(runs), 2).changes.isVisible()


def test_the_summary_of_a_folder_draws_only_the_runs_in_it(opened, runs):
    for name in ("one/a", "one/b", "two/c", "two/d"):
        write_run(runs / name, 0.1)
    driver = opened(runs)
    panel = loaded(driver, 4)
    driver.model.select_scope(key_around([parse_location(str(runs / "two"))], driver.model.context.all_runs[2:]))
    driver.until(lambda: True)
    assert [line.label[-1] for card in panel.cards() for line in card.chart.lines] == ["c", "d"]


def test_the_demo_shows_its_three_experiments_on_a_small_screen(opened):
    driver = opened(demo=True)
    panel, run_list = driver.window.tabs.panel, driver.window.run_list

    def titles_in_view():
        whole = (card for card in panel.cards() if card.chart and card.visibleRegion().boundingRect() == card.rect())
        return [card.chart.title.split(":")[0] for card in whole]

    def is_shown():
        return len(rows(panel.attention)) == 3 and titles_in_view()[:2] == ["Objective", "Best map"]

    driver.qtbot.waitUntil(is_shown, timeout=120_000)  # not until it is idle, since the demo keeps writing
    assert sum(bool(each.run.format) for each in driver.model.runs) == 31 and rows(panel.active) and rows(panel.leaders)
    assert {each.run.id.place.kind for each in driver.model.runs} == {"ssh"}
    assert [row.title for row in run_list.rows if len(row.runs) > 1] == ["demo-host", "barrel", "ring", "spirals"]
    assert run_list.rows[2].title == "ring" and run_list.verticalScrollBar().value() == 0
    assert driver.window.minimumSizeHint().height() <= driver.window.height() == 720


@pytest.mark.skipif(os.name == "nt", reason="The line is for a POSIX shell.")
def test_the_demos_terminal_setup_finds_the_command(opened):
    demo = opened(demo=True).window.demo
    demo.findChild(QAbstractButton).click()
    script = f'{QApplication.clipboard().text()}; echo "$PATH"; echo "$EXPMONITOR_CACHE_DIR"'
    printed = subprocess.check_output([shutil.which("sh"), "-c", script], env={"PATH": "/my tools"}, text=True)
    assert printed.splitlines() == [f"{sysconfig.get_path('scripts')}:/my tools", str(demo.host.cache)]


def test_a_shortened_line_never_ends_in_two_ellipses(qtbot):
    qtbot.addWidget(line := ElidedLabel())
    line.setText("4 failed: a, b, c, …  ·  1 finished: d")
    shown = set()
    for width in range(line.sizeHint().width()):
        line.resize(width, 20)
        shown.add(line.shown_text())
    assert "4 failed: a, b, c, …" in shown and not [text for text in shown if text.replace(" ", "").endswith("……")]


def test_a_failed_job_without_a_run_needs_attention_with_no_scheduler(opened, runs):
    for name in "ab":
        write_run(runs / name, 0.1)
    fail(runs)
    driver = opened(runs)
    panel = loaded(driver, 2)
    driver.until(lambda: rows(panel.attention))
    assert rows(panel.attention) == [("failed", "slurm-7.out (job 7)", f"slurm-7.out: {ERROR}")]


def test_the_best_setting_gets_room_before_a_long_remark(opened, runs):
    for name, seed in ((name, seed) for name in ("a", "b") for seed in range(2)):
        write_run(runs / f"{name}{seed}", f"{name}, model=mlp, decay=0.1", seed)
    panel = loaded(opened(runs), 4)
    lines, best = panel.leaders.lines, panel.summary.leaders[0]
    lines.setFixedWidth(lines.sizeHintForColumn(0) + lines.sizeHintForColumn(1) * 3 // 2)
    panel.leaders.show_items([best._replace(text="n = 20; 1 of 20 failed; 1 of 20 aborted")], "", 3, lambda item: "red")
    assert lines.columnWidth(1) >= lines.sizeHintForColumn(1)
