"""The base class of hosts, which are machines or databases that hold runs, and the settings that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from expmonitor.model.files import counted
from expmonitor.model.location import Corrections, Location, RunId, covers, run_id_in
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.readers.base import run_name
from expmonitor.readers.companions.job_logs import id_order, job_id_in
from expmonitor.readers.logs.job_record import JobRecordReader
from expmonitor.remote.ssh.prompts import Ask
from expmonitor.remote.ssh.sftp import SftpConnection
from expmonitor.remote.ssh.shell import Command
from expmonitor.remote.ssh.transports import SshClient
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch.downloader import Downloader
from expmonitor.sync.hosts.scheduler import Scheduler
from expmonitor.sync.snapshot import Feedback, HostSnapshot
from expmonitor.sync.source import RunSource

IsDue = Callable[[RunSource], bool]


@dataclass(frozen=True)
class Settings:
    """The options that apply to every host."""

    cache: Cache = field(default_factory=Cache)
    ssh_config: str | None = None
    all_maps: bool = False
    no_maps: bool = False  # fetch maps only on request, or to update one that is already cached
    only: frozenset[str] | None = None  # the only files to fetch
    scheduler: bool = True  # query the job scheduler, if there is one
    names_logs: bool = True  # a log that is given as a location is listed as a run
    corrections: Corrections = Corrections()
    pattern: str = ""  # the user's pattern for metrics printed in logs
    transport: str | None = None  # the SSH client; by default, the one that EXPMONITOR_TRANSPORT names, or "auto"
    connections: Mapping[str, SftpConnection] = field(default_factory=dict)  # by host, where a login has been made

    @property
    def ssh(self) -> SshClient:
        return SshClient(self.ssh_config, self.transport)


class Attempt(NamedTuple):
    """An earlier attempt of a run, kept in the cache."""

    number: int
    last_written: float | None


class Connection(Protocol):
    """A login to a host. Only `close` may be called from outside the host's thread."""

    prompted: bool  # the last login needed the user

    @property
    def connected(self) -> bool: ...

    def open(self, location: Location, ask: Ask | None) -> None: ...

    def close(self) -> None: ...


class Host(ABC):
    """The locations on one machine, with a source for each run found there.

    One thread owns the host and its sources. Other threads see it only through a `snapshot`.
    """

    connection: Connection | None = None  # None where no login is needed
    downloader: Downloader | None = None  # None if a poll fetches everything itself

    def __init__(self, place: Location, settings: Settings) -> None:
        self.name, self.place, self.settings = place.machine, place, settings
        self.locations: tuple[Location, ...] = ()
        self.sources: dict[RunId, RunSource] = {}
        self.aliases: dict[str, RunId] = {}  # other paths of a source
        self.outside_logs: dict[RunId, RunSource] = {}
        self.indexes: dict[str, RunSource] = {}  # of the projects that the runs are in, by path
        self.scheduler = Scheduler(place, settings.cache, settings.scheduler)
        self.searched = False
        self.is_searching = (
            False  # The last poll has covered only the newest runs of a location, so another must follow.
        )
        self._selections: dict[Location, RunId] = {}  # the locations that name a part or an attempt by #
        self._problems: list[str] = []  # of the last poll
        self.notes: tuple[str, ...] = ()  # what the last search skipped
        self._empty_reasons: dict[Location, str] = {}
        self._cache_problems: list[str] = []
        self._wanted_logs: set[str] = set()  # ids of the jobs whose logs the user asked for
        self._unwatched: list[CachedRun] = []  # cached runs of this host that are under none of the locations

    @abstractmethod
    def poll(self, due: IsDue = lambda source: True, deep: bool = False) -> list[RunSource]:
        """Check the sources that are due, look for new ones, and start their downloads. Return the sources checked."""

    @abstractmethod
    def browse(self, path: str) -> tuple[str, list[str]]:
        """Return a folder's real path and the names of its subfolders."""

    def query_scheduler(self) -> None:
        """Start a scheduler query if one is due, without waiting for it."""
        if not self.is_searching and self.scheduler.is_due() and (command := self._shell_command()):
            names = (name for source in self._sources_and_logs() for name in source.listing)
            self.scheduler.ask(command, sorted(set(map(job_id_in, names)) - {""}, key=id_order, reverse=True))

    def _sources_and_logs(self) -> tuple[RunSource, ...]:
        return (*self.sources.values(), *self.outside_logs.values())

    def _shell_command(self) -> Command | None:
        """Return a command that runs its input with this host's sh, or None if there is no scheduler to query."""
        return None

    def collect_jobs(self) -> None:
        """Collect the scheduler's results so far, and start fetching the logs that they name."""
        self.scheduler.collect()

    def want_job_log(self, job: str) -> None:
        """Follow a job's log even if the job is not among the newest."""
        self._wanted_logs.add(job)
        self.collect_jobs()

    @property
    def is_remote(self) -> bool:
        return self.place.kind != "local"

    @property
    def connected(self) -> bool:
        return self.connection is None or self.connection.connected

    @property
    def busy(self) -> bool:
        """Whether `downloader` has transfers to advance."""
        return self.downloader is not None and self.downloader.busy and self.connected

    def connect(self, ask: Ask | None) -> None:
        """Log in, using `ask` for any prompts."""
        self.scheduler.reset_failures()
        if self.connection:  # the newest location may include a password
            newest = self.locations[-1] if self.locations else self.place
            self.connection.open(replace(newest, path=self.place.path), ask)

    def disconnect(self) -> None:
        """Cancel the scheduler query, suspend the downloads and close the connection."""
        self.scheduler.drop()
        if self.downloader:
            self.downloader.suspend()
        if self.connection:
            self.connection.close()

    def add(self, *locations: Location) -> None:
        """Start monitoring these locations, and load their cached runs."""
        self.locations = tuple({each: each for each in (*self.locations, *locations)}.values())  # with its new password
        if self.is_remote:
            self._load_cached(locations)
            for location in locations:
                if (selection := run_id_in(location)) and not self._has_run_in(location):
                    self._load_cached((selection.place,))
                    if RunId(selection.place) in self.sources:
                        self._select(location, selection)

    def remove(self, location: Location) -> None:
        """Stop monitoring a location, and drop the sources that no other location covers."""
        self.locations = tuple(each for each in self.locations if each != location)
        self._selections.pop(location, None)
        places = [*self.locations, *(selection.place for selection in self._selections.values())]
        self.sources = {
            run: source for run, source in self.sources.items() if any(covers(each, run.place.path) for each in places)
        }

    def _select(self, location: Location, selection: RunId) -> None:
        self._selections[location] = selection
        run = self.aliases.get(selection.place.path, RunId(selection.place))
        if selection.attempt is not None and run in self.sources and self._selected_source(selection) is None:
            self.open_attempt(run, selection.attempt)
            kept = counted(len(self.attempts(run)), "earlier attempt")
            self._empty_reasons[location] = f"No such attempt: the cache has {kept} of that run."

    def _selected_source(self, selection: RunId) -> RunId | None:
        run = self.aliases.get(selection.place.path, RunId(selection.place))
        run = replace(run, attempt=selection.attempt)
        return run if run in self.sources else None

    def _has_run_in(self, location: Location) -> bool:
        if RunId(location) in self.sources or location.path in self.aliases:
            return True
        if location in self._selections and self._selected_source(self._selections[location]):
            return True
        paths = (run.place.path for run, source in self.sources.items() if source.reader is not JobRecordReader)
        return any(covers(location, path) for path in (*paths, *self.aliases))

    def sources_in(self, locations: Collection[Location]) -> dict[RunId, frozenset[str] | None]:
        """Return the sources in these locations, each with its selected parts, or None for all of them."""
        named = {self.aliases.get(location.path, RunId(location)) for location in locations}
        shown: dict[RunId, frozenset[str] | None] = {
            run: None for run in self.sources if run in named or any(covers(each, run.place.path) for each in locations)
        }
        for selection in filter(None, map(self._selections.get, locations)):
            if run := self._selected_source(selection):
                parts = shown.get(run, frozenset())
                shown[run] = parts | {selection.part} if parts is not None and selection.part else None
        return shown

    def reload_cache(self) -> None:
        """Pick up what another process has fetched into the cache or deleted from it."""
        if self.is_remote:
            for source in list(self.sources.values()):
                changed = source.copy.reload()
                if not source.copy.manifest.files and (source.gone or source.id.attempt is not None):
                    del self.sources[source.id]
                elif changed or len(source.copy.attempts()) != source.files.attempts:
                    source.load_from_cache()
            self.add(*self.locations)

    def _load_cached(self, locations: tuple[Location, ...]) -> None:
        self._cache_problems, self._unwatched = [], []
        named, by_real = set(locations), {source.real: run for run, source in self.sources.items()}
        for copy in self.settings.cache.copies(self._cache_problems, self.place):
            if RunId(copy.location) in self.sources:
                continue
            if not (copy.location in named or any(covers(each, copy.location.path) for each in locations)):
                self._unwatched.append(copy)
                continue
            if not (source := RunSource.from_cache(copy, RunId(copy.location))):
                continue
            if source.real and source.real in by_real:
                self.aliases[copy.location.path] = by_real[source.real]
            else:
                by_real[source.real] = source.id
                self.sources[source.id] = source
        self._hide_cached_parts()

    def _hide_cached_parts(self) -> None:
        """Hide cached sources that are part of another run. They have a copy if they were once opened alone."""
        wholes = [source for source in self.sources.values() if source.id.attempt is None]
        for whole in wholes:
            for path in (path for folder in (whole.folder, *whole.former) for path in whole.part_paths(folder)):
                part = self.sources.get(RunId(self.place.at(path)))
                if part and whole.copy.manifest.files and not self._is_claimed(part.id):
                    del self.sources[part.id]
                    self.aliases[path] = whole.id

    def _is_claimed(self, run: RunId) -> bool:
        """Return whether the last search found this run."""
        return False

    def attempts(self, run: RunId) -> list[Attempt]:
        """Return the earlier attempts of a run that the cache has kept."""
        copies = self.sources[run].copy.attempts() if run in self.sources else {}
        return [
            Attempt(number, max((file.mtime for file in copy.manifest.files.values()), default=None))
            for number, copy in copies.items()
        ]

    def open_attempt(self, run: RunId, number: int) -> None:
        """Add an earlier attempt of a run as a source of its own."""
        copy = self.sources[run].copy.attempts().get(number)
        if copy and (source := RunSource.from_cache(copy, replace(run, attempt=number))):
            self.sources[source.id] = source

    def missing_files(self, run: RunId) -> dict[str, int]:
        """Return the number of bytes that the cache lacks of each file of a remote run."""
        source = self.source(run)
        return source.missing_files() if source and self.is_remote else {}

    def source(self, run: RunId) -> RunSource | None:
        """Return the source of a run or of an outside log, if there is one."""
        return self.sources.get(run) or self.outside_logs.get(run)

    def take_feedback(self, feedback: Mapping[RunId, Feedback]) -> None:
        """Record what loading the runs has shown, and start the downloads and comparisons that follow from it."""
        for run, new in feedback.items():
            if (source := self.source(run)) is None:
                continue
            old, source.feedback = source.feedback, new
            if self.downloader and run.attempt is None and not source.gone:
                if has_just_ended := new.has_ended and not old.has_ended and source.has_unverified_files:
                    self.downloader.verify(source)
                needs_files = has_just_ended or new.policies != old.policies or new.whole_logs & source.partial_logs()
                if needs_files and (self.searched or self.is_searching) and self.connected:
                    self.downloader.request(source, source.listing, is_new=False)

    def verify(self) -> None:
        """Make the next poll check every file in full: against its checksum, the host, and what was parsed."""
        for source in self._sources_and_logs():
            source.refreshes += 1
            source.copy.recheck()
            if self.downloader:
                self.downloader.verify(source)

    def placeholder(self, location: Location) -> Run:
        """Return a waiting run that explains why a location has no runs."""
        reason = "No run found there yet. Check the path, or name a file outright."
        if self.is_searching:
            reason = "It is being searched."
        elif not self.searched:
            reason = "The cache holds no copy of it yet. Sync it while the host can be reached."
        reason = self._empty_reasons.get(location) or reason
        path = (run_id_in(location) or RunId(location)).place.path
        for copy in (*self._unwatched, *(source.copy for source in self.sources.values())):
            if path in copy.manifest.former:
                reason = f"It was renamed, and is now {copy.location}."
        return Run(RunId(location), run_name(RunId(location), False), "", State.WAITING, reason)

    def placeholders(self) -> tuple[Run, ...]:
        """Return a placeholder for each location that has no runs."""
        return tuple(self.placeholder(location) for location in self.locations if not self._has_run_in(location))

    @property
    def problems(self) -> tuple[str, ...]:
        return (*self._cache_problems, *self._problems)

    def snapshot(self) -> HostSnapshot:
        """Return an immutable copy of the host's state, for other threads."""
        shown = self.sources_in(self.locations) if self._selections else dict.fromkeys(self.sources)
        sources = [index.snapshot(None, is_outside=True) for index in self.indexes.values()]  # to be read first
        sources += [self.sources[run].snapshot(shown[run], self._is_named(run)) for run in sorted(shown, key=str)]
        sources += [log.snapshot(None, is_outside=True) for run, log in self.outside_logs.items() if run not in shown]
        return HostSnapshot(
            self.name,
            self.locations,
            tuple(sources),
            self.placeholders(),
            self.problems,
            self.downloader.progress() if self.downloader and self.busy else None,
            self.notes,
            self.scheduler.job_cache,
            self.scheduler.wanted,
            self.scheduler.note,
            self.downloader.shares_fetched() if self.downloader and self.busy else {},
        )

    def _is_named(self, run: RunId) -> bool:
        if not (self.settings.names_logs and self.sources[run].reader.only_logs):
            return False
        # A bare "*" matches everything, so it does not count as naming a log; "*.out" does.
        depth = run.place.path.count("/")
        exact = (each for each in self.locations if each.path.count("/") == depth and not each.path.endswith("*"))
        return any(each.path != "." and covers(each, run.place.path) for each in exact)
