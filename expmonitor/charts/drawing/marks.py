"""Resolves a chart into the marks that both the window and the figures draw, and the notes that explain them.

A mark's colour is #rrggbb or #rrggbbaa. A toolkit chooses only how wide a pen is, and how to draw it quickly.
"""

import math
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.chart import Chart, Line, Span
from expmonitor.charts.drawing.colours import blended, faded
from expmonitor.model.files import counted

MOST_TRANSLUCENT = 6  # more translucent lines than this would blur into one colour, and be slow to draw
NAN_OPACITY = 0.1  # of the shading where a run's values are NaN
_MOST_DOTTED = 12  # a curve of progress with up to this many points shows each as a dot
_MOST_RESTARTS = 50  # for each line
_MOST_STRIP_ROWS = 4
_DASHED_STYLE, _DOTTED_STYLE = 1, 2


class Curve(NamedTuple):
    """A line through a trace's points."""

    trace: Trace
    colour: str
    style: int = 0  # an index into DASHES
    has_dots: bool = False  # on every point; a point between two gaps always has one


class Band(NamedTuple):
    """The filled area between two traces."""

    edges: tuple[Trace, Trace]
    colour: str


class Bars(NamedTuple):
    """A bar for each point of a trace."""

    trace: Trace
    colour: str
    width: float
    whiskers: tuple[Trace, Trace] | None


class Rule(NamedTuple):
    """A vertical line across the plot."""

    x: float
    colour: str
    style: int


class LineMarks(NamedTuple):
    """The marks of a chart's lines. The fields are in drawing order."""

    raw: list[Curve]  # the faint data behind smoothed curves
    bands: list[Band]
    bars: list[Bars]
    curves: list[Curve]
    rules: list[Rule]


def line_marks(chart: Chart, background: str) -> LineMarks:
    """Return the marks of the chart's lines, for drawing on that background colour."""
    marks, is_translucent = LineMarks([], [], [], [], []), len(chart.lines) <= MOST_TRANSLUCENT
    for line in chart.lines:
        if line.raw:
            faint = faded(line.colour, 0.22) if is_translucent else blended(line.colour, background, 0.16)
            marks.raw.append(Curve(line.raw, faint))
        if line.shape == "bars":
            marks.bars.append(Bars(line.trace, line.colour, line.width, line.band))
        elif line.band:
            marks.bands.append(Band(line.band, faded(line.colour, line.opacity)))
        if line.shape in ("line", "dotted_line"):
            has_dots = line.shape == "dotted_line" or (chart.progress and len(line.trace.x) <= _MOST_DOTTED)
            marks.curves.append(Curve(line.trace, line.colour, line.style, has_dots))
        if chart.progress:
            marks.rules.extend(Rule(x, faded(line.colour, 0.8), _DOTTED_STYLE) for x in line.restarts[:_MOST_RESTARTS])
            if line.diverged is not None:
                marks.rules.append(Rule(line.diverged, line.colour, _DASHED_STYLE))
    return marks


def scale_bar(width: float, longest: float, unit: str) -> tuple[float, str]:
    """Return the round length and the label of the scale bar for a picture of that width, all in `unit`."""
    most = min(0.4 * width, longest)
    power = 10.0 ** math.floor(math.log10(most))
    length = max(factor * power for factor in (1, 2, 5) if factor == 1 or factor * power <= most)
    return length, f"{length:g} {unit}"


class NanSpans(NamedTuple):
    """The ranges in which one run's values are NaN or infinite. Each is shaded, with a strip at the chart's top."""

    colour: str
    lane: int  # the row of its strip, counted from the top
    spans: list[Span]  # in x; each is at least one column wide


def _curves(chart: Chart) -> list[Line]:
    return [line for line in chart.lines if line.shape != "area"] if chart.progress else []


def _with_gaps(chart: Chart) -> dict[str, list[Line]]:
    by_run: dict[str, list[Line]] = {}
    for line in _curves(chart):
        if len((line.raw or line.trace).gaps):
            by_run.setdefault(line.label, []).append(line)
    return by_run


def nan_spans(chart: Chart, within: Span, columns: int = 300) -> list[NanSpans]:
    """Return each run's non-finite ranges, widened to whole columns so that one NaN shows and many stay cheap."""
    if not (by_run := _with_gaps(chart)):
        return []
    edges = (np.geomspace if chart.log_x else np.linspace)(*within, columns + 1)
    found = []
    for lane, lines in enumerate(by_run.values()):
        covered = np.zeros(columns + 2, bool)
        for line in lines:
            starts, ends = (line.raw or line.trace).gap_ends
            covered[1:-1] |= starts.searchsorted(edges[1:], "right") > ends.searchsorted(edges[:-1])
        bounds = edges[np.flatnonzero(covered[1:] != covered[:-1])].tolist()
        spans = list(zip(bounds[::2], bounds[1::2], strict=True))
        found.append(NanSpans(lines[0].colour, lane % _MOST_STRIP_ROWS, spans))
    return found


def mark_notes(chart: Chart) -> list[str]:
    """Return the notes on points that a log x hides, on shaded ranges and on vertical rules."""
    notes = []
    if chart.log_x and (hidden := sum(int((line.trace.x <= 0).sum()) for line in _curves(chart))):
        notes.append(f"log x hides {counted(hidden, 'point')} at x ≤ 0")
    if by_run := _with_gaps(chart):
        count = sum(len((line.raw or line.trace).gaps) for lines in by_run.values() for line in lines)
        who = next(iter(by_run)) if len(by_run) == 1 else f"{len(by_run)} runs"
        several = len({line.label for line in chart.lines}) > 1
        notes.append(f"shaded: {count:,} NaN or infinite" + (f" in {who}" if several else ""))
    if any(line.restarts for line in _curves(chart)):
        notes.append("dotted rule: restart")
    if any(line.diverged is not None for line in _curves(chart)):
        notes.append("dashed rule: diverged")
    return notes
