"""The axes, options and notes that all charts of progress share."""

from collections.abc import Sequence
from dataclasses import replace

from expmonitor.analysis.curves.metrics import resolve_all
from expmonitor.analysis.curves.progress import CLOCK_TIME, has_clock_time
from expmonitor.analysis.parameters import natural
from expmonitor.charts.chart import Chart, PlotOptions
from expmonitor.charts.context import OwnOptions, PlotContext
from expmonitor.charts.curves.span_units import converted, span_text
from expmonitor.charts.drawing.marks import mark_notes
from expmonitor.charts.drawing.time_axis import CLOCK, clock_label, elapsed_axis
from expmonitor.model.run import Run

AXIS_NAMES = {
    "step": "Step",
    "epoch": "Epoch",
    "samples": "Samples",
    "time": "Time",
    "active": "Active time",
    CLOCK_TIME: "Clock time",
}
_MOST_METRICS_AS_X = 500


def _has_any(context: PlotContext, run: Run, names: Sequence[str]) -> bool:
    return any(resolve_all(run, context.meanings.name_in(run, name)) for name in names)


def _by_step_unit(context: PlotContext, names: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return the runs' labels by their step unit. If any run has one of these metrics, only such runs count."""
    runs = [each for each in context.compared if each.run.series] or context.compared
    labels: dict[str, list[str]] = {}
    for each in [each for each in runs if _has_any(context, each.run, names)] or runs:
        labels.setdefault(each.run.step_name, []).append(each.label)
    return labels


def axis_name(context: PlotContext, x: str, names: Sequence[str] = ()) -> str:
    """Return the caption of an x axis. For steps it is the runs' own word, such as "Iteration"."""
    if x == "step" and (units := _by_step_unit(context, names)):
        return " or ".join(dict.fromkeys(word for each in units for word in each.split(" or "))).capitalize()
    return AXIS_NAMES.get(x, x)


def x_choices(context: PlotContext) -> dict[str, str]:
    """Return the axes and metrics that can be x, each with its caption."""
    runs = [each.run for each in context.compared]
    series = [each for run in runs for each in run.series.values()]
    axes = ["step"]
    axes += [name for name in ("epoch", "samples", "time") if any(getattr(s, name) is not None for s in series)]
    if "epoch" in axes and context.options.x != "epoch" and axis_name(context, "step") == AXIS_NAMES["epoch"]:
        axes.remove("epoch")  # or it would be offered twice
    if "time" in axes:
        axes.append("active")
    if any(map(has_clock_time, runs)):
        axes.append(CLOCK_TIME)
    names = sorted({each.name for each in series if each.values.ndim == 1} - AXIS_NAMES.keys(), key=natural)
    return {name: axis_name(context, name) for name in [*axes, *names[:_MOST_METRICS_AS_X]]}


def _step_unit_notes(context: PlotContext, names: Sequence[str]) -> list[str]:
    units = _by_step_unit(context, names)
    if context.options.x != "step" or len(units) < 2:
        return []
    parts = (f"{word}s in {runs[0] if len(runs) == 1 else f'{len(runs)} runs'}" for word, runs in units.items())
    return [f"x differs: {', '.join(parts)}"]


def empty_chart(context: PlotContext, title: str, y_label: str, lacking: Sequence[str], names: Sequence[str]) -> Chart:
    """Return a chart of progress with its labels and notes but no lines. `lacking` labels the runs without this x."""
    options = context.options
    name = axis_name(context, options.x, names)
    who = lacking[0] + " has" if len(lacking) == 1 else f"{len(lacking)} runs have"
    return Chart(
        title,
        name,
        y_label,
        notes=(*_step_unit_notes(context, names), *([f"{who} no {name.lower()} axis"] if lacking else [])),
        log_y=options.log_y,
        progress=True,
        x_is_whole=options.x == "step",
        ignore_outliers=options.ignore_outliers,
    )


def options_for(context: PlotContext, own: OwnOptions) -> PlotOptions:
    """Return the shared options, overridden by one chart's own."""
    shared = context.options
    x = own.x or shared.x
    options = replace(shared, x=x, log_y=shared.log_y if own.log_y is None else own.log_y)
    if own.span is None:
        return replace(options, span=converted(context, shared.span, shared.x, x))
    return replace(options, span=converted(context, own.span, own.span_x, x), smoothing=1)


def with_units_and_notes(chart: Chart, options: PlotOptions, own: OwnOptions, shared_x: str) -> Chart:
    """Return the chart with the time unit that suits its lines, and with notes on its options and marks."""
    log_x = own.log_x and options.x != CLOCK_TIME
    chart = replace(_with_time(chart, options.x), log_x=log_x, own_x=log_x or options.x != shared_x)
    words = ["x"] if own.x else []
    if log_x:
        words.append("log x")
    if own.log_y == chart.log_y:  # some kinds of chart have only one scale
        words.append("log y" if chart.log_y else "linear y")
    if own.span is not None:
        words.append(f"smoothing ({span_text(options.span, options.x)})")
    own_notes = [f"own {', '.join(words)}"] if words else []
    smoothing = "" if own.span is not None else _smoothing_text(options)
    return replace(chart, notes=(*own_notes, *chart.notes, *mark_notes(chart)), smoothing=smoothing)


def _smoothing_text(options: PlotOptions) -> str:
    how = "smoothed exponentially" if options.exponential else "smoothed"
    if options.span:
        return f"{how} over {span_text(options.span, options.x)}"
    return f"{how} over {options.smoothing} points" if options.smoothing > 1 else ""


def _with_time(chart: Chart, x: str) -> Chart:
    if x == CLOCK_TIME and chart.x_span:
        return replace(chart, x_time=CLOCK, x_label=clock_label(chart.x_span[0]))
    if x in ("time", "active") and chart.x_span:
        time = elapsed_axis(chart.x_span[1])
        return replace(chart, x_time=time, x_label=f"{chart.x_label} ({time.unit})")
    return chart
