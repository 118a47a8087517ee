"""A run's state, its logs, and the scheduler's job behind it."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

from expmonitor.model.location import RunId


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


AlertKind = Literal["nan", "diverged", "stalled", "walltime"]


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


LEFT_THE_QUEUE = "UNKNOWN"  # the state of a job whose end nobody recorded


_JOB_ENDINGS = frozenset(
    {"COMPLETED", "FAILED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"}
    | {"TIMEOUT", "DEADLINE", "CANCELLED", "PREEMPTED", "REVOKED"}
)


@dataclass(frozen=True)
class Job:
    """A scheduler's job, or one task of an array. If `as_of` is None, it is known only from its log."""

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
    commands: tuple[str, ...] = ()  # the command lines of its steps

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
        return self.state in _JOB_ENDINGS

    @property
    def is_queued(self) -> bool:
        """Return whether the scheduler says that the job is waiting or running."""
        return self.state not in ("", LEFT_THE_QUEUE) and not self.has_ended
