"""`export --chart`: charts by the names of their kinds, with the files that they need."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from expmonitor.charts.catalogue import KINDS
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps import MapStore, NotFetched
from expmonitor.charts.settings import labels
from expmonitor.charts.spec import ChartKind, ChartSpec
from expmonitor.charts.workspace import Workspace
from expmonitor.cli.export_charts import built_chart, context_for
from expmonitor.cli.load_runs import LoadedRuns
from expmonitor.errors import FileError, MonitorError
from expmonitor.tracking.session import Session


@dataclass
class _Outcome:
    """One attempt at all the charts."""

    charts: list[Chart] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    missing: list[NotFetched] = field(default_factory=list)


class NamedCharts:
    """Only building a chart tells which files it lacks, so it is built until it lacks none."""

    def __init__(self, args: Namespace) -> None:
        self._args, self._maps = args, MapStore()

    def fetch_files(
        self, workspace: Workspace, session: Session, fetch: Callable[[], list[MonitorError]]
    ) -> list[MonitorError]:
        hosts = {host.name: host for host in session.hosts if host.is_remote and host.connected}
        asked: set[tuple[str, str]] = set()
        failures: list[MonitorError] = []
        while hosts:
            statuses = {status.run.location: status for status in session.statuses()}
            runs = [status.run for status in statuses.values()]
            shown = workspace.assign_styles(runs, labels(runs))
            is_more = False
            for missing in self._attempt(workspace.context(shown, workspace.admitted(shown), self._maps)).missing:
                status = statuses[missing.location]
                source = status.source and status.host in hosts and hosts[status.host].source(status.source)
                if source and (missing.location, missing.file) not in asked:
                    asked.add((missing.location, missing.file))
                    source.wanted.add(missing.file)
                    is_more = True
            if not is_more:
                break
            failures += fetch()
            hosts = {name: host for name, host in hosts.items() if host.connected}
        return failures

    def charts(self, found: LoadedRuns) -> tuple[list[Chart], list[str]]:
        """The charts, and a message for each thing asked for that is not in them."""
        outcome = self._attempt(context_for(self._args, found, self._maps))
        remedy = (
            "Export it once without --offline." if self._args.offline else "Check the file and its host, and try again."
        )
        missing = [f"{each.location}: {each} {remedy}" for each in outcome.missing]
        return outcome.charts, list(dict.fromkeys(outcome.errors + missing))

    def _attempt(self, context: PlotContext) -> _Outcome:
        outcome = _Outcome()
        for name in dict.fromkeys(self._args.chart):
            self._add(KINDS[name], context, outcome)
        return outcome

    def _add(self, kind: ChartKind, context: PlotContext, outcome: _Outcome) -> None:
        views = [replace(context, selected=each) for each in context.compared] if kind.follows_selection else [context]
        if kind.follows_selection and not kind.offers:  # or it may stand in for a run with another's chart
            views = [replace(context, selected=each, ticked=(each,)) for each in context.compared]
        # The runs for which the window offers it must give it. If there are none, any run may.
        offered = [view for view in views if any(offer.choose(view) for offer in kind.offers)]
        refusals = []
        for view in offered or views:
            label = view.selected.label if kind.follows_selection and view.selected else ""
            try:
                outcome.charts.append(_labelled(built_chart(self._args, ChartSpec(kind.name), view), label, len(views)))
            except NotFetched as missing:
                outcome.missing.append(missing)
            except MonitorError as error:
                if offered or isinstance(error, FileError):
                    outcome.errors.append(f"{label}: {error}" if label else str(error))
                else:
                    refusals.append(str(error))
        if refusals and len(refusals) == len(views):
            outcome.errors.append(f"no run has the chart {kind.name!r}. {refusals[0]}")


def _labelled(chart: Chart, label: str, runs: int) -> Chart:
    """Says whose it is. A picture's first note also names the run in the rows of its pixels."""
    if label and (runs > 1 or (chart.picture and chart.data is None)) and chart.notes[:1] != (label,):
        return replace(chart, notes=(label, *chart.notes))
    return chart
