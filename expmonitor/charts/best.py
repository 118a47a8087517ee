"""Chooses the charts that show the best result so far of projects and benchmarks."""

from expmonitor.charts.compare import benchmarks
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import project
from expmonitor.charts.maps.local_resolution import measured_by
from expmonitor.charts.maps.slices import PLANES, SliceOptions, main_volume
from expmonitor.charts.spec import ChartSpec
from expmonitor.model.states import State


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the result's charts for the context's scope, or else for its compared runs. No file is read.

    The list is empty if the runs are neither jobs of a project nor benchmarks.
    """
    return [*project.result_specs(context), *benchmarks.result_specs(context)]


def job_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the default figure of a selected job without curves: its micrographs, its map, or else its summary."""
    if not (run := context.selected_run) or not run.kind:
        return []
    if run.micrographs and run.micrographs.measures:
        return [ChartSpec("micrograph_histogram", measure=each.name) for each in run.micrographs.measures]
    if volume := measured_by(run) or main_volume(run):
        if volume.stack:
            return [ChartSpec("gallery")]
        return [SliceOptions().spec(run.location, volume, True, axis) for axis in PLANES]
    return [ChartSpec("job_graph", project=str(run.project))] if run.project and run.summary else []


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
