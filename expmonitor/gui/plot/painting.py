"""Paints a chart's lines, reduced to the pixels.

Qt's wide or antialiased pens take seconds on a jagged path, so the ink that a line needs decides how it is drawn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PyQt5.QtCore import QLineF, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QPainter, QPen, QPolygonF
from pyqtgraph.functions import arrayToQPath, create_qpolygonf, ndarray_from_qpolygonf

from expmonitor.analysis.trace import Trace, dotted
from expmonitor.charts.chart import DASHES, Chart, Line, Span
from expmonitor.charts.marks import nan_spans
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import small_font
from expmonitor.model.data import Array

WIDTH = 1.8
_ALL_COLUMNS, _FEWEST_COLUMNS = 8000, 200  # for all lines together, and for each
_CROSSINGS = 24  # a polygon's cost grows with the square of the edges that cross a row of pixels
_LAYERS = 6
_FEW_LINES = 16
_CROWD = 50
_ANTIALIASING = QPainter.RenderHint.Antialiasing


@lru_cache(maxsize=512)
def colour(text: str, opacity: float = 1.0) -> QColor:
    """From #rrggbb or #rrggbbaa; Qt would read the second as #aarrggbb."""
    made = QColor(text[:7])
    made.setAlphaF(opacity * (int(text[7:], 16) / 255 if len(text) == 9 else 1))
    return made


@lru_cache(maxsize=512)
def _pale(text: str, ground: str) -> QColor:
    pairs = zip(QColor(text[:7]).getRgb(), QColor(ground).getRgb(), strict=True)
    return QColor(*(round(0.16 * ink + 0.84 * under) for ink, under in pairs))


def pen(ink: QColor, width: float, style: int = 0, thickness: float = WIDTH) -> QPen:
    made = QPen(ink, width, Qt.PenStyle.SolidLine, Qt.PenCapStyle.FlatCap, Qt.PenJoinStyle.RoundJoin)
    if style:
        made.setDashPattern([length * thickness / (width or 1) for length in DASHES[style]])
    return made


def _polygon(x: Array, y: Array) -> QPolygonF:
    polygon: QPolygonF = create_qpolygonf(len(x))
    points = ndarray_from_qpolygonf(polygon)
    points[:, 0], points[:, 1] = x, y
    return polygon


def _scaled(values: Array, zero: float, factor: float) -> Array:
    """Qt's coordinates overflow, so what is far outside is brought nearer."""
    reach = 1e6 / abs(factor)
    return (np.minimum(np.maximum(values, zero - reach), zero + reach) - zero) * factor


def _zigzag(x: Array, bottom: Array, top: Array, tall: Array) -> tuple[Array, Array]:
    """A path in which each tall column has both of its ends, in the order in which the curve moves."""
    rising = np.append(bottom[1:] < bottom[:-1], True)
    ends = np.column_stack([np.where(rising, bottom, top), np.where(rising, top, bottom)])
    kept = np.column_stack([tall, np.ones(len(x), bool)]).ravel()
    return x.repeat(2)[kept], ends.ravel()[kept]


class ChartPainter:
    """Works in the pixels of the device, of which `scale` make one of the screen's points."""

    def __init__(self, painter: QPainter, chart: Chart, x: Span, y: Span, size: tuple[int, int], scale: float) -> None:
        self._painter, self._chart, self._x, self._y, self._scale = painter, chart, x, y, scale
        self._width, self._height = size
        self._along = (math.log10(x[0]), math.log10(x[1])) if chart.log_x else x
        share = max(_FEWEST_COLUMNS, _ALL_COLUMNS // max(1, len(chart.lines)))
        self._count = max(8, min(share, int(self._width / scale)))

    def paint(self) -> None:
        lines, few = self._chart.lines, len(self._chart.lines) <= _LAYERS
        self._nan_spans()
        for line in lines:
            if line.band and line.shape != "bars":
                (x, low, _), (_, _, high) = map(self._columns, line.band)
                self._fill(
                    x,
                    np.nan_to_num(low, nan=self._height),
                    high,
                    colour(line.colour, line.opacity),
                    len(lines) <= _FEW_LINES,
                )
            if line.raw:
                # Many translucent layers would add up to mud, and take longer.
                self._curve(line, line.raw, colour(line.colour, 0.22) if few else _pale(line.colour, theme().card))
        for line in lines:
            if line.shape == "bars":
                self._bars(line)
                if line.band:
                    self._whiskers(line.band)
            elif line.shape != "area":
                self._curve(line, line.trace, colour(line.colour))
            if line.restarts and self._chart.progress and line.shape != "area":
                self._restarts(line)

    def _across(self, x: Array) -> Array:
        """From x as the axis measures it: its logarithm on a log axis."""
        return _scaled(x, self._along[0], self._width / (self._along[1] - self._along[0]))

    def _places(self, x: Array) -> Array:
        """From plain x."""
        return self._across(np.log10(np.maximum(x, 1e-300)) if self._chart.log_x else x)

    def _down(self, y: Array) -> Array:
        return _scaled(y, self._y[1], self._height / (self._y[0] - self._y[1]))

    def _columns(self, trace: Trace) -> tuple[Array, Array, Array]:
        trace = self._chart.scaled(trace)
        x, low, high = (trace.over_log_x if self._chart.log_x else trace).columns(*self._along, self._count)
        bottom = self._down(low)
        return self._across(x), bottom, bottom if low is high else self._down(high)

    def _fill(self, x: Array, bottom: Array, top: Array, ink: QColor, smooth: bool) -> None:
        if math.isnan(top.sum()):
            rows = np.flatnonzero(np.isfinite(top))
            # Across a gap the outline runs along its own lower edge, and so encloses nothing.
            edges = np.flatnonzero(np.diff(rows) > 1) + 1
            at, beside = edges.repeat(2), rows[np.column_stack([edges - 1, edges]).ravel()]
            top, rows = np.insert(top[rows], at, bottom[beside]), np.insert(rows, at, beside)
            x, bottom = x[rows], bottom[rows]
        if len(x) < 2:
            return
        travel = float(np.abs(top[1:] - top[:-1]).sum())
        strips = int(2 * travel / (top.max() - top.min() + 1) / _CROSSINGS) + 1 if travel > 3 * self._width else 1
        self._painter.setRenderHint(_ANTIALIASING, smooth and travel <= 3 * self._width)
        self._painter.setPen(Qt.PenStyle.NoPen)
        self._painter.setBrush(ink)
        for start in range(0, len(x) - 1, length := -(-len(x) // strips)):
            own = slice(start, start + length + 1)
            outline = np.concatenate([x[own], x[own][::-1]]), np.concatenate([top[own], bottom[own][::-1]])
            self._painter.drawPolygon(_polygon(*outline))

    def _curve(self, line: Line, trace: Trace, ink: QColor) -> None:
        faint = trace is line.raw
        x, bottom, top = self._columns(trace)
        if not len(x):
            return
        scale, y = self._scale, bottom
        if bottom is not top:
            spread = bottom - top
            tall = spread > 1.5 * scale
            if trace.ordered and spread[tall].sum() > 4 * self._width:  # noise: its outline says it all
                ink = colour(line.colour, 0.6) if 1 < len(self._chart.lines) <= _LAYERS and not faint else ink
                self._fill(x, bottom + scale / 2, top - scale / 2, ink, False)
                if len(self._chart.scaled(trace).gaps):
                    self._dots(x, bottom, ink, lone_only=True)
                return
            if tall.any():
                x, y = _zigzag(x, bottom, top, tall)
        whole = not len(self._chart.scaled(trace).gaps)
        self._stroke(x, y, ink, line.style, faint, whole)
        sparse = line.shape == "dotted_line" or (self._chart.progress and len(trace.x) <= 12)
        if not faint and (sparse or not whole):
            self._dots(x, y, ink, lone_only=not sparse)

    def _stroke(self, x: Array, y: Array, ink: QColor, style: int, faint: bool, whole: bool) -> None:
        painter, scale, count = self._painter, self._scale, len(self._chart.lines)
        travel = float(np.fmax(np.abs(y[1:] - y[:-1]), 0).sum()) / self._width
        shape = _polygon(x, y) if whole else arrayToQPath(x, y, connect="finite")
        draw: Callable[..., None] = painter.drawPolyline if whole else painter.drawPath
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.setRenderHint(_ANTIALIASING, travel * count < 400 and count <= _CROWD)
        if not faint and count <= _FEW_LINES and travel < 4 and len(x) < 300 and (not style or np.ptp(x) < 2e4):
            painter.setPen(pen(ink, WIDTH * scale, style, WIDTH * scale))
            draw(shape)
        else:  # thin strokes side by side look like one wide one
            painter.setPen(pen(ink, 0, 0 if faint else style, WIDTH * scale))
            thin = faint or travel > 25 or count > _CROWD
            for right, down in (
                [(0, 0)] if thin and scale < 2 else [(0, 0), (0.35 * scale, 0.45 * scale), (0.7 * scale, 0)]
            ):
                painter.translate(right, down)
                draw(shape)
                painter.resetTransform()

    def _dots(self, x: Array, y: Array, ink: QColor, lone_only: bool) -> None:
        chosen = dotted(y, not lone_only)
        if chosen.any():
            self._painter.setRenderHint(_ANTIALIASING)
            self._painter.setPen(QPen(ink, 5.5 * self._scale, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap))
            self._painter.drawPoints(_polygon(x[chosen], y[chosen]))

    def _bars(self, line: Line) -> None:
        trace = self._chart.scaled(line.trace)
        floor = self._height if self._chart.log_y else float(self._down(np.zeros(1))[0])
        lefts, rights = (self._across(trace.x + side * line.width / 2) for side in (-1, 1))
        self._painter.setRenderHint(_ANTIALIASING, False)
        for left, right, top in zip(
            lefts.round().tolist(), rights.round().tolist(), self._down(trace.y).tolist(), strict=True
        ):
            if np.isfinite(top):
                gap = self._scale if right - left > 5 * self._scale else 0
                self._painter.fillRect(
                    QRectF(QPointF(left, top), QPointF(right - gap, floor)).normalized(), colour(line.colour)
                )

    def _whiskers(self, band: tuple[Trace, Trace]) -> None:
        (x, low, _), (_, _, high) = map(self._columns, band)
        self._painter.setPen(pen(QColor(theme().text), self._scale))
        for at, bottom, top in np.column_stack([x, np.nan_to_num(low, nan=self._height), high]).tolist():
            if math.isfinite(top):
                self._painter.drawLine(QLineF(at, bottom, at, top))

    def _nan_spans(self) -> None:
        """At the top, where a strip cannot be taken for values near zero."""
        found, strip = nan_spans(self._chart, self._x, max(8, int(self._width / self._scale / 2))), 3 * self._scale
        for ink, lane, spans in found:
            for left, right in self._places(np.array(spans)).round().tolist():
                if len(found) <= _LAYERS:
                    self._painter.fillRect(QRectF(left, 0, right - left, self._height), colour(ink, 0.1))
                self._painter.fillRect(QRectF(left, lane * (strip + self._scale), right - left, strip), colour(ink))
                if len(found) == 1 and right - left > 40 * self._scale:  # or the strip might be read as a value
                    self._word("NaN", QPointF(left + strip, strip), colour(ink))

    def _word(self, text: str, corner: QPointF, ink: QColor) -> None:
        font = small_font()
        font.setPointSizeF(font.pointSizeF() * self._scale)
        self._painter.setFont(font)
        self._painter.setPen(ink)
        self._painter.drawText(corner + QPointF(0, self._painter.fontMetrics().ascent()), text)

    def _restarts(self, line: Line) -> None:
        self._painter.setPen(pen(colour(line.colour, 0.8), self._scale, 2))
        for x in self._places(np.array(line.restarts[:50])).tolist():
            self._painter.drawLine(QLineF(x, 0, x, self._height))
