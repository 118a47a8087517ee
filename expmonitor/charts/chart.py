"""The immutable description of a chart, and of the options that it is built with."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.compare.parallel_axes import ParallelPlot
from expmonitor.charts.drawing.colours import GREY as GREY
from expmonitor.charts.drawing.colours import PALETTE as PALETTE
from expmonitor.charts.drawing.colours import distinct_colours
from expmonitor.charts.drawing.graph import JobDiagram
from expmonitor.charts.drawing.time_axis import TimeAxis
from expmonitor.model.data import Array, Table
from expmonitor.model.files import counted
from expmonitor.model.run import Run

OUTLINE = "#ff4fd8"  # the colour of a mask's outline, which no colour map or crosshair has
DASHES = ((), (4, 2.5), (1, 2), (5, 2, 1, 2))  # the dash pattern of each line style, in line widths

Span = tuple[float, float]
Limits = tuple[float | None, float | None]
_FLATTENED = 10  # Lines look flat in a y range that is this many times their own.
NO_LIMITS: Limits = (None, None)


def are_rising(limits: Limits) -> bool:
    """Return whether the limits that are set are finite and in increasing order."""
    ends = [end for end in limits if end is not None]
    return all(map(math.isfinite, ends)) and (len(ends) < 2 or ends[0] < ends[1])


def colour_of(index: int) -> str:
    """Return the automatic colour with that index."""
    colours = distinct_colours(index + 1)
    return colours[index % len(colours)]


@dataclass(frozen=True)
class PlotOptions:
    """The options that apply to every chart of progress."""

    x: str = "step"
    smoothing: int = 1
    exponential: bool = False
    log_y: bool = False
    all_points: bool = False
    ignore_outliers: bool = False
    group_by: tuple[str, ...] = ()
    centre: str = "mean"
    band: str = "sd"
    # The smoothing window in units of x: hours for times, and steps if x is a metric, which need not increase.
    # A value above 0 replaces `smoothing`, which counts points and must then be 1.
    span: float = 0.0


class StyledRun(NamedTuple):
    """A run with the label and colour that it has everywhere."""

    run: Run
    label: str
    colour: str


@dataclass(frozen=True, eq=False)
class Line:
    """One curve, band or set of bars."""

    label: str  # of its run or group
    metric: str
    colour: str
    trace: Trace
    style: int = 0
    raw: Trace | None = None  # the unsmoothed data, drawn faintly behind the line
    band: tuple[Trace, Trace] | None = None
    counts: Array | None = None  # the number of runs in each point of a group
    restarts: tuple[float, ...] = ()
    diverged: float | None = None  # the x at which its run diverged
    shape: Literal["line", "dotted_line", "bars", "area"] = "line"  # an area is its band alone
    opacity: float = 0.2  # of the band
    width: float = 1.0  # of a bar


@dataclass(frozen=True, eq=False)
class Picture:
    """An image with its extent and contrast."""

    values: Array  # indexed [across, up]
    extent: tuple[float, float, float, float]  # left, right, bottom, top
    levels: Span
    colours: str = "grey"
    unit: str = ""  # of length, for a scale bar
    captions: tuple[tuple[float, float, str], ...] = ()  # a gallery's labels, each centred below its x and y
    caption_height: float = 0.0  # of one line of a caption, in the units of y
    rgba: Array | None = None  # bytes, indexed [across, up, band]: drawn in place of `values`, which are still its data
    has_colour_bar: bool = True  # False where `levels` and `colours` mean nothing, as for a plainly shaded surface
    quantity: str = ""  # what the colour bar measures, with its unit
    outline: Array | None = None  # of a mask: straight pieces, indexed [piece, end, x or y]


class Guide(NamedTuple):
    """A labelled line across a chart, such as a threshold."""

    axis: Literal["x", "y"]
    at: float
    label: str


class LegendEntry(NamedTuple):
    """The label and the swatch of one line or area in a legend."""

    label: str
    colour: str
    style: int = 0
    filled: bool = False
    names_run: bool = False  # whether it names a run or a group, which a figure lists once for all charts


@dataclass(frozen=True, eq=False)
class Chart:
    """What to draw, independent of any toolkit. A worker builds it, and any thread may then read it."""

    title: str
    x_label: str = ""
    y_label: str = ""
    lines: tuple[Line, ...] = ()
    legend: tuple[LegendEntry, ...] = ()
    guides: tuple[Guide, ...] = ()
    picture: Picture | None = None
    notes: tuple[str, ...] = ()
    log_y: bool = False
    progress: bool = False  # x is the one that the user chose, so it zooms with the other such charts
    x_is_whole: bool = False  # x counts steps, so ticks fall on whole numbers
    reciprocal_x: bool = False  # x is a frequency, labelled by its length in Å
    x_names: tuple[tuple[float, str], ...] = ()
    x_is_named: bool = False  # x is an index into `x_names`, which are a parameter's values
    x_limits: Limits = NO_LIMITS
    y_limits: Limits = NO_LIMITS
    ignore_outliers: bool = False
    legend_has_results: bool = False  # the legend holds results, so it gets room even on a low card
    bare: bool = False  # drawn without axes, like a map projection
    outlines: tuple[tuple[Array, Array], ...] = field(default=(), repr=False)
    captions: tuple[tuple[float, float, str], ...] = ()  # on a picture, each centred on its x and y
    data: Table | None = field(default=None, repr=False)  # a picture as rows, with at least run, metric, x, value
    log_x: bool = False  # x, its limits and its zoom stay plain numbers
    x_time: TimeAxis | None = None  # the unit of x, if it is a time
    own_x: bool = False  # x differs from that of the other charts of progress, so it zooms alone
    details: tuple[str, ...] = ()  # the full text of shortened notes, for a tooltip
    smoothing: str = ""  # a description of the smoothing, for a figure's caption
    key: str = ""  # the key under which a workspace stores the chart, if it can
    parallel: ParallelPlot | None = field(default=None, repr=False)  # drawn in place of lines on x and y
    graph: JobDiagram | None = field(default=None, repr=False)  # also drawn in place of lines

    @property
    def is_empty(self) -> bool:
        """Return whether there is nothing to draw. The notes then say why."""
        return not (self.lines or self.picture or self.parallel or self.graph)

    def with_notes(self, *notes: str) -> Chart:
        """Return a copy with these notes after its own."""
        return replace(self, notes=(*self.notes, *notes))

    def scaled(self, trace: Trace) -> Trace:
        """Return the trace as the y axis shows it: as logarithms on a log axis."""
        return trace.logarithm if self.log_y else trace

    @cached_property
    def x_span(self) -> Span | None:
        """Return the x range of the data, or None if there is none."""
        if self.picture:
            return self.picture.extent[:2]
        return union(line.trace.x_span for line in self.lines)

    def y_span(self, within: Span | None = None) -> Span | None:
        """Return the y range of the data within an x range, as logarithms on a log axis. Raw data is ignored."""
        if self.picture:
            return self.picture.extent[2:]
        return self._y_span_of(self._fitted_lines, within) or self._y_span_of(self.lines, within)

    @cached_property
    def _fitted_lines(self) -> tuple[Line, ...]:
        """The lines that set the y range. Diverged runs are left out if they would flatten all the others."""
        healthy = tuple(line for line in self.lines if line.diverged is None)
        if len(healthy) == len(self.lines):
            return self.lines
        part, whole = self._y_span_of(healthy), self._y_span_of(self.lines)
        is_flattened = part and whole and 0 < _FLATTENED * (part[1] - part[0]) < whole[1] - whole[0]
        return healthy if is_flattened else self.lines

    def _y_span_of(self, lines: tuple[Line, ...], within: Span | None = None) -> Span | None:
        spans = []
        for trace in (self.scaled(each) for line in lines for each in (line.trace, *(line.band or ()))):
            span = trace.y_span_within(*within) if within else trace.y_span
            # Judged for each line alone, so a run that is far from the others is still in view.
            if span and self.ignore_outliers and (usual := trace.usual_span):
                low, high = max(span[0], usual[0]), min(span[1], usual[1])
                span = (low, high) if low <= high else span
            spans.append(span)
        from_zero = not self.log_y and any(line.shape == "bars" for line in self.lines)
        return union([*spans, (0.0, 0.0) if from_zero else None])

    def is_high_at(self, x: float, y: Span) -> bool:
        """Return whether the first line is in the upper half of `y` at x, so that a label must go below it."""
        trace = self.scaled(self.lines[0].trace)
        return (row := trace.nearest(x)) is not None and bool(trace.y[row] > sum(y) / 2)

    @cached_property
    def remarks(self) -> tuple[str, ...]:
        """Return the notes, followed by what a log axis hides and what the y range leaves out."""
        traces = [line.raw or line.trace for line in self.lines if line.shape != "area"]
        hidden = sum(trace.not_positive for trace in traces) if self.log_y else 0
        notes = (*self.notes, f"log y hides {counted(hidden, 'point')} ≤ 0") if hidden else self.notes
        return (*notes, "y range omits diverged runs") if len(self._fitted_lines) < len(self.lines) else notes

    def prepared(self) -> Chart:
        """Compute and cache everything that takes a pass over all points, so that drawing is quick."""
        for line in self.lines:
            for trace in filter(None, (line.trace, line.raw, *(line.band or ()))):
                _ = self.scaled(trace).x_span, self.scaled(trace).y_span
                if self.log_x:
                    _ = trace.over_log_x.x_span, self.scaled(trace).over_log_x.y_span
        _ = self.remarks, self.x_span, self.y_span()
        return self


def union(spans: Iterable[Span | None]) -> Span | None:
    """Return the smallest span that contains all the spans, or None if there are none."""
    known = [span for span in spans if span]
    return (min(low for low, _ in known), max(high for _, high in known)) if known else None
