"""Decides a run's state and its evidence, by trying each kind of evidence in order of reliability."""

import time
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from expmonitor.analysis.curves.progress import PAUSE_FACTOR, rhythm
from expmonitor.model.errors import Problem, ProblemKind
from expmonitor.model.files import counted, duration_text
from expmonitor.model.location import RunId
from expmonitor.model.run import Run
from expmonitor.model.states import Log, State, Verdict
from expmonitor.readers.companions.job_logs import SHUTDOWN_SECONDS
from expmonitor.sync.snapshot import SourceSnapshot

QUIET_FACTOR = 4  # times the usual gap between writes, so that one late write does not make a run quiet
QUIET_AT_LEAST = 60.0  # seconds; a run that writes very often may still pause this long
QUIET_WITHOUT_INTERVAL = 1800.0  # seconds allowed for a run whose usual gap is unknown
BUFFER_FACTOR = 1.5  # times the longest that a writer may buffer data, if the run's write interval is known
FRESH_FACTOR = 2  # A write within this many usual gaps confirms that a run is running.
FRESH_AT_LEAST = 60.0
FRESH_AT_MOST = 300.0  # however rarely a run writes, it may have died after this long
SKEW_MARGIN = 300.0  # allowed for another machine's clock, until we have seen a change ourselves
_PACE_WRITES = 50  # the recent writes from which the pace of a run without time stamps is measured


def last_write(source: SourceSnapshot) -> float | None:
    """Return the newest modification time of a source's files, on its host's clock."""
    return max((entry.mtime for entry in source.files.entries.values()), default=None)


class Observed(NamedTuple):
    """The evidence from which a run's state is decided."""

    run: Run  # as its reader gave it
    source: SourceSnapshot
    log_ending: Verdict | None
    of_job: Verdict | None = None  # from the scheduler, if it has current information on this run
    planned_end: Verdict | None = None  # if it has logged its last planned step or epoch
    logs: tuple[Log, ...] = ()  # its own and its job's
    faults: tuple[Problem, ...] = ()
    job_shared_until: float = 0.0  # when its job last wrote, if that job has other runs too


class EndingWatch:
    """Notices a run that goes on logging new steps after an ending has appeared in its log."""

    def __init__(self) -> None:
        self._first_seen: dict[RunId, tuple[Verdict, float, float]] = {}  # with the run's step and last write

    def is_outlived(self, ending: Verdict | None, run: Run, source: SourceSnapshot) -> bool:
        """Record the run's progress, and return whether it reached a new step well after the ending was first seen."""
        if ending is None or run.step is None:
            self._first_seen.pop(run.id, None)
            return False
        written = run.written or source.activity.changed or 0
        seen, step, since = self._first_seen.get(run.id, (None, 0.0, 0.0))
        # A job that is stopping may still flush its last steps.
        if seen != ending or written <= since + SHUTDOWN_SECONDS:
            self._first_seen[run.id] = ending, run.step, since if seen == ending else written
            return False
        return run.step > step


class PaceWatch:
    """Measures the pace of runs whose metrics have no time stamps, from the times at which their files gain steps."""

    def __init__(self) -> None:
        self._writes: dict[RunId, deque[tuple[float, float]]] = {}  # the step and the files' modification time

    def seconds_per_step(self, run: Run, state: State, source: SourceSnapshot) -> float | None:
        """Record the run's progress, and return its recent pace without pauses, or None if it is not known yet."""
        if state.ended or run.step is None or run.clock is not None:
            self._writes.pop(run.id, None)
            return None
        writes = self._writes.setdefault(run.id, deque(maxlen=_PACE_WRITES))
        if writes and run.step < writes[-1][0]:  # The run has started again.
            writes.clear()
        if not writes or run.step > writes[-1][0]:
            writes.append((run.step, last_write(source) or 0))
        gains = [(new[0] - old[0], new[1] - old[1]) for old, new in pairwise(writes) if new[1] > old[1]]
        if not gains:
            return None
        slowest = PAUSE_FACTOR * median_low(seconds / steps for steps, seconds in gains)
        steady = [(steps, seconds) for steps, seconds in gains if seconds / steps <= slowest]
        return sum(seconds for _, seconds in steady) / sum(steps for steps, _ in steady)


def _from_own_files(observed: Observed) -> Verdict | None:
    run = observed.run
    if run.state == State.RUNNING or not run.is_certain:
        return None
    return _failure_despite_tracker(observed) or Verdict(run.state, run.evidence, run.detail)


def _failure_despite_tracker(observed: Observed) -> Verdict | None:
    """Return the job's failure for a run that its tracker closed as finished, as trackers do when Python exits."""
    run = observed.run
    written = run.written or observed.source.activity.changed or 0
    if run.state != State.FINISHED or not run.tracker_id or written < observed.job_shared_until - SHUTDOWN_SECONDS:
        return None  # In the last case, the job went on to another run.
    verdict = observed.of_job or observed.log_ending
    return verdict if verdict and (verdict.state == State.FAILED or verdict.detail == "interrupted") else None


def _from_scheduler(observed: Observed) -> Verdict | None:
    job = observed.of_job
    # The scheduler reports quiet when it has no record of how the job ended.
    return (_from_likely_end(observed) or job) if job and job.state == State.QUIET else job


def _from_likely_end(observed: Observed) -> Verdict | None:
    """Return an ending that the run's files suggest but do not prove."""
    run = observed.run
    if run.state.ended:
        return Verdict(run.state, run.evidence)
    return observed.planned_end


def _from_absence(observed: Observed) -> Verdict | None:
    """Return quiet for a deleted run or an earlier attempt, since neither will write again."""
    if observed.source.gone or observed.source.id.attempt is not None:
        return Verdict(State.QUIET, "It showed no sign of an end.")
    return None


def _from_age(observed: Observed) -> Verdict:
    """Judge a run by the age of its last write at the last poll, so that a lost connection does not change it."""
    run, activity, checked = observed.run, observed.source.activity, observed.source.checked or time.time()
    written = run.written or activity.changed
    age = 0 if written is None else checked - written
    if not _has_begun(run):
        unread = _unread_remark(observed)
        if age > QUIET_WITHOUT_INTERVAL:
            seen_so_far = "Its log shows no end" if run.logs or observed.logs else "It has no data"
            return Verdict(State.QUIET, f"{seen_so_far}, and nothing new for {duration_text(age)}. {unread}".strip())
        return Verdict(State.WAITING, unread or "It has written no data yet.")
    gaps = () if run.written else activity.gaps
    stamped = rhythm(run) or 0  # the longest usual wait between writes, by its time stamps
    watched = max(gaps) if len(gaps) >= 3 else 0  # and by our own polls
    seen = max(stamped, watched)
    by_hosts_clock = bool(run.written) or not activity.witnessed
    usual = f"; it writes about every {duration_text(seen)}" if seen >= 1 else ""
    if age > _silence_allowed(run, stamped, watched) + (SKEW_MARGIN if by_hosts_clock else 0):
        return Verdict(State.QUIET, f"Nothing new for {duration_text(age)}{usual}.")
    # The margins for clock skew and buffering delay "quiet", but do not show that the run is alive.
    if age > min(max(FRESH_AT_LEAST, FRESH_FACTOR * max([seen, *gaps])), FRESH_AT_MOST):
        return Verdict(State.RUNNING, f"It last wrote {duration_text(age)} ago{usual}.", is_certain=False)
    if by_hosts_clock and (last_write(observed.source) or 0) > checked + FRESH_AT_LEAST:
        return Verdict(State.RUNNING, "Its files are dated in the future, so their age is unknown.", is_certain=False)
    return Verdict(State.RUNNING, "It has written lately, and shows no sign of an end.")


def _unread_remark(observed: Observed) -> str:
    """Return a sentence that names the files in which no data was recognised, or an empty string if there are none."""
    damaged = (fault.file for fault in observed.faults if fault.kind != ProblemKind.BEING_WRITTEN)
    names = list(dict.fromkeys(filter(None, [*damaged, *(log.name for log in observed.logs if log.size)])))
    return f"No data could be read from {_first_few(names)}." if names else ""


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (", …" if len(names) > 3 else "")


def _has_begun(run: Run) -> bool:
    has_results = run.series or run.volumes or run.media or run.micrographs or run.tomography
    return bool(has_results or run.doing or (run.logs and not run.iterates))


def _silence_allowed(run: Run, stamped: float, watched: float) -> float:
    """Return how long a live run may write nothing, given the gaps in its time stamps and those seen by polling."""
    if not (seen := max(stamped, watched)):
        return max(QUIET_AT_LEAST, QUIET_FACTOR * run.save_interval) if run.save_interval else QUIET_WITHOUT_INTERVAL
    # Time stamps tell when points were made, not when they reach the file, and a chatty log tells nothing of the
    # data. Only watching the data arrive shows that none is held back.
    saw_data_arrive = watched and (0 < stamped <= FRESH_FACTOR * watched or not run.logs)
    buffered = 0 if saw_data_arrive else BUFFER_FACTOR * run.save_interval
    return max(QUIET_AT_LEAST, QUIET_FACTOR * seen, buffered)


def state_of(observed: Observed) -> Verdict:
    """Return the run's state, with remarks on NaN values and cached files added to its evidence."""
    stated = _from_own_files(observed) or _from_scheduler(observed) or observed.log_ending
    verdict = stated or _from_likely_end(observed) or _from_absence(observed) or _from_age(observed)
    evidence = verdict.evidence
    # A reader that is not sure that its run is still running says why.
    doubt = observed.run.evidence if observed.run.state == State.RUNNING and not observed.run.is_certain else ""
    for remark in filter(None, (doubt, nan_remark(observed.run), _cache_remark(observed.source))):
        evidence = f"{evidence} {remark}" if evidence.endswith(".") else f"{evidence}. {remark}"
    return verdict._replace(evidence=evidence)


def nan_remark(run: Run) -> str:
    """Return a sentence on the metric that has turned NaN, or an empty string if none has."""
    if run.first_nan is None:
        return ""
    name, step = run.first_nan
    return f"Its {name} has been NaN since {run.step_name} {step:.0f}."


def _cache_remark(source: SourceSnapshot) -> str:
    """Return a sentence on how the cached run differs from what is on the host, or an empty string."""
    if source.id.attempt is not None:
        return "This is an earlier attempt, kept in the cache."
    if source.gone:
        return "It is gone: its files are no longer there, and this is what was last seen."
    if purged := source.files.purged:
        return f"The host has purged {counted(len(purged), 'file')} ({_first_few(purged)}), shown from the cache."
    return ""
