"""Downloads one committed version of an SQLite database that a job may be writing, with no lock on it."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from expmonitor.model.errors import IncompleteFile
from expmonitor.model.files import JOURNAL, JOURNAL_MAGIC, WAL, WAL_HEADER, InCommit
from expmonitor.remote.ssh.sftp import Task
from expmonitor.remote.ssh.sftp_packets import Reply
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.changes import displace, is_displaced
from expmonitor.sync.cache.manifest import CachedFile
from expmonitor.sync.fetch import sqlite_pages
from expmonitor.sync.fetch.download_channels import PieceReader
from expmonitor.sync.fetch.transfer import OLD_SECONDS, Transfer

_TRIES = 25
_SMALLEST_READ = 4096  # Every SFTP server returns this much at once.
_ROOM_TO_GROW = 1 << 20  # This much beyond the known end is requested with the pages that may have changed.


def _listed_wal(copy: CachedRun, name: str) -> tuple[int, float] | None:
    entry = copy.manifest.entries.get(name + WAL)
    return (entry.size, entry.mtime) if entry and entry.size else None


def has_new_wal(copy: CachedRun, name: str) -> bool:
    """Return whether the host lists another write-ahead log than the one that is merged into a database's copy."""
    return _listed_wal(copy, name) not in (None, copy.manifest.files[name].wal)


class _DatabaseVersion(NamedTuple):
    """Identifies the state of a database. Pages that are read between two equal versions belong together."""

    # The file's header counts the commits. With a write-ahead log it is the log's header, which changes when the log
    # starts again, since until then the log has every page that has changed.
    header: bytes
    has_wal: bool
    in_commit: bool


def _size(reply: Reply) -> int:
    try:
        return reply.attributes().size
    except FileNotFoundError:
        return 0


class DatabaseTransfer(Transfer):
    """Downloads the whole file, and then the pages that commits have changed meanwhile, until they belong together.

    The write-ahead log is merged into the copy, so that one file holds all points.
    """

    def _may_continue(self, cached: CachedFile, end: int) -> bool:
        return cached.length is None and super()._may_continue(cached, end)

    def _replace(self) -> Task[None]:
        began, wal = time.time(), _listed_wal(self.copy, self.name)
        self._handles: dict[str, bytes] = {}
        try:
            is_exact = yield from self._download_one_commit()
        finally:
            self._release_companions()
        self._check()
        is_fresh = not is_exact or self.copy.newest_mtime - self.entry.mtime < OLD_SECONDS
        # The listing is older than the download, so any commit that the copy lacks makes the file due again.
        self._result = CachedFile(
            self.entry.size,
            self.entry.mtime,
            unsettled=began if is_fresh else None,
            length=None if is_exact and self.part.size == self.entry.size else self.part.size,
            wal=wal,
        )

    def _download_one_commit(self) -> Task[bool]:
        """Fill the part with one committed version. Return whether it equals the remote file byte for byte."""
        for _ in range(_TRIES):
            yield from self._open_companions()
            version, attributes = self._request_version(), self._sftp.request_stat(self.remote)
            yield
            if not (before := version()).in_commit:
                break
        else:
            raise InCommit
        yield from self._download(0, min(_size(attributes), self.policy.limit), self.part.write)
        yield from self._download_wal(before)
        version = self._request_version()
        yield
        if version() == before:
            self._merge_wal(before)
            return not before.has_wal
        yield from self._download_changed_pages()
        return False

    def _download_changed_pages(self) -> Task[None]:
        path = self.part.path
        assert path
        with path.open("rb") as file:
            size = sqlite_pages.page_size(file.read(sqlite_pages.HEADER))
        current: set[int] = set()  # the pages that the last round has read from one commit
        for _ in range(_TRIES if size else 0):
            roots = sqlite_pages.root_pages(path, self.policy.sqlite_tables)
            needed = sqlite_pages.changeable_pages(path, size, roots)
            if needed <= current:
                assert self.policy.rebuild
                self.policy.rebuild(path)
                self.part.size = path.stat().st_size
                return
            attributes = self._sftp.request_stat(self.remote)
            yield from self._open_companions()
            yield from self._download(self.part.size, min(_size(attributes), self.policy.limit), self.part.write)
            first_new = self.part.size // size + 1
            last = min(self.part.size + _ROOM_TO_GROW, self.policy.limit) // size
            pages = {*(number for number in needed if number <= last), *range(first_new, last + 1)}
            current = pages if (yield from self._read_pages(pages, size)) else set()
        raise IncompleteFile("it changed while it was being fetched")

    def _read_pages(self, numbers: Collection[int], size: int) -> Task[bool]:
        """Copy these pages into the part, and return whether they are of one commit."""
        assert self.part.path
        step = min(size, _SMALLEST_READ)
        offsets = [offset for number in sorted(numbers) for offset in range((number - 1) * size, number * size, step)]
        # The server answers in order and without waiting for the link, so all of this takes it only a moment.
        first = self._request_version()
        replies = [self._sftp.read_once(self._handle, offset, step) for offset in offsets]
        last = self._request_version()
        yield
        if (before := first()).in_commit:
            return False
        if before.has_wal:
            yield from self._download_wal(before)
            last = self._request_version()
            yield
        if last() != before:
            return False
        with self.part.path.open("r+b") as file:
            for offset, reply in zip(offsets, replies, strict=True):
                file.seek(offset)
                file.write(reply.data())
        self._merge_wal(before)
        return True

    def _open_companions(self) -> Task[None]:
        """Open the journal and the write-ahead log anew, where they exist."""
        self._release_companions()
        opened = {suffix: self._sftp.open(self.remote + suffix) for suffix in (JOURNAL, WAL)}
        yield
        for suffix, reply in opened.items():
            with suppress(FileNotFoundError):
                self._handles[suffix] = reply.data()

    def _release_companions(self) -> None:
        while self._handles:
            self._sftp.release(self._handles.popitem()[1])
        self._wal = bytearray()

    def _request_version(self) -> Callable[[], _DatabaseVersion]:
        """Send the requests that give the database's version, and return a function that waits for it."""
        sftp, journal, wal = self._sftp, self._handles.get(JOURNAL), self._handles.get(WAL)
        header = sftp.read(self._handle, 0, sqlite_pages.HEADER)
        journal_stat = sftp.request_stat(self.remote + JOURNAL)
        journal_start = None if journal is None else sftp.read(journal, 0, len(JOURNAL_MAGIC))
        wal_stat = sftp.request_stat(self.remote + WAL)
        wal_header = None if wal is None else sftp.read(wal, 0, WAL_HEADER)

        def version() -> _DatabaseVersion:
            if _size(wal_stat):
                return _DatabaseVersion(wal_header.data() if wal_header else b"", True, wal_header is None)
            in_commit = bool(_size(journal_stat)) and (not journal_start or journal_start.data() == JOURNAL_MAGIC)
            return _DatabaseVersion(header.data(), False, in_commit)

        return version

    def _download_wal(self, version: _DatabaseVersion) -> Task[None]:
        if not version.has_wal:
            return
        attributes = self._sftp.request_stat(self.remote + WAL)
        yield
        pieces = PieceReader(self._channels, self._sftp, self.remote + WAL, self._handles[WAL], compressible=True)
        try:
            end = min(_size(attributes), self.policy.limit)
            yield from self._download(0, end, lambda *chunks: self._wal.extend(b"".join(chunks)), pieces=pieces)
        finally:
            pieces.close()

    def _merge_wal(self, version: _DatabaseVersion) -> None:
        assert self.part.path
        if version.has_wal:
            Path(f"{self.part.path}{WAL}").write_bytes(self._wal)
            sqlite_pages.merge_wal(self.part.path)
        self.part.size = self.part.path.stat().st_size

    def _install(self) -> bool:
        """Install the download. A separate copy of the write-ahead log goes with the database that it belongs to."""
        has_changed, wal = super()._install(), self.name + WAL
        if has_changed and not self.superseded and wal in self.copy.manifest.files:
            if is_displaced(self.copy, self.name) and self.copy.path(wal).exists() and not is_displaced(self.copy, wal):
                displace(self.copy, wal)
            self.copy.forget(wal)
        return has_changed
