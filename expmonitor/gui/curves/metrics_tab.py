"""Defines the Metrics tab, which shows every series of the ticked runs."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from expmonitor.charts import catalogue, pages
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.single_values import SingleValue, without_single_values
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.panel import ONLY_VALUES, ChartPage, Command
from expmonitor.gui.plot.grid import Section
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import GAP, check, column, label, row, search_box

MOST_TOGETHER = 12
_MOST_LONE_SECTIONS = 4
_NO_PREFIX = "Other"


def _matches(name: str, words: list[str]) -> bool:
    return not words or any(word in name or fnmatchcase(name, word) for word in words)


def _by_prefix(specs: Sequence[ChartSpec]) -> dict[str, list[ChartSpec]]:
    """Group the charts by their metrics' prefix. If many prefixes have only one chart, those share a section."""
    titles = []
    for spec in specs:
        prefix, slash, _ = spec.arguments.get("names", ("",))[0].partition("/")
        titles.append(prefix + slash if slash else _NO_PREFIX)
    lone = {title for title, count in Counter(titles).items() if count == 1}
    sections: dict[str, list[ChartSpec]] = {}
    for title, spec in zip(titles, specs, strict=True):
        sections.setdefault(_NO_PREFIX if title in lone and len(lone) > _MOST_LONE_SECTIONS else title, []).append(spec)
    return sections


class _Matches(NamedTuple):
    """The metrics that match the filter."""

    sections: dict[str, list[ChartSpec]]
    singles: list[SingleValue]
    count_text: str


def _matching(words: list[str], is_together: bool, context: PlotContext) -> _Matches:
    specs = pages.metric_specs(context)
    every = [name for spec in specs for name in spec.arguments.get("names", ())]
    names = [name for name in every if _matches(name.lower(), words)]
    items, singles = without_single_values(context, list(map(catalogue.metrics, names)))
    if is_together and items:
        items = [catalogue.metrics(*(spec.arguments["names"][0] for spec in items[:MOST_TOGETHER]))]
    shown = len(singles) + sum(len(spec.arguments["names"]) for spec in items)
    items += [spec for spec in specs if "names" not in spec.arguments]  # these say what is left out
    return _Matches(_by_prefix(items), singles, f"{shown:,} of {len(every):,} metrics")


class MetricsPanel(ChartPage):
    """Shows a chart for each metric that matches its filter, or one chart for all of them."""

    title = "Metrics"
    commands = (Command("fold", "View", "Collapse or expand all metrics", lambda tab: tab.fold_or_unfold_all()),)

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.metrics)

    def __init__(self, services: Services) -> None:
        super().__init__(services, (310, 175))
        self.search = search_box("Filter metrics: loss acc, or train_*", lambda text: self._filtered())
        self.together = check("On one chart", lambda on: self._filtered(), "Draw all matching metrics on one chart")
        self.count = label(name="muted")
        self._folded_in_search: set[str] = set()
        self.grid.heading_clicked.connect(self._toggle)
        controls = row((self.search, 1), self.together, None, self.count)
        self.setLayout(column(controls, self.value_tiles, (self.grid, 1), margin=GAP))

    @property
    def _folded(self) -> set[str]:
        """Return the collapsed sections. A search has its own set, so that it shows all matches at first."""
        if self.search.text().strip():
            return self._folded_in_search
        return set(filter(None, self.model.preference("folded").split("\t")))

    def _set_folded(self, titles: set[str]) -> None:
        if self.search.text().strip():
            self._folded_in_search = titles
        else:
            self.model.set_preference("folded", "\t".join(sorted(titles)))
        self.refresh()

    def _toggle(self, title: str) -> None:
        self._set_folded(self._folded ^ {title})

    def fold_or_unfold_all(self) -> None:
        titles = {each.title for each in self.grid.sections}
        self._set_folded(self._folded | titles if self.grid.items else self._folded - titles)

    def _filtered(self) -> None:
        self._folded_in_search = set()
        self.grid.bar.setValue(0)
        self.refresh()

    def refresh(self) -> None:
        self._choose_then(partial(_matching, self.search.text().lower().split(), self.together.isChecked()), self._show)

    def _show(self, found: _Matches) -> None:
        self.count.setText(found.count_text)
        self.value_tiles.show_values(found.singles, is_alone=not found.sections)
        if len(found.sections) > 1:
            folded = self._folded
            self.grid.show_sections([Section(title, own, title in folded) for title, own in found.sections.items()])
        else:
            items = next(iter(found.sections.values()), [])
            self.grid.show_items(items, ONLY_VALUES if found.singles else "No metric matches the filter.")
