"""The data that a run holds: series, maps, images, tables and logged media."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from expmonitor.model.location import RunId
from expmonitor.model.previews import RIGHT_ANGLES, Preview

Array = np.ndarray[Any, Any]
T = TypeVar("T")
EARLIEST_DATE = 1e9  # in 2001; a lower time stamp counts from the start of the run or of the machine
_COMPRESSED = re.compile(r"\.(gz|bz2)$")


def read_only(values: Any) -> Array:
    """Return the values as a float array that cannot be modified."""
    view = np.asarray(values, dtype=float).view()
    view.setflags(write=False)
    return view


@dataclass(frozen=True, eq=False)
class Series:
    """One metric. `values` is (n,) or (n, k), and every axis has n entries."""

    name: str
    values: Array
    step: Array
    epoch: Array | None = None
    samples: Array | None = None
    time: Array | None = None  # seconds, on the run's own clock
    components: tuple[str, ...] = ()  # labels of the k columns; none means they are numbered
    quantiles: tuple[float, ...] = ()  # the k columns' levels, 0 to 1, if they describe a distribution
    restarts: tuple[int, ...] = ()  # indices of the first point after each restart
    all_points: Series | None = None  # every logged point, if a restart abandoned some
    breaks: tuple[int, ...] = ()  # indices from which it is measured in another way, so that no line joins them

    def __post_init__(self) -> None:
        for axis in ("values", "step", "epoch", "samples", "time"):
            if (array := getattr(self, axis)) is not None:
                object.__setattr__(self, axis, read_only(array))
                if len(array) != len(self.values):
                    raise ValueError(f"{self.name} has {len(self.values)} values but {len(array)} of {axis}")

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        steps = f", steps {self.step[0]:.10g} to {self.step[-1]:.10g}" if len(self) else ""
        return f"<Series {self.name}: {len(self):,} points{steps}>"

    def parts(self) -> Iterator[tuple[str, Array]]:
        """Yield each column with its exported name."""
        if self.values.ndim == 1:
            yield self.name, self.values
            return
        for index, column in enumerate(self.values.T):
            yield self.name + (f"/{self.components[index]}" if self.components else f"[{index}]"), column

    def take(self, rows: Array) -> Series:
        """Return a series of only these rows, without restarts or breaks."""
        epoch, samples, time = (None if axis is None else axis[rows] for axis in (self.epoch, self.samples, self.time))
        return Series(
            self.name, self.values[rows], self.step[rows], epoch, samples, time, self.components, self.quantiles
        )

    def before(self, step: float) -> Series:
        """Return a series of only the points below this step, with the restarts among them."""
        kept = self.take(np.flatnonzero(self.step < step))
        return replace(kept, restarts=tuple(index for index in self.restarts if index < len(kept)))

    def renamed(self, name: str) -> Series:
        """Return the series under this name, which its abandoned points take too."""
        if name == self.name:
            return self
        return replace(self, name=name, all_points=self.all_points and replace(self.all_points, name=name))


@dataclass(frozen=True, eq=False)
class Density:
    """A map in memory, indexed [x, y, z]."""

    data: Array
    voxel_size: tuple[float, float, float] | None  # Å; None where the file gives none
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    note: str = ""  # a warning about anything that is drawn inexactly
    angles: tuple[float, float, float] = RIGHT_ANGLES  # of the cell, in degrees


@dataclass(frozen=True, eq=False)
class Raster:
    """An image in memory, indexed [across, up]. NaN is where there is no value."""

    values: Array
    extent: tuple[float, float, float, float]  # left, right, bottom, top


@dataclass(frozen=True)
class Artifact(Generic[T]):
    """Something large in one of a run's files, which is fetched and read only on demand."""

    name: str
    file: str
    version: tuple[object, ...] | None  # changes with the contents; None until the file is on this disk
    load: Callable[[], T] = field(compare=False)  # thread-safe; raises FileError


class VolumeRole(Enum):
    """What a volume holds."""

    MAP = auto()
    CLASS = auto()  # the map of one of several classes
    DIFFERENCE = auto()  # signed about zero
    STACK = auto()  # 2-D images along z
    MASK = auto()
    LOCAL_RESOLUTION = auto()  # its voxels are Å, and 0 where that was not computed


class OtherHalf(NamedTuple):
    """The map that was made from the other half of the particles."""

    run: RunId  # a map of another run was refined separately, so it may be rotated or mirrored
    name: str


@dataclass(frozen=True)
class Volume(Artifact[Density]):
    """One version of one of a run's maps. All its versions share a name."""

    step: float | None = None
    voxel_size: float | None = None  # Å, as the run states it
    role: VolumeRole = VolumeRole.MAP
    title: str = ""  # where the name alone would mislead
    other_half: OtherHalf | None = None
    is_filtered: bool = False  # a half map that was regularised, so that an FSC from it is not the job's own
    shares: tuple[float, ...] = ()  # of the particles: one for a class, one an image for a stack
    overwritten: bool = False  # the job replaces this file, so older versions exist only if we keep them
    cutoff: float | None = None  # 1/Å; the job used no data beyond it
    prior_rate: float | None = None  # of an exponential prior on the voxel values
    preview: Artifact[Preview] | None = None  # the cached parts of a file that is not fully downloaded
    # Reads only the stored plane at this fraction of the box, indexed [across, up]. It raises FileError.
    section: Callable[[float], Array] | None = field(default=None, compare=False)

    def is_half_of(self, location: str, other: Volume) -> bool:
        """Return whether it names `other`, of the run at `location`, as its other half. Either may be compressed."""
        if self.other_half is None or self.other_half.name != other.name:
            return False
        return _COMPRESSED.sub("", str(self.other_half.run)) == _COMPRESSED.sub("", location)

    @property
    def difference(self) -> bool:
        return self.role == VolumeRole.DIFFERENCE

    @property
    def stack(self) -> bool:
        return self.role == VolumeRole.STACK


@dataclass(frozen=True)
class Image(Artifact[Raster]):
    """A picture with axes. Its name is its topic, such as "noise"."""

    title: str = ""
    x_label: str = ""
    y_label: str = ""


class Breakdown(NamedTuple):
    """Series of one run that belong on one chart."""

    title: str
    unit: str
    names: tuple[str, ...]
    stacked: bool = True  # parts of a whole; otherwise factors, which want a log axis


class ScalingPoint(NamedTuple):
    """A benchmark's place in a table of scaling, and the conditions under which it was measured."""

    model: str
    gpus: float
    total_batch: str
    batch_per_gpu: str
    milliseconds: float  # a batch
    throughput: float
    settings: tuple[str, ...] = ()  # the parameters in which comparable benchmarks agree, such as the precision
    minor_settings: tuple[str, ...] = ()  # more of them, shown only where they tell further benchmarks apart


class _Cell(Enum):
    ABSENT = auto()  # a record can lack a key, or hold None under it


class Table:
    """Named columns of equal length, with a one-line summary."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], summary: str = "") -> None:
        self._columns, self.summary = dict(columns), summary

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]], summary: str = "") -> Table:
        """Build a table from rows, which need not all have the same keys."""
        records = list(records)
        names = dict.fromkeys(name for record in records for name in record)
        return cls({name: tuple(record.get(name, _Cell.ABSENT) for record in records) for name in names}, summary)

    def __len__(self) -> int:
        return max(map(len, self._columns.values()), default=0)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def column(self, name: str) -> list[Any]:
        """Return a column's cells, with None where a row lacks the key."""
        return [None if cell is _Cell.ABSENT else cell for cell in self._columns[name]]

    def records(self) -> list[dict[str, Any]]:
        """Return the rows, each with only the keys that it has."""
        rows = (zip(self._columns, row, strict=True) for row in zip(*self._columns.values(), strict=True))
        return [{name: cell for name, cell in row if cell is not _Cell.ABSENT} for row in rows]


MAX_MEDIA_BYTES = 64 << 20


@dataclass(frozen=True)
class Media(Artifact[bytes]):
    """An image or text logged at a step and named by its tag. `load` returns the image file or UTF-8 text."""

    step: float = 0.0
    is_text: bool = False
    caption: str = ""


def media_indices_at(logged: Sequence[Media], step: float) -> range:
    """Return the indices of the media of the last step up to `step`. It is empty if all came later."""
    key = attrgetter("step")
    end = bisect_right(logged, step, key=key)
    return range(bisect_left(logged, logged[end - 1].step, key=key) if end else 0, end)
