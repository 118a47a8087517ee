"""Particles, sorted into classes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from expmonitor.model.data import Array, Volume


@dataclass(frozen=True, eq=False)
class ParticleFile:
    """Says which class each particle is in. It can be large, so it is fetched only on demand."""

    file: str
    path: Path | None  # None until it is on this disk
    # Writes it anew with the particles of these classes only, and counts them. From any thread; raises FileError.
    write_subset: Callable[[Collection[int], Path], int]


@dataclass(frozen=True, eq=False)
class Classification:
    """The classes of one iteration. Class 1 is first in each array, and NaN is what is not known."""

    step: float
    is_2d: bool
    shares: Array  # of the probability, so they need not match the counts
    particles: Array
    is_counted: bool  # otherwise `particles` are estimates from the shares
    resolution: Array  # Å
    rotation_accuracy: Array  # degrees
    shift_accuracy: Array  # Å
    completeness: Array  # of Fourier space, 0 to 1
    volumes: tuple[Volume | None, ...]  # each class's map, or the stack that holds its image
    particle_file: ParticleFile | None = None

    @property
    def numbers(self) -> range:
        return range(1, len(self.shares) + 1)
