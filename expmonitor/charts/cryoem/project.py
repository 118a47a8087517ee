"""A project's result: its best map with the FSC, and the resolution of each job."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from expmonitor.charts.chart import GREY, PALETTE, Chart, Guide, LegendEntry, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import lineage
from expmonitor.charts.cryoem.diagnostics import run_line
from expmonitor.charts.cryoem.fsc import own_fsc_chart, resolution_caveat
from expmonitor.charts.maps.slices import SliceOptions, main_volume, section_chart
from expmonitor.charts.maps.surface import draw_spec
from expmonitor.charts.scales import length_text
from expmonitor.charts.spec import ChartKind, ChartSpec, StoredArgument, summarised
from expmonitor.charts.summary import known_number
from expmonitor.model.data import Table
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run
from expmonitor.model.states import State

_SURFACE_PIXELS = 700


def _resolution(run: Run) -> float:
    """Return the job's resolution in Å, or 0 if it has none."""
    return max(0.0, known_number(run.summary, "resolution") or 0.0)


def _is_measured(run: Run) -> bool:
    """Return whether the job has finished with a resolution from an FSC, as opposed to an estimate."""
    has_result = run.state == State.FINISHED and not run.gone and _resolution(run) > 0
    return has_result and any(each.topic == "fsc" for each in run.profiles)


def best_jobs(runs: Iterable[Run]) -> dict[str, Run]:
    """Return the job with the best map of each project, by the project's location. The later job wins a tie."""
    latest_first = sorted((run for run in runs if run.project and _is_measured(run)), key=lineage.job_order)[::-1]
    best: dict[str, Run] = {}
    for run in sorted(latest_first, key=_resolution):
        best.setdefault(str(run.project), run)
    return best


def _jobs(context: PlotContext, project: str) -> list[StyledRun]:
    """Return the project's jobs in order. Without a project, the runs in view must belong to only one."""
    projects = {project} if project else {str(each.run.project) for each in summarised(context) if each.run.project}
    if len(projects) > 1:
        raise MonitorError(f"These jobs belong to {len(projects)} projects. Name one of them.")
    if not (jobs := [each for each in summarised(context) if each.run.project and str(each.run.project) in projects]):
        raise MonitorError("This chart shows the jobs of a project. Select or name a project's folder.")
    return sorted(jobs, key=lambda each: lineage.job_order(each.run))


def _best(context: PlotContext, project: str) -> StyledRun:
    jobs = {each.run: each for each in _jobs(context, project)}
    for run in best_jobs(jobs).values():
        return jobs[run]
    raise MonitorError("No job has finished with a half-map FSC yet. Wait for a refinement or a post-processing.")


def _result_text(run: Run) -> str:
    return f"{lineage.job_name(run)}, {length_text(_resolution(run))} Å"


def best_map_chart(context: PlotContext, project: str = "") -> Chart:
    """Return the surface of the best map, or its central slice while only a preview has been read."""
    owner = _best(context, project)
    if not (volume := main_volume(owner.run)):
        raise MonitorError(f"{owner.label} has the best resolution, but its folder holds no map.")
    if volume.version is None:
        chart = section_chart(context.maps.best(owner.run.location, volume), 2, SliceOptions())
    else:
        view = replace(context, selected=owner._replace(colour=PALETTE[0]))
        spec, size = ChartSpec("surface", options=None), (_SURFACE_PIXELS, _SURFACE_PIXELS)
        key = "best surface", (owner.run.location, volume), owner.label
        chart = context.maps.cached(key, lambda: draw_spec(spec, view, size).chart)
    notes = lineage.project_name(owner.run), volume.name, *chart.notes
    return replace(chart, title=f"Best map: {_result_text(owner.run)}", notes=notes)


def best_fsc_chart(context: PlotContext, project: str = "") -> Chart:
    """Return the FSC curves of the job with the best map."""
    owner = _best(context, project)
    chart = replace(own_fsc_chart(replace(context, selected=owner)), title=f"FSC of {_result_text(owner.run)}")
    return chart.with_notes(*filter(None, [resolution_caveat(owner.run)]))


def resolutions_chart(context: PlotContext, project: str = "") -> Chart:
    """Return a dot for each job's resolution, in the order of the jobs. Estimates are grey."""
    if not (jobs := [each for each in _jobs(context, project) if _resolution(each.run)]):
        raise MonitorError("No job has a resolution yet. Wait for a classification or a refinement.")
    keys = {True: LegendEntry("half-map FSC", PALETTE[0], filled=True)}
    keys[False] = LegendEntry("estimate or unfinished", GREY, filled=True)
    dots, rows = [], []
    for at, job in enumerate(jobs):
        key, value = keys[_is_measured(job.run)], _resolution(job.run)
        x, y = np.array([float(at)]), np.array([value])
        dots.append(run_line(job, "resolution", x, y, colour=key.colour, shape="dotted_line"))
        name = lineage.job_name(job.run).rpartition("/")[2]
        rows.append({"run": job.label, "metric": "resolution", "x": name, "value": value, "basis": key.label})
    best = best_jobs(each.run for each in jobs).values()
    return Chart(
        "Resolution by job",
        "job",
        "Resolution (Å)",
        tuple(dots),
        tuple(key for key in keys.values() if any(dot.colour == key.colour for dot in dots)),
        tuple(Guide("y", _resolution(run), f"best: {length_text(_resolution(run))} Å") for run in best),
        x_names=tuple((float(at), str(row["x"])) for at, row in enumerate(rows)),
        x_is_named=True,
        x_limits=(-0.5, len(jobs) - 0.5),
        y_limits=(0.0, None),
        data=Table.from_records(rows),
    )


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return each project's best map and its FSC. A single project also gets the charts of all its jobs."""
    jobs = [each.run for each in summarised(context) if each.run.project]
    specs = []
    for project, run in sorted(best_jobs(jobs).items()):
        specs += [ChartSpec(kind, project=project) for kind in ("best_map", "best_fsc")[not run.volumes :]]
    if len({run.project for run in jobs}) == 1 and sum(_resolution(run) > 0 for run in jobs) > 1:
        specs.append(ChartSpec("resolutions", project=str(jobs[0].project)))
    return specs


_STORED = (StoredArgument("project"),)
KINDS = (
    ChartKind("best_map", "Best map", best_map_chart, _STORED, follows_selection=False, slow=True),
    ChartKind("best_fsc", "FSC of the best map", best_fsc_chart, _STORED, follows_selection=False),
    ChartKind("resolutions", "Resolution by job", resolutions_chart, _STORED, follows_selection=False),
)
