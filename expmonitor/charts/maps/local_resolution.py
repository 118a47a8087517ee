"""Finds the density that a map of local resolution belongs to, and samples it on that density's surface."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from expmonitor.charts.chart import Span
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.model.data import Array, Volume, VolumeRole
from expmonitor.model.run import Run

_SAMPLES = 64  # voxels along each axis from which the colour scale is found
_DENSITIES = VolumeRole.MAP, VolumeRole.CLASS


def measured_by(run: Run) -> Volume | None:
    """Return the run's newest map of local resolution, if it has one."""
    return next((each for each in reversed(run.volumes) if each.role == VolumeRole.LOCAL_RESOLUTION), None)


def density_for(run: Run, known: Iterable[Run]) -> tuple[Run, Volume] | None:
    """Return the job's own density, or else an input's. A full map is preferred to a half, then the newest."""
    for runs in ([run], [each for each in known if each.id in run.inputs]):
        found = [(each, volume) for each in runs for volume in each.volumes if volume.role in _DENSITIES]
        if found:
            return max(found, key=lambda pair: (pair[1].other_half is None, pair[1].step or 0))
    return None


def _middle_within(local: Map, density: Map) -> Array:
    """Return where the middle of the density's box lies, measured from the local resolution's first voxel.

    Programs that rebox or rescale a map keep the voxel n // 2 in place and leave the origin alone, so the origins
    place the maps only if they differ.
    """
    shape = np.array(density.data.shape)
    if local.shares_origin(density):
        corner = np.array(local.data.shape) // 2 * local.voxel - shape // 2 * density.voxel
    else:
        corner = np.linalg.solve(local.axes, np.subtract(density.density.origin, local.density.origin))
    return corner + (shape - 1) / 2 * density.voxel


def placed_on(local: Map, density: Map) -> Map:
    """Return the local resolution with the origin at which it lies on the density, for other programs."""
    corner = _middle_within(local, density) - (np.array(density.data.shape) - 1) / 2 * density.voxel
    x, y, z = (density.density.origin - local.axes @ corner).tolist()
    return Map(replace(local.density, origin=(x, y, z)), role=local.role)


def covers(local: Map, density: Map) -> bool:
    """Return whether the local resolution covers the density's box, to within a voxel."""
    reach, wanted = (np.multiply(each.data.shape, each.voxel) / 2 for each in (local, density))
    own_middle = (np.array(local.data.shape) - 1) / 2 * local.voxel
    beyond = np.abs(own_middle - _middle_within(local, density)) + wanted - reach
    are_alike = local.unit == density.unit and local.shares_angles(density)
    return are_alike and bool((beyond <= np.maximum(local.voxel, density.voxel)).all())


def resolution_at(local: Map, density: Map, points: Array) -> Array:
    """Return the local resolution at points measured from the middle of the density's box.

    The result is NaN where the nearest voxel has no value. Elsewhere only voxels with a value are interpolated.
    """
    last = np.array(local.data.shape) - 1
    places = ((points + _middle_within(local, density)) / local.voxel).clip(0, last).T.astype(np.float32)
    below = places.astype(np.intp)
    sides = [
        ((low, 1 - share), (np.minimum(low + 1, end), share))
        for low, share, end in zip(below, (places - below).astype(np.float32), last, strict=True)
    ]
    total, weights = np.zeros((2, len(points)), np.float32)
    for (x, along_x), (y, along_y), (z, along_z) in product(*sides):
        values = local.data[x, y, z]
        has_value = _has_value(values)
        weight = along_x * along_y * along_z * has_value
        total += weight * np.where(has_value, values, 0)
        weights += weight
    nearest = local.data[tuple(np.rint(places).astype(np.intp))]
    return np.divide(total, weights, out=np.full_like(total, np.nan), where=_has_value(nearest))


def _has_value(values: Array) -> Array:
    return (values > 0) & (values < np.inf)


def _values_inside(local: Map, density: Map) -> Array:
    """Return a sample of the local resolution inside the density's default contour, or else of the whole box."""
    shape = np.array(density.data.shape)
    x, y, z = steps = -(-shape // _SAMPLES)
    inside = np.argwhere(density.data[::x, ::y, ::z] >= density.renderer.default_level)
    values = resolution_at(local, density, (inside * steps - (shape - 1) / 2) * density.voxel)
    values = values[np.isfinite(values)]
    return values if len(values) and covers(local, density) else local.sample


def particle_range(local: Map, density: Map) -> Span | None:
    """Return the 1st and 99th percentiles of the resolution inside the particle, or None if it has no values."""
    values = _values_inside(local, density)
    return (float(np.quantile(values, 0.01)), float(np.quantile(values, 0.99))) if len(values) else None


def particle_scale(local: Map, density: Map) -> Span:
    """Return the ends of the colour scale: the particle's range, rounded outwards to 0.1 Å."""
    low, high = particle_range(local, density) or (0, 1)
    low, high = np.floor(low * 10 + 1e-3) / 10, np.ceil(high * 10 - 1e-3) / 10
    return float(low), float(max(high, low + 0.1))


class ParticleResolution(Map):
    """A map of local resolution whose contrast and histogram leave out the solvent's much poorer values."""

    def __init__(self, local: Map, density: Map) -> None:
        super().__init__(local.density, role=local.role)
        self.sample, self._scale = _values_inside(local, density), particle_scale(local, density)

    def levels_for(self, projection: bool) -> Span:
        return super().levels_for(projection) if projection else self._scale
