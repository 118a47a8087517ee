"""Builds the charts that the options of `export`, or a workspace, ask for."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from expmonitor.charts import catalogue, selection
from expmonitor.charts.chart import Chart, PlotOptions, Span
from expmonitor.charts.compare.results import default_objective, goals, statistic_for
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.curves.span_units import measured_along
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.maps.slices import PLANES, SliceOptions, main_volume
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import ChartSpec
from expmonitor.cli.load_runs import LoadedRuns, context_now, fetch_missing
from expmonitor.cli.printing import say
from expmonitor.export.files import FIGURES
from expmonitor.model.errors import MonitorError
from expmonitor.model.previews import PreviewRequest
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.workspace.workspace import Workspace


def _options(args: Namespace, saved: PlotOptions) -> PlotOptions:
    asked = {
        "x": args.x,
        "smoothing": args.smooth,
        "exponential": args.ema,
        "log_y": args.log_y,
        "all_points": args.all_points,
        "ignore_outliers": args.ignore_outliers,
        "group_by": args.group_by and tuple(args.group_by),
        "centre": args.centre,
        "band": args.band,
    }
    options = replace(saved, **{name: value for name, value in asked.items() if value is not None})
    if args.smooth is not None or _span_unit(options.x) != _span_unit(saved.x):
        return replace(options, span=0.0)
    return options


def _span_unit(x: str) -> str:
    return "hours" if x in ("time", "active") else measured_along(x)


def _parameter_plot_spec(args: Namespace, metric: str, maximise: bool) -> ChartSpec:
    return ChartSpec(
        "versus",
        x=args.versus,
        metric=metric,
        series=args.series,
        reduce=args.reduce,
        statistic=statistic_for(args.of, maximise) if args.of == "best" else args.of,
        baseline_x=args.baseline_x,
        baseline_series=args.baseline_series,
        shape="bars" if args.bars else "lines",
    )


def _specs(args: Namespace, context: PlotContext, saved: list[str], names: list[str]) -> list[ChartSpec]:
    if args.slices:
        volumes = ((each.run, main_volume(each.run)) for each in context.compared)
        return [
            spec
            for run, volume in volumes
            if volume
            for spec in SliceOptions(preview=args.preview).specs(run.location, volume)
        ]
    if args.versus:
        runs = [each.run for each in context.listed]
        meanings = Meanings(runs, context.same_as)
        chosen = meanings.each_once(names) if args.metric else default_objective(runs, meanings.shared_name)
        if runs and not (chosen or args.metric):
            raise MonitorError("none of these runs' metrics is a known result or loss. Choose one with --metric.")
        return [_parameter_plot_spec(args, name, maximise) for name, maximise in goals(runs, chosen).items()]
    if not args.metric:
        return list(map(catalogue.parse_key, saved)) or selection.metric_specs(context, None)
    if args.together and names:
        return [catalogue.metrics(*names)]
    return selection.metric_specs(context, names)


def _all_curves(args: Namespace, context: PlotContext, names: list[str], errors: list[str]) -> list[Chart]:
    """Return one untitled chart that holds every curve, for a data file."""
    lines, lacking = selection.select_lines(context, names, bool(args.metric))
    errors += [f"{label} has no {context.options.x!r} for its values. Choose another --x." for label in lacking]
    return [Chart("", lines=tuple(lines))] if lines or not errors else []


def not_fetched(args: Namespace, missing: NotFetched) -> str:
    """Return the error message, with its remedy, for a file that a chart needs and the cache lacks."""
    remedy = "Check the file and its host, and try again."
    if args.offline or not (args.locations or args.workspace):
        remedy = "Export it once without --offline." if args.offline else "Name its location to fetch it."
    return f"{missing.location}: {missing} {remedy}"


def fetch_for_charts(args: Namespace, maps: MapStore, workspace: Workspace, monitors: ExpSetMonitor) -> None:
    """Download the extra files that the slices or a workspace's charts need."""
    if args.preview:
        _fetch_previews(args, workspace, monitors, maps)
        return

    def lacking(context: PlotContext) -> list[NotFetched]:
        missing = []
        for spec in _specs(args, context, workspace.figure, []):
            try:
                built_chart(args, spec, context)
            except NotFetched as each:
                missing.append(each)
            except MonitorError:  # it is reported when the chart is built for output
                continue
        return missing

    needs_files = args.slices or (workspace.figure and not (args.metric or args.versus))
    if needs_files:
        fetch_missing(args, workspace, monitors, maps, lacking)


def _fetch_previews(args: Namespace, workspace: Workspace, monitors: ExpSetMonitor, maps: MapStore) -> None:
    request = PreviewRequest(tuple((axis, SliceOptions().position[axis]) for axis in PLANES))
    for each in context_now(args, workspace, monitors, maps).compared:
        volume, monitor = main_volume(each.run), monitors.live_monitor(each.run.location)
        if monitor and volume and volume.version is None:
            monitor.request_preview(volume.file, request)
    monitors.finish_downloads()


def built_chart(args: Namespace, spec: ChartSpec, context: PlotContext, zoom: Span | None = None) -> Chart:
    """Build a chart with the requested axis limits. Any failure raises MonitorError or NotFetched."""
    chart = selection.build_for_export(spec, context)
    if zoom and chart.progress and not chart.own_x:
        chart = replace(chart, x_limits=zoom)
    return replace(chart, x_limits=args.xlim or chart.x_limits, y_limits=args.ylim or chart.y_limits)


def context_for(args: Namespace, found: LoadedRuns, maps: MapStore) -> PlotContext:
    """Return the plot context of the loaded runs, with the command's options applied over the workspace's."""
    workspace = found.workspace.copy()
    workspace.options = _options(args, workspace.options)
    context, x = workspace.context(found.shown, found.admitted, maps), workspace.options.x
    if found.workspace.options.span and not workspace.options.span and args.smooth is None:
        say(f"the workspace smooths over a span of another x, so {x} is not smoothed. Add --smooth N.")
    if not any(each.run.format for each in context.compared):
        raise MonitorError("there is no run to export." + (" Check the filter." if workspace.where else ""))
    try:
        selection.check_x(context)
    except MonitorError as error:
        args.error(f"--{error}")
    return context


def charts_for(args: Namespace, found: LoadedRuns, maps: MapStore) -> tuple[list[Chart], list[str]]:
    """Return the charts, and an error message for each requested item that is missing from them."""
    context = context_for(args, found, maps)
    names, errors = selection.select_metrics(context, args.metric)
    saved = [] if args.metric else found.workspace.figure
    if saved and not args.locations:
        context = found.workspace.with_subject(context)
    if not (Path(args.output).suffix.lower() in FIGURES or args.versus or args.slices or saved):
        return _all_curves(args, context, names, errors), errors
    charts, zoom = [], found.workspace.zoom if saved and not args.x else None
    for spec in _specs(args, context, saved, names):
        try:
            charts.append(built_chart(args, spec, context, zoom))
        except NotFetched as missing:
            is_unasked = not (args.slices or saved)  # nothing is fetched for a run's usual charts
            unasked = f"{missing.location}: {missing} Run `expmonitor sync --all-maps` on it."
            errors.append(unasked if is_unasked else not_fetched(args, missing))
        except MonitorError as error:
            errors.append(str(error))
    if not (charts or errors):
        errors.append("these runs have nothing to draw. Try --metric or --slices.")
    return charts, list(dict.fromkeys(errors))
