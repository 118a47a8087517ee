"""The Density tab, with its mask chooser and its timeline."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from PyQt5.QtWidgets import QStackedLayout, QWidget

from expmonitor.analysis.maps.filtering import Filter
from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.classes import class_volumes, gallery_volumes
from expmonitor.charts.drawing.colours import COLOUR_MAPS, DIVERGING
from expmonitor.charts.maps import slices
from expmonitor.charts.maps.loaded_map import UNFILTERED, NotFetched
from expmonitor.charts.maps.masks import Mask, masks_for
from expmonitor.charts.maps.sharpening import sharpening_of
from expmonitor.charts.maps.store import MapKey
from expmonitor.charts.maps.surface import Scene, load_scene
from expmonitor.charts.maps.surface_options import SurfaceOptions
from expmonitor.charts.spec import ChartSpec
from expmonitor.export.files import saving
from expmonitor.gui.maps import chimerax
from expmonitor.gui.maps.filter_controls import FilterControls
from expmonitor.gui.maps.views import Difference, Gallery, MapView, OneMap, Overlay, SideBySide
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    PlayButton,
    Slider,
    ValueComboBox,
    button,
    check,
    column,
    label,
    row,
    show_text,
)
from expmonitor.gui.widgets.forms import ask_path
from expmonitor.model.data import Volume, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run

_FRAME_MS = 300
_VIEWS = {
    OneMap: "One map",
    Gallery: "Classes",
    SideBySide: "Side by side",
    Overlay: "Overlay",
    Difference: "Difference and FSC",
}
_KINDS = {False: "Slices", True: "Projections"}
_COLOURS = {name: name.capitalize() for name in COLOUR_MAPS if name != DIVERGING}


def _with_fetched(context: PlotContext, wanted: Sequence[MapKey], fetched: Sequence[MapKey]) -> PlotContext:
    """Return the context with the wanted maps replaced by their downloaded versions."""
    whole = {key: volume for key, (_, volume) in zip(wanted, fetched, strict=True)}

    def updated(run: Run) -> Run:
        return replace(run, volumes=tuple(whole.get((run.location, each), each) for each in run.volumes))

    selected = context.selected and context.selected._replace(run=updated(context.selected.run))
    listed = tuple(each._replace(run=updated(each.run)) for each in context.listed)
    return replace(context, selected=selected, listed=listed, all_runs=tuple(map(updated, context.all_runs)))


class MaskChooser(QWidget):
    """Chooses the mask that is outlined on the slices. The choice applies to every run that offers that mask."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._services = services
        self.masks: dict[tuple[str, str], Mask] = {}
        self.problem = ElidedLabel("muted")  # why there is no outline; laid out by the tab
        self.problem.hide()
        self._checked: object = None
        self.choice = ValueComboBox(lambda key: self._follow(), letters=16)
        self.choice.setToolTip("Outlines a mask on the slices, where it is 0.5")
        self.setLayout(row(self.choice))
        services.model.changed.connect(self._follow)  # also while hidden, since the Overview has slices too
        self._follow()

    def _follow(self) -> None:
        context, map_view = self._services.model.context, self._services.map_view
        run = context.selected_run
        self.masks = masks_for(context, run) if run and run.volumes else {}
        names = {key: mask.label for key, mask in self.masks.items()}
        self.choice.offer({(): "No mask outline", **names}, fallback=())
        mask = self.masks.get(self.choice.value)
        if mask and mask.volume.version is None and mask != map_view.slice_options.mask:
            self._services.bridge.fetch(NotFetched(mask.location, mask.volume.file))
        if mask != map_view.slice_options.mask:
            map_view.set_slice_options(mask=mask)

    def show_for(self, volume: Volume | None) -> None:
        """Check the mask against the selected run's map. Pass None if no slices are shown."""
        model, mask = self._services.model, self._services.map_view.slice_options.mask
        self.setVisible(bool(volume and self.masks))
        checked = self._checked = mask, volume
        if not (mask and volume):
            self.problem.hide()
        elif mask.volume.version is None:
            show_text(self.problem, f"No outline: {self._services.bridge.outlook(mask.location, mask.volume.file)}")
        else:
            maps, location = model.maps, model.selected

            def arrived(result: Exception | None) -> None:
                if checked == self._checked:
                    show_text(self.problem, f"No outline: {result}" if isinstance(result, MonitorError) else "")

            self._services.workers.slices.submit(id(self), lambda: mask.check(maps.best(location, volume)), arrived)

    def ask(self) -> None:
        """Open the list of masks, or say why there is none."""
        if self.isVisible():
            self.choice.showPopup()
        else:
            self._services.messages.show_status("An outline needs slices, and a mask: add one with “mask” in its name.")


class Timeline(QWidget):
    """A slider over the versions of a map, and a button that plays them."""

    def __init__(self, services: Services, lock_contrast: Callable[[], None]) -> None:
        super().__init__()
        self._map_view, self._workers, self._lock_contrast = services.map_view, services.workers, lock_contrast
        self._previews = services.bridge.previews
        self._run: Run | None = None
        self._versions: list[Volume] = []
        self.slider, self.where = Slider(self._go), label(name="muted")
        self.play = PlayButton(self.slider, _FRAME_MS, self._frame_was_seen)
        self.play.playing_changed.connect(self._previews.set_playing)
        self.setLayout(row(self.play, (self.slider, 1), self.where))

    def show_for(self, run: Run, volume: Volume) -> None:
        # Of several versions with one step, only the newest is offered.
        self._run, self._versions = run, list({v.step: v for v in run.volumes if v.name == volume.name}.values())
        steps = [each.step for each in self._versions]
        self.slider.place(steps.index(volume.step), len(steps) - 1)
        self.setVisible(len(steps) > 1)
        newest = ", the newest" if self._map_view.step is None else ""
        self.where.setText("" if volume.step is None else f"{run.step_name} {volume.step:.0f}{newest}")
        self.where.setMinimumWidth(
            self.fontMetrics().horizontalAdvance(f"{run.step_name} {steps[-1] or 0:.0f}, the newest") + 4
        )

    def _go(self, index: int) -> None:
        if self._run:
            self._lock_contrast()  # otherwise every version would look equally strong
            self._map_view.go_to(self._run, self._versions[index].step)

    def _frame_was_seen(self) -> bool:
        if not (self._run and self._workers.slices.idle and self._workers.surfaces.idle):
            return False
        volume = self._versions[self.slider.value()]
        return volume.version is not None or self._previews.has_arrived((self._run.location, volume.file))


class DensityPanel(Panel):
    """The tab in which the user chooses a map and a view of it, and saves the map."""

    title = "Density"
    commands = (
        Command("map", "File", "Save &map…", lambda tab: tab.ask_to_save()),
        Command("chimerax", "File", "Open in &ChimeraX", lambda tab: tab.open_in_chimerax()),
        Command("locate", "File", "Locate ChimeraX…", lambda tab: chimerax.ask_where(tab, "Where is ChimeraX?")),
        Command("mask", "View", "Outline a mas&k…", lambda tab: tab.masks.ask()),
        Command("enlarge_surface", "View", "Enlarge or shrink the s&urface", lambda tab: tab.map_view.toggle_size()),
        Command("reset_surface", "View", "Reset the sur&face", lambda tab: tab.map_view.reset_surface()),
    )

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.selected and context.selected.run.volumes)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        map_view = self.map_view = services.map_view
        self.which = ValueComboBox(map_view.reset)
        self.mode = ValueComboBox(lambda view: map_view.reset(map_view.name))
        self.kind = ValueComboBox(lambda on: map_view.set_slice_options(projection=on, levels=None), _KINDS)
        self.colours = ValueComboBox(lambda name: map_view.set_slice_options(colours=name), _COLOURS)
        hint = "Rotates the surface, and a saved map, to the principal axes"
        self.aligned = check("Align axes", lambda on: map_view.set_surface(aligned=on), hint)
        self.save = button("Save map…", self.ask_to_save)
        self.viewer = button("ChimeraX", self.open_in_chimerax)
        self.masks = MaskChooser(services)
        self.filters = FilterControls(map_view, self._fit_b_factor, self._prepare_filter)
        self.timeline = Timeline(services, self._lock_contrast)
        self._views: dict[type[MapView], MapView] = {}
        self._stack = QStackedLayout()
        ways = row(self.which, self.mode, self.kind, self.colours, self.masks, self.aligned)
        controls = row(ways, None, self.viewer, self.save)
        self.setLayout(column(controls, self.filters, self.masks.problem, (self._stack, 1), self.timeline, margin=GAP))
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
        densities = sum(not v.difference and v.role not in slices.QUANTITIES for v in run.volumes)
        is_density = not volume.stack and volume.role not in slices.QUANTITIES
        offered = {
            OneMap: not volume.stack,
            Gallery: volume.stack or bool(class_volumes(run, None)),
            SideBySide: neighbours and not volume.stack,
            Overlay: (neighbours or densities > 1) and is_density and not volume.difference,
            Difference: (neighbours or densities > 1) and is_density,
        }
        self.mode.offer({view: name for view, name in _VIEWS.items() if offered[view]})
        self.kind.offer(_KINDS, self.map_view.slice_options.projection)
        self._show_controls(volume)
        self._stack.setCurrentWidget(self.view)
        self.view.show_for(owner, volume)
        self.timeline.show_for(run, volume)

    def _can_align(self, volume: Volume) -> bool:
        """Return whether the map can be aligned. That would blend a local resolution with its zeros."""
        can_turn = self.mode.value not in (Gallery, Overlay, Difference)
        return can_turn and volume.role not in (VolumeRole.STACK, VolumeRole.LOCAL_RESOLUTION)

    def _can_filter(self, volume: Volume) -> bool:
        return self.mode.value is not Gallery and volume.role not in UNFILTERED

    def _filter(self, volume: Volume) -> Filter:
        """Return the filter with which the map is shown."""
        return self.map_view.filter if self._can_filter(volume) else Filter()

    def _prepare_filter(self) -> None:
        """Transform the shown map on a worker if it is downloaded, so that its first filter is as quick as the rest."""
        if not (subject := self._subject()) or not self._can_filter(subject[1]):
            return
        shown = self.view.shown_map(*subject)
        if all(volume.version is not None for _, volume in shown.sources):
            # A failure recurs when the map is drawn or filtered, and is reported there.
            self.workers.analysis.submit(
                id(self.filters), lambda: shown.load(*shown.sources).prepare_filter(), lambda _: None
            )

    def _fit_b_factor(self) -> None:
        """Find the map's B-factor on a worker, and sharpen by it unless the view has changed."""
        if not (subject := self._subject()):
            return
        (owner, volume), before = subject, self.map_view.filter
        sharpening = sharpening_of(self.model.context, owner.run, volume, before.low_pass)

        def arrived(found: Filter) -> None:
            now = self._subject()
            is_same = now and (now[0].run.location, now[1].name) == (owner.run.location, volume.name)
            if is_same and self.map_view.filter == before:
                self.map_view.set_filter(found)
                self.messages.show_status(f"The B-factor is {found.b_factor:g} Å², {sharpening.method}.")

        def start(keys: Sequence[MapKey]) -> None:
            self.messages.show_status("Finding the B-factor…")
            self.workers.analysis.submit(id(self), partial(sharpening.find, *keys), self.messages.or_report(arrived))

        self._when_whole(sharpening.sources, start)

    def _show_controls(self, volume: Volume) -> None:
        self.filters.setVisible(self._can_filter(volume))
        self.kind.setVisible(self.mode.value is not Gallery)
        self.aligned.setVisible(self._can_align(volume))
        is_local = volume.role == VolumeRole.LOCAL_RESOLUTION
        colours = {name: text for name, text in _COLOURS.items() if not (is_local and name == "grey")}
        self.colours.offer(colours, self.map_view.slice_options.colours, fallback="viridis")
        self.masks.show_for(None if self.mode.value is Gallery else volume)
        self.colours.setVisible(not volume.difference and self.mode.value not in (Overlay, Difference))

    def _lock_contrast(self) -> None:
        if self.map_view.slice_options.levels is None and self.mode.value is not Gallery:
            self.map_view.set_slice_options(levels=self.view.contrast.levels.levels)

    def _when_whole(self, keys: Sequence[MapKey], then: Callable[[Sequence[MapKey]], object]) -> None:
        """Download the maps that are missing, then pass them all to `then`, whatever is selected by then."""
        at = next((at for at, (_, volume) in enumerate(keys) if volume.version is None), None)
        if at is None:
            then(keys)
            return
        location, volume = keys[at]

        def arrived(whole: Volume | None) -> None:
            if whole:
                self._when_whole([*keys[:at], (location, whole), *keys[at + 1 :]], then)
            else:
                self.messages.report_error(f"{volume.file} was removed before it could be fetched. Choose another map.")

        self.messages.show_status(self.services.bridge.when_whole(location, volume, arrived))

    def ask_to_save(self) -> None:
        """Ask for a file name, and save the map that is shown."""
        if subject := self._subject():
            suffix = ".mrcs" if subject[1].stack else ".mrc"
            if self.map_view.surface.aligned and self._can_align(subject[1]):
                suffix = f"_aligned{suffix}"
            name = self.view.shown_map(*subject).name + self._filter(subject[1]).suffix
            ask_path(self, "Save map", name + suffix, "MRC map (*.mrc *.mrcs)", self.save_to)

    def save_to(self, path: Path) -> None:
        """Save the whole map that is shown, filtered and aligned as it is shown."""
        if not (subject := self._subject()):
            self.messages.report_error("The selected run has no map. Select one that has.")
            return
        shown, chosen = self.view.shown_map(*subject), self._filter(subject[1])
        aligned = self.map_view.surface.aligned and self._can_align(subject[1])

        def save(keys: Sequence[MapKey]) -> None:
            loaded = shown.load(*keys).filtered(chosen)
            with saving(path) as part:
                (loaded.moved(loaded.principal, "aligned") if aligned else loaded).save(part)

        self._when_whole(shown.sources, lambda keys: self.workers.save(path, partial(save, keys)))

    def open_in_chimerax(self) -> None:
        """Open the maps that are shown in ChimeraX, asking for the program if it is not found."""
        if not (subject := self._subject()):
            return
        shown, chosen, context = self.view.shown_map(*subject), self._filter(subject[1]), self.model.context
        specs = {card: spec for card in self.view.surfaces() if (spec := card.wanted_spec())}
        options = next((spec.arguments["options"] for spec in specs.values()), SurfaceOptions())
        needed = [key for card in specs for key in card.sources] or shown.sources

        def work(program: str, keys: Sequence[MapKey]) -> None:
            scenes = [load_scene(spec, _with_fetched(context, needed, keys))[0] for spec in specs.values()]
            scenes = scenes or [Scene(shown.load(*keys).filtered(chosen), labels=(shown.caption, ""))]
            chimerax.start(program, self.services.bridge.monitors.settings.cache, scenes, options)

        def opened(_: object) -> None:
            self.messages.show_status(f"Opened {shown.caption} in ChimeraX")

        def start(program: str | None) -> None:
            if program:
                self._when_whole(needed, lambda keys: self.workers.run_file_task(partial(work, program, keys), opened))
            else:
                chimerax.ask_where(self, "ChimeraX was not found.", start)

        start(chimerax.find())

    def charts(self) -> list[Chart]:
        return self.view.charts()

    def gather_charts(self, then: Callable[[list[Chart]], object]) -> None:
        if self.mode.value is Gallery and (subject := self._subject()):
            self._gather_gallery(*subject, then)
            return
        shown, context = self.charts(), self.model.context
        # Surfaces are drawn again, with more pixels than the screen has.
        surfaces = {catalogue.stored_key(spec): spec for spec in self.specs() if spec.kind == "surface"}

        def for_print(chart: Chart) -> Chart:
            with suppress(NotFetched):  # a newer version is on its way, so the picture on the screen is used
                return catalogue.build(surfaces[chart.key], context) if chart.key in surfaces else chart
            return chart

        self.workers.run_file_task(lambda: list(map(for_print, shown)), then)

    def _gather_gallery(self, owner: StyledRun, volume: Volume, then: Callable[[list[Chart]], object]) -> None:
        """Fetch every class and build the figure, since the window draws only the tiles in view."""
        (spec,), context = self.specs(), self.model.context

        def build(keys: Sequence[MapKey]) -> None:
            fetched = owner._replace(run=replace(owner.run, volumes=tuple(each for _, each in keys)))
            self.workers.run_file_task(lambda: [catalogue.build(spec, replace(context, selected=fetched))], then)

        wanted = gallery_volumes(owner.run, volume.name, self.map_view.step)
        self._when_whole([(owner.run.location, each) for each in wanted], build)

    def specs(self) -> list[ChartSpec]:
        return self.view.specs() if self._subject() else []
