"""Brings one remote file into the cache, so that a torn or missing one never replaces a good copy."""

from __future__ import annotations

import os
import shutil
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from expmonitor.errors import Torn
from expmonitor.files import CheckedFile, Entry, FetchPolicy, FetchPriority, HistoryFingerprint, version_of
from expmonitor.sources.cache import CachedFile, CachedRun, disk_problem

if TYPE_CHECKING:
    from expmonitor.sources.sftp import Reply, Sftp, Task

LOG_TAIL = 4 << 20
# SFTP times are whole seconds and a map keeps its size, so a second write in the same second is invisible.
# A copy is therefore compared again until it is SETTLE_SECONDS old, unless the host's own time stamps
# show that the file was OLD_SECONDS old already.
SETTLE_SECONDS = 2.0
OLD_SECONDS = 10
_SPOT = 2048
_SPOTS = 16
_READ_AHEAD = 96


def is_due(cached: CachedFile | None, entry: Entry, policy: FetchPolicy, whole: bool) -> bool:
    return (
        cached is None
        or not cached.is_of(entry)
        or cached.unsettled is not None
        or bool(policy.holes)
        or (whole and cached.skipped > 0)
    )


class Transfer:
    """`run` is a task that downloads; `commit` then installs the result, under the run's lock."""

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
            self.total = min(self.total, LOG_TAIL)
        self.share = 1  # how many transfers use the link just now
        self.checked: CheckedFile | None = None
        self._part: Path | None = None
        self._extends: int | None = None  # the local size to which the part is to be added
        self._mends = False
        self._result: CachedFile | None = None

    def run(self, sftp: Sftp) -> Task[None]:
        opened = sftp.open(self.remote)
        yield
        self._sftp, self._handle = sftp, opened.data()
        try:
            if not (yield from self._continue()):
                yield from self._replace()
        except BaseException:
            self.discard()
            raise
        finally:
            sftp.release(self._handle)

    def _continue(self) -> Task[bool]:
        """Confirms or extends the copy that we hold. False if the file must come afresh."""
        cached, entry = self._cached, self.entry
        if cached is None or self._afresh:
            return False
        size = self._path.stat().st_size
        end = cached.skipped + size
        same = cached.is_of(entry) and end == entry.size
        if not same and not (self.policy.appended and end <= entry.size):
            return False
        if self.policy.priority == FetchPriority.LOG and not self.whole and entry.size - end > 16 * LOG_TAIL:
            self._mends = True  # it ran far ahead while we were away: take only its new end
            return False
        began = time.time()
        if not (yield from self._agrees(self._path, cached.skipped, self.policy.holes)):
            self._mends = True
            return False
        spots = (0, size - _SPOT) if self.policy.appended and end < entry.size else _spread(size)
        if not (yield from self._agrees(self._path, cached.skipped, spots)):
            return False
        if end < entry.size:
            self._extends = size
            end += yield from self._download(end, entry.size)
        settled = self.policy.appended or cached.unsettled is None or abs(began - cached.unsettled) >= SETTLE_SECONDS
        self._result = cached._replace(size=end, mtime=entry.mtime, unsettled=None if settled else cached.unsettled)
        return True

    def _replace(self) -> Task[None]:
        for _ in range(3):
            entry, began = self.entry, time.time()
            tail_only = self.policy.priority == FetchPriority.LOG and not self.whole
            skipped = max(0, entry.size - LOG_TAIL) if tail_only else 0
            received = yield from self._download(skipped, entry.size)
            assert self._part
            reply = self._sftp.look(self.remote)
            yield
            after = reply.attributes()
            self.entry = Entry(after.st_size or 0, after.st_mtime or 0)
            grew = self.policy.appended and self.entry.size > entry.size
            if skipped + received != entry.size or not (grew or self.entry == entry):
                if self.entry.size > self.policy.limit:
                    break
                continue
            if not received and self._cached and self._cached.size:
                raise Torn("it is empty just now")
            newest = max(after.st_atime or 0, *(e.mtime for e in self.copy.manifest.entries.values()))
            fresh = newest - entry.mtime < OLD_SECONDS
            # A rewrite between two reads gives old and new bytes mixed, with no error.
            mixable = fresh and not self.policy.appended and received > self._sftp.chunk
            if mixable and not (yield from self._agrees(self._part, 0, _spread(received))):
                continue
            unsettled = began if fresh else None
            self._result = CachedFile(entry.size, entry.mtime, skipped, self.policy.appended, unsettled, self._check())
            return
        raise Torn("it changed while it was being fetched")

    def _check(self) -> HistoryFingerprint | None:
        """Raises unless the download is whole."""
        assert self._part
        if not (check := self.policy.check):
            return None
        self.checked = CheckedFile(check, version_of(self._part), check(self._part))
        return self.policy.fingerprint(self.checked.result) if self.policy.fingerprint else None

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
        """Fills a new part, and returns its size, which is short if the file shrank."""
        self.discard()
        self.done, self.total = 0, end - start
        self._write(b"")
        pending: deque[tuple[int, Reply]] = deque()
        asked, window = start, 16
        while self.done < self.total:
            while asked < end and len(pending) < max(2, window // self.share):
                length = min(self._sftp.chunk, end - asked)
                pending.append((length, self._sftp.read(self._handle, asked, length)))
                asked += length
            yield
            began, chunks = time.monotonic(), []
            for _ in range(len(pending) if asked == end and self.share > 1 else max(1, len(pending) // 4)):
                length, reply = pending.popleft()
                chunks.append(data := reply.data()[:length])
                self.done += len(data)
                if len(data) < length:  # the end of the file, or a server with smaller packets
                    self._sftp.chunk = max(len(data), 16384) if data else self._sftp.chunk
                    asked = start + self.done
                    pending.clear()
                    break
            self._write(b"".join(chunks))
            if not chunks[-1]:
                break
            # What is asked for cannot be overtaken, so on a slow link ask for little: curves wait behind it.
            window = min(window * 2, _READ_AHEAD) if time.monotonic() - began < 0.2 else max(window // 2, 2)
        return self.done

    def _write(self, data: bytes) -> None:
        try:
            self._part = self._part or self.copy.new_part()
            with self._part.open("ab") as part:
                part.write(data)
        except OSError as error:
            raise disk_problem(error, self.copy.cache.root) from None

    def discard(self) -> None:
        if self._part:
            with suppress(FileNotFoundError):
                self._part.unlink()
        self._part = None

    def overwrites_history(self) -> bool:
        old, new = self._cached, self._result
        if not (old and new and old.size and self._part) or self._extends is not None or self._mends:
            return False
        if old.fingerprint and new.fingerprint:
            return _restarted(old.fingerprint, new.fingerprint)
        return self.policy.appended and not self._afresh

    def commit(self) -> bool:
        """True if the copy changed."""
        cached = self.copy.manifest.files
        assert self._result
        if cached.get(self.name) != self._cached:  # another program was quicker; the next poll judges its copy
            return True
        if self._part and self._extends is not None:
            if self._path.stat().st_size != self._extends:
                return True
            with self._part.open("rb") as part, self._path.open("ab") as file:
                shutil.copyfileobj(part, file)
        elif self._part:
            if self._cached:  # a power cut must not swap a good copy for an empty one
                with self._part.open("rb") as part:
                    os.fsync(part.fileno())
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._part.replace(self._path)
        cached[self.name] = self._result
        return self._part is not None


def _restarted(old: HistoryFingerprint, new: HistoryFingerprint) -> bool:
    return old.length > 0 and (new.origin != old.origin or new.length < old.length)


def _spread(size: int) -> range:
    """Spots from the first bytes to the last; they cover a small file whole."""
    return range(size - _SPOT, -_SPOT, -max(_SPOT, (size - _SPOT) // (_SPOTS - 1)))
