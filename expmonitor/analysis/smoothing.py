"""Smoothing along the first axis. A value that is not finite never reaches its neighbours."""

from typing import Any

import numpy as np

from expmonitor.model.data import Array

WINDOWS = {
    "flat": np.ones,
    "hanning": np.hanning,
    "hamming": np.hamming,
    "bartlett": np.bartlett,
    "blackman": np.blackman,
}
BOUNDARIES: dict[str, dict[str, Any]] = {
    "reflect": {"mode": "reflect", "reflect_type": "odd"},
    "extend": {"mode": "edge"},
    "zeros": {"mode": "constant"},
}


def trailing(operation: np.ufunc, values: Array, window: int) -> Array:
    """Reduces each point's last `window` values, in linear time and without ever subtracting.

    A window is the end of one block of that length plus the start of the next. A running sum
    would be as quick, but would carry the rounding error of one huge value for ever.
    """
    count, rest = len(values), values.shape[1:]
    window = min(window, count)
    padding = np.zeros((-count % window, *rest), values.dtype)
    blocks = np.concatenate([values, padding]).reshape(-1, window, *rest)
    result = operation.accumulate(blocks, axis=1)
    ends = operation.accumulate(blocks[:-1, :0:-1], axis=1)[:, ::-1]
    operation(result[1:, :-1], ends, out=result[1:, :-1])
    return result.reshape(-1, *rest)[:count]


def whole_number(window: Any, name: str) -> int:
    if not window >= 1 or window != int(window):
        raise ValueError(f"{name} must be a whole number of at least 1, not {window!r}")
    return int(window)


def moving_average(a: Any, winSz: int) -> Array:
    """The mean of each point and the `winSz - 1` before it; the first points average what there is.

    NaN and infinities are skipped, and a window that holds nothing else gives NaN.
    """
    window = whole_number(winSz, "winSz")
    values = np.array(a, dtype=float)
    if window == 1 or not len(values):
        return values
    finite = np.isfinite(values)
    values[~finite] = np.nan
    # Dividing by a power of two is exact, and keeps a sum of huge values from overflowing.
    scale = 2.0 ** window.bit_length() if np.abs(values[finite]).max(initial=0) > 1e280 else 1.0
    total = trailing(np.add, np.where(finite, values / scale, 0), window)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = total / trailing(np.add, finite.astype(np.int32), window) * scale
    # Rounding must not carry a mean outside its window: a constant stays exactly constant.
    return np.clip(mean, trailing(np.fmin, values, window), trailing(np.fmax, values, window))


def exponential_average(values: Array, window: int) -> Array:
    """Debiased, with the lag of a moving average of the same `window`."""
    from scipy.signal import lfilter

    finite = np.isfinite(values)
    rate = 2 / (window + 1)
    total, weight = (
        lfilter([rate], [1, rate - 1], part, axis=0) for part in (np.where(finite, values, 0), finite * 1.0)
    )
    with np.errstate(invalid="ignore"):
        return total / weight


def smoothed(values: Array, window: int, exponential: bool = False) -> Array:
    """For charts and exports: a point that was not finite stays as it was, so that it is not hidden."""
    if window == 1 or not len(values):
        return values
    average = exponential_average if exponential else moving_average
    return np.where(np.isfinite(values), average(values, window), values)


def smooth(x: Any, window_len: int = 10, window: str = "flat", boundary: str = "zeros") -> Array:
    """A centred weighted mean of the same length as `x`.

    `window` is flat, hanning, hamming, bartlett or blackman. `boundary` says what lies past the ends:
    reflect (odd, about the end value), extend or zeros.
    """
    length = whole_number(window_len, "window_len")
    for name, value, known in (("window", window, WINDOWS), ("boundary", boundary, BOUNDARIES)):
        if value not in known:
            raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    values = np.array(x, dtype=float)
    weights = np.clip(WINDOWS[window](length), 0, None)  # type: ignore[operator]
    if length == 1 or not values.size or weights.sum() < 1e-12:  # tapered windows of 2 are all zeros
        return values

    def along(column: Array) -> Array:
        column = np.where(np.isfinite(column), column, np.nan)
        padded = np.pad(column, (length // 2, (length - 1) // 2), **BOUNDARIES[boundary])
        known = np.isfinite(padded)
        with np.errstate(invalid="ignore"):
            total = np.convolve(np.where(known, padded, 0), weights, "valid")
            return total / np.convolve(known, weights, "valid")

    return np.apply_along_axis(along, 0, values)
