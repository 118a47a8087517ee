"""Queries a host's scheduler on a separate thread, so that a slow scheduler does not delay the curves."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from expmonitor.model.errors import unexpected
from expmonitor.model.states import LEFT_THE_QUEUE, Job, Phase
from expmonitor.remote.schedulers.client import Client, NoScheduler, Refused
from expmonitor.remote.schedulers.detection import CLIENTS, candidates
from expmonitor.remote.ssh.shell import Command, NoAnswer, Shell
from expmonitor.sync.hosts.job_cache import JobCache

MAX_HISTORY = 2000  # ids in one question to accounting
_YOUNG_SECONDS = 50  # A job this young may have no step yet, so accounting is asked about it again.
_ACCOUNTING_LAG = 3600  # seconds for which a job is asked about again if accounting has not yet recorded its end


class SchedulerQuery(threading.Thread):
    """One round of scheduler commands. After each, it replaces `job_cache` and calls `answered` on this thread."""

    def __init__(
        self, command: Command, cached: JobCache, log_ids: Collection[str], answered: Callable[[], None]
    ) -> None:
        super().__init__(name="expmonitor scheduler", daemon=True)
        self.job_cache = cached
        self.error_text = ""
        self.title = "the scheduler"  # its name, once that is known
        self.is_done = self.was_refused = False
        self._log_ids, self._answered = log_ids, answered
        self._shell = Shell(command)

    def stop(self) -> None:
        self._shell.stop()

    def run(self) -> None:
        try:
            client, queued = self._ask_queue()
            left = self._record_queue(queued)
            try:
                self._ask_for_details(client, queued)
            finally:  # an unusable reply costs only that answer
                self._ask_accounting(client, self._pending_questions(queued if client.records_steps else [], left))
            self._ask_for_usage(client)
        except NoScheduler:
            self.job_cache = replace(self.job_cache, absent_at=time.time())
        except NoAnswer as error:
            self.error_text, self.was_refused = str(error), isinstance(error, Refused)
        except Exception as error:  # it is shown as a note, and the next round tries again
            self.error_text = unexpected(error).rstrip(".")
        self.is_done = True
        self._answered()

    def _ask_queue(self) -> tuple[Client, list[Job]]:
        """Return the host's scheduler and its queue. After a failure, the next round detects the scheduler again."""
        last, self.job_cache = self.job_cache.scheduler, replace(self.job_cache, scheduler="")
        for name in candidates(self._shell, last):
            client = CLIENTS[name](self._shell)
            self.title = client.title
            with suppress(NoScheduler):
                queued = client.queue(self.job_cache.jobs, time.time())
                self.job_cache = replace(self.job_cache, scheduler=name)
                return client, queued
        raise NoScheduler("the host has no scheduler")

    def _record_queue(self, queued: list[Job]) -> list[str]:
        """Record the queued jobs, and return the ids of those that left the queue before their end was seen."""
        now, jobs, asked = time.time(), dict(self.job_cache.jobs), set(self.job_cache.asked)
        for job in queued:
            old = jobs.get(job.id)
            if old and _is_same_job(job, old):
                # A listing without folders leaves reasons to the details too, which are renewed when the state changes.
                if not job.work_dir and (job.state, job.explanation) == (old.state, old.explanation):
                    job = replace(job, reason=old.reason, exit_code=old.exit_code)
                elif not job.work_dir:
                    asked.discard(f"paths {job.id}")
                job = replace(_with_paths(job, old), commands=job.commands or old.commands, usage=_usage(job, old))
            else:  # a new job, though the scheduler may have reused the id
                asked -= {f"{question} {job.id}" for question in ("paths", "steps", "end")}
            jobs[job.id] = job
        for key in jobs.keys() - {job.id for job in queued}:
            if jobs[key].is_queued:
                gone = replace(jobs[key], state=LEFT_THE_QUEUE, phase=Phase.UNKNOWN, reason="", explanation="")
                jobs[key] = replace(gone, time_left=None, as_of=now)
                asked.discard(f"end {key}")
        self.job_cache = replace(self.job_cache, jobs=jobs, as_of=now, asked=frozenset(asked), absent_at=None).pruned()
        return [key for key, job in self.job_cache.jobs.items() if job.phase == Phase.UNKNOWN]

    def _ask_for_details(self, client: Client, queued: list[Job]) -> None:
        jobs, asked = self.job_cache.jobs, self.job_cache.asked
        if new := [jobs[job.id] for job in queued if job.id in jobs and f"paths {job.id}" not in asked]:
            self._answered()
            done = {job.id: job for job in client.details(new)}
            self.job_cache = replace(self.job_cache, jobs={**jobs, **done}, asked=asked | {f"paths {k}" for k in done})

    def _pending_questions(self, queued: list[Job], left: list[str]) -> list[str]:
        known = self.job_cache.jobs.keys() | {job.raw_id for job in self.job_cache.jobs.values()}
        questions = [f"end {key}" for key in (*left, *(key for key in self._log_ids if key not in known))]
        questions += [f"end {job.id}" for job in queued if job.has_ended and job.started]  # for what it has used
        questions += [f"steps {job.id}" for job in queued if job.started or job.restarts]
        return [question for question in questions if question not in self.job_cache.asked][:MAX_HISTORY]

    def _ask_accounting(self, client: Client, questions: list[str]) -> None:
        if not questions:
            return
        self._answered()
        jobs, settled = dict(self.job_cache.jobs), set(questions)
        history = client.history({question.split()[1] for question in questions}, self.job_cache.jobs, time.time())
        for past in history or ():
            old = jobs.get(past.id)
            if old is None and past.has_ended:
                jobs[past.id] = past
            elif old and old.phase == Phase.UNKNOWN and past.has_ended:
                jobs[past.id] = replace(_with_paths(past, old), restarts=old.restarts, usage=_usage(past, old))
            elif old:
                jobs[past.id] = replace(old, commands=past.commands, usage=_usage(past, old))
                if _is_end_awaited(old, past):
                    settled.discard(f"end {past.id}")
        if client.records_late:
            settled = {self._settled_or_retried(question, jobs) for question in settled}
        if history is not None:
            settled -= {f"steps {job.id}" for job in jobs.values() if not job.commands and _is_young(job)}
        self.job_cache = replace(self.job_cache, jobs=jobs, asked=self.job_cache.asked | settled)

    def _settled_or_retried(self, question: str, jobs: Collection[str]) -> str:
        """Return what to remember of a question, so that a job that only a log names is looked up once more."""
        key = question.split()[1]
        return question if key in jobs or f"retry {key}" in self.job_cache.asked else f"retry {key}"

    def _ask_for_usage(self, client: Client) -> None:
        """Measure the running jobs. A site that measures nothing is not asked again on the same day."""
        cached, unmeasured = self.job_cache, f"unmeasured {time.strftime('%Y-%m-%d')}"
        running = [job for job in cached.jobs.values() if job.phase == Phase.RUNNING and job.time_used]
        if running and unmeasured not in cached.asked:
            self._answered()
            if (measured := client.measured(running)) is None:
                self.job_cache = replace(cached, asked=cached.asked | {unmeasured})
            else:
                self.job_cache = replace(cached, jobs={**cached.jobs, **{job.id: job for job in measured}})


def _is_same_job(job: Job, old: Job) -> bool:
    """Return whether a queued job is the one that was known by its id, which the scheduler may have reused."""
    is_alike = old.scheduler == job.scheduler and job.work_dir in ("", old.work_dir)
    return is_alike and (old.is_queued or bool(job.restarts) or old.started == job.started)


def _is_end_awaited(old: Job, past: Job) -> bool:
    """Return whether a job has recently ended or left the queue, but its accounting record shows no end yet."""
    return not (old.is_queued or past.has_ended) and time.time() - (old.as_of or 0) < _ACCOUNTING_LAG


def _usage(job: Job, old: Job) -> dict[str, float]:
    """Return the job's usage, completed by an earlier answer. A momentary value does not outlast its running."""
    usage = {**old.usage, **job.usage}
    if "memory_peak" in old.usage:
        usage["memory_peak"] = max(usage["memory_peak"], old.usage["memory_peak"])
    if job.phase != Phase.RUNNING:
        usage.pop("gpu_percent_now", None)
    return usage


def _with_paths(job: Job, old: Job) -> Job:
    """Return the job with the paths that it lacks taken from an earlier answer."""
    return replace(
        job,
        output=job.output or old.output,
        error_output=job.error_output or old.error_output,
        work_dir=job.work_dir or old.work_dir,
    )


def _is_young(job: Job) -> bool:
    """Return whether a job started so recently that accounting may not have recorded its first step."""
    if job.is_queued:
        return (job.time_used or 0) < _YOUNG_SECONDS
    return abs(time.time() - (job.started or 0)) < _YOUNG_SECONDS
