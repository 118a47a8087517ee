"""Defines the buttons that copy or save a table as CSV, Markdown or LaTeX."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt5.QtWidgets import QApplication, QMenu, QPushButton, QWidget

from expmonitor.charts.tables import TABLE_FORMATS, ReportTable
from expmonitor.export.files import save_text
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import button, row
from expmonitor.gui.widgets.forms import ask_path

_FORMATS = {".csv": "CSV", ".md": "Markdown", ".tex": "LaTeX"}


class TableSaver(QWidget):
    """Copies or saves the table that `table` returns. `title` and `name` are for the file dialog."""

    def __init__(self, services: Services, table: Callable[[], ReportTable], title: str, name: str) -> None:
        super().__init__()
        self._workers, self._messages = services.workers, services.messages
        self._table, self._title, self._name = table, title, name
        copy, menu = QPushButton("Copy as"), QMenu(self)
        for suffix, text in _FORMATS.items():
            menu.addAction(text, partial(self.copy, suffix))
        copy.setMenu(menu)
        self.setLayout(row(copy, button("Save…", self.ask_to_save)))

    def copy(self, suffix: str) -> None:
        QApplication.clipboard().setText(TABLE_FORMATS[suffix](self._table()))
        self._messages.show_status(f"The table is on the clipboard as {_FORMATS[suffix]}")

    def ask_to_save(self) -> None:
        kinds = ";;".join(f"{name} (*{suffix})" for suffix, name in _FORMATS.items())
        ask_path(self, self._title, self._name, kinds, self.save_to)

    def save_to(self, path: Path) -> None:
        text = TABLE_FORMATS.get(path.suffix.lower(), ReportTable.csv)(self._table())
        self._workers.save(path, partial(save_text, path, text))
