"""A scheduler's log of the job, and what any log says of its end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from expmonitor.files import LOG_POLICY, FetchPolicy, Folder
from expmonitor.model import Log, Verdict
from expmonitor.readers.base import Companion, Reading
from expmonitor.readers.companions.endings import log_ending

_AFTERWARDS = 60  # seconds in which a dying job may still write


def is_job_log(name: str) -> bool:
    return name.startswith("slurm-") and name.endswith(".out")


class JobLogs(Companion):
    """Slurm's output in the run's folder."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        return [] if file else list(filter(is_job_log, folder.files))

    def policy(self, name: str) -> FetchPolicy | None:
        return LOG_POLICY if is_job_log(name) else None


def in_reading_order(logs: Iterable[str]) -> list[str]:
    """The program's own output first, then its errors, then the jobs' logs from the oldest."""
    return sorted(logs, key=lambda name: (is_job_log(name), name.endswith((".err", ".txt")), len(name), name))


def ending_in(reading: Reading, logs: Sequence[Log]) -> Verdict | None:
    """Only the newest job's log counts, and only if nothing was written well after it."""
    newest = max((entry.mtime for entry in reading.files.entries.values()), default=0)
    jobs = [log for log in logs if is_job_log(log.name)]
    for log in [*jobs[-1:], *(log for log in logs if log not in jobs)]:
        if reading.files.entries[log.name].mtime < newest - _AFTERWARDS:
            continue
        if ending := reading.parsed(log.name, log_ending, quiet=True):
            return ending._replace(evidence=f"{log.name}: {ending.evidence}")
    return None
