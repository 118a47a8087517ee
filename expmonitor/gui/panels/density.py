"""The selected run's maps."""

from __future__ import annotations

import glob
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from PyQt5.QtWidgets import QStackedLayout

from expmonitor.charts import sections
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.export import saving
from expmonitor.charts.maps import Map
from expmonitor.charts.spec import ChartSpec
from expmonitor.errors import MonitorError
from expmonitor.gui.dialogs.forms import ask_path
from expmonitor.gui.maps.timeline import Timeline
from expmonitor.gui.maps.views import Difference, Gallery, MapView, OneMap, SideBySide
from expmonitor.gui.panels.base import Panel
from expmonitor.gui.plot.grid import GAP
from expmonitor.gui.services import Services
from expmonitor.gui.widgets import ValueComboBox, button, check, column, row
from expmonitor.model.data import Volume, VolumeRole

_VIEWS = {OneMap: "One map", Gallery: "Classes", SideBySide: "Side by side", Difference: "Difference and FSC"}
_COLOURS = {name: name.capitalize() for name in sections.COLOUR_MAPS if name != sections.DIVERGING}


def chimerax() -> str | None:
    on_mac = sorted(glob.glob("/Applications/ChimeraX*.app/Contents/MacOS/ChimeraX"))
    return shutil.which("chimerax") or shutil.which("ChimeraX") or next(reversed(on_mac), None)


def _can_turn(volume: Volume) -> bool:
    """Resampling would blend a local resolution with the zeros around it."""
    return volume.role not in (VolumeRole.STACK, VolumeRole.LOCAL_RESOLUTION)


class DensityPanel(Panel):
    """Chooses a map and a way of looking at it, and saves it."""

    title = "Density"

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.selected and context.selected.run.volumes)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        map_view = self.map_view = services.map_view
        self.which = ValueComboBox(map_view.reset)
        self.mode = ValueComboBox(lambda view: map_view.reset(map_view.name))
        self.kind = ValueComboBox(
            lambda on: map_view.set_slice_options(projection=on, levels=None), {False: "Slices", True: "Projections"}
        )
        self.colours = ValueComboBox(lambda name: map_view.set_slice_options(colours=name), _COLOURS)
        hint = "Turns the surface, and a saved map, to the principal axes"
        self.aligned = check("Align axes", lambda on: map_view.set_surface(aligned=on), hint)
        self.save = button("Save map…", self.ask_to_save)
        self.viewer = button("ChimeraX", self.open_in_chimerax)
        self.viewer.hide()
        self.workers.run_file_task(chimerax, lambda path: self.viewer.setVisible(bool(path)))
        self.timeline = Timeline(map_view, self.workers, self._lock_contrast)
        self._views: dict[type[MapView], MapView] = {}
        self._stack = QStackedLayout()
        controls = row(self.which, self.mode, self.kind, self.colours, self.aligned, None, self.viewer, self.save)
        self.setLayout(column(controls, (self._stack, 1), self.timeline, margin=GAP))
        map_view.changed.connect(self.invalidate)

    @property
    def view(self) -> MapView:
        kind = self.mode.value or OneMap
        if kind not in self._views:
            self._views[kind] = kind(self.services)
            self._stack.addWidget(self._views[kind])
        return self._views[kind]

    def _subject(self) -> tuple[StyledRun, Volume] | None:
        owner = self.model.context.selected
        volume = self.map_view.volume(owner.run) if owner else None
        return (owner, volume) if owner and volume else None

    def refresh(self) -> None:
        if not (subject := self._subject()):
            return
        owner, volume = subject
        run, context = owner.run, self.model.context
        self.which.offer({each.name: each.title or each.name for each in run.volumes}, volume.name)
        neighbours = any(each.run.volumes and each.run is not run for each in context.ticked)
        densities = sum(not v.difference and v.role not in sections.QUANTITIES for v in run.volumes)
        is_density = not volume.stack and volume.role not in sections.QUANTITIES
        offered = {
            OneMap: not volume.stack,
            Gallery: volume.stack or bool(sections.classes(run, None)),
            SideBySide: neighbours and not volume.stack,
            Difference: (neighbours or densities > 1) and is_density,
        }
        self.mode.offer({view: name for view, name in _VIEWS.items() if offered[view]})
        self.kind.offer({False: "Slices", True: "Projections"}, self.map_view.slice_options.projection)
        self._show_controls(volume)
        self._stack.setCurrentWidget(self.view)
        self.view.show_for(owner, volume)
        self.timeline.show_for(run, volume)

    def _show_controls(self, volume: Volume) -> None:
        self.kind.setVisible(self.mode.value is not Gallery)
        self.aligned.setVisible(self.mode.value is not Gallery and _can_turn(volume))
        is_local = volume.role == VolumeRole.LOCAL_RESOLUTION
        colours = {name: text for name, text in _COLOURS.items() if not (is_local and name == "grey")}
        self.colours.offer(colours, self.map_view.slice_options.colours, fallback="viridis")
        self.colours.setVisible(not volume.difference and self.mode.value is not Difference)

    def _lock_contrast(self) -> None:
        if self.map_view.slice_options.levels is None and self.mode.value is not Gallery:
            self.map_view.set_slice_options(levels=self.view.contrast.levels.levels)

    def _loader(self) -> Callable[[], Map]:
        subject, maps, aligned = self._subject(), self.model.maps, self.map_view.surface.aligned

        def load() -> Map:
            if subject is None:
                raise MonitorError("The selected run has no map. Select one that has.")
            loaded = maps.load(subject[0].run.location, subject[1])
            return loaded.moved(loaded.principal, "aligned") if aligned and _can_turn(subject[1]) else loaded

        return load

    def ask_to_save(self) -> None:
        if subject := self._subject():
            suffix = ".mrcs" if subject[1].stack else ".mrc"
            if self.map_view.surface.aligned and _can_turn(subject[1]):
                suffix = f"_aligned{suffix}"
            ask_path(self, "Save map", subject[1].name + suffix, "MRC map (*.mrc *.mrcs)", self.save_to)

    def save_to(self, path: Path) -> None:
        load = self._loader()

        def save() -> None:
            with saving(path) as part:
                load().save(part)

        self.workers.run_file_task(save, lambda _: self.messages.show_status(f"Saved {path}"))

    def open_in_chimerax(self) -> None:
        """It gets a copy under our own name: it takes some names for scripts, and a job may rewrite the map."""
        load, cache = self._loader(), self.services.bridge.watcher.settings.cache

        def start() -> None:
            if not (program := chimerax()):
                raise MonitorError("ChimeraX was not found. Put its chimerax command on your PATH.")
            cache.create()
            with saving(path := cache.root / "for-chimerax.mrc") as part:
                load().save(part)
            quiet = subprocess.DEVNULL
            subprocess.Popen([program, str(path)], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)

        self.workers.run_file_task(start)

    def charts(self) -> list[Chart]:
        return self.view.charts()

    def specs(self) -> list[ChartSpec]:
        return self.view.specs(*subject) if (subject := self._subject()) else []
