"""Charts of a set of benchmarks: throughput by setting, and scaling with the number of GPUs."""

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.analysis.parameters import natural
from expmonitor.charts.chart import DASHES, GREY, Chart, LegendEntry, Line, colour_of
from expmonitor.charts.compare.results import by_value, scaling
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartKind, ChartSpec, summarised
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted

_IDEAL = "#b8bec6"
_Row = tuple[str, str, float, float, float | None]
_Curves = dict[tuple[str, str], dict[str, float]]  # by setup and variant, the value at each x


def _measurements(context: PlotContext) -> list[_Row]:
    """Return the setup, batch per GPU, GPUs, throughput and speed-up of each row of the weak scaling table."""
    rows = scaling([each.run for each in summarised(context)], "weak").rows
    return [
        (", ".join(str(part) for part in setup if part), batch, gpus, rate, speed_up)
        for *setup, batch, gpus, _, rate, speed_up, _ in rows
    ]


def _lines(
    curves: _Curves, metric: str, places: dict[str, float], rows: list[_Row]
) -> tuple[list[Line], list[LegendEntry]]:
    """Return a line for each curve, and the legend. Each setup of `rows` has a colour, and a variant a dash."""
    setups, variants = (sorted({key[part] for key in curves}, key=natural) for part in (0, 1))
    colours = {setup: colour_of(at) for at, setup in enumerate(dict.fromkeys(row[0] for row in rows))}
    lines: list[Line] = []
    for (setup, variant), points in curves.items():
        trace = Trace(np.array([places[x] for x in points]), np.array(list(points.values())))
        label, style = f"{setup}, {variant}" if len(variants) > 1 else setup, variants.index(variant) % len(DASHES)
        colour = colours[setup] if len(variants) <= len(DASHES) else colour_of(len(lines))
        lines.append(Line(label, metric, colour, trace, style, shape="dotted_line"))
    if not 1 < len(variants) <= len(DASHES):
        return lines, [LegendEntry(line.label, line.colour, line.style) for line in lines]
    keys = [LegendEntry(setup, colours[setup], filled=True) for setup in setups]
    return lines, [*keys, *(LegendEntry(variant, GREY, at) for at, variant in enumerate(variants))]


def _devices(gpus: float) -> str:
    return counted(round(gpus), "GPU") if gpus else "CPU"


def throughput_chart(context: PlotContext) -> Chart:
    """Return throughput against the batch size, with a line for each setup and number of GPUs."""
    rows, curves = _measurements(context), _Curves()
    for setup, batch, gpus, rate, _ in rows:
        curves.setdefault((setup, _devices(gpus)), {})[batch] = rate
    places = {batch: float(at) for at, batch in enumerate(sorted({row[1] for row in rows}, key=by_value))}
    lines, legend = _lines(curves, "throughput", places, rows)
    setup, batch, gpus, rate, _ = max(rows, key=lambda row: row[3])
    return Chart(
        "Throughput by setting",
        "batch per GPU",
        "items/s",
        tuple(lines),
        tuple(legend),
        notes=(f"highest: {rate:,.1f} with {setup}, {_devices(gpus)}, batch {batch or 'not known'}",),
        x_names=tuple((at, batch or "not known") for batch, at in places.items()),
        x_is_named=True,
        x_limits=(-0.25, len(places) - 0.75),
        y_limits=(0.0, None),
        legend_has_results=True,
    )


def scaling_chart(context: PlotContext) -> Chart:
    """Return the speed-up against the number of GPUs at a fixed batch per GPU, beside the ideal one."""
    rows, found = _measurements(context), _Curves()
    for setup, batch, gpus, _, speed_up in rows:
        if gpus and speed_up:
            found.setdefault((setup, f"batch {batch}"), {})[f"{gpus:g}"] = speed_up
    if not (curves := {key: points for key, points in found.items() if len(points) > 1}):
        raise MonitorError("No setting was measured on several numbers of GPUs with the same batch per GPU.")
    places = {x: float(x) for points in curves.values() for x in points}
    counts = np.array(sorted(places.values()))
    lines, legend = _lines(curves, "speed-up", places, rows)
    lines.append(Line("ideal", "speed-up", _IDEAL, Trace(counts, counts / counts[0])))
    legend.append(LegendEntry("ideal", _IDEAL))
    return Chart(
        "Weak scaling",
        "GPUs",
        "speed-up",
        tuple(lines),
        tuple(legend),
        notes=(f"relative to {_devices(counts[0])}",),
        x_names=tuple((count, f"{count:g}") for count in counts.tolist()),
        legend_has_results=True,
    )


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the charts of several benchmarks. Scaling needs one model and batch on different numbers of GPUs."""
    points = [each.run.scaling for each in summarised(context) if each.run.scaling]
    measured = {(point.model, point.batch_per_gpu, point.gpus) for point in points if point.gpus}
    scales = len(measured) > len({key[:2] for key in measured})
    kinds = ["benchmarks", "scaling"] if scales else ["benchmarks"]
    return list(map(ChartSpec, kinds)) if len(points) > 1 else []


KINDS = (
    ChartKind("benchmarks", "Throughput", throughput_chart, follows_selection=False),
    ChartKind("scaling", "Weak scaling", scaling_chart, follows_selection=False),
)
