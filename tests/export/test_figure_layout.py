import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.text import Text

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.chart import GREY, Chart, Guide, LegendEntry, Line, Picture, colour_of
from expmonitor.charts.drawing.time_axis import TimeAxis
from expmonitor.export.figures.compose import composed
from expmonitor.export.figures.size import default_size
from expmonitor.export.figures.style import Exported, FigureStyle, Labels, caption
from expmonitor.export.files import export
from expmonitor.model.errors import MonitorError
from expmonitor.workspace.workspace import Workspace, load_workspace

X = np.arange(1.0, 101)
USUAL = FigureStyle()


def curves(title="loss", runs=1, scale=1.0, x=X * 300, **traits):
    names = [f"resnet50_lr0.01_seed{at}" for at in range(runs)]
    lines = [Line(name, title, colour_of(at), Trace(x, scale * (at + 1 / X))) for at, name in enumerate(names)]
    legend = [LegendEntry(line.label, line.colour, names_run=True) for line in lines]
    return Chart(title, "Step", lines=tuple(lines), legend=tuple(legend), progress=True, **traits)


def six(runs):
    paired = curves(runs=runs, notes=("smoothed over 500 steps",))
    return [
        curves("energy", runs, 1e10, notes=("a remark that is far longer than one column of a journal is wide",)),
        replace(paired, legend=(LegendEntry("train", GREY), LegendEntry("val", GREY, 1), *paired.legend)),
        replace(curves("Gradient norm of the decoder's last layer", runs, 1e-7), y_label="norm"),
        curves("lr", runs, log_y=True, log_x=True),
        curves("FSC", runs, x=X / 300, reciprocal_x=True, guides=(Guide("y", 0.143, "0.143"), Guide("y", 0.15, "b"))),
        curves("time", runs, x=X / 100, x_time=TimeAxis("min", 60)),
    ]


def texts(figure):
    """Those that are drawn, with their boxes."""
    figure.draw_without_rendering()
    axes = [axis for each in figure.axes for axis in (each.xaxis, each.yaxis)]
    spare = {tick.label1 for axis in axes for tick in axis.majorTicks[len(axis.get_majorticklocs()) :]}
    found = (each for each in figure.findobj(Text) if each.get_visible() and each not in spare)
    return [(each.get_text(), each.get_window_extent()) for each in found if each.get_text().strip()]


def words(charts, style=USUAL):
    with composed(charts, default_size(charts, style, 18), style) as figure:
        return [text for text, _ in texts(figure)]


@pytest.mark.parametrize(
    ("count", "runs", "width", "style"),
    [
        (1, 1, 8.5, USUAL),
        (1, 12, 8.5, USUAL),
        (1, 200, 8.5, USUAL),
        (2, 12, 8.5, FigureStyle(legend="above")),
        (6, 12, 8.5, USUAL),
        (2, 12, 18, FigureStyle(12, "right")),
        (6, 1, 18, USUAL),
    ],
)
def test_no_label_collides_or_leaves_the_page(count, runs, width, style):
    charts = six(runs)[:count]
    with composed(charts, default_size(charts, style, width), style) as figure:
        found, page = texts(figure), figure.bbox
        assert [(a, b) for (a, one), (b, other) in combinations(found, 2) if one.overlaps(other)] == []
        assert [text for text, box in found if not (page.contains(*box.p0) and page.contains(*box.p1))] == []
        over_plots = {text for text, box in found for axes in figure.axes if box.overlaps(axes.bbox)}
        assert over_plots <= {"0.143", "b"}
        if count <= 2 and width == 8.5:
            assert sum(np.prod(axes.get_position().size) for axes in figure.axes) > 0.5


def test_nothing_is_said_twice():
    found = words([curves("energy", scale=1e10)])
    assert found.count("energy") == 1 and {"2e9", "1e10"} <= set(found)
    assert words([curves(name) for name in "abcd"]).count("Step") == 2


def test_a_group_is_named_once_where_its_count_differs():
    charts = [replace(curves(), legend=(LegendEntry(f"lr=1 (n={n})", GREY, names_run=True),)) for n in (4, 3)]
    assert sorted(text for text in words(charts) if "lr=1" in text) == ["(a) lr=1 (n=4). (b) lr=1 (n=3).", "lr=1"]


def test_six_charts_of_one_x_keep_most_of_a_column():
    charts = [curves(name, 12) for name in "abcdef"]
    with composed(charts, size := default_size(charts, USUAL, 8.5), USUAL) as figure:
        assert sum(np.prod(axes.get_position().size) for axes in figure.axes) > 0.5 and size[1] <= 23.1


def test_notes_become_one_caption_that_can_be_left_out():
    charts = [curves("a", notes=("mean ± SD", "x differs")), curves("b", notes=("mean ± SD",))]
    assert caption(charts) == "mean ± SD. (a) x differs."
    assert caption(charts) in words(charts)
    assert not any("SD" in text for text in words(charts, FigureStyle(caption=False)))


def test_the_users_words_stay_text(tmp_path):
    typed = "$5 to $10 at 5%", r"\$x\$ <b>", "_y & $", "_base"
    style = FigureStyle(labels={"loss": Labels(*typed[:3])}, names={"lr=1": typed[3], "other": ""})
    chart = replace(curves(), legend=(LegendEntry("lr=1 (n=3)", GREY), LegendEntry("other", GREY)))
    found = words([chart], style)
    assert {typed[0], "$x$ <b>", typed[2], "_base (n=3)"} <= set(found) and "other" not in found
    export([chart], tmp_path / "a.svg", style=style)
    assert ">$5 to $10 at 5%<" in (tmp_path / "a.svg").read_text()


def test_only_typed_labels_hold_mathematics(tmp_path):
    style = FigureStyle(labels={"loss": Labels(r"$\eta$", r"$\alpha$ in $", r"$\beta$"), "other": Labels(r"$\frac$")})
    names = r"$\gamma$ (n=3)", r"$\eta$", r"$\frac$"
    chart = replace(curves(), legend=tuple(LegendEntry(name, GREY) for name in names), notes=(r"$\gamma$ failed",))
    export([chart], tmp_path / "a.svg", style=style.with_typed_names([r"$\gamma$"]))
    drawn = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert [drawn.count(f">{letter}<") for letter in "ηαβγ"] == [1, 1, 1, 2]
    assert r">$\eta$<" in drawn and r">$\frac$<" in drawn
    with pytest.raises(MonitorError, match=r"\$\\etta\$ is not valid mathematics \(Unknown symbol: \\etta\)"):
        export([chart], tmp_path / "b.svg", style=FigureStyle(labels={"loss": Labels(r"Rate $\etta$")}))
    assert not (tmp_path / "b.svg").exists()


def test_named_ticks_hold_mathematics_only_if_typed(tmp_path):
    chart = replace(curves(x=X / 100), x_names=((0.2, "a"), (0.8, r"$\eta$")), legend=())
    export([chart], tmp_path / "a.svg", style=FigureStyle(names={"a": r"$\alpha$"}))
    assert all(text in (tmp_path / "a.svg").read_text(encoding="utf-8") for text in (">α<", r">$\eta$<"))


def test_log_x_time_and_a_stretch_of_nan():
    line = Line("a", "loss", GREY, Trace(X, np.where((X >= 40) & (X <= 60), np.nan, X)))
    charts = [replace(curves(), lines=(line,), log_x=True), curves(x=X / 100, x_time=TimeAxis("min", 60))]
    with composed(charts, (18, 7), USUAL) as figure:
        log, time = figure.axes
        assert np.diff(log.transData.transform([(1, 1), (10, 1), (100, 1)])[:, 0], 2) == pytest.approx(0, abs=1e-6)
        (span,) = log.findobj(lambda each: each.get_gid() == "nan-span")[0].get_paths()
        assert span.get_extents().intervalx == pytest.approx((40, 60), rel=0.02)
        assert {text.get_text(): text.get_position()[0] for text in time.get_xticklabels()}["30"] == 0.5


def test_a_plate_takes_the_title_and_the_font_size():
    chart = Chart("Slice", picture=Picture(np.eye(4), (0, 100, 0, 100), (0, 1), unit="Å"), notes=("a note",))
    style = FigureStyle(16, caption=False, labels={"Slice": Labels("GroEL")})
    with composed([chart], default_size([chart], style, 8.5), style) as figure:
        sizes = {text.get_text(): text.get_size() for text in figure.texts}
    assert sizes["GroEL"] == 15 and "a note" not in sizes


def test_a_size_without_room_is_refused(tmp_path):
    with pytest.raises(MonitorError, match="no room"):
        export(six(1), tmp_path / "a.png", (3, 3), style=FigureStyle(24))
    assert not list(tmp_path.iterdir())


def test_a_workspace_keeps_the_style_and_checks_it(tmp_path):
    exported = Exported(("metrics\tloss",), "/a", FigureStyle(9, "right", False, {"k": Labels(y="")}, {"a": "b"}))
    Workspace(figure=["fsc"], exported=exported).save(path := tmp_path / "w.json")
    assert load_workspace(path).exported == exported
    assert load_workspace(path).as_exported().figure == ["metrics\tloss"]
    assert Workspace(figure=["fsc"]).as_exported().figure == ["fsc"] and "exported" not in Workspace().text()
    path.write_text(json.dumps({"version": 1, "exported": {"style": {"font_size": 0}}}))
    with pytest.raises(MonitorError, match="font size"):
        load_workspace(path)


def test_in_a_low_figure_a_map_stands_beside_the_curves():
    section = Chart("Slice", picture=Picture(np.eye(8), (0, 80, 0, 80), (0, 1), unit="Å"))
    with composed([curves(), section], (18, 7), USUAL) as figure:
        figure.draw_without_rendering()
        picture = next(axes for axes in figure.axes if axes.images).get_position()
        plot = next(axes for axes in figure.axes if axes.lines).get_position()
    assert plot.x1 < picture.x0 and picture.x1 < 1
    assert min(plot.height, picture.height) > 0.6
