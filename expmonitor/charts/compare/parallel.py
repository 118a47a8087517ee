"""Builds parallel coordinates: a line for each run, through its parameters to its result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np

from expmonitor.analysis.parameters import differing_settings, is_seed, natural, params_notes, text_of, value_text
from expmonitor.charts.chart import GREY, PALETTE, Chart, LegendEntry, StyledRun
from expmonitor.charts.compare import brushes, results
from expmonitor.charts.compare.grouping import without_retried
from expmonitor.charts.compare.parallel_axes import Axis, ParallelPlot, RunLine, Scale, finite_number
from expmonitor.charts.compare.parameter_plot import drawn_colours
from expmonitor.charts.context import PlotContext
from expmonitor.charts.drawing.colours import colour_table
from expmonitor.charts.drawing.scales import linear_ticks, log_ticks
from expmonitor.charts.spec import ChartKind, StoredArgument
from expmonitor.charts.tables import cell_text, printable
from expmonitor.model.data import Table
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.run import Run

USUAL_AXES, MOST_AXES = 7, 12  # the default and the greatest number of parameter axes
MISSING = "missing"
_SLOT = 0.1  # the room under a scale for each value that is not on it
_MOST_WORDS = 3  # the most words, such as None or auto, that a numeric axis may have
_LOG_RATIO = 100

_Values = dict[StyledRun, tuple[str | None, ...]]  # by axis


def _by_value(text: str | None) -> tuple[int, float, list[tuple[float, str]], str]:
    """Return a sort key that orders values from the bottom of an axis: missing, NaN, numbers, words."""
    if text is None or text == "nan":
        return int(text is not None), 0, [], ""
    number = finite_number(text)
    return (3, 0, natural(text), text) if number is None else (2, number, [], text)


def value_label(text: str | None) -> str:
    """Return the label for a parameter's value, where None is a missing value."""
    if text is None:
        return MISSING
    if (number := finite_number(text)) is not None:
        return cell_text(number)
    return "NaN" if text == "nan" else printable(text) or '""'


def _scale_ticks(scale: Scale) -> list[tuple[float, str]]:
    if scale.log:
        ticks = [(10**at, text) for at, text in log_ticks(math.log10(scale.low), math.log10(scale.high), 5)]
    elif 1e-9 * abs(scale.high) < scale.high - scale.low < 1e150:
        ticks = list(linear_ticks(scale.low, scale.high, 6))
    else:
        ticks = []
    ends = [(each, f"{each:.4g}") for each in (scale.low, scale.high)]
    return [(scale.place(number), text) for number, text in (ticks if len(ticks) > 1 else ends)]


def _spans_decades(rising: Sequence[float]) -> bool:
    """Return whether sorted values suit a log scale. The test of the median excludes uniform samples."""
    return bool(rising) and rising[-1] >= max(rising[0] * _LOG_RATIO * (1 - 1e-9), 3 * median_low(rising))


def _category_axis(key: str, texts: Sequence[str | None]) -> Axis:
    places = {text: (at + 0.5) / len(texts) for at, text in enumerate(texts)}
    return Axis(key, key, places, tuple((at, value_label(text)) for text, at in places.items()))


def make_axis(key: str, values: Sequence[str | None]) -> Axis:
    """Return an axis for the values.

    Numbers get a scale, which is logarithmic if they span two decades. Each other value gets its own place below it.
    """
    texts = sorted(set(values), key=_by_value)
    numbers = {text: number for text in texts if (number := finite_number(text)) is not None}
    distinct = sorted(set(numbers.values()))
    if len(distinct) < 2 or len(set(texts) - numbers.keys() - {None, "nan"}) > _MOST_WORDS:
        return _category_axis(key, texts)
    positive = [number for number in distinct if number > 0]
    log = distinct[0] >= 0 and _spans_decades(positive)
    apart = [text for text in texts if text not in numbers] + [text for text in numbers if log and not numbers[text]]
    scale = Scale(positive[0] if log else distinct[0], distinct[-1], _SLOT * len(apart), log)
    places = {text: _SLOT * at for at, text in enumerate(apart)}
    ticks = [(at, value_label(text)) for text, at in places.items()]
    measured = {text: scale.place(number) for text, number in numbers.items() if text not in places}
    # The few values of a grid say more than round numbers between them.
    ticks += [(at, value_label(text)) for text, at in measured.items()] if len(measured) <= 6 else _scale_ticks(scale)
    return Axis(key, key, places | measured, tuple(ticks), scale)


def population(context: PlotContext) -> Sequence[StyledRun]:
    """Return the runs that the axes are scaled to. Brushes are ignored, so that they never move an axis."""
    return without_retried(context.unbrushed or context.listed)


def _last(run: Run, metric: str) -> str | None:
    """Return the metric's last value as text, since that is the value that a filter compares."""
    found = results.result(run, metric, False) if metric else None
    return None if found is None else value_text(found.last)


def _with_result(runs: Sequence[Run], metric: str) -> list[Run]:
    return [run for run in runs if metric and results.result(run, metric, False)]


def objective_of(runs: Sequence[Run], wanted: str) -> str:
    """Return `wanted` if any run has that metric, or else the runs' default objective."""
    return wanted if _with_result(runs, wanted) else next(iter(results.default_objective(runs)), "")


def differing_keys(runs: Sequence[Run], metric: str) -> list[str]:
    """Return the parameters that differ, starting with those that vary among the most runs with a result."""
    with_result = _with_result(runs, metric) or runs

    def order(key: str) -> tuple[bool, bool, bool, int]:
        known = [value_text(run.params[key]) for run in with_result if key in run.params and key not in run.meaningless]
        words = {text for text in known if finite_number(text) is None}
        return len(set(known)) < 2, len(words) > 20, is_seed(key), -len(known)

    return sorted(differing_settings(runs), key=order)


def _usual_keys(runs: Sequence[Run], metric: str) -> list[str]:
    """Return the default parameters. Those that differ only because some runs lack them are left out."""
    with_result, keys = _with_result(runs, metric) or runs, differing_keys(runs, metric)
    varying = (key for key in keys if len({text_of(run, key) for run in with_result if key in run.params} - {None}) > 1)
    return (list(varying) or keys)[:USUAL_AXES]


def _shades(maximise: bool) -> tuple[str, ...]:
    """Return colours from the lowest value to the highest, the best being green. The map's ends would not show."""
    shades = tuple(f"#{bytes(each).hex()}" for each in colour_table("viridis")[30:215:4].tolist())
    return shades if maximise else shades[::-1]


def _shade(axis: Axis, shades: tuple[str, ...], text: str | None) -> str:
    if not axis.scale or finite_number(text) is None:
        return GREY
    share = max(0, (axis.places[text] - axis.scale.foot) / (1 - axis.scale.foot))
    return shades[round(share * (len(shades) - 1))]


def _values(context: PlotContext, keys: Sequence[str], metric: str) -> _Values:
    """Return each run's value on every axis, for the runs that have any."""
    rows = {
        each: (*(text_of(each.run, key) for key in keys), *([_last(each.run, metric)] if metric else []))
        for each in population(context)
    }
    return {each: values for each, values in rows.items() if any(value is not None for value in values)}


def _axes(context: PlotContext, rows: _Values, keys: Sequence[str], metric: str) -> list[Axis]:
    runs, terms, axes = [each.run for each in rows], brushes.brush_terms(context.where), []
    for at, key in enumerate([*keys, *filter(None, [metric])]):
        axis = make_axis(key, values := [row[at] for row in rows.values()])
        stretches = brushes.stretches(axis, terms, dict(zip(values, runs, strict=True)))
        axes.append(replace(axis, brushes=stretches, can_brush=brushes.can_name(key)))
    if metric:
        # A filter sees only logged metrics, and takes a parameter of the same name first.
        with_result = (each.run for each, values in rows.items() if values[-1] is not None)
        seen = all(metric in run.metrics and text_of(run, metric) is None for run in with_result)
        axes[-1] = replace(axes[-1], title=f"last {metric}", can_brush=axes[-1].can_brush and seen)
    return axes


def _plot(context: PlotContext, keys: Sequence[str], metric: str, maximise: bool) -> ParallelPlot:
    rows = _values(context, keys, metric)
    axes = _axes(context, rows, keys, metric)
    shades = _shades(maximise) if metric and axes[-1].scale and len(rows) > len(PALETTE) else ()
    listed = {each.run.location for each in context.listed}
    colours = drawn_colours(context)
    run_lines = [
        RunLine(
            run.location,
            label,
            _shade(axes[-1], shades, row[-1]) if shades else colours.get(run, own),
            row,
            run.location in listed,
        )
        for (run, label, own), row in rows.items()
    ]

    def best_on_top(run_line: RunLine) -> tuple[bool, float]:
        number = finite_number(run_line.values[-1]) if metric else None
        if number is None:
            return run_line.listed, -math.inf
        return run_line.listed, number if maximise else -number

    run_lines.sort(key=best_on_top)
    places = [[axis.places[text] for axis, text in zip(axes, each.values, strict=True)] for each in run_lines]
    return ParallelPlot(tuple(axes), tuple(run_lines), np.array(places), shades)


def _cell(text: str | None) -> float | str | None:
    number = math.nan if text == "nan" else finite_number(text)
    # A long seed would lose digits as a float.
    return number if number is not None and value_text(number) == text else text


def _rows(plot: ParallelPlot) -> Table:
    """Return the listed runs' values as a table for export, where x is the index of the axis."""
    return Table.from_records(
        {"run": run_line.label, "metric": axis.key, "x": at, "value": _cell(text)}
        for run_line in sorted(plot.run_lines, key=lambda each: natural(each.label))
        if run_line.listed
        for at, (axis, text) in enumerate(zip(plot.axes, run_line.values, strict=True))
    )


def parallel_chart(context: PlotContext, metric: str = "", goal: str = "", names: tuple[str, ...] = ()) -> Chart:
    """Return the chart for the parameters `names` and the metric, or for defaults if no run has them."""
    runs = [each.run for each in population(context)]
    objective = objective_of(runs, metric)
    known = [key for key in names if any(text_of(run, key) is not None for run in runs)]
    keys = known[:MOST_AXES] or _usual_keys(runs, objective)
    if len(keys) + bool(objective) < 2:
        raise MonitorError("Parallel coordinates need runs whose parameters differ. Open more, or widen the filter.")
    maximise = bool(objective) and results.goals(runs, [objective], goal if objective == metric else "")[objective]
    plot = _plot(context, keys, objective, maximise)
    listed_lines = [each for each in plot.run_lines if each.listed]
    notes = [counted(len(listed_lines), "run")]
    if len(listed_lines) < len(plot.run_lines):
        terms = " ".join(term.text for term in brushes.brush_terms(context.where))
        notes = [f"{len(listed_lines)} of {counted(len(plot.run_lines), 'run')} pass {terms}"]
    if plot.shades:
        notes.append(f"coloured by {objective}")
    if len(plot.run_lines) < len(runs):
        notes.append(f"{counted(len(runs) - len(plot.run_lines), 'run')} with none of these values left out")
    named = sorted(listed_lines, key=lambda each: natural(each.label)) if len(plot.run_lines) <= len(PALETTE) else []
    return Chart(
        f"Parameters and {objective}" if objective else "Parameters",
        legend=tuple(LegendEntry(each.label, each.colour, names_run=True) for each in named),
        notes=(*notes, *params_notes(runs)),
        data=_rows(plot),
        parallel=plot,
    )


_STORED = StoredArgument("metric"), StoredArgument("goal"), StoredArgument("names", repeated=True)
KIND = ChartKind("parallel", "Parallel coordinates", parallel_chart, _STORED, follows_selection=False)
