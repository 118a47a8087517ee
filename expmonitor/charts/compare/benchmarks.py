"""Charts of a set of benchmarks: throughput by setting, and scaling with the number of GPUs."""

from collections import defaultdict

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.chart import DASHES, GREY, Chart, LegendEntry, Line, colour_of
from expmonitor.charts.compare.results import by_value, scaling
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartKind, ChartSpec, Offer, Page, summarised
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted

_Curves = dict[tuple[str, str], dict[str, float]]  # by setup and variant, the value at each x


def _measurements(context: PlotContext) -> list[tuple[str, str, float, float, float | None]]:
    """Return the setup, batch per GPU, GPUs, throughput and speed-up of each row of the weak scaling table."""
    rows = scaling([each.run for each in summarised(context)], "weak").rows
    return [
        (", ".join(str(part) for part in setup if part), batch, gpus, rate, speed_up)
        for *setup, batch, gpus, _, rate, speed_up, _ in rows
    ]


def _lines(curves: _Curves, metric: str, places: dict[str, float]) -> list[Line]:
    """Return a line for each curve, with a colour for each setup and a dash pattern for each variant."""
    setups, variants = (list(dict.fromkeys(key[part] for key in curves)) for part in (0, 1))
    lines = []
    for (setup, variant), points in curves.items():
        trace = Trace(np.array([places[x] for x in points]), np.array(list(points.values())))
        label, style = f"{setup}, {variant}" if len(variants) > 1 else setup, variants.index(variant) % len(DASHES)
        lines.append(Line(label, metric, colour_of(setups.index(setup)), trace, style, shape="dotted_line"))
    return lines


def _legend(lines: list[Line]) -> tuple[LegendEntry, ...]:
    return tuple(LegendEntry(line.label, line.colour, line.style) for line in lines)


def _devices(gpus: float) -> str:
    return counted(round(gpus), "GPU") if gpus else "CPU"


def throughput_chart(context: PlotContext) -> Chart:
    """Return throughput against the batch size, with a line for each setup and number of GPUs."""
    rows, curves = _measurements(context), _Curves()
    for setup, batch, gpus, rate, _ in rows:
        curves.setdefault((setup, _devices(gpus)), {})[batch] = rate
    places = {batch: float(at) for at, batch in enumerate(sorted({row[1] for row in rows}, key=by_value))}
    lines = _lines(curves, "throughput", places)
    setup, batch, gpus, rate, _ = max(rows, key=lambda row: row[3])
    return Chart(
        "Throughput by setting",
        "batch per GPU",
        "items per second",
        tuple(lines),
        _legend(lines),
        notes=(f"highest: {rate:,.1f} with {setup}, {_devices(gpus)}, batch {batch or 'not known'}",),
        x_names=tuple((at, batch or "not known") for batch, at in places.items()),
        x_is_named=True,
        x_limits=(-0.25, len(places) - 0.75),
        y_limits=(0.0, None),
        legend_has_results=True,
    )


def scaling_chart(context: PlotContext) -> Chart:
    """Return the speed-up against the number of GPUs at a fixed batch per GPU, beside the ideal one."""
    found: _Curves = defaultdict(dict)
    for setup, batch, gpus, _, speed_up in _measurements(context):
        if gpus and speed_up:
            found[setup, f"batch {batch}"][f"{gpus:g}"] = speed_up
    if not (curves := {key: points for key, points in found.items() if len(points) > 1}):
        raise MonitorError("No setting was measured on several numbers of GPUs with the same batch per GPU.")
    places = {x: float(x) for points in curves.values() for x in points}
    counts = np.array(sorted(places.values()))
    lines = [*_lines(curves, "speed-up", places), Line("ideal", "speed-up", GREY, Trace(counts, counts / counts[0]), 2)]
    return Chart(
        "Weak scaling",
        "GPUs",
        f"speed-up over {_devices(counts[0])}",
        tuple(lines),
        _legend(lines),
        x_names=tuple((count, f"{count:g}") for count in counts.tolist()),
        legend_has_results=True,
    )


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the charts of several benchmarks. Scaling needs one model and batch on different numbers of GPUs."""
    points = [each.run.scaling for each in summarised(context) if each.run.scaling]
    measured = {(point.model, point.batch_per_gpu, point.gpus) for point in points if point.gpus}
    scales = len(measured) > len({key[:2] for key in measured})
    return [ChartSpec(kind) for kind in ("benchmarks", "scaling")[: 1 + scales]] if len(points) > 1 else []


def _offers(name: str) -> tuple[Offer]:
    return (Offer(Page.OVERVIEW, 5, lambda context: [{}] if ChartSpec(name) in result_specs(context) else []),)


KINDS = (
    ChartKind("benchmarks", "Throughput", throughput_chart, offers=_offers("benchmarks"), follows_selection=False),
    ChartKind("scaling", "Weak scaling", scaling_chart, offers=_offers("scaling"), follows_selection=False),
)
