"""Where many rays cross each voxel, a few go first and spare the others most of their way."""

from __future__ import annotations

import numpy as np

from expmonitor.analysis.rays import Field, Rays, Search
from expmonitor.model.data import Array

_SPACING = 0.25  # voxels between scouts at most: only a speck that is smaller can slip through
_STEEPEST = 2  # depth over width, of a patch that counts as smooth


def _corners(grid: Array) -> Array:
    """The values at the four corners of each square."""
    return np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]])


def _between(grid: Array, every: int) -> Array:
    """Interpolated to `every` times as many rows."""
    shares = (np.arange(every, dtype=np.float32) / every)[:, None]
    return (grid[:-1, None] + np.diff(grid, axis=0)[:, None] * shares).reshape(-1, grid.shape[1])


def meet_grid(field: Field, rays: Rays, shape: tuple[int, ...], apart: float, search: Search) -> Array:
    """As `Field.meet`, for the rays of a picture's pixels, which are `apart` voxels apart."""
    every, step = min(4, int(_SPACING / apart)), float(np.linalg.norm(rays.step))
    halvings = int(step > _SPACING)
    if every < 2:
        return field.meet(rays, search, halvings)
    rows, columns = (np.minimum(np.arange(0, count + every, every), count - 1) for count in shape)
    scouts = rays.only((rows[:, None] * shape[1] + columns).ravel())
    t = field.meet(scouts, search, halvings).reshape(len(rows), len(columns))
    on_surface = np.isfinite(t) & (t > scouts.start.reshape(t.shape))
    known = np.where(on_surface, t, 0)
    smooth = _corners(on_surface).all(axis=0) & (np.ptp(_corners(known), axis=0) * step < _STEEPEST * every * apart)
    smooth[-1] = smooth[:, -1] = False  # the last squares are narrower

    def for_rays(squares: Array) -> Array:
        return squares.repeat(every, 0).repeat(every, 1)[: shape[0], : shape[1]].ravel()

    # A ray between scouts that met one smooth patch meets it too. Any other starts just before the nearest hit.
    starts = np.where(smooth, np.inf, np.floor(_corners(t).min(axis=0) - _SPACING / step))
    met = field.meet(rays._replace(start=np.maximum(rays.start, for_rays(starts))), search, halvings)
    return np.where(for_rays(smooth), _between(_between(known.T, every).T, every)[: shape[0], : shape[1]].ravel(), met)
