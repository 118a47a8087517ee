"""Defines the main window, which shows the run list beside the tabs."""

import sys
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PyQt5.QtCore import QByteArray, QSize, Qt
from PyQt5.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PyQt5.QtWidgets import QMainWindow, QSplitter, QStackedWidget, QWidget

from expmonitor.analysis.micrograph_limits import limits_key
from expmonitor.charts.catalogue import stored_key
from expmonitor.charts.context import ALL_HOSTS
from expmonitor.demo.host import LIVE, PROJECT
from expmonitor.gui.curves.derived_runs import DerivedRuns
from expmonitor.gui.maps.view_model import MapViewModel
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.runs.run_list import RunList
from expmonitor.gui.runs.run_tree import branch_key
from expmonitor.gui.services import Services
from expmonitor.gui.shell.alerts_dialog import AlertsDialog
from expmonitor.gui.shell.demo_strip import DemoStrip, open_demo_window
from expmonitor.gui.shell.menus import Menus, WindowCommands
from expmonitor.gui.shell.status_widgets import Banner, DesktopNotifier, OfflineStrip, RunHeading, StatusBar
from expmonitor.gui.shell.tabs import PANELS, Tabs
from expmonitor.gui.shell.toolbar import Toolbar
from expmonitor.gui.shell.watch_list import WatchList
from expmonitor.gui.start import StartOptions
from expmonitor.gui.widgets.builders import (
    button,
    column,
    container,
    label,
    row,
    search_box,
    show_text,
    single_shot_timer,
)
from expmonitor.gui.widgets.forms import ask_login, ask_path, edit_groups
from expmonitor.gui.widgets.messages import Messages
from expmonitor.gui.widgets.theme import apply_theme, system_theme
from expmonitor.gui.widgets.workers import Workers
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import resource
from expmonitor.model.location import Corrections, Location, parse_location
from expmonitor.model.run import Run
from expmonitor.monitor.alert_delivery import AlertSettings, load_settings
from expmonitor.monitor.host_driver import INTERVAL, Schedule
from expmonitor.monitor.notifications import Notification
from expmonitor.workspace.annotations import Annotations, current_location
from expmonitor.workspace.store import WorkspaceStore
from expmonitor.workspace.workspace import Workspace, separable_parts

_WORKSPACES = "expmonitor workspace (*.json)"
_AUTOSAVE_MS = 2000
_FIRST_SIZE = QSize(1500, 940)
_FRAME = QSize(16, 64)  # room for the title bar and borders, whose size is unknown until the window is shown


def _keep_scheduler_off(opened: Workspace, preference: str) -> None:
    """Keep the scheduler off if the user turned it off: someone else's workspace must not start commands."""
    if preference == "off":
        opened.window["scheduler"] = preference


def _first_workspace(store: WorkspaceStore, start: StartOptions) -> tuple[Workspace, str]:
    """Return the workspace that the window opens with, and any problem with loading it."""
    workspace, problem = store.last()
    if start.workspace:
        last, workspace = workspace, store.load(start.workspace)
        _keep_scheduler_off(workspace, last.window.get("scheduler", ""))
        problem = problem or workspace.problem
    elif start.locations:  # the previous runs stay listed, but are unticked
        workspace.selected, workspace.zoom, workspace.where = "", None, ""
        for location in workspace.runs:
            workspace.annotate(location, ticked=False)
    # A workspace without a scope was saved by a release that had no summary, and opens on what it showed.
    is_kept = start.workspace or (workspace.locations and not start.locations and "scope" not in workspace.window)
    if not is_kept:
        workspace.window |= {"scope": ALL_HOSTS, "tab": ""}
    workspace.where = start.where or workspace.where
    workspace.pattern = start.settings.pattern or workspace.pattern
    workspace.window.setdefault("theme", system_theme())
    return workspace, problem


class Window(QMainWindow):
    """Creates the model, the bridge and the workers, connects the widgets to them, and saves the workspace."""

    def __init__(self, start: StartOptions) -> None:
        super().__init__()
        self._store, self._file = WorkspaceStore(start.settings.cache), start.workspace
        self._closed = False
        self._last_sent: Workspace | None = None  # the last copy that was sent to the store
        workspace, problem = _first_workspace(self._store, start)
        self.messages = Messages(self)
        self.workers, self.map_view = Workers(self.messages, self), MapViewModel(self)
        self.model = WorkspaceModel(workspace, DerivedRuns(self.workers.derived, self.messages, self), self)
        interval = start.interval or workspace.interval or INTERVAL
        self.bridge = MonitorBridge(
            start.settings, Schedule(interval, start.offline), self.messages, self.model.annotations, self
        )
        self.model.arrivals.came_with_project = self._came_with_project
        self.model.arrivals.changed = self._last_write
        self.watch_list = WatchList(self.model, self.bridge, self.messages, self.workers)
        self.model.theme_changed.connect(apply_theme)  # before any widget's own slot, which reads the theme
        apply_theme(self.model.preference("theme"))
        self.banner = Banner(self.model, self.bridge, self.messages)
        self.demo = DemoStrip(self.bridge, self.messages)
        self._start_alerts(start)
        self._obey_scheduler_preference(workspace)
        self.watch_list.open(workspace, start.locations)  # now, so that the runs load while the widgets are built
        self._build()
        self._connect()
        self._show_workspace()
        self.restoreGeometry(QByteArray.fromHex(self.model.preference("geometry").encode()))
        self.splitter.restoreState(QByteArray.fromHex(self.model.preference("splitter").encode()))
        self.menus.actions["notices"].setChecked(start.notices and self.model.preference("notices") != "off")
        self.run_list.setFocus()
        if problem:
            self.messages.report_error(problem)
        if start.demo:
            self.demo.became_ready.connect(self._watch_demo)
            self.demo.start()

    @property
    def idle(self) -> bool:
        """Return whether everything that was requested has been drawn."""
        return self.model.idle and self.workers.idle

    def _build(self) -> None:
        model = self.model
        services = Services(model, self.map_view, self.bridge, self.workers, self.messages)
        self.setWindowIcon(QIcon(str(resource("expmonitor.svg"))))
        self.setAcceptDrops(True)
        self.resize(_FIRST_SIZE.boundedTo(self.screen().availableSize() - _FRAME))
        self.run_list = RunList(model, self.bridge)
        self.filter = search_box("Filter: name, path, lr<0.01", model.set_filter)
        self.filter_problem = label(name="error", wrap=True)
        self.filter_problem.hide()
        sidebar = column(column(self.filter, self.filter_problem, margin=8), (self.run_list, 1), spacing=0)
        self.heading, self.tabs = RunHeading(model, self.bridge), Tabs(services)
        self.tabs.pages.currentChanged.connect(lambda index: self.heading.show_tab(PANELS[index].title))
        self.heading.show_tab(PANELS[self.tabs.pages.currentIndex()].title)
        self.splitter = QSplitter()
        self.splitter.setHandleWidth(2)
        self.splitter.addWidget(container(sidebar, "sidebar"))
        self.splitter.addWidget(container(column(self.heading, (self.tabs, 1), spacing=0)))
        self.splitter.setStretchFactor(1, 1)
        self.splitter.setSizes([255, 1000])
        self.menus = Menus(self.menuBar(), services, self.watch_list, self.tabs, self.run_list, self._commands())
        self.pages = QStackedWidget()
        self.pages.addWidget(self._welcome())
        self.pages.addWidget(self.splitter)
        self.offline_strip = OfflineStrip(self.bridge, self.menus.actions["live"])
        self.setCentralWidget(container(column(self.offline_strip, self.demo, self.banner, (self.pages, 1), spacing=0)))
        self.toolbar = Toolbar(model, self.workers.tables, self.messages, self.menus.actions)
        self.addToolBar(self.toolbar)
        self.status = StatusBar(model, self.bridge, self.messages)
        self.setStatusBar(self.status)

    def _commands(self) -> WindowCommands:
        return WindowCommands(
            start_demo=partial(open_demo_window, self.messages),
            open_workspace=lambda: ask_path(self, "Open workspace", None, _WORKSPACES, self.open_workspace),
            save_workspace=self._save,
            save_workspace_as=self._save_as,
            focus_filter=self.filter.setFocus,
            choose_x=lambda: self.toolbar.across.showPopup(),
            scale_smoothing=lambda factor: self.toolbar.scale_smoothing(factor),
            edit_groups=lambda: edit_groups(self, self.model, self.toolbar.settings),
            edit_alerts=lambda: AlertsDialog(
                self, self.workers, self.menus.actions["notices"], self._use_alerts
            ).open(),
            quit=self.close,
        )

    def _connect(self) -> None:
        self._notifier = DesktopNotifier(self, self.workers, self.messages)
        self.messages.login_requested.connect(lambda *question: ask_login(self, *question))
        self.model.selection_changed.connect(self.map_view.reset)
        self.model.changed.connect(self._update)
        self.model.show_run_requested.connect(self._show_run)
        self.model.reveal_requested.connect(self._reveal)
        self.bridge.polled.connect(self._keep_first_job_selected)
        self._autosave_timer = single_shot_timer(self, _AUTOSAVE_MS, self._autosave)
        self.model.edited.connect(self._autosave_timer.start)

    def _welcome(self) -> QWidget:
        icon, title = label(), label("Watch your experiments, wherever they run", "title")
        icon.setPixmap(self.windowIcon().pixmap(72, 72))
        title.setStyleSheet("font-size: 15pt")
        offers = {"Open a folder…": "folder", "Connect to a host…": "add", "Try the demo": "demo"}
        buttons = [button(text, self.menus.actions[name].trigger) for text, name in offers.items()]
        for each in buttons:
            each.setMinimumSize(170, 38)
        hint = "Any host that you can reach with ssh works. You can also drop folders here."
        lines = [icon], [title], [hint], buttons
        return container(column(None, *(row(None, *line, None, spacing=12) for line in lines), None, None, spacing=16))

    def _show_workspace(self) -> None:
        self.filter.setText(self.model.filter_text)
        self.model.set_theme(self.model.preference("theme", "light"))
        self.setWindowTitle(f"{self._file.name} – expmonitor" if self._file else "expmonitor")
        self.model.changed.emit()  # for the widgets that were built after the workspace was opened

    def _update(self) -> None:
        self.pages.setCurrentIndex(bool(self.model.locations or self.model.runs))
        if self.filter.text() != self.model.filter_text:  # a brush has written it
            self.filter.setText(self.model.filter_text)
        show_text(self.filter_problem, self.model.filter_problem)

    def _obey_scheduler_preference(self, workspace: Workspace) -> None:
        """Turn the scheduler off if the workspace says so. Call this before its locations are added."""
        if workspace.window.get("scheduler") == "off":
            self.bridge.monitors.use_scheduler(False)

    def _came_with_project(self, run: Run) -> bool:
        if run.project is None or run.id.attempt is not None:
            return False
        return any(each.contains(run.project.place) for each in self.bridge.locations)

    def _last_write(self, run: Run) -> float:
        status = self.bridge.statuses.get(run.location)
        return (status.changed or 0.0) if status else 0.0

    def _keep_first_job_selected(self) -> None:
        """Fix the selection once the host is loaded, since only then is the best job to show first known."""
        run = self.model.context.selected_run
        if run and run.project and self.bridge.host(run.id.place.machine).caught_up:
            self.model.keep_selection()

    def _reveal(self, location: str) -> None:
        if all(each.run.location != location for each in self.model.context.listed):
            self.filter.clear()
        self.run_list.unfold(self.bridge.statuses[location])
        self.model.select(location)

    def _show_run(self, location: str) -> None:
        self._reveal(location)
        self.model.tick([location], True)
        self.model.tab_requested.emit("")

    def _watch_demo(self, location: Location) -> None:
        """Watch one of the demo's locations. Only the live runs are ticked, and the long project starts collapsed."""
        if self._closed:
            return
        if location == PROJECT:
            self.run_list.folded.add(branch_key(location.machine, (location.path,)))
        self.model.set_locations([*self.model.locations, location.saved])
        self.watch_list.add([location] if location == LIVE else [], also=[location])

    def _start_alerts(self, start: StartOptions) -> None:
        """Set up the alerts. Call this before locations are added, since their first poll may have news."""
        self.bridge.notification_received.connect(self._announce)
        self._use_alerts = partial(self.bridge.alerts.configure, start.alerts)
        self.bridge.alerts.is_demo = start.demo
        try:
            self._use_alerts(load_settings() if start.notices else AlertSettings())
        except MonitorError as error:
            self._use_alerts()
            self.messages.report_error(str(error))

    def _announce(self, notice: Notification) -> None:
        if not self._closed and self.menus.actions["notices"].isChecked():
            self._notifier.announce(replace(notice, detail=notice.text))

    def open_workspace(self, path: Path) -> None:
        """Save the current state, then load a workspace file in the background and show it."""

        def opened(workspace: Workspace) -> None:
            self._file = path
            _keep_scheduler_off(workspace, self.model.preference("scheduler"))
            self._obey_scheduler_preference(workspace)
            self.menus.actions["scheduler"].setChecked(self.bridge.monitors.settings.scheduler)
            self.watch_list.open(workspace)
            self._show_workspace()
            if workspace.problem:
                self.messages.report_error(workspace.problem)

        self._autosave()
        self.workers.run_file_task(lambda: self._store.load(path), opened)

    def _save(self) -> None:
        if self._file:
            self.save_workspace(self._file)
        else:
            self._save_as()

    def _save_as(self) -> None:
        ask_path(self, "Save workspace", "workspace.json", _WORKSPACES, self.save_workspace)

    def save_workspace(self, path: Path) -> None:
        """Save the workspace to a file in the background."""
        workspace = self._snapshot()
        listed = {each for run in self.bridge.runs for each in separable_parts(run)}
        projects = set(map(limits_key, self.model.context.all_runs))

        def save() -> None:
            runs = self._store.with_other_edits(workspace)
            # The file may be shared, so it must not mention runs that it does not open.
            opened = {key: each for key, each in runs.items() if key in listed or current_location(key) in listed}
            shared, made = replace(workspace, runs=opened), workspace.corrections
            shared.set_corrections(Corrections(tuple(filter(listed.intersection, made.merged)), made.split & listed))
            shared.micrograph_limits = {key: each for key, each in made.limits.items() if key in projects}
            shared.save(path)

        def saved(_: object) -> None:
            self._file = path
            self.setWindowTitle(f"{path.name} – expmonitor")
            self.messages.show_status(f"Saved {path}")

        self.workers.run_file_task(save, saved)
        self._autosave()

    def _snapshot(self) -> Workspace:
        figure = [key for spec in self.tabs.panel.specs() if (key := stored_key(spec))]
        states = {"geometry": self.saveGeometry(), "splitter": self.splitter.saveState()}
        self.model.record_layout(figure, {name: state.toHex().data().decode() for name, state in states.items()})
        return self.model.snapshot()

    def _autosave(self) -> None:
        workspace = self._last_sent = self._snapshot()

        def saved(runs: Annotations) -> None:
            if workspace is self._last_sent:  # or else the later save brings the same edits
                self.model.adopt_other_edits(workspace, runs)

        self.workers.run_file_task(lambda: self._store.save(workspace), saved)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.setDropAction(Qt.DropAction.CopyAction)  # never a move, which would let the source delete it
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        event.setDropAction(Qt.DropAction.CopyAction)
        self.watch_list.add([parse_location(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()])

    def closeEvent(self, event: QCloseEvent) -> None:
        self.shut_down()

    def shut_down(self) -> None:
        """Stop all background work and save the workspace. Later calls do nothing."""
        if self._closed:
            return
        self._closed = True
        self._autosave_timer.stop()
        self.bridge.monitors.close()
        self.bridge.alerts.close(timeout=1)
        self.workers.stop()
        self.workers.files.join(1)  # a save that is under way must not land after this one
        self.demo.stop()
        try:
            self._store.save(self._snapshot())
        except MonitorError as error:
            print(f"expmonitor: {error}", file=sys.stderr)
