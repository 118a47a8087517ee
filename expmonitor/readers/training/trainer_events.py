"""Merge the two copies of a Hugging Face trainer's metrics: its event files and the state saved at each checkpoint."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from expmonitor.analysis.curves.alignment import merge_by_step
from expmonitor.model.data import Array, Series

_TAG = re.compile(r"train/(?P<name>.+)|(?P<phase>eval|test)/(?P<measure>.+)")


def state_name(tag: str) -> str:
    """Return the trainer state's name for the metric with this event tag."""
    if (found := _TAG.fullmatch(tag)) is None:
        return tag
    return found["name"] or f"{found['phase']}_{found['measure']}"


def merge_events_and_state(
    events: Mapping[str, Series], state: Mapping[str, Series]
) -> tuple[dict[str, Series], dict[str, str]]:
    """Return each metric once under its state name, and a mapping from event tags to those names."""
    series = dict(state)
    aliases: dict[str, str] = {}
    for tag, logged in events.items():
        name = state_name(tag)
        if name == tag or name in events or name in aliases.values() or logged.values.ndim > 1:
            series.setdefault(tag, logged)
            continue
        aliases[tag] = name
        renamed = logged.renamed(name)
        series[name] = _joined(renamed, state[name]) if name in state else renamed
    if (epochs := series.get(aliases.get("train/epoch", ""))) is not None:
        for name in aliases.values():
            if series[name].epoch is None:
                series[name] = replace(series[name], epoch=_at(series[name].step, epochs.step, epochs.values))
    return series, aliases


def _joined(logged: Series, saved: Series) -> Series:
    """Merge the events' times and newest points with the state's full precision and earlier points."""
    if not len(logged) or saved.values.ndim > 1:
        return saved
    exact = _at(logged.step, saved.step, saved.values)
    with np.errstate(over="ignore"):
        agrees = exact.astype(np.float32) == logged.values.astype(np.float32)
    # A state that disagrees was saved by an attempt that the events have since replaced.
    is_current = agrees[np.isfinite(exact)].all()
    extra = ~np.isin(saved.step, logged.step) if is_current else saved.step < logged.step[0]
    return merge_by_step(replace(logged, values=np.where(agrees, exact, logged.values)), saved.take(extra))


def _at(wanted: Array, steps: Array, values: Array) -> Array:
    """Return the last value at each of the wanted steps, or NaN."""
    if not len(steps):
        return np.full(len(wanted), np.nan)
    order = np.argsort(steps, kind="stable")
    rows = order[np.searchsorted(steps[order], wanted, side="right") - 1]
    return np.where(steps[rows] == wanted, values[rows], np.nan)
