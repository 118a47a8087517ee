"""Connects the window to its `ExpSetMonitor`, whose background threads publish frozen runs."""

import time
from collections.abc import Callable, Sequence

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from expmonitor.analysis.parameters import labels, natural
from expmonitor.charts.maps.loaded_map import NotFetched, PreviewNotFetched, WholeNotFetched
from expmonitor.gui.maps.previews import File, PreviewRequests
from expmonitor.gui.widgets.messages import Messages
from expmonitor.model.data import Volume
from expmonitor.model.location import Location
from expmonitor.model.previews import PreviewRequest
from expmonitor.model.run import Run
from expmonitor.monitor.alerts import Alerts
from expmonitor.monitor.exp_monitor import ExpMonitor
from expmonitor.monitor.host_driver import HostStatus, Link, Schedule
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.runs.run_loader import RunStatus
from expmonitor.sync.hosts.host import Settings
from expmonitor.sync.hosts.scheduler import HOW_TO_SKIP
from expmonitor.workspace.annotations import RunAnnotations

_ANSWER_LASTS = 300.0  # seconds; the scheduler is queried about once a minute

_Listing = tuple[tuple[Run, ...], tuple[str, ...]]


def _listing(statuses: Sequence[RunStatus]) -> _Listing:
    """Return the runs, sorted by host and then by location, and their labels."""
    hosts = list(dict.fromkeys(each.host for each in statuses))
    pairs = list(zip(statuses, labels([each.run for each in statuses]), strict=True))
    pairs.sort(key=lambda pair: (hosts.index(pair[0].host), natural(pair[0].run.location)))
    return tuple(status.run for status, _ in pairs), tuple(label for _, label in pairs)


class MonitorBridge(QObject):
    """Holds the newest runs and hosts for the GUI thread. Commands go to `monitors`, whose methods never wait."""

    runs_changed = pyqtSignal()
    polled = pyqtSignal()  # the hosts' links or the runs' ages are new
    aged = pyqtSignal()  # a second has passed
    has_jobs_changed = pyqtSignal()
    notification_received = pyqtSignal(object)
    _published = pyqtSignal(object, object, object)

    def __init__(
        self,
        settings: Settings,
        schedule: Schedule,
        messages: Messages,
        annotations: Callable[[str], RunAnnotations],
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self.statuses: dict[str, RunStatus] = {}  # by the run's location
        self.hosts: tuple[HostStatus, ...] = ()
        self.runs: tuple[Run, ...] = ()
        self.labels: tuple[str, ...] = ()
        self._last_published: tuple[list[Run], _Listing] = [], ((), ())  # Only the loader's thread uses it.
        self.previews = PreviewRequests(self._want_preview, self)
        self._awaited: list[tuple[File, Callable[[Volume | None], object]]] = []
        self._published.connect(self._receive)
        self._clock = QTimer(self)
        self._clock.timeout.connect(self.aged)
        self._clock.start(1000)
        self.alerts = Alerts(settings.cache.root, self.notification_received.emit, messages.report_error, annotations)
        self.monitors = ExpSetMonitor.at((), settings, schedule=schedule, ask=messages.ask_login, for_window=True)
        self.monitors.start(self._publish, lambda: self.alerts.check(self.monitors.hosts, self.monitors.statuses))

    def _publish(self) -> None:
        """Pass the runs to the GUI thread. This runs on the loader's thread, since labelling many runs is slow."""
        statuses = self.monitors.statuses
        if (runs := [each.run for each in statuses]) != self._last_published[0]:
            self._last_published = runs, _listing(statuses)
        self._published.emit(statuses, self.monitors.hosts, self._last_published[1])

    def _receive(self, statuses: Sequence[RunStatus], hosts: tuple[HostStatus, ...], listing: _Listing) -> None:
        had_jobs = self.has_jobs
        self.statuses, self.hosts = {each.run.location: each for each in statuses}, hosts
        if listing[0] is not self.runs:
            self.runs, self.labels = listing
            self.runs_changed.emit()
            self._deliver_maps()
        if self.has_jobs != had_jobs:
            self.has_jobs_changed.emit()
        self.polled.emit()

    @property
    def locations(self) -> list[Location]:
        return [location for host in self.hosts for location in host.locations]

    def host(self, name: str) -> HostStatus:
        """Return a host's status. A host that has not reported yet is connecting."""
        return next((each for each in self.hosts if each.name == name), None) or HostStatus(name, Link.CONNECTING)

    def link(self, host: str) -> Link:
        return self.host(host).link

    def is_live(self, host: str) -> bool:
        return self.link(host) == Link.LIVE

    @property
    def has_jobs(self) -> bool:
        return any(host.jobs for host in self.hosts)

    def jobs_are_current(self, host: str) -> bool:
        """Return whether the scheduler's last answer is recent enough to be shown as current."""
        as_of = self.host(host).jobs_as_of
        is_fresh = as_of is not None and time.time() - as_of < _ANSWER_LASTS + self.monitors.schedule.interval
        return is_fresh and self.is_live(host) and self.monitors.settings.scheduler

    def scheduler_note(self, host: str) -> str:
        """Return why a host's scheduler cannot be queried, with the remedy that applies in the window."""
        note = self.host(host).scheduler_note
        return note.replace(HOW_TO_SKIP, "Untick Jobs ▸ Ask the scheduler to skip it.")

    def notes(self, host: str) -> tuple[str, ...]:
        """Return the note on a host's scheduler, and then the notes on what its search skipped."""
        skipped = self.host(host).notes
        return (note, *skipped) if (note := self.scheduler_note(host)) else skipped

    def remote_monitor(self, location: str) -> ExpMonitor | None:
        """Return the monitor of the run at this location, or None unless it is a listed remote run."""
        status = self.statuses.get(location)
        return self.monitors.monitor(status) if status and status.is_remote else None

    def lies_in(self, run: str, location: Location) -> bool:
        """Return whether a run was found under this watched location."""
        if (status := self.statuses.get(run)) is None:
            return False
        if status.source is None:
            return run == str(location)
        return location.contains(status.source.place)

    def fetch(self, missing: NotFetched) -> str:
        """Request a missing file, and return the message to show until it arrives."""
        if isinstance(missing, PreviewNotFetched):  # the central slice is enough, so the map is not downloaded
            self._want_preview((missing.location, missing.file), PreviewRequest(((2, 0.5),)))
        elif monitor := self.remote_monitor(missing.location):
            monitor.request_file(missing.file)
        outlook = self.outlook(missing.location, missing.file)
        return f"This waits for the whole map. {outlook}" if isinstance(missing, WholeNotFetched) else outlook

    def outlook(self, location: str, name: str, part: str = "") -> str:
        """Return the message to show while a requested file, or a part of it, has not arrived."""
        status = self.statuses.get(location)
        if status is None or not status.is_remote:
            return f"{name} is no longer there."
        if self.is_live(status.host):
            return f"Fetching {part or name}…"
        return f"{part.capitalize() or name} is not in the cache. It will come when {status.host} is live."

    def _want_preview(self, file: File, request: PreviewRequest) -> None:
        if monitor := self.remote_monitor(file[0]):
            monitor.request_preview(file[1], request)

    def when_whole(self, location: str, volume: Volume, then: Callable[[Volume | None], object]) -> str:
        """Request a map, and return the message to show meanwhile. `then` gets the map, or None if it has gone."""
        self._awaited.append(((location, volume.file), then))
        return self.fetch(WholeNotFetched(location, volume.file))

    def _deliver_maps(self) -> None:
        awaited, self._awaited = self._awaited, []
        for (location, file), then in awaited:
            volumes = self.statuses[location].run.volumes if location in self.statuses else ()
            volume = next((each for each in reversed(volumes) if each.file == file), None)
            if volume and volume.version is None:
                self._awaited.append(((location, file), then))
            else:
                then(volume)
