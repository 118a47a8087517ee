"""Finds where a loss has diverged: it has risen far above its earlier range, and is not coming back."""

import re
from statistics import median
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.model.data import Array, Series
from expmonitor.model.meaning import LOSS_RANK, SeriesRole, is_held_out
from expmonitor.model.run import Run

# The losses of adversarial training and reinforcement learning follow a moving target, so they may rise for long.
_REINFORCEMENT = re.compile(r"(?i)reward|return|episod|policy|actor(?<!factor)|critic|(?<![a-z])rew(?![a-z])")
_ADVERSARIAL = re.compile(r"(?i)discrim|generator|(^|[_/ .-]|loss|err)(gan|adv|disc?|gen|[dgq])(loss|(?![a-z]))")
_SAMPLE = 64  # A stretch of a curve is judged by about this many points, which bounds the cost.
_EXPLOSION = 30  # A rise by this many times a loss's size is a divergence in any ordinary loss,
_WILD_EXPLOSION = 1000  # and by this many times in one with a moving target.
_RELAPSE = 0.4  # The main training loss has also diverged if it has lost this share of its progress,
_RELAPSE_POINTS = 10  # for at least this many points.


class Divergence(NamedTuple):
    """A loss's rise from its usual value to its present one, and the index of the first point that was too high."""

    series: Series
    at: int
    usual: float
    present: float


_found: WeakKeyDictionary[Series, dict[tuple[bool, bool], tuple[int, float, float] | None]] = WeakKeyDictionary()


def divergence(run: Run) -> Divergence | None:
    """Return the divergence of the run's main loss, or else of another. Each series is examined only once."""
    meanings = {name: run.meaning(name) for name in run.series if name not in run.derived}
    losses = [name for name, meaning in meanings.items() if meaning.role == SeriesRole.LOSS]
    wanders = any(map(_ADVERSARIAL.search, losses)) or bool(losses and _REINFORCEMENT.search(" ".join(meanings)))
    training = [name for name in losses if not is_held_out(name)]
    for name in sorted(losses, key=lambda name: (name not in training, meanings[name].rank)):
        if (series := run.series[name]).values.ndim > 1 or meanings[name].rank > LOSS_RANK + 1:
            continue  # A perplexity is the exponential of a loss, so its ordinary changes are large.
        is_main = name in training and (meanings[name].rank <= LOSS_RANK or len(training) == 1)
        known, key = _found.setdefault(series, {}), (is_main, wanders)
        if key not in known:
            known[key] = _rise(series, is_main, wanders)
        if rise := known[key]:
            return Divergence(series, *rise)
    return None


def _sample(values: Array) -> list[float]:
    return np.sort(values[:: max(1, len(values) // _SAMPLE)]).tolist()


def _rise(series: Series, is_main: bool, wanders: bool) -> tuple[int, float, float] | None:
    """Return the index at which a lasting rise began, with the value before it and the present one."""
    is_number = series.values > -np.inf
    values = series.values if is_number.all() else series.values[is_number]
    if (count := len(values)) < 5:
        return None
    hold = 2 if values[-2:].min() == np.inf else min(max(3, count // 10), 8)
    level, start = float(values[-hold:].min()), median(values[:3].tolist())
    least = _sample(values)[0]
    if level - least < min(_RELAPSE * (start - least), _EXPLOSION * abs(least)):  # This settles most healthy runs.
        return None
    length = hold
    while (end := count - length) >= 3:  # Ever earlier stretches are tried, so that a slow climb is found too.
        before = _sample(values[max(0, end - max(min(_SAMPLE, end // 3), _RELAPSE_POINTS, length // 4)) : end])
        usual, high = median(before), before[len(before) * 19 // 20]
        spread, progress = high - usual, max(start - usual, 0)
        size = max(abs(usual), spread)
        # A loss that has become tiny may grow many times over, and still be far better than at its start.
        needed = max(_EXPLOSION * size, min(10 * progress, _WILD_EXPLOSION * size), _RELAPSE * progress)
        if wanders:
            needed = _WILD_EXPLOSION * max(size, progress, 1)
        elif is_main and end >= _RELAPSE_POINTS and start >= usual - 3 * spread:  # A warm-up rises from its start.
            relapse = max(abs(usual) * (0.5 if progress > 5 * spread else 4), 5 * spread, _RELAPSE * progress)
            needed = (
                min(needed, relapse) if level > usual + relapse and _lasts(series, values, usual + relapse) else needed
            )
        if size and level - usual > needed and not _is_recovering(values, usual, needed):
            at = _onset(values, usual + min(3 * spread, needed))
            if (foot := _foot(values, at)) < at:
                before = _sample(values[max(0, foot - _SAMPLE) : foot])
                usual = median(before)
                at = min(at, _onset(values, 2 * before[len(before) * 9 // 10] - usual))
            return int(np.flatnonzero(is_number)[min(at, count - hold)]), usual, float(values[-1])
        length = length * 2 if end <= 3 else min(length * 3 // 2 + 1, count - 3)
    return None


def _onset(values: Array, limit: float) -> int:
    """Return the index from which all values are above a limit."""
    return len(values) - int(np.argmax(values[::-1] <= limit))


def _foot(values: Array, at: int) -> int:
    """Return an index just before a steady climb to this index began, or this index if there was no such climb."""
    end = at
    while at > 3:
        half = min(max(8, (len(values) - at) // 8), at // 2)
        earlier, later = _sample(values[at - 2 * half : at - half]), _sample(values[at - half : at])
        if later[len(later) // 4] <= earlier[len(earlier) * 3 // 4]:
            return at if at == end else at - half
        at -= half
    return at


def _lasts(series: Series, values: Array, limit: float) -> bool:
    """Return whether the values have been above a limit for long, and not because the training was restarted."""
    at = _onset(values, limit)
    is_restart = any(abs(at - index) < _RELAPSE_POINTS for index in series.restarts)
    return len(values) - at >= max(_RELAPSE_POINTS, len(values) // 25) and not is_restart


def _is_recovering(values: Array, usual: float, needed: float) -> bool:
    """Return whether the values that are too high are clearly falling again, as they do after a spike."""
    high = values[_onset(values, usual + needed) :]
    third = max(1, len(high) // 3)
    earlier, latest = _sample(high[:-third][-2 * third :]), _sample(high[-third:])
    return bool(earlier) and median(latest) - usual < 0.8 * (median(earlier) - usual)
