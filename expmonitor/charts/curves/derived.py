"""Metrics that a user defines by an expression, which are added to each run as if it had logged them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.analysis.curves.alignment import computed
from expmonitor.analysis.curves.expressions import Expression, parse
from expmonitor.analysis.curves.metrics import DERIVED, resolve
from expmonitor.analysis.curves.progress import AXES
from expmonitor.analysis.parameters import text_of
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.tables import listed
from expmonitor.model.data import Series
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run

MAX_METRICS = 100
MAX_NAME = 100
_COUNTERS = ("step", "epoch", "samples")  # the axes that an expression may name


class Availability(NamedTuple):
    """The number of runs for which a derived metric can be computed, and the reason why it fails for the others."""

    runs: int  # the number of runs for which it can be computed
    problem: str = ""  # why it cannot be computed for the others


class _Cached(NamedTuple):
    definitions: object
    run: Run | None  # None if nothing is added, since a weak dictionary never drops a value that is its own key


_cache: WeakKeyDictionary[Run, _Cached] = WeakKeyDictionary()


def check_name(name: str) -> None:
    """Raise MonitorError unless the name is valid for a derived metric."""
    if not (0 < len(name) <= MAX_NAME and name.isprintable()) or "=" in name:
        raise MonitorError(f"A derived metric needs a name of 1 to {MAX_NAME} characters, without '='.")
    if name in AXES or name in DERIVED:
        raise MonitorError(f"{name!r} already has a meaning. Choose another name.")


def definition(text: str) -> tuple[str, str]:
    """Split NAME=EXPRESSION into its two sides, and check them as far as is possible without runs."""
    name, sign, expression = (part.strip() for part in text.partition("="))
    if not sign:
        raise MonitorError(f"{text[:MAX_NAME]!r} has no name. Write NAME=EXPRESSION, as in 'ppl=exp(loss)'.")
    check_name(name)
    try:
        parse(expression)
    except MonitorError as error:
        raise MonitorError(f"in {expression[:MAX_NAME]!r}, {error}") from None
    return name, expression


def _curve(run: Run, name: str) -> Series | None:
    """Return one of the run's curves as a single-column series, or None if it has no such curve."""
    if not (metric := resolve(run, name)):
        return None
    series, values, _ = metric.points()
    series = replace(series, values=values, components=(), quantiles=())
    return series.take(np.flatnonzero(np.isfinite(values))) if metric.derived else series


def _counter(run: Run, name: str, curves: Mapping[str, Series]) -> Series:
    """Return the steps, epochs or samples as a series, from the expression's metrics or else the run's longest."""
    logged = [series for key, series in run.series.items() if key not in run.derived]
    for series in [*curves.values(), *sorted(logged, key=len, reverse=True)]:
        if len(series) and (values := getattr(series, name)) is not None:
            return replace(series, values=values, components=(), quantiles=(), breaks=())
    raise MonitorError(f"{name!r} is not counted")


def _parameter(run: Run, name: str) -> float:
    if name in run.series and run.series[name].values.ndim > 1:
        raise MonitorError(f"{name!r} has several columns; name one, such as {next(run.series[name].parts())[0]!r}")
    if (text := text_of(run, name)) is None:
        raise MonitorError(f"there is no metric or parameter {name!r}")
    try:
        return float(text)
    except ValueError:
        raise MonitorError(f"the parameter {name!r} is not a number") from None


class Formulas:
    """Parsed definitions of derived metrics for a set of runs.

    The runs' metric names decide whether the slash in val/loss is a division. An invalid definition is left out, and
    `errors` has the reason.
    """

    def __init__(self, texts: Mapping[str, str], runs: Sequence[Run], same_as: Mapping[str, str]) -> None:
        self._texts, self._runs, self._same_as = dict(texts), runs, dict(same_as)
        self._meanings = Meanings(runs, same_as)
        self.errors: dict[str, str] = {}
        parsed, is_known = {}, cache(self._is_known)
        for count, (name, text) in enumerate(texts.items()):
            try:
                if count >= MAX_METRICS:
                    raise MonitorError(f"There are more than {MAX_METRICS} derived metrics, the limit. Remove some.")
                check_name(name)
                parsed[name] = parse(text, is_known)
            except MonitorError as error:
                self.errors[name] = str(error)
        self._expressions = {name: parsed[name] for name in self._in_order(parsed)}

    def _is_known(self, name: str) -> bool:
        if name in self._texts or name in DERIVED or name in _COUNTERS:
            return True
        if any(name in run.metrics or name in run.series or text_of(run, name) is not None for run in self._runs):
            return True
        return any(self._meanings.name_in(run, name) != name for run in self._runs)

    def _in_order(self, parsed: Mapping[str, Expression]) -> list[str]:
        """Return the names with each after those that it uses, and record an error for each cycle."""
        while True:
            uses = {name: each.names for name, each in parsed.items() if name not in self.errors}
            try:
                return [name for name in TopologicalSorter(uses).static_order() if name in uses]
            except CycleError as error:
                cycle = error.args[1][::-1]
                message = f"It is defined by itself ({' → '.join(cycle)}). Rename or change one."
                self.errors |= dict.fromkeys(cycle, message)

    def _series(self, run: Run, name: str, own_name: Callable[[str], str]) -> Series:
        """Compute a derived metric. Each name is looked up as a metric, then as an axis, then as a parameter."""
        if name in run.series or name in run.metrics:
            raise MonitorError("a logged metric has that name, and is shown instead")
        expression, curves = self._expressions[name], {}
        for key in expression.names:
            if key in self._texts and key not in run.metrics:
                raise MonitorError(f"{key!r} cannot be computed")
            is_exact = key in run.metrics or key in _COUNTERS
            if key != "step" and (curve := _curve(run, key if is_exact else own_name(key))):
                curves[key] = curve
        rest = [key for key in expression.names if key not in curves]
        numbers = {key: _parameter(run, key) for key in rest if key not in _COUNTERS}
        curves |= {key: _counter(run, key, curves) for key in rest if key in _COUNTERS}
        if not run.series:  # a value at step 0 would suggest that the run has started
            raise MonitorError("nothing is logged yet")
        return computed(name, expression, curves, numbers)

    def _extended(self, run: Run) -> tuple[Run, dict[str, str]]:
        """Return the run with the metrics that can be computed, and the reason for each that cannot."""
        own_name, reasons = partial(Meanings([run], self._same_as).name_in, run), {}
        for name in self._expressions:
            try:
                series = self._series(run, name, own_name)
            except MonitorError as error:
                reasons[name] = str(error)
            else:
                texts = {**run.derived, name: self._texts[name]}
                run = replace(run, series={**run.series, name: series}, derived=texts)
        return run, reasons

    def added_to(self, run: Run) -> Run:
        """Return the run with its derived metrics. Equal input gives the same object, as chart caches need."""
        if not self._expressions:
            return run
        definitions = self._texts, self._expressions, self._same_as
        if run not in _cache or _cache[run].definitions != definitions:
            extended, _ = self._extended(run)
            _cache[run] = _Cached(definitions, None if extended is run else extended)
        return _cache[run].run or run

    def outcomes(self, styled: Sequence[StyledRun]) -> dict[str, Availability]:
        """Return each metric's outcome. This computes all of them again, so call it only on request."""
        lacking: dict[str, dict[str, list[str]]] = {name: {} for name in self._expressions}
        for run, label, _ in styled if lacking else ():
            logged = {name: series for name, series in run.series.items() if name not in run.derived}
            for name, reason in self._extended(replace(run, series=logged, derived={}))[1].items():
                lacking[name].setdefault(reason, []).append(label)
        found = {name: Availability(0, error) for name, error in self.errors.items()}
        for name, reasons in lacking.items():
            problem = " ".join(f"In {listed(labels)}, {reason}." for reason, labels in list(reasons.items())[:3])
            found[name] = Availability(len(styled) - sum(map(len, reasons.values())), self._misspelt(name) or problem)
        return {name: found[name] for name in self._texts}

    def _misspelt(self, name: str) -> str:
        unknown = next((key for key in self._expressions[name].names if not self._is_known(key)), None)
        if unknown is None:
            return ""
        known = {key for run in self._runs for key in (*run.metrics, *run.params)} | self._texts.keys()
        close = [key for key in known if key.startswith((f"{unknown}-", f"{unknown} "))][:1]
        advice = "Check its spelling, and put a name with spaces or signs in quotes."
        if close := close or get_close_matches(unknown, known - {name}, 1):
            advice = f'Did you mean "{close[0]}"?'
        return f"No run has a metric or parameter {unknown!r}. {advice}"
