"""Turns a metric into cached, smoothed lines along the chosen x: one for each run, or with a band for each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.analysis.curves.divergence import divergence
from expmonitor.analysis.curves.groups import combine
from expmonitor.analysis.curves.metrics import DERIVED, Metric, resolve, resolve_all
from expmonitor.analysis.curves.progress import axis
from expmonitor.analysis.parameters import AUTO
from expmonitor.charts.chart import Line, PlotOptions, StyledRun
from expmonitor.charts.compare.grouping import Members, also_differing, apart_notes
from expmonitor.charts.compare.results import ended_in_nan
from expmonitor.charts.context import PlotContext
from expmonitor.model.data import Array, Series
from expmonitor.model.meaning import SeriesRole
from expmonitor.model.run import Run

_BAND_WORDS = {"sd": "± SD", "se": "± SE", "minmax": "and range"}
# These do not measure how good a model is.
_NO_RESULTS = SeriesRole.COUNTER, SeriesRole.SYSTEM, SeriesRole.PACE, SeriesRole.SPEED
_NO_POINTS = np.empty(0), np.empty(0)


class Curve(NamedTuple):
    """A metric's points along the chosen x, with the unsmoothed points and the positions of restarts."""

    trace: Trace
    raw: Trace | None
    restarts: tuple[float, ...]
    breaks: tuple[int, ...] = ()  # as in `Series`

    def pieces(self) -> list[Curve]:
        """Split the curve at its breaks, across which no line is drawn."""
        if not self.breaks:
            return [self]

        def cut(trace: Trace, rows: slice) -> Trace:
            return Trace(trace.x[rows], trace.y[rows])

        stretches = [slice(a, b) for a, b in pairwise((0, *self.breaks, len(self.trace.x))) if a < b]
        return [
            Curve(cut(self.trace, rows), self.raw and cut(self.raw, rows), () if rows.start else self.restarts)
            for rows in stretches
        ]


# A series that has not changed is the same object, so one run's update does not smooth the others again.
_curves: WeakKeyDictionary[Series, dict[str, tuple[object, Curve | None]]] = WeakKeyDictionary()
_densest_restarted: WeakKeyDictionary[Run, Series | None] = WeakKeyDictionary()


def curve(metric: Metric, options: PlotOptions) -> Curve | None:
    """Return the metric's curve under these options, or None if the run lacks the chosen x."""
    run = metric.run
    x_source = run.clock if options.x == "active" else None
    if options.x in run.metrics:
        x_source = run.metrics[options.x][0]
    smoothing = options.smoothing, options.exponential, options.span, options.span and metric.is_sparse
    state = options.x, smoothing, options.all_points, run.start, None if x_source is None else ref(x_source)
    known = _curves.setdefault(metric.source, {})
    entry = known.get(metric.name)
    if entry is None or entry[0] != state:
        entry = known[metric.name] = state, _make_curve(metric, options)
    return entry[1]


def _make_curve(metric: Metric, options: PlotOptions) -> Curve | None:
    if options.span > 0:
        series, raw, values = metric.points_over(options.span, options.x, options.exponential, options.all_points)
        is_smoothed = not np.array_equal(raw, values, equal_nan=True)
    else:
        series, raw, values = metric.points(options.smoothing, options.exponential, options.all_points)
        is_smoothed = options.smoothing > 1
    if (x := axis(metric.run, series, options.x)) is None:
        return None
    restarts = _restart_marks(metric.run, series, x, options.x)
    placed = np.isfinite(x)  # a point outside the span of the metric on x has no place
    if metric.derived:  # its NaN means "not defined here", such as a rate over no time, and is not the job's
        placed &= np.isfinite(values)
    if not placed.all():
        x, raw, values = x[placed], raw[placed], values[placed]
    faint = Trace(x, raw) if is_smoothed and (not metric.derived or np.isfinite(raw).all()) else None
    return Curve(Trace(x, values), faint, restarts, tuple(int(placed[:at].sum()) for at in series.breaks))


def _restart_marks(run: Run, series: Series, x: Array, x_name: str) -> tuple[float, ...]:
    """Return the x of each restart, from the run's densest metric, since a sparse one shows it late."""
    if not series.restarts:
        return ()
    if run not in _densest_restarted:
        _densest_restarted[run] = max((each for each in run.series.values() if each.restarts), key=len, default=None)
    densest = _densest_restarted[run] or series
    places, steps = axis(run, densest, x_name), {index: float(densest.step[index]) for index in densest.restarts}
    marks = []
    for at in series.restarts:
        since, until = float(series.step[at - 1]) if at else -np.inf, float(series.step[at])
        same = [index for index, step in steps.items() if since < step <= until]
        marks.append(float(places[same[-1]] if same and places is not None else x[at]))
    return tuple(marks)


def _divergence_mark(runs: Sequence[Run], x_name: str) -> float | None:
    """Return the x at which the first of these runs diverged, or None if none did or that point has no such x."""
    marks = []
    for run in runs:
        found = divergence(run) if any(alert.kind == "diverged" for alert in run.alerts) else None
        if found and (x := axis(run, found.series, x_name)) is not None and np.isfinite(x[found.at]):
            marks.append(float(x[found.at]))
    return min(marks, default=None)


def marked_once(lines: list[Line]) -> list[Line]:
    """Return the lines with each of a run's restarts marked on only one of them."""
    marked: dict[str, set[float]] = {}
    once = []
    for line in lines:
        known = marked.setdefault(line.label, set())
        once.append(replace(line, restarts=tuple(x for x in line.restarts if x not in known)))
        known.update(line.restarts)
    return once


def step_near(run: Run, name: str, options: PlotOptions, x: float) -> float | None:
    """Return the step at which the metric's curve is nearest to `x`, or None if there is no such curve."""
    if (metric := resolve(run, name)) and (places := axis(run, metric.source, options.x)) is not None:
        return float(metric.source.step[np.nanargmin(np.abs(places - x))])
    return None


def run_lines(runs: Sequence[StyledRun], name: str, options: PlotOptions, lacking: list[str]) -> Iterator[Line]:
    """Yield the runs' lines for a metric, and append to `lacking` the runs that have the metric but not the x."""
    for run, label, colour in runs:
        for metric in resolve_all(run, name):
            if found := curve(metric, options):
                diverged = _divergence_mark([run], options.x)
                for trace, raw, restarts, _ in found.pieces():
                    yield Line(label, metric.name, colour, trace, raw=raw, restarts=restarts, diverged=diverged)
            elif label not in lacking:
                lacking.append(label)


def _drawn_groups(context: PlotContext, lines: Sequence[Line]) -> list[Members]:
    drawn = {line.label for line in lines}
    return [each for each in context.groups.values() if each.label in drawn]


def ungrouped_notes(context: PlotContext, lines: Sequence[Line]) -> list[str]:
    """Return notes that say why some runs among these lines are not averaged although grouping is on."""
    if context.options.group_by and not context.is_grouped:
        return [f"not grouped: {context.options.x} does not rise in every run"]
    return apart_notes(_drawn_groups(context, lines))


def group_notes(context: PlotContext, lines: Sequence[Line]) -> list[str]:
    """Return notes that explain the bands among these lines and name the runs that are not averaged."""
    options, notes = context.options, []
    if averaged := [each.runs for each in _drawn_groups(context, lines) if len(each.runs) > 1]:
        notes.append(f"{options.centre} {_BAND_WORDS[options.band]}")
        if AUTO not in options.group_by:
            notes += also_differing(averaged)
    return [*notes, *ungrouped_notes(context, lines)]


def _rejoined(pieces: list[Line]) -> list[Line]:
    """Join the pieces of a rate into one line, since a rate means the same after an outage."""
    if len(pieces) < 2:
        return pieces
    x, y = np.concatenate([each.trace.x for each in pieces]), np.concatenate([each.trace.y for each in pieces])
    return [replace(pieces[0], trace=Trace(x, y), raw=None)]


def metric_lines(context: PlotContext, name: str, lacking: list[str], any_name: bool = False) -> Iterator[Line]:
    """Yield a line for each run or group, and append to `lacking` the runs that have the metric but not the x.

    With `any_name`, runs that log the metric under another spelling are included.
    """
    options = context.options

    def name_in(run: Run) -> str:
        return context.meanings.name_in(run, name) if any_name else name

    def lines_of(each: StyledRun) -> list[Line]:
        return list(run_lines([each], name_in(each.run), options, lacking))

    if not context.is_grouped:
        yield from (line for each in context.may_have(name) for line in lines_of(each))
        return
    styled = {each.run: each for each in context.may_have(name)}
    is_result = not context.meanings.is_derived(name) and context.meanings.of(name).role not in _NO_RESULTS
    for group in context.groups.values():
        members: dict[tuple[str, int], dict[Run, tuple[Array, Array]]] = {}
        for run in filter(styled.__contains__, group.runs):
            pieces: Counter[str] = Counter()  # the nth piece of a curve is averaged with the other runs' nth pieces
            own = lines_of(styled[run])
            for line in own if name in run.series or name not in DERIVED else _rejoined(own):
                part = name if line.metric in run.series else line.metric
                members.setdefault((part, pieces[part]), {})[run] = line.trace.x, line.trace.y
                pieces[part] += 1
        diverged = [run for run in group.runs if members and is_result and ended_in_nan(run, name_in(run))]
        for (part, piece), curves in members.items():
            # A run may diverge and stop between two evaluations, or before the first, so its curve need hold no NaN.
            ended = [run for run in diverged if run not in members.get((part, piece + 1), ())]
            ordered = [curves.pop(run, _NO_POINTS) for run in ended] + list(curves.values())
            x, centre, low, high, n = combine(ordered, options.centre, options.band, range(len(ended)))
            band = Trace(x, low), Trace(x, high)
            first = _divergence_mark(group.runs, options.x)
            yield Line(group.label, part, group.colour, Trace(x, centre), band=band, counts=n, diverged=first)
