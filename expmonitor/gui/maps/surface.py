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
from expmonitor.charts.maps import Map, Missing
from expmonitor.files import BEING_WRITTEN
from expmonitor.gui.desk import Desk
from expmonitor.gui.maps.choice import FIRST_TURN, MapChoice
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import Elided, Slider, card_layout, row, small_button, small_font
from expmonitor.model import Array

COARSE, FINE = 160, 560  # pixels a side
_STEPS = 500
_REST_MS = 350  # longer than a frame of the timeline


class Rendered(NamedTuple):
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


class _Stage(QWidget):
    def __init__(self, choice: MapChoice) -> None:
        super().__init__()
        self._choice, self._last = choice, QPoint()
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
        turn = Rotation.from_rotvec([moved.y() / 120, moved.x() / 120, 0]).as_matrix()
        self._choice.set_surface(turn=turn @ self._choice.turn)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._choice.set_surface(zoom=min(max(self._choice.zoom * 1.001 ** event.angleDelta().y(), 0.5), 6))


class Surface(QFrame):
    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk, self._choice = desk, desk.map_choice
        self._source: tuple[object, Callable[[], Map], str] | None = None
        self._subject: object = None
        self._span: Span = (0.0, 1.0)
        self.setObjectName("card")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.title, self.remarks, self.stage = Elided("title"), Elided("muted"), _Stage(self._choice)
        self.title.setText("Surface")
        self.caption = Elided("muted")
        for text in (self.remarks, self.caption):
            text.setFont(small_font())
        self.slider = Slider(self._set_level, upright=True)
        self.slider.setToolTip("The density at which the surface is drawn")
        again = small_button("↺", "The first view and level", self._reset)
        self.setLayout(
            card_layout(row(self.title, (self.caption, 1), self.remarks, again), (row((self.stage, 1), self.slider), 1))
        )
        self._rest = QTimer(self)
        self._rest.setSingleShot(True)
        self._rest.timeout.connect(lambda: self._render(fine=True))
        self._choice.turned.connect(self._begin)

    @property
    def resting(self) -> bool:
        return not self._rest.isActive()

    def _set_level(self, notch: int) -> None:
        low, high = self._span
        self._choice.set_surface(level=low + notch / _STEPS * (high - low))

    def _reset(self) -> None:
        self._choice.set_surface(turn=FIRST_TURN, zoom=1.0, level=None)

    def show_map(self, subject: object, version: object, load: Callable[[], Map], colour: str) -> None:
        if subject != self._subject:
            self._subject, self.stage.image, self.stage.message = subject, None, "Loading…"
            self.stage.update()
        before, self._source = self._source, ((subject, version, colour), load, colour)
        if not before or before[0] != self._source[0] or not self.stage.image:
            self._render(fine=True) if self.stage.image and self._choice.step is None else self._begin()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._rest.start(_REST_MS)

    def _begin(self) -> None:
        self._render(fine=False)
        self._rest.start(_REST_MS)

    def _render(self, fine: bool) -> None:
        if not self._source or not self.isVisible():
            return
        (_, load, colour), choice, subject = self._source, self._choice, self._subject
        turn, zoom, wanted, aligned = choice.turn, choice.zoom, choice.level, choice.aligned
        side = min(self.stage.width(), self.stage.height()) * self.devicePixelRatioF()
        pixels = int(min(FINE, max(COARSE, 1.5 * side))) if fine else COARSE

        def render() -> Rendered:
            loaded = load()
            level = loaded.solid.first_level if wanted is None else wanted
            view, centre = (turn @ loaded.principal.matrix.T, loaded.principal.shift) if aligned else (turn, None)
            return Rendered(
                _tinted(loaded.solid.render(level, view, pixels, zoom, centre), colour), level, loaded.solid.span
            )

        self._desk.surfaces.submit(id(self), render, lambda result: self._show(subject, result))

    def _show(self, subject: object, result: Rendered | Exception) -> None:
        if subject != self._subject:
            return
        if isinstance(result, Rendered):
            low, high = self._span = result.span
            self.stage.image = ndarray_to_qimage(result.pixels, QImage.Format.Format_ARGB32_Premultiplied)
            self.remarks.setText(f"level {result.level:.3g}")
            self.slider.place(int(np.clip((result.level - low) / (high - low or 1), 0, 1) * _STEPS), _STEPS)
        elif BEING_WRITTEN not in str(result):
            self.stage.image = None
            self.stage.message = self._desk.fetch(result) if isinstance(result, Missing) else str(result)
        self.stage.update()
