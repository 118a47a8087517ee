"""Places a chart's plot area in its widget, and shows pyqtgraph's axes around it."""

import math
from typing import Any

import pyqtgraph as pg
from PyQt5.QtCore import QPointF, QRectF, QSize, QSizeF, Qt
from PyQt5.QtGui import QColor, QFontMetrics, QPainter
from PyQt5.QtWidgets import QGraphicsSimpleTextItem

from expmonitor.charts.chart import Chart, Picture, Span
from expmonitor.charts.drawing.scales import Ticks, x_ticks, y_ticks
from expmonitor.charts.drawing.scatter import Scatter
from expmonitor.gui.widgets.builders import small_font
from expmonitor.gui.widgets.theme import theme

_RIGHT_MARGIN, _LABEL_GAP = 14, 5


def fitting_scale(picture: Picture, room: QRectF) -> float:
    """Return the most pixels per unit of length at which the whole picture fits in `room`."""
    left, right, bottom, top = picture.extent
    return min((room.width() - 2) / (right - left), (room.height() - 2) / (top - bottom))


class Layout:
    """The plot area and the ticks for one chart, range and widget size. Only a `framed` layout has axes."""

    def __init__(
        self, chart: Chart, x_span: Span, y_span: Span, size: QSize, framed: bool, most_scale: float = math.inf
    ) -> None:
        self.chart, self.x_span, self.y_span, self.size, self.framed = chart, x_span, y_span, size, framed
        self.metrics = QFontMetrics(small_font())
        self.view_x = self.to_view(x_span[0]), self.to_view(x_span[1])
        self.area = QRectF(0, 0, size.width(), size.height())
        self.x_ticks: Ticks = ()  # at view coordinates
        self.y_ticks: Ticks = ()
        self.tick_width, self.has_corner_label = 0, False
        if framed:
            self._leave_margins()
        if chart.picture and not isinstance(chart.picture, Scatter):
            left, right, bottom, top = chart.picture.extent
            scale, middle = min(fitting_scale(chart.picture, self.area), most_scale), self.area.center()
            self.area = QRectF(0, 0, round(scale * (right - left)), round(scale * (top - bottom)))
            self.area.moveTopLeft(QPointF((middle - self.area.center()).toPoint()))
        if framed:
            self.x_ticks = [(self.to_view(at), text) for at, text in self._choose_x_ticks()]

    def _leave_margins(self) -> None:
        width_of, line, height = self.metrics.horizontalAdvance, self.metrics.height(), self.size.height()
        self.y_ticks = y_ticks(self.chart, *self.y_span, max(3, int((height - line) / (2 * line))))
        # All charts have the same margin, so that they line up, unless their labels need more.
        self.tick_width = max([width_of("0.000"), *(width_of(text) for _, text in self.y_ticks)])
        # In a low widget, a short x label goes in the corner instead of on a line of its own.
        self.has_corner_label = height < 12 * line and width_of(self.chart.x_label) < self.tick_width + line
        lines_below = 1 if self.has_corner_label else 2
        self.area.adjust(self.tick_width + line + 10, line // 2, -_RIGHT_MARGIN, -lines_below * line - 6)
        self.area.setSize(self.area.size().expandedTo(QSizeF(0, 0)))  # the margins may exceed a tiny widget

    def _choose_x_ticks(self) -> Ticks:
        chart, width_of = self.chart, self.metrics.horizontalAdvance
        if chart.x_names:
            widest = max(width_of(name) for _, name in chart.x_names) + 10
            every = math.ceil(widest * len(chart.x_names) / max(self.area.width(), 1))
            return chart.x_names[::every] if every == 1 or chart.x_label else ()  # the legend also names the runs
        return x_ticks(chart, *self.x_span, max(2, int(self.area.width() / (width_of("0") * 7))))

    def to_view(self, x: float) -> float:
        """Convert a data x to the view box's coordinate, which is its logarithm on a log axis."""
        return math.log10(max(x, 1e-300)) if self.chart.log_x else x

    def to_data(self, view_x: float) -> float:
        """Convert the view box's x coordinate to a data x."""
        return 10 ** min(max(view_x, -150), 150) if self.chart.log_x else view_x


class Axis(pg.AxisItem):
    """The left or bottom axis of a view box. It has the same ticks as an exported figure."""

    def __init__(self, orientation: str, view: pg.ViewBox) -> None:
        super().__init__(orientation, linkView=view)
        self.enableAutoSIPrefix(False)
        self.setEnabled(False)  # zooming along one axis alone would distort a picture
        self._title = QGraphicsSimpleTextItem(self)  # pyqtgraph's own label would interpret a metric's name as HTML
        self._title.setRotation(-90 if orientation == "left" else 0)
        self._style: object = None
        self._ticks: Ticks = ()
        self._metrics = QFontMetrics(small_font())
        view.scene().addItem(self)

    def arrange(self, layout: Layout) -> None:
        """Place the axis beside the layout's plot area, with its ticks and title."""
        self.setVisible(layout.framed)
        if not layout.framed:
            return
        if (style := (theme(), small_font())) != self._style:
            self._style = style
            self.setStyle(tickFont=small_font())
            self.setPen(theme().faint if self.orientation == "bottom" else None)
            self.setTextPen(theme().muted)
            self._title.setFont(small_font())
            self._title.setBrush(QColor(theme().muted))
        self._metrics, self._ticks = layout.metrics, layout.y_ticks if self.orientation == "left" else layout.x_ticks
        (self._arrange_left if self.orientation == "left" else self._arrange_bottom)(layout)

    def _arrange_left(self, layout: Layout) -> None:
        area, line = layout.area, layout.metrics.height()
        self.setWidth(width := layout.tick_width + line + 10)
        self.setGeometry(QRectF(area.left() - width, area.top(), width, area.height()))
        room = layout.size.height() - (line if layout.has_corner_label else 0)
        length = self._set_title(layout, layout.chart.y_label, room)
        self._title.setPos(0, round(max((area.height() + length) / 2, length - area.top())))

    def _arrange_bottom(self, layout: Layout) -> None:
        area, line = layout.area, layout.metrics.height()
        self.setHeight(line)
        self.setGeometry(QRectF(area.left(), area.bottom(), area.width(), line))
        length = self._set_title(layout, layout.chart.x_label, area.width() + 20)
        if layout.has_corner_label:
            self._title.setPos(round(-(area.left() + 8 + length) / 2), 5)
        else:
            self._title.setPos(round((area.width() - length) / 2), line + 5)

    def _set_title(self, layout: Layout, text: str, room: float) -> int:
        """Set the title, shortened to `room` pixels, and return its length."""
        self._title.setText(layout.metrics.elidedText(text, Qt.TextElideMode.ElideRight, int(room)))
        return layout.metrics.horizontalAdvance(self._title.text())

    def boundingRect(self) -> QRectF:
        """Return the axis's rectangle with room around it, for the labels that stick out of it."""
        return QRectF(self.rect()).adjusted(-200, -20, 200, 20)

    def paint(self, painter: QPainter, *options: object) -> None:
        """Draw the axis directly. pyqtgraph's recording would be out of date in every frame of a drag."""
        self.drawPicture(painter, *self.generateDrawSpecs(painter))

    def generateDrawSpecs(self, painter: QPainter) -> tuple[Any, list[Any], list[Any]]:
        """Return the axis's line, no tick marks, and the labels.

        pyqtgraph's general version would add a third to the time of a frame.
        """
        (low, high), width, height, labels = self.range, self.width(), self.height(), []
        for at, text in self._ticks:
            if not low <= at <= high:
                continue
            share = (at - low) / (high - low)
            box = QRectF(0, _LABEL_GAP, self._metrics.horizontalAdvance(text), self._metrics.height())
            if self.orientation == "left":
                box.moveCenter(QPointF(width - _LABEL_GAP - box.width() / 2, (1 - share) * height))
            else:  # the last label is moved into the widget, since half a number would mislead
                box.moveRight(min(share * width + box.width() / 2, width + _RIGHT_MARGIN))
            labels.append((box, Qt.TextFlag.TextDontClip, text))
        return (self.pen(), QPointF(), QPointF(width, 0)), [], labels
