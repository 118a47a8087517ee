"""A shaded surface that turns with the mouse: coarse while it moves, fine at rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PyQt5.QtCore import QPoint, QRectF, Qt, QTimer
from PyQt5.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QResizeEvent, QWheelEvent
from PyQt5.QtWidgets import QFrame, QSizePolicy, QWidget
from pyqtgraph.functions import ndarray_to_qimage

from expmonitor.charts.chart import Span
from expmonitor.charts.maps import Map, NotFetched
from expmonitor.errors import is_being_written
from expmonitor.gui.maps.view_model import DEFAULT_ROTATION, MapViewModel
from expmonitor.gui.theme import theme
from expmonitor.gui.watcher_bridge import WatcherBridge
from expmonitor.gui.widgets import ElidedLabel, Slider, card_layout, row, small_button, small_font
from expmonitor.gui.workers import LatestTaskWorker
from expmonitor.model.data import Array

COARSE, FINE = 160, 560  # pixels a side
_STEPS = 500
_REFINE_MS = 350  # longer than a frame of the timeline


class _Rendered(NamedTuple):
    pixels: Array
    level: float
    span: Span


def _tinted(shade: Array, colour: str) -> Array:
    """Premultiplied ARGB, from dark through the run's colour to a highlight."""
    base = np.array(QColor(colour).getRgb()[:3]) * 0.8 + 51
    stops = np.array([base * 0.12, base, base * 0.3 + 178])
    bands = [np.interp(range(256), (0, 185, 255), band).astype(np.uint32) for band in stops.T]
    table = np.append(0xFF000000 | bands[0] << 16 | bands[1] << 8 | bands[2], 0).astype(np.uint32)
    return table[np.nan_to_num(shade[::-1] * 255, nan=256).astype(np.intp)]


class _SurfaceCanvas(QWidget):
    def __init__(self, map_view: MapViewModel) -> None:
        super().__init__()
        self._map_view, self._last = map_view, QPoint()
        self.image: QImage | None = None
        self.message = ""
        self.setCursor(Qt.CursorShape.OpenHandCursor)

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, side = QPainter(self), min(self.width(), self.height())
        if self.image:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(QRectF((self.width() - side) / 2, (self.height() - side) / 2, side, side), self.image)
        else:
            painter.setPen(QColor(theme().muted))
            painter.drawText(self.rect(), int(Qt.AlignmentFlag.AlignCenter) | Qt.TextFlag.TextWordWrap, self.message)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._last = event.pos()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        from scipy.spatial.transform import Rotation

        moved, self._last = event.pos() - self._last, event.pos()
        rotation = Rotation.from_rotvec([moved.y() / 120, moved.x() / 120, 0]).as_matrix()
        self._map_view.set_surface(rotation=rotation @ self._map_view.surface.rotation)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._map_view.set_surface(zoom=min(max(self._map_view.surface.zoom * 1.001 ** event.angleDelta().y(), 0.5), 6))


class SurfaceCard(QFrame):
    """One map's surface, rendered on `worker`."""

    def __init__(self, map_view: MapViewModel, worker: LatestTaskWorker, bridge: WatcherBridge) -> None:
        super().__init__()
        self._map_view, self._worker, self._bridge = map_view, worker, bridge
        self._source: tuple[object, Callable[[], Map], str] | None = None
        self._subject: object = None
        self._span: Span = (0.0, 1.0)
        self.setObjectName("card")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.title, self.remarks, self.canvas = (
            ElidedLabel("title"),
            ElidedLabel("muted"),
            _SurfaceCanvas(self._map_view),
        )
        self.title.setText("Surface")
        self.caption = ElidedLabel("muted")
        for text in (self.remarks, self.caption):
            text.setFont(small_font())
        self.slider = Slider(self._set_level, upright=True)
        self.slider.setToolTip("The density at which the surface is drawn")
        again = small_button("↺", "The first view and level", self._reset)
        self.setLayout(
            card_layout(
                row(self.title, (self.caption, 1), self.remarks, again), (row((self.canvas, 1), self.slider), 1)
            )
        )
        self._refine_timer = QTimer(self)
        self._refine_timer.setSingleShot(True)
        self._refine_timer.timeout.connect(lambda: self._render(fine=True))
        self._map_view.surface_changed.connect(self._render_coarse)

    @property
    def is_refined(self) -> bool:
        return not self._refine_timer.isActive()

    def _set_level(self, notch: int) -> None:
        low, high = self._span
        self._map_view.set_surface(level=low + notch / _STEPS * (high - low))

    def _reset(self) -> None:
        self._map_view.set_surface(rotation=DEFAULT_ROTATION, zoom=1.0, level=None)

    def show_map(self, subject: object, version: object, load: Callable[[], Map], colour: str) -> None:
        if subject != self._subject:
            self._subject, self.canvas.image, self.canvas.message = subject, None, "Loading…"
            self.canvas.update()
        before, self._source = self._source, ((subject, version, colour), load, colour)
        if before and before[0] == self._source[0] and self.canvas.image:
            return
        if self.canvas.image and self._map_view.step is None:  # a live update, which must not flicker
            self._render(fine=True)
        else:
            self._render_coarse()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._refine_timer.start(_REFINE_MS)

    def _render_coarse(self) -> None:
        self._render(fine=False)
        self._refine_timer.start(_REFINE_MS)

    def _render(self, fine: bool) -> None:
        if not self._source or not self.isVisible():
            return
        (_, load, colour), options, subject = self._source, self._map_view.surface, self._subject
        rotation, zoom, wanted, aligned = options.rotation, options.zoom, options.level, options.aligned
        side = min(self.canvas.width(), self.canvas.height()) * self.devicePixelRatioF()
        pixels = int(min(FINE, max(COARSE, 1.5 * side))) if fine else COARSE

        def render() -> _Rendered:
            loaded = load()
            level = loaded.renderer.default_level if wanted is None else wanted
            view, centre = (
                (rotation @ loaded.principal.matrix.T, loaded.principal.shift) if aligned else (rotation, None)
            )
            return _Rendered(
                _tinted(loaded.renderer.render(level, view, pixels, zoom, centre), colour), level, loaded.renderer.span
            )

        self._worker.submit(id(self), render, lambda result: self._show(subject, result))

    def _show(self, subject: object, result: _Rendered | Exception) -> None:
        if subject != self._subject:
            return
        if isinstance(result, _Rendered):
            low, high = self._span = result.span
            self.canvas.image = ndarray_to_qimage(result.pixels, QImage.Format.Format_ARGB32_Premultiplied)
            self.remarks.setText(f"level {result.level:.3g}")
            self.slider.place(int(np.clip((result.level - low) / (high - low or 1), 0, 1) * _STEPS), _STEPS)
        elif not is_being_written(result):
            self.canvas.image = None
            self.canvas.message = self._bridge.fetch(result) if isinstance(result, NotFetched) else str(result)
        self.canvas.update()
