"""Keeps locations fresh in the background: a thread for each host's I/O, and one that parses."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import TypeVar

from expmonitor.errors import MonitorError
from expmonitor.location import Location
from expmonitor.model import Run, State
from expmonitor.sources.failures import LinkError, Remedy
from expmonitor.sources.queue import Progress
from expmonitor.sources.ssh import Ask
from expmonitor.tracking.host import Host, Settings
from expmonitor.tracking.notices import Notice, Notices
from expmonitor.tracking.session import by_machine, host_for
from expmonitor.tracking.tracked import Tracked

T = TypeVar("T")

INTERVAL = 5.0
DEEP_SEARCH_SECONDS = 900.0
FIRST_RETRY, LAST_RETRY = 2.0, 300.0
_SLOWER = {State.RUNNING: 1, State.WAITING: 1, State.QUIET: 4}  # and for a run that has ended:
_ENDED = 12


class Link(StrEnum):
    CONNECTING = "connecting"
    LIVE = "live"
    OFFLINE = "offline"
    NEEDS_LOGIN = "needs login"
    ERROR = "error"


@dataclass(frozen=True)
class Watched:
    run: Run
    host: str
    tracked: Tracked | None  # None for a location that has given no run yet

    @property
    def checked(self) -> float | None:
        return self.tracked.checked if self.tracked else None

    @property
    def changed(self) -> float | None:
        return self.run.written or (self.tracked.activity.changed if self.tracked else None)


@dataclass(frozen=True)
class HostStatus:
    name: str
    link: Link
    messages: tuple[str, ...]
    progress: Progress | None
    locations: tuple[Location, ...]
    stuck: bool  # it will not try again by itself
    caught_up: bool  # from here on, a change gives a notice


class _Line(threading.Thread):
    """Owns one host and its connection."""

    def __init__(self, watcher: Watcher, host: Host) -> None:
        super().__init__(name=f"expmonitor {host.name}", daemon=True)
        self.watcher, self.host = watcher, host
        self.link, self.message, self.stuck = Link.CONNECTING, "", False
        self.progress: Progress | None = None
        self.settled = False  # the first poll and its transfers are over, or cannot happen
        self.caught_up = False  # and their results have been parsed
        self.orders: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._may_ask = True  # the user has just asked for this host
        self._wake_at: float | None = 0.0
        self._retry = FIRST_RETRY
        self._polled: dict[str, float] = {}
        self._searched = time.monotonic()
        self._reported = 0.0
        host.paced = True

    @property
    def _allowed(self) -> bool:
        return self.host.place.kind == "local" or not self.watcher.offline

    def run(self) -> None:
        while not self.watcher.stopped:
            wait = None if self._wake_at is None else max(0.0, self._wake_at - time.monotonic())
            try:
                try:
                    order = self.orders.get(timeout=0 if self.host.busy else wait)
                except queue.Empty:
                    order = self._work
                if order:
                    order()
            except LinkError as error:
                self._failed(error)
            except Exception as error:  # shown in place, and the host is tried again
                known = isinstance(error, MonitorError)
                self._failed(LinkError(str(error) if known else f"{self.host.name}: unexpected {error!r}."))
            self._report()
        self.host.cancel_transfers()
        self.host.close()

    def _work(self) -> None:
        if self._wake_at is not None and time.monotonic() >= self._wake_at:
            self._wake_at = None
            self._poll()
        elif self.host.busy:
            self.host.step()

    def ensure_connected(self) -> None:
        if not self._allowed:
            raise MonitorError(f"{self.host.name}: expmonitor is offline. Turn Live on to reach it.")
        may_ask, self._may_ask = self._may_ask, False
        if not self.host.connected:
            if self.host.prompted and not may_ask:
                raise LinkError(f"{self.host.name}: the connection was lost. Log in to go on.", Remedy.LOGIN)
            self.link, self.message = Link.CONNECTING, "" if may_ask else self.message
            self.watcher.wake()
            self.host.connect(self.watcher.ask if may_ask else None)
            self._polled.clear()
        self.link, self.message, self.stuck = Link.LIVE, "", False

    def _poll(self) -> None:
        if not self._allowed:
            self.host.cancel_transfers()
            self.host.close()
            self.link, self.message, self.settled = Link.OFFLINE, "", True
            return
        if not self.host.locations:  # it was only browsed, so nothing would show a failure
            return
        self.ensure_connected()
        began = time.monotonic()
        if deep := began - self._searched > DEEP_SEARCH_SECONDS:
            self._searched = began
        for tracked in self.host.poll(self._is_due, deep):
            self._polled[tracked.key] = began
        self._retry = FIRST_RETRY
        # A slow file system gets as long a rest as it took.
        self._wake_at = time.monotonic() + max(self.watcher.interval, time.monotonic() - began)
        self._reported = 0.0

    def _is_due(self, tracked: Tracked) -> bool:
        slower = min((_SLOWER.get(run.state, _ENDED) for run in tracked.runs), default=1)
        unfinished = tracked.troubles or any(run.problems for run in tracked.runs)
        # A job's last files follow the one that says it has ended.
        just_changed = time.time() - (tracked.activity.changed or 0) < 30
        wait = self.watcher.interval * (1 if unfinished or just_changed else slower)
        return time.monotonic() - self._polled.get(tracked.key, -wait) >= wait

    def _failed(self, error: LinkError) -> None:
        self.host.close()
        needs_user = error.remedy == Remedy.LOGIN or (error.remedy == Remedy.RETRY and self.host.prompted)
        self.link, self.message = Link.NEEDS_LOGIN if needs_user else Link.ERROR, str(error)
        self._wake_at, self.settled = None, True
        self.stuck = needs_user or error.remedy != Remedy.RETRY
        if not self.stuck:
            self._wake_at = time.monotonic() + self._retry
            self._retry = min(2 * self._retry, LAST_RETRY)

    def _report(self) -> None:
        busy = self.host.busy
        self.settled |= not busy and self.host.searched
        if not busy or time.monotonic() - self._reported > 0.1:
            self.progress, self._reported = self.host.progress() if busy else None, time.monotonic()
            self.watcher.wake()

    def poll_now(self, tracked: str | None = None) -> None:
        """Unless the link waits for the user."""
        self._polled.pop(tracked or "", None)
        if self.link not in (Link.NEEDS_LOGIN, Link.ERROR):
            self._wake_at = 0.0

    def refresh(self) -> None:
        """The user's click: it may prompt, and it looks everywhere."""
        self._may_ask, self._wake_at, self._searched = True, 0.0, -DEEP_SEARCH_SECONDS * 2
        self.host.forget_rests()

    def add(self, locations: list[Location]) -> None:
        self.host.add(*locations)
        self._may_ask, self._wake_at = True, 0.0

    def remove(self, location: Location) -> None:
        self.host.remove(location)
        if not self.host.locations:
            self.host.cancel_transfers()
            self.host.close()

    def browse(self, path: str) -> tuple[str, list[str]]:
        self._may_ask = True
        self.ensure_connected()
        self._wake_at = self._wake_at or 0.0
        return self.host.browse(path)


class Watcher:
    """No method waits. `changed` and `notify` are called from a background thread."""

    def __init__(
        self,
        settings: Settings,
        ask: Ask,
        changed: Callable[[], None] = lambda: None,
        notify: Callable[[Notice], None] = lambda notice: None,
        interval: float = INTERVAL,
        offline: bool = False,
    ) -> None:
        self.settings, self.ask, self.interval, self.offline = settings, ask, interval, offline
        self.stopped = False
        self.keeps_versions = True  # of overwritten maps
        self.runs: tuple[Watched, ...] = ()
        self.hosts: tuple[HostStatus, ...] = ()
        self._changed, self._notify, self._notices = changed, notify, Notices()
        self._lines: dict[str, _Line] = {}
        self._woken, self._telling = threading.Event(), threading.Lock()
        self._parser = threading.Thread(target=self._parse, name="expmonitor parser", daemon=True)
        self._parser.start()

    def _line(self, location: Location) -> _Line:
        if location.machine not in self._lines:
            line = _Line(self, host_for(location, self.settings))
            self._lines = self._lines | {location.machine: line}
        return self._lines[location.machine]

    def _order(self, line: _Line, action: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def order() -> None:
            try:
                future.set_result(action())
            except Exception as error:
                future.set_exception(error)
                if isinstance(error, LinkError) or not isinstance(error, MonitorError):
                    raise

        line.orders.put(order)
        if line.ident is None:
            line.start()
        return future

    def add(self, locations: Iterable[Location]) -> None:
        for group in by_machine(locations).values():
            line = self._line(group[0])
            self._order(line, lambda line=line, group=group: line.add(group))  # type: ignore[misc]

    def remove(self, location: Location) -> None:
        line = self._line(location)
        self._order(line, lambda: line.remove(location))

    def browse(self, location: Location) -> Future[tuple[str, list[str]]]:
        line = self._line(location)
        return self._order(line, lambda: line.browse(location.path))

    def refresh(self, host: str | None = None) -> None:
        for name, line in self._lines.items():
            if host in (None, name):
                self._order(line, line.refresh)

    def configure(self, interval: float, offline: bool) -> None:
        going_live = self.offline and not offline
        self.interval, self.offline = interval, offline
        for line in self._lines.values():
            self._order(line, line.refresh if going_live or offline else line.poll_now)

    def want(self, watched: Watched, file: str | None) -> None:
        """Fetches a file that travels only on demand, or with None all of the run's files."""
        if (tracked := watched.tracked) and not tracked.is_local and file not in tracked.wanted:
            tracked.whole |= file is None
            tracked.wanted |= {file} if file else set()
            line = self._lines[watched.host]
            self._order(line, lambda: line.poll_now(tracked.key))

    def cancel_transfers(self) -> None:
        for line in self._lines.values():
            self._order(line, line.host.cancel_transfers)

    def on_host(self, host: str, action: Callable[[Host], T]) -> Future[T]:
        """Runs `action` in the thread that owns the host."""
        line = self._lines[host]
        return self._order(line, lambda: action(line.host))

    def wake(self) -> None:
        self._woken.set()

    def _parse(self) -> None:
        while self._woken.wait() and not self.stopped:
            self._woken.clear()
            shown = 0.0
            for line in self._lines.values():
                settled = line.settled
                for tracked in line.host.tracked.values():
                    changed = not self.stopped and tracked.read(self.keeps_versions)
                    # Until the first fetch is over, a change is only us catching up.
                    for notice in self._notices.about(tracked.runs) if settled else ():
                        self._tell(partial(self._notify, notice))
                    if changed and time.monotonic() - shown > 0.3:
                        self._publish()
                        shown = time.monotonic()
                line.caught_up = settled
            self._publish()

    def _publish(self) -> None:
        runs, hosts = [], []
        for name, line in self._lines.items():
            host = line.host
            if host.locations:
                runs += [Watched(run, name, each) for _, each in sorted(host.tracked.items()) for run in each.runs]
                runs += [Watched(run, name, None) for run in host.empty_locations() if line.link != Link.CONNECTING]
                messages = (*filter(None, [line.message]), *host.problems)
                hosts.append(
                    HostStatus(name, line.link, messages, line.progress, host.locations, line.stuck, line.caught_up)
                )
        self.runs, self.hosts = tuple(runs), tuple(hosts)
        self._tell(self._changed)

    def _tell(self, callback: Callable[[], None]) -> None:
        """Never after `stop`, when the listener may be gone."""
        with self._telling:
            if not self.stopped:
                callback()

    def stop(self) -> None:
        """Ends every ssh process at once. The threads follow by themselves."""
        with self._telling:
            self.stopped = True
        self.wake()
        for line in self._lines.values():
            line.orders.put(None)
            line.host.close()

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in (self._parser, *self._lines.values()):
            thread.join(max(0.0, deadline - time.monotonic()))
