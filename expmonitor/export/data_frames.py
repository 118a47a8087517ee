"""Runs as pandas tables and matplotlib figures, for the Python interface. Both libraries are imported on first use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from expmonitor.analysis.parameters import differing, texts_of, value_in_force
from expmonitor.charts import selection
from expmonitor.charts.chart import Line
from expmonitor.charts.compare import results
from expmonitor.charts.compare.grouping import grouped
from expmonitor.charts.compare.ranking import GroupResult, Measures, group_remark, group_results
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.export.figures.size import default_size
from expmonitor.export.figures.style import FigureStyle
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_Columns = dict[str, list[Any]]


def run_table(context: PlotContext, group_by: Sequence[str] = (), of: str = "last") -> DataFrame:
    """Return a row for each listed run: its name, location, state, any alerts, parameters and each metric's value `of`.

    With `group_by`, return a row for each group, best first: its name, `n`, a remark, the parameters that its runs
    share, and each metric's mean and standard deviation (`NAME SD`). A column whose name is already taken gets the
    prefix `params.` or `metrics.`.
    """
    from pandas import DataFrame

    runs = [each.run for each in context.listed]
    meanings = Meanings(runs, context.same_as)
    names = meanings.distinct(selection.default_metrics(runs, meanings))
    keys = list(dict.fromkeys(key for run in runs for key in run.params))
    goals = results.goals(runs, [*(results.default_objective(runs, meanings.shared_name) if group_by else ()), *names])
    measures = Measures(goals, by=results.checked_statistic(of), name_in=meanings.name_in)
    if group_by:
        holders = {name: {runs[row] for row in meanings.may_have(name)} for name in names}
        groups = group_results(grouped(context.listed, group_by).values(), measures, holders)
        fixed, parameters, metrics = _group_columns(groups, measures, keys, names)
    else:
        fixed = {
            "name": [each.label for each in context.listed],
            "location": [run.location for run in runs],
            "state": [str(run.state) for run in runs],
        }
        if any(run.alerts for run in runs):
            fixed["alerts"] = [", ".join(alert.kind for alert in run.alerts) for run in runs]
        parameters = {key: [value_in_force(run, key) for run in runs] for key in keys}
        metrics = {name: [None] * len(runs) for name in names}
        for name, values in metrics.items():
            for row in meanings.may_have(name):
                values[row] = _value(runs[row], measures, name)
    numbers = _renamed({name: np.array(values, float) for name, values in metrics.items()}, "metrics.", fixed)
    return DataFrame(fixed | _renamed(parameters, "params.", fixed | numbers) | numbers)


def _group_columns(
    groups: Sequence[GroupResult], measures: Measures, keys: list[str], names: list[str]
) -> tuple[_Columns, _Columns, _Columns]:
    """Return the fixed columns, the parameters and the metrics of a table of groups."""
    fixed: _Columns = {
        "name": [each.members.label for each in groups],
        "n": [len(each.members.runs) for each in groups],
        "remark": [group_remark(each, measures) or "" for each in groups],
    }
    metrics: _Columns = {}
    for name in names:
        spreads = [each.metrics[name] for each in groups]
        metrics[name] = [each and each.mean for each in spreads]
        metrics[_unused(f"{name} SD", "metrics.", names)] = [each and each.sd for each in spreads]
    return fixed, _shared_values([each.members.runs for each in groups], keys), metrics


def curve_table(context: PlotContext, metrics: Sequence[str]) -> DataFrame:
    """Return a row for each point of the compared runs' curves: run, metric, x, value and the parameters that differ.

    If the runs are grouped, `run` names the group, and `low`, `high` and `n` describe its band.
    """
    from pandas import DataFrame, Series

    lines, lacking = selection.select_lines(context, _checked_names(context, metrics), bool(metrics))
    if lacking:
        raise MonitorError(f"{lacking[0]} has no {context.options.x!r} for its values. Choose another x.")
    line_of_row = np.repeat(np.arange(len(lines)), [len(line.trace.x) for line in lines])
    points = {"x": [line.trace.x for line in lines], "value": [line.trace.y for line in lines]}
    runs_of: dict[str, Sequence[Run]] = {each.label: [each.run] for each in context.compared}
    if context.is_grouped:
        runs_of = {group.label: group.runs for group in context.groups.values()}
        points |= _band_columns(lines)
    labels = {"run": [line.label for line in lines], "metric": [line.metric for line in lines]}
    keys = differing([each.run for each in context.compared])
    owners = {label: row for row, label in enumerate(dict.fromkeys(labels["run"]))}
    parameters = _renamed(_shared_values([runs_of[label] for label in owners], keys), "params.", labels | points)
    owner_of_row = np.array([owners[label] for label in labels["run"]], int)[line_of_row]
    table = DataFrame(parameters, range(len(owners))).take(owner_of_row)
    for position, (name, texts) in enumerate(labels.items()):
        table.insert(position, name, Series(texts).array.take(line_of_row))
    for position, (name, arrays) in enumerate(points.items(), len(labels)):
        table.insert(position, name, np.concatenate(arrays or [np.empty(0)]))
    return table.reset_index(drop=True)


def _band_columns(lines: Sequence[Line]) -> _Columns:
    return {
        "low": [line.band[0].y for line in lines if line.band],
        "high": [line.band[1].y for line in lines if line.band],
        "n": [line.counts for line in lines if line.counts is not None],
    }


def metric_figure(context: PlotContext, metrics: Sequence[str], size: tuple[float, float] | None = None) -> Figure:
    """Return the figure that `export` draws for these metrics, or for the overview if none is named. Size is in cm."""
    from expmonitor.export.figures.compose import composed

    names = _checked_names(context, metrics)
    specs = selection.metric_specs(context, names if metrics else None)
    if not specs:
        raise MonitorError("These runs have nothing to draw. Check the location and the filter.")
    try:
        charts = [selection.build_for_export(spec, context) for spec in specs]
    except NotFetched as missing:
        raise MonitorError(f"{missing.location}: {missing} Name the metrics to draw.") from None
    style = FigureStyle()
    with composed(charts, size or default_size(charts, style), style) as figure:
        return figure


def _checked_names(context: PlotContext, patterns: Sequence[str]) -> list[str]:
    selection.check_x(context)
    names, errors = selection.select_metrics(context, patterns)
    if errors:
        raise MonitorError(errors[0])
    return names


def _value(run: Run, measures: Measures, name: str) -> float | None:
    if measures.by == "last" and (own := measures.name_in(run, name)) in run.metrics:
        values = run.metrics[own][1]  # this saves the search for the best value
        return values[-1] if len(values) else None
    return measures.value(run, name)


def _shared_values(groups: Sequence[Sequence[Run]], keys: Sequence[str]) -> _Columns:
    """Return for each parameter and group the value that all of its runs have, or None if they differ."""
    return {
        key: [
            value_in_force(runs[0], key) if runs[0] in texts and len(set(map(texts.get, runs))) == 1 else None
            for runs in groups
        ]
        for key, texts in texts_of((run for runs in groups for run in runs), keys).items()
    }


def _unused(name: str, prefix: str, taken: Sequence[str]) -> str:
    while name in taken:
        name = prefix + name
    return name


def _renamed(columns: Mapping[str, Any], prefix: str, others: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns, with a prefix on each name that is also in `others`."""
    taken = [*columns, *others]
    return {_unused(name, prefix, taken) if name in others else name: cells for name, cells in columns.items()}
