"""The Micrographs tab: a table of micrographs, charts of one measure, and one micrograph's drift or CTF fit."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PyQt5.QtCore import QAbstractTableModel, QModelIndex, Qt
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QTableView

from expmonitor.analysis.micrograph_limits import limits_key
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.micrographs import MicrographTable, detail_chart, job_with_micrographs, micrograph_table
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.tables import printable
from expmonitor.export.files import saving
from expmonitor.gui.cryoem.micrograph_view import MicrographView
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    ValueComboBox,
    button,
    column,
    row,
    search_box,
    splitter,
    tip,
)
from expmonitor.gui.widgets.table import PlainTable, cell_alignment
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.cryoem import Measure
from expmonitor.model.data import Array
from expmonitor.model.files import counted

_Role = Qt.ItemDataRole
_FIRST_MEASURE = 2  # after the number and the name


def _heading(measure: Measure) -> str:
    """Return a heading on two lines, so that the columns of three jobs fit side by side."""
    return "\n".join(measure.label.rsplit(" ", 1))


class _Rows(QAbstractTableModel):
    """The table's model. It formats only the visible cells, so it stays fast with many rows."""

    def __init__(self) -> None:
        super().__init__()
        self.sheet = MicrographTable()
        self.rows: Array = np.zeros(0, int)
        self.order = "", False  # by which key, and whether descending

    @property
    def keys(self) -> list[str]:
        return ["", "name", *(each.name for each in self.sheet.measures)]

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return _FIRST_MEASURE + len(self.sheet.measures)

    def text(self, at: int, column: int) -> str:
        if column < _FIRST_MEASURE:
            mark = "× " if self.sheet.screening.rejected[at] else ""
            return printable(self.sheet.names[at]) if column else f"{mark}{at + 1}"
        measure = self.sheet.measures[column - _FIRST_MEASURE]
        return f"{measure.values[at]:,.{measure.decimals}f}" if np.isfinite(measure.values[at]) else "–"

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= self.columnCount():
            return None
        if role == _Role.DisplayRole:
            # Qt's own arrow would lie over text that is set to the right.
            arrow = (" ▴", " ▾")[self.order[1]] if self.keys[section] == self.order[0] else ""
            return ["No.", "Micrograph", *map(_heading, self.sheet.measures)][section] + arrow
        if role == _Role.ToolTipRole and section >= _FIRST_MEASURE:
            return tip(f"To filter by it, type {self.keys[section]}>NUMBER")
        return cell_alignment(section != 1) if role == _Role.TextAlignmentRole else None

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        if role == _Role.DisplayRole:
            return self.text(int(self.rows[index.row()]), index.column())
        if role == _Role.ForegroundRole:
            screening, column = self.sheet.screening, index.column()
            fails = screening.rejected if column < _FIRST_MEASURE else screening.failing.get(self.keys[column])
            return QColor(theme().failed) if fails is not None and fails[self.rows[index.row()]] else None
        if role == _Role.ToolTipRole and index.column() == 1:
            return tip(self.text(int(self.rows[index.row()]), 1))
        return cell_alignment(index.column() != 1) if role == _Role.TextAlignmentRole else None


class MicrographsPanel(Panel):
    """Shows the selected job's micrographs, with the columns of related jobs."""

    title = "Micrographs"
    commands = (Command("save_micrographs", "File", "Save accepted micrographs…", lambda panel: panel.ask_to_save()),)

    @staticmethod
    def applies(context: PlotContext) -> bool:
        run = context.selected_run
        return run is not None and job_with_micrographs(run, context.all_runs).micrographs is not None

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._rows = _Rows()
        self._chosen: str | None = None  # by name, since rows come and move
        self._arranging = False
        self.progress, self.sources = ElidedLabel("title"), ElidedLabel("muted")
        self.search = search_box("Filter: name, fit>6, rejected", lambda _: self._arrange())
        self.search.setMinimumWidth(230)
        self.measure = ValueComboBox(lambda _: self._show_charts())
        self.measure.setToolTip("The measure to chart")
        self.by_order, self.histogram, self.detail = Card(services), Card(services), Card(services)
        self.by_order.canvas.clicked.connect(self._choose_point)
        self.histogram.canvas.allow_moving_guides()
        self.histogram.canvas.guide_moved.connect(self._move_limit)
        self.tally = ElidedLabel("")
        self.reset = button("Reset limits", lambda: self.model.set_micrograph_limits(self._limits_key, {}))
        self.reset.setToolTip("Go back to the automatic limits. To set a limit, drag its line on the histogram.")
        self.save = button("Save accepted…", self.ask_to_save)
        self._limits_key = ""
        self.table = self._make_table()
        self.pictures = MicrographView(services)
        charts = row((self.by_order, 1), (self.histogram, 1), (self.detail, 1))
        lower = splitter((self.table, 1200), (self.pictures, 1000))
        split = splitter((charts, 1000), (lower, 1000), vertical=True, collapsible=False)
        heading = row(self.progress, (self.sources, 1), self.search, self.measure)
        self.setLayout(column(heading, row((self.tally, 1), self.reset, self.save), (split, 1), margin=GAP))

    def _make_table(self) -> QTableView:
        table = PlainTable(self._rows, self.sort_by)
        table.setTextElideMode(Qt.TextElideMode.ElideLeft)  # names differ at their ends
        table.setSelectionMode(table.SelectionMode.SingleSelection)
        table.selectionModel().currentChanged.connect(self._choose_cell)
        return table

    def cards(self) -> list[Card]:
        return [self.by_order, self.histogram, self.detail, self.pictures.image, self.pictures.rings]

    def refresh(self) -> None:
        context = self.model.context
        if self.applies(context):
            self.workers.tables.submit(id(self), lambda: micrograph_table(context).prepared(), self._show_sheet)

    def _show_sheet(self, sheet: MicrographTable | Exception) -> None:
        if isinstance(sheet, Exception):
            self.sources.setText(str(sheet))
            return
        before = self._rows.sheet
        is_same_job = bool(before.sources) and before.sources[0].run.id == sheet.sources[0].run.id
        has_new_columns = [each.label for each in before.measures] != [each.label for each in sheet.measures]
        self._offer_measures(sheet, self.measure.value if is_same_job else None)
        self._arrange(sheet)
        if has_new_columns or not is_same_job:
            self._fit_columns()
        others = [each.run.name for each in sheet.sources[1:]]
        self.sources.setText(f"With the columns of {' and '.join(others)}." if others else "")
        self._limits_key = limits_key(sheet.sources[0].run)
        self.tally.setText(sheet.tally)
        self.reset.setEnabled(self._limits_key in self.model.context.micrograph_limits)
        self.save.setVisible(sheet.sources[0].micrographs.write_subset is not None)
        self._show_charts()

    def _offer_measures(self, sheet: MicrographTable, chosen: str | None) -> None:
        titles = {each.name: each.title for each in sheet.measures}
        self.measure.offer(titles, chosen, fallback=next(iter(titles), None))

    def _move_limit(self, guide: int, value: float) -> None:
        chosen = self.model.context.micrograph_limits.get(self._limits_key, {})
        moved = self._rows.sheet.with_limit(self.measure.value, guide, value)
        self.model.set_micrograph_limits(self._limits_key, {**chosen, **moved})

    def ask_to_save(self) -> None:
        """Ask for a file name, and save the accepted micrographs."""
        sheet = self._rows.sheet

        def write(path: Path) -> str:
            with saving(path) as part:
                count = sheet.write_accepted(part)
            left = (~sheet.screening.rejected).sum() - count
            later = f"; {left:,} more can be saved once the job has added them to its table" if left else ""
            return f"Saved {counted(count, 'micrograph')} to {path}{later}"

        def save(path: Path) -> None:
            self.workers.run_file_task(partial(write, path), self.messages.show_status)

        if sheet.sources:
            suffix = sheet.sources[0].micrographs.subset_suffix
            name, kinds = f"accepted{suffix}", f"Micrographs (*{suffix})"
            self.ask_path_outside_jobs("Save accepted micrographs", name, kinds, save)

    def _fit_columns(self) -> None:
        rows, width = self._rows, self.fontMetrics().horizontalAdvance
        for at in range(rows.columnCount()):
            heading = rows.headerData(at, Qt.Orientation.Horizontal).split("\n")
            texts = [*heading, ("" if at else "× ") + rows.text(len(rows.sheet.names) - 1, at)]
            self.table.setColumnWidth(at, min(max(map(width, texts)) + 28, 420))

    def sort_by(self, column: int) -> None:
        """Sort by a column, or reverse the order if the table is already sorted by it."""
        key = self._rows.keys[column]
        self._rows.order = key, self._rows.order == (key, False)
        self._arrange()
        self.table.scrollToTop()
        self._chart_column(column)

    def _arrange(self, sheet: MicrographTable | None = None) -> None:
        rows, sheet = self._rows, sheet or self._rows.sheet
        if not sheet.sources:
            return
        scrolled = self.table.verticalScrollBar().value()
        rows.beginResetModel()
        rows.sheet, rows.rows = sheet, sheet.rows(self.search.text(), *rows.order)
        rows.endResetModel()
        self._mark_chosen()
        self.table.verticalScrollBar().setValue(scrolled)
        passing = f" · {len(rows.rows):,} pass the filter" if self.search.text().strip() else ""
        self.progress.setText(f"{sheet.sources[0].micrographs.progress} done{passing}")

    def _chosen_row(self) -> int | None:
        names = self._rows.sheet.names
        return names.index(self._chosen) if self._chosen in names else None

    def _mark_chosen(self) -> None:
        self._arranging = True
        for place in np.flatnonzero(self._rows.rows == self._chosen_row()):
            self.table.selectRow(int(place))
        self._arranging = False

    def _chart_column(self, column: int) -> None:
        if column >= _FIRST_MEASURE and self._rows.keys[column] != self.measure.value:
            self._offer_measures(self._rows.sheet, self._rows.keys[column])
            self._show_charts()
        else:
            self._show_detail()

    def _choose_cell(self, index: QModelIndex) -> None:
        if index.isValid() and not self._arranging:
            self._chosen = self._rows.sheet.names[self._rows.rows[index.row()]]
            self._chart_column(index.column())

    def _choose_point(self, x: float, y: float) -> None:
        """Select the point nearest on the screen, since an outlier shares its x pixel with many others."""
        canvas, chart = self.by_order.canvas, self.by_order.chart
        if chart is None:
            return
        trace, names = chart.lines[0].trace, self._rows.sheet.names
        across = (trace.x - x) * canvas.area.width() / np.ptp(canvas.x_span)
        distance = np.hypot(across, (trace.y - y) * canvas.area.height() / np.ptp(canvas.y_span))[: len(names)]
        if np.isfinite(distance).any():
            self._chosen = names[int(np.nanargmin(distance))]
            self._mark_chosen()
            self._show_detail()

    def _show_charts(self) -> None:
        measure = self.measure.value or ""
        self.by_order.show_spec(ChartSpec("micrographs", measure=measure))
        self.histogram.show_spec(ChartSpec("micrograph_histogram", measure=measure))
        self._show_detail()

    def _show_detail(self) -> None:
        """Show the selected micrograph's drift or CTF fit, preferably from the job whose measure is charted."""
        self.pictures.show_micrograph(None if self._chosen_row() is None else self._chosen)
        sources = [each for each in self._rows.sheet.sources if each.micrographs.detail]
        self.detail.setVisible(bool(sources))
        if not sources:
            return
        source = next((each for each in sources if each.micrographs.measure(self.measure.value)), sources[0])
        title, chosen, at = source.micrographs.detail_title, self._chosen, self._chosen_row()

        def show(result: Chart | Exception) -> None:
            if chosen == self._chosen:
                if isinstance(result, Exception):  # Another micrograph's chart must not stay.
                    self.detail.show_message("", title=title)
                self.detail.show_result(result)

        if at is None:
            self.detail.show_message("Click a row or a point.", title=title)
        else:
            self.workers.charts.submit(id(self), lambda: detail_chart(source, at), show)
