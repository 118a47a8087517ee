"""Finds the events that a user who is not looking should hear about, each once, also across restarts."""

import json
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import msgspec

from expmonitor.model.files import duration_text, replacing
from expmonitor.model.run import Run
from expmonitor.model.states import AlertKind, Phase, State
from expmonitor.monitor.host_driver import HostStatus, Link
from expmonitor.sync.cache.layout import file_lock

UNREACHABLE_SECONDS = 600.0
_REARM_SECONDS = 3600.0  # A condition that can flicker must be absent for this long before it is a new event.
_LOOP_SECONDS = 6 * 3600.0  # A project's job that finishes again within this time is taken to run in a loop.
_ACCOUNTING_SECONDS = 90.0  # Accounting may show a job's end only at the scheduler's next query.
_CLAIM_SECONDS = 2 * 3600.0
_MOST_RECORDS = 20_000

# What each kind of event says of its run or host.
EVENTS: dict[str, str] = {
    "finished": "has finished",
    "failed": "has failed",
    "aborted": "was aborted",
    "quiet": "has gone quiet",
    **{kind: f"needs attention ({kind})" for kind in get_args(AlertKind)},
    "nan": "has turned NaN",
    "diverged": "has diverged",
    "stalled": "has stalled",
    "walltime": "will not finish in time",
    "dropped": "has dropped tilt series",
    "rejects": "is getting bad micrographs",
    "idle": "is getting no micrographs",
    "login": "needs a login",
    "unreachable": "cannot be reached",
}
_FINER_WORDS = {
    "time limit": "hit its time limit",
    "cancelled": "was cancelled",
    "out of memory": "ran out of memory",
    "preempted": "was preempted",
    "node failure": "lost its node",
    "interrupted": "was interrupted",
}
_ENDINGS = {"finished", "failed"}  # the conditions of ended runs
_STEADY_CONDITIONS = {*_ENDINGS, "quiet", "stalled", "idle"}


class Notification(msgspec.Struct, frozen=True):
    """A message about a run, a host, or several runs."""

    kind: str  # a key of EVENTS, "filter" or "test"
    title: str
    detail: str  # the cause
    result: str = ""  # the last result, as a sentence
    locations: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The cause and the last result."""
        needs_stop = self.detail and self.result and not self.detail.endswith((".", "!", "?"))
        return f"{self.detail}{'.' if needs_stop else ''} {self.result}".strip()


class Event(NamedTuple):
    """Something that has happened to a run, or with no `run` to a host."""

    subject: str  # the run's location or the host's name
    kind: str
    words: str  # such as "has finished"
    detail: str
    run: Run | None = None


class _Record(msgspec.Struct, omit_defaults=True):
    """What was last seen of a run or a host."""

    conditions: frozenset[str] = frozenset()  # those that need no further announcement
    filters: frozenset[str] = frozenset()  # the user's filters that the run has been tested against
    job: str = ""
    end_step: float | None = None
    finished_at: float = 0.0


class _Stored(msgspec.Struct):
    version: Literal[1] = 1
    records: dict[str, _Record] = {}
    claims: dict[str, float] = {}  # when a program undertook to send an event to a destination
    unsent: dict[str, list[Notification]] = {}  # by destination


class NotificationTracker:
    """Remembers which conditions hold for each run and host, in a file that several programs may share."""

    def __init__(self, path: Path) -> None:
        self._path = path
        stored = self._read()
        self._records, self._claims = stored.records, stored.claims
        self._changed: dict[str, _Record] = {}
        self._steps: dict[str, float | None] = {}  # of the runs that were seen since the start
        self._last_held: dict[tuple[str, str], float] = {}
        self._failing_since: dict[str, float] = {}
        self._started = time.time()

    def _read(self) -> _Stored:
        try:
            return msgspec.convert(json.loads(self._path.read_bytes()), _Stored)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, msgspec.ValidationError) as error:
            logging.getLogger(__name__).warning("%s cannot be read, so it starts again: %s", self._path, error)
        return _Stored()

    @contextmanager
    def editing(self) -> Iterator[_Stored]:
        """Yield the file's contents under a lock, and save them with the changed records. This may raise OSError."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with file_lock(self._path.with_suffix(".lock"), 5):
            stored, changed, self._changed = self._read(), self._changed, {}
            yield stored
            others = [each for each in stored.records.items() if each[0] not in changed]
            stored.records = dict([*others, *changed.items()][-_MOST_RECORDS:])
            stored.claims = {key: at for key, at in stored.claims.items() if time.time() - at < _CLAIM_SECONDS}
            with replacing(self._path, self._path.with_suffix(".part"), fsync=False) as part:
                part.write_text(json.dumps(msgspec.to_builtins(stored)), "utf-8")

    def save_and_claim(self, keys: Sequence[str]) -> set[str]:
        """Save what has changed, and return those keys that no other program has claimed since this one last did."""
        if not (keys or self._changed):
            return set()
        with self.editing() as stored:
            won = {key for key in keys if stored.claims.get(key) in (None, self._claims.get(key))}
            stored.claims |= dict.fromkeys(won, time.time())
            self._claims |= {key: stored.claims[key] for key in keys}
        return won

    def _remember(self, subject: str, record: _Record) -> None:
        if self._records.get(subject) != record:
            self._records[subject] = self._changed[subject] = record

    def host_events(self, host: HostStatus) -> list[Event]:
        """Return an event if the host has begun to need the user, or has been failing for long."""
        if host.link in (Link.LIVE, Link.OFFLINE):
            self._failing_since.pop(host.name, None)
            self._remember(host.name, _Record())
        if host.link not in (Link.ERROR, Link.NEEDS_LOGIN):
            return []
        seconds = time.time() - self._failing_since.setdefault(host.name, time.time())
        kind = "login" if host.link == Link.NEEDS_LOGIN else "unreachable"
        if not (host.stuck or seconds >= UNREACHABLE_SECONDS) or kind in self._record_of(host.name).conditions:
            return []
        self._remember(host.name, _Record(frozenset({kind})))
        outlook = "It is no longer watched." if host.stuck else f"This has lasted {duration_text(seconds)}."
        return [Event(host.name, kind, EVENTS[kind], " ".join([*host.messages[:1], outlook]))]

    def _record_of(self, *subjects: str) -> _Record:
        return next((self._records[each] for each in subjects if each in self._records), _UNKNOWN)

    def run_events(self, run: Run, filters: Mapping[str, bool], is_first_poll: bool = False) -> list[Event]:
        """Return what has happened to a run since it was last seen. `filters` says which of the user's it passes."""
        now, holding = time.time(), _conditions(run, filters)
        old = self._record_of(run.location, *run.former_locations)
        told = self._still_told(run, old, holding, now)
        if old is not _UNKNOWN:
            told |= filters.keys() - old.filters & holding.keys()  # A new filter starts from how the runs stand.
        elif is_first_poll or not _is_active_since(run, self._started):
            # What happened earlier is no news, except for trouble in a job or a collection that can still be saved.
            is_queued = run.job is not None and run.job.is_queued and not run.state.ended
            told = holding.keys() - {alert.kind for alert in run.alerts if is_queued or run.arrivals is not None}
        new, finished_at = holding.keys() - told, old.finished_at
        if "finished" in new and run.project:
            finished_at = now
            if now - old.finished_at < _LOOP_SECONDS and (not run.iterates or run.step == old.end_step):
                new.remove("finished")
        self._steps[run.location] = run.step
        job, end_step = run.job.id if run.job else old.job, run.step if run.state.ended else old.end_step
        self._remember(
            run.location, _Record(frozenset({*told, *holding}), frozenset(filters), job, end_step, finished_at)
        )
        return [event for name, event in holding.items() if name in new]

    def _still_told(self, run: Run, old: _Record, holding: Mapping[str, Event], now: float) -> set[str]:
        """Return the announced conditions that would be the same event if they held now."""
        self._last_held |= {(run.location, name): now for name in holding}
        told = {
            name
            for name in old.conditions
            if name in holding
            or (
                name not in _STEADY_CONDITIONS
                and now - self._last_held.setdefault((run.location, name), now) < _REARM_SECONDS
            )
        }
        if run.job and old.job not in ("", run.job.id):
            told -= {"walltime", *_ENDINGS} if run.job.has_ended else {"walltime"}
        if run.location not in self._steps and old.end_step not in (None, run.step):
            told -= _ENDINGS  # It ran again while the program was closed.
        if run.step is not None and run.step < (self._steps.get(run.location) or -math.inf):
            told &= holding.keys()  # It has started again.
        return told


_UNKNOWN = _Record()


def _is_active_since(run: Run, moment: float) -> bool:
    """Return whether a run is running, or has logged or ended after this moment."""
    stamps = [run.job.ended if run.job else None]
    if run.clock is not None and run.clock.time is not None:
        stamps += run.clock.time[-1:].tolist()
    return run.state == State.RUNNING or any(stamp > moment for stamp in stamps if stamp)


def _is_ending_awaited(run: Run) -> bool:
    """Return whether a run is quiet because its job has just left the queue, so accounting may yet say how it ended."""
    if run.state != State.QUIET or run.job is None or run.job.phase != Phase.UNKNOWN:
        return False
    return abs(time.time() - (run.job.as_of or 0)) < _ACCOUNTING_SECONDS


def _conditions(run: Run, filters: Mapping[str, bool]) -> dict[str, Event]:
    """Return an event for each condition that holds for a run, by the condition's name."""
    found: dict[str, tuple[str, str, str]] = {
        each.kind: (each.kind, EVENTS[each.kind], each.text) for each in run.alerts
    }
    if run.state in EVENTS and run.detail != "requeued" and not _is_ending_awaited(run):
        # A log and a scheduler may describe one ending differently, one after the other.
        name = "failed" if run.state == State.ABORTED else run.state.value
        found[name] = run.state.value, _FINER_WORDS.get(run.detail, EVENTS[run.state]), run.evidence
    found |= {name: ("filter", name, run.evidence) for name, passes in filters.items() if passes}
    return {name: Event(run.location, *parts, run) for name, parts in found.items()}
