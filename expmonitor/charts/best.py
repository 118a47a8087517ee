"""Chooses the charts that show the best result so far of projects and benchmarks."""

from expmonitor.charts.compare import benchmarks
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import project
from expmonitor.charts.spec import ChartSpec


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the result's charts for the context's scope, or else for its compared runs. No file is read.

    The list is empty if the runs are neither jobs of a project nor benchmarks.
    """
    return [*project.result_specs(context), *benchmarks.result_specs(context)]
