"""The scheduler's jobs on one host, stored in the cache for offline use."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from expmonitor.model.errors import MonitorError
from expmonitor.model.files import replacing
from expmonitor.model.states import Job
from expmonitor.remote.schedulers.slurm_replies import interpreted
from expmonitor.sync.cache.store import Cache

VERSION = 1
KEPT_SECONDS = 90 * 86400
MOST_ENDED = 5000
_STORED_KEYS = ("as_of", "asked", "absent_at", "ties", "outside", "openings", "scheduler")
_STORED_JOB_KEYS = (
    *("id", "name", "state", "reason", "node", "output", "error_output", "work_dir", "raw_id"),
    *("exit_code", "time_used", "time_left", "as_of", "restarts", "started", "ended", "commands"),
    *("scheduler", "phase", "explanation", "usage"),
)


@dataclass(frozen=True)
class JobCache:
    """The known jobs of one host. It is immutable, so any thread may hold it."""

    jobs: Mapping[str, Job] = field(default_factory=dict)  # by id
    as_of: float | None = None  # when the scheduler last answered
    asked: frozenset[str] = frozenset()  # the queries that are made only once, such as "paths 7"
    absent_at: float | None = None  # when the host was found to have no scheduler
    ties: Mapping[str, str] = field(default_factory=dict)  # the run that the user chose for a job, or "" for none
    outside: tuple[str, ...] = ()  # the watched logs that lie outside all locations
    openings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the paths at the start of each long log
    scheduler: str = ""  # the kind of scheduler that answered last, which need not be detected again

    def pruned(self) -> JobCache:
        """Return the cache without the ended jobs that are too old or too many."""
        ended = sorted((job for job in self.jobs.values() if not job.is_queued), key=lambda job: -(job.as_of or 0))
        dropped = {job.id for job in ended[MOST_ENDED:]}
        dropped |= {job.id for job in ended if (job.as_of or 0) < time.time() - KEPT_SECONDS}
        if not dropped:
            return self
        jobs = {key: job for key, job in self.jobs.items() if key not in dropped}
        return replace(self, jobs=jobs, asked=frozenset(q for q in self.asked if q.split()[-1] not in dropped))


def load_job_cache(path: Path) -> JobCache:
    """Return the job cache in a file, or an empty one if there is no file. Raise MonitorError if it is unusable."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != VERSION:
            raise MonitorError(f"{path}: a newer expmonitor wrote this list of jobs. Upgrade to use it.")
        jobs = {job["id"]: _job_fields(job) for job in stored["jobs"]}
        stored.setdefault("scheduler", "")
        return msgspec.convert({key: stored[key] for key in _STORED_KEYS} | {"jobs": jobs}, JobCache)
    except (FileNotFoundError, NotADirectoryError):
        return JobCache()
    except OSError as error:
        raise MonitorError(
            f"{path}: the list of jobs cannot be read ({error.strerror}). Check its permissions."
        ) from error
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise MonitorError(f"{path}: the list of jobs is damaged. Delete the file to start a new one.") from error


def _job_fields(stored: dict[str, Any]) -> dict[str, Any]:
    if "phase" not in stored:  # releases that knew only Slurm stored just its words
        stored = vars(interpreted(Job(**stored)))
    return {key: stored[key] for key in _STORED_JOB_KEYS}


def save_job_cache(job_cache: JobCache, path: Path, cache: Cache) -> None:
    """Write a job cache to a file. Raise MonitorError on failure."""
    jobs = [{key: getattr(job, key) for key in _STORED_JOB_KEYS} for job in job_cache.jobs.values()]
    stored = {"version": VERSION, "jobs": jobs} | {key: getattr(job_cache, key) for key in _STORED_KEYS}
    try:
        cache.create()
        path.parent.mkdir(0o700, exist_ok=True)
        with replacing(path) as part:
            part.write_text(json.dumps(stored, default=sorted), encoding="ascii")
    except OSError as error:
        raise MonitorError(f"{path}: the list of jobs cannot be saved ({error.strerror}). Check the disk.") from error
