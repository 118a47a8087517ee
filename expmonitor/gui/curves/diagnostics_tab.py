"""Defines the Diagnostics tab, which shows the selected run's diagnostic charts and tables."""

from functools import partial

from expmonitor.charts import pages
from expmonitor.charts.context import PlotContext
from expmonitor.charts.tables import ReportTable
from expmonitor.gui.panel import GridPanel
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    ValueComboBox,
    column,
    container,
    row,
    search_box,
    show_text,
    splitter,
)
from expmonitor.gui.widgets.table import TableView
from expmonitor.model.run import Run


def _table(run: Run, title: str) -> ReportTable:
    table = run.tables[title]
    return ReportTable.from_columns({name: table.column(name) for name in table.names})


class DiagnosticsPanel(GridPanel):
    """Shows charts on the left, and one table at a time on the right."""

    title = "Diagnostics"

    @staticmethod
    def applies(context: PlotContext) -> bool:
        run = context.selected and context.selected.run
        return bool(run and (run.tables or pages.diagnostic_specs(context)))

    def __init__(self, services: Services) -> None:
        super().__init__(services, (320, 250))
        self.table, self.summary = TableView(self.workers.tables), ElidedLabel("muted")
        self.which = ValueComboBox(lambda title: self.refresh())
        self.search = search_box("Search", self.table.search)
        self.records = container(column(row(self.which, (self.search, 1)), (self.table, 1), self.summary))
        self.setLayout(column(splitter((self.grid, 1000), (self.records, 380)), margin=GAP))

    def refresh(self) -> None:
        if (selected := self.model.context.selected) is None:
            return
        run, specs = selected.run, pages.diagnostic_specs(self.model.context)
        self.grid.setVisible(bool(specs))
        self.grid.show_items(specs)
        self.records.setVisible(bool(run.tables))
        if run.tables:
            self.which.offer({title: title for title in run.tables})
            title = self.which.value if self.which.value in run.tables else next(iter(run.tables))
            self.table.show_table(partial(_table, run, title))
            show_text(self.summary, run.tables[title].summary)
