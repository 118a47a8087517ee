"""A map's surface as a chart: in its run's colour, by sign, by local resolution, or overlaid with another."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from expmonitor.analysis.maps.filtering import Filter
from expmonitor.analysis.maps.surface import Frame, SurfaceRenderer, View
from expmonitor.charts.chart import GREY, Chart, LegendEntry, Picture, Span, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.one_run import subject
from expmonitor.charts.drawing.colours import COLOUR_MAPS, DIVERGING, colour_table
from expmonitor.charts.maps import local_resolution, overlay, slices
from expmonitor.charts.maps.loaded_map import Map, NotFetched
from expmonitor.charts.maps.slices import MapName
from expmonitor.charts.maps.store import MapKey
from expmonitor.charts.maps.surface_options import Framing, SurfaceOptions, read_options, write_options
from expmonitor.charts.spec import STORED_FIT, ChartKind, ChartSpec, StoredArgument
from expmonitor.model.data import Array, Table, Volume, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.previews import File

FIGURE_PIXELS = 1200  # along the longer side
LOCAL_COLOURS = "viridis"  # as the slices of local resolution have
NO_VALUE = (150, 150, 150)
_NEGATIVE, *_, _POSITIVE = (f"#{stop}" for stop in COLOUR_MAPS[DIVERGING][1:-1])
_LEVELS = 21  # in the table


class Scene(NamedTuple):
    """The maps in a picture of a surface."""

    density: Map
    local: Map | None = None  # the local resolution that colours it
    leader: Scene | None = None  # the first of the compared maps, to whose level and scale this one is matched
    lacks_leader: bool = False  # there is a leader, but it cannot be read
    second: Map | None = None  # a map on the same grid that is overlaid
    labels: tuple[str, str] = ("", "")  # the captions of `density` and `second`
    colour: str = GREY  # of a map that is alone and has no negative surface


class Layer(NamedTuple):
    """One isosurface of a scene."""

    density: Map
    level: float  # a negative surface lies at minus this
    colour: str
    label: str
    is_negative: bool = False

    @property
    def renderer(self) -> SurfaceRenderer:
        return self.density.renderer.negated if self.is_negative else self.density.renderer


class Drawn(NamedTuple):
    """A drawn surface, with the level and framing that were used. Its chart's first note gives the level."""

    chart: Chart
    level: float
    sigmas: float  # the level in standard deviations; NaN for a flat map
    span: Span  # the range of useful levels
    framing: Framing
    depth: float | None  # of what is in the view's middle, in radii behind the centre
    preview: File | None = None  # the file, if it was drawn from a preview
    captions: tuple[str, ...] = ()  # the run and the map, which a figure names and the window shows elsewhere

    def captioned(self) -> Chart:
        """Return the chart for a figure, with the captions as its first notes."""
        return replace(self.chart, notes=(*filter(None, self.captions), *self.chart.notes))


class Sources(NamedTuple):
    """The maps that a scene is loaded from."""

    density: MapKey
    local: MapKey | None = None
    note: str = ""
    is_beside_slices: bool = False  # slices of `local` are shown too, so the two share a colour scale

    def scene(self, context: PlotContext, preview: bool, chosen: Filter, fit_to: MapKey | None = None) -> Scene:
        """Load and filter the maps. A coloured density is not fitted, since its local resolution would stay behind."""
        maps = context.maps
        if fit_to and not self.local:
            return Scene(maps.fitted(fit_to, self.density).filtered(chosen))
        density = (maps.best if preview and not self.is_beside_slices else maps.load)(*self.density)
        if not self.is_beside_slices:  # Local resolution is shown without the filter's controls.
            density = density.filtered(chosen)
        return Scene(density, maps.load(*self.local) if self.local else None)


def sources_for(context: PlotContext, owner: StyledRun, volume: Volume, local: MapKey | None = None) -> Sources:
    """Return the maps of a volume's surface. A local resolution has no surface, so it colours its density."""
    location = owner.run.location
    if volume.stack:
        raise MonitorError(f"{owner.label} has a stack of images, which has no surface.")
    if volume.role != VolumeRole.LOCAL_RESOLUTION:
        return Sources((location, volume), local)
    if not (found := local_resolution.density_for(owner.run, context.all_runs)):
        raise MonitorError(
            f"{owner.label} has no density to colour. Open the map that it was measured on, and colour that by it."
        )
    run, density = found
    whose = "" if run is owner.run else f" of {run.name}"
    note = f"surface of the {density.name.removesuffix('map').replace('_', ' ')} map{whose}".replace("  ", " ")
    return Sources((run.location, density), (location, volume), note, is_beside_slices=True)


def _framing(scene: Scene) -> Framing:
    """Return the framing that holds all of the scene's surfaces."""
    renderers = [each.renderer for each in (scene.density, scene.second) if each]
    if scene.density.signed:
        renderers = [each for each in (renderers[0], renderers[0].negated) if each.span[1] > 0] or renderers
    centre = np.mean([each.centre for each in renderers], axis=0)
    radii = (each.units_per_pixel(View(), 2, 2) + float(np.linalg.norm(each.centre - centre)) for each in renderers)
    return Framing(tuple(centre.tolist()), max(radii))


def _level(loaded: Map, options: SurfaceOptions) -> float:
    renderer, level = loaded.renderer, options.level
    if level is None:
        is_mostly_negative = loaded.signed and renderer.negated.span[1] > renderer.span[1]
        return (renderer.negated if is_mostly_negative else renderer).default_level
    return renderer.mean + level.value * renderer.sigma if level.in_sigma else level.value


def _level_and_framing(scene: Scene, options: SurfaceOptions) -> tuple[float, Framing, str]:
    """Return the level, the framing, and a note of how they were matched to the leader's."""
    own = scene.density
    if scene.lacks_leader:
        return own.renderer.default_level, _framing(scene), "not matched: the first map is missing"
    if scene.leader is None:
        return _level(own, options), options.framing or _framing(scene), ""
    first = scene.leader.density
    if first.unit != own.unit:
        return own.renderer.default_level, _framing(scene), "not matched: one of the maps has no pixel size"
    framing = _framing(scene)._replace(radius=(options.framing or _framing(scene.leader)).radius)
    level, note = _matched_level(own, first, _level(first, options))
    return level, framing, note


def _matched_level(own: Map, first: Map, level: float) -> tuple[float, str]:
    """Return the level of `own` that corresponds to this level of `first`, and a note of how."""
    if own.role == VolumeRole.MASK:  # masks share a scale, and their sizes are what is compared
        return level, ""
    return own.renderer.level_enclosing(first.renderer.enclosed(level)), "matched by enclosed volume"


def layers_of(scene: Scene, options: SurfaceOptions) -> list[Layer]:
    """Return the scene's isosurfaces: one of each map, or one of each sign of a difference."""
    own, level = scene.density, _level_and_framing(scene, options)[0]
    if scene.second:
        levels = level, _matched_level(scene.second, own, level)[0]
        return list(map(Layer, (own, scene.second), levels, overlay.COLOURS, scene.labels))
    if own.signed:
        return [Layer(own, abs(level), _POSITIVE, "positive"), Layer(own, abs(level), _NEGATIVE, "negative", True)]
    return [Layer(own, level, scene.colour, scene.labels[0])]


def rotation_of(loaded: Map, options: SurfaceOptions) -> Array:
    """Return the screen's right, up and outward as rows, in the map's coordinates."""
    return options.matrix @ loaded.principal.matrix.T if options.aligned else options.matrix


def local_scale(scene: Scene, options: SurfaceOptions) -> Span | None:
    """Return the ends of the colours of local resolution, or None if it does not colour the scene."""
    if not (scene.local and local_resolution.covers(scene.local, scene.density)):
        return None
    first = scene.leader or scene  # one scale for all that are compared
    return options.scale or local_resolution.particle_scale(first.local or scene.local, first.density)


def _merge(frame: Frame, other: Frame, outward: Array) -> Array:
    """Copy into `frame` the pixels in which `other` is nearer, and return them as a mask. Ties stay as they are."""
    ahead = (other.points - frame.points) @ outward.astype(np.float32) > 0.01 * frame.units_per_pixel
    ahead |= np.isnan(frame.shade)
    frame.shade[ahead], frame.points[ahead] = other.shade[ahead], other.points[ahead]
    return ahead


def _shaded(shade: Array, base: Array, highlight: float) -> Array:
    """Return colours that run from dark through the base colour towards white."""
    darkened = np.interp(shade, (0, 0.725), (0.12, 1)).astype(np.float32)[..., None]
    whitened = np.interp(shade, (0.725, 1), (0, highlight)).astype(np.float32)[..., None]
    return (base * (darkened - whitened) + 255 * whitened).astype(np.uint8)


def _picture(
    frame: Frame, scene: Scene, scale: Span | None, layers: list[Layer], in_front: Array
) -> tuple[Picture, list[str]]:
    """Colour a frame, and return notes on its colours. `in_front` has the index of each pixel's layer."""
    shade, density, local, notes = frame.shade, scene.density, scene.local, []
    hit = np.isfinite(shade)
    height, width = np.multiply(shade.shape, frame.units_per_pixel).tolist()
    rgba = np.zeros((*shade.shape, 4), np.uint8)
    rgba[..., 3] = hit * np.uint8(255)
    picture = Picture(shade.T, (0, width, 0, height), (0, 1), unit=density.unit, rgba=rgba.swapaxes(0, 1))
    if not (local and scale):
        bases = np.array([[list(bytes.fromhex(each.colour[1:7]))] for each in layers]) * 0.8 + 51
        rgba[hit, :3] = _shaded(np.linspace(0, 1, 256), bases, 0.7)[in_front[hit], (shade[hit] * 255).astype(np.uint8)]
        notes = ["not coloured: the local resolution does not cover this map's box"] if local else []
        return replace(picture, has_colour_bar=False), notes
    low, high = scale
    found = local_resolution.resolution_at(local, density, frame.points[hit])
    base = colour_table(LOCAL_COLOURS)[(np.nan_to_num((found - low) / (high - low)).clip(0, 1) * 255).astype(int)]
    if (missing := np.isnan(found)).any():
        base[missing] = NO_VALUE
        notes.append("grey has no value")
    # The shading is gentle, so that a colour can still be read off the scale.
    rgba[hit, :3] = _shaded(shade[hit] * 0.85 + 0.2, base, 0.25)
    values = np.full(shade.shape, np.nan, np.float32)
    values[hit] = found
    quantity = slices.QUANTITIES[VolumeRole.LOCAL_RESOLUTION]
    return replace(picture, values=values.T, levels=(low, high), colours=LOCAL_COLOURS, quantity=quantity), notes


def _middle_depth(frame: Frame, view: View, axes: Array, radius: float) -> float | None:
    rows, columns = (slice(count * 2 // 5, count * 3 // 5 + 1) for count in frame.shade.shape)
    points = frame.points[rows, columns][np.isfinite(frame.shade[rows, columns])]
    return -float(np.median((points - view.centre) @ (view.rotation[2] @ axes))) / radius if len(points) else None


def _volumes(loaded: Map, level: float, label: str) -> Table:
    renderer, name = loaded.renderer, f"enclosed volume ({loaded.unit}³)"
    rows = [(f"{name} at the level shown", level)]
    rows += [(f"{name} by level", each) for each in np.unique(np.linspace(*renderer.span, _LEVELS)).tolist()]
    return Table.from_records(
        [{"run": label, "metric": metric, "x": x, "value": renderer.enclosed(x)} for metric, x in rows]
    )


def _legend(layers: list[Layer]) -> tuple[LegendEntry, ...]:
    return tuple(LegendEntry(each.label, each.colour, filled=True) for each in layers if len(layers) > 1)


def draw_surface(
    scene: Scene,
    options: SurfaceOptions,
    size: tuple[int, int],
    *,
    label: str = "",
    fine: bool = True,
    cancelled: Callable[[], bool] = lambda: False,
) -> Drawn:
    """Draw a scene at a size in pixels. Without `fine` it is coarse and quick, and its chart has no table."""
    loaded, renderer = scene.density, scene.density.renderer
    _, framing, matched = _level_and_framing(scene, options)
    layers = layers_of(scene, options)
    radius, level = framing.radius, layers[0].level
    near, far = (None if plane is None else plane * radius for plane in (options.near, options.far))
    view = View(
        rotation_of(loaded, options),
        options.zoom * renderer.units_per_pixel(View(), 2, 2) / radius,
        (options.pan[0] * radius, options.pan[1] * radius),
        np.array(framing.centre),
        near,
        far,
        renderer.radius,
    )
    frame = renderer.render(level, view, *size, fine, cancelled)
    in_front = np.zeros(frame.shade.shape, np.uint8)
    for index, layer in enumerate(layers[1:], 1):
        other = layer.renderer.render(layer.level, view, *size, fine, cancelled, like=frame)
        in_front[_merge(frame, other, view.rotation[2] @ loaded.axes)] = index
    picture, of_colours = _picture(frame, scene, local_scale(scene, options), layers, in_front)
    sigmas = (level - renderer.mean) / renderer.sigma if renderer.sigma else np.nan
    notes = [
        f"level {'±' * loaded.signed}{level:.3g}" + (f" ({sigmas:.3g}σ)" if renderer.sigma else ""),
        matched,
        loaded.filter_note,
        loaded.note,
        *([f"second map at level {layers[1].level:.3g}", scene.second.note] if scene.second else []),
        f"reduced to 1 voxel in {frame.reduction}" if frame.reduction > 1 else "",
        "" if fine or frame.reduction > 1 else "reduced until at rest",
        "" if near is None and far is None else "clipped",
        "" if np.isfinite(frame.shade).any() else "nothing in view at this level",
        *of_colours,
    ]
    chart = Chart(
        "Surface by local resolution" if picture.has_colour_bar else "Surface",
        picture=picture,
        legend=() if picture.has_colour_bar else _legend(layers),
        notes=tuple(filter(None, notes)),
        bare=True,
        data=_volumes(loaded, level, label) if fine else None,
    )
    depth = _middle_depth(frame, view, loaded.axes, radius)
    span = (0.0, max(each.renderer.span[1] for each in layers)) if loaded.signed else renderer.span
    return Drawn(chart, level, sigmas, span, framing, depth, loaded.preview_of)


def _read_name(text: str) -> MapName | None:
    return None if json.loads(text) is None else MapName.read(text)


def _read_aspect(text: str) -> float:
    if not 0 < (aspect := float(text)) < np.inf:
        raise ValueError("not a shape")
    return aspect


def surface_spec(
    shown: MapName,
    options: SurfaceOptions,
    aspect: float,
    local: MapName | None = None,
    leader: MapName | None = None,
    fit: bool = False,
) -> ChartSpec:
    """Return the spec of a surface, coloured by `local` and matched to `leader`. `aspect` is width over height."""
    return ChartSpec("surface", shown=shown, options=options, aspect=aspect, local=local, leader=leader, fit=fit)


def load_scene(spec: ChartSpec, context: PlotContext) -> tuple[Scene, tuple[str, ...]]:
    """Load the maps of a "surface" spec. Also return its captions, of which the first is the run's label.

    The window's specs have `preview`, which is never stored. It allows a preview, and a missing leader.
    """
    shown, local, leader, fit, preview = map(spec.arguments.get, ("shown", "local", "leader", "fit", "preview"))
    owner, volume = shown.find(context) if shown else (subject(context), None)
    if not (volume := volume or local_resolution.measured_by(owner.run) or slices.main_volume(owner.run)):
        raise MonitorError(f"{owner.label} has no map.")
    sources = sources_for(context, owner, volume, local and local.key(context))
    options = spec.arguments["options"] or SurfaceOptions()
    caption = slices.caption(owner.label, volume, owner.run.step_name)
    if second := spec.arguments.get("second"):
        pair = context.maps.pair(sources.density, second.key(context), bool(fit))
        a, b = (each.filtered(options.filter) for each in pair)
        return Scene(a, second=b, labels=(caption, second.caption(context))), (owner.label,)
    scene = sources.scene(context, bool(preview), options.filter, leader.key(context) if leader and fit else None)
    if leader:
        try:
            first = sources_for(context, *leader.find(context))
            scene = scene._replace(leader=first.scene(context, bool(preview), options.filter))
        except (MonitorError, NotFetched):
            if not preview:
                raise
            scene = scene._replace(lacks_leader=True)  # the leader's own card says why
    version = slices.caption("", volume, owner.run.step_name)
    if version == "local_resolution":  # The title and the colour bar say so.
        version = ""
    return scene._replace(labels=(caption, ""), colour=owner.colour), (owner.label, version, sources.note)


def draw_spec(
    spec: ChartSpec,
    context: PlotContext,
    size: tuple[int, int],
    fine: bool = True,
    cancelled: Callable[[], bool] = lambda: False,
) -> Drawn:
    """Load the maps of a "surface" spec, and draw it at a size in pixels."""
    (scene, captions), options = load_scene(spec, context), spec.arguments["options"] or SurfaceOptions()
    drawn = draw_surface(scene, options, size, label=captions[0], fine=fine, cancelled=cancelled)
    return drawn._replace(captions=() if scene.second else captions)  # an overlay's legend names its maps


def _figure(context: PlotContext, options: SurfaceOptions | None = None, aspect: float = 1.0, **maps: Any) -> Chart:
    """Draw a surface at print resolution. With no arguments, draw the selected run's main map."""
    size = max(1, round(FIGURE_PIXELS * min(1, aspect))), max(1, round(FIGURE_PIXELS / max(1, aspect)))
    return draw_spec(ChartSpec("surface", options=options, **maps), context, size).captioned()


_STORED = (
    StoredArgument("shown", json.dumps, _read_name),
    StoredArgument("options", write_options, read_options),
    StoredArgument("aspect", repr, _read_aspect),
    StoredArgument("local", json.dumps, _read_name),
    StoredArgument("leader", json.dumps, _read_name),
    STORED_FIT,
    StoredArgument("second", json.dumps, _read_name),
)
KINDS = (ChartKind("surface", "Surface", _figure, _STORED, slow=True),)
