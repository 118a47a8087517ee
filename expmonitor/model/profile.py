"""Distributions and curves that do not run over a job's steps, and the particle file that gives some of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from expmonitor.model.data import Array, Artifact
from expmonitor.model.previews import Preview


@dataclass(frozen=True, eq=False)
class Profile:
    """A curve or a cloud of points whose x is not the run's progress.

    The topics: fsc, noise and envelope (x in 1/Å); guinier (1/Å²); directions, in_plane (degrees) and shifts (Å).
    Directions have the azimuth as x and the elevation as y.
    """

    topic: str
    label: str
    x: Array
    y: Array
    weight: Array | None = None
    step: float | None = None
    assumed: bool = False  # a prior of the job's, not something that it measured
    cutoff: float | None = None  # 1/Å; the job used no data beyond it
    symmetry: str = ""  # directions fill only one asymmetric unit of this point group
    group: int | None = None  # the class of these poses, from 1; None for all
    rotations: Array | None = None  # the matrices of `symmetry`; None if its axes are not known
    particles: int | None = None  # how many these poses are of
    is_sample: bool = False  # those particles are an even sample of a larger table
    spacing: float | None = None  # degrees, if the directions are all the points of a grid
    resolutions: Mapping[float, float | None] | None = None  # Å by FSC threshold, if the job has its own rule
    is_masked: bool | None = None  # whether an FSC is of masked maps; None if the job does not say


@dataclass(frozen=True)
class ParticleStatistics:
    """The number of particles in a particle file, and how they were imaged."""

    count: int
    voltages: tuple[float, ...]  # kV, ascending; empty if the file gives none
    defocus: tuple[float, float] | None  # Å; the least and the greatest mean defocus of a particle


@dataclass(frozen=True)
class PoseFile(Artifact[tuple[Profile, ...]]):
    """One iteration's particle file, which loads as the distributions of the particles' poses."""

    size: int = 0  # bytes
    is_large: bool = False  # it is fetched only when the user says so
    symmetry: str = ""  # which can become known while the file stays the same
    statistics: Callable[[], ParticleStatistics] | None = field(default=None, compare=False)  # raises FileError
    preview: Artifact[Preview] | None = None  # the rows that were read by range, while the file is on its host
    from_preview: Callable[[Preview], tuple[Profile, ...]] | None = field(default=None, compare=False)
