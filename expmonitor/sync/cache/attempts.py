"""Decides whether a change to a cached run is a rerun, whose earlier files must be kept as an attempt.

The decision depends on contents, so it works for any format: the run's reader reads the files as they were and as they
are. If the old files showed something that the new ones do not, they are kept as an attempt. Files that have left the
host stay in the current run as purged files, unless the run has started again without them.

Some jobs rewrite a summary or a parameter file at every epoch. That is not a rerun as long as their curves continue.
"""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from expmonitor.model.data import Array, Series
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority, Rewriting, RunFiles
from expmonitor.model.meaning import SeriesRole
from expmonitor.model.run import Run
from expmonitor.model.system import when_closed
from expmonitor.readers import registry
from expmonitor.sync.cache import changes
from expmonitor.sync.cache.layout import duplicate
from expmonitor.sync.cache.manifest import Manifest
from expmonitor.sync.source import RunSource

logger = logging.getLogger(__name__)


def resolve_change(source: RunSource) -> None:
    """Finish the pending change to a source's cached copy, unless more files must arrive before it can be judged."""
    with source.copy.editing():
        source.copy.begin_change()  # A killed process may have displaced a file without saving the manifest.
        if source.copy.manifest.before:
            _Change(source).resolve()
        else:
            changes.end_change(source.copy)


class _Change:
    """The difference between a manifest and its `before`. It is used only while the run's lock is held."""

    def __init__(self, source: RunSource) -> None:
        self._source, self._copy, self._now = source, source.copy, source.copy.manifest
        assert self._now.before
        self._before = self._now.before
        self._reader = source.reader(source.id, source.file)  # All reads share it, so each file is parsed once.
        self._policies: dict[str, FetchPolicy | None] = {}
        for name in self._now.purged():
            if self._copy.size_on_disk(name) is None:
                self._copy.forget(name)
        self._old_paths = changes.displaced_files(self._copy)
        self._displaced = [name for name in self._old_paths if not self._has_rewriting(name, Rewriting.ROUTINE)]
        self._vanished = self._now.purged()
        self._new = [
            name
            for name, entry in self._now.entries.items()
            if name not in self._before.files and entry != self._before.entries.get(name) and self._is_data(name)
        ]

    def _policy(self, name: str) -> FetchPolicy | None:
        """Return the policy of a file on its own, since a reader may ignore it when newer files are listed."""
        if name not in self._policies:
            policies = registry.policies_for(self._source.reader, {name: Entry(0, 0)}, self._source.file)
            self._policies[name] = policies.get(name)
        return self._policies[name]

    def _has_rewriting(self, name: str, rewriting: Rewriting) -> bool:
        return (policy := self._policy(name)) is not None and policy.rewriting == rewriting

    def _is_data(self, name: str) -> bool:
        policy = self._policy(name)
        return policy is not None and policy.priority == FetchPriority.DATA and policy.rewriting != Rewriting.ROUTINE

    def _is_appended(self, name: str) -> bool:
        return (policy := self._policy(name)) is not None and policy.appended

    def resolve(self) -> None:
        """Keep the old files as an attempt, discard them, or leave the change pending."""
        copy = self._copy
        self._forget_repeated()
        is_overwritten = self._is_overwritten()
        changed = self._changed_params() if is_overwritten else set()  # None if more than a summary is lost
        if changed is not None and not self._is_replaced() and self._job_continues(changed):
            for name in self._displaced if is_overwritten else ():
                changes.keep_overwritten(copy, name, self._old_paths[name], self._before.files[name].mtime)
            is_overwritten = False
        if is_overwritten or self._is_replaced():
            is_tentative = not (self._vanished or self._new or self._grown_files()) and bool(self._appended_files())
            tentative = (*self._now.tentative, tuple(sorted(changed))) if changed and is_tentative else ()
            for name in self._displaced if self._now.tentative else ():
                changes.complete_last_attempt(copy, name)
            self._now.tentative = ()
            if not all(changes.last_attempt_has(copy, name) for name in (*self._not_continued(), *self._vanished)):
                self._keep_attempt()
                self._now.tentative = tentative
            self._forget_old_files()
        elif self._is_undecided():
            for name in self._displaced:
                changes.release(copy, name)
            return
        elif self._is_hidden():
            self._keep_attempt()
        changes.end_change(copy)

    def _not_continued(self) -> list[str]:
        """Return the displaced files. Beside a replaced map or log, a save that only gained points is left out."""
        if all(map(self._is_data, self._displaced)):
            return self._displaced
        saves = [name for name in self._displaced if self._has_rewriting(name, Rewriting.CUMULATIVE)]
        old = self._read(saves, old=True) if saves else []
        is_continued = _logged_series(old) and _points_kept(old, self._read(saves))
        return [name for name in self._displaced if not (is_continued and name in saves)]

    def _keep_attempt(self) -> None:
        logger.info("%s: kept an attempt; replaced %s, vanished %s", self._source.id, self._displaced, self._vanished)
        changes.keep_attempt(self._copy)
        self._now.tentative = ()

    def _changed_params(self) -> set[str] | None:
        """Return the parameters that the overwritten files have changed, or None if they held a curve, map or log."""
        if not all(map(self._is_data, self._displaced)):
            return None
        old, new = self._read_displaced()
        if any(len(series) > 1 for series in _logged_series(old).values()) or _restarts(old, new, strictly=True):
            return None
        return _lost_params(old, new) | _lost_params(*self._read_non_appended())

    def _appended_files(self) -> list[str]:
        """Return the files that the job appends its points to, and that this change has not replaced."""
        kept = (name for name in self._before.files if name in self._now.files and name not in self._displaced)
        return [name for name in kept if self._is_data(name) and self._is_appended(name)]

    def _grown_files(self) -> list[str]:
        return [name for name in self._appended_files() if self._now.files[name].size > self._before.files[name].size]

    def _job_continues(self, changed: set[str]) -> bool:
        """Return whether the job is the same as before, although it has changed these parameters or its summary.

        Parameters that change before any curve does could be a rerun's, so they give a tentative attempt. That is
        withdrawn here once the curves go on.
        """
        now, suspected = self._now, {key for keys in self._now.tentative for key in keys}
        is_known = changed <= set(now.varying)
        has_longer_log = any(map(self._has_longer_log, now.files))
        if is_known and not (now.tentative and self._grown_files()):
            if changed or self._appended_files() or has_longer_log:
                return True
            return not _restarts(*self._read_displaced())
        if self._grown_files() and self._has_restarted():
            now.tentative = ()
            return False
        # If the curves never grow, a second change of the same parameters with new output shows that it is routine.
        if not (self._grown_files() or (has_longer_log and changed <= suspected)):
            return False
        for _ in self._copy.attempt_numbers()[: len(now.tentative)]:
            changes.withdraw_attempt(self._copy)
        now.varying, now.tentative = tuple(sorted({*now.varying, *suspected, *changed})), ()
        return True

    def _has_longer_log(self, name: str) -> bool:
        before = self._before.files.get(name)
        return before is not None and before.appended and self._now.entries.get(name, before).size > before.size

    def _has_restarted(self) -> bool:
        """Return whether the new rows of the smallest log that has grown start again from an earlier step."""
        name = min(self._grown_files(), key=lambda name: self._now.files[name].size)
        if not (abandoned := _abandoned_points(self._read([name]))):
            return False
        shorter = self._copy.temporary_path()
        try:
            duplicate(self._copy.path(name), shorter, may_grow=True)
            os.truncate(shorter, self._before.files[name].local_size)
            return abandoned > _abandoned_points(self._read([name], old=True, moved={name: shorter}))
        finally:
            when_closed(shorter.unlink, missing_ok=True)

    def _forget_old_files(self) -> None:
        """Drop the old attempt's files, including those that still await their new version."""
        for name, cached in list(self._now.files.items()):
            entry = self._now.entries.get(name)
            may_continue = entry and (cached.is_of(entry) or (cached.appended and entry.size >= cached.size))
            is_old = not may_continue and cached == self._before.files.get(name)
            if entry is None or (is_old and changes.last_attempt_has(self._copy, name)):
                self._copy.forget(name)

    def _forget_repeated(self) -> None:
        """Drop deleted saves that a later save repeats in full, since they are not lost data."""
        saves = [name for name in self._vanished if self._has_rewriting(name, Rewriting.CUMULATIVE)]
        if not saves:
            return
        later = self._read([name for name in self._now.entries if self._has_rewriting(name, Rewriting.CUMULATIVE)])
        for name in saves:
            old = self._read([name])
            if _points_kept(old, later) if _logged_series(old) else self._has_same_params(old, name):
                self._copy.forget(name)
                self._vanished.remove(name)

    def _has_same_params(self, old: list[Run], name: str) -> bool:
        """Return whether the remaining files with the same base name repeat a save that holds only parameters."""
        same = [other for other in self._now.entries if other.rpartition("/")[2] == name.rpartition("/")[2]]
        return any(run.params for run in old) and not _lost_params(old, self._read(same))

    def _is_overwritten(self) -> bool:
        """Return whether a displaced file held something that its replacement lacks."""
        if not self._displaced:
            return False
        if not all(map(self._is_data, self._displaced)):  # a map or a log
            return True
        # The displaced files are also compared alone, since purged files of the old attempt could hide the difference.
        old = [self._read(names, old=True) for names in (self._non_appended(self._before), self._displaced)]
        new = [self._read(names) for names in (self._non_appended(self._now), self._displaced)]
        is_cumulative = all(self._has_rewriting(name, Rewriting.CUMULATIVE) for name in self._displaced)
        return not (all(map(_points_kept, old, new)) and (is_cumulative or not any(map(_lost_params, old, new))))

    def _is_replaced(self) -> bool:
        """Return whether the files that have vanished were deleted for a rerun, rather than purged."""
        if not self._vanished:
            return False
        if self._before.reader != self._now.reader:
            return True
        if self._before.entries and not any(map(self._survives, self._before.entries)):
            return True
        return bool(self._new) and _restarts(self._read(self._vanished), self._read(self._new))

    def _survives(self, name: str) -> bool:
        """Return whether a file is still on the host, and is unchanged or has only grown."""
        old, new = self._before.entries[name], self._now.entries.get(name)
        if new is None or new == old:
            return new is not None
        is_growing = name in self._before.files and new.size >= old.size
        return is_growing and (self._is_appended(name) or self._has_rewriting(name, Rewriting.CUMULATIVE))

    def _is_undecided(self) -> bool:
        """Return whether files that could reveal a rerun have yet to arrive."""
        due = self._source.policies(self._now.entries)
        saves = due.keys() & self._now.files.keys()
        outdated = (name for name in saves if not self._now.files[name].is_of(self._now.entries[name]))
        if any(self._has_rewriting(name, Rewriting.CUMULATIVE) for name in outdated):
            return True
        if any(name in due and name not in self._now.files for name in self._new):
            return True
        may_be_rerun = bool(self._vanished) and any(map(self._is_appended, self._new))
        return may_be_rerun and not _logged_series(self._read(self._new))

    def _is_hidden(self) -> bool:
        """Return whether new files make the reader ignore old ones, as when a job resumes from an earlier point."""
        return not all(map(self._is_appended, self._new)) and not _points_kept(*self._read_non_appended())

    def _non_appended(self, manifest: Manifest) -> list[str]:
        """Return the files worth comparing. One that has only grown cannot show a rerun, and may be slow to parse."""
        names = manifest.entries.keys() | manifest.files.keys()
        return [name for name in names if name in self._displaced or not self._is_appended(name)]

    def _read_non_appended(self) -> tuple[list[Run], list[Run]]:
        return self._read(self._non_appended(self._before), old=True), self._read(self._non_appended(self._now))

    def _read_displaced(self) -> tuple[list[Run], list[Run]]:
        return self._read(self._displaced, old=True), self._read(self._displaced)

    def _read(self, names: Iterable[str], old: bool = False, moved: Mapping[str, Path] | None = None) -> list[Run]:
        """Return the runs that these files alone give, as they are now or, with `old`, before the change."""
        manifest, entries = self._before if old else self._now, {}
        for name in names:
            if cached := manifest.files.get(name):
                if not self._has_rewriting(name, Rewriting.ROUTINE) and name in self._now.files:
                    entries[name] = Entry(cached.size, cached.mtime)
            elif not self._is_data(name) and name in manifest.entries:
                entries[name] = manifest.entries[name]
        checked = self._source.checked_files | (self._source.displaced_checks if old else {})
        moved = {**self._copy.aliased_paths(entries), **(moved or (self._old_paths if old else {}))}
        files = RunFiles(self._copy.folder / "files", entries, checked=checked, moved=moved)
        return list(registry.read(self._reader, files).runs)


def _logged_series(runs: list[Run]) -> dict[tuple[str, str], Series]:
    """Return the series by part and name, without those that are derived from the files' times."""
    return {
        (run.id.part, name): series.all_points or series
        for run in runs
        for name, series in run.series.items()
        if len(series) and run.meaning(name).role != SeriesRole.PACE
    }


def _abandoned_points(runs: list[Run]) -> int:
    return sum(len(series.all_points or series) - len(series) for run in runs for series in run.series.values())


def _points_kept(old: list[Run], new: list[Run]) -> bool:
    later = _logged_series(new)
    return all(key in later and _has_all_points(series, later[key]) for key, series in _logged_series(old).items())


def _has_all_points(old: Series, new: Series) -> bool:
    count = len(old)
    if count > len(new) or old.values.shape[1:] != new.values.shape[1:]:
        return False
    if np.array_equal(old.step, new.step[:count]) and np.array_equal(old.values, new.values[:count], equal_nan=True):
        return True
    return bool(np.isin(_rows(old), _rows(new)).all())


def _rows(series: Series) -> Array:
    """Return each point as a single value that compares by its bytes."""
    table = np.ascontiguousarray(np.column_stack([series.step, series.values]))
    return table.view(f"V{8 * table.shape[1]}").ravel()


def _lost_params(old: list[Run], new: list[Run]) -> set[str]:
    """Return the names of the old runs' settings that the new runs lack, or have with another value."""
    later = {run.id.part: run.params for run in new}
    return {
        key
        for run in old
        for key, value in run.params.items()
        if key not in run.incidental
        and (key not in later.get(run.id.part, ()) or repr(later[run.id.part][key]) != repr(value))
    }


def _restarts(old: list[Run], new: list[Run], strictly: bool = False) -> bool:
    """Return whether a new curve starts at or before an old one's first step, as a rerun does and a resume does not.

    With `strictly`, it must start before that step.
    """
    later, precedes = _logged_series(new), np.less if strictly else np.less_equal
    return any(key in later and precedes(later[key].step[0], each.step[0]) for key, each in _logged_series(old).items())
