"""Every series of the ticked runs."""

from __future__ import annotations

from fnmatch import fnmatchcase

from expmonitor.charts import catalogue
from expmonitor.charts.scene import PlotContext
from expmonitor.gui.desk import Desk
from expmonitor.gui.panels.base import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP, Grid
from expmonitor.gui.widgets import check, column, label, row, search_box

MOST_TOGETHER = 12


class Metrics(Panel):
    title = "Metrics"

    @staticmethod
    def applies(scene: PlotContext) -> bool:
        return bool(scene.metrics)

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.search = search_box("Filter metrics: loss acc, or train_*", lambda text: self._filtered())
        self.together = check("On one chart", lambda on: self._filtered(), "All the metrics that the filter leaves")
        self.count, self.grid = label(name="muted"), Grid(desk, (330, 240))
        self.setLayout(column(row((self.search, 1), self.together, None, self.count), (self.grid, 1), margin=GAP))

    def _filtered(self) -> None:
        self.grid.bar.setValue(0)
        self.refresh()

    def refresh(self) -> None:
        specs, words = catalogue.metric_specs(self.desk.scene), self.search.text().lower().split()
        names = [
            name
            for (name,) in (spec.args for spec in specs)
            if not words or any(word in name.lower() or fnmatchcase(name.lower(), word) for word in words)
        ]
        if together := self.together.isChecked():
            names = names[:MOST_TOGETHER]
        self.count.setText(f"{len(names):,} of {len(specs):,} metrics")
        items = [catalogue.metrics(*names)] if together and names else list(map(catalogue.metrics, names))
        self.grid.show_items(items, "No metric matches the filter.")

    def cards(self) -> list[Card]:
        return self.grid.cards
