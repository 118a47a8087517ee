"""Finds job logs outside the locations: those that the scheduler names, and those in parent folders."""

import math
import posixpath
import re
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from expmonitor.model.files import Entry
from expmonitor.model.location import RunId, join, path_and_parents
from expmonitor.model.states import Job
from expmonitor.model.system import is_absolute
from expmonitor.readers.companions.job_logs import id_order, is_job_log, job_id_in, paths_in
from expmonitor.readers.logs.job_record import JobRecordReader
from expmonitor.readers.logs.reader import TAIL
from expmonitor.remote.file_system import FileSystem
from expmonitor.sync.search.claims import Claim
from expmonitor.sync.search.tree import Root
from expmonitor.sync.source import RunSource

LEVELS = 3  # folders above a location that are searched, since a log is written where its job was submitted
MAX_PER_FOLDER = 100  # logs followed in each parent folder, newest first
MAX_RECENT_JOBS = 300  # The logs of older jobs are followed only when they are needed.
MOST_FOUND = 1000  # logs followed inside the locations of one host
_RELIST_SECONDS = 60.0
_MAX_OPENINGS = 5000
_SMALL_FOLDER = 4096  # the size of a directory with about a hundred entries
_HOLDS_RUNS = re.compile(r"(?i).*(logs?|runs?|outputs?|results|exps?|experiments|work_dirs|tensorboard|tb)")


def _numbers_in(paths: Iterable[str]) -> set[str]:
    """Return the numbers in the last two parts of each path, any of which may be a job id."""
    return {number for path in paths for number in re.findall(r"[0-9]+", "/".join(path.split("/")[-2:]))}


def _named_logs(jobs: Iterable[Job], wanted: Collection[str], numbers: Collection[str]) -> list[str]:
    """Return the log paths of the newest jobs, the `wanted` jobs, and the jobs whose id is among `numbers`."""
    started = sorted((job for job in jobs if job.started or job.restarts), key=lambda job: -(job.started or 0))
    older = [job for job in started[MAX_RECENT_JOBS:] if job.id in wanted or job.raw_id in numbers]
    return [path for job in started[:MAX_RECENT_JOBS] + older for path in _paths(job)]


def _paths(job: Job) -> list[str]:
    paths = (job.output, job.error_output)
    return [posixpath.normpath(path) for path in paths if path.startswith("/") and not path.startswith("/dev/")]


class _RunPaths:
    """The real paths of a host's runs, with the numbers in them and their parent folders."""

    def __init__(self, paths: set[str]) -> None:
        self.paths = paths
        self.numbers = _numbers_in(paths)
        self.with_folders_above = {folder for path in paths for folder in path_and_parents(path)}


def _is_shared(folder: str) -> bool:
    """Return whether a folder is at the top level, like /tmp or /home, where logs may belong to anybody."""
    return folder.count("/") <= 1


def log_folders_above(place: str) -> list[str]:
    """Return the parent folders that will be searched for logs if `place` turns out to hold runs."""
    above = list(path_and_parents(place))[1 : LEVELS + 1] if is_absolute(place) else []
    return [folder for folder in above if not _is_shared(folder)]


def is_small_folder(entry: Entry | OSError | None) -> bool:
    """Return whether a directory is small enough to be listed cheaply."""
    return isinstance(entry, Entry) and entry.size <= _SMALL_FOLDER


def _folders_above(roots: Iterable[Root], runs: _RunPaths) -> dict[str, bool]:
    """Return the parent folders to search for logs, each with whether jobs were probably submitted from it."""
    folders: dict[str, bool] = {}
    for root in roots:
        if root.node is None or root.node.real not in runs.with_folders_above:
            continue
        levels = LEVELS
        if root.patterns:  # its other files are not searched, so it is the first level
            folders[root.node.real], levels = True, LEVELS - 1
        for below in list(path_and_parents(root.node.real))[:levels]:
            above, name = posixpath.split(below)
            folders[above] = folders.get(above, False) or below in runs.paths or bool(_HOLDS_RUNS.fullmatch(name))
    return {folder: is_likely for folder, is_likely in folders.items() if not _is_shared(folder)}


def surplus_logs(claims: Mapping[RunId, Claim], followed: Collection[RunId]) -> list[RunId]:
    """Return the oldest logs beyond the limit, except those already followed or whose job id is in a run's name."""
    # Hydra's record of a job and the console log beside it belong to the runs below them.
    records = {claim.folder for claim in claims.values() if claim.reader is JobRecordReader}
    outputs = records | {posixpath.dirname(folder) or "." for folder in records}
    logs = [
        run
        for run, claim in claims.items()
        if claim.reader.only_logs and (claim.folder not in outputs or is_job_log(claim.file or ""))
    ]
    if len(logs) <= MOST_FOUND:
        return []
    numbers = _numbers_in(claim.real for claim in claims.values() if not claim.reader.only_logs)
    jobs = {run: job_id_in(claims[run].file or "") for run in logs}
    logs.sort(key=lambda run: (max(entry.mtime for entry in claims[run].entries.values()), id_order(jobs[run])))
    return [run for run in logs[:-MOST_FOUND] if run not in followed and jobs[run].partition("_")[0] not in numbers]


def real_paths(source: RunSource) -> list[str]:
    """Return the resolved paths of the source's files."""
    path = source.real or source.id.place.path
    return [join(posixpath.dirname(path) if source.file else path, name) for name in source.listing]


def opening_paths(
    file_system: FileSystem, logs: Iterable[RunSource], known: Mapping[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    """Return the paths printed at the start of each long log.

    A job usually prints its output folder there, but only the end of a long log is fetched.
    """
    sizes = {
        path: entry.size for log in logs for path, entry in zip(real_paths(log), log.listing.values(), strict=True)
    }
    # A log that has become short again was overwritten by another job.
    known = {path: paths for path, paths in known.items() if sizes.get(path, math.inf) > TAIL}
    new = [path for path, size in sizes.items() if size > TAIL and path not in known]
    heads = zip(new, file_system.head(new), strict=True)
    found = {
        path: paths_in(head.decode(errors="replace"))[:20] if isinstance(head, bytes) else () for path, head in heads
    }
    return dict([*known.items(), *found.items()][-_MAX_OPENINGS:])


class LogFinder:
    """Finds outside logs, and checks each at every poll while it changes, and otherwise once a minute."""

    def __init__(self) -> None:
        self.present: dict[str, Entry] = {}
        self._above = _ParentFolderLogs()
        self._runs = _RunPaths(set())
        self._paths: set[str] = set()  # possible log paths, as of the last scan
        self._live: set[str] = set()  # the log paths of running jobs
        self._checked_at: dict[str, float] = {}
        self._changed_at: dict[str, float] = {}

    def expected(self, deep: bool) -> list[str]:
        """Return the paths that the next `scan` will probably stat."""
        return [*self._above.due(deep), *self._due(deep)]

    def scan(
        self,
        file_system: FileSystem,
        roots: Iterable[Root],
        sources: Collection[RunSource],
        jobs: Collection[Job],
        wanted: Collection[str],
        deep: bool,
    ) -> dict[str, Entry]:
        """Check the logs that are due, and return those that exist. `wanted` holds job ids."""
        runs = {source.real for source in sources if not source.reader.only_logs}
        if runs != self._runs.paths:
            self._runs = _RunPaths(runs)
        above = self._above.find(file_system, _folders_above(roots, self._runs), self._runs.numbers, deep)
        self._paths = {*above, *_named_logs(jobs, wanted, self._runs.numbers)}
        if self._paths:
            self._paths -= {path for source in sources if not source.gone for path in real_paths(source)}
        self._live = {path for job in jobs if job.is_queued and job.started for path in _paths(job)}
        due, now = self._due(deep), time.monotonic()
        found = {}
        for path, entry in zip(due, file_system.stat(due), strict=True):
            self._checked_at[path] = now
            if isinstance(entry, Entry) and entry.kind == "file":
                found[path] = entry
                if self.present.get(path) != entry:
                    self._changed_at[path] = now
        self.present = {path: entry for path, entry in self.present.items() if path in self._paths} | found
        return found

    def _due(self, deep: bool) -> list[str]:
        now = time.monotonic()
        return [path for path in self._paths if deep or path in self._live or self._is_due(path, now)]

    def _is_due(self, path: str, now: float) -> bool:
        is_idle = now - self._changed_at.get(path, -math.inf) > _RELIST_SECONDS
        return not is_idle or now - self._checked_at.get(path, -math.inf) > _RELIST_SECONDS


class _FolderLogs(NamedTuple):
    """The logs in one folder."""

    mtime: float  # the folder's
    logs: dict[str, Entry]
    is_settled: bool  # listed twice with this mtime, so no log created in the same second was missed


class _ParentFolderLogs:
    """Finds logs in parent folders. A folder is listed again only after a change, at most once a minute."""

    def __init__(self) -> None:
        self._listed: dict[str, _FolderLogs] = {}
        self._checked_at = 0.0

    def due(self, deep: bool) -> list[str]:
        """Return the known folders if it is time to check them for changes."""
        return list(self._listed) if deep or time.monotonic() - self._checked_at > _RELIST_SECONDS else []

    def find(
        self, file_system: FileSystem, folders: Mapping[str, bool], numbers: Collection[str], deep: bool
    ) -> list[str]:
        if folders.keys() != self._listed.keys() or self.due(deep):
            self._refresh(file_system, folders, deep)
        paths = []
        for folder, (_, logs, _) in self._listed.items():
            names = sorted(logs, key=lambda name: -logs[name].mtime)
            older = [name for name in names[MAX_PER_FOLDER:] if job_id_in(name).partition("_")[0] in numbers]
            paths += [join(folder, name) for name in names[:MAX_PER_FOLDER] + older]
        return paths

    def _refresh(self, file_system: FileSystem, folders: Mapping[str, bool], deep: bool) -> None:
        entries = dict(zip(folders, file_system.stat(list(folders)), strict=True))
        times = {folder: entry.mtime if isinstance(entry, Entry) else 0.0 for folder, entry in entries.items()}
        same = {folder: listed for folder, listed in self._listed.items() if listed.mtime == times.get(folder)}
        kept = {folder: listed for folder, listed in same.items() if listed.is_settled and not deep}
        for folder, entry in entries.items():  # skip large folders: they are slow to list, and were not asked for
            if not isinstance(entry, Entry) or not (is_small_folder(entry) or folders[folder]):
                kept[folder] = _FolderLogs(times[folder], {}, True)
        changed = [folder for folder in folders if folder not in kept]
        for folder, listing in zip(changed, file_system.listing(changed), strict=True):
            files = {} if isinstance(listing, OSError) else listing
            logs = {name: entry for name, entry in files.items() if entry.kind == "file" and is_job_log(name)}
            kept[folder] = _FolderLogs(times[folder], logs, folder in same)
        self._listed, self._checked_at = kept, time.monotonic()
