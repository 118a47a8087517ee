"""Keeps names, notes and tags with their experiment when a run is rerun, renamed or split."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from msgspec import structs

from expmonitor.model.location import LOCAL_NAME, RunId
from expmonitor.model.run import Run
from expmonitor.workspace.annotations import Annotations, RunAnnotations, add_entry, displaced_key, location_of
from expmonitor.workspace.fingerprint import Fingerprint, Match, Point, fingerprint_of, first_point, updated


def first_fingerprint(run: Run | None) -> Fingerprint | None:
    """Return the fingerprint to store with new text, or None while nothing is known of the run."""
    if run is None or not run.format:
        return None
    fingerprint = fingerprint_of(run)
    return None if fingerprint == Fingerprint() and run.id.place.kind == "local" else fingerprint


class _RunIndex:
    """Indexes the listed runs for one pass over the annotations."""

    def __init__(self, runs: Sequence[Run], loading: Collection[str]) -> None:
        self.by_location = {run.location: run for run in runs if run.format}
        self.loading = frozenset(loading)
        self._by_source: dict[str, list[Run]] = defaultdict(list)
        for run in self.by_location.values():
            self._by_source[str(replace(run.id, part="")) if run.id.part else run.location].append(run)
        self._by_first_point: dict[str, dict[Point, list[Run]]] = {}

    def signature(self) -> object:
        """Return a value that changes whenever a search for an experiment could have another result."""
        return self.loading, [(key, run.gone, run.attempts, len(run.series)) for key, run in self.by_location.items()]

    def in_source_of(self, location: str) -> list[Run]:
        """Return the runs that come from the same folder or file as this location, such as a table's seeds."""
        source, _, part = location.rpartition("#")
        if location in self._by_source or re.fullmatch(r"attempt-\d+", part):
            source = location
        return self._by_source.get(source, [])

    def holding(self, fingerprint: Fingerprint) -> list[Run]:
        """Return the runs that have all the points of a fingerprint, and do not contradict it otherwise."""
        if not fingerprint.points:
            return list(self.by_location.values())
        metric = fingerprint.metric
        if metric not in self._by_first_point:
            index = self._by_first_point[metric] = defaultdict(list)
            for run in self.by_location.values():
                if (series := run.series.get(metric)) and series.values.size:
                    index[first_point(series)].append(run)
        return [
            run
            for run in self._by_first_point[metric].get(fingerprint.points[0], ())
            if fingerprint.match(run) == Match.SAME and fingerprint.agrees_with_settings(run) is not False
        ]


class Follower:
    """Moves annotations to where their experiment now is. It remembers what it has checked, to skip it next time."""

    def __init__(self) -> None:
        self._signature: object = None
        self._checked: dict[str, tuple[Run | None, Fingerprint]] = {}
        self._in_place: set[str] = set()  # the checked entries whose run is certain, whatever other runs appear

    def follow(self, entries: Annotations, runs: Sequence[Run], loading: Collection[str] = ()) -> dict[str, str]:
        """Edit `entries`, and return the new location of each run that was renamed or split, by its old one.

        `loading` names the machines whose runs are not all listed yet.
        """
        written = {key: entry for key, entry in entries.items() if entry.has_text}
        if not written:
            return {}
        listed, targets = _RunIndex(runs, loading), {}
        if (signature := listed.signature()) != self._signature:
            self._signature = signature
            self._checked = {key: each for key, each in self._checked.items() if key in self._in_place}
        for key, entry in written.items():
            run = listed.by_location.get(location_of(key))
            if entry.fingerprint is None:
                entries[key] = structs.replace(entry, fingerprint=first_fingerprint(run))
            elif self._checked.get(key) != (run, entry.fingerprint):
                target, fingerprint, is_certain = _place(key, entry, entry.fingerprint, listed)
                entries[key] = structs.replace(entry, fingerprint=fingerprint)
                if target == key:
                    self._checked[key] = run, fingerprint
                    (self._in_place.add if is_certain else self._in_place.discard)(key)
                else:
                    self._checked.pop(key, None)
                    targets[key] = target
        return _move(entries, targets, listed)


def _place(
    key: str, entry: RunAnnotations, fingerprint: Fingerprint, listed: _RunIndex
) -> tuple[str, Fingerprint, bool]:
    """Return the key under which an entry belongs, its fingerprint there, and whether its own run confirms it."""
    location = location_of(key)
    run, siblings = listed.by_location.get(location), listed.in_source_of(location)
    match = fingerprint.match(run) if run else Match.UNDECIDED
    is_kept = match in (Match.SAME, Match.RESUMED)
    if found := _found_elsewhere(location, fingerprint, match, listed):
        return found.location, fingerprint_of(found), False
    if not is_kept and (attempt := _next_attempt(location, fingerprint, siblings)):
        return str(attempt), replace(fingerprint, attempts=0), False
    is_split = run is None and any(location == str(replace(each.id, part="")) for each in siblings)
    if match == Match.OTHER or is_split:
        return displaced_key(key, entry) if key == location else key, fingerprint, False
    if run is None or (key != location and not is_kept):
        return key, fingerprint, False
    if run.gone or (fingerprint.inode and run.id.place.machine in listed.loading):
        return location, fingerprint, False  # the stored inode may yet be found under another name
    return location, updated(fingerprint, run, match), is_kept


def _found_elsewhere(location: str, fingerprint: Fingerprint, match: Match, listed: _RunIndex) -> Run | None:
    """Return the one other run that is the experiment, if there is evidence that it has left its location."""
    run, siblings = listed.by_location.get(location), listed.in_source_of(location)
    is_gone = run is not None and run.gone
    is_kept = match in (Match.SAME, Match.RESUMED) and not is_gone
    if not is_kept and (parts := _other_parts(location, fingerprint, listed)):
        return _only(parts)
    # An unlisted run may only be unwatched, and a short log may be in the middle of a rewrite.
    has_left = _has_left(location, fingerprint)
    if not (has_left or is_gone or match == Match.OTHER):
        return None
    candidates = _candidates(fingerprint, siblings, listed)
    if has_left and (renamed := [each for each in candidates if fingerprint.is_of_file(each.id.place.path)]):
        return _only([each for each in renamed if fingerprint.agrees_with_settings(each) is not False])
    if is_kept or not fingerprint.is_distinctive or _next_attempt(location, fingerprint, siblings):
        return None
    found = _only(candidates)
    return None if found is None or found.id.place.machine in listed.loading else found


def _only(runs: Sequence[Run]) -> Run | None:
    return runs[0] if len(runs) == 1 else None


def _other_parts(location: str, fingerprint: Fingerprint, listed: _RunIndex) -> list[Run]:
    """Return the other runs from the same folder or file that have the experiment's points."""
    others = {run for run in listed.in_source_of(location) if run.location != location}
    return [run for run in listed.holding(fingerprint) if run in others] if others and fingerprint.points else []


def _has_left(location: str, fingerprint: Fingerprint) -> bool:
    """Return whether a local run's folder or file has been removed or replaced. The location may name a part."""
    return bool(fingerprint.inode) and not any(map(fingerprint.is_of_file, (location, location.rpartition("#")[0])))


def _candidates(fingerprint: Fingerprint, siblings: Sequence[Run], listed: _RunIndex) -> list[Run]:
    """Return the runs elsewhere on the experiment's machine that could be it."""
    machine = siblings[0].id.place.machine if siblings else LOCAL_NAME if fingerprint.inode else None
    return [
        run
        for run in listed.holding(fingerprint)
        if run.id.place.machine == machine and run not in siblings and not run.gone and run.id.attempt is None
    ]


def _next_attempt(location: str, fingerprint: Fingerprint, siblings: Sequence[Run]) -> RunId | None:
    """Return the first attempt that the cache has kept of a location since the fingerprint was taken."""
    if not siblings or siblings[0].id.attempt is not None or siblings[0].attempts <= fingerprint.attempts:
        return None
    place = siblings[0].id.place
    return RunId(place, location.removeprefix(str(place))[1:], fingerprint.attempts + 1)


def _move(entries: Annotations, targets: dict[str, str], listed: _RunIndex) -> dict[str, str]:
    """Move entries to their targets and return the renames. All leave first, since two runs may have swapped names."""
    moving = {key: entries.pop(key) for key in targets}
    renames = {
        key: target
        for key, target in targets.items()
        if (found := listed.by_location.get(target)) and found.id.attempt is None and target != location_of(key)
    }
    for key, entry in moving.items():
        if run := listed.by_location.get(key):  # the run that is there now keeps the tick
            colour, ticked = "" if key in renames else entry.colour, entry.ticked and not run.gone
            entries[key] = structs.replace(entry.without_text(), ticked=ticked, colour=colour)
    for key, entry in moving.items():
        if key in renames:
            add_entry(entries, renames[key], entry, with_style=True)
        else:
            add_entry(entries, targets[key], entry)
    return renames
