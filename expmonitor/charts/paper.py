"""The table for a paper, gathered along a job's lineage."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from expmonitor.charts.fsc import resolution_caveat
from expmonitor.charts.lineage import ancestry, inputs_not_open, job_name
from expmonitor.charts.scales import length_text
from expmonitor.charts.summary import known_number, symmetry_text
from expmonitor.charts.tables import ReportTable, cell_text
from expmonitor.model.run import Run
from expmonitor.model.states import State

Value = float | str | None  # rounded as it is printed, so that jobs disagree only where a reader would see it
_MOST_NAMED = 3
_RESOLUTION, _B_FACTOR = "Resolution (Å)", "B-factor (Å²)"


def _rounded(value: float | None, digits: int) -> Value:
    if value is None:
        return None
    value = round(value, digits)
    return int(value) if value.is_integer() else value


def _defocus(run: Run) -> Value:
    least, most = (known_number(run.acquisition, key) for key in ("least_defocus", "most_defocus"))
    return None if least is None or most is None else f"{least / 1e4:.2f} to {most / 1e4:.2f}"


def _resolution(run: Run) -> Value:
    resolution = known_number(run.summary, "resolution")
    return length_text(resolution) if resolution else None


_QUANTITIES: dict[str, Callable[[Run], Value]] = {
    "Voltage (kV)": lambda run: _rounded(known_number(run.acquisition, "voltage"), 1),
    "Pixel size (Å)": lambda run: _rounded(known_number(run.summary, "pixel_size"), 4),
    "Defocus range (µm)": _defocus,
    "Particles": lambda run: _rounded(known_number(run.summary, "particles"), 0),
    "Symmetry": lambda run: symmetry_text(run) or None,
    _RESOLUTION: _resolution,
    _B_FACTOR: lambda run: _rounded(known_number(run.summary, "b_factor"), 1),
}


def _listed(texts: Sequence[str]) -> str:
    more = f" and {len(texts) - _MOST_NAMED} more" if texts[_MOST_NAMED:] else ""
    return ", ".join(texts[:_MOST_NAMED]) + more


def _row(quantity: str, jobs: Sequence[Run], missing: Sequence[str]) -> tuple[Value, ...]:
    sources: dict[Value, Run] = {}  # the nearest job that gives each value
    for job in jobs:
        if (value := _QUANTITIES[quantity](job)) is not None:
            sources.setdefault(value, job)
    if not sources:
        not_open = f" Not open: {_listed(missing)}." if missing else ""
        return quantity, None, None, f"No job of the lineage gives it.{not_open}"
    (value, source), *others = sources.items()
    notes = []
    if source.state != State.FINISHED:
        notes.append(f"That job has not finished ({source.detail or source.state}).")
    if quantity == _RESOLUTION and (caveat := resolution_caveat(source)):
        notes.append(caveat)
    if quantity == _B_FACTOR and (newer := next(filter(_resolution, jobs[: jobs.index(source)]), None)):
        notes.append(f"It is of an earlier map than that of {job_name(newer)}.")
    if differing := [f"{cell_text(each)} in {job_name(job)}" for each, job in others]:
        notes.append(f"Other jobs differ: {_listed(differing)}.")
    return quantity, value, job_name(source), " ".join(notes) or None


def paper_table(run: Run, runs: Sequence[Run]) -> ReportTable:
    """Each value is the run's own, or else that of its nearest ancestor among `runs` that knows it."""
    jobs = ancestry(run, runs)
    missing = inputs_not_open(jobs, jobs)
    return ReportTable(("Quantity", "Value", "From", "Note"), tuple(_row(each, jobs, missing) for each in _QUANTITIES))
