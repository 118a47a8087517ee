"""Turns the metric names that a user asks for into charts and curves, for the commands and the Python interface."""

from collections.abc import Sequence

from expmonitor.analysis.curves.metrics import DERIVED, metric_names
from expmonitor.analysis.curves.progress import AXES
from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import Chart, Line
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.curves.run_curve import metric_lines
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.spec import ChartSpec
from expmonitor.model.errors import MonitorError, unexpected
from expmonitor.model.files import first_few
from expmonitor.model.run import Run


def _all_names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in metric_names(run)))


def default_metrics(runs: Sequence[Run], meanings: Meanings) -> list[str]:
    """Return the metrics to export if none is named. Distributions are left out, since each has a hundred curves."""
    left_out = {name for run in runs for name, series in run.series.items() if series.quantiles}
    for name, derived in DERIVED.items():
        if meanings.is_derived(name) and not any(map(derived.exported_by_default, runs)):
            left_out.add(name)
    return [name for name in _all_names(runs) if name not in left_out]


def select_metrics(context: PlotContext, patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the metrics that match the patterns, or the default ones, and an error for each pattern with no match."""
    runs = [each.run for each in context.compared]
    if not patterns:
        return default_metrics(runs, context.meanings), []
    names = _all_names(runs)
    matches = {pattern: context.meanings.matching(names, pattern) for pattern in patterns}
    unknown = (pattern for pattern, found in matches.items() if not found)
    errors = [f"no run has a metric {pattern!r}. They have: {first_few(names, 20) or 'none'}." for pattern in unknown]
    return list(dict.fromkeys(name for found in matches.values() for name in found)), errors


def check_x(context: PlotContext) -> None:
    """Raise MonitorError unless the chosen x is a progress axis or a metric of some compared run."""
    runs, x = [each.run for each in context.compared], context.options.x
    if x not in AXES and not any(x in run.metrics for run in runs):
        known = first_few([name for name in _all_names(runs) if any(name in run.metrics for run in runs)], 20) or "none"
        raise MonitorError(f"x must be {', '.join(AXES)} or a metric's name, not {x!r}. The metrics are: {known}.")


def metric_specs(context: PlotContext, names: Sequence[str] | None) -> list[ChartSpec]:
    """Return one chart for each family of related metrics among `names`.

    For None, return the result of a project or of benchmarks, or else the overview's charts or a job's own.
    """
    if names is None:
        return pages.figure_specs(context) or pages.overview_specs(context) or pages.job_specs(context)
    related = [family.names for family in context.meanings.families(names)]
    alone = [(name,) for name in names if all(name not in members for members in related)]
    return [catalogue.metrics(*members) for members in dict.fromkeys([*related, *alone])]


def select_lines(context: PlotContext, names: Sequence[str], named_by_user: bool) -> tuple[list[Line], list[str]]:
    """Return the metrics' curves in the order of the runs, and the labels of the runs that lack the chosen x."""
    lacking: list[str] = []
    lines: list[Line] = []
    seen: set[tuple[str, str]] = set()  # two spellings of a metric may lead to the same curve
    for name in context.meanings.each_once(names) if context.is_grouped else names:
        found = metric_lines(context, name, lacking, any_name=named_by_user or context.is_grouped)
        new = [line for line in found if (line.label, line.metric) not in seen]
        seen.update((line.label, line.metric) for line in new)
        lines += new
    if not (named_by_user or context.options.group_by):  # it is enough that some of a run's metrics have the x
        drawn = {label for label, _ in seen}
        lacking = [label for label in lacking if label not in drawn]
    order = {each.label: row for row, each in enumerate(context.compared)}
    return sorted(lines, key=lambda line: order.get(line.label, 0)), lacking


def build_for_export(spec: ChartSpec, context: PlotContext) -> Chart:
    """Build a chart. Any failure, including an empty chart, raises MonitorError or NotFetched."""
    try:
        chart = catalogue.build(spec, context)
    except (MonitorError, NotFetched):
        raise
    except Exception as error:
        raise MonitorError(f"{catalogue.KINDS[spec.kind].title}: {unexpected(error)}") from None
    if chart.is_empty:
        raise MonitorError(f"{chart.title}: nothing to draw. {'; '.join(chart.notes) or 'No run has it'}.")
    return chart
