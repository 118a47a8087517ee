"""Tells one attempt from the next, once a change to a run has reached the cache.

It goes by contents, for any format: the run's own reader reads the files as they were and as they are. If the old ones
showed something that the new ones do not, they are kept as an attempt. Files that have left the host stay in the
current run as purged, unless the run has begun again without them.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable

import numpy as np

from expmonitor.files import Entry, FetchPolicy, FetchPriority, Rewriting, RunFiles
from expmonitor.meaning import SeriesRole
from expmonitor.model.data import Array, Series
from expmonitor.model.run import Run
from expmonitor.readers import registry
from expmonitor.sources import changes
from expmonitor.sources.manifest import Manifest
from expmonitor.tracking.run_source import RunSource

logger = logging.getLogger(__name__)


def judge_change(source: RunSource) -> None:
    """Ends the change that is under way in a source's copy, unless more must arrive first."""
    with source.copy.editing():
        source.copy.begin_change()  # a killed program may have displaced a file and saved nothing
        if source.copy.manifest.before:
            _Change(source).judge()
        else:
            changes.end_change(source.copy)


class _Change:
    """The difference between a manifest and its `before`. It lives under the run's lock."""

    def __init__(self, source: RunSource) -> None:
        self._source, self._copy, self._now = source, source.copy, source.copy.manifest
        assert self._now.before
        self._before = self._now.before
        self._reader = source.reader(source.id, source.file)  # one for all views, so that each file is parsed once
        self._policies: dict[str, FetchPolicy | None] = {}
        for name in self._now.purged():
            policy = self._policy(name)
            if self._copy.size_on_disk(name) is None or (policy and policy.is_transient):
                self._copy.forget(name)
        self._old_paths = changes.displaced_files(self._copy)
        self._displaced = [name for name in self._old_paths if not self._is(name, Rewriting.ROUTINE)]
        self._vanished = self._now.purged()
        self._new = [
            name
            for name, entry in self._now.entries.items()
            if name not in self._before.files and entry != self._before.entries.get(name) and self._is_data(name)
        ]

    def _policy(self, name: str) -> FetchPolicy | None:
        """Of this file by itself: beside newer ones, a reader may have no more use for it."""
        if name not in self._policies:
            self._policies[name] = registry.policies_for(
                self._source.reader, {name: Entry(0, 0)}, self._source.file
            ).get(name)
        return self._policies[name]

    def _is(self, name: str, rewriting: Rewriting) -> bool:
        return (policy := self._policy(name)) is not None and policy.rewriting == rewriting

    def _is_data(self, name: str) -> bool:
        policy = self._policy(name)
        return policy is not None and policy.priority == FetchPriority.DATA and policy.rewriting != Rewriting.ROUTINE

    def _is_appended(self, name: str) -> bool:
        return (policy := self._policy(name)) is not None and policy.appended

    def judge(self) -> None:
        copy = self._copy
        self._forget_repeated()
        if self._is_overwritten() or self._is_replaced():
            if not all(changes.last_attempt_has(copy, name) for name in (*self._displaced, *self._vanished)):
                self._keep()
            self._forget_old_files()
        elif self._is_undecided():
            for name in self._displaced:
                changes.release(copy, name)
            return
        elif self._is_hidden():
            self._keep()
        changes.end_change(copy)

    def _keep(self) -> None:
        logger.info("%s: kept an attempt; replaced %s, vanished %s", self._source.id, self._displaced, self._vanished)
        changes.keep_attempt(self._copy)

    def _forget_old_files(self) -> None:
        """With those whose new version has not come yet, which would pass for the new attempt's."""
        for name, cached in list(self._now.files.items()):
            entry = self._now.entries.get(name)
            is_old = entry and not (cached.appended or cached.is_of(entry)) and cached == self._before.files.get(name)
            if entry is None or (is_old and changes.last_attempt_has(self._copy, name)):
                self._copy.forget(name)

    def _forget_repeated(self) -> None:
        """A job may delete a save once a later one repeats all of it. That is no purge."""
        saves = [name for name in self._vanished if self._is(name, Rewriting.CUMULATIVE)]
        if not saves:
            return
        later = self._view([name for name in self._now.entries if self._is(name, Rewriting.CUMULATIVE)])
        for name in saves:
            old = self._view([name])
            if _points_kept(old, later) if _has_points(old) else self._has_same_params(old, name):
                self._copy.forget(name)
                self._vanished.remove(name)

    def _has_same_params(self, old: list[Run], name: str) -> bool:
        """Whether a save of settings alone is repeated by the files of its name that are still there."""
        same = [other for other in self._now.entries if other.rpartition("/")[2] == name.rpartition("/")[2]]
        return any(run.params for run in old) and _params_kept(old, self._view(same))

    def _is_overwritten(self) -> bool:
        """Whether a file now holds something else in place of what it did."""
        if not self._displaced:
            return False
        if not all(map(self._is_data, self._displaced)):  # a map or a log
            return True
        # By themselves too, since purged files of the old attempt could hide the difference.
        old = [self._view(names, old=True) for names in (self._telling(self._before), self._displaced)]
        new = [self._view(names) for names in (self._telling(self._now), self._displaced)]
        moves_on = all(self._is(name, Rewriting.CUMULATIVE) for name in self._displaced)
        return not (all(map(_points_kept, old, new)) and (moves_on or all(map(_params_kept, old, new))))

    def _is_replaced(self) -> bool:
        """Whether the files that have vanished were deleted for a rerun, rather than purged."""
        if not self._vanished:
            return False
        if self._before.reader != self._now.reader:
            return True
        if self._before.entries and not any(map(self._survives, self._before.entries)):
            return True
        return bool(self._new) and _begins_again(self._view(self._vanished), self._view(self._new))

    def _survives(self, name: str) -> bool:
        """Whether it is still there, and has at most grown."""
        old, new = self._before.entries[name], self._now.entries.get(name)
        if new is None or new == old:
            return new is not None
        is_growing = name in self._before.files and new.size >= old.size
        return is_growing and (self._is_appended(name) or self._is(name, Rewriting.CUMULATIVE))

    def _is_undecided(self) -> bool:
        """Whether what could show a rerun has yet to come."""
        due = self._source.policies(self._now.entries)
        for name in due.keys() & self._now.files.keys():
            if not self._now.files[name].is_of(self._now.entries[name]) and self._is(name, Rewriting.CUMULATIVE):
                return True
        if any(name in due and name not in self._now.files for name in self._new):
            return True
        return (
            bool(self._vanished) and any(map(self._is_appended, self._new)) and not _has_points(self._view(self._new))
        )

    def _is_hidden(self) -> bool:
        """Whether new files make the reader pass over old ones, as when a job is continued from an earlier point."""
        if all(map(self._is_appended, self._new)):
            return False
        return not _points_kept(self._view(self._telling(self._before), old=True), self._view(self._telling(self._now)))

    def _telling(self, manifest: Manifest) -> list[str]:
        """A file that has only grown cannot make the difference, and could take long to parse."""
        names = manifest.entries.keys() | manifest.files.keys()
        return [name for name in names if name in self._displaced or not self._is_appended(name)]

    def _view(self, names: Iterable[str], old: bool = False) -> list[Run]:
        """The runs that only these files give."""
        manifest, entries = self._before if old else self._now, {}
        for name in names:
            if cached := manifest.files.get(name):
                if not self._is(name, Rewriting.ROUTINE) and name in self._now.files:
                    entries[name] = Entry(cached.size, cached.mtime)
            elif not self._is_data(name) and name in manifest.entries:
                entries[name] = manifest.entries[name]
        checked = self._source.checked_files | (self._source.displaced_checks if old else {})
        moved = self._old_paths if old else {}
        files = RunFiles(self._copy.folder / "files", entries, checked=checked, moved=moved)
        return list(registry.read(self._reader, files).runs)


def _logged(runs: list[Run]) -> dict[tuple[str, str], Series]:
    """Without what is derived from the files' times."""
    return {
        (run.id.part, name): series.all_points or series
        for run in runs
        for name, series in run.series.items()
        if len(series) and run.meaning(name).role != SeriesRole.PACE
    }


def _has_points(runs: list[Run]) -> bool:
    return bool(_logged(runs))


def _points_kept(old: list[Run], new: list[Run]) -> bool:
    later = _logged(new)
    return all(key in later and _is_within(series, later[key]) for key, series in _logged(old).items())


def _is_within(old: Series, new: Series) -> bool:
    count = len(old)
    if count > len(new) or old.values.shape[1:] != new.values.shape[1:]:
        return False
    if np.array_equal(old.step, new.step[:count]) and np.array_equal(old.values, new.values[:count], equal_nan=True):
        return True
    return bool(np.isin(_rows(old), _rows(new)).all())


def _rows(series: Series) -> Array:
    """Each point as one value, which compares by its bytes."""
    table = np.ascontiguousarray(np.column_stack([series.step, series.values]))
    return table.view(f"V{8 * table.shape[1]}").ravel()


def _params_kept(old: list[Run], new: list[Run]) -> bool:
    later = {run.id.part: run.params for run in new}
    return all(
        key in later.get(run.id.part, ()) and repr(later[run.id.part][key]) == repr(value)
        for run in old
        for key, value in run.params.items()
        if key not in run.incidental
    )


def _begins_again(old: list[Run], new: list[Run]) -> bool:
    """A resumed job starts after the first of the old steps, and a rerun does not."""
    later = _logged(new)
    return any(key in later and later[key].step[0] <= series.step[0] for key, series in _logged(old).items())
