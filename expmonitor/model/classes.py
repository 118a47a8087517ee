"""Particles, sorted into classes."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Classification:
    """The classes of one iteration."""

    step: float
