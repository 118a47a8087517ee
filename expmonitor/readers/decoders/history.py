"""Store logged points, and work out which of them remain after restarts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Series

_AXES = ("values", "step", "epoch", "samples", "time")
_NO_VALUES = np.empty(0)
_LARGE_BATCH = 16_384
_MOST_SPARE = 1 << 21  # The room in so large a block takes no memory until it is written.


class GrowingArray:
    """An append-only array. Earlier views of it stay valid without being copied."""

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
            room = end // 2 if self._length else end // 32 + 4  # Most arrays hardly grow after their first values.
            if self._length and len(values) >= _LARGE_BATCH:  # A long file is being read, and more of it may follow.
                room = max(room, min(8 * end, _MOST_SPARE))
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
    """A growing array that records whether it ever decreased, so that ordered steps need no search for restarts."""

    ordered = True

    def extend(self, values: Any) -> None:
        joint = max(0, self._length - 1)
        super().extend(values)
        new = self._buffer[joint : self._length]
        self.ordered = self.ordered and not np.count_nonzero(new[1:] < new[:-1])


class RestartResolver:
    """The incremental form of `resolve`, for one series that is only appended to.

    New points cost time only for themselves, unless they replace earlier ones. Then the arrays are built again, because
    a series that has been returned must not change.
    """

    def __init__(self) -> None:
        self._length = 0  # the number of logged points at the last call
        self._drops = 0  # how often the step went back
        self._peak = np.nan  # the step just before the first drop
        self._repeats = True
        self._is_counter = False
        self._offset = 0.0  # the total of the counter's completed cycles
        self._purges: list[tuple[int, float]] = []
        self._axes: list[str] = []
        self._kept: dict[str, GrowingArray] = {}  # by axis; empty if no point was changed
        self._restarts: list[int] = []
        self._ends_unconfirmed = False  # the last point jumped back, and a later one may yet confirm a restart
        self.confirmed_drops = np.empty(0, int)  # the indices of the logged points at which a restart began

    def resolve(
        self,
        logged: Series,
        purges: Iterable[tuple[int, float]] = (),
        writers: Sequence[int] | None = None,
        may_cycle: bool = True,
    ) -> Series:
        """Return the same result as the function `resolve`. `logged` must begin with the last call's points."""
        step, start = logged.step, self._length
        purges = [(index, at) for index, at in purges if index]
        axes = _axes_of(logged)
        drops = _drops(step, start)
        may_cycle = may_cycle and not purges
        is_counter = self._counts_within_epochs(step, drops, writers) and may_cycle
        abandons = purges != self._purges or (len(drops) > 0 and not is_counter) or not (step[start:] < np.inf).all()
        rebuild = abandons or self._ends_unconfirmed or is_counter != self._is_counter or axes != self._axes
        self._length, self._purges, self._axes, self._is_counter = len(step), purges, axes, is_counter
        if rebuild and start:
            start, drops = 0, _drops(step, 0)
        if is_counter:
            self._ends_unconfirmed = False
            return replace(logged, step=self._cumulative_steps(step, start, drops), all_points=logged)
        if rebuild:
            self._drop_replaced(logged, drops, writers or [])
            if self._ends_unconfirmed and may_cycle and (counted := _counter_before(logged, drops, writers)):
                return counted
        else:
            for axis, array in self._kept.items():
                array.extend(getattr(logged, axis)[start:])
        return self._kept_series(logged)

    def _kept_series(self, logged: Series) -> Series:
        if not self._kept:
            return logged
        arrays: dict[str, Any] = {axis: array.array for axis, array in self._kept.items()}
        restarts = tuple(index for index in self._restarts if index < len(arrays["step"]))
        return replace(logged, **arrays, restarts=restarts, all_points=logged, breaks=())

    def _counts_within_epochs(self, step: Array, new_drops: Array, writers: Sequence[int] | None) -> bool:
        """Return whether the step resets in each epoch: from one peak to one start, in one process."""
        if len(new_drops):
            if not self._drops:
                self._peak = step[new_drops[0] - 1]
            self._drops += len(new_drops)
            alike = (step[new_drops] == step[0]).all() and (step[new_drops - 1] == self._peak).all()
            taken_over = writers is not None and np.isin(new_drops, writers).any()
            self._repeats = bool(self._repeats and alike and not taken_over)
        # Where writers are not told apart, going back once is more likely a job that began again.
        enough = 2 if writers is None else 1
        if not self._repeats or self._drops < enough or step[-1] > self._peak:
            return False
        return bool(self._drops > enough or step[-1] > step[0])  # one point at the start may be a closing value

    def _cumulative_steps(self, step: Array, start: int, drops: Array) -> Array:
        """Return a step that resets in each epoch as a cumulative count."""
        if not start:
            self._kept, self._offset = {"step": GrowingArray()}, 0.0
        increments = np.zeros(len(step) - start)
        increments[drops - start] = self._peak + (1 - step[0] if step[0] <= 0 else 0)
        offsets = np.cumsum(np.append(self._offset, increments))
        self._offset = offsets[-1]
        self._kept["step"].extend(step[start:] + offsets[1:])
        return self._kept["step"].array

    def _drop_replaced(self, logged: Series, drops: Array, writers: Sequence[int]) -> None:
        """Rebuild the curve without the points that restarts have replaced."""
        step = logged.step
        lone = _lone_points(step, drops, self._purges, writers)
        self._ends_unconfirmed = bool(lone[-1:].any())
        self.confirmed_drops = drops[~lone[drops]]
        if lone.any():
            others = np.flatnonzero(~lone)
            drops = others[_drops(step[others], 0)]
        floor = np.full(len(step) + 1, np.inf)
        floor[drops] = step[drops]
        for index, at in self._purges:
            floor[index] = min(floor[index], at)
        rows = np.flatnonzero((step < np.minimum.accumulate(floor[::-1])[::-1][1:]) & ~lone)
        self._kept = {}
        if len(rows) < len(step):
            self._kept = {axis: GrowingArray(getattr(logged, axis)[rows]) for axis in self._axes}
            # The last may lie past the end, where a purge still waits for its first point.
            self._restarts = np.unique(np.searchsorted(rows, np.flatnonzero(np.isfinite(floor)))).tolist()


def _axes_of(series: Series) -> list[str]:
    return [axis for axis in _AXES if getattr(series, axis) is not None]


def _drops(step: Array, start: int) -> Array:
    """Return the indices, from `start` on, at which the step decreases."""
    first = max(start, 1)
    return np.flatnonzero(step[first:] < step[first - 1 : -1]) + first


def _lone_points(step: Array, drops: Array, purges: list[tuple[int, float]], writers: Sequence[int]) -> Array:
    """Return a mask of the points that jump back without a purge or a later step to confirm a restart."""
    if not len(drops):
        return np.zeros(len(step), bool)
    changes = np.append(np.flatnonzero(step[1:] != step[:-1]) + 1, len(step))
    ends = changes[np.searchsorted(changes, drops, "right")]  # several points at one step are still one step
    following = step[np.minimum(ends, len(step) - 1)]
    same_writer = ~np.isin(ends, [*writers, *(index for index, _ in purges)])
    # If the next step lies beyond the old curve, that curve goes on, unless only its last point is in question.
    resumes = (following > step[drops - 1]) & ((drops < 2) | (step[drops] <= step[drops - 2]))
    confirmed = (following > step[drops]) & same_writer & ~resumes
    for index, at in purges:
        confirmed |= (drops == index) & (at <= step[drops])
    edges = np.zeros(len(step) + 1, np.int8)
    edges[drops[~confirmed]] += 1
    edges[ends[~confirmed]] -= 1
    return np.cumsum(edges[:-1], dtype=np.int8) > 0


def _confirmed_drops(step: Array) -> Array:
    """Return the indices at which the step jumps back and a later step confirms a restart."""
    drops = _drops(step, 0)
    return drops[~_lone_points(step, drops, [], [])[drops]]


def _counter_before(logged: Series, drops: Array, writers: Sequence[int] | None) -> Series | None:
    """Return the points before the last jump back with cumulative steps, if the step resets in each epoch."""
    step, history = logged.step[: drops[-1]], RestartResolver()
    if not history._counts_within_epochs(step, drops[:-1], writers):
        return None
    before = logged.take(np.arange(len(step)))
    return replace(before, step=history._cumulative_steps(step, 0, drops[:-1]), all_points=logged)


def resolve(
    logged: Series,
    purges: Iterable[tuple[int, float]] = (),
    writers: Sequence[int] | None = None,
    may_cycle: bool = True,
) -> Series:
    """Return the curve that remains after restarts, where a later segment replaces the earlier one.

    A jump back is a restart only once a purge or a second, later step confirms it. Until then the curve is unchanged,
    and the lone point is only in `all_points`.

    A purge (index, step) drops the points before that index from that step on. `writers` are the indices at which
    another process took over, if the format records them. `may_cycle` allows a step that resets in each epoch.
    """
    return RestartResolver().resolve(logged, purges, writers, may_cycle)


def confirm_restarts(series: Mapping[str, Series], order: Callable[[str], Array | None]) -> dict[str, Series]:
    """Return one logger's resolved series, with each last jump back applied that another metric's restart confirms.

    A metric that is seldom logged thus need not wait for its own second point. `order` gives, for a series' name,
    the row or time of each point as it was logged, or None if that is unknown.
    """
    found = dict(series)
    cut = {name: (each, each.all_points) for name, each in series.items() if each.all_points and len(each)}
    cut = {name: (each, logged) for name, (each, logged) in cut.items() if len(each) < len(logged)}
    waiting = [name for name, (each, logged) in cut.items() if logged.step[-1] < each.step[-1]]
    if not waiting:
        return found
    restarts = [np.empty((0, 2))]  # when each was logged, and at which step
    for name, (each, logged) in cut.items():
        if each.restarts and (when := order(name)) is not None:
            drops = _confirmed_drops(logged.step)
            restarts.append(np.column_stack([when[drops], logged.step[drops]]))
    times, steps = np.concatenate(restarts).T
    for name in waiting:
        each, logged = cut[name]
        if len(drops := _drops(logged.step, 0)) and (when := order(name)) is not None:
            first = int(drops[-1])
            # The restart must follow this metric's previous point, and cover all that the jump would replace.
            replaced = each.step[each.step > logged.step[-1]].min()
            if logged.step[first] == logged.step[-1] and ((times > when[first - 1]) & (steps <= replaced)).any():
                found[name] = _restarted(each, logged, first)
    return found


def without_abandoned(
    series: Mapping[str, Series], drops_of: Callable[[str], Array], row_of: Callable[[str, int], float]
) -> dict[str, Series]:
    """Apply the restarts of a table's densest metric to the metrics that have not been logged since.

    Otherwise an earlier try's evaluation would stand as the result. For a series' name, `drops_of` gives its resolver's
    `confirmed_drops`, and `row_of` the row of the logged point with an index.
    """
    found = dict(series)
    densest = max(series, key=lambda name: len(series[name].all_points or series[name]), default="")
    if not (densest and series[densest].restarts and (logged := series[densest].all_points)):
        return found
    drops = drops_of(densest)
    when, steps = np.array([row_of(densest, index) for index in drops]), logged.step[drops]
    for name, each in series.items():
        if len(each) and each.step[-1] >= (cut := steps[when > row_of(name, -1)].min(initial=np.inf)):
            found[name] = replace(each.before(cut), all_points=each.all_points or each)
    return found


def _restarted(current: Series, logged: Series, first: int) -> Series:
    """Return the current curve, restarted with the logged points from index `first` on."""
    kept = int(np.searchsorted(current.step, logged.step[first]))
    arrays: dict[str, Any] = {
        axis: np.concatenate([getattr(current, axis)[:kept], getattr(logged, axis)[first:]])
        for axis in _axes_of(logged)
    }
    return replace(current, **arrays, restarts=(*(index for index in current.restarts if index < kept), kept))


def confirm_restarts_by_time(series: Mapping[str, Series]) -> dict[str, Series]:
    """Apply `confirm_restarts` to series whose times tell the order in which they were logged."""
    return confirm_restarts(series, lambda name: (series[name].all_points or series[name]).time)
