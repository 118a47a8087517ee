"""Writes the preprocessing of the demo's RELION project: drift, CTF fits, picks and small micrographs."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from expmonitor.demo import particle
from expmonitor.demo.relion_files import loop, pairs, write_map, write_texts
from expmonitor.model.data import Array

PIXEL, MICROGRAPHS, PICKED = 1.2, 360, 41_236
_FRAMES, _EARLY_FRAMES, _DOSE_PER_FRAME = 20, 2, 2.0
_EDGE, _PARTICLE_EDGE, _PLACES = 256, 16, 14  # in pixels; and the places for particles along one edge
_SPECTRUM_LIMIT = 1 / 5  # in 1/Å. Finer rings would not be resolved in so small an image.


def write_preprocessing(root: Path, atoms: Array, random: Generator) -> None:
    """Write the results for the micrographs, which have three defocus settings and a stretch of thick ice."""
    order = np.arange(MICROGRAPHS)
    names = [f"Movies/grid1_{each + 1:04}" for each in order]
    ice = np.exp(-(((order - 235) / 16) ** 2)) + (random.random(MICROGRAPHS) < 0.03) * random.random(MICROGRAPHS)
    defocus = np.round(9000 + 4500 * (order % 3) + random.normal(0, 1100, MICROGRAPHS))
    astigmatism = np.round(random.gamma(4, 25, MICROGRAPHS))
    fit = np.round(
        2.6 + defocus / 30_000 + random.gamma(2, 0.13, MICROGRAPHS) + ice * random.gamma(9, 0.4, MICROGRAPHS), 2
    )
    early, late = np.round(random.gamma(7, (0.7, 1.6), (MICROGRAPHS, 2)) * (1 + ice[:, None]), 2).T
    picks = random.multinomial(PICKED, np.exp(-ice) / np.exp(-ice).sum())
    optics: dict[str, list[float]] = {"OpticsGroup": [1], "MicrographOriginalPixelSize": [PIXEL], "Voltage": [300.0]}
    head = loop("optics", **optics, MicrographPixelSize=[PIXEL])
    common = {"MicrographName": [f"MotionCorr/job002/{name}.mrc" for name in names], "OpticsGroup": [1] * MICROGRAPHS}
    motion = {"AccumMotionTotal": np.round(early + late, 2), "AccumMotionEarly": early, "AccumMotionLate": late}
    ctf = {
        "CtfImage": [f"CtfFind/job003/{name}_PS.ctf:mrc" for name in names],
        "DefocusU": defocus + astigmatism,
        "DefocusV": defocus - astigmatism,
        "CtfFigureOfMerit": np.round(0.55 / fit + random.normal(0, 0.01, MICROGRAPHS), 3),
        "CtfMaxResolution": fit,
    }
    movies = loop("movies", MicrographMovieName=[f"{name}.tiff" for name in names])
    texts = {
        "Import/job001/movies.star": loop("optics", **optics) + movies,
        "MotionCorr/job002/corrected_micrographs.star": head + loop("micrographs", **common, **motion),
        "CtfFind/job003/micrographs_ctf.star": head + loop("micrographs", **common, **ctf),
        "AutoPick/job004/summary.star": loop("", **common, GroupNrParticles=picks),
    }
    for job in ("MotionCorr/job002", "CtfFind/job003", "AutoPick/job004", "Extract/job005"):
        (root / job / "Movies").mkdir()
    images = _Images(atoms, random)
    for at, name in enumerate(names):
        micrograph, (x, y) = images.micrograph(picks[at], ice[at])
        write_map(root / f"MotionCorr/job002/{name}.mrc", micrograph, particle.IMAGE_WIDTH / _PARTICLE_EDGE)
        write_map(root / f"CtfFind/job003/{name}_PS.ctf", images.spectrum(defocus[at], fit[at]), 0.5 / _SPECTRUM_LIMIT)
        texts[f"MotionCorr/job002/{name}.star"] = _drift(early[at], late[at], random)
        texts[f"CtfFind/job003/{name}_PS_avrot.txt"] = _radial_profile(defocus[at], fit[at], random)
        coordinates = loop("", CoordinateX=x, CoordinateY=y)
        texts[f"AutoPick/job004/{name}_autopick.star"] = texts[f"Extract/job005/{name}_extract.star"] = coordinates
    write_texts(root, texts)


def _drift(early: float, late: float, random: Generator) -> str:
    """Return the record of a movie whose early and late frames moved this many pixels along a winding path."""
    lengths = 1 / np.arange(1, _FRAMES)
    for part, total in zip(np.split(lengths, [_EARLY_FRAMES - 1]), (early, late), strict=True):
        part *= total / part.sum()
    path = np.r_[0, np.cumsum(lengths * np.exp(1j * np.cumsum(random.normal(0, 0.6, len(lengths)))))].round(4)
    general = pairs(
        "general", ImageSizeZ=_FRAMES, MicrographOriginalPixelSize=PIXEL, MicrographDoseRate=_DOSE_PER_FRAME
    )
    frames = range(1, _FRAMES + 1)
    return general + loop(
        "global_shift", MicrographFrameNumber=frames, MicrographShiftX=path.real, MicrographShiftY=path.imag
    )


def _thon_rings(frequency: Array, defocus: float, limit: float) -> tuple[Array, Array]:
    """Return the CTF's amplitude at 300 kV and a Cs of 2.7 mm, and the share of it that is above the noise."""
    wavelength = 0.0197
    phase = np.pi * wavelength * frequency**2 * (defocus - 0.5 * 2.7e7 * wavelength**2 * frequency**2)
    return np.abs(np.sin(phase + 0.1)), 1 / (1 + (frequency * limit * 1.1) ** 8)


def _radial_profile(defocus: float, limit: float, random: Generator) -> str:
    """Return the six rows of CTFFIND's radial profile."""
    frequency = np.linspace(0, 0.5 / PIXEL, 363)
    model, signal = _thon_rings(frequency, defocus, limit)
    spectrum = 0.5 + (model - 0.5) * signal + random.normal(0, 0.06, len(frequency))
    rows = frequency, spectrum, spectrum, model, signal, np.full(len(frequency), 0.2)
    line = " ".join(["%.5f"] * len(frequency)) + "\n"
    return "# Output from CTFFind version 4.1.14\n" + "".join(line % tuple(row.tolist()) for row in rows)


class _Images:
    """Draws 8-bit micrographs and spectra. They share their noise and particle views, which keeps the demo quick."""

    def __init__(self, atoms: Array, random: Generator) -> None:
        self._random, self._noise = random, random.standard_normal((2 * _EDGE,) * 2, np.float32)
        views = [particle.average(atoms[::8], tilt, 20, 0, random, _PARTICLE_EDGE) for tilt in particle.TILTS * 3]
        self._views = np.array(views) / np.max(views)
        self._radius = np.rint(4 * np.hypot(*(np.indices((_EDGE,) * 2) - _EDGE // 2))).astype(int)  # in quarter pixels

    def _some_noise(self) -> Array:
        x, y = self._random.integers(_EDGE, size=2)
        return self._noise[x : x + _EDGE, y : y + _EDGE]

    def micrograph(self, count: int, ice: float) -> tuple[Array, Array]:
        """Return a micrograph of dark particles, which thick ice makes fainter, and their x and y."""
        random, image = self._random, 14 * self._some_noise()
        places = np.array(divmod(random.choice(_PLACES**2, count, replace=False), _PLACES))
        corners = places * (_EDGE // _PLACES) + random.integers(7, size=places.shape)
        for (x, y), view in zip(corners.T.tolist(), random.choice(self._views, count) * 75 / (1 + ice), strict=True):
            image[x : x + _PARTICLE_EDGE, y : y + _PARTICLE_EDGE] -= view
        return image.clip(-127, 127).astype(np.int8), corners + _PARTICLE_EDGE // 2

    def spectrum(self, defocus: float, limit: float) -> Array:
        """Return a power spectrum with the fitted rings in one quadrant, as CTFFIND draws it."""
        frequency = np.arange(self._radius.max() + 1) * _SPECTRUM_LIMIT / (2 * _EDGE)
        model, signal = _thon_rings(frequency, defocus, limit)
        rings = 120 * (model**2 - 0.5)
        image = (rings * signal)[self._radius] + 14 * self._some_noise()
        quadrant = np.s_[: _EDGE // 2, : _EDGE // 2]
        image[quadrant] = rings[self._radius[quadrant]]
        return image.clip(-127, 127).astype(np.int8)
