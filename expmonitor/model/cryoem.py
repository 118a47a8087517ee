"""The results that are specific to cryo-EM: classes, latent spaces and micrographs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from expmonitor.model.data import Array, Artifact, Volume
from expmonitor.model.previews import Preview


@dataclass(frozen=True, eq=False)
class ParticleFile:
    """The file that assigns particles to classes. It can be large, so it is fetched only on demand."""

    file: str
    path: Path | None  # None until it is on this disk
    # Writes a copy with only these classes, and returns its number of particles. Thread-safe; raises FileError.
    write_subset: Callable[[Collection[int], Path], int]
    shares_in: Callable[[Preview], Array] | None = None  # gives the classes' shares in rows that were read by range


@dataclass(frozen=True, eq=False)
class Classification:
    """The classes of one iteration. Each array starts with class 1, and has NaN for unknown values."""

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


@dataclass(frozen=True, eq=False)
class Latent:
    """The latent space at one step. Every array has a row for each particle, in the same order."""

    step: float
    vectors: Artifact[Array] | None = None  # (particles, dimensions); may hold NaN
    umap: Artifact[Array] | None = None  # (particles, 2), where an analysis has saved one
    labels: Artifact[Array] | None = None  # (particles,): each one's cluster, counted from 0
    maps: tuple[Volume | None, ...] = ()  # of the clusters, by label; None for one that is not written
    subset: str = ""  # if the rows are a subset of the particles, the path on the run's host of their pickled indices


class Measure(NamedTuple):
    """One quantity measured for each micrograph, with NaN where it is missing."""

    name: str  # the same in every job, such as "defocus"
    title: str
    unit: str
    values: Array
    decimals: int = 0  # how many to show

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


class Drift(NamedTuple):
    """The position of each frame of a movie, relative to the first."""

    x: Array
    y: Array
    unit: str
    dose: float | None = None  # of the whole movie, in e/Å²


class CtfFit(NamedTuple):
    """A micrograph's power spectrum, and the model that was fitted to it."""

    frequency: Array  # 1/Å
    spectrum: Array
    fit: Array
    correlation: Array


class MicrographFiles(NamedTuple):
    """The files that one job names for a micrograph, by paths relative to the job's folder. They may be missing."""

    image: str = ""  # It may lie in another job of the project.
    fit: str = ""  # an image of the Thon rings with the fitted model
    spectrum: str = ""  # an image of the plain power spectrum
    picks: str = ""
    parse_picks: Callable[[bytes], Array] | None = None  # returns rows of x and y, in the image's pixels


Detail = Artifact[Drift] | Artifact[CtfFit]


@dataclass(frozen=True, eq=False)
class Micrographs:
    """The micrographs that a job has processed, in the job's order, which may not be the order of collection."""

    names: tuple[str, ...]  # without a job's folder or a suffix, so that one micrograph has one name in every job
    measures: tuple[Measure, ...] = ()
    total: int | None = None  # the number of micrographs that the job was given
    detail_title: str = ""  # such as "CTF fit"
    detail: Callable[[int], Detail | None] | None = None  # gives a row's drift or CTF fit; accesses the disk
    times: Array | None = None  # when each was done, on its host's clock, or NaN
    is_looping: bool = False  # The job has been run again and again, as it is during a collection.
    records: Sequence[Any] = ()  # each micrograph's row, which only `write_subset` understands
    # Takes each micrograph's records from this job and related ones, and a mask. Returns how many it has written.
    write_subset: Callable[[Sequence[Sequence[Any]], Array, Path], int] | None = None
    subset_suffix: str = ""  # of the file that it writes
    dose_record: Callable[[], Detail | None] | None = None  # gives a drift that states the dose; accesses the disk

    def measure(self, name: str) -> Measure | None:
        """Return the measure with this name, if there is one."""
        return next((each for each in self.measures if each.name == name), None)

    @property
    def progress(self) -> str:
        """Return a text such as "12 of 40 micrographs"."""
        done = len(self.names)
        count = f"{done:,}" if self.total is None else f"{done:,} of {self.total:,}"
        return f"{count} micrograph{'' if (self.total or done) == 1 else 's'}"
