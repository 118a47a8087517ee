"""The moments worth telling someone who is not looking, each told once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from expmonitor.meaning import SeriesRole
from expmonitor.model import Run, State

_WORDS = {
    State.FINISHED: "has finished",
    State.FAILED: "has failed",
    State.ABORTED: "was aborted",
    State.QUIET: "has gone quiet",
}


class Notice(NamedTuple):
    """Something that has happened to a run."""

    run: Run
    title: str
    detail: str


@dataclass
class _Seen:
    state: State
    counts: dict[str, int] = field(default_factory=dict)
    told_nan: bool = False
    step: float | None = None


class Notices:
    """Remembers what it has seen of each run, on the thread that parses."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}

    def about(self, runs: Iterable[Run]) -> list[Notice]:
        """What has happened since these runs were last passed in. The first sight of a run is no news."""
        notices = []
        for run in runs:
            known = run.location in self._seen
            seen = self._seen.setdefault(run.location, _Seen(run.state))
            if run.state != seen.state and run.state in _WORDS:
                notices.append(Notice(run, f"{run.name} {_WORDS[run.state]}", run.evidence))
            if seen.step and run.step is not None and run.step < seen.step:  # it began again
                seen.counts, seen.told_nan = {}, False
            seen.state, seen.step = run.state, run.step
            if not seen.told_nan and (detail := _first_nan(run, seen.counts)):
                seen.told_nan = True
                if known:
                    notices.append(Notice(run, f"{run.name} has turned NaN", detail))
        return notices


def _first_nan(run: Run, counts: dict[str, int]) -> str:
    """Among the points after `counts`, which it brings up to date."""
    for name, series in run.series.items():
        first, counts[name] = counts.get(name, 0), len(series)
        bad = np.argwhere(np.isnan(series.values[first:]))
        # A metric that was NaN from its start is undefined, not diverged, unless it is a loss.
        if len(bad) and (first + bad[0, 0] or run.meaning(name).role == SeriesRole.LOSS):
            return f"{name} is NaN at step {series.step[first + bad[0, 0]]:.0f}."
    return ""
