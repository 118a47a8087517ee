"""Defines a sortable, searchable table view that stays fast with thousands of rows."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from PyQt5 import sip
from PyQt5.QtCore import QAbstractTableModel, QModelIndex, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QKeyEvent, QKeySequence
from PyQt5.QtWidgets import QApplication, QTableView

from expmonitor.analysis.parameters import natural, value_text
from expmonitor.charts.tables import ReportTable, cell_text
from expmonitor.gui.widgets.builders import tip
from expmonitor.gui.widgets.workers import LatestTaskWorker

_Role = Qt.ItemDataRole
_WIDEST = 260


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float) and not (isinstance(cell, float) and math.isnan(cell))


class _Order(NamedTuple):
    column: str  # by name, since columns come and go
    descending: bool


def _searched(table: ReportTable, words: list[str]) -> ReportTable:
    def matches(row: tuple[Any, ...]) -> bool:
        text = " ".join(map(cell_text, row)).lower()
        return all(word in text for word in words)

    return table._replace(rows=tuple(filter(matches, table.rows))) if words else table


def _sorted(table: ReportTable, order: _Order | None) -> ReportTable:
    """Return the sorted table. Cells that are not numbers stay below the numbers in both directions."""
    if order is None or order.column not in table.columns:
        return table
    at = table.columns.index(order.column)
    numbers = sorted(
        (row for row in table.rows if _is_number(row[at])), key=lambda row: row[at], reverse=order.descending
    )
    rest = (row for row in table.rows if not _is_number(row[at]))
    texts = sorted(rest, key=lambda row: natural(cell_text(row[at])), reverse=order.descending)
    return table._replace(rows=(*numbers, *texts))


def cell_alignment(is_number: bool) -> int:
    """Return the alignment of a cell or a heading, which is to the right for numbers."""
    side = Qt.AlignmentFlag.AlignRight if is_number else Qt.AlignmentFlag.AlignLeft
    return int(side | Qt.AlignmentFlag.AlignVCenter)


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.table = ReportTable((), ())
        self.colours: Mapping[str, str] = {}
        self.numeric: list[bool] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.numeric):
            return None
        name = self.table.columns[section]
        return {
            _Role.DisplayRole: name,
            _Role.ToolTipRole: tip(name),
            _Role.TextAlignmentRole: cell_alignment(self.numeric[section]),
        }.get(_Role(role))

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        cell = self.table.rows[index.row()][index.column()]
        if role == _Role.DisplayRole:
            text = cell_text(cell)
            return text if len(text) <= 300 else f"{text[:150]}…{text[-150:]}"
        if role == _Role.ToolTipRole and cell is not None:
            return tip(value_text(cell)[:3000])
        if role == _Role.DecorationRole and not index.column() and isinstance(cell, str) and cell in self.colours:
            return QColor(self.colours[cell])
        return cell_alignment(self.numeric[index.column()]) if role == _Role.TextAlignmentRole else None


class PlainTable(QTableView):
    """Shows a model in the window's style, and calls `sort_by` with the column whose heading is clicked."""

    def __init__(self, model: QAbstractTableModel, sort_by: Callable[[int], object]) -> None:
        super().__init__()
        self.setModel(model)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)  # names often differ only at their end
        self.setAlternatingRowColors(True)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().sectionClicked.connect(sort_by)


class TableView(PlainTable):
    """Shows a table that is built, searched and sorted on `worker`, so rows appear a moment after each call."""

    chosen = pyqtSignal(tuple)  # the cells of the row that was clicked

    def __init__(self, worker: LatestTaskWorker) -> None:
        super().__init__(model := _Model(), self.sort_by)
        self._worker, self._model = worker, model
        self._make_table: Callable[[], ReportTable] = lambda: ReportTable((), ())
        self._words: list[str] = []
        self._order: _Order | None = None
        self.first_column_width: int | None = None  # None fits it to its text
        self.room_for: Mapping[str, str] = {}  # a sample text for each column that needs room to grow
        self.refits = False  # whether to refit the columns to each new table, and stretch the last one
        self.clicked.connect(lambda index: self.chosen.emit(self._model.table.rows[index.row()]))

    def as_shown(self) -> ReportTable:
        """Return the table as it is now filtered and sorted."""
        return self._model.table

    def show_table(self, make_table: Callable[[], ReportTable], colours: Mapping[str, str] | None = None) -> None:
        """Show the table that `make_table` builds. `colours` maps the text of a row's first cell to its swatch."""
        self._make_table, self._model.colours = make_table, colours or {}
        self._request()

    def search(self, text: str) -> None:
        """Show only the rows that contain every word of the text."""
        self._words = text.lower().split()
        self._request()

    def sort_by(self, column: int) -> None:
        name = self._model.table.columns[column]
        self._order = _Order(name, descending=self._order == _Order(name, False))
        self._request()

    def _request(self) -> None:
        make_table, words, order = self._make_table, self._words, self._order

        def arrange() -> tuple[ReportTable, list[bool]]:
            table = _sorted(_searched(make_table(), words), order)
            return table, [len(table.columns) > 2 and table.is_numeric(at) for at in range(len(table.columns))]

        def arrived(result: tuple[ReportTable, list[bool]] | Exception) -> None:
            if sip.isdeleted(self):
                return
            if isinstance(result, Exception):
                result = ReportTable(("problem",), ((str(result),),)), [False]
            self._present(*result)

        self._worker.submit(id(self), arrange, arrived)

    def _present(self, table: ReportTable, numeric: list[bool]) -> None:
        model, header, before = self._model, self.horizontalHeader(), self._model.table
        header.setSortIndicatorShown(False)
        if self._order and self._order.column in table.columns:
            header.setSortIndicatorShown(True)
            header.setSortIndicator(table.columns.index(self._order.column), Qt.SortOrder(self._order.descending))
        is_other = before.columns != table.columns or (self.refits and before != table)
        if not is_other and len(before.rows) == len(table.rows):  # the scroll and selection stay
            model.table = table
            self.viewport().update()
            return
        model.beginResetModel()
        model.table, model.numeric = table, numeric
        model.endResetModel()
        header.setStretchLastSection(self.refits or len(table.columns) <= 2)
        if is_other or not before.rows:
            self._fit_columns(table)

    def _fit_columns(self, table: ReportTable) -> None:
        """Give each column room for its heading, and for its cells up to a limit, which is higher for the names."""

        def width_of(text: str) -> int:
            return self.fontMetrics().horizontalAdvance(text[:80]) + 34

        for at, name in enumerate(table.columns):
            cells = [self.room_for.get(name, ""), *(cell_text(row[at]) for row in table.rows[:100])]
            width = width_of(max(cells, key=len)) + (22 if self._model.colours and at == 0 else 0)
            widest = _WIDEST if at else max(_WIDEST, self.width() // 2)
            if at and len(table.columns) == 2:  # names and values: the values stretch over what is left
                widest = 0
            self.setColumnWidth(at, max(width_of(name), min(width, widest)))
        if self.first_column_width:
            self.setColumnWidth(0, self.first_column_width)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            rows = sorted(index.row() for index in self.selectionModel().selectedRows())
            table = self.as_shown()
            QApplication.clipboard().setText(table._replace(rows=tuple(table.rows[at] for at in rows)).csv())
        else:
            super().keyPressEvent(event)
