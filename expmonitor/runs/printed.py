"""Adds curves parsed from logs to runs that have at most a summary."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from expmonitor.model.errors import Problem
from expmonitor.model.location import RunId
from expmonitor.model.run import Run
from expmonitor.model.states import Log
from expmonitor.readers.decoders.tail import LAST_LINE_SECONDS
from expmonitor.readers.logs.curves import PrintedCurves, may_print
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.readers.logs.reader import LogReader
from expmonitor.runs.jobs import JobContext
from expmonitor.runs.log_contents import has_curves
from expmonitor.runs.saved.reads import ParseInputs, SavedReads
from expmonitor.runs.saved.store import Slot
from expmonitor.sync.snapshot import SourceSnapshot


class _Printed(NamedTuple):
    """What a run's logs hold. It is saved as a plain tuple."""

    fields: dict[str, Any]  # of the run
    wanted_whole: list[Log]
    faults: tuple[Problem, ...]


class PrintedMetrics:
    """The metrics printed in one source's logs. Only the parsing thread may use it."""

    def __init__(self, saved: SavedReads | None) -> None:
        self.curves: PrintedCurves | None = None  # None unless the run's curves come from its logs
        self.wanted_whole: list[Log] = []  # the logs to fetch completely
        self._saved = saved
        self._has_parsed = False
        self._recalled: tuple[bytes, Any] = b"", None  # the saved parse, with its key
        self._logs: tuple[Log, ...] = ()
        self._is_saved = True

    def added_to(self, runs: Sequence[Run], source: SourceSnapshot, job_context: JobContext) -> list[Run]:
        """Return the source's runs, with the printed curves added if it has one run and no other curves."""
        if len(runs) != 1 or not _has_only_logs(runs[0], source, job_context):
            self.curves, self.wanted_whole, self._recalled = None, [], (b"", None)
            return list(runs)
        run, logs = replace(runs[0], series={}), (*runs[0].logs, *job_context.logs)
        if self.curves is None or self.curves.pattern is not job_context.pattern:
            self.curves, self._has_parsed, self._logs = PrintedCurves(job_context.pattern), False, ()
        if logs != self._logs:
            self._logs, self._is_saved = logs, False
        printed = self._printed(source, self.curves, run.format)
        if printed.fields["series"]:
            run = replace(replace(run, **printed.fields), params=run.params or printed.fields["params"])
        if printed.faults:
            run = replace(run, faults=(*run.faults, *printed.faults))
        self.wanted_whole = printed.wanted_whole
        return [_with_summary(run, runs[0]) if runs[0].series else run]

    def _printed(self, source: SourceSnapshot, curves: PrintedCurves, format: str) -> _Printed:
        """Return what the logs hold. Until they have been parsed once, a saved result is used if there is one."""
        parse = partial(_parse, curves, source.id, format, self._logs, source.files.verify)
        if self._saved is None or self._has_parsed:
            return parse()
        inputs = _parse_inputs(source, self._logs, curves.pattern)
        version = self._saved.version(inputs)
        if version and version.key != self._recalled[0]:
            self._recalled = version.key, self._saved.recall(inputs, version)
        if version and (recalled := self._recalled[1]):
            self._is_saved = True
            return _Printed(*recalled)
        printed, self._has_parsed, self._is_saved = parse(), True, False
        self._recalled = b"", None
        if version and version.is_settled and not printed.faults:
            self._saved.save(inputs, version, tuple(printed))
            self._is_saved = True
        return printed

    def save(self, source: SourceSnapshot, is_running: bool) -> None:
        """Schedule the curves of the latest logs to be saved, unless they already are."""
        if self._saved and self.curves and not self._is_saved:
            pattern = self.curves.pattern
            parse = partial(
                _parse_to_save, source.id, source.reader.format, self._logs, pattern.text if pattern else ""
            )
            self._is_saved = self._saved.save_later(_parse_inputs(source, self._logs, pattern), parse, is_running)


def _with_summary(printed: Run, logged: Run) -> Run:
    """Return the run with its printed curves and its logger's single values, which are renamed where names clash."""
    if not has_curves(printed):
        return replace(logged, faults=printed.faults)
    names = {name: f"summary/{name}" if name in printed.series else name for name in logged.series}
    summary = {new: replace(logged.series[name], name=new) for name, new in names.items()}
    return replace(printed, series={**printed.series, **summary}, is_step_known=True)


def _parse_inputs(source: SourceSnapshot, logs: Sequence[Log], pattern: Pattern | None) -> ParseInputs:
    facts = pattern and pattern.text, [(log.name, log.size, log.skipped, str(log.source)) for log in logs]
    return ParseInputs(Slot(source.id, "printed"), [str(log.path) for log in logs], facts, waits=LAST_LINE_SECONDS)


def _parse(curves: PrintedCurves, source: RunId, format: str, logs: Sequence[Log], verify: bool = False) -> _Printed:
    run = curves.added_to(Run(source, "", format), logs, verify)
    fields = {"series": run.series, "step_name": run.step_name, "last_step": run.last_step, "params": run.params}
    return _Printed(fields, curves.wanted_whole, run.faults)


def _parse_to_save(source: RunId, format: str, logs: Sequence[Log], pattern: str) -> tuple[Any, ...] | None:
    curves = PrintedCurves(Pattern(pattern) if pattern else None)  # a pattern belongs to one thread
    printed = _parse(curves, source, format, logs)
    return None if printed.faults else tuple(printed)


def _has_only_logs(run: Run, source: SourceSnapshot, job_context: JobContext) -> bool:
    if not (job_context.is_listed and job_context.prints and may_print(run) and (run.logs or job_context.logs)):
        return False
    # A logger's file that has not been fetched yet may hold curves.
    fetched = map(source.files.version, source.files.entries)
    return not has_curves(run) and (run.format == LogReader.format or all(fetched))
