"""Brings one remote file into the cache, so that a torn or missing one never replaces a good copy."""

from __future__ import annotations

import os
import shutil
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from expmonitor.errors import Torn
from expmonitor.files import CheckedFile, Entry, FetchPolicy, FetchPriority, InCommit, Rewriting, version_of
from expmonitor.sources.cached_run import CachedRun
from expmonitor.sources.changes import displace, is_displaced
from expmonitor.sources.disk import holds
from expmonitor.sources.lanes import Lanes, Piece, Pieces
from expmonitor.sources.manifest import CachedFile
from expmonitor.sources.part_file import RESUMABLE, PartFile
from expmonitor.sources.sftp import Task
from expmonitor.sources.sftp_packets import Reply

LOG_TAIL = 4 << 20
# SFTP times are whole seconds and a map keeps its size, so a second write in the same second is invisible.
# A copy is therefore compared again until it is SETTLE_SECONDS old, unless the host's own time stamps
# show that the file was OLD_SECONDS old already.
SETTLE_SECONDS = 2.0
OLD_SECONDS = 10
COMPARED_WHOLE = 64 << 20  # an appended file up to this size, whose time alone has changed
_INSTALMENT_SECONDS = 1.0
_SPOT = 2048
_SPOTS = 16
_READ_AHEAD = 160  # pieces
_JOURNAL_LOOKS = 5


def is_due(cached: CachedFile | None, entry: Entry, policy: FetchPolicy, whole: bool) -> bool:
    return (
        cached is None
        or not cached.is_of(entry)
        or cached.unsettled is not None
        or bool(policy.holes)
        or (whole and cached.skipped > 0)
    )


def is_settling(cached: CachedFile | None, entry: Entry, policy: FetchPolicy, whole: bool) -> bool:
    """Whether it is due only to be compared, and too soon for that to settle it."""
    if cached is None or cached.unsettled is None or is_due(cached._replace(unsettled=None), entry, policy, whole):
        return False
    return abs(time.time() - cached.unsettled) < SETTLE_SECONDS


class Transfer:
    """`run` is a task that downloads; `commit` then installs the result, under the run's lock.

    What is appended to a copy may be committed in instalments on the way.
    """

    def __init__(self, copy: CachedRun, remote: str, name: str, policy: FetchPolicy, whole: bool, afresh: bool) -> None:
        self.copy, self.remote, self.name, self.policy, self.whole = copy, remote, name, policy, whole
        self.entry = copy.manifest.entries[name]
        self._cached = cached = copy.manifest.files.get(name)
        self._path = copy.path(name)
        self._afresh = afresh or bool(whole and cached and cached.skipped)
        self.done = 0
        self.total = self.entry.size
        if cached and (policy.appended or cached.is_of(self.entry)) and not self._afresh:
            self.total = max(0, self.entry.size - cached.size)
        if policy.priority == FetchPriority.LOG and not whole:
            self.total = min(self.total, policy.tail or LOG_TAIL)
        self.share = 1  # how many transfers use the link just now
        self.backlog = 0.8  # seconds that a later request may have to wait behind its reads
        self.overtaken = False  # the copy is no longer the one that it set out from
        self.checked: CheckedFile | None = None
        self.part = PartFile(copy, name)
        self._extends: int | None = None  # the local size to which the part is to be added
        self._skips_ahead = False
        self._committed_at = time.monotonic()
        self._result: CachedFile | None = None
        self._last_look: Reply | None = None  # at the file, if it could be asked for behind the last read

    @property
    def is_compressible(self) -> bool:
        return not self.policy.is_map

    def run(self, lanes: Lanes) -> Task[None]:
        sftp = self._sftp = lanes.sftp
        opened = sftp.open(self.remote)
        yield
        self._handle = opened.data()
        self._pieces = Pieces(lanes, self.remote, self._handle, self.is_compressible)
        try:
            if not (yield from self._continue()):
                yield from self._replace()
        finally:
            self._pieces.close()
            sftp.release(self._handle)

    def _continue(self) -> Task[bool]:
        """Confirms or extends the copy that we hold. False if the file must come afresh."""
        cached, entry, size = self._cached, self.entry, self.copy.size_on_disk(self.name)
        if size is None and self._comes_in_instalments():
            cached, size = CachedFile(0, entry.mtime, appended=True), 0
        elif cached is None or size is None or self._afresh:
            return False
        end, began = cached.skipped + size, time.time()
        if not self._may_continue(cached, end):
            return False
        grew = end < entry.size
        spots = (0, size // 2, size - _SPOT) if grew else _spread(size)
        if size and not (yield from self._agrees(self._path, cached.skipped, (*spots, *self.policy.holes))):
            return False
        unsettled = cached.unsettled
        if grew:
            unsettled = began if self._is_fresh(0) else None
        elif unsettled is not None and abs(began - unsettled) >= SETTLE_SECONDS:
            unsettled = None
        self._result = CachedFile(end, entry.mtime, cached.skipped, self.policy.appended, unsettled)
        if grew:
            self._extends = size
            yield from self._download(end, entry.size)
        return True

    def _comes_in_instalments(self) -> bool:
        return self.policy.appended and self.policy.priority != FetchPriority.LOG and self.entry.size > RESUMABLE

    def _may_continue(self, cached: CachedFile, end: int) -> bool:
        """Whether spots can settle it."""
        entry, is_log = self.entry, self.policy.priority == FetchPriority.LOG
        if end == entry.size and cached.is_of(entry):
            return True
        if not self.policy.appended or end > entry.size:
            return False
        if end == entry.size == cached.size:  # edited, or only touched
            return is_log or end > COMPARED_WHOLE
        # A log that ran far ahead while we were away: take only its new end.
        self._skips_ahead = is_log and not self.whole and entry.size - end > 16 * (self.policy.tail or LOG_TAIL)
        return not self._skips_ahead

    def _is_fresh(self, accessed: float) -> bool:
        newest = max(accessed, self.entry.mtime, self.copy.newest_mtime)
        return newest - self.entry.mtime < OLD_SECONDS

    def _replace(self) -> Task[None]:
        for _ in range(3):
            entry, began = self.entry, time.time()
            tail_only = self.policy.priority == FetchPriority.LOG and not self.whole
            skipped = max(0, entry.size - (self.policy.tail or LOG_TAIL)) if tail_only else 0
            self.part.discard()
            commit = yield from self._last_commit()
            resumed = 0 if skipped or self.policy.journal else self.part.resume(entry)
            received = resumed + (yield from self._download(skipped + resumed, entry.size))
            if self._last_look is None:
                self._last_look = self._sftp.look(self.remote)
                yield
            after = self._last_look.attributes()
            self.entry = Entry(after.size, after.mtime)
            if self.entry.size > self.policy.limit:
                break
            grew = self.policy.appended and self.entry.size > entry.size
            if skipped + received != entry.size or not (grew or self.entry == entry):
                continue
            if commit != (yield from self._last_commit()):
                continue
            fresh = self._is_fresh(after.atime)
            if (yield from self._is_one_version(received, fresh, resumed)):
                self._check()
                self._result = CachedFile(
                    entry.size, entry.mtime, skipped, self.policy.appended, began if fresh else None
                )
                return
        raise Torn("it changed while it was being fetched")

    def _last_commit(self) -> Task[bytes]:
        """A database's first bytes, at a moment when no change to it is half made. Empty for any other file."""
        if (journal := self.policy.journal) is None:
            return b""
        for _ in range(_JOURNAL_LOOKS):
            before = self._sftp.read(self._handle, 0, _SPOT)
            opened = self._sftp.open(self.remote + journal.suffix)
            after = self._sftp.read(self._handle, 0, _SPOT)
            yield
            try:
                handle = opened.data()
            except FileNotFoundError:
                is_idle = True
            else:
                try:
                    start = self._sftp.read(handle, 0, len(journal.start))
                    yield
                    is_idle = start.data() != journal.start
                finally:
                    self._sftp.release(handle)
            if is_idle and before.data() == after.data():
                return after.data()
        raise InCommit

    def _is_one_version(self, received: int, fresh: bool, resumed: int) -> Task[bool]:
        """A rewrite between two reads gives old and new bytes mixed, with no error."""
        assert self.part.path
        may_be_empty = self.policy.priority == FetchPriority.LOG or self.policy.is_transient
        if not received and self._cached and self._cached.size and not may_be_empty:
            raise Torn("it is empty just now")
        if resumed or (fresh and not self.policy.appended and received > self._sftp.chunk):
            return (yield from self._agrees(self.part.path, 0, _spread(received)))
        return True

    def _check(self) -> None:
        """Raises unless the download is whole."""
        assert self.part.path
        if check := self.policy.check:
            self.checked = CheckedFile(check, version_of(self.part.path), check(self.part.path))

    def _agrees(self, path: Path, skipped: int, offsets: Iterable[int]) -> Task[bool]:
        """Whether the remote file has the local one's bytes at these spots."""
        spots = []
        with path.open("rb") as file:
            for offset in {max(0, offset) for offset in offsets}:
                if ours := os.pread(file.fileno(), _SPOT, offset):
                    spots.append((ours, self._sftp.read(self._handle, skipped + offset, len(ours))))
        if spots:
            yield
        return all(reply.data() == ours for ours, reply in spots)

    def _download(self, start: int, end: int) -> Task[int]:
        """Adds to the part, and returns how much, which is short if the file shrank."""
        self.done, self.total, self._last_look = 0, end - start, None
        if not self.total:
            self.part.write()
        pending: deque[Piece] = deque()
        asked, window = start, 16.0
        while self.done < self.total:
            while asked < end and len(pending) < max(2, window // self.share):
                pending.append(self._pieces.ask(asked, end - asked))
                asked += pending[-1].length
                if asked == end and self._extends is None and self._pieces.in_order:
                    self._last_look = self._sftp.look(self.remote)
            yield
            chunks = []
            for _ in range(len(pending) if asked == end and self.share > 1 else max(1, len(pending) // 4)):
                piece = pending.popleft()
                data, seconds = piece.wait()
                chunks.append(data)
                self.done += len(data)
                if len(data) < piece.length:
                    asked, self._last_look = start + self.done, None
                    pending.clear()
                    break
            self.part.write(*chunks)
            if not chunks[-1]:
                break
            # What is asked for cannot be overtaken, so ask for little more than fills the link: curves and slices wait
            # behind it. A step takes a quarter of the window, so four of them make the whole correction.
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
        """True if the copy changed."""
        files = self.copy.manifest.files
        assert self._result
        if self.name not in files and self._extends is None and self.part.path:  # it has gone to an earlier attempt
            self._cached = None
        if files.get(self.name) != self._cached:  # another program was quicker
            self.overtaken = True
            return True
        changed = self._extend() if self._extends is not None else self._install()
        if not self.overtaken:
            files[self.name] = self._cached = self._result
        return changed

    def _extend(self) -> bool:
        assert self._result and self._extends is not None
        if (self.copy.size_on_disk(self.name) or 0) != self._extends:
            self.overtaken = True
        elif self.part.path:
            added = self.part.size
            if self._extends:
                with self.part.path.open("rb") as part, self._path.open("ab") as file:
                    shutil.copyfileobj(part, file)
            else:
                self.part.move_to(self._path)
            self._extends += added
            self._result = self._result._replace(size=self._result.skipped + self._extends)
            self._committed_at = time.monotonic()
            self.part.discard()
        return True

    def _install(self) -> bool:
        if self.part.path is None:
            return False
        if self._path.exists():
            if not self._make_way(self.part.path):
                return self.overtaken
            with self.part.path.open("rb") as part:  # a power cut must not swap a good copy for an empty one
                os.fsync(part.fileno())
        self.part.move_to(self._path)
        return True

    def _make_way(self, part: Path) -> bool:
        """Displaces the old copy, unless the new one has all its bytes. False if the old one is to stay."""
        copy, old, new = self.copy, self._cached, self._result
        assert new
        if self.policy.rewriting == Rewriting.ROUTINE:
            if copy.manifest.before and not is_displaced(copy, self.name):
                displace(copy, self.name)
            return True
        size = self._path.stat().st_size
        if old is None or self._skips_ahead or (size != old.local_size and old.is_of(self.entry)):  # or it is damaged
            return True
        if holds(part, self._path, old.skipped - new.skipped):
            return size != self.part.size
        if is_displaced(copy, self.name):  # and not judged yet, so this one would be lost
            self.overtaken = True
            return False
        displace(copy, self.name)
        return True


def _spread(size: int) -> range:
    """Spots from the first bytes to the last; they cover a small file whole."""
    return range(size - _SPOT, -_SPOT, -max(_SPOT, (size - _SPOT) // (_SPOTS - 1)))
