"""The immutable values that pass between a host's thread, the parsing thread and the window."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from expmonitor.model.errors import Problem
from expmonitor.model.files import FetchPolicy, RunFiles
from expmonitor.model.location import Location, RunId
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.readers.base import Reader
from expmonitor.sync.cache.preview_store import StoredPreview
from expmonitor.sync.fetch.queue import Progress
from expmonitor.sync.hosts.job_cache import JobCache

_MAX_POLL_GAP = 300.0  # After more seconds than this between polls, the run counts as unwatched.


@dataclass(frozen=True)
class Activity:
    """When the run last changed, on this computer's clock."""

    changed: float | None = None
    witnessed: bool = False  # The change came between two polls, so its time does not depend on the host's clock.
    gaps: tuple[float, ...] = ()  # seconds between the latest changes that polling has seen
    unbroken: bool = False  # Polling has not been interrupted since `changed`.

    def after(self, newest: float | None, checked: float | None, now: float) -> Activity:
        """Return the activity after a poll. `newest` is the latest mtime of the files changed since `checked`."""
        watching = checked is not None and now - checked < _MAX_POLL_GAP
        if newest is None:
            return self if watching or not self.unbroken else replace(self, unbroken=False)
        if self.changed is None or checked is None:
            return Activity(min(newest, now))
        changed = min(max(newest, checked), now)
        gaps = (*self.gaps[-19:], changed - self.changed) if self.unbroken and watching else self.gaps
        return Activity(changed, watching, gaps, watching)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Activity:
        """Return the activity that a manifest records. Polling has been interrupted since then."""
        return cls(stored.get("changed"), stored.get("witnessed", False), tuple(stored.get("gaps", ())))

    def stored(self) -> dict[str, Any]:
        """Return the form in which a manifest records the activity."""
        return {"changed": self.changed, "witnessed": self.witnessed, "gaps": list(self.gaps)}


@dataclass(frozen=True)
class SourceSnapshot:
    """One claimed folder or file, as its host last saw it."""

    id: RunId
    reader: type[Reader]
    file: str | None  # for a run that is one file of its folder
    files: RunFiles  # a new object whenever there is something new to read
    versions_folder: Path  # where its overwritten maps are kept
    activity: Activity
    checked: float | None  # when the host last answered for it
    gone: bool  # It has left its host.
    fetch_errors: tuple[Problem, ...]
    parts: frozenset[str] | None = None  # the parts to show, if only some were asked for
    former: tuple[str, ...] = ()  # its paths before it was renamed
    real: str = ""  # its path with links resolved
    is_named: bool = False  # A location names exactly this source.
    is_outside: bool = False  # It is a log outside all locations.
    previews: Mapping[str, StoredPreview] = field(default_factory=dict)  # by file; a new object at each change
    refreshes: int = 0  # When this count rises, all that was parsed is checked against the files.


@dataclass(frozen=True)
class HostSnapshot:
    """The sources, jobs and problems of one host at one moment."""

    name: str
    locations: tuple[Location, ...] = ()
    sources: tuple[SourceSnapshot, ...] = ()
    placeholders: tuple[Run, ...] = ()  # a placeholder for each location that has no run yet
    problems: tuple[str, ...] = ()
    progress: Progress | None = None
    notes: tuple[str, ...] = ()  # what the search has skipped and why; these are not errors
    job_cache: JobCache = field(default_factory=JobCache)
    with_scheduler: bool = False  # If False, the cached jobs are not shown.
    scheduler_note: str = ""
    loading: Mapping[RunId, float] = field(default_factory=dict)  # the share fetched of each source being downloaded


@dataclass(frozen=True)
class Feedback:
    """The results of reading a source that its host needs for the next poll."""

    policies: Mapping[str, FetchPolicy] = field(default_factory=dict)  # These override the policies chosen by name.
    states: frozenset[State] = frozenset()
    has_problems: bool = False
    whole_logs: frozenset[str] = frozenset()  # logs that hold curves, and so are needed in full

    @property
    def has_ended(self) -> bool:
        return bool(self.states) and all(state.ended for state in self.states)
