"""All listed runs in one table, and a parameter against a result."""

from __future__ import annotations

from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QApplication, QFormLayout, QMenu, QSplitter

from expmonitor.charts import results
from expmonitor.charts.chart import Spec
from expmonitor.charts.export import save_text
from expmonitor.charts.progress import metric_names, parts_of
from expmonitor.charts.scene import PlotContext
from expmonitor.charts.settings import differing, is_seed, text_of
from expmonitor.charts.tables import TABLE_FORMATS, Table
from expmonitor.charts.vocabulary import natural, rank
from expmonitor.gui.desk import Desk
from expmonitor.gui.dialogs.forms import ask_path
from expmonitor.gui.panels.base import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP
from expmonitor.gui.table import TableView
from expmonitor.gui.widgets import Choice, Elided, button, column, holder, row

_TABLES = {"": "Runs", "strong": "Strong scaling", "weak": "Weak scaling"}
_FORMATS = {".csv": "CSV", ".md": "Markdown", ".tex": "LaTeX"}


class _Summary(NamedTuple):
    table: Table
    tally: list[str]
    names: list[str]
    metrics: dict[str, bool]
    settings: dict[str, list[str]]  # each differing parameter's values
    can_scale: bool


def _summarise(scene: PlotContext, objectives: list[str], goal: str, kind: str) -> _Summary:
    runs = [each.run for each in scene.listed]
    names = sorted({name for run in runs for name in metric_names(run)}, key=lambda name: (rank(name), natural(name)))
    usable = [name for name in objectives if name in names]
    metrics = results.directions(usable or results.default_objective(runs), goal if usable else "")
    scales = results.can_scale(runs)
    table = results.scaling(runs, kind) if kind and scales else results.comparison(scene.listed, metrics)
    runs = [run for run in runs if any(parts_of(run, name) for name in list(metrics)[:1])]
    settings = {
        key: sorted(set(filter(None, (text_of(run, key) for run in runs))), key=natural) for key in differing(runs)
    }
    return _Summary(table, results.tally(scene.listed), names, metrics, settings, scales)


class Compare(Panel):
    title = "Compare"

    @staticmethod
    def applies(scene: PlotContext) -> bool:
        return len(scene.others) > 1

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._summary: _Summary | None = None
        self.kind = Choice(lambda kind: self.refresh(), _TABLES)
        self.objective = Choice(lambda name: self._choose([name, *self._extras()], ""), letters=18)
        goals = {"min": "lower is better", "max": "higher is better"}
        self.goal = Choice(lambda goal: self._choose([self.objective.value, *self._extras()], goal), goals)
        self.extra = Choice(self._toggle_extra, letters=13)
        copy, menu = button("Copy as", lambda: None), QMenu(self)
        for suffix, name in _FORMATS.items():
            menu.addAction(name, lambda suffix=suffix: self.copy(suffix))
        copy.setMenu(menu)
        self.table, self.tally, self.failures = TableView(), Elided(), Elided("error", most_lines=3)
        self.table.chosen.connect(self._select)
        self.card = Card(desk)
        self.across, self.series, self.baseline_x, self.baseline_series = (
            Choice(self._plot, letters=14) for _ in range(4)
        )
        self.statistic = Choice(self._plot, {"last": "last", "min": "lowest", "max": "highest"})
        self.reduce = Choice(self._plot, {name: name for name in results.REDUCTIONS})
        self.shape = Choice(self._plot, {"lines": "lines", "bars": "bars"})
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
        self.versus = holder(row(form, (self.card, 1), spacing=12))
        splitter = QSplitter(Qt.Orientation.Vertical)
        splitter.setHandleWidth(GAP)
        splitter.addWidget(holder(column((self.table, 1), row(self.tally, (self.failures, 1), spacing=16))))
        splitter.addWidget(self.versus)
        splitter.setSizes([560, 440])
        save = button("Save…", self.ask_to_save)
        controls = row(self.kind, "Objective", self.objective, self.goal, self.extra, None, copy, save)
        self.setLayout(column(controls, (splitter, 1), margin=GAP))

    def _extras(self) -> list[str]:
        return list(self._summary.metrics)[1:] if self._summary else []

    def _choose(self, objectives: list[str], goal: str) -> None:
        self.desk.workspace.objectives, self.desk.workspace.goal = list(dict.fromkeys(objectives)), goal
        self.desk.redraw()

    def _toggle_extra(self, name: str) -> None:
        extras = [each for each in self._extras() if each != name] + [name] * bool(name and name not in self._extras())
        self._choose([self.objective.value, *extras], self.goal.value)

    def _select(self, cells: tuple[object, ...]) -> None:
        for each in self.desk.scene.listed:
            if each.label == cells[0]:
                self.desk.select(each.run.location)

    def refresh(self) -> None:
        workspace = self.desk.workspace
        asked = self.desk.scene, list(workspace.objectives), workspace.goal, self.kind.value
        self.desk.tables.submit(id(self), lambda: _summarise(*asked), self._show)

    def _show(self, summary: _Summary | Exception) -> None:
        if isinstance(summary, Exception):
            self.failures.setText(str(summary))
            return
        self._summary = summary
        self.kind.setVisible(summary.can_scale)
        grouped = self.desk.group_colours()
        self.table.show_table(
            summary.table, {each.label: grouped.get(each.run, each.colour) for each in self.desk.scene.listed}
        )
        self.tally.setText(summary.tally[0])
        self.failures.setText("\n".join(summary.tally[1:40]))
        objective, maximise = next(iter(summary.metrics.items()), ("", False))
        self.objective.offer({name: name for name in summary.names}, objective)
        self.goal.setCurrentIndex(maximise)
        columns = {name: "✓ " * (name in summary.metrics) + name for name in summary.names if name != objective}
        self.extra.offer({"": "More columns"} | columns, "")
        keys = {key: key for key in summary.settings}
        x, series = self._first_axes(summary.settings)
        self.across.offer(keys, fallback=x)
        self.series.offer({"": "(one series)"} | keys, fallback=series)
        self.versus.setVisible(bool(keys and objective))
        self._plot()

    @staticmethod
    def _first_axes(settings: dict[str, list[str]]) -> tuple[str, str]:
        if {"exp.num_gpus", "exp.model"} <= settings.keys():
            return "exp.num_gpus", "exp.model"
        keys = sorted(
            (key for key in settings if not is_seed(key)),
            key=lambda key: (len(settings[key]) > 12, -len(settings[key])),
        )
        return (*keys, "", "")[0], next((key for key in keys[1:] if 1 < len(settings[key]) <= 6), "")

    def _plot(self, *_: object) -> None:
        if not (self._summary and self.across.value and self.objective.value):
            return
        for baseline, key in ((self.baseline_x, self.across.value), (self.baseline_series, self.series.value)):
            baseline.offer({"": "(no baseline)"} | {value: value for value in self._summary.settings.get(key, ())})
        fields = (
            self.across,
            self.objective,
            self.series,
            self.reduce,
            self.statistic,
            self.baseline_x,
            self.baseline_series,
        )
        versus = results.Versus(*(field.value for field in (*fields, self.shape)))
        self.card.show_spec(Spec("versus", astuple(versus)))

    def copy(self, suffix: str) -> None:
        QApplication.clipboard().setText(TABLE_FORMATS[suffix](self.table.as_shown()))
        self.desk.said.emit(f"The table is on the clipboard as {_FORMATS[suffix]}")

    def ask_to_save(self) -> None:
        kinds = ";;".join(f"{name} (*{suffix})" for suffix, name in _FORMATS.items())
        ask_path(self, "Save the table", "runs.csv", kinds, self.save_to)

    def save_to(self, path: Path) -> None:
        text = TABLE_FORMATS.get(path.suffix.lower(), Table.csv)(self.table.as_shown())
        self.desk.in_background(lambda: save_text(path, text), lambda _: self.desk.said.emit(f"Saved {path}"))

    def cards(self) -> list[Card]:
        return [self.card] if self.versus.isVisibleTo(self) else []
