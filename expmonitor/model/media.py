"""Pictures and texts that a job logs at a step."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from expmonitor.model.data import Artifact

MAX_MEDIA_BYTES = 64 << 20


@dataclass(frozen=True)
class Media(Artifact[bytes]):
    """Its name is its tag. `load` gives an image file's bytes, or UTF-8; only their place is kept in memory."""

    step: float = 0.0
    is_text: bool = False
    caption: str = ""


def places_at(logged: Sequence[Media], step: float) -> range:
    """Where those of the last step up to `step` are. It is empty if all came later."""
    key = attrgetter("step")
    end = bisect_right(logged, step, key=key)
    return range(bisect_left(logged, logged[end - 1].step, key=key) if end else 0, end)
