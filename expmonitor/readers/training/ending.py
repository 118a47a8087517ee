"""Where a training run means to stop, and whether it has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from expmonitor.model.data import Series
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.json_logs import Records
from expmonitor.readers.decoders.values import number


def planned_last_step(params: Mapping[str, Any], reading: Reading, has_trainer_state: bool) -> float | None:
    """Hugging Face and Ultralytics say where they will stop."""
    planned = None
    if has_trainer_state:
        planned = number(params.get("max_steps"))
    elif "args.yaml" in reading.files.entries:
        planned = number(params.get("epochs"))
    return planned if planned and planned > 0 else None


def evidence_of_end(series: Mapping[str, Series], last_step: float | None, state: Records | None, done: bool) -> str:
    reached = number(state.params.get("global_step")) if state else None
    reached = reached or max((each.step[-1] for each in series.values() if len(each)), default=0)
    if last_step and reached >= last_step:
        return f"It reached step {last_step:.0f}, its last."
    return "Its last result says done." if done else ""
