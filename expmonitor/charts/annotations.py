"""What the user has said about runs, and how it survives a rename or a second window."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from expmonitor.charts.colours import can_be_dealt


@dataclass(frozen=True)
class RunAnnotations:
    """What the user has said about one run."""

    ticked: bool = True
    colour: str = ""
    name: str = ""
    note: str = ""
    tags: tuple[str, ...] = ()
    followed: tuple[str, ...] = ()  # the run's former locations, as far as they have been dealt with

    @property
    def has_text(self) -> bool:
        return bool(self.name or self.note or self.tags)


Annotations = dict[str, RunAnnotations]  # by the run's location
_BLANK = RunAnnotations()


def follow_renames(runs: Annotations, formers: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Moves entries from former locations, once for each. Returns the new location by the old one.

    A former location that lies within the run's own is one of its parts, of which there may be several.
    """
    pending = {key: former for key, former in formers.items() if former and former != runs.get(key, _BLANK).followed}
    moves, parts = {}, {}
    for key, former in pending.items():
        fresh, parts[key] = _not_yet_followed(key, former, runs.get(key, _BLANK).followed)
        if source := next((each for each in reversed(fresh) if each in runs and each != key), None):
            moves[source] = key
    # Text at the new location stays, unless it is another run's and is moving on too.
    while blocked := [old for old, new in moves.items() if runs.get(new, _BLANK).has_text and new not in moves]:
        del moves[blocked[0]]
    moved = {new: runs.pop(old) for old, new in moves.items()}
    runs.update(moved)
    for key, former in pending.items():
        for part in parts[key]:
            if part in runs and part not in moved:
                entry, moves[part] = runs.pop(part), key
                runs[key] = _with_part(runs[key], entry) if key in runs else entry
        runs[key] = replace(runs.get(key, _BLANK), followed=former)
    return moves


def _not_yet_followed(key: str, former: tuple[str, ...], followed: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """A run's earlier names, and its parts."""
    names, known = ([each for each in side if not each.startswith(f"{key}/")] for side in (former, followed))
    parts = [each for each in former if each not in names and each not in followed]
    return names[len(known) :] if names[: len(known)] == known else names, parts


def _with_part(whole: RunAnnotations, part: RunAnnotations) -> RunAnnotations:
    """A run has one name, so a second goes into its note."""
    name = whole.name or part.name
    notes = [whole.note, part.note, f"Also named {part.name}" if part.name not in ("", name) else ""]
    return replace(
        whole,
        ticked=whole.ticked or part.ticked,
        colour=whole.colour or part.colour,
        name=name,
        note="\n".join(dict.fromkeys(filter(None, notes))),
        tags=tuple(dict.fromkeys([*whole.tags, *part.tags])),
    )


def merged(base: Annotations, ours: Annotations, theirs: Annotations) -> Annotations:
    """`theirs`, with each field that we have changed since `base`. A deletion is a change like any other."""
    renames = {
        key: entry.followed
        for side in (theirs, ours)
        for key, entry in side.items()
        if entry.followed != base.get(key, _BLANK).followed
    }
    base, ours, result = dict(base), dict(ours), dict(theirs)
    for side in (base, ours, result):  # so that an edit under the old name meets the entry under the new one
        follow_renames(side, renames)
    for key, own in ours.items():
        if key in result or own != base.get(key):
            result[key] = _merged_entry(base.get(key, _BLANK), own, result.get(key, _BLANK))
    return result


def _merged_entry(base: RunAnnotations, ours: RunAnnotations, theirs: RunAnnotations) -> RunAnnotations:
    tags = ours.tags
    if theirs.tags != base.tags:
        kept = (tag for tag in theirs.tags if tag in ours.tags or tag not in base.tags)
        tags = tuple(dict.fromkeys([*kept, *(tag for tag in ours.tags if tag not in base.tags)]))
    # The colour that a new run was dealt is no choice of the user's, and gives way.
    chose_colour = ours.colour != base.colour and (base.colour or not can_be_dealt(ours.colour))
    return RunAnnotations(
        ticked=ours.ticked,  # part of a window's own view
        colour=ours.colour if chose_colour else theirs.colour or ours.colour,
        name=theirs.name if ours.name == base.name else ours.name,
        note=theirs.note if ours.note == base.note else ours.note,
        tags=tags,
        followed=theirs.followed if ours.followed == base.followed else ours.followed,
    )
