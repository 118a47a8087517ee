"""Defines every action of the window, with its menu and shortcut."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtWidgets import QAction, QMenu, QMenuBar, QWidget

from expmonitor.gui.compare.compare_tab import ComparePanel
from expmonitor.gui.compare.parameters_tab import ParametersPanel
from expmonitor.gui.cryoem.classes_tab import ClassesPanel
from expmonitor.gui.cryoem.latent_tab import LatentPanel
from expmonitor.gui.cryoem.project_tab import ProjectPanel
from expmonitor.gui.curves.derived_dialog import DerivedDialog
from expmonitor.gui.curves.metrics_tab import MetricsPanel
from expmonitor.gui.curves.pattern_dialog import PatternDialog
from expmonitor.gui.curves.same_metric_dialog import SameMetricDialog
from expmonitor.gui.jobs.jobs_tab import JobsPanel
from expmonitor.gui.maps import chimerax
from expmonitor.gui.maps.density_tab import DensityPanel
from expmonitor.gui.maps.surface import SurfaceCard
from expmonitor.gui.media.media_tab import MediaPanel
from expmonitor.gui.panel import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.runs.parts import PartsDialog
from expmonitor.gui.runs.run_list import RunList
from expmonitor.gui.runs.run_text import ago
from expmonitor.gui.services import Services
from expmonitor.gui.shell.add_dialog import AddDialog
from expmonitor.gui.shell.help_dialogs import AboutDialog, KeysDialog
from expmonitor.gui.shell.launcher import add_launcher
from expmonitor.gui.shell.storage_dialog import OfflineDialog, StorageDialog
from expmonitor.gui.shell.tabs import PANELS, P, Tabs
from expmonitor.gui.shell.watch_list import WatchList
from expmonitor.gui.widgets import forms
from expmonitor.model.location import RunId, local_location
from expmonitor.model.run import Run
from expmonitor.model.system import shortcut
from expmonitor.monitor.exp_monitor import ExpMonitor
from expmonitor.runs.run_loader import RunStatus
from expmonitor.sync.hosts.host import Attempt
from expmonitor.workspace.recent import recent_locations
from expmonitor.workspace.workspace import separable_parts

_OPTION_SWITCHES = {
    "log_y": ("&Log y", "Ctrl+L"),
    "exponential": ("&Exponential smoothing", ""),
    "ignore_outliers": ("Ignore &outliers", "Ctrl+I"),
    "all_points": ("Show points abandoned by a &restart", ""),
}


@dataclass(frozen=True)
class WindowCommands:
    """Holds the callbacks through which the menus use the main window."""

    start_demo: Callable[[], object]
    open_workspace: Callable[[], object]
    save_workspace: Callable[[], object]
    save_workspace_as: Callable[[], object]
    focus_filter: Callable[[], object]
    choose_x: Callable[[], object]
    scale_smoothing: Callable[[float], object]
    edit_groups: Callable[[], object]
    edit_alerts: Callable[[], object]
    quit: Callable[[], object]


def _escaped(text: str) -> str:
    return text.replace("&", "&&").replace("\t", " ")


def _cards_in_view(panel: QWidget) -> list[Card | SurfaceCard]:
    """Return the panel's visible cards in reading order."""
    cards: list[Card | SurfaceCard] = [*panel.findChildren(Card), *panel.findChildren(SurfaceCard)]
    corners = {card: card.mapTo(panel, QPoint()) for card in cards if card.isVisible()}
    return sorted(corners, key=lambda card: (corners[card].y(), corners[card].x()))


def _fill_chart_menu(menu: QMenu, panel: QWidget) -> None:
    """Fill the menu with one submenu for each visible chart, which repeats that chart's own menu."""
    menu.clear()
    for stale in menu.findChildren(QMenu):
        stale.deleteLater()
    for card in _cards_in_view(panel):
        own = menu.addMenu(_escaped(card.title.text()) or "Untitled")
        for text, action in card.menu_actions().items():
            own.addAction(text, action)
    if menu.isEmpty():
        menu.addAction("This tab has no chart").setEnabled(False)


class Menus:
    """Fills the menu bar. The toolbar and the welcome page show some of the same `actions`."""

    def __init__(
        self,
        bar: QMenuBar,
        services: Services,
        watch_list: WatchList,
        tabs: Tabs,
        run_list: RunList,
        commands: WindowCommands,
    ) -> None:
        self._bar, self._watch_list, self._tabs, self._run_list = bar, watch_list, tabs, run_list
        self._model, self._bridge, self._workers = services.model, services.bridge, services.workers
        self._commands, self._map_view, self._messages = commands, services.map_view, services.messages
        self.actions: dict[str, QAction] = {}
        self._needs_panel: dict[str, type[Panel]] = {}  # by action
        self._file(bar.addMenu("&File"))
        self.runs = bar.addMenu("&Runs")
        self._runs(self.runs)
        self._jobs(bar.addMenu("&Jobs"))
        self._view(bar.addMenu("&View"))
        self.charts = bar.addMenu("&Charts")
        self.charts.aboutToShow.connect(lambda: _fill_chart_menu(self.charts, tabs.panel))
        self._help(bar.addMenu("&Help"))
        self._model.changed.connect(self._update)
        self._bridge.has_jobs_changed.connect(self._update)
        self._model.theme_changed.connect(lambda name: self.actions["dark"].setChecked(name == "dark"))
        run_list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        run_list.customContextMenuRequested.connect(lambda at: self.runs.popup(run_list.mapToGlobal(at)))

    def _add(self, menu: QMenu, name: str, text: str, keys: str, command: Callable[[], object]) -> None:
        action = self.actions[name] = menu.addAction(text)
        action.setShortcut(shortcut(keys))
        action.triggered.connect(lambda: command())

    def _add_switch(
        self, menu: QMenu, name: str, text: str, keys: str, command: Callable[[bool], object], on: bool = False
    ) -> None:
        self._add(menu, name, text, keys, lambda: command(self.actions[name].isChecked()))
        self.actions[name].setCheckable(True)
        self.actions[name].setChecked(on)

    def _add_for_panel(self, menu: QMenu, name: str, text: str, kind: type[P], command: Callable[[P], object]) -> None:
        self._add(menu, name, text, "", lambda: self._tabs.run_on(kind, command))
        self._needs_panel[name] = kind

    def _file(self, menu: QMenu) -> None:
        bar, commands = self._bar, self._commands
        add, for_tab = partial(self._add, menu), partial(self._add_for_panel, menu)
        monitors, workers = self._bridge.monitors, self._workers
        add("add", "&Add runs…", "Ctrl+N", lambda: AddDialog(bar, monitors, workers, self._watch_list.add).open())
        add("folder", "Open &folder…", "Ctrl+O", self._ask_for_folder)
        self.recent = menu.addMenu("Open &recent")
        menu.aboutToShow.connect(self._fill_recent)
        add("demo", "Try the &demo", "", commands.start_demo)
        menu.addSeparator()
        add("open", "Open &workspace…", "Ctrl+Shift+O", commands.open_workspace)
        add("save", "&Save workspace", "Ctrl+S", commands.save_workspace)
        add("save_as", "Save workspace as…", "Ctrl+Shift+S", commands.save_workspace_as)
        menu.addSeparator()
        add("export", "&Export…", "Ctrl+E", self._tabs.export)
        for_tab("table", "Save the comparison &table…", ComparePanel, lambda tab: tab.saver.ask_to_save())
        for_tab("paper", "Save the table for a &paper…", ProjectPanel, lambda tab: tab.saver.ask_to_save())
        for_tab("map", "Save &map…", DensityPanel, DensityPanel.ask_to_save)
        for_tab("chimerax", "Open in &ChimeraX", DensityPanel, DensityPanel.open_in_chimerax)
        add("locate", "Locate ChimeraX…", "", lambda: chimerax.ask_where(bar, "Where is ChimeraX?", lambda path: None))
        for_tab("class_numbers", "Save class numbers…", ClassesPanel, ClassesPanel.ask_to_save_numbers)
        for_tab("particles", "Save classes' particles…", ClassesPanel, ClassesPanel.ask_to_save_particles)
        for_tab("save_media", "Save the image or text…", MediaPanel, MediaPanel.ask_to_save)
        for_tab("copy_media", "Copy the image or text", MediaPanel, MediaPanel.copy)
        for_tab("copy_parameters", "Copy the parameters", ParametersPanel, ParametersPanel.copy)
        menu.addSeparator()
        add("storage", "St&orage…", "", lambda: StorageDialog(bar, self._bridge, workers, self._model).open())
        add("quit", "&Quit", "Ctrl+Q", commands.quit)

    def _runs(self, menu: QMenu) -> None:
        bar, model, monitors, picked = self._bar, self._model, self._bridge.monitors, self._run_list.picked
        add, add_switch = partial(self._add, menu), partial(self._add_switch, menu)

        def listed() -> list[str]:
            return [each.run.location for each in model.context.listed]

        def set_live(on: bool) -> None:
            monitors.configure(monitors.schedule.interval, not on)

        def set_notices(on: bool) -> None:
            model.set_preference("notices", "on" if on else "off")

        add("edit", "&Name, colour, tags and note…", "F2", lambda: forms.edit_run(bar, model, picked()))
        self._assembly(menu.addMenu("Spli&t and merge"))
        add("only", "Tick &only these", "Ctrl+T", lambda: model.tick_only(each.run.location for each in picked()))
        add("all", "Tick &all", "Ctrl+Shift+A", lambda: model.tick(listed(), True))
        add("none", "&Untick all", "", lambda: model.tick(listed(), False))
        add("copy_location", "Cop&y location", "Ctrl+Shift+C", self._run_list.copy_locations)
        add("show_log", "Show lo&g", "", self._run_list.show_log)
        add("fold_folders", "Collapse all folders", "", self._run_list.fold_all)
        add("unfold_folders", "Expand all folders", "", self._run_list.unfold_all)
        add("filter", "&Filter", "Ctrl+F", self._commands.focus_filter)
        add("pattern", "&Printed metrics…", "", lambda: PatternDialog(bar, model, monitors, self._workers).open())
        add("derived", "Derived &metrics…", "", lambda: DerivedDialog(bar, model, self._workers).open())
        menu.addSeparator()
        add("offline", "&Make available offline…", "", self._make_available_offline)
        self.attempts, self.places = menu.addMenu("Open an &earlier attempt"), menu.addMenu("&Stop watching")
        menu.aboutToShow.connect(self._fill_submenus)
        menu.addSeparator()
        add("refresh", "&Refresh", "F5", monitors.refresh)
        add_switch("live", "&Live", "", set_live, not monitors.schedule.offline)
        self.actions["live"].setToolTip("Turn this off to work offline, with no network access")
        add("interval", "Polling &interval…", "", lambda: forms.edit_interval(bar, model, monitors))
        add("cancel", "&Cancel downloads", "", monitors.cancel_transfers)
        add_switch("notices", "&Desktop notifications", "", set_notices, True)
        add("alerts", "Alerts…", "", self._commands.edit_alerts)

    def _assembly(self, menu: QMenu) -> None:
        model, add = self._model, partial(self._add, menu)

        def picked() -> list[Run]:
            return [each.run for each in self._run_list.picked()]

        def split() -> None:
            if run := model.context.selected_run:
                model.split_off(run, separable_parts(run))

        def update() -> None:
            run = model.context.selected_run
            self.actions["parts"].setEnabled(bool(run and run.parts))
            self.actions["split"].setEnabled(bool(run and separable_parts(run)[1:]))
            self.actions["merge"].setEnabled(len(picked()) > 1 and len({run.id.place.machine for run in picked()}) == 1)
            self.actions["automatic"].setEnabled(any(map(model.is_corrected, picked())))
            self.actions["undo_correction"].setEnabled(model.can_undo_correction)

        add("parts", "Show the run's &parts…", "", lambda: PartsDialog(self._bar, model).open())
        add("split", "&Split the run into its parts", "", split)
        add("merge", "&Merge the highlighted runs", "", lambda: model.merge([run.location for run in picked()]))
        add("automatic", "Assemble &automatically", "", lambda: model.assemble_automatically(picked()))
        add("undo_correction", "&Undo the last split or merge", "", model.undo_correction)
        menu.aboutToShow.connect(update)

    def _jobs(self, menu: QMenu) -> None:
        monitors, add = self._bridge.monitors, partial(self._add_for_panel, menu)

        def use_scheduler(on: bool) -> None:
            self._model.set_preference("scheduler", "on" if on else "off")
            monitors.use_scheduler(on)

        add("job_run", "&Go to the job's run", JobsPanel, JobsPanel.go_to_run)
        add("link", "&Link the job to a run…", JobsPanel, JobsPanel.ask_for_run)
        add("unlink", "&Unlink the job", JobsPanel, JobsPanel.unlink)
        add("link_automatically", "Link the job &automatically", JobsPanel, JobsPanel.link_automatically)
        menu.addSeparator()
        self._add_switch(menu, "scheduler", "Ask the &scheduler", "", use_scheduler, monitors.settings.scheduler)

    def _view(self, menu: QMenu) -> None:
        model, add, add_switch = self._model, partial(self._add, menu), partial(self._add_switch, menu)
        for_tab = partial(self._add_for_panel, menu)

        def set_option(name: str, on: bool) -> None:
            model.set_options(**{name: on})

        def shrink() -> None:
            self._tabs.enlarge(None)
            self._map_view.enlarge_surface(False)

        def enlarge_surface(tab: DensityPanel) -> None:
            tab.map_view.enlarge_surface(not tab.map_view.is_surface_enlarged)

        for kind in PANELS:
            add(kind.title, kind.title, "", partial(self._tabs.show_panel, kind))
            self._needs_panel[kind.title] = kind
        for_tab("lineage", "Show or hide a job's li&neage", ProjectPanel, lambda tab: tab.alone.click())
        for_tab("fold", "Collapse or expand all metrics", MetricsPanel, MetricsPanel.fold_or_unfold_all)
        for_tab("newest_media", "Show the newest media", MediaPanel, MediaPanel.show_newest)
        for_tab("play_latent", "Play or pause the latent space", LatentPanel, LatentPanel.play_or_pause)
        for_tab("clusters", "Go to the clusters", LatentPanel, LatentPanel.go_to_clusters)
        for_tab("mask", "Outline a mas&k…", DensityPanel, lambda tab: tab.masks.ask())
        for_parameters = partial(self._add_for_panel, menu.addMenu("Parameters and brushes"), kind=ParametersPanel)
        for_parameters("beside", "Show or hide the ticked runs' values", command=lambda tab: tab.beside.click())
        for_parameters("differing", "Show or hide equal parameters", command=lambda tab: tab.differing.click())
        for_parameters("as_written", "Switch between file order and topics", command=lambda tab: tab.as_written.click())
        for_parameters("parallel_axes", "Choose the axes…", command=lambda tab: tab.plot.ask_for_axes())
        for_parameters("undo_brush", "Undo the last brush", command=lambda tab: tab.plot.undo_brush())
        for_parameters("clear_brushes", "Clear the brushes", command=lambda tab: tab.plot.clear_brushes())
        menu.addSeparator()
        for name, (text, keys) in _OPTION_SWITCHES.items():
            add_switch(name, text, keys, partial(set_option, name))
        add("smoother", "Smooth &more", "Ctrl+]", lambda: self._commands.scale_smoothing(2))
        add("rougher", "Smooth le&ss", "Ctrl+[", lambda: self._commands.scale_smoothing(0.5))
        add("x", "Choose the &x axis…", "", self._commands.choose_x)
        add("groups", "&Groups…", "Ctrl+G", self._commands.edit_groups)
        add("same_metric", "Merge or s&plit metrics…", "", lambda: SameMetricDialog(self._bar, model).open())
        add("reset", "Reset &zoom", "Ctrl+0", model.reset_zoom)
        add("shrink", "&Back from an enlarged chart", "Esc", shrink)
        for_tab("enlarge_surface", "Enlarge or shrink the s&urface", DensityPanel, enlarge_surface)
        for_tab("reset_surface", "Reset the sur&face", DensityPanel, lambda tab: tab.map_view.reset_surface())
        menu.addSeparator()
        add_switch("dark", "&Dark theme", "Ctrl+D", lambda on: model.set_theme("dark" if on else "light"))

    def _help(self, menu: QMenu) -> None:
        self._add(menu, "keys", "&Keys and mouse", "F1", lambda: KeysDialog(self._bar, self.actions.values()).open())
        self._add(menu, "about", "&Version and log file", "", lambda: AboutDialog(self._bar).open())
        add_in_background = partial(self._workers.run_file_task, add_launcher, self._messages.show_status)
        self._add(menu, "launcher", "Add a desktop &launcher", "", add_in_background)

    def _fill_recent(self) -> None:
        self.recent.clear()
        for text in recent_locations(self._bridge.monitors.settings.cache):
            self.recent.addAction(_escaped(text), lambda at=text: self._watch_list.add(self._watch_list.parsed([at])))
        self.recent.setEnabled(not self.recent.isEmpty())

    def _ask_for_folder(self) -> None:
        def add(path: Path) -> None:
            self._watch_list.add([local_location(path)])

        forms.ask_path(self._bar, "Open a run, or a folder of runs", None, "", add)

    def _make_available_offline(self) -> None:
        OfflineDialog(self._bar, self._bridge, self._workers, self._picked(with_ticked=True)).open()

    def _picked(self, with_ticked: bool) -> list[RunStatus]:
        """Return the highlighted runs. With `with_ticked`, add the ticked runs unless several are highlighted."""
        runs, statuses = self._run_list.picked(), self._bridge.statuses
        if with_ticked and len(runs) < 2:
            runs += self._model.context.ticked
        return [statuses[each.run.location] for each in runs if each.run.location in statuses]

    def _fill_submenus(self) -> None:
        self.places.clear()
        for location in self._bridge.locations:
            self.places.addAction(_escaped(str(location)), partial(self._watch_list.remove, location))
        self.places.setEnabled(bool(self._bridge.hosts))
        self.attempts.clear()
        self.attempts.setEnabled(False)
        for status in self._picked(with_ticked=False)[:1]:
            if status.source:
                monitor = self._bridge.monitors.monitor(status)
                self._workers.when_done(monitor.attempts(), partial(self._offer_attempts, monitor))

    def _offer_attempts(self, monitor: ExpMonitor, attempts: list[Attempt]) -> None:
        self.attempts.clear()
        self.attempts.setEnabled(bool(attempts))
        for attempt in attempts:
            show = partial(self._open_attempt, monitor, attempt.number)
            name = self._model.annotations(str(RunId(monitor.run.id.place, attempt=attempt.number))).name
            title = f"Attempt {attempt.number}" + (f" ({_escaped(name)})" if name else "")
            self.attempts.addAction(f"{title}, last written {ago(attempt.last_written)}", show)

    def _open_attempt(self, monitor: ExpMonitor, number: int) -> None:
        self._workers.when_done(monitor.open_attempt(number), lambda _: None)

    def _update(self) -> None:
        self.actions["show_log"].setEnabled(bool((run := self._model.context.selected_run) and run.logs))
        for name in _OPTION_SWITCHES:
            self.actions[name].setChecked(getattr(self._model.context.options, name))
        shown = [kind for kind in PANELS if self._tabs.offers(kind)]
        for name, kind in self._needs_panel.items():
            self.actions[name].setEnabled(kind in shown)
        for kind in PANELS:
            self.actions[kind.title].setShortcut(f"Ctrl+{shown.index(kind) + 1}" if kind in shown[:9] else "")
