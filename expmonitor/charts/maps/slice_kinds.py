"""The chart kinds that slice a map or the difference of two maps, and how a workspace stores them."""

import json
from dataclasses import replace
from functools import partial

from expmonitor.analysis.maps.filtering import read_filter
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.fsc import map_fsc_chart
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.local_resolution import ParticleResolution, density_for
from expmonitor.charts.maps.masks import saved_mask
from expmonitor.charts.maps.overlay import overlay_chart
from expmonitor.charts.maps.slices import MapName, SliceOptions, section_chart
from expmonitor.charts.spec import STORED_FIT, STORED_STEP, ChartKind, ChartSpec, StoredArgument
from expmonitor.model.data import VolumeRole


def sliced_map(spec: ChartSpec, context: PlotContext) -> Map:
    """Load the map that a "section" or "difference" spec slices, or the first map of an "overlay"."""
    given = spec.arguments
    if spec.kind == "difference":
        loaded = context.maps.difference(given["first"].key(context), given["second"].key(context), given["fit"])
    elif spec.kind == "overlay":
        loaded, _ = context.maps.pair(given["first"].key(context), given["second"].key(context), given["fit"])
    else:
        shown = MapName(given["location"], given["name"], given["step"])
        loaded = _load(context, shown, given["options"], given.get("fit_to"))
    return loaded.filtered(given["options"].filter)


def _load(context: PlotContext, shown: MapName, options: SliceOptions, fit_to: MapName | None) -> Map:
    if fit_to:
        return context.maps.fitted(fit_to.key(context), shown.key(context))
    maps, (owner, volume) = context.maps, shown.find(context)
    loaded = (maps.best if options.preview else maps.load)(shown.location, volume)
    if volume.role != VolumeRole.LOCAL_RESOLUTION or loaded.preview_of:
        return loaded
    run, density = density_for(owner.run, context.all_runs) or (owner.run, None)
    if density is None or (options.preview and density.version is None):  # The surface downloads the density.
        return loaded
    key = "particle", (shown.location, volume), (run.location, density)
    return maps.cached(key, lambda: ParticleResolution(loaded, maps.load(run.location, density)))


def _with_mask(context: PlotContext, options: SliceOptions, mask: tuple[str, str] | None) -> SliceOptions:
    return replace(options, mask=saved_mask(context, *mask)) if mask and not options.mask else options


def _section(
    context: PlotContext,
    location: str,
    name: str,
    step: float | None,
    axis: int,
    options: SliceOptions,
    mask: tuple[str, str] | None = None,
    fit_to: MapName | None = None,
) -> Chart:
    shown, options = MapName(location, name, step), _with_mask(context, options, mask)
    loaded = _load(context, shown, options, fit_to).filtered(options.filter)
    return section_chart(loaded, axis, options, (shown.caption(context), *([loaded.note] if fit_to else [])))


def _two_maps(
    subtract: bool,
    context: PlotContext,
    first: MapName,
    second: MapName,
    fit: bool,
    axis: int,
    options: SliceOptions,
    mask: tuple[str, str] | None = None,
) -> Chart:
    """Slice the difference of two maps, or else overlay their slices."""
    keys, labels = (first.key(context), second.key(context)), (first.caption(context), second.caption(context))
    if subtract:
        loaded = context.maps.difference(*keys, fit).filtered(options.filter)
        return section_chart(loaded, axis, _with_mask(context, options, mask), (" minus ".join(labels),))
    a, b = (each.filtered(options.filter) for each in context.maps.pair(*keys, fit))
    return overlay_chart(a, b, labels, axis, _with_mask(context, options, mask))


def _difference_fsc(context: PlotContext, first: MapName, second: MapName, fit: bool) -> Chart:
    other, volume = second.find(context)
    return map_fsc_chart(context.maps, *first.find(context), other.run, volume, fit)


def _write_options(options: SliceOptions) -> str:
    names = "position", "projection", "levels", "colours", *(["filter"] if any(options.filter) else [])
    return json.dumps({name: getattr(options, name) for name in names})


def _read_options(text: str) -> SliceOptions:
    saved = json.loads(text)
    x, y, z = map(float, saved["position"])
    levels = (float(saved["levels"][0]), float(saved["levels"][1])) if saved["levels"] else None
    chosen = read_filter(saved.get("filter", ()))
    return SliceOptions((x, y, z), bool(saved["projection"]), levels, str(saved["colours"]), filter=chosen)


def _read_mask(text: str) -> tuple[str, str] | None:
    if (saved := json.loads(text)) is None:
        return None
    location, name = saved
    return str(location), str(name)


_MAP = StoredArgument("location"), StoredArgument("name"), STORED_STEP
_FIT_TO = StoredArgument("fit_to", json.dumps, MapName.read)
_PAIR = *(StoredArgument(name, json.dumps, MapName.read) for name in ("first", "second")), STORED_FIT
_PLANE = (
    StoredArgument("axis", read=int),
    StoredArgument("options", _write_options, _read_options),
    StoredArgument("mask", json.dumps, _read_mask),
)
KINDS = (
    ChartKind("section", "Slice", _section, (*_MAP, *_PLANE, _FIT_TO), slow=True),
    ChartKind("difference", "Difference", partial(_two_maps, True), (*_PAIR, *_PLANE), slow=True),
    ChartKind("overlay", "Overlay", partial(_two_maps, False), (*_PAIR, *_PLANE), slow=True),
    ChartKind("difference_fsc", "FSC of two maps", _difference_fsc, _PAIR, slow=True),
)
