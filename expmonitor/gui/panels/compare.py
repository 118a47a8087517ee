"""All listed runs in one table, and a parameter against a result."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QApplication, QFormLayout, QMenu, QSplitter

from expmonitor.analysis.metrics import metric_names, resolve_all
from expmonitor.charts import results
from expmonitor.charts.context import PlotContext
from expmonitor.charts.export import save_text
from expmonitor.charts.names import Meanings
from expmonitor.charts.settings import differing_settings, is_seed, natural, params_notes, text_of
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.tables import TABLE_FORMATS, ReportTable
from expmonitor.gui import run_text
from expmonitor.gui.dialogs.forms import ask_path
from expmonitor.gui.panels.base import Control, Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP
from expmonitor.gui.services import Services
from expmonitor.gui.table import TableView
from expmonitor.gui.widgets import ElidedLabel, ValueComboBox, button, column, container, row
from expmonitor.model.run import Run

_TABLES = {"": "Runs", "strong": "Strong scaling", "weak": "Weak scaling"}
_FORMATS = {".csv": "CSV", ".md": "Markdown", ".tex": "LaTeX"}


class _Summary(NamedTuple):
    table: ReportTable
    tally: list[str]
    names: list[str]
    metrics: dict[str, bool]
    settings: dict[str, list[str]]  # each differing parameter's values
    can_scale: bool
    default_axes: tuple[str, str]  # the parameters for x and for the series


def _default_axes(runs: list[Run], settings: dict[str, list[str]]) -> tuple[str, str]:
    for run in runs:
        if run.sweep_axes and set(run.sweep_axes) <= settings.keys():
            return run.sweep_axes
    keys = sorted(
        (key for key in settings if not is_seed(key)), key=lambda key: (len(settings[key]) > 12, -len(settings[key]))
    )
    return next(iter(keys), ""), next((key for key in keys[1:] if 1 < len(settings[key]) <= 6), "")


def _summarise(
    context: PlotContext, objectives: tuple[str, ...], goal: str, kind: str, states: dict[str, str]
) -> _Summary:
    def word(run: Run) -> str:
        return states.get(run.location, str(run.state))

    runs = [each.run for each in context.listed]
    names = Meanings(runs).in_order(name for run in runs for name in metric_names(run))
    usable = [name for name in objectives if name in names]
    metrics = results.goals(runs, usable or results.default_objective(runs), goal if usable else "")
    scales = results.can_scale(runs)
    if kind and scales:
        table = results.scaling(runs, kind)
    else:
        table = results.comparison(context.listed, metrics, word, differing_settings(runs))
    runs = [run for run in runs if any(resolve_all(run, name) for name in list(metrics)[:1])]
    settings = {
        key: sorted(set(filter(None, (text_of(run, key) for run in runs))), key=natural)
        for key in differing_settings(runs)
    }
    tally = results.tally(context.listed, word)
    tally[0] = ". ".join([tally[0], *params_notes([each.run for each in context.listed])])
    return _Summary(table, tally, names, metrics, settings, scales, _default_axes(runs, settings))


class ComparePanel(Panel):
    """Ranks the listed runs by an objective."""

    title = "Compare"
    controls = (Control.GROUP,)

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return len(context.all_runs) > 1

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._summary: _Summary | None = None
        self._states: dict[str, str] = {}
        services.bridge.polled.connect(self._polled)
        self.kind = ValueComboBox(lambda kind: self.refresh(), _TABLES)
        self.objective = ValueComboBox(lambda name: self._choose([name, *self._extras()], ""), letters=18)
        goals = {"min": "lower is better", "max": "higher is better"}
        self.goal = ValueComboBox(lambda goal: self._choose([self.objective.value, *self._extras()], goal), goals)
        self.extra = ValueComboBox(self._toggle_extra, letters=13)
        copy, menu = button("Copy as", lambda: None), QMenu(self)
        for suffix, name in _FORMATS.items():
            menu.addAction(name, lambda suffix=suffix: self.copy(suffix))
        copy.setMenu(menu)
        self.table, self.tally, self.failures = (
            TableView(self.workers.tables),
            ElidedLabel(),
            ElidedLabel("error", most_lines=3),
        )
        self.table.room_for = {"state": "last seen running"}
        self.table.chosen.connect(self._select)
        self.card = Card(services)
        self.across, self.series, self.baseline_x, self.baseline_series = (
            ValueComboBox(self._plot, letters=14) for _ in range(4)
        )
        self.statistic = ValueComboBox(self._plot, {"last": "last", "min": "lowest", "max": "highest"})
        self.reduce = ValueComboBox(self._plot, {name: name for name in results.REDUCTIONS})
        self.shape = ValueComboBox(self._plot, {"lines": "lines", "bars": "bars"})
        form = QFormLayout()
        form.setContentsMargins(0, 0, 0, 0)
        form.setVerticalSpacing(4)
        for caption, field in (
            ("x", self.across),
            ("A series for each", self.series),
            ("Each run's", self.statistic),
            ("Over repeats", self.reduce),
            ("Relative to x", self.baseline_x),
            ("Relative to series", self.baseline_series),
            ("Draw", self.shape),
        ):
            form.addRow(caption, field)
        self.versus = container(row(form, (self.card, 1), spacing=12))
        splitter = QSplitter(Qt.Orientation.Vertical)
        splitter.setHandleWidth(GAP)
        splitter.addWidget(container(column((self.table, 1), row(self.tally, (self.failures, 1), spacing=16))))
        splitter.addWidget(self.versus)
        splitter.setSizes([560, 440])
        save = button("Save…", self.ask_to_save)
        controls = row(self.kind, "Objective", self.objective, self.goal, self.extra, None, copy, save)
        self.setLayout(column(controls, (splitter, 1), margin=GAP))

    def _extras(self) -> list[str]:
        return list(self._summary.metrics)[1:] if self._summary else []

    def _choose(self, objectives: list[str], goal: str) -> None:
        self.model.set_objectives(objectives, goal)

    def _toggle_extra(self, name: str) -> None:
        extras = [each for each in self._extras() if each != name]
        if name and name not in self._extras():
            extras.append(name)
        self._choose([self.objective.value, *extras], self.goal.value)

    def _select(self, cells: tuple[object, ...]) -> None:
        for each in self.model.context.listed:
            if each.label == cells[0]:
                self.model.select(each.run.location)

    def _qualified_states(self) -> dict[str, str]:
        """By location."""
        bridge = self.services.bridge
        return {
            location: word
            for location, status in bridge.statuses.items()
            if (word := run_text.qualified_state(status, bridge.is_live(status.host)))
        }

    def _polled(self) -> None:
        """A host can go offline with no run changing."""
        if not self.isVisible() or self._qualified_states() != self._states:
            self.invalidate()

    def refresh(self) -> None:
        self._states = self._qualified_states()
        asked = self.model.context, self.model.objectives, self.model.goal, self.kind.value, self._states
        self.workers.tables.submit(id(self), lambda: _summarise(*asked), self._show)

    def _show(self, summary: _Summary | Exception) -> None:
        if isinstance(summary, Exception):
            self.failures.setText(str(summary))
            return
        self._summary = summary
        self.kind.setVisible(summary.can_scale)
        grouped = self.model.group_colours()
        self.table.show_table(
            lambda: summary.table,
            {each.label: grouped.get(each.run, each.colour) for each in self.model.context.listed},
        )
        self.tally.setText(summary.tally[0])
        self.failures.setText("\n".join(summary.tally[1:40]))
        objective, maximise = next(iter(summary.metrics.items()), ("", False))
        self.objective.offer({name: name for name in summary.names}, objective)
        self.goal.setCurrentIndex(maximise)
        columns = {
            name: f"✓ {name}" if name in summary.metrics else name for name in summary.names if name != objective
        }
        self.extra.offer({"": "More columns"} | columns, "")
        keys = {key: key for key in summary.settings}
        x, series = summary.default_axes
        self.across.offer(keys, fallback=x)
        self.series.offer({"": "(one series)"} | keys, fallback=series)
        self.versus.setVisible(bool(keys and objective))
        self._plot()

    def _plot(self, *_: object) -> None:
        if not (self._summary and self.across.value and self.objective.value):
            return
        for baseline, key in ((self.baseline_x, self.across.value), (self.baseline_series, self.series.value)):
            baseline.offer({"": "(no baseline)"} | {value: value for value in self._summary.settings.get(key, ())})
        spec = ChartSpec(
            "versus",
            x=self.across.value,
            metric=self.objective.value,
            series=self.series.value,
            reduce=self.reduce.value,
            statistic=self.statistic.value,
            baseline_x=self.baseline_x.value,
            baseline_series=self.baseline_series.value,
            shape=self.shape.value,
        )
        self.card.show_spec(spec)

    def copy(self, suffix: str) -> None:
        QApplication.clipboard().setText(TABLE_FORMATS[suffix](self.table.as_shown()))
        self.messages.show_status(f"The table is on the clipboard as {_FORMATS[suffix]}")

    def ask_to_save(self) -> None:
        kinds = ";;".join(f"{name} (*{suffix})" for suffix, name in _FORMATS.items())
        ask_path(self, "Save the table", "runs.csv", kinds, self.save_to)

    def save_to(self, path: Path) -> None:
        text = TABLE_FORMATS.get(path.suffix.lower(), ReportTable.csv)(self.table.as_shown())
        self.workers.run_file_task(lambda: save_text(path, text), lambda _: self.messages.show_status(f"Saved {path}"))

    def cards(self) -> list[Card]:
        return [self.card] if self.versus.isVisibleTo(self) else []
