"""Every action, with its menu and shortcut."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QAction, QMenu

from expmonitor.gui.dialogs import forms
from expmonitor.gui.dialogs.add import AddDialog
from expmonitor.gui.dialogs.storage import OfflineDialog, StorageDialog
from expmonitor.gui.panels import PANELS
from expmonitor.gui.run_list import ago
from expmonitor.sources.cache import CachedRun
from expmonitor.watcher import Watched

if TYPE_CHECKING:
    from expmonitor.gui.window import Window

_VIEW_SWITCHES = {
    "log_y": ("&Log y", "Ctrl+L"),
    "exponential": ("&Exponential smoothing", ""),
    "ignore_outliers": ("Ignore &outliers", "Ctrl+I"),
    "all_points": ("Show points abandoned by a &restart", ""),
}


def _plain(text: str) -> str:
    return text.replace("&", "&&").replace("\t", " ")


class Menus:
    def __init__(self, window: Window) -> None:
        self._window, self._desk = window, window.desk
        self.actions: dict[str, QAction] = {}
        self._file(window.menuBar().addMenu("&File"))
        self.runs = window.menuBar().addMenu("&Runs")
        self._runs(self.runs)
        self._view(window.menuBar().addMenu("&View"))
        window.desk.changed.connect(self._update)
        window.run_list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        window.run_list.customContextMenuRequested.connect(lambda at: self.runs.popup(window.run_list.mapToGlobal(at)))

    def _add(
        self, menu: QMenu, name: str, text: str, keys: str, do: Callable[..., object], on: bool | None = None
    ) -> None:
        action = self.actions[name] = menu.addAction(text)
        action.setShortcut(keys)
        action.setCheckable(on is not None)
        action.setChecked(bool(on))
        action.triggered.connect(lambda checked: do() if on is None else do(checked))

    def _file(self, menu: QMenu) -> None:
        window, desk, add = self._window, self._desk, partial(self._add, menu)
        add("add", "&Add runs…", "Ctrl+N", lambda: AddDialog(window, desk).open())
        add("folder", "Open &folder…", "Ctrl+O", window.ask_for_folder)
        add("demo", "Try the &demo", "", window.start_demo)
        menu.addSeparator()
        add("open", "Open &workspace…", "Ctrl+Shift+O", window.ask_to_open)
        add("save", "&Save workspace", "Ctrl+S", lambda: window.ask_to_save(again=True))
        add("save_as", "Save workspace as…", "Ctrl+Shift+S", lambda: window.ask_to_save(again=False))
        menu.addSeparator()
        add("export", "&Export…", "Ctrl+E", window.export)
        add("table", "Save the comparison &table…", "", lambda: window.on_tab("Compare", "ask_to_save"))
        add("map", "Save &map…", "", lambda: window.on_tab("Density", "ask_to_save"))
        add("chimerax", "Open map in &ChimeraX", "", lambda: window.on_tab("Density", "open_in_chimerax"))
        menu.addSeparator()
        add("storage", "St&orage…", "", lambda: StorageDialog(window, desk).open())
        add("quit", "&Quit", "Ctrl+Q", window.close)

    def _runs(self, menu: QMenu) -> None:
        window, desk, add = self._window, self._desk, partial(self._add, menu)
        watcher, picked = desk.watcher, window.run_list.picked

        def listed() -> list[str]:
            return [each.run.location for each in desk.scene.listed]

        add("edit", "&Name, colour, tags and note…", "F2", lambda: forms.edit_run(window, desk, picked()))
        add("only", "Tick &only these", "Ctrl+T", lambda: desk.tick_only(each.run.location for each in picked()))
        add("all", "Tick &all", "Ctrl+Shift+A", lambda: desk.tick(listed(), True))
        add("none", "&Untick all", "", lambda: desk.tick(listed(), False))
        add("filter", "&Filter", "Ctrl+F", window.filter.setFocus)
        menu.addSeparator()
        add("offline", "&Make available offline…", "", lambda: OfflineDialog(window, desk, self._watched(True)).open())
        self.attempts, self.places = menu.addMenu("Open an &earlier attempt"), menu.addMenu("&Stop watching")
        menu.aboutToShow.connect(self._fill_submenus)
        menu.addSeparator()
        add("refresh", "&Refresh", "F5", watcher.refresh)
        add("live", "&Live", "", lambda on: watcher.configure(watcher.interval, not on), not watcher.offline)
        self.actions["live"].setToolTip("When off, no network call is made")
        add("interval", "Polling &interval…", "", lambda: forms.edit_interval(window, desk))
        add("cancel", "&Cancel downloads", "", watcher.cancel_transfers)
        add("notices", "&Desktop notices", "", lambda on: window.remember("notices", "on" if on else "off"), True)

    def _view(self, menu: QMenu) -> None:
        window, desk, add = self._window, self._desk, partial(self._add, menu)
        for index, panel in enumerate(PANELS, 1):
            add(panel.title, panel.title, f"Ctrl+{index}", partial(window.show_tab, panel.title))
        menu.addSeparator()
        for name, (text, keys) in _VIEW_SWITCHES.items():
            add(name, text, keys, lambda on, name=name: desk.set_view(**{name: on}), False)
        add(
            "smoother",
            "Smooth &more",
            "Ctrl+]",
            lambda: desk.set_view(smoothing=min(10**6, desk.scene.view.smoothing * 2)),
        )
        add(
            "rougher", "Smooth le&ss", "Ctrl+[", lambda: desk.set_view(smoothing=max(1, desk.scene.view.smoothing // 2))
        )
        add("x", "Choose &x…", "", lambda: window.toolbar.across.showPopup())
        add("groups", "&Groups…", "Ctrl+G", lambda: forms.edit_groups(window, desk, window.toolbar.settings))
        add("reset", "Reset &zoom", "Ctrl+0", desk.reset_zoom)
        add("shrink", "&Back from an enlarged chart", "Esc", lambda: window.enlarge(None))
        menu.addSeparator()
        add("dark", "&Dark theme", "Ctrl+D", lambda on: window.set_theme("dark" if on else "light"), False)

    def _watched(self, with_ticked: bool) -> list[Watched]:
        """The highlighted runs; if that is only one, perhaps the ticked ones too."""
        picked = self._window.run_list.picked()
        runs = [*picked, *self._desk.scene.ticked] if with_ticked and len(picked) < 2 else picked
        return [self._desk.watched[each.run.location] for each in runs if each.run.location in self._desk.watched]

    def _fill_submenus(self) -> None:
        desk = self._desk
        self.places.clear()
        for location in (location for host in desk.hosts for location in host.locations):
            self.places.addAction(_plain(str(location)), partial(desk.remove, location))
        self.places.setEnabled(bool(desk.hosts))
        self.attempts.clear()
        self.attempts.setEnabled(False)
        for watched in self._watched(False)[:1]:
            if tracked := watched.tracked:
                desk.in_background(tracked.copy.attempts, partial(self._offer_attempts, watched.host, tracked.key))

    def _offer_attempts(self, host: str, key: str, attempts: list[CachedRun]) -> None:
        def show(number: str) -> None:
            self._desk.watcher.on_host(host, lambda host: host.open_attempt(key, number))

        self.attempts.clear()
        self.attempts.setEnabled(bool(attempts))
        for attempt in attempts:
            number = attempt.folder.name
            changed = ago(max((held.mtime for held in attempt.manifest.held.values()), default=None))
            self.attempts.addAction(f"Attempt {number}, last written {changed}", partial(show, number))

    def _update(self) -> None:
        scene = self._desk.scene
        for name in _VIEW_SWITCHES:
            self.actions[name].setChecked(getattr(scene.view, name))
        for name, tab in (
            ("table", "Compare"),
            ("map", "Density"),
            ("chimerax", "Density"),
            *((p.title,) * 2 for p in PANELS),
        ):
            self.actions[name].setEnabled(self._window.offers(tab))
