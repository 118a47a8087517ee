"""A project's result: its best map with the FSC, each job's resolution, and the job graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from expmonitor.charts.chart import GREY, PALETTE, Chart, Guide, LegendEntry, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import lineage
from expmonitor.charts.cryoem.fsc import FSC_RESOLUTION, fsc_curves, own_fsc_chart, resolution_caveat
from expmonitor.charts.cryoem.job_text import job_type, known_number, summary_text
from expmonitor.charts.cryoem.one_run import run_line
from expmonitor.charts.drawing.graph import JobBox, JobDiagram
from expmonitor.charts.drawing.scales import length_text
from expmonitor.charts.maps.loaded_map import NotFetched, PreviewMap, contrast
from expmonitor.charts.maps.slices import SliceOptions, main_volume, section_chart
from expmonitor.charts.maps.surface import draw_spec
from expmonitor.charts.spec import ChartKind, ChartSpec, StoredArgument, summarised
from expmonitor.model.data import Array, Table, Volume
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run
from expmonitor.model.states import State

_SURFACE_PIXELS, _THUMBNAIL_PIXELS = 700, 128
_TONES = {State.FINISHED: "accent", State.RUNNING: "running", State.QUIET: "quiet", State.WAITING: "muted"}


def _resolution(run: Run) -> float:
    """Return the job's resolution in Å, or 0 if it has none."""
    return max(0.0, known_number(run.summary, "resolution") or 0.0)


def _is_measured(run: Run) -> bool:
    """Return whether the job has finished with a resolution from an FSC, as opposed to an estimate."""
    has_result = run.state == State.FINISHED and not run.gone and _resolution(run) > 0
    return has_result and bool(fsc_curves(run) or run.objective == FSC_RESOLUTION)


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
    # The resolution comes first, since a narrow card cuts off the end of its title.
    title = f"Best map: {length_text(_resolution(owner.run))} Å, {lineage.job_name(owner.run)}"
    return replace(chart, title=title, notes=notes)


def best_fsc_chart(context: PlotContext, project: str = "") -> Chart:
    """Return the FSC curves of the job with the best map."""
    owner = _best(context, project)
    title = f"FSC of {lineage.job_name(owner.run)}, {length_text(_resolution(owner.run))} Å"
    chart = own_fsc_chart(replace(context, selected=owner), title=title)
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
        "Å",
        tuple(dots),
        tuple(key for key in keys.values() if any(dot.colour == key.colour for dot in dots)),
        tuple(Guide("y", _resolution(run), f"best: {length_text(_resolution(run))} Å") for run in best),
        x_names=tuple((float(at), str(row["x"])) for at, row in enumerate(rows)),
        x_is_named=True,
        x_limits=(-0.5, len(jobs) - 0.5),
        y_limits=(0.0, None),
        data=Table.from_records(rows),
    )


@lru_cache(maxsize=1000)
def _thumbnail(location: str, volume: Volume) -> Array | None:
    """Return a map's central slice, or a stack's largest class, as grey levels. Only that plane is read."""
    position = (int(np.argmax(volume.shares)) + 0.5) / len(volume.shares) if volume.stack and volume.shares else 0.5
    if volume.version is not None and volume.section:
        values = volume.section(position)
    elif volume.preview:
        values = PreviewMap(location, volume, volume.preview.load()).section(2, position)
    else:
        return None
    stride = -(-max(values.shape) // _THUMBNAIL_PIXELS)
    values = values[::stride, ::stride].T[:: 1 if volume.stack else -1]
    levels = contrast(values, volume.difference)
    return np.asarray(np.interp(np.nan_to_num(values, nan=levels[0]), levels, (0, 255)).round(), np.uint8)


def job_box(run: Run, is_best: bool) -> JobBox:
    """Return the job's box without a thumbnail."""
    name, state, summary = lineage.job_name(run), run.detail or str(run.state), summary_text(run)
    tone = "muted" if run.gone else "quiet" if run.detail == "no output" else _TONES.get(run.state, "failed")
    summary = f"Best map: {summary}" if is_best else summary
    state = f"gone · {state}" if run.gone else state
    alias = " · ".join(filter(None, [job_type(run), run.alias]))
    lines = name, alias, state, summary
    has_begun, tip = run.state != State.WAITING or bool(run.logs), "\n".join(filter(None, lines))
    return JobBox(name, alias, state, summary, tone, has_begun, is_best, tip=tip)


def graph_chart(jobs: Sequence[Run], best: Iterable[Run]) -> Chart:
    """Return the graph of these jobs. Thumbnails come from the cached maps and previews; nothing is requested."""
    boxes, marked, notes = {}, set(best), []
    for run in jobs:
        boxes[run.location] = box = job_box(run, run in marked)
        try:
            if volume := main_volume(run):
                boxes[run.location] = box._replace(thumbnail=_thumbnail(run.location, volume))
        except NotFetched:  # the preview has other planes only
            continue
        except MonitorError as error:
            notes.append(f"{box.name}: {error}")
    rows = ({"run": box.name, "metric": "state", "x": at, "value": box.state} for at, box in enumerate(boxes.values()))
    graph, title = JobDiagram(boxes, lineage.parents_by_location(jobs)), f"Jobs of {lineage.project_name(jobs[0])}"
    return Chart(title, notes=tuple(notes), graph=graph, data=Table.from_records(rows))


def _job_graph(context: PlotContext, project: str = "") -> Chart:
    jobs = [each.run for each in _jobs(context, project)]
    return graph_chart(jobs, best_jobs(jobs).values())


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return each project's best map and its FSC. A single project also gets the charts of all its jobs."""
    jobs = [each.run for each in summarised(context) if each.run.project]
    specs = []
    for project, run in sorted(best_jobs(jobs).items()):
        sources = {"best_map": run.volumes, "best_fsc": fsc_curves(run)}
        specs += [ChartSpec(kind, project=project) for kind, source in sources.items() if source]
    if len(jobs) > 1 and len({run.project for run in jobs}) == 1:
        if sum(_resolution(run) > 0 for run in jobs) > 1:
            specs.append(ChartSpec("resolutions", project=str(jobs[0].project)))
        specs.append(ChartSpec("job_graph", project=str(jobs[0].project)))
    return specs


_STORED = (StoredArgument("project"),)
KINDS = (
    ChartKind("best_map", "Best map", best_map_chart, _STORED, follows_selection=False, slow=True),
    ChartKind("best_fsc", "FSC of the best map", best_fsc_chart, _STORED, follows_selection=False),
    ChartKind("resolutions", "Resolution by job", resolutions_chart, _STORED, follows_selection=False),
    ChartKind("job_graph", "Jobs", _job_graph, _STORED, follows_selection=False, slow=True),
)
