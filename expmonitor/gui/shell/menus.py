"""Defines the window's actions, and shows those that apply. A tab declares its own in `Panel.commands`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtWidgets import QAction, QMenu, QMenuBar, QWidget

from expmonitor.gui.curves.derived_dialog import DerivedDialog
from expmonitor.gui.curves.pattern_dialog import PatternDialog
from expmonitor.gui.curves.same_metric_dialog import SameMetricDialog
from expmonitor.gui.export.report_saving import ask_to_save_report
from expmonitor.gui.maps.surface import SurfaceCard
from expmonitor.gui.panel import Control, Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.runs.parts import PartsDialog
from expmonitor.gui.runs.run_list import RunList
from expmonitor.gui.runs.run_text import ago
from expmonitor.gui.services import Services
from expmonitor.gui.shell.add_dialog import AddDialog
from expmonitor.gui.shell.help_dialogs import AboutDialog, ActionsDialog, KeysDialog
from expmonitor.gui.shell.launcher import add_launcher
from expmonitor.gui.shell.manual import ManualDialog
from expmonitor.gui.shell.storage_dialog import OfflineDialog, StorageDialog
from expmonitor.gui.shell.tabs import PANELS, Tabs
from expmonitor.gui.shell.watch_list import WatchList
from expmonitor.gui.widgets import forms
from expmonitor.gui.widgets.builders import single_shot_timer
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
    cards: list[Card | SurfaceCard] = [*Card.shown_in(panel), *SurfaceCard.shown_in(panel)]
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


def _reachable(menu: QMenu | QMenuBar, path: str = "") -> Iterator[tuple[str, QAction]]:
    """Yield each visible action of the menu and its submenus, with the path to it."""
    for action in menu.actions():
        if action.isVisible() and (submenu := action.menu()):
            submenu.aboutToShow.emit()
            yield from _reachable(submenu, f"{path} ▸ {action.iconText()}" if path else action.iconText())
        elif action.isVisible() and not action.isSeparator():
            yield path, action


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
        self._services = services
        self._model, self._bridge, self._workers = services.model, services.bridge, services.workers
        self._commands, self._map_view, self._messages = commands, services.map_view, services.messages
        self.actions: dict[str, QAction] = {}
        self._conditions: dict[str, Callable[[], object]] = {}  # whether each action applies now
        self._controls: tuple[Control, ...] = ()
        self._file(bar.addMenu("&File"))
        self.runs = bar.addMenu("&Runs")
        self._runs(self.runs)
        self._jobs(bar.addMenu("&Jobs"))
        view, self.charts = bar.addMenu("&View"), bar.addMenu("&Charts")
        self._view(view)
        self.charts.aboutToShow.connect(lambda: _fill_chart_menu(self.charts, tabs.panel))
        self._help(bar.addMenu("&Help"))
        for changed in (self._model.changed, self._bridge.has_jobs_changed, tabs.currentChanged):
            changed.connect(self._update)
        tabs.pages.currentChanged.connect(self._update)
        soon = single_shot_timer(bar, 0, self._update)  # one update for the many cards of a page
        for changed in (
            self._messages.charts_changed,
            self._map_view.changed,
            run_list.selectionModel().selectionChanged,
        ):
            changed.connect(lambda: soon.start())
        for menu in bar.findChildren(QMenu):
            menu.aboutToShow.connect(self._update)
        self._model.theme_changed.connect(lambda name: self.actions["dark"].setChecked(name == "dark"))
        run_list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        run_list.customContextMenuRequested.connect(lambda at: self.runs.popup(run_list.mapToGlobal(at)))

    def _add(
        self,
        menu: QMenu,
        name: str,
        text: str,
        keys: str,
        command: Callable[[], object],
        when: Callable[[], object] | None = None,
    ) -> None:
        """Add an action, which is hidden unless `when` returns a true value."""
        action = self.actions[name] = menu.addAction(text)
        action.setShortcut(shortcut(keys))
        action.triggered.connect(lambda: command())
        if when:
            self._conditions[name] = when

    def _add_switch(
        self, menu: QMenu, name: str, text: str, keys: str, command: Callable[[bool], object], on: bool = False
    ) -> None:
        self._add(menu, name, text, keys, lambda: command(self.actions[name].isChecked()))
        self.actions[name].setCheckable(True)
        self.actions[name].setChecked(on)

    def _add_tab_commands(self, menu: QMenu, title: str) -> None:
        for kind in PANELS:
            for command in (each for each in kind.commands if each.menu == title):
                run = partial(self._tabs.run_on, kind, command.run)
                self._add(menu, command.name, command.text, "", run, partial(self._is_in_view, kind))
        menu.addSeparator()

    def _is_in_view(self, kind: type[Panel]) -> bool:
        return isinstance(self._tabs.panel, kind)

    def _has_runs(self) -> bool:
        return bool(self._model.runs)

    def _file(self, menu: QMenu) -> None:
        bar, commands = self._bar, self._commands
        add = partial(self._add, menu)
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
        add("export", "&Export…", "Ctrl+E", self._tabs.export, self._has_runs)
        add("report", "Sa&ve a report…", "", partial(ask_to_save_report, bar, self._services), self._has_runs)
        self._add_tab_commands(menu, "File")
        add("storage", "St&orage…", "", lambda: StorageDialog(bar, self._bridge, workers, self._model).open())
        add("quit", "&Quit", "Ctrl+Q", commands.quit)

    def _runs(self, menu: QMenu) -> None:
        bar, model, monitors, picked = self._bar, self._model, self._bridge.monitors, self._run_list.picked
        add, add_switch = partial(self._add, menu), partial(self._add_switch, menu)
        workers, has_runs = self._workers, self._has_runs

        def listed() -> list[str]:
            return [each.run.location for each in model.context.listed]

        def set_live(on: bool) -> None:
            monitors.configure(monitors.schedule.interval, not on)

        def set_notices(on: bool) -> None:
            model.set_preference("notices", "on" if on else "off")

        def has_log() -> bool:
            return bool((run := model.context.selected_run) and run.logs)

        add("edit", "&Name, colour, tags and note…", "F2", lambda: forms.edit_run(bar, model, picked()), picked)
        add("show_log", "Show lo&g", "", self._run_list.show_log, has_log)
        add("copy_location", "Cop&y location", "Ctrl+Shift+C", self._run_list.copy_locations, picked)
        self._assembly(menu.addMenu("Spli&t and merge"))
        menu.addSeparator()
        add("only", "Tick &only these", "Ctrl+T", lambda: model.tick_only(e.run.location for e in picked()), picked)
        add("all", "Tick &all", "Ctrl+Shift+A", lambda: model.tick(listed(), True), has_runs)
        add("none", "&Untick all", "", lambda: model.tick(listed(), False), has_runs)
        menu.addSeparator()
        add("filter", "&Filter", "Ctrl+F", self._commands.focus_filter, has_runs)
        add("fold_folders", "Collapse all folders", "", self._run_list.fold_all, has_runs)
        add("unfold_folders", "Expand all folders", "", self._run_list.unfold_all, has_runs)
        menu.addSeparator()
        add("pattern", "&Printed metrics…", "", lambda: PatternDialog(bar, model, monitors, workers).open(), has_runs)
        add("derived", "Derived &metrics…", "", lambda: DerivedDialog(bar, model, workers).open(), has_runs)
        menu.addSeparator()
        add("refresh", "&Refresh", "F5", monitors.refresh)
        add_switch("live", "&Live", "", set_live, not monitors.schedule.offline)
        self.actions["live"].setToolTip("Turn this off to work offline, with no network access")
        add("interval", "Polling &interval…", "", lambda: forms.edit_interval(bar, model, monitors))
        add("cancel", "&Cancel downloads", "", monitors.cancel_transfers)
        menu.addSeparator()
        add_switch("notices", "&Desktop notifications", "", set_notices, True)
        add("alerts", "Alerts…", "", self._commands.edit_alerts)
        menu.addSeparator()
        add("offline", "&Make available offline…", "", self._make_available_offline, has_runs)
        self.places, self.attempts = menu.addMenu("&Stop watching"), menu.addMenu("Open an &earlier attempt")
        menu.aboutToShow.connect(self._fill_submenus)

    def _assembly(self, menu: QMenu) -> None:
        model, add = self._model, partial(self._add, menu)

        def picked() -> list[Run]:
            return [each.run for each in self._run_list.picked()]

        def split() -> None:
            if run := model.context.selected_run:
                model.split_off(run, separable_parts(run))

        def has_parts() -> bool:
            return bool((run := model.context.selected_run) and run.parts)

        def can_split() -> bool:
            return bool((run := model.context.selected_run) and separable_parts(run)[1:])

        def merge() -> None:
            model.merge([run.location for run in picked()])

        def can_merge() -> bool:
            return len(runs := picked()) > 1 and len({run.id.place.machine for run in runs}) == 1

        def is_corrected() -> bool:
            return model.is_corrected(picked())

        add("parts", "Show the run's &parts…", "", lambda: PartsDialog(self._bar, model).open(), has_parts)
        add("split", "&Split the run into its parts", "", split, can_split)
        add("merge", "&Merge the highlighted runs", "", merge, can_merge)
        add("automatic", "Assemble &automatically", "", lambda: model.assemble_automatically(picked()), is_corrected)
        undo = model.undo_correction
        add("undo_correction", "&Undo the last split or merge", "", undo, lambda: model.can_undo_correction)
        self._assembly_menu = menu

    def _jobs(self, menu: QMenu) -> None:
        monitors = self._bridge.monitors

        def use_scheduler(on: bool) -> None:
            self._model.set_preference("scheduler", "on" if on else "off")
            monitors.use_scheduler(on)

        self._add_tab_commands(menu, "Jobs")
        self._add_switch(menu, "scheduler", "Ask the &scheduler", "", use_scheduler, monitors.settings.scheduler)

    def _view(self, menu: QMenu) -> None:
        model, add, add_switch = self._model, partial(self._add, menu), partial(self._add_switch, menu)
        tabs, commands = self._tabs, self._commands

        def set_option(name: str, on: bool) -> None:
            model.set_options(**{name: on})

        def shrink() -> None:
            self._tabs.enlarge(None)
            self._map_view.enlarge_surface(False)

        def is_enlarged() -> bool:
            return tabs.currentWidget() is not tabs.pages or self._map_view.is_surface_enlarged

        def has_curves() -> bool:
            return Control.CURVES in self._controls

        def has_groups() -> bool:
            return Control.GROUP in self._controls

        add("actions", "Find an &action…", "Ctrl+Shift+P", lambda: ActionsDialog(self._bar, self._offered()).open())
        go_to = menu.addMenu("Go to &tab")
        for kind in PANELS:
            self._add(go_to, kind.title, kind.title, "", partial(tabs.show_panel, kind), partial(tabs.offers, kind))
        menu.addSeparator()
        self._add_tab_commands(menu, "View")
        add("x", "Choose the &x axis…", "", commands.choose_x, has_curves)
        add("smoother", "Smooth &more", "Ctrl+]", lambda: commands.scale_smoothing(2), has_curves)
        add("rougher", "Smooth le&ss", "Ctrl+[", lambda: commands.scale_smoothing(0.5), has_curves)
        for name, (text, keys) in _OPTION_SWITCHES.items():
            add_switch(name, text, keys, partial(set_option, name))
            self._conditions[name] = has_groups if name == "log_y" else has_curves  # Compare has a log axis too
        menu.addSeparator()
        add("groups", "&Groups…", "Ctrl+G", commands.edit_groups, has_groups)
        add(
            "same_metric", "Merge or s&plit metrics…", "", lambda: SameMetricDialog(self._bar, model).open(), has_groups
        )
        menu.addSeparator()
        add("reset", "Reset &zoom", "Ctrl+0", model.reset_zoom, self.charts.menuAction().isVisible)
        add("shrink", "&Back from an enlarged chart", "Esc", shrink, is_enlarged)
        add_switch("dark", "&Dark theme", "Ctrl+D", lambda on: model.set_theme("dark" if on else "light"))

    def _help(self, menu: QMenu) -> None:
        self._add(menu, "manual", "&Manual", "", lambda: ManualDialog(self._bar).show())
        self._add(menu, "keys", "&Keys and mouse", "F1", lambda: KeysDialog(self._bar, self.actions.values()).open())
        self._add(menu, "about", "&Version and log file", "", lambda: AboutDialog(self._bar).open())
        add_in_background = partial(self._workers.run_file_task, add_launcher, self._messages.show_status)
        self._add(menu, "launcher", "Add a desktop &launcher", "", add_in_background)

    def _fill_recent(self) -> None:
        self.recent.clear()
        for text in recent_locations(self._bridge.monitors.settings.cache):
            self.recent.addAction(_escaped(text), lambda at=text: self._watch_list.add(self._watch_list.parsed([at])))
        self.recent.menuAction().setVisible(not self.recent.isEmpty())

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
        self.places.menuAction().setVisible(bool(self._bridge.hosts))
        self.attempts.clear()
        self.attempts.menuAction().setVisible(False)
        for status in self._picked(with_ticked=False)[:1]:
            if status.source:
                monitor = self._bridge.monitors.monitor(status)
                self._workers.when_done(monitor.attempts(), partial(self._offer_attempts, monitor))

    def _offer_attempts(self, monitor: ExpMonitor, attempts: list[Attempt]) -> None:
        self.attempts.clear()
        self.attempts.menuAction().setVisible(bool(attempts))
        for attempt in attempts:
            show = partial(self._open_attempt, monitor, attempt.number)
            name = self._model.annotations(str(RunId(monitor.run.id.place, attempt=attempt.number))).name
            title = f"Attempt {attempt.number}" + (f" ({_escaped(name)})" if name else "")
            self.attempts.addAction(f"{title}, last written {ago(attempt.last_written)}", show)

    def _open_attempt(self, monitor: ExpMonitor, number: int) -> None:
        self._workers.when_done(monitor.open_attempt(number), lambda _: None)

    def _offered(self) -> list[tuple[str, QAction]]:
        """Return where each action is that applies now, including the commands of the tabs that are not in view."""
        others = [kind for kind in PANELS if self._tabs.offers(kind) and not self._is_in_view(kind)]
        commands = [(f"{kind.title} tab", self.actions[each.name]) for kind in others for each in kind.commands]
        return [*_reachable(self._bar), *commands]

    def _update(self) -> None:
        """Show the actions that apply to the current view, and hide the others."""
        panel = self._tabs.panel
        self._controls = panel.controls
        self.charts.menuAction().setVisible(bool(_cards_in_view(panel)))
        for name, applies in self._conditions.items():
            self.actions[name].setVisible(bool(applies()))
        for name in _OPTION_SWITCHES:
            self.actions[name].setChecked(getattr(self._model.context.options, name))
        shown = [kind for kind in PANELS if self.actions[kind.title].isVisible()]
        for kind in PANELS:
            self.actions[kind.title].setShortcut(f"Ctrl+{shown.index(kind) + 1}" if kind in shown[:9] else "")
        self._assembly_menu.menuAction().setVisible(not self._assembly_menu.isEmpty())
