"""A page of cards: its legend, highlighting, single values and sections."""

import json

from PyQt5.QtCore import QEvent, Qt
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QApplication
from support.writers import write_training

from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart


def open_runs(runs, opened, count, names=("train/loss", "val/loss")):
    """Run k has every metric level at k, and one test score of k / 10."""
    for at in range(count):
        (runs / f"r{at}").mkdir()
        rows = [{"step": step} | dict.fromkeys(names, at) for step in (0, 50, 100)]
        rows[-1]["test_score"] = at / 10
        (runs / f"r{at}/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    user = opened(runs)
    user.until(lambda: user.steps() == [100] * count)
    return user


def texts(legend):
    return [each.text for each in legend.placed]


def ink(canvas, y):
    image, at = canvas.grab().toImage(), canvas.place(25, y).toPoint()
    return min(image.pixelColor(at.x(), at.y() + dy).lightness() for dy in range(-2, 3))


def test_the_page_names_the_runs_and_a_copied_card_does_too(runs, opened):
    panel = open_runs(runs, opened, 3).tab("Overview")
    card = panel.cards()[0]
    assert (texts(panel.grid.legend), texts(card.legend)) == (["r0", "r1", "r2"], ["train", "val"])
    card.menu_actions()["Copy picture"]()
    image = QApplication.clipboard().image()
    below = {image.pixel(x, y) for x in range(200) for y in range(card.height(), image.height())}
    assert {QColor(each.colour).rgb() for each in panel.model.runs} <= below


def test_pointing_at_a_curve_or_the_legend_highlights_the_run_on_every_chart(runs, opened):
    user = open_runs(runs, opened, 3, ("a", "b"))
    panel = user.tab("Metrics")
    first, second = panel.cards()[:2]
    chart, before = second.chart, [ink(second.canvas, y) for y in (1, 2)]
    user.mouse(first.canvas, first.canvas.place(25, 1), button=Qt.NoButton)
    assert user.model.pointed == str(runs / "r1") and panel.grid.legend.highlighted().text == "r1"
    assert ink(second.canvas, 1) < before[0] + 20 and ink(second.canvas, 2) > before[1] + 60 and second.chart is chart
    user.mouse(first.canvas, first.canvas.place(25, 1.5), button=Qt.NoButton)
    assert user.model.pointed == ""
    user.mouse(panel.grid.legend, panel.grid.legend.placed[2].box.center(), button=Qt.NoButton)
    assert [line.label for line in second.highlight.lines()] == ["r2"]
    QApplication.sendEvent(panel.grid.legend, QEvent(QEvent.Leave))
    assert [ink(second.canvas, y) for y in (1, 2)] == before


def test_many_runs_have_a_colour_each_and_a_legend_that_turns_pages(runs, opened):
    user = open_runs(runs, opened, 120)
    user.model.tick([each.run.location for each in user.model.runs], True)
    legend = user.tab("Overview").grid.legend
    assert len({each.colour for each in user.model.context.ticked}) == 120
    shown = len(legend.placed) - 1
    assert texts(legend)[-1] == f"+{120 - shown} more"
    user.model.point_at(user.model.runs[-1].run.location)
    assert legend.highlighted().text == user.model.runs[-1].label
    user.mouse(legend, legend.placed[-1].box.center())
    assert texts(legend)[0] == user.model.runs[shown].label


def test_single_values_are_figures_of_the_run_pointed_at(runs, opened):
    user = open_runs(runs, opened, 3)
    user.model.point_at(str(runs / "r1"))
    for title in ("Overview", "Metrics"):
        panel = user.tab(title)
        ((value, tile),) = panel.value_tiles.tiles
        assert panel.value_tiles.texts(value) == ("0.1", user.model.runs[1].colour, "3 runs: 0 to 0.2")
        assert "test_score" not in str(panel.specs())
    user.mouse(panel.value_tiles, tile.center())
    assert [line.trace.y[0] for line in user.window.tabs.panel.charts()[0].lines] == [0, 0.1, 0.2]


def test_sections_fold_and_export_takes_every_open_chart(runs, opened):
    names = [f"{prefix}/m{at}" for prefix in ("a", "b") for at in range(20)]
    user = open_runs(runs, opened, 1, names)
    panel, gathered = user.tab("Metrics"), []
    panel.grid.headings[0].click()
    user.model.set_zoom((10, 20))
    user.until(lambda: True)
    assert user.model.snapshot().window["folded"] == "a/" and panel.cards()[0].chart.title == "b/m0"
    panel.gather_charts(gathered.extend)
    user.until(lambda: gathered)
    assert [(chart.title, chart.x_limits) for chart in gathered] == [(name, (10, 20)) for name in names[20:]]
    assert len(panel.cards()) < len(panel.specs()) == 20
    panel.search.setText("m19")
    assert len(panel.specs()) == 2
    panel.search.setText("")
    user.act("fold")
    user.until(lambda: not panel.cards())
    assert [each.text() for each in panel.grid.headings if each.isVisible()] == ["▸ a/  (20)", "▸ b/  (20)"]


def enlarged(opened, runs, count):
    user = opened(runs)
    user.until(lambda: len(user.steps()) == count and all(user.steps()))
    user.act("all")
    user.window.tabs.enlarge(catalogue.metrics("val_loss"))
    card = user.window.tabs.panel.card
    user.until(lambda: card.chart)
    return user, card


def test_the_reason_for_an_empty_chart_keeps_its_capitals(runs, opened):
    write_training(runs / "a")
    _, card = enlarged(opened, runs, 1)
    card.show_result(Chart("FSC", notes=("only NaN below 3 Å in Refine3D",)))
    assert card.message.text() == "Only NaN below 3 Å in Refine3D"


def test_a_click_selects_the_run_under_it_though_another_has_its_name(runs, opened):
    write_training(runs / "a", rate=0.1), write_training(runs / "b", rate=0.9)
    user, card = enlarged(opened, runs, 2)
    for each in user.model.runs:
        user.model.annotate(each.run.location, name="baseline")
    user.until(lambda: all(line.label.startswith("baseline") for line in card.chart.lines))
    for line, owner in zip(card.chart.lines, user.model.context.compared, strict=True):
        user.mouse(card.canvas, card.canvas.place(line.trace.x[3], line.trace.y[3]))
        assert user.model.selected == owner.run.location
