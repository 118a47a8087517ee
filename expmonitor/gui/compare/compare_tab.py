"""The Compare tab: a ranked table of runs, and a plot of a parameter against a result."""

from PyQt5.QtCore import QSignalBlocker
from PyQt5.QtWidgets import QFormLayout, QSpinBox

from expmonitor.charts.compare import results
from expmonitor.charts.compare.ranking import Ranking, RankingChoices, build_ranking
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.export.table_saving import TableSaver
from expmonitor.gui.panel import Command, Control, Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.runs import run_text
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import GAP, ElidedLabel, ValueComboBox, column, container, row, show_text, splitter
from expmonitor.gui.widgets.table import TableView
from expmonitor.model.run import Run

_TABLES = {"": "Runs", "strong": "Strong scaling", "weak": "Weak scaling"}


def _with_tick(text: str, is_ticked: bool) -> str:
    return f"✓ {text}" if is_ticked else text


class ComparePanel(Panel):
    """The tab that ranks the ticked runs or a folder's runs by an objective."""

    title = "Compare"
    commands = (Command("table", "File", "Save the comparison &table…", lambda tab: tab.saver.ask_to_save()),)
    controls = (Control.GROUP,)

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return len(context.all_runs) > 1

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._ranking: Ranking | None = None
        self._states: dict[str, str] = {}
        services.bridge.polled.connect(self._polled)
        self.kind = ValueComboBox(lambda kind: self.refresh(), _TABLES)
        self.objective = ValueComboBox(lambda name: self._choose([name, *self._extras()], ""), letters=14)
        goals = {"min": "lower is better", "max": "higher is better"}
        self.goal = ValueComboBox(lambda goal: self._choose([self.objective.value, *self._extras()], goal), goals)
        statistics = {"best": "by best value", "last": "by last value", "last:N": "by mean of last"}
        self.rank_by = ValueComboBox(self._rank, statistics)
        self.last_count = QSpinBox()
        self.last_count.setRange(1, 99_999)
        self.last_count.setValue(5)
        self.last_count.setToolTip("How many of each run's last points are averaged")
        self.last_count.setKeyboardTracking(False)
        self.last_count.hide()
        self.last_count.valueChanged.connect(self._rank)
        self.extra = ValueComboBox(self._toggle_extra, letters=11)
        self.table, self.tally = TableView(self.workers.tables), ElidedLabel()
        self.failures = ElidedLabel("error", most_lines=2)
        self.saver = TableSaver(services, self.table.as_shown, "Save the table", "runs.csv")
        self.table.room_for = {"state": "last seen running"}
        self.table.chosen.connect(self._select)
        self.card = Card(services)
        self.across, self.series, self.baseline_x, self.baseline_series = (
            ValueComboBox(self._plot, letters=14) for _ in range(4)
        )
        self.reduce = ValueComboBox(self._plot, {name: name for name in results.REDUCTIONS})
        self.shape = ValueComboBox(self._plot, {"lines": "lines", "bars": "bars"})
        form = QFormLayout()
        form.setContentsMargins(0, 0, 0, 0)
        form.setVerticalSpacing(4)
        form.addRow("x", self.across)
        form.addRow("A series for each", self.series)
        form.addRow("Over repeats", self.reduce)
        form.addRow("Relative to x", self.baseline_x)
        form.addRow("Relative to series", self.baseline_series)
        form.addRow("Draw", self.shape)
        self.parameter_plot = container(row(form, (self.card, 1), spacing=12))
        table = column((self.table, 1), row((self.tally, 1), self.saver), self.failures)
        parts = splitter((table, 560), (self.parameter_plot, 440), vertical=True)
        controls = self.kind, "Objective", self.objective, self.goal, self.rank_by, self.last_count, self.extra
        self.setLayout(column(row(*controls, None), (parts, 1), margin=GAP))

    def _extras(self) -> list[str]:
        return list(self._ranking.measures.metrics)[1:] if self._ranking else []

    def _choose(self, objectives: list[str], goal: str) -> None:
        self.model.set_objectives(filter(None, objectives), goal)  # runs without curves offer none

    def _rank(self, *_: object) -> None:
        self.model.set_ranking(self.rank_by.value.replace("N", str(self.last_count.value())), self.model.at_best)

    def _toggle_extra(self, choice: tuple[str, bool]) -> None:
        name, at_best = choice
        if not (name and self._ranking):
            return
        chosen = self._ranking.measures.at_best if at_best else self._extras()
        names = [each for each in chosen if each != name] if name in chosen else [*chosen, name]
        if at_best:
            self.model.set_ranking(self.model.rank_by, names)
        else:
            self._choose([self.objective.value, *names], self.goal.value)

    def _select(self, cells: tuple[object, ...]) -> None:
        for each in self.model.context.listed:
            if each.label == cells[0]:
                self.model.select(each.run.location, keep_scope=True)

    def _qualified_states(self) -> dict[str, str]:
        """Return, by location, the states that need a qualifier, such as "last seen running"."""
        bridge = self.services.bridge
        return {
            location: word
            for location, status in bridge.statuses.items()
            if (word := run_text.qualified_state(status, bridge.is_live(status.host)))
        }

    def _polled(self) -> None:
        """Refresh when a host goes offline or comes back, since no run changes then."""
        if not self.isVisible() or self._qualified_states() != self._states:
            self.invalidate()

    def refresh(self) -> None:
        self._states = self._qualified_states()
        model = self.model
        context, states = model.context, self._states
        choices = RankingChoices(model.objectives, model.goal, model.rank_by, model.at_best, self.kind.value)

        def word(run: Run) -> str:
            return states.get(run.location, str(run.state))

        self.workers.tables.submit(id(self), lambda: build_ranking(context, choices, word), self._show)

    def _show(self, ranking: Ranking | Exception) -> None:
        if isinstance(ranking, Exception):
            show_text(self.failures, str(ranking))
            return
        self._ranking = ranking
        self.kind.setVisible(ranking.can_scale)
        self.table.show_table(lambda: ranking.table, ranking.colours)
        self.tally.setText(ranking.summary)
        show_text(self.failures, "\n".join(ranking.failures[:39]))
        measures = ranking.measures
        objective = measures.objective
        unranked = {"": "(none)"} if ranking.names and not objective else {}
        self.objective.offer(unranked | {name: name for name in ranking.names}, objective)
        self.goal.setCurrentIndex(measures.metrics.get(objective, False))
        count = results.last_count(self.model.rank_by)
        self.rank_by.setCurrentIndex(2 if count else measures.by == "last")
        self.last_count.setVisible(bool(count))
        if count and count != self.last_count.value():
            with QSignalBlocker(self.last_count):
                self.last_count.setValue(count)
        others = [name for name in ranking.names if name != objective]
        columns = {("", False): "More columns"}
        columns |= {(name, False): _with_tick(name, name in measures.metrics) for name in others}
        columns |= {
            (name, True): _with_tick(f"{name} at best {objective}", name in measures.at_best) for name in others
        }
        self.extra.offer(columns, ("", False))
        keys = {key: key for key in ranking.settings}
        x, series = ranking.default_axes
        self.across.offer(keys, fallback=x)
        self.series.offer({"": "(one series)"} | keys, fallback=series)
        self.parameter_plot.setVisible(bool(keys and objective))
        self._plot()

    def _plot(self, *_: object) -> None:
        if not (self._ranking and self.across.value and self._ranking.measures.metrics):
            return
        for baseline, key in ((self.baseline_x, self.across.value), (self.baseline_series, self.series.value)):
            baseline.offer({"": "(no baseline)"} | {value: value for value in self._ranking.settings.get(key, ())})
        spec = ChartSpec(
            "versus",
            x=self.across.value,
            metric=self._ranking.measures.objective,
            series=self.series.value,
            reduce=self.reduce.value,
            statistic=self._ranking.measures.word(self._ranking.measures.objective),
            baseline_x=self.baseline_x.value,
            baseline_series=self.baseline_series.value,
            shape=self.shape.value,
        )
        self.card.show_spec(spec)

    def cards(self) -> list[Card]:
        return [self.card] if self.parameter_plot.isVisibleTo(self) else []
