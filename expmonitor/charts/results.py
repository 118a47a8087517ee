"""One number a run: the table that compares them, and parameter against result."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.analysis.metrics import DERIVED, is_stepless, metric_names, resolve
from expmonitor.analysis.trace import Trace
from expmonitor.charts.chart import Chart, LegendEntry, Line, StyledRun, colour_of
from expmonitor.charts.context import PlotContext
from expmonitor.charts.names import Meanings
from expmonitor.charts.settings import differing, natural, params_notes, text_of
from expmonitor.charts.tables import ReportTable
from expmonitor.errors import MonitorError
from expmonitor.files import counted
from expmonitor.meaning import ACCURACY_RANK, COUNTER_RANK, LOSS_RANK, Goal, SeriesRole
from expmonitor.model.run import Run
from expmonitor.model.states import State

UNAVAILABLE = "unavailable"
REDUCTIONS: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "min": min, "max": max}
StateWord = Callable[[Run], str]


def _plain_state(run: Run) -> str:
    return str(run.state)


class Result(NamedTuple):
    """One metric of one run, in three numbers."""

    last: float
    best: float
    best_step: float


_results: WeakKeyDictionary[Run, dict[tuple[str, bool], Result | None]] = WeakKeyDictionary()


def result(run: Run, metric: str, maximise: bool) -> Result | None:
    """Of the values as logged, never smoothed. None if the run has not reported the metric."""
    known = _results.setdefault(run, {})
    if (metric, maximise) not in known:
        known[metric, maximise] = _result(run, metric, maximise)
    return known[metric, maximise]


def _result(run: Run, metric: str, maximise: bool) -> Result | None:
    if (found := resolve(run, metric)) is None:
        return None
    series, values, _ = found.points()
    steps = series.step
    if found.derived:  # it is not defined at every step
        steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    if not len(values):
        return None
    row = int(np.where(np.isfinite(values), -values if maximise else values, np.inf).argmin())
    best = (float(values[row]), float(steps[row])) if np.isfinite(values[row]) else (math.nan, math.nan)
    return Result(float(values[-1]), *best)


def default_objective(runs: Sequence[Run]) -> list[str]:
    """The most telling metric, on held-out data if there is any, of those that most runs have. Empty if none."""
    meanings, stated = Meanings(runs), {run.objective for run in runs}
    counts = Counter(name for run in runs for name in metric_names(run) if name not in run.derived)
    no_results = SeriesRole.COUNTER, SeriesRole.SYSTEM
    meant = {name: each for name in counts if (each := meanings.of(name)).role not in no_results}
    enough = max((counts[name] for name in meant if name not in DERIVED), default=0) / 2

    for objective in filter(None, stated & counts.keys()):
        # It speaks for its whole format: a project's few refinements are not outvoted by its classifications.
        formats = {run.format for run in runs if run.objective == objective}
        counts[objective] = max(counts[objective], sum(run.format in formats and bool(run.series) for run in runs))

    def order(name: str) -> tuple[bool, bool, int, int, int, str]:
        subset, rank = meant[name].subset, meant[name].rank
        held_out = 0 if subset.startswith(("val", "eval")) else 1 if subset == "test" else 2
        if rank == ACCURACY_RANK and subset.startswith("train"):  # it tells less than a loss on held-out data
            rank = LOSS_RANK
        if meanings.is_derived(name):  # a run's pace is no result
            rank = COUNTER_RANK
        return counts[name] <= enough, name not in stated, rank, held_out, name.count("/"), name

    return sorted(meant, key=order)[:1]


def goals(runs: Sequence[Run], metrics: Sequence[str], goal: str = "") -> dict[str, bool]:
    """Whether each is maximised. `goal` is the user's word, min or max, for the first."""
    meanings = Meanings(runs)
    maximised = {name: meanings.of(name).goal == Goal.MAX for name in metrics}
    if goal and metrics:
        maximised[metrics[0]] = goal == Goal.MAX
    return maximised


def ranked(styled: Sequence[StyledRun], metrics: Mapping[str, bool]) -> list[StyledRun]:
    """Best first by the first metric; runs without it come last."""

    def order(each: StyledRun) -> float:
        for metric, maximise in metrics.items():
            found = result(each.run, metric, maximise)
            value = math.nan if found is None else found.last if each.run.meaning(metric).is_outcome else found.best
            return math.inf if math.isnan(value) else -value if maximise else value
        return 0

    return sorted(styled, key=order)


def comparison(
    styled: Sequence[StyledRun],
    metrics: Mapping[str, bool],
    word: StateWord = _plain_state,
    keys: Sequence[str] | None = None,
) -> ReportTable:
    """`keys` are the parameters to show; unless given, all that differ."""
    styled = ranked(styled, metrics)
    keys = differing([each.run for each in styled]) if keys is None else keys
    columns: dict[str, list[Any]] = {}
    if any(each.run.gone for each in styled):
        columns["files"] = ["gone" if each.run.gone else None for each in styled]
    for name, maximise in metrics.items():
        found: list[tuple[Any, ...]] = [
            result(each.run, name, maximise) or (UNAVAILABLE, None, None) for each in styled
        ]
        single = all(len(metric.source) == 1 for each in styled if (metric := resolve(each.run, name)))
        words = [""] if single else ["last", "max" if maximise else "min", "best step"]
        found = [
            (*cells[:2], None) if is_stepless(each.run, name) else cells
            for each, cells in zip(styled, found, strict=True)
        ]
        columns |= {f"{name} {word}".strip(): [cells[at] for cells in found] for at, word in enumerate(words)}
    rows = (
        (label, word(run), *(cells[row] for cells in columns.values()), *map(run.params.get, keys))
        for row, (run, label, _) in enumerate(styled)
    )
    return ReportTable(("run", "state", *columns, *keys), tuple(rows))


def tally(styled: Sequence[StyledRun], word: StateWord = _plain_state) -> list[str]:
    """The counts by state, then each failure with its reason."""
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


@dataclass(frozen=True)
class Versus:
    """Parameter against result. Its fields are the arguments of the chart kind "versus"."""

    x: str
    metric: str
    series: str = ""
    reduce: str = "mean"
    statistic: str = "last"  # or min or max, over the run
    baseline_x: str = ""
    baseline_series: str = ""
    shape: str = "lines"

    def values(self, runs: Sequence[Run]) -> tuple[dict[str, dict[str, float]], int]:
        """By series and x, and the number of runs that lack x or the metric."""
        repeats: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        lacking = 0
        for run in runs:
            x, found = text_of(run, self.x), result(run, self.metric, self.statistic == "max")
            value = math.nan if found is None else found.last if self.statistic == "last" else found.best
            if x is None or not math.isfinite(value):
                lacking += 1
            else:
                repeats[(text_of(run, self.series) or "(none)") if self.series else ""][x].append(value)
        table = {
            name: {x: REDUCTIONS[self.reduce](points[x]) for x in sorted(points, key=_by_value)}
            for name, points in sorted(repeats.items(), key=lambda item: _by_value(item[0]))
        }
        if self.baseline_x:
            table = {
                name: _over(points, {x: points.get(self.baseline_x) for x in points}) for name, points in table.items()
            }
        if self.baseline_series:
            table = {name: _over(points, table.get(self.baseline_series, {})) for name, points in table.items()}
        return table, lacking


def _over(points: Mapping[str, float], base: Mapping[str, float | None]) -> dict[str, float]:
    """A point with no baseline is left out, rather than styled undivided among ratios."""
    return {x: value / divisor for x, value in points.items() if (divisor := base.get(x))}


def _by_value(text: str) -> tuple[float, Any]:
    try:
        return float(text), []
    except ValueError:
        return math.inf, natural(text)


def _versus_lines(versus: Versus, table: dict[str, dict[str, float]], xs: list[str]) -> list[Line]:
    bars, lines = versus.shape == "bars", []
    width = 0.8 / len(table)
    for index, (name, points) in enumerate(table.items()):
        # Settings are usually spaced by factors, so they get even places rather than a linear axis.
        places = np.array([xs.index(x) for x in points], float)
        if bars:
            places += width * (index - (len(table) - 1) / 2)
        label = f"{versus.series}={name}" if versus.series else "all runs"
        trace = Trace(places, np.array(list(points.values())))
        lines.append(
            Line(label, versus.metric, colour_of(index), trace, shape="bars" if bars else "dotted_line", width=width)
        )
    return lines


def versus_chart(context: PlotContext, x: str, metric: str, **choices: str) -> Chart:
    versus, runs = Versus(x, metric, **choices), [each.run for each in context.listed]
    table, lacking = versus.values(runs)
    xs = sorted({x for points in table.values() for x in points}, key=_by_value)
    if not xs:
        baseline = ", with that baseline" if versus.baseline_x or versus.baseline_series else ""
        raise MonitorError(f"No run has both {versus.x!r} and {versus.metric!r}{baseline}. Choose others.")
    lines, bars = _versus_lines(versus, table, xs), versus.shape == "bars"
    bases = [
        f"{key}={at}" for key, at in ((versus.x, versus.baseline_x), (versus.series, versus.baseline_series)) if at
    ]
    meaning = Meanings(runs).of(metric)
    title, unit = (metric, "") if meaning.subset else (meaning.title, meaning.unit)
    left_out = [f"{counted(lacking, 'run')} without a result left out"] if lacking else []
    baseless = [f"no baseline for {line.label}" for line in lines if not len(line.trace.x)]
    return Chart(
        f"{title} by {versus.x}",
        versus.x,
        f"relative to {', '.join(bases)}" if bases else unit or versus.metric,
        tuple(lines),
        tuple(LegendEntry(line.label, line.colour, filled=bars) for line in lines if versus.series),
        notes=(f"{versus.reduce} of each run's {versus.statistic}", *left_out, *baseless, *params_notes(runs)),
        log_y=context.options.log_y,
        x_names=tuple((float(place), x) for place, x in enumerate(xs)),
        x_is_named=True,
        x_limits=(-0.5, len(xs) - 0.5),
    )


def can_scale(runs: Sequence[Run]) -> bool:
    return any(run.scaling for run in runs)


def scaling(runs: Sequence[Run], kind: str) -> ReportTable:
    """Benchmarks' strong or weak scaling, against the fewest GPUs measured. Repeats are averaged."""
    measured: dict[tuple[str, str, float], list[tuple[float, float]]] = defaultdict(list)
    for point in filter(None, (run.scaling for run in runs)):
        batch = point.total_batch if kind == "strong" else point.batch_per_gpu
        measured[point.model, batch, point.gpus].append((point.milliseconds, point.throughput))
    if not measured:
        raise MonitorError("No run has a number of GPUs, a batch time and a throughput. Name DLBS benchmarks.")
    means = {key: np.mean(pairs, axis=0).tolist() for key, pairs in measured.items()}
    fewest = min(gpus for *_, gpus in means)
    rows = []
    for model, size, gpus in sorted(means, key=lambda key: (natural(key[0]), _by_value(key[1]), key[2])):
        (time, rate), speed_up, efficiency = means[model, size, gpus], None, None
        if base := means.get((model, size, fewest)):
            share = fewest / gpus if kind == "strong" and gpus else 1
            # DLBS truncates, so rounding would disagree with its reports.
            speed_up, efficiency = rate / base[1], math.floor(10000 * share * base[0] / time + 1e-9) / 100
        rows.append((model, size, gpus, time, rate, speed_up, efficiency))
    per = "effective batch" if kind == "strong" else "batch per GPU"
    return ReportTable(
        ("model", per, "GPUs", "batch time (ms)", "throughput", "speed-up", "efficiency (%)"), tuple(rows)
    )
