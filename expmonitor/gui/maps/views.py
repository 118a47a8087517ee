"""The Density tab's ways of looking: one map, its classes, several runs, or a difference."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from PyQt5.QtWidgets import QWidget

from expmonitor.charts import local_resolution, sections
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.fsc import map_fsc_chart
from expmonitor.charts.maps import Map, NotFetched
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.surface import MapKey, MapName, Scene, Sources, captions_for, sources_for, surface_spec
from expmonitor.errors import MonitorError
from expmonitor.gui.maps.class_cards import count_images, show_class
from expmonitor.gui.maps.slices import ContrastCard, ContrastControls, OrthogonalSlices, SliceCard, SliceCharts
from expmonitor.gui.maps.surface import SurfaceCard
from expmonitor.gui.maps.surface_controls import SurfaceControls
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP, CardGrid
from expmonitor.gui.services import Services
from expmonitor.gui.widgets import ElidedLabel, ValueComboBox, check, column, container, label, row
from expmonitor.gui.workers import as_user_error
from expmonitor.model.data import Volume, VolumeRole

MOST_SIDE_BY_SIDE = 6
_FIT_HINT = "Independent runs can end turned or mirrored against each other"


class _Surface(NamedTuple):
    sources: Sources
    load: Callable[[], Map]  # its density


class MapView(QWidget):
    """One way of looking at maps. A subclass supplies `show_for` and `charts`."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self.services = services
        self.model, self.map_view, self.workers = services.model, services.map_view, services.workers

    @cached_property
    def contrast(self) -> ContrastControls:
        return ContrastControls(self.map_view)

    def _show_surface(
        self,
        card: SurfaceCard,
        owner: StyledRun,
        volume: Volume,
        load: Callable[[], Map],
        local: MapKey | None = None,
        leader: _Surface | None = None,
        fit: bool = False,
    ) -> _Surface | None:
        """`load` gives `volume`. If that is a local resolution, it colours its density by the slices' contrast."""
        try:
            sources = sources_for(self.model.context, owner, volume, local)
        except MonitorError as error:
            card.show_message(str(error))
            return None
        maps, scale = self.model.maps, None
        if volume.role == VolumeRole.LOCAL_RESOLUTION:
            load, scale = partial(maps.load, *sources.density), self.map_view.slice_options.levels
        card.captions = *captions_for(owner, volume), sources.note
        card.caption.setText(sources.note + (", not fitted" if fit and leader and sources.local else ""))

        def dress(density: Map) -> Scene:
            try:
                first = leader.sources.scene(maps, leader.load()) if leader else None
            except (MonitorError, NotFetched):  # its own card says why, and it must not blank its neighbours
                return sources.scene(maps, density)._replace(lacks_leader=True)
            return sources.scene(maps, density, first)

        subject = owner.run.location, volume.name, fit
        card.show_map(subject, (sources, leader and leader.sources), load, owner.colour, dress, owner.label, scale)
        return _Surface(sources, load)

    def _name_of(self, owner: StyledRun, volume: Volume) -> MapName:
        return MapName(owner.run.location, volume.name, None if self.map_view.step is None else volume.step)

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        raise NotImplementedError

    def charts(self) -> list[Chart]:
        raise NotImplementedError

    def specs(self, owner: StyledRun, volume: Volume) -> list[ChartSpec]:
        """What a workspace can draw again."""
        map_view = self.map_view
        return [
            map_view.slice_options.spec(owner.run.location, volume, map_view.step is None, axis)
            for axis in sections.PLANES
        ]


def _are_alike(other: Volume, volume: Volume) -> bool:
    """Whether they hold the same quantity, so that they can share a contrast or be subtracted."""
    return not other.stack and sections.QUANTITIES.get(other.role) == sections.QUANTITIES.get(volume.role)


def _square(orthogonal: OrthogonalSlices, contrast: ContrastControls, heading: QWidget) -> QWidget:
    """The slices and their contrast."""
    cells = [(cell, 1) for cell in (*orthogonal.slices, ContrastCard(contrast, heading))]
    return container(column((row(*cells[:2], spacing=GAP), 1), (row(*cells[2:], spacing=GAP), 1), spacing=GAP))


class OneMap(MapView):
    """Three slices beside the surface."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.controls = SurfaceControls(self.map_view, wide=False)
        self.orthogonal, self.surface = OrthogonalSlices(services, self.contrast), SurfaceCard(services, self.controls)
        self.surface.layout().addWidget(self.controls)
        self.quantity = label(name="title")
        self._slices = _square(self.orthogonal, self.contrast, self.quantity)
        self.setLayout(row((self._slices, 4), (self.surface, 3), spacing=GAP))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        subject, load = (owner.run.location, volume.name), partial(self.model.maps.best, owner.run.location, volume)
        self.orthogonal.show_map(subject, load, sections.caption(owner.label, volume, owner.run.step_name))
        self.quantity.setText(sections.QUANTITIES.get(volume.role, "Voxel values"))
        self._slices.setVisible(not self.map_view.is_surface_enlarged)
        shown = self._show_surface(self.surface, owner, volume, load, self._offer_colourings(volume))
        self.controls.setVisible(shown is not None)

    def _offer_colourings(self, volume: Volume) -> MapKey | None:
        """Returns the chosen one."""
        listed = () if volume.role == VolumeRole.LOCAL_RESOLUTION else self.model.context.listed
        found = {
            MapName(each.run.location, local.name): (each.label, local)
            for each in listed
            if (local := local_resolution.measured_by(each.run))
        }
        chosen = self.map_view.colouring if self.map_view.colouring in found else None
        self.controls.colouring.offer({None: "One colour"} | {name: text for name, (text, _) in found.items()}, chosen)
        self.controls.colouring.setVisible(bool(found))
        return (chosen.location, found[chosen][1]) if chosen else None

    def charts(self) -> list[Chart]:
        return ([] if self.map_view.is_surface_enlarged else self.orthogonal.charts()) + self.surface.as_shown()

    def specs(self, owner: StyledRun, volume: Volume) -> list[ChartSpec]:
        specs, card = [] if self.map_view.is_surface_enlarged else super().specs(owner, volume), self.surface
        if card.canvas.drawn:
            name = self._name_of(owner, volume)
            specs.append(surface_spec(name, card.options, card.aspect, self.controls.colouring.value))
        return specs


class Gallery(MapView):
    """Every class, or every image of a stack."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.grid = CardGrid(services, (190, 200), self._fill)
        self.setLayout(column(self.grid))
        self._maps: list[Volume] = []  # of 3-D classes, which share one contrast

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        location = owner.run.location
        if found := sections.classes(owner.run, self.map_view.step):
            self._maps = [each for each, index in found if index is None]
            self.grid.show_items([(location, *each) for each in found])
        else:  # a stack on its own: only the file knows how many images it has

            def counted(count: int, why_none: str) -> None:
                self.grid.show_items([(location, volume, index) for index in range(count)], why_none)

            count_images(self.services, self, location, volume, counted)

    def _fill(self, card: Card, item: tuple[str, Volume, int | None]) -> None:
        card.canvas.is_slice = True
        card.menu_button.hide()
        show_class(self.services, card, item, self._maps)

    def charts(self) -> list[Chart]:
        return [chart for card in self.grid.cards for chart in card.as_shown()]


class SideBySide(MapView):
    """One slice and the surface of each ticked run's map."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._columns: list[tuple[QWidget, ElidedLabel, SliceCard, SurfaceCard]] = []
        self._shown: list[tuple[StyledRun, Volume]] = []
        self._remark = ""
        redraw = self.map_view.changed.emit
        self.plane = ValueComboBox(lambda axis: redraw(), {2: "XY", 1: "XZ", 0: "YZ"})
        self.fit = check("Fit each onto the first", lambda on: redraw(), _FIT_HINT)
        self.note, self._row = ElidedLabel("muted"), row(spacing=GAP)
        self.contrast.levels.setFixedWidth(220)
        controls = row("Plane", self.plane, self.fit, (self.note, 1), self.contrast.levels, self.contrast.auto)
        self.controls = SurfaceControls(self.map_view, wide=True)
        self.setLayout(column(controls, (self._row, 1), self.controls))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        map_view, maps, fit = self.map_view, self.model.maps, self.fit.isChecked()
        others = ((each, map_view.volume(each.run)) for each in self.model.context.ticked if each.run is not owner.run)
        shown = [(owner, volume), *((each, own) for each, own in others if own and _are_alike(own, volume))]
        matched = "at one scale" if volume.role == VolumeRole.MASK else "at one scale, and enclose equal volumes"
        too_many = f"The first {MOST_SIDE_BY_SIDE} of {len(shown)} ticked maps. "
        self._remark = f"{too_many if len(shown) > MOST_SIDE_BY_SIDE else ''}Surfaces are {matched}"
        self.note.setText(self._remark)
        shown = self._shown = shown[:MOST_SIDE_BY_SIDE]
        while len(self._columns) < len(shown):
            name, view = ElidedLabel("title"), SliceCard(self.services, 2)
            surface = SurfaceCard(self.services, None if self._columns else self.controls)
            self._columns.append((container(column(name, (view, 1), (surface, 1))), name, view, surface))
            self._row.addWidget(self._columns[-1][0], 1)
        first = owner.run.location, volume
        keys = [(each.run.location, own) for each, own in shown]
        loads = [partial(maps.fitted, first, key) if fit and key != first else partial(maps.best, *key) for key in keys]
        leader = None
        for index, (frame, name, view, surface) in enumerate(self._columns):
            frame.setVisible(index < len(shown))
            if index < len(shown):
                (each, own), view.axis = shown[index], self.plane.value
                name.setText(sections.caption(each.label, own, each.run.step_name))
                view.setVisible(not map_view.is_surface_enlarged)
                drawn = self._show_surface(surface, each, own, loads[index], leader=leader, fit=fit)
                leader = leader if index else drawn
        self._request_slices(shown, loads, fit)

    def _request_slices(
        self, shown: list[tuple[StyledRun, Volume]], loads: Sequence[Callable[[], Map]], fit: bool
    ) -> None:
        slice_options = self.map_view.slice_options

        def slice_all() -> list[SliceCharts | Exception]:
            results: list[SliceCharts | Exception] = []
            shared = slice_options
            for (each, own), load in zip(shown, loads, strict=True):
                try:
                    loaded = load()
                    # One contrast for all, so that what looks stronger is stronger.
                    shared = replace(shared, levels=shared.levels or loaded.levels_for(slice_options.projection))
                    fitted = "" if loaded.is_preview else loaded.note
                    notes = (sections.caption(each.label, own, each.run.step_name), *filter(None, [fitted]))
                    results.append(SliceCharts.of(loaded, shared, notes))
                except Exception as error:  # one bad map must not blank its neighbours
                    results.append(as_user_error(error))
            return results

        if fit:
            self.note.setText("Fitting…")
        self.workers.slices.submit(id(self), slice_all, self._arrived)

    def _arrived(self, results: list[SliceCharts | Exception]) -> None:
        self.note.setText(self._remark)
        self.contrast.show_slices(results[0])
        for (_, _, view, _), sliced in zip(self._columns, results, strict=False):
            view.show_slices(sliced)

    def charts(self) -> list[Chart]:
        columns = self._columns[: len(self._shown)]
        slices = [chart for _, _, view, _ in columns if not view.isHidden() for chart in view.as_shown()]
        return slices + [chart for *_, surface in columns for chart in surface.as_shown()]

    def specs(self, owner: StyledRun, volume: Volume) -> list[ChartSpec]:
        map_view = self.map_view
        slice_options = replace(map_view.slice_options, levels=self.contrast.levels.levels)
        specs = [
            slice_options.spec(each.run.location, own, map_view.step is None, self.plane.value)
            for each, own in ([] if map_view.is_surface_enlarged else self._shown)
        ]
        names = [self._name_of(*each) for each in self._shown]
        for index, (name, (*_, card)) in enumerate(zip(names, self._columns, strict=False)):
            if card.canvas.drawn:
                leader = names[0] if index else None
                specs.append(surface_spec(name, card.options, card.aspect, leader=leader, fit=self.fit.isChecked()))
        return specs


class Difference(MapView):
    """One map minus another, beside their FSC."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        redraw = self.map_view.changed.emit
        self.other = ValueComboBox(lambda key: redraw(), letters=28)
        self.fit = check("Fit it first", lambda on: redraw(), _FIT_HINT)
        self.first, self.orthogonal, self.fsc = (
            ElidedLabel("title"),
            OrthogonalSlices(services, self.contrast),
            Card(services),
        )
        self.at = ElidedLabel("muted")
        self._pair: object = None
        self._named: dict[str, Hashable] = {}  # the two maps, as a workspace stores them
        square = _square(self.orthogonal, self.contrast, label("Voxel values", "title"))
        grid = row((square, 4), (self.fsc, 3), spacing=GAP)
        self.setLayout(column(row(self.first, "minus", self.other, self.at, self.fit, None), (grid, 1)))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        context, maps, fit = self.model.context, self.model.maps, self.fit.isChecked()
        runs = {each.run.location: each for each in (*context.ticked, owner)}
        options = {
            (location, own.name): f"{each.label}, {own.name}"
            for location, each in runs.items()
            for own in each.run.volumes
            if _are_alike(own, volume) and not (own.difference or (each.run is owner.run and own.name == volume.name))
        }
        if volume != owner.run.volume(volume.name) or not options:
            options[owner.run.location, volume.name] = f"{owner.label}, the newest {volume.name}"
        self.other.offer(options)
        self.first.setText(sections.caption(owner.label, volume, owner.run.step_name))
        location, name = self.other.value if self.other.value in options else next(iter(options))
        other = runs[location].run
        is_same = other is owner.run and name == volume.name
        second = sections.chosen_volume(other, name, None if is_same else self.map_view.step)
        assert second
        keys = (owner.run.location, volume), (location, second)
        step = self.map_view.step
        self._named = {
            "first": (owner.run.location, volume.name, step),
            "second": (location, name, None if is_same else step),
            "fit": fit,
        }
        self.at.setText("" if second.step is None else f"at {other.step_name} {second.step:.0f}")

        def load() -> Map:
            return maps.difference(*keys, fit)

        waiting, pair = "Fitting…" if fit else "Loading…", (keys[0][0], volume.name, location, name, fit)
        self.orthogonal.show_map(pair, load, f"{self.first.text()} minus {options[location, name]}", waiting)
        if pair != self._pair:
            self.fsc.show_message(waiting)
        self._pair = pair

        def arrived(chart: Chart | Exception) -> None:
            if pair == self._pair:
                self.fsc.show_result(chart)

        self.workers.analysis.submit(id(self), partial(map_fsc_chart, maps, owner, volume, other, second, fit), arrived)

    def charts(self) -> list[Chart]:
        return self.orthogonal.charts() + self.fsc.as_shown()

    def specs(self, owner: StyledRun, volume: Volume) -> list[ChartSpec]:
        if not self._named:
            return []
        options = self.map_view.slice_options
        slices = [ChartSpec("difference", **self._named, axis=axis, options=options) for axis in sections.PLANES]
        return [*slices, ChartSpec("difference_fsc", **self._named)]
