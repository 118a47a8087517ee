"""The Fourier shell correlation of two half maps within cones, which gives the resolution by direction."""

from typing import NamedTuple

import numpy as np

from expmonitor.analysis.maps import spectra
from expmonitor.analysis.maps.resampling import Size
from expmonitor.analysis.particles.directions import CELLS, Cells
from expmonitor.analysis.task import report_progress
from expmonitor.model.data import Array

HALF_ANGLE = 20  # degrees
_FINE = Cells(90)  # Voxels are summed in these 2° cells first, so that each is visited once and not once per cone.
_FEWEST_VOXELS = 8  # Near the origin a cone holds fewer, and takes the whole shell's correlation.
_ANISOTROPIC_RATIO = 1.2  # of the worst resolution to the best
_SIGNIFICANT = 3.5  # standard errors


class DirectionalFsc(NamedTuple):
    """The FSC within a cone around each direction of `CELLS`."""

    frequency: Array
    overall: Array  # the FSC of whole shells
    correlation: Array  # indexed [direction, shell]
    resolution: Array  # by direction; NaN if the first shell is already below the threshold
    best: int  # the index of a direction
    worst: int
    is_anisotropic: bool


def _cell_sums(first: Array, second: Array, voxel: Size, axes: Array) -> tuple[Array, Array]:
    """Return the shells' frequencies, and sums indexed [cell, shell] of the cross term, both powers and the voxels."""
    width, count = spectra.shell_spacing(first.shape, voxel)
    x, y, z = spectra.grid_frequencies(first.shape, voxel)
    reciprocal = np.linalg.inv(axes) / width  # Its rows are the reciprocal axes, in shells.
    in_plane = (x[:, None] * reciprocal[0] + y[:, None, None] * reciprocal[1]).reshape(-1, 3).T.copy()
    shares = spectra.twin_counts(first.shape) / 2  # A mirrored pair counts as one independent voxel.
    transforms = spectra.transform(first), spectra.transform(second)
    sums = np.zeros((4, _FINE.count * count))
    for plane, height in enumerate(z):
        report_progress((1 + 2 * plane / len(z)) / 3)
        vectors = in_plane + height * reciprocal[2][:, None]
        radius = np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
        kept = np.flatnonzero(radius < count - 0.5)
        radius, share = radius[kept], shares[kept]
        cells = _FINE.index_of((vectors.take(kept, axis=1) / np.maximum(radius, 1e-9)).T)
        bins = cells * count + np.rint(radius).astype(int)
        a, b = (each[plane].take(kept).astype(complex) for each in transforms)
        for total, values in zip(sums, (a * b.conj(), a * a.conj(), b * b.conj(), 1.0), strict=True):
            np.add.at(total, bins, values.real * share)
    return np.arange(count) * width, sums.reshape(4, _FINE.count, count)


def _correlation(cross: Array, first_power: Array, second_power: Array) -> Array:
    scale = np.sqrt(first_power * second_power)
    return np.divide(cross, scale, out=np.zeros_like(cross), where=scale > 0)


def _filled_width(first: Array, second: Array) -> float:
    """Return the share of the box's width that the noise fills, judged by the kurtosis of the halves' difference."""
    step = max(1, min(first.shape) // 48)
    squares = (first[::step, ::step, ::step].astype(float) - second[::step, ::step, ::step]) ** 2
    return float(min(1, 3 * squares.mean() ** 2 / np.mean(squares**2))) ** (1 / 3) if squares.any() else 1.0


def _differ(curves: Array, voxels: Array, shells: slice, width: float) -> bool:
    """Return whether the first of two cones' curves lies above the second in these shells by more than noise."""
    higher, lower = np.arctanh(curves.clip(-0.99, 0.99))
    excess = (higher - lower) * np.sqrt(voxels.min(axis=0))  # Its variance is 1 if the voxels are independent.
    # A mask correlates neighbouring voxels over 1 / width shells. Symmetry repeats voxels, which roughens the curves.
    roughness = np.abs(excess[4:] - 2 * excess[2:-2] + excess[:-4]) / np.sqrt(6)
    noise = max(1 / width, 1.48 * np.median(roughness) if len(roughness) else 0)
    independent_shells = max(1, len(excess[shells]) * min(0.5, width))
    return bool(excess[shells].mean() * np.sqrt(independent_shells) > _SIGNIFICANT * noise)


def directional_fsc(
    first: Array, second: Array, voxel: Size, threshold: float, axes: Array | None = None
) -> DirectionalFsc:
    """Return the FSC by direction of two maps indexed [x, y, z]. `axes` has a skewed cell's unit axes as columns."""
    from scipy.sparse import csr_array

    frequency, sums = _cell_sums(first, second, voxel, np.eye(3) if axes is None else axes)
    occupied = sums[3].any(axis=1)
    sums, centres, rim = sums[:, occupied], _FINE.centres[occupied].T, np.cos(np.radians(HALF_ANGLE))
    cones = csr_array(np.vstack([np.abs(some @ centres) >= rim for some in np.array_split(CELLS.centres, 32)]))
    *products, voxels = (cones @ each for each in sums)
    overall = _correlation(*sums[:3].sum(axis=1))
    correlation = np.where(voxels < _FEWEST_VOXELS, overall, _correlation(*products))
    resolution = np.array([spectra.resolution(frequency, curve, threshold) or np.nan for curve in correlation])
    reached = np.rint(np.interp(np.nan_to_num(1 / resolution), frequency, np.arange(len(frequency)))).astype(int)
    worst, best = np.lexsort((correlation.sum(axis=1), reached))[[0, -1]].tolist()
    ends, between = [best, worst], slice(reached[worst] + 1, reached[best] + 1)
    is_anisotropic = reached[best] > _ANISOTROPIC_RATIO * reached[worst] and _differ(
        correlation[ends], voxels[ends], between, _filled_width(first, second)
    )
    return DirectionalFsc(frequency, overall, correlation, resolution, best, worst, bool(is_anisotropic))
