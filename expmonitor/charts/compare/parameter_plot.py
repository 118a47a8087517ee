"""The chart of a parameter against a result, with a dot for each run and the centre and spread of repeated runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.analysis.curves.groups import spread
from expmonitor.analysis.parameters import is_seed, natural, params_notes, texts_of
from expmonitor.charts.chart import DASHES, Chart, LegendEntry, Line
from expmonitor.charts.compare.grouping import Members, also_differing, without_retried
from expmonitor.charts.compare.parallel_axes import finite_number
from expmonitor.charts.compare.results import ParameterPlot, Points, by_value, ended_in_nan, result, statistic_words
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.spec import ChartKind, StoredArgument
from expmonitor.model.data import Table
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.run import Run

# Greyish, so that none is taken for a run's colour. Five of them and four dashes tell twenty series apart.
_SERIES_COLOURS = ("#66707d", "#b39b7d", "#8fa89b", "#8c6d78", "#a3aac2")
_MOST_SERIES = 6
_MOST_LEGEND_ENTRIES = 12


def default_axes(runs: Sequence[Run], keys: Sequence[str]) -> tuple[str, str]:
    """Return the default parameters for x and for the series.

    The x is preferably a swept number that most runs have. The series is a parameter that separates the runs at one x.
    """
    for run in runs:
        if run.sweep_axes and set(run.sweep_axes) <= set(keys):
            return run.sweep_axes
    texts = texts_of(runs, keys)
    values = {key: set(own.values()) for key, own in texts.items()}

    def fitness(key: str) -> tuple[bool, bool, bool, bool, int, int]:
        is_number = all(finite_number(text) is not None for text in values[key])
        is_rare = 2 * len(texts[key]) < len(runs)
        return is_seed(key), len(values[key]) < 2, is_rare, not is_number, -len(values[key]), len(key)

    if not keys:
        return "", ""
    x, *others = sorted(keys, key=fitness)
    for key in (key for key in others if texts[key].keys() >= texts[x].keys()):
        pairs = {(text, texts[key][run]) for run, text in texts[x].items()}
        splits_runs, makes_lines = len(pairs) > len(values[x]), len(pairs) > len(values[key])
        if splits_runs and makes_lines and not is_seed(key) and len(values[key]) <= _MOST_SERIES:
            return x, key
    return x, ""


def group_by_run(context: PlotContext) -> dict[Run, Members]:
    """Return the group in which each compared run is drawn, if the runs are grouped."""
    try:
        return {run: group for group in context.groups.values() for run in group.runs}
    except MonitorError:  # the charts of progress say why there are no groups
        return {}


def drawn_colours(context: PlotContext) -> dict[Run, str]:
    """Return the colour in which each listed run is drawn, which is its group's if it is in one."""
    own = {each.run: each.colour for each in context.listed}
    return own | {run: group.colour for run, group in group_by_run(context).items()}


def _relative(versus: ParameterPlot, points: Points) -> Points:
    centres = versus.centres(points)
    return {
        name: {
            x: {run: value / divisor for run, value in repeats.items()}
            for x, repeats in own.items()
            if (divisor := versus.divisor(centres, name, x))
        }
        for name, own in points.items()
    }


def _centre_line(
    versus: ParameterPlot, label: str, index: int, trace: Trace, repeats: Sequence[Mapping[Run, float]]
) -> Line:
    line = Line(label, versus.metric, _SERIES_COLOURS[index % len(_SERIES_COLOURS)], trace, opacity=0.15)
    if versus.reduce == "mean" and any(len(each) > 1 for each in repeats):
        spreads = (spread(list(each.values())) for each in repeats)
        sd = np.array([found.sd if found and found.sd else 0.0 for found in spreads])  # a lone run has none
        line = replace(line, band=(Trace(trace.x, trace.y - sd), Trace(trace.x, trace.y + sd)))
    return replace(line, shape="bars") if versus.shape == "bars" else replace(line, style=index % len(DASHES))


def _lines(
    context: PlotContext, versus: ParameterPlot, table: dict[str, dict[str, float]], points: Points, xs: list[str]
) -> tuple[list[Line], list[Line]]:
    """Return a line for each series and a dot for each run."""
    labels, colours = {each.run: each.label for each in context.listed}, drawn_colours(context)
    width, centres, dots = 0.8 / len(table), [], []
    for index, (name, own) in enumerate(table.items()):
        # Settings are usually spaced by factors, so they get even places rather than a linear axis.
        places = np.array([xs.index(x) for x in own], float)
        if versus.shape == "bars":
            places += width * (index - (len(table) - 1) / 2)
        label = f"{versus.series}={name}" if versus.series else name or "all runs"
        repeats = list(points[name].values())
        line = _centre_line(versus, label, index, Trace(places, np.array(list(own.values()))), repeats)
        centres.append(replace(line, width=width))
        for place, each in zip(places, repeats, strict=True):
            for run, value in each.items():
                if math.isfinite(value):
                    dot = Trace(np.array([place]), np.array([value]))
                    dots.append(Line(labels[run], versus.metric, colours[run], dot, shape="dotted_line"))
    return centres, dots


def _dot_legend(context: PlotContext, dots: Sequence[Line]) -> list[LegendEntry]:
    """Return legend entries for the dots' colours, if there are few enough to tell apart."""
    groups = group_by_run(context)
    names = {each.label: groups.get(each.run, each).label for each in context.listed}
    keys = {LegendEntry(names[dot.label], dot.colour, filled=True) for dot in dots}
    return sorted(keys, key=lambda key: natural(key.label)) if len(keys) <= _MOST_LEGEND_ENTRIES else []


def _notes(versus: ParameterPlot, runs: list[Run], points: Points, lacking: int, meanings: Meanings) -> list[str]:
    repeats = [list(each) for own in points.values() for each in own.values()]
    values = {run: value for own in points.values() for each in own.values() for run, value in each.items()}
    notes = [f"dots: each run's {statistic_words(versus.statistic)}"]
    if any(len(each) > 1 for each in repeats):
        notes.append("mean ± SD" if versus.reduce == "mean" else f"{versus.reduce} of repeats")
    diverged = [value for run, value in values.items() if ended_in_nan(run, meanings.name_in(run, versus.metric))]
    if undefined := sum(map(math.isnan, diverged)):
        notes.append(f"no {versus.reduce} where {counted(undefined, 'run')} ended in NaN")
    if drawn := len(diverged) - undefined:
        notes.append(f"includes {counted(drawn, 'run')} that ended in NaN")
    if lacking > 0:
        notes.append(f"{counted(lacking, 'run')} without {versus.x} or a result left out")
    return [*notes, *also_differing(repeats), *params_notes(runs)]


def parameter_plot_chart(context: PlotContext, x: str, metric: str, **choices: str) -> Chart:
    """Return the chart of a metric against the parameter `x`. `choices` are the other fields of `ParameterPlot`."""
    versus, runs = ParameterPlot(x, metric, **choices), [each.run for each in without_retried(context.ranked.runs)]
    meanings = Meanings(runs, context.same_as)
    table, lacking = versus.values(runs, meanings.name_in)
    xs = sorted({x for own in table.values() for x in own}, key=by_value)
    if not (xs and any(result(run, meanings.name_in(run, metric), False) for run in runs)):
        baseline = ", with that baseline" if versus.baseline_x or versus.baseline_series else ""
        raise MonitorError(f"No run has both {versus.x!r} and {versus.metric!r}{baseline}. Choose others.")
    points = _relative(versus, versus.points(runs, meanings.name_in))
    centres, dots = _lines(context, versus, table, points, xs)
    bases = [
        f"{key}={at}" for key, at in ((versus.x, versus.baseline_x), (versus.series, versus.baseline_series)) if at
    ]
    meaning = meanings.of(metric)
    title, unit = (metric, "") if meaning.subset else (meaning.title, meaning.unit)
    baseline_notes = [f"no baseline for {line.label}" for line in centres if not len(line.trace.x)]
    rows = (
        {"run": line.label, "metric": metric, "x": x, "value": value}
        for line, own in zip(centres, table.values(), strict=True)
        for x, value in own.items()
    )
    series = (LegendEntry(each.label, each.colour, each.style, each.shape == "bars") for each in centres)
    return Chart(
        f"{title} by {versus.x}",
        versus.x,
        f"relative to {', '.join(bases)}" if bases else unit or versus.metric,
        (*centres, *dots),
        (*(series if any(table) else ()), *_dot_legend(context, dots)),
        notes=(*_notes(versus, runs, points, lacking, meanings), *baseline_notes),
        log_y=context.options.log_y,
        x_names=tuple((float(place), x) for place, x in enumerate(xs)),
        x_is_named=True,
        x_limits=(-0.5, len(xs) - 0.5),
        data=Table.from_records(rows),
    )


_STORED = tuple(StoredArgument(each.name) for each in fields(ParameterPlot))
KIND = ChartKind("versus", "Parameter against result", parameter_plot_chart, _STORED, follows_selection=False)
