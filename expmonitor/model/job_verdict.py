"""Derives a run's state from its job and the job's log."""

import re

from expmonitor.model.states import JOB_ENDINGS, Job, Phase, State, Verdict

# PBS and LSF write into the log why they stopped a job, while their replies may give only an exit code.
_STATED_REASON = re.compile(r"PBS: job killed: |\bTERM_[A-Z_]+: ")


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
