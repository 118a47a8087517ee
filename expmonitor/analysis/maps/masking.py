"""The FSC under a mask, corrected for the mask's own effect, and an automatic soft mask."""

from typing import NamedTuple

import numpy as np

from expmonitor.analysis.maps import resampling, spectra
from expmonitor.analysis.maps.density import VoxelStatistics
from expmonitor.analysis.maps.resampling import Size
from expmonitor.analysis.task import report_progress
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError

RANDOMISE_BELOW = 0.8  # Phases are randomised from the first shell whose unmasked FSC is below this.
_MOST_RANDOMISED_FSC = 0.1  # More than this at the resolution means that the mask is too tight.
_PHASES = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)


class MaskedFsc(NamedTuple):
    """The curves of high-resolution noise substitution (Chen et al., 2013), by shell."""

    frequency: Array
    unmasked: Array
    masked: Array
    randomised: Array
    corrected: Array
    first_corrected: int  # the first shell that is corrected, which may lie beyond the last one

    @property
    def is_corrected(self) -> bool:
        return self.first_corrected < len(self.frequency)

    def is_too_tight(self, threshold: float) -> bool:
        """Return whether the mask alone correlates the halves at the resolution and just beyond it."""
        length = spectra.resolution(self.frequency, self.corrected, threshold)
        shell = max(round(1 / length / self.frequency[1]) if length else 0, self.first_corrected)
        return self.is_corrected and bool(self.randomised[shell : shell + 3].mean() > _MOST_RANDOMISED_FSC)


def masked_fsc(first: Array, second: Array, mask: Array, voxel: Size, axes: Array | None = None) -> MaskedFsc:
    """Return the FSC curves of two half maps under a mask. The same maps always give the same result."""
    from scipy.fft import irfftn

    shape, random = first.shape, np.random.default_rng(0)
    # A small map has few voxels in a shell, so one randomisation would add much noise to the correction.
    repeats = int(np.clip(128**3 // first.size, 1, 16))
    steps = iter(np.linspace(0, 1, 4 + 2 * repeats)[1:].tolist())

    def randomised_transform(half: Array) -> Array:
        report_progress(next(steps))
        phases = np.asarray(random.integers(len(_PHASES), size=half.shape, dtype=np.uint8))
        for x in (0,) if shape[0] % 2 else (0, -1):  # These planes hold both of each conjugate pair.
            phases[..., x] -= np.roll(phases[::-1, ::-1, x], 1, (0, 1))
        for plane, turns, radii in zip(half, phases, spectra.shell_radii(shape, voxel, axes), strict=True):
            plane *= _PHASES.take(turns * (radii >= start))
        data = irfftn(half, shape[::-1], norm="ortho", overwrite_x=True, workers=-1).T
        del half, phases, plane, turns  # A large map has no memory to spare.
        data *= mask
        return spectra.transform(data)

    report_progress(next(steps))
    halves = [spectra.transform(each * mask) for each in (first, second)]
    frequency, masked = spectra.correlate(halves.pop(), halves.pop(), shape, voxel, axes)
    report_progress(next(steps))
    halves = [spectra.transform(first), spectra.transform(second)]
    _, unmasked = spectra.correlate(halves[0], halves[1], shape, voxel, axes)
    start = 1 + int(np.argmax([*(unmasked[1:] < RANDOMISE_BELOW), True]))
    randomised = np.zeros_like(masked)
    for _ in range(repeats):
        halves = halves or [spectra.transform(first), spectra.transform(second)]
        a, b = randomised_transform(halves.pop()), randomised_transform(halves.pop())
        randomised += spectra.correlate(a, b, shape, voxel, axes)[1] / repeats
    # The mask spreads the unchanged shells into the next two, so RELION leaves those uncorrected too.
    corrected, beyond = masked.copy(), slice(start + 2, None)
    with np.errstate(invalid="ignore", divide="ignore"):
        corrected[beyond] = (masked[beyond] - randomised[beyond]) / (1 - randomised[beyond])
    return MaskedFsc(frequency, unmasked, masked, randomised, corrected, beyond.start)


def soft_mask(first: Array, second: Array, voxel: Size) -> Array:
    """Return a mask around the particle in two half maps: its blurred outline, widened, with a cosine edge."""
    from scipy.ndimage import distance_transform_edt, gaussian_filter

    a, b = (resampling.shrunk(each, voxel, 64) for each in (first, second))
    # The blur keeps the high-resolution noise of the halves out of the mask. Lengths are in Å.
    blurred = gaussian_filter(a.data + b.data, np.maximum(4 / a.voxel, 1))
    inside = blurred > VoxelStatistics(blurred, float(blurred.max())).default_level(blurred)
    if not inside.any():
        raise MonitorError("The half maps show no particle to make a mask around. Choose a mask file.")
    margin, edge = max(6, 2 * max(voxel)), max(14, 6 * max(voxel))
    mask = ((distance_transform_edt(~inside, a.voxel) - margin) / edge).astype(np.float32).T
    for axis in range(3):  # Interpolate linearly along x, y and z. Each product moves its axis to the front.
        count, coarse = first.shape[axis], np.arange(inside.shape[axis])
        places = ((np.arange(count) - (count - 1) / 2) * voxel[axis] - a.corner[axis]) / a.voxel[axis]
        weights = (1 - np.abs(places.clip(0, coarse[-1])[:, None] - coarse)).clip(0)
        mask = np.tensordot(weights.astype(np.float32), mask, (1, 2))
    for plane in mask:
        plane[:] = 0.5 + 0.5 * np.cos(np.pi * plane.clip(0, 1))
    return mask.T
