"""Which charts `export` is asked for."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import astuple, replace
from pathlib import Path

from expmonitor.analysis.progress import AXES, THROUGHPUT
from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, PlotOptions, Spec
from expmonitor.charts.export import FIGURES
from expmonitor.charts.maps import MapStore, Missing
from expmonitor.charts.progress import matching, metric_lines, metric_names
from expmonitor.charts.results import Versus, default_objective
from expmonitor.charts.scene import PlotContext
from expmonitor.charts.sections import PLANES, Cut, main_volume
from expmonitor.charts.vocabulary import families
from expmonitor.cli.load_runs import LoadedRuns
from expmonitor.errors import MonitorError

_AXIS_ALIASES = {"iteration": "step", "active_time": "active", "active-time": "active", "active time": "active"}


def _view(args: Namespace, saved: PlotOptions) -> PlotOptions:
    asked = {
        "x": _AXIS_ALIASES.get(args.x, args.x),
        "smoothing": args.smooth,
        "exponential": args.ema,
        "log_y": args.log_y,
        "all_points": args.all_points,
        "ignore_outliers": args.ignore_outliers,
        "group_by": args.group_by and tuple(key.strip() for keys in args.group_by for key in keys.split(",")),
        "centre": args.centre,
        "band": args.band,
    }
    return replace(saved, **{name: value for name, value in asked.items() if value is not None})


def _names(scene: PlotContext, patterns: list[str], complaints: list[str]) -> list[str]:
    runs = [each.run for each in scene.compared]
    names = list(dict.fromkeys(name for run in runs for name in metric_names(run)))
    if not patterns:
        # Unasked, a distribution would add a hundred curves, and steps a second one that no file holds.
        fans = {name for run in runs for name, series in run.series.items() if series.quantiles}
        counted = any(THROUGHPUT in run.series or (run.clock and run.clock.samples is not None) for run in runs)
        return [name for name in names if name not in fans and (counted or name != THROUGHPUT)]
    chosen: list[str] = []
    for pattern in patterns:
        found = matching(names, pattern) or [pattern] * any(pattern in run.metrics for run in runs)
        if not found:
            some = ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
            complaints.append(f"no run has a metric {pattern!r}. They have: {some or 'none'}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def _specs(args: Namespace, scene: PlotContext, saved: list[str], names: list[str]) -> list[Spec]:
    if args.slices:
        volumes = ((each.run, main_volume(each.run)) for each in scene.compared)
        return [Cut().spec(run.location, volume, True, axis) for run, volume in volumes if volume for axis in PLANES]
    if args.versus:
        options = (
            args.series,
            args.reduce,
            args.of,
            args.baseline_x,
            args.baseline_series,
            "bars" if args.bars else "lines",
        )
        chosen = names if args.metric else default_objective([each.run for each in scene.listed])
        return [Spec("versus", astuple(Versus(args.versus, name, *options))) for name in chosen]
    if not args.metric:
        return list(map(Spec.from_key, saved)) or catalogue.overview_specs(scene)
    if args.together and names:
        return [catalogue.metrics(*names)]
    related = families(names)
    alone = [(name,) for name in names if all(name not in members for members in related.values())]
    return [catalogue.metrics(*members) for members in (*related.values(), *alone)]


def charts_for(args: Namespace, found: LoadedRuns) -> tuple[list[Chart], list[str]]:
    """The charts, and a message for each thing asked for that is not in them."""
    workspace, complaints = found.workspace, list[str]()
    workspace.view = view = _view(args, workspace.view)
    scene = workspace.scene(found.shown, found.admitted, MapStore())
    if not any(each.run.format for each in scene.compared):
        return [], ["there is no run to export." + " Check the filter." * bool(workspace.where)]
    if view.x not in AXES and not any(view.x in each.run.metrics for each in scene.compared):
        args.error(f"--x must be {', '.join(AXES)} or a metric's name, not {view.x!r}")
    names = _names(scene, args.metric, complaints)
    saved = workspace.figure if not args.metric else []
    if not (Path(args.output).suffix.lower() in FIGURES or args.versus or args.slices or saved):
        lacking: list[str] = []
        lines = tuple(line for name in names for line in metric_lines(scene, name, lacking))
        # With no metric named, one that lacks the x is no failure while others of its run have it.
        lacking = [
            label for label in lacking if args.metric or view.group_by or all(each.label != label for each in lines)
        ]
        complaints += [f"{label} has no {view.x!r} for its values. Choose another --x." for label in lacking]
        order = {each.label: row for row, each in enumerate(scene.compared)}
        by_run = tuple(sorted(lines, key=lambda line: order.get(line.label, 0)))
        return [Chart("", lines=by_run)] if lines or not complaints else [], complaints
    charts = []
    for spec in _specs(args, scene, saved, names):
        try:
            chart = catalogue.build(spec, scene)
        except Missing as missing:
            complaints.append(f"{missing.location}: {missing} Run `expmonitor sync --all-maps` on it.")
        except MonitorError as error:
            complaints.append(str(error))
        else:
            zoom = workspace.zoom if chart.progress and saved and not args.x else None
            x_limits, y_limits = args.xlim or zoom or chart.x_limits, args.ylim or chart.y_limits
            if chart.lines or chart.picture:
                charts.append(replace(chart, x_limits=x_limits, y_limits=y_limits))
            else:
                complaints.append(f"{chart.title}: nothing to draw. {'; '.join(chart.notes) or 'No run has it'}.")
    return charts, complaints or ([] if charts else ["these runs have nothing to draw. Try --metric or --slices."])
