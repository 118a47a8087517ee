"""A run's state, with its evidence, where its own files do not declare one."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from expmonitor.analysis.progress import rhythm
from expmonitor.files import duration_text
from expmonitor.model import Run, State

QUIET_FACTOR = 4
QUIET_AT_LEAST = 60.0
QUIET_WITHOUT_RHYTHM = 1800.0
SKEW_MARGIN = 300.0  # allowed for another machine's clock, until we have seen a change ourselves
_WATCHING = 300.0  # a longer wait between polls means that we were away
_TAIL = 32 * 1024
_ENDINGS = (
    (r"oom[-_]kill event|Exceeded job memory limit|srun: error: .*Out Of Memory", State.FAILED),
    (r"\*\*\* (JOB|STEP) .*CANCELLED AT .*DUE TO NODE FAILURE", State.FAILED),
    (r"\*\*\* (JOB|STEP) .*CANCELLED AT .*", State.ABORTED),
)
_PROGRESS = re.compile(r"(?i)^(?!.*(slurm|srun|error|job|wandb)).*\b(iteration|iter|epoch|step|loss|e)\b\W{1,3}\d")
_RANK = re.compile(r"^\[rank\d+\]: ?|\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Activity:
    """When the run last changed, on this computer's clock."""

    changed: float | None = None
    witnessed: bool = False  # between two of our own polls, so the host's clock had no say
    gaps: tuple[float, ...] = ()  # between the last changes that we watched
    unbroken: bool = False  # we have been polling ever since `changed`

    def after(self, newest: float | None, checked: float | None, now: float) -> Activity:
        """`newest` is the latest mtime among the files that differ from the poll at `checked`."""
        watching = checked is not None and now - checked < _WATCHING
        if newest is None:
            return self if watching or not self.unbroken else replace(self, unbroken=False)
        if self.changed is None or checked is None:
            return Activity(min(newest, now))
        changed = min(max(newest, checked), now)
        gaps = (*self.gaps[-19:], changed - self.changed) if self.unbroken and watching else self.gaps
        return Activity(changed, watching, gaps, watching)


def by_age(run: Run, activity: Activity, checked: float) -> tuple[State, str]:
    """As of the last poll: a dead link says nothing of the job."""
    if not (run.series or run.volumes):
        return State.WAITING, "It has written no data yet."
    changed = run.written or activity.changed or checked
    watched = max(activity.gaps) if len(activity.gaps) >= 3 and not run.written else 0
    seen = max(rhythm(run) or 0, watched)
    pace = max(seen, run.save_interval)
    patience = max(QUIET_AT_LEAST, QUIET_FACTOR * pace) if pace else QUIET_WITHOUT_RHYTHM
    usual = f"; it writes about every {duration_text(seen)}" if seen >= 1 else ""
    if checked - changed > patience + (0 if activity.witnessed and not run.written else SKEW_MARGIN):
        return State.QUIET, f"Nothing new for {duration_text(checked - changed)}{usual}."
    return State.RUNNING, "It has written lately, and shows no sign of an end."


def log_ending(path: Path) -> tuple[State, str] | None:
    """The line that shows how the job died, if it got no further afterwards."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL))
        text = file.read(_TAIL).decode(errors="replace")
    lines = [_RANK.sub("", line[:1000]) for line in text.splitlines() if line.strip()][-300:]
    # A dying job may print a step or two after Slurm's signal, but not after its own traceback.
    for pattern, state in _ENDINGS:
        index = next((i for i in reversed(range(len(lines))) if re.search(pattern, lines[i])), None)
        if index is not None and sum(bool(_PROGRESS.search(line)) for line in lines[index + 1 :]) <= 1:
            return state, lines[index].strip()
    starts = [index for index, line in enumerate(lines) if "Traceback (most recent call last)" in line]
    if not starts or (starts[-1] and lines[starts[-1] - 1].startswith(("Exception ignored", "Exception in thread"))):
        return None
    after = [line for line in lines[starts[-1] + 1 :] if not line[0].isspace()]
    if not after or len(after) > 40 or any(map(_PROGRESS.search, after[1:])):
        return None
    return State.ABORTED if after[0].startswith("KeyboardInterrupt") else State.FAILED, after[0].strip()
