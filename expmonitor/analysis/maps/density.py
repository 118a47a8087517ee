"""Statistics of a map's voxels: a default contour level, the particle's position, and enclosed volumes."""

from functools import cached_property

import numpy as np

from expmonitor.model.data import Array

_SAMPLE = 1 << 20  # voxels; enough to estimate a volume of over 1% of the box to about 1%
_SHARE_OF_TYPICAL = 0.45  # the default level, as a share of the particle's typical density above the solvent
_NOISE_SHARE = 0.04  # the share of what the default level encloses that may be noise
_CONNECTED_SHARE = 0.9  # the share of it that should be in one piece
_BINS = 24  # along the longest edge, in the search for the particle


def _is_connected(inside: Array) -> bool:
    from scipy.ndimage import label

    pieces = np.bincount(label(inside)[0][inside])
    return bool(pieces.max(initial=0) >= _CONNECTED_SHARE * pieces.sum())


def _half_height(heights: Array) -> float:
    """Return a little under half the particle's typical height, where the edge of a blurred body lies.

    This does not depend on how much of the box the particle fills. Noise is symmetric, so it cancels.
    """
    squares = heights * np.abs(heights)
    if squares.sum() < 0.05 * np.abs(squares).sum():  # mostly noise, or a difference of maps
        return float(heights[-1 - len(heights) // 100])
    return _SHARE_OF_TYPICAL * float(np.clip((squares * np.abs(heights)).sum() / squares.sum(), 0.1, 1))


def _above_noise(heights: Array, noise: float) -> float:
    """Return the lowest height that little Gaussian noise reaches, or else the 99.9th percentile."""
    from scipy.special import ndtr

    levels = np.linspace(0, heights[-1 - len(heights) // 1000], 100)
    above = 1 - heights.searchsorted(levels, "right") / len(heights)
    return float(levels[ndtr(-levels / noise) <= _NOISE_SHARE * above].min(initial=levels[-1]))


class VoxelStatistics:
    """Statistics of a C-ordered map, from all its voxels or from a sample of a million."""

    def __init__(self, values: Array, highest: float) -> None:
        self._values, self._highest = values, highest
        if values.size <= 2 * _SAMPLE:
            self._places = np.arange(values.size, dtype=np.uint32)
        else:
            self._places = np.sort(np.random.default_rng(0).integers(values.size, size=_SAMPLE, dtype=np.uint32))
        self._sorted = np.sort(values.take(self._places))
        median = float(self._sorted[len(self._sorted) // 2])
        self.background = median if median < highest else float(self._sorted[0])

    def default_level(self, blocks: Array) -> float:
        """Return half the particle's height, lowered to join its pieces but kept above the noise.

        `blocks` holds the maxima of the map's blocks, in which the pieces of a large map are counted.
        """
        heights = self._sorted.astype(float) - self.background
        top = heights[-1 - len(heights) // 10_000]  # a few extreme voxels must not count for much
        if top <= 0:
            return (self.background + self._highest) / 2
        heights = (heights / top).clip(-1, 1)
        noise = -heights[len(heights) // 20] / 1.645  # a twentieth of a Gaussian lies so many sigmas down
        if noise > 0.4:  # not even noise has so short a tail: the box is full, and has no background
            return float(self.background + top * (heights.mean() + 0.5 * heights.std()))
        lowest = _above_noise(heights, noise) if noise > 0 else 0
        first = max(_half_height(heights), lowest) or 0.5
        levels = self.background + top * np.geomspace(first, max(lowest, first / 4), 8)
        grid = self._values if self._values.size <= 64**3 else blocks
        return float(next((level for level in levels if _is_connected(grid > level)), levels[0]))

    def bounding_sphere(self, level: float, voxel: Array) -> tuple[Array, float]:
        """Return the centre, from the box's middle, and radius of what is above a level, ignoring specks."""
        shape = np.array(self._values.shape)
        above = self._places[self._values.take(self._places) > level]
        if not len(above):
            return np.zeros(3), float(np.linalg.norm(shape * voxel) / 2)
        places = np.array(np.unravel_index(above[:: 1 + len(above) // 100_000], self._values.shape))
        bins = np.ravel_multi_index(tuple(places // max(4, -(-shape.max() // _BINS))), (_BINS,) * 3)
        neighbours = np.bincount(bins)[bins]
        points = (places.T[neighbours >= 0.2 * np.quantile(neighbours, 0.75)] - (shape - 1) / 2) * voxel
        middle = (points.min(axis=0) + points.max(axis=0)) / 2
        return middle, float(np.linalg.norm(points - middle, axis=1).max() + voxel.max())

    @cached_property
    def moments(self) -> tuple[float, float]:
        """Return the mean and standard deviation of all voxels."""
        total = squares = 0.0
        for plane in self._values:
            heights = plane.ravel().astype(float) - self.background
            total, squares = total + heights.sum(), squares + np.einsum("i,i", heights, heights)
        mean = total / self._values.size
        return float(self.background + mean), float(np.sqrt(max(squares / self._values.size - mean**2, 0)))

    @cached_property
    def _ranked(self) -> tuple[Array, Array, float]:
        """Return all values in the top 1%, the sampled values below those, and the weight of each sample."""
        cut = self._sorted[-1 - len(self._sorted) // 100]
        top = np.sort(np.concatenate([plane[plane > cut] for plane in self._values]))
        rest = self._sorted[: self._sorted.searchsorted(cut, "right")]
        return top, rest, (self._values.size - len(top)) / len(rest)

    def count_above(self, level: float) -> float:
        """Count the voxels above a level: exactly for a small map or a high level, or else to about 1%."""
        top, rest, weight = self._ranked
        in_top, in_rest = (len(part) - part.searchsorted(np.float32(level), "right") for part in (top, rest))
        return float(in_top + in_rest * weight)

    def level_below(self, count: float) -> float:
        """Return the level that `count` voxels lie above."""
        top, rest, weight = self._ranked
        count = round(min(max(count, 0), self._values.size))
        if count < len(top):
            return float(top[-1 - count])
        return float(rest[max(len(rest) - 1 - round((count - len(top)) / weight), 0)])
