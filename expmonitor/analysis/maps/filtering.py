"""Low-pass filtering and B-factor sharpening of maps, and the Guinier fit that estimates a B-factor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.maps import spectra
from expmonitor.analysis.maps.resampling import Size
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError

_MOST_GAIN = 1e6  # Beyond this, the rounding errors of float32 would be shown as density.
_GUINIER_START = 10.0  # Å; at lower resolutions the particle's shape sets the amplitudes
_COARSEST_FITTED = 8.0  # Å; a fit that ends sooner is too short to give a slope


class Filter(NamedTuple):
    """A low-pass resolution in Å and a B-factor in Å², of which a negative one sharpens. Zero turns either off."""

    low_pass: float = 0.0
    b_factor: float = 0.0

    def text(self, unit: str = "Å") -> str:
        """Describe the filter, or return an empty string if it does nothing."""
        parts = f"low-pass {self.low_pass:g} {unit}", f"B-factor {self.b_factor:g} {unit}²"
        return ", ".join(part for part, value in zip(parts, self, strict=True) if value)

    @property
    def suffix(self) -> str:
        """Return the ending of a file name, such as "_lowpass8_bfactor-100"."""
        return "".join(f"_{name}{value:g}" for name, value in zip(("lowpass", "bfactor"), self, strict=True) if value)


def read_filter(saved: Sequence[float]) -> Filter:
    """Return a stored filter. Raise ValueError or TypeError if it is damaged."""
    chosen = Filter(*map(float, saved))
    if not (np.isfinite(chosen).all() and chosen.low_pass >= 0):
        raise ValueError("not a filter")
    return chosen


def filtered(half: Array, shape: Sequence[int], voxel: Size, axes: Array | None, chosen: Filter) -> Array:
    """Return the filtered map [x, y, z] from its `spectra.transform`, which is left unchanged.

    Amplitudes at frequency s are multiplied by exp(-B s² / 4), and by a cosine edge that is 0.5 at the low-pass.
    """
    from scipy.fft import ifftn, irfft

    cutoff = 1 / chosen.low_pass if chosen.low_pass else np.inf
    edge = min(2 / float(np.multiply(shape, voxel).max()), cutoff / 2)  # to either side of the cutoff
    # Sharpening rises no further beyond Nyquist, since the corners of the transform hold only noise.
    highest = min(cutoff + edge, 0.5 / min(voxel)) ** 2 if chosen.b_factor < 0 else np.inf
    if chosen.b_factor < 0 and -chosen.b_factor / 4 * highest > np.log(_MOST_GAIN):
        raise MonitorError(f"A B-factor of {chosen.b_factor:g} leaves only noise. Sharpen less, or add a low-pass.")
    x, y, z = (each.astype(np.float32) for each in spectra.grid_frequencies(shape, voxel))
    # The other columns and planes become zero, so they are not computed.
    x, planes = x[x <= cutoff + edge], np.flatnonzero(np.abs(z) <= cutoff + edge)
    weighted = np.zeros((*half.shape[:2], len(x)), np.complex64)
    for plane, squares in zip(planes, spectra.squared_frequencies(x, y, z[planes], axes), strict=True):
        gain = np.exp(np.minimum(squares, highest) * (-chosen.b_factor / 4))
        if chosen.low_pass:
            gain *= 0.5 - 0.5 * np.sin(((np.sqrt(squares) - cutoff) / edge).clip(-1, 1) * (np.pi / 2))
        np.multiply(half[plane, :, : len(x)], gain, out=weighted[plane])
    weighted = ifftn(weighted, axes=(0, 1), norm="ortho", overwrite_x=True, workers=-1)
    result = np.empty(shape[::-1], np.float32)
    for start in range(0, len(result), 16):  # All at once, the omitted columns would need a padded copy of the map.
        result[start : start + 16] = irfft(weighted[start : start + 16], shape[0], norm="ortho", workers=-1)
    return result.T


def _signal_limit(frequency: Array, power: Array) -> float:
    """Return the frequency at which a spectrum meets its noise floor, or the edge of an earlier low-pass."""
    falls = -np.diff(np.log(power))
    is_edge = falls > 1 + 3 * np.median(np.abs(falls))
    is_noise = power[1:] < 4 * np.median(power[-1 - len(power) // 10 :])
    is_edge[: len(power) // 8] = False  # The particle's shape makes the first shells uneven.
    is_edge[:-2] |= is_edge[2:]  # A soft edge begins before it becomes steep.
    is_noise = np.logical_and.accumulate(is_noise[::-1])[::-1] & ~is_noise[len(power) // 4]
    return float(frequency[:-1][is_edge | is_noise].min(initial=frequency[-1]))


def guinier_filter(frequency: Array, power: Array, resolution: float | None, low_pass: float) -> Filter:
    """Return the B-factor that levels the Guinier plot, with `low_pass` or else a low-pass where the fit ends.

    The fit ends at the map's resolution. If that is None, it ends at the noise floor or at a coarser `low_pass`.
    """
    if len(power) > 4 and (power > 0).any():
        power = np.maximum(power, power.max() * 1e-20)
        end = max(resolution or max(1 / _signal_limit(frequency, power), low_pass), 1 / float(frequency[-1]))
        if end > _COARSEST_FITTED:
            raise MonitorError(
                f"A Guinier fit needs a resolution of {_COARSEST_FITTED:g} Å or better, but the map or its low-pass "
                f"reaches only {end:.1f} Å. Type a B-factor instead."
            )
        fitted = (frequency * _GUINIER_START >= 0.9999) & (frequency * end <= 1.0001)
        if fitted.sum() >= 3:
            slope = np.polyfit(frequency[fitted] ** 2, np.log(power[fitted]) / 2, 1)[0]
            return Filter(low_pass or round(end, 1), float(round(4 * slope)))
    raise MonitorError("The map has too few shells with signal for a Guinier fit. Type a B-factor instead.")


def signal_power(power: Array, fsc: Array) -> Array:
    """Return the power of the sum of two half maps without its noise, as Rosenthal and Henderson (2003) weight it."""
    fsc = np.nan_to_num(fsc).clip(0, 1)
    return power * 2 * fsc / (1 + fsc)
