"""When a run last changed, as far as polling can tell."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

_WATCHING = 300.0  # a longer wait between polls means that we were away


@dataclass(frozen=True)
class Activity:
    """When the run last changed, on this computer's clock."""

    changed: float | None = None
    witnessed: bool = False  # between two of our own polls, so the host's clock had no say
    gaps: tuple[float, ...] = ()  # between the last changes that we watched
    unbroken: bool = False  # we have been polling ever since `changed`

    def after(self, newest: float | None, checked: float | None, now: float) -> Activity:
        """`newest` is the latest mtime among the files that differ from the poll at `checked`."""
        watching = checked is not None and now - checked < _WATCHING
        if newest is None:
            return self if watching or not self.unbroken else replace(self, unbroken=False)
        if self.changed is None or checked is None:
            return Activity(min(newest, now))
        changed = min(max(newest, checked), now)
        gaps = (*self.gaps[-19:], changed - self.changed) if self.unbroken and watching else self.gaps
        return Activity(changed, watching, gaps, watching)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Activity:
        """Nobody was polling while it lay in the cache, so it is never unbroken."""
        return cls(stored.get("changed"), stored.get("witnessed", False), tuple(stored.get("gaps", ())))

    def stored(self) -> dict[str, Any]:
        return {"changed": self.changed, "witnessed": self.witnessed, "gaps": list(self.gaps)}
