"""Defines the dialogs of the Help menu, and the searchable list of actions."""

import platform
from collections.abc import Iterable

from PyQt5.QtCore import QT_VERSION_STR, Qt, QUrl
from PyQt5.QtGui import QDesktopServices, QKeyEvent, QKeySequence
from PyQt5.QtWidgets import QAction, QDialog, QTreeWidget, QTreeWidgetItem, QWidget

from expmonitor.gui.widgets.builders import button, column, label, row, search_box
from expmonitor.model.system import with_key_names
from expmonitor.monitor.log_file import log_path
from expmonitor.version import VERSION

_GESTURES = {
    "Select a run or a summary; tick the run alone, or collapse the folder": "Click; double-click",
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


class ActionsDialog(_HelpDialog):
    """Lists actions with their menus and keys, filters them as the user types, and runs the chosen one."""

    def __init__(self, parent: QWidget, actions: Iterable[tuple[str, QAction]]) -> None:
        super().__init__(parent, "Find an action")
        native = QKeySequence.SequenceFormat.NativeText
        self._rows = [([each.iconText(), place, each.shortcut().toString(native)], each) for place, each in actions]
        self.search, self.table = search_box("Type to find an action", self._filter), QTreeWidget()
        self.table.setHeaderLabels(["Action", "Where", "Keys"])
        self.table.setRootIsDecorated(False)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.table.itemClicked.connect(self._run)
        self.search.returnPressed.connect(self._run)
        self.setLayout(column(self.search, (self.table, 1), row(None, self.close_button), margin=12))
        self._filter("")
        self.table.setColumnWidth(0, 330)
        self.table.setColumnWidth(1, 280)
        self.resize(780, 480)

    def _filter(self, text: str) -> None:
        """List the actions that have every word of the text, beginning with those that have them in their name."""
        words = text.lower().split()
        found = [each for each in self._rows if all(word in " ".join(each[0]).lower() for word in words)]
        self._found = sorted(found, key=lambda each: sum(word not in each[0][0].lower() for word in words))
        self.table.clear()
        self.table.addTopLevelItems([QTreeWidgetItem(cells) for cells, _ in self._found])
        self.table.setCurrentItem(self.table.topLevelItem(0))

    def _run(self) -> None:
        if self._found:
            self.accept()
            self._found[self.table.currentIndex().row()][1].trigger()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown):
            self.table.keyPressEvent(event)
        else:
            super().keyPressEvent(event)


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
