"""The hosts of a monitor, updated side by side on request or watched in the background.

While they are watched, one more thread loads what they report, so that parsing never delays a download or the window.
"""

import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Self

from expmonitor.model.errors import MonitorError, unexpected
from expmonitor.model.location import Corrections, Location, RunId
from expmonitor.model.runtime import fewer_collections
from expmonitor.monitor.display import progress_bars
from expmonitor.monitor.host_driver import HostDriver, HostStatus, Schedule
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.remote.ssh.prompts import Ask, ask_on_terminal
from expmonitor.runs.host_loader import HostLoader
from expmonitor.runs.run_loader import RunStatus
from expmonitor.runs.saved.reads import SavedReads
from expmonitor.sync.hosts.file_host import LocalHost
from expmonitor.sync.hosts.host import Host, Settings
from expmonitor.sync.hosts.mongo_host import MongoHost
from expmonitor.sync.hosts.ssh_host import SshHost

# While many runs load, those that are ready are published now and then. The longer the list, the more that costs.
_PUBLISH_SECONDS = 0.3
_PUBLISH_SECONDS_PER_RUN = 0.001


class LoaderThread(threading.Thread):
    """Loads every driver's runs whenever it is woken, and then calls `publish`, which returns how many there are."""

    def __init__(
        self, drivers: Callable[[], Sequence[HostDriver]], publish: Callable[[], int], loaded: Callable[[], object]
    ) -> None:
        super().__init__(name="expmonitor loader", daemon=True)
        self.errors: dict[str, str] = {}  # unexpected errors of the last pass, by host
        self._drivers, self._publish, self._loaded = drivers, publish, loaded
        self._published_count = 0
        self._is_stopped = False
        self._woken, self._calling_back = threading.Event(), threading.RLock()

    def wake(self) -> None:
        """Ask for another pass. Any thread may call this."""
        self._woken.set()

    def stop(self) -> None:
        """End the thread. No callback is made once this has returned."""
        with self._calling_back:
            self._is_stopped = True
        self.wake()

    def run(self) -> None:
        while self._woken.wait() and not self._is_stopped:
            self._woken.clear()
            for driver in self._drivers():
                self.errors.pop(driver.host.name, None)
                try:
                    self._load(driver)
                except Exception as error:  # This thread must outlive any error that a run's loader has not contained.
                    self.errors[driver.host.name] = f"{driver.host.name}: {unexpected(error)}"
            self._call_back(self._publish_runs)
            self._call_back(self._loaded)

    def _load(self, driver: HostDriver) -> None:
        published = time.monotonic()
        for loaded in driver.load():
            if self._is_stopped:
                return
            # Saved parses load so quickly that a part of the list is not worth showing.
            count = len(driver.loader.loaders) if loaded.is_recalled else self._published_count
            if loaded.is_new and time.monotonic() - published > _PUBLISH_SECONDS + _PUBLISH_SECONDS_PER_RUN * count:
                self._call_back(self._publish_runs)
                published = time.monotonic()

    def _publish_runs(self) -> None:
        self._published_count = self._publish()

    def _call_back(self, callback: Callable[[], object]) -> None:
        with self._calling_back:
            if self._is_stopped:
                return
            try:
                callback()
            except Exception as error:  # An error in a listener must not end the loading.
                unexpected(error)


_HOST_CLASSES: dict[str, Callable[[Location, Settings], Host]] = {
    "local": LocalHost,
    "ssh": SshHost,
    "mongodb": MongoHost,
}
_prompting = threading.Lock()


def _ask_one_at_a_time(host: str, prompt: str) -> str | None:
    with _prompting:
        return ask_on_terminal(host, prompt)


class HostGroup:
    """A driver for each host, and the runs that they have loaded. `ExpSetMonitor` adds the interface for scripts.

    `statuses` and `hosts` are frozen and replaced as a whole, so any thread may read them. With `for_window`, versions
    of overwritten maps are kept, and what is parsed is saved for a quick next start. Otherwise it is saved only if
    `saved` is given.
    """

    def __init__(
        self,
        settings: Settings,
        schedule: Schedule | None = None,
        ask: Ask | None = None,
        for_window: bool = False,
        resolves_locations: bool = False,
        saved: SavedReads | None = None,
    ) -> None:
        self.settings, self.schedule, self._ask = settings, schedule or Schedule(), ask or _ask_one_at_a_time
        self.statuses: tuple[RunStatus, ...] = ()  # with a waiting run for each location that has given none
        self.hosts: tuple[HostStatus, ...] = ()
        self.drivers: dict[str, HostDriver] = {}  # by host; replaced as a whole
        self.saved = SavedReads(settings.cache) if for_window else saved
        self._versions_cache = settings.cache if for_window else None
        self.temporary_hosts: dict[str, Settings] = {}  # hosts with their own ssh config and cache, such as the demo's
        self._resolves_locations = resolves_locations
        self._by_location: dict[str, RunStatus] = {}
        self._loader: LoaderThread | None = None
        self.is_watching = False

    def status_of(self, location: str) -> RunStatus | None:
        """Return the newest status of the run at this location, or None if it is not listed."""
        return self._by_location.get(location)

    @fewer_collections()
    def update(self, force: bool = False) -> list[MonitorError]:
        """Update all hosts side by side, and return the failures. With `force`, download every file again."""
        drivers = list(self.drivers.values())
        if threading.current_thread() is self._loader:  # A callback must not wait for the thread that it runs on.
            return []
        if force:
            self._on_each_host(HostDriver.force)
        with progress_bars() as show_progress:
            updates = [partial(driver.update, partial(show_progress, driver.host.name)) for driver in drivers]
            if self.is_watching:
                futures = [driver.call(update) for driver, update in zip(drivers, updates, strict=True)]
                failures = [future.result() for future in futures]
            else:
                for driver in drivers:
                    driver.join()
                others = [_in_thread(update) for update in updates[1:]]
                failures = [*(update() for update in updates[:1]), *(future.result() for future in others)]
        self._publish()
        return [failure for failure in failures if failure]

    def finish_downloads(self) -> None:
        """Wait for the previews that were requested since the last update, with no new poll."""
        for driver in self.drivers.values():
            driver.finish(lambda progress: None)
        self._publish()

    def read_disk(self) -> None:
        """Load the local runs and the cached copies of the remote ones, with no connection."""
        for future in [driver.call(driver.read_disk) for driver in self.drivers.values()]:
            future.result()
        self._publish()

    def call_on_change(
        self, state: Callable[[], object], callback: Callable[[], object], interval: float | None
    ) -> None:
        """Poll in the background until `close`, and call back whenever `state` returns something new."""
        last = state()

        def call_if_changed() -> None:
            nonlocal last
            if (now := state()) != last:
                last = now
                try:
                    callback()
                except Exception:  # It is the script's own error, so its author needs the traceback.
                    traceback.print_exc()

        self.configure(self.schedule.interval if interval is None else interval, self.schedule.offline)
        self.start(call_if_changed)

    def start(self, published: Callable[[], object], loaded: Callable[[], object] = lambda: None) -> None:
        """Poll in the background until `close`. The callbacks run on the loader's thread.

        `published` is called whenever there are new statuses, and `loaded` once all those of a poll are there.
        """

        def publish() -> int:
            self._publish()
            published()
            return len(self.statuses)

        if self.is_watching:
            raise MonitorError("These runs are being watched already. Call close() before you watch them again.")
        self._loader = loader = LoaderThread(lambda: list(self.drivers.values()), publish, loaded)
        self.is_watching = True
        loader.start()
        for driver in self.drivers.values():
            driver.start(loader.wake)

    def _publish(self) -> None:
        hosts, statuses = [], []
        errors = self._loader.errors if self._loader else {}
        for driver in self.drivers.values():
            host, runs = driver.statuses()
            if host.locations:
                error = errors.get(host.name)
                hosts.append(replace(host, messages=(error, *host.messages)) if error else host)
                statuses += runs
        self._by_location = {each.run.location: each for each in statuses}
        self.statuses, self.hosts = tuple(statuses), tuple(hosts)

    def close(self) -> None:
        """Stop watching, and end the connections. The next `fetch_update` or `watch` opens them again."""
        self.is_watching = False
        if self._loader:
            self._loader.stop()
        if self.saved:
            self.saved.stop()
        for driver in self.drivers.values():
            driver.close()

    def join(self, timeout: float) -> None:
        """Wait for the background threads to end after `close`."""
        deadline = time.monotonic() + timeout
        threads = [
            self._loader,
            self.saved.thread if self.saved else None,
            *(each.thread for each in self.drivers.values()),
        ]
        for thread in filter(None, threads):
            thread.join(max(0.0, deadline - time.monotonic()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # What the window and the commands change. While the runs are watched, none of these waits for a host.

    def driver_for(self, location: Location) -> HostDriver:
        """Return the driver of a location's host, which is created when it is first needed."""
        if location.machine not in self.drivers:
            own = self.temporary_hosts.get(location.machine)
            host = _HOST_CLASSES[location.kind](location, own or self.settings)
            loader = HostLoader(own.cache, None) if own else HostLoader(self._versions_cache, self.saved)
            driver = HostDriver(host, loader, self._ask, self.schedule)
            driver.pattern = Pattern(self.settings.pattern) if self.settings.pattern else None
            driver.loader.corrections = self.settings.corrections
            driver.resolves_locations = self._resolves_locations
            self.drivers = self.drivers | {location.machine: driver}
            if self._loader and self.is_watching:
                driver.start(self._loader.wake)
        return self.drivers[location.machine]

    def add(self, locations: Iterable[Location]) -> None:
        """Add locations, whose runs appear with the next update."""
        by_host = defaultdict(list)
        for location in locations:
            by_host[self.driver_for(location)].append(location)
        for driver, group in by_host.items():
            driver.call(partial(driver.add, group))

    def remove(self, location: Location) -> None:
        """Remove a location and its runs. Their cached copies stay."""
        driver = self.driver_for(location)
        driver.call(partial(driver.remove, location))

    def browse(self, location: Location) -> Future[tuple[str, list[str]]]:
        """Return a folder's real path and its subfolders."""
        driver = self.driver_for(location)
        return driver.call(partial(driver.browse, location.path))

    def _on_each_host(self, action: Callable[[HostDriver], object]) -> None:
        for driver in self.drivers.values():
            driver.call(partial(action, driver))

    def refresh(self, host: str | None = None) -> None:
        """Search and verify one host or all of them now, logging in where necessary."""
        self._on_each_host(lambda driver: driver.refresh() if host in (None, driver.host.name) else None)

    def configure(self, interval: float, offline: bool) -> None:
        """Set the seconds between polls, and whether the network may be used."""
        if not 0 < interval < float("inf"):
            raise MonitorError(f"The interval must be a positive number of seconds, not {interval!r}.")
        self.schedule = schedule = Schedule(interval, offline)
        self._on_each_host(lambda driver: driver.reschedule(schedule))

    def use_scheduler(self, wanted: bool) -> None:
        """Turn the queries to all hosts' schedulers on or off."""
        self.settings = replace(self.settings, scheduler=wanted)
        self._on_each_host(lambda driver: driver.use_scheduler(wanted))

    def use_pattern(self, pattern: str) -> None:
        """Read printed metrics by this regular expression, or with "" by the usual forms. An invalid one raises."""
        compiled = Pattern(pattern) if pattern else None
        self.settings = replace(self.settings, pattern=pattern)
        for driver in self.drivers.values():  # A pattern keeps state, and hosts may be loaded side by side.
            driver.pattern = compiled and Pattern(pattern)
        if self._loader:
            self._loader.wake()

    def use_corrections(self, corrections: Corrections) -> None:
        """Assemble the runs again with these splits and merges."""
        self.settings = replace(self.settings, corrections=corrections)
        for driver in self.drivers.values():
            driver.loader.corrections = corrections
        if self._loader:
            self._loader.wake()

    def link_job(self, host: str, job: str, run: str | None) -> None:
        """Link a job to the run at this location. "" links it to none, and None leaves that to the evidence."""
        driver = self.drivers[host]
        driver.call(partial(driver.host.scheduler.tie, job, run))

    def request_file(self, source: RunId, name: str | None) -> None:
        """Have the next update download a file of a run or of a job in full, or with None all files of that source."""
        driver = self.driver_for(source.place)
        driver.call(partial(driver.request_file, source, name))

    def request_job_log(self, host: str, job: str) -> None:
        """Download the end of a job's log, and follow it."""
        driver = self.drivers[host]
        driver.call(partial(driver.host.want_job_log, job))

    def reload_cache(self) -> None:
        """Take up what another program has added to the cache, or what the user has deleted from it."""
        self._on_each_host(lambda driver: driver.host.reload_cache())
        if self.saved:
            self.saved.tidy()

    def cancel_transfers(self) -> None:
        """Cancel all downloads."""
        self._on_each_host(lambda driver: driver.host.downloader.cancel() if driver.host.downloader else None)


def _in_thread(action: Callable[[], MonitorError | None]) -> Future[MonitorError | None]:
    """Run an action on a daemon thread, which unlike an executor's does not delay the exit after Ctrl+C."""
    future: Future[MonitorError | None] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
