"""Defines the dialogs of the Help menu."""

import platform
from collections.abc import Iterable

from PyQt5.QtCore import QT_VERSION_STR, Qt, QUrl
from PyQt5.QtGui import QDesktopServices, QKeySequence
from PyQt5.QtWidgets import QAction, QDialog, QTreeWidget, QTreeWidgetItem, QWidget

from expmonitor.gui.widgets.builders import button, column, label, row
from expmonitor.model.system import with_key_names
from expmonitor.monitor.log_file import log_path
from expmonitor.version import VERSION

_GESTURES = {
    "Select a run; tick it alone": "Click; double-click",
    "Tick or untick the highlighted runs": "Space",
    "Pan; zoom x": with_key_names("Drag; scroll (Ctrl+scroll where the page scrolls)"),
    "Enlarge a chart": "Double-click",
    "Turn; pan a surface": "Drag; Shift+drag",
}


class _HelpDialog(QDialog):
    def __init__(self, parent: QWidget, title: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.close_button = button("Close", self.accept)


class KeysDialog(_HelpDialog):
    """Lists the menus' keyboard shortcuts and the mouse gestures."""

    def __init__(self, parent: QWidget, actions: Iterable[QAction]) -> None:
        super().__init__(parent, "Keys and mouse")
        native = QKeySequence.SequenceFormat.NativeText
        keys = {action.iconText().rstrip("…"): action.shortcut().toString(native) for action in actions}
        self.table = QTreeWidget()
        self.table.setHeaderLabels(["Action", "Keys or mouse"])
        self.table.setRootIsDecorated(False)
        self.table.addTopLevelItems([QTreeWidgetItem(pair) for pair in (_GESTURES | keys).items() if pair[1]])
        self.table.resizeColumnToContents(0)
        self.setLayout(column((self.table, 1), row(None, self.close_button), margin=12))
        self.resize(680, 560)


class AboutDialog(_HelpDialog):
    """Shows the versions and the log file, which a bug report needs."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Version and log file")
        self.text = label(
            f"expmonitor {VERSION}, with Python {platform.python_version()} and Qt {QT_VERSION_STR}\n\n"
            f"Attach this file to a bug report. It contains no passwords.\n{log_path()}"
        )
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.failure = label(name="error")
        buttons = row(button("Open the log file", self._open_log), self.failure, None, self.close_button)
        self.setLayout(column(self.text, buttons, margin=16, spacing=16))

    def _open_log(self) -> None:
        if not (log_path().exists() and QDesktopServices.openUrl(QUrl.fromLocalFile(str(log_path())))):
            self.failure.setText("The file could not be opened. Copy its path instead.")
