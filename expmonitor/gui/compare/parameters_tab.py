"""The Parameters tab: parallel coordinates of the listed runs, above a table of the chosen runs' parameters."""

from collections.abc import Sequence
from functools import partial

from PyQt5.QtWidgets import QApplication

from expmonitor.analysis.parameters import params_notes
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.compare.parallel import population
from expmonitor.charts.compare.parameter_table import parameter_table, provenance_table
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.compare.parallel_card import ParallelCard
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    button,
    check,
    column,
    row,
    search_box,
    show_text,
    splitter,
)
from expmonitor.gui.widgets.table import TableView

_MOST_COLUMNS = 50


def _summary(shown: Sequence[StyledRun], wanted: int) -> str:
    if not shown:
        return "No run passes the filter."
    notes = params_notes([each.run for each in shown])
    if unknown := [each.label for each in shown if not each.run.params]:
        notes.append(f"No parameters are known of {', '.join(unknown)}.")
    if wanted > len(shown):
        notes.insert(0, f"The first {len(shown)} of {wanted} runs are shown.")
    return " ".join(notes)


class ParametersPanel(Panel):
    """The tab that shows parameters. The selected run is the table's first column, followed by the ticked runs."""

    title = "Parameters"
    commands = (
        Command("copy_parameters", "File", "Copy the parameters", lambda tab: tab.copy()),
        Command("beside", "View", "Show or hide the ticked runs' values", lambda tab: tab.beside.click()),
        Command("differing", "View", "Show or hide equal parameters", lambda tab: tab.differing.click()),
        Command("as_written", "View", "Switch between file order and topics", lambda tab: tab.as_written.click()),
        Command("parallel_axes", "View", "Choose the axes…", lambda tab: tab.plot.ask_for_axes()),
        Command("undo_brush", "View", "Undo the last brush", lambda tab: tab.plot.undo_brush()),
        Command("clear_brushes", "View", "Clear the brushes", lambda tab: tab.plot.clear_brushes()),
    )

    @staticmethod
    def applies(context: PlotContext) -> bool:
        # A brush that leaves no run must not hide the tab.
        return any(each.run.params or each.run.origin.keys() - {"host"} for each in population(context))

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.plot, self.table = ParallelCard(services), TableView(self.workers.tables)
        self.provenance = TableView(self.workers.tables)
        self.provenance.refits = True
        self.summary = ElidedLabel("muted")
        self.search = search_box("Search names and values", self.table.search)
        self.beside = check("Beside the ticked runs", self._choose)
        self.differing = check("Only those that differ", self._choose, "Ignore the runs' own paths and IDs")
        hint = "Include aliases of settings, and options that are off"
        self.as_written = check("All, as written", self._choose, hint)
        self._choices = {"parameters_beside": self.beside, "parameters_differing": self.differing}
        self._choices["parameters_as_written"] = self.as_written
        controls = row((self.search, 1), *self._choices.values(), button("Copy", self.copy), spacing=12)
        tables = column(controls, (self.table, 1), self.provenance, self.summary)
        self.setLayout(column(splitter((self.plot, 540), (tables, 460), vertical=True), margin=GAP))

    def _choose(self, _: bool) -> None:
        for name, box in self._choices.items():
            self.model.set_preference(name, "on" if box.isChecked() else "off")
        self.refresh()

    def refresh(self) -> None:
        for name, box in self._choices.items():
            box.setChecked(self.model.preference(name, "on" if box is self.beside else "off") == "on")
        context = self.model.context
        first = [context.selected] if context.selected else []
        others = [each for each in context.ticked if each.run is not context.selected_run]
        wanted = first + others if self.beside.isChecked() else first
        shown = wanted[:_MOST_COLUMNS]
        self.beside.setVisible(bool(others))
        self.differing.setVisible(len(shown) > 1)
        self.as_written.setVisible(any(each.run.settings for each in shown))
        only_differing = len(shown) > 1 and self.differing.isChecked()
        self.table.show_table(partial(parameter_table, shown, only_differing, self.as_written.isChecked()))
        self.provenance.setVisible(any(each.run.provenance for each in shown))
        self.provenance.setFixedHeight((self.fontMetrics().height() + 9) * (min(len(shown), 4) + 1) + 10)
        self.provenance.show_table(partial(provenance_table, shown))
        show_text(self.summary, _summary(shown, len(wanted)))
        self.plot.refresh()

    def copy(self) -> None:
        """Copy the table as it is shown to the clipboard, as CSV."""
        table = self.table.as_shown()
        rows = tuple((name.strip(), *cells) for name, *cells in table.rows)
        QApplication.clipboard().setText(table._replace(rows=rows).csv())
        self.messages.show_status("The parameters are on the clipboard as CSV")

    def charts(self) -> list[Chart]:
        return [self.plot.chart] if self.plot.chart else []

    def specs(self) -> list[ChartSpec]:
        return [self.plot.spec] if self.plot.chart and self.plot.spec else []
