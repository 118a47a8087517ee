"""Converts pictures and scatter plots to Qt images."""

import math
from functools import cache

import numpy as np
from PyQt5.QtCore import QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QFontMetricsF, QImage, QPainter, QPainterPath, QPen
from pyqtgraph.functions import ndarray_to_qimage

from expmonitor.charts.chart import Picture, Span
from expmonitor.charts.drawing.colours import colour_table
from expmonitor.charts.drawing.scatter import Centre, Dots, Scatter, number_positions, pixel_positions, point_marks
from expmonitor.gui.plot.painting import colour
from expmonitor.gui.plot.shapes import polygon
from expmonitor.gui.widgets.builders import small_font
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.data import Array


@cache
def _palette(colours: str) -> list[int]:
    """Return a transparent entry for NaN, followed by the colour map without the middle one of its 256 colours."""
    return [0, *(QColor(*rgb).rgb() for rgb in np.delete(colour_table(colours), 128, axis=0).tolist())]


def _rgba_image(rgba: Array) -> QImage:
    """Return an image of RGBA bytes that are indexed [across, up, band]."""
    rows = np.ascontiguousarray(rgba.swapaxes(0, 1)[::-1], np.uint8)
    image: QImage = ndarray_to_qimage(rows, QImage.Format.Format_RGBA8888)
    return image


def picture_image(picture: Picture) -> QImage:
    """Return the picture as an image in its colours. Any thread may call this."""
    if picture.rgba is not None:
        image = _rgba_image(picture.rgba)
    else:
        (low, high), values = picture.levels, picture.values.T[::-1]
        with np.errstate(over="ignore", invalid="ignore"):
            shades = np.fmax(((values - low) * (254 / (high - low)) + 1).clip(1, 255), 0)  # NaN takes index 0
        image = ndarray_to_qimage(np.ascontiguousarray(shades, np.uint8), QImage.Format.Format_Indexed8)
        image.setColorTable(_palette(picture.colours))
    return image.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)


class ScatterPainter:
    """Paints a scatter for one range and one size of plot area."""

    def __init__(self, scatter: Scatter, x: Span, y: Span, area: QRectF) -> None:
        self._scatter, self._x, self._y = scatter, x, y
        self._size = max(1, round(area.width())), max(1, round(area.height()))
        self._font = small_font()
        self._font.setBold(True)

    def image(self, scale: float) -> QImage:
        """Return the scatter as an image with `scale` device pixels per logical pixel."""
        width, height = self._size
        image = QImage(round(width * scale), round(height * scale), QImage.Format.Format_RGB32)
        image.fill(QColor(theme().card))
        with QPainter(image) as painter:
            painter.scale(scale, scale)
            painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
            for mark in point_marks(self._scatter, self._x, self._y, self._size, theme().text):
                self._points(painter, mark)
            self._clusters(painter)
        return image

    def cluster_near(self, x: float, y: float) -> int | None:
        """Return the cluster whose centre or number is nearest a data point on the screen."""

        def distance(mark: Centre) -> float:
            gap = self._place(mark.x, mark.y) - self._place(x, y)
            return math.hypot(gap.x(), gap.y())

        marks = [*self._scatter.centres, *self._numbers()]
        return min(marks, key=distance).cluster if marks else None

    def _place(self, x: float, y: float) -> QPointF:
        (left, right), (bottom, top), (width, height) = self._x, self._y, self._size
        return QPointF((x - left) / (right - left) * width, (top - y) / (top - bottom) * height)

    def _points(self, painter: QPainter, mark: Dots | Array) -> None:
        if isinstance(mark, Dots):
            across, up = pixel_positions(mark.points, self._x, self._y, self._size)
            painter.setPen(QPen(colour(mark.colour), mark.width, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap))
            painter.drawPoints(polygon(across, self._size[1] - up))
        else:
            painter.drawImage(0, 0, _rgba_image(mark))

    def _numbers(self) -> list[Centre]:
        metrics = QFontMetricsF(self._font)
        return number_positions(
            self._scatter, self._x, self._y, self._size, metrics.horizontalAdvance, metrics.capHeight() + 2
        )

    def _clusters(self, painter: QPainter) -> None:
        ink, ground = QColor(theme().text), QColor(theme().card)
        painter.setPen(QPen(ground, 1))
        painter.setBrush(ink)
        for centre in self._scatter.centres:
            painter.drawEllipse(self._place(centre.x, centre.y), 3, 3)
        for number in self._numbers():
            digits = QPainterPath()
            digits.addText(0, 0, self._font, str(number.cluster))
            digits.translate(self._place(number.x, number.y) - digits.boundingRect().center())
            painter.strokePath(digits, QPen(ground, 2.5, join=Qt.PenJoinStyle.RoundJoin))
            painter.fillPath(digits, ink)
