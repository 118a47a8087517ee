"""Draws charts with matplotlib, on white, for papers. It needs no display."""

from __future__ import annotations

import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from expmonitor.analysis.trace import dotted
from expmonitor.charts import plate
from expmonitor.charts.chart import DASHES, GREY, Chart, Guide, LegendEntry, Line, Picture
from expmonitor.charts.figure_size import grid_shape, plate_share, split
from expmonitor.charts.plate_figure import draw_colour_bar, draw_picture, draw_plate, encodable
from expmonitor.charts.scales import drawable, log_ticks, reciprocal_ticks, x_range, y_range
from expmonitor.errors import MonitorError

MOST_CHARTS = 48
MOST_PIXELS = 200_000_000
_COLUMNS = 3000  # a curve with more points than twice this is drawn by its least and greatest in each
_KEY_INCHES = 0.17  # of height
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    "text.parse_math": False,  # a name with $ in it is a name
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "expmonitor",
}


def draw(charts: Sequence[Chart], path: Path, size: tuple[float, float], dpi: int) -> None:
    if not 0 < len(charts) <= MOST_CHARTS:
        raise MonitorError(
            f"A figure holds 1 to {MOST_CHARTS} charts, not {len(charts)}. Choose metrics with --metric, or fewer runs."
        )
    width, height = (side / 2.54 for side in size)
    if path.suffix.lower() == ".png" and width * height * dpi**2 > MOST_PIXELS:
        raise MonitorError(f"The picture would have over {MOST_PIXELS // 10**6} million pixels. Lower its size or dpi.")
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box, which says the same
        pictures, others = split(charts)
        figure = Figure((width, height), dpi=100)
        FigureCanvasAgg(figure)
        room = 0.0  # for the plate, in cm
        if pictures:
            laid_out = plate.fitted(pictures, size[0], size[1] * plate_share(charts))
            room = laid_out.height if others else size[1]
            draw_plate(figure, laid_out, room)
        if others:
            figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - room / size[1]))
            _grid(figure, others, width, height - room / 2.54)
        figure.savefig(path, dpi=dpi, facecolor="white")


def _grid(figure: Figure, charts: Sequence[Chart], width: float, height: float) -> None:
    rows, columns = grid_shape(len(charts))
    # Runs are named once, under the whole figure; only what is a chart's own stands with it.
    shared = {key.label: key for chart in charts for key in chart.legend if len(charts) == 1 or key.names_run}
    for index, chart in enumerate(charts):
        axes = figure.add_subplot(rows, columns, index + 1)
        _chart(axes, chart, width / columns)
        if own := [key for key in chart.legend if key.label not in shared]:
            _legend(axes, own, width / columns - 0.6, 6, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.6)
    if shared:
        rows = max(2, int(height * 0.4 / _KEY_INCHES))
        _legend(figure, list(shared.values()), width, rows, loc="outside lower center")


def _dashes(style: int) -> Any:
    return (0, DASHES[style]) if style else "-"


def _legend(container: Any, keys: list[LegendEntry], inches: float, rows: int, **placing: Any) -> None:
    most = max(1, int(inches / (0.062 * max(len(key.label) for key in keys) + 0.42)))
    if len(keys) > most * rows:  # the charts come first
        keys = [*keys[: most * rows - 1], LegendEntry(f"and {len(keys) - most * rows + 1} more", "#ffffff")]
    handles = [
        Patch(facecolor=key.colour) if key.filled else Line2D([], [], color=key.colour, linestyle=_dashes(key.style))
        for key in keys
    ]
    columns = math.ceil(len(keys) / math.ceil(len(keys) / most))
    legend = container.legend(handles, ["-"] * len(keys), ncols=columns, columnspacing=1.2, handlelength=1.8, **placing)
    for text, key in zip(legend.get_texts(), keys, strict=True):  # as a label, a leading underscore would hide it
        text.set_text(encodable(key.label))


def _chart(axes: Any, chart: Chart, inches: float) -> None:
    remarks = textwrap.wrap(encodable(" · ".join(chart.remarks)), int(max(20, (inches - 0.6) * 19)))
    title = textwrap.fill(encodable(chart.title), int(max(16, (inches - 0.6) * 13)), max_lines=2)
    axes.set_title(title, pad=5 + 8.5 * len(remarks))
    note = axes.annotate("\n".join(remarks), (0, 1), (0, 3), "axes fraction", "offset points", size=7, color="#666666")
    note.set_in_layout(False)
    axes.set(
        xlabel=chart.x_label,
        ylabel=encodable(chart.y_label or ("" if chart.picture or len(chart.title) > 30 else chart.title)),
    )
    if chart.picture:
        _picture(axes, chart, chart.picture)
        return
    left, right = x_range(chart)
    low, high = y_range(chart, (left, right))
    if chart.log_y:
        axes.set_yscale("log")
        ticks = log_ticks(low, high, 6)
        axes.set_yticks([10**at for at, _ in ticks], [text for _, text in ticks])
        axes.minorticks_off()
        low, high = 10**low, 10**high
    axes.set(xlim=(left, right), ylim=(low, high))
    axes.grid(color="#e8e8e8", linewidth=0.5)
    _x_ticks(axes, chart, left, right, inches)
    for line in chart.lines:
        _line(axes, chart, line, left, right, low)
    for guide in chart.guides:
        _guide(axes, guide)


def _picture(axes: Any, chart: Chart, picture: Picture) -> None:
    draw_picture(axes, picture)
    if picture.has_colour_bar:
        draw_colour_bar(axes.inset_axes((1.03, 0, 0.04, 1)), picture)
    for x, y in chart.outlines:
        axes.plot(x, y, color=GREY, linewidth=0.4, clip_on=False)
    for across, up, text in chart.captions:
        plate = {"facecolor": "black", "alpha": 0.5, "linewidth": 0, "pad": 1}
        axes.text(across, up, text, color="white", fontsize="x-small", ha="center", va="center", bbox=plate)
    if chart.bare:
        axes.set_axis_off()


def _x_ticks(axes: Any, chart: Chart, left: float, right: float, inches: float) -> None:
    if names := chart.x_names or (reciprocal_ticks(left, right, int(inches * 1.8)) if chart.reciprocal_x else ()):
        crowded = 0.07 * len(names) * max(len(name) for _, name in names) > inches - 0.6
        if crowded and not chart.x_label:  # they are runs, which the legend names
            names = ()
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded and chart.x_is_named else {}
        axes.set_xticks([at for at, _ in names], [encodable(name)[-24:] for _, name in names], **slant)
    else:
        whole = chart.x_is_whole and right - left > 2
        axes.locator_params("x", nbins=max(3, int(inches * 1.5)), integer=whole)


def _guide(axes: Any, guide: Guide) -> None:
    style = {"color": GREY, "linewidth": 0.6, "linestyle": _dashes(1)}
    if guide.axis == "x":
        axes.axvline(guide.at, **style)
        axes.annotate(
            guide.label, (guide.at, 1), (-2, -8), axes.get_xaxis_transform(), "offset points", size=7, ha="right"
        )
    else:
        axes.axhline(guide.at, **style)
        axes.annotate(
            guide.label, (0, guide.at), (3, 2), axes.get_yaxis_transform(), "offset points", size=7, ha="left"
        )


def _line(axes: Any, chart: Chart, line: Line, left: float, right: float, bottom: float) -> None:
    def path(trace: Any) -> tuple[Any, Any]:
        x, low, high = trace.columns(left, right, _COLUMNS)
        if low is not high:
            x, low = x.repeat(2), np.column_stack([low, high]).ravel()
        return x, drawable(np.where(low > 0, low, np.nan) if chart.log_y else low)

    if line.band and line.shape == "bars":
        axes.vlines(line.trace.x, line.band[0].y, line.band[1].y, color="black", linewidth=0.8, zorder=3)
    elif line.band:
        (x, low, _), high = (
            line.band[0].columns(left, right, _COLUMNS),
            line.band[1].columns(left, right, _COLUMNS).high,
        )
        low = np.maximum(low, bottom) if chart.log_y else low
        axes.fill_between(x, drawable(low), drawable(high), color=line.colour, alpha=line.opacity, linewidth=0)
    if line.raw:
        axes.plot(*path(line.raw), color=line.colour, alpha=0.18, linewidth=0.6)
    if line.shape == "bars":
        axes.bar(line.trace.x, line.trace.y, line.width, color=line.colour, linewidth=0)
    elif line.shape != "area":
        x, y = path(line.trace)
        alone = dotted(y, line.shape == "dotted_line")
        style = {"linestyle": _dashes(line.style), "marker": "o", "markersize": 3.5, "markevery": alone.tolist()}
        axes.plot(x, y, color=line.colour, linewidth=1.2, **style)
        if chart.progress and len(gaps := (line.raw or line.trace).gaps):
            gaps = gaps[:: len(gaps) // 200 + 1]
            axes.plot(
                gaps, np.full(len(gaps), 0.025), "x", color=line.colour, ms=4, transform=axes.get_xaxis_transform()
            )
    for at in line.restarts[:50]:
        axes.axvline(at, color=line.colour, linewidth=0.6, linestyle=_dashes(2))
