"""What preprocessing has measured, micrograph by micrograph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from expmonitor.model.data import Array, Artifact


class Measure(NamedTuple):
    """One number for each micrograph; NaN where it has none."""

    name: str  # the same in every job, such as "defocus"
    title: str
    unit: str
    values: Array
    decimals: int = 0  # that are worth showing

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


class Drift(NamedTuple):
    """Where each frame of a movie lay, from the first."""

    x: Array
    y: Array
    unit: str


class CtfFit(NamedTuple):
    """A micrograph's power spectrum, and the model that was fitted to it."""

    frequency: Array  # 1/Å
    spectrum: Array
    fit: Array
    correlation: Array


Detail = Artifact[Drift] | Artifact[CtfFit]


@dataclass(frozen=True, eq=False)
class Micrographs:
    """Those that a job has done so far, in its own order, which need not be that of their collection."""

    names: tuple[str, ...]  # without a job's folder or a suffix, so that one micrograph has one name in every job
    measures: tuple[Measure, ...] = ()
    total: int | None = None  # that the job was given
    detail_title: str = ""  # of what `detail` gives
    detail: Callable[[int], Detail | None] | None = None  # by row; it looks at the disk

    def measure(self, name: str) -> Measure | None:
        return next((each for each in self.measures if each.name == name), None)

    @property
    def progress(self) -> str:
        done = len(self.names)
        count = f"{done:,}" if self.total is None else f"{done:,} of {self.total:,}"
        return f"{count} micrograph{'' if (self.total or done) == 1 else 's'}"
