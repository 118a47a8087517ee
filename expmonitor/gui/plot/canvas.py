"""Shows one chart in a pyqtgraph view box, and reports what the mouse does to it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyqtgraph as pg
from PyQt5.QtCore import QEvent, QPointF, QRectF, QSize, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QImage, QMouseEvent, QPainter, QPixmap, QRegion, QTransform, QWheelEvent
from PyQt5.QtWidgets import QGraphicsItem, QGraphicsPixmapItem, QGraphicsView, QGraphicsWidget

from expmonitor.charts.chart import Chart, Picture, Span
from expmonitor.charts.drawing.scales import x_range, y_range
from expmonitor.charts.drawing.scatter import Scatter
from expmonitor.gui.plot.axes import Axis, Layout
from expmonitor.gui.plot.images import ScatterPainter, picture_image
from expmonitor.gui.plot.lines_image import LinesImage
from expmonitor.gui.plot.overlays import Crosshair, Overlays, paint_scale_bar, paint_texts
from expmonitor.gui.widgets.builders import single_shot_timer, small_font
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.errors import unexpected

_NO_CHART = Chart("")
_REST_MS = 150

# The rate limit would drop the last movement of a drag, and the clean-up visits every Python object at exit.
pg.setConfigOptions(mouseRateLimit=0, exitCleanup=False)


class _ViewBox(pg.ViewBox):
    """A view box that reports clicks, and leaves the right button and the keys to the window."""

    clicked = pyqtSignal(QPointF)  # in the scene

    def __init__(self) -> None:
        super().__init__(enableMenu=False)
        self.left_drag_clicks = False
        self.state["wheelScaleFactor"] = math.log(0.998, 1.02)  # one notch zooms to 79%
        self.setFlag(QGraphicsItem.GraphicsItemFlag.ItemIsFocusable, False)

    def mouseClickEvent(self, event: Any) -> None:
        if event.button() != Qt.MouseButton.RightButton:
            event.accept()
            self.clicked.emit(event.scenePos())

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        if self.left_drag_clicks and event.button() == Qt.MouseButton.LeftButton:
            self.mouseClickEvent(event)
        elif event.button() != Qt.MouseButton.RightButton and not event.isFinish():  # the release moves nothing
            super().mouseDragEvent(event, axis)


class _Layer(QGraphicsWidget):
    """An item that covers a view box, and is painted by a function in the canvas's pixels."""

    def __init__(self, view: _ViewBox, paint: Callable[[QPainter], None], z: float) -> None:
        super().__init__(view)
        self._paint = paint
        self.setZValue(z)
        self.resize(view.size())
        view.sigResized.connect(self._cover)

    def _cover(self, view: _ViewBox) -> None:
        self.resize(view.size())

    def paint(self, painter: QPainter, *options: object) -> None:
        painter.translate(-self.scenePos())
        self._paint(painter)


class Canvas(pg.GraphicsView):
    """The plot of a chart. Its owner decides the range: `moved` asks for one, and `draw` sets it."""

    moved = pyqtSignal(object)  # an x range; for a picture, (x range, y range)
    pointed = pyqtSignal(object)  # the data coordinates under the pointer, or None
    clicked = pyqtSignal(float, float)
    double_clicked = pyqtSignal()
    guide_moved = pyqtSignal(int, float)  # its index, and the x to which it was dragged
    resized = pyqtSignal()
    failed = pyqtSignal(object, str)  # a chart that could not be drawn, and why; may be emitted while painting

    def __init__(self) -> None:
        super().__init__()
        self.chart: Chart | None = None
        self.x_span, self.y_span = (0.0, 1.0), (0.0, 1.0)
        self.wheel_zooms = True  # if False, the wheel scrolls the page and zooms only with Ctrl
        self.is_slice = False  # a slice has a scale bar instead of axes, and a left drag moves its crosshair
        self._crosshair: Crosshair = None, None
        self._most_scale = math.inf
        self._layout = Layout(_NO_CHART, self.x_span, self.y_span, self.size(), framed=False)
        self._to_pixels = QTransform()
        self._lines: LinesImage | None = None
        self._scatter: QImage | None = None  # for the current range and size
        self._view, self._image = _ViewBox(), QGraphicsPixmapItem()
        self.addItem(self._view)
        self._image.setShapeMode(QGraphicsPixmapItem.ShapeMode.BoundingRectShape)
        self._view.addItem(self._image, ignoreBounds=True)
        self._axes = [Axis(side, self._view) for side in ("left", "bottom")]
        self._overlays = Overlays(self._view, self.guide_moved.emit)
        self.add_layer(self._paint_data, z=-1)
        self.add_layer(self._paint_texts)
        self._rest_timer = single_shot_timer(self, _REST_MS, self.refresh)  # An unchanged range is drawn in full.
        self._view.sigRangeChangedManually.connect(self._request_range)
        self._view.clicked.connect(self._click)
        self.sigDeviceRangeChanged.connect(self.refresh)
        self.sigDeviceRangeChanged.connect(self.resized)
        self.setCacheMode(QGraphicsView.CacheModeFlag.CacheNone)
        # The canvas asks for its own repaints and fills every pixel, so that nothing is painted twice in a frame.
        self.setViewportUpdateMode(QGraphicsView.ViewportUpdateMode.NoViewportUpdate)
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.viewport().setAutoFillBackground(False)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAcceptDrops(False)  # the window opens what is dropped
        self.setMinimumSize(60, 50)

    def sizeHint(self) -> QSize:
        """Return a constant size, since a graphics view's usual hint follows its current size."""
        return QSize(60, 50)

    @property
    def area(self) -> QRectF:
        """Return the rectangle between the axes."""
        return self._layout.area

    @property
    def is_draft(self) -> bool:
        """Return whether the canvas shows a quick frame of a drag, which it redraws when the drag pauses."""
        return bool(self._lines and self._lines.is_draft)

    @property
    def crosshair(self) -> Crosshair:
        """Return the x and y of the crosshair's lines, or None for a line that is hidden."""
        return self._crosshair

    @crosshair.setter
    def crosshair(self, at: Crosshair) -> None:
        self._crosshair = at
        self._overlays.arrange(self._layout, at, self.devicePixelRatioF())
        self.viewport().update()

    def place(self, x: float, y: float) -> QPointF:
        """Return the pixel position of a data point. On a log y axis, `y` is a logarithm."""
        return self._to_pixels.map(QPointF(self._layout.to_view(x), y))

    def _data_at(self, pixel: QPointF) -> tuple[float, float]:
        point = self._view.mapSceneToView(pixel)
        return self._layout.to_data(point.x()), point.y()

    def add_layer(self, paint: Callable[[QPainter], None], z: float = 1) -> None:
        """Add an item that `paint` fills while there is a chart. Images and rules are at a `z` of 0."""

        def guarded(painter: QPainter) -> None:
            if self.chart and min(self.area.width(), self.area.height()) >= 2:
                with self._reporting_failure():
                    paint(painter)

        _Layer(self._view, guarded, z)

    def allow_moving_guides(self) -> None:
        """Let the user drag the guides along x. This must be called before the first chart is drawn."""
        self._overlays.are_guides_movable = True

    def limit_scale(self, pixels_per_unit: float) -> None:
        """Keep an unzoomed picture at or below this scale, even if there is room for more."""
        if pixels_per_unit != self._most_scale:
            self._most_scale = pixels_per_unit
            self.refresh()

    def draw(self, chart: Chart | None, x: Span | None = None, y: Span | None = None) -> None:
        """Show the chart in these ranges. A range that is not given is fitted to the data."""
        is_new, self.chart = chart is not self.chart, chart
        with self._reporting_failure():
            if is_new:
                self._lines = None
                self._set_image(chart.picture if chart else None)
                self._overlays.set_outlines(chart or _NO_CHART)
            if chart:
                if x and chart.log_x and x[0] <= 0:  # the zoom dates from when the axis was linear
                    x = y = None
                self.x_span = x or x_range(chart)
                self.y_span = y or y_range(chart, self.x_span)
        self.refresh()

    def _set_image(self, picture: Picture | None) -> None:
        if picture is None or isinstance(picture, Scatter):
            self._image.setPixmap(QPixmap())
            return
        image, (left, right, bottom, top) = picture_image(picture), picture.extent
        self._image.setPixmap(QPixmap.fromImage(image, Qt.ImageConversionFlag.NoOpaqueDetection))
        across, down = (right - left) / image.width(), (bottom - top) / image.height()
        self._image.setTransform(QTransform(across, 0, 0, down, left, top))

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """Drop a chart that cannot be drawn, so that it does not fail again at every repaint."""
        try:
            yield
        except Exception as error:
            chart, self.chart = self.chart, None
            self.failed.emit(chart, unexpected(error))

    def refresh(self) -> None:
        """Lay the chart out again for the current range, size and theme."""
        self._rest_timer.stop()
        self._scatter = None
        chart, view = self.chart or _NO_CHART, self._view
        framed = bool(self.chart and not (chart.bare or self.is_slice))
        with self._reporting_failure():
            self._layout = layout = Layout(chart, self.x_span, self.y_span, self.size(), framed, self._most_scale)
            view.setGeometry(layout.area)
            view.setRange(xRange=layout.view_x, yRange=self.y_span, padding=0)
            view.setMouseEnabled(x=True, y=bool(chart.picture))
            view.updateMatrix()
            self._to_pixels = view.childGroup.sceneTransform()
            for axis in self._axes:
                axis.arrange(layout)
            self._overlays.arrange(layout, self._crosshair, self.devicePixelRatioF())
        view.setVisible(self.chart is not None)
        view.left_drag_clicks = self.is_slice
        self.scene().setMoveDistance(1 if self.is_slice else 5)
        modes, is_fine = Qt.TransformationMode, self._image.pixmap().width() > self.area.width() / 3
        self._image.setTransformationMode(modes.SmoothTransformation if is_fine else modes.FastTransformation)
        self.viewport().update()

    def drawBackground(self, painter: QPainter, rect: QRectF) -> None:
        """Fill the canvas, except where the opaque image of the lines will cover it."""
        region = QRegion(rect.toAlignedRect())
        if self.chart and not self.chart.picture and min(self.area.width(), self.area.height()) > 4:
            region = region.subtracted(QRegion(self.area.toRect().adjusted(2, 2, -2, -2)))
        for part in region.rects():
            painter.fillRect(part, QColor(theme().card))

    def _paint_data(self, painter: QPainter) -> None:
        chart, ratio = self._layout.chart, self.devicePixelRatioF()
        if isinstance(chart.picture, Scatter):
            dots = ScatterPainter(chart.picture, self.x_span, self.y_span, self.area)
            self._scatter = self._scatter or dots.image(ratio)
            painter.drawImage(self.area, self._scatter)
        elif not chart.picture:
            self._lines = self._lines or LinesImage(chart)
            self._lines.paint(painter, self._layout, ratio)
            if self._lines.is_draft and not self._rest_timer.isActive():
                self._rest_timer.start()

    def _paint_texts(self, painter: QPainter) -> None:
        painter.setFont(small_font())
        paint_texts(painter, self._layout, self.place)
        if self.is_slice and (picture := self._layout.chart.picture):
            scale = self.area.width() / (self.x_span[1] - self.x_span[0])
            paint_scale_bar(painter, self.area, scale, picture.unit, QColor("white"), QColor(0, 0, 0, 130))

    def _request_range(self) -> None:
        """Ask the owner for the range to which the user has panned or zoomed the view box."""
        view_x, y = self._view.viewRange()
        left, right = map(self._layout.to_data, view_x)
        layout = self._layout
        self.pointed.emit(None)
        if self.chart and 1e-9 * max(abs(left), abs(right)) < right - left < 1e160:
            if picture := self.chart.picture:
                self.moved.emit((_inside((left, right), picture.extent[:2]), _inside(y, picture.extent[2:])))
            else:
                self.moved.emit((left, right))
        if self._layout is layout:  # the range was not accepted, so the view box goes back
            self.refresh()

    def _click(self, pixel: QPointF) -> None:
        self.clicked.emit(*self._data_at(pixel))

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.wheel_zooms or event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            super().wheelEvent(event)
        else:
            event.ignore()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        if not event.buttons():
            pixel = QPointF(event.pos())
            self.pointed.emit(self._data_at(pixel) if self.chart and self.area.contains(pixel) else None)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.double_clicked.emit()

    def leaveEvent(self, event: QEvent) -> None:
        self.pointed.emit(None)


def _inside(span: Span, bounds: Span) -> Span:
    """Return the span, moved and if necessary shortened to lie within the bounds."""
    length = min(span[1] - span[0], bounds[1] - bounds[0])
    start = min(max(span[0], bounds[0]), bounds[1] - length)
    return start, start + length
