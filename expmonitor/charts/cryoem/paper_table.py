"""The table for a paper: a job's own values, and those of the jobs that processed the same data."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from expmonitor.analysis.task import TaskCancelled
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import directional_fsc
from expmonitor.charts.cryoem.fsc import FSC_RESOLUTION, FSC_THRESHOLDS, fsc_curves, resolution_caveat
from expmonitor.charts.cryoem.job_text import known_number, symmetry_text
from expmonitor.charts.cryoem.lineage import ancestry, inputs_not_open, job_name, job_order
from expmonitor.charts.cryoem.one_run import ParticlesNotFetched
from expmonitor.charts.drawing.scales import length_text
from expmonitor.charts.maps import local_resolution
from expmonitor.charts.maps.half_maps import find_halves
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.tables import ReportTable, cell_text, listed
from expmonitor.model.cryoem import Drift
from expmonitor.model.errors import MonitorError
from expmonitor.model.profile import ParticleStatistics, PoseFile
from expmonitor.model.run import Run
from expmonitor.model.states import State

Value = float | str | None  # rounded as it is printed, so that jobs disagree only where a reader would see it
_VOLTAGE, _PIXEL_SIZE, _DEFOCUS = "Voltage (kV)", "Pixel size (Å)", "Defocus range (µm)"
_PARTICLES, _RESOLUTION = "Final particles", "Resolution (Å)"
_Found = tuple[Value, Run | None, str]  # a value, the job that gives it, and a note


def _rounded(value: float | None, digits: int) -> Value:
    if value is None:
        return None
    value = round(value, digits)
    return int(value) if value.is_integer() else value


def _defocus_text(least: float | None, most: float | None) -> Value:
    return None if least is None or most is None else f"{least / 1e4:.2f} to {most / 1e4:.2f}"


def _resolution(run: Run) -> Value:
    resolution = known_number(run.summary, "resolution")
    return length_text(resolution) if resolution else None


def _fsc_threshold(run: Run) -> Value:
    """Return the threshold of the job's resolution, unless that is only an estimate."""
    has_fsc = FSC_RESOLUTION in run.series or fsc_curves(run)
    return FSC_THRESHOLDS[0] if has_fsc and _resolution(run) else None


_QUANTITIES: dict[str, Callable[[Run], Value]] = {
    _VOLTAGE: lambda run: _rounded(known_number(run.acquisition, "voltage"), 1),
    _PIXEL_SIZE: lambda run: _rounded(known_number(run.summary, "pixel_size"), 4),
    _DEFOCUS: lambda run: _defocus_text(
        *(known_number(run.acquisition, f"{end}_defocus") for end in ("least", "most"))
    ),
    _PARTICLES: lambda run: _rounded(known_number(run.summary, "particles"), 0),
    "Symmetry": lambda run: symmetry_text(run) or None,
    _RESOLUTION: _resolution,
    "FSC threshold": _fsc_threshold,
    "B-factor (Å²)": lambda run: _rounded(known_number(run.summary, "b_factor"), 1),
}


def _has_result(run: Run) -> bool:
    return bool(run.volumes) or "resolution" in run.summary


def _producers(run: Run, runs: Sequence[Run]) -> list[Run]:
    """Return the run and, if it only processes a refinement's maps as post-processing does, that refinement."""
    if run.iterates or not _has_result(run):
        return [run]
    refinements = [each for each in runs if each.id in run.inputs and each.iterates and each.id != run.id]
    return [run, *refinements] if len(refinements) == 1 else [run]


def _supplies_data(parent: Run, job: Run) -> bool:
    """Return whether an input certainly gave the job its images, and not a reference, a template or a mask."""
    if job.micrographs or "micrographs" in job.summary:
        return "micrographs" in parent.summary
    if parent.iterates:  # a job that selects or corrects particles takes them from there
        return not (job.iterates or _has_result(job))
    return not _has_result(parent) and not parent.summary.keys().isdisjoint(("particles", "micrographs"))


def _data_lineage(run: Run, runs: Sequence[Run]) -> list[Run]:
    """Return the run and the jobs that its images came through, nearest first."""
    found = [run]
    for job in found:
        found += [each for each in runs if each.id in job.inputs and each not in found and _supplies_data(each, job)]
    return ancestry(run, found)


def _particles_to_fetch(job: Run) -> ParticlesNotFetched | None:
    """Return the particle file that a job's table needs, if it is still on its host."""
    if isinstance(job.poses, PoseFile) and job.poses.statistics and job.poses.version is None:
        return ParticlesNotFetched(job.location, job.poses)
    return None


@lru_cache(maxsize=64)  # the table is made again whenever any run changes
def _statistics(location: str, file: PoseFile) -> ParticleStatistics | None:
    return file.statistics() if file.statistics else None


def _from_particle_file(job: Run) -> tuple[dict[str, Value], str]:
    """Return the quantities that the job's particle file gives, and a sentence on why it may give none."""
    if not isinstance(file := job.poses, PoseFile):
        return {}, f"{job_name(job)} has no particle file." if job.iterates else ""
    if file.statistics and file.version is None:
        return {}, f"{job_name(job)}/{file.file} has not been downloaded."
    try:
        found = _statistics(job.location, file)
    except MonitorError as error:
        return {}, f"{job_name(job)}/{error}"
    if found is None:
        return {}, ""
    voltages = list(dict.fromkeys(_rounded(each, 1) for each in found.voltages))
    values: dict[str, Value] = {_PARTICLES: found.count}
    if voltages:
        values[_VOLTAGE] = " and ".join(map(str, voltages)) if voltages[1:] else voltages[0]
    if found.defocus:
        values[_DEFOCUS] = _defocus_text(*found.defocus)
    return values, f"{job_name(job)}/{file.file} does not give it."


def _values_by_job(quantity: str, jobs: Sequence[Run]) -> dict[Value, Run]:
    """Return each value of the quantity with the first job that gives it."""
    sources: dict[Value, Run] = {}
    for job in jobs:
        if (value := _QUANTITIES[quantity](job)) is not None:
            sources.setdefault(value, job)
    return sources


def _row(quantity: str, sources: dict[Value, Run]) -> tuple[Value, ...]:
    """Return a quantity's row, with notes on unfinished jobs and on values that differ."""
    (value, source), *others = sources.items()
    notes = []
    if source.state != State.FINISHED:
        notes.append(f"That job has not finished ({source.detail or source.state}).")
    if quantity == _RESOLUTION and (caveat := resolution_caveat(source)):
        notes.append(caveat)
    if differing := [f"{cell_text(each)} in {job_name(job)}" for each, job in others]:
        notes.append(f"Other jobs differ: {listed(differing)}.")
    return quantity, value, job_name(source), " ".join(notes) or None


def _dose(producers: Sequence[Run], context: PlotContext) -> _Found:
    """Return the total dose that was given at import, or else that of each motion correction's first movie."""
    doses: dict[Value, Run] = {}
    for job in _data_lineage(producers[-1], context.all_runs):
        dose = known_number(job.acquisition, "dose")
        if movie := job.micrographs and job.micrographs.dose_record and job.micrographs.dose_record():
            if movie.version is None:
                raise NotFetched(job.location, movie.file)
            dose = drift.dose if isinstance(drift := movie.load(), Drift) else None
        if dose:
            doses.setdefault(_rounded(dose, 1), job)
    return _only(list(doses.items()), "No open job that the images came through gives it.")


def _only(found: Sequence[tuple[Value, Run]], if_none: str) -> _Found:
    """Return the one value that was found with its job, or else a note on why there is not exactly one."""
    if len(found) == 1:
        return *found[0], ""
    several = listed([f"{cell_text(value)} in {job_name(job)}" for value, job in found])
    return None, None, f"The data has several sources: {several}." if found else if_none


def _initial_particles(producers: Sequence[Run], context: PlotContext) -> _Found:
    """Return the count of the job in which the particles began, which is usually their first extraction."""
    runs = context.all_runs
    steps = [job for job in _data_lineage(producers[-1], runs) if not (job.iterates or job.micrographs)]
    if missing := inputs_not_open([job for job in steps if "particles" in job.summary], runs):
        return None, None, f"Not open: {listed(missing)}."
    holders = {job.id for job in runs if job.iterates or ("particles" in job.summary and not job.micrographs)}
    first = [job for job in steps if job.id in holders and holders.isdisjoint(job.inputs) and not _has_result(job)]
    return _only([(_QUANTITIES[_PARTICLES](job), job) for job in first], "The particles' first job is not known.")


def _local_range(producers: Sequence[Run], context: PlotContext) -> _Found:
    """Return the range of the job's own local resolution, or else of the latest job's that used the same half maps."""
    runs, maps = context.all_runs, context.maps
    measuring = [
        job for job in runs if local_resolution.measured_by(job) and _producers(job, runs)[-1] is producers[-1]
    ]
    for job in (producers[0], *sorted(measuring, key=job_order, reverse=True)):
        if (local := local_resolution.measured_by(job)) and (density := local_resolution.density_for(job, runs)):
            keys = (job.location, local), (density[0].location, density[1])
            break
    else:
        return None, None, "No open job has its local resolution."
    span = maps.cached(("range", *keys), lambda: local_resolution.particle_range(*(maps.load(*key) for key in keys)))
    return span and " to ".join(map(length_text, span)), job, "It is the 1st to the 99th percentile in the particle."


def _directional_range(producers: Sequence[Run], context: PlotContext) -> _Found:
    """Return the best and the worst resolution by direction, which is computed from the unfiltered half maps."""
    for job in producers:
        halves = find_halves(job, context.all_runs)
        if halves and not halves.is_filtered and (found := directional_fsc.measure(context, job)).unit == "Å":
            return found.span, job, f"Computed by expmonitor, {found.masking}; {'; '.join(found.notes)}."
    return None, None, "It needs unfiltered half maps with a pixel size."


def paper_table(
    run: Run,
    runs: Sequence[Run],
    context: PlotContext | None = None,
    on_missing: Callable[[NotFetched], object] = lambda missing: None,
) -> ReportTable:
    """Return the values that describe the run's result. It may read particle files and maps, so it is for workers.

    `context` gives the chosen mask and the cache of maps. `on_missing` gets each needed file that is still on its host.
    """
    context, producers = context or PlotContext(all_runs=tuple(runs)), _producers(run, runs)
    if particles := _particles_to_fetch(producers[-1]):
        on_missing(particles)

    def row(quantity: str, find: Callable[[Sequence[Run], PlotContext], _Found]) -> tuple[Value, ...]:
        try:
            value, job, note = find(producers, context)
        except NotFetched as error:
            on_missing(error)
            return quantity, None, None, f"{error.file} has not been downloaded."
        except (MonitorError, TaskCancelled) as error:
            return quantity, None, None, str(error) or "The computation was cancelled."
        return quantity, value, job_name(job) if job else None, note or None

    voltage, pixel_size, defocus, *results = _reported_rows(run, runs)
    data = voltage, row("Dose (e/Å²)", _dose), pixel_size, defocus, row("Initial particles", _initial_particles)
    ranges = (
        row("Local resolution range (Å)", _local_range),
        row("Directional resolution range (Å)", _directional_range),
    )
    return ReportTable(("Quantity", "Value", "From", "Note"), (*data, *results, *ranges))


def _reported_rows(run: Run, runs: Sequence[Run]) -> list[tuple[Value, ...]]:
    """Return the rows of the quantities that jobs report.

    Only the voltage can come from an earlier job, since any job in between may have dropped or rescaled particles.
    """
    producers = _producers(run, runs)
    earlier = _data_lineage(producers[-1], runs)[1:]
    counted, why_not = _from_particle_file(producers[-1])
    missing = inputs_not_open([run], runs) if producers == [run] and not run.iterates else []
    not_open = f" Not open: {listed(missing)}." if missing else ""
    rows = []
    for quantity in _QUANTITIES:
        sources = {counted[quantity]: producers[-1]} if quantity in counted else _values_by_job(quantity, producers)
        if quantity == _VOLTAGE and not sources and len(inherited := _values_by_job(quantity, earlier)) == 1:
            sources = inherited
        if quantity == _PIXEL_SIZE and sources:  # the note then gives the micrographs' pixel size
            sources = _values_by_job(quantity, [*producers, *earlier])
        reason = why_not if quantity in (_VOLTAGE, _DEFOCUS, _PARTICLES) else ""
        empty = quantity, None, None, reason or f"This job does not give it.{not_open}"
        rows.append(_row(quantity, sources) if sources else empty)
    return rows
