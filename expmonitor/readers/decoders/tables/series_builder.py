"""Turn rows of named numbers from any source into series, incrementally."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from expmonitor.model.data import EARLIEST_DATE, Array, Series
from expmonitor.model.errors import MAX_NESTING, Damaged
from expmonitor.model.runtime import lazy_regex
from expmonitor.readers.decoders.history import (
    GrowingArray,
    RestartResolver,
    Steps,
    confirm_restarts,
    without_abandoned,
)
from expmonitor.readers.decoders.tables.column_roles import (
    STEP_WORD,
    AxisColumns,
    counts_progress,
    is_counter,
    name_key,
)

# Marks an empty cell, which gives no point, whereas NaN does. No log holds this number.
ABSENT = -1.2345678912345e-307
MAX_COLUMNS = 20_000
MAX_VECTOR = 1000
MAX_NAME = 1000  # the longest key of an object or list, since every item repeats it
BLOCK_CELLS = 2_000_000  # bounds the dense block made of sparse rows
SUBSETS = ("train", "training", "val", "valid", "validation", "test", "eval")
MODE_KEYS = ("mode", "phase", "split")

_QUOTED_NUMBER = lazy_regex(r"(?i)-?(nan|inf(inity)?|(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]+)?)")
_NAMING = lazy_regex(r"(?i)(^|_)(id|name|tag|version|hash)$")

Block = dict[str, Array]

_MILLISECONDS = 1e11  # as seconds, a later time would be past the year 5000
_DAY_OF_1970, _DAY_OF_2000, _DAY_OF_2100 = 25569, 36526, 73051  # spreadsheet serial dates

_COMMON_COLUMN = lazy_regex(r"(?i)time|memory|elapsed|date|(?<![a-z])lr(?![a-z])|learning.?rate")
_TRAINING_COLUMN = lazy_regex(r"(?i)(?!.*(val|test)).*(loss|train)")


def phase_of(record: Mapping[str, Any]) -> str:
    """Return the subset, such as "train", that a JSON object names, or an empty string."""
    words = {key.strip().lower(): value.strip().lower() for key, value in record.items() if type(value) is str}
    return next((words[key] for key in MODE_KEYS if words.get(key) in SUBSETS), "")


def numbers_in(record: Mapping[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, float]]:
    """Yield the numbers of a JSON object, with nested keys joined by '/' and list items named as name[0]."""
    if depth > MAX_NESTING:
        raise RecursionError
    for key, value in record.items():
        kind = type(value)
        if kind is float or (kind is int and abs(value) < 1e308):
            yield prefix + key, value
        elif len(prefix) + len(key) > MAX_NAME:
            continue
        elif kind is dict:
            yield from numbers_in(value, f"{prefix}{key}/", depth + 1)
        elif kind is list and len(value) <= MAX_VECTOR:
            items = {f"{key}[{index}]": item for index, item in enumerate(value) if type(item) in (int, float)}
            yield from numbers_in(items, prefix, depth + 1)
        elif kind is str and _QUOTED_NUMBER.fullmatch(value) and not _NAMING.search(key):
            yield prefix + key, float(value)


def blocks_of(rows: list[dict[str, float]]) -> Iterator[tuple[Block, slice]]:
    """Yield the rows as dense blocks of bounded size, each with the slice of rows that it holds."""
    names: dict[str, float] = {}
    start = 0
    for at, row in enumerate(rows):
        names |= row
        if (at + 1 - start) * len(names) >= BLOCK_CELLS or at + 1 == len(rows):
            yield _block(rows[start : at + 1], list(names)), slice(start, at + 1)
            names, start = {}, at + 1


def _block(rows: list[dict[str, float]], names: list[str]) -> Block:
    if len(rows) * len(names) <= 3 * sum(map(len, rows)):
        return {name: np.array([row.get(name, ABSENT) for row in rows], dtype=float) for name in names}
    block = {name: np.full(len(rows), ABSENT) for name in names}
    for at, row in enumerate(rows):
        for name, value in row.items():
            block[name][at] = value
    return block


def _by_subset(block: Block, modes: Array) -> Block:
    return {
        f"{mode}/{name}" if mode else name: np.where(modes == mode, values, ABSENT)
        for mode in dict.fromkeys(modes.tolist())
        for name, values in block.items()
    }


def check_width(count: int) -> None:
    """Raise `Damaged` if there are too many columns."""
    if count > MAX_COLUMNS:
        raise Damaged(f"it has more than {MAX_COLUMNS:,} columns, the limit. Log fewer names")


def _with_nan(values: Array | None, count: int) -> Array:
    return np.full(count, np.nan) if values is None else np.where(values == ABSENT, np.nan, values)


def _present(block: Block) -> Block:
    return {name: mask for name, values in block.items() if (mask := values != ABSENT).any()}


class _Axes:
    """The step, epoch and time arrays of one or more columns."""

    def __init__(self, step: Any = (), epoch: Any = (), time: Any = ()) -> None:
        self.step, self.epoch, self.time = Steps(step), GrowingArray(epoch), GrowingArray(time)

    def extend(self, axes: list[Array | None], rows: Any = slice(None)) -> None:
        for ours, new in zip((self.step, self.epoch, self.time), axes, strict=True):
            if new is not None:
                ours.extend(new[rows])

    def first(self, count: int) -> _Axes:
        return _Axes(self.step.array[:count], self.epoch.array[:count], self.time.array[:count])


class _Column:
    """The values of one column, with their axes and the cached series."""

    def __init__(self, axes: _Axes, first_row: int) -> None:
        self.axes, self.first_row, self.values = axes, first_row, GrowingArray()
        self.history = RestartResolver()
        self.series: Series | None = None
        self.sparse_rows = GrowingArray()  # the rows of its values, from its first empty cell on

    def rows(self) -> Array:
        """Return the table row of each value."""
        return np.append(np.arange(len(self.values) - len(self.sparse_rows)), self.sparse_rows.array)

    def row_of(self, index: int) -> float:
        """Return the table row of one value."""
        index, dense = index % len(self.values), len(self.values) - len(self.sparse_rows)
        return index if index < dense else float(self.sparse_rows.array[index - dense])


class SeriesBuilder:
    """A builder that takes blocks of rows and gives a series for each column."""

    def __init__(self, roles: AxisColumns) -> None:
        self.roles = roles
        self.rows = 0
        self._axes = _Axes()  # shared by the columns that have a value in every row
        self._columns: dict[str, _Column] = {}
        self._last = {"step": 0.0, "epoch": np.nan, "time": np.nan, "episode": np.nan}
        self._offsets: dict[float, float] = {}  # by epoch, where the step is a counter within it
        self._offset = 0.0
        self._clock = _Clock(roles.time) if roles.time else None
        self._evaluations = _EvaluationRows()
        # Only later rows show whether such a step is a total, so the table is also built by episode.
        self._by_episode = SeriesBuilder(roles._replace(step=roles.episode)) if roles.step_may_be_length else None
        self._falls = self._stays = self._rises = 0  # of the step, from one episode to the next
        self._moves = 0  # the number of rows at which the step changed
        self._counter: tuple[int, str | None] = 0, None  # a number of rows, and `_better_counter` for them
        self._recounted: tuple[object, dict[str, Series]] = None, {}  # the last result of `_series_by`, with its key

    @property
    def _step_is_length(self) -> bool:
        """Whether the step column holds episode lengths. A running total never falls and seldom stays level."""
        return self._falls > 0 or self._stays > self._rises

    @property
    def step_name(self) -> str:
        """The name of what the step counts: "step", "epoch", "episode", or "row" if no column counts."""
        if (counter := self._better_counter()) is None:
            return "episode" if self._step_is_length else self.roles.step_name
        return "epoch" if counter == self.roles.epoch else "step" if STEP_WORD.search(counter) else counter or "row"

    def _better_counter(self) -> str | None:
        """Return the column to use as x if the step is missing or mostly stands still, "" for the row, or else None."""
        if self._by_episode or (self.roles.step and 2 * self._moves >= self.rows - 1):
            return None
        if self._counter[0] != self.rows:
            full = (name for name, column in self._columns.items() if len(column.values) == self.rows)
            found = [name for name in full if counts_progress(name, self._columns[name].values.array)]
            lengths = (len(column.values) for name, column in self._columns.items() if not is_counter(name))
            is_constant = self.roles.step and not self._moves and max(lengths, default=0) > 2
            best = min(found, key=lambda name: (not STEP_WORD.search(name), name), default=None)
            self._counter = self.rows, best or ("" if is_constant else None)
        return self._counter[1]

    def add(self, block: Block, count: int, modes: Array | None = None) -> None:
        """Add `count` rows. `modes` names each row's subset, for files that interleave training and validation."""
        if not count:
            return
        roles, before = self.roles, dict(self._last)
        if self._by_episode:
            self._by_episode.add(block, count, modes)
        metrics = {name: values for name, values in block.items() if name != roles.step or roles.step_is_metric}
        if modes is not None:
            metrics = _by_subset(metrics, modes)
        step = self._steps(block, count, modes, metrics)
        last_step = np.append(before["step"], step[:-1])
        self._moves += int(np.count_nonzero((step != last_step)[0 if self.rows else 1 :]))
        epoch = self._filled("epoch", block.get(roles.epoch), count) if roles.epoch else None
        time = None
        if self._clock:
            time = self._clock.seconds(self._filled("time", block.get(roles.time or ""), count), step < last_step)
        present = _present(metrics)
        for name in present.keys() - self._columns.keys():
            axes = _Axes() if self.rows else self._axes
            self._columns[name] = _Column(axes, self.rows + int(present[name].argmax()))
        check_width(len(self._columns))
        if self._by_episode:
            self._count_step_changes(step - last_step, block.get(roles.episode or ""))
        if epoch is not None and roles.epoch != roles.step:
            step = step + self._epoch_offsets(step, last_step, epoch, before["epoch"], present)
        self._store(metrics, present, [step, epoch, time])
        self.rows += count

    def _steps(self, block: Block, count: int, modes: Array | None, metrics: Block) -> Array:
        """Return each row's step, and move evaluation values logged under training names to val/NAME in `metrics`."""
        if self.roles.step is None:
            return self.rows + np.arange(count)
        counts = _with_nan(block.get(self.roles.step), count)
        if self.roles.episode_return:
            lengths = np.where(np.isfinite(counts), counts, 0)
            return self._filled("step", self._last["step"] + np.cumsum(lengths), count)
        if modes is not None and name_key(self.roles.step) == "iter":
            counts[~np.isin(modes, ("", "train", "training"))] = np.nan  # validation has its own counter
        if self.roles.step_name == "step":
            epoch = _with_nan(block.get(self.roles.epoch or ""), count)
            moved: Block = defaultdict(lambda: np.zeros(count, bool))
            for row, shared in self._evaluations.find(counts, epoch, _present(metrics)).items():
                counts[row] = np.nan
                for name in shared:
                    moved[name][row] = True
            for name, rows in moved.items():
                metrics[f"val/{name}"] = np.where(rows, metrics[name], metrics.get(f"val/{name}", ABSENT))
                metrics[name] = np.where(rows, ABSENT, metrics[name])
        return self._filled("step", counts, count)

    def _count_step_changes(self, gain: Array, episodes: Array | None) -> None:
        before = self._last["episode"]
        is_next = np.diff(self._filled("episode", episodes, len(gain)), prepend=before) > 0
        self._falls += int((gain[is_next] < 0).sum())
        self._stays += int((gain[is_next] == 0).sum())
        self._rises += int((gain[is_next] > 0).sum())

    def _filled(self, axis: str, values: Array | None, count: int) -> Array:
        """Return an axis column with each gap filled by the preceding value."""
        values = np.full(count, ABSENT) if values is None else values
        known = (values != ABSENT) & np.isfinite(values)
        if not known.all():
            source = np.maximum.accumulate(np.where(known, np.arange(1, count + 1), 0))
            values = np.append(self._last[axis], values)[source]
        self._last[axis] = values[-1]
        return values

    def _epoch_offsets(self, step: Array, last_step: Array, epoch: Array, epoch_before: float, present: Block) -> Array:
        """Return the offsets that make a step cumulative if it resets in each epoch."""
        last_epoch = np.append(epoch_before, epoch[:-1])
        resets, offsets = [0], [self._offset]
        axes = (self.roles.epoch, self.roles.time)
        for row in np.flatnonzero(((step < last_step) & (epoch > last_epoch)) | (epoch < last_epoch)).tolist():
            if epoch[row] < last_epoch[row]:
                earlier = [at for at in self._offsets if at <= epoch[row]]
                self._offset = self._offsets[max(earlier)] if earlier else 0.0
            # A test phase that counts from 0 brings only metrics of its own.
            elif any(
                mask[row] and self._columns[name].first_row < self.rows + row and name not in axes
                for name, mask in present.items()
            ):
                self._offset += last_step[row] + (1 if step[row] == 0 else 0)
                self._offsets[epoch[row]] = self._offset
            resets.append(row)
            offsets.append(self._offset)
        return np.repeat(offsets, np.diff([*resets, len(step)]))

    def _store(self, block: Block, present: Block, axes: list[Array | None]) -> None:
        for name, column in self._columns.items():
            mask = present.get(name)
            if column.axes is self._axes and (mask is None or not mask.all()):
                column.axes = self._axes.first(len(column.values))
            if mask is not None:
                column.series = None
                if column.axes is self._axes:
                    column.values.extend(block[name])
                else:
                    rows = np.flatnonzero(mask)
                    column.values.extend(block[name][rows])
                    column.axes.extend(axes, rows)
                    column.sparse_rows.extend(self.rows + rows)
        self._axes.extend(axes)

    def series(self, prefix: str = "") -> dict[str, Series]:
        """Return a series for each column, with restarts resolved and `prefix` before each name."""
        if self._by_episode and self._step_is_length:
            return self._by_episode.series(prefix)
        found = {}
        timed = self._clock is not None and self._clock.is_clock
        if (counter := self._better_counter()) is not None:
            if self._recounted[0] != (self.rows, prefix):
                self._recounted = (self.rows, prefix), self._series_by(counter, prefix, timed)
            return dict(self._recounted[1])
        for name, column in sorted(self._columns.items()):
            if column.series is None or (column.series.time is not None) != timed:
                axes = column.axes
                epoch = axes.epoch.array if self.roles.epoch else None
                time = axes.time.array if timed else None
                logged = Series(prefix + name, column.values.array, axes.step.array, epoch, time=time)
                # With an epoch column, steps that reset have already been made cumulative.
                column.series = logged if axes.step.ordered else column.history.resolve(logged, may_cycle=epoch is None)
            found[prefix + name] = column.series.renamed(prefix + name)  # It may be cached with another prefix.

        columns = {prefix + name: column for name, column in self._columns.items()}
        return without_abandoned(
            confirm_restarts(found, lambda name: columns[name].rows()),
            lambda name: columns[name].history.confirmed_drops,
            lambda name, index: columns[name].row_of(index),
        )

    def _series_by(self, counter: str, prefix: str, timed: bool) -> dict[str, Series]:
        """Return a series for each column, against a counter that rises in every row, or against the row number."""
        steps = self._columns[counter].values.array if counter else np.arange(self.rows, dtype=float)
        found = {}
        for name, column in sorted(self._columns.items()):
            own = steps if len(column.values) == self.rows else steps[column.rows().astype(int)]
            epoch, time = column.axes.epoch.array if self.roles.epoch else None, column.axes.time.array
            found[prefix + name] = Series(prefix + name, column.values.array, own, epoch, time=time if timed else None)
        return found


class _Clock:
    """A converter from a table's time column to seconds that keep increasing across a resume."""

    def __init__(self, column: str) -> None:
        self._may_be_days = name_key(column) in ("timestamp", "datetime", "date")
        self._in_days = False
        self._first = self._last = np.nan
        self._offset = 0.0
        self._rises = self._falls = 0
        self._grew = False  # whether the time grew before it first fell

    @property
    def is_clock(self) -> bool:
        """Whether the column is a clock. Step durations stay about level, and fall as often as they rise."""
        return not self._falls or (self._grew and self._rises >= 2 * self._falls)

    def seconds(self, time: Array, went_back: Array) -> Array:
        """Convert the next times to seconds. `went_back` marks the rows whose step is below the previous one."""
        time = np.where(time > _MILLISECONDS, time / 1000, time)
        if np.isnan(self._first) and len(known := time[np.isfinite(time)]):
            self._first = known[0]
            self._in_days = self._may_be_days and _DAY_OF_2000 < known[0] < _DAY_OF_2100
        if self._in_days:
            time = (time - _DAY_OF_1970) * 86400
        before = np.append(self._last, time[:-1])
        falls = (time < before) & (time < EARLIEST_DATE)
        if not self._falls and falls.any():
            self._grew = bool(before[falls.argmax()] >= 1.5 * self._first)
        self._rises += int((time > before).sum())
        self._falls += int(falls.sum())
        # A clock that a checkpoint restores goes back a little, with the step. Any other starts from zero.
        lost = np.where(went_back & (2 * time > before), before - time, before)
        offsets = np.cumsum(np.append(self._offset, np.where(falls, lost, 0)))[1:]
        self._last, self._offset = time[-1], offsets[-1]
        return time + offsets


class _EvaluationRows:
    """A detector of evaluation rows that put their own counter, such as the epoch, in the step column.

    Such a row is far behind the training step and has metrics that no training row has had. That excludes a restart
    (same metrics), a second training stage (it has a loss) and a late evaluation (its step is near the training's).
    """

    def __init__(self) -> None:
        self._training_columns: set[str] = set()  # columns that have had a value at a step of the training
        self._step = self._epoch = np.nan  # of the training's last row; NaN if it gave none
        self._evaluated = 0.0  # the training's step at the last evaluation
        self._is_evaluating = False

    def find(self, step: Array, epoch: Array, present: dict[str, Array]) -> dict[int, list[str]]:
        """Return each evaluation row with the columns that it shares with training. NaN marks an empty cell."""
        if self._is_plain_training(step, present):
            self._step, self._epoch = step[-1], epoch[-1]
            return {}
        rows = np.flatnonzero(np.isfinite(step))
        step, epoch = step[rows], epoch[rows]
        drops = np.flatnonzero(step < np.append(self._step, step[:-1]))
        unseen = {name: mask[rows] for name, mask in present.items() if name not in self._training_columns}
        found = {}
        at = 0
        while at < len(rows):
            if self._is_evaluating or step[at] < self._step:
                names = [name for name, mask in present.items() if mask[rows[at]]] if unseen else []
                self._is_evaluating = self._is_other_phase(names, epoch[at]) and (
                    self._is_evaluating or self._is_far_behind(step[at], epoch[at])
                )
                if self._is_evaluating:
                    found[int(rows[at])] = [
                        name for name in names if name in self._training_columns and not is_counter(name)
                    ]
                    self._evaluated = self._step
                    at += 1
                    continue
            following = np.searchsorted(drops, at, side="right")
            end = drops[following] if following < len(drops) else len(rows)
            for name in [name for name, mask in unseen.items() if (mask[at:end] & (step[at:end] > 0)).any()]:
                self._training_columns.add(name)
                del unseen[name]
            self._step, self._epoch, at = step[end - 1], epoch[end - 1], end
        return found

    def _is_plain_training(self, step: Array, present: Block) -> bool:
        """Return whether the rows only continue the training's known columns in order, as most blocks do."""
        is_known = not self._is_evaluating and present.keys() <= self._training_columns
        return bool(is_known and step[0] >= self._step and np.isfinite(step[-1]) and (step[1:] >= step[:-1]).all())

    def _is_other_phase(self, names: list[str], epoch: float) -> bool:
        metrics = [name for name in names if not (is_counter(name) or _COMMON_COLUMN.search(name))]
        own = [name for name in metrics if name not in self._training_columns]
        if not own or any(map(_TRAINING_COLUMN.match, own)):
            return False
        return len(own) == len(metrics) or bool(np.isnan(epoch) and np.isfinite(self._epoch))

    def _is_far_behind(self, step: float, epoch: float) -> bool:
        if step == 0 and epoch > self._epoch:  # a test after the last epoch is a final result, kept at step 0
            return False
        return bool(step <= 1 or abs(step - self._epoch) <= 1 or 10 * step <= self._step or step < self._evaluated)
