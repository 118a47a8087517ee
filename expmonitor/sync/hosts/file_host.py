"""Hosts whose runs are files and folders: the search that they share, and the local computer."""

import errno
import posixpath
import shutil
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from expmonitor.model.errors import MonitorError, Problem, ProblemKind
from expmonitor.model.files import Entry, RunFiles, counted
from expmonitor.model.location import Location, RunId, join, run_id_in
from expmonitor.model.states import Job
from expmonitor.model.system import system_path
from expmonitor.readers.base import Reader
from expmonitor.readers.logs.reader import OutsideLogReader
from expmonitor.readers.registry import own_files, parts_of
from expmonitor.remote.file_system import FileSystem, LocalFileSystem
from expmonitor.remote.schedulers.detection import PROGRAMS
from expmonitor.sync.cache.renames import local_renames
from expmonitor.sync.hosts.host import Host, IsDue, Settings
from expmonitor.sync.hosts.outside_logs import LogFinder, opening_paths, surplus_logs
from expmonitor.sync.hosts.projects import indexes_of
from expmonitor.sync.search.claims import Claim
from expmonitor.sync.search.scanner import DirectoryScanner
from expmonitor.sync.search.tree import Root, error_reason
from expmonitor.sync.source import RunSource

_MAX_CACHED_LOGS = 5000
_RECENT_FILES = 4  # write-once files to keep watching, since the newest may be incomplete


class FileHost(Host):
    """A host whose file system is searched for runs. Subclasses provide file access and store the listings."""

    def __init__(self, place: Location, settings: Settings) -> None:
        super().__init__(place, settings)
        cache_folder = settings.cache.host_folder(place) if self.is_remote else None
        self._scanner = DirectoryScanner(self._known_head, cache_folder)
        self._claims: dict[RunId, Claim] = {}
        self._polling = False
        self._log_finder = LogFinder()
        self._logs_found_for: object = None  # the value of `_known_jobs` when logs were last searched for
        self._index_paths: list[str] = []  # the index and lock files that the last poll checked
        self._skipped_logs = 0
        self._unlisted = UnlistedFiles()
        self._remnants: set[RunId] = set()  # known runs of which too little is left for a search to find

    @abstractmethod
    def _file_system(self) -> FileSystem: ...

    @abstractmethod
    def _update(self, source: RunSource, entries: dict[str, Entry]) -> None:
        """Record a new listing of a source's files."""

    @abstractmethod
    def _follow_renames(self, new: Mapping[RunId, Claim]) -> None:
        """Give each new claim the source that it had before a rename, if any."""

    def _file_system_for_poll(self, runs: Iterable[RunId], deep: bool) -> FileSystem:
        """Return the file system for one poll. A subclass may wrap it to save round trips."""
        return self._file_system()

    def _mark_gone(self, source: RunSource) -> None:
        source.gone = True
        source.fetch_errors.clear()

    def _absorb(self, whole: RunSource, part: RunSource) -> None:
        """Keep the data of a source that has turned out to be part of another."""

    def _is_claimed(self, run: RunId) -> bool:
        return run in self._claims

    def _known_head(self, path: str) -> bytes | None:
        """Return a file's header if it is available without a request to the host."""
        return None

    def add(self, *locations: Location) -> None:
        super().add(*locations)
        for location in locations:
            self._scanner.roots.setdefault(location, Root(location))

    def remove(self, location: Location) -> None:
        super().remove(location)
        places = {*self.locations, *(selection.place for selection in self._selections.values())}
        self._scanner.roots = {place: root for place, root in self._scanner.roots.items() if place in places}
        self._claims = {run: claim for run, claim in self._claims.items() if run in self.sources}

    def browse(self, path: str) -> tuple[str, list[str]]:
        file_system = self._file_system()
        (real,), (entries,) = file_system.real_path([path]), file_system.listing([path])
        if isinstance(entries, OSError):
            is_absent = isinstance(entries, FileNotFoundError)
            reason = "no such folder. Check the path" if is_absent else error_reason(entries)
            raise MonitorError(f"{self.place.at(path)}: {reason}.")
        names = sorted(name for name, entry in entries.items() if entry.kind in ("folder", "link"))
        links = [name for name in names if entries[name].kind == "link"]
        targets = dict(zip(links, file_system.stat([join(path, name) for name in links]), strict=True))
        folders = [name for name in names if getattr(targets.get(name, entries[name]), "kind", "") == "folder"]
        return real if isinstance(real, str) else path, [name for name in folders if not name.startswith(".")]

    def poll(self, due: IsDue = lambda source: True, deep: bool = False) -> list[RunSource]:
        interrupted, self._polling = self._polling, True
        deep |= interrupted  # the interrupted poll may have recorded changes without acting on them
        if interrupted:
            self._claims = {run: claim for run, claim in self._claims.items() if run in self.sources}
        polled = {run for run in self._claims if deep or due(self.sources[run])}
        before = self._claims
        orphaned = any(run not in self.sources for run in self.aliases.values())
        file_system = self._file_system_for_poll(polled, deep)
        changed = self._scanner.scan(file_system, self._watched_files(polled), self._folders_not_due(polled), deep)
        selections = self._missing_selections()
        changed |= self._add_roots([selection.place for selection in selections.values()])
        if any((changed, orphaned, interrupted, not self.searched, self.is_searching, polled & self._remnants)):
            self._update_sources()
        self.is_searching, self._polling = self._scanner.is_partial, False
        self.searched |= not self.is_searching
        self._empty_reasons = {location: root.missing for location, root in self._scanner.roots.items()}
        self._problems, self.notes = self._scanner.problems(), self._scanner.notes()
        if self._skipped_logs:
            logs = counted(self._skipped_logs, "older job log")
            effect = "so it may not be known how their runs ended"
            self.notes += (f"{self.name}: skipped {logs}, {effect}. Give the path of one to read it.",)
        self._update_indexes(file_system)
        seen = [self.sources[run] for run, claim in self._claims.items() if run in polled or claim != before.get(run)]
        for source in seen:
            entries = self._claims[source.id].entries
            if self.is_remote and not source.file:
                unlisted = self._scanner.unlisted(source.folder)
                entries = self._unlisted.entries(self._file_system(), source, entries, unlisted)
            self._update(source, entries)
            source.fetch_errors |= self._unlisted.problems(source)
        for location, selection in selections.items():
            self._select(location, selection)
        self._update_outside_logs(file_system, deep)
        return seen

    def _update_indexes(self, file_system: FileSystem) -> None:
        indexes = indexes_of(self.sources.values())
        self._index_paths = [path for index in indexes for path in (index.path, index.lock)]
        found = file_system.stat(self._index_paths)
        self.indexes = {index.path: self.indexes[index.path] for index in indexes if index.path in self.indexes}
        for index, entry, lock in zip(indexes, found[::2], found[1::2], strict=True):
            is_locked = isinstance(lock, Entry) and index.path in self.indexes
            if isinstance(entry, Entry) and entry.kind == "file" and entry.size and not is_locked:
                source = self.indexes.get(index.path) or self._file_source(index.path, index.reader)
                self.indexes[index.path] = source
                self._update(source, {posixpath.basename(index.path): entry})

    def _file_source(self, path: str, reader: type[Reader]) -> RunSource:
        """Return a new source for a single file that is not a run, such as an index."""
        place = self.place.at(path)
        return RunSource(RunId(place), reader, posixpath.basename(path), self.settings.cache.copy_of(place))

    def collect_jobs(self) -> None:
        super().collect_jobs()
        if self.searched and self.connected and self._known_jobs() != self._logs_found_for:
            self._update_outside_logs(self._file_system(), deep=False)

    def _known_jobs(self) -> tuple[list[Job], set[str]]:
        """Return the scheduler's jobs, and the ids of the jobs whose logs the user asked for."""
        cached = self.scheduler.job_cache
        return list(cached.jobs.values()) if self.scheduler.wanted else [], self._wanted_logs | cached.ties.keys()

    def _update_outside_logs(self, file_system: FileSystem, deep: bool) -> None:
        """Find and update the job logs that lie outside the locations."""
        jobs, wanted = self._known_jobs()
        found = self._log_finder.scan(
            file_system, self._scanner.roots.values(), self.sources.values(), jobs, wanted, deep
        )
        self.outside_logs = {log.id: log for log in map(self._outside_log, self._log_finder.present)}
        for path, entry in found.items():
            self._update(self.outside_logs[RunId(self.place.at(path))], {posixpath.basename(path): entry})
        if self.is_remote:
            cached, logs = self.scheduler.job_cache, [log for log in self._sources_and_logs() if log.reader.only_logs]
            # The outside logs of other locations are remembered too, for use offline.
            outside = tuple(dict.fromkeys([*cached.outside, *self._log_finder.present]))[-_MAX_CACHED_LOGS:]
            self.scheduler.keep(outside=outside, openings=opening_paths(file_system, logs, cached.openings))
        self._logs_found_for = jobs, wanted

    def _outside_log(self, path: str) -> RunSource:
        if not (source := self.outside_logs.get(RunId(self.place.at(path)))):
            source = self._file_source(path, OutsideLogReader)
            source.real = path
        return source

    def _add_roots(self, places: list[Location]) -> bool:
        """Add these locations to the search, and return whether any listing changed."""
        new = {place: Root(place) for place in places if place not in self._scanner.roots}
        self._scanner.roots |= new
        return bool(new) and self._scanner.scan(self._file_system(), {}, set(), False)

    def _missing_selections(self) -> dict[Location, RunId]:
        """Return the locations that do not exist as paths, but may select a part or an attempt with #."""
        absent = (location for location in self.locations if self._scanner.roots[location].missing)
        return {location: selection for location in absent if (selection := run_id_in(location))}

    def _folders_not_due(self, polled: set[RunId]) -> set[str]:
        """Return the folders to skip in this poll. A folder of single-file runs is never skipped: it may gain one."""
        folders = {claim.folder for run, claim in self._claims.items() if run not in polled}
        return folders - {claim.folder for claim in self._claims.values() if claim.file}

    def _watched_files(self, runs: Iterable[RunId]) -> dict[str, set[str]]:
        """Return, for each folder, the files whose size and mtime show whether these runs have changed."""
        watched: dict[str, set[str]] = {}
        for run in runs:
            claim = self._claims[run]
            policies = self.sources[run].policies(claim.entries)
            once = sorted((name for name in policies if policies[name].once), key=lambda n: claim.entries[n].mtime)
            watched.setdefault(claim.folder, set())
            for name in [*(name for name in policies if not policies[name].once), *once[-_RECENT_FILES:]]:
                parent, file = posixpath.split(name)
                watched.setdefault(join(claim.folder, parent) if parent else claim.folder, set()).add(file)
        return watched

    def _update_sources(self) -> None:
        """Add, rename and remove sources to match what the search has found."""
        found = {RunId(self.place.at(claim.path)): claim for claim in self._scanner.claims()}
        surplus = surplus_logs(found, self.sources.keys() | set(map(RunId, self.locations)))
        for run in surplus:
            del found[run]
        self._skipped_logs = len(surplus)
        by_real: dict[str, RunId] = {}  # a run with two paths counts once, under the path it already had
        for run in sorted(found, key=lambda run: run not in self.sources):
            by_real.setdefault(found[run].real, run)
        self._claims = {run: found[run] for run in by_real.values()}
        self.aliases = {}
        for run in found.keys() - self._claims.keys():
            self.aliases[run.place.path] = by_real[found[run].real]
            self.sources.pop(run, None)
        parts = self._drop_parts()
        self._follow_all_renames()
        self._check_missing_sources()
        for run, claim in self._claims.items():
            source = self.sources.get(run)
            if source is None or source.reader is not claim.reader:
                copy = source.copy if source else self.settings.cache.copy_of(run.place)
                source = self.sources[run] = RunSource(run, claim.reader, claim.file, copy)
            source.gone, source.real = False, claim.real
        for part, whole in parts.items():
            if whole in self._claims:
                self._absorb(self.sources[whole], part)

    def _follow_all_renames(self) -> None:
        """Follow renames repeatedly, since one rename can free a name that another run then took."""
        if not (self.sources or self._unwatched):  # no run is known yet
            return
        tried: dict[RunId, Claim] = {}
        while True:
            new = {run: claim for run, claim in self._claims.items() if run not in self.sources}
            if new.keys() <= tried.keys():
                return
            self._follow_renames(new)
            tried = new

    def _drop_parts(self) -> dict[RunSource, RunId]:
        """Remove claims that are part of another run. Return each removed source with the run that contains it."""
        dropped = {}
        for whole, claim in list(self._claims.items()):
            for name in parts_of(claim.reader, claim.entries, claim.file) if whole in self._claims else ():
                run = RunId(self.place.at(join(claim.folder, name)))
                if self._claims.pop(run, None):
                    self.aliases = {path: whole if to == run else to for path, to in self.aliases.items()}
                    self.aliases[run.place.path] = whole
                if source := self.sources.pop(run, None):
                    dropped[source] = whole
        return dropped

    def _check_missing_sources(self) -> None:
        """Check the files of each known run that the search no longer finds, or that another reader now claims."""
        lost = [
            source
            for run, source in self.sources.items()
            if run.attempt is None and (run not in self._claims or self._claims[run].reader is not source.reader)
            if not (source.gone and self.searched) and not self._scanner.is_unreadable(source.folder)
        ]
        self._remnants = set()
        if not lost:
            return
        listed = [(source, name) for source in lost for name in source.listing]
        remaining: dict[RunSource, dict[str, Entry]] = {source: {} for source in lost}
        found = self._file_system().stat([join(source.folder, name) for source, name in listed])
        for (source, name), entry in zip(listed, found, strict=True):
            if isinstance(entry, Entry):
                remaining[source][name] = entry
            elif entry.errno not in (errno.ENOENT, errno.ENOTDIR):  # unreadable, so it may still exist
                remaining[source][name] = source.listing[name]
        owners = {join(claim.folder, name): run for run, claim in self._claims.items() for name in claim.entries}
        for source, entries in remaining.items():
            self._resolve_missing(source, entries, owners)

    def _resolve_missing(self, source: RunSource, remaining: dict[str, Entry], owners: Mapping[str, RunId]) -> None:
        """Decide whether a source continues with its remaining files, is now part of another run, or is gone."""
        own = own_files(source.reader, remaining, source.file)
        others = {owners[path] for name in own if (path := join(source.folder, name)) in owners} & self._claims.keys()
        is_purged = bool(source.copy.manifest.files.keys() - remaining.keys())
        if own and (
            (not others and source.id not in self._claims)
            or (others and is_purged and self._hold_only_remains(others, source, remaining))
        ):
            for run in others - {source.id}:
                del self._claims[run]
                self.sources.pop(run, None)
            self._claims[source.id] = Claim(source.reader, source.folder, source.file, remaining, source.real)
            self._remnants.add(source.id)
        elif source.id in self._claims:  # the other reader takes it over, with its copy
            return
        elif others and not is_purged and not source.files.attempts:  # it has turned out to be part of another run
            del self.sources[source.id]
            with suppress(MonitorError):  # the other run reports a cache that cannot be written
                source.copy.unlist()
        else:
            self._mark_gone(source)

    def _hold_only_remains(self, runs: Iterable[RunId], source: RunSource, remaining: Mapping[str, Entry]) -> bool:
        """Return whether these claims hold only the files that a purge has left of a source."""
        left = {
            join(source.folder, name)
            for name, entry in remaining.items()
            if entry == source.listing[name] or source.copy.manifest.has_grown(name, entry)
        }
        return all(join(self._claims[run].folder, name) in left for run in runs for name in self._claims[run].entries)


class LocalHost(FileHost):
    """The local computer, whose runs are read in place."""

    def _file_system(self) -> FileSystem:
        return LocalFileSystem()

    def _shell_command(self) -> list[str] | None:
        return ["/bin/sh", "-s"] if any(map(shutil.which, PROGRAMS)) else None

    def _update(self, source: RunSource, entries: dict[str, Entry]) -> None:
        before = source.files.entries
        source.observe(before, entries)
        if entries != before:
            source.files = RunFiles(Path(system_path(source.folder)), entries)

    def _follow_renames(self, new: Mapping[RunId, Claim]) -> None:
        lost = [source for run, source in self.sources.items() if run not in self._claims]
        for run, old in local_renames(new, lost).items():
            del self.sources[old.id]
            self.sources[run] = RunSource(run, old.reader, new[run].file, self.settings.cache.copy_of(run.place))
            self.sources[run].former = (*old.former, old.id.place.path)


_ABSENT = "it is not on the host. The job did not write it, or it has been deleted."


class UnlistedFiles:
    """Checks a remote run's files by name, in subfolders that are too large to list."""

    def __init__(self) -> None:
        self._absent: dict[RunId, list[str]] = {}  # files of the last request that do not exist
        self._seen: dict[RunId, set[str]] = {}  # requested files that a listing covers, so they need no stat

    def entries(
        self, file_system: FileSystem, source: RunSource, listed: dict[str, Entry], unlisted: Collection[str]
    ) -> dict[str, Entry]:
        """Return `listed` plus the cached or requested files below the `unlisted` subfolders."""
        if not (unlisted or source.wanted or source.id in self._absent):
            return listed
        manifest = source.copy.manifest
        kept = {
            name: entry
            for name, entry in manifest.entries.items()
            if (name in manifest.files or name in source.wanted) and _is_below(name, unlisted)
        }
        requested = [name for name in self._requested(source, listed, unlisted) if name not in kept]
        # Cached files can have changed only if the job has written, which its listed files show.
        has_written = any(manifest.entries.get(name) != entry for name, entry in listed.items())
        names = [*requested, *(kept if has_written else ())]
        for name, entry in zip(names, file_system.stat([join(source.folder, name) for name in names]), strict=True):
            if isinstance(entry, Entry) and entry.kind == "file":
                kept[name] = entry
            elif isinstance(entry, FileNotFoundError):
                kept.pop(name, None)
        if requested or has_written:
            self._absent[source.id] = [name for name in requested if name not in kept]
            source.wanted.difference_update(self._absent[source.id])
        return kept | listed

    def _requested(self, source: RunSource, listed: dict[str, Entry], unlisted: Collection[str]) -> list[str]:
        """Return the requested files to stat. The names come from remote files, so reject any that leave the run."""
        seen = self._seen.setdefault(source.id, set())
        seen |= source.wanted & listed.keys()
        return [
            name
            for name in source.wanted - listed.keys()
            if (_is_below(name, unlisted) or name not in seen) and {"", ".."}.isdisjoint(name.split("/"))
        ]

    def problems(self, source: RunSource) -> dict[str, Problem]:
        """Return a problem for each requested file that does not exist on the host."""
        return {name: Problem(name, ProblemKind.NOT_FETCHED, _ABSENT) for name in self._absent.get(source.id, ())}


def _is_below(name: str, subfolders: Collection[str]) -> bool:
    return "/" in name and name.partition("/")[0] in subfolders
