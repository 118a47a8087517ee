"""What a run is, whatever wrote it. Everything here is frozen, so threads share it freely."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


class State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    QUIET = "quiet"
    FINISHED = "finished"
    FAILED = "failed"
    ABORTED = "aborted"

    @property
    def ended(self) -> bool:
        return self in (State.FINISHED, State.FAILED, State.ABORTED)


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


@dataclass(frozen=True)
class Volume:
    """One version of one of a run's maps, loaded on demand."""

    name: str  # shared by all versions: "model", "class001", "half1"
    file: str
    step: float | None
    version: tuple[object, ...] | None  # changes with the contents; None until the file is on this disk
    load: Callable[[], Density] = field(compare=False)
    voxel_size: float | None = None  # Å, as the run states it
    difference: bool = False  # signed about zero
    stack: bool = False  # 2-D images along z
    shares: tuple[float, ...] = ()  # of the particles: one for a class, one an image for a stack
    overwritten: bool = False  # the job replaces this file, so older versions exist only if we keep them


@dataclass(frozen=True, eq=False)
class Profile:
    """A curve or a cloud of points whose x is not the run's progress: an FSC, a set of directions."""

    topic: str
    label: str
    x: Array
    y: Array
    weight: Array | None = None
    step: float | None = None


@dataclass(frozen=True)
class Particles:
    """A large file of per-particle poses, read only on request."""

    file: str
    version: tuple[object, ...] | None
    load: Callable[[], tuple[Profile, ...]] = field(compare=False)


@dataclass(frozen=True)
class Log:
    name: str
    path: Path
    size: int
    skipped: int = 0  # leading bytes that were left on the host


@dataclass(frozen=True, eq=False)
class Run:
    location: str
    name: str
    format: str
    state: State = State.RUNNING
    evidence: str = ""
    series: Mapping[str, Series] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    incidental: frozenset[str] = frozenset()  # parameters that are no settings: counters, own paths, ids
    scheduled: frozenset[str] = frozenset()  # settings that may move with the step
    last_step: float | None = None  # where the job means to stop
    save_interval: float = 0.0  # seconds that its writer may hold data back
    written: float | None = None  # its newest write, where it shares its files with other runs
    volumes: tuple[Volume, ...] = ()  # the main map's versions first, each name's in order of step
    profiles: tuple[Profile, ...] = ()
    planes: Mapping[str, Array] = field(default_factory=dict)  # by spatial frequency, zero at the centre
    facts: Mapping[str, float] = field(default_factory=dict)  # constants that diagnostics draw
    particles: Particles | None = None
    tables: Mapping[str, tuple[Mapping[str, Any], ...]] = field(default_factory=dict)
    logs: tuple[Log, ...] = ()
    problems: tuple[str, ...] = ()
    raw: Mapping[str, Any] = field(default_factory=dict)  # the writer's own objects

    def __post_init__(self) -> None:
        for name in ("series", "params", "planes", "facts", "tables", "raw"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    @cached_property
    def start(self) -> float | None:
        """The earliest time stamp: zero on the run's one clock."""
        stamps = (s.time[0] for s in self.series.values() if s.time is not None and len(s))
        return min((float(stamp) for stamp in stamps if np.isfinite(stamp)), default=None)

    @cached_property
    def step(self) -> float | None:
        return max((float(s.step[-1]) for s in self.series.values() if len(s)), default=None)

    @cached_property
    def clock(self) -> Series | None:
        """The longest timed series, which tells the run's pace."""
        timed = [s for s in self.series.values() if s.time is not None]
        return max(timed, key=lambda s: (len(s), s.samples is not None), default=None)

    @cached_property
    def metrics(self) -> Mapping[str, tuple[Series, Array]]:
        """Every single curve by its exported name, with the series that gives its axes."""
        return {name: (s, values) for s in self.series.values() for name, values in s.parts()}

    def located(self, problem: str) -> str:
        """One of its problems, with where the file is."""
        file, _, cause = problem.partition(": ")
        return f"{self.location}: {cause if self.location.endswith(f'/{file}') else problem}"

    def volume(self, name: str) -> Volume | None:
        """The newest version of a map."""
        return next((volume for volume in reversed(self.volumes) if volume.name == name), None)
