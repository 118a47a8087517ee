"""Compares the values and settings that a log prints with those of runs and of other logs."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations, islice
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.model.data import EARLIEST_DATE, Array
from expmonitor.model.location import RunId
from expmonitor.model.meaning import is_system_metric
from expmonitor.model.run import Run
from expmonitor.readers.base import JobLog
from expmonitor.readers.companions.job_logs import is_job_log
from expmonitor.readers.logs.clues import Points, Printed, comparable_settings, printed_in

_MAX_SERIES = 60
_MIN_POINTS = 3
_MIN_DIGITS = 9  # significant digits, over all equal points
_MIN_SETTINGS = 3  # needed if none of them tells the run from another
_SIMILAR = 0.1  # the relative difference that averaging over batches may cause
_TOGETHER = 600.0  # seconds between the last writes to two logs of one job
_MAX_COMPARED = 20  # of one folder's logs
_MIN_EQUAL = 5  # distinct values that show two curves to be the same


def has_curves(run: Run) -> bool:
    """Return whether a run holds more than a summary, which has one value for each metric."""
    return any(len(series) > 1 for name, series in run.series.items() if not is_system_metric(name))


class Contents:
    """The facts of a run that logs are compared with. They are computed when they are first needed."""

    def __init__(self, run: Run) -> None:
        self.format, self.has_curves = run.format, has_curves(run)
        self.start = run.start if run.start and run.start > EARLIEST_DATE else None
        self._params, self._incidental = run.params, run.incidental
        curves = (s for name, s in run.series.items() if len(s) > 1 and s.values.ndim == 1)
        self._series = list(islice((s for s in curves if not is_system_metric(s.name)), _MAX_SERIES))
        self.first_step = float(max(self._series, key=len).step[0]) if self._series else 0.0
        self._at: dict[tuple[float, ...], tuple[list[str], Array]] = {}

    @cached_property
    def settings(self) -> dict[str, object]:
        return comparable_settings(pair for pair in self._params.items() if pair[0] not in self._incidental)

    def at(self, steps: tuple[float, ...]) -> tuple[list[str], Array]:
        """Return names and rows of values at these steps or epochs, which a log may count from another origin."""
        if steps not in self._at:
            names, rows, wanted = [], [np.empty((0, len(steps)))], np.add.outer([0, -1, 1], steps)
            for series in self._series:
                for axis in (series.step,) if series.epoch is None else (series.step, series.epoch):
                    index = np.searchsorted(axis, wanted, side="right") - 1
                    is_there = axis[index] == wanted
                    rows.append(np.where(is_there, series.values[index], np.nan)[is_there.sum(axis=1) >= _MIN_POINTS])
                    names += [series.name] * len(rows[-1])
            self._at[steps] = names, np.concatenate(rows)
        return self._at[steps]

    def resembles(self, printed: Printed) -> bool | None:
        """Return whether metrics of the same name have similar values, or None if there are none to compare."""
        differences = [
            np.nanmedian(np.abs(row - points.values) / (np.abs(row) + 1e-12))
            for points in printed.points
            for name, row in zip(*self.at(points.steps), strict=True)
            if _words(name) == _words(points.name) and np.isfinite(points.values).all() and not np.isinf(row).any()
        ]
        return bool(min(differences) <= _SIMILAR) if differences else None


_contents: WeakKeyDictionary[Run, Contents] = WeakKeyDictionary()


def contents_of(run: Run) -> Contents:
    """Return the run's contents, which are kept for as long as the run is."""
    return _contents.get(run) or _contents.setdefault(run, Contents(run))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower().replace("validation", "val"))) - {"train", "training"}


def may_be_one_training(runs: Sequence[Contents], needs_settings: bool) -> bool:
    """Return whether the runs may be the loggers or resumed parts of one training, and so are no tie."""
    if len({(run.format, run.first_step) for run in runs}) < len(runs):
        return False
    for one, other in combinations(runs, 2):
        shared = one.settings.keys() & other.settings.keys()
        if (needs_settings and not shared) or any(one.settings[key] != other.settings[key] for key in shared):
            return False
    return True


class ContentIndex:
    """Finds the runs whose values or settings a log prints. Each is returned as its position in `runs`."""

    def __init__(self, runs: Sequence[Contents]) -> None:
        self._runs = runs
        self._tables: dict[tuple[float, ...], tuple[Array, Array]] = {}

    def with_values(self, printed: Printed) -> list[int]:
        """Return the runs that logged the values of a printed metric at its steps, to the printed precision."""
        return sorted({run for points in printed.points for run in self._with_points(points)})

    def _with_points(self, points: Points) -> list[int]:
        if len(set(points.values)) < _MIN_POINTS or not self._runs:
            return []
        if points.steps not in self._tables:
            tables = [run.at(points.steps)[1] for run in self._runs]
            owners = np.repeat(np.arange(len(tables)), list(map(len, tables)))
            self._tables[points.steps] = np.concatenate(tables), owners
        table, owners = self._tables[points.steps]
        texts = [np.format_float_positional(value, trim="-") for value in points.values]
        rounding = 0.51 * 10.0 ** -max(len(text.partition(".")[2]) for text in texts)
        is_equal = np.isclose(table, points.values, rtol=1e-6, atol=rounding)
        digits = np.array([len(text.replace(".", "").lstrip("-0")) for text in texts])
        return owners[(is_equal | np.isnan(table)).all(axis=1) & (is_equal @ digits >= _MIN_DIGITS)].tolist()

    @cached_property
    def _by_setting(self) -> dict[str, dict[object, set[int]]]:
        found: dict[str, dict[object, set[int]]] = {}
        for index, run in enumerate(self._runs):
            for key, value in run.settings.items():
                found.setdefault(key, {}).setdefault(value, set()).add(index)
        return found

    def with_settings(self, printed: Printed) -> list[int]:
        """Return the runs that have all the printed settings in which runs differ."""
        known = {key: self._by_setting[key] for key in printed.settings if key in self._by_setting}
        agreeing = {key: values.get(printed.settings[key], set()) for key, values in known.items()}
        telling = [runs for key, runs in agreeing.items() if len(known[key]) > 1]
        if not agreeing or not all(agreeing.values()) or not (telling or len(agreeing) >= _MIN_SETTINGS):
            return []
        return sorted(set.intersection(*sorted(telling or agreeing.values(), key=len)))


def repeated_logs(logs: Iterable[tuple[RunId, JobLog]]) -> set[RunId]:
    """Return the logs that duplicate a console log, as when a script writes train.log and also prints its lines."""
    by_folder: dict[str, list[tuple[RunId, JobLog]]] = defaultdict(list)
    for source, log in logs:
        by_folder[posixpath.dirname(source.place.path)].append((source, log))
    return {
        source
        for beside in by_folder.values()
        if len(beside) <= _MAX_COMPARED
        for source, log in beside
        if not _is_console(log) and any(_is_console(other) and _repeats(log, other) for _, other in beside)
    }


def _is_console(log: JobLog) -> bool:
    return is_job_log(log.log.name) or log.log.name == "nohup.out"


def _repeats(log: JobLog, console: JobLog) -> bool:
    if abs(log.written - console.written) > _TOGETHER:
        return False
    own, other = (printed_in(each.log, each.written, None).points for each in (log, console))
    if any(len(set(one.values)) >= _MIN_EQUAL and one[1:] == each[1:] for one in own for each in other):
        return True  # The two logs may name the metric differently.
    starts = [[(name, steps[:1], values[:1]) for name, steps, values in points] for points in (own, other)]
    return bool(own) and starts[0] == starts[1]
