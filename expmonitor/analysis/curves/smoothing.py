"""Smooths curves over a number of points or a span of x. A value that is not finite never affects its neighbours.

A span means the same for curves that are logged at different rates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from expmonitor.model.data import Array

WINDOWS = {
    "flat": np.ones,
    "hanning": np.hanning,
    "hamming": np.hamming,
    "bartlett": np.bartlett,
    "blackman": np.blackman,
}
BOUNDARIES: dict[str, dict[str, Any]] = {
    "reflect": {"mode": "reflect", "reflect_type": "odd"},
    "extend": {"mode": "edge"},
    "zeros": {"mode": "constant"},
}
_SLACK = 1e-6  # in spans: a point exactly one span back is outside the window, however its x was rounded
_FAR = 512  # in spans: a distance at which even an exponential average has no weight left


def trailing(operation: np.ufunc, values: Array, window: int) -> Array:
    """Reduce each point's last `window` values with `operation`, in linear time.

    A window is the end of one block of that length plus the start of the next. A running sum would be as fast, but
    would carry the rounding error of one huge value for ever.
    """
    count, rest = len(values), values.shape[1:]
    window = min(window, count)
    padding = np.zeros((-count % window, *rest), values.dtype)
    blocks = np.concatenate([values, padding]).reshape(-1, window, *rest)
    result = operation.accumulate(blocks, axis=1)
    ends = operation.accumulate(blocks[:-1, :0:-1], axis=1)[:, ::-1]
    operation(result[1:, :-1], ends, out=result[1:, :-1])
    return result.reshape(-1, *rest)[:count]


def _overflow_scale(values: Array, count: int) -> float:
    """Return a divisor that keeps a sum of `count` huge values finite. It is a power of two, so dividing is exact."""
    return 2.0 ** count.bit_length() if np.abs(values).max(initial=0) > 1e280 else 1.0


def whole_number(window: Any, name: str) -> int:
    """Return `window` as an int, or raise ValueError naming the argument unless it is a whole number from 1."""
    if not window >= 1 or window != int(window):
        raise ValueError(f"{name} must be a whole number of at least 1, not {window!r}")
    return int(window)


def moving_average(a: Any, winSz: int) -> Array:
    """Return the mean of each point and the `winSz - 1` before it, or of as many as there are.

    NaN and infinities are skipped, and a window that holds nothing else gives NaN.
    """
    window = whole_number(winSz, "winSz")
    values = np.array(a, dtype=float)
    if window == 1 or not len(values):
        return values
    finite = np.isfinite(values)
    values[~finite] = np.nan
    scale = _overflow_scale(values[finite], window)
    total = trailing(np.add, np.where(finite, values / scale, 0), window)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = total / trailing(np.add, finite.astype(np.int32), window) * scale
    # Rounding must not carry a mean outside its window: a constant stays exactly constant.
    return np.clip(mean, trailing(np.fmin, values, window), trailing(np.fmax, values, window))


def exponential_average(values: Array, window: int) -> Array:
    """Return a debiased exponential average with the same lag as a moving average over `window` points."""
    from scipy.signal import lfilter

    finite = np.isfinite(values)
    rate = 2 / (window + 1)
    total, weight = (
        lfilter([rate], [1, rate - 1], part, axis=0) for part in (np.where(finite, values, 0), finite * 1.0)
    )
    with np.errstate(invalid="ignore"):
        return total / weight


def smoothed(values: Array, window: int, exponential: bool = False) -> Array:
    """Return the values smoothed for charts and exports. A non-finite point is kept, so that it stays visible."""
    if window == 1 or not len(values):
        return values
    average = exponential_average if exponential else moving_average
    return np.where(np.isfinite(values), average(values, window), values)


def smooth(x: Any, window_len: int = 10, window: str = "flat", boundary: str = "zeros") -> Array:
    """Return a centred weighted mean of the same length as `x`.

    `window` is flat, hanning, hamming, bartlett or blackman. `boundary` says what lies past the ends: reflect (odd,
    about the end value), extend or zeros.
    """
    length = whole_number(window_len, "window_len")
    for name, value, known in (("window", window, WINDOWS), ("boundary", boundary, BOUNDARIES)):
        if value not in known:
            raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    values = np.array(x, dtype=float)
    weights = np.clip(WINDOWS[window](length), 0, None)  # type: ignore[operator]
    if length == 1 or not values.size or weights.sum() < 1e-12:  # tapered windows of 2 are all zeros
        return values

    def along(column: Array) -> Array:
        column = np.where(np.isfinite(column), column, np.nan)
        padded = np.pad(column, (length // 2, (length - 1) // 2), **BOUNDARIES[boundary])
        known = np.isfinite(padded)
        with np.errstate(invalid="ignore"):
            total = np.convolve(np.where(known, padded, 0), weights, "valid")
            return total / np.convolve(known, weights, "valid")

    return np.apply_along_axis(along, 0, values)


def places(x: Array, span: float, breaks: Sequence[int] = ()) -> Array:
    """Return x as increasing positions in units of `span`, with NaN for a point that has no x.

    After a break, or where x decreases, the position jumps so far that no window reaches across.
    """
    rows = np.flatnonzero(np.isfinite(x))
    gaps = np.diff(x[rows], prepend=x[rows[:1]])
    span = max(span, float(np.abs(gaps).sum()) * 1e-12)  # a finer one is lost in rounding
    jumps = (gaps < 0) | (np.diff(np.searchsorted(breaks, rows, "right"), prepend=0) > 0)
    placed = np.full(len(x), np.nan)
    placed[rows] = np.cumsum(np.maximum(gaps, 0)) / span + _FAR * np.cumsum(jumps)
    return placed


def _recurrence(kept: Array, values: Array) -> Array:
    """Solve result[i] = values[i] + kept[i - 1] * result[i - 1] as a banded system, in linear time."""
    from scipy.linalg.blas import dtbsv

    bands = np.zeros((2, len(values)), order="F")  # the diagonal, which is taken to be 1, and the band below it
    bands[1, :-1] = -kept
    return dtbsv(1, bands, values, lower=True, diag=True)


def sums(at: Array, values: Array) -> Array:
    """Return the sum of each point and those less than one span before it. `at` is from `places`; NaN gives NaN.

    As in `trailing`, a window is the end of one block plus the start of the next, so nothing is subtracted.
    """
    result, placed = np.full(len(at), np.nan), np.isfinite(at)
    if not placed.any():
        return result
    at, values = at[placed], values[placed]
    blocks = np.floor(at + _SLACK / 2)
    same_block = (np.diff(blocks) == 0).astype(float)
    starts, ends = _recurrence(same_block, values), _recurrence(same_block[::-1], values[::-1])[::-1]
    first = np.minimum(np.searchsorted(at, at - 1 + _SLACK, "right"), np.arange(len(at)))
    result[placed] = starts + np.where(blocks[first] < blocks, ends[first], 0)
    return result


def _mean(at: Array, values: Array) -> Array:
    scale = _overflow_scale(values, len(values))
    return sums(at, values / scale) / sums(at, np.ones(len(at))) * scale


def _exponential_mean(at: Array, values: Array) -> Array:
    """Return a mean whose weights fall by a factor e in half a span, which gives the plain mean's lag."""
    share = 1 / _recurrence(np.exp(-2 * np.diff(at)), np.ones(len(at)))  # of each point in its own mean
    return _recurrence(1 - share[1:], share * values)


def averaged(at: Array, values: Array, exponential: bool = False) -> Array:
    """Return the values smoothed over one span of `at`. A point with no finite value or position is unchanged."""
    result, known = np.array(values, dtype=float), np.isfinite(values) & np.isfinite(at)
    if known.any():
        own = result[known]
        mean = (_exponential_mean if exponential else _mean)(at[known], own)
        result[known] = np.clip(mean, own.min(), own.max())  # so that a constant stays exactly constant
    return result
