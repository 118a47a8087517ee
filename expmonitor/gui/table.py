"""A sortable, searchable view of a table, quick with thousands of rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from PyQt5.QtCore import QAbstractTableModel, QModelIndex, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QKeyEvent, QKeySequence
from PyQt5.QtWidgets import QApplication, QTableView

from expmonitor.charts.settings import value_text
from expmonitor.charts.tables import Table, cell_text
from expmonitor.charts.vocabulary import natural
from expmonitor.gui.widgets import tip

_Role = Qt.ItemDataRole
_WIDEST = 260


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float) and not (isinstance(cell, float) and math.isnan(cell))


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.table = Table((), ())
        self.colours: Mapping[str, str] = {}
        self.numeric: list[bool] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table.columns)

    def _side(self, column: int) -> int:
        side = Qt.AlignmentFlag.AlignRight if self.numeric[column] else Qt.AlignmentFlag.AlignLeft
        return int(side | Qt.AlignmentFlag.AlignVCenter)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.numeric):
            return None
        name = self.table.columns[section]
        return {
            _Role.DisplayRole: name,
            _Role.ToolTipRole: tip(name),
            _Role.TextAlignmentRole: self._side(section),
        }.get(_Role(role))

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        cell = self.table.rows[index.row()][index.column()]
        if role == _Role.DisplayRole:
            return cell_text(cell)[:300]
        if role == _Role.ToolTipRole and cell is not None:
            return tip(value_text(cell)[:3000])
        if role == _Role.DecorationRole and not index.column() and isinstance(cell, str) and cell in self.colours:
            return QColor(self.colours[cell])
        return self._side(index.column()) if role == _Role.TextAlignmentRole else None


class TableView(QTableView):
    chosen = pyqtSignal(tuple)  # the cells of the row that was clicked

    def __init__(self) -> None:
        super().__init__()
        self._model, self._whole = _Model(), Table((), ())
        self._words: list[str] = []
        self._order: tuple[str, bool] | None = None  # by a column's name, since columns come and go
        self.setModel(self._model)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setAlternatingRowColors(True)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().sectionClicked.connect(self.sort_by)
        self.clicked.connect(lambda index: self.chosen.emit(self._model.table.rows[index.row()]))

    def as_shown(self) -> Table:
        return self._model.table

    def show_table(self, table: Table, colours: Mapping[str, str] | None = None) -> None:
        self._whole, self._model.colours = table, colours or {}
        self._present()

    def search(self, text: str) -> None:
        self._words = text.lower().split()
        self._present()

    def sort_by(self, column: int) -> None:
        name = self._whole.columns[column]
        self._order = name, self._order == (name, False)
        self._present()

    def _present(self) -> None:
        model, (columns, rows) = self._model, self._whole
        if self._words:
            rows = tuple(
                row for row in rows if all(word in " ".join(map(cell_text, row)).lower() for word in self._words)
            )
        header = self.horizontalHeader()
        header.setSortIndicatorShown(bool(self._order and self._order[0] in columns))
        if self._order and self._order[0] in columns:
            at, descending = columns.index(self._order[0]), self._order[1]
            # What is not a number stays below the numbers either way.
            numbers = sorted((row for row in rows if _is_number(row[at])), key=lambda row: row[at], reverse=descending)
            rest = (row for row in rows if not _is_number(row[at]))
            rows = (*numbers, *sorted(rest, key=lambda row: natural(cell_text(row[at])), reverse=descending))
            header.setSortIndicator(at, Qt.SortOrder(descending))
        before, table = model.table, Table(columns, rows)
        if (before.columns, len(before.rows)) == (columns, len(rows)):  # the scroll position and selection stay
            model.table = table
            self.viewport().update()
            return
        model.beginResetModel()
        model.table, model.numeric = table, [len(columns) > 2 and table.is_numeric(at) for at in range(len(columns))]
        model.endResetModel()
        header.setStretchLastSection(len(columns) <= 2)
        if before.columns != columns or not before.rows:
            for at, name in enumerate(columns):
                longest = max([name, *(cell_text(row[at]) for row in rows[:100])], key=len)
                width = self.fontMetrics().horizontalAdvance(longest[:80]) + 34 + 22 * bool(model.colours and not at)
                self.setColumnWidth(at, min(width, _WIDEST if len(columns) > 2 else 10 if at else 175))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            rows = sorted(index.row() for index in self.selectionModel().selectedRows())
            QApplication.clipboard().setText(
                self.as_shown()._replace(rows=tuple(self.as_shown().rows[at] for at in rows)).csv()
            )
        else:
            super().keyPressEvent(event)
