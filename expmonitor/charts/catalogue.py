"""The catalogue of chart kinds: it builds a chart from a spec, and converts specs to and from stored keys."""

import inspect
from dataclasses import replace
from typing import NoReturn

from expmonitor.charts.chart import NO_LIMITS, Chart, PlotOptions
from expmonitor.charts.compare import benchmarks, parallel, parameter_plot
from expmonitor.charts.context import OwnOptions, PlotContext
from expmonitor.charts.cryoem import (
    classes,
    diagnostics,
    directional_fsc,
    fsc,
    latent,
    micrographs,
    poses,
    project,
    tomography,
)
from expmonitor.charts.curves import axes, progress
from expmonitor.charts.maps import slice_kinds, surface
from expmonitor.charts.spec import Arguments, ChartKind, ChartSpec, StoredArgument
from expmonitor.model.errors import MonitorError

_FAULT = "fault"


def _raise_fault(context: PlotContext, message: str, key: str) -> NoReturn:
    raise MonitorError(message)


_KINDS = (
    *progress.KINDS,
    parameter_plot.KIND,
    *slice_kinds.KINDS,
    parallel.KIND,
    *fsc.KINDS,
    *directional_fsc.KINDS,
    *diagnostics.KINDS,
    *poses.KINDS,
    *classes.KINDS,
    *latent.KINDS,
    *surface.KINDS,
    *micrographs.KINDS,
    tomography.KIND,
    *project.KINDS,
    *benchmarks.KINDS,
    ChartKind(_FAULT, "Not drawn", _raise_fault, follows_selection=False),
)
KINDS = {kind.name: kind for kind in _KINDS}
PROGRESS_KINDS = {kind.name for kind in progress.KINDS}  # the kinds whose x, smoothing and scale the user chooses


def names_without_arguments() -> list[str]:
    """Return the names of the kinds that need no arguments."""

    def needs_none(kind: ChartKind) -> bool:
        _context, *others = inspect.signature(kind.build).parameters.values()
        return all(each.default is not each.empty or each.kind == each.VAR_KEYWORD for each in others)

    return sorted(name for name, kind in KINDS.items() if needs_none(kind))


def metrics(*names: str) -> ChartSpec:
    """Return the spec of one chart with the curves of these metrics."""
    return ChartSpec("metrics", names=names)


def fault(message: str, key: str = "") -> ChartSpec:
    """Return a spec that shows an error in place of a chart, and keeps that chart's stored `key`."""
    return ChartSpec(_FAULT, message=message, key=key)


def options_of(spec: ChartSpec, context: PlotContext) -> PlotOptions:
    """Return the options that this chart is drawn with, including those set for it alone."""
    own = context.own_options.get(stored_key(spec))
    return axes.options_for(context, own) if own else context.options


def build(spec: ChartSpec, context: PlotContext) -> Chart:
    """Build a chart with its own options, typed limits and stored key. Raise MonitorError or NotFetched."""
    key, options, shared = stored_key(spec), options_of(spec, context), context.options
    if options != shared:
        context = replace(context, options=options)
    chart = KINDS[spec.kind].build(context, **spec.arguments)
    if chart.progress:
        chart = axes.with_units_and_notes(chart, options, context.own_options.get(key, OwnOptions()), shared.x)
    x, y = context.limits.get(key, (NO_LIMITS, NO_LIMITS))
    if x != NO_LIMITS:
        chart = replace(chart, x_limits=x)
    if y != NO_LIMITS:
        chart = replace(chart, y_limits=y)
    return replace(chart, key=key).prepared()


def stored_key(spec: ChartSpec) -> str:
    """Return the text that a workspace stores: the kind and arguments, joined by tabs. It may be empty."""
    if spec.kind == _FAULT:
        return str(spec.arguments["key"])
    fields = [spec.kind]
    for argument in KINDS[spec.kind].stored:
        if argument.name not in spec.arguments:  # the builder's default holds for it, and for those after it
            break
        value = spec.arguments[argument.name]
        fields += map(argument.write, value if argument.repeated else [value])
    return "\t".join(fields)


def parse_key(key: str) -> ChartSpec:
    """Return the spec of a stored key. An unreadable key gives a spec that shows the error and keeps the key."""
    name, *fields = key.split("\t")
    if name not in KINDS or name == _FAULT:
        return fault(f"A chart of the kind {name!r} is not known. Update expmonitor.", key)
    try:
        arguments = _read_arguments(KINDS[name].stored, fields)
        inspect.signature(KINDS[name].build).bind(None, **arguments)  # none that the builder needs is missing
        return ChartSpec(name, **arguments)
    except (ValueError, TypeError, LookupError, RecursionError):
        return fault(
            f"The workspace holds a damaged chart of the kind {name!r}. Unpin it, or save the view again.", key
        )


def _read_arguments(stored: tuple[StoredArgument, ...], fields: list[str]) -> Arguments:
    arguments: Arguments = {}
    for at, argument in enumerate(stored[: len(fields)]):
        if argument.repeated:
            return arguments | {argument.name: tuple(map(argument.read, fields[at:]))}
        arguments[argument.name] = argument.read(fields[at])
    if len(fields) > len(stored):
        raise ValueError("too many fields")
    return arguments
