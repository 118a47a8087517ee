"""Finds the last step or epoch that a run plans, in any format, and whether the run has reached it."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from expmonitor.model.data import Array, Series
from expmonitor.model.meaning import is_system_metric
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import Log, State, Verdict
from expmonitor.readers.companions.log_counters import Counters, last_counters
from expmonitor.readers.decoders.values.plain import first_bytes, literal, number
from expmonitor.readers.logs.settings import mentioned_settings
from expmonitor.readers.training.ending import counts_from_zero

_AMOUNT = r"(?:(?:n|nb|num|number_?of|max|maximum|total|train|training|end|stop)_?){0,3}"
_NAMES = {
    "epoch": lazy_regex(_AMOUNT + r"epochs?(?:_?(?:num|count|max|total))?|number_of_epochs"),
    # These limit a whole training even in reinforcement learning, where other names may limit an episode or a rollout.
    "total": lazy_regex(r"total_?(?:env_|train_|training_)?(?:time_?)?steps|(?:max|total)_(?:iterations|iters?)"),
    "step": lazy_regex(rf"(?!step$|iter$|iteration$|update$){_AMOUNT}(?:step|iter|iteration|update)s?"),
}
_OTHER_PART = lazy_regex(
    r"warm|pretrain|sched|eval|test|(?<![a-z])(?:val|env)|early|decay|swa|callback|diffusion|sampl|noise|infer|profil"
    r"|teacher|attack|checkpoint|logg"
)
_EPISODIC = lazy_regex(r"(?i)episod|reward|(?<![a-z])(env|ep)(?![a-z])")
_SETTINGS_BYTES = 64 << 10
_NEAR_THE_END = 0.9  # Points at uneven distances must have come this far to count as the end.


class Plan(NamedTuple):
    """What a run plans."""

    last_step: float | None = None  # on the run's own axis, if that is known
    ending: Verdict | None = None  # if it has reached that end


class _Position(NamedTuple):
    """The last epoch that a run has logged."""

    epoch: float
    from_zero: bool
    is_complete: bool


def plan_of(run: Run, logs: Sequence[Log], is_printed: bool) -> Plan:
    """Return a run's plan according to its reader, or else its parameters, its constant columns and its logs."""
    series = {
        name: each
        for name, each in run.series.items()
        if len(each) and not is_system_metric(name) and name not in run.derived
    }
    if not series or not run.step:  # Step 0 is no end, even in a training of one epoch.
        return Plan(run.last_step)
    if run.last_step and not is_printed:  # A reader knows how its format counts, but a printed total may be one more.
        is_reached = run.step >= run.last_step and not run.doing
        return Plan(run.last_step, _reached(run.step_name, run.step, run.last_step) if is_reached else None)
    counts = _planned_counts(run, series, logs)
    if run.last_step:
        counts["epoch" if run.step_name == "epoch" else "total"] = {float(run.last_step)}
    printed = next((found for log in reversed(logs) if any(found := last_counters(log))), Counters())
    by_epoch = _in_epochs(run, series, counts["epoch"], printed)
    by_step = _in_steps(run, series, counts["total"] | counts["step"], printed)
    has_both = counts["epoch"] and by_step.last_step  # A trainer stops at whichever limit comes first.
    last_step = None if has_both else by_epoch.last_step or by_step.last_step
    return Plan(last_step or run.last_step, by_epoch.ending or by_step.ending or _closed(printed))


def _reached(unit: str, value: float, count: float) -> Verdict:
    evidence = f"It has logged {unit} {value:.0f} of {count:.0f}, the end of its plan."
    return Verdict(State.FINISHED, evidence, is_certain=False)


def _closed(printed: Counters) -> Verdict | None:
    return Verdict(State.FINISHED, f'It has logged "{printed.closing}".', is_certain=False) if printed.closing else None


@lru_cache(maxsize=10_000)
def _unit_planned_by(key: str) -> str:
    """Return the key of `_NAMES` that a parameter's name matches, or "" if it does not plan the training."""
    *sections, name = re.split(r"[/.]", key.lower().replace("-", "_").replace(" ", "_"))
    unit = next((unit for unit, pattern in _NAMES.items() if pattern.fullmatch(name.strip("_"))), "")
    return "" if unit and any(map(_OTHER_PART.search, sections)) else unit


def _planned_counts(run: Run, series: dict[str, Series], logs: Sequence[Log]) -> dict[str, set[float]]:
    """Return the counts that parameters, constant columns or printed settings plan, under each key of `_NAMES`."""
    counts: dict[str, set[float]] = {unit: set() for unit in _NAMES}
    for key, value in run.params.items():
        # A bare "epoch" beside a step is a saved position.
        is_position = key == "epoch" and not {"step", "global_step", "iteration"}.isdisjoint(run.params)
        if (unit := _unit_planned_by(key)) and not is_position and (count := number(value) or 0) >= 1:
            counts[unit].add(count)
    for name, each in series.items():
        is_limit = (unit := _unit_planned_by(name)) and re.search(r"(?i)total|max", name)
        if is_limit and len(each) > 1 and each.values.ndim == 1 and each.values[0] == each.values[-1] >= 1:
            counts[unit].add(float(each.values[0]))
    if counts["step"] and (any(map(_EPISODIC.search, [*run.params, *series])) or "return" in " ".join(series).lower()):
        counts["step"] = set()
    if not any(counts.values()):
        counts["epoch"].update(*map(_printed_epochs, logs))
    return {unit: set(filter(math.isfinite, found)) for unit, found in counts.items()}


@lru_cache(maxsize=20_000)
def _printed_epochs(log: Log) -> set[float]:
    """Return the numbers of epochs among the settings at the start of a log."""
    try:
        lines = first_bytes(log.path, _SETTINGS_BYTES).decode(errors="replace").splitlines()
    except OSError:  # The error is reported when the run is read.
        return set()
    settings = mentioned_settings("\n".join(line for line in lines if "epochs" in line))
    values = (literal(text) for key, text in settings if key.endswith("epochs") and _unit_planned_by(key) == "epoch")
    return {count for value in values if isinstance(value, int) and (count := number(value) or 0) >= 1}


def _in_steps(run: Run, series: dict[str, Series], counts: set[float], printed: Counters) -> Plan:
    step = run.step or 0
    if run.step_name in ("epoch", "row") or not (counts or printed.step):
        return Plan()
    due, gap = _next_point(series, step)
    if printed.step and step <= printed.step.value < due + printed.step.interval:
        counts = {float(printed.step.total)}
    counts = {count for count in counts if count >= step or (gap is not None and step - count < gap.max() < count)}
    if not counts:
        return Plan()
    count, from_zero = max(counts), counts_from_zero(series, run.meaning)
    is_even = gap is not None and len(gap) > 1 and gap.min() == gap.max()
    is_last = due > count - from_zero and (is_even or step >= min(count - 1, _NEAR_THE_END * count))
    last_step = None if len(counts) > 1 else step if from_zero and step == count - 1 else count
    return Plan(last_step, _reached(run.step_name, step, count) if is_last else None)


def _next_point(series: dict[str, Series], step: float) -> tuple[float, Array | None]:
    """Return the first step after `step` at which a curve is due to log again, and that curve's last intervals."""
    gaps = ((each, np.diff(each.step[-6:])) for each in series.values())
    dues = [(float(each.step[-1] + gap.max()), gap) for each, gap in gaps if len(gap)]
    return min((pair for pair in dues if pair[0] > step), key=lambda pair: pair[0], default=(step + 1, None))


def _in_epochs(run: Run, series: dict[str, Series], counts: set[float], printed: Counters) -> Plan:
    if printed.epoch and printed.epoch.total:
        counts = {float(printed.epoch.total)}
    position = _last_epoch(run, series, counts) if counts else None
    if printed.epoch and (position is None or printed.epoch.value >= position.epoch):
        position = position or _Position(printed.epoch.value, False, True)
        position = position._replace(is_complete=position.is_complete and printed.epoch.is_complete)
    if position is None or not (counts := {count for count in counts if count >= position.epoch}):
        return Plan()
    count = max(counts)
    last = count - 1 if position.from_zero and position.epoch < count else count
    ending = _reached("epoch", position.epoch, count) if position.epoch >= last and position.is_complete else None
    return Plan(last if run.step_name == "epoch" and len(counts) == 1 else None, ending)


def _last_epoch(run: Run, series: dict[str, Series], counts: set[float]) -> _Position | None:
    """Return the last epoch that the run's curves show, or None if they do not count epochs."""
    axes = [each.epoch for each in series.values() if each.epoch is not None]
    axes = axes or [each.values for name, each in series.items() if name.rpartition("/")[2].lower() == "epoch"]
    if run.step_name == "epoch" or not axes:  # Many scripts log each epoch's results with the epoch as their step.
        steps = [each.step[-1] for each in series.values() if run.step_name == "epoch" or _is_numbered(each, counts)]
        return _Position(float(max(steps)), counts_from_zero(series, run.meaning), True) if steps else None
    axis = max(axes, key=lambda each: (np.nan_to_num(each[-1]).max(), len(each)))
    if not len(axis := axis[np.isfinite(axis)]):
        return None
    if (axis[-50:] % 1 > 0).any():  # A fractional epoch measures what has been completed.
        return _Position(float(axis[-1]), False, True)
    return _Position(float(axis[-1]), bool(axis[0] == 0), _ends_with_whole_epoch(axis))


def _is_numbered(series: Series, counts: set[float]) -> bool:
    """Return whether the series has one point for each planned epoch, at consecutive steps from 0 or 1."""
    first, last = series.step[0], series.step[-1]
    return (
        len(series) > 1 and first in (0, 1) and last - first + 1 == len(series) and bool({len(series), last} & counts)
    )


def _ends_with_whole_epoch(epochs: Array) -> bool:
    """Return whether the last epoch has as many points as those before it."""
    last, *before = (np.count_nonzero(epochs == epochs[-1] - back) for back in range(3))
    return bool(last >= min(filter(None, before), default=1) and (last == 1 or any(before)))
