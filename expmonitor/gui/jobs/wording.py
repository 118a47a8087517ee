"""Formats a job's state, reason and times for the window."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from expmonitor.gui.widgets.theme import theme
from expmonitor.model.states import Job, Phase, State

_NO_ENDING = "no ending"


def is_running(job: Job) -> bool:
    return job.phase == Phase.RUNNING


def has_ended(job: Job) -> bool:
    return job.verdict is not None and job.verdict.state.ended


def state_word(job: Job) -> str:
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
    return None if job.time_used is None else job.time_used + _since_answer(job, is_current)


def time_left(job: Job, is_current: bool) -> float | None:
    return None if job.time_left is None else max(0.0, job.time_left - _since_answer(job, is_current))


def clock_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours // 24} d {hours % 24} h" if hours >= 48 else f"{hours}:{minute:02}:{second:02}"


def counts_text(tasks: Iterable[Job]) -> str:
    """Return the number of tasks in each state, in an order that does not depend on the counts."""
    counts, first = Counter(map(state_word, tasks)), {"running": 0, "pending": 1}
    words = sorted(counts, key=lambda word: (first.get(word, 2), word))
    phrases = {_NO_ENDING: f"with {_NO_ENDING}"}
    return ", ".join(f"{counts[word]:,} {phrases.get(word, word)}" for word in words)


def array_text(tasks: Sequence[Job]) -> str:
    """Return an array's state counts, and the reason why its tasks are pending if they share one."""
    waiting = {(job.reason, bool(job.restarts)): job for job in tasks if job.phase == Phase.PENDING}
    reasons = [reason_text(job) for job in waiting.values() if job.reason not in ("", "None")]
    return counts_text(tasks) + (f" · {reasons[0]}" if reasons and len(waiting) == 1 else "")
