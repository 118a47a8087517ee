"""Half maps whose true B-factor is known."""

import numpy as np

from support.specimens import lay_down
from support.writers import write_map

EDGE, PIXEL, B_FACTOR = 64, 1.5, 200
SQUARES = sum(np.meshgrid(*[np.fft.fftfreq(EDGE, PIXEL) ** 2] * 3))
NOISE = 2e-3  # The power of each half's noise. That of the signal is 1 at the origin, so the FSC falls at about 4 Å.


def halves(is_regularised=False, noise=NOISE):
    """Return two noisy maps of a ball of random atoms, whose amplitudes fall by `B_FACTOR`."""
    random = np.random.default_rng(0)
    inside = ((np.indices((EDGE,) * 3) - EDGE // 2) ** 2).sum(axis=0) < 20**2
    atoms = inside * random.exponential(size=inside.shape) / np.sqrt(inside.mean())
    signal = np.exp(-B_FACTOR * SQUARES / 2)
    gain = signal / (signal + noise) if is_regularised else 1
    transforms = (
        np.fft.fftn(atoms) * np.sqrt(signal) + np.fft.fftn(random.normal(0, np.sqrt(noise), inside.shape)) for _ in "ab"
    )
    return [np.fft.ifftn(each * gain).real for each in transforms]


def reconstruction(folder, pixel=PIXEL):
    first, second = halves()
    lay_down(folder, {"RELION_JOB_EXIT_SUCCESS": b""})
    for name, data in {"half1": first, "half2": second, "merged": (first + second) / 2}.items():
        write_map(folder / f"{name}.mrc", data, pixel)
    return folder
