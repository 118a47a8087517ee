"""Charts of one reconstruction's maps and noise, and helpers for all charts of a single run."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.chart import DASHES, GREY, Chart, Guide, LegendEntry, Line, Picture, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.drawing.colours import DIVERGING, part_colour
from expmonitor.charts.maps.loaded_map import Map, NotFetched, SampleNotFetched, contrast
from expmonitor.charts.maps.slices import main_volume
from expmonitor.charts.spec import Arguments
from expmonitor.model.data import Array, Artifact, Image, Volume
from expmonitor.model.errors import MonitorError
from expmonitor.model.profile import PoseFile, Profile
from expmonitor.model.run import Run

_POSE_TOPICS = ("directions", "in_plane", "shifts")
_MOST_ABERRATIONS = 8


class ParticlesNotFetched(NotFetched):
    """The newest particle file is needed, but has not been downloaded."""

    def __init__(self, location: str, particles: PoseFile) -> None:
        super().__init__(location, particles.file)
        self.size, self.is_large = particles.size, particles.is_large


def offer_topic(topic: str) -> Callable[[PlotContext], list[Arguments]]:
    """Return a function that offers one chart if the selected run has data on this topic."""

    def choose(context: PlotContext) -> list[Arguments]:
        run = context.selected_run
        has_topic = run and (any(each.topic == topic for each in run.profiles) or (run.poses and topic in _POSE_TOPICS))
        return [{}] if has_topic else []

    return choose


def subject(context: PlotContext) -> StyledRun:
    """Return the selected run, or raise `MonitorError` if there is none."""
    if context.selected is None:
        raise MonitorError("This chart shows one run. Select one.")
    return context.selected


def run_line(owner: StyledRun, name: str, x: Array, y: Array, **options: Any) -> Line:
    """Return a line that belongs to a run, by default in the run's colour."""
    return Line(owner.label, name, options.pop("colour", owner.colour), Trace(x, y), **options)


def plain_chart(title: str, x_label: str, y_label: str, lines: Iterable[Line], **options: Any) -> Chart:
    """Return a chart of these lines, with a legend if there are several."""
    lines = tuple(lines)
    legend = tuple(LegendEntry(line.metric, line.colour, line.style, line.shape == "bars") for line in lines)
    return Chart(title, x_label, y_label, lines, legend if len(lines) > 1 else (), **options)


def by_frequency(
    title: str, y_label: str, lines: Iterable[Line], cutoff: float | None, unit: str = "Å", **options: Any
) -> Chart:
    """Return a chart over spatial frequency, whose x axis is labelled with resolutions."""
    guides = options.pop("guides", ())
    if cutoff:
        guides = (Guide("x", cutoff, "cut-off"), *guides)
    return plain_chart(title, f"Resolution ({unit})", y_label, lines, reciprocal_x=True, guides=guides, **options)


def _sampled_poses(location: str, poses: Artifact[tuple[Profile, ...]]) -> tuple[Profile, ...]:
    """Return the poses in a sample of a file that has not been downloaded, or raise `NotFetched` for what is needed."""
    if not isinstance(poses, PoseFile):
        raise NotFetched(location, poses.file)
    if not (poses.is_large and poses.from_preview):
        raise ParticlesNotFetched(location, poses)
    if not (poses.preview and (sample := poses.preview.load()).planes):
        raise SampleNotFetched(location, poses.file)
    return poses.from_preview(sample)


def profiles_of(context: PlotContext, topic: str) -> list[Profile]:
    """Return the selected run's profiles on a topic, reading its particle file if necessary."""
    run = subject(context).run
    own = [profile for profile in run.profiles if profile.topic == topic]
    if not own and topic in _POSE_TOPICS and (poses := run.poses):
        load = poses.load if poses.version is not None else partial(_sampled_poses, run.location, poses)
        own = [each for each in context.maps.cached(("poses", poses), load) if each.topic == topic]
    if not own:
        raise MonitorError(f"{run.name} has no {topic.replace('_', '-')} data.")
    return own


def offer_noise_image(context: PlotContext) -> list[Arguments]:
    """Offer the image of the noise variance if the selected run has one."""
    return [{}] if context.selected and _noise_image(context.selected.run) else []


def offer_each_map(context: PlotContext) -> list[Arguments]:
    """Offer a chart for the main map and for each difference map."""
    if not (run := context.selected_run):
        return []
    volumes = [main_volume(run), *(each for each in run.volumes if each.difference)]
    return [{"name": volume.name} for volume in volumes if volume and not volume.stack]


def _map(context: PlotContext, name: str) -> tuple[StyledRun, Volume, Map]:
    owner = subject(context)
    if (volume := owner.run.volume(name)) is None:
        raise MonitorError(f"{owner.label} has no map {name!r}. Select a run that has one.")
    return owner, volume, context.maps.load(owner.run.location, volume)


def _map_word(volume: Volume) -> str:
    return "step map" if volume.difference else "map"


def _histogram(owner: StyledRun, name: str, values: Array) -> Line:
    counts, edges = np.histogram(values.astype(float), 80)
    width = edges[1] - edges[0]
    heights = np.where(counts > 0, counts / max(len(values), 1) / width, np.nan)
    return run_line(owner, name, edges[:-1] + width / 2, heights, shape="bars", width=width)


def histogram_chart(context: PlotContext, name: str) -> Chart:
    """Return the histogram of a map's voxel values, with the sparsity prior if there is one."""
    owner, volume, loaded = _map(context, name)
    lines = [_histogram(owner, "voxels", loaded.sample)]
    x, heights = lines[0].trace.x, lines[0].trace.y
    if (rate := volume.prior_rate) and not loaded.signed and len(loaded.sample):
        prior = rate * np.exp(-rate * x.clip(0))
        shown = (x >= 0) & (prior >= np.nanmin(heights) / 2)
        lines.append(run_line(owner, "sparsity prior", x[shown], prior[shown], colour=part_colour(3), style=1))
    return plain_chart(f"Voxel values of the {_map_word(volume)}", "Density", "probability density", lines, log_y=True)


def amplitude_chart(context: PlotContext, name: str) -> Chart:
    """Return the histogram of a map's Fourier amplitudes."""
    owner, volume, loaded = _map(context, name)
    amplitudes = loaded.spectrum[2]
    line = _histogram(owner, "amplitudes", np.log10(amplitudes[amplitudes > 0]))
    title = f"Fourier amplitudes of the {_map_word(volume)}"
    return plain_chart(title, "log₁₀ amplitude", "probability density", [line])


def spectrum_chart(context: PlotContext, name: str) -> Chart:
    """Return a map's radially averaged power spectrum."""
    owner, volume, loaded = _map(context, name)
    frequency, power, _ = loaded.spectrum
    line = run_line(owner, "power", frequency[1:], power[1:])
    title = f"Power spectrum of the {_map_word(volume)}"
    return by_frequency(title, "mean power", [line], volume.cutoff, loaded.unit, log_y=True)


def profiles_chart(topic: str, title: str, y_label: str, context: PlotContext) -> Chart:
    """Return the measured and the assumed curves on a topic, such as the noise variance, by frequency."""
    owner, profiles = subject(context), profiles_of(context, topic)
    lines = []
    for at, each in enumerate(profiles):
        colour = GREY if each.assumed else owner.colour
        lines.append(run_line(owner, each.label, each.x, each.y, style=at % len(DASHES), colour=colour))
    return by_frequency(title, y_label, lines, profiles[0].cutoff)


def frame_factors_chart(context: PlotContext) -> Chart:
    """Return the B-factor that polishing estimated for each movie frame."""
    factors = profiles_of(context, "frame_b_factors")[0]
    line = run_line(subject(context), factors.label, factors.x, factors.y, shape="dotted_line")
    return plain_chart("B-factors by frame", "Movie frame", "B-factor (Å²)", [line], x_is_whole=True)


def defocus_chart(context: PlotContext) -> Chart:
    """Return the histogram of the particles' refined defocus."""
    bins = profiles_of(context, "defocus")[0]
    bars = run_line(subject(context), bins.label, bins.x, bins.y, shape="bars", width=float(bins.x[1] - bins.x[0]))
    return plain_chart("Defocus of the particles", "Defocus (µm)", "Particles", [bars])


def offer_aberrations(context: PlotContext) -> list[Arguments]:
    """Offer the selected run's first few images of aberrations."""
    images = context.selected_run.images if context.selected_run else ()
    return [{"file": each.file} for each in images if each.name == "aberrations"][:_MOST_ABERRATIONS]


def aberrations_chart(context: PlotContext, file: str = "") -> Chart:
    """Return the phase error over the Fourier plane that is stored in `file`, or else the first one."""
    run = subject(context).run
    image = next((each for each in run.images if each.name == "aberrations" and file in ("", each.file)), None)
    if image is None:
        raise MonitorError(f"{run.name} has no such image of aberrations. Select a CtfRefine job that fitted them.")
    return _image_chart(run, image, is_signed=True, quantity="Phase error (radians)")


def _noise_image(run: Run) -> Image | None:
    return next((image for image in run.images if image.name == "noise"), None)


def noise_image_chart(context: PlotContext) -> Chart:
    """Return the noise variance over the Fourier plane."""
    run = subject(context).run
    if (image := _noise_image(run)) is None:
        raise MonitorError(f"{run.name} has no noise data.")
    return _image_chart(run, image)


def _image_chart(run: Run, image: Image, is_signed: bool = False, quantity: str = "") -> Chart:
    if image.version is None:
        raise NotFetched(run.location, image.file)
    raster = image.load()
    levels, colours = contrast(raster.values, is_signed), DIVERGING if is_signed else "viridis"
    picture = Picture(raster.values, raster.extent, levels, colours, quantity=quantity)
    return Chart(image.title, image.x_label, image.y_label, picture=picture)
