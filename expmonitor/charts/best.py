"""Chooses the charts that show the best result so far of projects and benchmarks."""

from expmonitor.charts.compare import benchmarks
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import project
from expmonitor.charts.spec import ChartSpec
from expmonitor.model.states import State


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the result's charts for the context's scope, or else for its compared runs. No file is read.

    The list is empty if the runs are neither jobs of a project nor benchmarks.
    """
    return [*project.result_specs(context), *benchmarks.result_specs(context)]


def figure_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the charts of the default figure if the compared runs are all benchmarks, or jobs of several types."""
    runs = [each.run for each in context.compared]
    if all(run.project for run in runs) and len({run.kind for run in runs}) > 1:
        specs = project.result_specs(context)
        best = [spec for spec in specs if spec.kind in ("best_map", "best_fsc")]
        # Before there is a best map, the jobs' curves are drawn, unless a job that did not succeed would lead them.
        has_failed = context.selected and context.selected.run.state in (State.FAILED, State.ABORTED)
        return best or (specs[:1] if has_failed else [])
    return benchmarks.result_specs(context) if all(run.scaling or not run.series for run in runs) else []
