"""Accepts or rejects micrographs by the user's limits, or else by limits that a robust rule finds."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from expmonitor.model.cryoem import Measure
from expmonitor.model.data import Array
from expmonitor.model.run import Run

Range = tuple[float | None, float | None]  # the lowest and highest accepted value; None sets no limit

# For each measure that has limits, the least margin around the median: as a share of it, and in the measure's unit.
LIMITED = {"fit_resolution": (1, 0), "motion": (1, 0), "ice": (1, 0), "astigmatism": (1, 500), "defocus": (0, 2e4)}
_DEVIATIONS = 5 * 1.4826  # five standard deviations, in median absolute deviations
_FEWEST = 3
_BLOCK, _MOST_BLOCKS = 10, 20
_RECENT = 20


class Screening(NamedTuple):
    """The limits in force, and the micrographs that fail them."""

    limits: Mapping[str, Range]  # by measure
    failing: Mapping[str, Array]  # by measure, whether each micrograph fails its limits
    rejected: Array
    recent: Array  # the rows of the newest micrographs


def limits_key(run: Run) -> str:
    """Return the location under which a run's limits are saved. The jobs of a project share theirs."""
    return str(run.project or run.id)


def arrival_times(run: Run) -> Array:
    """Return when each of the run's micrographs was done, with NaN where that is unknown."""
    assert run.micrographs
    known = (each for each in (run.arrivals, run.micrographs.times) if each is not None)
    return next(known, np.full(len(run.micrographs.names), np.nan))


def hourly_rate(times: Array) -> float | None:
    """Return the number of micrographs an hour, over the hour up to the newest, or None if too few times are known."""
    times = np.sort(times[np.isfinite(times)])
    if len(times) < _FEWEST or times[-1] - times[0] < 60:
        return None
    start = times[max(np.searchsorted(times, times[-1] - 3600) - 1, 0)]
    return float(3600 * (times > start).sum() / (times[-1] - start))


def _usual_range(name: str, values: Array) -> tuple[float, float]:
    median, (share, least) = float(np.median(values)), LIMITED[name]
    margin = max(_DEVIATIONS * float(np.median(np.abs(values - median))), share * abs(median), least)
    return median - margin, median + margin


def automatic_limits(name: str, values: Array) -> Range:
    """Return the limits beyond which a value is an outlier. The values are in order of arrival.

    Only stretches that resemble the best one are used, so a long bad stretch does not widen the limits. No defocus is
    better than another, so its first stretch is taken as the best.
    """
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST or not values.any():
        return None, None
    blocks = np.array_split(values, np.clip(len(values) // _BLOCK, 1, _MOST_BLOCKS))
    low, high = _usual_range(name, blocks[0] if name == "defocus" else min(blocks, key=np.median))
    low, high = _usual_range(name, np.concatenate([each for each in blocks if low <= np.median(each) <= high]))
    return (max(low, 0.0) if name == "defocus" else None), high


def screen(measures: Iterable[Measure], times: Array, chosen: Mapping[str, Range]) -> Screening:
    """Test micrographs against the `chosen` limits, and against automatic ones for the other measures."""
    order = np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")
    columns = {each.name: each.values for each in measures if each.name in LIMITED}
    limits = {name: chosen.get(name) or automatic_limits(name, values[order]) for name, values in columns.items()}
    failing = {
        name: (columns[name] < (-np.inf if low is None else low)) | (columns[name] > (np.inf if high is None else high))
        for name, (low, high) in limits.items()
    }
    if columns.keys() >= {"fit_resolution", "defocus"}:  # A CTF estimate without a resolution has failed.
        failing["fit_resolution"] |= np.isnan(columns["fit_resolution"]) & np.isfinite(columns["defocus"])
    rejected = np.logical_or.reduce([np.zeros(len(times), bool), *failing.values()])
    return Screening(limits, failing, rejected, order[-_RECENT:])
