"""Charts of one reconstruction's maps, noise, defocus and aberrations."""

from collections.abc import Callable
from functools import partial

import numpy as np

from expmonitor.charts.chart import DASHES, GREY, Chart, Line, Picture, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.one_run import (
    by_frequency,
    histogram_line,
    offer_topic,
    plain_chart,
    profiles_of,
    run_line,
    subject,
)
from expmonitor.charts.drawing.colours import DIVERGING, part_colour
from expmonitor.charts.maps.loaded_map import Map, NotFetched, contrast
from expmonitor.charts.maps.slices import main_volume
from expmonitor.charts.spec import Arguments, ChartKind, Offer, Page, StoredArgument
from expmonitor.model.data import Array, Image, Volume
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run

_MOST_ABERRATIONS = 8


def _offer_noise_image(context: PlotContext) -> list[Arguments]:
    """Offer the image of the noise variance if the selected run has one."""
    return [{}] if context.selected and _noise_image(context.selected.run) else []


def _offer_each_map(context: PlotContext) -> list[Arguments]:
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
    heights = counts / max(len(values), 1) / (edges[1] - edges[0])
    return histogram_line(owner, name, np.where(counts > 0, heights, np.nan), edges)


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


def _offer_aberrations(context: PlotContext) -> list[Arguments]:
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


def _topic_kind(topic: str, title: str, build: Callable[[PlotContext], Chart], page: Page, position: int) -> ChartKind:
    return ChartKind(topic, title, build, offers=(Offer(page, position, offer_topic(topic)),))


_OF_EACH_MAP = Offer(Page.DIAGNOSTICS, 70, _offer_each_map)
_NOISE_IMAGE = Offer(Page.DIAGNOSTICS, 81, _offer_noise_image)
_ABERRATIONS = Offer(Page.OVERVIEW, 42, _offer_aberrations)
_map_kind = partial(ChartKind, stored=(StoredArgument("name"),), offers=(_OF_EACH_MAP,), slow=True)
_noise_chart = partial(profiles_chart, "noise", "Noise by frequency", "variance")
_envelope_chart = partial(profiles_chart, "envelope", "Envelope", "amplitude")
KINDS = (
    _map_kind("histogram", "Voxel values", histogram_chart),
    _map_kind("spectrum", "Power spectrum", spectrum_chart),
    _map_kind("amplitudes", "Fourier amplitudes", amplitude_chart),
    _topic_kind("noise", "Noise by frequency", _noise_chart, Page.DIAGNOSTICS, 80),
    _topic_kind("envelope", "Envelope", _envelope_chart, Page.DIAGNOSTICS, 82),
    _topic_kind("frame_b_factors", "B-factors by frame", frame_factors_chart, Page.OVERVIEW, 40),
    _topic_kind("defocus", "Defocus", defocus_chart, Page.OVERVIEW, 41),
    ChartKind("noise_image", "Noise variance", noise_image_chart, offers=(_NOISE_IMAGE,)),
    ChartKind("aberrations", "Aberrations", aberrations_chart, (StoredArgument("file"),), (_ABERRATIONS,)),
)
