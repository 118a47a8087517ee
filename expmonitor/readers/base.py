"""The interface of a reader, and the shared file handling that keeps a damaged file from affecting the others."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from expmonitor.model.data import Volume
from expmonitor.model.errors import PARSE_ERRORS, IncompleteFile, Problem, ProblemKind, problem_with
from expmonitor.model.files import Entry, FetchPolicy, Folder, RunFiles
from expmonitor.model.location import RunId, without_logger_folders
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Log, Verdict
from expmonitor.readers.decoders.mrc import load_volume, read_section
from expmonitor.readers.decoders.tail import P, Tail

_GENERIC = re.compile(
    r"(?i)(partition|job|run[_-]?|seed[_-]?|fold[_-]?|checkpoint-)?\d*"
    r"|logs?|training|history|metrics|results?|progress|tensorboard|tb|model|map|stat|diag|params|trainer_state"
)

T = TypeVar("T")


def run_name(run: RunId, is_file: bool) -> str:
    """Return a run's default name: the last part of its path that no logger has named, after its parent if generic."""
    parent, name = posixpath.split(without_logger_folders(run.place.path))
    if name == "summary.csv" and posixpath.basename(parent):  # every run of timm has a table of this name
        parent, name = posixpath.split(parent)
    elif is_file:
        name = re.sub(r"(?<=.)\.(log|csv|tsv|jsonl?|txt)$", "", name)
    above = posixpath.basename(without_logger_folders(parent))
    if above and _GENERIC.fullmatch(name):
        name = f"{above}/{name}"
    if run.attempt is not None:
        return f"{name} attempt-{run.attempt}"
    return name or "/"


def ancestors(folder: Folder) -> Iterator[tuple[Folder, str]]:
    """Yield each folder above this one, nearest first, with the name of its subfolder that leads here."""
    while folder.parent:
        yield folder.parent, posixpath.basename(folder.path)
        folder = folder.parent


@dataclass(frozen=True)
class JobLog:
    """The facts that one log file gives about its job."""

    log: Log
    job: str  # the id in its report or its name, if any
    written: float
    ending: Verdict | None
    mentions: tuple[str, ...]  # paths
    reported: Job | None = None  # what the scheduler wrote into the log about the job


class Index(NamedTuple):
    """The file in which a project lists its runs."""

    path: str
    lock: str  # the file is being rewritten while this path exists
    reader: type[Reader]


class Member(NamedTuple):
    """A run's entry in a project index. Paths are relative to the index's folder."""

    alias: str
    inputs: tuple[str, ...]
    verdict: Verdict | None
    tags: tuple[str, ...] = ()


EVERY_RUN = "*"  # the key of the `Member` that applies to runs that an index does not list


@dataclass(frozen=True)
class ReadResult:
    """The runs, problems and other findings of one read."""

    runs: tuple[Run, ...]
    problems: tuple[Problem, ...] = ()  # these apply to all of the runs
    policies: Mapping[str, FetchPolicy] = field(default_factory=dict)  # overrides of `fetch_policies`
    retry_soon: bool = False  # read again even if no file changes
    log_ending: Verdict | None = None
    versions: Mapping[str, object] = field(default_factory=dict)  # of the files that the runs were read from
    documents: Mapping[str, Any] = field(default_factory=dict)  # the writer's own objects, by file, for scripts
    job_logs: tuple[JobLog, ...] = ()
    members: Mapping[str, Member] = field(default_factory=dict)  # the runs that an index lists, by path


@dataclass
class _Parse:
    """The cached result of applying one parse function to one file."""

    tried: object = None  # the version that `problem` is about
    good: object = None  # the version that `result` came from
    result: Any = None
    problem: Problem | None = None


class Reading:
    """One read in progress, which gives access to the files and collects problems and other findings."""

    def __init__(self, files: RunFiles, states: dict[tuple[str, object], Any]) -> None:
        self.files = files
        self.entries = files.entries  # the reader's own files, without those of its companions
        self.problems: list[Problem] = []
        self.policies: dict[str, FetchPolicy] = {}
        self.documents: dict[str, Any] = {}
        self.params: dict[str, Any] = {}  # from companions
        self.members: Mapping[str, Member] = {}
        self.retry_soon = False
        self._states = states  # kept between reads: a `_Parse` by (file, function), a `Tail` by (file, kind)

    def report(self, problem: Problem) -> None:
        """Record a problem once, and ask for an early retry if a file was unreadable."""
        if problem not in self.problems:
            self.problems.append(problem)
        if problem.kind == ProblemKind.UNREADABLE:
            self.retry_soon = True

    def version(self, name: str) -> tuple[int, int, int] | None:
        """Return a file's (size, mtime, inode), or None if it is not on this disk or cannot be accessed."""
        try:
            return self.files.version(name)
        except OSError as error:
            self.report(problem_with(name, error))
            return None

    def parsed(self, name: str, parse: Callable[[Path], T], quiet: bool = False) -> T | None:
        """Return `parse(path)`, cached until the file changes. A damaged or unreadable file gives its last good result.

        With `quiet`, a half-written file is not reported as a problem.
        """
        version = self.version(name)
        last: _Parse = self._states.setdefault((name, parse), _Parse())
        if version is None:
            if all(problem.file != name for problem in self.problems):  # the file is gone, so drop its result
                del self._states[name, parse]
                return None
            return last.result
        if version != last.tried:
            try:
                last.result = self._parse(name, parse, version)
                last.good, last.problem = version, None
            except PARSE_ERRORS as error:
                last.problem = problem_with(name, error)
            may_be_temporary = last.problem is not None and last.problem.kind == ProblemKind.UNREADABLE
            last.tried = None if may_be_temporary else version
        if last.problem and not (quiet and last.problem.kind == ProblemKind.BEING_WRITTEN):
            self.report(last.problem)
        return last.result

    def _parse(self, name: str, parse: Callable[[Path], T], version: tuple[int, int, int]) -> T:
        checked = self.files.checked.get(name)
        if checked and checked.check == parse and checked.version == version:
            return checked.result
        result = parse(self.files.path(name))
        # Replacing a file by renaming is safe, but rewriting it in place may have corrupted this read.
        now = self.files.version(name)
        if now and now != version and now[2] == version[2]:
            raise IncompleteFile("it changed while it was being read")
        return result

    def follow(self, name: str, new_parser: Callable[[], P], kind: object = None) -> P:
        """Feed an appended file's new bytes to its parser, which is kept between reads, and return the parser.

        A file that may be parsed in several ways has one parser for each `kind`.
        """
        if (name, kind) not in self._states:
            self._states[name, kind] = Tail(name, new_parser)
        tail: Tail[P] = self._states[name, kind]
        tail.update(self.files, self.params)
        for problem in tail.problems():
            self.report(problem)
        self.retry_soon |= tail.retry_soon
        return tail.parser

    def forget(self, name: str, kind: object = None) -> None:
        """Discard the parser of a followed file, so that `follow` starts again from the first byte."""
        self._states.pop((name, kind), None)

    def volume(self, file: str, name: str, step: float | None, voxel_size: float | None = None, **more: Any) -> Volume:
        """Return a lazily loaded volume for one of the run's MRC files."""
        load = partial(load_volume, self.files.path(file), voxel_size)
        section = partial(read_section, self.files.path(file))
        return Volume(name, file, self.version(file), load, step, voxel_size, section=section, **more)

    def logs(self, names: Iterable[str]) -> tuple[Log, ...]:
        """Return a `Log` for each of the named files that is on this disk."""
        versions = ((name, self.version(name)) for name in names)
        return tuple(
            Log(name, self.files.path(name), version[0], self.files.skipped.get(name, 0))
            for name, version in versions
            if version
        )

    def good_versions(self) -> dict[str, object]:
        """Return each file's version; for a damaged file, the last version that could be parsed."""
        parsed = {name: parse.good for (name, _), parse in self._states.items() if isinstance(parse, _Parse)}
        versions = {name: self.version(name) for name in self.files.entries if name not in parsed} | parsed
        return {name: version for name, version in versions.items() if version}


class Companion:
    """A stateless handler for files, such as job logs, that accompany runs of several formats."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        """Return the files that accompany the run in `folder`, or the run that is its `file`."""
        raise NotImplementedError

    def policy(self, name: str) -> FetchPolicy | None:
        """Return how to fetch a file, or None if this companion does not handle it."""
        raise NotImplementedError

    def read(self, reading: Reading, names: list[str]) -> None:
        """Add what the named files contain to `reading`, before the reader sees it."""


class Reader:
    """The reader of one format.

    The class methods see only listings, and run on a host's thread. An instance follows one claim (the files of one
    run), may cache what it has parsed, and belongs to the parsing thread.
    """

    format: ClassVar[str]
    owns_folder: ClassVar[bool] = True  # unclaimed files in a claimed folder are not runs either
    only_logs: ClassVar[bool] = False  # its files are a job's logs, which may well belong to another run
    is_index: ClassVar[bool] = False  # it sets `Reading.members` instead of returning runs
    companions: ClassVar[tuple[Companion, ...]] = ()  # in addition to those that every run has

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        """Return whether the first bytes of this file are needed to recognise a run."""
        return False

    @classmethod
    def owns_subfolder(cls, folder: Folder, subfolder: str) -> bool:
        """Return whether the format keeps bulk data in this subfolder, so that the search can skip it."""
        return False

    @classmethod
    def is_inside_a_run(cls, folder: Folder) -> bool:
        """Return whether the folder is part of a run above it, so that nothing in it is a separate run."""
        return False

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        """Return the relative paths of the run's files if the folder is a run of this format, else None."""
        return None

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        """Return the run's files if this file is a run by itself. `named` means that the user named the file."""
        return None

    @classmethod
    def parts(cls, names: Collection[str]) -> list[str]:
        """Return the subfolders and files of a run that would open as runs if they were named on their own."""
        return []

    @classmethod
    def index_of(cls, path: str) -> Index | None:
        """Return the project index that would list the run at this resolved path."""
        return None

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        """Return how to fetch each claimed file. Files that are left out are never fetched."""
        raise NotImplementedError

    def __init__(self, id: RunId, file: str | None) -> None:
        self.id, self.file = id, file
        self._states: dict[tuple[str, object], Any] = {}

    def read_runs(self, reading: Reading) -> list[Run]:
        """Return the current state of the run, or of all runs in an archive or database."""
        raise NotImplementedError

    def restore_from(self, runs: Sequence[Run]) -> None:
        """Receive the cached runs before the first read, to keep history that the files no longer contain."""

    def begin(self, files: RunFiles) -> Reading:
        """Start a read, and drop the parsers of followed files that are no longer listed."""
        for key, state in list(self._states.items()):
            if isinstance(state, Tail) and key[0] not in files.entries:
                del self._states[key]
        return Reading(files, self._states)

    def run(self, **fields: Any) -> Run:
        """Return a `Run` with this reader's id, name and format, unless `fields` override them."""
        own: dict[str, Any] = {"id": self.id, "name": run_name(self.id, bool(self.file)), "format": self.format}
        return Run(**own | fields)

    def part(self, key: str, **fields: Any) -> Run:
        """Return one of several runs that share a file or database."""
        return self.run(id=replace(self.id, part=key), name=key, **fields)
