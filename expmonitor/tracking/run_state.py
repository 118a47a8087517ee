"""A run's state, with its evidence, from the first source that has a word on it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from expmonitor.analysis.progress import rhythm
from expmonitor.files import counted, duration_text
from expmonitor.model import Run, State, Verdict
from expmonitor.tracking.snapshot import SourceSnapshot

QUIET_FACTOR = 4
QUIET_AT_LEAST = 60.0
QUIET_WITHOUT_RHYTHM = 1800.0
SKEW_MARGIN = 300.0  # allowed for another machine's clock, until we have seen a change ourselves


class Observed(NamedTuple):
    """What the sources of a state go by."""

    run: Run  # as its reader gave it
    source: SourceSnapshot
    log_ending: Verdict | None
    of_job: Verdict | None = None  # from the scheduler, if it has a current word on this run


def _own_files(observed: Observed) -> Verdict | None:
    run = observed.run
    return None if run.state == State.RUNNING else Verdict(run.state, run.evidence)


def _scheduler(observed: Observed) -> Verdict | None:
    return observed.of_job


def _log(observed: Observed) -> Verdict | None:
    return observed.log_ending


def _absence(observed: Observed) -> Verdict | None:
    if observed.source.gone or observed.source.id.attempt is not None:
        return Verdict(State.QUIET, "It showed no sign of an end.")
    return None


def _age(observed: Observed) -> Verdict:
    """As of the last poll: a dead link says nothing of the job."""
    run, activity, checked = observed.run, observed.source.activity, observed.source.checked or time.time()
    if not (run.series or run.volumes):
        return Verdict(State.WAITING, "It has written no data yet.")
    changed = run.written or activity.changed or checked
    watched = max(activity.gaps) if len(activity.gaps) >= 3 and not run.written else 0
    seen = max(rhythm(run) or 0, watched)
    pace = max(seen, run.save_interval)
    patience = max(QUIET_AT_LEAST, QUIET_FACTOR * pace) if pace else QUIET_WITHOUT_RHYTHM
    if run.written or not activity.witnessed:
        patience += SKEW_MARGIN
    if checked - changed > patience:
        usual = f"; it writes about every {duration_text(seen)}" if seen >= 1 else ""
        return Verdict(State.QUIET, f"Nothing new for {duration_text(checked - changed)}{usual}.")
    return Verdict(State.RUNNING, "It has written lately, and shows no sign of an end.")


STATE_SOURCES: tuple[Callable[[Observed], Verdict | None], ...] = (_own_files, _scheduler, _log, _absence, _age)


def state_of(observed: Observed) -> Verdict:
    verdict = next(verdict for source in STATE_SOURCES if (verdict := source(observed)))
    evidence = verdict.evidence
    if remark := _remark(observed.source):
        evidence = f"{evidence} {remark}" if evidence.endswith(".") else f"{evidence}. {remark}"
    return verdict._replace(evidence=evidence)


def _remark(source: SourceSnapshot) -> str:
    """How what is shown differs from what is at the location."""
    if source.id.attempt is not None:
        return "This is an earlier attempt, kept in the cache."
    if source.gone:
        return "It is gone: its files are no longer there, and this is what was last seen."
    if purged := source.files.purged:
        some = ", ".join(purged[:3]) + (", …" if len(purged) > 3 else "")
        return f"The host has purged {counted(len(purged), 'file')} ({some}), shown from the cache."
    return ""
