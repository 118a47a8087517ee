"""Smoothing over a span of x, so that it means the same for curves that are logged at different rates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from expmonitor.model.data import Array

_SLACK = 1e-6  # of a span: a point one span back is outside the window, however its x was rounded
_FAR = 512  # spans, over which even an exponential average forgets all


def places(x: Array, span: float, breaks: Sequence[int] = ()) -> Array:
    """x in spans, made to rise: after a break, or where x goes back, it leaps beyond any window's reach.

    A point without an x has NaN.
    """
    rows = np.flatnonzero(np.isfinite(x))
    gaps = np.diff(x[rows], prepend=x[rows[:1]])
    span = max(span, float(np.abs(gaps).sum()) * 1e-12)  # a finer one is lost in rounding
    leaps = (gaps < 0) | (np.diff(np.searchsorted(breaks, rows, "right"), prepend=0) > 0)
    placed = np.full(len(x), np.nan)
    placed[rows] = np.cumsum(np.maximum(gaps, 0)) / span + _FAR * np.cumsum(leaps)
    return placed


def _carried(kept: Array, values: Array) -> Array:
    """result[i] = values[i] + kept[i - 1] * result[i - 1]. That is a banded system, solved in linear time."""
    from scipy.linalg import solve_banded

    bands = np.array([np.ones(len(values)), np.append(-kept, 0)])
    return solve_banded((1, 0), bands, values, check_finite=False)


def sums(at: Array, values: Array) -> Array:
    """Of each point and those less than one span before it. `at` is from `places`; a point without one has NaN.

    As in `smoothing.trailing`, a window is the end of one block plus the start of the next, so nothing is subtracted.
    """
    result, placed = np.full(len(at), np.nan), np.isfinite(at)
    if not placed.any():
        return result
    at, values = at[placed], values[placed]
    blocks = np.floor(at + _SLACK / 2)
    goes_on = (np.diff(blocks) == 0).astype(float)
    starts, ends = _carried(goes_on, values), _carried(goes_on[::-1], values[::-1])[::-1]
    first = np.minimum(np.searchsorted(at, at - 1 + _SLACK, "right"), np.arange(len(at)))
    result[placed] = starts + np.where(blocks[first] < blocks, ends[first], 0)
    return result


def _mean(at: Array, values: Array) -> Array:
    # Dividing by a power of two is exact, and keeps a sum of huge values from overflowing.
    scale = 2.0 ** len(values).bit_length() if np.abs(values).max() > 1e280 else 1.0
    return sums(at, values / scale) / sums(at, np.ones(len(at))) * scale


def _exponential_mean(at: Array, values: Array) -> Array:
    """Weights fall by e in half a span, which gives the lag of the plain mean."""
    share = 1 / _carried(np.exp(-2 * np.diff(at)), np.ones(len(at)))  # of each point in its own mean
    return _carried(1 - share[1:], share * values)


def averaged(at: Array, values: Array, exponential: bool = False) -> Array:
    """A point that is not finite, or has no place, stays as it was and never reaches its neighbours."""
    result, known = np.array(values, dtype=float), np.isfinite(values) & np.isfinite(at)
    if known.any():
        own = result[known]
        mean = (_exponential_mean if exponential else _mean)(at[known], own)
        result[known] = np.clip(mean, own.min(), own.max())  # so that a constant stays exactly constant
    return result
