"""Follows a live collection of micrographs, and notices when they turn bad or stop arriving."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from expmonitor.analysis.micrograph_limits import LIMITED, Range, limits_key, screen
from expmonitor.model.files import duration_text
from expmonitor.model.location import Corrections
from expmonitor.model.run import Run
from expmonitor.model.states import Alert, State
from expmonitor.runs.run_loader import RunStatus

_OVER_AFTER = 12 * 3600.0  # A job that has written nothing for this long is no longer collecting.
_LEAST_SILENCE = 600.0  # seconds; a shorter pause between micrographs is never reported
_UNKNOWN_WAIT = 1800.0  # allowed until the collection has shown its pace
_FACTOR = 3  # times the longest usual wait
_FEWEST = 10  # A job with fewer micrographs raises no alert.


def is_collecting(status: RunStatus) -> bool:
    """Return whether a job measures micrographs now, or is between two cycles of a loop that does."""
    run, micrographs = status.run, status.run.micrographs
    if micrographs is None or run.gone or not (status.checked and status.changed):
        return False
    is_active = run.state in (State.RUNNING, State.QUIET) or (run.state == State.FINISHED and micrographs.is_looping)
    is_measured = any(each.name in LIMITED for each in micrographs.measures)
    return is_active and is_measured and status.checked - status.changed < _OVER_AFTER


class Collection:
    """Remembers when one job's micrographs arrived, since its files may not say so once they have been joined."""

    def __init__(self) -> None:
        self.times = np.zeros(0)  # for each micrograph, or NaN
        self.rejections: Alert | None = None
        self._by_name: dict[str, float] = {}
        self._seen: object = None
        self._newest = self._allowed = 0.0

    def update(self, run: Run, changed: float, limits: Mapping[str, Range]) -> None:
        """Take in the job as it is now. Its files last `changed` at that time."""
        micrographs, known = run.micrographs, self._by_name
        if micrographs is None or self._seen == (micrographs, limits):
            return
        self._seen, names = (micrographs, limits), micrographs.names
        times = np.array([known.get(name, changed if known else np.nan) for name in names])
        if micrographs.times is not None:
            times = np.where(np.isnan(micrographs.times), times, micrographs.times)
        self.times, self._by_name = times, dict(zip(names, times.tolist(), strict=True))
        dated = np.sort(times[np.isfinite(times)])
        if not known:
            self._newest = min(changed, dated[-1]) if len(dated) else changed
        elif self._by_name.keys() - known.keys():
            self._newest = changed
        # The longest wait is left out, since one pause, such as a change of grid, says nothing of the pace.
        waits = np.sort(np.diff(np.unique(dated)))[:-1]
        self._allowed = max(_LEAST_SILENCE, _FACTOR * waits[-1]) if len(waits) > 1 else _UNKNOWN_WAIT
        self.rejections = None
        _, failing, rejected, recent = screen(micrographs.measures, times, limits)
        if len(recent) >= _FEWEST and 2 * (count := rejected[recent].sum()) > len(recent):
            measures = (each for each in micrographs.measures if each.name in failing)
            counts = {each.title: failing[each.name][recent].sum() for each in measures}
            causes = ", ".join(f"{number} on {title.lower()}" for title, number in counts.items() if number)
            text = f"{count} of the last {len(recent)} micrographs fail the limits: {causes}."
            self.rejections = Alert("rejects", text)

    def silence(self, now: float) -> Alert | None:
        """Return an alert if no micrograph has arrived for unusually long."""
        if len(self.times) < _FEWEST or now - self._newest <= self._allowed:
            return None
        return Alert("idle", f"No new micrograph has arrived for over {duration_text(self._allowed)}.")


class CollectionWatch:
    """Adds alerts and arrival times to those of one host's runs that are live collections."""

    def __init__(self) -> None:
        self.alerts: dict[str, tuple[Alert, ...]] = {}  # all those of each live collection, by location
        self._collections: dict[str, Collection] = {}  # by location
        self._checked: dict[tuple[Run, tuple[Alert, ...]], Run] = {}  # so that an unchanged run stays the same object

    def check(self, statuses: Sequence[RunStatus], is_downloading: bool, corrections: Corrections) -> list[RunStatus]:
        """Return the statuses with alerts. None begins during a download, which may bring the missing micrographs."""
        live = {at: each for at, each in enumerate(statuses) if each.run.micrographs and is_collecting(each)}
        ids, found = {each.run.id for each in live.values()}, list(statuses)
        known, before, self._collections, self._checked = self._collections, self._checked, {}, {}
        for at, status in live.items():
            run, had = status.run, [alert.kind for alert in self.alerts.get(status.run.location, ())]
            collection = self._collections[run.location] = known.get(run.location) or Collection()
            collection.update(run, status.changed or 0, corrections.limits.get(limits_key(run), {}))
            # A job that has done all it was given leaves the report of a silence to the job before it.
            is_waiting = run.state == State.FINISHED and not ids.isdisjoint(run.inputs)
            due = collection.rejections, None if is_waiting else collection.silence(status.checked or 0)
            alerts = (*run.alerts, *(each for each in due if each and (each.kind in had or not is_downloading)))
            judged = before.get((run, alerts)) or run.with_status(alerts=alerts, arrivals=collection.times)
            self._checked[run, alerts], found[at] = judged, replace(status, run=judged)
        self.alerts = {run.location: alerts for run, alerts in self._checked}
        return found
