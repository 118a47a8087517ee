"""Remembers the objective and the x axis that the user chose for each folder."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec

from expmonitor.model.errors import MonitorError
from expmonitor.model.location import parse_location
from expmonitor.model.run import Run


class FolderChoices(msgspec.Struct, frozen=True, omit_defaults=True):
    """The user's choices for the runs in one location. An empty field means that nothing was chosen."""

    objectives: tuple[str, ...] = ()
    goal: str = ""
    x: str = ""


def folders_of(runs: Sequence[Run], folders: Iterable[str]) -> set[str]:
    """Return the innermost of the folders that holds each run."""
    places, found = {run.id.place for run in runs}, set()
    for text in sorted(folders, key=len, reverse=True):
        with suppress(MonitorError):  # An invalid location holds no runs, and is reported when it is opened.
            if inside := set(filter(parse_location(text).contains, places)):
                found.add(text)
                places -= inside
    return found


def choices_for(runs: Sequence[Run], saved: Mapping[str, FolderChoices]) -> FolderChoices:
    """Return the choices for these runs. Where their folders differ, the one that comes last in `saved` decides."""
    ranked = folders_of(runs, (key for key, each in saved.items() if each.objectives))
    drawn = folders_of(runs, (key for key, each in saved.items() if each.x))
    ranking = next((saved[key] for key in reversed(list(saved)) if key in ranked), FolderChoices())
    x = next((saved[key].x for key in reversed(list(saved)) if key in drawn), "")
    return FolderChoices(ranking.objectives, ranking.goal, x)
