"""A metric's lines: one for each run, or one with a band for each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from expmonitor.analysis.groups import combine
from expmonitor.analysis.metrics import DERIVED
from expmonitor.analysis.trace import Trace
from expmonitor.charts.chart import Line, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves import run_lines
from expmonitor.charts.grouping import Members, also_differing, apart_notes
from expmonitor.charts.settings import AUTO

_BAND_WORDS = {"sd": "± SD", "se": "± SE", "minmax": "and range"}


def _drawn_groups(context: PlotContext, lines: Sequence[Line]) -> list[Members]:
    drawn = {line.label for line in lines}
    return [Members(each.label, each.runs, each.apart) for each in context.groups.values() if each.label in drawn]


def apart_or_ungrouped(context: PlotContext, lines: Sequence[Line]) -> list[str]:
    """Why runs among these lines are not averaged, though groups were asked for."""
    if context.options.group_by and not context.is_grouped:
        return [f"not grouped: {context.options.x} does not rise in every run"]
    return apart_notes(_drawn_groups(context, lines))


def group_notes(context: PlotContext, lines: Sequence[Line]) -> list[str]:
    """What the bands among these lines are, and what is not averaged."""
    options, notes = context.options, []
    if averaged := [each.runs for each in _drawn_groups(context, lines) if len(each.runs) > 1]:
        notes.append(f"{options.centre} {_BAND_WORDS[options.band]}")
        if AUTO not in options.group_by:
            notes += also_differing(averaged)
    return [*notes, *apart_or_ungrouped(context, lines)]


def _rejoined(pieces: list[Line]) -> list[Line]:
    """A rate means the same after an outage, so all of it is averaged with the other runs'."""
    if len(pieces) < 2:
        return pieces
    x, y = np.concatenate([each.trace.x for each in pieces]), np.concatenate([each.trace.y for each in pieces])
    return [replace(pieces[0], trace=Trace(x, y), raw=None)]


def metric_lines(context: PlotContext, name: str, lacking: list[str], any_name: bool = False) -> Iterator[Line]:
    """A line for each run, or for each group. `lacking` gains the runs that have the metric but not the x.

    With `any_name`, a run that calls the metric otherwise is drawn too.
    """
    options = context.options

    def lines_of(each: StyledRun) -> list[Line]:
        own = context.meanings.name_in(each.run, name) if any_name else name
        return list(run_lines([each], own, options, lacking))

    if not context.is_grouped:
        yield from (line for each in context.compared for line in lines_of(each))
        return
    styled = {each.run: each for each in context.compared}
    for group in context.groups.values():
        members: dict[tuple[str, int], list[Any]] = {}
        for run in group.runs:
            pieces: Counter[str] = Counter()  # what comes after a break is averaged only with its like
            own = lines_of(styled[run])
            for line in own if name in run.series or name not in DERIVED else _rejoined(own):
                part = name if line.metric in run.series else line.metric
                members.setdefault((part, pieces[part]), []).append((line.trace.x, line.trace.y))
                pieces[part] += 1
        for (part, _), curves in members.items():
            x, centre, low, high, n = combine(curves, options.centre, options.band)
            yield Line(
                group.label, part, group.colour, Trace(x, centre), band=(Trace(x, low), Trace(x, high)), counts=n
            )
