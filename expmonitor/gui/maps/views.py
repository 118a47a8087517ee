"""The views of the Density tab: one map, a gallery, several runs side by side, an overlay or a difference."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QWidget

from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.cryoem.classes import gallery_volumes, volume_gallery
from expmonitor.charts.maps import local_resolution, slices
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.masks import is_mask
from expmonitor.charts.maps.slice_kinds import sliced_map
from expmonitor.charts.maps.slices import MapName
from expmonitor.charts.maps.store import MapKey
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.maps.slices import (
    ContrastCard,
    ContrastControls,
    OrthogonalSlices,
    SameScale,
    Slice,
    SliceCard,
    build_slices,
)
from expmonitor.gui.maps.surface import SurfaceCard
from expmonitor.gui.maps.surface_controls import SurfaceControls
from expmonitor.gui.maps.tiles import Tiles
from expmonitor.gui.plot.card import Card
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import GAP, ElidedLabel, ValueComboBox, check, column, container, label, row
from expmonitor.model.data import Volume, VolumeRole

_FIT_HINT = "The maps of independent runs can be rotated or mirrored relative to each other"
_MOST_MAPS = 6  # side by side


class ShownMap(NamedTuple):
    """The map that a view shows, as it is saved or handed to another program."""

    name: str  # for a file, without a suffix
    caption: str
    sources: tuple[MapKey, ...]
    load: Callable[..., Map]  # takes the sources, once they have been downloaded


class MapView(QWidget):
    """The base of the views. A view asks for its charts by spec, so a workspace can draw them again."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self.model, self.map_view, self.workers = services.model, services.map_view, services.workers

    @cached_property
    def contrast(self) -> ContrastControls:
        return ContrastControls(self.map_view)

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        """Show this version of the selected run's map."""
        raise NotImplementedError

    def specs(self) -> list[ChartSpec]:
        """Return the specs of the charts in view."""
        raise NotImplementedError

    def charts(self) -> list[Chart]:
        """Return the charts that are drawn, at the screen's resolution."""
        return []

    def surfaces(self) -> list[SurfaceCard]:
        """Return the cards of the surfaces in view."""
        return [card for card in self.findChildren(SurfaceCard) if card.isVisibleTo(self)]

    def shown_map(self, owner: StyledRun, volume: Volume) -> ShownMap:
        """Return the map to save, which is also what ChimeraX gets from a view without surfaces."""
        maps, caption = self.model.maps, slices.caption(owner.label, volume, owner.run.step_name)
        return ShownMap(volume.name, caption, ((owner.run.location, volume),), lambda key: maps.load(*key))


def _are_alike(other: Volume, volume: Volume) -> bool:
    """Return whether two maps hold the same quantity, so that they can share a contrast or be subtracted."""
    return not other.stack and slices.QUANTITIES.get(other.role) == slices.QUANTITIES.get(volume.role)


def _slice_grid(orthogonal: OrthogonalSlices, contrast: ContrastControls, heading: QWidget) -> QWidget:
    cells = [(cell, 1) for cell in (*orthogonal.slices, ContrastCard(contrast, heading))]
    return container(column((row(*cells[:2], spacing=GAP), 1), (row(*cells[2:], spacing=GAP), 1), spacing=GAP))


class _SlicesAndSurface(MapView):
    """The base of the views whose slices are hidden while their surface is enlarged."""

    orthogonal: OrthogonalSlices
    surface: SurfaceCard

    def charts(self) -> list[Chart]:
        return ([] if self.map_view.is_surface_enlarged else self.orthogonal.charts()) + self.surface.as_shown()

    def specs(self) -> list[ChartSpec]:
        return ([] if self.map_view.is_surface_enlarged else self.orthogonal.specs) + self.surface.specs()


class OneMap(_SlicesAndSurface):
    """Three slices beside the surface."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.controls = SurfaceControls(self.map_view, wide=False)
        self.orthogonal, self.surface = OrthogonalSlices(services, self.contrast), SurfaceCard(services, self.controls)
        self.surface.layout().addWidget(self.controls)
        self.quantity = label(name="title")
        self._slices = _slice_grid(self.orthogonal, self.contrast, self.quantity)
        self.setLayout(row((self._slices, 4), (self.surface, 3), spacing=GAP))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        self.orthogonal.show_volume(owner.run.location, volume)
        self.quantity.setText(slices.QUANTITIES.get(volume.role, "Voxel values"))
        self._slices.setVisible(not self.map_view.is_surface_enlarged)
        name = self.map_view.name_of(owner.run.location, volume)
        self.controls.setVisible(self.surface.show_map(name, self._offer_colourings(volume)))

    def _offer_colourings(self, volume: Volume) -> MapName | None:
        """Offer the listed runs' maps of local resolution, and return the chosen one."""
        listed = () if volume.role == VolumeRole.LOCAL_RESOLUTION else self.model.context.listed
        found = {
            MapName(each.run.location, local.name): each.label
            for each in listed
            if (local := local_resolution.measured_by(each.run))
        }
        chosen = self.map_view.colouring if self.map_view.colouring in found else None
        self.controls.colouring.offer({None: "One colour"} | found, chosen)
        self.controls.colouring.setVisible(bool(found))
        return chosen


class Gallery(MapView):
    """Every class at the timeline's step, or every image of a stack."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.tiles = tiles = Tiles(services, self.workers.slices, least_fitted=120)
        self.setLayout(column(row((tiles.note, 1), "Size", tiles.size_slider, tiles.fit), (tiles, 1)))
        self._name, self._location, self._volumes = "", "", list[Volume]()
        self._in_view = slice(0)
        # Queued, since the view also changes in the middle of `_load`.
        tiles.view_changed.connect(self._follow_view, Qt.ConnectionType.QueuedConnection)  # type: ignore[call-arg]

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        self._name, self._location = volume.name, owner.run.location
        self._volumes = gallery_volumes(owner.run, volume.name, self.map_view.step)
        self._load()

    def _follow_view(self) -> None:
        if self._volumes and self._volumes[0].stack and self.tiles.in_view() != self._in_view:
            self._load()

    def _load(self) -> None:
        self._in_view = self.tiles.in_view()
        arguments = self._location, self._volumes, self.map_view.slice_options.colours, self._in_view
        subject = self._location, self._volumes[0].name
        self.tiles.load(subject, arguments, partial(volume_gallery, self.model.maps, *arguments))

    def specs(self) -> list[ChartSpec]:
        colours = self.map_view.slice_options.colours
        return [ChartSpec("gallery", name=self._name, step=self.map_view.step, colours=colours)]


class _Column(NamedTuple):
    frame: QWidget
    name: ElidedLabel
    slice: SliceCard
    surface: SurfaceCard


class SideBySide(MapView):
    """One slice and the surface of each ticked run's map."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._columns: list[_Column] = []
        self._same_scale = SameScale(self.model, self)
        self._services = services
        self._slice_specs: list[ChartSpec] = []  # one for each column in use
        self._remark = ""
        redraw = self.map_view.changed.emit
        self.plane = ValueComboBox(lambda axis: redraw(), {2: "XY", 1: "XZ", 0: "YZ"})
        self.fit = check("Fit each onto the first", lambda on: redraw(), _FIT_HINT)
        self.note, self._row = ElidedLabel("muted"), row(spacing=GAP)
        self.contrast.levels.setFixedWidth(220)
        controls = row("Plane", self.plane, self.fit, (self.note, 1), self.contrast.levels, self.contrast.auto)
        self.controls = SurfaceControls(self.map_view, wide=True)
        self.setLayout(column(controls, (self._row, 1), self.controls))

    def _add_column(self) -> None:
        name, view = ElidedLabel("title"), SliceCard(self._services, 2)
        surface = SurfaceCard(self._services, None if self._columns else self.controls)
        frame = container(column(name, (view, 1), (surface, 1)))
        self._columns.append(_Column(frame, name, view, surface))
        self._row.addWidget(frame, 1)
        self._same_scale.add(view)

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        map_view, fit = self.map_view, self.fit.isChecked()
        others = ((each, map_view.volume(each.run)) for each in self.model.context.ticked if each.run is not owner.run)
        shown = [(owner, volume), *((each, own) for each, own in others if own and _are_alike(own, volume))]
        too_many = f"The first {_MOST_MAPS} of {len(shown)} ticked maps. " if len(shown) > _MOST_MAPS else ""
        matched = "" if volume.role == VolumeRole.MASK else ", which enclose equal volumes"
        self._remark = f"{too_many}Slices share a scale. So do surfaces{matched}"
        self.note.setText(self._remark)
        shown, first = shown[:_MOST_MAPS], map_view.name_of(owner.run.location, volume)
        while len(self._columns) < len(shown):
            self._add_column()
        self._slice_specs = []
        for index, (frame, name, card, surface) in enumerate(self._columns):
            frame.setVisible(index < len(shown))
            if index < len(shown):
                (each, own), card.axis = shown[index], self.plane.value
                name.setText(slices.caption(each.label, own, each.run.step_name))
                card.setVisible(not map_view.is_surface_enlarged)
                surface.show_map(map_view.name_of(each.run.location, own), leader=first if index else None, fit=fit)
                spec = map_view.slice_options.applied_to(map_view.section_of(each.run.location, own), card.axis)
                if fit and index:
                    spec = spec.with_arguments(mask=spec.arguments.get("mask"), fit_to=first)
                self._slice_specs.append(spec)
        if fit:
            self.note.setText("Fitting…")
        self._request_slices()

    def _request_slices(self) -> None:
        specs, options, context = self._slice_specs, self.map_view.slice_options, self.model.context

        def build() -> list[Slice | Exception]:
            # All take the contrast of the first map that can be read, so that what looks stronger is stronger.
            levels = options.levels
            for spec in specs:
                with suppress(Exception):  # building its slice reports the error
                    levels = levels or sliced_map(spec, context).levels_for(options.projection)
            shared = replace(options, levels=levels)
            return build_slices([spec.with_arguments(options=shared) for spec in specs], context)

        self.workers.slices.submit(id(self), build, self._arrived)

    def _arrived(self, results: list[Slice | Exception]) -> None:
        self.contrast.show_slices(results)
        for each, sliced in zip(self._columns, results, strict=False):
            each.slice.show_slice(sliced)
        for each in self._columns[len(results) :]:  # a hidden map must not set the scale
            each.slice.show_waiting("")
        self._same_scale.match()
        unmatched = "A map with no pixel size is not at the scale of the others"
        self.note.setText(unmatched if self._same_scale.has_mixed_units else self._remark)

    def charts(self) -> list[Chart]:
        columns = self._columns[: len(self._slice_specs)]
        slices = [chart for each in columns if not each.slice.isHidden() for chart in each.slice.as_shown()]
        return slices + [chart for each in columns for chart in each.surface.as_shown()]

    def specs(self) -> list[ChartSpec]:
        options = replace(self.map_view.slice_options, levels=self.contrast.levels.levels)
        planes = [] if self.map_view.is_surface_enlarged else self._slice_specs
        surfaces = [spec for each in self._columns[: len(self._slice_specs)] for spec in each.surface.specs()]
        return [spec.with_arguments(options=options) for spec in planes] + surfaces


class _TwoMaps(MapView):
    """The base of the views that compare the selected map with another that the user chooses."""

    def __init__(self, services: Services, joining_word: str, beside: QWidget) -> None:
        super().__init__(services)
        redraw = self.map_view.changed.emit
        self.other = ValueComboBox(lambda key: redraw(), letters=28)
        self.fit = check("Fit it first", lambda on: redraw(), _FIT_HINT)
        self.orthogonal = OrthogonalSlices(services, self.contrast)
        self.first, self.at = ElidedLabel("title"), ElidedLabel("muted")
        self._shown: ShownMap | None = None
        self._slices = _slice_grid(self.orthogonal, self.contrast, label("Voxel values", "title"))
        grid = row((self._slices, 4), (beside, 3), spacing=GAP)
        self.setLayout(column(row(self.first, joining_word, self.other, self.at, self.fit, None), (grid, 1)))

    def shown_map(self, owner: StyledRun, volume: Volume) -> ShownMap:
        return self._shown or super().shown_map(owner, volume)

    def _choose_pair(self, owner: StyledRun, volume: Volume) -> tuple[MapName, MapName]:
        """Offer the maps that this one can be compared with, and return the names of it and the chosen one."""
        context = self.model.context
        runs = {each.run.location: each for each in (*context.ticked, owner)}
        maps = [(location, each, own) for location, each in runs.items() for own in each.run.volumes]
        maps.sort(key=lambda entry: is_mask(entry[2]) != is_mask(volume))  # The first is the default.
        options = {
            (location, own.name): f"{each.label}, {own.name}"
            for location, each, own in maps
            if _are_alike(own, volume) and not (own.difference or (each.run is owner.run and own.name == volume.name))
        }
        if volume != owner.run.volume(volume.name) or not options:
            options[owner.run.location, volume.name] = f"{owner.label}, the newest {volume.name}"
        self.other.offer(options)
        self.first.setText(slices.caption(owner.label, volume, owner.run.step_name))
        location, name = self.other.value if self.other.value in options else next(iter(options))
        other = runs[location].run
        step = None if other is owner.run and name == volume.name else self.map_view.step
        second = slices.chosen_volume(other, name, step)
        assert second
        self.at.setText("" if second.step is None else f"at {other.step_name} {second.step:.0f}")
        return self.map_view.name_of(owner.run.location, volume), MapName(location, second.name, step)


class Overlay(_TwoMaps, _SlicesAndSurface):
    """Two maps in two colours, in the same slices and the same picture of their surfaces."""

    def __init__(self, services: Services) -> None:
        controls = SurfaceControls(services.map_view, wide=False)
        super().__init__(services, "with", surface := SurfaceCard(services, controls))
        self.controls, self.surface = controls, surface
        surface.layout().addWidget(controls)

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        context, maps, fit = self.model.context, self.model.maps, self.fit.isChecked()
        first, second = self._choose_pair(owner, volume)
        keys = first.key(context), second.key(context)
        self._shown = ShownMap(f"{second.name}_fitted", second.caption(context), keys, maps.fitted) if fit else None
        spec = ChartSpec("overlay", first=first, second=second, fit=fit)
        self.orthogonal.show_spec((first[:2], second[:2], fit), spec, "Fitting…" if fit else "Loading…")
        self._slices.setVisible(not self.map_view.is_surface_enlarged)
        self.surface.show_map(first, fit=fit, second=second)


class Difference(_TwoMaps):
    """One map minus another, beside their FSC."""

    def __init__(self, services: Services) -> None:
        super().__init__(services, "minus", fsc := Card(services))
        self.fsc = fsc
        self._fsc_specs: list[ChartSpec] = []

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        context, maps, fit = self.model.context, self.model.maps, self.fit.isChecked()
        first, second = self._choose_pair(owner, volume)
        keys = first.key(context), second.key(context)
        spec = ChartSpec("difference", first=first, second=second, fit=fit)
        self._fsc_specs = [ChartSpec("difference_fsc", **spec.arguments)]
        waiting, pair = "Fitting…" if fit else "Loading…", (first[:2], second[:2], fit)
        caption = f"{self.first.text()} minus {second.caption(context)}"
        self._shown = ShownMap("difference", caption, keys, partial(maps.difference, fit=fit))
        self.orthogonal.show_spec(pair, spec, waiting)
        self.fsc.show_built(pair, partial(catalogue.build, self._fsc_specs[0], context), waiting)

    def charts(self) -> list[Chart]:
        return self.orthogonal.charts() + self.fsc.as_shown()

    def specs(self) -> list[ChartSpec]:
        return self.orthogonal.specs + self._fsc_specs
