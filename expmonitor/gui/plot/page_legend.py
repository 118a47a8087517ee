"""The one legend of runs, or of groups, that a page's charts share."""

from __future__ import annotations

from collections.abc import Sequence

from expmonitor.charts.chart import LegendEntry
from expmonitor.gui.plot.legend import Legend
from expmonitor.gui.workspace_model import WorkspaceModel


def run_entries(model: WorkspaceModel) -> list[LegendEntry]:
    """As a chart that has them all would list them."""
    if groups := model.groups().values():
        return [LegendEntry(f"{each.label} (n={len(each.runs)})", each.colour, names_run=True) for each in groups]
    return [LegendEntry(each.label, each.colour, names_run=True) for each in model.context.compared if each.run.series]


class PageLegend(Legend):
    """It takes a third row, and then shortens names, if that lets it list every run."""

    def _choose_flow(self, entries: Sequence[LegendEntry]) -> tuple[int, int]:
        line = self.fontMetrics().height()
        for widest in (self.width(), 14 * line, 11 * line, 9 * line, 7 * line):
            placed = self._flowed(entries, 3, widest)
            if len({each.text for each in placed if each.entry.colour}) == len({each.label for each in entries}):
                return 3, widest
        return 2, 20 * line
