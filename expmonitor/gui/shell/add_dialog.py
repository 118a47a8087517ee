"""Defines the dialog that adds runs by host and path, and can browse the host's folders."""

import posixpath
from collections.abc import Callable
from concurrent.futures import Future

from PyQt5 import sip
from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtGui import QKeyEvent
from PyQt5.QtWidgets import QComboBox, QLineEdit, QListWidget, QListWidgetItem, QWidget

from expmonitor.gui.widgets.builders import button, label, row
from expmonitor.gui.widgets.forms import Form
from expmonitor.gui.widgets.workers import Workers
from expmonitor.model.errors import MonitorError
from expmonitor.model.location import LOCAL_NAME, Location, parse_location
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.remote.ssh.config_files import host_aliases


class AddDialog(Form):
    """Asks for a location, and hands it to `add`."""

    _listed = pyqtSignal(object)

    def __init__(
        self, parent: QWidget, monitors: ExpSetMonitor, workers: Workers, add: Callable[[list[Location]], object]
    ) -> None:
        super().__init__(parent, "Add runs", self._add, "Add")
        self._monitors, self._add_locations, self._folder = monitors, add, ""
        self._listing: Future[tuple[str, list[str]]] | None = None
        self.host, self.path, self.folders = QComboBox(), QLineEdit(), QListWidget()
        self.host.setEditable(True)
        self.host.lineEdit().setPlaceholderText("alias, user@host or user@host:port")
        self.path.setPlaceholderText("a run, a folder of runs, a glob, or a full location")
        self.hint = label("Browse lists the folders there. A mongodb:// address goes in Path.", "muted")
        self.browse = button("Browse", self._browse)
        self.fields.addRow("Host", self.host)
        self.fields.addRow("Path", row((self.path, 1), self.browse))
        self.fields.addRow(self.folders)
        self.fields.addRow(self.hint)
        self.resize(600, 440)
        for signal in (self.folders.itemClicked, self.folders.itemActivated):
            signal.connect(self._choose_folder)
        self.folders.itemActivated.connect(lambda: self._browse())
        self._listed.connect(self._show)
        config = self._monitors.settings.ssh_config
        workers.run_file_task(lambda: host_aliases(config), self._offer)

    def _offer(self, aliases: list[str]) -> None:
        if not sip.isdeleted(self):
            typed = self.host.currentText()
            self.host.addItems([*aliases, LOCAL_NAME])
            self.host.setCurrentText(typed or self.host.currentText())

    def location(self) -> Location:
        host, path = self.host.currentText().strip(), self.path.text().strip()
        is_remote = host not in ("", LOCAL_NAME)
        if not is_remote or "://" in path or ":" in path.partition("/")[0]:
            return parse_location(path or "~")
        if host.rpartition(":")[2].isdigit() and ":" in host:
            return parse_location(f"ssh://{host}").at(parse_location(f"host:{path}").path)
        return parse_location(f"{host}:{path}")

    def _add(self) -> None:
        if not self.path.text().strip():
            raise MonitorError("Type a path, or Browse for one. For the whole home folder, type ~.")
        self._add_locations([self.location()])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        opens_a_folder = self.folders.hasFocus() and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if not opens_a_folder:
            super().keyPressEvent(event)

    def _choose_folder(self, item: QListWidgetItem) -> None:
        self.path.setText(posixpath.normpath(posixpath.join(self._folder, item.text())))

    def _browse(self) -> None:
        try:
            location = self.location()
        except MonitorError as error:
            self.show_error(str(error))
            return
        if location.kind != "mongodb":
            self.show_error("")
            self.hint.setText(f"Listing {location}…")
            self._listing = self._monitors.browse(location)
            self._listing.add_done_callback(self._forward)

    def _forward(self, done: Future[tuple[str, list[str]]]) -> None:
        """Pass a finished listing from the host's thread to the GUI thread."""
        if not sip.isdeleted(self):
            self._listed.emit(done)

    def _show(self, done: Future[tuple[str, list[str]]]) -> None:
        if done is not self._listing:
            return
        self.hint.setText("" if done.exception() else "Double-click a folder to open it.")
        if error := done.exception():
            self.show_error(str(error))
            return
        self._folder, names = done.result()
        if ":" not in self.path.text().partition("/")[0]:
            self.path.setText(self._folder)
        self.folders.clear()
        self.folders.addItems(["..", *names] if "/" in self._folder else names)  # A drive has no parent.
