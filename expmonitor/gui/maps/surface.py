"""Shows a map's surface, coarsely while the mouse moves it and sharply once it stops."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from PyQt5.QtCore import QEvent, QObject, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PyQt5.QtWidgets import QApplication, QWidget

from expmonitor.analysis.task import TaskCancelled
from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, LegendEntry, Picture, Span
from expmonitor.charts.maps.loaded_map import NotFetched, PreviewNotFetched
from expmonitor.charts.maps.slices import MapName
from expmonitor.charts.maps.store import MapKey
from expmonitor.charts.maps.surface import Drawn, draw_spec, sources_for, surface_spec
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.maps.surface_controls import SurfaceControls
from expmonitor.gui.maps.view_model import MapViewModel
from expmonitor.gui.plot.card import MenuCard, remark_label
from expmonitor.gui.plot.images import picture_image
from expmonitor.gui.plot.legend import colour_bar_width, paint_colour_bar
from expmonitor.gui.plot.overlays import paint_scale_bar
from expmonitor.gui.plot.painting import colour
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import ElidedLabel, card_layout, row, single_shot_timer, small_button, small_font
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.errors import MonitorError, is_being_written
from expmonitor.model.previews import InView

_PIXELS_PER_RADIAN = 120
_CLOSE_UP_ZOOM = 1.5  # from this zoom on, a drag turns about what is in view, so that it stays in view
_PAD = 4
_REST_MS = 100  # after the view has moved
_TIMELINE_REST_MS = 350  # after another version is shown: longer than a frame of the timeline
_SMALL = 220_000  # a picture of fewer pixels is drawn larger than the screen needs, which smooths its edges


class SurfaceCanvas(QWidget):
    """The picture of a surface. A drag rotates it, or pans with Shift or another button; the wheel zooms."""

    def __init__(self, map_view: MapViewModel) -> None:
        super().__init__()
        self._map_view, self._last = map_view, QPointF()
        self._pivot: float | None = None  # the depth that this drag turns about
        self.image: QImage | None = None
        self.drawn: Drawn | None = None
        self.message = ""  # in place of the picture
        self.notes = ""  # over it
        self.setFont(small_font())
        self.setCursor(Qt.CursorShape.OpenHandCursor)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)

    def show_picture(self, drawn: Drawn, image: QImage, notes: str) -> None:
        self.drawn, self.image, self.notes = drawn, image, notes
        self.update()

    def show_message(self, message: str) -> None:
        self.drawn, self.image, self.message = None, None, message
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        if not (self.image and self.drawn and (picture := self.drawn.chart.picture)):
            painter.setPen(QColor(theme().muted))
            painter.drawText(self.rect(), int(Qt.AlignmentFlag.AlignCenter) | Qt.TextFlag.TextWordWrap, self.message)
            return
        # Just after a resize the picture still has the former shape.
        _, width, _, height = picture.extent
        pixels_per_unit = min(self.width(), self.height()) / min(width, height)
        target = QRectF(0, 0, width * pixels_per_unit, height * pixels_per_unit)
        target.moveCenter(QRectF(self.rect()).center())
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(target, self.image)
        painter.setPen(QColor(theme().text))
        self._paint_notes(painter)
        colours = QColor(theme().text), colour(theme().card, 0.8)
        taken = paint_scale_bar(painter, QRectF(self.rect()), pixels_per_unit, picture.unit, *colours)
        if picture.has_colour_bar:
            self._paint_colour_bar(painter, picture, taken)
        self._paint_legend(painter, self.drawn.chart.legend)

    def _paint_legend(self, painter: QPainter, entries: Sequence[LegendEntry]) -> None:
        """Paint a line for each entry in the bottom right corner, above the scale bar."""
        metrics, line = self.fontMetrics(), self.fontMetrics().height() + 2
        room = self.width() - line - _PAD
        texts = [metrics.elidedText(each.label, Qt.TextElideMode.ElideMiddle, room) for each in entries]
        width = line + max(map(metrics.horizontalAdvance, texts), default=0) + _PAD
        for at, (entry, text) in enumerate(zip(entries, texts, strict=True), -len(entries) - 1):
            area = QRectF(self.width() - width, self.height() + at * line - _PAD, width, line)
            painter.fillRect(area, colour(theme().card, 0.8))
            painter.fillRect(area.adjusted(_PAD, _PAD, line - width - _PAD, -_PAD), QColor(entry.colour))
            painter.drawText(area.adjusted(line, 0, 0, 0), int(Qt.AlignmentFlag.AlignVCenter), text)

    def _paint_notes(self, painter: QPainter) -> None:
        if self.notes:
            flags = int(Qt.TextFlag.TextWordWrap)
            area = painter.boundingRect(QRectF(self.rect()).adjusted(_PAD, 0, -_PAD, 0), flags, self.notes)
            painter.fillRect(area.adjusted(-_PAD, 0, _PAD, 1), colour(theme().card, 0.8))
            painter.drawText(area, flags, self.notes)

    def _paint_colour_bar(self, painter: QPainter, picture: Picture, taken: float) -> None:
        metrics = self.fontMetrics()
        backdrop = QRectF(0, 0, min(self.width(), colour_bar_width(metrics, picture, " Å")), metrics.height() + 2)
        above = backdrop.height() if taken + backdrop.width() > self.width() else 0
        backdrop.moveBottomRight(QPointF(self.width(), self.height() - above))
        painter.fillRect(backdrop, colour(theme().card, 0.8))
        paint_colour_bar(painter, picture, backdrop, " Å")

    def _relative(self, offset: QPointF) -> tuple[float, float]:
        """Convert an offset in pixels to halves of the view's shorter side, with y pointing up."""
        half = max(1, min(self.width(), self.height())) / 2
        return offset.x() / half, -offset.y() / half

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._last = event.localPos()
        is_close_up = self._map_view.surface.zoom >= _CLOSE_UP_ZOOM
        self._pivot = (self.drawn.depth or 0.0) if self.drawn and is_close_up else None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        from scipy.spatial.transform import Rotation

        moved, self._last, options = event.localPos() - self._last, event.localPos(), self._map_view.surface
        if event.buttons() != Qt.MouseButton.LeftButton or event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            options = options.panned(*self._relative(moved))
        else:
            turn = Rotation.from_rotvec(np.array([moved.y(), moved.x(), 0]) / _PIXELS_PER_RADIAN).as_matrix()
            options, self._pivot = options.turned(turn, self._pivot)
        self._map_view.show_surface(options)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)
        if event.button() == Qt.MouseButton.LeftButton:
            self._map_view.toggle_size()

    def wheelEvent(self, event: QWheelEvent) -> None:
        at = self._relative(event.position() - QRectF(self.rect()).center())
        self._map_view.show_surface(self._map_view.surface.zoomed(math.exp(event.angleDelta().y() / 700), *at))


class SurfaceCard(MenuCard):
    """One map's surface. The card that has the `controls` is the leader, whose map the shared options refer to."""

    def __init__(self, services: Services, controls: SurfaceControls | None) -> None:
        super().__init__("Copy or export")
        self._services, self._map_view, self.controls = services, services.map_view, controls
        self._spec: ChartSpec | None = None  # its options and aspect are replaced for each picture
        self.sources: list[MapKey] = []  # the maps that the picture needs
        self._scale: Span | None = None  # the range of the local resolution's colours
        self._subject: object = None  # a new version of the same subject replaces the picture without a message
        self._version: object = None  # everything that the picture was drawn from, except the view
        self._outdated = threading.Event()  # set when the sharp picture that is under way is no longer wanted
        self.title, self.caption = ElidedLabel("title"), remark_label(gives_way=True)
        self.title.setText("Surface")
        self.canvas = SurfaceCanvas(self._map_view)
        self.canvas.installEventFilter(self)
        self.reset = small_button("↺", "Reset view and level", self._reset)
        self.enlarge = small_button("⤢", "Enlarge or shrink", self._map_view.toggle_size)
        heading = row(self.title, (self.caption, 1), self.reset, self.enlarge, self.menu_button, spacing=4)
        self.reset.setVisible(controls is not None)
        self.enlarge.setVisible(controls is not None)
        self.setLayout(card_layout(heading, (self.canvas, 1)))
        self._refine_timer = single_shot_timer(self, _REST_MS, lambda: self._render(fine=True))
        self._map_view.surface_changed.connect(self._render_coarse)
        services.model.zoom_reset.connect(self._reset_zoom)

    @property
    def is_refined(self) -> bool:
        """Return whether the sharp picture has been requested since the view last moved."""
        return not self._refine_timer.isActive()

    def specs(self) -> list[ChartSpec]:
        """Return the spec of the surface as it is now seen, or none if nothing is drawn."""
        return [self._current_spec()] if self.canvas.drawn else []

    def wanted_spec(self) -> ChartSpec | None:
        """Return the spec of the surface even if it is not drawn yet, or None if the map has none."""
        return self._current_spec() if self._spec else None

    def _current_spec(self) -> ChartSpec:
        assert self._spec
        aspect = max(1, self.canvas.width()) / max(1, self.canvas.height())
        return self._spec.with_arguments(options=replace(self._map_view.surface, scale=self._scale), aspect=aspect)

    def as_shown(self) -> list[Chart]:
        """Return the surface at the screen's resolution, for export."""
        drawn = self.canvas.drawn
        return [replace(drawn.captioned(), key=catalogue.stored_key(self._current_spec()))] if drawn else []

    def _reset(self) -> None:
        if self.controls:
            self.controls.discard_typing()
        self._map_view.reset_surface()

    def _reset_zoom(self) -> None:
        if self.controls and self.isVisible():
            self._map_view.set_surface(zoom=1.0, pan=(0.0, 0.0))

    def menu_actions(self) -> dict[str, Callable[[], None]]:
        actions = {"Reset view and level": self._reset, "Enlarge or shrink": self._map_view.toggle_size}
        if self.canvas.drawn:
            actions["Copy picture"] = lambda: QApplication.clipboard().setPixmap(self.canvas.grab())
            actions["Export…"] = self._export
        return actions

    def _export(self) -> None:
        services = self._services
        build = partial(catalogue.build, self._current_spec(), services.model.context)
        services.workers.run_file_task(build, lambda chart: ExportDialog(self, services, [chart]).open())

    def show_map(
        self,
        shown: MapName,
        local: MapName | None = None,
        leader: MapName | None = None,
        fit: bool = False,
        preview: bool = True,
        second: MapName | None = None,
    ) -> bool:
        """Show a surface, with the arguments of `surface_spec`, and overlay `second`. Return whether it has one."""
        context, map_view = self._services.model.context, self._map_view
        try:
            owner, volume = shown.find(context)
            sources = sources_for(context, owner, volume, local.key(context) if local else None)
            self.sources = list(filter(None, (sources.density, sources.local, second.key(context) if second else None)))
        except MonitorError as error:
            self._subject = self._spec = None
            self.title.setText("Surface")
            self.caption.setText("")
            self._show_message(str(error))
            return False
        self.caption.setText(sources.note + (", not fitted" if fit and leader and sources.local else ""))
        self._spec = surface_spec(shown, map_view.surface, 1.0, local, leader, fit).with_arguments(preview=preview)
        if second:
            self._spec = self._spec.with_arguments(second=second)
        self._scale = map_view.slice_options.levels if sources.is_beside_slices else None
        if (subject := (shown.location, shown.name, fit, second and second[:2])) != self._subject:
            self._subject = subject
            self._show_message("Loading…")
            if self.controls:
                self.controls.show_waiting()
                map_view.hold_framing(None)
        first = None
        with suppress(MonitorError):  # the leader's own card says why
            first = sources_for(context, *leader.find(context)) if leader else None
        version = subject, self.sources, first, owner.colour, owner.label, self._scale, map_view.surface.level
        before, self._version = self._version, version
        if before == version and self.canvas.image:
            return True
        if self.canvas.image and self._map_view.step is None:  # a live update, which must not flicker
            self._render(fine=True)
        else:
            self._render_coarse(_REST_MS if self._map_view.step is None else _TIMELINE_REST_MS)
        return True

    def _show_message(self, message: str, needed: Sequence[InView] = ()) -> None:
        self._services.bridge.previews.show(self, needed)
        self.canvas.show_message(message)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.Show):
            self._render_coarse()
        return False

    def _render_coarse(self, rest_ms: int = _REST_MS) -> None:
        self._outdated.set()
        self._outdated = threading.Event()
        self._render(fine=False)
        self._refine_timer.start(rest_ms)

    def _render(self, fine: bool) -> None:
        if not self._spec or not self.isVisible():
            return
        width, height, subject = max(2, self.canvas.width()), max(2, self.canvas.height()), self._subject
        scale = max(self.devicePixelRatioF(), 1.5 if width * height < _SMALL else 1) if fine else 1
        size = round(width * scale), round(height * scale)
        spec, context = self._current_spec(), self._services.model.context
        outdated = self._outdated if fine else threading.Event()

        def render() -> tuple[Drawn, QImage] | None:
            try:
                drawn = draw_spec(spec, context, size, fine, outdated.is_set)
            except TaskCancelled:
                return None
            assert drawn.chart.picture
            return drawn, picture_image(drawn.chart.picture)

        self._services.workers.surfaces.submit(id(self), render, lambda result: self._show(subject, result))

    def _show(self, subject: object, result: tuple[Drawn, QImage] | Exception | None) -> None:
        if subject != self._subject or result is None:
            return
        bridge = self._services.bridge
        if isinstance(result, PreviewNotFetched):
            file = result.location, result.file
            self._show_message(bridge.outlook(*file, "the surface"), [InView(file, coarse=True)])
        elif isinstance(result, NotFetched):
            self._show_message(bridge.fetch(result))
        elif isinstance(result, Exception):
            if not is_being_written(result):
                self._show_message(str(result))
        else:
            drawn, image = result
            bridge.previews.show(self, [InView(drawn.preview, coarse=True, has_arrived=True)] if drawn.preview else [])
            level, *notes = drawn.chart.notes
            self.title.setText(drawn.chart.title if self.controls else level.replace("level", "Level"))
            self.canvas.show_picture(drawn, image, " · ".join(notes))
            if self.controls:
                self.controls.show_for(drawn)
                self._map_view.hold_framing(drawn.framing)
