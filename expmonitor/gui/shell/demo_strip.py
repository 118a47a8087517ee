"""Starts the demo in the window, and says that its data is synthetic."""

import os
import shlex
from dataclasses import replace

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QApplication, QFrame

from expmonitor.demo.host import HOST, LIVE, Demo
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.shell.watch_list import WatchList
from expmonitor.gui.widgets.builders import ElidedLabel, label, row, small_button
from expmonitor.gui.widgets.messages import Messages
from expmonitor.model.location import Location
from expmonitor.model.system import WINDOWS
from expmonitor.sync.cache.store import Cache

_HEIGHT_FOR_ALL = 920  # In a lower window, the summary of the whole host would push the live charts out of view.


class DemoStrip(QFrame):
    """Owns the demo, and watches each of its locations once it is ready. It is hidden until the demo starts."""

    _became_ready = pyqtSignal(object)

    def __init__(self, bridge: MonitorBridge, watch_list: WatchList, messages: Messages) -> None:
        super().__init__()
        self._bridge, self._watch_list, self._messages = bridge, watch_list, messages
        self.host: Demo | None = None
        self._ready: list[Location] = []
        self._became_ready.connect(self._watch)
        self.setObjectName("offline")
        text = ElidedLabel()
        text.setText("The data is synthetic. It comes over SSH from a read-only server on this computer.")
        hint = "Copy a line that lets the commands in a terminal reach the demo while this window is open"
        copy = small_button("Copy terminal setup", hint, self._copy_setup)
        self.setLayout(row(label("Demo", "title"), (text, 1), copy, spacing=10))
        self.layout().setContentsMargins(12, 0, 8, 0)
        self.hide()

    def start(self) -> None:
        """Start the demo, or watch its locations again if it is running."""
        if self.host is None:
            self.host = host = Demo(self._became_ready.emit, self._messages.report_error)
            monitors = self._bridge.monitors
            monitors.temporary_hosts[HOST] = replace(
                monitors.settings,
                cache=Cache(host.cache),
                ssh_config=str(host.ssh_config),
                transport="paramiko",
                scheduler=False,
            )
            if self._bridge.alerts.demo_folder is None:
                self._bridge.alerts.demo_folder = HOST
            monitors.configure(min(1.0, monitors.schedule.interval), monitors.schedule.offline)
            host.start()
            self.show()
        for location in self._ready:
            self._add(location)

    def _watch(self, location: Location) -> None:
        if self.host:
            self._ready.append(location)
            self._add(location)

    def _add(self, location: Location) -> None:
        """Watch a location. Only the live runs are ticked, so that their charts stay on the first screen."""
        if location == LIVE and self.window().height() < _HEIGHT_FOR_ALL:
            self._watch_list.select_when_listed([LIVE])
        ticked, others = ([location], []) if location == LIVE else ([], [location])
        self._watch_list.add(ticked, also=others, remembered=False)

    def _copy_setup(self) -> None:
        assert self.host is not None
        values = {"EXPMONITOR_SSH_CONFIG": self.host.ssh_config, "EXPMONITOR_CACHE_DIR": self.host.cache}
        if WINDOWS:  # The line is for PowerShell.
            line = "; ".join(f'$env:{name}="{path}"' for name, path in values.items())
        else:
            line = shlex.join(["export", *(f"{name}={os.fspath(path)}" for name, path in values.items())])
        QApplication.clipboard().setText(line)
        self._messages.show_status(f"Paste it into a terminal, and try: expmonitor list {LIVE}")

    def stop(self) -> None:
        """Stop the demo and delete its files."""
        if self.host:
            self.host.close()
            self.host = None
