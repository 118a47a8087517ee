"""Defines the user's annotations of runs, and preserves them across renames and edits from other windows."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from expmonitor.charts.drawing.colours import is_automatic_colour
from expmonitor.workspace.fingerprint import Fingerprint, checksum

_ATTEMPT = re.compile(r"#attempt-\d+(?=#|$)")
_DISPLACED = "#displaced-"


class RunAnnotations(msgspec.Struct, frozen=True, rename={"fingerprint": "experiment"}):
    """Holds the tick, colour, name, note and tags of one run."""

    ticked: bool = True
    colour: str = ""
    name: str = ""
    note: str = ""
    tags: tuple[str, ...] = ()
    renamed_from: tuple[str, ...] = ()  # the run's former locations whose entries have already been moved
    fingerprint: Fingerprint | None = None  # of the experiment that the name, note and tags describe
    joined: tuple[str, ...] = ()  # the run's other parts, whose entries have been copied into this one
    own_text: tuple[str, str, tuple[str, ...]] | None = None  # its name, note and tags before that

    @property
    def text(self) -> tuple[str, str, tuple[str, ...]]:
        return self.name, self.note, self.tags

    @property
    def has_text(self) -> bool:
        return bool(self.name or self.note or self.tags)

    @property
    def summary(self) -> str:
        """Return the name, note and tags on one line."""
        parts = self.name, " ".join(self.note.split()), " ".join(f"#{tag}" for tag in self.tags)
        return " · ".join(filter(None, parts))

    def without_text(self) -> RunAnnotations:
        return replace(self, name="", note="", tags=(), fingerprint=None, own_text=None)


Annotations = dict[str, RunAnnotations]  # by the run's location
_BLANK = RunAnnotations()


def displaced_key(key: str, entry: RunAnnotations) -> str:
    """Return the key for text about an experiment that is no longer at its location, and was not found elsewhere."""
    return f"{location_of(key)}{_DISPLACED}{checksum((entry.text, entry.fingerprint))}"


def location_of(key: str) -> str:
    """Return the location at which an entry's experiment was last seen."""
    location, mark, rest = key.rpartition(_DISPLACED)
    return location if mark and re.fullmatch("[0-9a-f]{8}", rest) else key


def current_location(key: str) -> str:
    """Return the location of the run that has taken the place of an entry's earlier attempt or displaced run."""
    return _ATTEMPT.sub("", location_of(key))


def add_entry(runs: Annotations, key: str, entry: RunAnnotations, with_style: bool = False) -> None:
    """Add an entry's text to whatever is under `key`. With `with_style`, its tick and colour replace those there."""
    there = runs.get(key, replace(entry.without_text(), renamed_from=()))
    if with_style:
        there = replace(there, ticked=entry.ticked, colour=entry.colour)
    runs[key] = replace(_combined(there, entry), ticked=there.ticked, fingerprint=entry.fingerprint)


def follow_renames(runs: Annotations, formers: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Move entries away from former locations, once for each, and return the new locations by the old ones.

    A former location that lies within the run's own is one of its parts, of which there may be several.
    """
    pending = {
        key: former for key, former in formers.items() if former and former != runs.get(key, _BLANK).renamed_from
    }
    moves, parts = {}, {}
    for key, former in pending.items():
        fresh, parts[key] = _not_yet_followed(key, former, runs.get(key, _BLANK).renamed_from)
        if source := next((each for each in reversed(fresh) if each in runs and each != key), None):
            moves[source] = key
    # Text at the new location stays, unless it is another run's and is moving on too.
    while blocked := [old for old, new in moves.items() if runs.get(new, _BLANK).has_text and new not in moves]:
        del moves[blocked[0]]
    moves |= _moves_of_attempts(runs, moves) if moves else {}
    moved = {new: runs.pop(old) for old, new in moves.items()}
    runs.update(moved)
    for key, former in pending.items():
        for part in parts[key]:
            if part in runs and part not in moved:
                entry, moves[part] = replace(runs.pop(part), fingerprint=None), key
                runs[key] = _combined(runs[key], entry) if key in runs else entry
        runs[key] = replace(runs.get(key, _BLANK), renamed_from=former)
    return moves


def follow_joins(runs: Annotations, parts: Mapping[str, Collection[str]], preferred: Collection[str] = ()) -> None:
    """Copy the entries of each run's other parts into its own, once for each. The parts keep theirs for a split.

    The tick and colour of a `preferred` part replace the run's.
    """
    for key, own in parts.items():
        fresh = [part for part in own if part not in runs.get(key, _BLANK).joined]
        if not fresh or not (known := [each for each in (key, *fresh) if each in runs]):
            continue
        entry = before = runs.get(key, RunAnnotations(ticked=False))
        for location in (each for each in known if each != key):
            part = runs[location]
            style = part if location in preferred or (part.ticked and not entry.ticked) else entry
            entry = replace(_combined(entry, part), ticked=style.ticked, colour=style.colour)
        own_text = before.own_text or (before.text if entry.text != before.text else None)
        runs[key] = replace(entry, joined=(*before.joined, *fresh), own_text=own_text)


def follow_split(runs: Annotations, key: str, left: Collection[str]) -> None:
    """Take the text of the parts that have left a run out of its entry, unless the user has edited it since."""
    entry = runs[key]
    staying = tuple(part for part in entry.joined if part not in left)

    def with_parts(parts: tuple[str, ...]) -> RunAnnotations:
        name, note, tags = entry.own_text or entry.text
        whole = replace(entry, name=name, note=note, tags=tags)
        return reduce(_combined, (runs[part] for part in parts if part in runs), whole)

    name, note, tags = entry.text
    if entry.own_text:
        texts = zip(entry.text, with_parts(entry.joined).text, with_parts(staying).text, strict=True)
        name, note, tags = cast(Any, [after if now == before else now for now, before, after in texts])
    own_text = entry.own_text if staying else None
    runs[key] = replace(entry, name=name, note=note, tags=tags, joined=staying, own_text=own_text, fingerprint=None)
    for part in left:
        runs[part] = replace(runs.get(part, _BLANK), ticked=entry.ticked)


def _moves_of_attempts(runs: Annotations, moves: Mapping[str, str]) -> dict[str, str]:
    """Return the new keys of the earlier attempts of renamed runs."""
    attempts = {}
    for key in runs:
        if (found := _ATTEMPT.search(key)) and (new := moves.get(_ATTEMPT.sub("", key))):
            part = key[found.end() :]
            attempts[key] = f"{new.removesuffix(part)}{found[0]}{part}"
    return attempts


def _not_yet_followed(key: str, former: tuple[str, ...], followed: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Return the run's earlier locations and its parts whose entries have not been moved yet."""
    names, known = ([each for each in side if not each.startswith(f"{key}/")] for side in (former, followed))
    parts = [each for each in former if each not in names and each not in followed]
    return names[len(known) :] if names[: len(known)] == known else names, parts


def _combined(whole: RunAnnotations, part: RunAnnotations) -> RunAnnotations:
    """Combine two entries. A run has one name, so a second name goes into its note."""
    name = whole.name or part.name
    notes = [whole.note, part.note, f"Also named {part.name}" if part.name not in ("", name) else ""]
    notes[1:] = [each for each in notes[1:] if f"\n{each}\n" not in f"\n{whole.note}\n"]
    return replace(
        whole,
        ticked=whole.ticked or part.ticked,
        colour=whole.colour or part.colour,
        name=name,
        note="\n".join(dict.fromkeys(filter(None, notes))),
        tags=tuple(dict.fromkeys([*whole.tags, *part.tags])),
    )


def merged(base: Annotations, ours: Annotations, theirs: Annotations) -> Annotations:
    """Return `theirs` with each field that we have changed since `base`. A deletion counts as a change."""
    renames = {
        key: entry.renamed_from
        for side in (theirs, ours)
        for key, entry in side.items()
        if entry.renamed_from != base.get(key, _BLANK).renamed_from
    }
    base, ours, result = dict(base), dict(ours), dict(theirs)
    for side in (base, ours, result):  # so that an edit under the old name meets the entry under the new one
        follow_renames(side, renames)
    for key, before in base.items():
        if before.has_text and before.fingerprint and not ours.get(key, _BLANK).fingerprint:
            _merge_departure(key, base, ours, result)
    for key, own in ours.items():
        if key in result or own != base.get(key):
            result[key] = _merged_entry(base.get(key, _BLANK), own, result.get(key, _BLANK))
    return result


def _merge_departure(key: str, base: Annotations, ours: Annotations, theirs: Annotations) -> None:
    """Remove from `theirs` the text that we have moved away from `key`, and carry their edits over."""
    before, entry = base[key], theirs.get(key, _BLANK)
    if not (before.fingerprint and entry.fingerprint):
        return
    if key in ours:
        theirs[key] = entry.without_text()
    else:
        del theirs[key]
    if entry.text == before.text:
        return
    moved = [each for each, own in ours.items() if own.text == before.text != base.get(each, _BLANK).text]
    if len(moved) == 1 and entry.fingerprint.has_same_origin(before.fingerprint):
        ours[moved[0]] = replace(ours[moved[0]], name=entry.name, note=entry.note, tags=entry.tags)
    elif entry.has_text:  # its fingerprint will take it to its experiment
        add_entry(theirs, displaced_key(key, entry), entry)


def _merged_fingerprint(base: RunAnnotations, ours: RunAnnotations, theirs: RunAnnotations) -> Fingerprint | None:
    """Return the fingerprint of the side that has edited the text, or else of the side that has updated it."""
    if ours.text != base.text:
        return ours.fingerprint
    return (
        ours.fingerprint if (theirs.text, theirs.fingerprint) == (base.text, base.fingerprint) else theirs.fingerprint
    )


def _merged_entry(base: RunAnnotations, ours: RunAnnotations, theirs: RunAnnotations) -> RunAnnotations:
    tags = ours.tags
    if theirs.tags != base.tags:
        kept = (tag for tag in theirs.tags if tag in ours.tags or tag not in base.tags)
        tags = tuple(dict.fromkeys([*kept, *(tag for tag in ours.tags if tag not in base.tags)]))
    # A colour that was assigned automatically to a new run is not the user's choice, so theirs wins.
    chose_colour = ours.colour != base.colour and (base.colour or not is_automatic_colour(ours.colour))
    joins = theirs if ours.joined == base.joined else ours
    return RunAnnotations(
        ticked=ours.ticked,  # part of a window's own view
        colour=ours.colour if chose_colour else theirs.colour or ours.colour,
        name=theirs.name if ours.name == base.name else ours.name,
        note=theirs.note if ours.note == base.note else ours.note,
        tags=tags,
        renamed_from=theirs.renamed_from if ours.renamed_from == base.renamed_from else ours.renamed_from,
        fingerprint=_merged_fingerprint(base, ours, theirs),
        joined=joins.joined,
        own_text=joins.own_text,
    )
