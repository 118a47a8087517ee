"""A run's state, its logs, and the scheduler's job behind it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

from expmonitor.model.location import Location, RunId, covers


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


AlertKind = Literal["nan", "diverged", "stalled", "walltime", "dropped", "rejects", "idle"]


class Alert(NamedTuple):
    """A kind of trouble that a run is in, whatever its state."""

    kind: AlertKind
    text: str  # the cause, as a sentence
    step: float | None = None  # where the trouble began


@dataclass(frozen=True)
class Log:
    """A job's log file, or the part of it that is cached."""

    name: str
    path: Path
    size: int
    skipped: int = 0  # leading bytes that were left on the host
    source: RunId | None = None  # the run that owns the file, if not the one that shows it


class Phase(StrEnum):
    """A job's state in terms that all schedulers share. The values are shown to users and stored in the cache."""

    PENDING = "pending"  # also if it is held; the job's reason says so
    STARTING = "starting"
    RUNNING = "running"
    COMPLETING = "completing"
    SUSPENDED = "suspended"
    REQUEUED = "requeued"
    WAITING = "waiting"  # any other state in the queue, such as one that a newer scheduler has added
    UNKNOWN = "unknown"  # it left the queue, and nothing recorded its end
    COMPLETED = "completed"
    FAILED = "failed"
    OUT_OF_MEMORY = "out of memory"
    NODE_FAILED = "node failed"
    BOOT_FAILED = "boot failed"
    TIME_LIMIT = "time limit"
    DEADLINE = "deadline"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"


# For each way in which a job can end: its run's state, the detail of that state, and the words for the evidence.
JOB_ENDINGS = {
    Phase.COMPLETED: (State.FINISHED, "", "completed"),
    Phase.FAILED: (State.FAILED, "", "failed"),
    Phase.OUT_OF_MEMORY: (State.FAILED, "out of memory", "ran out of memory"),
    Phase.NODE_FAILED: (State.FAILED, "node failure", "ended when its node failed"),
    Phase.BOOT_FAILED: (State.FAILED, "node failure", "could not start on its node"),
    Phase.TIME_LIMIT: (State.ABORTED, "time limit", "reached its time limit"),
    Phase.DEADLINE: (State.ABORTED, "time limit", "reached its deadline"),
    Phase.CANCELLED: (State.ABORTED, "cancelled", "was cancelled"),
    Phase.PREEMPTED: (State.ABORTED, "preempted", "was preempted"),
}
LEFT_THE_QUEUE = "UNKNOWN"  # the `state` of a job in Phase.UNKNOWN, for which its scheduler has no word


@dataclass(frozen=True)
class Job:
    """A scheduler's job, or one task of an array. If `as_of` is None, it is known only from its log."""

    id: str  # "7", or "7_3" for a task of the array 7, on every scheduler and without a server's name
    name: str = ""
    state: str = ""  # the scheduler's word, such as PENDING or qw; empty where it has none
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
    commands: tuple[str, ...] = ()  # the command lines of its steps
    scheduler: str = ""  # "slurm", "pbs", "lsf" or "gridengine"
    phase: Phase | None = None  # what `state` means; code that decides anything uses this
    explanation: str = ""  # `reason` in plain words, where it is a code
    usage: Mapping[str, float] = field(default_factory=dict, hash=False)  # under the keys in docs/jobs.md

    # Added by the thread that parses:
    logs: tuple[Log, ...] = ()  # those that are on this disk
    verdict: Verdict | None = None  # the scheduler's word or else its log's, as a run's state
    runs: tuple[str, ...] = ()  # the locations of the runs that it is linked to
    tie: str = ""  # the evidence for that link, or why there is no link

    @property
    def array(self) -> str:
        """Return the id of the job's array, or "" if it is in none."""
        array, _, task = self.id.partition("_")
        return array if array.isdigit() and task[:1].isdigit() else ""

    @property
    def has_ended(self) -> bool:
        """Return whether the scheduler says that the job has ended."""
        return self.phase in JOB_ENDINGS

    def location_among(self, locations: Iterable[Location]) -> Location | None:
        """Return the first of these locations that holds the job's log or its working folder."""
        # A location may be relative to the home folder, which is not known here.
        paths = [path.split("/", skip)[-1] for path in (self.output, self.work_dir) if path for skip in range(6)]
        return next((each for each in locations if any(covers(each, path) for path in paths)), None)

    @property
    def failed_without_run(self) -> bool:
        """Return whether the job has no run and has failed, according to the scheduler or to its log."""
        return not (self.runs or self.is_queued) and self.verdict is not None and self.verdict.state == State.FAILED

    @property
    def is_queued(self) -> bool:
        """Return whether the scheduler says that the job is waiting or running."""
        return self.phase not in (None, Phase.UNKNOWN) and not self.has_ended
