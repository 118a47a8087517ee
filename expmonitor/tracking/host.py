"""A machine with runs on it. This base class is the one that we are running on."""

from __future__ import annotations

import posixpath
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from expmonitor.errors import MonitorError
from expmonitor.files import BEING_WRITTEN, Entry, RunFiles
from expmonitor.location import Location
from expmonitor.model import Run, State
from expmonitor.sources.cache import Cache
from expmonitor.sources.queue import Progress
from expmonitor.sources.ssh import Ask
from expmonitor.sources.tree import LocalTree, Tree
from expmonitor.tracking.claims import Claim, claims_of
from expmonitor.tracking.scanner import DirectoryScanner, Root, cause, join
from expmonitor.tracking.tracked import Tracked, name_of, reader_named

Due = Callable[[Tracked], bool]
_RECENT_FILES = 4  # of those written once, the newest may not be finished


@dataclass(frozen=True)
class Settings:
    cache: Cache = field(default_factory=Cache)
    ssh_config: str | None = None
    all_maps: bool = False
    only: frozenset[str] | None = None  # the only files to fetch


def covers(location: Location, path: str) -> bool:
    """Whether a search of `location` could find the run at `path`."""
    if location.path == ".":
        return not path.startswith("/")
    wanted, parts = location.path.rstrip("/").split("/"), path.split("/")
    return len(parts) >= len(wanted) and all(
        part == pattern or fnmatchcase(part, pattern) for pattern, part in zip(wanted, parts, strict=False)
    )


class Host:
    """Used by one thread at a time; `tracked` is replaced whole, so others may read it."""

    def __init__(self, place: Location, settings: Settings) -> None:
        self.name, self.place, self.settings = place.machine, place, settings
        self.tracked: dict[str, Tracked] = {}
        self.locations: tuple[Location, ...] = ()
        self.aliases: dict[str, str] = {}  # other paths of a tracked run, with its key
        self.prompted = False  # its last login needed the user
        self.paced = False  # set by a watcher; a single fetch takes all that there is
        self.searched = False
        self.problems: tuple[str, ...] = ()
        self._survey = DirectoryScanner(self._known_head)
        self._claims: dict[str, Claim] = {}
        self._notes: dict[Location, str] = {}
        self._cache_problems: list[str] = []

    connected = True
    busy = False

    def connect(self, ask: Ask | None) -> None:
        pass

    def close(self) -> None:
        """Safe from any thread."""

    def step(self) -> None:
        """Advances transfers, while `busy`."""

    def progress(self) -> Progress | None:
        return None

    def cancel_transfers(self) -> None:
        pass

    def forget_rests(self) -> None:
        """Lets files that were slow, bad or cancelled travel at the next poll."""

    def forget_copies(self) -> None:
        """Makes the next poll fetch every file afresh."""

    def _tree(self) -> Tree:
        return LocalTree()

    def _known_head(self, path: str) -> bytes | None:
        return None

    def add(self, *locations: Location) -> None:
        self.locations = tuple({each: each for each in (*self.locations, *locations)}.values())  # with its new password
        for location in locations:
            self._survey.roots.setdefault(location, Root(location))
        if self.place.kind != "local":
            self._load_cached(locations)

    def reload_cached(self) -> None:
        """Takes up what another program has fetched."""
        for tracked in self.tracked.values():
            if not tracked.is_local and tracked.copy.reload():
                tracked.load()
        self.add(*self.locations)

    def _load_cached(self, locations: tuple[Location, ...]) -> None:
        self._cache_problems, found = [], {}
        named, keys = set(locations), {each.real: key for key, each in self.tracked.items()}
        for copy in self.settings.cache.copies(self._cache_problems, self.place):
            reader = reader_named(copy.manifest.reader)
            is_ours = copy.location in named or any(covers(each, copy.location.path) for each in locations)
            if not (reader and is_ours) or str(copy.location) in self.tracked:
                continue
            if copy.manifest.real and copy.manifest.real in keys:
                self.aliases = self.aliases | {copy.location.path: keys[copy.manifest.real]}
            else:
                keys[copy.manifest.real] = str(copy.location)
                found[str(copy.location)] = tracked = Tracked(copy.location, reader, copy.manifest.file, copy)
                tracked.load()
        self.tracked = self.tracked | found
        self.problems = tuple(self._cache_problems)

    def remove(self, location: Location) -> None:
        self.locations = tuple(each for each in self.locations if each != location)
        self._survey.roots.pop(location, None)
        self.tracked = {
            key: tracked
            for key, tracked in self.tracked.items()
            if any(covers(each, tracked.location.path) for each in self.locations)
        }
        self._claims = {key: claim for key, claim in self._claims.items() if key in self.tracked}

    def open_attempt(self, key: str, number: str) -> None:
        """Shows a run as it was before a restart overwrote it."""
        tracked = self.tracked[key]
        for copy in tracked.copy.attempts():
            if copy.folder.name == number and (reader := reader_named(copy.manifest.reader)):
                attempt = Tracked(tracked.location, reader, copy.manifest.file, copy, f"#attempt-{number}")
                attempt.gone = True
                attempt.load()
                self.tracked = self.tracked | {attempt.key: attempt}

    def empty_locations(self) -> list[Run]:
        """A waiting run for each location that has given none."""
        paths = {tracked.location.path for tracked in self.tracked.values()} | self.aliases.keys()
        return [
            self.placeholder(location)
            for location in self.locations
            if location.path not in paths and not any(covers(location, path) for path in paths)
        ]

    def placeholder(self, location: Location) -> Run:
        why = self._notes.get(location) or "No run found there yet. Check the path, or name a file outright."
        if not self.searched:
            why = "The cache holds no copy of it yet. Sync it while the host can be reached."
        return Run(str(location), name_of(location.path, False), "", State.WAITING, why)

    def browse(self, path: str) -> tuple[str, list[str]]:
        """A folder's real path and its subfolders."""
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

    def poll(self, due: Due = lambda tracked: True, deep: bool = False) -> list[Tracked]:
        """Looks at the runs that are due and for new ones, and starts what must travel. Returns those seen."""
        watched: dict[str, set[str]] = defaultdict(set)
        resting, polled = set(), set()
        for key, claim in self._claims.items():
            tracked = self.tracked[key]
            if deep or due(tracked):
                polled.add(key)
                for name in ("", *self._sentinels(tracked, claim.entries)):
                    parent, file = posixpath.split(name)
                    watched[join(claim.folder, parent) if parent else claim.folder].update([file] if file else [])
            else:
                resting.add(claim.folder)
        # A folder that holds several runs may get another at any time.
        resting -= {claim.folder for claim in self._claims.values() if claim.file}
        before, orphaned = self._claims, any(key not in self.tracked for key in self.aliases.values())
        if self._survey.look(self._tree(), watched, resting, deep) or not self.searched or orphaned:
            self._reclaim()
        self.searched = True
        roots = self._survey.roots.values()
        self._notes = {root.location: root.missing for root in roots}
        self.problems = (*self._cache_problems, *(text for root in roots for text in root.problems.values()))
        seen = []
        for key, claim in self._claims.items():
            if key in polled or claim != before.get(key):
                self._update(self.tracked[key], claim.entries)
                seen.append(self.tracked[key])
        return seen

    @staticmethod
    def _sentinels(tracked: Tracked, entries: dict[str, Entry]) -> list[str]:
        needs = tracked.needs(entries)
        once = sorted((name for name, need in needs.items() if need.once), key=lambda name: entries[name].mtime)
        return [name for name, need in needs.items() if not need.once] + once[-_RECENT_FILES:]

    def _reclaim(self) -> None:
        found = {str(self.place.at(c.path)): c for root in self._survey.roots.values() for c in claims_of(root)}
        keys: dict[str, str] = {}  # a run that is named twice counts once, under the name that it has had
        for key in sorted(found, key=lambda key: key not in self.tracked):
            keys.setdefault(found[key].real, key)
        claims = {key: found[key] for key in keys.values()}
        self.aliases = {self.place.at(c.path).path: keys[c.real] for key, c in found.items() if key not in claims}
        tracked = {key: each for key, each in self.tracked.items() if key in claims or key not in found}
        for key, claim in claims.items():
            if key not in tracked or type(tracked[key].reader) is not claim.reader:
                location = self.place.at(claim.path)
                copy = tracked[key].copy if key in tracked else self.settings.cache.copy_of(location)
                tracked[key] = Tracked(location, claim.reader, claim.file, copy)
            tracked[key].gone, tracked[key].real = False, claim.real
        if lost := [key for key in tracked.keys() - claims.keys() if not tracked[key].gone]:
            members = {join(claim.folder, name) for claim in claims.values() for name in claim.entries}
            for key in lost:
                each = tracked[key]
                names = [each.file] if each.file else list(each.files.entries)
                if any(join(each.folder, name) in members for name in names):
                    self._superseded(tracked.pop(key))
                else:
                    each.gone = True
        self._claims, self.tracked = claims, tracked

    def _superseded(self, tracked: Tracked) -> None:
        """Its files have turned out to be part of another run."""

    def _update(self, tracked: Tracked, entries: dict[str, Entry]) -> None:
        before = tracked.files.entries
        tracked.observe(before, entries)
        if entries != before or not entries:
            tracked.publish(RunFiles(Path(tracked.folder), entries))

    def fetch(self, ask: Ask | None, report: Callable[[Progress], None] = lambda progress: None) -> None:
        """One whole update. A file that was caught mid-write gets two more chances."""
        if not self.connected:
            self.connect(ask)
        for pause in (0.0, 0.2, 0.5):
            time.sleep(pause)
            self.poll(lambda tracked, pause=pause: not pause or bool(tracked.troubles))  # type: ignore[misc]
            while self.busy:
                if progress := self.progress():
                    report(progress)
                self.step()
            if not any(BEING_WRITTEN in text for t in self.tracked.values() for text in t.troubles.values()):
                break
