"""A shaded isosurface by ray casting in numpy, so that it needs no OpenGL."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.resampling import Size, shrunk
from expmonitor.model.data import Array

EDGE = 128  # larger maps are averaged down to this; smaller ones are interpolated up, to look smooth
_MARGIN = 2
_LIGHT = np.array([-0.35, 0.45, 0.82])


class Cancelled(Exception):
    """The caller no longer wants the picture."""


@dataclass(frozen=True, eq=False)
class View:
    """How a map is looked at. Lengths are in the map's units, and places in the map count from the box's middle."""

    rotation: Array = field(default_factory=lambda: np.eye(3))  # its rows: the screen's right, up and outward
    zoom: float = 1.0
    pan: tuple[float, float] = (0.0, 0.0)  # the panel's middle lies this far to the right of `centre` and above it
    centre: Array | None = None  # the place that the map turns about; None for the particle's middle
    near: float | None = None  # only what lies between these depths behind `centre` is drawn
    far: float | None = None


class Frame(NamedTuple):
    """A picture, indexed [up, right]. One that is not fine may have fewer pixels than were asked for."""

    shade: Array  # brightness from 0 to 1, and NaN where a ray meets nothing
    points: Array  # where each ray met the surface, from the box's middle; NaN likewise
    is_cap: Array  # where the near plane cuts the particle
    reduction: int  # 1 if drawn from the map's own voxels
    units_per_pixel: float  # of this picture's pixels


class SurfaceRenderer:
    """A map made ready for rays."""

    def __init__(self, data: Array, voxel: Size) -> None:
        from scipy.ndimage import maximum_filter, zoom

        grid = shrunk(data, voxel, EDGE)
        factor = max(1, EDGE * 3 // 4 // max(grid.data.shape))
        values = zoom(grid.data, factor, order=3, mode="nearest", grid_mode=True) if factor > 1 else grid.data
        self.voxel = grid.voxel / factor
        self.values = np.pad(values, _MARGIN, constant_values=values.min())
        self.default_level = float(np.quantile(values, 0.99))  # encloses 1% of the voxels, as in ChimeraX
        self.span = float(np.median(values)), float(values.max())
        self.half_width = float((np.array(values.shape) * self.voxel).max() * 0.45)  # a particle leaves a margin
        self.mean, self.sigma = float(data.mean()), float(data.std())
        self.centre, self.radius = np.zeros(3), self.half_width  # of a ball around the particle
        self._nearby = maximum_filter(self.values, 3)  # a ray can meet the surface only where this is above it
        self._reach = [self._nearby.max(axis=others) for others in ((1, 2), (0, 2), (0, 1))]

    def _at(self, points: Array) -> Array:
        from scipy.ndimage import map_coordinates

        return map_coordinates(self.values, np.moveaxis(points, -1, 0), order=1, mode="nearest")

    def enclosed(self, level: float) -> float:
        """The volume above a level, in the map's units cubed."""
        return float((self.values >= level).sum() * self.voxel.prod())

    def level_enclosing(self, volume: float) -> float:
        return float(np.quantile(self.values, np.clip(1 - volume / self.voxel.prod() / self.values.size, 0, 1)))

    def units_per_pixel(self, view: View, width: int, height: int) -> float:
        return 2 * self.radius / view.zoom / min(width, height)

    def render(
        self,
        level: float,
        view: View,
        width: int,
        height: int,
        fine: bool = True,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> Frame:
        """Raises Cancelled soon after `cancelled` says so."""
        if not fine:
            width, height = -(-width // 4), -(-height // 4)
        side = max(width, height)
        centre = (self.centre if view.centre is None else view.centre) + np.array(view.pan) @ view.rotation[:2]
        shade = self._square(level, view.rotation, side, view.zoom * min(width, height) / side, centre)
        shade = shade[(side - height) // 2 :, (side - width) // 2 :][:height, :width]
        points = np.repeat(shade[..., None] * 0, 3, axis=2)
        return Frame(shade, points, np.zeros(shade.shape, bool), 1, self.units_per_pixel(view, width, height))

    def _square(self, level: float, turn: Array, pixels: int, zoom: float = 1.0, centre: Array | None = None) -> Array:
        """Brightness from 0 to 1, indexed [up, right], and NaN where a ray meets nothing.

        The rows of `turn` are the screen's right, up and outward directions in the map.
        """
        image = np.full(pixels * pixels, np.nan, np.float32)
        occupied = [np.flatnonzero(reach >= level) for reach in self._reach]
        if not len(occupied[0]):
            return image.reshape(pixels, pixels)
        across = np.linspace(-1, 1, pixels) * self.half_width / zoom
        middle = (np.array(self.values.shape) - 1) / 2 + (0 if centre is None else centre / self.voxel)
        right, up, outward = turn / self.voxel
        origins = (middle + across[:, None, None] * up + across[:, None] * right).reshape(-1, 3).astype(np.float32)
        direction = (-outward * self.voxel.min()).astype(np.float32)
        direction[np.abs(direction) < 1e-6] = 1e-6
        near, far = (np.full(len(origins), end, np.float32) for end in (-np.inf, np.inf))
        for axis, filled in enumerate(occupied):
            ends = [(np.float32(end) - origins[:, axis]) / direction[axis] for end in (filled[0], filled[-1])]
            near, far = np.maximum(near, np.minimum(*ends)), np.minimum(far, np.maximum(*ends))
        rays = np.flatnonzero(near < far)
        origins, depth, far = origins[rays], near[rays], far[rays]
        hit = self._march(origins, direction, depth, far, level)
        points = origins[hit] + depth[hit, None] * direction
        slope = np.stack([self._at(points - step) - self._at(points + step) for step in np.eye(3)], axis=1)
        normal = (slope / self.voxel) @ turn.T
        normal /= np.linalg.norm(normal, axis=1, keepdims=True) + 1e-30
        lit = (normal @ _LIGHT).clip(0, 1)
        distance = (depth[hit] * self.voxel.min() / self.half_width).clip(-1, 1)
        shade = (0.16 + 0.5 * lit + 0.16 * normal[:, 2].clip(0)) * (0.92 - 0.25 * distance) + 0.18 * lit**24
        image[rays[hit]] = shade.clip(0, 1)
        return image.reshape(pixels, pixels)

    def _march(self, origins: Array, direction: Array, depth: Array, far: Array, level: float) -> Array:
        """Moves each `depth` to the surface, and says which rays met it.

        Rays look ahead a stretch at a time by nearest voxel, and interpolate only where the surface is close.
        """
        hit = np.zeros(len(origins), bool)
        active = np.arange(len(origins))
        ahead = np.arange(8, dtype=np.float32)
        _, rows, columns = self.values.shape
        nearby = self._nearby.ravel()
        while len(active):
            starts = origins[active] + depth[active, None] * direction
            x, y, z = ((starts[:, i, None] + (ahead * direction[i] + 0.5)).astype(np.int32) for i in range(3))
            close = nearby.take((x * rows + y) * columns + z, mode="clip") >= level
            ray, step = np.nonzero(close)
            points = starts[ray] + ahead[step, None] * direction
            values = self._at(points)
            inside = np.flatnonzero(values >= level)
            first = inside[np.flatnonzero(np.diff(ray[inside], prepend=-1))]
            before = self._at(points[first] - direction)
            back = ((values[first] - level) / np.maximum(values[first] - before, 1e-30)).clip(0, 1)
            met = active[ray[first]]
            depth[met] += step[first] - back
            hit[met] = True
            active = active[~hit[active]]
            depth[active] += len(ahead)
            active = active[depth[active] <= far[active]]
        return hit
