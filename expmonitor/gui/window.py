"""The main window: the run list beside the tabs."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QByteArray, Qt, QTimer
from PyQt5.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PyQt5.QtWidgets import QMainWindow, QSplitter, QStackedWidget, QTabWidget, QWidget

from expmonitor.charts.chart import Chart, Spec
from expmonitor.charts.workspace import Workspace
from expmonitor.errors import MonitorError
from expmonitor.gui import Start
from expmonitor.gui.desk import Desk
from expmonitor.gui.dialogs.export import ExportDialog
from expmonitor.gui.dialogs.forms import ask_login, ask_path
from expmonitor.gui.menus import Menus
from expmonitor.gui.notices import Announcer
from expmonitor.gui.panels import PANELS, Panel
from expmonitor.gui.panels.enlarged import Enlarged
from expmonitor.gui.run_list import RunList
from expmonitor.gui.status_widgets import Banner, Heading, Status
from expmonitor.gui.theme import apply_theme, resource, system_theme
from expmonitor.gui.toolbar import Toolbar
from expmonitor.gui.widgets import button, column, holder, label, row, search_box
from expmonitor.gui.workspace_store import WorkspaceStore, snapshot
from expmonitor.location import Location, parse_location

_WORKSPACES = "expmonitor workspace (*.json)"


class Window(QMainWindow):
    def __init__(self, start: Start) -> None:
        super().__init__()
        self._keeper, self._file = WorkspaceStore(start.settings.cache), start.workspace
        workspace, problem = self._keeper.last()
        workspace = self._keeper.opened(start.workspace) if start.workspace else workspace
        if start.locations and not start.workspace:  # what was open stays listed, but gives way
            workspace.selected, workspace.zoom, workspace.where = "", None, ""
            for marks in workspace.runs.values():
                marks.ticked = False
        workspace.where = start.where or workspace.where
        apply_theme(workspace.window.setdefault("theme", system_theme()))
        self.desk = desk = Desk(start, workspace, self)
        desk.open(workspace, start.locations)  # now, so that the runs load while the widgets are built
        self._demo: Any = None
        self._closed = False
        self._build()
        announcer, wanted = Announcer(self, desk), self.menus.actions["notices"]
        desk.noticed.connect(lambda notice: announcer.announce(notice) if wanted.isChecked() else None)
        desk.asked.connect(lambda *question: ask_login(self, *question))
        desk.changed.connect(self._offer_tabs)
        desk.enlarged.connect(self.enlarge)
        self._autosave = QTimer(self)
        self._autosave.setSingleShot(True)
        self._autosave.timeout.connect(self._keep)
        desk.edited.connect(lambda: self._autosave.start(2000))
        self._reflect(workspace)
        self.restoreGeometry(QByteArray.fromHex(workspace.window.get("geometry", "").encode()))
        self.splitter.restoreState(QByteArray.fromHex(workspace.window.get("splitter", "").encode()))
        wanted.setChecked(start.notices and workspace.window.get("notices") != "off")
        self.run_list.setFocus()
        if problem:
            desk.complain(problem)
        if start.demo:
            self.start_demo()

    def _build(self) -> None:
        desk = self.desk
        self.setWindowIcon(QIcon(str(resource("expmonitor.svg"))))
        self.setAcceptDrops(True)
        self.resize(
            self.screen().availableSize().boundedTo(self.size().scaled(1500, 940, Qt.AspectRatioMode.IgnoreAspectRatio))
        )
        self.run_list, self.filter = RunList(desk), search_box("Filter: lr<0.01 state=running", self._filtered)
        self.filter_problem = label(name="error", wrap=True)
        sidebar = holder(
            column(column(self.filter, self.filter_problem, margin=8), (self.run_list, 1), spacing=0), "sidebar"
        )
        self.tabs, self._panels = QTabWidget(), dict[str, Panel]()
        for panel in PANELS:
            self.tabs.addTab(holder(column()), panel.title)
        self.tabs.currentChanged.connect(lambda: self.panel)
        self.tabs.tabBarClicked.connect(lambda index: self.show_tab(PANELS[index].title))
        self._enlarged: Enlarged | None = None
        self.stage = QStackedWidget()
        self.stage.addWidget(self.tabs)
        self.splitter = QSplitter()
        self.splitter.setHandleWidth(2)
        self.splitter.addWidget(sidebar)
        self.splitter.addWidget(holder(column(Heading(desk), (self.stage, 1), spacing=0)))
        self.splitter.setStretchFactor(1, 1)
        self.splitter.setSizes([255, 1000])
        self.menus, self.banner, self.pages = Menus(self), Banner(desk), QStackedWidget()
        self.pages.addWidget(self._welcome())
        self.pages.addWidget(self.splitter)
        self.setCentralWidget(holder(column(self.banner, (self.pages, 1), spacing=0)))
        self.toolbar, self.status = Toolbar(desk, self.menus.actions), Status(desk)
        self.addToolBar(self.toolbar)
        self.setStatusBar(self.status)

    def _welcome(self) -> QWidget:
        icon, title = label(), label("Watch your experiments, wherever they run", "title")
        icon.setPixmap(self.windowIcon().pixmap(72, 72))
        title.setStyleSheet("font-size: 15pt")
        offers = {"Open a folder…": "folder", "Connect to a host…": "add", "Try the demo": "demo"}
        buttons = [button(text, self.menus.actions[name].trigger) for text, name in offers.items()]
        for each in buttons:
            each.setMinimumSize(170, 38)
        lines = [icon], [title], ["If ssh reaches it, so does this. You can also drop folders here."], buttons
        return holder(column(None, *(row(None, *line, None, spacing=12) for line in lines), None, None, spacing=16))

    def _reflect(self, workspace: Workspace) -> None:
        self.filter.setText(workspace.where)
        self.set_theme(workspace.window.get("theme", "light"))
        self.pages.setCurrentIndex(bool(workspace.locations))
        self.setWindowTitle(f"{self._file.name} – expmonitor" if self._file else "expmonitor")

    def _filtered(self, text: str) -> None:
        self.desk.workspace.where = text
        self.desk.redraw()

    def remember(self, key: str, value: str) -> None:
        self.desk.workspace.window[key] = value
        self.desk.edited.emit()

    def set_theme(self, name: str) -> None:
        apply_theme(name)
        self.menus.actions["dark"].setChecked(name == "dark")
        self.remember("theme", name)
        self.desk.restyled.emit()

    @property
    def panel(self) -> Panel:
        """The one in view, built on first use."""
        if self._enlarged and self.stage.currentWidget() is self._enlarged:
            return self._enlarged
        kind = PANELS[self.tabs.currentIndex()]
        if kind.title not in self._panels:
            self._panels[kind.title] = kind(self.desk)
            self.tabs.currentWidget().layout().addWidget(self._panels[kind.title])
            self._panels[kind.title].show()
        return self._panels[kind.title]

    def offers(self, title: str) -> bool:
        return any(panel.title == title and panel.applies(self.desk.scene) for panel in PANELS)

    def _offer_tabs(self) -> None:
        desk = self.desk
        self.pages.setCurrentIndex(bool(desk.workspace.locations or desk.shown))
        self.filter_problem.setText(desk.filter_problem)
        self.filter_problem.setVisible(bool(desk.filter_problem))
        offered = [panel.applies(desk.scene) for panel in PANELS]
        # The tab that the user chose comes back as soon as a run has something for it.
        wanted = next(
            (i for i, panel in enumerate(PANELS) if panel.title == desk.workspace.window.get("tab") and offered[i]),
            None,
        )
        for index in sorted(range(len(PANELS)), key=lambda index: not offered[index]):
            if self.tabs.isTabVisible(index) != offered[index]:
                self.tabs.setTabVisible(index, offered[index])
        self.tabs.setCurrentIndex(offered.index(True) if wanted is None else wanted)
        _ = self.panel

    def show_tab(self, title: str) -> Panel:
        self.enlarge(None)
        self.remember("tab", title)
        self.tabs.setCurrentIndex([panel.title for panel in PANELS].index(title))
        return self.panel

    def on_tab(self, title: str, method: str) -> None:
        panel = self.show_tab(title)
        QTimer.singleShot(0, getattr(panel, method))

    def enlarge(self, spec: Spec | None) -> None:
        if spec is None or self.stage.currentWidget() is self._enlarged:
            self.stage.setCurrentWidget(self.tabs)
            return
        if not self._enlarged:
            self._enlarged = Enlarged(self.desk)
            self.stage.addWidget(self._enlarged)
        self._enlarged.show_spec(spec)
        self.stage.setCurrentWidget(self._enlarged)

    def export(self) -> None:
        charts: list[Chart] = self.panel.charts()
        if charts:
            ExportDialog(self, self.desk, charts).open()
        else:
            self.desk.said.emit("This tab has no chart to export.")

    def ask_for_folder(self) -> None:
        ask_path(self, "Open a run, or a folder of runs", None, "", lambda path: self.desk.add([Location(str(path))]))

    def ask_to_open(self) -> None:
        ask_path(self, "Open workspace", None, _WORKSPACES, self.open_workspace)

    def open_workspace(self, path: Path) -> None:
        def opened(workspace: Workspace) -> None:
            self._file = path
            self.desk.open(workspace)
            self._reflect(workspace)

        self._keep()
        self.desk.in_background(lambda: self._keeper.opened(path), opened)

    def ask_to_save(self, again: bool) -> None:
        if again and self._file:
            self.save_workspace(self._file)
        else:
            ask_path(self, "Save workspace", "workspace.json", _WORKSPACES, self.save_workspace)

    def save_workspace(self, path: Path) -> None:
        workspace = self._snapshot()
        # A file to pass on should not tell of runs that it does not open.
        workspace.runs = {key: marks for key, marks in workspace.runs.items() if key in self.desk.watched}

        def saved(_: object) -> None:
            self._file = path
            self.setWindowTitle(f"{path.name} – expmonitor")
            self.desk.said.emit(f"Saved {path}")

        self.desk.in_background(lambda: workspace.save(path), saved)

    def _snapshot(self) -> Workspace:
        workspace = self.desk.workspace
        workspace.figure = [spec.key for spec in self.panel.specs()] or workspace.figure
        states = {"geometry": self.saveGeometry(), "splitter": self.splitter.saveState()}
        workspace.window |= {name: state.toHex().data().decode() for name, state in states.items()}
        return snapshot(workspace)

    def _keep(self) -> None:
        workspace = self._snapshot()
        self.desk.in_background(lambda: self._keeper.keep(workspace))

    def start_demo(self) -> None:
        from expmonitor.demo import Demo

        if self._demo is None:
            self._demo_folder = tempfile.TemporaryDirectory(prefix="expmonitor-demo-", ignore_cleanup_errors=True)
            self._demo = Demo(Path(self._demo_folder.name), self.desk.complain)
            self._demo.start()
            self.desk.watcher.configure(min(1.0, self.desk.watcher.interval), self.desk.watcher.offline)
        self.desk.add([Location(self._demo_folder.name)], remembered=False)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.setDropAction(Qt.DropAction.CopyAction)  # never a move, which would let the source delete it
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        event.setDropAction(Qt.DropAction.CopyAction)
        self.desk.add([parse_location(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()])

    def closeEvent(self, event: QCloseEvent) -> None:
        self.shut_down()

    def shut_down(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._autosave.stop()
        self.desk.stop()
        self.desk.files.join(1)  # a save that is under way must not land after this one
        if self._demo:
            self._demo.stop()
            self._demo_folder.cleanup()
        try:
            self._keeper.keep(self._snapshot())
        except MonitorError as error:
            print(f"expmonitor: {error}", file=sys.stderr)
