"""The update cycle of one host: connect, poll, download, load, and retry after a failure."""

import logging
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple, TypeVar

from expmonitor.model.errors import MonitorError, ProblemKind, unexpected
from expmonitor.model.files import counted
from expmonitor.model.location import Location, RunId
from expmonitor.model.previews import PreviewRequest
from expmonitor.model.states import Job, State
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.remote.failures import LinkError, Remedy
from expmonitor.remote.ssh.prompts import Ask
from expmonitor.runs.host_loader import HostLoader, Loaded
from expmonitor.runs.run_loader import RunStatus
from expmonitor.sync.fetch.image_reads import ImageRead
from expmonitor.sync.fetch.part_file import RESUMABLE
from expmonitor.sync.fetch.queue import Progress
from expmonitor.sync.hosts.host import Host
from expmonitor.sync.snapshot import HostSnapshot
from expmonitor.sync.source import RunSource

T = TypeVar("T")
logger = logging.getLogger(__name__)

INTERVAL = 5.0  # seconds between two polls of a running job
DEEP_SEARCH_SECONDS = 900.0  # between searches that also list unchanged folders and data sets
FIRST_RETRY, LAST_RETRY = 2.0, 300.0  # The wait before a new login doubles from the first to the last.
_MOST_RESUMES = 9  # logins in a row that continue an interrupted download
_INCOMPLETE_FILE_PAUSES = (0.2, 0.5)  # seconds before each further try at a file that was being written
_INTERVAL_FACTORS = {State.RUNNING: 1, State.WAITING: 1, State.QUIET: 4}
_ENDED_FACTOR = 12  # An ended run rarely changes, so it is polled this many times less often.
_PREVIEW_SECONDS = 0.005  # A poll runs this long between two rounds of preview reads.
_NEWEST_SECONDS = 1.0  # A first search pauses this long, while its newest runs are downloaded and drawn.
# The time between two reports during a download. Each is loaded and shown, which costs more the more runs there are.
_REPORT_SECONDS = 0.1
_REPORT_SECONDS_PER_RUN = 0.001


class Link(StrEnum):
    """The state of the connection to a host."""

    CONNECTING = "connecting"
    LIVE = "live"
    OFFLINE = "offline"
    NEEDS_LOGIN = "needs login"
    ERROR = "error"


class Schedule(NamedTuple):
    """How often to poll, and whether the network may be used."""

    interval: float = INTERVAL
    offline: bool = False


@dataclass(frozen=True)
class HostStatus:
    """The state of a host's connection, with its problems and its jobs."""

    name: str
    link: Link = Link.OFFLINE
    messages: tuple[str, ...] = ()  # failures of the connection, the search and the cache
    progress: Progress | None = None
    locations: tuple[Location, ...] = ()
    stuck: bool = False  # The connection is not retried until the user acts.
    searched: bool = False  # Its locations have been searched at least once.
    caught_up: bool = False  # The first update is over, so any further change is news.
    notes: tuple[str, ...] = ()  # what the search skipped, and why
    jobs: tuple[Job, ...] = ()
    jobs_as_of: float | None = None  # when the scheduler last answered
    is_searching: bool = False  # Only the newest runs of a location are listed so far.
    scheduler_note: str = ""  # why the scheduler cannot be queried just now


class _Report(NamedTuple):
    """What the thread that owns a host passes to the thread that loads its runs."""

    snapshot: HostSnapshot
    status: HostStatus
    sources_of: Mapping[Location, Mapping[RunId, frozenset[str] | None]] = {}

    def awaits_logs(self) -> bool:
        """Return whether the first update has yet to find or download logs, any of which may tell how a run ended."""
        logs = (each.id for each in self.snapshot.sources if each.reader.only_logs)
        is_first = self.status.link == Link.LIVE and not self.status.caught_up
        return is_first and (self.status.is_searching or not self.snapshot.loading.keys().isdisjoint(logs))


@dataclass
class _Retries:
    """The retry policy: how long to wait after each kind of failure."""

    backoff: float = field(default_factory=lambda: FIRST_RETRY)
    resumes: int = 0
    incomplete_files: int = 0

    def after_lost_link(self, has_gained_ground: bool) -> float:
        """Return the seconds until the next login. An interrupted download that makes progress continues at once."""
        if has_gained_ground and self.resumes < _MOST_RESUMES:
            self.resumes += 1
            return 0.0
        wait, self.backoff, self.resumes = self.backoff, min(2 * self.backoff, LAST_RETRY), 0
        return wait

    def after_downloads(self, has_incomplete_files: bool) -> float | None:
        """Return the seconds until an extra poll for files that were being written, or None if there is to be none."""
        self.resumes = 0
        self.incomplete_files = self.incomplete_files + 1 if has_incomplete_files else 0
        return dict(enumerate(_INCOMPLETE_FILE_PAUSES, 1)).get(self.incomplete_files)


class HostDriver:
    """Keeps one host's runs up to date, either on request with `update` or in the background after `start`.

    Both run the same `_step`. In the background, only the driver's thread touches `host`; other threads use `call`.
    """

    def __init__(self, host: Host, loader: HostLoader, ask: Ask, schedule: Schedule) -> None:
        self.host, self.loader, self.ask, self.schedule = host, loader, ask, schedule
        self.pattern: Pattern | None = None  # for printed metrics
        self.resolves_locations = False  # `runs_at` needs this, which costs time for each location.
        self.thread: threading.Thread | None = None
        self._report = self._loaded = _Report(HostSnapshot(host.name), HostStatus(host.name))
        self._on_report: Callable[[], None] | None = None  # It is set while the driver runs in the background.
        self._commands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._preview_requests: deque[Callable[[], None]] = deque()  # These are served even during a poll.
        self._loading = threading.RLock()
        self._link = Link.OFFLINE
        self._failure: LinkError | None = None
        self._retries = _Retries()
        self._may_ask = True  # The user has just asked for this host, so a login may prompt.
        self._is_stuck = self._is_settled = self._is_downloading = False
        self._poll_at: float | None = None
        self._is_poll_urgent = False  # The next poll is part of the current update.
        self._polled_at: dict[RunId, float] = {}
        self._searched_at = time.monotonic()
        self._reported_at = self._previewed_at = 0.0
        self._reported_previews = 0
        if host.downloader:
            host.downloader.between_requests = self._serve_previews
        host.scheduler.answered = lambda: self._commands.put(host.collect_jobs)

    def update(self, on_progress: Callable[[Progress], None]) -> MonitorError | None:
        """Poll all runs now, and return once their files are downloaded and loaded. Return the failure, if any."""
        self._polled_at.clear()
        self._retries, self._failure = _Retries(), None
        self._may_ask, self._poll_at, self._is_poll_urgent = True, 0.0, True
        self._work_until_idle(on_progress)
        if self._link == Link.LIVE:
            self.host.scheduler.wait()
            self._commands.put(self.host.collect_jobs)
        return self.finish(on_progress)

    def finish(self, on_progress: Callable[[Progress], None]) -> MonitorError | None:
        """Complete the downloads that are under way, and load the runs. Return the failure, if any."""
        while True:  # Only a run's contents tell which of its further files are needed.
            self._work_until_idle(on_progress)
            self.load_now()
            if not self._has_work:
                return self._failure

    def _work_until_idle(self, on_progress: Callable[[Progress], None]) -> None:
        downloader = self.host.downloader
        while self._has_work:
            self._step()
            if downloader and (progress := downloader.progress()):
                on_progress(progress)
                if extended := downloader.take_extended():  # A long log is parsed while the rest of it arrives.
                    self.load_now(extended)

    def read_disk(self) -> None:
        """Load what is on this computer, with no connection and no query to a scheduler."""
        if not self.host.is_remote:
            self.host.poll()
        self.load_now()

    def start(self, on_report: Callable[[], None]) -> None:
        """Poll on a background thread until `close`. That thread calls `on_report` when there is something to load."""
        self.join()
        self._on_report = on_report
        if self.host.downloader:
            self.host.downloader.paced = True
        if self._link == Link.OFFLINE:
            self._link = Link.CONNECTING
        self._may_ask, self._poll_at = True, 0.0
        self.thread = threading.Thread(target=self._run, name=f"expmonitor {self.host.name}", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        while self._on_report:
            self._step()
        self.host.disconnect()

    def close(self) -> None:
        """End the connection at once, and with it whatever the background thread is waiting for."""
        self.loader.release_inputs()
        if not self._on_report:
            self.join()
            self.host.disconnect()
            return
        self._on_report = None
        self._commands.put(lambda: None)
        self.host.scheduler.stop()
        if self.host.connection:
            self.host.connection.close()

    def join(self) -> None:
        """Wait for the background thread of a driver that has been closed."""
        if self.thread and not self._on_report:
            self.thread.join()
            self.thread = None
            if self.host.downloader:
                self.host.downloader.paced = False

    def call(self, action: Callable[[], T]) -> Future[T]:
        """Run `action` on the thread that owns the host. Unless that is a background thread, it runs at once."""
        future: Future[T] = Future()

        def command() -> None:
            try:
                future.set_result(action())
            except Exception as error:
                future.set_exception(error)
                if isinstance(error, LinkError) or not isinstance(error, MonitorError):
                    raise

        if self._on_report:
            self._commands.put(command)
        else:
            self.join()
            command()
        return future

    @property
    def _is_busy(self) -> bool:
        return self._link == Link.LIVE and self.host.downloader is not None and self.host.downloader.busy

    @property
    def _has_work(self) -> bool:
        return self._is_busy or self._is_poll_urgent or not self._commands.empty()

    def _step(self) -> None:
        """Run one command, one poll or one round of downloads. With nothing to do, wait for the next of them."""
        wait = None if self._poll_at is None else max(0.0, self._poll_at - time.monotonic())
        try:
            command = self._commands.get(timeout=0 if self._is_busy else wait)
        except queue.Empty:
            command = self._poll_or_download
        try:
            command()
        except MonitorError as error:
            self._handle_failure(error if isinstance(error, LinkError) else LinkError(str(error)))
        except Exception as error:  # It is shown with the host, which is then tried again.
            self._handle_failure(LinkError(f"{self.host.name}: {unexpected(error)}"))
        if self._is_downloading and not self._is_busy:
            self._end_downloads()
        self._send_report()

    def _poll_or_download(self) -> None:
        if self._poll_at is not None and time.monotonic() >= self._poll_at:
            self._poll_at, self._is_poll_urgent = None, False
            self._poll()
        elif self.host.downloader and self._is_busy:
            self.host.downloader.step()

    def _poll(self) -> None:
        host = self.host
        if host.is_remote and self.schedule.offline:
            host.disconnect()
            self._link, self._failure, self._is_settled = Link.OFFLINE, None, True
            return
        if not host.locations:  # It was only browsed, so nothing would show a failure.
            return
        self._connect()
        began = time.monotonic()
        if deep := began - self._searched_at > DEEP_SEARCH_SECONDS:
            self._searched_at = began
        seen = host.poll(self._is_due, deep)
        if not self.schedule.offline:
            host.query_scheduler()
        self._polled_at |= {source.id: began for source in seen}
        took = time.monotonic() - began
        logger.debug("%s: polled %s in %.3f s", host.name, counted(len(seen), "run"), took)
        self._retries.backoff, self._reported_at, self._is_downloading = FIRST_RETRY, 0.0, True
        # A slow file system is left alone for as long as the poll took.
        self._poll_at = time.monotonic() + (_NEWEST_SECONDS if host.is_searching else max(self.schedule.interval, took))
        self._is_poll_urgent = host.is_searching

    def _is_due(self, source: RunSource) -> bool:
        factor = min((_INTERVAL_FACTORS.get(state, _ENDED_FACTOR) for state in source.feedback.states), default=1)
        # A job writes its last files after the one that says that it has ended.
        has_just_changed = time.time() - (source.activity.changed or 0) < 30
        if has_just_changed or source.fetch_errors or source.feedback.has_problems:
            factor = 1
        return time.monotonic() - self._polled_at.get(source.id, -math.inf) >= self.schedule.interval * factor

    @property
    def _login_prompts(self) -> bool:
        return self.host.connection is not None and self.host.connection.prompted

    def _connect(self) -> None:
        host = self.host
        if host.is_remote and self.schedule.offline:
            raise MonitorError(f"{host.name}: expmonitor is offline. Turn Live on to reach it.")
        may_ask, self._may_ask = self._may_ask, False
        if not host.connected:
            if self._login_prompts and not may_ask:
                raise LinkError(f"{host.name}: the connection was lost. Log in to go on.", Remedy.LOGIN)
            self._link, self._failure = Link.CONNECTING, None if may_ask else self._failure
            self._send_report()
            logger.info("%s: connecting", host.name)
            host.connect(self.ask if may_ask else None)
            self._polled_at.clear()
        self._link, self._failure, self._is_stuck = Link.LIVE, None, False

    def _end_downloads(self) -> None:
        """Poll again shortly if a file was caught while it was being written."""
        self._is_downloading = False
        incomplete = [
            run
            for run, source in self.host.sources.items()
            if any(error.kind == ProblemKind.BEING_WRITTEN for error in source.fetch_errors.values())
        ]
        if (pause := self._retries.after_downloads(bool(incomplete))) is not None:
            for run in incomplete:
                self._polled_at.pop(run, None)
            self._poll_at, self._is_poll_urgent = min(self._poll_at or math.inf, time.monotonic() + pause), True

    def _handle_failure(self, error: LinkError) -> None:
        host, was_downloading = self.host, self._is_downloading
        if self._on_report or not self.thread:  # Closing a connection on purpose also ends up here.
            logger.warning("%s", error)
        if host.connection:
            host.connection.close()
        # Sites lock an account after repeated failures, so a login that prompts is never repeated unasked.
        needs_user = error.remedy == Remedy.LOGIN or (error.remedy == Remedy.RETRY and self._login_prompts)
        self._link, self._failure = Link.NEEDS_LOGIN if needs_user else Link.ERROR, error
        self._is_stuck = needs_user or error.remedy != Remedy.RETRY
        self._poll_at, self._is_poll_urgent, self._is_downloading = None, False, False
        if not self._is_stuck:
            has_gained_ground = was_downloading and bool(
                host.downloader and host.downloader.resumable_bytes >= RESUMABLE
            )
            wait = self._retries.after_lost_link(has_gained_ground)
            self._poll_at, self._is_poll_urgent = time.monotonic() + wait, not wait
        self._is_settled |= not self._is_poll_urgent

    def _make_report(self) -> None:
        host, snapshot = self.host, self.host.snapshot()
        self._is_settled |= not self._is_busy and host.searched and not host.scheduler.is_awaited
        messages = (str(self._failure), *snapshot.problems) if self._failure else snapshot.problems
        if host.is_remote and self.schedule.offline and (count := sum(s.lacks_data for s in host.sources.values())):
            messages += (f"{host.name}: the cache lacks the data of {counted(count, 'run')}. Sync again when online.",)
        status = HostStatus(
            host.name,
            self._link,
            messages,
            snapshot.progress,
            snapshot.locations,
            self._is_stuck,
            host.searched,
            self._is_settled,
            snapshot.notes,
            jobs_as_of=snapshot.job_cache.as_of if snapshot.with_scheduler else None,
            is_searching=host.is_searching,
            scheduler_note=snapshot.scheduler_note,
        )
        sources_of = {each: self._sources_of(each) for each in host.locations if self.resolves_locations}
        self._report, self._reported_at = _Report(snapshot, status, sources_of), time.monotonic()

    def _sources_of(self, location: Location) -> Mapping[RunId, frozenset[str] | None]:
        own = self.host.aliases.get(location.path, RunId(location))
        return {own: None} if own in self.host.sources else self.host.sources_in([location])

    def _send_report(self) -> None:
        if not (on_report := self._on_report):
            return
        pause = max(_REPORT_SECONDS, _REPORT_SECONDS_PER_RUN * len(self.host.sources))
        if self._has_new_previews() or not self._is_busy or time.monotonic() - self._reported_at > pause:
            self._make_report()
            on_report()

    def load(self, only: Collection[RunId] | None = None) -> Iterator[Loaded]:
        """Load the runs of the last report, source by source, and tell the host what they need. Any thread may call."""
        with self._loading:
            report = self._report
            self.loader.pattern = self.pattern
            # The runs that are published meanwhile are not yet all that the report has.
            self._loaded = report._replace(status=replace(report.status, caught_up=self._loaded.status.caught_up))
            yield from self.loader.load(report.snapshot, only)
            self._loaded = report
            if only is None and (feedback := self.loader.take_feedback()):
                self._commands.put(partial(self.host.take_feedback, feedback))

    def load_now(self, only: Collection[RunId] | None = None) -> None:
        """Load the host's runs as they are at this moment. Only the thread that owns the host may call this."""
        self._make_report()
        deque(self.load(only), maxlen=0)

    def statuses(self) -> tuple[HostStatus, list[RunStatus]]:
        """Return the host and its runs as of the last load, with a waiting run for each location that has none."""
        with self._loading:
            report, runs = self._loaded, self.loader.statuses()
            if (awaits_logs := report.awaits_logs()) or report.snapshot.loading:
                runs = [each.while_loading(report.snapshot.loading, awaits_logs) for each in runs]
            if report.status.link != Link.CONNECTING:
                runs += [RunStatus(run, self.host.name) for run in report.snapshot.placeholders]
            return replace(report.status, jobs=self.loader.jobs), runs

    def runs_at(self, location: Location) -> list[RunStatus]:
        """Return the runs that one of the host's locations names, as of the last load."""
        with self._loading:
            loaders = self.loader.loaders
            found = [
                status
                for source, parts in self._loaded.sources_of.get(location, {}).items()
                for status in (loaders[source].statuses(self.host.name) if source in loaders else ())
                if parts is None or status.run.id.part in parts
            ]
            if len(found) == 1 and (alerts := self.loader.health.alerts.get(found[0].run.location)):
                found = [replace(found[0], run=found[0].run.with_status(alerts=alerts))]
            elif len(found) > 1:  # They may be parts of one run.
                own = {status.run.location for status in found}
                found = [
                    each for each in self.loader.statuses() if own.intersection(p.location for p in each.run.parts)
                ]
            waiting = (run for run in self._loaded.snapshot.placeholders if run.id.place == location)
            return found or [RunStatus(run, self.host.name) for run in waiting]

    # The methods below change what is polled. They belong on the thread that owns the host, so go through `call`.

    def poll_soon(self) -> None:
        """Schedule a poll now, unless the connection has failed or needs a login."""
        if self._link not in (Link.NEEDS_LOGIN, Link.ERROR):
            self._poll_at = 0.0

    def add(self, locations: Collection[Location]) -> None:
        """Watch further locations, logging in if necessary."""
        self.host.add(*locations)
        self._may_ask, self._poll_at = True, 0.0

    def remove(self, location: Location) -> None:
        """Stop watching a location, and disconnect if it was the last."""
        self.host.remove(location)
        if not self.host.locations:
            self.host.disconnect()

    def browse(self, path: str) -> tuple[str, list[str]]:
        """Return a folder's real path and its subfolders, logging in if necessary."""
        self._may_ask = True
        self._connect()
        self._poll_at = self._poll_at or 0.0
        return self.host.browse(path)

    def refresh(self, verify: bool = True) -> None:
        """Search everywhere and query the scheduler now, logging in if necessary. Optionally verify all files."""
        self.host.scheduler.request_query()
        self._may_ask, self._poll_at, self._searched_at = True, 0.0, -math.inf
        if verify:
            self.host.verify()
        if self.host.downloader:
            self.host.downloader.clear_backoff()

    def force(self) -> None:
        """Make the next poll download every cached file again."""
        self.refresh()
        if self.host.downloader:
            self.host.downloader.force(self.host.sources.values())

    def reschedule(self, schedule: Schedule) -> None:
        """Change the polling interval, or go offline or online."""
        was_offline, self.schedule = self.schedule.offline, schedule
        if was_offline or schedule.offline:
            self.refresh(verify=False)
        else:
            self.poll_soon()

    def use_scheduler(self, wanted: bool) -> None:
        """Turn the queries to the host's scheduler on or off."""
        self.host.scheduler.wanted = wanted
        if wanted:
            self.host.scheduler.request_query()
        else:
            self.host.scheduler.drop()
        self.poll_soon()

    def request_file(self, run: RunId, file: str | None) -> None:
        """Have the next poll download a file that no poll fetches by itself, or with None all of a run's files."""
        source = self.host.source(run)
        if source is None or not self.host.is_remote or file in source.wanted:
            return
        if file is None:
            source.wants_all = True
        else:
            source.wanted.add(file)
        self._polled_at.pop(run, None)
        self.poll_soon()

    def request_preview(self, run: RunId, volume: str, file: str, request: PreviewRequest) -> None:
        """Read parts of a map by byte range, in place of the last request for that volume. Any thread may call this."""

        def start_preview() -> None:
            source = self.host.sources.get(run)
            if self.host.downloader and source and run.attempt is None and not source.gone:
                self.host.downloader.previewer.want(source, volume, file, request)

        self._preview_requests.append(start_preview)
        self.call(self._take_preview_requests)

    def request_image(self, read: ImageRead) -> None:
        """Read an image on the host by byte range. Any thread may call this."""
        if downloader := self.host.downloader:
            self._preview_requests.append(partial(downloader.previewer.add, read))
            self.call(self._take_preview_requests)

    def _take_preview_requests(self) -> None:
        while self._preview_requests:
            self._preview_requests.popleft()()

    def _serve_previews(self) -> None:
        """Advance and report the previews in the middle of a poll, when nothing else of the host is consistent."""
        downloader, on_report = self.host.downloader, self._on_report
        if not (downloader and on_report) or time.monotonic() - self._previewed_at < _PREVIEW_SECONDS:
            return
        self._take_preview_requests()
        downloader.step_previews()
        self._previewed_at = time.monotonic()
        if self._has_new_previews():
            known, snapshot = self.host.sources, self._report.snapshot
            sources = tuple(
                replace(each, previews=known[each.id].previews.held) if each.id in known else each
                for each in snapshot.sources
            )
            self._report = self._report._replace(snapshot=replace(snapshot, sources=sources))
            on_report()

    def _has_new_previews(self) -> bool:
        """Return whether parts of a map have arrived since this was last called."""
        before = self._reported_previews
        self._reported_previews = self.host.downloader.previewer.news if self.host.downloader else 0
        return self._reported_previews != before
