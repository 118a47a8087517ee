"""The results of CTF refinement and polishing."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from expmonitor.model.data import Image, Raster, Table
from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.profile import Profile
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.mrc import read_section
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, literal
from expmonitor.readers.relion.job import FileGroup, JobData
from expmonitor.readers.relion.particles import SMALL, particle_policies
from expmonitor.readers.relion.star import read_head, read_star

_FACTORS, _PARTICLES = "bfactors.star", "particles_ctf_refine.star"
_PHASES = re.compile(r"(beamtilt|aberr)_delta-phase_(per-pixel|iter-fit)_optics-(?:group|class)_(\d+)(?:_N-\d+)?\.mrc")
_WORDS = {"beamtilt": "Odd", "aberr": "Even", "per-pixel": "measured", "iter-fit": "fitted"}
_HEAD_BYTES = 1 << 20


class ParticleCorrections(FileGroup):
    """Reads polishing's B-factors, and CTF refinement's optics, defocus values and images of the aberrations."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        return [name for name in folder.files if name in (_FACTORS, _PARTICLES) or _PHASES.fullmatch(name)]

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        small = (name for name in entries if name == _FACTORS or _PHASES.fullmatch(name))
        particles = particle_policies(entries, [_PARTICLES] if _PARTICLES in entries else [])
        return particles | dict.fromkeys(small, FetchPolicy(limit=MAX_DOCUMENT))

    def read(self, reading: Reading, job: JobData) -> None:
        parsed = partial(reading.parsed, quiet=not job.has_ended)
        if _FACTORS in reading.entries and (factors := parsed(_FACTORS, _frame_factors)):
            job.tables["B-factors by frame"] = factors
            if {"rlnMovieFrameNumber", "rlnBfactorUsedForSharpening"} <= set(factors.names):
                frames = np.array(factors.column("rlnMovieFrameNumber")) + 1  # only this file counts them from 0
                values = np.array(factors.column("rlnBfactorUsedForSharpening"))
                job.profiles.append(Profile("frame_b_factors", "B-factor", frames, values))
        if particles := reading.entries.get(_PARTICLES):
            if optics := parsed(_PARTICLES, _optics):
                job.tables["Optics groups"] = optics
            if particles.size <= SMALL and (defocus := parsed(_PARTICLES, _defocus)):
                job.profiles.append(defocus)
                job.summary["particles"] = defocus.particles
        matches = filter(None, map(_PHASES.fullmatch, reading.entries))
        if found := sorted(matches, key=lambda match: (int(match[3]), _WORDS[match[1]], match[2] == "iter-fit")):
            job.fields["images"] = tuple(_phase_image(reading, match) for match in found)


def _frame_factors(path: Path) -> Table:
    return Table({label: column.tolist() for label, column in read_star(path).columns("perframe_bfactors").items()})


def _optics(path: Path) -> Table:
    """Return the optics groups, which hold the beam tilt and other aberrations, from the start of a particle file."""
    groups = read_head(path, _HEAD_BYTES).records("optics")
    return Table.from_records({label: literal(text) for label, text in group.items()} for group in groups)


def _defocus(path: Path) -> Profile | None:
    """Return the histogram of the particles' mean defocus in µm."""
    blocks = (each for each in read_star(path).blocks.values() if {"rlnDefocusU", "rlnDefocusV"} <= set(each.labels))
    if not (block := next(blocks, None)):
        return None
    cells = block.texts()
    defocus = np.array([cells["rlnDefocusU"], cells["rlnDefocusV"]], float).mean(axis=0) / 1e4
    counts, edges = np.histogram(defocus[np.isfinite(defocus)], int(np.clip(len(defocus) ** 0.5, 8, 60)))
    return Profile("defocus", "particles", (edges[1:] + edges[:-1]) / 2, counts.astype(float), particles=len(defocus))


def _phase_image(reading: Reading, match: re.Match[str]) -> Image:
    file, title = match[0], f"{_WORDS[match[1]]} aberrations, {_WORDS[match[2]]}, optics group {match[3]}"
    load = partial(_phases, reading.files.path(file))
    return Image("aberrations", file, reading.version(file), load, title, "x (Fourier pixels)", "y (Fourier pixels)")


def _phases(path: Path) -> Raster:
    values = read_section(path, 0)
    (width, height), (left, bottom) = values.shape, (-(size // 2) - 0.5 for size in values.shape)
    return Raster(values, (left, left + width, bottom, bottom + height))
