"""Makes one run out of parts: those that several loggers wrote side by side, or those that follow one another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from expmonitor.analysis.curves.alignment import merge_by_step
from expmonitor.model.data import Array, Series
from expmonitor.model.errors import Problem
from expmonitor.model.meaning import is_system_metric
from expmonitor.model.run import Part, Run
from expmonitor.model.states import State
from expmonitor.runs.clues import agreement, clues_of, equal_curves

# Of two loggers, the one whose state comes first here speaks for the run, unless only the other is certain.
_PRECEDENCE = (State.FAILED, State.ABORTED, State.FINISHED, State.RUNNING, State.QUIET, State.WAITING)


def own_part(run: Run) -> Part:
    """Return the part that gives a run its location."""
    return Part(run.location, "The run is listed under this location.")


def qualified_series(run: Run, others: Sequence[Run]) -> dict[str, Series]:
    """Return a part's series, named with the split, metric or rank by which its file differs from the others'."""
    own, theirs = clues_of(run), [clues_of(other) for other in others if other is not run]
    siblings = [other for other in theirs if other.logger == own.logger]
    rank = f"rank{own.rank}/" if own.rank and any(other.rank != own.rank for other in theirs) else ""
    split = f"{own.split}/" if own.split and any(other.split != own.split for other in siblings) else ""
    series = {}
    for name, each in run.series.items():
        is_shared = any(name in other.measured and other.metric != own.metric for other in siblings)
        metric = f"{own.metric}/" if own.metric and is_shared else ""
        prefix = rank + ("" if run.meaning(name).subset else split) + metric if name in own.measured else ""
        series[prefix + name] = each.renamed(prefix + name)
    return series


def join_loggers(parts: Sequence[Run], reasons: Mapping[str, str]) -> Run:
    """Return the run that these loggers wrote together, with each metric once. The first gives it its location."""
    series, aliases = qualified_series(parts[0], parts), {}
    step_names = [parts[0].step_name] if series else []
    for part in parts[1:]:
        own = qualified_series(part, parts)
        matches = _matching_curves(own, series)
        if pair := max(matches.items(), key=lambda pair: len(own[pair[0]]), default=None):
            own = _on_the_same_steps(own, own[pair[0]], series[pair[1]])
        elif own:
            step_names.append(part.step_name)
        for name, each in own.items():
            if (known := matches.get(name, name)) != name:
                aliases[name] = known
            series[known] = merge_by_step(series[known], each.renamed(known)) if known in series else each
    leader = min(parts, key=lambda part: (not (part.is_certain and part.state.ended), _PRECEDENCE.index(part.state)))
    step_name = " or ".join(dict.fromkeys(step_names)) or parts[0].step_name
    # Some loggers record only the program, and others its arguments too.
    origin = _merged(sorted(parts, key=lambda part: -len(part.origin.get("command", ""))), "origin")
    return _combined(parts, parts, leader, reasons, series=series, aliases=aliases, step_name=step_name, origin=origin)


def _matching_curves(own: Mapping[str, Series], known: Mapping[str, Series]) -> dict[str, str]:
    """Return the known name of each of a logger's curves that another logger has too, under any name."""
    matches: dict[str, str] = {}
    for name, other in equal_curves(own, known):
        if (other == name or other not in own) and other not in matches.values():
            matches.setdefault(name, other)
    return matches


def _on_the_same_steps(own: dict[str, Series], ours: Series, theirs: Series) -> dict[str, Series]:
    """Return a logger's series on the other logger's steps, given one curve that both have, each with its own count."""
    if agreement(ours, theirs) == "by step":
        return own
    count = min(len(ours), len(theirs))
    old, new = ours.step[:count], theirs.step[:count]
    slope = (new[-1] - new[0]) / max(old[-1] - old[0], 1e-9)

    def converted(series: Series) -> Series:
        # A point between two of the shared curve's belongs to the step before it.
        step = new[np.maximum(np.searchsorted(old, series.step, "right") - 1, 0)]
        beyond = np.floor(np.maximum(series.step - old[-1], 0) / max(np.diff(old).max(), 1e-9)) * np.diff(old).max()
        return replace(series, step=step + np.round(beyond * slope), all_points=None)

    return {name: each if is_system_metric(name) else converted(each) for name, each in own.items()}


def join_resumed(start: Run, resumed: Run, reason: str) -> Run:
    """Return the run that `resumed` continues. The points that it has repeated count as abandoned."""
    step = clues_of(resumed).first_step
    has_one_axis = " or " not in start.step_name
    series = dict(resumed.series)
    for name, first in start.series.items():
        second = resumed.series.get(name)
        cut = step if has_one_axis and not is_system_metric(name) else math.inf
        series[name] = _continued(first, second, min(cut, second.step[0]) if second else cut)
    parts = [start, resumed] if clues_of(start).measured else [resumed, start]
    reasons = {resumed.location: reason, start.location: reason}
    origin = {**start.origin, **resumed.origin}
    return _combined(parts, [resumed, start], resumed, reasons, series=series, aliases={}, origin=origin)


def _continued(first: Series, second: Series | None, cut: float) -> Series:
    if second and len(first) and first.step[-1] > second.step[-1] and agreement(first, second) == "by step":
        return merge_by_step(first, second)  # Another logger has already supplied these points, and later ones.
    kept = first.before(cut)
    if not second:
        return first if len(kept) == len(first) else replace(kept, all_points=first.all_points or first)
    if first.values.shape[1:] != second.values.shape[1:]:
        return replace(second, all_points=first)
    logged, whole = _chained(first.all_points or first, second.all_points or second), _chained(kept, second)
    restarts = (*kept.restarts, *([len(kept)] if len(kept) else []), *(len(kept) + index for index in second.restarts))
    return replace(whole, restarts=restarts, all_points=logged if len(logged) > len(whole) else None)


def _chained(first: Series, second: Series) -> Series:
    def both(ours: Array | None, theirs: Array | None) -> Array | None:
        return None if ours is None or theirs is None else np.concatenate([ours, theirs])

    time = both(first.time, second.time)
    if time is not None and len(first) and time[len(first)] < time[len(first) - 1]:  # Each has a clock of its own.
        time[len(first) :] += time[len(first) - 1]
    values, step = np.concatenate([first.values, second.values]), np.concatenate([first.step, second.step])
    axes = both(first.epoch, second.epoch), both(first.samples, second.samples), time
    return Series(second.name, values, step, *axes, second.components, second.quantiles)


def _combined(
    parts: Sequence[Run], by_priority: Sequence[Run], leader: Run, reasons: Mapping[str, str], **fields: Any
) -> Run:
    """Return the first part with all parts' contents and the leader's state. `by_priority` settles disagreements."""
    first, others = parts[0], parts[1:]
    listed = {each.location: each for each in (own_part(first), *first.parts)}
    for part in others:
        for each in (Part(part.location, reasons[part.location], is_separable=True), *part.parts):
            listed.setdefault(each.location, each)
    fields["aliases"] = _merged(by_priority, "aliases") | fields["aliases"]
    fields |= {field: getattr(leader, field) for field in ("state", "evidence", "detail", "is_certain", "doing")}
    fields |= {field: _merged(by_priority, field) for field in ("params", "summary", "media", "tables")}
    for field in ("job", "tracker_id", "last_step", "tags", "volumes"):
        values = [getattr(part, field) for part in by_priority]
        fields[field] = next(filter(None, values), values[0])
    logs = [replace(log, source=log.source or replace(part.id, part="")) for part in parts for log in part.logs]
    faults = (Problem("", fault.kind, part.located(fault)) for part in others for fault in part.faults)
    former = (location for part in others for location in (*part.former_locations, part.location))
    return replace(
        first,
        **fields,
        params_note=min((part.params_note for part in parts if part.params), default=""),
        incidental=frozenset().union(*(part.incidental for part in parts)),
        shared_params=frozenset(fields["params"]).difference(
            *(part.params.keys() - part.shared_params for part in parts)
        ),
        logs=tuple({log.path: log for log in logs}.values()),
        faults=(*first.faults, *faults),
        gone=all(part.gone for part in parts),
        former_locations=tuple(dict.fromkeys([*first.former_locations, *former])),
        parts=tuple(listed.values()),
    )


def _merged(parts: Sequence[Run], field: str) -> dict[str, Any]:
    return {key: value for part in reversed(parts) for key, value in getattr(part, field).items()}
