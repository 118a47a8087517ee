"""A host that is reached over SSH, with one connection and a cached copy of each run."""

import logging
import os
import posixpath
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from expmonitor.model.errors import MonitorError, Problem, ProblemKind
from expmonitor.model.files import HEAD_BYTES, Entry
from expmonitor.model.location import Location, RunId, join
from expmonitor.readers.logs.reader import OutsideLogReader
from expmonitor.remote.file_system import FileSystem
from expmonitor.remote.ssh.prompts import Ask
from expmonitor.remote.ssh.sftp import SftpConnection
from expmonitor.remote.ssh.shell import Command
from expmonitor.sync.cache.manifest import Manifest
from expmonitor.sync.cache.renames import remote_renames
from expmonitor.sync.fetch.downloader import Downloader
from expmonitor.sync.fetch.part_file import RESUMABLE
from expmonitor.sync.hosts.file_host import FileHost
from expmonitor.sync.hosts.host import IsDue, Settings
from expmonitor.sync.hosts.outside_logs import is_small_folder, log_folders_above
from expmonitor.sync.hosts.projects import indexes_of
from expmonitor.sync.search.claims import Claim
from expmonitor.sync.source import RunSource

logger = logging.getLogger(__name__)


class SshHost(FileHost):
    """Records each run's listing in its manifest, and asks the downloader to fetch the files."""

    connection: SftpConnection
    downloader: Downloader

    def __init__(self, place: Location, settings: Settings) -> None:
        super().__init__(place, settings)
        self.connection = settings.connections.get(self.name) or SftpConnection(settings.ssh)
        self.downloader = Downloader(settings.all_maps, settings.only, settings.no_maps)
        self._heads: dict[str, tuple[RunSource, str]] = {}  # by remote path: the source with a copy, and its name there
        self._up_to_date: set[RunSource] = set()  # sources whose copy matches their last listing, during one poll

    def connect(self, ask: Ask | None) -> None:
        super().connect(ask)
        self.downloader.use(self.connection.sftp)
        for source in self.sources.values():
            source.copy.sweep()

    def disconnect(self) -> None:
        """Disconnect, and save the manifest of each new run with no file yet, so the cache shows what it lacks."""
        super().disconnect()
        for copy in (source.copy for source in self.sources.values()):
            if copy.manifest.entries and not (copy.exists or copy.manifest.files):
                try:
                    with copy.editing():
                        pass
                except MonitorError as error:
                    logger.warning("%s", error)
                    return

    def _file_system(self) -> FileSystem:
        return self.connection.sftp

    def _shell_command(self) -> Command | None:
        return self.connection.shell_command()

    def add(self, *locations: Location) -> None:
        super().add(*locations)
        if not self.searched:
            self._load_outside_logs()
        self._load_indexes()
        self._heads = {
            join(source.folder, name): (source, name)
            for source in self.sources.values()
            for name, cached in source.copy.manifest.files.items()
            if not cached.skipped and source.id.attempt is None
        }

    def _load_indexes(self) -> None:
        for index in indexes_of(self.sources.values()):
            if index.path not in self.indexes:
                source = self._file_source(index.path, index.reader)
                with suppress(MonitorError):  # `add` has reported it, and the next poll rebuilds it
                    source.copy.reload()
                if source.copy.manifest.files:
                    source.load_from_cache()
                    self.indexes[index.path] = source

    def _load_outside_logs(self) -> None:
        """Load the outside logs from the cache, for use until the host has been searched."""
        kept = set(self.scheduler.job_cache.outside)
        for copy in self.settings.cache.copies([], self.place) if kept else ():  # `add` has reported the problems
            if copy.location.path in kept and copy.manifest.files and RunId(copy.location) not in self.sources:
                log = RunSource(RunId(copy.location), OutsideLogReader, copy.manifest.file, copy)
                log.load_from_cache()
                self.outside_logs[log.id] = log

    def _known_head(self, path: str) -> bytes | None:
        if path in self._heads:
            source, name = self._heads[path]
            with suppress(OSError), source.copy.path(name).open("rb") as file:  # then the host is asked
                return file.read(HEAD_BYTES)
        return None

    def poll(self, due: IsDue = lambda source: True, deep: bool = False) -> list[RunSource]:
        # Where there is nothing to show yet, the newest runs come first. Known runs need the whole search, which tells
        # whether they have been renamed or deleted.
        for location, root in self._scanner.roots.items():
            root.newest_first = self.downloader.paced and root.node is None and not self._has_run_in(location)
        try:
            return super().poll(due, deep)
        finally:
            self._up_to_date = set()

    def _file_system_for_poll(self, runs: Iterable[RunId], deep: bool) -> FileSystem:
        new = [place.path for place, root in self._scanner.roots.items() if root.node is None and not root.missing]
        expected = [*self._index_paths, *self._log_finder.expected(deep)]
        return PrefetchingFileSystem(self._file_system(), partial(self._first_stat, runs), expected, new)

    def _first_stat(
        self, runs: Iterable[RunId], paths: Sequence[str], ask_more: Callable[[], None]
    ) -> list[Entry | OSError]:
        """Stat the paths, and check the cached copies of these runs while waiting for the reply."""

        def while_waiting() -> None:
            sources = (self.sources[run] for run in runs)
            self._up_to_date = {each for each in sources if each.files.entries and self.downloader.is_up_to_date(each)}
            ask_more()

        return self.connection.sftp.stat(paths, while_waiting)

    def _update(self, source: RunSource, entries: dict[str, Entry]) -> None:
        is_idle = source in self._up_to_date and entries == source.listing
        try:
            is_new = self._record(source, entries, reload=not is_idle)
        except MonitorError as error:
            source.fetch_errors[""] = Problem("", ProblemKind.NOT_FETCHED, str(error))
            return
        for name in source.fetch_errors.keys() - entries.keys():
            del source.fetch_errors[name]
        if not is_idle:
            self.downloader.request(source, entries, is_new)

    @staticmethod
    def _record(source: RunSource, entries: dict[str, Entry], reload: bool) -> bool:
        """Save the listing in the manifest. Return whether the run must be parsed again even if nothing is fetched."""
        copy, unreadable = source.copy, False
        try:
            is_new = reload and copy.reload()
        except MonitorError:  # it is rebuilt just below
            is_new = unreadable = True
        before, activity = copy.manifest.entries, source.activity
        source.observe(before, entries)
        described = source.reader.format, source.file, source.real, False
        is_described = described == (copy.manifest.reader, copy.manifest.file, copy.manifest.real, copy.manifest.gone)
        # A small new run is saved together with its files, which halves the writes of a first sync.
        if not copy.exists and sum(entry.size for entry in entries.values()) <= RESUMABLE:
            first = Manifest(source.reader.format, source.file, entries, {}, source.activity.stored(), source.real)
            if copy.begin(first):
                return True
        is_saved = copy.exists and is_described and not (copy.damage or unreadable)
        if entries != before or activity != source.activity or not is_saved:
            is_new |= bool(copy.damage) or entries.keys() != before.keys()
            with copy.editing() as manifest:
                if not manifest.reader:
                    manifest.reader, manifest.file = described[:2]
                may_settle_attempt = bool(manifest.tentative) and entries != before
                is_other_format = manifest.reader != source.reader.format
                if may_settle_attempt or is_other_format or not _has_only_grown(manifest, entries):
                    copy.begin_change()
                manifest.reader, manifest.file, manifest.real, manifest.gone = described
                manifest.entries, manifest.activity = entries, source.activity.stored()
        copy.note_checked()
        source.former = copy.manifest.former
        return is_new or not source.files.entries

    def _follow_renames(self, new: Mapping[RunId, Claim]) -> None:
        claims, cache = self._claims, self.settings.cache
        self._drop_moved([run for run in self.sources if run not in claims])
        new = {run: claim for run, claim in new.items() if not os.path.exists(cache.run_folder(run.place))}
        known = [
            source
            for run, source in self.sources.items()
            if run.attempt is None and (run not in claims or claims[run].entries != source.copy.manifest.entries)
        ]
        known += self._moved_from_other_locations(new.values())
        renames = remote_renames(new, known, claims, self.connection.sftp.read_ranges)
        if not renames:
            return
        self.downloader.suspend()
        attempts = [run for run in self.sources if run.attempt]
        for run, old in renames.items():
            try:
                moved = RunSource.from_cache(old.copy.move_to(run.place, new[run].file, new[run].real), run)
            except MonitorError as error:  # then it is fetched under its new name
                logger.warning("%s", error)
                continue
            opened = [each for each in attempts if each.place == old.id.place]
            for each in (old.id, *opened):
                self.sources.pop(each, None)
            with suppress(ValueError):
                self._unwatched.remove(old.copy)
            if moved:
                self.sources[run] = moved
                for each in opened:
                    self.open_attempt(run, each.attempt or 0)

    def _absorb(self, whole: RunSource, part: RunSource) -> None:
        self.downloader.suspend()
        self._up_to_date.discard(whole)
        inside = posixpath.relpath(part.folder, whole.folder)
        try:
            whole.copy.take_over(part.copy, "" if inside == "." else f"{inside}/", self._claims[whole.id].entries)
        except MonitorError as error:  # then its files are fetched again
            logger.warning("%s", error)
        else:
            whole.publish_copy()

    def _drop_moved(self, runs: list[RunId]) -> None:
        """Remove the sources whose cached copy another process has moved to a new name."""
        for run in runs:
            copy = self.sources[run].copy
            with suppress(MonitorError):  # a damaged manifest is still there
                had_files = bool(copy.manifest.files)
                copy.reload()
                if had_files and (not copy.exists or (copy.location != run.place and run.attempt is None)):
                    del self.sources[run]
                    if copy.exists:
                        copy.settled()

    def _moved_from_other_locations(self, new: Iterable[Claim]) -> list[RunSource]:
        """Return other locations' cached runs whose path is gone and that share a size and mtime with a claim."""
        stamps = {(entry.size, entry.mtime) for claim in new for entry in claim.entries.values()}
        alike = [copy for copy in self._unwatched if any(file[:2] in stamps for file in copy.manifest.files.values())]
        found = self._file_system().stat([copy.location.path for copy in alike])
        absent = (copy for copy, entry in zip(alike, found, strict=True) if isinstance(entry, FileNotFoundError))
        return [source for copy in absent if (source := RunSource.from_cache(copy, RunId(copy.location)))]

    def _mark_gone(self, source: RunSource) -> None:
        super()._mark_gone(source)
        source.checked = time.time()
        try:
            with source.copy.editing() as manifest:
                manifest.gone = True
        except MonitorError as error:
            source.fetch_errors[""] = Problem("", ProblemKind.NOT_FETCHED, str(error))
        else:
            self.downloader.request(source, {}, is_new=False)  # which ends a change that was under way


def _has_only_grown(manifest: Manifest, entries: Mapping[str, Entry]) -> bool:
    """Return whether files were only appended to. If one was in fact rewritten, its transfer detects that."""
    if entries.keys() != manifest.entries.keys():
        return False
    return all(entry == manifest.entries[name] or manifest.has_grown(name, entry) for name, entry in entries.items())


T = TypeVar("T")
# The second argument is called while the request waits for its reply.
Stat = Callable[[Sequence[str], Callable[[], None]], list[Entry | OSError]]


class PrefetchingFileSystem:
    """A `FileSystem` for one poll, which saves round trips by adding later steps' requests to the first ones.

    A wrong prediction changes no result: whatever was not prefetched is requested when it is needed.
    """

    def __init__(
        self, file_system: FileSystem, first_stat: Stat, expected: Iterable[str], new_roots: Sequence[str]
    ) -> None:
        """Prefetch a stat of each `expected` path, and what the first search of each of `new_roots` will need."""
        self._file_system, self._first_stat, self._new_roots = file_system, first_stat, new_roots
        self._above = list(dict.fromkeys(folder for place in new_roots for folder in log_folders_above(place)))
        self._expected = [*expected, *self._above]
        self._has_asked = False
        self._entries: dict[str, Entry | OSError] = {}
        self._real_paths: dict[str, str | OSError] = {}
        self._listings: dict[str, dict[str, Entry] | OSError] = {}

    def stat(self, paths: Sequence[str]) -> list[Entry | OSError]:
        if self._has_asked or not paths:
            return _answers(paths, self._entries, self._file_system.stat)
        self._has_asked = True
        answers = self._first_stat([*paths, *self._expected], self._resolve_new_roots)
        self._entries = dict(zip(self._expected, answers[len(paths) :], strict=True))
        return answers[: len(paths)]

    def _resolve_new_roots(self) -> None:
        self._real_paths = dict(zip(self._new_roots, self._file_system.real_path(self._new_roots), strict=True))

    def real_path(self, paths: Sequence[str]) -> list[str | OSError]:
        return _answers(paths, self._real_paths, self._file_system.real_path)

    def listing(self, paths: Sequence[str]) -> list[dict[str, Entry] | OSError]:
        if not (self._above and paths):
            return _answers(paths, self._listings, self._file_system.listing)
        small, self._above = [folder for folder in self._above if is_small_folder(self._entries.get(folder))], []
        answers = self._file_system.listing([*paths, *small])
        self._listings = dict(zip(small, answers[len(paths) :], strict=True))
        return answers[: len(paths)]

    def head(self, paths: Sequence[str]) -> list[bytes | OSError]:
        return self._file_system.head(paths)

    def read_ranges(self, wanted: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        return self._file_system.read_ranges(wanted)


def _answers(paths: Sequence[str], known: Mapping[str, T], ask: Callable[[Sequence[str]], list[T]]) -> list[T]:
    unknown = [path for path in paths if path not in known]
    found = {**known, **dict(zip(unknown, ask(unknown), strict=True))}
    return [found[path] for path in paths]
