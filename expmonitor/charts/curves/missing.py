"""Notes that name the compared runs that are missing from a chart, and say why."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from expmonitor.analysis.curves.metrics import resolve_all
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.axes import axis_name
from expmonitor.charts.tables import listed

_MOST_IN_DETAIL = 60  # a longer tooltip is higher than the screen


def with_missing(chart: Chart, missing: Mapping[str, Sequence[str]]) -> Chart:
    """Return the chart with a note for each sentence in `missing` that has any run labels.

    In a sentence, {runs} stands for the labels and {have} for "has" or "have".
    """
    notes, details = [], []
    for sentence, labels in missing.items():
        if not labels:
            continue
        before, _, after = sentence.replace("{have}", "has" if len(labels) == 1 else "have").partition("{runs}")
        notes.append(f"{before}{listed(labels)}{after}")
        if (detail := f"{before}{listed(labels, _MOST_IN_DETAIL)}{after}") != notes[-1]:
            details.append(detail)
    # These notes come first, since a narrow card cuts off the last ones.
    return replace(chart, notes=(*notes, *chart.notes), details=(*chart.details, *details))


def with_absent(
    chart: Chart,
    context: PlotContext,
    names: Sequence[str],
    lacking: Sequence[str],
    meaningful: PlotContext,
    results: Sequence[StyledRun],
) -> Chart:
    """Return the chart with notes on the runs not drawn. `lacking` have no x, and `results` only a final value."""
    name_in, kept = context.meanings.name_in, {each.run for each in meaningful.compared}
    unlogged, meaningless = [], []
    for run, label, _ in context.compared:
        if not any(resolve_all(run, name_in(run, name)) for name in names):
            unlogged.append(label)
        elif run not in kept:
            meaningless.append(label)
    finals = [each.label for each in results]
    if len(results) <= 2:
        unit = context.meanings.of(names[0]).unit
        values = (each.run.series[name_in(each.run, names[0])].values.flat[0] for each in results)
        texts = [f"{label}: {value:.4g} {unit}".strip() for label, value in zip(finals, values, strict=True)]
        chart, finals = chart.with_notes(*texts), []
    missing = {
        "not known for {runs}" if all(map(context.meanings.is_derived, names)) else "not logged by {runs}": unlogged,
        f"{{runs}} {{have}} no {axis_name(context, context.options.x, names).lower()} axis": lacking,
        "{runs} {have} only a final value": finals,
        "not meaningful for {runs}": meaningless,
    }
    return with_missing(chart, missing)
