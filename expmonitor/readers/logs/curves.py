"""Extract curves from the logs of a run that has no other metrics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from expmonitor.model.data import Series
from expmonitor.model.errors import Problem, ProblemKind
from expmonitor.model.files import Entry, RunFiles, size_text, version_of
from expmonitor.model.redaction import without_secrets
from expmonitor.model.run import Run
from expmonitor.model.states import Log
from expmonitor.readers.decoders.history import resolve
from expmonitor.readers.decoders.tail import Tail
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.readers.logs.printed import PrintedLog
from expmonitor.readers.logs.reader import may_be_output

MAX_FETCHED_BYTES = 256 << 20
_MIN_UNREAD_LINES = 10  # Fewer lines may be the results of an evaluation.
_NO_COUNTER = "it prints metrics, but no step or epoch was recognised, so it gives no curves. Read it with --pattern."
_FORMATS = ("log", "table", "tensorboard", "sacred", "wandb")  # other formats have all their metrics in their own files


def may_print(run: Run) -> bool:
    """Return whether the run's format is one whose logs may hold metrics that its files lack."""
    return run.format in _FORMATS


class PrintedCurves:
    """The curves in one run's logs. A log that the user's pattern never matches is read by the built-in rules."""

    def __init__(self, pattern: Pattern | None) -> None:
        self.pattern = pattern
        self.wanted_whole: list[Log] = []
        self._tails: dict[tuple[object, ...], Tail[PrintedLog]] = {}

    def added_to(self, run: Run, logs: Sequence[Log], verify: bool = False) -> Run:
        """Return the run with the curves and problems of its logs added."""
        known, self._tails, self.wanted_whole = self._tails, {}, []
        parsers, faults = [], list(run.faults)
        for log in logs:
            for pattern in dict.fromkeys([self.pattern, None]):
                key = log.path, log.skipped, pattern
                tail = self._tails[key] = known.get(key) or Tail(log.name, partial(PrintedLog, pattern))
                tail.update(replace(_as_files(log), verify=verify))
                faults += tail.problems()
                if tail.parser.count or tail.parser.problems:
                    break
            parser = tail.parser
            parsers.append(parser)
            was_found_by_text = run.format == "log" and may_be_output(log.name)
            may_have_curves = parser.count or parser.speaks_of_training or self.pattern or was_found_by_text
            if may_have_curves and log.size + log.skipped <= MAX_FETCHED_BYTES:
                self.wanted_whole.append(log)
            if log.skipped and parser.has_points:
                faults.append(_incomplete(log))
            elif parser.unread >= _MIN_UNREAD_LINES and not parser.has_points:
                faults.append(Problem(log.name, ProblemKind.DAMAGED, _NO_COUNTER))
        return _with_curves(replace(run, faults=tuple(faults)), parsers)


def _with_curves(run: Run, parsers: list[PrintedLog]) -> Run:
    """Return the run with the curves, planned last step and settings of the logs that share the longest one's x."""
    curves = {parser: found for parser in parsers if (found := parser.series())}
    if not curves:
        return run
    step_name = max(curves, key=lambda parser: parser.count).step_name
    series: dict[str, Series] = {}
    last_step = None
    for parser, found in curves.items():
        if parser.step_name == step_name:
            last_step = parser.last_step or last_step
            for name, each in found.items():
                series[name] = _joined(series[name], each) if name in series else each
    if last_step and any(len(each) and each.step[-1] > last_step for each in series.values()):
        last_step = None
    params = without_secrets({name: value for parser in parsers for name, value in parser.settings.values.items()})
    return replace(run, series=series, step_name=step_name, last_step=last_step, params=run.params or params)


def _as_files(log: Log) -> RunFiles:
    """Wrap a log as `RunFiles`, since it may belong to another source."""
    _, nanoseconds, _ = version_of(log.path) or (0, 0, 0)
    return RunFiles(log.path.parent, {log.name: Entry(log.size, nanoseconds / 1e9)}, moved={log.name: log.path})


def _incomplete(log: Log) -> Problem:
    remedy = "The rest comes at the next sync."
    if log.size + log.skipped > MAX_FETCHED_BYTES:
        limit = MAX_FETCHED_BYTES >> 20
        remedy = f"A log of over {limit} MiB is not fetched automatically: request all of it in the window."
    message = f"{size_text(log.skipped)} of it are not in the cache, so its curves are incomplete. {remedy}"
    return Problem(log.name, ProblemKind.NOT_FETCHED, message)


def _joined(first: Series, then: Series) -> Series:
    """Append a later job's series to an earlier one, unless stdout and stderr hold the same points."""
    if np.array_equal(first.values, then.values, equal_nan=True):
        return first
    first, then = (
        each.all_points if each.all_points and len(each.all_points) > len(each) else each for each in (first, then)
    )
    epoch = None if first.epoch is None or then.epoch is None else np.append(first.epoch, then.epoch)
    logged = Series(first.name, np.append(first.values, then.values), np.append(first.step, then.step), epoch)
    return resolve(logged, may_cycle=False)
