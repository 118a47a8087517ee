"""Asks Slurm about the user's jobs. Every command is read-only, and docs/jobs.md lists them."""

import random
import secrets
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from expmonitor.model.states import Job, Phase
from expmonitor.remote.schedulers import slurm_replies as replies
from expmonitor.remote.schedulers.client import Client, valid_ids
from expmonitor.remote.ssh.shell import NoAnswer, Shell

MAX_DETAILS = 50  # calls of scontrol in one round; the rest wait for the next
_WHOLE_ARRAY = 4  # with this many new tasks, one call asks about their whole array
# A user's own defaults would hide jobs.
_DEFAULTS = [f"SQUEUE_{name}" for name in ("ACCOUNT", "LICENSES", "NAMES", "PARTITION", "QOS", "FORMAT", "FORMAT2")]


class Slurm(Client):
    """Runs Slurm's commands on a host, each query as one script over one channel."""

    title, program, records_steps = "Slurm", "squeue", True
    # SLURM_BITSTR_LEN=0 stops Slurm from abbreviating a long list of array tasks.
    setup = f"unset {' '.join(_DEFAULTS)}; export SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0"
    unconfigured = "Could not establish a configuration source|Unable to process configuration file"

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell)
        # Names and paths can hold any separator that is known beforehand.
        self._separator = f"~{secrets.token_hex(4)}~"

    def queue(self, known: Mapping[str, Job], now: float) -> list[Job]:
        """Return the jobs that wait, run or ended in the last few minutes, including those in hidden partitions."""
        fields = ",".join(f"{field}:{self._separator}" for field in replies.QUEUE_FIELDS)
        reply = self._run(f'$T squeue --all -u "$(id -un)" -t all -r -h -O {shlex.quote(fields)}')
        return replies.queued_jobs(reply, self._separator, now)

    def details(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs with the paths of their logs. A task has none until it starts."""
        new = sorted((job for job in jobs if job.raw_id), key=lambda job: job.phase == Phase.PENDING)
        if not new:
            return []
        tasks = Counter(job.array for job in new if job.array)
        keys = {job.id: job.array if tasks[job.array] >= _WHOLE_ARRAY else job.id for job in new}
        ids = list(dict.fromkeys(keys.values()))[:MAX_DETAILS]
        reply = self._run(f'for J in {" ".join(valid_ids(ids))}; do $T scontrol show job "$J"; done; :')
        paths = dict.fromkeys(keys, ("", "")) | replies.log_paths(reply)
        requests = replies.requests(reply)
        asked = (replace(job, usage=requests.get(job.raw_id, {})) for job in new if keys[job.id] in ids)
        return [replace(job, output=paths[job.id][0], error_output=paths[job.id][1]) for job in asked]

    def history(self, ids: Collection[str], known: Mapping[str, Job], now: float) -> list[Job] | None:
        """Return the jobs' accounting records with their steps' commands, or None if the site has no accounting."""
        # sacct finds a task that never started only by its array's id.
        unstarted = [job for key in ids if (job := known.get(key)) and job.array and not job.raw_id]
        asked = (set(ids) - {job.id for job in unstarted}) | {job.array for job in unstarted}
        if (history := self._accounting(sorted(asked), now)) is None:
            return None
        return [job for job in history if job.id in ids or job.raw_id in ids] + _cancelled_tasks(unstarted, history)

    def measured(self, running: Sequence[Job]) -> list[Job] | None:
        """Return running jobs with the usage that sstat reports. Of very many, each round takes another sample."""
        jobs = random.sample(running, min(len(running), MAX_DETAILS))
        command = f"$T sstat -a -n -P -j {','.join(valid_ids(job.raw_id for job in jobs))}"
        # A missing or disabled sstat is answered with an empty row, as from a site that measures nothing.
        reply = self._run(f"{command} -o {replies.STEP_FIELDS} || {{ [ $? != 124 ] || exit 124; echo '||'; }}")
        return replies.measured_jobs(reply, jobs)

    def _accounting(self, ids: Iterable[str], now: float) -> list[Job] | None:
        options = f'-n -P -D -u "$(id -un)" --delimiter={shlex.quote(self._separator)} -j {",".join(valid_ids(ids))}'
        command = f"$T sacct {options} -o {','.join(replies.HISTORY_FIELDS[:-1])}"
        more = ",".join(("SubmitLine", *replies.USAGE_FIELDS))
        # SubmitLine came with Slurm 21.08.
        script = f"""
            command -v sacct >/dev/null || exit 0
            if sacct --helpformat 2>/dev/null | grep -q SubmitLine; then {command},{more}; else {command}; fi"""
        try:
            return replies.past_jobs(self._run(script), self._separator, now)
        except NoAnswer as error:
            if "storage is disabled" not in str(error):
                raise
            return None


def _cancelled_tasks(unstarted: list[Job], history: list[Job]) -> list[Job]:
    """Return, as cancelled, the tasks that have left the queue and are missing from their array's accounting records.

    When only some of an array's pending tasks are cancelled, Slurm removes them from the array and records nothing.
    """
    recorded = {job.id for job in history}
    arrays = {job.array for job in history} - {job.id.partition("_[")[0] for job in history if "[" in job.id}
    missing = (job for job in unstarted if job.array in arrays and job.id not in recorded)
    return [replace(job, state="CANCELLED", phase=Phase.CANCELLED) for job in missing]
