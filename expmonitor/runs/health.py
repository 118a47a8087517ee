"""Checks an assembled run for trouble. To add a kind of alert, name it in `AlertKind` and add its check to `CHECKS`."""

from collections.abc import Callable

from expmonitor.analysis.curves.progress import overrun
from expmonitor.model.files import duration_text
from expmonitor.model.run import Run
from expmonitor.model.states import Alert


def _nan(run: Run) -> Alert | None:
    if run.first_nan is None:
        return None
    name, step = run.first_nan
    return Alert("nan", f"Its {name} has been NaN since {run.step_name} {step:.0f}.", step)


def _walltime(run: Run) -> Alert | None:
    if run.job is None or run.job.time_left is None or not (seconds := overrun(run)):
        return None
    left, short = duration_text(run.job.time_left), duration_text(seconds)
    return Alert("walltime", f"Job {run.job.id} has {left} left, about {short} too little at this pace.")


CHECKS: tuple[Callable[[Run], Alert | None], ...] = (_nan, _walltime)


def with_alerts(run: Run) -> Run:
    """Return the run with the alerts that hold for it now."""
    return run.with_status(alerts=tuple(filter(None, (check(run) for check in CHECKS))))
