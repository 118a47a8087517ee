"""Finds the run under the pointer, highlights its lines, and shows the values there in a tooltip."""

import html
import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from PyQt5.QtCore import QPointF, Qt
from PyQt5.QtGui import QImage, QPainter
from PyQt5.QtWidgets import QLabel

from expmonitor.charts.chart import Chart, Line, StyledRun
from expmonitor.charts.drawing.scales import length_text
from expmonitor.charts.drawing.scatter import Scatter
from expmonitor.charts.drawing.time_axis import CLOCK
from expmonitor.charts.tables import cell_text
from expmonitor.gui.plot.canvas import Canvas
from expmonitor.gui.plot.painting import ChartPainter, colour
from expmonitor.gui.widgets.builders import small_font
from expmonitor.gui.widgets.theme import theme
from expmonitor.gui.workspace_model import WorkspaceModel

_REACH = 6  # pixels
_FADE_OPACITY = 0.75
_MOST_ROWS = 14  # in the tooltip


def key_of(model: WorkspaceModel, label: str, ink: str) -> str:
    """Return the run location or group label for a line or legend entry. Colour tells runs of one name apart."""
    for group in model.groups().values():
        if group.colour == ink and label.startswith(group.label):
            return group.label
    owners = (each for each in model.context.compared if each.colour == ink and label.startswith(each.label))
    return next((each.run.location for each in owners), "")


def run_of(model: WorkspaceModel, line: Line) -> StyledRun | None:
    """Return the run with the line's label. If several have it, prefer the one with the line's colour."""
    named = [each for each in model.context.listed if each.label == line.label]
    return max(named, key=lambda each: each.colour == line.colour, default=None)


def pointed_styles(model: WorkspaceModel) -> set[tuple[str, str]]:
    """Return the (label, colour) pairs of the run that is pointed at and of its group."""
    if not (key := model.pointed):
        return set()
    styles = {(each.label, each.colour) for each in model.context.compared if each.run.location == key}
    for group in model.groups().values():
        if key == group.label or any(run.location == key for run in group.runs):
            styles.add((group.label, group.colour))
    return styles


def _distance_to_piece(point: QPointF, start: QPointF, end: QPointF) -> float:
    along, offset = end - start, point - start
    length = QPointF.dotProduct(along, along)
    offset -= along * (min(max(QPointF.dotProduct(offset, along) / length, 0), 1) if length else 0)
    return math.hypot(offset.x(), offset.y())


def _distance(canvas: Canvas, chart: Chart, line: Line, x: float, y: float) -> float:
    """Return the distance in pixels from a data point to the line, including the segments between its points."""
    trace = chart.scaled(line.trace)
    if line.shape == "area" or (row := trace.nearest(x)) is None:
        return math.inf
    if line.shape == "bars":
        low, high = sorted((-math.inf if chart.log_y else 0.0, trace.y[row]))
        return 0 if abs(trace.x[row] - x) <= line.width / 2 and low <= y <= high else math.inf
    near = slice(max(0, row - 1), row + 2)
    points = [canvas.place(*each) for each in zip(trace.x[near].tolist(), trace.y[near].tolist(), strict=True)]
    pointer = canvas.place(x, y)
    distances = (_distance_to_piece(pointer, *ends) for ends in pairwise([points[0], *points]))
    return min(filter(math.isfinite, distances), default=math.inf)


def line_under(canvas: Canvas, x: float, y: float) -> Line | None:
    """Return the line nearest a data point, or None if none is within a few pixels."""
    if not (chart := canvas.chart):
        return None
    distances = {line: _distance(canvas, chart, line, x, y) for line in chart.lines}
    nearest = min(distances, key=distances.__getitem__, default=None)
    return nearest if nearest and distances[nearest] <= _REACH else None


class HighlightOverlay:
    """A layer of a canvas that fades the chart, and paints the lines of the run that is pointed at on top."""

    def __init__(self, canvas: Canvas, model: WorkspaceModel) -> None:
        self._canvas, self._model = canvas, model
        self._image = QImage()
        self._painted_for: object = None
        canvas.add_layer(self._paint, z=2)
        model.pointed_changed.connect(canvas.viewport().update)

    def lines(self) -> tuple[Line, ...]:
        """Return the lines to highlight. There are none if the chart has no other run."""
        styles, chart = pointed_styles(self._model), self._canvas.chart
        if not (styles and chart):
            return ()
        own = tuple(line for line in chart.lines if (line.label, line.colour) in styles)
        return own if any(line.label != own[0].label for line in (chart.lines if own else ())) else ()

    def _paint(self, painter: QPainter) -> None:
        canvas, scale = self._canvas, self._canvas.devicePixelRatioF()
        size = round(canvas.area.width() * scale), round(canvas.area.height() * scale)
        if not (canvas.chart and min(size) > 1 and (lines := self.lines())):
            self._image, self._painted_for = QImage(), None
            return
        wanted = lines, canvas.x_span, canvas.y_span, size, theme()
        if wanted != self._painted_for:
            self._image, self._painted_for = QImage(*size, QImage.Format.Format_ARGB32_Premultiplied), wanted
            self._image.fill(colour(theme().card, _FADE_OPACITY))
            with QPainter(self._image) as on_image:
                alone = replace(canvas.chart, lines=lines)
                ChartPainter(on_image, alone, canvas.x_span, canvas.y_span, size, scale).paint()
        painter.drawImage(canvas.area, self._image)


class NearestPoint(NamedTuple):
    """The point of a line that is nearest the pointer's x."""

    line: Line
    row: int

    @property
    def x(self) -> float:
        return float(self.line.trace.x[self.row])


def nearest_points(chart: Chart, x: float, y: float) -> list[NearestPoint]:
    """Return each line's point nearest this x, ordered by distance from the pointer."""
    found = [NearestPoint(line, row) for line in chart.lines if (row := line.trace.nearest(x)) is not None]

    def distance(near: NearestPoint) -> tuple[bool, float]:
        left, right = near.line.trace.x_span or (x, x)
        gap = abs(float(chart.scaled(near.line.trace).y[near.row]) - y)
        return not left <= x <= right, gap if math.isfinite(gap) else math.inf

    return sorted(found, key=distance)


def curve_readout(chart: Chart, points: list[NearestPoint], x: float, muted: str) -> str:
    """Return the points' values as an HTML table, in the order of the chart's lines."""
    several = len({line.metric for line in chart.lines}) > 1
    alone = len({line.label for line in chart.lines}) == 1
    rows = []
    for near in sorted(points[:_MOST_ROWS], key=lambda near: chart.lines.index(near.line)):
        line, row = near
        name = line.label
        if several:
            name = line.metric if alone else f"{line.label}, {line.metric}"
        extras = []
        if line.raw:
            extras.append(f"raw {cell_text(float(line.raw.y[row]))}")
        if line.counts is not None:
            extras.append(f"n={line.counts[row]}")
        if near.x != x:
            extras.append(f"at {_x_text(chart, near.x)}")
        rows.append(
            f"<tr><td style='color: {html.escape(line.colour[:7], quote=True)}'>●</td><td>{html.escape(name[:70])}</td>"
            f"<td align='right'>&nbsp;<b>{cell_text(float(line.trace.y[row]))}</b></td>"
            f"<td style='color: {muted}'>&nbsp;{html.escape(', '.join(extras))}</td></tr>"
        )
    more = f"and {len(points) - _MOST_ROWS} further from the pointer" if len(points) > _MOST_ROWS else ""
    name = "Clock time" if chart.x_time == CLOCK else chart.x_label
    return f"<b>{html.escape(f'{name}: {_x_text(chart, x)}')}</b><table>{''.join(rows)}</table>{more}"


def _x_text(chart: Chart, x: float) -> str:
    if chart.x_time:
        return chart.x_time.text(x)
    if chart.x_is_named:
        return chart.x_names[round(x)][1]
    return (length_text(1 / x) if x else "∞") if chart.reciprocal_x else cell_text(x)


def picture_readout(chart: Chart, x: float, y: float) -> str:
    """Return the picture's value at a data point as HTML, or only the coordinates for a scatter."""
    assert chart.picture
    if isinstance(chart.picture, Scatter):
        return f"{x:.4g}, {y:.4g}"
    (left, right, bottom, top), values = chart.picture.extent, chart.picture.values
    across = min(max(0, int((x - left) / (right - left) * values.shape[0])), values.shape[0] - 1)
    up = min(max(0, int((y - bottom) / (top - bottom) * values.shape[1])), values.shape[1] - 1)
    return f"<b>{float(values[across, up]):.5g}</b>" + ("" if chart.bare else f" at {x:.4g}, {y:.4g}")


class Readout(QLabel):
    """A tooltip that follows the pointer over a canvas, and moves the crosshair of curves to the nearest point."""

    def __init__(self, canvas: Canvas) -> None:
        super().__init__(canvas)
        self._canvas = canvas
        self.setObjectName("readout")
        self.setFont(small_font())
        self.setWindowFlags(Qt.WindowType.ToolTip)
        self.setTextFormat(Qt.TextFormat.RichText)

    def point_at(self, at: tuple[float, float] | None) -> None:
        """Show the values at these data coordinates, or hide the tooltip for None."""
        chart, text, x = self._canvas.chart, "", None
        if chart and at and chart.picture:
            text = picture_readout(chart, *at)
        elif chart and at and (points := nearest_points(chart, *at)):
            x = min((near.x for near in points), key=lambda x: abs(x - at[0]))
            text = curve_readout(chart, points, x, theme().muted)
        if chart and not chart.picture:
            self._canvas.crosshair = x, None
        if text and at:
            self._show_beside(text, at)
        self.setVisible(bool(text))

    def _show_beside(self, text: str, at: tuple[float, float]) -> None:
        self.setText(text)
        self.adjustSize()
        pointer, edge = self._canvas.mapToGlobal(self._canvas.place(*at).toPoint()), self._canvas.window().geometry()
        x = pointer.x() + 18
        if x + self.width() >= edge.right():
            x = pointer.x() - 18 - self.width()
        self.move(x, min(pointer.y() + 14, edge.bottom() - self.height()))
