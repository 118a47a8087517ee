"""Work out a training run's planned last step, and whether it has ended, by its framework's conventions."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from expmonitor.analysis.log_text import strip_ansi
from expmonitor.model.data import Series
from expmonitor.model.files import FetchPolicy, Folder
from expmonitor.model.meaning import Meaning, SeriesRole, guess_meaning, is_held_out
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Companion, Reading
from expmonitor.readers.decoders.values.plain import log_end, number
from expmonitor.readers.training.frameworks import FRAMEWORKS, Framework, framework_of

_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Exit|Interrupt)\b")
_WRITTEN_TOGETHER = 30  # seconds: a log may be flushed just after the file that tells of the end


class EndFiles(Companion):
    """The files that a framework writes when it ends. A closing file is not fetched, since only its time matters."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        possible = (each for each in FRAMEWORKS if all(name in folder.files for name in each.files))
        names = {name for each in possible for name in (each.error_file, each.closing_file)}
        return [] if file else sorted(name for name in names if name in folder.files)

    def policy(self, name: str) -> FetchPolicy | None:
        is_error_file = any(name == each.error_file for each in FRAMEWORKS)
        return FetchPolicy(appended=True, limit=16 << 20) if is_error_file else None


class _Plan(NamedTuple):
    """The planned last step or epoch of a run, and how far the run has got."""

    last: float
    reached: float
    unit: str
    is_on_axis: bool = True  # every curve's step counts the same thing


def end_of(reading: Reading, series: Mapping[str, Series], params: Mapping[str, Any], done: bool) -> dict[str, Any]:
    """Return the `Run` fields that describe the ending. A scheduler or log overrides an uncertain ending."""
    series = {name: each for name, each in series.items() if len(each)}
    framework = framework_of(reading.files.entries, params.keys() | series.keys())
    newest = max((float(each.step[-1]) for each in series.values()), default=0)
    plan = _plan_in_epochs(framework, series, params)
    if framework.planned_steps:
        last = _positive(params.get(framework.planned_steps))
        plan = _Plan(last, number(params.get(framework.reached_step)) or newest, "step") if last else None
    if plan and plan.reached >= plan.last:
        verdict = Verdict(State.FINISHED, f"It reached {plan.unit} {plan.last:.0f}, its last.")
    elif done:
        verdict = Verdict(State.FINISHED, "Its last result says done.")
    elif failure := _failure(framework, reading):
        verdict = failure
    elif sign := _sign_of_stopping(framework, reading, series, params, newest):
        early = f"It stopped early, at {plan.unit} {plan.reached:.0f} of {plan.last:.0f}" if plan else "It has stopped"
        verdict = Verdict(State.FINISHED, f"{early}: {sign}.", is_certain=False)
    else:
        verdict = Verdict(State.RUNNING, "")
    return verdict._asdict() | {"last_step": plan.last if plan and plan.is_on_axis else None}


def _positive(value: Any) -> float | None:
    found = number(value)
    return found if found and found > 0 else None


def _goes_by_epoch(series: Series) -> bool:
    """Return whether the series has one point for each epoch, so that a point marks the epoch's end."""
    if series.epoch is None:
        return False
    steps = series.step[-3:].tolist()
    return steps == series.epoch[-3:].tolist() and len(set(steps)) == len(steps)


def _plan_in_epochs(framework: Framework, series: Mapping[str, Series], params: Mapping[str, Any]) -> _Plan | None:
    count = _positive(params.get(framework.planned_epochs))
    if not count:
        return None
    if not (by_epoch := {name: each for name, each in series.items() if each.epoch is None or _goes_by_epoch(each)}):
        return None
    if not any(params.get(key) == value for key, value in framework.no_extra_with):
        count += _positive(params.get(framework.extra_epochs)) or 0
    reached = max(float(each.step[-1]) for each in by_epoch.values())
    from_zero = counts_from_zero(by_epoch) if framework.first_epoch is None else framework.first_epoch == 0
    last = count - 1 if from_zero and reached < count else count
    return _Plan(last, reached, "epoch", len(by_epoch) == len(series))


def counts_from_zero(series: Mapping[str, Series], meaning: Callable[[str], Meaning] = guess_meaning) -> bool:
    """Return whether training was logged at step 0. An initial evaluation does not count."""
    training = [name for name in series if not is_held_out(name)]
    losses = [name for name in training if meaning(name).role == SeriesRole.LOSS]
    chosen = (series[name] for name in losses or training)
    return any(each.step[0] == 0 and math.isfinite(each.values[0].sum()) for each in chosen)


def _sign_of_stopping(
    framework: Framework, reading: Reading, series: Mapping[str, Series], params: Mapping[str, Any], newest: float
) -> str:
    """Return the evidence that the run stopped, or "". Evidence is ignored if logging went on after it."""
    if params.get(framework.stop_flag) is True and newest <= (number(params.get(framework.reached_step)) or 0):
        return "its trainer was told to stop"
    if any(series[name].step[-1] >= newest for name in framework.closing_metrics if name in series):
        return "it has logged its closing summary"
    if _is_written_last(framework.closing_file, reading):
        return f"it has written {framework.closing_file}"
    return ""


def _is_written_last(name: str, reading: Reading) -> bool:
    """Return whether the file exists and no log was written well after it."""
    entry = reading.files.entries.get(name)
    return entry is not None and all(log.mtime <= entry.mtime + _WRITTEN_TOGETHER for log in reading.entries.values())


def _failure(framework: Framework, reading: Reading) -> Verdict | None:
    name = framework.error_file
    if _is_written_last(name, reading) and (error := reading.parsed(name, _last_error)):
        return Verdict(State.FAILED, f"Its {name} says: {error}")
    return None


def _last_error(path: Path) -> str:
    lines = [line for line in strip_ansi(log_end(path)).splitlines() if line.strip()]
    errors = [line for line in lines if _EXCEPTION.match(line[:300])] or lines
    return errors[-1].strip()[:300] if errors else ""
