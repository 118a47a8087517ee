"""The reasons that LSF gives for stopping a job, both in its replies and in the job's log."""

import re

from expmonitor.model.states import Phase

# Each reason is matched by its name, and by its description in case bjobs prints only that.
_REASONS = {
    Phase.OUT_OF_MEMORY: r"TERM_(MEMLIMIT|SWAP)|(memory|swap) usage limit",
    Phase.TIME_LIMIT: r"TERM_(RUNLIMIT|CPULIMIT|DEADLINE|WINDOW)|(run time|CPU usage) limit|deadline",
    Phase.REQUEUED: r"TERM_REQUEUE|requeued",
    Phase.PREEMPTED: r"TERM_PREEMPT|preempt",
    Phase.CANCELLED: r"TERM_(FORCE_|BUCKET_|MC_)?(OWNER|ADMIN|KILL|RECALL|ORPHAN)|by (owner|root)",
    Phase.NODE_FAILED: r"TERM_(ZOMBIE|RMS|RC|REMOVE_HUNG_JOB)\b|LSF is not available",
}


def lsf_ending(reason: str) -> Phase:
    """Return the phase of a job that exited for this reason, which may be empty."""
    return next((phase for phase, pattern in _REASONS.items() if re.search(pattern, reason)), Phase.FAILED)
