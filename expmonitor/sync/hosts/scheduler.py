"""Decides when to query a host's job scheduler, and keeps the results in the job cache."""

import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from expmonitor.model.errors import MonitorError
from expmonitor.model.location import Location
from expmonitor.remote.ssh.shell import Command
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.job_cache import JobCache, load_job_cache, save_job_cache
from expmonitor.sync.hosts.scheduler_query import SchedulerQuery

logger = logging.getLogger(__name__)

INTERVAL = 60.0  # a scheduler serves all users of a cluster, and frequent queries slow it down
HOW_TO_SKIP = "Use --no-scheduler to skip it."
WAIT = 5.0  # seconds that a command waits for the scheduler
_REFUSED_SECONDS = 1800.0  # before a server that refused the command channel is asked again
_ABSENT_SECONDS = 86400.0  # between checks for a missing scheduler, since each starts a login shell
_UNSAVED_SECONDS = 900.0  # how far the saved time of an unchanged answer may lag


class Scheduler:
    """The jobs of one host, and their background query. Only `stop` may be called from another thread."""

    def __init__(self, place: Location, cache: Cache, wanted: bool) -> None:
        self.wanted = wanted
        self.answered: Callable[[], None] = lambda: None  # called on the query's thread when it has a result
        self.job_cache = JobCache()
        self._host, self._cache = place.machine, cache
        self._path = cache.host_folder(place) / "jobs.json"
        self._query: SchedulerQuery | None = None
        self._asked_at = -math.inf
        self._interval = INTERVAL
        self._is_local = place.kind == "local"
        self._is_urgent = False
        self._error_text = self._cache_problem = self._title = ""
        self._change(lambda current: {})  # loads it

    @property
    def note(self) -> str:
        """A message that says why the jobs may be out of date, or an empty string."""
        if self._error_text and self.wanted:
            remedy = f"States are taken from the files instead. {HOW_TO_SKIP}"
            return f"{self._host}: {self._title} could not be asked: {self._error_text}. {remedy}"
        return self._cache_problem

    @property
    def is_awaited(self) -> bool:
        """Whether a query is running and still worth waiting for."""
        return self._query is not None and time.monotonic() < self._asked_at + WAIT

    def request_query(self) -> None:
        """Make the next query due at once, as when the user refreshes."""
        self._is_urgent = True

    def is_due(self) -> bool:
        """Return whether a new query should start now."""
        if not self.wanted or self._query:
            return False
        is_absent = abs(time.time() - (self.job_cache.absent_at or 0)) < _ABSENT_SECONDS
        return self._is_urgent or (not is_absent and time.monotonic() - self._asked_at >= self._interval)

    def ask(self, command: Command, log_ids: Collection[str]) -> None:
        """Start a query. `command` must run its standard input with the host's sh."""
        self._asked_at, self._is_urgent = time.monotonic(), False
        self._query = SchedulerQuery(command, self.job_cache, log_ids, self.answered)
        self._query.start()

    def wait(self) -> None:
        """Wait for the running query, until at most `WAIT` seconds after it started."""
        if self._query:
            self._query.join(max(0.0, self._asked_at + WAIT - time.monotonic()))
            self.collect()
            if self._query:
                self._error_text = f"it did not answer within {WAIT:.0f} s"

    def collect(self) -> None:
        """Store the results that the query has produced so far."""
        if not (query := self._query):
            return
        is_done, self._title = query.is_done, query.title
        if is_done:
            if query.error_text and query.error_text != self._error_text:
                logger.info("%s: %s could not be asked: %s", self._host, query.title, query.error_text)
            self._query, self._error_text = None, query.error_text
            self._interval = _REFUSED_SECONDS if query.was_refused else INTERVAL
        result = query.job_cache
        if result.absent_at and self._is_local:  # the user's next shell may well have it
            self._interval = _ABSENT_SECONDS
        else:
            self.keep(jobs=result.jobs, as_of=result.as_of, asked=result.asked, absent_at=result.absent_at)
            if is_done:
                self.keep(scheduler=result.scheduler)

    def stop(self) -> None:
        """Kill the running query's command."""
        if query := self._query:
            query.stop()

    def drop(self) -> None:
        """Cancel the running query without reporting a failure."""
        self.stop()
        self._query = None

    def reset_failures(self) -> None:
        """Forget earlier failures after a new login, since a lost connection looks like a refusal."""
        self.drop()
        self._error_text, self._interval = "", INTERVAL

    def tie(self, job: str, run: str | None) -> None:
        """Link a job to a run's location. Pass "" to link it to no run, or None to match it automatically again."""

        def changed(current: JobCache) -> dict[str, Any]:
            ties = {key: value for key, value in current.ties.items() if key != job}
            return {"ties": ties if run is None else ties | {job: run}}

        self._change(changed)

    def keep(self, **fields: Any) -> None:
        """Set these fields of the job cache, and save it if they changed."""
        if any(getattr(self.job_cache, name) != value for name, value in fields.items()):
            self._change(lambda current: fields)

    def _change(self, changed: Callable[[JobCache], dict[str, Any]]) -> None:
        """Apply a change on top of what other processes have saved. An unreadable file is never overwritten."""
        try:
            current = stored = load_job_cache(self._path)
            if stored.jobs == self.job_cache.jobs and (stored.as_of or 0) < (self.job_cache.as_of or 0):
                current = replace(
                    stored, as_of=self.job_cache.as_of
                )  # keep the time of a newer answer that was not saved
            current = replace(current, **changed(current))
            if _is_worth_saving(current, stored):
                save_job_cache(current, self._path, self._cache)
            self.job_cache, self._cache_problem = current, ""
        except MonitorError as error:
            self.job_cache, self._cache_problem = replace(self.job_cache, **changed(self.job_cache)), str(error)


def _is_worth_saving(current: JobCache, stored: JobCache) -> bool:
    lag = abs((current.as_of or 0) - (stored.as_of or 0))
    return lag > _UNSAVED_SECONDS or replace(current, as_of=stored.as_of) != stored
