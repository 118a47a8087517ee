"""The axes of a chart of progress."""

from __future__ import annotations

from collections.abc import Sequence

from expmonitor.analysis.metrics import resolve_all
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext

AXIS_NAMES = {"step": "Step", "epoch": "Epoch", "samples": "Samples", "time": "Time", "active": "Active time"}
_AXIS_UNITS = {"time": "h", "active": "h"}


def _counted(context: PlotContext, names: Sequence[str] = ()) -> dict[str, list[str]]:
    """The runs by what their steps count; only those with one of these metrics, if there are any."""
    runs = [each for each in context.compared if each.run.series] or context.compared
    labels: dict[str, list[str]] = {}
    for each in [each for each in runs if any(resolve_all(each.run, name) for name in names)] or runs:
        labels.setdefault(each.run.step_name, []).append(each.label)
    return labels


def axis_name(context: PlotContext, x: str, names: Sequence[str] = ()) -> str:
    """Steps go by the runs' own words."""
    if x == "step" and (counted := _counted(context, names)):
        return " or ".join(dict.fromkeys(word for each in counted for word in each.split(" or "))).capitalize()
    return AXIS_NAMES.get(x, x)


def count_notes(context: PlotContext, names: Sequence[str]) -> list[str]:
    counted = _counted(context, names)
    if context.options.x != "step" or len(counted) < 2:
        return []
    parts = (f"{word}s in {runs[0] if len(runs) == 1 else f'{len(runs)} runs'}" for word, runs in counted.items())
    return [f"x differs: {', '.join(parts)}"]


def frame(context: PlotContext, title: str, y_label: str, lacking: Sequence[str], names: Sequence[str]) -> Chart:
    options = context.options
    name = axis_name(context, options.x, names)
    who = lacking[0] + " has" if len(lacking) == 1 else f"{len(lacking)} runs have"
    return Chart(
        title,
        f"{name} ({_AXIS_UNITS[options.x]})" if options.x in _AXIS_UNITS else name,
        y_label,
        notes=(*count_notes(context, names), *([f"{who} no {name.lower()} axis"] if lacking else [])),
        log_y=options.log_y,
        progress=True,
        x_is_whole=options.x == "step",
        ignore_outliers=options.ignore_outliers,
    )
