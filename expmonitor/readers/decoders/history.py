"""Points as they were logged, and what stands of them after restarts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Series

_AXES = ("values", "step", "epoch", "samples", "time")
_NO_VALUES = np.empty(0)


class GrowingArray:
    """An array that is only appended to, so that earlier views of it stay valid and cost nothing."""

    def __init__(self, values: Any = ()) -> None:
        self._buffer = _NO_VALUES
        self._length = 0
        if len(values):
            self.extend(values)
        elif isinstance(values, np.ndarray):
            self._buffer = np.empty(values.shape)

    def __len__(self) -> int:
        return self._length

    def extend(self, values: Any) -> None:
        end = self._length + len(values)
        if end > len(self._buffer):
            # A file that is read in pieces brings more of that size. Room takes no memory until it is written.
            room = max(end // 2, 8 * len(values) if self._length else 0)
            larger = np.empty((end + room, *np.shape(values)[1:]))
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
        self.ordered = True
        super().__init__(values)

    def extend(self, values: Any) -> None:
        joint = max(0, len(self) - 1)
        super().extend(values)
        new = self.array[joint:]
        self.ordered = self.ordered and not (new[1:] < new[:-1]).any()


class History:
    """What stands of one series that is only appended to.

    New points cost only themselves, unless they change what stood before. Then the series is laid out anew,
    since one that was handed out must stay as it is.
    """

    def __init__(self) -> None:
        self._length = 0  # of what was logged, when last seen
        self._drops = 0  # how often the step went back
        self._peak = np.nan  # from where it first did
        self._repeats = True
        self._is_counter = False
        self._offset = 0.0  # what the counter's past turns add to it
        self._purges: list[tuple[int, float]] = []
        self._axes: list[str] = []
        self._standing: dict[str, GrowingArray] = {}  # by axis; none where it stands as it was logged
        self._restarts: list[int] = []

    def resolve(
        self,
        logged: Series,
        purges: Iterable[tuple[int, float]] = (),
        writers: Iterable[int] | None = None,
        may_cycle: bool = True,
    ) -> Series:
        """As the function `resolve`. `logged` must begin with the points of the last call."""
        step, start = logged.step, self._length
        purges = [(index, at) for index, at in purges if index]
        axes = [axis for axis in _AXES if getattr(logged, axis) is not None]
        drops = _drops(step, start)
        is_counter = self._counts_within_epochs(step, drops, writers) and may_cycle and not purges
        abandons = purges != self._purges or (len(drops) > 0 and not is_counter) or not (step[start:] < np.inf).all()
        anew = abandons or is_counter != self._is_counter or axes != self._axes
        self._length, self._purges, self._axes, self._is_counter = len(step), purges, axes, is_counter
        if anew and start:
            start, drops = 0, _drops(step, 0)
        if is_counter:
            return replace(logged, step=self._counted_on(step, start, drops), all_points=logged)
        if anew:
            self._abandon(logged, drops)
        else:
            for axis, array in self._standing.items():
                array.extend(getattr(logged, axis)[start:])
        if not self._standing:
            return logged
        arrays: dict[str, Any] = {axis: array.array for axis, array in self._standing.items()}
        restarts = tuple(index for index in self._restarts if index < len(arrays["step"]))
        return replace(logged, **arrays, restarts=restarts, all_points=logged, breaks=())

    def _counts_within_epochs(self, step: Array, new_drops: Array, writers: Iterable[int] | None) -> bool:
        """Such a counter goes back to the same start, from the same end, in the same process."""
        if len(new_drops):
            if not self._drops:
                self._peak = step[new_drops[0] - 1]
            self._drops += len(new_drops)
            alike = (step[new_drops] == step[0]).all() and (step[new_drops - 1] == self._peak).all()
            taken_over = writers is not None and np.isin(new_drops, list(writers)).any()
            self._repeats = bool(self._repeats and alike and not taken_over)
        # Where writers are not told apart, going back once is more likely a job that began again.
        enough = 2 if writers is None else 1
        return bool(self._repeats and self._drops >= enough and step[-1] <= self._peak)

    def _counted_on(self, step: Array, start: int, drops: Array) -> Array:
        if not start:
            self._standing, self._offset = {"step": GrowingArray()}, 0.0
        turns = np.zeros(len(step) - start)
        turns[drops - start] = self._peak + (1 - step[0] if step[0] <= 0 else 0)
        offsets = np.cumsum(np.append(self._offset, turns))
        self._offset = offsets[-1]
        self._standing["step"].extend(step[start:] + offsets[1:])
        return self._standing["step"].array

    def _abandon(self, logged: Series, drops: Array) -> None:
        step = logged.step
        floor = np.full(len(step) + 1, np.inf)
        floor[drops] = step[drops]
        for index, at in self._purges:
            floor[index] = min(floor[index], at)
        rows = np.flatnonzero(step < np.minimum.accumulate(floor[::-1])[::-1][1:])
        self._standing = {}
        if len(rows) < len(step):
            self._standing = {axis: GrowingArray(getattr(logged, axis)[rows]) for axis in self._axes}
            # The last may lie past the end, where a purge still waits for its first point.
            self._restarts = np.unique(np.searchsorted(rows, np.flatnonzero(np.isfinite(floor)))).tolist()


def _drops(step: Array, start: int) -> Array:
    """The indices, from `start` on, at which the step goes back."""
    first = max(start, 1)
    return np.flatnonzero(step[first:] < step[first - 1 : -1]) + first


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
    return History().resolve(logged, purges, writers, may_cycle)
