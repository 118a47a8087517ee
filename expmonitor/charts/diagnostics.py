"""Charts of one reconstruction's maps, noise and poses, as they are now."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from expmonitor.analysis import spectra
from expmonitor.analysis.trace import Trace
from expmonitor.charts.chart import DASHES, GREY, Chart, Guide, LegendEntry, Line, Picture, StyledRun, colour_of
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps import Map, MapStore, NotFetched, contrast
from expmonitor.charts.sections import main_volume
from expmonitor.charts.spec import Arguments
from expmonitor.errors import MonitorError
from expmonitor.model import Array, Image, Profile, Run, Volume

FSC_THRESHOLDS = (0.143, 0.5)
_MOST_FSC_CURVES = 6
_POSE_TOPICS = ("directions", "in_plane", "shifts")


def offer_topic(topic: str) -> Callable[[PlotContext], list[Arguments]]:
    """One chart, if the selected run has profiles of that topic or a particle file that gives them."""

    def choose(context: PlotContext) -> list[Arguments]:
        run = context.selected_run
        if run and (any(each.topic == topic for each in run.profiles) or (run.poses and topic in _POSE_TOPICS)):
            return [{}]
        return []

    return choose


def offer_directions(context: PlotContext) -> list[Arguments]:
    """Classes of 2-D images have none."""
    main = main_volume(context.selected.run) if context.selected else None
    return [] if main and main.stack else offer_topic("directions")(context)


def offer_noise_image(context: PlotContext) -> list[Arguments]:
    return [{}] if context.selected and _image(context.selected.run, "noise") else []


def offer_halves(context: PlotContext) -> list[Arguments]:
    return [{}] if context.selected and _separate_halves(context.selected.run, context.all_runs) else []


def offer_each_map(context: PlotContext) -> list[Arguments]:
    """The main map, and each difference map."""
    if not (run := context.selected_run):
        return []
    volumes = [main_volume(run), *(each for each in run.volumes if each.difference)]
    return [{"name": volume.name} for volume in volumes if volume and not volume.stack]


def _subject(context: PlotContext) -> StyledRun:
    if context.selected is None:
        raise MonitorError("This chart shows one run. Select one.")
    return context.selected


def _line(owner: StyledRun, name: str, x: Array, y: Array, **traits: Any) -> Line:
    return Line(owner.label, name, traits.pop("colour", owner.colour), Trace(x, y), **traits)


def _chart(title: str, x_label: str, y_label: str, lines: Iterable[Line], **traits: Any) -> Chart:
    lines = tuple(lines)
    legend = tuple(LegendEntry(line.metric, line.colour, line.style, line.shape == "bars") for line in lines)
    return Chart(title, x_label, y_label, lines, legend if len(lines) > 1 else (), **traits)


def _by_frequency(
    title: str, y_label: str, lines: Iterable[Line], cutoff: float | None, unit: str = "Å", **traits: Any
) -> Chart:
    guides = traits.pop("guides", ())
    if cutoff:
        guides = (Guide("x", cutoff, "cut-off"), *guides)
    return _chart(title, f"Resolution ({unit})", y_label, lines, reciprocal_x=True, guides=guides, **traits)


def _map(context: PlotContext, name: str) -> tuple[StyledRun, Volume, Map]:
    owner = _subject(context)
    if (volume := owner.run.volume(name)) is None:
        raise MonitorError(f"{owner.label} has no map {name!r}. Select a run that has one.")
    return owner, volume, context.maps.load(owner.run.location, volume)


def _noun(volume: Volume) -> str:
    return "step map" if volume.difference else "map"


def _histogram(owner: StyledRun, name: str, values: Array) -> Line:
    counts, edges = np.histogram(values.astype(float), 80)
    width = edges[1] - edges[0]
    heights = np.where(counts > 0, counts / max(len(values), 1) / width, np.nan)
    return _line(owner, name, edges[:-1] + width / 2, heights, shape="bars", width=width)


def histogram_chart(context: PlotContext, name: str) -> Chart:
    owner, volume, loaded = _map(context, name)
    lines = [_histogram(owner, "voxels", loaded.sample)]
    x, heights = lines[0].trace.x, lines[0].trace.y
    if (rate := volume.prior_rate) and not loaded.signed and len(loaded.sample):
        prior = rate * np.exp(-rate * x.clip(0))
        shown = (x >= 0) & (prior >= np.nanmin(heights) / 2)
        lines.append(_line(owner, "sparsity prior", x[shown], prior[shown], colour=colour_of(3), style=1))
    return _chart(f"Voxel values of the {_noun(volume)}", "Density", "probability density", lines, log_y=True)


def amplitude_chart(context: PlotContext, name: str) -> Chart:
    owner, volume, loaded = _map(context, name)
    amplitudes = loaded.spectrum[2]
    line = _histogram(owner, "amplitudes", np.log10(amplitudes[amplitudes > 0]))
    return _chart(f"Fourier amplitudes of the {_noun(volume)}", "log₁₀ amplitude", "probability density", [line])


def spectrum_chart(context: PlotContext, name: str) -> Chart:
    owner, volume, loaded = _map(context, name)
    frequency, power, _ = loaded.spectrum
    line = _line(owner, "power", frequency[1:], power[1:])
    return _by_frequency(
        f"Power spectrum of the {_noun(volume)}", "mean power", [line], volume.cutoff, loaded.unit, log_y=True
    )


def _measured_and_assumed(context: PlotContext, topic: str, title: str, y_label: str) -> Chart:
    owner, profiles = _subject(context), _profiles(context, topic)
    lines = [
        _line(owner, each.label, each.x, each.y, style=at % len(DASHES), colour=GREY if each.assumed else owner.colour)
        for at, each in enumerate(profiles)
    ]
    return _by_frequency(title, y_label, lines, profiles[0].cutoff)


def noise_chart(context: PlotContext) -> Chart:
    return _measured_and_assumed(context, "noise", "Noise by frequency", "variance")


def envelope_chart(context: PlotContext) -> Chart:
    return _measured_and_assumed(context, "envelope", "Envelope", "amplitude")


def _image(run: Run, topic: str) -> Image | None:
    return next((image for image in run.images if image.name == topic), None)


def noise_image_chart(context: PlotContext) -> Chart:
    run = _subject(context).run
    if (image := _image(run, "noise")) is None:
        raise MonitorError(f"{run.name} has no noise data.")
    if image.version is None:
        raise NotFetched(run.location, image.file)
    raster = image.load()
    picture = Picture(raster.values, raster.extent, contrast(raster.values, False), "viridis")
    return Chart(image.title, image.x_label, image.y_label, picture=picture)


def _profiles(context: PlotContext, topic: str) -> list[Profile]:
    run = _subject(context).run
    own = [profile for profile in run.profiles if profile.topic == topic]
    if not own and topic in _POSE_TOPICS and (poses := run.poses):
        if poses.version is None:
            raise NotFetched(run.location, poses.file)
        own = [each for each in context.maps.cached(("poses", poses), poses.load) if each.topic == topic]
    if not own:
        raise MonitorError(f"{run.name} has no {topic.replace('_', '-')} data.")
    return own


def _hammer(azimuth: Array, elevation: Array) -> tuple[Array, Array]:
    scale = np.sqrt(1 + np.cos(elevation) * np.cos(azimuth / 2))
    return 2 * np.cos(elevation) * np.sin(azimuth / 2) / scale, np.sin(elevation) / scale


def _unit_vectors(azimuth: Array, elevation: Array) -> Array:
    return np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], -1)


def _cells(points: Array, weights: Array, pixels: Array, norm: float) -> Array:
    """Each pixel takes its nearest point's weight over the mean weight, unless no point is near."""
    from scipy.spatial import KDTree

    tree = KDTree(points)
    spacing = np.quantile(tree.query(points, 2, p=norm)[0][:, 1], 0.8) if len(points) > 1 else 0.2
    nearest = tree.query(pixels)[1]
    distance = np.linalg.norm(pixels - points[nearest], norm, axis=-1)
    return np.where(
        distance <= (0.8 if norm == 2 else 0.51) * spacing, weights[nearest] / (weights.mean() or 1), np.nan
    )


def directions_chart(context: PlotContext) -> Chart:
    """On Hammer's projection, which keeps areas."""
    profile = _profiles(context, "directions")[0]
    assert profile.weight is not None
    x, y = np.meshgrid(np.linspace(-2, 2, 400), np.linspace(-1, 1, 200), indexing="ij")
    z = np.sqrt(1 - x**2 / 8 - y**2 / 2 + 1e-12)
    pixels = _unit_vectors(2 * np.arctan2(z * x / 2**0.5, 2 * z**2 - 1), np.arcsin((2**0.5 * z * y).clip(-1, 1)))
    values = _cells(_unit_vectors(np.radians(profile.x), np.radians(profile.y)), profile.weight, pixels, 2)
    values[x**2 / 4 + y**2 > 1] = np.nan
    sweep = np.linspace(-np.pi, np.pi, 61)
    meridians = [_hammer(np.full(61, azimuth), sweep / 2) for azimuth in sweep[::10]]
    parallels = [_hammer(sweep, np.full(61, elevation)) for elevation in sweep[10:-1:10] / 2]
    picture = Picture(values, (-2, 2, -1, 1), (0, contrast(values, False)[1]), "viridis")
    notes = ("relative to the mean",)
    return Chart("View directions", picture=picture, notes=notes, bare=True, outlines=(*meridians, *parallels))


def in_plane_chart(context: PlotContext) -> Chart:
    profile = _profiles(context, "in_plane")[0]
    bars = _line(_subject(context), "probability", profile.x, profile.y, shape="bars", width=360 / len(profile.x))
    names = tuple((float(angle), f"{angle}°") for angle in range(0, 361, 90))
    return _chart("In-plane angles", "Angle", "probability", [bars], x_names=names)


def shifts_chart(context: PlotContext) -> Chart:
    profile = _profiles(context, "shifts")[0]
    assert profile.weight is not None
    reach = 1.35 * float(np.abs([profile.x, profile.y]).max()) or 1.0
    pixels = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 200)] * 2, indexing="ij"), -1)
    values = _cells(np.column_stack([profile.x, profile.y]), profile.weight, pixels, np.inf) * profile.weight.mean()
    picture = Picture(values, (-reach, reach, -reach, reach), (0, float(profile.weight.max()) or 1), "viridis")
    return Chart("Shifts", "x (Å)", "y (Å)", picture=picture, notes=("probability",))


def _fsc_chart(
    title: str, lines: list[Line], judged: Line, cutoff: float | None, unit: str, notes: tuple[str, ...]
) -> Chart:
    guides = []
    for threshold in FSC_THRESHOLDS:
        length = spectra.resolution(judged.trace.x, judged.trace.y, threshold)
        text = f"{threshold}: {length:.1f} {unit}" if length else f"{threshold}"
        # Past the cut-off the maps agree because of their shared constraints, not because of the data.
        if length and cutoff and 1 / length > cutoff:
            text += f", but data end at {1 / cutoff:.0f} {unit}"
        elif (judged.trace.y[1:] >= threshold).all():
            text += ", at Nyquist"
        guides.append(Guide("y", threshold, text))
    low = min(0.0, *(line.trace.y_span[0] for line in lines if line.trace.y_span), 0.0) - 0.03
    return _by_frequency(
        title, "correlation", lines, cutoff, unit, guides=tuple(guides), notes=notes, y_limits=(low, 1.03)
    )


def saved_fsc_chart(context: PlotContext) -> Chart:
    """As the job wrote it: by iteration, or post-processing's four curves."""
    owner, profiles = _subject(context), _profiles(context, "fsc")
    if profiles[0].step is None:
        lines = [_line(owner, each.label, each.x, each.y, colour=colour_of(i)) for i, each in enumerate(profiles)]
        return _fsc_chart("FSC of the halves", lines, lines[0], profiles[0].cutoff, "Å", ())
    rows = np.unique(np.linspace(len(profiles) - 1, 0, _MOST_FSC_CURVES).round().astype(int))
    lines = [
        _line(
            owner, f"it {profiles[row].step:g}", profiles[row].x, profiles[row].y, colour=f"{owner.colour}{alpha:02x}"
        )
        for row, alpha in zip(rows, [*np.linspace(45, 150, len(rows) - 1).astype(int), 255], strict=True)
    ]
    return _fsc_chart("Gold-standard FSC by iteration", lines, lines[-1], profiles[-1].cutoff, "Å", ())


def guinier_chart(context: PlotContext) -> Chart:
    owner, profiles = _subject(context), _profiles(context, "guinier")
    lines = [_line(owner, each.label, each.x, each.y, colour=colour_of(i)) for i, each in enumerate(profiles)]
    return _chart("Guinier plot", "Frequency² (1/Å²)", "log amplitude", lines)


def _separate_halves(run: Run, others: Sequence[Run]) -> list[tuple[Run, Volume]]:
    """This run's newest map and its other half, where another run made that. Empty if there is no such pair."""
    for own in reversed(run.volumes):
        if own.other_half and own.other_half.run != run.id and not own.difference:
            other = next((each for each in others if each.id == own.other_half.run), None)
            if other and (theirs := other.volume(own.other_half.name)):
                return [(run, own), (other, theirs)]
    return []


def map_fsc_chart(maps: MapStore, owner: StyledRun, first: Volume, other: Run, second: Volume, fit: bool) -> Chart:
    keys = (owner.run.location, first), (other.location, second)

    def measure() -> tuple[Array, Array, str, str]:
        a, b = maps.pair(*keys, fit=fit)
        return *spectra.fsc(a.finite, b.finite, a.voxel), b.note, a.unit

    frequency, correlation, note, unit = maps.cached(("fsc", *keys, fit), measure)
    line = _line(owner, "FSC", frequency, correlation)
    notes, title = [], "FSC of the halves"
    if fit:
        notes.append(f"fitted first: {note}")
    if first.other_half != (other.id, second.name) and second.other_half != (owner.run.id, first.name):
        notes.append("not independent halves: agreement, not resolution")
        title = "FSC of the two maps"
    return _fsc_chart(title, [line], line, first.cutoff, unit, tuple(notes))


def halves_fsc_chart(context: PlotContext) -> Chart:
    owner = _subject(context)
    if not (halves := _separate_halves(owner.run, context.all_runs)):
        raise MonitorError(f"The other half of {owner.label} is not open. Add the folder that holds both.")
    # In a fixed order, so that selecting the other half does not fit them again.
    (run, first), (other, second) = sorted(halves, key=lambda half: half[0].location)
    return map_fsc_chart(context.maps, owner._replace(run=run), first, other, second, fit=True)
