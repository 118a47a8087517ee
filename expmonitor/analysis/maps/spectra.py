"""Power spectra and Fourier shell correlations of maps. Frequencies are in 1/Å."""

from collections.abc import Callable, Sequence

import numpy as np

from expmonitor.analysis.maps.resampling import Size
from expmonitor.analysis.task import report_progress
from expmonitor.model.data import Array


def transform(data: Array) -> Array:
    """Return the real Fourier transform of a map [x, y, z], indexed [z, y, x] as the map lies in memory."""
    from scipy.fft import rfftn

    report_progress()
    return rfftn(data.T, norm="ortho", workers=-1)


def _shell_means(shape: Sequence[int], voxel: Size, axes: Array | None, *layers: Callable[[int], Array]) -> list[Array]:
    """Return the shells' frequencies up to Nyquist, and each layer's mean in them, working plane by plane."""
    width = 1 / min(edge * size for edge, size in zip(shape, voxel, strict=True))
    count = int(1 / (2 * max(voxel)) / width + 1e-6) + 1
    x, y, z = np.fft.rfftfreq(shape[0], voxel[0]), *(np.fft.fftfreq(shape[i], voxel[i]) for i in (1, 2))
    metric = np.eye(3) if axes is None else np.linalg.inv(axes.T @ axes)  # of the reciprocal cell
    y = y[:, None]
    in_plane = metric[0, 0] * x**2 + metric[1, 1] * y**2 + 2 * metric[0, 1] * x * y
    across = 2 * (metric[0, 2] * x + metric[1, 2] * y) if metric[:2, 2].any() else 0.0
    # The half transform holds one of each mirrored pair, except at zero and Nyquist.
    twins = np.broadcast_to(np.where(2 * np.arange(len(x)) % shape[0] == 0, 1.0, 2.0), in_plane.shape)
    sums = np.zeros((len(layers) + 1, count))
    for plane, height in enumerate(z):
        shell = np.rint(np.sqrt(in_plane + height * (across + metric[2, 2] * height)) / width).astype(int).ravel()
        for total, values in zip(sums, [twins, *(layer(plane) * twins for layer in layers)], strict=True):
            total += np.bincount(shell, values.ravel(), count)[:count]
    with np.errstate(invalid="ignore"):
        return [np.arange(count) * width, *(sums[1:] / sums[0])]


def _power(half: Array) -> Callable[[int], Array]:
    return lambda plane: np.abs(half[plane]).astype(float) ** 2


def power_spectrum(half: Array, shape: Sequence[int], voxel: Size, axes: Array | None = None) -> tuple[Array, Array]:
    """Return the frequencies and mean power of the shells. White noise gives its variance in every shell."""
    frequency, power = _shell_means(shape, voxel, axes, _power(half))
    return frequency, power


def fsc(first: Array, second: Array, voxel: Size, axes: Array | None = None) -> tuple[Array, Array]:
    """Return the frequencies and correlations of the shells. `axes` has a skewed cell's unit axes as columns."""
    a, b = transform(first), transform(second)
    frequency, cross, power_a, power_b = _shell_means(
        first.shape, voxel, axes, lambda plane: (a[plane].astype(complex) * b[plane].conj()).real, _power(a), _power(b)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        return frequency, cross / np.sqrt(power_a * power_b)


def resolution(frequency: Array, correlation: Array, threshold: float) -> float | None:
    """Return the resolution in Å of the last shell before the curve falls below the threshold, as RELION does."""
    below = np.flatnonzero(~(correlation[1:] >= threshold))
    last = below[0] if len(below) else len(frequency) - 1
    return 1 / float(frequency[last]) if last and frequency[last] > 0 else None
