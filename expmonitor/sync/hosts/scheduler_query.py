"""Queries a host's scheduler on a separate thread, so that a slow scheduler does not delay the curves."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from expmonitor.model.errors import unexpected
from expmonitor.model.states import LEFT_THE_QUEUE, Job
from expmonitor.remote.schedulers.slurm import NoSlurm, Refused, Slurm
from expmonitor.remote.ssh.shell import Command, NoAnswer, Shell
from expmonitor.sync.hosts.job_cache import JobCache

MAX_DETAILS = 50  # calls of scontrol in one round; the rest wait for the next
MAX_HISTORY = 2000  # ids in one call of sacct
_WHOLE_ARRAY = 4  # with this many new tasks, one call asks about their whole array
_YOUNG_SECONDS = 50
_ACCOUNTING_LAG = 3600  # seconds for which a job is asked about again if accounting has not yet recorded its end


class SchedulerQuery(threading.Thread):
    """One round of scheduler commands. After each, it replaces `job_cache` and calls `answered` on this thread."""

    def __init__(
        self, command: Command, book: JobCache, log_ids: Collection[str], answered: Callable[[], None]
    ) -> None:
        super().__init__(name="expmonitor scheduler", daemon=True)
        self.job_cache = book
        self.error_text = ""
        self.is_done = self.was_refused = False
        self._log_ids, self._answered = log_ids, answered
        self._shell = Shell(command)
        self._slurm = Slurm(self._shell)

    def stop(self) -> None:
        self._shell.stop()

    def run(self) -> None:
        try:
            queued = self._slurm.queue(time.time())
            left = self._record_queue(queued)
            self._ask_for_log_paths(queued)
            self._ask_accounting(self._pending_questions(queued, left))
        except NoSlurm:
            self.job_cache = replace(self.job_cache, absent_at=time.time())
        except NoAnswer as error:
            self.error_text, self.was_refused = str(error), isinstance(error, Refused)
        except Exception as error:  # it is shown as a note, and the next round tries again
            self.error_text = unexpected(error).rstrip(".")
        self.is_done = True
        self._answered()

    def _record_queue(self, queued: list[Job]) -> list[str]:
        """Record the queued jobs, and return the ids of those that left the queue before their end was seen."""
        now, jobs, asked = time.time(), dict(self.job_cache.jobs), set(self.job_cache.asked)
        for job in queued:
            old = jobs.get(job.id)
            if old and (old.work_dir == job.work_dir) and (old.is_queued or job.restarts or old.started == job.started):
                job = replace(job, output=old.output, error_output=old.error_output, commands=old.commands)
            else:  # a new job, though the scheduler may have reused the id
                asked -= {f"{question} {job.id}" for question in ("paths", "steps", "end")}
            jobs[job.id] = job
        for key in jobs.keys() - {job.id for job in queued}:
            if jobs[key].is_queued:
                jobs[key] = replace(jobs[key], state=LEFT_THE_QUEUE, reason="", time_left=None, as_of=now)
                asked.discard(f"end {key}")
        self.job_cache = replace(self.job_cache, jobs=jobs, as_of=now, asked=frozenset(asked), absent_at=None).pruned()
        return [key for key, job in self.job_cache.jobs.items() if job.state == LEFT_THE_QUEUE]

    def _ask_for_log_paths(self, queued: list[Job]) -> None:
        new = [job for job in queued if job.raw_id and f"paths {job.id}" not in self.job_cache.asked]
        if not new:
            return
        self._answered()
        tasks = Counter(job.array for job in new if job.array)
        new.sort(key=lambda job: job.state == "PENDING")
        keys = {job.id: job.array if tasks[job.array] >= _WHOLE_ARRAY else job.id for job in new}
        ids = list(dict.fromkeys(keys.values()))[:MAX_DETAILS]
        paths, jobs = self._slurm.log_paths(ids), dict(self.job_cache.jobs)
        done = [key for key in keys if keys[key] in ids and key in jobs]
        for key in paths.keys() & done:
            jobs[key] = replace(jobs[key], output=paths[key][0], error_output=paths[key][1])
        asked = self.job_cache.asked | {f"paths {key}" for key in done}
        self.job_cache = replace(self.job_cache, jobs=jobs, asked=asked)

    def _pending_questions(self, queued: list[Job], left: list[str]) -> list[str]:
        known = self.job_cache.jobs.keys() | {job.raw_id for job in self.job_cache.jobs.values()}
        questions = [f"end {key}" for key in (*left, *(key for key in self._log_ids if key not in known))]
        questions += [f"steps {job.id}" for job in queued if job.started or job.restarts]
        return [question for question in questions if question not in self.job_cache.asked][:MAX_HISTORY]

    def _ask_accounting(self, questions: list[str]) -> None:
        if not questions:
            return
        self._answered()
        jobs, settled = dict(self.job_cache.jobs), set(questions)
        history = self._history({question.split()[1] for question in questions})
        for past in history or ():
            old = jobs.get(past.id)
            if old is None and past.has_ended:
                jobs[past.id] = past
            elif old and old.state == LEFT_THE_QUEUE and past.has_ended:
                jobs[past.id] = replace(past, output=old.output, error_output=old.error_output, restarts=old.restarts)
            elif old:
                jobs[past.id] = replace(old, commands=past.commands)
                if old.state == LEFT_THE_QUEUE and time.time() - (old.as_of or 0) < _ACCOUNTING_LAG:
                    settled.discard(f"end {past.id}")
        if history is not None:
            settled -= {f"steps {job.id}" for job in jobs.values() if not job.commands and _is_young(job)}
        self.job_cache = replace(self.job_cache, jobs=jobs, asked=self.job_cache.asked | settled)

    def _history(self, ids: set[str]) -> list[Job] | None:
        """Return what accounting knows of these jobs, or None if the site has no accounting."""
        # sacct finds a task that never started only by its array's id.
        unstarted = [job for key in ids if (job := self.job_cache.jobs.get(key)) and job.array and not job.raw_id]
        asked = (ids - {job.id for job in unstarted}) | {job.array for job in unstarted}
        if (history := self._slurm.history(sorted(asked), time.time())) is None:
            return None
        return [job for job in history if job.id in ids or job.raw_id in ids] + _cancelled_tasks(unstarted, history)


def _cancelled_tasks(unstarted: list[Job], history: list[Job]) -> list[Job]:
    """Return, as cancelled, the tasks that have left the queue and are missing from their array's accounting records.

    When only some of an array's pending tasks are cancelled, Slurm removes them from the array and records nothing.
    """
    recorded = {job.id for job in history}
    arrays = {job.array for job in history} - {job.id.partition("_[")[0] for job in history if "[" in job.id}
    return [replace(job, state="CANCELLED") for job in unstarted if job.array in arrays and job.id not in recorded]


def _is_young(job: Job) -> bool:
    """Return whether a job started so recently that accounting may not have recorded its first step."""
    if job.is_queued:
        return (job.time_used or 0) < _YOUNG_SECONDS
    return abs(time.time() - (job.started or 0)) < _YOUNG_SECONDS
