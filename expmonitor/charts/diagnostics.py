"""Charts of one reconstruction's maps, noise and poses, as they are now."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from expmonitor.analysis import spectra
from expmonitor.analysis.trace import Trace
from expmonitor.charts.chart import GREY, Chart, Guide, Key, Line, Picture, StyledRun, colour_of
from expmonitor.charts.maps import Map, MapStore, Missing, contrast
from expmonitor.charts.scene import PlotContext
from expmonitor.errors import MonitorError
from expmonitor.model import Array, Profile, Run, Volume

FSC_THRESHOLDS = (0.143, 0.5)
_NOISES = {"train_noise": "train", "test_noise": "test", "assumed_noise": "assumed"}
_MOST_FSC_CURVES = 6


def _subject(scene: PlotContext) -> StyledRun:
    if scene.selected is None:
        raise MonitorError("This chart shows one run. Select one.")
    return scene.selected


def _line(owner: StyledRun, name: str, x: Array, y: Array, **traits: Any) -> Line:
    return Line(owner.label, name, traits.pop("colour", owner.colour), Trace(x, y), **traits)


def _chart(title: str, x_label: str, y_label: str, lines: Iterable[Line], **traits: Any) -> Chart:
    lines = tuple(lines)
    legend = tuple(Key(line.metric, line.colour, line.style, line.shape == "bars") for line in lines)
    return Chart(title, x_label, y_label, lines, legend if len(lines) > 1 else (), **traits)


def _by_frequency(title: str, y_label: str, lines: Iterable[Line], run: Run, unit: str = "Å", **traits: Any) -> Chart:
    cutoff = (Guide("x", run.facts["cutoff"], "cut-off"),) if "cutoff" in run.facts else ()
    guides = cutoff + traits.pop("guides", ())
    return _chart(title, f"Resolution ({unit})", y_label, lines, reciprocal_x=True, guides=guides, **traits)


def _map(scene: PlotContext, name: str) -> tuple[StyledRun, Map, str]:
    owner = _subject(scene)
    if (volume := owner.run.volume(name)) is None:
        raise MonitorError(f"{owner.label} has no map {name!r}. Select a run that has one.")
    return owner, scene.maps.load(owner.run.location, volume), "step map" if volume.difference else "map"


def _histogram(owner: StyledRun, name: str, values: Array) -> Line:
    counts, edges = np.histogram(values.astype(float), 80)
    width = edges[1] - edges[0]
    heights = np.where(counts > 0, counts / max(len(values), 1) / width, np.nan)
    return _line(owner, name, edges[:-1] + width / 2, heights, shape="bars", width=width)


def histogram_chart(scene: PlotContext, name: str) -> Chart:
    owner, loaded, what = _map(scene, name)
    lines = [_histogram(owner, "voxels", loaded.sample)]
    x, heights = lines[0].trace.x, lines[0].trace.y
    if (rate := owner.run.facts.get("prior_rate")) and not loaded.signed and len(loaded.sample):
        prior = rate * np.exp(-rate * x.clip(0))
        shown = (x >= 0) & (prior >= np.nanmin(heights) / 2)
        lines.append(_line(owner, "sparsity prior", x[shown], prior[shown], colour=colour_of(3), style=1))
    return _chart(f"Voxel values of the {what}", "Density", "probability density", lines, log_y=True)


def amplitude_chart(scene: PlotContext, name: str) -> Chart:
    owner, loaded, what = _map(scene, name)
    amplitudes = loaded.spectrum[2]
    line = _histogram(owner, "amplitudes", np.log10(amplitudes[amplitudes > 0]))
    return _chart(f"Fourier amplitudes of the {what}", "log₁₀ amplitude", "probability density", [line])


def spectrum_chart(scene: PlotContext, name: str) -> Chart:
    owner, loaded, what = _map(scene, name)
    frequency, power, _ = loaded.spectrum
    line = _line(owner, "power", frequency[1:], power[1:])
    return _by_frequency(f"Power spectrum of the {what}", "mean power", [line], owner.run, loaded.unit, log_y=True)


def _rings(run: Run, plane: str) -> tuple[Array, Array]:
    frequency, means = spectra.ring_means(_in_use(run, plane), run.facts.get("voxel_size", 1.0))
    return frequency[np.isfinite(means)], means[np.isfinite(means)]


def _in_use(run: Run, plane: str) -> Array:
    """Beyond the cut-off nothing is estimated."""
    image = run.planes[plane]
    offsets = (np.arange(len(image)) - len(image) // 2) / (len(image) * run.facts.get("voxel_size", 1.0))
    return np.where(np.hypot(offsets, offsets[:, None]) <= run.facts.get("cutoff", np.inf), image, np.nan)


def noise_chart(scene: PlotContext) -> Chart:
    owner = _subject(scene)
    planes = {name: word for name, word in _NOISES.items() if name in owner.run.planes}
    planes |= {"noise": "estimated"} if "noise" in owner.run.planes and "train_noise" not in planes else {}
    lines = [
        _line(owner, word, *_rings(owner.run, name), style=style, colour=GREY if word == "assumed" else owner.colour)
        for style, (name, word) in enumerate(planes.items())
    ]
    return _by_frequency("Noise by frequency", "variance", lines, owner.run)


def noise_image_chart(scene: PlotContext) -> Chart:
    run = _subject(scene).run
    image = _in_use(run, "noise")
    step = 1 / (len(image) * run.facts.get("voxel_size", 1.0))
    rows = np.flatnonzero(np.isfinite(image).any(axis=0) | (np.arange(len(image)) == len(image) // 2))
    low, high = (rows[0] - len(image) // 2 - 0.5) * step, (rows[-1] - len(image) // 2 + 0.5) * step
    picture = Picture(image[np.ix_(rows, rows)], (low, high, low, high), contrast(image, False), "viridis")
    return Chart("Noise variance", "Frequency (1/Å)", "Frequency (1/Å)", picture=picture)


def envelope_chart(scene: PlotContext) -> Chart:
    owner = _subject(scene)
    frequency, envelope = _rings(owner.run, "envelope")
    lines = [_line(owner, "estimated", frequency, envelope)]
    if b_factor := owner.run.facts.get("b_factor"):
        prior = np.exp(-b_factor * frequency**2 / 4)
        lines.append(_line(owner, f"prior, B = {b_factor:g} Å²", frequency, prior, colour=GREY, style=1))
    return _by_frequency("Envelope", "amplitude", lines, owner.run)


def _profiles(scene: PlotContext, topic: str) -> list[Profile]:
    run = _subject(scene).run
    own = [profile for profile in run.profiles if profile.topic == topic]
    if not own and (particles := run.particles):
        if particles.version is None:
            raise Missing(run.location, particles.file)
        own = [each for each in scene.maps.remembered(("poses", particles), particles.load) if each.topic == topic]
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


def directions_chart(scene: PlotContext) -> Chart:
    """On Hammer's projection, which keeps areas."""
    profile = _profiles(scene, "directions")[0]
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


def in_plane_chart(scene: PlotContext) -> Chart:
    profile = _profiles(scene, "in_plane")[0]
    bars = _line(_subject(scene), "probability", profile.x, profile.y, shape="bars", width=360 / len(profile.x))
    names = tuple((float(angle), f"{angle}°") for angle in range(0, 361, 90))
    return _chart("In-plane angles", "Angle", "probability", [bars], x_names=names)


def shifts_chart(scene: PlotContext) -> Chart:
    profile = _profiles(scene, "shifts")[0]
    assert profile.weight is not None
    reach = 1.35 * float(np.abs([profile.x, profile.y]).max()) or 1.0
    pixels = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 200)] * 2, indexing="ij"), -1)
    values = _cells(np.column_stack([profile.x, profile.y]), profile.weight, pixels, np.inf) * profile.weight.mean()
    picture = Picture(values, (-reach, reach, -reach, reach), (0, float(profile.weight.max()) or 1), "viridis")
    return Chart("Shifts", "x (Å)", "y (Å)", picture=picture, notes=("probability",))


def _fsc_chart(title: str, lines: list[Line], judged: Line, run: Run, unit: str, notes: tuple[str, ...]) -> Chart:
    guides = []
    for threshold in FSC_THRESHOLDS:
        length = spectra.resolution(judged.trace.x, judged.trace.y, threshold)
        text = f"{threshold}: {length:.1f} {unit}" if length else f"{threshold}"
        # Past the cut-off the maps agree because of their shared constraints, not because of the data.
        if length and 1 / length > run.facts.get("cutoff", np.inf):
            text += f", but data end at {1 / run.facts['cutoff']:.0f} {unit}"
        elif (judged.trace.y[1:] >= threshold).all():
            text += ", the finest shell"
        guides.append(Guide("y", threshold, text))
    low = min(0.0, *(line.trace.y_span[0] for line in lines if line.trace.y_span), 0.0) - 0.03
    return _by_frequency(
        title, "correlation", lines, run, unit, guides=tuple(guides), notes=notes, y_limits=(low, 1.03)
    )


def saved_fsc_chart(scene: PlotContext) -> Chart:
    """As the job wrote it: by iteration, or post-processing's four curves."""
    owner, profiles = _subject(scene), _profiles(scene, "fsc")
    if profiles[0].step is None:
        lines = [_line(owner, each.label, each.x, each.y, colour=colour_of(i)) for i, each in enumerate(profiles)]
        return _fsc_chart("FSC of the halves", lines, lines[0], owner.run, "Å", ())
    rows = np.unique(np.linspace(len(profiles) - 1, 0, _MOST_FSC_CURVES).round().astype(int))
    lines = [
        _line(
            owner, f"it {profiles[row].step:g}", profiles[row].x, profiles[row].y, colour=f"{owner.colour}{alpha:02x}"
        )
        for row, alpha in zip(rows, [*np.linspace(45, 150, len(rows) - 1).astype(int), 255], strict=True)
    ]
    return _fsc_chart("Gold-standard FSC by iteration", lines, lines[-1], owner.run, "Å", ())


def guinier_chart(scene: PlotContext) -> Chart:
    owner, profiles = _subject(scene), _profiles(scene, "guinier")
    lines = [_line(owner, each.label, each.x, each.y, colour=colour_of(i)) for i, each in enumerate(profiles)]
    return _chart("Guinier plot", "Frequency² (1/Å²)", "log amplitude", lines)


def other_half(run: Run, others: Iterable[Run]) -> Run | None:
    match = re.fullmatch(r"(.*[/:]partition)([01])", run.location)
    wanted = match and f"{match[1]}{1 - int(match[2])}"
    return next((other for other in others if other.location == wanted and other.volumes), None)


def map_fsc_chart(
    maps: MapStore, owner: StyledRun, first: Volume, other: Run, second: Volume, fit: bool, halves: bool
) -> Chart:
    keys = (owner.run.location, first), (other.location, second)

    def measure() -> tuple[Array, Array, str, str]:
        a, b = maps.pair(*keys, fit=fit)
        return *spectra.fsc(a.finite, b.finite, a.voxel), b.note, a.unit

    frequency, correlation, note, unit = maps.remembered(("fsc", *keys, fit), measure)
    line = _line(owner, "FSC", frequency, correlation)
    notes = (f"fitted first: {note}",) * fit + ("not independent halves: agreement, not resolution",) * (not halves)
    return _fsc_chart("FSC of the halves" if halves else "FSC of the two maps", [line], line, owner.run, unit, notes)


def halves_fsc_chart(scene: PlotContext) -> Chart:
    owner = _subject(scene)
    if not (other := other_half(owner.run, scene.others)):
        raise MonitorError(f"The other half of {owner.label} is not open. Add the folder that holds both.")
    first, second = sorted([owner.run, other], key=lambda run: run.location)
    volumes = [run.volume(run.volumes[0].name) or run.volumes[0] for run in (first, second)]
    return map_fsc_chart(scene.maps, owner._replace(run=first), volumes[0], second, volumes[1], True, True)
