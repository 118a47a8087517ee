"""Which runs get their curves from their logs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from expmonitor.location import RunId
from expmonitor.model.run import Run
from expmonitor.readers.logs.curves import PrintedCurves, may_print
from expmonitor.tracking.jobs import OfJob
from expmonitor.tracking.snapshot import SourceSnapshot


class PrintedMetrics:
    """Of one source. It belongs to the thread that parses."""

    def __init__(self) -> None:
        self._curves: PrintedCurves | None = None
        self.wanted_whole: list[tuple[RunId, str]] = []  # logs, each with its source

    def added_to(self, runs: Sequence[Run], source: SourceSnapshot, of_job: OfJob) -> list[Run]:
        if len(runs) != 1 or not _has_only_logs(runs[0], source, of_job):
            self._curves, self.wanted_whole = None, []
            return list(runs)
        if self._curves is None or self._curves.pattern is not of_job.pattern:
            self._curves = PrintedCurves(of_job.pattern)
        run = self._curves.added_to(runs[0], (*runs[0].logs, *of_job.logs))
        self.wanted_whole = [(log.source or source.id, log.name) for log in self._curves.wanted_whole]
        return [run]


def _has_only_logs(run: Run, source: SourceSnapshot, of_job: OfJob) -> bool:
    if run.series or not (of_job.is_listed and of_job.prints and may_print(run) and (run.logs or of_job.logs)):
        return False
    # A logger's file that is still on its way may well hold curves.
    return source.reader.only_logs or all(map(source.files.version, source.files.entries))


def whole_logs(sources: Iterable[PrintedMetrics]) -> dict[RunId, frozenset[str]]:
    """For any source, the logs that must be fetched whole."""
    names: dict[RunId, frozenset[str]] = defaultdict(frozenset)
    for each in sources:
        for source, name in each.wanted_whole:
            names[source] |= {name}
    return names
