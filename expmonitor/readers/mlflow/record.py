"""Convert a run from either MLflow store into the fields of a `Run`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Series
from expmonitor.model.meaning import is_system_metric
from expmonitor.model.run import origin_of
from expmonitor.model.states import State
from expmonitor.readers.decoders.history import confirm_restarts_by_time, resolve
from expmonitor.readers.decoders.values.plain import literal

NAME_TAG, _PROGRAM_TAG, _COMMIT_TAG = KNOWN_TAGS = "mlflow.runName", "mlflow.source.name", "mlflow.source.git.commit"
_STATES = {"SCHEDULED": State.WAITING, "FINISHED": State.FINISHED, "FAILED": State.FAILED, "KILLED": State.ABORTED}


def is_users_tag(key: str) -> bool:
    """Return whether a tag was set by the user and not by MLflow."""
    return not key.startswith("mlflow.")


def experiment_tag(name: str) -> str:
    """Return the tag that marks the runs of an experiment."""
    return f"experiment={name}"


@dataclass
class MlflowRun:
    """One run, as MLflow stores it."""

    name: str
    status: str
    experiment: str = ""
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Array] = field(default_factory=dict)  # rows of milliseconds, value and step
    written: float | None = None

    def fields(self) -> dict[str, Any]:
        """Return the keyword arguments for its `Run`."""
        series, step_name = _on_one_axis(self.metrics)
        state = _STATES.get(self.status, State.RUNNING)
        tags = [f"{key}={text}" if text else key for key, text in sorted(self.tags.items()) if is_users_tag(key)]
        if self.experiment:
            tags.append(experiment_tag(self.experiment))
        fields = {
            "format": "mlflow",
            "state": state,
            "evidence": "" if state == State.RUNNING else f"MLflow has it as {self.status}.",
            "series": series,
            "step_name": step_name,
            "params": {key: literal(text) for key, text in sorted(self.params.items())},
            "tags": tuple(tags),
            "origin": origin_of(self.tags.get(_PROGRAM_TAG), commit=self.tags.get(_COMMIT_TAG)),
            "written": self.written,
        }
        name = self.tags.get(NAME_TAG) or self.name
        return fields | {"name": name} if name else fields


def _logged(name: str, rows: Array) -> Series:
    """Return a metric's points in order of time, since neither store guarantees an order."""
    if (np.diff(rows[:, 2]) <= 0).any():
        rows = rows[np.lexsort((rows[:, 2], rows[:, 0]))]
    milliseconds, values, steps = np.ascontiguousarray(rows.T)
    return Series(name, values, steps, time=milliseconds / 1000 if (milliseconds > 0).all() else None)


def _by_step(logged: Series) -> Series:
    """Order a series by step. MLflow accepts steps in any order, so only a repeated step indicates a restart.

    A last value at step 0 after ordered steps was logged without a step, and is not part of the curve.
    """
    falls = np.diff(logged.step) < 0
    if not falls.any():
        return logged
    if logged.step[-1] == 0 and not falls[:-1].any():
        return resolve(logged)
    steps, first = np.unique(logged.step, return_index=True)
    return logged.take(first) if len(steps) == len(logged) else resolve(logged)


def _steps_from_time(logged: Series, clock: Series | None) -> Series:
    """Give each value the step that the run had reached when it was logged."""
    if clock is None or clock.time is None or logged.time is None:
        return _by_step(logged)
    passed = np.searchsorted(np.maximum.accumulate(clock.time), logged.time, side="right")
    return replace(logged, step=clock.step[np.maximum(passed - 1, 0)], all_points=logged)


def _on_one_axis(metrics: Mapping[str, Array]) -> tuple[dict[str, Series], str]:
    """Return the series and the name of their step. MLflow stores a value without a step at step 0."""
    logged = {name: _logged(name, rows) for name, rows in sorted(metrics.items()) if len(rows)}
    # System metrics are sampled on a timer, so their step only counts the samples.
    own = {name: each for name, each in logged.items() if not is_system_metric(name)}
    stepless = {name for name, each in own.items() if len(each) > 1 and not each.step.any()}
    if stepless and not any(each.step.any() for each in own.values()):
        series = {name: replace(each, step=np.arange(len(each)), all_points=each) for name, each in own.items()}
        step_name = "row"
    else:
        series, step_name = {name: _by_step(each) for name, each in own.items() if name not in stepless}, "step"
        series = confirm_restarts_by_time(series)
    clock = max(series.values(), key=lambda each: (each.step.any(), len(each)), default=None)
    return {
        name: series[name] if name in series else _steps_from_time(each, clock) for name, each in logged.items()
    }, step_name
