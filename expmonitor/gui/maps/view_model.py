"""The state that all views of maps share, which keeps them in step."""

from dataclasses import replace
from typing import Any

from PyQt5.QtCore import QObject, pyqtSignal

from expmonitor.analysis.maps.filtering import Filter
from expmonitor.charts.maps.local_resolution import measured_by
from expmonitor.charts.maps.slices import MapName, SliceOptions, chosen_volume
from expmonitor.charts.maps.surface_options import Framing, SurfaceOptions
from expmonitor.charts.spec import ChartSpec
from expmonitor.model.data import Volume
from expmonitor.model.run import Run


class MapViewModel(QObject):
    """The map, version, slices and surface in view. It is not saved."""

    changed = pyqtSignal()
    surface_changed = pyqtSignal()  # only the surface's view has changed

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.name = ""  # the map's name; empty for the run's main map
        self.step: float | None = None  # None follows the newest
        self.slice_options = SliceOptions(preview=True)
        self.surface = SurfaceOptions()
        self.colouring: MapName | None = None  # the local resolution that the user chose for the surface
        self.is_surface_enlarged = False

    def volume(self, run: Run) -> Volume | None:
        """Return the run's map to show. By default a local resolution job shows its local resolution."""
        local = measured_by(run)
        return chosen_volume(run, self.name or (local.name if local else ""), self.step)

    def name_of(self, location: str, volume: Volume) -> MapName:
        """Return the name by which a spec finds this version, or the newest while the timeline follows that."""
        return MapName(location, volume.name, None if self.step is None else volume.step)

    def section_of(self, location: str, volume: Volume) -> ChartSpec:
        """Return a "section" spec of this map, for `SliceOptions.applied_to` to complete."""
        return ChartSpec("section", **self.name_of(location, volume)._asdict())

    def set_slice_options(self, **fields: Any) -> None:
        self.slice_options = replace(self.slice_options, **fields)
        self.changed.emit()

    @property
    def filter(self) -> Filter:
        return self.slice_options.filter

    def set_filter(self, chosen: Filter) -> None:
        """Filter slices and surfaces. The voxel values change, so the contrast and a level not in σ are reset."""
        level = self.surface.level
        self.surface = replace(self.surface, filter=chosen, level=level if level and level.in_sigma else None)
        self.set_slice_options(filter=chosen, levels=None)
        self.surface_changed.emit()

    def reset(self, name: str | None = None) -> None:
        """Switch to the named map, or to a run's newest main map, and make the levels automatic again."""
        self.name, self.step = ("", None) if name is None else (name, self.step)
        chosen = Filter() if name is None else self.filter
        self.surface = replace(self.surface, level=None, filter=chosen)
        if name is None:  # another run may hold another particle
            self.colouring = None
        self.set_slice_options(levels=None, filter=chosen)

    def go_to(self, run: Run, step: float | None) -> None:
        """Show the version nearest this step. Going to the newest follows later versions too."""
        newest = chosen_volume(run, self.name, None)
        self.step = None if chosen_volume(run, self.name, step) == newest else step
        self.changed.emit()

    def set_surface(self, **fields: Any) -> None:
        self.show_surface(replace(self.surface, **fields))

    def show_surface(self, options: SurfaceOptions) -> None:
        self.surface = options
        self.surface_changed.emit()

    def reset_surface(self) -> None:
        self.show_surface(SurfaceOptions(aligned=self.surface.aligned, filter=self.filter))

    def hold_framing(self, framing: Framing | None) -> None:
        """Keep this framing, so that a newer version of the map does not move the view."""
        self.surface = replace(self.surface, framing=framing)

    def colour_by(self, local: MapName | None) -> None:
        self.colouring = local
        self.changed.emit()

    def enlarge_surface(self, is_enlarged: bool) -> None:
        self.is_surface_enlarged = is_enlarged
        self.changed.emit()

    def toggle_size(self) -> None:
        """Enlarge the surface, or shrink it again."""
        self.enlarge_surface(not self.is_surface_enlarged)
