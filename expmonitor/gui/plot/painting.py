"""Paints the marks of a chart's lines, reduced to the resolution of the screen.

Qt's wide or antialiased pens take seconds on a jagged path, so the length of a line decides how it is drawn.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
from PyQt5.QtCore import QLineF, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QPainter, QPen, QPolygonF

from expmonitor.analysis.curves.decimation import Trace, dotted
from expmonitor.charts.chart import DASHES, Chart, Span
from expmonitor.charts.drawing.marks import MOST_TRANSLUCENT, NAN_OPACITY, Bars, Curve, line_marks, nan_spans
from expmonitor.gui.plot.shapes import Shape, outline, polygon, shapes, to_pixels
from expmonitor.gui.widgets.builders import small_font
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.data import Array

WIDTH = 1.8
_ALL_COLUMNS, _FEWEST_COLUMNS = 8000, 200  # the columns of all lines together, and the fewest for each
_FEW_LINES = 16  # up to this many lines get a wide pen, and bands with smooth edges
_MANY_LINES = 50  # more lines than this are thin, and not antialiased
_ANTIALIASING = QPainter.RenderHint.Antialiasing


@lru_cache(maxsize=512)
def colour(text: str, opacity: float = 1.0) -> QColor:
    """Return the colour for #rrggbb or #rrggbbaa. Qt itself would read the second form as #aarrggbb."""
    made = QColor(text[:7])
    made.setAlphaF(opacity * (int(text[7:], 16) / 255 if len(text) == 9 else 1))
    return made


def pen(ink: QColor, width: float, style: int = 0, thickness: float = WIDTH) -> QPen:
    """Return a pen with that dash style, whose dashes are sized for a line of that `thickness`."""
    made = QPen(ink, width, Qt.PenStyle.SolidLine, Qt.PenCapStyle.FlatCap, Qt.PenJoinStyle.RoundJoin)
    if style:
        made.setDashPattern([length * thickness / (width or 1) for length in DASHES[style]])
    return made


@lru_cache(maxsize=512)
def _thin_pen(rgba: int, style: int, scale: float) -> QPen:
    return pen(QColor.fromRgba(rgba), 0, style, WIDTH * scale)


def _is_short(shape: Shape, style: int) -> bool:
    """Return whether a wide pen is quick enough. It computes every joint and dash, even far out of view."""
    x, _ = shape.points()
    return 0 < len(x) < 300 and (not style or bool(np.ptp(x) < 2e4))


class ChartPainter:
    """Paints a chart's lines in device pixels, of which `scale` make one logical pixel."""

    def __init__(
        self, painter: QPainter, chart: Chart, x: Span, y: Span, size: tuple[int, int], scale: float, views: float = 1
    ) -> None:
        """Prepare to paint an image that is `views` times as wide as the part that is seen at once."""
        self._painter, self._chart, self._x, self._y, self._scale = painter, chart, x, y, scale
        self._width, self._height = size
        self._marks = line_marks(chart, theme().card)
        self._view_x = (math.log10(x[0]), math.log10(x[1])) if chart.log_x else x
        share = max(_FEWEST_COLUMNS, _ALL_COLUMNS // max(1, len(chart.lines)))
        self._count = round(views * max(8, min(share, int(self._width / views / scale))))

    def paint(self) -> None:
        """Paint all the marks."""
        self.paint_raw()
        self.paint_lines()

    def paint_raw(self) -> None:
        """Paint the faint raw data that lies behind smoothed lines."""
        self._curves(self._marks.raw, faint=True)

    def paint_lines(self) -> None:
        """Paint everything but the raw data."""
        self._nan_spans()
        bands = self._marks.bands
        for band, edges in zip(bands, self._band_edges([band.edges for band in bands]), strict=True):
            self._band(*edges, colour(band.colour))
        for bars in self._marks.bars:
            self._bars(bars)
        self._curves(self._marks.curves, faint=False)
        for rule in self._marks.rules:
            (x,) = self._x_pixels(np.array([rule.x])).tolist()
            self._painter.setPen(pen(colour(rule.colour), self._scale, rule.style))
            self._painter.drawLine(QLineF(x, 0, x, self._height))

    def _shapes(self, traces: Iterable[Trace]) -> Iterator[Shape]:
        scaled = (each.over_log_x if self._chart.log_x else each for each in map(self._chart.scaled, traces))
        curves = [trace.columns(*self._view_x, self._count) for trace in scaled]
        return shapes(curves, self._view_x, self._y, (self._width, self._height), self._scale)

    def _x_pixels(self, x: Array) -> Array:
        return to_pixels(np.log10(np.maximum(x, 1e-300)) if self._chart.log_x else x, self._view_x, self._width)

    def _y_pixels(self, y: Array) -> Array:
        return to_pixels(y, (self._y[1], self._y[0]), self._height)

    def _band_edges(self, bands: list[tuple[Trace, Trace]]) -> Iterator[tuple[Array, Array, Array]]:
        """Yield each band's x, bottom and top. A lower edge that a log axis cannot show is the chart's bottom."""
        lows, highs = (self._shapes(band[side] for band in bands) for side in (0, 1))
        for low, high in zip(lows, highs, strict=True):
            (x, bottom, _), (_, _, top) = low.columns(), high.columns()
            yield x, np.where(np.isnan(bottom), self._height, bottom), top

    def _band(self, x: Array, bottom: Array, top: Array, ink: QColor) -> None:
        is_smooth = len(self._chart.lines) <= _FEW_LINES and np.nansum(np.abs(np.diff(top))) <= 3 * self._width
        self._fill(outline(x, bottom, top), ink, bool(is_smooth))

    def _fill(self, area: QPolygonF, ink: QColor, smooth: bool) -> None:
        self._painter.setRenderHint(_ANTIALIASING, smooth)
        self._painter.setPen(Qt.PenStyle.NoPen)
        self._painter.setBrush(ink)
        self._painter.drawPolygon(area)

    def _curves(self, curves: list[Curve], faint: bool) -> None:
        for curve, shape in zip(curves, self._shapes(each.trace for each in curves), strict=True):
            self._curve(curve, shape, faint)

    def _curve(self, curve: Curve, shape: Shape, faint: bool) -> None:
        ink = colour(curve.colour)
        if curve.trace.ordered and shape.spread > 4 * self._width:  # so noisy that a stroke would fill its envelope
            if 1 < len(self._chart.lines) <= MOST_TRANSLUCENT and not faint:
                ink = colour(curve.colour, 0.6)
            self._fill(shape.envelope(), ink, smooth=False)
            if shape.has_gaps:
                x, bottom, _ = shape.columns()
                self._dots(x, bottom, ink, lone_only=True)
            return
        self._stroke(shape, ink, curve.style, faint)
        if not faint and (curve.has_dots or shape.has_gaps):
            self._dots(*shape.points(), ink, lone_only=not curve.has_dots)

    def _stroke(self, shape: Shape, ink: QColor, style: int, faint: bool) -> None:
        painter, scale, count = self._painter, self._scale, len(self._chart.lines)
        path, vertical_length = shape.path(), shape.vertical_length / self._width
        draw: Callable[..., None] = painter.drawPolyline if isinstance(path, QPolygonF) else painter.drawPath
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.setRenderHint(_ANTIALIASING, vertical_length * count < 400 and count <= _MANY_LINES)
        if not faint and count <= _FEW_LINES and vertical_length < 4 and _is_short(shape, style):
            painter.setPen(pen(ink, WIDTH * scale, style, WIDTH * scale))
            draw(path)
            return
        painter.setPen(_thin_pen(ink.rgba(), style, scale))
        draw(path)
        if scale >= 2 or not (faint or vertical_length > 25 or count > _MANY_LINES):
            for right, down in ((0.35, 0.45), (0.7, 0)):  # thin strokes side by side look like one wide one
                draw(path.translated(right * scale, down * scale))

    def _dots(self, x: Array, y: Array, ink: QColor, lone_only: bool) -> None:
        chosen = dotted(y, not lone_only)
        if chosen.any():
            self._painter.setRenderHint(_ANTIALIASING)
            self._painter.setPen(QPen(ink, 5.5 * self._scale, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap))
            self._painter.drawPoints(polygon(x[chosen], y[chosen]))

    def _bars(self, bars: Bars) -> None:
        trace = self._chart.scaled(bars.trace)
        floor = self._height if self._chart.log_y else float(self._y_pixels(np.zeros(1))[0])
        lefts, rights = (self._x_pixels(trace.x + side * bars.width / 2) for side in (-1, 1))
        self._painter.setRenderHint(_ANTIALIASING, False)
        for left, right, top in zip(
            lefts.round().tolist(), rights.round().tolist(), self._y_pixels(trace.y).tolist(), strict=True
        ):
            if np.isfinite(top):
                gap = self._scale if right - left > 5 * self._scale else 0
                self._painter.fillRect(
                    QRectF(QPointF(left, top), QPointF(right - gap, floor)).normalized(), colour(bars.colour)
                )
        if bars.whiskers:
            self._painter.setPen(pen(QColor(theme().text), self._scale))
            for at, bottom, top in np.column_stack(next(self._band_edges([bars.whiskers]))).tolist():
                if math.isfinite(top):
                    self._painter.drawLine(QLineF(at, bottom, at, top))

    def _nan_spans(self) -> None:
        """Shade where values are NaN, with a strip at the top, where it cannot be taken for values near 0."""
        found, strip = nan_spans(self._chart, self._x, max(8, int(self._width / self._scale / 2))), 3 * self._scale
        for ink, row, spans in found:
            for left, right in self._x_pixels(np.array(spans)).round().tolist():
                if len(found) <= MOST_TRANSLUCENT:
                    self._painter.fillRect(QRectF(left, 0, right - left, self._height), colour(ink, NAN_OPACITY))
                self._painter.fillRect(QRectF(left, row * (strip + self._scale), right - left, strip), colour(ink))
                if len(found) == 1 and right - left > 40 * self._scale:  # or the strip might be read as a value
                    self._word("NaN", QPointF(left + strip, strip), colour(ink))

    def _word(self, text: str, corner: QPointF, ink: QColor) -> None:
        font = small_font()
        font.setPointSizeF(font.pointSizeF() * self._scale)
        self._painter.setFont(font)
        self._painter.setPen(ink)
        self._painter.drawText(corner + QPointF(0, self._painter.fontMetrics().ascent()), text)
