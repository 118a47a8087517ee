"""The logs that no search gives: those that the scheduler names, and those in the folders above a location."""

from __future__ import annotations

import math
import posixpath
import re
import time
from collections.abc import Collection, Iterable, Mapping

from expmonitor.files import Entry
from expmonitor.location import join
from expmonitor.model import Job
from expmonitor.readers.companions.job_logs import is_job_log, job_id_in, paths_in
from expmonitor.readers.logs.reader import TAIL
from expmonitor.sources.tree import Tree
from expmonitor.tracking.run_source import RunSource
from expmonitor.tracking.search_tree import Root
from expmonitor.tracking.ties import upwards

LEVELS = 3
MOST_ABOVE = 100  # the newest of each folder
MOST_NAMED = 300
_RELIST_SECONDS = 60.0
_MOST_OPENINGS = 5000


def _numbers_in(paths: Iterable[str]) -> set[str]:
    """Any of them may be a job's id."""
    return {number for path in paths for number in re.findall(r"[0-9]+", "/".join(path.split("/")[-2:]))}


def _named_logs(jobs: Iterable[Job], wanted: Collection[str], numbers: Collection[str]) -> list[str]:
    """Of the newest jobs, the `wanted` ones, and those whose number may be in a run's name."""
    started = sorted((job for job in jobs if job.started or job.restarts), key=lambda job: -(job.started or 0))
    chosen = started[:MOST_NAMED] + [job for job in started[MOST_NAMED:] if job.id in wanted or job.raw_id in numbers]
    return [path for job in chosen for path in _paths(job)]


def _paths(job: Job) -> list[str]:
    paths = (job.output, job.error_output)
    return [posixpath.normpath(path) for path in paths if path.startswith("/") and not path.startswith("/dev/")]


def _folders_above(root: Root) -> set[str]:
    """Not /tmp, /scratch and their like, which are everybody's."""
    assert root.node is not None
    folders = list(upwards(root.node.real))[0 if root.patterns else 1 :]
    return {folder for folder in folders[:LEVELS] if folder.count("/") > 1}


def real_paths(source: RunSource) -> list[str]:
    """Of its files."""
    path = source.real or source.id.place.path
    return [join(posixpath.dirname(path) if source.file else path, name) for name in source.listing]


def openings(tree: Tree, logs: Iterable[RunSource], known: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """The paths at the start of each long log, since only its end is fetched. That is where a job names its folder."""
    sizes = (
        (path, entry.size) for log in logs for path, entry in zip(real_paths(log), log.listing.values(), strict=True)
    )
    new = [path for path, size in sizes if size > TAIL and path not in known]
    heads = zip(new, tree.head(new), strict=True)
    found = {
        path: paths_in(head.decode(errors="replace"))[:20] if isinstance(head, bytes) else () for path, head in heads
    }
    return dict([*known.items(), *found.items()][-_MOST_OPENINGS:])


class LogFinder:
    """Looks at a log at every poll while it changes, and otherwise once a minute."""

    def __init__(self) -> None:
        self.present: dict[str, Entry] = {}
        self._above = _LogsAbove()
        self._looked_at: dict[str, float] = {}
        self._changed_at: dict[str, float] = {}

    def look(
        self,
        tree: Tree,
        roots: Iterable[Root],
        sources: Collection[RunSource],
        jobs: Collection[Job],
        wanted: Collection[str],
        deep: bool,
    ) -> dict[str, Entry]:
        """The logs that were looked at just now. `wanted` are ids of jobs."""
        numbers = _numbers_in(source.id.place.path for source in sources if not source.reader.only_logs)
        folders = {folder for root in roots for folder in _folders_above(root)}
        paths = {*self._above.find(tree, folders, numbers, deep), *_named_logs(jobs, wanted, numbers)}
        if paths:
            paths -= {path for source in sources if not source.gone for path in real_paths(source)}
        live, now = {path for job in jobs if job.is_queued and job.started for path in _paths(job)}, time.monotonic()
        due = [path for path in paths if deep or path in live or self._is_due(path, now)]
        found = {}
        for path, entry in zip(due, tree.stat(due), strict=True):
            self._looked_at[path] = now
            if isinstance(entry, Entry) and entry.kind == "file":
                found[path] = entry
                if self.present.get(path) != entry:
                    self._changed_at[path] = now
        self.present = {path: entry for path, entry in self.present.items() if path in paths} | found
        return found

    def _is_due(self, path: str, now: float) -> bool:
        is_resting = now - self._changed_at.get(path, -math.inf) > _RELIST_SECONDS
        return not is_resting or now - self._looked_at.get(path, -math.inf) > _RELIST_SECONDS


class _LogsAbove:
    """Lists a folder again only once it has changed, and then at most once a minute."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[float, dict[str, Entry]]] = {}  # by folder: its time then, and its logs
        self._looked_at = 0.0

    def find(self, tree: Tree, folders: set[str], numbers: Collection[str], deep: bool) -> list[str]:
        if deep or folders != self._listed.keys() or time.monotonic() - self._looked_at > _RELIST_SECONDS:
            self._look(tree, sorted(folders), deep)
        paths = []
        for folder, (_, logs) in self._listed.items():
            names = sorted(logs, key=lambda name: -logs[name].mtime)
            older = [name for name in names[MOST_ABOVE:] if job_id_in(name).partition("_")[0] in numbers]
            paths += [join(folder, name) for name in names[:MOST_ABOVE] + older]
        return paths

    def _look(self, tree: Tree, folders: list[str], deep: bool) -> None:
        entries = dict(zip(folders, tree.stat(folders), strict=True))
        times = {folder: entry.mtime if isinstance(entry, Entry) else 0.0 for folder, entry in entries.items()}
        kept = {} if deep else {key: value for key, value in self._listed.items() if value[0] == times.get(key)}
        changed = [folder for folder in folders if folder not in kept]
        for folder, listing in zip(changed, tree.listing(changed), strict=True):
            files = {} if isinstance(listing, OSError) else listing  # the user did not ask for this folder
            kept[folder] = times[folder], {n: e for n, e in files.items() if e.kind == "file" and is_job_log(n)}
        self._listed, self._looked_at = kept, time.monotonic()
