"""Formats a job's state, reason and times for the window."""

import re
import time
from collections import Counter
from collections.abc import Sequence

from expmonitor.gui.widgets.theme import theme
from expmonitor.model.states import Job, Phase, State

_NO_ENDING = "no ending"


def is_running(job: Job) -> bool:
    return job.phase == Phase.RUNNING


def has_ended(job: Job) -> bool:
    """Return whether the scheduler or the job's log shows that it has ended."""
    return job.verdict is not None and job.verdict.state.ended


def state_word(job: Job) -> str:
    """Return the scheduler's word for the job's state, or else what its log shows."""
    if job.phase:
        return job.state.lower().replace("_", " ") if job.phase == Phase.WAITING else str(job.phase)
    # A log that just stops does not show that its job still runs.
    if job.verdict is None or job.verdict.state == State.RUNNING:
        return _NO_ENDING
    return job.verdict.detail or str(job.verdict.state)


def state_text(job: Job, is_current: bool) -> str:
    """Return the job's state, in the past tense unless the scheduler's answer `is_current`."""
    return state_word(job) if is_current or has_ended(job) or not job.state else f"was {state_word(job)}"


def state_colour(job: Job, is_current: bool) -> str:
    """Return the colour of the job's state in the current theme."""
    if job.verdict and has_ended(job):
        return theme().of_state(job.verdict.state)
    return theme().running if is_current and is_running(job) else theme().muted


def _cause(job: Job, evidence: str) -> str:
    """Return the evidence without the log's name, Slurm's preamble and what other columns show."""
    evidence = re.sub(rf"^Job {re.escape(job.id)} (?:failed(?: with exit code \d+)?|was cancelled)\. ", "", evidence)
    for log in job.logs:
        evidence = evidence.removeprefix(f"{log.name}: ")
    return re.sub(r"^slurmstepd\S*: error: \*\*\* (?:JOB|STEP) \S+ ON \S+ (.*?) \*\*\*", r"\1", evidence)


def reason_text(job: Job) -> str:
    """Return why the job is waiting, or how it ended."""
    reason = "" if job.reason == "None" else job.reason
    if job.phase != Phase.PENDING:
        if job.verdict and (has_ended(job) or not job.state):
            return _cause(job, job.verdict.evidence)
        return reason if job.state else "Its log shows no sign of an end."
    plain = job.explanation
    text = f"{plain} ({reason})" if plain else reason or "not yet considered by the scheduler"
    return f"requeued; {text}" if job.restarts and "requeue" not in plain else text


def _since_answer(job: Job, is_current: bool) -> float:
    return max(0.0, time.time() - job.as_of) if is_current and is_running(job) and job.as_of is not None else 0.0


def time_used(job: Job, is_current: bool) -> float | None:
    """Return the seconds used, counted on from the scheduler's answer if that `is_current`."""
    return None if job.time_used is None else job.time_used + _since_answer(job, is_current)


def time_left(job: Job, is_current: bool) -> float | None:
    """Return the seconds left, counted down from the scheduler's answer if that `is_current`."""
    return None if job.time_left is None else max(0.0, job.time_left - _since_answer(job, is_current))


def clock_text(seconds: float | None) -> str:
    """Return a duration such as 1:02:03, or days and hours if it is long."""
    if seconds is None:
        return ""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24} d {hours % 24} h" if hours >= 48 else f"{hours}:{minute:02}:{second:02}"


def array_text(tasks: Sequence[Job]) -> str:
    """Return an array's state counts, and the reason why its tasks are pending if they share one."""
    counts, first = Counter(map(state_word, tasks)), {"running": 0, "pending": 1}
    words = sorted(counts, key=lambda word: (first.get(word, 2), word))  # The order does not depend on the counts.
    text = ", ".join(f"{counts[word]:,} {'with ' if word == _NO_ENDING else ''}{word}" for word in words)
    waiting = {(job.reason, bool(job.restarts)): job for job in tasks if job.phase == Phase.PENDING}
    reasons = [reason_text(job) for job in waiting.values() if job.reason not in ("", "None")]
    return text + (f" · {reasons[0]}" if reasons and len(waiting) == 1 else "")
