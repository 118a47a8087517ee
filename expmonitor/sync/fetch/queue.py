"""The queue of one connection's transfers, which advance in short steps so that polls can run between them."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import NamedTuple

from expmonitor.model.errors import MonitorError
from expmonitor.model.files import FetchPriority
from expmonitor.remote.failures import LinkError
from expmonitor.remote.ssh.sftp import OPEN_FILES, Sftp, Task
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.fetch.download_channels import DownloadChannels
from expmonitor.sync.fetch.transfer import Transfer

LARGE = 8 << 20
SMALL_MAP = 2 << 20  # A map of this size arrives in full about as fast as its slices would.
_INTERACTIVE_BACKLOG = 0.04
_INTERACTIVE_BYTES = 2 << 20  # the bytes that small maps may request in one round
_MAX_LARGE = 2  # concurrent large transfers; small ones are limited only by the server's open files
_MAX_STARTS = 96  # transfers started in one round, so that some are in flight while others are checked
_MANIFEST_SAVES = 8  # A run with many files has its manifest saved about this often while they are fetched.


class Progress(NamedTuple):
    """The bytes done and due over all transfers, and the name of the largest active one."""

    name: str
    done: int
    total: int


class TransferResult(NamedTuple):
    """How a transfer ended."""

    transfer: Transfer
    changed: bool
    error: Exception | None
    seconds: float


@dataclass(eq=False)
class _QueuedTransfer:
    transfer: Transfer
    task: Task[None]
    large: bool
    report: Callable[[TransferResult], None]
    began: float | None = None
    rounds: int = 0
    viewed: float = 0.0  # when its map came into view
    has_arrived: bool = False  # It only waits to be committed.

    @property
    def is_map(self) -> bool:
        return self.transfer.policy.priority >= FetchPriority.MAP

    def end(self, changed: bool = False, error: Exception | None = None) -> None:
        self.transfer.part.discard()
        seconds = time.monotonic() - self.began if self.began else 0.0
        self.report(TransferResult(self.transfer, changed, error, seconds))


class TransferQueue:
    """Runs transfers in order of urgency. Only the connection's thread uses it."""

    def __init__(self, sftp: Sftp, interactive: bool = False) -> None:
        """Create an empty queue of transfers over one SFTP connection.

        If `interactive` is true, maps keep few bytes in flight, since the user may ask for a slice at any time.
        """
        self._sftp, self._interactive = sftp, interactive
        self._channels = DownloadChannels(sftp)
        self._jobs: dict[tuple[CachedRun, str], _QueuedTransfer] = {}
        self._is_sorted = True  # whether `_jobs` is in order of urgency
        self._begun: dict[_QueuedTransfer, None] = {}  # an ordered set
        self._waiting = 0  # the bytes of the transfers that have not begun
        self._data_jobs: Counter[CachedRun] = Counter()
        self.extended: set[CachedRun] = set()  # runs that got an instalment; the owner empties this set
        self._finished = 0  # bytes, since the queue was last empty

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __contains__(self, key: tuple[CachedRun, str]) -> bool:
        return key in self._jobs

    def add(self, transfer: Transfer, report: Callable[[TransferResult], None]) -> None:
        """Queue a transfer, and call `report` when it ends."""
        if not self._jobs:
            self._finished = 0
        job = _QueuedTransfer(transfer, transfer.run(self._channels), transfer.total > LARGE, report)
        self._channels.expect(transfer.total, transfer.is_compressible)
        if self._interactive and job.is_map:
            transfer.backlog = _INTERACTIVE_BACKLOG
        self._jobs[transfer.copy, transfer.name], self._is_sorted = job, False
        self._waiting += transfer.total
        if transfer.policy.priority == FetchPriority.DATA:
            self._data_jobs[transfer.copy] += 1

    def prioritise(self, copy: CachedRun, name: str, in_view: bool) -> None:
        """Move a map ahead of other maps while it is in view."""
        if job := self._jobs.get((copy, name)):
            job.viewed, self._is_sorted = time.monotonic() if in_view else 0.0, False

    def postpone(self, copy: CachedRun, name: str) -> None:
        """Stop one transfer, but keep its partial download for a later one."""
        if job := self._jobs.get((copy, name)):
            self._remove(job).task.close()
            job.transfer.part.suspend()

    def progress(self) -> Progress | None:
        """Return the progress of all transfers, or None if there are none."""
        if not self._jobs:
            return None
        transfers = (job.transfer for job in self._begun or self._jobs.values())
        name = max(transfers, key=lambda transfer: (transfer.done > 0, transfer.total)).name
        done, total = sum(job.transfer.done for job in self._begun), sum(job.transfer.total for job in self._begun)
        return Progress(name, self._finished + done, self._finished + total + self._waiting)

    def shares_fetched(self) -> dict[CachedRun, float]:
        """Return the share of the bytes that have arrived, for each run whose data or logs are queued."""
        done, left = Counter[CachedRun](), Counter[CachedRun]()
        for transfer in (job.transfer for job in self._jobs.values()):
            if transfer.policy.priority < FetchPriority.MAP:
                done[transfer.copy] += transfer.done
                left[transfer.copy] += max(1, transfer.total - transfer.done)
        for copy in left:
            done[copy] += sum(each.size for name, each in copy.manifest.files.items() if (copy, name) not in self)
        return {copy: done[copy] / (done[copy] + left[copy]) for copy in left}

    def _rank(self, job: _QueuedTransfer) -> tuple[bool, bool, float]:
        """Return a sort key: curves before maps, small before large, and then the map most recently in view."""
        if not self._interactive and job.transfer.total <= self._sftp.chunk:  # Nobody is waiting for curves alone.
            return False, False, 0
        return job.is_map, job.large, -job.viewed if job.large else -bool(job.viewed)

    def _sort(self) -> None:
        """Order the transfers by rank. Within a rank, those that have begun go first, and then the newest runs."""
        jobs = sorted(
            self._jobs.values(), key=lambda job: (self._rank(job), not job.rounds, -job.transfer.copy.newest_mtime)
        )
        self._jobs, self._is_sorted = {(job.transfer.copy, job.transfer.name): job for job in jobs}, True

    def _most_urgent(self, hold_maps: bool) -> list[_QueuedTransfer]:
        if not self._is_sorted:
            self._sort()
        due = (job for job in self._jobs.values() if not job.has_arrived)
        if hold_maps:
            due = (job for job in due if not job.is_map or (job.viewed and job.transfer.total <= SMALL_MAP))
        jobs = list(islice(due, OPEN_FILES))
        if not jobs:
            return []
        rank = min(map(self._rank, jobs))
        jobs = [job for job in jobs if self._rank(job) == rank]
        if self._interactive and jobs[0].is_map:
            asked = accumulate(min(job.transfer.total, 2 * self._sftp.chunk) for job in jobs)
            jobs = jobs[: sum(total <= _INTERACTIVE_BYTES for total in asked)]
        jobs = jobs[: _MAX_LARGE if rank[1] else self._sftp.width(len(jobs))]
        # The newest go first, so that the server answers their requests while the oldest are checked.
        begun = sorted((job for job in jobs if job.rounds), key=lambda job: job.rounds)
        return [job for job in jobs if not job.rounds][:_MAX_STARTS] + begun

    def step(self, hold_maps: bool = False) -> bool:
        """Advance the most urgent transfers, and return False if there are none. `hold_maps` pauses whole maps."""
        jobs = self._most_urgent(hold_maps)
        for job in jobs:
            if not job.rounds:
                self._begun[job], job.began = None, time.monotonic()
                self._waiting -= job.transfer.total
            job.transfer.concurrent = len(jobs)
            job.rounds += 1
            try:
                next(job.task)
            except StopIteration:
                job.has_arrived = True
                self._sftp.channels.receive_available()
            except LinkError:
                raise
            except Exception as error:  # An error in a file's check affects only that file.
                self._remove(job).end(error=error)
        self._sftp.channels.flush()
        starting = {job.transfer.copy for job in jobs if job.rounds == 1 and not job.is_map}
        for copy, arrived in self._arrived().items():
            # Each commit writes the whole manifest, so a run that has more files to come commits them in large batches.
            if copy not in starting or len(arrived) * _MANIFEST_SAVES >= len(copy.manifest.entries):
                self._commit(copy, arrived)
                self._sftp.channels.receive_available()
        for job in jobs:
            if job.transfer.instalment_is_due and not job.has_arrived:
                self._commit_instalment(job)
        return bool(jobs)

    def _arrived(self) -> dict[CachedRun, list[_QueuedTransfer]]:
        """Return, for each run, the transfers that wait to be committed."""
        arrived = defaultdict(list)
        for job in self._begun:
            if job.has_arrived:
                arrived[job.transfer.copy].append(job)
        return arrived

    def _commit_instalment(self, job: _QueuedTransfer) -> None:
        transfer = job.transfer
        try:
            with transfer.copy.editing():
                transfer.commit()
        except MonitorError as error:
            self._remove(job).task.close()
            job.end(error=error)
            return
        self.extended.add(transfer.copy)
        if transfer.superseded:
            self._remove(job).task.close()
            job.end(changed=True)

    def is_fetching_data(self, copy: CachedRun) -> bool:
        """Return whether files with points or parameters are queued for this run."""
        return self._data_jobs[copy] > 0

    def _remove(self, job: _QueuedTransfer) -> _QueuedTransfer:
        self._finished += job.transfer.total
        if job.rounds:
            del self._begun[job]
        else:
            self._waiting -= job.transfer.total
        if job.transfer.policy.priority == FetchPriority.DATA:
            self._data_jobs[job.transfer.copy] -= 1
        del self._jobs[job.transfer.copy, job.transfer.name]
        if not self._jobs:
            self._channels.close_extra()
        return job

    def _commit(self, copy: CachedRun, jobs: list[_QueuedTransfer]) -> None:
        for job in jobs:
            self._remove(job)
        try:
            with copy.editing():
                changes = [job.transfer.commit() for job in jobs]
        except MonitorError as error:
            for job in jobs:
                job.end(error=error)
        else:
            for job, changed in zip(jobs, changes, strict=True):
                job.end(changed)

    def cancel(self) -> list[Transfer]:
        """Stop all transfers, discard their partial downloads, and return them."""
        jobs = list(self._jobs.values())
        for job in jobs:
            self._remove(job).task.close()
            job.transfer.part.discard()
        return [job.transfer for job in jobs]

    def suspend(self) -> int:
        """Stop all transfers but keep their partial downloads, and return how many bytes had arrived."""
        progress = self.progress()
        for copy, arrived in self._arrived().items():
            self._commit(copy, arrived)
        for job in list(self._jobs.values()):
            if job.transfer.has_instalment:
                self._commit_instalment(job)
            job.transfer.part.suspend()
        self.cancel()
        return progress.done if progress else 0
