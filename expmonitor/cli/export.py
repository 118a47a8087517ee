"""The `export` command, with the tables that --table names and the charts that --chart names."""

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from expmonitor.charts.catalogue import KINDS
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.directional_fsc import MASKED_KINDS, resolution_table
from expmonitor.charts.cryoem.paper_table import paper_table
from expmonitor.charts.curves.run_curve import ungrouped_notes
from expmonitor.charts.maps.half_maps import find_halves
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import ChartKind, ChartSpec
from expmonitor.charts.tables import ReportTable, plain
from expmonitor.cli.export_charts import built_chart, charts_for, context_for, fetch_for_charts, not_fetched
from expmonitor.cli.load_runs import LoadedRuns, fetch_missing, is_report, load_runs
from expmonitor.cli.printing import say, write_table
from expmonitor.export import files
from expmonitor.export.figures.style import FigureStyle
from expmonitor.model.errors import FileError, MonitorError
from expmonitor.model.run import Run
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.workspace.workspace import Workspace

_PAPER, _DIRECTIONAL = "paper", "directional_resolution"  # the tables that are computed rather than read from a run


def _with_mask(args: Namespace, context: PlotContext) -> PlotContext:
    """Return the context with the mask of --mask, if there is one, chosen for every run's half maps."""
    return replace(context, fsc_masks={run.location: args.mask for run in context.all_runs}) if args.mask else context


def _table_of(
    run: Run, name: str, context: PlotContext, on_missing: Callable[[NotFetched], object] = lambda missing: None
) -> ReportTable | None:
    if name.lower() == _PAPER:  # only a job with a resolution has a map to report
        return paper_table(run, context.all_runs, context, on_missing) if "resolution" in run.summary else None
    if name.lower() == _DIRECTIONAL:
        return resolution_table(context, run)
    title = name if name in run.tables else next((each for each in run.tables if each.lower() == name.lower()), None)
    if title is None:
        return None
    table = run.tables[title]
    return ReportTable(table.names, tuple(zip(*(map(plain, table.column(each)) for each in table.names), strict=True)))


def _stacked(tables: list[tuple[str, ReportTable]]) -> ReportTable:
    """Concatenate several runs' tables, with the union of their columns and a first column that names the run."""
    names = tuple(dict.fromkeys(name for _, table in tables for name in table.columns))
    rows = tuple((label, *map(record.get, names)) for label, table in tables for record in table.records())
    first = "run"
    while first in names:
        first += "_"
    return ReportTable((first, *names), rows)


def fetch_for_table(args: Namespace, maps: MapStore, workspace: Workspace, monitors: ExpSetMonitor) -> None:
    """Download the particle files and maps that a computed table needs, however large they are."""

    def lacking(context: PlotContext) -> list[NotFetched]:
        missing: list[NotFetched] = []
        for each in context.compared:
            try:
                _table_of(each.run, args.table, _with_mask(args, context), missing.append)
            except NotFetched as error:
                missing.append(error)
        return missing

    if args.table.lower() in (_PAPER, _DIRECTIONAL):
        fetch_missing(args, workspace, monitors, maps, lacking)


def table_for(args: Namespace, found: LoadedRuns, maps: MapStore) -> ReportTable:
    """Return the table that --table names, or raise MonitorError with the names of those that the runs have."""
    context = _with_mask(args, context_for(args, found, maps))
    compared = context.compared
    if args.table.lower() == _DIRECTIONAL:  # Two half maps that are runs of their own share one table.
        compared = tuple({find_halves(each.run, context.all_runs): each for each in compared}.values())
    try:
        tables = [(each.label, table) for each in compared if (table := _table_of(each.run, args.table, context))]
    except NotFetched as missing:
        raise MonitorError(not_fetched(args, missing)) from None
    if not tables:
        runs = [each.run for each in context.compared]
        made = [_PAPER for run in runs if "resolution" in run.summary]
        made += [_DIRECTIONAL for run in runs if find_halves(run, context.all_runs)]
        known = sorted({*made, *(title for run in runs for title in run.tables)})
        raise MonitorError(f"no run has a table {args.table!r}. They have: {', '.join(known) or 'none'}.")
    return tables[0][1] if len(tables) == 1 else _stacked(tables)


class _NamedCharts:
    """Builds the charts that --chart names, and records the errors and the files that they lack."""

    def __init__(self, args: Namespace, context: PlotContext) -> None:
        self._args = args
        self.charts: list[Chart] = []
        self.errors: list[str] = []
        self.missing: list[NotFetched] = []
        for name in dict.fromkeys(args.chart):
            self._add(KINDS[name], _with_mask(args, context))

    def _add(self, kind: ChartKind, context: PlotContext) -> None:
        views = [replace(context, selected=each) for each in context.compared] if kind.follows_selection else [context]
        if kind.follows_selection and not kind.offers:  # otherwise a run could get another run's chart
            views = [replace(context, selected=each, ticked=(each,)) for each in context.compared]
        # A failure is an error for a run that the window offers the chart for. If there is no such run, all are tried.
        offered = [view for view in views if any(offer.choose(view) for offer in kind.offers)]
        if kind.name in MASKED_KINDS:  # Two half maps that are runs of their own share one chart.
            offered = _one_per_pair(offered)
        refusals = []
        for view in offered or views:
            label = view.selected.label if kind.follows_selection and view.selected else ""
            try:
                self.charts.append(_labelled(built_chart(self._args, ChartSpec(kind.name), view), label, len(views)))
            except NotFetched as missing:
                self.missing.append(missing)
            except MonitorError as error:
                if offered or isinstance(error, FileError):
                    self.errors.append(f"{label}: {error}" if label else str(error))
                else:
                    refusals.append(str(error))
        if refusals and len(refusals) == len(views):
            self.errors.append(f"no run has the chart {kind.name!r}. {refusals[0]}")


def _one_per_pair(views: list[PlotContext]) -> list[PlotContext]:
    """Return one view for each pair of half maps that the views' selected runs belong to."""
    return list({find_halves(view.selected.run, view.all_runs): view for view in views if view.selected}.values())


def _labelled(chart: Chart, label: str, runs: int) -> Chart:
    """Put the run's label first in the chart's notes. An exported picture's rows take their run from that note."""
    if label and (runs > 1 or (chart.picture and chart.data is None)) and chart.notes[:1] != (label,):
        return replace(chart, notes=(label, *chart.notes))
    return chart


def _export_report(args: Namespace) -> int:
    found = load_runs(args, fetch_more=lambda workspace, monitors: monitors.fetch_for_report(workspace))
    found.workspace.options = context_for(args, found, MapStore()).options
    report = found.monitors.build_report(found.workspace)
    report.save(Path(args.output))
    for problem in dict.fromkeys(report.problems):
        say(problem)
    return int(found.failed or bool(report.problems))


def _warn_of_ignored_options(args: Namespace) -> None:
    for name in ("series", "baseline_x", "baseline_series", "bars"):
        if getattr(args, name) and not args.versus:
            say(f"--{name.replace('_', '-')} is ignored without --versus.")
    if args.mask and MASKED_KINDS.isdisjoint(args.chart) and (args.table or "").lower() not in (_PAPER, _DIRECTIONAL):
        say("--mask is ignored without --chart halves_fsc, or another chart or table that compares half maps.")


def export(args: Namespace) -> int:
    """Write the table, data or figure that the options ask for, and return the exit status."""
    _warn_of_ignored_options(args)
    if is_report(args):
        return _export_report(args)
    maps = MapStore()
    if args.table:
        found = load_runs(args, fetch_more=partial(fetch_for_table, args, maps))
        write_table(table_for(args, found, maps), args.output)
        return int(found.failed)
    if args.chart:
        fetch = partial(fetch_missing, args, maps=maps, lacking=lambda context: _NamedCharts(args, context).missing)
        found = load_runs(args, fetch_more=fetch)
        named = _NamedCharts(args, context_for(args, found, maps))
        charts = named.charts
        errors = list(dict.fromkeys(named.errors + [not_fetched(args, each) for each in named.missing]))
    else:
        found = load_runs(args, fetch_more=partial(fetch_for_charts, args, maps), no_maps=args.preview)
        charts, errors = charts_for(args, found, maps)
        if curves := [line for chart in charts if not chart.title for line in chart.lines]:
            for note in ungrouped_notes(context_for(args, found, maps), curves):  # a data file has no room for notes
                say(note)
    for error in errors:
        say(error)
    if not charts:
        return 1
    if args.output == "-":
        files.write_csv(charts, sys.stdout)
    else:
        style = found.workspace.exported.style if found.workspace.exported else FigureStyle()
        style = style.with_typed_names(found.workspace.typed_names())
        files.export(charts, Path(args.output), args.size or found.workspace.size, args.dpi, style)
        _warn_of_data_beside(Path(args.output))
    return int(found.failed or bool(errors))


def _warn_of_data_beside(output: Path) -> None:
    """Warn if the window has saved a figure's data beside it, since that may now be out of date."""
    for suffix in files.DATA:
        if (data := output.with_name(output.name + suffix)).exists():
            say(f"{data} was not rewritten, so it may not match the figure. To renew it, export with -o {data}")
