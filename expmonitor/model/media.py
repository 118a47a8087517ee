"""Pictures and texts that a job logs at a step."""

from __future__ import annotations

from dataclasses import dataclass

from expmonitor.model.data import Artifact


@dataclass(frozen=True)
class Media(Artifact[bytes]):
    """Its name is its tag. `load` gives an image file's bytes, or UTF-8; only their place is kept in memory."""

    step: float = 0.0
    is_text: bool = False
    caption: str = ""
