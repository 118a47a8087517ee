import json
import threading
from dataclasses import replace

import numpy as np
import pytest
from PyQt5.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PyQt5.QtGui import QColor, QDropEvent
from PyQt5.QtWidgets import QApplication, QLineEdit, QPlainTextEdit
from support.clicks import choose
from support.writers import dlbs_log, write_cryo, write_training

from expmonitor.charts import catalogue
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.curves.overview_tab import OverviewPanel
from expmonitor.gui.plot.painting import ChartPainter
from expmonitor.gui.widgets.forms import Form
from expmonitor.sync.cache.store import Cache
from expmonitor.workspace.workspace import Workspace, load_workspace


@pytest.fixture
def sweep(runs, opened):
    for rate in (0.1, 1.0):
        for seed in (1, 2):
            write_training(runs / f"lr{rate}_{seed}", rate=rate, seed=seed)
    user = opened(runs)
    user.until(lambda: user.steps() == [49] * 4)
    return user


def first_card(user):
    user.until(lambda: user.window.tabs.panel.cards() and user.window.tabs.panel.cards()[0].chart)
    return user.window.tabs.panel.cards()[0]


def test_only_tabs_with_something_to_show_appear_in_both_themes(runs, opened):
    user = opened(write_training(runs / "net"))
    user.until(lambda: user.steps() == [49])
    assert user.tabs() == ["Overview", "Metrics", "Parameters"]
    (write_cryo(runs / "ring") / "stdout").write_text("x\nExperiment: ring\n")
    dropped = QMimeData()
    dropped.setUrls([QUrl.fromLocalFile(str(runs / "ring"))])
    user.window.dropEvent(QDropEvent(QPointF(), Qt.CopyAction, dropped, Qt.LeftButton, Qt.NoModifier))
    user.until(lambda: user.steps() == [49, 20])
    user.mouse(user.window.run_list, user.window.run_list.visualRect(user.window.run_list.model().index(2)).center())
    assert user.tabs() == ["Overview", "Metrics", "Density", "Diagnostics", "Compare", "Log", "Parameters"]
    for dark in (True, False):
        user.act("dark")
        for title in user.tabs():
            assert all(card.chart for card in user.tab(title).cards())
            assert user.window.width() == 1280 and user.window.height() == 720
        assert (user.window.grab().toImage().pixelColor(5, 600).lightness() < 100) == dark


def test_ticks_and_the_filter_choose_the_curves(sweep):
    run_list = sweep.window.run_list
    assert len(first_card(sweep).chart.lines) == 8
    sweep.mouse(run_list, QPoint(15, run_list.visualRect(run_list.model().index(1)).center().y()))
    sweep.window.filter.setText("lr<0.5")
    assert {line.label for line in first_card(sweep).chart.lines} == {"lr0.1_2"}
    sweep.window.filter.setText("lr<x")
    sweep.until(lambda: "needs a number" in sweep.window.filter_problem.text())


def test_smoothing_x_log_hover_zoom_and_reset(sweep):
    toolbar = sweep.window.toolbar
    sweep.model.set_options(smoothing=5)
    choose(toolbar.across, "epoch")
    sweep.act("log_y")
    card = first_card(sweep)
    line, whole = card.chart.lines[0], card.canvas.x_span
    assert (card.chart.x_label, card.chart.log_y, line.trace.y[9]) == (
        "Epoch",
        True,
        pytest.approx(line.raw.y[5:10].mean()),
    )
    assert toolbar.span.text() == "5 points"
    sweep.mouse(card.canvas, middle := card.canvas.area.center(), button=Qt.NoButton)
    assert all(each.label in card.readout.text() for each in sweep.model.runs)
    sweep.mouse(card.canvas, middle, middle + QPointF(80, 0))
    assert card.canvas.x_span[0] < whole[0]
    sweep.act("reset")
    assert card.canvas.x_span == whole


def test_metrics_are_filtered_joined_enlarged_pinned_and_limited(sweep):
    panel = sweep.tab("Metrics")
    panel.search.setText("LOSS")
    panel.together.click()
    card = first_card(sweep)
    assert {line.metric for line in card.chart.lines} == {"train_loss", "val_loss"} and len(panel.cards()) == 1
    card.menu_actions()["Limits…"]()
    boxes = sweep.dialog(Form).findChildren(QLineEdit)
    boxes[2].setText("9"), boxes[3].setText("2")
    sweep.dialog(Form).accept()
    assert "below its upper" in sweep.dialog(Form).problem.text()
    boxes[2].setText("0")
    sweep.dialog(Form).accept()
    card.canvas.double_clicked.emit()
    assert first_card(sweep) is not card and first_card(sweep).canvas.y_span == (0, 2)
    panel.search.setText("epoch")
    sweep.act("shrink")
    first_card(sweep).menu_actions()["Pin to Overview"]()
    sweep.tab("Overview")
    assert first_card(sweep).chart.title == "epoch"


def test_a_thousand_metrics_need_only_a_screenful_of_widgets(runs, opened):
    (runs / "log.jsonl").write_text(
        "".join(json.dumps({"step": s} | {f"m{i}": s for i in range(1000)}) + "\n" for s in (1, 2))
    )
    user = opened(runs / "log.jsonl")
    panel = user.tab("Metrics")
    panel.grid.bar.setValue(panel.grid.bar.maximum())
    user.until(lambda: True)
    assert panel.cards()[-1].chart.title == "m999" and len(panel.grid.children()) < 20


def test_a_spike_among_many_points_is_painted_and_nan_leaves_a_gap(runs, opened):
    values = np.zeros(200_000)
    values[50_001], values[120_000:160_000] = 1, np.nan
    np.savetxt(
        runs / "metrics.csv", np.column_stack([range(len(values)), values]), "%g", ",", header="step,loss", comments=""
    )
    user = opened(runs)
    canvas = first_card(user).canvas
    image, colour = canvas.grab().toImage(), QColor(user.model.runs[0].colour)

    def inked(x, y):
        at = canvas.place(x, y).toPoint()
        pixels = (image.pixelColor(at.x() + dx, at.y() + dy) for dx in range(-4, 5) for dy in (-1, 0, 1))
        return any(abs(pixel.red() - colour.red()) < 100 for pixel in pixels)

    assert [inked(50_001, 0.9), inked(80_000, 0.9), inked(80_000, 0), inked(140_000, 0), inked(199_999, 0)] == [
        True,
        False,
        True,
        False,
        True,
    ]


def test_compare_sorts_copies_and_plots(sweep, tmp_path):
    panel = sweep.tab("Compare")
    table = panel.table.as_shown()
    assert table.columns[2:] == ("val_loss last", "val_loss min", "val_loss best step", "lr", "seed")
    panel.table.sort_by(5), panel.table.sort_by(5)
    sweep.until(lambda: True)
    assert [row[5] for row in panel.table.as_shown().rows] == [1, 1, 0.1, 0.1]
    assert panel.card.chart.lines[0].trace.y[1] == pytest.approx(np.mean([row[2] for row in table.rows if row[5] == 1]))
    choose(panel.goal, "max")
    choose(panel.extra, ("train_loss", False))
    sweep.until(lambda: {"val_loss max", "train_loss min"} < set(panel.table.as_shown().columns))
    panel.saver.copy(".md")
    assert QApplication.clipboard().text().startswith("| run | state |")
    sweep.act("table")
    sweep.save_as(tmp_path / "runs.tex")
    assert r"\begin{tabular}" in (tmp_path / "runs.tex").read_text()


def test_benchmarks_get_bars_scaling_and_their_failures(runs, opened):
    for gpus, milliseconds in ((1, 50.0), (2, 100.0), (4, 0)):
        (runs / f"g{gpus}.log").write_text(dlbs_log(gpus=gpus, milliseconds=milliseconds))
    user = opened(runs)
    user.until(lambda: len(user.steps()) == 3)
    figures = user.tab("Overview").value_tiles
    user.mouse(figures, figures.tiles[0][1].center())
    assert [line.shape for line in first_card(user).chart.lines] == ["bars"] * 2
    panel = user.tab("Compare")
    assert (
        panel.table.as_shown().rows[-1][:3] == ("g4", "failed", "unavailable")
        and "out of memory" in panel.failures.text()
    )
    choose(panel.kind, "weak")
    user.until(lambda: [row[-1] for row in panel.table.as_shown().rows] == [100, 50])


def test_groups_notes_and_a_figure_that_can_be_redrawn(sweep, opened, cli, tmp_path):
    sweep.model.select(sweep.model.runs[0].run.location)
    sweep.until(lambda: True)
    sweep.act("edit")
    dialog = sweep.dialog(Form)
    name, tags = dialog.findChildren(QLineEdit)
    name.setText("<b>base"), tags.setText("paper"), dialog.findChild(QPlainTextEdit).setPlainText("keep this")
    dialog.accept()
    choose(sweep.window.toolbar.group, ("auto",))
    assert [key.label for key in first_card(sweep).chart.legend[2:]] == ["lr=0.1 (n=2)", "lr=1 (n=2)"]
    sweep.act("groups")
    sweep.dialog(Form).findChildren(QLineEdit)[1].setText("fast")
    sweep.dialog(Form).accept()
    first_card(sweep)
    sweep.act("export")
    sweep.dialog(Form).accept()
    sweep.save_as(tmp_path / "figure.svg")
    sweep.act("save")
    sweep.save_as(tmp_path / "paper.json")
    assert "fast (n=2)" in (tmp_path / "figure.svg").read_text()
    assert (
        cli("export", "--workspace", tmp_path / "paper.json", "-o", "-").out
        == (tmp_path / "figure.svg.csv").read_text()
    )
    sweep.tab("Metrics")
    sweep.window.close()
    again = opened(where="tag=paper")
    again.until(lambda: len(again.steps()) == 4)
    assert [each.label for each in again.model.context.listed] == [
        "<b>base"
    ] and again.window.tabs.panel.title == "Summary"
    assert again.model.annotations(again.model.context.selected.run.location).note == "keep this"


def test_opening_a_workspace_replaces_the_runs_and_keeps_notes(sweep, runs, tmp_path):
    sweep.model.annotate(str(runs / "lr0.1_1"), note="kept")
    Workspace([str(write_cryo(tmp_path / "ring"))]).save(tmp_path / "w.json")
    sweep.window.open_workspace(tmp_path / "w.json")
    sweep.until(lambda: sweep.steps() == [20])
    sweep.window.close()
    assert load_workspace(Cache().root / "workspace.json").runs[str(runs / "lr0.1_1")].note == "kept"


def test_a_damaged_last_workspace_is_set_aside_and_reported(opened):
    Cache().create()
    (Cache().root / "workspace.json").write_text("{cut")
    user = opened()
    assert "not a valid workspace" in user.window.banner.text.text()
    user.window.close()
    assert [path.read_text() for path in Cache().root.glob("workspace-unread-*")] == ["{cut"]


def test_a_chart_that_cannot_be_built_says_so_in_its_card_until_it_can(sweep, monkeypatch, caplog):
    kind = catalogue.KINDS["metrics"]

    def build(context, names):
        return 1 / 0 if "val_loss" in names else kind.build(context, names)

    panel = sweep.tab("Metrics")
    with monkeypatch.context() as patch:
        patch.setitem(catalogue.KINDS, "metrics", replace(kind, build=build))
        sweep.act("log_y")
        (broken,) = (card for card in panel.cards() if not card.chart)
    assert "ZeroDivisionError" in broken.message.text() and broken.message.isVisible() and len(panel.cards()) > 1
    assert "Traceback" in caplog.text and not sweep.window.banner.isVisible()
    sweep.act("log_y")
    assert all(card.chart for card in panel.cards()) and not broken.message.isVisible()


@pytest.mark.parametrize("remedy", ["log_y", "reset"])
def test_a_chart_that_cannot_be_painted_says_so_in_its_card_until_it_can(sweep, monkeypatch, remedy):
    paint = ChartPainter.paint
    panel = sweep.tab("Metrics")
    with monkeypatch.context() as patch:
        patch.setattr(ChartPainter, "paint", lambda self: 1 / 0 if self._chart.title == "val_loss" else paint(self))
        sweep.act("log_y")
        sweep.until(lambda: not all(card.chart for card in panel.cards()))
        (broken,) = (card for card in panel.cards() if not card.chart)
    assert "ZeroDivisionError" in broken.message.text() and broken.title.text() == "val_loss"
    sweep.act(remedy)
    assert broken.canvas.isVisible() and broken.canvas.chart is broken.chart is not None


def test_a_card_drops_the_late_answer_for_the_chart_that_it_showed_before(sweep, monkeypatch):
    kind, release = catalogue.KINDS["metrics"], threading.Event()

    def late(context):
        release.wait(30)
        return kind.build(context, ("train_loss",))

    monkeypatch.setitem(catalogue.KINDS, "late", replace(kind, name="late", build=late, offers=(), slow=True))
    card = first_card(sweep)
    card.show_spec(ChartSpec("late"))
    card.show_spec(catalogue.metrics("val_loss"))
    sweep.qtbot.waitUntil(lambda: card.chart is not None)
    release.set()
    sweep.until(lambda: True)
    assert card.chart.title == "val_loss"


def test_a_pinned_chart_of_an_unknown_kind_costs_one_card_and_can_be_unpinned(sweep):
    sweep.model.toggle_pin("hologram\tloss")
    sweep.until(lambda: "not known" in sweep.window.tabs.panel.cards()[0].message.text())
    unknown, *others = sweep.window.tabs.panel.cards()
    assert others and all(card.chart for card in others)
    unknown.menu_actions()["Unpin from Overview"]()
    assert first_card(sweep) and sweep.model.pinned == ()


def test_an_overview_that_awaits_its_contents_does_not_enlarge_the_window(runs, opened, monkeypatch):
    monkeypatch.setattr(OverviewPanel, "refresh", lambda self: None)
    user = opened(write_training(runs / "net"))
    user.until(lambda: user.steps() == [49])
    assert user.tab("Overview").minimumSizeHint().height() < 200
    assert user.window.height() == 720
