"""Slices through a map, with a shared crosshair, and the histogram that sets their contrast."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PyQt5.QtCore import QObject, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from PyQt5.QtWidgets import QWidget

from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, Picture, Span
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps.loaded_map import PreviewNotFetched, WholeNotFetched
from expmonitor.charts.maps.slice_kinds import sliced_map
from expmonitor.charts.maps.slices import PLANES, caveats, slice_title
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.maps.view_model import MapViewModel
from expmonitor.gui.plot.axes import fitting_scale
from expmonitor.gui.plot.card import Card, CardFrame, remark_label
from expmonitor.gui.plot.legend import gradient
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import Slider, check, column, small_font
from expmonitor.gui.widgets.theme import theme
from expmonitor.gui.widgets.workers import as_user_error
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.data import Array, Volume
from expmonitor.model.previews import InView

_EDGE = 6


class LevelsWidget(QWidget):
    """A histogram whose two handles set the levels of every slice."""

    def __init__(self, map_view: MapViewModel) -> None:
        super().__init__()
        self._map_view = map_view
        self.levels: Span = (0.0, 1.0)
        self._span: Span = (0.0, 1.0)
        self._heights: Array = np.zeros(0)
        self._colours, self._signed = "grey", False
        self._dragged_handle: int | None = None
        self.setFont(small_font())
        self.setMinimumSize(120, 2 * self.fontMetrics().height() + 14)
        self.setCursor(Qt.CursorShape.SizeHorCursor)
        self.setToolTip("Drag a handle to set the contrast")

    def show_for(self, picture: Picture, histogram: tuple[Array, Span], signed: bool) -> None:
        self._colours, self._signed = picture.colours, signed
        if self._dragged_handle is None:
            self.levels, (counts, span) = picture.levels, histogram
            self._heights, self._span = np.log1p(counts) / (np.log1p(counts.max()) or 1), span
        self.update()

    def _x(self, value: float) -> float:
        share = (value - self._span[0]) / (self._span[1] - self._span[0])
        return _EDGE + min(max(share, 0), 1) * (self.width() - 2 * _EDGE)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not len(self._heights):
            return
        painter, metrics = QPainter(self), self.fontMetrics()
        floor, (low, high) = self.height() - metrics.height() - 7, map(self._x, self.levels)
        width = (self.width() - 2 * _EDGE) / len(self._heights)
        for index, height in enumerate((self._heights * floor).tolist()):
            painter.fillRect(QRectF(_EDGE + index * width, floor - height, width + 0.5, height), QColor(theme().faint))
        painter.fillRect(
            QRectF(_EDGE, floor, self.width() - 2 * _EDGE, 6), gradient(self._colours, low, max(high, low + 1))
        )
        for x in (low, high):
            painter.fillRect(QRectF(x - 1.5, 0, 3, floor + 6), QColor(theme().accent))
        painter.setPen(QColor(theme().muted))
        first, last = (f"{level:.3g}" for level in self.levels)
        (before, after), baseline = map(metrics.horizontalAdvance, (first, last)), self.height() - metrics.descent()
        left = min(max(0, low - before), self.width() - before - after - 8)
        painter.drawText(QPointF(left, baseline), first)
        painter.drawText(QPointF(min(max(high, left + before + 8), self.width() - after), baseline), last)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._dragged_handle = int(event.x() > sum(map(self._x, self.levels)) / 2)
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._dragged_handle is None:
            return
        (start, end), (low, high) = self._span, self.levels
        value, least = start + (event.x() - _EDGE) / (self.width() - 2 * _EDGE) * (end - start), (end - start) / 500
        if self._signed:  # zero stays in the middle
            self.levels = -max(abs(value), least), max(abs(value), least)
        else:
            self.levels = (low, max(value, low + least)) if self._dragged_handle else (min(value, high - least), high)
        self._map_view.set_slice_options(levels=self.levels)
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._dragged_handle = None


class Slice(NamedTuple):
    """The chart of one slice, with what its controls need. It holds no map, so the store's memory limit holds."""

    chart: Chart  # only a title, while a preview lacks this plane
    shape: tuple[int, ...]
    histogram: tuple[Array, Span]
    signed: bool
    caveats: tuple[str, ...]
    preview: InView | None  # None for a whole map

    @classmethod
    def build(cls, spec: ChartSpec, context: PlotContext) -> Slice:
        """Build the slice that a spec names. This reads the map, so call it on a worker."""
        loaded, axis, options = sliced_map(spec, context), spec.arguments["axis"], spec.arguments["options"]
        position, file = options.position[axis], loaded.preview_of
        try:
            chart = catalogue.build(spec, context)
        except PreviewNotFetched:
            chart = Chart(slice_title(loaded, axis, position))
        preview = InView(file, ((axis, position),), has_arrived=bool(chart.picture)) if file else None
        histogram = loaded.histogram(options.projection)
        return cls(chart, loaded.data.shape, histogram, loaded.signed, caveats(loaded, axis, position), preview)


class SliceCard(Card):
    """A card with one slice, and a slider that moves it through the map."""

    def __init__(self, services: Services, axis: int) -> None:
        super().__init__(services)
        self.axis = axis
        self._shape: tuple[int, ...] = (1, 1, 1)
        self.canvas.is_slice = True
        self.slider = Slider(lambda at: self._place({self.axis: (at + 0.5) / self._shape[self.axis]}), upright=True)
        self.middle.addWidget(self.slider)
        self.caveats = remark_label()
        self.caveats.hide()
        self.layout().addWidget(self.caveats)

    def show_waiting(self, message: str) -> None:
        """Clear the card while another map loads."""
        self._bridge.previews.show(self, ())
        self.caveats.hide()
        self.show_message(message, title="")

    def show_slice(self, sliced: Slice | Exception) -> None:
        """Show a slice or an error, and request the preview that it needs."""
        if isinstance(sliced, Exception):
            self._show_failure(sliced)
            return
        chart, slice_options, self._shape = sliced.chart, self._map_view.slice_options, sliced.shape
        self._bridge.previews.show(self, [sliced.preview] if sliced.preview else [])
        self.caveats.setText(" · ".join(sliced.caveats) or "Preview")
        # It keeps its room while a plane comes, or the slider would stretch under the pointer.
        self.caveats.setVisible(bool(sliced.caveats or sliced.preview))
        indices = [
            min(int(share * edge), edge - 1) for share, edge in zip(slice_options.position, sliced.shape, strict=True)
        ]
        self.slider.place(indices[self.axis], 0 if slice_options.projection else sliced.shape[self.axis] - 1)
        if not chart.picture:
            assert sliced.preview
            self.show_message(self._bridge.outlook(*sliced.preview.file, "this slice"), title=chart.title)
            return
        x, y = ((indices[each] + 0.5) / sliced.shape[each] for each in PLANES[self.axis])
        self.canvas.crosshair = (
            (None, None) if slice_options.projection else (x * chart.picture.extent[1], y * chart.picture.extent[3])
        )
        self.show_result(chart)

    def _show_failure(self, error: Exception) -> None:
        slice_options, parts = self._map_view.slice_options, []
        if isinstance(error, PreviewNotFetched) and slice_options.projection:
            self.show_result(WholeNotFetched(error.location, error.file))
        elif isinstance(error, PreviewNotFetched):
            parts = [InView((error.location, error.file), ((self.axis, slice_options.position[self.axis]),))]
            self.show_message(self._bridge.outlook(error.location, error.file))
        else:
            self.show_result(error)
        self._bridge.previews.show(self, parts)
        if not self.chart:
            self.title.setText("")
            self.caveats.hide()

    def _click(self, x: float, y: float) -> None:
        if self.chart and self.chart.picture:
            _, width, _, height = self.chart.picture.extent
            self._place(dict(zip(PLANES[self.axis], (x / width, y / height), strict=True)))

    def _place(self, shares: dict[int, float]) -> None:
        position = (shares.get(axis, at) for axis, at in enumerate(self._map_view.slice_options.position))
        self._map_view.set_slice_options(position=tuple(min(max(at, 0), 1) for at in position))


class SameScale(QObject):
    """Keeps slices at one scale and zooms them together. The box that fits its card worst sets the scale."""

    def __init__(self, model: WorkspaceModel, parent: QObject) -> None:
        super().__init__(parent)
        self._cards: list[SliceCard] = []
        self._zoom: tuple[Span, Span] | None = None  # across and up, as shares of a box
        model.zoom_reset.connect(self._forget_zoom)

    def add(self, card: SliceCard) -> None:
        self._cards.append(card)
        card.canvas.resized.connect(self._match_sizes)
        card.canvas.moved.connect(partial(self._follow, card))

    def _pictures(self) -> dict[SliceCard, Picture]:
        return {card: card.chart.picture for card in self._cards if card.chart and card.chart.picture}

    @property
    def has_mixed_units(self) -> bool:
        """Return whether the units differ, in which case only slices with the same unit are matched."""
        return len({picture.unit for picture in self._pictures().values()}) > 1

    def match(self) -> None:
        """Match the scales and the zoom. Call this after the cards have been given new slices."""
        self._match_sizes()
        if self._zoom:
            (left, right), (bottom, top) = self._zoom
            for card, picture in self._pictures().items():
                _, width, _, height = picture.extent
                card.zoom_to(((left * width, right * width), (bottom * height, top * height)))

    def _match_sizes(self) -> None:
        pictures = self._pictures()
        fitting = [
            (picture.unit, fitting_scale(picture, QRectF(card.canvas.rect()))) for card, picture in pictures.items()
        ]
        for card, picture in pictures.items():
            card.canvas.limit_scale(min(scale for unit, scale in fitting if unit == picture.unit))

    def _follow(self, card: SliceCard, spans: tuple[Span, Span]) -> None:
        ((left, right), (bottom, top)), (_, width, _, height) = spans, self._pictures()[card].extent
        self._zoom = (left / width, right / width), (bottom / height, top / height)
        self.match()

    def _forget_zoom(self) -> None:
        self._zoom = None


class ContrastControls:
    """The histogram and the Auto contrast box of a set of slices."""

    def __init__(self, map_view: MapViewModel) -> None:
        self._map_view = map_view
        self.levels = LevelsWidget(map_view)
        hint = "The contrast follows the map. Untick it, or drag a handle, to lock it."
        self.auto = check(
            "Auto contrast", lambda on: map_view.set_slice_options(levels=None if on else self.levels.levels), hint
        )

    def show_slices(self, slices: Sequence[Slice | Exception]) -> None:
        """Show the histogram and the levels of the first slice that has a picture."""
        self.auto.setChecked(self._map_view.slice_options.levels is None)
        for each in slices:
            if isinstance(each, Slice) and each.chart.picture:
                self.levels.show_for(each.chart.picture, each.histogram, each.signed)
                return


class ContrastCard(CardFrame):
    """The contrast controls in a frame like a chart's."""

    def __init__(self, contrast: ContrastControls, *above: QWidget) -> None:
        super().__init__()
        self.setLayout(column(*above, (contrast.levels, 1), contrast.auto, margin=9, spacing=4))


def build_slices(specs: Sequence[ChartSpec], context: PlotContext) -> list[Slice | Exception]:
    """Build each slice. An error affects only its own slice."""
    results: list[Slice | Exception] = []
    for spec in specs:
        try:
            results.append(Slice.build(spec, context))
        except Exception as error:
            results.append(as_user_error(error))
    return results


class OrthogonalSlices:
    """The three orthogonal slices of one map. Their owner lays out the cards."""

    def __init__(self, services: Services, contrast: ContrastControls) -> None:
        self._services, self._contrast = services, contrast
        self.slices = [SliceCard(services, axis) for axis in PLANES]
        self.specs: list[ChartSpec] = []
        self._subject: object = None

    def show_volume(self, location: str, volume: Volume) -> None:
        """Show the slices of one of a run's maps."""
        self.show_spec((location, volume.name), self._services.map_view.section_of(location, volume))

    def show_spec(self, subject: object, spec: ChartSpec, waiting: str = "Loading…") -> None:
        """Slice the map that `spec` names along each axis. The old slices stay meanwhile if `subject` is the same."""
        if subject != self._subject:
            for each in self.slices:
                each.show_waiting(waiting)
        services, self._subject = self._services, subject
        self.specs = [services.map_view.slice_options.applied_to(spec, axis) for axis in PLANES]

        def arrived(results: list[Slice | Exception]) -> None:
            if subject == self._subject:
                self._contrast.show_slices(results)
                for card, result in zip(self.slices, results, strict=True):
                    card.show_slice(result)

        services.workers.slices.submit(id(self), partial(build_slices, self.specs, services.model.context), arrived)

    def charts(self) -> list[Chart]:
        """Return the slices that are drawn, for export."""
        return [chart for each in self.slices for chart in each.as_shown()]
