"""Store the rows that a W&B run logged, and work out the step of each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Series
from expmonitor.model.meaning import COUNTER_RANK, Meaning, SeriesRole, guess_meaning
from expmonitor.readers.decoders.events.records import LEVELS, quantiles_of
from expmonitor.readers.decoders.history import GrowingArray, confirm_restarts, resolve
from expmonitor.readers.decoders.tables.series_builder import check_width, numbers_in
from expmonitor.readers.decoders.values.plain import number
from expmonitor.readers.wandb.media import MediaLocation, logged_media
from expmonitor.readers.wandb.messages import leaves

_SYSTEM_PREFIX = "system/"
_GPU_NUMBER = re.compile(r"(?<=gpu\.)(\d+)\.")
_TITLES = {
    "gpu.gpu": ("GPU use", "%"),
    "gpu.memory": ("GPU time spent on memory access", "%"),
    "gpu.memoryAllocated": ("GPU memory allocated", "%"),
    "gpu.powerWatts": ("GPU power", "W"),
    "gpu.temp": ("GPU temperature", "°C"),
    "cpu": ("CPU use of the process", "%"),
    "memory_percent": ("Memory use of the machine", "%"),
    "proc.memory.rssMB": ("Memory of the process", "MiB"),
    "proc.memory.availableMB": ("Memory available", "MiB"),
}

OWN_KEYS = ("_step", "_timestamp", "_runtime", "_wandb", "_client_id")
_COUNTS_STEPS = re.compile(r"(?i)(.*[\W_])?(global|time)?(step|iter|iteration)s?")
_EPOCHS = ("epoch", "train/epoch", "Epoch")
_SYNCED_STEP = "global_step"  # where wandb copies TensorBoard's points, its own step only counts them


@lru_cache(maxsize=20_000)
def metric_meaning(name: str) -> Meaning:
    """Return a metric's meaning, with titles and units for W&B's system metrics."""
    if not name.startswith(_SYSTEM_PREFIX):
        return guess_meaning(name)
    gpu = _GPU_NUMBER.search(name)
    title, unit = _TITLES.get(_GPU_NUMBER.sub("", name).removeprefix(_SYSTEM_PREFIX), (name, ""))
    if gpu and unit:
        title = title.replace("GPU", f"GPU {gpu[1]}")
    # Those with a title are the ones that people look for, so they come before the rest.
    return Meaning(name, "", title, unit, role=SeriesRole.SYSTEM, rank=COUNTER_RANK if unit else COUNTER_RANK + 1)


class _Column:
    """The values of one metric, each with its row number."""

    def __init__(self) -> None:
        self.new: list[tuple[int, Any]] = []
        self.rows, self.values = GrowingArray(), GrowingArray()

    def settle(self) -> None:
        if self.new:
            rows, values = zip(*self.new, strict=True)
            self.rows.extend(rows)
            self.values.extend(values)
            self.new = []

    def merge(self, rows: Array, values: Array) -> None:
        """Store these values together with the unsettled ones, in the order of their rows."""
        if self.new:
            points = np.concatenate([np.array(self.new, float), np.column_stack([rows, values])])
            rows, values = points[points[:, 0].argsort(kind="stable")].T
            self.new = []
        self.rows.extend(rows)
        self.values.extend(values)

    def at(self, rows: Array, before: float) -> Array:
        """Return the last finite value at or before each of these rows, or `before` if there is none."""
        finite = np.isfinite(self.values.array)
        return np.append(before, self.values.array[finite])[self.rows.array[finite].searchsorted(rows, "right")]


def _histogram(value: Mapping[str, Any]) -> Array:
    counts = np.array(value["values"], dtype=float).ravel()
    with np.errstate(all="ignore"):
        if packed := value.get("packedBins"):
            edges = float(packed["min"]) + float(packed["size"]) * np.arange(len(counts) + 1)
        else:
            edges = np.array(value["bins"], dtype=float).reshape(len(counts) + 1)
        return quantiles_of(edges[:-1], edges[1:], counts)


class RowHistory:
    """The logged values by row. Steps are assigned on request, because a step metric can be defined at any time."""

    def __init__(self) -> None:
        self.step_metrics: dict[str, str] = {}  # by a metric's name, or its start and a *
        self.media: dict[str, list[tuple[int, MediaLocation]]] = defaultdict(list)  # by tag, each with its row
        self._count = 0
        self._is_shared = True  # in wandb's shared mode no row has a step, so the rows are counted
        self._step, self._time, self._system_time = _Column(), _Column(), _Column()
        self._numbers: dict[str, _Column] = defaultdict(_Column)
        self._histograms: dict[str, _Column] = defaultdict(_Column)
        self._system: dict[str, _Column] = defaultdict(_Column)  # its rows are the samples
        self._rows_at_samples = GrowingArray()

    def add(self, row: dict[str, Any], offset: int) -> None:
        """Add one history row, whose record starts at byte `offset`."""
        at, self._count = self._count, self._count + 1
        step, time, *_ = [row.pop(key, None) for key in OWN_KEYS]
        if step is None and self._is_shared:
            step = at
        else:
            self._is_shared = False
        for column, stated in ((self._step, step), (self._time, time)):
            if type(stated) is float or number(stated) is not None:
                column.new.append((at, stated))
        for name, value in leaves(row):
            if type(value) is float:
                self._numbers[name].new.append((at, value))
            elif type(value) is dict and value["_type"] == "histogram":
                quantiles = _histogram(value)
                self._histograms[name].new.append((at, quantiles))
            elif type(value) is not dict and (numbers := list(numbers_in({name: value}))):
                for part, each in numbers:
                    self._numbers[part].new.append((at, each))
            else:
                for tag, logged in logged_media(name, value, offset):
                    self.media[tag].append((at, logged))

    def reserve_row(self) -> int:
        """Return the number of a new row with a step of its own, whose values `fill_rows` will give."""
        self._count, self._is_shared = self._count + 1, False
        return self._count - 1

    def fill_rows(self, rows: Array, columns: Mapping[str, tuple[Array, Array]]) -> None:
        """Add the values of reserved rows. Each column has indices into `rows`, and a value for each."""
        axes = {"_step": self._step, "_timestamp": self._time}
        for name, (indices, values) in columns.items():
            if column := axes.get(name) if name in OWN_KEYS else self._numbers[name]:
                column.merge(rows[indices], values)

    def add_system(self, values: Mapping[str, Any], time: float) -> None:
        """Add one sample of the system metrics."""
        sample = len(self._rows_at_samples)
        self._rows_at_samples.extend([self._count - 1])
        self._system_time.new.append((sample, time))
        for name, value in numbers_in(values, _SYSTEM_PREFIX):
            self._system[name].new.append((sample, value))

    def settle(self) -> None:
        """Move the added values into arrays."""
        columns = [*self._numbers.values(), *self._histograms.values(), *self._system.values()]
        check_width(len(columns) + len(self.media))
        for column in (self._step, self._time, self._system_time, *columns):
            column.settle()

    def _defined_step(self, name: str) -> str:
        """Return the metric's step metric if that has been logged. W&B joins nested keys with dots."""
        spellings = name, name.replace("/", ".")
        fitting = [
            key for key in self.step_metrics if key.endswith("*") and any(s.startswith(key[:-1]) for s in spellings)
        ]
        key = next((each for each in spellings if each in self.step_metrics), max(fitting, key=len, default=""))
        metric = self.step_metrics.get(key, "")
        return next((each for each in (metric, metric.replace(".", "/")) if each and each in self._numbers), "")

    def _default_step(self, defined: dict[str, str]) -> str:
        """Return the default step metric, or "" for W&B's own step.

        A run has one step axis, so a metric that counts something else is used only if all metrics use it.
        """
        counters = set(defined.values())
        names = [name for name in sorted(self._numbers) if name not in counters]
        metric = defined[max(names, key=lambda name: len(self._numbers[name].rows))] if names else ""
        if metric and (_COUNTS_STEPS.fullmatch(metric) or all(defined[name] == metric for name in names)):
            return metric
        return _SYNCED_STEP if _SYNCED_STEP in self._numbers else ""

    def placed(self) -> RowAxes:
        """Return the step, epoch and time of every row."""
        defined = {name: self._defined_step(name) for name in (*self._numbers, *self._histograms, *self.media)}
        default = self._default_step(defined)
        steps = {name: metric if _COUNTS_STEPS.fullmatch(metric) else default for name, metric in defined.items()}
        rows = np.arange(-1, self._count)
        axes = {name: self._numbers.get(name, self._step).at(rows, 0) for name in {default, *steps.values()}}
        epoch = next((self._numbers[name].at(rows, np.nan) for name in _EPOCHS if name in self._numbers), None)
        time = self._time.at(rows, np.nan) if len(self._time.rows) else None
        return RowAxes(steps, default, axes, epoch, time)

    def series(self, placed: RowAxes) -> dict[str, Series]:
        """Return the series of all metrics, histograms and system metrics."""
        found, columns = {}, self._histograms | self._numbers
        for name, column in sorted(columns.items()):
            if name not in placed.axes:
                found[name] = placed.series(name, column.rows.array, column.values.array)
        found = confirm_restarts(found, lambda name: columns[name].rows.array)
        # A system sample has no step of its own, so it takes the last step logged before it.
        for name, column in sorted(self._system.items()):
            samples = column.rows.array.astype(int)
            rows, time = self._rows_at_samples.array[samples], self._system_time.values.array[samples]
            found.setdefault(name, placed.series(name, rows, column.values.array, time))
        return found

    def with_summary(self, series: dict[str, Series], summary: Mapping[str, Any]) -> dict[str, Series]:
        """Add each number that only the run's flattened summary has, as one point at the last step."""
        values = dict(numbers_in({name: each for name, each in summary.items() if type(each) in (int, float)}))
        counter = next((name for name in values if name.rpartition("/")[2] == _SYNCED_STEP), "_step")
        step = max((each.step[-1] for each in series.values() if len(each)), default=values.get(counter, 0))
        time = np.array([values["_timestamp"]], float) if "_timestamp" in values else None
        # Items below a curve's name hold its minimum or maximum, and those beside a type describe an image.
        known = {*self._numbers, counter, *(name.removesuffix("/_type") for name in summary if name.endswith("/_type"))}
        names = (name for name in values if name[:1] != "_" and known.isdisjoint((name, name.rpartition("/")[0])))
        steps = np.array([step], float)
        return {name: Series(name, np.array([values[name]], float), steps, time=time) for name in names} | series


@dataclass
class RowAxes:
    """The step, epoch and time of each row. Every array starts with an entry for the time before the first row."""

    counters: dict[str, str]  # the metric that serves as each name's step
    default: str  # the counter for all other names; empty for wandb's own step
    axes: dict[str, Array]  # the values of each counter
    epoch: Array | None
    time: Array | None

    @property
    def step_name(self) -> str:
        if not self.default or _COUNTS_STEPS.fullmatch(self.default):
            return "step"
        return "epoch" if self.default in _EPOCHS else self.default

    def series(self, name: str, rows: Array, values: Array, time: Array | None = None) -> Series:
        """Return the series of the values logged at `rows`, with restarts resolved."""
        at = rows.astype(int) + 1
        step = self.axes[self.counters.get(name, self.default)][at]
        epoch = None if self.epoch is None else self.epoch[at]
        if time is None and self.time is not None:
            time = self.time[at]
        return resolve(Series(name, values, step, epoch, time=time, quantiles=LEVELS if values.ndim == 2 else ()))
