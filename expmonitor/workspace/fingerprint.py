"""Recognises an experiment by what it has logged, wherever it is stored and however far it has got."""

from __future__ import annotations

import math
import os
import zlib
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from expmonitor.model.data import EARLIEST_DATE, Series
from expmonitor.model.meaning import SeriesRole, is_system_metric
from expmonitor.model.run import Run
from expmonitor.runs.clues import MAY_CHANGE

_POINTS = 8  # points of one curve that identify an experiment, few enough to keep a workspace small
_MOST_SETTINGS = 200

Point = tuple[float, float]  # a step and a value


class Match(Enum):
    """Says how a run relates to the experiment that a fingerprint was taken from."""

    SAME = auto()  # it has every point of the fingerprint, and did not begin at another time
    RESUMED = auto()
    UNDECIDED = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Fingerprint:
    """Holds a small sample of an experiment, which is stored with its name, note and tags."""

    metric: str = ""
    points: tuple[Point, ...] = ()  # of that metric, evenly spaced from its first point on
    length: int = 0  # how many points the metric had
    began: float | None = None  # the date of the first point, in seconds
    settings: str = ""  # "name:value" for each setting, both as checksums, separated by spaces
    attempts: int = 0  # how many earlier attempts the cache had
    inode: str = ""  # of a local run's folder or file; see `inode_at`
    changed_at: int = 0  # the metric's length when the settings or attempts were seen to change, until it grows

    @property
    def is_distinctive(self) -> bool:
        """Return whether another experiment is unlikely to have logged the same points."""
        return len({value for _, value in self.points}) > 2 or bool(self.points and self.began)

    def has_same_origin(self, other: Fingerprint) -> bool:
        """Return whether two fingerprints could have been taken from one experiment at different times."""
        values = dict(other.points) if self.metric == other.metric else {}
        return (
            all(values.get(step, value) == value for step, value in self.points)
            and not _differ(self.began, other.began)
            and _settings_agree(self.settings, other.settings) is not False
        )

    def inode_at(self, path: str) -> str:
        """Return the inode number, which a rename keeps and a copy does not, or "" if the path cannot be read.

        File systems reuse these numbers, so the modification time is added if no points can confirm a match.
        """
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return ""
        return str(found.st_ino) if self.points else f"{found.st_ino}@{found.st_mtime_ns}"

    def is_of_file(self, path: str) -> bool:
        return self.inode_at(path) == self.inode

    def agrees_with_settings(self, run: Run) -> bool | None:
        """Return whether the settings that both have are equal, or None if they have none in common."""
        return _settings_agree(self.settings, _settings(run))

    def match(self, run: Run) -> Match:
        """Return how a run relates to the fingerprinted experiment."""
        settings = self.agrees_with_settings(run)
        if self.points and (series := self._series_in(run)):
            return self._match_series(series, settings)
        has_other_metrics = bool(self.points and not run.faults and _curves(run))
        return Match.OTHER if settings is False or (has_other_metrics and not settings) else Match.UNDECIDED

    def _series_in(self, run: Run) -> Series | None:
        """Return the sampled metric. It may have gained a prefix, as when a run starts a second log."""
        if series := run.series.get(self.metric):
            return series
        return next((each for each in _curves(run).values() if all(_has(each, point) for point in self.points)), None)

    def _match_series(self, series: Series, settings: bool | None) -> Match:
        found, began = [_has(series, point) for point in self.points], _began(series)
        if all(found):
            return Match.OTHER if _differ(began, self.began) else Match.SAME
        if found[0] and began is not None and began == self.began:
            return Match.RESUMED
        if settings is False:
            return Match.OTHER
        if len(found) > 1 and series.step[0] > self.points[0][0] and (any(found) or series.step[0] > self.points[1][0]):
            return Match.RESUMED  # the beginning of its log has been purged or overwritten
        # A single value may be a result that the job updates, and a job that resumes may drop its last points.
        is_contradicted = False in found and len(found) > 1 and not all(found[:2])
        return Match.OTHER if is_contradicted or _differ(began, self.began) else Match.UNDECIDED


def fingerprint_of(run: Run) -> Fingerprint:
    """Return a new fingerprint of a run, sampled from its most distinctive curve."""
    sample = Fingerprint()
    if curves := _curves(run):
        name = max(curves, key=lambda name: _suitability(curves[name], run.meaning(name).role))
        logged = curves[name].all_points or curves[name]
        sample = Fingerprint(name, _sample(logged), len(logged), _began(logged))
    return _with_circumstances(sample, run)


def _with_circumstances(sample: Fingerprint, run: Run) -> Fingerprint:
    inode = sample.inode_at(run.id.place.path) if run.id.place.kind == "local" else ""
    return replace(sample, settings=_settings(run), attempts=run.attempts, inode=inode, changed_at=0)


def updated(fingerprint: Fingerprint, run: Run, match: Match) -> Fingerprint:
    """Return the fingerprint to keep for a run that is still the same experiment.

    The points are sampled again only when their number has doubled, so that a growing run seldom causes a save.
    """
    if match == Match.UNDECIDED and fingerprint.points and (run.step is None or run.step < fingerprint.points[-1][0]):
        return fingerprint  # a rerun may yet show itself
    if match != Match.SAME or not (series := run.series.get(fingerprint.metric)):
        return fingerprint_of(run)
    length, new = len(series.all_points or series), _with_circumstances(fingerprint, run)
    has_changed = new.attempts > fingerprint.attempts or _settings_agree(new.settings, fingerprint.settings) is False
    if has_changed and length <= (fingerprint.changed_at or length):
        # A rerun writes its settings before it replaces the old log. Only a log that then grows shows a resume.
        return replace(fingerprint, changed_at=length)
    # A run's first metric may be a single value, such as a baseline, that never grows.
    is_outgrown = length >= 2 * fingerprint.length or length == 1
    return fingerprint_of(run) if is_outgrown else new


def first_point(series: Series) -> Point:
    return _point(series.all_points or series, 0)


def _point(series: Series, index: int) -> Point:
    return series.step.item(index), series.values.item(index * (series.values.size // len(series)))


def _curves(run: Run) -> dict[str, Series]:
    """Return the series that the job logged, without those that come from the machine or from file times."""
    return {
        name: series
        for name, series in run.series.items()
        if series.values.size and not is_system_metric(name) and run.meaning(name).role != SeriesRole.PACE
    }


def _suitability(series: Series, role: SeriesRole | None) -> tuple[int, bool, bool, int, int]:
    """Return a sort key that prefers a long loss curve, since many experiments share a schedule or a counter."""
    points = _sample(logged := series.all_points or series)
    values = {value for _, value in points} if points[:1] == (first_point(series),) else set()
    is_counter = all(value.is_integer() for value in values)
    return min(len(values), 3), not is_counter, role == SeriesRole.LOSS, len(values), len(logged)


def _sample(series: Series) -> tuple[Point, ...]:
    last = len(series) - (2 if len(series) > _POINTS else 1)  # the newest point may still be replaced
    points = (_point(series, index) for index in sorted({last * each // (_POINTS - 1) for each in range(_POINTS)}))
    return tuple(point for point in points if all(map(math.isfinite, point)))


def _has(series: Series, point: Point) -> bool | None:
    """Return whether the series has logged the point, or None if the point lies outside its steps."""
    step, value = point
    index = int(np.searchsorted(series.step, step))
    if index < len(series) and _point(series, index) == point:
        return True
    logged = series.all_points or series
    if (logged.values.reshape(len(logged), -1)[logged.step == step, 0] == value).any():
        return True
    return False if series.step[0] <= step <= series.step[-1] else None


def _began(series: Series) -> float | None:
    time = (series.all_points or series).time
    return float(time[0]) if time is not None and len(time) and EARLIEST_DATE < time[0] < np.inf else None


def _differ(first: float | None, second: float | None) -> bool:
    return first is not None and second is not None and first != second


def checksum(value: object) -> str:
    """Return eight hexadecimal digits that identify a value's text."""
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def _settings(run: Run) -> str:
    """Return the checksums of the parameters that no rename, resume or progress of the job can change."""
    if run.params_note:
        return ""
    names = sorted(run.params.keys() - run.incidental - run.scheduled)
    fixed = [name for name in names if not MAY_CHANGE.search(name)][:_MOST_SETTINGS]
    return " ".join(f"{checksum(name)}:{checksum(run.params[name])}" for name in fixed)


def _settings_agree(first: str, second: str) -> bool | None:
    ours, theirs = (dict(each.partition(":")[::2] for each in side.split()) for side in (first, second))
    shared = ours.keys() & theirs.keys()
    return all(ours[name] == theirs[name] for name in shared) if shared else None
