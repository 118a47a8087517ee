"""A run's axes, and what follows from its clock: rates, rhythm and time left."""

from dataclasses import replace

import numpy as np

from expmonitor.analysis.smoothing import trailing
from expmonitor.model import Array, Run, Series, State

AXES = ("step", "epoch", "samples", "time", "active")
THROUGHPUT = "throughput"
RECENT = 200  # points that tell the present pace
PAUSE_SECONDS = 300
PAUSE_FACTOR = 10


def axis(run: Run, series: Series, name: str) -> Array | None:
    """The x of each point, or None if the run lacks it. Times are hours; any other name is a metric."""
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
    return np.interp(series.step, other.step, values, left=np.nan, right=np.nan)


def _paused(run: Run, time: Array) -> Array:
    """Seconds lost before each time stamp: to restarts, and to gaps far beyond the usual one."""
    clock = run.clock
    assert clock is not None and clock.time is not None
    stamps = np.fmax.accumulate(clock.time)
    gaps = np.nan_to_num(np.diff(stamps))
    if not (gaps > 0).any():
        return np.zeros(len(time))
    usual = np.quantile(gaps[gaps > 0], 0.5, method="lower")
    pause = gaps > max(PAUSE_SECONDS, PAUSE_FACTOR * usual)
    pause[[index - 1 for index in clock.restarts if index]] = True
    lost = np.where(pause, np.maximum(gaps - usual, 0), 0)
    return np.interp(time, stamps, np.concatenate([[0], np.cumsum(lost)]))


def throughput(run: Run, window: int = 1) -> Series | None:
    """Samples a second, or steps where samples are not counted: the window's work over its time."""
    clock = run.clock
    if clock is None or clock.time is None or len(clock) < 2:
        return None
    work = np.diff(clock.step if clock.samples is None else clock.samples)
    seconds = np.diff(clock.time)
    counted = (work >= 0) & (seconds >= 0)
    counted[[index - 1 for index in clock.restarts if index]] = False
    work, seconds = (trailing(np.add, np.where(counted, part, 0), window) for part in (work, seconds))
    rate = np.divide(work, seconds, out=np.full(len(work), np.nan), where=seconds > 0)
    return replace(clock.take(np.arange(1, len(clock))), name=THROUGHPUT, values=rate, quantiles=(), components=())


def rhythm(run: Run) -> float | None:
    """The longest ordinary wait between points of late, in seconds."""
    if run.clock is None or run.clock.time is None:
        return None
    gaps = np.diff(run.clock.time[-RECENT:])
    gaps = gaps[gaps > 0]
    return float(np.quantile(gaps, 0.95, method="lower")) if len(gaps) else None


def seconds_left(run: Run) -> float | None:
    clock = run.clock
    if run.state != State.RUNNING or run.last_step is None or clock is None or clock.time is None:
        return None
    # Later iterations are often slower, so only the last few set the pace.
    first = max([0, len(clock) - 20, *clock.restarts])
    steps, seconds = clock.step[-1] - clock.step[first], clock.time[-1] - clock.time[first]
    if not (steps > 0 and seconds > 0):
        return None
    return max(0.0, float((run.last_step - clock.step[-1]) * seconds / steps))
