"""Slices through a map, with a shared crosshair and contrast."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from PyQt5.QtWidgets import QFrame, QSizePolicy, QWidget

from expmonitor.charts.chart import Chart, Span
from expmonitor.charts.maps import Map
from expmonitor.charts.sections import PLANES, Cut, section_chart
from expmonitor.gui.desk import Desk
from expmonitor.gui.maps.levels import Levels
from expmonitor.gui.plot.card import Card
from expmonitor.gui.widgets import Slider, check, column
from expmonitor.model import Array


class Cuts(NamedTuple):
    """What a worker makes of a map. It holds no map, so the store's budget stands."""

    charts: dict[int, Chart]
    shape: tuple[int, ...]
    histogram: tuple[Array, Span]
    signed: bool

    @classmethod
    def of(cls, loaded: Map, cut: Cut, notes: tuple[str, ...]) -> Cuts:
        charts = {axis: section_chart(loaded, axis, cut, notes) for axis in PLANES}
        return cls(charts, loaded.data.shape, loaded.histogram(cut.projection), loaded.signed)


class Slice(Card):
    def __init__(self, desk: Desk, axis: int) -> None:
        super().__init__(desk)
        self.axis = axis
        self._shape: tuple[int, ...] = (1, 1, 1)
        self.canvas.is_slice = True
        self.slider = Slider(
            lambda index: self._place({self.axis: (index + 0.5) / self._shape[self.axis]}), upright=True
        )
        self.middle.addWidget(self.slider)

    def show_cuts(self, cuts: Cuts | Exception) -> None:
        if isinstance(cuts, Exception):
            self.show_result(cuts)
            return
        chart, cut, self._shape = cuts.charts[self.axis], self.desk.map_choice.cut, cuts.shape
        assert chart.picture
        indices = [min(int(share * edge), edge - 1) for share, edge in zip(cut.position, cuts.shape, strict=True)]
        x, y = ((indices[each] + 0.5) / cuts.shape[each] for each in PLANES[self.axis])
        self.canvas.crosshair = (
            (None, None) if cut.projection else (x * chart.picture.extent[1], y * chart.picture.extent[3])
        )
        self.slider.place(indices[self.axis], 0 if cut.projection else cuts.shape[self.axis] - 1)
        self.show_result(chart)

    def _click(self, x: float, y: float) -> None:
        if self.chart and self.chart.picture:
            _, width, _, height = self.chart.picture.extent
            self._place(dict(zip(PLANES[self.axis], (x / width, y / height), strict=True)))

    def _place(self, shares: dict[int, float]) -> None:
        choice = self.desk.map_choice
        choice.set_cut(
            position=tuple(min(max(shares.get(axis, at), 0), 1) for axis, at in enumerate(choice.cut.position))
        )


class Contrast:
    """The levels and their Auto box, which any slices can drive."""

    def __init__(self, desk: Desk) -> None:
        choice = self._choice = desk.map_choice
        self.levels = Levels(choice)
        hint = "The contrast follows the map. Untick it, or drag a handle, to lock it."
        self.auto = check("Auto contrast", lambda on: choice.set_cut(levels=None if on else self.levels.levels), hint)

    def show_cuts(self, cuts: Cuts | Exception) -> None:
        self.auto.setChecked(self._choice.cut.levels is None)
        if not isinstance(cuts, Exception) and (picture := cuts.charts[2].picture):
            self.levels.show_for(picture, cuts.histogram, cuts.signed)


class ContrastCard(QFrame):
    def __init__(self, contrast: Contrast, *above: QWidget) -> None:
        super().__init__()
        self.setObjectName("card")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setLayout(column(*above, (contrast.levels, 1), contrast.auto, margin=9, spacing=4))


class Triple:
    """The three orthogonal slices of one map; their owner lays them out."""

    def __init__(self, desk: Desk, contrast: Contrast) -> None:
        self._desk, self._contrast = desk, contrast
        self.slices = [Slice(desk, axis) for axis in PLANES]
        self._subject: object = None

    def show_map(self, subject: object, load: Callable[[], Map], caption: str, waiting: str = "Loading…") -> None:
        """While a newer version of the same `subject` loads, the last one stays up."""
        if subject != self._subject:
            for each in self.slices:
                each.say(waiting)
        self._subject, cut = subject, self._desk.map_choice.cut

        def arrived(cuts: Cuts | Exception) -> None:
            if subject == self._subject:
                self._contrast.show_cuts(cuts)
                for view in self.slices:
                    view.show_cuts(cuts)

        self._desk.slices.submit(id(self), lambda: Cuts.of(load(), cut, (caption,)), arrived)

    def charts(self) -> list[Chart]:
        return [chart for each in self.slices for chart in each.as_shown()]
