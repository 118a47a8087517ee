"""The centre and spread of several runs' curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from expmonitor.model.data import Array

CENTRES = ("mean", "median")
BANDS = ("sd", "se", "minmax")
_GRID = 20_000  # runs with unrelated x would otherwise give a grid that grows with their number


class Combined(NamedTuple):
    """A group's centre and band at each x, and how many runs are behind them."""

    x: Array
    centre: Array
    low: Array
    high: Array
    n: Array


class Spread(NamedTuple):
    """Of one number a run."""

    mean: float
    sd: float | None  # the sample's; None for one run
    n: int


def spread(values: Sequence[float]) -> Spread | None:
    """None for no values. A NaN among them makes the mean NaN, for leaving it out would flatter the rest."""
    if not values:
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        # Clipped, so that identical runs average to exactly themselves.
        mean = np.clip(np.mean(values), np.min(values), np.max(values))
        squares = np.sum((np.array(values) - mean) ** 2)
    return Spread(float(mean), float(np.sqrt(squares / (len(values) - 1))) if len(values) > 1 else None, len(values))


def combine(curves: Sequence[tuple[Array, Array]], centre: str = "mean", band: str = "sd") -> Combined:
    """Each run counts where it has data: it is interpolated between its points, never beyond them."""
    if all(np.array_equal(x, curves[0][0]) for x, _ in curves):
        grid, table = curves[0][0], np.array([y for _, y in curves], float)
    else:
        curves = [tidy for curve in curves if len((tidy := _one_value_an_x(*curve))[0])]
        grid = _grid([x for x, _ in curves])
        table = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves], ndmin=2)
    known = np.isfinite(table)
    table[~known] = np.nan
    n = known.sum(axis=0)
    least, most = np.fmin.reduce(table), np.fmax.reduce(table)
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        # Clipped, so that identical runs average to exactly themselves.
        middle = mean = np.clip(np.nansum(table, axis=0) / n, least, most)
        if centre == "median":
            ordered, columns = np.sort(table, axis=0), np.arange(len(n))
            middle = (ordered[(n - 1) // 2, columns] + ordered[n // 2, columns]) / 2
        if band == "minmax":
            return Combined(grid, middle, least, most, n)
        reach = np.sqrt(np.nansum((table - mean) ** 2, axis=0) / np.maximum(n - 1, 1))
        reach = reach / np.sqrt(n) if band == "se" else reach
        return Combined(grid, middle, middle - reach, middle + reach, n)


def _one_value_an_x(x: Array, y: Array) -> tuple[Array, Array]:
    placed = np.isfinite(x)
    if not placed.any():
        return x[placed], y[placed]
    distinct, which = np.unique(x[placed], return_inverse=True)
    return distinct, np.bincount(which, np.where(np.isfinite(y), y, np.nan)[placed]) / np.bincount(which)


def _grid(axes: list[Array]) -> Array:
    grid = np.unique(np.concatenate([np.empty(0), *axes]))
    most = max([_GRID, *(2 * len(x) for x in axes)])
    if len(grid) <= most:
        return grid
    return np.union1d(grid[:: -(-len(grid) // most)], [end for x in axes for end in (x[0], x[-1])])
