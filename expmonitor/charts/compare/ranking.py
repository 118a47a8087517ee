"""Ranks runs, or groups of runs, in the table that the `compare` command and the Compare tab share."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

from expmonitor.analysis.curves.groups import Spread, spread
from expmonitor.analysis.curves.metrics import is_stepless, metric_names, resolve, resolve_all
from expmonitor.analysis.parameters import differing, differing_settings, params_notes, texts_of, value_in_force
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare import results
from expmonitor.charts.compare.grouping import Members, also_differing, apart_notes, grouped
from expmonitor.charts.compare.parameter_plot import default_axes, drawn_colours, group_by_run
from expmonitor.charts.compare.results import MetricResult, NameIn
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.tables import ENDED_IN_NAN, ReportTable, ResultColumn
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.meaning import Goal, SeriesRole
from expmonitor.model.run import Run
from expmonitor.model.states import State

UNAVAILABLE = "unavailable"
StateWord = Callable[[Run], str]
_plain_state: StateWord = attrgetter("state.value")
_Columns = dict[str, list[Any]]


def _rank_key(value: float | None, maximise: bool, diverged: bool) -> tuple[int, float]:
    """Return a sort key that puts the best value first, then diverged runs, and then those without a value."""
    if value is None:
        return 2, 0.0
    return (1, math.inf) if math.isnan(value) else (int(diverged), -value if maximise else value)


@dataclass(frozen=True)
class Measures:
    """The metrics by which runs are compared, and which of their values count."""

    metrics: Mapping[str, bool]  # whether each is maximised; the first is the objective
    at_best: Sequence[str] = ()  # metrics to read at the objective's best step
    by: str = ""  # "best", "last" or "last:N"; if empty, "last" for a final outcome and "best" for other metrics
    name_in: NameIn = results.as_named
    goal: str = ""  # the objective's direction, if the user stated it

    @property
    def objective(self) -> str:
        return next(iter(self.metrics), "")

    def word(self, metric: str) -> str:
        """Return "last", "last:N", "min" or "max", whichever value of the metric counts."""
        return results.statistic_for(self.by, self.metrics[metric])

    def result(self, run: Run, metric: str) -> MetricResult | None:
        """Return the run's last and best values of the metric, under whichever name it logs it."""
        return results.result(run, self.name_in(run, metric), self.metrics[metric])

    def value(self, run: Run, metric: str) -> float | None:
        """Return the run's value that counts, or None if it lacks the metric."""
        return results.value_of(run, self.name_in(run, metric), self.word(metric))

    def value_at_best(self, run: Run, metric: str) -> float | None:
        """Return the metric's value at the step where the objective is best."""
        best = self.result(run, self.objective) if self.metrics else None
        return None if best is None else results.value_at(run, self.name_in(run, metric), best.best_step)

    def ended_in_nan(self, run: Run) -> bool:
        """Return whether the run's objective or one of its losses ended in NaN."""
        return results.ended_in_nan(run, self.name_in(run, self.objective))

    def ranked(self, styled: Sequence[StyledRun]) -> list[StyledRun]:
        """Return the runs, best first."""

        def order(each: StyledRun) -> tuple[int, float]:
            run, metric, maximise = each.run, self.name_in(each.run, self.objective), self.metrics[self.objective]
            by = self.by or ("last" if run.meaning(metric).is_outcome else "best")
            value = results.value_of(run, metric, results.statistic_for(by, maximise))
            return _rank_key(value, maximise, results.ended_in_nan(run, metric))

        return sorted(styled, key=order) if self.metrics else list(styled)


def _best(cells: Sequence[Any], diverged: Sequence[Any], goal: str) -> float | None:
    """Return the best value of the rows that did not diverge, or None if there is no direction or only one row."""
    values = [cell for cell, bad in zip(cells, diverged, strict=True) if isinstance(cell, float) and not bad]
    choose = max if goal == Goal.MAX else min
    return choose(filter(math.isfinite, values), default=None) if goal and len(cells) > 1 else None


def _known_goal(runs: Sequence[Run], measures: Measures, metric: str) -> str:
    """Return "min" or "max" if the user, the format or the metric's name says which is better, or else ""."""
    if measures.goal and metric == measures.objective:
        return measures.goal
    meaning = Meanings(runs).of(metric)
    is_known = meaning.can_rank or meaning.role == SeriesRole.SPEED or any(run.objective == metric for run in runs)
    return meaning.goal if is_known else ""


def step_word(run: Run) -> str:
    """Return the word that heads a column of the run's steps."""
    return "step" if run.step_name == "iteration" else run.step_name


def _metric_columns(runs: list[Run], measures: Measures, name: str) -> tuple[_Columns, _Columns]:
    """Return the columns of a metric's values, and the column of its best steps if it has more than one point."""
    found = [measures.result(run, name) for run in runs]
    last = [UNAVAILABLE if each is None else each.last for each in found]
    if all(len(metric.source) == 1 for run in runs if (metric := resolve(run, measures.name_in(run, name)))):
        return {name: last}, {}
    steps: list[Any] = [
        None if each is None or is_stepless(run, measures.name_in(run, name)) else each.best_step
        for run, each in zip(runs, found, strict=True)
    ]
    words = {step_word(run) for run, step in zip(runs, steps, strict=True) if step is not None}
    if len(words) > 1:  # the runs count different things, so each cell names its unit
        steps = [None if at is None else f"{step_word(run)} {at:.12g}" for run, at in zip(runs, steps, strict=True)]
    values: _Columns = {}
    if results.last_count(measures.by):
        values[f"{name} {measures.by}"] = [measures.value(run, name) for run in runs]
    values[f"{name} last"] = last
    values[f"{name} {'max' if measures.metrics[name] else 'min'}"] = [each and each.best for each in found]
    return values, {f"{name} best {'at' if len(words) > 1 else next(iter(words), 'step')}": steps}


def _run_table(
    styled: Sequence[StyledRun], measures: Measures, word: StateWord, keys: Sequence[str] | None
) -> ReportTable:
    styled = measures.ranked(styled)
    runs = [each.run for each in styled]
    keys = differing(runs) if keys is None else keys
    marks = {
        "files": ["gone" if run.gone else None for run in runs],
        "remark": [ENDED_IN_NAN if measures.ended_in_nan(run) else None for run in runs],
    }
    columns: dict[str, list[Any]] = {name: cells for name, cells in marks.items() if any(cells)}
    goals: dict[str, str] = {}  # by heading
    for name in measures.metrics:
        values, steps = _metric_columns(runs, measures, name)
        columns |= values | steps
        goals |= dict.fromkeys(values, _known_goal(runs, measures, name))
    for name in measures.at_best:
        heading = f"{name} at best {measures.objective}"
        columns[heading] = [measures.value_at_best(run, name) for run in runs]
        goals[heading] = _known_goal(runs, measures, name)
    best = (ResultColumn(name, _best(columns[name], marks["remark"], goal)) for name, goal in goals.items())
    rows = (
        (label, word(run), *(cells[row] for cells in columns.values()), *(value_in_force(run, key) for key in keys))
        for row, (run, label, _) in enumerate(styled)
    )
    return ReportTable(("run", "state", *columns, *keys), tuple(rows), tuple(best))


class GroupResult(NamedTuple):
    """A group's mean and spread of each metric, which is None if none of its runs has the metric."""

    members: Members
    metrics: dict[str, Spread | None]
    at_best: dict[str, Spread | None]
    diverged: int  # runs that ended in NaN


def group_results(
    groups: Iterable[Members], measures: Measures, holders: Mapping[str, set[Run]] | None = None
) -> list[GroupResult]:
    """Return the groups' results, best first. Groups that ended in NaN or lack the objective come last.

    `holders` saves time with many metrics, by naming for each the only runs that may have it.
    """

    def over(runs: Sequence[Run], names: Iterable[str], read: Callable[[Run, str], float | None]) -> dict[str, Any]:
        found = dict.fromkeys(names)
        for name in found:
            if not (holders and name in holders and holders[name].isdisjoint(runs)):
                found[name] = spread([value for run in runs if (value := read(run, name)) is not None])
        return found

    def order(each: GroupResult) -> tuple[int, float]:
        found = each.metrics.get(measures.objective)
        maximise = measures.metrics.get(measures.objective, False)
        return _rank_key(found and found.mean, maximise, bool(each.diverged))

    found = (
        GroupResult(
            each,
            over(each.runs, measures.metrics, measures.value),
            over(each.runs, measures.at_best, measures.value_at_best),
            sum(map(measures.ended_in_nan, each.runs)),
        )
        for each in groups
    )
    return sorted(found, key=order)


def _spreads(group: GroupResult, measures: Measures) -> dict[str, Spread | None]:
    own = {f"{name} {measures.word(name)}": value for name, value in group.metrics.items()}
    return own | {f"{name} at best {measures.objective}": value for name, value in group.at_best.items()}


def group_remark(group: GroupResult, measures: Measures) -> str | None:
    """Return what qualifies a group's means: runs that diverged, failed or lack a metric, and why it is kept apart."""
    members, count = group.members, len(group.members.runs)
    parts = [f"{group.diverged} of {count} {ENDED_IN_NAN}"] if group.diverged else []
    states = Counter(run.state for run in members.runs)
    parts += [f"{states[state]} of {count} {state}" for state in (State.FAILED, State.ABORTED) if states[state]]
    parts += [f"{name}: n={own.n}" for name, own in _spreads(group, measures).items() if own and own.n < count]
    return "; ".join([*parts, *([f"apart: {members.apart}"] if members.apart else [])]) or None


def _group_table(found: Sequence[GroupResult], measures: Measures) -> ReportTable:
    """Return a row for each group, with the mean and standard deviation of each metric."""
    columns: dict[str, list[Any]] = {
        "group": [each.members.label for each in found],
        "n": [len(each.members.runs) for each in found],
    }
    for each in found:
        for name, own in _spreads(each, measures).items():
            columns.setdefault(f"{name} mean", []).append(own.mean if own else UNAVAILABLE)
            columns.setdefault(f"{name} SD", []).append(own.sd if own else None)
    if any(remarks := [group_remark(each, measures) for each in found]):
        columns["remark"] = remarks
    runs, diverged = [run for each in found for run in each.members.runs], [each.diverged for each in found]
    names = zip(_spreads(found[0], measures), (*measures.metrics, *measures.at_best), strict=False) if found else ()
    best = (
        ResultColumn(name, _best(columns[f"{name} mean"], diverged, _known_goal(runs, measures, metric)), has_sd=True)
        for name, metric in names
    )
    return ReportTable.from_columns(columns)._replace(results=tuple(best))


def state_summary(styled: Sequence[StyledRun], word: StateWord = _plain_state) -> list[str]:
    """Return a line that counts the runs by state, followed by a line for each failed run with its reason."""
    counts = Counter((list(State).index(each.run.state), word(each.run)) for each in styled)
    by_state = ", ".join(f"{count} {text}" for (_, text), count in sorted(counts.items()))
    if gone := sum(each.run.gone for each in styled):
        by_state += f"; {gone} gone"
    failed = (each for each in styled if each.run.state in (State.FAILED, State.ABORTED))
    total = counted(len(styled), "run")
    return [
        f"{total}: {by_state}" if styled else total,
        *(f"{each.label} {each.run.state}: {each.run.evidence}" for each in failed),
    ]


class Comparison(NamedTuple):
    """A comparison table. The other fields are empty unless its rows are groups."""

    table: ReportTable
    groups: Sequence[GroupResult] = ()
    differences: Sequence[str] = ()  # notes on the settings in which averaged runs differ
    kept_apart: Sequence[str] = ()  # notes on the runs that were not averaged


def compare_runs(
    styled: Sequence[StyledRun],
    measures: Measures,
    group_by: Sequence[str] = (),
    word: StateWord = _plain_state,
    keys: Sequence[str] | None = None,
    group_names: Mapping[str, str] | None = None,
) -> Comparison:
    """Rank the runs, or their groups. `keys` are the parameters to show for runs; by default, all that differ."""
    if not group_by:
        return Comparison(_run_table(styled, measures, word, keys))
    names = group_names or {}
    groups = [each._replace(label=names.get(label, label)) for label, each in grouped(styled, group_by).items()]
    found = group_results(groups, measures)
    differences = also_differing(each.runs for each in groups)
    return Comparison(_group_table(found, measures), found, differences, apart_notes(groups))


class RankingChoices(NamedTuple):
    """The choices in the Compare tab. One that is empty, or fits none of the runs, gets a default."""

    objectives: Sequence[str] = ()
    goal: str = ""
    by: str = ""
    at_best: Sequence[str] = ()
    scaling: str = ""


class Ranking(NamedTuple):
    """Everything that the Compare tab shows: the table, its notes, and the options of its controls."""

    table: ReportTable
    colours: dict[str, str]  # by a row's first cell
    summary: str  # how the rows are ranked, and the number of runs in each state
    failures: list[str]
    names: list[str]  # the metrics to choose from
    measures: Measures
    settings: dict[str, list[str]]  # each differing parameter's values
    can_scale: bool
    default_axes: tuple[str, str]  # the parameters for x and for the series


def chosen_measures(context: PlotContext, choices: RankingChoices) -> tuple[Measures, list[str]]:
    """Return the measures that the choices lead to, and the names of all metrics."""
    runs = [each.run for each in context.listed]
    meanings = Meanings(runs, context.same_as)
    names = meanings.in_order(meanings.distinct(name for run in runs for name in metric_names(run)))

    def offered(wanted: Sequence[str]) -> list[str]:
        return [name for name in dict.fromkeys(map(meanings.shared_name, wanted)) if name in names]

    usable = offered(choices.objectives)
    # Among unlike runs, the ticked ones show what the user is looking for.
    ticked = [each.run for each in context.ticked if each.run.series]
    chosen = usable or offered(results.default_objective(ticked or runs, meanings.shared_name))
    by_last = context.options.group_by or any(meanings.of(name).is_outcome for name in chosen[:1])
    by = choices.by or ("last" if by_last else "best")
    goal = choices.goal if usable else ""
    at_best = [name for name in offered(choices.at_best) if name not in chosen[:1]]
    return Measures(results.goals(runs, chosen, goal), at_best, by, meanings.name_in, goal), names


def _relevant_settings(runs: Sequence[Run], measures: Measures) -> list[str]:
    """Return the settings that differ, leaving out the types of job in which no job has the objective."""
    kinds = {run.kind for run in runs if resolve_all(run, measures.name_in(run, measures.objective))}
    return differing_settings([run for run in runs if not kinds or run.kind in {"", *kinds}])


def _table(context: PlotContext, measures: Measures, word: StateWord) -> tuple[ReportTable, dict[str, str], list[str]]:
    """Return the table, its rows' colours, and its notes. If the runs cannot be grouped, a note says why."""
    listed, objective, notes = context.listed, measures.objective, []
    keys = _relevant_settings([each.run for each in listed], measures)
    try:
        found = compare_runs(listed, measures, context.options.group_by, word, keys, context.group_names)
    except MonitorError as error:
        notes.append(str(error).rstrip("."))
        found = compare_runs(listed, measures, (), word, keys)
    if objective:
        value = f"each run's {results.statistic_words(measures.word(objective))} {objective}"
        notes.append(f"Ranked by the mean of {value}" if found.groups else f"Ranked by {value}")
    elif any(each.run.series for each in listed):
        notes.append(f"{results.NOT_RANKED}. Choose an objective")
    notes += [note[0].upper() + note[1:] for note in found.differences]
    if found.groups:
        drawn, groups = group_by_run(context), (each.members for each in found.groups)
        colours = {each.label: drawn[run].colour for each in groups for run in each.runs if run in drawn}
    else:
        by_run = drawn_colours(context)
        colours = {each.label: by_run[each.run] for each in listed}
    return found.table, colours, notes


def build_ranking(context: PlotContext, choices: RankingChoices, word: StateWord) -> Ranking:
    """Return the Compare tab's contents for `context.ranked`. `word` gives the text of a run's state."""
    inside = {each.run for each in context.ranked.runs}
    ticked = tuple(each for each in context.ticked if each.run in inside)
    context = replace(context, listed=context.ranked.runs, ticked=ticked, is_run_chosen=False)
    runs = [each.run for each in context.listed]
    measures, names = chosen_measures(context, choices)
    scales = any(run.scaling for run in runs)
    if choices.scaling and scales:
        table, colours, notes = results.scaling(runs, choices.scaling), dict[str, str](), list[str]()
    else:
        table, colours, notes = _table(context, measures, word)
    counts, *failures = state_summary(context.listed, word)
    summary = ". ".join([*notes, counts, *params_notes(runs)])
    scored = [run for run in runs if resolve_all(run, measures.name_in(run, measures.objective))]
    texts = texts_of(scored, differing_settings(scored))
    settings = {key: sorted(set(filter(None, own.values())), key=results.by_value) for key, own in texts.items()}
    return Ranking(
        table, colours, summary, failures, names, measures, settings, scales, default_axes(scored, list(settings))
    )
