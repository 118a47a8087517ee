"""Points as they were logged, and what stands of them after restarts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Series


class GrowingArray:
    """An array that is only appended to, so that earlier views of it stay valid and cost nothing."""

    def __init__(self, values: Any = ()) -> None:
        self._buffer = np.array(values, dtype=float)
        self._length = len(self._buffer)

    def __len__(self) -> int:
        return self._length

    def extend(self, values: Any) -> None:
        end = self._length + len(values)
        if end > len(self._buffer):
            larger = np.empty((end + end // 2, *np.shape(values)[1:]))
            if self._length:
                larger[: self._length] = self.array
            self._buffer = larger
        if end > self._length:
            self._buffer[self._length : end] = values
        self._length = end

    @property
    def array(self) -> Array:
        return self._buffer[: self._length]


class Steps(GrowingArray):
    """Remembers whether it ever went back, so that the common case needs no search for restarts."""

    def __init__(self, values: Any = ()) -> None:
        super().__init__()
        self.ordered = True
        self.extend(np.asarray(values, dtype=float))

    def extend(self, values: Any) -> None:
        joint = max(0, len(self) - 1)
        super().extend(values)
        new = self.array[joint:]
        self.ordered = self.ordered and not (new[1:] < new[:-1]).any()


def resolve(
    logged: Series,
    purges: Iterable[tuple[int, float]] = (),
    writers: Iterable[int] | None = None,
    may_cycle: bool = True,
) -> Series:
    """Where steps go back, the later segment wins.

    A purge (index, step) drops the points before that index from that step on. `writers` are the indices
    at which another process took over, if the format tells.
    """
    step = logged.step
    drops = np.flatnonzero(step[1:] < step[:-1]) + 1
    purges = [(index, at) for index, at in purges if index]
    if may_cycle and len(drops) and not purges and _is_counter(step, drops, writers):
        turn = np.zeros(len(step))
        turn[drops] = step[drops - 1] + (step[0] <= 0) * (1 - step[0])
        return replace(logged, step=step + np.cumsum(turn), all_points=logged)
    floor = np.full(len(step) + 1, np.inf)
    floor[drops] = step[drops]
    for index, at in purges:
        floor[index] = min(floor[index], at)
    kept = step < np.minimum.accumulate(floor[::-1])[::-1][1:]
    rows = np.flatnonzero(kept)
    if len(rows) == len(step):
        return logged
    starts = np.unique(np.searchsorted(rows, np.flatnonzero(np.isfinite(floor))))
    return replace(logged.take(rows), restarts=tuple(starts[starts < len(rows)].tolist()), all_points=logged)


def _is_counter(step: Array, drops: Array, writers: Iterable[int] | None) -> bool:
    """A counter within an epoch goes back to the same start, from the same end, in the same process."""
    peaks = step[drops - 1]
    repeats = (step[drops] == step[0]).all() and (peaks == peaks[0]).all() and step[-1] <= peaks[0]
    if writers is None:  # then going back once is more likely a job that began again
        return bool(repeats and len(drops) > 1)
    return bool(repeats and not np.isin(drops, list(writers)).any())
