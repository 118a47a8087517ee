"""Draws one chart of a figure, with its ticks and labels. Lengths are in points."""

import re
import textwrap
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.collections import LineCollection

from expmonitor.analysis.curves.decimation import Trace, dotted
from expmonitor.charts.chart import GREY, Chart, Picture
from expmonitor.charts.compare.parallel_axes import Axis, ParallelPlot
from expmonitor.charts.drawing.marks import NAN_OPACITY, line_marks, nan_spans
from expmonitor.charts.drawing.scales import Ticks, drawable, x_range, x_ticks, y_range, y_ticks
from expmonitor.charts.drawing.scatter import Scatter
from expmonitor.export.figures.graph import draw_graph
from expmonitor.export.figures.mathematics import mathtext
from expmonitor.export.figures.pictures import draw_colour_bar, draw_picture, draw_scatter, number_clusters
from expmonitor.export.figures.text import dashes, encodable, shortened, small, width_of, wrapped

_INK, _FAINT = "#333333", "#e2e2e2"
_COLUMNS = 3000  # A curve with many more points is drawn by its least and greatest value in each of these columns.
_STRIP_HEIGHT = 0.02  # of the plot's height, for a run's strip over its NaN


def draw_parallel(axes: Any, plot: ParallelPlot, inches: float) -> None:
    """Draw the plot on axes that will be `inches` wide."""
    count, size = len(plot.axes), 0.85 * rcParams["font.size"]
    letters = max(5, int(inches * 72 / (count + 0.3) / (0.62 * size)))
    points = np.stack([np.broadcast_to(np.arange(count), plot.places.shape), plot.places], axis=-1)
    axes.add_collection(LineCollection(list(points), colors=plot.line_colours(_FAINT), linewidths=1.1 * plot.opacity))
    for at, axis in enumerate(plot.axes):
        _axis(axes, at, axis, size, letters)
    if plot.shades:
        axes.vlines([count - 1] * len(plot.shades), *zip(*plot.colour_bar(), strict=True), linewidth=4, zorder=4)
    axes.set(xlim=(-0.55, count - 0.55), ylim=(-0.05, 1.05), xlabel="", ylabel="", yticks=[])
    axes.set_xticks(range(count), [_title(axis, letters) for axis in plot.axes], size=size)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _title(axis: Axis, letters: int) -> str:
    """Return the axis's title, wrapped at spaces and punctuation into lines of that many letters."""
    lines = [""]
    for part in re.split(r"(?<=[ ._/])", encodable(axis.title)):
        if len(lines[-1] + part.rstrip()) <= letters:
            lines[-1] += part
        else:
            lines += textwrap.wrap(part, letters, drop_whitespace=False)
    lines = [line.strip() for line in lines if line.strip()]
    lines = lines if len(lines) <= 4 else ["…", *lines[-3:]]
    return "\n".join([*lines, axis.title_suffix]).rstrip()


def _axis(axes: Any, at: int, axis: Axis, size: float, letters: int) -> None:
    axes.vlines(at, axis.foot, 1, _INK, linewidth=0.6, zorder=3)
    for low, high in axis.brushes:
        axes.vlines(at, low, high, _INK, linewidth=8, alpha=0.25, zorder=3)
    for place, text, is_on_scale in axis.spaced_ticks(0.075):
        axes.plot(at, place, "_" if is_on_scale else "o", color=_INK, ms=3, mew=0.6, zorder=5)
        short = encodable(text if len(text) <= letters else f"…{text[1 - letters :]}")
        label = axes.annotate(short, (at, place), (-4, 0), textcoords="offset points")
        label.set(size=size, ha="right", va="center", zorder=6)
        # A halo would turn the text of an SVG or PDF into outlines.
        label.set_bbox({"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.6})


def draw_chart(axes: Any, chart: Chart) -> None:
    """Draw the parts of the chart that do not depend on the size of its axes."""
    if chart.graph:
        axes.set_axis_off()
    if chart.parallel or chart.graph:
        return  # `label_axes` draws it, since its text depends on the width
    if isinstance(chart.picture, Scatter):
        draw_scatter(axes, chart.picture)
        return
    if chart.picture:
        _picture(axes, chart, chart.picture)
        return
    left, right = x_range(chart)
    low, high = y_range(chart, (left, right))
    if chart.log_y:
        axes.set_yscale("log")
        low, high = 10**low, 10**high
    if chart.log_x:
        axes.set_xscale("log")
    axes.minorticks_off()
    axes.set(xlim=(left, right), ylim=(low, high))
    axes.grid(color="#e8e8e8", linewidth=0.5)
    _lines(axes, chart, left, right, low)
    for colour, row, spans in nan_spans(chart, (left, right)):
        bars = [(start, end - start) for start, end in spans]
        look = {"transform": axes.get_xaxis_transform(), "color": colour, "linewidth": 0}
        axes.broken_barh(bars, (0, 1), alpha=NAN_OPACITY, gid="nan-span", **look)
        axes.broken_barh(bars, (1 - _STRIP_HEIGHT * (row + 1), _STRIP_HEIGHT), **look)
    for guide in chart.guides:
        rule = axes.axvline if guide.axis == "x" else axes.axhline
        rule(guide.at, color=GREY, linewidth=0.6, linestyle=dashes(1))


def label_axes(axes: Any, chart: Chart, room: tuple[float, float]) -> None:
    """Set the labels and ticks for a plot of that width and height. Ticks share no common power of ten."""
    size = rcParams["font.size"]
    axes.set(xlabel=wrapped(chart.x_label, room[0], size, 2), ylabel=wrapped(chart.y_label, room[1] + size, size, 3))
    if chart.graph:
        draw_graph(axes, chart.graph, room)
        return
    if chart.parallel:
        for artist in (*axes.lines, *axes.collections, *axes.texts, *axes.patches):
            artist.remove()
        draw_parallel(axes, chart.parallel, room[0] / 72)
        return
    if isinstance(chart.picture, Scatter):
        number_clusters(axes, chart.picture, room)
    low, high = sorted(axes.get_ylim())
    most = int(np.clip(room[1] / (2.2 * small()), 2, 7))
    if chart.log_y:
        ticks: Ticks = [(10**at, text) for at, text in y_ticks(chart, np.log10(low), np.log10(high), most)]
    else:
        ticks = y_ticks(chart, low, high, most)
    if any(text.endswith("G") for _, text in ticks):  # in print it would be taken for a unit
        ticks = [(at, f"{at:.6g}".replace("e+0", "e").replace("e+", "e")) for at, _ in ticks]
    _set_ticks(axes.yaxis, ticks)
    if chart.x_names:
        _name_ticks(axes, chart, room)
    else:
        _number_ticks(axes, chart, room[0])


def _set_ticks(axis: Any, ticks: Ticks, **look: Any) -> None:
    low, high = sorted(axis.get_view_interval())
    ticks = [(at, text) for at, text in ticks if low <= at <= high]  # or matplotlib would widen the axis
    texts = ["−" + text[1:] if text[:1] == "-" and text[1:2].isdigit() else text for _, text in ticks]
    axis.set_ticks([at for at, _ in ticks], texts, **look)


def _are_apart(axes: Any, ticks: Ticks, width: float, breadth: Callable[[str], float]) -> bool:
    scaled = np.log10 if axes.get_xscale() == "log" else float
    left, right = map(scaled, axes.get_xlim())
    placed = sorted((scaled(at) * width / abs(right - left), breadth(text)) for at, text in ticks)
    return all(b - a >= (one + other) / 2 + 0.5 * small() for (a, one), (b, other) in pairwise(placed))


def _label_width(text: str) -> float:
    return width_of(text, small())


def _number_ticks(axes: Any, chart: Chart, width: float) -> None:
    left, right = sorted(axes.get_xlim())
    for most in range(int(np.clip(width / (3 * small()), 2, 8)), 1, -1):
        ticks = x_ticks(chart, left, right, most)
        if _are_apart(axes, ticks, width, _label_width):
            break
    while not _are_apart(axes, ticks, width, _label_width):
        ticks = ticks[::2]
    _set_ticks(axes.xaxis, ticks)


def _name_ticks(axes: Any, chart: Chart, room: tuple[float, float]) -> None:
    names: Ticks = [(at, " ".join(encodable(name).split())) for at, name in chart.x_names]
    look: dict[str, Any] = {"rotation": 0, "ha": "center", "va": "top"}
    if not _are_apart(axes, names, room[0], _label_width):
        if chart.legend and not chart.x_label:  # they are runs, which the legend names
            names = ()
        look = {"rotation": 90, "ha": "center", "va": "top"}
        while not _are_apart(axes, names, room[0], lambda text: 0.7 * small()):
            names = names[::2]
        names = [(at, shortened(name, 9 * small(), small())) for at, name in names]
    names = [(at, mathtext(name) or name.replace("$", r"\$")) for at, name in names]
    _set_ticks(axes.xaxis, names, parse_math=True, **look)


def label_guides(axes: Any, chart: Chart) -> None:
    """Label each guide at the first free place along it. Call this after the axes have been laid out."""
    taken = [legend.get_window_extent()] if (legend := axes.get_legend()) else []
    frame = axes.get_window_extent().padded(1)
    for guide in chart.guides:
        if guide.axis == "x":
            transform, ends = axes.get_xaxis_transform(), (0.99, 0.87, 0.75, 0.6)
            places = [((guide.at, y), (dx, 0), ha, "top") for y in ends for dx, ha in ((-2, "right"), (2, "left"))]
        else:
            transform, sides = axes.get_yaxis_transform(), ((0.01, "left"), (0.99, "right"))
            places = [((x, guide.at), (0, dy), ha, va) for x, ha in sides for dy, va in ((1, "bottom"), (-2, "top"))]
        for at, offset, ha, va in places:
            text = axes.annotate(encodable(guide.label), at, offset, transform, "offset points", ha=ha, va=va)
            text.set(size=small(), color="#444444")
            box = text.get_window_extent()
            if frame.contains(*box.p0) and frame.contains(*box.p1) and not box.count_overlaps(taken):
                taken.append(box)
                break
            text.remove()


def _picture(axes: Any, chart: Chart, picture: Picture) -> None:
    draw_picture(axes, picture)
    if picture.has_colour_bar:
        draw_colour_bar(axes.inset_axes((1.03, 0, 0.04, 1)), picture)
    for x, y in chart.outlines:
        axes.plot(x, y, color=GREY, linewidth=0.4, clip_on=False)
    for across, up, text in chart.captions:
        box = {"facecolor": "black", "alpha": 0.5, "linewidth": 0, "pad": 1}
        axes.text(across, up, encodable(text), color="white", fontsize="x-small", ha="center", va="center", bbox=box)
    if chart.bare:
        axes.set_axis_off()


def _lines(axes: Any, chart: Chart, left: float, right: float, bottom: float) -> None:
    def columns(trace: Trace) -> tuple[Any, Any, Any]:
        if not chart.log_x:
            return trace.columns(left, right, _COLUMNS)
        x, low, high = trace.over_log_x.columns(np.log10(left), np.log10(right), _COLUMNS)
        return 10**x, low, high

    def path(trace: Trace) -> tuple[Any, Any]:
        x, low, high = columns(trace)
        if low is not high:
            x, low = x.repeat(2), np.column_stack([low, high]).ravel()
        return x, drawable(np.where(low > 0, low, np.nan) if chart.log_y else low)

    marks = line_marks(chart, "#ffffff")
    for raw in marks.raw:
        axes.plot(*path(raw.trace), color=raw.colour, linewidth=0.6, zorder=0.9)  # over the grid, under the bands
    for (lower, upper), colour in marks.bands:
        (x, low, _), high = columns(lower), columns(upper)[2]
        low = np.maximum(low, bottom) if chart.log_y else low
        axes.fill_between(x, drawable(low), drawable(high), color=colour, linewidth=0)
    for trace, colour, width, whiskers in marks.bars:
        axes.bar(trace.x, trace.y, width, color=colour, linewidth=0)
        if whiskers:
            axes.vlines(trace.x, whiskers[0].y, whiskers[1].y, color="black", linewidth=0.8, zorder=3)
    for curve in marks.curves:
        x, y = path(curve.trace)
        dots = {"marker": "o", "markersize": 2.8, "markevery": dotted(y, curve.has_dots).tolist()}
        width = 1.1 if len(chart.lines) <= 8 else 0.8
        axes.plot(x, y, color=curve.colour, linewidth=width, linestyle=dashes(curve.style), **dots)
    for rule in marks.rules:
        axes.axvline(rule.x, color=rule.colour, linewidth=0.6, linestyle=dashes(rule.style))
