"""Tells the desktop."""

from __future__ import annotations

import html
import shutil
import subprocess

from PyQt5.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from expmonitor.gui.desk import Desk
from expmonitor.tracking.notices import Notice


class Announcer:
    def __init__(self, window: QWidget, desk: Desk) -> None:
        self._window, self._desk = window, desk
        self._tray: QSystemTrayIcon | None = None

    def announce(self, notice: Notice) -> None:
        self._desk.said.emit(f"{notice.title}. {notice.detail}")
        QApplication.alert(self._window)
        self._desk.in_background(lambda: _send(notice), lambda sent: None if sent else self._by_tray(notice))

    def _by_tray(self, notice: Notice) -> None:
        if QSystemTrayIcon.isSystemTrayAvailable():
            self._tray = self._tray or QSystemTrayIcon(self._window.windowIcon(), self._window)
            self._tray.show()
            self._tray.showMessage(notice.title, notice.detail)


def _send(notice: Notice) -> bool:
    """Many Linux desktops have no tray. Their notices read markup in the body."""
    if not (program := shutil.which("notify-send")):
        return False
    command = [
        program,
        "--app-name=expmonitor",
        "--",
        notice.title,
        html.escape(notice.detail.replace("\\", "\\\\"), quote=False),
    ]
    try:
        return subprocess.run(command, capture_output=True, timeout=5, check=False).returncode == 0
    except subprocess.TimeoutExpired:
        return False
