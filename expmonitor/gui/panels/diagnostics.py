"""The selected run in depth: its diagnostic charts, its parameters and its other records."""

from __future__ import annotations

from collections import Counter

from PyQt5.QtWidgets import QSplitter

from expmonitor.charts import catalogue
from expmonitor.charts.scene import PlotContext
from expmonitor.charts.tables import Table
from expmonitor.gui.desk import Desk
from expmonitor.gui.panels.base import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP, Grid
from expmonitor.gui.table import TableView
from expmonitor.gui.widgets import Choice, Elided, column, holder, row, search_box
from expmonitor.model import Run

_PARAMETERS = "Parameters"


def _table(run: Run, title: str) -> Table:
    if title not in run.tables:
        return Table(("name", "value"), tuple(sorted(run.params.items())))
    columns = tuple(dict.fromkeys(key for record in run.tables[title] for key in record))
    return Table(columns, tuple(tuple(map(record.get, columns)) for record in run.tables[title]))


class Diagnostics(Panel):
    title = "Diagnostics"

    @staticmethod
    def applies(scene: PlotContext) -> bool:
        run = scene.selected and scene.selected.run
        return bool(run and (run.params or run.tables or catalogue.diagnostic_specs(scene)))

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.grid, self.table, self.summary = Grid(desk, (320, 250)), TableView(), Elided("muted")
        self.which = Choice(lambda title: self.refresh())
        self.search = search_box("Search", self.table.search)
        self.records = holder(column(row(self.which, (self.search, 1)), (self.table, 1), self.summary))
        splitter = QSplitter()
        splitter.setHandleWidth(GAP)
        for index, (part, share) in enumerate(((self.grid, 5), (self.records, 2))):
            splitter.addWidget(part)
            splitter.setStretchFactor(index, share)
        splitter.setSizes([1000, 380])
        self.setLayout(column(splitter, margin=GAP))

    def refresh(self) -> None:
        if (selected := self.desk.scene.selected) is None:
            return
        run, specs = selected.run, catalogue.diagnostic_specs(self.desk.scene)
        self.grid.setVisible(bool(specs))
        self.grid.show_items(specs)
        titles = [*[_PARAMETERS] * bool(run.params), *run.tables]
        self.records.setVisible(bool(titles))
        self.which.offer({title: title for title in titles})
        self.table.show_table(_table(run, self.which.value))
        counts = Counter(str(record["status"]) for record in run.tables.get(self.which.value, ()) if "status" in record)
        self.summary.setText(", ".join(f"{count} {status}" for status, count in counts.items()))
        self.summary.setVisible(bool(counts))

    def cards(self) -> list[Card]:
        return self.grid.cards
