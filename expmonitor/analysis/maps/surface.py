"""Renders a shaded isosurface by ray casting in numpy, so that no OpenGL is needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.maps.density import VoxelStatistics
from expmonitor.analysis.maps.ray_casting import Field, LevelSearch, Rays, intersect_grid
from expmonitor.analysis.maps.resampling import Size
from expmonitor.analysis.task import TaskCancelled
from expmonitor.model.data import Array

CAP = 0.7  # a cut is flat and evenly lit
_KEY_LIGHT = np.array([-0.42, 0.52, 0.744], np.float32)
_HALF_VECTOR = np.array([-0.225, 0.278, 0.934], np.float32)  # halfway between that light and the eye
_OCCLUSION_WIDTHS = 0.02, 0.07  # as fractions of the picture
_MARGIN = 1.04  # around the particle at zoom 1
_COARSE_RAYS = 6_500  # that pass through the particle
_FAINT = 0.6  # of the way from the background to the level
_NEAR_PLANE = 3  # the number of this face; the box's faces are numbered by their axes


def _lighting(normals: Array, distance: Array) -> Array:
    """Return the brightness for unit normals [right/up/outward, point], fading as `distance` goes from 0 to 1."""
    key, specular = (np.einsum("i,ij", light, normals).clip(0, 1) for light in (_KEY_LIGHT, _HALF_VECTOR))
    shade = 0.17 + 0.45 * key + 0.28 * normals[2].clip(0, 1) + 0.14 * specular.clip(0.5) ** 40
    return (shade * (1 - 0.5 * distance.clip(0, 1))).clip(0, 1)


def _ambient_occlusion(depth: Array, radius: float) -> Array:
    """Return factors that darken the surface where it lies behind its surroundings.

    `depth` is a picture that is infinite where it is empty. It and the particle's radius are in pixels.
    """
    from scipy.ndimage import uniform_filter

    seen = np.isfinite(depth)
    depth = np.where(seen, depth, 0)
    light = np.ones_like(depth)
    blurred = np.stack([depth, seen.astype(np.float32)])
    for share in _OCCLUSION_WIDTHS:
        width = int(share * min(depth.shape) / 2) * 2 + 1
        for _ in range(2):  # once would leave bands along the edges
            blurred = uniform_filter(blurred, width, axes=(1, 2))
        behind = np.maximum(depth - blurred[0] / np.maximum(blurred[1], 1e-6), 0)
        light *= 1 - 0.36 * behind / (behind + width + 0.03 * radius)
    return light


@dataclass(frozen=True, eq=False)
class View:
    """How a map is looked at. Lengths are in the map's units, and places in the map count from the box's middle."""

    rotation: Array = field(default_factory=lambda: np.eye(3))  # its rows: the screen's right, up and outward
    zoom: float = 1.0
    pan: tuple[float, float] = (0.0, 0.0)  # the panel's middle lies this far to the right of `centre` and above it
    centre: Array | None = None  # the place that the map turns about; None for the particle's middle
    near: float | None = None  # only what lies between these depths behind `centre` is drawn
    far: float | None = None
    radius: float | None = None  # of the ball that fills the panel at zoom 1; None for the particle's


class Frame(NamedTuple):
    """A picture, indexed [up, right]. One that is not fine may have fewer pixels than were asked for."""

    shade: Array  # brightness from 0 to 1, and NaN where a ray meets nothing
    points: Array  # where each ray met the surface, from the box's middle; NaN likewise
    is_cap: Array  # where the near plane or a face of the box cuts the particle
    reduction: int  # 1 if drawn from all of the map's own voxels, 2 if from about every second, and so on
    units_per_pixel: float  # of this picture's pixels


class SurfaceRenderer:
    """Renders isosurfaces of a finite map. It shares the map's memory, and adds about an eighth."""

    def __init__(self, data: Array, voxel: Size, cell: Array | None = None) -> None:
        """Prepare a map. `cell` has a skewed cell's unit axes as columns; positions follow those axes."""
        self._given = data, voxel
        self._cell = np.eye(3) if cell is None else cell
        self._voxel_volume = math.prod(voxel) * float(np.linalg.det(self._cell))
        self._axes = np.argsort(np.negative(data.strides), kind="stable")  # as they lie in memory, to need no copy
        self._voxel = np.array(voxel, float)[self._axes]
        self._field = Field(np.ascontiguousarray(data.transpose(self._axes), np.float32))
        self._middle = (np.array(self._field.values.shape) - 1) / 2
        self._statistics = VoxelStatistics(self._field.values, self._field.highest)
        self.default_level = self._statistics.default_level(self._field.blocks)
        self.span = self._statistics.background, self._field.highest
        centre, self.radius = self._statistics.bounding_sphere(self.default_level, self._voxel)
        self.radius *= float(np.linalg.norm(self._cell, 2))
        self.centre = centre[np.argsort(self._axes)]

    @cached_property
    def negated(self) -> SurfaceRenderer:
        """Return the renderer of the map's negative density."""
        data, voxel = self._given
        return SurfaceRenderer(-data, voxel, self._cell)

    @property
    def mean(self) -> float:
        return self._statistics.moments[0]

    @property
    def sigma(self) -> float:
        return self._statistics.moments[1]

    def enclosed(self, level: float) -> float:
        """Return the volume of the voxels above a level, in the map's units cubed."""
        return self._statistics.count_above(level) * self._voxel_volume

    def level_enclosing(self, volume: float) -> float:
        """Return the level that encloses this volume."""
        return self._statistics.level_below(volume / self._voxel_volume)

    def units_per_pixel(self, view: View, width: int, height: int) -> float:
        """Return the size of a pixel in a picture of this size."""
        return 2 * _MARGIN * (view.radius or self.radius) / view.zoom / max(min(width, height), 1)

    def render(
        self,
        level: float,
        view: View,
        width: int,
        height: int,
        fine: bool = True,
        cancelled: Callable[[], bool] = lambda: False,
        like: Frame | None = None,
    ) -> Frame:
        """Render the surface at a level, on the pixels of `like`. Raise TaskCancelled once `cancelled` is true."""

        def check() -> None:
            if cancelled():
                raise TaskCancelled

        level = float(np.float32(np.clip(level, -3e38, 3e38)))  # as the voxels are compared with it
        shrink = 1 if fine else self._shrinkage(level, view, width, height)
        pixel = self.units_per_pixel(view, width, height) * shrink
        shape: tuple[int, ...] = max(1, round(height / shrink)), max(1, round(width / shrink))
        if like:
            shape, pixel = like.shade.shape, like.units_per_pixel
        # Samples along a ray are so close that outlines are smooth, or in motion as far apart as the rays are.
        apart = pixel / self._voxel.min()
        step = float(np.clip(6 * apart, 0.2, 0.5) if fine else np.clip(apart, 1, 4))
        frame = Frame(
            np.full(shape, np.nan, np.float32),
            np.full((*shape, 3), np.nan, np.float32),
            np.zeros(shape, bool),
            round(step) or 1,
            pixel,
        )
        if level < self._field.highest:
            background = min(self._statistics.background, level)
            faint = None if fine else background + _FAINT * (level - background)
            # The same matrix takes the screen's axes into the cell, and gradients in the cell to the screen.
            along_cell = replace(view, rotation=view.rotation @ np.linalg.inv(self._cell).T)
            self._draw(frame, LevelSearch(level, check, faint), along_cell, step)
        return frame

    def _shrinkage(self, level: float, view: View, width: int, height: int) -> float:
        """Return how much larger the pixels must be for the picture to keep up with the mouse."""
        filled = self._field.filled(level) * self._voxel.prod()  # at a low level, noise fills the box
        radius = max(self.radius, (filled * 3 / 4 / math.pi) ** (1 / 3)) / self.units_per_pixel(view, width, height)
        covered = np.clip(math.pi * radius**2, width * height / 3, width * height)
        return max(1, math.sqrt(covered / _COARSE_RAYS))

    def _draw(self, frame: Frame, search: LevelSearch, view: View, step: float) -> None:
        shape, pixel, turn = frame.shade.shape, frame.units_per_pixel, view.rotation[:, self._axes]
        length = step / float(np.linalg.norm(turn[2] / self._voxel))  # of a step, in the map's units
        rays, faces = self._clipped(self._rays(view, shape, pixel, length), search.level)
        t = intersect_grid(self._field, rays, shape, pixel / self._voxel.min(), search)
        hit = np.flatnonzero(np.isfinite(t))
        places, is_cap = rays.only(hit).at(t[hit]), t[hit] <= rays.start[hit]
        search.check()
        slope = self._field.slope(places, max(0.6, step / 2)) / self._voxel[:, None]
        slope[:, is_cap] = np.eye(3)[:, faces[hit[is_cap]] % 3] * rays.step[:, None]
        normals = np.einsum("ij,jk", -turn, slope)
        normals /= np.sqrt((normals**2).sum(axis=0)) + 1e-300
        search.check()
        radius = view.radius or self.radius
        front = -radius if view.near is None else max(view.near, -radius)
        back = radius if view.far is None else min(view.far, radius)
        shade = _lighting(normals.astype(np.float32), (t[hit] * length - front) / max(back - front, radius / 4))
        shade *= _ambient_occlusion(t.reshape(shape) * (length / pixel), radius / pixel).take(hit)
        shade[is_cap & (faces[hit] == _NEAR_PLANE)] = CAP
        frame.shade.ravel()[hit], frame.is_cap.ravel()[hit] = shade, is_cap
        for axis, place, middle, voxel in zip(self._axes, places, self._middle, self._voxel, strict=True):
            frame.points.reshape(-1, 3)[hit, axis] = (place - middle) * voxel

    def _rays(self, view: View, shape: tuple[int, ...], pixel: float, length: float) -> Rays:
        """Return a ray for each pixel, between the clipping planes. At t = 0 it is as deep as the centre."""
        right, up, outward = view.rotation[:, self._axes] / self._voxel
        pivot = np.asarray(self.centre if view.centre is None else view.centre)
        centre = self._middle + pivot[self._axes] / self._voxel
        rows, columns = ((np.arange(count) - (count - 1) / 2) * pixel for count in shape)
        along_rows = (centre[:, None] + np.outer(up, rows + view.pan[1])).astype(np.float32)
        along_columns = np.outer(right, columns + view.pan[0]).astype(np.float32)
        origins = (along_rows[:, :, None] + along_columns[:, None, :]).reshape(3, -1)
        step = (-outward * length).astype(np.float32)
        step[np.abs(step) < 1e-12] = 1e-12  # it is used as a divisor
        near, far = -np.inf if view.near is None else view.near, np.inf if view.far is None else view.far
        start, end = (np.full(origins.shape[1], depth / length, np.float32) for depth in (near, far))
        return Rays(origins, step, start, end)

    def _clipped(self, rays: Rays, level: float) -> tuple[Rays, Array]:
        """Clip the rays to the box around the surface. Also return the face that each one enters by."""
        start, end, faces = rays.start, rays.end, np.full(len(rays.start), _NEAR_PLANE, np.int8)
        for axis, sides in enumerate(zip(*self._field.bounds(level), strict=True)):
            ends = [(np.float32(side) - rays.origins[axis]) / rays.step[axis] for side in sides]
            entry = np.minimum(*ends)
            faces[entry > start] = axis
            start, end = np.maximum(start, entry), np.minimum(end, np.maximum(*ends))
        return rays._replace(start=start, end=end), faces
