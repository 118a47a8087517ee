"""Lays out images of maps side by side, in cm. Images share a scale bar or a colour bar wherever it holds for all."""

import math
import textwrap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from expmonitor.charts.chart import Chart, Picture, Span
from expmonitor.charts.drawing.marks import scale_bar

Style = Literal["title", "note"]

_LINE = 0.33  # of text
_LETTER = {"title": 0.16, "note": 0.135}  # wide enough for most text in each style
_MARGIN, _GAP = 0.15, 0.2
_BAR_WIDTH, _BAR_ROOM, _LONGEST_BAR = 0.25, 1.75, 5.0  # of a colour bar; the room includes its numbers
_SCALE_ROOM = 0.5
_PAGE_WIDTH, _COLUMN_WIDTH = 18.0, 8.8  # a journal's
_SMALLEST_SHARE = 0.4  # of the largest picture's side; a smaller one is magnified, and has a scale of its own


class Box(NamedTuple):
    """A rectangle, measured from the top left corner of the layout."""

    left: float
    top: float
    width: float
    height: float


class Text(NamedTuple):
    """One line of text, positioned by its top left corner."""

    left: float
    top: float
    text: str
    style: Style


@dataclass
class ImageLayout:
    """The positions of the images, colour bars, scale bars and text."""

    width: float = 0.0
    height: float = 0.0
    pictures: list[tuple[Picture, Box]] = field(default_factory=list)
    colour_bars: list[tuple[Picture, Box]] = field(default_factory=list)
    scale_bars: list[tuple[str, Box]] = field(default_factory=list)
    swatches: list[tuple[str, Box]] = field(default_factory=list)  # of the legend, each with its colour
    texts: list[Text] = field(default_factory=list)


class _Cell(NamedTuple):
    chart: Chart
    picture: Picture
    scale: float  # cm to one unit of length

    @property
    def size(self) -> tuple[float, float]:
        across, up = _sides(self.picture)
        return across * self.scale, up * self.scale


def is_map_image(chart: Chart) -> bool:
    """Return whether the chart is an image of a map or a gallery, which is drawn without axes."""
    return bool(chart.picture and (chart.picture.unit or chart.picture.captions))


def _sides(picture: Picture) -> tuple[float, float]:
    left, right, bottom, top = picture.extent
    return right - left, top - bottom


def _trimmed(chart: Chart) -> Chart:
    """Return the chart without the empty space around a rendered surface."""
    picture = chart.picture
    if picture is None or picture.rgba is None or not (drawn := picture.rgba[..., 3] > 0).any():
        return chart
    ends = (np.flatnonzero(drawn.any(axis=axis))[[0, -1]].tolist() for axis in (1, 0))
    kept = tuple(slice(first, last + 1) for first, last in ends)
    width, height = np.multiply(_sides(picture), np.divide(drawn[kept].shape, drawn.shape)).tolist()
    extent = 0, width, 0, height
    return replace(chart, picture=replace(picture, values=picture.values[kept], rgba=picture.rgba[kept], extent=extent))


def _colouring(picture: Picture) -> Hashable:
    return (picture.levels, picture.colours, picture.quantity) if picture.has_colour_bar else None


def _scaling(cell: _Cell) -> Hashable:
    return cell.picture.unit, cell.scale


def _cells(charts: Sequence[Chart], side: float) -> list[_Cell]:
    """Give pictures of similar size one scale, at which the largest has that `side`."""
    pictured = [(chart, chart.picture) for chart in charts if chart.picture]
    largest: dict[str, float] = {}
    scales = {}
    for _, picture in sorted(pictured, key=lambda each: -max(_sides(each[1]))):
        own = max(_sides(picture))
        if own < _SMALLEST_SHARE * largest.get(picture.unit, math.inf):
            largest[picture.unit] = own
        scales[picture] = side / largest[picture.unit]
    return [_Cell(chart, picture, scales[picture]) for chart, picture in pictured]


def _columns(charts: Sequence[Chart]) -> int:
    pictures = [chart.picture for chart in charts if chart.picture]
    if any(picture.captions for picture in pictures):  # a gallery needs the whole width
        return 1
    kinds = [len(list(run)) for _, run in groupby(pictures, lambda picture: picture.rgba is None)]
    if len(kinds) == 2 and kinds[0] == kinds[1] > 1:  # each map's slice above its surface
        return kinds[0]
    if len(pictures) <= 4:
        return len(pictures)
    alike = {len(list(run)) for _, run in groupby(pictures, _colouring)}
    if alike == {3}:  # each map's slices in a row, with their colour bar
        return 3 if len(pictures) <= 15 else 6
    return math.ceil(math.sqrt(len(pictures)))


def _write(layout: ImageLayout, left: float, top: float, width: float, text: str, style: Style) -> float:
    """Add wrapped text, and return the position of its bottom."""
    for line in textwrap.wrap(text, max(8, int(width / _LETTER[style])), max_lines=8):
        layout.texts.append(Text(left, top, line, style))
        top += _LINE
    return top


def _add_scale_bar(layout: ImageLayout, cell: _Cell, box: Box, top: float) -> None:
    if cell.picture.unit:
        length, text = scale_bar(box.width / cell.scale, 2.5 / cell.scale, cell.picture.unit)
        layout.scale_bars.append((text, Box(box.left, top + 0.24, length * cell.scale, 0.08)))


def _add_colour_bar(layout: ImageLayout, picture: Picture, left: float, top: float, bottom: float) -> None:
    layout.colour_bars.append((picture, Box(left, top, _BAR_WIDTH, min(bottom - top, _LONGEST_BAR))))
    layout.width = max(layout.width, left + _BAR_ROOM)


def _add_headings(layout: ImageLayout, row: list[_Cell], spans: list[Span]) -> float:
    """Add a row's titles and notes, and return their bottom. Notes that neighbours share are written once."""
    under_titles = layout.height
    for cell, (left, right) in zip(row, spans, strict=True):
        title = cell.chart.title.removeprefix(f"{cell.picture.quantity}, ")  # the colour bar says that
        under_titles = max(under_titles, _write(layout, left, layout.height, right - left, title, "title"))
    notes = [" · ".join(cell.chart.notes) for cell in row]
    bottom = under_titles
    for text, run in groupby(zip(notes, spans, strict=True), lambda pair: pair[0]):
        lefts, rights = zip(*(span for _, span in run), strict=True)
        bottom = max(bottom, _write(layout, lefts[0], under_titles, rights[-1] - lefts[0], text, "note"))
    return bottom


def _add_row(layout: ImageLayout, row: list[_Cell], least: float, own_colours: bool) -> list[Box]:
    """Add a row of cells, each at least `least` wide. With `own_colours`, colour bars follow their pictures."""
    left, spans, bars = _MARGIN, [], []
    for colouring, run in groupby(row, lambda cell: _colouring(cell.picture)):
        for cell in run:
            spans.append((left, left + max(cell.size[0], least)))
            left = spans[-1][1] + _GAP
        if own_colours and colouring:
            bars.append((cell, spans[-1][0] + cell.size[0] + _GAP))
            left += _BAR_ROOM
    top = _add_headings(layout, row, spans)
    boxes = [Box(at, top + 0.05, *cell.size) for (at, _), cell in zip(spans, row, strict=True)]
    layout.pictures += [(cell.picture, box) for cell, box in zip(row, boxes, strict=True)]
    layout.height = max(box.top + box.height for box in boxes)
    layout.width = max(layout.width, left - _GAP + _MARGIN)
    for cell, at in bars:
        _add_colour_bar(layout, cell.picture, at, boxes[0].top, layout.height)
    return boxes


def _with_short_notes(charts: Sequence[Chart], side: float) -> tuple[Sequence[Chart], list[str]]:
    """Return the charts and the footnotes, which take the shared notes and those that are too long."""
    if len(charts) == 1:
        return charts, []
    shared = [note for note in charts[0].notes if all(note in chart.notes for chart in charts)]
    charts = [replace(chart, notes=tuple(note for note in chart.notes if note not in shared)) for chart in charts]
    shortened, footnotes = [], [" · ".join(shared)]
    for chart in charts:
        text = " · ".join(chart.notes)
        is_alone = sum(other.title == chart.title or other.notes == chart.notes for other in charts) == 1
        if is_alone and len(text) * _LETTER["note"] > side:
            footnotes.append(f"{chart.title}: {text}")
            shortened.append(replace(chart, notes=()))
        else:
            shortened.append(chart)
    return shortened, footnotes


def _lay_out(charts: Sequence[Chart], side: float) -> ImageLayout:
    charts, footnotes = _with_short_notes(charts, side)
    cells, columns = _cells(charts, side), _columns(charts)
    coloured = {_colouring(cell.picture) for cell in cells if cell.picture.has_colour_bar}
    has_one_scale = len(set(map(_scaling, cells))) == 1
    places = [at for at, cell in enumerate(cells) if cell.picture.has_colour_bar] or [0]
    are_adjacent = places[0] // columns == places[-1] // columns and places[-1] - places[0] < len(places)
    own_colours = len(coloured) > 1 or are_adjacent
    least = side if len(cells) > 1 else 0.7 * side  # so that columns align, and a narrow picture's title fits
    layout = ImageLayout(height=_MARGIN)
    for start in range(0, len(cells), columns):
        row = cells[start : start + columns]
        boxes = _add_row(layout, row, least, own_colours)
        bottom = layout.height
        if not has_one_scale or start + columns >= len(cells):
            for _, run in groupby(zip(row, boxes, strict=True), lambda pair: _scaling(pair[0])):
                _add_scale_bar(layout, *next(run), bottom)
            if any(cell.picture.unit for cell in row):
                layout.height += _SCALE_ROOM
        layout.height += _GAP
    if not own_colours:
        _add_colour_bar(
            layout, cells[places[0]].picture, layout.width - _MARGIN + _GAP, layout.pictures[0][1].top, bottom
        )
    layout.height += 0.05 - _GAP
    for entry in dict.fromkeys(entry for chart in charts for entry in chart.legend):
        layout.swatches.append((entry.colour, Box(_MARGIN, layout.height + 0.05, 0.22, 0.22)))
        left = _MARGIN + _LINE
        layout.height = _write(layout, left, layout.height, layout.width - left - _MARGIN, entry.label, "note")
    for text in footnotes:
        layout.height = _write(layout, _MARGIN, layout.height, layout.width - 2 * _MARGIN, text, "note")
    layout.height += _MARGIN
    return layout


def fitted(charts: Sequence[Chart], width: float, height: float = math.inf) -> ImageLayout:
    """Return the layout with the largest pictures that fits in that size."""
    charts, low, high = list(map(_trimmed, charts)), 0.1, 4 * width
    for _ in range(16):
        side = (low + high) / 2
        low, high = (side, high) if _lay_out(charts, side).width <= width else (low, side)
    # Narrower pictures can need more lines of text, so the height is not found by halving.
    layouts = []
    for step in range(250):
        layouts.append(_lay_out(charts, low * 0.99**step))
        if layouts[-1].height <= height:
            break
    return min(layouts, key=lambda layout: layout.height)


def usual_size(charts: Sequence[Chart]) -> tuple[float, float]:
    """Return the default size: a journal's column for one picture, or its page width for more or a gallery."""
    tiles = sum(len(chart.picture.captions) or 1 for chart in charts if chart.picture)
    layout = fitted(charts, _PAGE_WIDTH if tiles > 1 else _COLUMN_WIDTH, 23 if len(charts) == 1 else 190)
    return max(3, math.ceil(layout.width * 10) / 10), max(3, math.ceil(layout.height * 10) / 10)
