"""Hosts whose runs are folders and files, found by a search."""

from __future__ import annotations

import posixpath
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

from expmonitor.errors import MonitorError
from expmonitor.files import Entry, RunFiles
from expmonitor.location import Location, RunId, join, selection_in
from expmonitor.sources.tree import LocalTree, Tree
from expmonitor.tracking.claims import Claim
from expmonitor.tracking.host import Host, IsDue, Settings
from expmonitor.tracking.run_source import RunSource
from expmonitor.tracking.scanner import DirectoryScanner, cause
from expmonitor.tracking.search_tree import Root

_RECENT_FILES = 4  # of those written once, the newest may not be finished


class FileHost(Host):
    """Searches a file system. A subclass says how to reach it, and what to do with a run's listing."""

    def __init__(self, place: Location, settings: Settings) -> None:
        super().__init__(place, settings)
        self._scanner = DirectoryScanner(
            self._known_head, settings.cache.host_folder(place) if self.is_remote else None
        )
        self._claims: dict[RunId, Claim] = {}

    @abstractmethod
    def _tree(self) -> Tree: ...

    @abstractmethod
    def _update(self, source: RunSource, entries: dict[str, Entry]) -> None:
        """Takes a new listing of a source's files."""

    def _known_head(self, path: str) -> bytes | None:
        """A file's first bytes, if they can be had without asking the tree."""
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
        tree = self._tree()
        (real,), (entries,) = tree.real_path([path]), tree.listing([path])
        if isinstance(entries, OSError):
            reason = "no such folder. Check the path" if isinstance(entries, FileNotFoundError) else cause(entries)
            raise MonitorError(f"{self.place.at(path)}: {reason}.")
        names = sorted(name for name, entry in entries.items() if entry.kind in ("folder", "link"))
        links = [name for name in names if entries[name].kind == "link"]
        targets = dict(zip(links, tree.stat([join(path, name) for name in links]), strict=True))
        folders = [name for name in names if getattr(targets.get(name, entries[name]), "kind", "") == "folder"]
        return real if isinstance(real, str) else path, [name for name in folders if not name.startswith(".")]

    def poll(self, due: IsDue = lambda source: True, deep: bool = False) -> list[RunSource]:
        polled = {run for run in self._claims if deep or due(self.sources[run])}
        # A folder that holds several runs may get another at any time.
        resting = {claim.folder for run, claim in self._claims.items() if run not in polled}
        resting -= {claim.folder for claim in self._claims.values() if claim.file}
        before, orphaned = self._claims, not self.sources.keys() >= set(self.aliases.values())
        changed = self._scanner.look(self._tree(), self._watched(polled), resting, deep)
        selections = self._absent_with_selection()
        if new := [each.place for each in selections.values() if each.place not in self._scanner.roots]:
            self._scanner.roots |= {place: Root(place) for place in new}
            changed |= self._scanner.look(self._tree(), {}, set(), False)
        if changed or orphaned or not self.searched:
            self._reclaim()
        self.searched = True
        self._why_empty = {location: root.missing for location, root in self._scanner.roots.items()}
        self._problems, self.notes = self._scanner.problems(), self._scanner.notes()
        seen = [self.sources[run] for run, claim in self._claims.items() if run in polled or claim != before.get(run)]
        for source in seen:
            self._update(source, self._claims[source.id].entries)
        for location, selection in selections.items():
            self._select(location, selection)
        return seen

    def _absent_with_selection(self) -> dict[Location, RunId]:
        absent = (location for location in self.locations if self._scanner.roots[location].missing)
        return {location: selection for location in absent if (selection := selection_in(location))}

    def _watched(self, runs: Iterable[RunId]) -> dict[str, set[str]]:
        """By folder, the files whose size and time tell whether these runs have changed."""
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

    def _reclaim(self) -> None:
        found = {RunId(self.place.at(claim.path)): claim for claim in self._scanner.claims()}
        by_real: dict[str, RunId] = {}  # a run that is named twice counts once, under the name that it has had
        for run in sorted(found, key=lambda run: run not in self.sources):
            by_real.setdefault(found[run].real, run)
        self._claims = {run: found[run] for run in by_real.values()}
        self.aliases = {}
        for run in found.keys() - self._claims.keys():
            self.aliases[run.place.path] = by_real[found[run].real]
            self.sources.pop(run, None)
        for run, claim in self._claims.items():
            source = self.sources.get(run)
            if source is None or source.reader is not claim.reader:
                copy = source.copy if source else self.settings.cache.copy_of(run.place)
                source = self.sources[run] = RunSource(run, claim.reader, claim.file, copy)
            source.gone, source.real = False, claim.real
        self._mark_lost([each for run, each in self.sources.items() if run not in self._claims and not each.gone])

    def _mark_lost(self, lost: list[RunSource]) -> None:
        if not lost:
            return
        claimed = {join(claim.folder, name) for claim in self._claims.values() for name in claim.entries}
        for source in lost:
            names = [source.file] if source.file else source.files.entries
            if any(join(source.folder, name) in claimed for name in names):  # it is part of another run
                del self.sources[source.id]
                source.copy.disown()
            elif not self._scanner.is_unreadable(source.folder):
                source.gone = True


class LocalHost(FileHost):
    """This computer, whose runs are read in place."""

    def _tree(self) -> Tree:
        return LocalTree()

    def _update(self, source: RunSource, entries: dict[str, Entry]) -> None:
        before = source.files.entries
        source.observe(before, entries)
        if entries != before:
            source.files = RunFiles(Path(source.folder), entries)
