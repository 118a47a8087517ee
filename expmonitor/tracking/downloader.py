"""Decides which files of a remote run travel now, and hears how that went."""

from __future__ import annotations

import errno
import logging
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from expmonitor.errors import PARSE_ERRORS, MonitorError, Problem, ProblemKind, Torn, problem_with, unexpected
from expmonitor.files import Entry, FetchPolicy, FetchPriority, size_text
from expmonitor.location import RunId, join
from expmonitor.readers.decoders.values import too_large
from expmonitor.sources.cache import CachedRun
from expmonitor.sources.failures import LinkError
from expmonitor.sources.queue import Outcome, Progress, TransferQueue
from expmonitor.sources.transfer import Transfer, is_due
from expmonitor.tracking.run_source import RunSource

if TYPE_CHECKING:
    from expmonitor.sources.sftp import Sftp

logger = logging.getLogger(__name__)

BACKOFF_FACTOR = 3  # a file that took long to fetch waits this many times as long
_TRIES = 4  # at one version of a bad file, before it is tried only once a minute


@dataclass
class _Backoff:
    entry: Entry
    until: float
    failures: int = 0


class Downloader:
    """The transfers of one host. It belongs to that host's thread."""

    def __init__(self, all_maps: bool, only: frozenset[str] | None, paced: bool) -> None:
        self._all_maps, self._only, self._paced = all_maps, only, paced
        self._queue: TransferQueue | None = None
        self._sources: dict[CachedRun, RunSource] = {}
        self._backoff: dict[tuple[RunId, str], _Backoff] = {}
        self._cancelled: set[tuple[RunId, str]] = set()
        self._forced: set[tuple[RunId, str]] = set()

    @property
    def busy(self) -> bool:
        return bool(self._queue)

    def use(self, sftp: Sftp) -> None:
        """After each login."""
        self._drop_all()
        self._queue = TransferQueue(sftp)

    def _drop_all(self) -> list[Transfer]:
        return self._queue.cancel() if self._queue else []

    def step(self) -> None:
        """Advances the transfers a little."""
        if self._queue:
            try:
                self._queue.step()
            except LinkError:
                self._drop_all()
                raise

    def progress(self) -> Progress | None:
        return self._queue.progress() if self._queue else None

    def cancel(self) -> None:
        """Large files stay cancelled until they are asked for again."""
        for transfer in self._drop_all():
            source, name = self._sources[transfer.copy], transfer.name
            if transfer.policy.priority >= FetchPriority.MAP or transfer.total > 1 << 20:
                source.wanted.discard(name)
                source.wants_all = False
                self._cancelled.add((source.id, name))
                message = "its download was cancelled. Refresh to fetch it."
                source.fetch_errors[name] = Problem(name, ProblemKind.NOT_FETCHED, message)

    def clear_backoff(self) -> None:
        """Lets files that were slow, bad or cancelled travel at the next poll."""
        self._backoff.clear()
        self._cancelled.clear()

    def force(self, sources: Iterable[RunSource]) -> None:
        """Makes the next poll fetch every cached file afresh."""
        self.clear_backoff()
        self._forced = {(source.id, name) for source in sources for name in source.copy.manifest.files}

    def request(self, source: RunSource, entries: Mapping[str, Entry]) -> None:
        """Queues those of a source's files that should travel now."""
        self._sources[source.copy] = source
        for name, policy in source.policies(entries).items():
            self._consider(source, name, policy, entries[name])

    def _travels_unasked(self, policy: FetchPolicy, is_cached: bool) -> bool:
        if self._only is not None:
            return False
        return policy.priority < FetchPriority.ON_DEMAND or (self._all_maps and policy.is_map) or is_cached

    def _is_backing_off(self, key: tuple[RunId, str], entry: Entry) -> bool:
        backoff = self._backoff.get(key)
        if backoff is None or time.monotonic() >= backoff.until:
            return False
        return backoff.entry == entry if backoff.failures else self._paced

    def _consider(self, source: RunSource, name: str, policy: FetchPolicy, entry: Entry) -> None:
        assert self._queue is not None
        copy, key = source.copy, (source.id, name)
        asked = name in source.wanted or source.wants_all or name in (self._only or ())
        cached = copy.manifest.files.get(name)
        if not (asked or self._travels_unasked(policy, cached is not None)) or (copy, name) in self._queue:
            return
        afresh = key in self._forced or not os.path.exists(f"{copy.folder}/files/{name}")
        self._forced.discard(key)
        if not (afresh or is_due(cached, entry, policy, asked)):
            source.fetch_errors.pop(name, None)
        elif self._is_backing_off(key, entry) or (key in self._cancelled and not asked):
            return
        elif entry.size > policy.limit:
            source.fetch_errors[name] = problem_with(name, too_large(entry.size, policy.limit))
        else:
            transfer = Transfer(copy, join(source.folder, name), name, policy, asked, afresh)
            self._queue.add(transfer, partial(self._arrived, source))

    def _arrived(self, source: RunSource, outcome: Outcome) -> None:
        transfer, error = outcome.transfer, outcome.error
        name, key, now = transfer.name, (source.id, transfer.name), time.monotonic()
        last = self._backoff.pop(key, None)
        if error is None:
            logger.debug("%s: fetched %s of %s in %.2f s", source.id, size_text(transfer.done), name, outcome.seconds)
            source.fetch_errors.pop(name, None)
            self._cancelled.discard(key)
            if outcome.seconds > 2 and not transfer.policy.appended:
                self._backoff[key] = _Backoff(transfer.entry, now + BACKOFF_FACTOR * outcome.seconds)
        else:
            failures = last.failures + 1 if last and last.entry == transfer.entry else 1
            self._backoff[key] = _Backoff(transfer.entry, now + (60 if failures >= _TRIES else 0), failures)
            source.fetch_errors[name] = _fetch_problem(name, error)
        if outcome.changed:
            if transfer.checked:
                source.checked_files[name] = transfer.checked
            source.offer_copy()


def _fetch_problem(name: str, error: Exception) -> Problem:
    if isinstance(error, OSError) and error.errno == errno.ENOENT:
        return problem_with(name, Torn("it vanished as it was being fetched"))
    if isinstance(error, PARSE_ERRORS):
        return problem_with(name, error)
    if isinstance(error, MonitorError):  # about the cache, which it names
        return Problem("", ProblemKind.NOT_FETCHED, str(error))
    return Problem(name, ProblemKind.UNEXPECTED, unexpected(error))
