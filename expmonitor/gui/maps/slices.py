"""Slices through a map, with a shared crosshair and contrast."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from PyQt5.QtWidgets import QFrame, QSizePolicy, QWidget

from expmonitor.charts.chart import Chart, Span
from expmonitor.charts.maps import Map
from expmonitor.charts.sections import PLANES, SliceOptions, section_chart
from expmonitor.gui.maps.levels import LevelsWidget
from expmonitor.gui.maps.view_model import MapViewModel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.services import Services
from expmonitor.gui.widgets import Slider, check, column
from expmonitor.model.data import Array


class SliceCharts(NamedTuple):
    """What a worker makes of a map. It holds no map, so the store's budget stands."""

    charts: dict[int, Chart]
    shape: tuple[int, ...]
    histogram: tuple[Array, Span]
    signed: bool

    @classmethod
    def of(cls, loaded: Map, slice_options: SliceOptions, notes: tuple[str, ...]) -> SliceCharts:
        charts = {axis: section_chart(loaded, axis, slice_options, notes) for axis in PLANES}
        return cls(charts, loaded.data.shape, loaded.histogram(slice_options.projection), loaded.signed)


class SliceCard(Card):
    """One slice, with a slider through the map."""

    def __init__(self, services: Services, axis: int) -> None:
        super().__init__(services)
        self.axis = axis
        self._shape: tuple[int, ...] = (1, 1, 1)
        self.canvas.is_slice = True
        self.slider = Slider(
            lambda index: self._place({self.axis: (index + 0.5) / self._shape[self.axis]}), upright=True
        )
        self.middle.addWidget(self.slider)

    def show_slices(self, sliced: SliceCharts | Exception) -> None:
        if isinstance(sliced, Exception):
            self.show_result(sliced)
            return
        chart, slice_options, self._shape = sliced.charts[self.axis], self._map_view.slice_options, sliced.shape
        assert chart.picture
        indices = [
            min(int(share * edge), edge - 1) for share, edge in zip(slice_options.position, sliced.shape, strict=True)
        ]
        x, y = ((indices[each] + 0.5) / sliced.shape[each] for each in PLANES[self.axis])
        self.canvas.crosshair = (
            (None, None) if slice_options.projection else (x * chart.picture.extent[1], y * chart.picture.extent[3])
        )
        self.slider.place(indices[self.axis], 0 if slice_options.projection else sliced.shape[self.axis] - 1)
        self.show_result(chart)

    def _click(self, x: float, y: float) -> None:
        if self.chart and self.chart.picture:
            _, width, _, height = self.chart.picture.extent
            self._place(dict(zip(PLANES[self.axis], (x / width, y / height), strict=True)))

    def _place(self, shares: dict[int, float]) -> None:
        map_view = self._map_view
        map_view.set_slice_options(
            position=tuple(
                min(max(shares.get(axis, at), 0), 1) for axis, at in enumerate(map_view.slice_options.position)
            )
        )


class ContrastControls:
    """The levels and their Auto box, which any slices can drive."""

    def __init__(self, map_view: MapViewModel) -> None:
        self._map_view = map_view
        self.levels = LevelsWidget(map_view)
        hint = "The contrast follows the map. Untick it, or drag a handle, to lock it."
        self.auto = check(
            "Auto contrast", lambda on: map_view.set_slice_options(levels=None if on else self.levels.levels), hint
        )

    def show_slices(self, sliced: SliceCharts | Exception) -> None:
        self.auto.setChecked(self._map_view.slice_options.levels is None)
        if not isinstance(sliced, Exception) and (picture := sliced.charts[2].picture):
            self.levels.show_for(picture, sliced.histogram, sliced.signed)


class ContrastCard(QFrame):
    """The contrast controls in a frame like a chart's."""

    def __init__(self, contrast: ContrastControls, *above: QWidget) -> None:
        super().__init__()
        self.setObjectName("card")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setLayout(column(*above, (contrast.levels, 1), contrast.auto, margin=9, spacing=4))


class OrthogonalSlices:
    """The three orthogonal slices of one map; their owner lays them out."""

    def __init__(self, services: Services, contrast: ContrastControls) -> None:
        self._map_view, self._worker, self._contrast = services.map_view, services.workers.slices, contrast
        self.slices = [SliceCard(services, axis) for axis in PLANES]
        self._subject: object = None

    def show_map(self, subject: object, load: Callable[[], Map], caption: str, waiting: str = "Loading…") -> None:
        """While a newer version of the same `subject` loads, the last one stays up."""
        if subject != self._subject:
            for each in self.slices:
                each.show_message(waiting)
        self._subject, slice_options = subject, self._map_view.slice_options

        def arrived(sliced: SliceCharts | Exception) -> None:
            if subject == self._subject:
                self._contrast.show_slices(sliced)
                for view in self.slices:
                    view.show_slices(sliced)

        self._worker.submit(id(self), lambda: SliceCharts.of(load(), slice_options, (caption,)), arrived)

    def charts(self) -> list[Chart]:
        return [chart for each in self.slices for chart in each.as_shown()]
