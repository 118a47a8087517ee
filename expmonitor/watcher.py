"""Keeps locations fresh in the background: a thread for each host's I/O, and one that parses."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from expmonitor.errors import unexpected
from expmonitor.location import Location, RunId
from expmonitor.model.previews import PreviewRequest
from expmonitor.model.states import Job
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.sources.cache import Cache
from expmonitor.sources.queue import Progress
from expmonitor.sources.ssh import Ask
from expmonitor.tracking.host import Attempt, Settings
from expmonitor.tracking.host_thread import HostReport, HostThread, Link, Schedule
from expmonitor.tracking.loader import HostLoader
from expmonitor.tracking.notices import Notice, Notices
from expmonitor.tracking.saved_reads import SavedReads
from expmonitor.tracking.session import by_machine, host_for
from expmonitor.tracking.snapshot import RunStatus

__all__ = ["INTERVAL", "Attempt", "HostStatus", "Link", "RunStatus", "Watcher"]


INTERVAL = 5.0
# While many runs load, those that are ready are shown now and then. The longer the list, the more that costs.
_PUBLISH_SECONDS = 0.3
_PUBLISH_SECONDS_A_RUN = 0.001


@dataclass(frozen=True)
class HostStatus:
    """A host's link and its troubles."""

    name: str
    link: Link
    messages: tuple[str, ...]
    progress: Progress | None
    locations: tuple[Location, ...]
    stuck: bool  # it will not try again by itself
    caught_up: bool  # from here on, a change gives a notice
    notes: tuple[str, ...] = ()  # what a search passed over, and why
    jobs: tuple[Job, ...] = ()  # the scheduler's, and those that only a log tells of
    jobs_as_of: float | None = None  # when the scheduler last answered
    scheduler_note: str = ""  # why it cannot be asked just now


class Watcher:
    """Used by one thread, such as the window's; no method waits, but sends a command to a host's thread.

    `runs` and `hosts` are frozen and replaced whole. `changed` and `notify` are called on the parser's thread.
    """

    def __init__(
        self,
        settings: Settings,
        ask: Ask,
        changed: Callable[[], None] = lambda: None,
        notify: Callable[[Notice], None] = lambda notice: None,
        interval: float = INTERVAL,
        offline: bool = False,
        keep_versions: bool = True,  # of overwritten maps
        quick_start: bool = False,  # save what is parsed, and take up what was saved
    ) -> None:
        self.settings, self._ask = settings, ask
        self._schedule = Schedule(interval, offline)
        self._threads: dict[str, HostThread] = {}
        self.saved = SavedReads(settings.cache) if quick_start else None
        self._parser = _ParserThread(changed, notify, settings.cache if keep_versions else None, self.saved)
        self._parser.pattern = Pattern(settings.pattern) if settings.pattern else None
        self._parser.start()

    @property
    def runs(self) -> tuple[RunStatus, ...]:
        return self._parser.runs

    @property
    def hosts(self) -> tuple[HostStatus, ...]:
        return self._parser.hosts

    @property
    def interval(self) -> float:
        return self._schedule.interval

    @property
    def offline(self) -> bool:
        return self._schedule.offline

    def _thread_for(self, location: Location) -> HostThread:
        if location.machine not in self._threads:
            host = host_for(location, replace(self.settings, paced=True))
            thread = self._threads[location.machine] = HostThread(host, self._schedule, self._ask, self._parser.wake)
            self._parser.follow(thread)
            thread.start()
        return self._threads[location.machine]

    def add(self, locations: Iterable[Location]) -> None:
        for group in by_machine(locations).values():
            self._thread_for(group[0]).add(group)

    def remove(self, location: Location) -> None:
        self._thread_for(location).remove(location)

    def browse(self, location: Location) -> Future[tuple[str, list[str]]]:
        """A folder's real path and its subfolders."""
        return self._thread_for(location).browse(location.path)

    def refresh(self, host: str | None = None) -> None:
        for name, thread in self._threads.items():
            if host in (None, name):
                thread.refresh()

    def configure(self, interval: float, offline: bool) -> None:
        self._schedule = Schedule(interval, offline)
        for thread in self._threads.values():
            thread.reschedule(self._schedule)

    def want(self, source: RunId, file: str | None) -> None:
        """Fetches a file that travels only on demand, or with None all of the run's files."""
        self._thread_for(source.place).want(source, file)

    def want_preview(self, source: RunId, file: str, request: PreviewRequest) -> None:
        """Reads parts of a map by byte range, which arrive as its volume's `preview`; or else fetches it whole.

        It replaces the last request for any version of the same volume, such as another iteration.
        """
        volumes = (volume for each in self.runs if each.source == source for volume in each.run.volumes)
        place = next((volume.name for volume in volumes if volume.file == file), file)
        self._thread_for(source.place).want_preview(source, place, file, request)

    def missing_files(self, source: RunId) -> Future[dict[str, int]]:
        """The bytes of each file that the cache lacks."""
        return self._thread_for(source.place).call(lambda host: host.missing_files(source))

    def files_on_demand(self, source: RunId) -> Future[set[str]]:
        """Those of a run's files that no poll fetches."""
        return self._thread_for(source.place).call(
            lambda host: found.files_on_demand() if (found := host.source(source)) else set()
        )

    def attempts(self, source: RunId) -> Future[list[Attempt]]:
        return self._thread_for(source.place).call(lambda host: host.attempts(source))

    def open_attempt(self, source: RunId, number: int) -> Future[None]:
        """Lists the run as it was before a restart overwrote it."""
        return self._thread_for(source.place).call(lambda host: host.open_attempt(source, number))

    def use_scheduler(self, wanted: bool) -> None:
        """When off, no scheduler command runs on any host."""
        self.settings = replace(self.settings, scheduler=wanted)
        for thread in self._threads.values():
            thread.use_scheduler(wanted)

    def use_pattern(self, pattern: str) -> None:
        """Reads printed metrics by this expression, or with "" by the usual forms. It raises if it is no pattern."""
        self._parser.pattern = Pattern(pattern) if pattern else None
        self.settings = replace(self.settings, pattern=pattern)
        self._parser.wake()

    def tie_job(self, host: str, job: str, run: str | None) -> None:
        """Ties a job to the run at this location by hand. "" ties it to none, and None leaves it to the evidence."""
        self._threads[host].call(lambda each: each.scheduler.tie(job, run))

    def want_job_log(self, host: str, job: str) -> None:
        """Fetches the end of a job's log, and follows it."""
        self._threads[host].call(lambda each: each.want_job_log(job))

    def reload_cache(self) -> None:
        """After copies were deleted."""
        for thread in self._threads.values():
            thread.call(lambda host: host.reload_cache())
        if self.saved:
            self.saved.tidy()

    def cancel_transfers(self) -> None:
        for thread in self._threads.values():
            thread.cancel_transfers()

    def stop(self) -> None:
        """Ends every ssh process at once. The threads follow by themselves."""
        self._parser.stop()
        if self.saved:
            self.saved.stop()
        for thread in self._threads.values():
            thread.stop()

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        savers = [self.saved.thread] if self.saved else []
        for thread in (self._parser, *savers, *self._threads.values()):
            thread.join(max(0.0, deadline - time.monotonic()))


@dataclass
class _Followed:
    """The parser's side of one host."""

    thread: HostThread
    loader: HostLoader
    report: HostReport | None = None
    caught_up: bool = False


class _ParserThread(threading.Thread):
    """Owns every loader, and so every reader. `follow`, `wake`, `stop` and `pattern` are for other threads."""

    def __init__(
        self,
        changed: Callable[[], None],
        notify: Callable[[Notice], None],
        versions_cache: Cache | None,
        saved: SavedReads | None,
    ) -> None:
        super().__init__(name="expmonitor parser", daemon=True)
        self.runs: tuple[RunStatus, ...] = ()
        self.hosts: tuple[HostStatus, ...] = ()
        self._changed, self._notify, self._versions_cache = changed, notify, versions_cache
        self._saved = saved
        self.pattern: Pattern | None = None
        self._notices = Notices()
        self._followed: tuple[_Followed, ...] = ()
        self._errors: dict[str, str] = {}  # by host, from the last pass
        self._stopped = False
        self._woken, self._telling = threading.Event(), threading.Lock()

    def follow(self, thread: HostThread) -> None:
        self._followed = (*self._followed, _Followed(thread, HostLoader(self._versions_cache, self._saved)))

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        with self._telling:
            self._stopped = True
        self.wake()

    def run(self) -> None:
        while self._woken.wait() and not self._stopped:
            self._woken.clear()
            for followed in self._followed:
                report = followed.report = followed.thread.report
                self._errors.pop(report.host.name, None)
                try:
                    self._load(followed, report)
                except Exception as error:  # loaders contain their runs' faults; this thread must outlive any other
                    self._errors[report.host.name] = f"{report.host.name}: {unexpected(error)}"
            self._publish()

    def _load(self, followed: _Followed, report: HostReport) -> None:
        followed.loader.pattern = self.pattern
        published = time.monotonic()
        for loaded in followed.loader.load(report.host):
            if self._stopped:
                return
            # Where runs are only recalled, the whole list is so soon there that a part of it is not worth showing.
            count = len(report.host.sources if loaded.is_recalled else self.runs)
            if loaded.is_new and time.monotonic() - published > _PUBLISH_SECONDS + _PUBLISH_SECONDS_A_RUN * count:
                self._publish()
                published = time.monotonic()
        if report.settled:  # until the first fetch is over, a change is only us catching up
            for notice in self._notices.about(followed.loader.listed_runs()):
                self._tell(partial(self._notify, notice))
        if feedback := followed.loader.take_feedback():
            followed.thread.call(lambda host: host.take_feedback(feedback))
            if any(each.whole_logs for each in feedback.values()):
                followed.thread.call(lambda host: host.fetch_whole_logs())
        followed.caught_up = report.settled

    def _publish(self) -> None:
        runs, hosts = [], []
        for followed in self._followed:
            report = followed.report
            if report is None or not report.host.locations:
                continue
            host = report.host
            runs += followed.loader.statuses()
            if report.link != Link.CONNECTING:
                runs += [RunStatus(run, host.name) for run in host.placeholders]
            messages = tuple(filter(None, [report.message, self._errors.get(host.name), *host.problems]))
            hosts.append(
                HostStatus(
                    host.name,
                    report.link,
                    messages,
                    host.progress,
                    host.locations,
                    report.stuck,
                    followed.caught_up,
                    host.notes,
                    followed.loader.jobs,
                    host.book.as_of if host.with_scheduler else None,
                    host.scheduler_note,
                )
            )
        self.runs, self.hosts = tuple(runs), tuple(hosts)
        self._tell(self._changed)

    def _tell(self, callback: Callable[[], None]) -> None:
        """Never after `stop`, when the listener may be gone."""
        with self._telling:
            if self._stopped:
                return
            try:
                callback()
            except Exception as error:  # a listener's fault must not end the parsing for all
                unexpected(error)
