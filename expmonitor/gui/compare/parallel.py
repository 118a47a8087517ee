"""The widget that draws parallel coordinates and handles the mouse on them."""

import numpy as np
from PyQt5.QtCore import QEvent, QLineF, QPoint, QPointF, QRectF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QFontMetrics, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from PyQt5.QtWidgets import QToolTip, QWidget

from expmonitor.charts.compare.parallel import value_label
from expmonitor.charts.compare.parallel_axes import Axis, ParallelPlot, Stretch
from expmonitor.charts.drawing.colours import faded
from expmonitor.gui.plot.painting import colour
from expmonitor.gui.widgets.builders import small_font, tip
from expmonitor.gui.widgets.theme import theme

_BRUSH_REACH = 10  # pixels on either side of an axis in which a drag brushes
_NEAR = 5  # pixels from a line that count as on it


class ParallelCanvas(QWidget):
    """Draws parallel coordinates. The lines are cached while the pointer highlights one or drags a brush."""

    pointed = pyqtSignal(str)  # a run's location, or an empty string
    clicked = pyqtSignal(str)
    brushed = pyqtSignal(object, float, float)  # an axis, and the lower and upper place
    cleared = pyqtSignal(object)  # an axis

    def __init__(self) -> None:
        super().__init__()
        self.plot: ParallelPlot | None = None
        self._highlighted: tuple[str, ...] = ()
        self._lines: QImage | None = None
        self._pressed: tuple[Axis | None, QPoint] | None = None
        self._dragged: Stretch | None = None
        self.setFont(small_font())
        self.setMouseTracking(True)
        self.setMinimumSize(200, 130)

    def draw(self, plot: ParallelPlot | None) -> None:
        """Show the plot, or nothing for None."""
        self.plot = plot
        self.restyle()

    def restyle(self) -> None:
        """Redraw the lines, as after a change of theme."""
        self._lines = None
        self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._lines = None

    def highlight(self, *locations: str) -> None:
        """Highlight the lines of the runs at these locations, the last on top."""
        self._highlighted = locations
        self.update()

    # Geometry

    def _spacing(self) -> float:
        return self.width() / (len(self.plot.axes) + 0.1 if self.plot else 1)

    def _top_and_foot(self) -> tuple[float, float]:
        line = self.fontMetrics().height()
        return 2.0 * line + 2, self.height() - line

    def point(self, axis: int, place: float) -> QPointF:
        """Return the pixel position of a place on the axis with that index."""
        top, foot = self._top_and_foot()
        return QPointF((axis + 0.6) * self._spacing(), foot + place * (top - foot))

    def _place_at(self, point: QPoint) -> float:
        top, foot = self._top_and_foot()
        return (foot - point.y()) / (foot - top)

    def _axis_at(self, point: QPoint, reach: float = _BRUSH_REACH) -> Axis | None:
        axes = enumerate(self.plot.axes if self.plot else ())
        return next((axis for at, axis in axes if abs(self.point(at, 0).x() - point.x()) <= reach), None)

    def _line_at(self, point: QPoint) -> int | None:
        """Return the index of the listed run's line under the point, or None."""
        across = point.x() / self._spacing() - 0.6
        if not (plot := self.plot) or not -0.05 <= across <= len(plot.axes) - 0.95:
            return None
        left = min(int(across), len(plot.axes) - 2)
        top, foot = self._top_and_foot()
        start, end = (foot + plot.places[:, at] * (top - foot) for at in (left, left + 1))
        gaps = np.abs(start + (end - start) * (across - left) - point.y()) / np.hypot(
            1, (end - start) / self._spacing()
        )
        gaps[[not each.listed for each in plot.run_lines]] = np.inf
        row = len(gaps) - 1 - int(gaps[::-1].argmin())  # of lines that coincide, the one on top
        return row if gaps[row] <= _NEAR else None

    # Painting

    def _segments(self, plot: ParallelPlot, row: int) -> list[QLineF]:
        points = [self.point(at, place) for at, place in enumerate(plot.places[row].tolist())]
        return list(map(QLineF, points, points[1:]))

    def _paint_lines(self, plot: ParallelPlot) -> QImage:
        ratio = self.devicePixelRatioF()
        image = QImage(self.size() * ratio, QImage.Format.Format_RGB32)
        image.fill(QColor(theme().card))
        top, foot = self._top_and_foot()
        xs = [self.point(at, 0).x() * ratio for at in range(len(plot.axes))]
        heights = ((foot + plot.places * (top - foot)) * ratio).tolist()
        # Qt draws a line of one pixel many times faster than a wider one.
        width = 1.6 * ratio if len(heights) <= 60 else 1
        with QPainter(image) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for ink, ys in zip(plot.line_colours(faded(theme().border, 0.6)), heights, strict=True):
                painter.setPen(QPen(colour(ink), width))
                painter.drawLines(list(map(QLineF, xs, ys, xs[1:], ys[1:])))
        image.setDevicePixelRatio(ratio)
        return image

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (plot := self.plot):
            return
        self._lines = self._lines or self._paint_lines(plot)
        with QPainter(self) as painter:
            painter.drawImage(0, 0, self._lines)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            rows = {each.location: row for row, each in enumerate(plot.run_lines) if each.listed}
            for row in (rows[location] for location in self._highlighted if location in rows):
                own = QColor(theme().text) if plot.shades else colour(plot.run_lines[row].colour)
                for ink, width in ((QColor(theme().card), 5.5), (own, 3.0)):
                    painter.setPen(QPen(ink, width, cap=Qt.PenCapStyle.RoundCap))
                    painter.drawLines(self._segments(plot, row))
            for at, axis in enumerate(plot.axes):
                self._paint_axis(painter, at, axis, plot.colour_bar() if axis is plot.axes[-1] else [])
                self._paint_labels(painter, at, axis)

    def _bar(self, at: int, stretch: Stretch, width: float) -> QRectF:
        half = QPointF(width / 2, 0)
        return QRectF(self.point(at, stretch[1]) - half, self.point(at, stretch[0]) + half)

    def _paint_axis(self, painter: QPainter, at: int, axis: Axis, colour_bar: list[tuple[float, float, str]]) -> None:
        painter.fillRect(self._bar(at, (axis.foot, 1), 1.2), QColor(theme().muted))
        for low, high, shade in colour_bar:
            painter.fillRect(self._bar(at, (low, high), 7).adjusted(0, -0.5, 0, 0.5), QColor(shade))
        held = self._pressed and self._pressed[0] and self._pressed[0].key == axis.key
        painter.setPen(QPen(QColor(theme().text), 1))
        painter.setBrush(colour(theme().text, 0.15))
        for stretch in (self._dragged,) if held and self._dragged else axis.brushes:
            painter.drawRoundedRect(self._bar(at, stretch, 13), 2, 2)

    def _paint_labels(self, painter: QPainter, at: int, axis: Axis) -> None:
        metrics, (top, foot) = QFontMetrics(self.font()), self._top_and_foot()
        line, x, spacing = metrics.height(), self.point(at, 0).x(), self._spacing()
        title = f"{axis.title} {axis.title_suffix}".strip()
        painter.setPen(QColor(theme().text))
        title = metrics.elidedText(title, Qt.TextElideMode.ElideLeft, int(spacing) - 8)
        painter.drawText(QRectF(x - spacing / 2, 2, spacing, line), Qt.AlignmentFlag.AlignCenter, title)
        for place, text, is_on_scale in axis.spaced_ticks((line - 2) / max(foot - top, 1)):
            point = self.point(at, place)
            text = metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, int(min(x, 0.85 * spacing)) - 13)
            width = metrics.horizontalAdvance(text) + 4
            box = QRectF(x - 8 - width, point.y() - line / 2 + 1, width, line - 2)
            painter.fillRect(box, colour(theme().card, 0.8))
            painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)
            if is_on_scale:
                painter.drawLine(point - QPointF(4, 0), point)
            else:
                painter.setBrush(QColor(theme().card))
                painter.drawEllipse(point, 2.5, 2.5)

    # The mouse

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._pressed, self._dragged = (self._axis_at(event.pos()), event.pos()), None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not (self._pressed and event.buttons()):
            self._hover(event)
        elif self._pressed[0] and (self._dragged or abs(event.y() - self._pressed[1].y()) > 3):
            low, high = sorted(min(max(self._place_at(each), -0.03), 1.03) for each in (self._pressed[1], event.pos()))
            self._dragged = low, high
            self.update()

    def _hover(self, event: QMouseEvent) -> None:
        row, text = self._line_at(event.pos()), ""
        self.setCursor(Qt.CursorShape.SizeVerCursor if self._axis_at(event.pos()) else Qt.CursorShape.ArrowCursor)
        run_line = self.plot.run_lines[row] if self.plot and row is not None else None
        if self.plot and run_line:
            pairs = zip(self.plot.axes, run_line.values, strict=True)
            text = "\n".join([run_line.label, *(f"{axis.title}: {value_label(value)[:80]}" for axis, value in pairs)])
        elif event.y() < self._top_and_foot()[0] and (axis := self._axis_at(event.pos(), self._spacing() / 2)):
            text = axis.title
        QToolTip.showText(event.globalPos(), tip(text), self)
        self.pointed.emit(run_line.location if run_line else "")

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if not self._pressed or event.button() != Qt.MouseButton.LeftButton:
            return
        axis, dragged = self._pressed[0], self._dragged
        self._pressed = self._dragged = None
        self.update()
        if axis and dragged:
            self.brushed.emit(axis, *dragged)
        elif axis and axis.brushes:
            self.cleared.emit(axis)
        elif self.plot and (row := self._line_at(event.pos())) is not None:
            self.clicked.emit(self.plot.run_lines[row].location)

    def leaveEvent(self, event: QEvent) -> None:
        self.pointed.emit("")
