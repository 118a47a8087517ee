"""The reasons that LSF gives for stopping a job, both in its replies and in the job's log."""

import re

from expmonitor.model.states import State

# Each reason is matched by its name, and by its description, which is all that bjobs prints in some versions.
_REASONS = (
    (r"TERM_(MEMLIMIT|SWAP)|(memory|swap) usage limit", State.FAILED, "out of memory"),
    (r"TERM_(RUNLIMIT|CPULIMIT|DEADLINE|WINDOW)|(run time|CPU usage) limit|deadline", State.ABORTED, "time limit"),
    (r"TERM_REQUEUE|requeued", State.WAITING, "requeued"),
    (r"TERM_PREEMPT|preempt", State.ABORTED, "preempted"),
    (r"TERM_(FORCE_|BUCKET_|MC_)?(OWNER|ADMIN|KILL|RECALL|ORPHAN)|by (owner|root)", State.ABORTED, "cancelled"),
    (r"TERM_(ZOMBIE|RMS|RC|REMOVE_HUNG_JOB)\b|LSF is not available", State.FAILED, "node failure"),
)


def lsf_ending(reason: str) -> tuple[State, str]:
    """Return the state and its finer word for a job that exited for this reason, which may be empty."""
    return next(((state, word) for pattern, state, word in _REASONS if re.search(pattern, reason)), (State.FAILED, ""))
