"""Power spectra and Fourier shell correlations of maps. Frequencies are in 1/Å."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from expmonitor.analysis.maps.resampling import Size
from expmonitor.analysis.task import report_progress
from expmonitor.model.data import Array


def transform(data: Array) -> Array:
    """Return the real Fourier transform of a map [x, y, z], indexed [z, y, x] as the map lies in memory."""
    from scipy.fft import rfftn

    report_progress()
    return rfftn(data.T, norm="ortho", workers=-1)


def grid_frequencies(shape: Sequence[int], voxel: Size) -> tuple[Array, Array, Array]:
    """Return the frequencies of a map's transform along x, y and z."""
    return np.fft.rfftfreq(shape[0], voxel[0]), np.fft.fftfreq(shape[1], voxel[1]), np.fft.fftfreq(shape[2], voxel[2])


def squared_frequencies(x: Array, y: Array, z: Array, axes: Array | None) -> Iterator[Array]:
    """Yield the squared frequency of each voxel, indexed [y, x], for each plane of a grid, in the grid's dtype."""
    metric = np.eye(3) if axes is None else np.linalg.inv(axes.T @ axes)  # of the reciprocal cell
    metric, y = metric.astype(x.dtype), y[:, None]
    in_plane = metric[0, 0] * x**2 + metric[1, 1] * y**2 + 2 * metric[0, 1] * x * y
    across = 2 * (metric[0, 2] * x + metric[1, 2] * y) if metric[:2, 2].any() else 0.0
    for height in z:
        yield in_plane + height * (across + metric[2, 2] * height)


def shell_spacing(shape: Sequence[int], voxel: Size) -> tuple[float, int]:
    """Return the width of a shell, and the number of shells from the origin to Nyquist."""
    width = 1 / min(edge * size for edge, size in zip(shape, voxel, strict=True))
    return width, int(1 / (2 * max(voxel)) / width + 1e-6) + 1


def twin_counts(shape: Sequence[int], twins: int = 2) -> Array:
    """Return a weight for each voxel of a flattened plane: `twins` if it also stands for its mirror image, or else 1.

    The real transform holds one voxel of each mirrored pair, except where x is zero or Nyquist.
    """
    return np.tile(np.where(2 * np.arange(shape[0] // 2 + 1) % shape[0] == 0, 1.0, twins), shape[1])


def shell_radii(shape: Sequence[int], voxel: Size, axes: Array | None) -> Iterator[Array]:
    """Yield, for each plane of a map's transform, its voxels' distances from the origin in shells."""
    width, _ = shell_spacing(shape, voxel)
    x, y, z = (each / width for each in grid_frequencies(shape, voxel))
    for squares in squared_frequencies(x, y, z, axes):
        report_progress()
        yield np.sqrt(squares)


def _shell_means(
    shape: Sequence[int], voxel: Size, axes: Array | None, layers: Callable[[int], Sequence[Array]], twins: int
) -> list[Array]:
    """Return the shells' frequencies up to Nyquist, and the mean in them of each array that `layers` gives by plane."""
    (width, count), weights = shell_spacing(shape, voxel), twin_counts(shape, twins)
    sums = np.zeros((1 + len(layers(0)), count))
    for plane, radii in enumerate(shell_radii(shape, voxel, axes)):
        shells = np.rint(radii).astype(np.intp).ravel()
        for total, values in zip(sums, [weights, *(each.ravel() * weights for each in layers(plane))], strict=True):
            total += np.bincount(shells, values, count)[:count]
    with np.errstate(invalid="ignore"):
        return [np.arange(count) * width, *(sums[1:] / sums[0])]


def power_spectrum(half: Array, shape: Sequence[int], voxel: Size, axes: Array | None = None) -> tuple[Array, Array]:
    """Return the frequencies and mean power of the shells. White noise gives its variance in every shell."""
    frequency, power = _shell_means(shape, voxel, axes, lambda plane: [np.abs(half[plane]).astype(float) ** 2], 2)
    return frequency, power


def fsc(first: Array, second: Array, voxel: Size, axes: Array | None = None) -> tuple[Array, Array]:
    """Return the frequencies and correlations of the shells. `axes` has a skewed cell's unit axes as columns."""
    return correlate(transform(first), transform(second), first.shape, voxel, axes)


def correlate(a: Array, b: Array, shape: Sequence[int], voxel: Size, axes: Array | None) -> tuple[Array, Array]:
    """Return the frequencies and correlations of the shells, from the transforms of two maps of this shape."""

    def products(plane: int) -> list[Array]:
        p, q, r, s = (part.astype(float) for part in (a[plane].real, a[plane].imag, b[plane].real, b[plane].imag))
        return [p * r + q * s, p * p + q * q, r * r + s * s]

    # RELION counts each stored voxel once, and the curves must be comparable with its own.
    frequency, cross, power_a, power_b = _shell_means(shape, voxel, axes, products, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return frequency, cross / np.sqrt(power_a * power_b)


def resolution(frequency: Array, correlation: Array, threshold: float) -> float | None:
    """Return the resolution in Å of the last shell before the curve falls below the threshold, as RELION does."""
    below = np.flatnonzero(~(correlation[1:] >= threshold))
    last = below[0] if len(below) else len(frequency) - 1
    return 1 / float(frequency[last]) if last and frequency[last] > 0 else None
