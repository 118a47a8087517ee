"""Locations on any number of hosts, updated on request."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from expmonitor.errors import MonitorError
from expmonitor.location import Location
from expmonitor.model import Run
from expmonitor.sources.queue import Progress
from expmonitor.sources.ssh import Ask, ask_on_terminal
from expmonitor.tracking.host import Host, Settings
from expmonitor.tracking.mongo_host import MongoHost
from expmonitor.tracking.ssh_host import SshHost

_HOSTS = {"local": Host, "ssh": SshHost, "mongodb": MongoHost}


def host_for(location: Location, settings: Settings) -> Host:
    return _HOSTS[location.kind](location, settings)


def by_machine(locations: Iterable[Location]) -> dict[str, list[Location]]:
    grouped = defaultdict(list)
    for location in locations:
        grouped[location.machine].append(location)
    return grouped


class Session:
    def __init__(self, locations: Iterable[Location], settings: Settings) -> None:
        """Takes up what is on this disk, and connects to nothing."""
        self.hosts = []
        for group in by_machine(locations).values():
            self.hosts.append(host := host_for(group[0], settings))
            host.add(*group)
        self._asking = threading.Lock()

    def look_locally(self) -> None:
        for host in self.hosts:
            if host.place.kind == "local":
                host.poll()

    def fetch(
        self, ask: Ask = ask_on_terminal, report: Callable[[str, Progress], None] = lambda host, progress: None
    ) -> list[MonitorError]:
        """Updates all hosts side by side, and returns the failures."""
        failures: list[Exception] = []

        def one_at_a_time(host: str, prompt: str) -> str | None:
            with self._asking:
                return ask(host, prompt)

        def update(host: Host) -> None:
            try:
                host.fetch(one_at_a_time, partial(report, host.name))
            except Exception as error:
                failures.append(error)

        threads = [threading.Thread(target=update, args=[host], daemon=True) for host in self.hosts[1:]]
        for thread in threads:
            thread.start()
        for host in self.hosts[:1]:
            update(host)
        for thread in threads:
            thread.join()
        for failure in failures:
            if not isinstance(failure, MonitorError):
                raise failure
        return [failure for failure in failures if isinstance(failure, MonitorError)]

    def runs(self) -> list[Run]:
        runs: list[Run] = []
        for host in self.hosts:
            for _, tracked in sorted(host.tracked.items()):
                tracked.read()
                runs += tracked.runs
            runs += host.empty_locations()
        return runs

    def close(self) -> None:
        for host in self.hosts:
            host.cancel_transfers()
            host.close()
