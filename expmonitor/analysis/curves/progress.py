"""A run's progress axes, and the estimates that follow from its time stamps: throughput, usual wait and time left."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.analysis.curves.alignment import at_steps
from expmonitor.analysis.curves.smoothing import trailing
from expmonitor.model.data import EARLIEST_DATE, Array, Series
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Phase, State

CLOCK_TIME = "clock-time"
AXES = ("step", "epoch", "samples", "time", "active", CLOCK_TIME)
THROUGHPUT = "throughput"
_RECENT_POINTS = 200  # the points from which the usual wait is measured
_PAUSE_SECONDS = 300  # A shorter gap always counts as active time.
_PACE_POINTS = 20  # later iterations are often slower, so only the last few set the pace
_STEADY_POINTS = 5  # the fewest points on which an overrun warning may rest
_STEADY_SECONDS = 10  # the shortest time on which an overrun warning may rest
_STEADY_WINDOW = 120  # seconds over which a fast writer's pace must hold
PAUSE_FACTOR = 10  # an interval this many times slower than those beside it is a pause, not a change of pace
OUTAGE_SECONDS = 60  # a shorter wait is part of the job's pace
_STALL_FACTOR = 3
_MOST_POINTS = 50_000  # only this many recent points are searched for stalls, to bound the cost
_MOST_LONG_STALLS = 30  # only this many recent stalls are compared with each other
_ALIKE = 1.25  # the greatest ratio between the durations, or the periods, of one recurring stall


class Pace(NamedTuple):
    """A run's clock without its stalls, which recur as evaluations do, and its pauses, which do not."""

    step: Array  # rising
    time: Array  # seconds of steady work up to each step
    overhead: float  # seconds per step that the stalls add on average
    stalls: int  # how many of them were seen


def pace_of(run: Run, clock: Series) -> Pace | None:
    """Return the pace since the run's present phase began, or None if it has fewer than two timed steps."""
    assert clock.time is not None
    phase = 0 if run.pace_from is None else int(np.searchsorted(clock.step, run.pace_from))
    first = max(phase, len(clock) - _MOST_POINTS)
    step, time = clock.step[first:], clock.time[first:]
    timed = np.isfinite(step) & np.isfinite(time)
    step, time = step[timed], time[timed]
    # Of several points at one step the first counts, so an evaluation's own point falls into the next interval.
    rising = np.diff(np.maximum.accumulate(step), prepend=-np.inf) > 0
    step, time = step[rising].astype(float), time[rising]
    if len(step) < 2:
        return None
    seconds = np.diff(time)
    lost = _lost_seconds(np.diff(step), seconds)
    recurring = np.where(_interruptions(run, clock, step, time), 0, lost)
    if (long := np.flatnonzero(recurring > OUTAGE_SECONDS)).size:
        evaluation = _evaluation_seconds(run, clock, step, lost)[long]
        is_periodic = _periodic(step[0], step[long], recurring[long])
        recurring[long] = np.where(is_periodic, recurring[long], np.minimum(recurring[long], evaluation))
    # Stalls far smaller than the largest are left in the steady work, where they do not blur its period.
    minor = recurring < recurring.max() / 10
    steady = seconds - lost + np.where(minor & (recurring <= OUTAGE_SECONDS), recurring, 0)
    stalls = np.flatnonzero((recurring > 0) & (~minor | (recurring > OUTAGE_SECONDS)))
    return Pace(step, np.append(0, np.cumsum(steady)), _overhead(step, stalls, recurring[stalls]), len(stalls))


def _lost_seconds(work: Array, seconds: Array) -> Array:
    """Return the time that each interval took beyond its neighbours' pace, where it was far slower than both."""
    pace = np.maximum(seconds, 0) / work
    usual = work * np.fmax(np.append(np.nan, pace[:-1]), np.append(pace[1:], np.nan))
    is_stall = seconds > _STALL_FACTOR * usual
    if seconds[-1] > OUTAGE_SECONDS:  # the job may be this slow from now on, so it takes more to call it a pause
        is_stall[-1] = seconds[-1] > PAUSE_FACTOR * usual[-1]
    return np.where(is_stall, seconds - usual, 0)


def _interruptions(run: Run, clock: Series, step: Array, time: Array) -> Array:
    """Return a mask of the intervals that hold the start-up, a restart, or the start of the scheduler's job."""
    found = np.zeros(len(step) + 1, bool)  # by the point at which an interval ends
    found[1] = True
    found[np.searchsorted(step, [clock.step[at] for at in clock.restarts if at < len(clock)])] = True
    if run.job and run.job.started is not None:
        found[np.searchsorted(time, run.job.started)] = True
    return found[1:-1]


def _evaluation_seconds(run: Run, clock: Series, step: Array, lost: Array) -> Array:
    """Return the usual duration of an evaluation for the intervals next to one, and 0 for the others."""
    found = np.zeros(len(lost))
    for name, series in run.series.items():
        if series is clock or run.meaning(name).split not in ("val", "test"):
            continue
        steps = series.step[-_MOST_POINTS:]
        if (at := np.searchsorted(step, steps[(steps > step[0]) & (steps < step[-1])])).size:
            before, after = at - 1, np.minimum(at, len(lost) - 1)
            usual = np.quantile(np.maximum(lost[before], lost[after]), 0.5, method="lower")
            beside = np.append(before, after)
            found[beside] = np.maximum(found[beside], usual)
    return found


def _periodic(start: float, steps: Array, seconds: Array) -> Array:
    """Return a mask of the stalls that last about equally long and come at even distances. Waits in a queue do not."""
    found = np.zeros(len(steps), bool)
    for duration in seconds[-_MOST_LONG_STALLS:]:
        alike = (seconds <= _ALIKE * duration) & (duration <= _ALIKE * seconds)
        if alike.sum() >= 2:
            gaps = np.diff(steps[alike] if alike.sum() > 2 else np.append(start, steps[alike]))
            usual = np.sort(gaps)[len(gaps) // 2]
            if np.mean((gaps <= _ALIKE * usual) & (usual <= _ALIKE * gaps)) > 0.5:
                found |= alike
    return found


def _overhead(step: Array, stalls: Array, seconds: Array) -> float:
    """Return the stalls' seconds per step over whole periods, so that it does not vary between two evaluations."""
    if len(stalls) < 2:
        return float(seconds.sum() / (step[-1] - step[0]))
    # The second term takes over once the next stall is overdue. The third keeps a burst from passing for a period.
    first, second, last = step[stalls[[0, 1, -1]]]
    return float(seconds[1:].sum() / max(last - first, step[-1] - second, (last - step[0]) / 4))


def has_clock_time(run: Run) -> bool:
    """Return whether the run's time stamps are real dates rather than seconds since some start."""
    return run.start is not None and run.start >= EARLIEST_DATE


def axis(run: Run, series: Series, name: str) -> Array | None:
    """Return the x of each point, or None if the run lacks that axis. A name that is not in `AXES` is a metric.

    "time" and "active" are in hours, and clock time is in seconds since 1970.
    """
    if name == CLOCK_TIME:
        return series.time if has_clock_time(run) else None
    if name in ("time", "active"):
        if series.time is None or run.start is None:
            return None
        seconds = series.time - run.start
        return (seconds - _paused(run, series.time) if name == "active" else seconds) / 3600
    if name in AXES:
        return getattr(series, name)
    if name not in run.metrics:
        return None
    other, values = run.metrics[name]
    if np.array_equal(other.step, series.step):
        return values
    return at_steps(series.step, other.step, values)


def _paused(run: Run, time: Array) -> Array:
    """Return the seconds lost before each time stamp to restarts and to unusually long gaps."""
    clock = run.clock
    assert clock is not None and clock.time is not None
    stamps = np.fmax.accumulate(clock.time)
    gaps = np.nan_to_num(np.diff(stamps))
    if not (gaps > 0).any():
        return np.zeros(len(time))
    usual = np.quantile(gaps[gaps > 0], 0.5, method="lower")
    pause = gaps > max(_PAUSE_SECONDS, PAUSE_FACTOR * usual)
    pause[[index - 1 for index in clock.restarts if index]] = True
    lost = np.where(pause, np.maximum(gaps - usual, 0), 0)
    return np.interp(time, stamps, np.concatenate([[0], np.cumsum(lost)]))


def _outages(work: Array, seconds: Array) -> Array:
    """Return a mask of the long intervals that had no work, or were far slower than those on both sides."""
    outages = seconds > OUTAGE_SECONDS
    working = (work > 0) & (seconds > 0)
    pace = seconds[working] / work[working]
    beside = np.fmax(np.append(np.nan, pace[:-1]), np.append(pace[1:], np.nan))
    outages[working] &= pace > PAUSE_FACTOR * beside
    return outages


def throughput(run: Run, window: int | Callable[[Array], Array] = 1) -> Series | None:
    """Return the samples per second, or the steps per second if samples are not counted.

    Each value is a window's work divided by its time. `window` is a number of points, or a function that sums over each
    point's window. Outages and repeated points at one step, such as an evaluation's, have no rate.
    """
    clock = run.clock
    if clock is None or clock.time is None or len(clock) < 2:
        return None
    work = np.diff(clock.step if clock.samples is None else clock.samples)
    seconds = np.diff(clock.time)
    outages = _outages(work, seconds)
    outages[[index - 1 for index in clock.restarts if index]] = True
    counted = (work > 0) & (seconds >= 0) & ~outages
    parts = (np.where(counted, part, 0) for part in (work, seconds))
    work, seconds = (window(part) if callable(window) else trailing(np.add, part, window) for part in parts)
    rate = np.divide(work, seconds, out=np.full(len(work), np.nan), where=(seconds > 0) & ~outages)
    return replace(
        clock.take(np.arange(1, len(clock))),
        name=THROUGHPUT,
        values=rate,
        quantiles=(),
        components=(),
        restarts=tuple(index - 1 for index in clock.restarts if index),
        breaks=tuple(np.flatnonzero(outages).tolist()),
    )


def rhythm(run: Run) -> float | None:
    """Return the longest usual wait between recent points in seconds, which is their 95th percentile."""
    if run.clock is None or run.clock.time is None:
        return None
    gaps = np.diff(run.clock.time[-_RECENT_POINTS:])
    gaps = gaps[gaps > 0]
    return float(np.sort(gaps)[int(0.95 * (len(gaps) - 1))]) if len(gaps) else None


# The run list asks for the time left whenever it is painted.
_paces: WeakKeyDictionary[Run, Pace | None] = WeakKeyDictionary()


def _pace(run: Run) -> Pace | None:
    """Return the steady work since the last restart, with the overhead of the stalls before and after it."""
    if (clock := run.clock) is None or clock.time is None:
        return None
    if run not in _paces:
        pace = pace_of(run, clock)
        if pace and clock.restarts:
            first = np.searchsorted(pace.step, clock.step[min(max(clock.restarts), len(clock) - 1)])
            pace = pace._replace(step=pace.step[first:], time=pace.time[first:])
        _paces[run] = pace if pace and len(pace.step) > 1 else None
    return _paces[run]


def seconds_left(run: Run) -> float | None:
    """Return the time to the run's last step, at its recent pace and with its periodic evaluations."""
    if any(alert.kind == "stalled" for alert in run.alerts):
        return None
    if run.state != State.RUNNING or run.last_step is None:
        return None
    if (pace := _pace(run)) is None:
        return max(0.0, (run.last_step - run.step) * run.watched_pace) if run.watched_pace and run.step else None
    step, time = pace.step[-_PACE_POINTS:], pace.time[-_PACE_POINTS:]
    per_step = (time[-1] - time[0]) / (step[-1] - step[0]) + pace.overhead
    return max(0.0, float((run.last_step - step[-1]) * per_step)) if per_step > 0 else None


def overrun(run: Run) -> float | None:
    """Return the seconds by which a run will exceed its job's time limit, or None if it will not or it is unknown."""
    job, left = run.job, seconds_left(run)
    if job is None or job.phase != Phase.RUNNING or job.time_left is None or not left:
        return None
    allowed = max(0.0, job.time_left + _since_last_point(run, job))
    least = _least_seconds_left(run)
    return left - allowed if least is not None and min(left, least) > allowed else None


def _least_seconds_left(run: Run) -> float | None:
    """Return an optimistic time left, from the faster half of recent points, to avoid false alarms."""
    if (pace := _pace(run)) is None or run.last_step is None:
        return None
    step, time, last = pace.step, pace.time, len(pace.step) - 1
    first = max(0, min(len(step) - _PACE_POINTS, int(np.searchsorted(time, time[last] - _STEADY_WINDOW))))
    if len(step) - first < _STEADY_POINTS or not time[last] - time[first] >= _STEADY_SECONDS:
        return None
    marks = [first, (first + last) // 2, last]
    per_step = (np.diff(time[marks]) / np.diff(step[marks])).min() + (pace.overhead if pace.stalls > 1 else 0)
    return float((run.last_step - step[last]) * per_step)


def _since_last_point(run: Run, job: Job) -> float:
    """Return the seconds from the run's last point to the scheduler's report, or 0 if their clocks differ."""
    assert run.clock is not None and run.clock.time is not None
    if job.started is None or job.time_used is None:
        return 0.0
    since = job.started + job.time_used - float(run.clock.time[-1])
    # A point from before the job, or from well after the scheduler's report, is on another clock.
    if not -_PAUSE_SECONDS <= since <= job.time_used:
        return 0.0
    return min(since, rhythm(run) or 0.0)  # a longer wait has not brought the next point nearer
