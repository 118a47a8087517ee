"""The plotting area: axes around one item that paints a whole chart, and the mouse."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QEvent, QLineF, QPoint, QPointF, QRectF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QFontMetrics, QImage, QMouseEvent, QPainter, QWheelEvent
from PyQt5.QtWidgets import QWidget

from expmonitor.charts.chart import OUTLINE, Chart, Picture, Span
from expmonitor.charts.scales import Ticks, linear_ticks, log_ticks, progress_ticks, reciprocal_ticks, x_range, y_range
from expmonitor.charts.sections import colour_table
from expmonitor.errors import unexpected
from expmonitor.gui.plot.axes import Axis
from expmonitor.gui.plot.painting import ChartPainter, colour, pen
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import small_font
from expmonitor.model.data import Array

_CENTRED = int(Qt.AlignmentFlag.AlignCenter)


@cache
def _palette(colours: str) -> list[int]:
    return [0, *(QColor(*rgb).rgb() for rgb in colour_table(colours)[np.r_[0:128, 129:256]].tolist())]


class Canvas(pg.GraphicsView):
    """Its owner decides the range: `moved` asks for one, and `draw` sets it."""

    moved = pyqtSignal(object)  # an x range; for a picture, (x range, y range)
    pointed = pyqtSignal(object)  # the data coordinates under the pointer, or None
    clicked = pyqtSignal(float, float)
    double_clicked = pyqtSignal()
    failed = pyqtSignal(object, str)  # a chart that could not be drawn, and why; it may come while painting

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent, useOpenGL=False, background=None)
        self.chart: Chart | None = None
        self.x_span, self.y_span = (0.0, 1.0), (0.0, 1.0)
        self.area = QRectF()
        self.wheel_zooms = True  # otherwise it scrolls the page, and Ctrl zooms
        self.is_slice = False  # dragging then moves the crosshair
        self.crosshair: tuple[float | None, float | None] = None, None
        self._left, self._bottom = Axis("left"), Axis("bottom")
        for axis in (self._left, self._bottom):
            self.addItem(axis)
            axis.hide()
        self._drawing: QImage | None = None
        self._grid: tuple[Ticks, Ticks] = (), ()
        self._pressed: tuple[QPoint, Span, Span] | None = None
        self._label_in_corner = self._dragged = False
        self.setCacheMode(self.CacheModeFlag.CacheNone)
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.setMinimumSize(60, 50)

    def restyle(self) -> None:
        for axis in (self._left, self._bottom):
            axis.restyle()
        self._lay_out()

    def draw(self, chart: Chart | None, x: Span | None = None, y: Span | None = None) -> None:
        """With no range, all of the data."""
        self.chart = chart
        with self._contained():
            if chart:
                if x and chart.log_x and x[0] <= 0:  # a zoom from when the axis was linear
                    x = y = None
                self.x_span = x or x_range(chart)
                self.y_span = y or y_range(chart, self.x_span)
        self._lay_out()

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """A chart that cannot be drawn is dropped, so that it does not fail again at every repaint."""
        try:
            yield
        except Exception as error:
            chart, self.chart = self.chart, None
            self.failed.emit(chart, unexpected(error))

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        if hasattr(self, "_dragged"):  # the base class resizes while it is being built
            self._lay_out()

    def _lay_out(self) -> None:
        with self._contained():
            self._place_axes()

    def _place_axes(self) -> None:
        chart, metrics = self.chart, QFontMetrics(small_font())
        framed = bool(chart and not (chart.bare or self.is_slice))
        line, self._drawing, self._grid = metrics.height(), None, ((), ())
        self.area = QRectF(0, 0, self.width(), self.height())
        y_ticks: Ticks = ()
        if chart and framed:
            rows = max(3, int((self.height() - line) / (2 * line)))
            y_ticks = (log_ticks if chart.log_y else linear_ticks)(*self.y_span, rows)
            # One margin for all charts, unless their labels need more.
            widest = max([metrics.horizontalAdvance("0.000"), *(metrics.horizontalAdvance(t) for _, t in y_ticks)])
            # Where height is scarce, a short x label stands in the corner instead of on a line of its own.
            self._label_in_corner = (
                self.height() < 12 * line and metrics.horizontalAdvance(chart.x_label) < widest + line
            )
            self.area.adjust(widest + line + 10, line // 2, -14, -(1 if self._label_in_corner else 2) * line - 6)
        if chart and chart.picture:
            left, right, bottom, top = chart.picture.extent
            scale = min((self.area.width() - 2) / (right - left), (self.area.height() - 2) / (top - bottom))
            middle = self.area.center()
            self.area = QRectF(0, 0, round(scale * (right - left)), round(scale * (top - bottom)))
            self.area.moveTopLeft(QPointF((middle - self.area.center()).toPoint()))
        for axis in (self._left, self._bottom):
            axis.setVisible(framed)
        if chart and framed:
            x_ticks, area = self._x_ticks(chart, metrics), self.area
            self._grid = x_ticks, y_ticks
            self._left.setWidth(200)
            self._left.setGeometry(QRectF(area.left() - 200, area.top(), 200, area.height()))
            self._left.show_ticks(*self.y_span, y_ticks)
            self._bottom.setHeight(line + 8)
            self._bottom.setGeometry(QRectF(area.left(), area.bottom(), area.width(), line + 8))
            self._bottom.show_ticks(*self._along(self.x_span), [(self._to_axis(x), text) for x, text in x_ticks])
        self.viewport().update()

    def _x_ticks(self, chart: Chart, metrics: QFontMetrics) -> Ticks:
        most = max(2, int(self.area.width() / (metrics.horizontalAdvance("0") * 7)))
        if chart.x_names:
            widest = max(metrics.horizontalAdvance(name) for _, name in chart.x_names) + 10
            every = math.ceil(widest * len(chart.x_names) / max(self.area.width(), 1))
            return chart.x_names[::every] if every == 1 or chart.x_label else ()  # runs are in the legend too
        if chart.reciprocal_x:
            return reciprocal_ticks(*self.x_span, most)
        return progress_ticks(chart, *self.x_span, min(most, 10))

    def _to_axis(self, x: float) -> float:
        """To the measure in which the x axis is even, and in which it is therefore panned and zoomed."""
        return math.log10(max(x, 1e-300)) if self.chart and self.chart.log_x else x

    def _from_axis(self, along: float) -> float:
        return 10 ** min(max(along, -150), 150) if self.chart and self.chart.log_x else along

    def _along(self, span: Span) -> Span:
        return self._to_axis(span[0]), self._to_axis(span[1])

    def place(self, x: float, y: float) -> QPointF:
        (left, right), (bottom, top), area = self._along(self.x_span), self.y_span, self.area
        across, up = (self._to_axis(x) - left) / (right - left), (y - bottom) / (top - bottom)
        return QPointF(area.left() + across * area.width(), area.bottom() - up * area.height())

    def _data_at(self, point: QPoint) -> tuple[float, float]:
        (left, right), (bottom, top), area = self._along(self.x_span), self.y_span, self.area
        across, up = (
            (point.x() - area.left()) / max(area.width(), 1),
            (area.bottom() - point.y()) / max(area.height(), 1),
        )
        return self._from_axis(left + across * (right - left)), bottom + up * (top - bottom)

    def drawBackground(self, painter: QPainter, rect: QRectF) -> None:
        painter.fillRect(rect, QColor(theme().card))
        if not (chart := self.chart) or self.area.width() < 2 or self.area.height() < 2:
            return
        painter.save()
        with self._contained():
            self._paint(painter, chart)
        painter.restore()

    def _paint(self, painter: QPainter, chart: Chart) -> None:
        area = self.area
        painter.setFont(small_font())
        if self._left.isVisible():
            self._captions(painter, chart)
        painter.setClipRect(area.adjusted(-1, -1, 1, 1) if chart.bare else area)
        # Kept until the chart or the range changes, so that the pointer moves over a million points for nothing.
        self._drawing = self._drawing or (self._picture(chart) if chart.picture else self._lines(chart))
        if chart.picture:
            left, right, bottom, top = chart.picture.extent
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self._drawing.width() > area.width() / 3)
            painter.drawImage(QRectF(self.place(left, top), self.place(right, bottom)), self._drawing)
        else:
            painter.drawImage(area, self._drawing)
        self._overlays(painter, chart)

    def _captions(self, painter: QPainter, chart: Chart) -> None:
        area, metrics = self.area, painter.fontMetrics()
        line, elide = metrics.height(), Qt.TextElideMode.ElideRight
        painter.setPen(QColor(theme().muted))
        text = metrics.elidedText(chart.x_label, elide, int(area.width()) + 20)
        below = QRectF(area.left() - 10, area.bottom() + line + 5, area.width() + 20, line)
        corner = QRectF(0, area.bottom() + 4, area.left() - 8, line)
        painter.drawText(corner if self._label_in_corner else below, _CENTRED, text)
        widest = max([metrics.horizontalAdvance("0.000"), *(metrics.horizontalAdvance(t) for _, t in self._grid[1])])
        painter.save()
        length = max(
            area.height(),
            min(self.height() - (line if self._label_in_corner else 0), metrics.horizontalAdvance(chart.y_label) + 2),
        )
        painter.translate(area.left() - widest - line - 10, max(area.center().y() + length / 2, length))
        painter.rotate(-90)
        painter.drawText(QRectF(0, 0, length, line), _CENTRED, metrics.elidedText(chart.y_label, elide, int(length)))
        painter.restore()

    def _lines(self, chart: Chart) -> QImage:
        scale = self.devicePixelRatioF()
        width, height = round(self.area.width() * scale), round(self.area.height() * scale)
        image = QImage(width, height, QImage.Format.Format_RGB32)
        image.fill(QColor(theme().card))
        with QPainter(image) as painter:
            grid = QColor(theme().grid)
            for at, _ in self._grid[0]:
                painter.fillRect(int((self.place(at, 0).x() - self.area.left()) * scale), 0, round(scale), height, grid)
            for at, _ in self._grid[1]:
                painter.fillRect(0, int((self.place(0, at).y() - self.area.top()) * scale), width, round(scale), grid)
            ChartPainter(painter, chart, self.x_span, self.y_span, (width, height), scale).paint()
        return image

    @staticmethod
    def _picture(chart: Chart) -> QImage:
        assert chart.picture
        if (rgba := chart.picture.rgba) is not None:
            rows = np.ascontiguousarray(rgba.swapaxes(0, 1)[::-1], np.uint8)
            coloured: QImage = pg.functions.ndarray_to_qimage(rows, QImage.Format.Format_RGBA8888)
            return coloured.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)
        (low, high), values = chart.picture.levels, chart.picture.values.T[::-1]
        with np.errstate(over="ignore", invalid="ignore"):
            shades = np.fmax(((values - low) * (254 / (high - low)) + 1).clip(1, 255), 0)  # NaN takes index 0
        pixels = np.ascontiguousarray(shades, np.uint8)
        image: QImage = pg.functions.ndarray_to_qimage(pixels, QImage.Format.Format_Indexed8)
        image.setColorTable(_palette(chart.picture.colours))
        return image.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)

    def _overlays(self, painter: QPainter, chart: Chart) -> None:
        area, metrics = self.area, painter.fontMetrics()
        for axis, at, text in chart.guides:
            point = self.place(at, at)
            painter.setPen(pen(QColor(theme().muted), 1, 1))
            if axis == "x":
                painter.drawLine(QLineF(point.x(), area.top(), point.x(), area.bottom()))
                height = area.bottom() - 4 if chart.is_high_at(at, self.y_span) else area.top() + metrics.ascent()
                painter.drawText(QPointF(point.x() - metrics.horizontalAdvance(text) - 4, height), text)
            else:
                painter.drawLine(QLineF(area.left(), point.y(), area.right(), point.y()))
                painter.setPen(QColor(theme().text))
                painter.drawText(QPointF(area.left() + 6, point.y() - 3), text)
        if chart.x_span and (chart.x_span[1] < self.x_span[0] or chart.x_span[0] > self.x_span[1]):
            painter.setPen(QColor(theme().muted))
            painter.drawText(area, _CENTRED, "No points in this range. Ctrl+0 resets the zoom.")
        x, y = self.crosshair
        painter.setPen(pen(colour("#e69f00", 0.65) if chart.picture else QColor(theme().faint), 1))
        if x is not None:
            painter.drawLine(QLineF(self.place(x, 0).x(), area.top(), self.place(x, 0).x(), area.bottom()))
        if y is not None:
            painter.drawLine(QLineF(area.left(), self.place(0, y).y(), area.right(), self.place(0, y).y()))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(pen(colour(theme().muted, 0.5), 1))
        for xs, ys in chart.outlines:
            painter.drawPolyline(*map(self.place, xs.tolist(), ys.tolist()))
        if chart.picture and chart.picture.outline is not None:
            self._outline(painter, chart.picture.outline)
        self._picture_captions(painter, chart)
        if self.is_slice and chart.picture:
            self._scale_bar(painter, chart.picture)

    def _outline(self, painter: QPainter, pieces: Array) -> None:
        painter.setPen(pen(QColor(OUTLINE), 1.3))
        painter.drawLines([QLineF(self.place(*start), self.place(*end)) for start, end in pieces.tolist()])

    def _picture_captions(self, painter: QPainter, chart: Chart) -> None:
        painter.setPen(QColor("white"))
        for x, y, text in chart.captions:
            plate = QRectF(0, 0, painter.fontMetrics().horizontalAdvance(text) + 4, painter.fontMetrics().height() - 2)
            plate.moveCenter(self.place(x, y))
            painter.fillRect(plate, colour("#000000", 0.5))
            painter.drawText(plate, _CENTRED, text)

    def _scale_bar(self, painter: QPainter, picture: Picture) -> None:
        width = self.x_span[1] - self.x_span[0]
        length = linear_ticks(0, width, 6)[1][0]
        pixels, area, metrics = length / width * self.area.width(), self.area, painter.fontMetrics()
        text = f"{length:g} {picture.unit}"
        plate = QRectF(
            area.left(), area.bottom() - metrics.height() - 4, pixels + metrics.horizontalAdvance(text) + 18, 99
        )
        painter.fillRect(plate, QColor(0, 0, 0, 130))
        painter.fillRect(QRectF(plate.left() + 6, plate.top() + metrics.height() / 2 + 1, pixels, 3), QColor("white"))
        painter.setPen(QColor("white"))
        painter.drawText(QPointF(plate.left() + pixels + 12, plate.top() + metrics.ascent() + 2), text)

    def _ask_for(self, along: Span, y: Span) -> None:
        x = self._from_axis(along[0]), self._from_axis(along[1])
        if not self.chart or not 1e-9 * max(map(abs, x)) < x[1] - x[0] < 1e160:
            return
        if picture := self.chart.picture:
            self.moved.emit((_inside(x, picture.extent[:2]), _inside(y, picture.extent[2:])))
        else:
            self.moved.emit(x)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if not (self.wheel_zooms or event.modifiers() & Qt.KeyboardModifier.ControlModifier):
            event.ignore()
            return
        factor, (x, y) = 0.998 ** event.angleDelta().y(), self._data_at(event.pos())
        x, (left, right), (bottom, top) = self._to_axis(x), self._along(self.x_span), self.y_span
        self._ask_for(
            (x + (left - x) * factor, x + (right - x) * factor), (y + (bottom - y) * factor, y + (top - y) * factor)
        )

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.RightButton:
            self._pressed, self._dragged = (event.pos(), self._along(self.x_span), self.y_span), False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not (self._pressed and event.buttons()):
            self.pointed.emit(self._data_at(event.pos()) if self.chart and self.area.contains(event.pos()) else None)
        elif self.is_slice and event.buttons() & Qt.MouseButton.LeftButton:
            self.clicked.emit(*self._data_at(event.pos()))
        elif self._dragged or (event.pos() - self._pressed[0]).manhattanLength() > 4:
            self._dragged = True
            start, (left, right), (bottom, top) = self._pressed
            dx = (start.x() - event.x()) / max(self.area.width(), 1) * (right - left)
            dy = (event.y() - start.y()) / max(self.area.height(), 1) * (top - bottom)
            self.pointed.emit(None)
            self._ask_for((left + dx, right + dx), (bottom + dy, top + dy))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._pressed and not self._dragged and self.chart and self.area.contains(event.pos()):
            self.clicked.emit(*self._data_at(event.pos()))
        self._pressed = None

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.double_clicked.emit()

    def leaveEvent(self, event: QEvent) -> None:
        self.pointed.emit(None)

    def keyPressEvent(self, event: Any) -> None:
        event.ignore()


def _inside(span: Span, bounds: Span) -> Span:
    length = min(span[1] - span[0], bounds[1] - bounds[0])
    start = min(max(span[0], bounds[0]), bounds[1] - length)
    return start, start + length
