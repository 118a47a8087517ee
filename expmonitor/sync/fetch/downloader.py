"""Decides which files of remote runs to download, and records the results."""

import errno
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from expmonitor.model.errors import (
    PARSE_ERRORS,
    IncompleteFile,
    MonitorError,
    Problem,
    ProblemKind,
    problem_with,
    unexpected,
)
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority, size_text
from expmonitor.model.location import RunId, join
from expmonitor.readers.decoders.values.plain import too_large
from expmonitor.remote.failures import LinkError
from expmonitor.remote.ssh.sftp import Sftp
from expmonitor.sync.cache.attempts import resolve_change
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.fetch.database_transfer import DatabaseTransfer, has_new_wal
from expmonitor.sync.fetch.previewer import Previewer
from expmonitor.sync.fetch.queue import Progress, TransferQueue, TransferResult
from expmonitor.sync.fetch.transfer import FetchOptions, Transfer, is_due, is_settling
from expmonitor.sync.source import RunSource

logger = logging.getLogger(__name__)

BACKOFF_FACTOR = 3  # A slow file is not fetched again for this multiple of its download time.
_SETTLING_SECONDS = 0.02  # the pause while only a preview of a newly written map is pending
UNVERIFIED_SECONDS = 3600.0  # A run whose file has not grown for this long has probably ended.
_TRIES = 4  # After this many failures, one version of a file is tried only once a minute.


@dataclass
class _Backoff:
    entry: Entry
    until: float
    failures: int = 0


class Downloader:
    """Manages the downloads and previews of one host. Only that host's thread uses it."""

    def __init__(self, all_maps: bool, only: frozenset[str] | None, no_maps: bool = False) -> None:
        self._all_maps, self._only, self._no_maps = all_maps, only, no_maps
        self.paced = False  # Polls repeat in the background, so a slow or unsettled file can wait for a later one.
        self.previewer = Previewer(self._want_whole, _note_failure)
        self.between_requests: Callable[[], None] = lambda: None  # called repeatedly during a poll
        self._sftp: Sftp | None = None
        self._view_changes: list[tuple[RunSource, str]] = []  # maps that entered or left the view since the last step
        self._queue: TransferQueue | None = None
        self._sources: dict[CachedRun, RunSource] = {}
        self._backoff: dict[tuple[RunId, str], _Backoff] = {}
        self._cancelled: set[tuple[RunId, str]] = set()
        self._changed: set[RunSource] = set()  # sources whose copies have changed since they were last published
        self._superseded: set[RunSource] = set()  # sources with a transfer that must be repeated
        self.resumable_bytes = 0  # the bytes of partial downloads that were kept when the connection last broke
        self._extended: set[RunId] = set()  # runs that got an instalment since `take_extended`
        self._forced: set[tuple[RunId, str]] = set()
        self._to_verify: set[tuple[RunId, str]] = set()

    @property
    def busy(self) -> bool:
        return bool(self._queue or self.previewer or self._view_changes)

    def use(self, sftp: Sftp) -> None:
        """Switch to a new connection, after a login."""
        self.suspend()
        self._sftp, self._queue = sftp, TransferQueue(sftp, interactive=self.paced)
        sftp.between_requests = self.between_requests

    def suspend(self) -> None:
        """Stop all transfers, and keep their partial downloads so that later ones can resume."""
        self.previewer.suspend()
        if self._queue is not None:
            self.resumable_bytes = self._queue.suspend()
            self._changed = {source for source in self._changed if source.copy.exists}  # The rest have got nothing.
            self._publish_changes()

    def step(self) -> None:
        """Advance the previews and transfers by one round."""
        if self._queue is not None and self.busy:
            try:
                is_previewing = self.step_previews()
                self._apply_view_changes()
                if not self._queue.step(hold_maps=is_previewing) and not is_previewing and self.previewer:
                    time.sleep(_SETTLING_SECONDS)
            except LinkError:
                self.suspend()
                raise
            self._publish_changes()
            for source in self._superseded - self._changed:
                self._superseded.remove(source)
                if "" not in source.fetch_errors:
                    self.request(source, source.copy.manifest.entries, is_new=False)

    def step_previews(self) -> bool:
        """Advance the previews, which is safe during a poll. Return False if none has anything to read."""
        return self._sftp is not None and bool(self.previewer) and self.previewer.step(self._sftp)

    def _want_whole(self, source: RunSource, name: str, wanted: bool) -> None:
        if wanted:
            source.viewed.add(name)
        elif name in source.viewed:
            source.viewed.remove(name)
        else:
            return
        self._view_changes.append((source, name))

    def _apply_view_changes(self) -> None:
        assert self._queue is not None
        due, self._view_changes = self._view_changes, []
        for source, name in due:
            if (policy := source.policies(source.listing).get(name)) is None:
                continue
            self._sources[source.copy] = source
            if self._is_requested(source, name) or self._is_fetched_by_default(policy, source.holds(name)):
                self._queue_if_due(source, name, policy, source.listing[name])
                self._queue.prioritise(source.copy, name, name in source.viewed)
            else:
                self._queue.postpone(source.copy, name)

    def _is_requested(self, source: RunSource, name: str) -> bool:
        if name in source.wanted or source.wants_all or name in (self._only or ()):
            return True
        is_needed = name in source.viewed or name in source.feedback.whole_logs
        return is_needed and (source.id, name) not in self._cancelled

    def _publish_changes(self) -> None:
        """Publish each changed run once all its data has arrived, so that no read mixes two attempts."""
        assert self._queue is not None
        extended, self._queue.extended = self._queue.extended, set()
        self._extended |= {self._sources[copy].id for copy in extended}
        ready = {source for source in self._changed if not self._queue.is_fetching_data(source.copy)}
        for source in ready | {self._sources[copy] for copy in extended}:
            self._publish(source)

    def _publish(self, source: RunSource) -> None:
        self._changed.discard(source)
        self._resolve(source)
        source.publish_copy()

    def take_extended(self) -> set[RunId]:
        """Return the runs that have received an instalment since the last call, and can be read already."""
        extended, self._extended = self._extended, set()
        return extended

    @staticmethod
    def _resolve(source: RunSource) -> None:
        """Finish the pending change to a source's copy, which also saves a new run that had nothing to download."""
        if source.copy.exists and not source.copy.is_changing:
            return
        try:
            resolve_change(source)
            source.displaced_checks.clear()
        except Exception as error:  # The displaced files stay, and the next poll tries again.
            source.fetch_errors[""] = _fetch_problem("", error)

    def progress(self) -> Progress | None:
        """Return the progress of the queued transfers, or None if there are none."""
        return self._queue.progress() if self._queue else None

    def shares_fetched(self) -> dict[RunId, float]:
        """Return the share that has arrived of each source whose data or logs are being downloaded."""
        shares = self._queue.shares_fetched() if self._queue else {}
        return {self._sources[copy].id: share for copy, share in shares.items()}

    def cancel(self) -> None:
        """Cancel all transfers. Maps and large files stay cancelled until they are requested again."""
        self.previewer.cancel()
        self._view_changes.clear()
        for transfer in self._queue.cancel() if self._queue else ():
            source, name = self._sources[transfer.copy], transfer.name
            if transfer.policy.priority >= FetchPriority.MAP or transfer.total > 1 << 20:
                source.wanted.discard(name)
                source.wants_all = False
                self._cancelled.add((source.id, name))
                message = "its download was cancelled. Refresh to fetch it."
                source.fetch_errors[name] = Problem(name, ProblemKind.NOT_FETCHED, message)
        self.suspend()

    def clear_backoff(self) -> None:
        """Let the next poll fetch the files that were slow, invalid or cancelled."""
        self._backoff.clear()
        self._cancelled.clear()

    def force(self, sources: Iterable[RunSource]) -> None:
        """Make the next poll fetch all cached files of these sources again."""
        self.clear_backoff()
        self._forced = {(source.id, name) for source in sources for name in source.copy.manifest.files}

    def verify(self, source: RunSource) -> None:
        """Have the files that were only checked by samples compared with the host's in full, at the next request."""
        files = source.copy.manifest.files
        self._to_verify |= {(source.id, name) for name in source.listing if name in files and files[name].unverified}

    def request(self, source: RunSource, entries: Mapping[str, Entry], is_new: bool) -> None:
        """Queue the source's files that are due. With `is_new`, publish the source even if none is."""
        assert self._queue is not None
        self._sources[source.copy] = source
        for name, policy in self._take_listing(source, entries).items():
            self._queue_if_due(source, name, policy, entries[name])
        if is_new or source.copy.is_changing:
            self._changed.add(source)
            if not self._queue.is_fetching_data(source.copy):
                self._publish(source)

    def is_up_to_date(self, source: RunSource) -> bool:
        """Return whether `request` can be skipped while the listing stays the same. This queues nothing."""
        copy, entries = source.copy, source.listing
        if source.fetch_errors or copy.is_changing or not copy.is_unchanged_on_disk():
            return False
        for name, policy in self._take_listing(source, entries).items():
            if self._is_wanted(source, name, policy):
                wanted = self._fetch_options(source, name, policy)
                if is_due(copy.manifest.files.get(name), entries[name], wanted):
                    return False
        return True

    def _take_listing(self, source: RunSource, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        """Tell the previewer which versions of a source's maps are listed, and return the policies of all its files."""
        policies = source.policies(entries)
        self.previewer.take_listing(source, {name: entries[name] for name in policies if policies[name].layout})
        return policies

    def _is_wanted(self, source: RunSource, name: str, policy: FetchPolicy) -> bool:
        is_default = self._is_fetched_by_default(policy, name in source.copy.manifest.files)
        return not policy.is_wal and (is_default or self._is_requested(source, name))

    def _fetch_options(self, source: RunSource, name: str, policy: FetchPolicy) -> FetchOptions:
        """Return how the next transfer of a file is to treat its cached copy."""
        copy, key = source.copy, (source.id, name)
        whole, cached = self._is_requested(source, name), copy.manifest.files.get(name)
        if cached is None:
            return FetchOptions(whole)
        # A new download of a log would bring only its end, so a forced log is compared instead.
        is_forced, is_log = key in self._forced, policy.priority == FetchPriority.LOG
        is_outdated = bool(policy.sqlite_tables) and has_new_wal(copy, name)
        is_overdue = cached.unverified is not None and time.time() - cached.unverified > UNVERIFIED_SECONDS
        failure = self._backoff.get(key)
        was_empty = failure is not None and failure.failures > 0 and not failure.entry.size
        return FetchOptions(
            whole,
            afresh=(is_forced and not is_log) or is_outdated or not copy.is_intact(name),
            verified=is_forced or (is_overdue and cached.is_of(source.listing[name])) or key in self._to_verify,
            empty=policy.appended and was_empty and not name.endswith(".json"),  # A document is rewritten as a whole.
        )

    def _is_fetched_by_default(self, policy: FetchPolicy, is_cached: bool) -> bool:
        if self._only is not None:
            return False
        if self._no_maps and policy.priority >= FetchPriority.MAP:
            return is_cached
        with_maps = self._all_maps and (policy.is_map or policy.goes_with_maps)
        return policy.priority < FetchPriority.ON_DEMAND or with_maps or is_cached

    def _is_backing_off(self, key: tuple[RunId, str], entry: Entry) -> bool:
        backoff = self._backoff.get(key)
        if backoff is None or time.monotonic() >= backoff.until:
            return False
        return backoff.entry == entry if backoff.failures else self.paced

    def _queue_if_due(self, source: RunSource, name: str, policy: FetchPolicy, entry: Entry) -> None:
        assert self._queue is not None
        copy, key = source.copy, (source.id, name)
        if not self._is_wanted(source, name, policy) or (copy, name) in self._queue:
            return
        cached, wanted = copy.manifest.files.get(name), self._fetch_options(source, name, policy)
        if not is_due(cached, entry, wanted):
            source.fetch_errors.pop(name, None)
        elif (
            (self.paced and is_settling(cached, entry, wanted))
            or self._is_backing_off(key, entry)
            or (key in self._cancelled and not wanted.whole)
        ):
            return
        elif entry.size > policy.limit:
            source.fetch_errors[name] = problem_with(name, too_large(entry.size, policy.limit))
        else:
            self._forced.discard(key)
            self._to_verify.discard(key)
            kind = DatabaseTransfer if policy.sqlite_tables else Transfer
            transfer = kind(copy, join(source.folder, name), name, policy, wanted)
            self._queue.add(transfer, partial(self._on_transfer_end, source))
            self._queue.prioritise(copy, name, name in source.viewed)

    def _on_transfer_end(self, source: RunSource, result: TransferResult) -> None:
        transfer, error = result.transfer, result.error
        name, key, now = transfer.name, (source.id, transfer.name), time.monotonic()
        last = self._backoff.pop(key, None)
        if error is None:
            logger.debug("%s: fetched %s of %s in %.2f s", source.id, size_text(transfer.done), name, result.seconds)
            source.fetch_errors.pop(name, None)
            self._cancelled.discard(key)
            if result.seconds > 2 and not transfer.policy.appended:
                self._backoff[key] = _Backoff(transfer.entry, now + BACKOFF_FACTOR * result.seconds)
        else:
            failures = last.failures + 1 if last and last.entry == transfer.entry else 1
            self._backoff[key] = _Backoff(transfer.entry, now + (60 if failures >= _TRIES else 0), failures)
            source.fetch_errors[name] = _fetch_problem(name, error)
        if transfer.superseded:
            self._superseded.add(source)
        if result.changed and transfer.checked:
            if name in source.checked_files and source.copy.manifest.before:
                source.displaced_checks.setdefault(name, source.checked_files[name])
            source.checked_files[name] = transfer.checked
        if result.changed or source.copy.manifest.before:
            self._changed.add(source)


def _note_failure(source: RunSource, name: str, error: Exception) -> None:
    source.fetch_errors[name] = _fetch_problem(name, error)


def _fetch_problem(name: str, error: Exception) -> Problem:
    if isinstance(error, OSError) and error.errno == errno.ENOENT:
        return problem_with(name, IncompleteFile("it vanished as it was being fetched"))
    if isinstance(error, ConnectionError):  # The second channel has failed, so the next try uses the main one.
        return problem_with(name, IncompleteFile("its download was interrupted"))
    if isinstance(error, PARSE_ERRORS):
        return problem_with(name, error)
    if isinstance(error, MonitorError):  # It concerns the cache, and names the folder itself.
        return Problem("", ProblemKind.NOT_FETCHED, str(error))
    return Problem(name, ProblemKind.UNEXPECTED, unexpected(error))
