"""`Run`, the snapshot of one run that all charts, tables and scripts work from."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.cryoem import Classification, Latent, MicrographFiles, Micrographs
from expmonitor.model.data import Array, Artifact, Breakdown, Image, Media, ScalingPoint, Series, Table, Volume
from expmonitor.model.errors import Problem
from expmonitor.model.files import counted
from expmonitor.model.location import RunId
from expmonitor.model.meaning import Meaning, SeriesRole, guess_meaning, is_system_metric
from expmonitor.model.profile import Profile
from expmonitor.model.redaction import redact_value
from expmonitor.model.states import Alert, Job, Log, State
from expmonitor.model.tomography import Tomography


class Setting(NamedTuple):
    """An option that is in force, under the heading of its topic."""

    group: str
    name: str
    value: Any


class Part(NamedTuple):
    """One of the things that a run is assembled from: a logger's output, an earlier start, or a log."""

    location: str
    reason: str  # why it belongs to the run, as a sentence
    is_separable: bool = False  # The user can split it off as a run of its own.


class Question(NamedTuple):
    """A possible join for which the evidence is not enough, so that the user may decide."""

    text: str
    candidates: tuple[str, ...]  # the locations of the runs that this one may belong with


def origin_of(program: object = "", args: object = (), host: object = "", commit: object = "") -> dict[str, str]:
    """Return a value for `Run.origin` from untrusted fields, leaving out those that are empty or not text."""
    if isinstance(program, str) and program and isinstance(args, list):
        program = f"{program} {shlex.join(redact_value(list(map(str, args))))}"
    fields = {"command": program, "host": host, "commit": commit}
    return {key: text.strip() for key, text in fields.items() if isinstance(text, str) and text.strip()}


# `Run` inherits its fields from these groups, so that they are all read and replaced in the same way.


@dataclass(frozen=True, eq=False, repr=False)
class _Identity:
    """Which run this is."""

    id: RunId
    name: str
    format: str  # This is empty for a location that has given no run yet.


@dataclass(frozen=True, eq=False, repr=False)
class _Status:
    """How a run stands. These fields can change while its data stays the same."""

    state: State = State.RUNNING
    evidence: str = ""  # the reason for the state, as a sentence
    detail: str = ""  # a finer word for the state, such as "time limit"
    is_certain: bool = True
    alerts: tuple[Alert, ...] = ()  # those that hold now, at most one of each kind
    doing: str = ""  # how far a running job is within its current step
    job: Job | None = None  # the scheduler's job that is linked to the run
    logs: tuple[Log, ...] = ()
    faults: tuple[Problem, ...] = ()
    gone: bool = False  # The run has left its location, and this is what was last seen of it.
    attempts: int = 0  # how many earlier attempts the cache has kept
    former_locations: tuple[str, ...] = ()  # its locations before each rename, and then those of its parts
    parts: tuple[Part, ...] = ()  # everything in the run, its first part included
    questions: tuple[Question, ...] = ()
    retried_as: str = ""  # the location of the run that repeats this failed one, and takes its place in groups
    last_step: float | None = None  # the step at which the job plans to stop
    arrivals: Array | None = None  # the times of a live collection's micrographs, including those seen by polling
    watched_pace: float | None = None  # seconds per step as seen by polling, if its metrics have no time stamps


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Metrics:
    """A run's curves and results, and what they mean."""

    series: Mapping[str, Series] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # from another name in the run's files to a series' name
    derived: Mapping[str, str] = field(default_factory=dict)  # the expression of each series that the user defined
    meaning: Callable[[str], Meaning] = guess_meaning  # This gives a metric's role, title and unit by its name.
    meaningless: frozenset[str] = frozenset()  # series and parameters that the job writes, but that have no effect
    breakdowns: tuple[Breakdown, ...] = ()
    headlines: tuple[tuple[str, ...], ...] | None = None  # the metrics of each overview chart, if the format says
    objective: str | None = None  # the metric to rank by, if the format has one
    summary: Mapping[str, Any] = field(default_factory=dict)  # results, under the keys in docs/commands.md
    scaling: ScalingPoint | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Progress:
    """How a run counts its progress, and how often it writes."""

    step_name: str = "step"
    is_step_known: bool = True  # Otherwise all its values stand at step 0.
    pace_from: float | None = None  # Earlier steps belong to a slower or quicker phase.
    iterates: bool = True  # Otherwise the job may write nothing but its log until it ends.
    save_interval: float = 0.0  # seconds for which its writer may hold data back
    written: float | None = None  # the time of its newest write, if it shares its files with other runs


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Parameters:
    """What a run was started with."""

    params: Mapping[str, Any] = field(default_factory=dict)
    origin: Mapping[str, str] = field(default_factory=dict)  # the part of `Run.provenance` that its own files give
    params_note: str = ""  # where they come from, if not from the run's own files
    incidental: frozenset[str] = frozenset()  # parameters that are not settings: counters, its own paths, ids
    shared_params: frozenset[str] = frozenset()  # keys from a config of several runs, which never join two parts
    scheduled: frozenset[str] = frozenset()  # settings that may change with the step
    settings: tuple[Setting, ...] = ()  # the options in force, for display where `params` is repetitive
    tags: tuple[str, ...] = ()  # those that its tracker recorded
    tracker_id: str = ""  # its id in W&B, MLflow or another tracker, which a resumed run keeps
    sweep_axes: tuple[str, str] | None = None  # the parameter to put on x, and the one to draw a line for each value of


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _ProjectEntry:
    """A run's place in a project of jobs."""

    project: RunId | None = None
    kind: str = ""  # the type of job, in the project's own word
    alias: str = ""  # the name that the user gave the job in the project
    inputs: tuple[RunId, ...] = ()  # the runs that it was made from


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Artifacts:
    """A run's maps, pictures and tables."""

    volumes: tuple[Volume, ...] = ()  # the main map's versions first, and each map's in order of step
    images: tuple[Image, ...] = ()
    media: Mapping[str, Sequence[Media]] = field(default_factory=dict)  # by tag, each in order of step
    tables: Mapping[str, Table] = field(default_factory=dict)
    profiles: tuple[Profile, ...] = ()
    poses: Artifact[tuple[Profile, ...]] | None = None  # directions, in-plane angles and shifts of the particles
    classifications: tuple[Classification, ...] = ()  # in order of step
    latents: tuple[Latent, ...] = ()  # in order of step
    micrographs: Micrographs | None = None
    tomography: Tomography | None = None
    micrograph_files: Callable[[str], MicrographFiles | None] | None = None  # by the micrograph's name
    acquisition: Mapping[str, float] = field(default_factory=dict)  # voltage (kV), least_defocus, most_defocus (Å)


@dataclass(frozen=True, eq=False, repr=False)
class Run(_Artifacts, _ProjectEntry, _Parameters, _Progress, _Metrics, _Status, _Identity):
    """An immutable snapshot of all that is known of one run."""

    def __post_init__(self) -> None:
        for name in ("series", "params", "summary", "tables"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __repr__(self) -> str:
        counts = {"metric": len(self.series), "parameter": len(self.params), "map": len(self.volumes)}
        step = [] if self.step is None else [f"{self.step_name} {self.step:.10g}"]
        parts = [self.state, *step, *(counted(count, noun) for noun, count in counts.items() if count)]
        return f"<Run {self.location}: {', '.join(parts)}>"

    def with_status(self, **status: Any) -> Run:
        """Return a copy with these status fields replaced. Unlike `replace`, this keeps the cached properties."""
        if unknown := status.keys() - _Status.__annotations__.keys():
            raise TypeError(f"{sorted(unknown)} are not part of a run's status")
        copy = object.__new__(Run)
        copy.__dict__.update(self.__dict__, step=self.step, **status)  # Every poll compares the step.
        return copy

    @cached_property
    def location(self) -> str:
        """The text that names this run in a command or a workspace."""
        return str(self.id)

    @property
    def is_loading(self) -> bool:
        """Whether its files are still being downloaded, so that its state is not known yet."""
        return self.detail.startswith("loading")

    @property
    def problems(self) -> tuple[str, ...]:
        """The messages of its faults."""
        return tuple(map(str, self.faults))

    @property
    def provenance(self) -> dict[str, str]:
        """The `command`, `host` and `commit` that the run recorded. Its job supplies a missing command or host."""
        if not (job := self.job):
            return dict(self.origin)
        return {**origin_of(job.commands[0] if len(job.commands) == 1 else "", host=job.node), **self.origin}

    @cached_property
    def start(self) -> float | None:
        """The earliest time stamp, from which the run's elapsed time is counted."""
        stamps = (s.time[0] for s in self.series.values() if s.time is not None and len(s))
        return min((float(stamp) for stamp in stamps if np.isfinite(stamp)), default=None)

    @cached_property
    def _own_series(self) -> list[Series]:
        """The series that the job has logged, without system metrics and derived ones."""
        return [s for name, s in self.series.items() if not is_system_metric(name) and name not in self.derived]

    @cached_property
    def step(self) -> float | None:
        """The last step that the run has logged."""
        steps = (float(s.step[-1]) for s in self._own_series if len(s))
        if not self._own_series:
            steps = (logged[-1].step for logged in self.media.values() if logged)
        return max(filter(math.isfinite, steps), default=None) if self.is_step_known else None

    @cached_property
    def clock(self) -> Series | None:
        """The longest timed series, from which the run's pace is measured."""
        timed = [s for s in self._own_series if s.time is not None]
        return max(timed, key=lambda s: (len(s), s.samples is not None), default=None)

    @cached_property
    def metrics(self) -> Mapping[str, tuple[Series, Array]]:
        """Every single curve by its exported name, with the series that gives its axes."""
        curves = {name: (s, values) for s in self.series.values() for name, values in s.parts()}
        return curves | {
            alias: curves[name] for alias, name in self.aliases.items() if name in curves and alias not in curves
        }

    @cached_property
    def first_nan(self) -> tuple[str, float] | None:
        """The metric that first turned NaN and stayed so, and the step at which it did."""
        found = []
        for name, series in self.series.items():
            if name in self.derived:  # The job did not log it.
                continue
            # Only the last point is looked at, unless it is NaN.
            last = series.values[-1:].ravel()
            if not any(map(math.isnan, last.tolist())):
                continue
            is_loss = self.meaning(name).role == SeriesRole.LOSS
            for column in series.values.reshape(len(series), -1).T[np.isnan(last)]:
                numbers = np.flatnonzero(~np.isnan(column))
                first = numbers[-1] + 1 if len(numbers) else 0
                # Unless it is a loss, a metric that was NaN from its start is undefined rather than diverged,
                # and one that has recovered from as many NaNs before may do so again.
                if is_loss or (first and len(column) - first >= np.diff(numbers).max(initial=0)):
                    is_result = len(series) == 1 and series.step[0] == 0  # logged at the end, under no real step
                    found.append((is_result, float(series.step[first]), not is_loss, name))
        if not found:
            return None
        _, step, _, name = min(found)
        return name, step

    def located(self, problem: Problem) -> str:
        """Return the message of one of the run's faults, with the run's location."""
        is_the_file = problem.file and self.location.endswith(f"/{problem.file}")
        return f"{self.location}: {problem.message if is_the_file else problem}"

    def volume(self, name: str) -> Volume | None:
        """Return the newest version of the map of this name."""
        return next((volume for volume in reversed(self.volumes) if volume.name == name), None)
