"""Every series of the ticked runs."""

from __future__ import annotations

from fnmatch import fnmatchcase

from expmonitor.charts import catalogue, pages
from expmonitor.charts.context import PlotContext
from expmonitor.gui.panels.base import Control, Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP, CardGrid
from expmonitor.gui.services import Services
from expmonitor.gui.widgets import check, column, label, row, search_box

MOST_TOGETHER = 12


def _matches(name: str, words: list[str]) -> bool:
    return not words or any(word in name or fnmatchcase(name, word) for word in words)


class MetricsPanel(Panel):
    """A chart for each metric that its filter leaves, or one for all."""

    title = "Metrics"
    controls = (Control.CURVES, Control.GROUP)

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.metrics)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.search = search_box("Filter metrics: loss acc, or train_*", lambda text: self._filtered())
        self.together = check("On one chart", lambda on: self._filtered(), "All the metrics that the filter leaves")
        self.count, self.grid = label(name="muted"), CardGrid(services, (330, 240))
        self.setLayout(column(row((self.search, 1), self.together, None, self.count), (self.grid, 1), margin=GAP))

    def _filtered(self) -> None:
        self.grid.bar.setValue(0)
        self.refresh()

    def refresh(self) -> None:
        specs, words = pages.metric_specs(self.model.context), self.search.text().lower().split()
        every = [name for spec in specs for name in spec.arguments.get("names", ())]
        names = [name for name in every if _matches(name.lower(), words)]
        if self.together.isChecked() and names:
            names = names[:MOST_TOGETHER]
            items = [catalogue.metrics(*names)]
        else:
            items = list(map(catalogue.metrics, names))
        items += [spec for spec in specs if "names" not in spec.arguments]  # these say what is left out
        self.count.setText(f"{len(names):,} of {len(every):,} metrics")
        self.grid.show_items(items, "No metric matches the filter.")

    def cards(self) -> list[Card]:
        return self.grid.cards
