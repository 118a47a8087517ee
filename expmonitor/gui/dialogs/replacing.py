"""Asks before files are replaced."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QMessageBox, QWidget


def confirm_replacing(parent: QWidget, paths: Sequence[Path], then: Callable[[], object]) -> None:
    """Goes on at once if none of these files, which are in one folder, exists."""
    if not (there := [path for path in paths if os.path.lexists(path)]):
        then()
        return
    box = QMessageBox(parent.window())
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setWindowTitle("Replace")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(f"Replace {' and '.join(path.name for path in there)} in {there[0].parent}?")
    box.addButton("Replace", QMessageBox.ButtonRole.DestructiveRole).clicked.connect(lambda: then())
    box.setDefaultButton(box.addButton("Cancel", QMessageBox.ButtonRole.RejectRole))
    box.open()
