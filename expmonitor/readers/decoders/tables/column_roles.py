"""Work out from their names which columns of a table give its axes, and which identify a row's metric or run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.meaning import METRIC_WORD
from expmonitor.model.runtime import lazy_regex

# Each in order of preference, without case or punctuation.
_STEPS = (
    *("step", "globalstep", "trainerglobalstep", "steps", "iteration", "trainingiteration", "iter", "iters"),
    "currentsteps",
)
_TOTALS = (
    *("totaltimesteps", "timestepstotal", "totalenvinteracts", "totalenvsteps", "totalsteps", "numtimesteps"),
    *("timestepssofar", "envsteps", "envstep", "environmentsteps", "globalsteps", "globalstep"),
)
_TIME_STEPS = ("timesteps", "timestep")
_EPOCHS = ("epoch", "epochs")
_EPISODES = ("episode", "episodes", "episodenum", "episodenumber", "episodeidx", "episodeindex")
_TIMES = (
    *("walltime", "timestamp", "timetotals", "time", "runtime", "elapsed", "elapsedtime", "datetime", "date"),
    *("timeelapsed", "timetimeelapsed"),
)
_MAYBE_LENGTHS = ("step", "steps", "totalsteps", *_TIME_STEPS)  # beside an episode, these may count only its own steps

_RATE_WORD = lazy_regex(r"(?i)(?<![a-z])lr(?![a-z])")
STEP_WORD = lazy_regex(r"(?i)step|iter|update|batch|(?<![a-z])(it|itr)(?![a-z])")
_AMOUNT_WORD = lazy_regex(r"(?i)epoch|episode|round|generation|frame|sample|token|example")
_NO_COUNT = lazy_regex(
    r"(?i)time(?!_?step)|sec|elapsed|date(?<!update)|mem|size|seed|score|return|correct|best|unnamed"
)
_METRIC_COLUMNS = ("metric", "metricname", "tag", "key", "variable", "measure", "name")
_VALUE_COLUMNS = ("value", "metricvalue", "scalarvalue")
_REPEATS = lazy_regex(r"(random)?seed|(cv|k)?fold|rep|repeat|repetition|replicate|(run|trial|exp|experiment)(id|name)?")
_VARIANTS = lazy_regex(r"(model|method|algo|algorithm|agent|optimi[sz]er|variant|config|env|dataset)(id|name)?|name")


@lru_cache(maxsize=4096)  # The tables of a sweep have the same columns.
def name_key(name: str | None) -> str:
    """Return a column name in lower case and without punctuation."""
    return re.sub(r"[\W_]", "", name or "").lower()


class AxisColumns(NamedTuple):
    """The names of the columns that give the step, epoch, time and episode."""

    step: str | None = None
    epoch: str | None = None
    time: str | None = None
    episode: str | None = None
    episode_return: str | None = None  # of a Gym monitor, whose `step` is each episode's length

    @classmethod
    def of(cls, names: Iterable[str]) -> AxisColumns:
        """Choose the axis columns among these names."""
        backwards = list(names)[::-1]
        by_spelling = {name_key(name): name for name in backwards}
        ungrouped = {name_key(name.rpartition("/")[2]): name for name in backwards if "/" in name} | by_spelling

        def first(keys: tuple[str, ...], among: dict[str, str] = by_spelling) -> str | None:
            return next((among[key] for key in keys if key in among), None)

        epoch, episode, time = first(_EPOCHS), first(_EPISODES), first(_TIMES)
        step, total = first(_STEPS), first(_TOTALS, ungrouped)
        if episode and total and name_key(step) in _MAYBE_LENGTHS:
            step = total
        step = step or total or first(_TIME_STEPS) or epoch or episode or first(_EPISODES, ungrouped)
        if step is None and by_spelling.keys() >= {"r", "l", "t"}:
            return cls(by_spelling["l"], time=by_spelling["t"], episode_return=by_spelling["r"])
        return cls(step, epoch, time, episode)

    @property
    def step_name(self) -> str:
        """The name of what the step counts: "step", "epoch", "episode" or "row"."""
        if self.step is None:
            return "row"
        if self.step == self.epoch:
            return "epoch"
        return "episode" if self.step == self.episode else "step"

    @property
    def step_is_metric(self) -> bool:
        """Whether the step column is also offered as a metric, as time steps and episodes are."""
        return name_key(self.step) not in (*_STEPS, *_EPOCHS)

    @property
    def step_may_be_length(self) -> bool:
        return self.episode is not None and name_key(self.step) in _MAYBE_LENGTHS


def is_counter(name: str) -> bool:
    """Return whether the name is that of a step, epoch or episode counter."""
    return name_key(name.rpartition("/")[2]) in (*_STEPS, *_TOTALS, *_TIME_STEPS, *_EPOCHS, *_EPISODES)


def may_count(name: str) -> bool:
    """Return whether the name suggests a count of progress, such as "round" or "n_updates"."""
    return bool(STEP_WORD.search(name) or _AMOUNT_WORD.search(name)) and not _NO_COUNT.search(name)


def counts_progress(name: str, values: Array) -> bool:
    """Return whether a column counts progress: whole numbers that always rise, evenly unless its name is a count's."""
    if len(values) < 2 or not 0 <= values[0] < values[1] or is_result_or_rate(name) or _NO_COUNT.search(name):
        return False
    is_whole = name_key(name) in _EPOCHS or (values[1] % 1 == 0 and (values == np.floor(values)).all())
    if not (is_whole and np.isfinite(values).all() and ((gains := np.diff(values)) > 0).all()):
        return False
    is_even = len(gains) > 1 and (gains == gains[len(gains) // 2]).mean() > 0.6
    return bool(is_even or STEP_WORD.search(name) or _AMOUNT_WORD.search(name))


@lru_cache(maxsize=64)
def time_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of the names that could give the time axis."""
    return tuple(name for name in names if name_key(name) in _TIMES)


def is_result(name: str) -> bool:
    """Return whether the name is that of a measured metric. A learning rate is not, since it is often a setting."""
    return bool(METRIC_WORD.search(name))


def is_result_or_rate(name: str) -> bool:
    """Return whether the name is that of a measured metric or of the learning rate."""
    return is_result(name) or bool(_RATE_WORD.search(name))


def counts_repeats(name: str) -> bool:
    """Return whether the column identifies a repeat, such as a seed or fold, which always separates runs."""
    return bool(_REPEATS.fullmatch(name_key(name)))


class Layout(NamedTuple):
    """The label columns of a table: `metric` and `value` in long form, and `keys` that may separate several runs."""

    metric: str = ""
    value: str = ""
    keys: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.metric, *self.keys) if self.metric else self.keys


def layout_of(names: Iterable[str]) -> Layout:
    """Return the label columns among these names."""
    return _layout(tuple(names))


@lru_cache(maxsize=64)
def _layout(names: tuple[str, ...]) -> Layout:
    by_spelling = {name_key(name): name for name in reversed(names)}
    metric = next((by_spelling[key] for key in _METRIC_COLUMNS if key in by_spelling), "")
    value = next((by_spelling[key] for key in _VALUE_COLUMNS if key in by_spelling), "")
    # Beside a loss or a reward, "value" is one more metric.
    if not (metric and value) or any(map(is_result, names)):
        metric = value = ""
    keys = (name for name in names if counts_repeats(name) or _VARIANTS.fullmatch(name_key(name)))
    return Layout(metric, value, tuple(name for name in keys if name != metric))
