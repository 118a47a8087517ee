"""Finds the metrics that have only one value in each run, which are shown as numbers instead of charts."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from expmonitor.analysis.curves.metrics import is_stepless
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartSpec
from expmonitor.model.meaning import SeriesRole
from expmonitor.model.run import Run

_CLOCK_WORD = re.compile(r"(?i)time|date|start|end|(?<![a-z])(at|ts)$")


class SingleValue(NamedTuple):
    """One metric's value in each compared run that has it."""

    name: str
    unit: str
    values: tuple[tuple[StyledRun, float], ...]

    def of(self, *locations: str) -> tuple[StyledRun, float]:
        """Return the run and value for the first of these locations that has one, or else for the first run."""
        found = (pair for location in locations for pair in self.values if pair[0].run.location == location)
        return next(found, self.values[0])

    @property
    def spread(self) -> str:
        """Return the number of runs and the range of their values as text, or "" for one run."""
        if len(self.values) == 1:
            return ""
        finite = [value for _, value in self.values if math.isfinite(value)]
        ends = dict.fromkeys(map(number_text, (min(finite), max(finite)))) if finite else {}
        others = [f"{len(self.values) - len(finite)} not finite"] if len(finite) < len(self.values) else []
        return f"{len(self.values)} runs: " + ", ".join(filter(None, [" to ".join(ends), *others]))


def number_text(value: float) -> str:
    """Format a number for display, with four significant digits or with thousands separators."""
    if math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def _is_single(run: Run, name: str) -> bool:
    """Return whether the series is one final value, as opposed to the first point of a curve."""
    series = run.series[name]
    if series.values.size != 1:
        return False
    if run.headlines is not None:
        return is_stepless(run, name)
    return bool(series.step[0] == 0 or run.state.ended) or any(len(each) > 1 for each in run.series.values())


def _is_bookkeeping(run: Run, name: str) -> bool:
    """Return whether a single value is the machine's load, or a date in seconds or milliseconds since 1970."""
    if run.meaning(name).role == SeriesRole.SYSTEM or "timestamp" in name.lower().replace("_", ""):
        return True
    value = run.series[name].values.flat[0]
    return bool(_CLOCK_WORD.search(name) and (1e9 < value < 4e9 or 1e12 < value < 4e12))


def single_value(context: PlotContext, name: str) -> SingleValue | None:
    """Return the metric's value in each compared run, or None if it is a curve in any of them or is no result."""
    values = []
    for each in context.may_have(name):
        if (own := context.meanings.name_in(each.run, name)) in each.run.series:
            if not _is_single(each.run, own) or _is_bookkeeping(each.run, own):
                return None
            values.append((each, float(each.run.series[own].values.flat[0])))
    return SingleValue(name, context.meanings.of(name).unit, tuple(values)) if values else None


def without_single_values(
    context: PlotContext, specs: Sequence[ChartSpec]
) -> tuple[list[ChartSpec], list[SingleValue]]:
    """Split the specs into the charts that have a curve and the values that replace the others."""
    charts, singles = [], []
    for spec in specs:
        names = spec.arguments["names"] if spec.kind == "metrics" else ()
        found = [value for name in names if (value := single_value(context, name))]
        if names and len(found) == len(names):
            singles += found
        else:
            charts.append(spec)
    return charts, singles
