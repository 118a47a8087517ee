"""Checks an assembled run for trouble. To add a kind of alert, name it in `AlertKind` and add its check to `CHECKS`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from expmonitor.analysis.curves.divergence import divergence
from expmonitor.analysis.curves.progress import overrun
from expmonitor.analysis.usage import is_gpu_idle
from expmonitor.model.files import duration_text
from expmonitor.model.run import Run
from expmonitor.model.states import Alert
from expmonitor.runs.run_loader import RunStatus
from expmonitor.runs.stalls import Rhythm, can_stall, rhythm_after
from expmonitor.runs.state import nan_remark

_COPYING_SECONDS = 600  # Files that were copied together may differ this much in age, in either order.


def _nan(run: Run) -> Alert | None:
    return Alert("nan", nan_remark(run), run.first_nan[1]) if run.first_nan else None


def _diverged(run: Run) -> Alert | None:
    if (found := divergence(run)) is None:
        return None
    rise = "from about {:,g} to {:,g}".format(*(float(f"{value:.3g}") for value in (found.usual, found.present)))
    step = float(found.series.step[found.at])
    return Alert("diverged", f"Its {found.series.name} has risen {rise} since {run.step_name} {step:.0f}.", step)


def _walltime(run: Run) -> Alert | None:
    if run.job is None or run.job.time_left is None or not (seconds := overrun(run)):
        return None
    left, short = duration_text(run.job.time_left), duration_text(seconds)
    return Alert("walltime", f"Job {run.job.id} has {left} left, about {short} too little at this pace.")


CHECKS: tuple[Callable[[Run], Alert | None], ...] = (_nan, _diverged, _walltime)


def _stalled(run: Run, silence: float, longest_wait: float) -> Alert:
    text = f"It has made no progress for {duration_text(silence)}, since {run.step_name} {run.step:.0f}"
    before = f"; its longest wait before was {duration_text(longest_wait)}" if longest_wait >= 1 else ""
    return Alert("stalled", f"{text}{before}.{' GPU idle.' if is_gpu_idle(run) else ''}", run.step)


def _dropped(run: Run, runs: Iterable[Run]) -> Alert | None:
    """Return an alert if an alignment lacks tilt series that its input has, or that its log reports as failed."""
    if not ((own := run.tomography) and own.is_alignment and own.completed is not None):
        return None
    given = set(own.failed)
    for theirs in (each.tomography for each in runs if each.id in run.inputs):
        # An input that was continued after the alignment has series that the alignment never saw.
        if theirs and theirs.completed is not None and theirs.completed < own.completed + _COPYING_SECONDS:
            given |= {each.name for each in theirs.series}
    if not (names := sorted(given - {each.name for each in own.series})):
        return None
    listed = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
    total = len(names) + len(own.series)
    return Alert("dropped", f"The alignment dropped {len(names)} of {total} tilt series: {listed}. See its log.")


def with_alerts(run: Run, stall: Alert | None = None, dropped: Alert | None = None) -> Run:
    """Return the run with the alerts that hold for it now. The stall comes first, since it rules out a time left."""
    run = run.with_status(alerts=(stall,)) if stall else run
    alerts = tuple(filter(None, [stall, dropped, *(check(run) for check in CHECKS)]))
    return run.with_status(alerts=alerts) if alerts != run.alerts else run


class HealthWatch:
    """Gives one host's runs their alerts. A run is checked again only when it changes, or a stall begins or ends."""

    def __init__(self) -> None:
        self.alerts: dict[str, tuple[Alert, ...]] = {}  # by location, as of the last check
        self._rhythms: dict[str, Rhythm] = {}  # by location
        self._checked: dict[tuple[Run, bool, Alert | None], Run] = {}  # by run, stall and dropped series

    def check(self, statuses: Sequence[RunStatus], is_downloading: bool) -> list[RunStatus]:
        """Return the statuses with alerts. No stall begins during a download, which may bring the missing progress."""
        known, self._rhythms = self._rhythms, {}
        latest: dict[str, float] = {}  # by job, since a job that has gone on to another run is not stalled
        for status in statuses:
            run, changed, checked = status.run, status.changed, status.checked
            if run.job and changed and checked and can_stall(run):
                rhythm = self._rhythms[run.location] = rhythm_after(known.get(run.location), run, changed, checked)
                latest[run.job.id] = max(latest.get(run.job.id, 0), rhythm.progressed)
        before, self._checked = self._checked, {}
        stalled = {run.location for run, is_stalled, _ in before if is_stalled} if is_downloading else self._rhythms
        found = []
        for status in statuses:
            run, stall = status.run, None
            if run.job and run.location in stalled and (seen := self._rhythms.get(run.location)):
                # Silence counts only while both the scheduler and the files answer, so a lost connection adds none.
                silence = min(run.job.as_of or 0, seen.watched_until) - latest[run.job.id]
                stall = _stalled(run, silence, seen.longest_wait) if seen.is_overdue(silence) else None
            dropped = _dropped(run, (each.run for each in statuses)) if run.tomography else None
            key = run, bool(stall), dropped
            judged = self._checked[key] = before.get(key) or with_alerts(run, stall, dropped)
            found.append(status if judged is run else replace(status, run=judged))
        self.alerts = {run.location: run.alerts for run in self._checked.values()}
        return found
