"""Starts the demo, which has a window of its own, and says there that its data is synthetic."""

import os
import shlex
import sys
import sysconfig
from dataclasses import replace

from PyQt5.QtCore import QProcess, pyqtSignal
from PyQt5.QtWidgets import QApplication, QFrame

from expmonitor.demo.host import HOST, LIVE, Demo
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.widgets.builders import ElidedLabel, label, row, small_button
from expmonitor.gui.widgets.messages import Messages
from expmonitor.model.system import WINDOWS
from expmonitor.sync.cache.store import Cache


def open_demo_window(messages: Messages) -> None:
    """Start `expmonitor demo`. As a program of its own, it cannot change the user's workspace, cache or view."""
    # -P keeps the current folder, which may hold a job's own modules, out of the import path.
    if QProcess.startDetached(sys.executable, ["-P", "-m", "expmonitor", "demo"], os.getcwd())[0]:
        messages.show_status("The demo is opening in a window of its own.")
    else:
        messages.report_error(f"{sys.executable} could not be started. Run `expmonitor demo` in a terminal instead.")


class DemoStrip(QFrame):
    """Owns the demo's host, and signals each of its locations once it is ready. It is hidden until the demo starts."""

    became_ready = pyqtSignal(object)

    def __init__(self, bridge: MonitorBridge, messages: Messages) -> None:
        super().__init__()
        self._bridge, self._messages = bridge, messages
        self.host: Demo | None = None
        self.setObjectName("offline")
        text = ElidedLabel()
        text.setText("The data is synthetic. It comes over SSH from a read-only server on this computer.")
        hint = "Copy a line that lets the commands in a terminal reach the demo while this window is open"
        copy = small_button("Copy terminal setup", hint, self._copy_setup)
        self.setLayout(row(label("Demo", "title"), (text, 1), copy, spacing=10))
        self.layout().setContentsMargins(12, 0, 8, 0)
        self.hide()

    def start(self) -> None:
        """Start the demo's host, and tell the monitor how to reach it."""
        self.host = host = Demo(self.became_ready.emit, self._messages.report_error)
        monitors = self._bridge.monitors
        monitors.temporary_hosts[HOST] = replace(
            monitors.settings,
            cache=Cache(host.cache),
            ssh_config=str(host.ssh_config),
            transport="paramiko",
            scheduler=False,
        )
        monitors.configure(min(1.0, monitors.schedule.interval), monitors.schedule.offline)
        host.start()
        self.show()

    def _copy_setup(self) -> None:
        assert self.host is not None
        values = {"EXPMONITOR_SSH_CONFIG": self.host.ssh_config, "EXPMONITOR_CACHE_DIR": self.host.cache}
        scripts = sysconfig.get_path("scripts")  # It holds the `expmonitor` command, and may not be on the PATH.
        if WINDOWS:  # The line is for PowerShell.
            line = "; ".join(f'$env:{name}="{path}"' for name, path in values.items())
            line += f'; $env:PATH="{scripts};$env:PATH"'
        else:
            line = shlex.join(["export", *(f"{name}={os.fspath(path)}" for name, path in values.items())])
            line += f' PATH={shlex.quote(scripts)}:"$PATH"'
        QApplication.clipboard().setText(line)
        self._messages.show_status(f"Paste it into a terminal, and try: expmonitor list {LIVE}")

    def stop(self) -> None:
        """Stop the demo and delete its files."""
        if self.host:
            self.host.close()
            self.host = None
