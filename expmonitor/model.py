"""What a run is, whatever wrote it. Everything here is frozen, so threads share it freely."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from expmonitor.errors import Problem
from expmonitor.location import RunId
from expmonitor.meaning import Meaning, SeriesRole, guess_meaning

Array = np.ndarray[Any, Any]
T = TypeVar("T")


class State(StrEnum):
    """Whether a run is alive, and if not, how it ended."""

    WAITING = "waiting"
    RUNNING = "running"
    QUIET = "quiet"
    FINISHED = "finished"
    FAILED = "failed"
    ABORTED = "aborted"

    @property
    def ended(self) -> bool:
        return self in (State.FINISHED, State.FAILED, State.ABORTED)


class Verdict(NamedTuple):
    """A state, with its evidence."""

    state: State
    evidence: str
    detail: str = ""  # a finer word than the state, such as "time limit", "cancelled", "out of memory" or "requeued"
    is_certain: bool = True  # false for a `running` that only the lack of an end suggests


def read_only(values: Any) -> Array:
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
    all_points: Series | None = None  # as logged, where a restart abandoned some

    def __post_init__(self) -> None:
        for axis in ("values", "step", "epoch", "samples", "time"):
            if (array := getattr(self, axis)) is not None:
                object.__setattr__(self, axis, read_only(array))
                if len(array) != len(self.values):
                    raise ValueError(f"{self.name} has {len(self.values)} values but {len(array)} of {axis}")

    def __len__(self) -> int:
        return len(self.values)

    def parts(self) -> Iterator[tuple[str, Array]]:
        """Each column under its exported name."""
        if self.values.ndim == 1:
            yield self.name, self.values
            return
        for index, column in enumerate(self.values.T):
            yield self.name + (f"/{self.components[index]}" if self.components else f"[{index}]"), column

    def take(self, rows: Array) -> Series:
        epoch, samples, time = (None if axis is None else axis[rows] for axis in (self.epoch, self.samples, self.time))
        return Series(
            self.name, self.values[rows], self.step[rows], epoch, samples, time, self.components, self.quantiles
        )


@dataclass(frozen=True, eq=False)
class Density:
    """A map in memory, indexed [x, y, z]."""

    data: Array
    voxel_size: tuple[float, float, float] | None  # Å; None where the file gives none
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)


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
    load: Callable[[], T] = field(compare=False)  # from any thread; raises FileError


class VolumeRole(Enum):
    """What a volume holds."""

    MAP = auto()
    CLASS = auto()  # the map of one of several classes
    DIFFERENCE = auto()  # signed about zero
    STACK = auto()  # 2-D images along z


class OtherHalf(NamedTuple):
    """The map that was made from the other half of the particles."""

    run: RunId  # a map of another run was refined apart, so it may lie turned or mirrored
    name: str


@dataclass(frozen=True)
class Volume(Artifact[Density]):
    """One version of one of a run's maps. All its versions share a name."""

    step: float | None = None
    voxel_size: float | None = None  # Å, as the run states it
    role: VolumeRole = VolumeRole.MAP
    title: str = ""  # where the name alone would mislead
    other_half: OtherHalf | None = None
    shares: tuple[float, ...] = ()  # of the particles: one for a class, one an image for a stack
    overwritten: bool = False  # the job replaces this file, so older versions exist only if we keep them
    cutoff: float | None = None  # 1/Å; the job used no data beyond it
    prior_rate: float | None = None  # of an exponential prior on the voxel values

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


@dataclass(frozen=True, eq=False)
class Profile:
    """A curve or a cloud of points whose x is not the run's progress.

    The topics: fsc, noise and envelope (x in 1/Å); guinier (1/Å²); directions, in_plane (degrees) and shifts (Å).
    """

    topic: str
    label: str
    x: Array
    y: Array
    weight: Array | None = None
    step: float | None = None
    assumed: bool = False  # a prior of the job's, not something that it measured
    cutoff: float | None = None  # 1/Å; the job used no data beyond it


class Breakdown(NamedTuple):
    """Series of one run that belong on one chart."""

    title: str
    unit: str
    names: tuple[str, ...]
    stacked: bool = True  # parts of a whole; otherwise factors, which want a log axis


class ScalingPoint(NamedTuple):
    """A benchmark's place in a table of scaling."""

    model: str
    gpus: float
    total_batch: str
    batch_per_gpu: str
    milliseconds: float  # a batch
    throughput: float


_ABSENT = object()  # a record can lack a key, or hold None under it


class Table:
    """Named columns of one length, with a line that sums them up."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], summary: str = "") -> None:
        self._columns, self.summary = dict(columns), summary

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]], summary: str = "") -> Table:
        records = list(records)
        names = dict.fromkeys(name for record in records for name in record)
        return cls({name: tuple(record.get(name, _ABSENT) for record in records) for name in names}, summary)

    def __len__(self) -> int:
        return max(map(len, self._columns.values()), default=0)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def column(self, name: str) -> list[Any]:
        """With None where a record lacks it."""
        return [None if cell is _ABSENT else cell for cell in self._columns[name]]

    def records(self) -> list[dict[str, Any]]:
        rows = (zip(self._columns, row, strict=True) for row in zip(*self._columns.values(), strict=True))
        return [{name: cell for name, cell in row if cell is not _ABSENT} for row in rows]


@dataclass(frozen=True)
class Log:
    """A job's own output, as far as it is on this disk."""

    name: str
    path: Path
    size: int
    skipped: int = 0  # leading bytes that were left on the host
    source: RunId | None = None  # whom to ask for the rest, if not the run that shows it


LEFT_THE_QUEUE = "UNKNOWN"  # the state of a job whose end nobody recorded
_JOB_ENDINGS = frozenset(
    {"COMPLETED", "FAILED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"}
    | {"TIMEOUT", "DEADLINE", "CANCELLED", "PREEMPTED", "REVOKED"}
)


@dataclass(frozen=True)
class Job:
    """One of a scheduler's jobs, or one task of an array. With no `as_of`, only its log tells of it."""

    id: str  # "7", or "7_3" for a task of the array 7
    name: str = ""
    state: str = ""  # the scheduler's word, such as PENDING; empty where it has none
    reason: str = ""  # the scheduler's word for why it waits or ended
    node: str = ""
    exit_code: int | None = None  # 128 + N for signal N
    time_used: float | None = None  # seconds, at `as_of`
    time_left: float | None = None  # seconds until its limit, at `as_of`; None with no limit, or once it has ended
    as_of: float | None = None  # when the scheduler said so, on this computer's clock
    output: str = ""  # the paths of its logs on the host
    error_output: str = ""
    work_dir: str = ""
    raw_id: str = ""  # an array's task has a plain number too
    restarts: int = 0
    started: float | None = None  # on the host's clock
    ended: float | None = None
    commands: tuple[str, ...] = ()  # of its steps

    # Added by the thread that parses:
    logs: tuple[Log, ...] = ()  # those that are on this disk
    verdict: Verdict | None = None  # the scheduler's word or else its log's, as a run's state
    runs: tuple[str, ...] = ()  # the locations of the runs that it is tied to
    tie: str = ""  # the evidence for that, or why there is none

    @property
    def array(self) -> str:
        """The id of its array; empty if it is in none."""
        array, _, task = self.id.partition("_")
        return array if array.isdigit() and task[:1].isdigit() else ""

    @property
    def has_ended(self) -> bool:
        """By the scheduler's word."""
        return self.state in _JOB_ENDINGS

    @property
    def is_queued(self) -> bool:
        """Whether it waits or runs, by the scheduler's word."""
        return self.state not in ("", LEFT_THE_QUEUE) and not self.has_ended


@dataclass(frozen=True, eq=False)
class Run:
    """All that is known of one run at one moment."""

    id: RunId
    name: str
    format: str  # empty for a location that has given no run yet
    state: State = State.RUNNING
    evidence: str = ""
    detail: str = ""  # as in `Verdict`
    is_certain: bool = True
    job: Job | None = None  # the scheduler's, where one is tied to it
    faults: tuple[Problem, ...] = ()
    gone: bool = False  # from its location; this is what was last seen
    attempts: int = 0  # earlier ones, kept in the cache
    former_locations: tuple[str, ...] = ()  # before it was renamed, oldest first

    series: Mapping[str, Series] = field(default_factory=dict)
    meaning: Callable[[str], Meaning] = guess_meaning  # of a metric, by its name
    breakdowns: tuple[Breakdown, ...] = ()
    objective: str | None = None  # the metric to rank by, where the format has one
    step_name: str = "step"
    last_step: float | None = None  # where the job means to stop
    save_interval: float = 0.0  # seconds that its writer may hold data back
    written: float | None = None  # its newest write, where it shares its files with other runs

    params: Mapping[str, Any] = field(default_factory=dict)
    incidental: frozenset[str] = frozenset()  # parameters that are no settings: counters, own paths, ids
    scheduled: frozenset[str] = frozenset()  # settings that may move with the step
    sweep_axes: tuple[str, str] | None = None  # the parameters to put on x, and to draw a line for each value of
    scaling: ScalingPoint | None = None
    summary: Mapping[str, Any] = field(default_factory=dict)  # resolution, particles, pixel_size, box, symmetry
    project: RunId | None = None
    inputs: tuple[RunId, ...] = ()  # the runs that it was made from

    volumes: tuple[Volume, ...] = ()  # the main map's versions first, each name's in order of step
    images: tuple[Image, ...] = ()
    profiles: tuple[Profile, ...] = ()
    poses: Artifact[tuple[Profile, ...]] | None = None  # directions, in_plane and shifts, from a particle file
    tables: Mapping[str, Table] = field(default_factory=dict)
    logs: tuple[Log, ...] = ()

    def __post_init__(self) -> None:
        for name in ("series", "params", "summary", "tables"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    @cached_property
    def location(self) -> str:
        return str(self.id)

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(map(str, self.faults))

    @cached_property
    def start(self) -> float | None:
        """The earliest time stamp: zero on the run's one clock."""
        stamps = (s.time[0] for s in self.series.values() if s.time is not None and len(s))
        return min((float(stamp) for stamp in stamps if np.isfinite(stamp)), default=None)

    @cached_property
    def step(self) -> float | None:
        steps = (float(s.step[-1]) for s in self.series.values() if len(s))
        return max(filter(math.isfinite, steps), default=None)

    @cached_property
    def clock(self) -> Series | None:
        """The longest timed series, which tells the run's pace."""
        timed = [s for s in self.series.values() if s.time is not None]
        return max(timed, key=lambda s: (len(s), s.samples is not None), default=None)

    @cached_property
    def metrics(self) -> Mapping[str, tuple[Series, Array]]:
        """Every single curve by its exported name, with the series that gives its axes."""
        return {name: (s, values) for s in self.series.values() for name, values in s.parts()}

    @cached_property
    def first_nan(self) -> tuple[str, float] | None:
        """The metric that first turned NaN and stayed so, and the step at which it did."""
        found = []
        for name, series in self.series.items():
            # Only the last point is looked at, unless it is NaN.
            if not len(series) or not (columns := np.isnan(series.values[-1:]).ravel()).any():
                continue
            is_loss = self.meaning(name).role == SeriesRole.LOSS
            for column in series.values.reshape(len(series), -1).T[columns]:
                numbers = np.flatnonzero(~np.isnan(column))
                first = numbers[-1] + 1 if len(numbers) else 0
                # Unless it is a loss, one that was NaN from its start is undefined, not diverged,
                # and one that has come back from as long a spell may do so again.
                if is_loss or (first and len(column) - first >= np.diff(numbers).max(initial=0)):
                    found.append((float(series.step[first]), not is_loss, name))
        if not found:
            return None
        step, _, name = min(found)
        return name, step

    def located(self, problem: Problem) -> str:
        """One of its faults, with where the file is."""
        is_the_file = problem.file and self.location.endswith(f"/{problem.file}")
        return f"{self.location}: {problem.message if is_the_file else problem}"

    def volume(self, name: str) -> Volume | None:
        """The newest version of a map."""
        return next((volume for volume in reversed(self.volumes) if volume.name == name), None)
