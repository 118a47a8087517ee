"""The classes of a classification, and their particles."""

from __future__ import annotations

from collections.abc import Sequence

from expmonitor.readers.base import Reading
from expmonitor.readers.relion.names import Iteration
from expmonitor.readers.relion.part import Findings


def add_classes(reading: Reading, job: Findings, iterations: Sequence[tuple[int, Iteration]]) -> None:
    """`iterations` are the whole ones, each with its step."""
