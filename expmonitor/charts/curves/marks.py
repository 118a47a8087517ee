"""The marks for NaN values and restarts on a chart of progress, and the notes that explain them."""

from typing import NamedTuple

import numpy as np

from expmonitor.charts.chart import Chart, Line, Span
from expmonitor.model.files import counted

_MOST_STRIP_ROWS = 4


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
