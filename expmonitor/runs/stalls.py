"""Notices a running job whose run has made no progress for much longer than its own rhythm."""

import math
from dataclasses import dataclass

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import ProblemKind
from expmonitor.model.meaning import is_system_metric
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Phase, State
from expmonitor.readers.companions.log_counters import last_counters

_FACTOR = 3  # times the longest wait that the run has had
_AT_LEAST = 120.0  # seconds; a shorter pause is never a stall, however quick the run's steps are
_FIRST_EVALUATION = 600.0  # the most that is allowed for an evaluation or a checkpoint before one has been seen
_UNKNOWN_WAIT = 1800.0  # for a start-up, and for the work that follows the last step
_CLOCK_SLACK = 60.0
_FIRST_LOAD = 10.0  # Files that arrive this soon after the first poll may be old.


@dataclass
class Rhythm:
    """When a run last made progress in its present job, and how long it may take. Its times are on our own clock."""

    run: Run  # as it was last seen
    position: tuple[object, ...]
    progressed: float
    longest_wait: float  # between two moments of progress; 0 if it is unknown
    allowed: float
    watched_since: float  # the first poll
    watched_until: float  # the last poll

    def is_overdue(self, silence: float) -> bool:
        """Return whether so many seconds without progress are a stall."""
        return silence > max(self.allowed, _FACTOR * self.longest_wait)


def can_stall(run: Run) -> bool:
    """Return whether the scheduler says that the run is running, and its progress can be read."""
    is_running = run.state == State.RUNNING and run.job and run.job.phase == Phase.RUNNING and not run.gone
    return bool(is_running and run.step is not None and all(f.kind != ProblemKind.NOT_FETCHED for f in run.faults))


def rhythm_after(known: Rhythm | None, run: Run, changed: float, checked: float) -> Rhythm:
    """Return a run's rhythm after a poll at `checked`, which found that its files had last `changed` at that time."""
    if known and known.run is run:
        known.watched_until = checked
        return known
    job, position = run.job, _position(run)
    assert job is not None
    if known is None or known.run.job is None or (known.run.job.id, known.run.job.restarts) != (job.id, job.restarts):
        return _estimated(run, job, position, changed, checked)
    if position == known.position:
        known.run, known.watched_until = run, checked
        return known
    rhythm = _estimated(run, job, position, changed, checked)
    rhythm.watched_since = known.watched_since
    # Data that polling has seen arrive is new, whatever its time stamps say.
    if checked - known.watched_until < _AT_LEAST and checked - known.watched_since > _FIRST_LOAD:
        rhythm.progressed = max(changed, known.watched_until)
        rhythm.longest_wait = max(rhythm.longest_wait, known.longest_wait, rhythm.progressed - known.progressed)
    return rhythm


def _position(run: Run) -> tuple[object, ...]:
    """Return a value that changes when the run makes progress, and not with system metrics or other lines in a log."""
    points = sum(len(series) for name, series in run.series.items() if not is_system_metric(name))
    return run.step, points, run.doing, len(run.volumes), *map(last_counters, run.logs)


def _estimated(run: Run, job: Job, position: tuple[object, ...], changed: float, checked: float) -> Rhythm:
    """Return the rhythm that a run's time stamps show, or else the times of its files."""
    now, used = job.as_of or checked, job.time_used or 0.0
    began = now - used
    # This is the skew between the two clocks, plus the time for which the job was suspended.
    offset = 0.0 if job.started is None else began - job.started
    progressed, clock = max(changed + max(offset, 0), began), run.clock
    active = progressed - began
    allowed = max(_AT_LEAST, min(active / 10, _FIRST_EVALUATION))
    if clock is not None and clock.time is not None and len(clock) > 2:
        wait, is_dated = _longest_wait(clock.time, clock.restarts, began - offset)
        if is_dated and not run.doing and not _is_log_ahead(run):
            ends = (
                each.time[-1]
                for name, each in run.series.items()
                if each.time is not None and len(each) and not is_system_metric(name)
            )
            progressed = min(progressed, float(np.nanmax([*ends, began - offset])) + offset)
    else:
        is_resumed = job.restarts or any(series.restarts for series in run.series.values())
        points = 1 if is_resumed else max(map(len, run.series.values()), default=1)
        wait, allowed = active / max(points, 1), max(allowed, min(active, _FIRST_EVALUATION))
    if not active or (run.step or 0) >= (run.last_step or math.inf):
        allowed = _UNKNOWN_WAIT
    return Rhythm(run, position, min(progressed, checked), wait, allowed + run.save_interval, checked, checked)


def _longest_wait(stamps: Array, restarts: tuple[int, ...], started: float) -> tuple[float, bool]:
    """Return the longest wait between time stamps, and whether they are on the clock by which the job `started`."""
    gaps = np.nan_to_num(np.diff(stamps))
    first = int(np.searchsorted(stamps, started - _CLOCK_SLACK))  # the first point of this job
    # Dates in another time zone run on across the job's start, with no pause there.
    is_dated = first == 0 or (
        first < len(stamps) and (first in restarts or gaps[first - 1] > _FACTOR * np.median(gaps))
    )
    gaps[[at - 1 for at in (*restarts, first if is_dated else 0) if 0 < at < len(stamps)]] = 0
    return float(gaps.max()), bool(is_dated)


def _is_log_ahead(run: Run) -> bool:
    """Return whether a log has printed steps that are well beyond the data, which the job must be holding back."""
    assert run.clock is not None
    due = run.clock.step[-1] + _FACTOR * (run.clock.step[-1] - run.clock.step[-3])
    counters = (each.epoch if run.step_name == "epoch" else each.step for each in map(last_counters, run.logs))
    return any(counter and counter.value > due for counter in counters)
