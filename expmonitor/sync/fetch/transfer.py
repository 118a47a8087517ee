"""Downloads one remote file into the cache. An incomplete or missing file never replaces a good copy."""

import shutil
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from expmonitor.model.errors import IncompleteFile
from expmonitor.model.files import (
    ALWAYS_VERIFIED,
    CheckedFile,
    Entry,
    FetchPolicy,
    FetchPriority,
    Rewriting,
    size_text,
    version_of,
)
from expmonitor.model.system import flush_to_disk
from expmonitor.remote.ssh.sftp import Task
from expmonitor.remote.ssh.sftp_packets import Reply
from expmonitor.sync.cache import integrity
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.changes import displace, is_displaced
from expmonitor.sync.cache.manifest import CachedFile
from expmonitor.sync.fetch.download_channels import DownloadChannels, Piece, PieceReader
from expmonitor.sync.fetch.part_file import RESUMABLE, PartFile

LOG_TAIL = 4 << 20
# SFTP times are whole seconds and a map keeps its size, so a second write in the same second is invisible.
# A copy is therefore compared again until it is SETTLE_SECONDS old, unless the host's own time stamps
# show that the file was OLD_SECONDS old already.
SETTLE_SECONDS = 2.0
OLD_SECONDS = 10
_MAX_COMPARED_BYTES = 64 << 20  # An appended file up to this size is fetched again if only its time changes.
_INSTALMENT_SECONDS = 1.0
_SAMPLE_BYTES = 2048
_SAMPLES = 16
_HOLE_SAMPLE = 32
_READ_AHEAD = 160  # pieces
_TAILS_BEHIND = 16  # A log that has grown by more than this many of its tails is continued after a gap.
_SHORTEST_HOLE, _SHORTEST_APPENDED_HOLE = 512, 16  # Binary formats have shorter runs of zeros of their own.


class FetchOptions(NamedTuple):
    """How thoroughly a file is to be fetched."""

    whole: bool = False  # A long log is fetched in full.
    afresh: bool = False  # The cached copy is not used.
    verified: bool = False  # Every byte of the cached copy is compared with the host's.
    empty: bool = False  # An empty file is accepted, since it has stayed empty and so is not just being rewritten.


def is_due(cached: CachedFile | None, entry: Entry, options: FetchOptions) -> bool:
    """Return whether a file has to be downloaded, or compared with its cached copy."""
    if cached is None or options.afresh or options.verified or not cached.is_of(entry):
        return True
    return cached.unsettled is not None or bool(cached.holes) or (options.whole and cached.skipped > 0)


def is_settling(cached: CachedFile | None, entry: Entry, options: FetchOptions) -> bool:
    """Return whether a file is due only for its confirming comparison, and it is too soon to make that."""
    if cached is None or cached.unsettled is None or is_due(cached._replace(unsettled=None), entry, options):
        return False
    return abs(time.time() - cached.unsettled) < SETTLE_SECONDS


class Transfer:
    """The download of one file. The task `run` fetches it, and `commit` installs it under the run's lock.

    What is appended to a copy may be committed in instalments on the way.
    """

    def __init__(self, copy: CachedRun, remote: str, name: str, policy: FetchPolicy, options: FetchOptions) -> None:
        self.copy, self.remote, self.name, self.policy, self._options = copy, remote, name, policy, options
        self.entry = copy.manifest.entries[name]
        self._cached = cached = copy.manifest.files.get(name)
        self._path = copy.path(name)
        self._is_intact = cached is not None and copy.is_intact(name)
        self._afresh = options.afresh or not self._is_intact or bool(options.whole and cached and cached.skipped)
        self._is_log = policy.priority == FetchPriority.LOG
        self.is_compressible = not policy.is_map
        self._tail = policy.tail or LOG_TAIL
        self.done = 0
        self.total = self.entry.size
        if cached and (policy.appended or cached.is_of(self.entry)) and not (self._afresh or options.verified):
            self.total = max(0, self.entry.size - cached.size)
        if self._is_log and not options.whole:
            self.total = min(self.total, self._tail)
        self.concurrent = 1  # the number of transfers that share the connection
        self.backlog = 0.8  # seconds that a later request may have to wait behind its reads
        self.superseded = False  # The cached file has changed since this transfer began.
        self.checked: CheckedFile | None = None
        self.part = PartFile(copy, name)
        self._extends: int | None = None  # the local size to which the part is to be added
        self._committed_at = time.monotonic()
        self._result: CachedFile | None = None
        self._final_stat: Reply | None = None  # the file's attributes, if requested behind the last read

    def run(self, channels: DownloadChannels) -> Task[None]:
        """Bring the cached copy up to date, or else download the whole file, without installing anything yet."""
        self._channels, self._sftp = channels, channels.session_for(self.total)
        opened = self._sftp.open(self.remote)
        yield
        self._handle = opened.data()
        self._pieces = PieceReader(channels, self._sftp, self.remote, self._handle, self.is_compressible)
        try:
            if not (yield from self._continue()):
                yield from self._replace()
        finally:
            self._pieces.close()
            self._sftp.release(self._handle)

    def _continue(self) -> Task[bool]:
        """Confirm, repair or extend the cached copy. Return False if the file must be fetched again."""
        cached, entry, began = self._cached, self.entry, time.time()
        size = self.copy.size_on_disk(self.name)
        if size is None and self.policy.appended and not self._is_log and entry.size > RESUMABLE:
            cached, size = CachedFile(0, entry.mtime, appended=True), 0  # Its curves can be shown while it arrives.
        elif cached is None or size is None or self._afresh or not self._may_continue(cached, cached.skipped + size):
            return False
        end, has_changed = cached.skipped + size, not cached.is_of(entry)
        in_full = self._options.verified or (has_changed and size - cached.last_gap <= ALWAYS_VERIFIED)
        if in_full:
            difference = yield from self._compare_in_full(cached, size)
        else:
            difference = yield from self._compare(self._path, cached.skipped, _samples(cached, size, entry))
        self._result = cached._replace(
            size=end,
            mtime=entry.mtime,
            appended=self.policy.appended,
            unsettled=self._unsettled(cached, began, end < entry.size),
            holes=tuple(hole for hole in cached.holes if began - hole.found < integrity.HOLE_SECONDS),
            unverified=None if in_full else (began if has_changed or cached.holes else cached.unverified),
        )
        if difference is not None:
            return (yield from self._fill_hole(cached, difference))
        if self._is_far_ahead(end):
            yield from self._skip_ahead(size)
        elif end < entry.size:
            self._extends = size
            yield from self._download(end, entry.size, self.part.write)
        return True

    def _may_continue(self, cached: CachedFile, end: int) -> bool:
        """Return whether comparing the cached copy with the host's file is worth more than a new download."""
        entry = self.entry
        if end == entry.size and cached.is_of(entry):
            return True
        if not self.policy.appended or end > entry.size:
            return False
        is_edited_or_touched = end == entry.size == cached.size
        return not is_edited_or_touched or self._is_log or end > _MAX_COMPARED_BYTES

    def _unsettled(self, cached: CachedFile, now: float, has_grown: bool) -> float | None:
        if has_grown:
            return now if self._is_fresh(0) else None
        return None if cached.unsettled is None or abs(now - cached.unsettled) >= SETTLE_SECONDS else cached.unsettled

    def _is_far_ahead(self, end: int) -> bool:
        return self._is_log and not self._options.whole and self.entry.size - end > _TAILS_BEHIND * self._tail

    def _fill_hole(self, cached: CachedFile, difference: int) -> Task[bool]:
        """Download the file again from the hole in which it differs. Return False if it differs elsewhere."""
        hole = next((hole for hole in cached.holes if hole.start <= difference < hole.end), None)
        if hole is None or not self.policy.appended:
            return False
        assert self._result
        end = cached.size if self._is_far_ahead(cached.size) else self.entry.size
        self.part.begin_with(self._path, hole.start)
        yield from self._download(cached.skipped + hole.start, end, self.part.write)
        self._result = self._result._replace(size=cached.skipped + self.part.size)
        return True

    def _skip_ahead(self, size: int) -> Task[None]:
        """Continue a log with its last lines, after a line that stands for all that is left out."""
        assert self._result
        chunks: list[bytes] = []
        start = self.entry.size - self._tail
        end = start + (yield from self._download(start, self.entry.size, lambda *more: chunks.extend(more)))
        data = b"".join(chunks)
        data = data[max(data.find(b"\n"), 0) + 1 :]
        # The carriage return erases the unfinished line that the copy may end with.
        marker = f"\r[{size_text(end - len(data) - self._result.size)} of this log were not downloaded]\n".encode()
        self.part.begin_with(self._path, size)
        self.part.write(marker, data)
        self._result = self._result._replace(size=end, skipped=end - self.part.size, last_gap=size + len(marker))

    def _is_fresh(self, accessed: float) -> bool:
        """Return whether the file is so new that it could still change without its mtime changing."""
        newest = max(accessed, self.entry.mtime, self.copy.newest_mtime)
        return newest - self.entry.mtime < OLD_SECONDS

    def _bytes_to_skip(self) -> int:
        """Return where the download of a log starts. It covers a copy that is replaced only for being damaged."""
        if not self._is_log or self._options.whole:
            return 0
        skipped, cached = max(0, self.entry.size - self._tail), self._cached
        if cached and self._afresh and not self._is_far_ahead(cached.size):
            return 0 if cached.last_gap and cached.size <= _MAX_COMPARED_BYTES else min(skipped, cached.skipped)
        return skipped

    def _replace(self) -> Task[None]:
        """Download the file from its start, and try again if it changes meanwhile."""
        for _ in range(3):
            entry, began, skipped = self.entry, time.time(), self._bytes_to_skip()
            self.part.discard()
            resumed = 0 if skipped else self.part.resume(entry)
            received = yield from self._download(skipped + resumed, entry.size, self.part.write, then_stat=True)
            received += resumed
            if self._final_stat is None:
                self._final_stat = self._sftp.request_stat(self.remote)
                yield
            after = self._final_stat.attributes()
            self.entry = Entry(after.size, after.mtime)
            if self.entry.size > self.policy.limit:
                break
            grew = self.policy.appended and self.entry.size > entry.size
            if skipped + received != entry.size or not (grew or self.entry == entry):
                continue
            fresh = self._is_fresh(after.atime)
            if (yield from self._is_one_version(received, fresh, resumed)):
                self._check()
                unsettled = began if fresh else None
                self._result = CachedFile(entry.size, entry.mtime, skipped, self.policy.appended, unsettled)
                return
        raise IncompleteFile("it changed while it was being fetched")

    def _is_one_version(self, received: int, fresh: bool, resumed: int) -> Task[bool]:
        """Return whether the download is consistent. A rewrite between two reads mixes old and new bytes."""
        assert self.part.path
        if not received and self._cached and self._cached.size and not (self._is_log or self._options.empty):
            raise IncompleteFile("it is empty just now")
        if resumed or (fresh and not self.policy.appended and received > self._sftp.chunk):
            ranges = integrity.spread_samples(0, received, _SAMPLE_BYTES, _SAMPLES)
            return (yield from self._compare(self.part.path, 0, ranges)) is None
        return True

    def _check(self) -> None:
        """Run the policy's check, which raises an error unless the download is complete."""
        assert self.part.path
        if check := self.policy.check:
            self.checked = CheckedFile(check, version_of(self.part.path), check(self.part.path))

    def _compare(self, path: Path, skipped: int, ranges: Iterable[tuple[int, int]]) -> Task[int | None]:
        """Return the first local offset in these ranges at which the remote file differs, or None if it agrees."""
        samples = [(start, ours) for start, ours in integrity.read_samples(path, ranges) if ours]
        replies = [self._sftp.read(self._handle, skipped + start, len(ours)) for start, ours in samples]
        if samples:
            yield
        for (start, ours), reply in zip(samples, replies, strict=True):
            if (offset := integrity.first_difference(ours, reply.data())) is not None:
                return start + offset
        return None

    def _compare_in_full(self, cached: CachedFile, size: int) -> Task[int | None]:
        """Return the first local offset at which the remote file differs from the copy, or None if it agrees."""
        position, differences = cached.last_gap, []

        def compare(*chunks: bytes) -> None:
            nonlocal position
            theirs = b"".join(chunks)
            with self._path.open("rb") as file:
                file.seek(position)
                if (offset := integrity.first_difference(file.read(len(theirs)), theirs)) is not None:
                    differences.append(position + offset)
            position += len(theirs)

        if position < size:
            yield from self._download(cached.skipped + position, cached.skipped + size, compare)
        return min(differences, default=None if position >= size else position)

    def _download(
        self,
        start: int,
        end: int,
        write: Callable[..., None],
        then_stat: bool = False,
        pieces: PieceReader | None = None,
    ) -> Task[int]:
        """Pass a range of the file to `write` in order. Return its length, which is short if the file shrank.

        With `then_stat`, the file's attributes are requested right behind the last read.
        """
        self.done, self.total, self._final_stat = 0, end - start, None
        if not self.total:
            write()
        pieces = pieces or self._pieces
        pending: deque[Piece] = deque()
        asked, window = start, 16.0
        while self.done < self.total:
            while asked < end and len(pending) < max(2, window // self.concurrent):
                pending.append(pieces.request(asked, end - asked))
                asked += pending[-1].length
                if asked == end and then_stat and pieces.in_order:
                    self._final_stat = self._sftp.request_stat(self.remote)
            yield
            chunks = []
            for _ in range(len(pending) if asked == end and self.concurrent > 1 else max(1, len(pending) // 4)):
                piece = pending.popleft()
                data, seconds = piece.wait()
                chunks.append(data)
                self.done += len(data)
                if len(data) < piece.length:
                    asked, self._final_stat = start + self.done, None
                    pending.clear()
                    break
            write(*chunks)
            if not chunks[-1]:
                break
            # Requests are answered in order, so curves and slices wait behind these. The window therefore stays just
            # large enough to fill the link. Each step uses a quarter of it, and makes a quarter of the correction.
            ratio = (self._sftp.round_trip + self.backlog) / max(seconds, 1e-6)
            window = min(max(window * min(ratio**0.25, 2), 2), _READ_AHEAD)
        return self.done

    @property
    def has_instalment(self) -> bool:
        """Whether `commit` could add something to the copy before the download has ended."""
        return self._extends is not None and self.part.size > 0

    @property
    def instalment_is_due(self) -> bool:
        return self.has_instalment and time.monotonic() - self._committed_at > _INSTALMENT_SECONDS

    def commit(self) -> bool:
        """Install what has been downloaded, and return whether the copy has changed. The caller holds the lock."""
        files = self.copy.manifest.files
        assert self._result
        if self.name not in files and self._extends is None and self.part.path:  # It was moved to an attempt.
            self._cached = None
        if files.get(self.name) != self._cached:  # Another process has updated it first.
            self.superseded = True
            return True
        changed = self._extend() if self._extends is not None else self._install()
        if not self.superseded:
            self._cached = self._result
            self.copy.record(self.name, self._result)
        return changed

    def _extend(self) -> bool:
        assert self._result and self._extends is not None
        if (self.copy.size_on_disk(self.name) or 0) != self._extends:
            self.superseded = True
        elif self.part.path:
            added = self.part.size
            if self._extends:
                with self.part.path.open("rb") as part, self._path.open("ab") as file:
                    shutil.copyfileobj(part, file)
            else:
                self.part.move_to(self._path)
            self._extends += added
            scanned = 0 if self._result.checksum is None or not self._cached else self._cached.local_size
            self._result = self._scanned(self._path, scanned, self._extends)
            self._committed_at = time.monotonic()
            self.part.discard()
        return True

    def _scanned(self, path: Path, start: int, end: int) -> CachedFile:
        """Return the result for a file of `end` bytes, of which the first `start` have been scanned already."""
        result, policy = self._result, self.policy
        assert result
        shortest = _SHORTEST_APPENDED_HOLE if policy.appended else _SHORTEST_HOLE
        has_own_zeros = policy.is_map or policy.sqlite_tables
        checksum, holes = integrity.scan(
            path, start, end, (result.checksum or 0) if start else 0, None if has_own_zeros else shortest
        )
        holes = [hole for hole in (*(result.holes if start else ()), *holes) if hole.start >= result.last_gap]
        size = result.skipped + end if policy.appended else result.size
        return result._replace(size=size, checksum=checksum, holes=tuple(integrity.longest(holes)))

    def _install(self) -> bool:
        if self.part.path is None:
            return False
        assert self._result
        self._result = self._scanned(self.part.path, 0, self.part.size)
        if self._path.exists():
            if not self._displace_old_copy(self.part.path):
                return self.superseded
            flush_to_disk(self.part.path)  # A power cut must not replace a good copy with an empty one.
        self.part.move_to(self._path)
        return True

    def _displace_old_copy(self, part: Path) -> bool:
        """Set the old copy aside, unless the new one contains it. Return False if the old one must stay in place."""
        copy, old, new = self.copy, self._cached, self._result
        assert new
        if self.policy.rewriting == Rewriting.ROUTINE:
            if copy.manifest.before and not is_displaced(copy, self.name):
                displace(copy, self.name)
            return True
        if old is None or (not self._is_intact and self._repairs(part, old)):
            return True
        # After a new gap, the part starts with the whole of the old copy.
        shift, start = (0, 0) if new.last_gap else (old.skipped - new.skipped, old.last_gap)
        if integrity.contains(part, self._path, shift, start, filling_zeros=bool(old.holes)):
            return old.checksum != new.checksum or self._path.stat().st_size != self.part.size
        if is_displaced(copy, self.name):  # An earlier version awaits a decision, and this one would be lost.
            self.superseded = True
            return False
        displace(copy, self.name)
        return True

    def _repairs(self, part: Path, old: CachedFile) -> bool:
        """Return whether a download holds what the damaged copy should have held."""
        if old.is_of(self.entry) or (self._is_log and self.entry.size >= old.size):
            return True
        return self.part.size >= old.local_size and integrity.checksum_of(part, old.local_size) == old.checksum


def _samples(cached: CachedFile, size: int, entry: Entry) -> list[tuple[int, int]]:
    """Return the ranges of a copy, as offset and length, that are compared in place of all of it."""
    start, has_changed = cached.last_gap, not cached.is_of(entry)
    ranges = integrity.spread_samples(start, size, _SAMPLE_BYTES, _SAMPLES)
    if cached.skipped + size < entry.size:
        ranges = [(offset, _SAMPLE_BYTES) for offset in (start, (start + size) // 2, max(start, size - _SAMPLE_BYTES))]
    elif cached.holes and cached.unsettled is None and not has_changed:
        ranges = []  # Only its holes need to be compared.
    for hole in cached.holes:
        length = min(_HOLE_SAMPLE, hole.end - hole.start)
        ranges += [(hole.start, length), (hole.end - length, length)]
    return ranges
