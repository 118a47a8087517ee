"""Composes charts into a matplotlib figure for publication. It needs no display."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from expmonitor.charts.chart import Chart, LegendEntry
from expmonitor.export.figures import image_layout
from expmonitor.export.figures.axes import draw_chart, label_axes, label_guides
from expmonitor.export.figures.mathematics import typeset, with_placeholders
from expmonitor.export.figures.pictures import POINTS_PER_CM, draw_images
from expmonitor.export.figures.size import check_count, grid_shape, images_room, split
from expmonitor.export.figures.style import USUAL_FONT_SIZE, FigureStyle, caption, letter, shared_entries
from expmonitor.export.figures.text import add_legend, size_of, small, width_of, wrapped
from expmonitor.model.errors import MonitorError

MOST_PIXELS = 200_000_000
_MARGIN = 3.0  # in points, as are the lengths below
_INSIDE: Any = {"frameon": True, "edgecolor": "none", "borderpad": 0.2, "borderaxespad": 0.3}
_STYLE: Any = {
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.labelpad": 2.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.labelspacing": 0.25,
    "lines.linewidth": 1.2,
    "text.parse_math": False,  # a $ in a name must not start a formula
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "expmonitor",
}


def draw(charts: Sequence[Chart], path: Path, size: tuple[float, float], dpi: int, style: FigureStyle) -> None:
    """Save the charts as one figure of that size in cm, in the format of the path's suffix."""
    if path.suffix.lower() == ".png" and size[0] * size[1] * (dpi / 2.54) ** 2 > MOST_PIXELS:
        raise MonitorError(f"The picture would have over {MOST_PIXELS // 10**6} million pixels. Lower its size or dpi.")
    with composed(charts, size, style) as figure:
        figure.savefig(path, dpi=dpi, facecolor="white")


def preview(charts: Sequence[Chart], size: tuple[float, float], style: FigureStyle, pixels: tuple[int, int]) -> bytes:
    """Return the figure as a PNG that fits in that width and height in pixels."""
    with composed(charts, size, style) as figure, BytesIO() as file:
        dpi = 2.54 * min(pixels[0] / size[0], pixels[1] / size[1])
        figure.savefig(file, format="png", dpi=max(dpi, 30), facecolor="white")
        return file.getvalue()


@contextmanager
def composed(charts: Sequence[Chart], size: tuple[float, float], style: FigureStyle) -> Iterator[Figure]:
    """Yield the figure of the charts. Only one thread may make figures, since matplotlib's settings are global."""
    check_count(charts)
    style = with_placeholders(style)
    sizes = dict.fromkeys(("font.size", "axes.titlesize"), style.font_size)
    sizes |= dict.fromkeys(("legend.fontsize", "xtick.labelsize", "ytick.labelsize"), 0.875 * style.font_size)
    with rc_context(_STYLE | sizes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the box drawn in its place shows the problem
        warnings.filterwarnings("error", "constrained_layout not applied")
        pictures, others = split(charts, style)
        figure = Figure((size[0] / 2.54, size[1] / 2.54), dpi=288)  # text is measured finely
        FigureCanvasAgg(figure)
        grid_width, grid_height = size
        if pictures:
            scale = style.font_size / USUAL_FONT_SIZE
            room = images_room(charts, size, style)
            laid_out = image_layout.fitted(pictures, room[0] / scale, room[1] / scale)
            if room[0] < size[0]:  # the images are on the right
                room = laid_out.width * scale, size[1]
                grid_width -= room[0]
            elif others:
                room = size[0], laid_out.height * scale
                grid_height -= room[1]
            draw_images(figure, laid_out, room, scale)
            typeset(figure)
        if others:
            try:
                _grid(figure, others, grid_width * POINTS_PER_CM, max(1.0, grid_height * POINTS_PER_CM), style)
            except UserWarning:
                raise MonitorError(
                    f"The labels leave no room for the charts in {size[0]:g} by {size[1]:g} cm. "
                    "Choose a larger size, a smaller font or fewer charts."
                ) from None
        yield figure


def _add_caption_and_legend(
    figure: Figure, charts: Sequence[Chart], keys: Sequence[LegendEntry], right: float, top: float, style: FigureStyle
) -> tuple[float, float, float]:
    """Add the caption and the shared legend, and return the right, bottom and top of the space that is left."""
    width, height = figure.get_size_inches() * 72
    bottom, across, middle = 0.0, right - 2 * _MARGIN, right / 2 / width
    if style.caption and (text := caption(charts)):
        text = wrapped(text, across, small(), max(2, int(0.3 * top / (1.2 * small()))))
        note = figure.text(_MARGIN / width, _MARGIN / height, text, size=small(), color="#444444", va="bottom")
        note.set_gid("caption")
        typeset(note)
        bottom = size_of(note)[1] + 2 * _MARGIN
    if not keys:
        return right, bottom, top
    if style.legend == "right":
        anchor = (right - _MARGIN) / width, (top + bottom) / 2 / height
        legend = add_legend(figure, keys, (0.4 * right, top - bottom - 2 * _MARGIN), True, "center right", anchor)
        right -= size_of(legend)[0] + 2 * _MARGIN
    elif style.legend == "above":
        anchor = middle, (top - _MARGIN) / height
        legend = add_legend(figure, keys, (across, 0.3 * top), False, "upper center", anchor)
        top -= size_of(legend)[1] + 2 * _MARGIN
    else:
        anchor = middle, (bottom + _MARGIN) / height
        legend = add_legend(figure, keys, (across, 0.3 * top), False, "lower center", anchor)
        bottom += size_of(legend)[1] + 2 * _MARGIN
    return right, bottom, top


def _grid(figure: Figure, charts: Sequence[Chart], right: float, top: float, style: FigureStyle) -> None:
    """Draw the charts in a grid from the figure's bottom left corner to `right` and `top`."""
    width, height = figure.get_size_inches() * 72
    shared, inside = shared_entries(charts), style.legend == "inside"
    right, bottom, top = _add_caption_and_legend(figure, charts, () if inside else shared, right, top, style)
    tall = max(1.0, top - bottom)
    rows, columns = grid_shape(len(charts), right / POINTS_PER_CM, tall / POINTS_PER_CM)
    rect = 0, bottom / height, right / width, tall / height
    engine = ConstrainedLayoutEngine(rect=rect, w_pad=_MARGIN / 72, h_pad=_MARGIN / 72, wspace=0.03, hspace=0.02)
    grid = figure.add_gridspec(rows, columns)
    panels = [(figure.add_subplot(grid[index]), chart) for index, chart in enumerate(charts)]
    for axes, chart in panels:
        draw_chart(axes, chart)
    figure.align_ylabels([axes for axes, chart in panels if not chart.picture])
    # Labels are fitted to the axes, whose size depends on the labels: first by a guess, then as laid out.
    guess = max(20, right / columns - 5 * style.font_size), max(20, tall / rows - 4 * style.font_size)
    for is_guess in (True, False):
        for index, (axes, chart) in enumerate(panels):
            room = guess if is_guess else size_of(axes)
            if not (is_guess and chart.graph):  # A graph is slow to draw, and has no labels outside its axes.
                label_axes(axes, chart, room)
            if index + columns < len(charts) and _share_x(panels[index], panels[index + columns]):
                axes.set_xlabel("")
                axes.tick_params(labelbottom=False)
            keys = _panel_entries(chart, shared, inside and not index)
            if inside and keys:
                add_legend(axes, keys, (0.9 * room[0], 0.9 * guess[1]), True, "best", None, **_INSIDE)
            title = f"({letter(index)}) {chart.title}" if len(charts) > 1 else chart.title
            _set_heading(axes, title.strip(), () if inside else keys, (room[0], 0.45 * guess[1]), style.font_size)
        typeset(figure)
        engine.execute(figure)
    for axes, chart in panels:
        label_guides(axes, chart)


def _panel_entries(chart: Chart, shared: Sequence[LegendEntry], holds_shared: bool) -> list[LegendEntry]:
    """Return the entries of a panel's own legend, after the figure's shared ones if this panel holds those."""
    return [*(shared if holds_shared else ()), *(key for key in chart.legend if key not in shared)]


def _share_x(upper: tuple[Any, Chart], lower: tuple[Any, Chart]) -> bool:
    """Return whether two panels have the same x axis, so that the lower one's labels serve both."""
    one, other = (
        (axes.get_xlim(), chart.x_label, chart.x_names, chart.log_x, chart.x_time, chart.reciprocal_x, chart.picture)
        for axes, chart in (upper, lower)
    )
    return one == other


def _set_heading(axes: Any, title: str, keys: Sequence[LegendEntry], room: tuple[float, float], size: float) -> None:
    """Set the title, with the chart's own legend beside it if that fits in one row, or else below it."""
    pad, left = 4.0, room[0] - width_of(title, size, "bold") - size
    if keys:
        legend = add_legend(axes, keys, room, False, "lower right", (1, 1.015))
        width, height = size_of(legend)
        if width > left or height > 1.5 * size:
            pad += height + 3
    axes.set_title(wrapped(title, room[0], size, 3, "bold") or (" " if keys else ""), pad=pad)
