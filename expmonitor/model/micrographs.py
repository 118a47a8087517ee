"""What preprocessing has measured."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Micrographs:
    """Those that a job has done so far."""

    names: tuple[str, ...]
