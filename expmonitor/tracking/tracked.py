"""One claimed folder or file, from its listing to its frozen runs.

A host's thread calls `observe` and `publish`; the parsing thread calls `read`. They share only whole values.
"""

from __future__ import annotations

import posixpath
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from expmonitor.files import Entry, FetchPolicy, RunFiles
from expmonitor.location import Location
from expmonitor.model import Log, Run, State
from expmonitor.readers import READERS, Reader
from expmonitor.readers.base import LOG
from expmonitor.sources.cache import CachedRun, disk_problem
from expmonitor.tracking.claims import is_slurm_log
from expmonitor.tracking.run_state import Activity, by_age, log_ending
from expmonitor.tracking.versions import with_versions

_GENERIC = re.compile(
    r"(?i)(partition|job|version_|run[_-]?|seed[_-]?|fold[_-]?|checkpoint-)?\d*"
    r"|logs?|training|history|metrics|results?|progress|tensorboard|tb|model|map|stat|diag|params|trainer_state"
)
_AFTERWARDS = 60  # seconds in which a dying job may still write


def name_of(path: str, is_file: bool) -> str:
    """The last part of the path, with the one before it where that alone says nothing."""
    parent, name = posixpath.split(path)
    stem = re.sub(r"(?<=.)\.(log|csv|tsv|jsonl?|txt)$", "", name) if is_file else name
    above = posixpath.basename(parent)
    return f"{above}/{stem}" if above and _GENERIC.fullmatch(stem) else stem or "/"


def reader_named(name: str) -> type[Reader] | None:
    return next((reader for reader in READERS if reader.format == name), None)


class Tracked:
    def __init__(
        self, location: Location, reader: type[Reader], file: str | None, copy: CachedRun, suffix: str = ""
    ) -> None:
        self.location, self.file, self.copy = location, file, copy
        self.key = str(location) + suffix
        self.folder = (posixpath.dirname(location.path) or ".") if file else location.path
        self.reader = reader(self.key, name_of(location.path, bool(file)) + suffix.replace("#", " "), file)
        self.files = RunFiles(Path(self.folder), {})
        self.activity = Activity()
        self.checked: float | None = None
        self.real = copy.manifest.real
        self.gone = False  # from its host; the copy stays
        self.troubles: dict[str, str] = {}  # by file: why its newest version is not in the cache
        self.wanted: set[str] = set()
        self.whole = False  # fetch everything, not only what a poll does
        self.runs: tuple[Run, ...] = ()
        self._as_read: list[Run] = []
        self._endings: list[tuple[State, str] | None] = []
        self._published = self._parsed = 0
        self._needs: tuple[object, dict[str, FetchPolicy]] = None, {}

    @property
    def is_local(self) -> bool:
        return self.location.kind == "local"

    def load(self) -> None:
        """Takes up what the cache holds."""
        saved = self.copy.manifest.activity
        self.activity = Activity(saved.get("changed"), saved.get("witnessed", False), tuple(saved.get("gaps", ())))
        self.checked = self.copy.checked
        self.publish(self.copy.files())

    def publish(self, files: RunFiles) -> None:
        self.files = files
        self._published += 1

    def needs(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        if self._needs[0] != (state := (entries, self._parsed)):
            logs = dict.fromkeys(filter(is_slurm_log, entries), LOG)
            self._needs = state, logs | self.reader.needs({n: e for n, e in entries.items() if n not in logs})
        return self._needs[1]

    def missing(self) -> dict[str, int]:
        """The bytes of each file that the cache lacks."""
        if self.is_local:
            return {}
        entries, held = self.copy.manifest.entries, self.copy.manifest.held
        lacking = {}
        for name, need in self.needs(entries).items():
            entry, copy = entries[name], held.get(name)
            if copy is None or copy.skipped or copy[:2] != entry[:2]:
                extends = copy and need.appended and not copy.skipped
                lacking[name] = max(0, entry.size - copy.size) if copy and extends else entry.size
        return lacking

    def observe(self, before: Mapping[str, Entry], entries: Mapping[str, Entry]) -> None:
        now = time.time()
        newest = max((entry.mtime for name, entry in entries.items() if before.get(name) != entry), default=None)
        self.activity = self.activity.after(newest, self.checked, now)
        self.checked = now

    def read(self, keep_versions: bool = False) -> bool:
        """Parses what has changed and judges the state. True if `runs` is new."""
        published, files = self._published, self.files
        fresh = published != self._parsed or self.reader.impatient
        if fresh:
            self._as_read = self._parse(files)
            self._parsed = published
        runs = [self._judged(run, ending) for run, ending in zip(self._as_read, self._endings, strict=True)]
        # The age in a quiet run's evidence is not worth a new run at every poll.
        summary = [(run.state, run.problems) for run in runs]
        if not fresh and summary == [(run.state, run.problems) for run in self.runs]:
            return False
        self.runs = tuple(self._with_versions(run, files, keep_versions) for run in runs)
        return True

    def _parse(self, files: RunFiles) -> list[Run]:
        reader = self.reader
        reader.problems, reader.impatient = [], False
        own = {name: entry for name, entry in files.entries.items() if not is_slurm_log(name)}
        try:
            runs = reader.read(replace(files, entries=own))
        except Exception as error:  # one run's surprise must not take the others down
            reader.problems.append(f"It cannot be read as {reader.format} ({error!r}). Check its files.")
            runs = [replace(run, problems=(), logs=()) for run in self._as_read] or [reader.run()]
        names = sorted(
            (name for name, need in self.needs(files.entries).items() if need.log),
            key=lambda name: (is_slurm_log(name), name.endswith((".err", ".txt")), len(name), name),
        )
        logs = tuple(
            Log(name, files.path(name), version[0], files.skipped.get(name, 0))
            for name in names
            if (version := files.version(name))
        )
        ending = self._ending(files, logs) if any(not run.state.ended for run in runs) else None
        self._endings = [ending] * len(runs)
        return [replace(run, logs=logs, problems=(*run.problems, *reader.problems)) for run in runs]

    def _ending(self, files: RunFiles, logs: tuple[Log, ...]) -> tuple[State, str] | None:
        """Only the newest job's log counts, and only if nothing was written well after it."""
        newest = max((entry.mtime for entry in files.entries.values()), default=0)
        jobs = [log for log in logs if is_slurm_log(log.name)]
        for log in [*jobs[-1:], *(log for log in logs if log not in jobs)]:
            if files.entries[log.name].mtime >= newest - _AFTERWARDS and (
                ending := self.reader.parsed(files, log.name, log_ending, quiet=True)
            ):
                return ending[0], f"{log.name}: {ending[1]}"
        return None

    def _judged(self, run: Run, ending: tuple[State, str] | None) -> Run:
        state, evidence = run.state, run.evidence
        if state == State.RUNNING:
            state, evidence = ending or by_age(run, self.activity, self.checked or time.time())
            if self.gone and not state.ended:
                state, evidence = State.QUIET, "Its files are no longer there; this is what was last seen."
        return replace(run, state=state, evidence=evidence, problems=(*run.problems, *list(self.troubles.values())))

    def _with_versions(self, run: Run, files: RunFiles, keep: bool) -> Run:
        if not any(volume.overwritten for volume in run.volumes):
            return run
        try:
            if keep:
                self.copy.cache.create()
            return replace(run, volumes=with_versions(run, files, self.copy.folder / "versions", keep))
        except OSError as error:
            return replace(run, problems=(*run.problems, str(disk_problem(error, self.copy.cache.root))))
