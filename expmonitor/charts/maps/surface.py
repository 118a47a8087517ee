"""A map's surface as a chart: shaded in its run's colour, or coloured by local resolution."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from expmonitor.analysis.maps.filtering import Filter
from expmonitor.analysis.maps.surface import Frame, View
from expmonitor.charts.chart import GREY, Chart, Picture, Span, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.diagnostics import subject
from expmonitor.charts.maps import local_resolution, slices
from expmonitor.charts.maps.loaded_map import Map, NotFetched
from expmonitor.charts.maps.slices import MapName
from expmonitor.charts.maps.store import MapKey
from expmonitor.charts.maps.surface_options import Framing, SurfaceOptions, read_options, write_options
from expmonitor.charts.spec import STORED_FIT, ChartKind, ChartSpec, StoredArgument
from expmonitor.model.data import Array, Table, Volume, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.previews import File

FIGURE_PIXELS = 1200  # along the longer side
_COLOURS = "viridis"  # as the slices of local resolution have
_NO_VALUE = (150, 150, 150)
_LEVELS = 21  # in the table


class Scene(NamedTuple):
    """The maps in a picture of a surface."""

    density: Map
    local: Map | None = None  # the local resolution that colours it
    leader: Scene | None = None  # the first of the compared maps, to whose level and scale this one is matched
    lacks_leader: bool = False  # there is a leader, but it cannot be read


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
    return Sources((run.location, density), (location, volume), f"on {density.name}{whose}", is_beside_slices=True)


def _framing(loaded: Map) -> Framing:
    renderer = loaded.renderer
    return Framing(tuple(renderer.centre.tolist()), renderer.units_per_pixel(View(), 2, 2))


def _level(loaded: Map, options: SurfaceOptions) -> float:
    renderer, level = loaded.renderer, options.level
    if level is None:
        return renderer.default_level
    return renderer.mean + level.value * renderer.sigma if level.in_sigma else level.value


def _level_and_framing(scene: Scene, options: SurfaceOptions) -> tuple[float, Framing, str]:
    """Return the level, the framing, and a note of how they were matched to the leader's."""
    own = scene.density
    if scene.lacks_leader:
        return own.renderer.default_level, _framing(own), "not matched: the first map is missing"
    if scene.leader is None:
        return _level(own, options), options.framing or _framing(own), ""
    first = scene.leader.density
    if first.unit != own.unit:
        return own.renderer.default_level, _framing(own), "not matched: one of the maps has no pixel size"
    framing = _framing(own)._replace(radius=(options.framing or _framing(first)).radius)
    if own.role == VolumeRole.MASK:  # masks share a scale, and their sizes are what is compared
        return _level(first, options), framing, ""
    volume = first.renderer.enclosed(_level(first, options))
    return own.renderer.level_enclosing(volume), framing, "matched by enclosed volume"


def _shaded(shade: Array, base: Array, highlight: float) -> Array:
    """Return colours that run from dark through the base colour towards white."""
    darkened = np.interp(shade, (0, 0.725), (0.12, 1)).astype(np.float32)[..., None]
    whitened = np.interp(shade, (0.725, 1), (0, highlight)).astype(np.float32)[..., None]
    return (base * (darkened - whitened) + 255 * whitened).astype(np.uint8)


def _picture(frame: Frame, scene: Scene, scale: Span | None, colour: str) -> tuple[Picture, list[str]]:
    shade, density, local, notes = frame.shade, scene.density, scene.local, []
    hit = np.isfinite(shade)
    height, width = np.multiply(shade.shape, frame.units_per_pixel).tolist()
    rgba = np.zeros((*shade.shape, 4), np.uint8)
    rgba[..., 3] = hit * np.uint8(255)
    picture = Picture(shade.T, (0, width, 0, height), (0, 1), unit=density.unit, rgba=rgba.swapaxes(0, 1))
    if local and not local_resolution.covers(local, density):
        local, notes = None, ["not coloured: the local resolution does not cover this map's box"]
    if local is None:
        base = np.array(list(bytes.fromhex(colour[1:7]))) * 0.8 + 51
        rgba[hit, :3] = _shaded(np.linspace(0, 1, 256), base, 0.7)[(shade[hit] * 255).astype(np.uint8)]
        return replace(picture, has_colour_bar=False), notes
    first = scene.leader or scene  # one scale for all that are compared
    low, high = scale or local_resolution.particle_scale(first.local or local, first.density)
    found = local_resolution.resolution_at(local, density, frame.points[hit])
    base = slices.colour_table(_COLOURS)[(np.nan_to_num((found - low) / (high - low)).clip(0, 1) * 255).astype(int)]
    if (missing := np.isnan(found)).any():
        base[missing] = _NO_VALUE
        notes.append("grey has no value")
    # The shading is gentle, so that a colour can still be read off the scale.
    rgba[hit, :3] = _shaded(shade[hit] * 0.85 + 0.2, base, 0.25)
    values = np.full(shade.shape, np.nan, np.float32)
    values[hit] = found
    quantity = slices.QUANTITIES[VolumeRole.LOCAL_RESOLUTION]
    return replace(picture, values=values.T, levels=(low, high), colours=_COLOURS, quantity=quantity), notes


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


def draw_surface(
    scene: Scene,
    options: SurfaceOptions,
    size: tuple[int, int],
    *,
    colour: str = GREY,
    label: str = "",
    fine: bool = True,
    cancelled: Callable[[], bool] = lambda: False,
) -> Drawn:
    """Draw a scene at a size in pixels. Without `fine` it is coarse and quick, and its chart has no table."""
    loaded, renderer = scene.density, scene.density.renderer
    level, framing, matched = _level_and_framing(scene, options)
    radius = framing.radius
    near, far = (None if plane is None else plane * radius for plane in (options.near, options.far))
    view = View(
        options.matrix @ loaded.principal.matrix.T if options.aligned else options.matrix,
        options.zoom * _framing(loaded).radius / radius,
        (options.pan[0] * radius, options.pan[1] * radius),
        np.array(framing.centre),
        near,
        far,
    )
    frame = renderer.render(level, view, *size, fine, cancelled)
    picture, of_colours = _picture(frame, scene, options.scale, colour)
    sigmas = (level - renderer.mean) / renderer.sigma if renderer.sigma else np.nan
    notes = [
        f"level {level:.3g}" + (f" ({sigmas:.3g}σ)" if renderer.sigma else ""),
        matched,
        loaded.filter_note,
        loaded.note,
        f"reduced to 1 voxel in {frame.reduction}" if frame.reduction > 1 else "",
        "" if fine or frame.reduction > 1 else "reduced until at rest",
        "" if near is None and far is None else "clipped",
        "" if np.isfinite(frame.shade).any() else "nothing in view at this level",
        *of_colours,
    ]
    chart = Chart(
        "Surface by local resolution" if picture.has_colour_bar else "Surface",
        picture=picture,
        notes=tuple(filter(None, notes)),
        bare=True,
        data=_volumes(loaded, level, label) if fine else None,
    )
    depth = _middle_depth(frame, view, loaded.axes, radius)
    return Drawn(chart, level, sigmas, renderer.span, framing, depth, loaded.preview_of)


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


def draw_spec(
    spec: ChartSpec,
    context: PlotContext,
    size: tuple[int, int],
    fine: bool = True,
    cancelled: Callable[[], bool] = lambda: False,
) -> Drawn:
    """Load the maps of a "surface" spec, and draw it at a size in pixels.

    The window's specs have `preview`, which is never stored. It allows a preview, and a missing leader.
    """
    shown, local, leader, fit, preview = map(spec.arguments.get, ("shown", "local", "leader", "fit", "preview"))
    owner, volume = shown.find(context) if shown else (subject(context), None)
    if not (volume := volume or local_resolution.measured_by(owner.run) or slices.main_volume(owner.run)):
        raise MonitorError(f"{owner.label} has no map.")
    sources = sources_for(context, owner, volume, local and local.key(context))
    options = spec.arguments["options"] or SurfaceOptions()
    scene = sources.scene(context, bool(preview), options.filter, leader.key(context) if leader and fit else None)
    if leader:
        try:
            first = sources_for(context, *leader.find(context))
            scene = scene._replace(leader=first.scene(context, bool(preview), options.filter))
        except (MonitorError, NotFetched):
            if not preview:
                raise
            scene = scene._replace(lacks_leader=True)  # the leader's own card says why
    drawn = draw_surface(scene, options, size, colour=owner.colour, label=owner.label, fine=fine, cancelled=cancelled)
    version = slices.caption("", volume, owner.run.step_name).removeprefix(", ")
    return drawn._replace(captions=(owner.label, version, sources.note))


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
)
KINDS = (ChartKind("surface", "Surface", _figure, _STORED, slow=True),)
