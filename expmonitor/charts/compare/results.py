"""Reduces a run's curves to single results, which are ranked, plotted against parameters, or tabulated for scaling."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.analysis.curves.groups import spread
from expmonitor.analysis.curves.metrics import metric_names, resolve
from expmonitor.analysis.parameters import natural, text_of, value_text
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.tables import ReportTable
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError
from expmonitor.model.meaning import Goal, Meaning, SeriesRole
from expmonitor.model.run import Run

REDUCTIONS: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "min": min, "max": max}
NOT_RANKED = "The runs are not ranked, because none of their metrics is a known result or loss"
Points = dict[str, dict[str, dict[Run, float]]]  # by line, x and run
_BEFORE_CONDITIONS = "; "  # separates the series from a benchmark's conditions in a line's name
NameIn = Callable[[Run, str], str]  # returns a run's own name for a metric


def as_named(run: Run, metric: str) -> str:
    """Return the metric's name unchanged. This is the `NameIn` that ignores other spellings."""
    return metric


class MetricResult(NamedTuple):
    """The last and the best value of one metric in one run, and the step of the best."""

    last: float
    best: float
    best_step: float


_results: WeakKeyDictionary[Run, dict[tuple[str, bool], MetricResult | None]] = WeakKeyDictionary()


def result(run: Run, metric: str, maximise: bool) -> MetricResult | None:
    """Return the metric's last and best values as logged, without smoothing, or None if the run lacks it."""
    known = _results.setdefault(run, {})
    if (metric, maximise) not in known:
        known[metric, maximise] = _result(run, metric, maximise)
    return known[metric, maximise]


def _points(run: Run, metric: str) -> tuple[Array, Array]:
    """Return the metric's steps and values, which are empty if the run lacks it."""
    if (found := resolve(run, metric)) is None:
        return np.empty(0), np.empty(0)
    series, values, _ = found.points()
    defined = np.isfinite(values) if found.derived else slice(None)  # a derived metric may have gaps
    return series.step[defined], values[defined]


def _result(run: Run, metric: str, maximise: bool) -> MetricResult | None:
    steps, values = _points(run, metric)
    if not len(values):
        return None
    row = int(np.where(np.isfinite(values), -values if maximise else values, np.inf).argmin())
    best = (float(values[row]), float(steps[row])) if np.isfinite(values[row]) else (math.nan, math.nan)
    return MetricResult(float(values[-1]), *best)


def last_count(statistic: str) -> int:
    """Return the N of the statistic "last:N", or 0 for any other text."""
    return int(match[1]) if (match := re.fullmatch(r"last:([0-9]{1,9})", statistic)) else 0


def checked_statistic(statistic: str, words: Sequence[str] = ("last", "best")) -> str:
    """Return the statistic if it is one of `words` or "last:N". Otherwise raise MonitorError."""
    if statistic in words or last_count(str(statistic)):
        return statistic
    raise MonitorError(f"{statistic!r} is not {', '.join(words)} or last:N, where N is a number of points from 1 up.")


def statistic_words(statistic: str) -> str:
    """Return the words for a statistic, as in "each run's lowest"."""
    count = last_count(statistic)
    return f"mean of the last {count}" if count else {"min": "lowest", "max": "highest"}.get(statistic, statistic)


def value_of(run: Run, metric: str, statistic: str) -> float | None:
    """Return the metric's "last", "min" or "max" value, or for "last:N" the mean of up to N last points."""
    if count := last_count(statistic):
        tail = spread(_points(run, metric)[1][-count:].tolist())
        return tail and tail.mean
    found = result(run, metric, statistic == "max")
    return found and (found.last if statistic == "last" else found.best)


def statistic_for(by: str, maximise: bool) -> str:
    """Return the statistic for `value_of` that "last", "last:N" or "best" stands for."""
    return by if by == "last" or last_count(by) else "max" if maximise else "min"


def default_objective(runs: Sequence[Run], shared_name: Callable[[str], str] = str) -> list[str]:
    """Return a list of the one metric that best ranks the runs, or an empty list if there is none.

    Only a result, a loss or a format's own objective qualifies. It prefers a metric that most runs have, and then the
    format's objective. Held-out results come next, then held-out losses, and then training results and losses.
    """
    meanings, stated = Meanings(runs), {run.objective and shared_name(run.objective) for run in runs}
    counts = Counter(name for run in runs for name in dict.fromkeys(map(shared_name, _logged_names(run))))
    meant = {name: each for name in counts if (each := meanings.of(name)).can_rank or name in stated}
    enough = max((counts[name] for name in meant), default=0) / 2

    for objective in filter(None, stated & counts.keys()):
        # Count all runs of the format, so that a project's many classifications do not outvote its few refinements.
        formats = {run.format for run in runs if run.objective == objective}
        counts[objective] = max(counts[objective], sum(run.format in formats and bool(run.series) for run in runs))

    # A result without a subset, such as a detector's mAP, is taken as held out if the runs have a held-out loss.
    is_validated = any(each.role == SeriesRole.LOSS and each.split in ("val", "test") for each in meant.values())

    def order(name: str) -> tuple[object, ...]:
        meaning = meant[name]
        is_loss = meaning.role == SeriesRole.LOSS
        held_out = ["val", "test", ""] if is_validated and not is_loss else ["val", "test"]
        kind = (0, is_loss, held_out.index(meaning.split)) if meaning.split in held_out else (1, is_loss, 0)
        is_general = name not in stated, meaning.rank > 1  # a format's own results come first
        spelling = meaning.split == "train", name.count("/"), name
        is_best_so_far = bool(re.search(r"(?i)(?<![a-z])best", name))
        return counts[name] <= enough, is_general, is_best_so_far, kind, meaning.rank, meaning.preference, spelling

    ordered = sorted(meant, key=order)
    return ordered[:1] if stated.intersection(ordered[:1]) else _most_logged(ordered, meant, runs, shared_name)


def _logged_names(run: Run) -> list[str]:
    """Return the names of a run's curves, without derived ones and those whose points were all abandoned."""
    abandoned = {name for name, series in run.series.items() if series.all_points and not len(series)}
    return [name for name in metric_names(run) if name not in run.derived and name not in abandoned]


def _most_logged(
    ordered: Sequence[str], meant: dict[str, Meaning], runs: Sequence[Run], shared_name: Callable[[str], str]
) -> list[str]:
    """Return a list of the first metric's spelling that the most runs have, and then that has the most points.

    A rarely logged spelling comes from a message such as "saved the best model".
    """

    def frequency(name: str) -> tuple[int, int]:
        lengths = [len(each) for run in runs for key, each in run.series.items() if shared_name(key) == name]
        return len(lengths), sum(lengths)

    keys = {name: (each.family.lower(), each.split, each.rank) for name, each in meant.items()}
    spellings = [name for name in ordered if keys[name] == keys[ordered[0]]]
    return [max(spellings, key=frequency)] if len(spellings) > 1 else spellings


def goals(runs: Sequence[Run], metrics: Sequence[str], goal: str = "") -> dict[str, bool]:
    """Return whether each metric is maximised. `goal`, if it is "min" or "max", decides for the first one."""
    meanings = Meanings(runs)
    maximised = {name: meanings.of(name).goal == Goal.MAX for name in metrics}
    if goal and metrics:
        maximised[metrics[0]] = goal == Goal.MAX
    return maximised


def value_at(run: Run, metric: str, step: float) -> float | None:
    """Return the value logged at exactly that step, or None. A neighbouring value would be another model's."""
    steps, values = _points(run, metric)
    rows = np.flatnonzero(steps == step)
    return float(values[rows[-1]]) if len(rows) else None


def ended_in_nan(run: Run, metric: str) -> bool:
    """Return whether the metric or any loss ended in NaN. An accuracy stays finite when the weights are NaN."""
    if (found := result(run, metric, False)) and not math.isfinite(found.last):
        return True
    losses = (each for name, each in run.series.items() if run.meaning(name).role == SeriesRole.LOSS)
    return bool(run.first_nan) and any(np.isnan(each.values[-1:]).any() for each in losses)


@dataclass(frozen=True)
class ParameterPlot:
    """A plot of a parameter against a result. Workspaces store its fields in this order, so add new ones last."""

    x: str
    metric: str
    series: str = ""
    reduce: str = "mean"
    statistic: str = "last"  # as in `value_of`
    baseline_x: str = ""
    baseline_series: str = ""
    shape: str = "lines"

    def _line_names(self, runs: Sequence[Run]) -> dict[Run, str]:
        """Return each run's value of the series parameter, followed by a benchmark's conditions where those differ."""
        names = {run: (text_of(run, self.series) or "(none)") if self.series else "" for run in runs}
        benchmarks = [run for run in runs if run.scaling]
        x_is_condition = any(f".{key}".endswith(f".{self.x}") for keys in _condition_keys(benchmarks) for key in keys)
        keys = _differing_conditions(benchmarks, lambda run: (names[run], x_is_condition and text_of(run, self.x)))
        for run in benchmarks if keys else ():
            conditions = ", ".join(f"{key}={_condition(run, key) or '(none)'}" for key in keys)
            names[run] = _BEFORE_CONDITIONS.join(filter(None, (names[run], conditions)))
        return names

    def points(self, runs: Sequence[Run], name_in: NameIn = as_named) -> Points:
        """Return each run's own value. It is NaN for a run that diverged without one; other such runs are left out."""
        found: Points = defaultdict(lambda: defaultdict(dict))
        for run, line in self._line_names(runs).items():
            metric = name_in(run, self.metric)
            x, value = text_of(run, self.x), value_of(run, metric, self.statistic)
            if x is not None and (value is not None or ended_in_nan(run, metric)):
                found[line][x][run] = value if value is not None and math.isfinite(value) else math.nan
        return {
            name: {x: found[name][x] for x in sorted(found[name], key=by_value)} for name in sorted(found, key=by_value)
        }

    def divisor(self, centres: Mapping[str, Mapping[str, float]], series: str, x: str) -> float:
        """Return the number that makes a point relative to the baselines, or 0 if it has no baseline."""

        def at_baseline_x(name: str) -> float:
            return centres.get(name, {}).get(self.baseline_x, 0.0) if self.baseline_x else 1.0

        if not self.baseline_series:
            return at_baseline_x(series)
        baseline = self.baseline_series
        if baseline not in centres:  # a benchmark's baseline is the line that was measured under the same conditions
            baseline += "".join(series.partition(_BEFORE_CONDITIONS)[1:])
        base = at_baseline_x(baseline)
        return base and centres.get(baseline, {}).get(x, 0.0) * at_baseline_x(series) / base

    def centres(self, points: Points) -> dict[str, dict[str, float]]:
        """Combine the repeats at each point. One NaN among them gives NaN, since the rest would look too good."""

        def centre(values: list[float]) -> float:
            return math.nan if any(map(math.isnan, values)) else REDUCTIONS[self.reduce](values)

        return {name: {x: centre(list(runs.values())) for x, runs in own.items()} for name, own in points.items()}

    def values(self, runs: Sequence[Run], name_in: NameIn = as_named) -> tuple[dict[str, dict[str, float]], int]:
        """Return the plotted values by series and x, and the number of runs that lack x or the metric."""
        points = self.points(runs, name_in)
        centres = self.centres(points)
        # A point with no baseline is left out, rather than shown undivided among ratios.
        table = {
            name: {x: value / divisor for x, value in own.items() if (divisor := self.divisor(centres, name, x))}
            for name, own in centres.items()
        }
        return table, len(runs) - sum(len(repeats) for own in points.values() for repeats in own.values())


def by_value(text: str) -> tuple[float, Any]:
    """Return a sort key that orders numbers by value, before all other text."""
    with suppress(ValueError):
        if not math.isnan(number := float(text)):
            return number, []
    return math.inf, natural(text)


def _condition(run: Run, key: str) -> str:
    return "" if (value := run.params.get(key)) is None else value_text(value)


def _condition_keys(benchmarks: Sequence[Run]) -> tuple[list[str], list[str]]:
    """Return the names of the main and of the minor settings under which the benchmarks were measured."""
    points = (run.scaling for run in benchmarks if run.scaling)
    stated = dict.fromkeys((point.settings, point.minor_settings) for point in points)
    main = dict.fromkeys(key for keys, _ in stated for key in keys)
    return list(main), sorted({key for _, keys in stated for key in keys}, key=lambda key: (len(key), key))


def _differing_conditions(benchmarks: Sequence[Run], row_of: Callable[[Run], Hashable]) -> list[str]:
    """Return the settings that are needed to tell apart benchmarks which `row_of` would put together."""
    main, minor = _condition_keys(benchmarks)
    rows = classes = list(map(row_of, benchmarks))
    found = []
    for key in (*main, *minor):
        values = [_condition(run, key) for run in benchmarks]
        known = rows if key in main else classes
        if len(set(zip(known, values, strict=True))) > len(set(known)):
            found.append(key)
            classes = list(zip(classes, values, strict=True))
    return found


def scaling(runs: Sequence[Run], kind: str) -> ReportTable:
    """Return the table of strong or weak scaling, against the fewest GPUs measured.

    Benchmarks are averaged, or serve as each other's baseline, only if they agree in precision, framework and the
    other settings that affect speed. The settings that differ get a column each.
    """
    points = {run: run.scaling for run in runs if run.scaling}
    if not points:
        raise MonitorError("No run has a number of GPUs, a batch time and a throughput. Name DLBS benchmarks.")
    keys = _differing_conditions(list(points), lambda run: points[run].model)
    measured: dict[tuple[tuple[str, ...], str, float], list[tuple[float, float]]] = defaultdict(list)
    for run, point in points.items():
        setup = (point.model, *(_condition(run, key) for key in keys))
        batch = point.total_batch if kind == "strong" else point.batch_per_gpu
        measured[setup, batch, point.gpus].append((point.milliseconds, point.throughput))
    means = {key: np.mean(pairs, axis=0).tolist() for key, pairs in measured.items()}
    fewest = min((gpus for *_, gpus in means if gpus), default=0)
    rows = []
    for setup, size, gpus in sorted(means, key=lambda key: (list(map(natural, key[0])), by_value(key[1]), key[2])):
        (time, rate), speed_up, efficiency = means[setup, size, gpus], None, None
        if base := means.get((setup, size, fewest if gpus else 0)):
            share = fewest / gpus if kind == "strong" and gpus else 1
            # DLBS truncates, so rounding would disagree with its reports.
            speed_up, efficiency = rate / base[1], math.floor(10000 * share * base[0] / time + 1e-9) / 100
        rows.append((*setup, size, gpus, time, rate, speed_up, efficiency))
    per = "effective batch" if kind == "strong" else "batch per GPU"
    return ReportTable(
        ("model", *keys, per, "GPUs", "batch time (ms)", "throughput", "speed-up", "efficiency (%)"), tuple(rows)
    )
