"""The state that a host keeps for each folder or file that a reader has claimed."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from expmonitor.model.errors import Problem, ProblemKind, unexpected
from expmonitor.model.files import CheckedFile, Entry, FetchPolicy, FetchPriority, Rewriting, RunFiles
from expmonitor.model.location import RunId, join
from expmonitor.model.system import system_path
from expmonitor.readers.base import Reader
from expmonitor.readers.companions.gpu_logs import may_be_gpu_log
from expmonitor.readers.registry import parts_of, policies_for, reader_named
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.preview_store import PreviewStore
from expmonitor.sync.snapshot import Activity, Feedback, SourceSnapshot


class RunSource:
    """A folder or file that holds runs. Only its host's thread uses it; other threads see its `snapshot`."""

    def __init__(self, id: RunId, reader: type[Reader], file: str | None, copy: CachedRun) -> None:
        self.id, self.reader, self.file, self.copy = id, reader, file, copy
        self.folder = (posixpath.dirname(id.place.path) or ".") if file else id.place.path
        self.files = RunFiles(Path(system_path(self.folder)), {})
        self.activity = Activity()
        self.checked: float | None = None
        self.real = copy.manifest.real
        self.gone = False  # It has left its host, but the cached copy stays.
        self.former: tuple[str, ...] = ()  # its paths before it was renamed
        self.fetch_errors: dict[str, Problem] = {}  # by file: why its newest version is not in the cache
        self.checked_files: dict[str, CheckedFile] = {}
        self.displaced_checks: dict[str, CheckedFile] = {}
        self.wanted: set[str] = set()
        self.viewed: set[str] = set()  # maps that are downloaded in full while they are in view
        self.previews = PreviewStore(copy)
        self.wants_all = False  # Fetch all files, including those that polls leave out.
        self.feedback = Feedback()
        self.refreshes = 0  # How often the user has asked for its files to be verified.
        self._policies: tuple[Mapping[str, Entry] | None, dict[str, FetchPolicy]] = None, {}
        self._policy_error: Problem | None = None
        self._parts: tuple[RunFiles | None, list[str]] = None, []

    @classmethod
    def from_cache(cls, copy: CachedRun, id: RunId) -> RunSource | None:
        """Return the source of a cached run, or None if no installed reader has its format."""
        if (reader := reader_named(copy.manifest.reader)) is None:
            return None
        source = cls(id, reader, copy.manifest.file, copy)
        source.load_from_cache()
        return source

    @property
    def listing(self) -> Mapping[str, Entry]:
        """The source's files on the host, as last seen."""
        return self.files.entries if self.id.place.kind == "local" else self.copy.manifest.entries

    @property
    def lacks_data(self) -> bool:
        """Whether data files were listed, but no file has been downloaded."""
        policies = {} if self.copy.manifest.files or self.gone else self.policies(self.listing)
        return any(policy.priority == FetchPriority.DATA for policy in policies.values())

    def part_paths(self, folder: str) -> list[str]:
        """Return the paths that the parts of this run have if the run is in `folder`."""
        if self._parts[0] is not self.files:
            self._parts = self.files, parts_of(self.reader, self.files.entries, self.file)
        return [join(folder, part) for part in self._parts[1]]

    def load_from_cache(self) -> None:
        """Set the source's state from its cached copy."""
        self.activity = Activity.from_stored(self.copy.manifest.activity)
        self.checked, self.former = self.copy.checked, self.copy.manifest.former
        self.gone = self.copy.manifest.gone and self.id.attempt is None
        self.previews.reload()
        self.publish_copy()

    def publish_copy(self) -> None:
        """Publish the cached files, so that they are read again after the next snapshot."""
        self.files = replace(self.copy.files(), checked=dict(self.checked_files))
        for name in filter(self.holds, self.previews.held):
            self.previews.drop(name)

    def holds(self, name: str) -> bool:
        """Return whether the cache has any version of this file."""
        return name in self.copy.manifest.files and self.copy.size_on_disk(name) is not None

    def observe(self, before: Mapping[str, Entry], entries: Mapping[str, Entry]) -> None:
        """Update the run's activity from the difference between two listings."""
        now = time.time()
        newly_requested = self.wanted - before.keys()
        changed = [name for name, entry in entries.items() if before.get(name) != entry and name not in newly_requested]
        # A GPU log keeps growing while the job hangs.
        newest = max((entries[name].mtime for name in changed if not may_be_gpu_log(name, self.file)), default=None)
        self.activity = self.activity.after(newest, self.checked, now)
        self.checked = now

    def policies(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        """Return the fetch policy of each of these files that the reader needs."""
        if self._policies[0] != entries or self._policy_error:
            try:
                self._policies, self._policy_error = (entries, self._readers_policies(entries)), None
            except Exception as error:  # An error in a reader affects only its own run.
                self._policy_error = self._policy_error or Problem("", ProblemKind.UNEXPECTED, unexpected(error))
                return {}
        overrides = {name: policy for name, policy in self.feedback.policies.items() if name in entries}
        return self._policies[1] | overrides if overrides else self._policies[1]

    def _readers_policies(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        """Return the reader's policies. An older save that is cached stays up to date, since a rerun may revive it."""
        found = policies_for(self.reader, entries, self.file)
        for name in (self.copy.manifest.files.keys() & entries.keys()) - found.keys():
            own = policies_for(self.reader, {name: entries[name]}, self.file).get(name)
            if own and own.rewriting == Rewriting.CUMULATIVE:
                found[name] = own
        return found

    @property
    def _is_on_host(self) -> bool:
        return not self.gone and self.id.attempt is None

    @property
    def has_unverified_files(self) -> bool:
        """Whether a cached file has grown with only samples of its older bytes being compared with the host's."""
        return self._is_on_host and any(cached.unverified for cached in self.copy.manifest.files.values())

    def partial_logs(self) -> set[str]:
        """Return the logs of which only the end is cached, while the host still has the start."""
        return {name for name, cached in self.copy.manifest.files.items() if cached.skipped and self._is_on_host}

    def files_on_demand(self) -> set[str]:
        """Return the files that are fetched only on request."""
        policies = self.policies(self.listing)
        return {name for name, policy in policies.items() if policy.priority == FetchPriority.ON_DEMAND}

    def missing_files(self) -> dict[str, int]:
        """Return the number of bytes that the cache lacks of each file."""
        entries, lacking = self.copy.manifest.entries, {}
        for name, policy in self.policies(entries).items():
            entry, cached = entries[name], self.copy.manifest.files.get(name)
            if policy.is_wal:
                continue
            if cached is None or cached.skipped:
                lacking[name] = entry.size
            elif not cached.is_of(entry):
                lacking[name] = max(0, entry.size - cached.size) if policy.appended else entry.size
        return lacking

    def snapshot(
        self, parts: frozenset[str] | None, is_named: bool = False, is_outside: bool = False
    ) -> SourceSnapshot:
        """Return an immutable description of the source, for other threads."""
        errors = tuple(filter(None, [self._policy_error, *self.fetch_errors.values()]))
        return SourceSnapshot(
            self.id,
            self.reader,
            self.file,
            self.files,
            self.copy.versions_folder,
            self.activity,
            self.checked,
            self.gone,
            errors,
            parts,
            (*self.former, *self.part_paths(self.folder)) if self.id.attempt is None else (),
            self.real,
            is_named,
            is_outside,
            self.previews.held,
            self.refreshes,
        )
