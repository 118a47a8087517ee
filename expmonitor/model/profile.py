"""Curves and clouds whose x is not the run's progress."""

from __future__ import annotations

from dataclasses import dataclass

from expmonitor.model.data import Array


@dataclass(frozen=True, eq=False)
class Profile:
    """A curve or a cloud of points whose x is not the run's progress.

    The topics: fsc, noise and envelope (x in 1/Å); guinier (1/Å²); directions, in_plane (degrees) and shifts (Å).
    """

    topic: str
    label: str
    x: Array
    y: Array
    weight: Array | None = None
    step: float | None = None
    assumed: bool = False  # a prior of the job's, not something that it measured
    cutoff: float | None = None  # 1/Å; the job used no data beyond it
    symmetry: str = ""  # directions fill only one asymmetric unit of this point group
    group: int | None = None  # the class of these poses, from 1; None for all
