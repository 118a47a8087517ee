"""Turns polls into alerts for both the window and `sync --watch`: selects events, makes digests, and sends them."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from expmonitor.analysis.parameters import labels
from expmonitor.charts.compare.filters import Query
from expmonitor.charts.compare.results import default_objective
from expmonitor.charts.tables import printable
from expmonitor.model.location import RunId
from expmonitor.model.redaction import redact_text
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.monitor.alert_delivery import AlertSettings, Destination, Outbox, destinations
from expmonitor.monitor.host_driver import HostStatus, Link
from expmonitor.monitor.notifications import EVENTS, Event, Notification, NotificationTracker
from expmonitor.runs.run_loader import RunStatus
from expmonitor.sync.cache.layout import disk_problem
from expmonitor.workspace.annotations import RunAnnotations

_FEW = 5  # More events of one kind than this become a digest, which names this many.
_FIRST_HOLD, _LONGEST_HOLD = 120.0, 3600.0  # seconds for which an array's events wait for more of their kind


@dataclass
class _Batch:
    """Events of one kind that are announced together."""

    events: list[Event] = field(default_factory=list)
    first_at: float = 0.0
    last_at: float = 0.0
    releases: int = 0

    def is_due(self, now: float) -> bool:
        """Return whether a large array's events should go out although more of its tasks may follow."""
        if not self.releases and len(self.events) <= _FEW:
            return True
        return now - self.last_at > _FIRST_HOLD * 2 ** min(self.releases, 5) or now - self.first_at > _LONGEST_HOLD


def _array(run: Run | None) -> tuple[str, str] | None:
    return (run.id.place.machine, run.job.array) if run and run.job and run.job.array else None


def _jobs_without_runs(host: HostStatus) -> Iterator[Run]:
    """Yield a stand-in run for each job in a watched folder that has none, since it may fail before it logs."""
    for job in (job for job in host.jobs if job.verdict and not job.runs):
        if place := job.location_among(host.locations):
            assert job.verdict
            state, evidence, detail, _ = job.verdict
            run_id = RunId(replace(place, path=job.work_dir or place.path), part=f"job {job.id}")
            yield Run(run_id, f"job {job.id} {job.name}".strip(), "", state, evidence, detail, job=job)


def _last_result(run: Run) -> str:
    for name in [*default_objective([run]), *run.metrics]:
        if name in run.metrics and len(values := run.metrics[name][1]):
            step = f" at {run.step_name} {run.metrics[name][0].step[-1]:.10g}" if run.is_step_known else ""
            return f"Last result: {name} {values[-1]:.6g}{step}."
    return ""


def _line(text: str) -> str:
    """Return text as one line of limited length, with no secrets or control characters."""
    return " ".join(printable(redact_text(text)).split())[:500].encode(errors="replace").decode()


class Alerts:
    """Announces the events of each poll. `show` receives every notification, and `report` every failure to send."""

    def __init__(
        self,
        cache: Path,
        show: Callable[[Notification], object],
        report: Callable[[str], object],
        annotations: Callable[[str], RunAnnotations],
    ) -> None:
        self.where = Query("")  # Only runs that pass it are announced.
        self.is_demo = False  # The demo's events are shown, but never sent.
        self._cache, self._show, self._report, self._annotations = cache, show, report, annotations
        self._tracker = NotificationTracker(cache / "announced.json")
        self._filters: dict[str, Query] = {}
        self._muted: tuple[str, ...] = ()
        self._outboxes: dict[str, Outbox] = {}
        self._batches: dict[tuple[tuple[str, str] | None, str], _Batch] = defaultdict(_Batch)
        self._runs: list[Run] = []
        self._polled: set[str] = set()  # the hosts that have been seen up to date
        self._slow_jobs: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def configure(self, *settings: AlertSettings, also: Sequence[Destination] = ()) -> None:
        """Use the union of these settings, and send what an earlier session could not."""
        union = AlertSettings(
            addresses=tuple(text for each in settings for text in each.addresses),
            commands=tuple(text for each in settings for text in each.commands),
        )
        filters = {f"passes {text}": Query(text) for each in settings for text in each.filters}
        with self._lock:
            self._filters, old = filters, self._outboxes
            self._muted = tuple(kind for each in settings for kind in each.muted)
            wanted = [*destinations(union), *also]
            self._outboxes = {each.key: old.pop(each.key, Outbox(each, self._report)) for each in wanted}
            for outbox in old.values():
                outbox.closing.set()
            if self._outboxes and not self.is_demo:
                self._exchange_unsent(is_closing=False)

    def _exchange_unsent(self, is_closing: bool) -> None:
        try:
            with self._tracker.editing() as stored:
                for key, outbox in self._outboxes.items():
                    if not is_closing:
                        for notification in stored.unsent.pop(key, ()):
                            outbox.put(notification)
                    elif outbox.waiting:
                        stored.unsent.setdefault(key, []).extend(outbox.waiting.copy())
        except OSError as error:
            self._report(str(disk_problem(error, self._cache)))

    def check(self, hosts: Sequence[HostStatus], statuses: Sequence[RunStatus]) -> None:
        """Announce what has happened since the last call. This never waits for a service."""
        with self._lock:
            self._runs = [each.run for each in statuses if each.source]
            current: list[Run] = []
            for host in hosts:
                events = self._tracker.host_events(host)
                if host.caught_up and host.link == Link.LIVE:  # Otherwise its runs may be out of date.
                    runs = [each.run for each in statuses if each.host == host.name and each.source]
                    runs += _jobs_without_runs(host)
                    events += (event for run in runs for event in self._events(run, host.name))
                    current += runs
                    self._polled.add(host.name)
                self._collect(events)
            self._release(current)

    def _events(self, run: Run, host: str) -> Iterator[Event]:
        filters = {}
        if self._filters and run.format:
            noted = self._annotations(run.location)
            filters = {
                name: each.admits(run, noted.name or run.name, noted.tags) for name, each in self._filters.items()
            }
        for event in self._tracker.run_events(run, filters, host not in self._polled):
            if event.kind == "walltime" and run.job:  # One job may hold several runs.
                if (host, run.job.id) in self._slow_jobs:
                    continue
                self._slow_jobs.add((host, run.job.id))
            if run.format or run.state in (State.FAILED, State.ABORTED):
                yield event

    def _collect(self, events: Sequence[Event]) -> None:
        for event in (each for each in events if each.kind not in self._muted):
            batch = self._batches[_array(event.run), EVENTS.get(event.kind, event.words)]
            batch.last_at = time.monotonic()
            batch.first_at = batch.first_at if batch.events else batch.last_at
            batch.events.append(event)

    def _release(self, current: Sequence[Run]) -> None:
        """Announce the collected events, except those of large arrays among `current` that may soon have more."""
        sizes, active = Counter(map(_array, current)), {_array(run) for run in current if not run.state.ended}
        due = []
        for (array, words), batch in self._batches.items():
            may_grow = array and array in active and sizes[array] > _FEW
            if batch.events and (not may_grow or batch.is_due(time.monotonic())):
                due.append((batch.events, words, {} if self.is_demo else self._outboxes))
                batch.events, batch.releases = [], batch.releases + 1
        self._announce(due)

    def _announce(self, due: Sequence[tuple[list[Event], str, dict[str, Outbox]]]) -> None:
        """Show each group of events, and send it to those of its outboxes that no other program has sent it to."""
        names = dict(zip((run.location for run in self._runs), labels(self._runs), strict=True)) if due else {}
        due = [([each for each in events if self._is_wanted(each, names)], words, to) for events, words, to in due]
        keys = [
            f"{key} {words} {each.subject}" for events, words, outboxes in due for key in outboxes for each in events
        ]
        try:
            won = self._tracker.save_and_claim(keys)
        except OSError as error:  # An alert that comes twice is better than none.
            won = set(keys)
            self._report(str(disk_problem(error, self._cache)))
        for events, words, outboxes in due:
            for key, outbox in outboxes.items():
                own = [each for each in events if f"{key} {words} {each.subject}" in won]
                for notification in self._notifications(own, words, names):
                    outbox.put(notification)
            for notification in self._notifications(events, words, names):
                self._show(notification)

    def _name(self, event: Event, names: dict[str, str]) -> str:
        if event.run is None:
            return event.subject
        return self._annotations(event.subject).name or names.get(event.subject, event.run.name)

    def _is_wanted(self, event: Event, names: dict[str, str]) -> bool:
        return event.run is None or self.where.admits(event.run, self._name(event, names))

    def _notifications(self, events: Sequence[Event], words: str, names: dict[str, str]) -> list[Notification]:
        """Return a notification for each of a few events, or one digest of many or of an array's."""
        single = [
            Notification(
                each.kind,
                _line(f"{self._name(each, names)} {each.words}"),
                _line(each.detail),
                _line(_last_result(each.run)) if each.run else "",
                (each.subject,),
            )
            for each in events[:_FEW]
        ]
        array = _array(events[0].run) if events else None
        if len(events) <= (1 if array else _FEW):
            return single
        lines = [f"{each.title}. {each.text}" for each in single]
        lines += [f"And {len(events) - _FEW:,} more."] if len(events) > _FEW else []
        subjects = f"tasks of array {array[1]}" if array else "runs" if events[0].run else "hosts"
        verb, _, rest = words.partition(" ")
        verb = {"has": "have", "was": "were", "passes": "pass", "needs": "need"}.get(verb, verb)
        title = _line(f"{len(events):,} {subjects} {verb} {rest}")
        return [Notification(events[0].kind, title, "\n".join(lines), "", tuple(each.subject for each in events))]

    def close(self, timeout: float) -> None:
        """Send what is still held back, wait up to `timeout` seconds, and keep the rest for the next start."""
        with self._lock:
            self._release(())
            deadline = time.monotonic() + timeout
            for outbox in self._outboxes.values():
                outbox.closing.set()
            for thread in filter(None, [outbox.thread for outbox in self._outboxes.values()]):
                thread.join(max(0.0, deadline - time.monotonic()))
            if any(outbox.waiting for outbox in self._outboxes.values()):
                self._exchange_unsent(is_closing=True)
