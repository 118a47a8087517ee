"""The results of a tomography job: its tilt series and its tomograms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from expmonitor.model.cryoem import Measure
from expmonitor.model.data import Volume
from expmonitor.model.previews import Preview


@dataclass(frozen=True, kw_only=True)
class Tomogram(Volume):
    """A reconstruction of the tilt series of the same name. It is not among a run's maps, so nothing loads it whole."""

    # Reads from the local file only the plane that cuts an axis at a fraction of the box. It raises FileError.
    read_plane: Callable[[int, float], Preview] = field(compare=False)


class TiltSeries(NamedTuple):
    """The images of one place at many angles."""

    name: str
    measures: Mapping[str, Measure]  # by name, each with a value for every tilt; they include "angle" and "dose"
    problem: str = ""  # why its tilts are not known


@dataclass(frozen=True, eq=False)
class Tomography:
    """The tilt series that a job has written."""

    series: tuple[TiltSeries, ...]
    tomograms: tuple[Tomogram, ...] = ()
    main_measures: tuple[str, ...] = ()  # the names of those that the job's default figure shows
    completed: float | None = None  # when the job wrote its list of series, which it does at its end
    is_alignment: bool = False  # such a job leaves out the series that fail, and still succeeds
    failed: tuple[str, ...] = ()  # the series that its log reports as failed
