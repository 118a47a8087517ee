"""Sizes and divides a figure, in cm. Images of maps are laid out together, and the other charts form a grid."""

import math
from collections.abc import Sequence
from dataclasses import replace

from expmonitor.charts.chart import Chart
from expmonitor.export.figures import image_layout
from expmonitor.export.figures.style import (
    USUAL_FONT_SIZE,
    FigureStyle,
    caption,
    shared_entries,
    with_one_entry_per_group,
)
from expmonitor.model.errors import MonitorError

MOST_CHARTS = 48
JOURNAL_WIDTHS = {8.5: "one column", 11.4: "1½ columns", 18.0: "two columns"}
_SHAPE = 1.35  # the ideal ratio of a chart's width to its height
_NARROW = 5.0  # in a narrower chart, the labels take as much room as the plot
_PAGE_HEIGHT = 23.0
_LOW = 0.6  # a figure is low if it has less than this share of the height that images above a grid need


def check_count(charts: Sequence[Chart]) -> None:
    """Raise MonitorError if a figure cannot hold this many charts."""
    if not 0 < len(charts) <= MOST_CHARTS:
        raise MonitorError(
            f"A figure holds 1 to {MOST_CHARTS} charts, not {len(charts)}. Tick fewer, or choose metrics with --metric."
        )


def split(charts: Sequence[Chart], style: FigureStyle) -> tuple[list[Chart], list[Chart]]:
    """Return the map images and the other charts, both with the user's labels applied."""
    pictures = [style.applied(chart) for chart in charts if image_layout.is_map_image(chart)]
    if pictures and not style.caption:  # only what tells one picture from another stays
        shared = set.intersection(*(set(chart.notes) for chart in pictures))
        pictures = [replace(each, notes=tuple(note for note in each.notes if note not in shared)) for each in pictures]
    others = [style.applied(chart) for chart in charts if not image_layout.is_map_image(chart)]
    return pictures, with_one_entry_per_group(others)


def grid_shape(count: int, width: float, height: float) -> tuple[int, int]:
    """Return the rows and columns that give well-proportioned charts and few empty cells."""

    def awkwardness(columns: int) -> float:
        rows = math.ceil(count / columns)
        misshapen = abs(math.log(width / columns / (height / rows) / _SHAPE))
        return misshapen + 1.5 * (1 - count / (rows * columns)) + 0.5 * (width / columns < _NARROW)

    columns = min(range(1, count + 1), key=awkwardness)
    return math.ceil(count / columns), columns


def _text_height(charts: Sequence[Chart], width: float, style: FigureStyle) -> float:
    """Estimate the height of the legend and the caption."""
    em = 0.875 * style.font_size / 72 * 2.54
    lines = math.ceil(0.56 * em * len(caption(charts)) / width) if style.caption else 0
    if (keys := shared_entries(charts)) and style.legend in ("below", "above"):
        per_row = max(1, width // (em * (0.56 * max(len(key.label) for key in keys) + 3)))
        lines += min(14, math.ceil(len(keys) / per_row))
    return 1.35 * em * lines + 0.2


def _usual_columns(count: int) -> int:
    if count <= 3:
        return count
    if count == 4:
        return 2
    return 3 if count <= 12 else 4


def _grid_height(charts: Sequence[Chart], width: float, style: FigureStyle) -> float:
    count, scale = max(1, len(charts)), style.font_size / USUAL_FONT_SIZE
    wanted = _usual_columns(count)
    columns = max(1, min(wanted, int(width / scale / (5.5 if count <= 6 else 4.2))))
    rows, text = math.ceil(count / columns), _text_height(charts, width, style)
    each = min(max(width / columns / _SHAPE, 4.4 * scale), 9 * scale)
    each = min(each, max(3.2 * scale, (_PAGE_HEIGHT - text) / rows))
    if style.legend == "right":  # it is one column
        each = max(each, 0.33 * scale * min(24, len(shared_entries(charts))) / rows)
    # Under a long legend the plot grows, so that it keeps most of the area.
    return max(rows * each, min(1.6 * text + 3.6 * scale, _PAGE_HEIGHT - text)) + text


def images_height(pictures: Sequence[Chart], width: float, style: FigureStyle) -> float:
    """Return the height that the map images need at that width."""
    scale = style.font_size / USUAL_FONT_SIZE
    most = _PAGE_HEIGHT if len(pictures) == 1 else 190
    return scale * image_layout.fitted(pictures, width / scale, most / scale).height


def _fit_side_by_side(pictures: Sequence[Chart], others: Sequence[Chart], width: float, style: FigureStyle) -> bool:
    """Return whether one image goes beside one chart, which it would dwarf from above. A gallery does not."""
    is_gallery = any(chart.picture and chart.picture.captions for chart in pictures)
    is_wide = width / 2 >= _NARROW * style.font_size / USUAL_FONT_SIZE
    return len(pictures) == len(others) == 1 and is_wide and not is_gallery


def default_size(charts: Sequence[Chart], style: FigureStyle, width: float | None = None) -> tuple[float, float]:
    """Return a width and height that suit the charts, or the height that suits a given `width`."""
    if len(charts) == 1 and charts[0].graph:
        layout, width = charts[0].graph.for_print(), width or 18.0
        return width, min(200, max(3, round(width * layout.height / layout.width + 0.3, 1)))
    pictures, others = split(charts, style)
    if pictures and not (others or width):
        return image_layout.usual_size(pictures)
    if not width and len(charts) <= 1:
        width = 14.0
    elif not width:
        width = 18.0 if len(others) <= 12 else 26.0
    height = images_height(pictures, width, style) if pictures else 0.0
    if _fit_side_by_side(pictures, others, width, style):
        height = _grid_height(others, width / 2, style)  # so low that `images_room` puts the picture on the right
    elif others or not pictures:
        height += _grid_height(others, width, style)
    return width, min(200, max(3, math.ceil(height * 10) / 10))


def images_room(charts: Sequence[Chart], size: tuple[float, float], style: FigureStyle) -> tuple[float, float]:
    """Return the most space for the map images: a band at the top, or in a low figure a column on the right."""
    pictures, others = split(charts, style)
    if not others:
        return size
    width, height = size
    upper, lower = images_height(pictures, width, style), _grid_height(others, width, style)
    if height < _LOW * (upper + lower) and width > _SHAPE * height:
        return width * min(0.5, len(pictures) / len(charts)), height
    return width, height * upper / (upper + lower)
