"""Derives a run's state from its job and the job's log."""

import re

from expmonitor.model.states import JOB_ENDINGS, Job, Phase, State, Verdict

# PBS and LSF write into the log why they stopped a job, while their replies may give only an exit code.
_STATED_REASON = re.compile(r"PBS: job killed: |\bTERM_[A-Z_]+: ")
# LSF's reasons for stopping a job. Each is matched by its name, and by its description in case bjobs prints only that.
_LSF_REASONS = {
    Phase.OUT_OF_MEMORY: r"TERM_(MEMLIMIT|SWAP)|(memory|swap) usage limit",
    Phase.TIME_LIMIT: r"TERM_(RUNLIMIT|CPULIMIT|DEADLINE|WINDOW)|(run time|CPU usage) limit|deadline",
    Phase.REQUEUED: r"TERM_REQUEUE|requeued",
    Phase.PREEMPTED: r"TERM_PREEMPT|preempt",
    Phase.CANCELLED: r"TERM_(FORCE_|BUCKET_|MC_)?(OWNER|ADMIN|KILL|RECALL|ORPHAN)|by (owner|root)",
    Phase.NODE_FAILED: r"TERM_(ZOMBIE|RMS|RC|REMOVE_HUNG_JOB)\b|LSF is not available",
}


def lsf_ending(reason: str) -> Phase:
    """Return the phase of an LSF job that exited for this reason, which may be empty."""
    return next((phase for phase, pattern in _LSF_REASONS.items() if re.search(pattern, reason)), Phase.FAILED)


def job_verdict(job: Job, log_ending: Verdict | None, has_log: bool = False) -> Verdict | None:
    """Return the run state that a job implies. The scheduler says how it ended, and its log adds why."""
    if job.phase is None:
        return log_ending
    name, doing = f"Job {job.id}", str(job.phase)
    ending = log_ending if log_ending and log_ending.state.ended else None
    if job.phase == Phase.UNKNOWN:
        return ending or Verdict(State.QUIET, f"{name} has left the queue, and there is no record of how it ended.")
    if job.has_ended:
        return _ended(job, job.phase, ending)
    if job.phase in (Phase.RUNNING, Phase.COMPLETING):
        return Verdict(State.RUNNING, f"{name} is {doing}{f' on {job.node}' if job.node else ''}.")
    if has_log and not (job.started or job.restarts):
        return log_ending or Verdict(State.RUNNING, f"{name} has begun since the scheduler last answered.")
    why = f" ({job.reason})" if job.reason else ""
    if job.phase == Phase.REQUEUED or (job.restarts and job.phase == Phase.PENDING):
        return Verdict(State.WAITING, f"{name} was requeued, and waits{why}.", "requeued")
    return Verdict(State.WAITING, f"{name} is {doing}{why}.", doing)


def _ended(job: Job, phase: Phase, ending: Verdict | None) -> Verdict:
    state, detail, words = JOB_ENDINGS[phase]
    code = f" with exit code {job.exit_code}" if job.exit_code and phase == Phase.FAILED else ""
    evidence = f"Job {job.id} {words}{code}."
    if ending is None or ending.state == State.FINISHED:
        return Verdict(state, evidence, detail)
    if state == State.FINISHED:  # a batch script can continue after its program fails, and exit with 0
        if ending.state != State.FAILED:
            return Verdict(state, evidence)
        return ending._replace(evidence=f"{ending.evidence.rstrip('.')}. The script of job {job.id} exited with 0.")
    if phase in (Phase.FAILED, Phase.CANCELLED) and ending.detail and _STATED_REASON.search(ending.evidence):
        return ending
    if state == State.FAILED:
        detail = detail or (ending.detail if ending.state == State.FAILED else "")
    return Verdict(state, f"{evidence} {ending.evidence}", detail)
