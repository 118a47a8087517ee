"""The axes and lines of parallel coordinates. A place on an axis runs from 0 at the bottom to 1 at the top."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from expmonitor.charts.drawing.colours import faded
from expmonitor.model.data import Array

Stretch = tuple[float, float]  # a lower and an upper place


def finite_number(text: str | None) -> float | None:
    """Return the text as a finite number, or None if it is not one."""
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class Scale(NamedTuple):
    """The numeric part of an axis. `low` lies at the place `foot`, and `high` at the top."""

    low: float
    high: float
    foot: float
    log: bool

    def place(self, number: float) -> float:
        """Return the place of a number."""
        if self.log and number <= 0:
            return -math.inf
        # Halved, so that the difference of two huge numbers is finite.
        low, high, at = (math.log10(each) if self.log else each / 2 for each in (self.low, self.high, number))
        return self.foot + (1 - self.foot) * ((at - low) / (high - low))

    def number(self, place: float) -> float:
        """Return the number at a place, limited to the scale's range."""
        share = min(max((place - self.foot) / (1 - self.foot), 0), 1)
        if self.log:
            return float(self.low ** (1 - share) * self.high**share)
        return self.low * (1 - share) + self.high * share


@dataclass(frozen=True, eq=False)
class Axis:
    """The axis of one parameter, or of the objective."""

    key: str  # as a filter names it
    title: str
    places: Mapping[str | None, float]  # of each value that a run has, by its text; None is a missing one
    ticks: tuple[tuple[float, str], ...]  # from the bottom up
    scale: Scale | None = None  # None for categories
    brushes: tuple[Stretch, ...] = ()
    can_brush: bool = True

    @property
    def foot(self) -> float:
        """Return the place where the axis's line begins. Values that are not on the scale lie below it."""
        return self.scale.foot if self.scale else 0

    @property
    def title_suffix(self) -> str:
        """Return what follows the title to mark a logarithmic scale, or an empty string."""
        return "(log)" if self.scale and self.scale.log else ""

    def is_on_scale(self, place: float) -> bool:
        """Return whether the place is on the numeric part of the axis."""
        return self.scale is not None and place >= self.foot - 1e-9

    def spaced_ticks(self, gap: float) -> list[tuple[float, str, bool]]:
        """Return the ticks that are at least `gap` apart: their places, labels, and whether they are on the scale."""
        kept: list[tuple[float, str, bool]] = []
        for place, text in self.ticks:
            if not kept or place - kept[-1][0] >= gap:
                kept.append((place, text, self.is_on_scale(place)))
        return kept


class RunLine(NamedTuple):
    """One run's line."""

    location: str
    label: str
    colour: str
    values: tuple[str | None, ...]  # by axis
    listed: bool  # False where a brush leaves it out


@dataclass(frozen=True, eq=False)
class ParallelPlot:
    """The axes, and the runs' lines in drawing order."""

    axes: tuple[Axis, ...]
    run_lines: tuple[RunLine, ...]
    places: Array  # indexed [run_line, axis]
    shades: tuple[str, ...] = ()  # the colours along the last axis from the bottom up, if it colours the lines

    @property
    def opacity(self) -> float:
        """Return the opacity of the listed runs' lines, which falls as their number grows."""
        return min(0.95, max(0.35, 5 / math.sqrt(1 + sum(each.listed for each in self.run_lines))))

    def line_colours(self, unlisted: str) -> list[str]:
        """Return each line's colour. A run that a brush leaves out gets the colour `unlisted`."""
        opacity = self.opacity
        return [faded(each.colour, opacity) if each.listed else unlisted for each in self.run_lines]

    def colour_bar(self) -> list[tuple[float, float, str]]:
        """Return the lower place, upper place and colour of each step of the colour bar on the last axis."""
        foot = self.axes[-1].foot
        step = (1 - foot) / max(1, len(self.shades))
        return [(foot + at * step, foot + (at + 1) * step, shade) for at, shade in enumerate(self.shades)]
