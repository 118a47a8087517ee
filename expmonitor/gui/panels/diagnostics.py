"""The selected run in depth: its diagnostic charts, its parameters and its other records."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import groupby

from PyQt5.QtWidgets import QSplitter

from expmonitor.charts import pages
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.redrawing import all_charts
from expmonitor.charts.tables import ReportTable
from expmonitor.gui.panels.base import Control, Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP, CardGrid
from expmonitor.gui.services import Services
from expmonitor.gui.table import TableView
from expmonitor.gui.widgets import ElidedLabel, ValueComboBox, column, container, row, search_box
from expmonitor.model.run import Run

_PARAMETERS = "Parameters"
_AS_WRITTEN = "All parameters"


def _table(run: Run, title: str) -> ReportTable:
    if title == _PARAMETERS and run.settings:
        rows: list[tuple[str, object]] = []
        for group, members in groupby(run.settings, key=lambda each: each.group):
            # A heading, since a third column would push the values out of so narrow a table.
            rows += [(group.upper(), ""), *((f"  {each.name}", each.value) for each in members)]
        return ReportTable(("name", "value"), tuple(rows))
    if title not in run.tables:
        return ReportTable(("name", "value"), tuple(sorted(run.params.items())))
    table = run.tables[title]
    return ReportTable(table.names, tuple(zip(*map(table.column, table.names), strict=True)))


class DiagnosticsPanel(Panel):
    """Charts on the left, and one table at a time on the right."""

    title = "Diagnostics"
    controls = (Control.CURVES, Control.GROUP)

    @staticmethod
    def applies(context: PlotContext) -> bool:
        run = context.selected and context.selected.run
        return bool(run and (run.params or run.tables or pages.diagnostic_specs(context)))

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.grid, self.table, self.summary = (
            CardGrid(services, (320, 250)),
            TableView(self.workers.tables),
            ElidedLabel("muted"),
        )
        self.which = ValueComboBox(lambda title: self.refresh())
        self.search = search_box("Search", self.table.search)
        self.records = container(column(row(self.which, (self.search, 1)), (self.table, 1), self.summary))
        splitter = QSplitter()
        splitter.setHandleWidth(GAP)
        for index, (part, share) in enumerate(((self.grid, 5), (self.records, 2))):
            splitter.addWidget(part)
            splitter.setStretchFactor(index, share)
        splitter.setSizes([1000, 380])
        self.setLayout(column(splitter, margin=GAP))

    def refresh(self) -> None:
        if (selected := self.model.context.selected) is None:
            return
        run, specs = selected.run, pages.diagnostic_specs(self.model.context)
        self.grid.setVisible(bool(specs))
        self.grid.show_items(specs)
        titles = [_PARAMETERS] * bool(run.params) + [_AS_WRITTEN] * bool(run.settings) + list(run.tables)
        self.records.setVisible(bool(titles))
        self.which.offer({title: title for title in titles})
        title = self.which.value
        self.table.show_table(partial(_table, run, title))
        self.summary.setText(run.tables[title].summary if title in run.tables else run.params_note)
        self.summary.setVisible(bool(self.summary.text()))

    def gather_charts(self, then: Callable[[list[Chart]], object]) -> None:
        shown, context = self.charts(), self.model.context
        self.workers.run_file_task(partial(all_charts, list(self.grid.items), context, shown), then)

    def cards(self) -> list[Card]:
        return self.grid.cards
