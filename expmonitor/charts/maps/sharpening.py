"""Finds the B-factor with which to sharpen a map, from the best evidence that its run has."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.maps import masking, spectra
from expmonitor.analysis.maps.filtering import Filter, guinier_filter, signal_power
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.job_text import known_number
from expmonitor.charts.cryoem.lineage import job_name, jobs_beside
from expmonitor.charts.maps.half_maps import HalfMaps, find_halves
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.store import MapKey, MapStore
from expmonitor.model.data import Volume
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run

_THRESHOLD = 0.143


class Sharpening(NamedTuple):
    """The way to find a map's B-factor: as a later job recorded it, from the half maps, or else from the map alone."""

    method: str  # how it is found, as the end of a sentence
    sources: tuple[MapKey, ...]  # the maps that must be downloaded first
    find: Callable[..., Filter]  # takes those maps once they are downloaded; only workers call it


def sharpening_of(context: PlotContext, run: Run, volume: Volume, low_pass: float) -> Sharpening:
    """Choose how to sharpen one of a run's maps. The filter keeps a `low_pass`, or else ends at the resolution."""
    if not (halves := _halves_behind(context, run, volume)):
        resolution = known_number(run.summary, "resolution") if volume == run.volume(volume.name) else None
        find = partial(_from_map, context.maps, resolution, low_pass)
        return Sharpening("from a Guinier fit of the map alone", ((run.location, volume),), find)
    files = tuple(f"{job_name(run)}/{half.file}" for _, half in (halves.first, halves.second))
    for job in reversed(jobs_beside(run, context.all_runs)):
        b_factor = known_number(job.summary, "b_factor")
        if b_factor and any(str(value).endswith(files) for value in job.params.values()):
            recorded = (low_pass or round(known_number(job.summary, "resolution") or 0, 1), float(round(b_factor)))
            return Sharpening(f"as {job_name(job)} recorded it", (), partial(Filter, *recorded))
    find = partial(_from_halves, context.maps, halves.fit, low_pass)
    return Sharpening("from a Guinier fit of the FSC-weighted half maps", (halves.first, halves.second), find)


def _halves_behind(context: PlotContext, run: Run, volume: Volume) -> HalfMaps | None:
    """Return the halves of the same step that are named after the map, or any of that step if it is the main map."""
    halves = [each for each in run.volumes if each.other_half and each.step == volume.step]
    named = [each for each in halves if volume.name in each.name]
    is_main = volume.name == run.volumes[0].name
    return find_halves(replace(run, volumes=tuple(named or (halves if is_main else ()))), (run, *context.all_runs))


def _with_pixel_size(loaded: Map) -> Map:
    if not loaded.density.voxel_size:
        raise MonitorError("A Guinier fit needs the map's pixel size. Write it into the header, or type a B-factor.")
    return loaded


def _from_map(maps: MapStore, resolution: float | None, low_pass: float, key: MapKey) -> Filter:
    frequency, power, _ = _with_pixel_size(maps.load(*key)).spectrum
    return guinier_filter(frequency, power, resolution, low_pass)


def _from_halves(maps: MapStore, fit: bool, low_pass: float, first: MapKey, second: MapKey) -> Filter:
    """Fit the unmasked sum of the halves, weighted by their corrected FSC under a mask, as relion_postprocess does."""
    a, b = map(_with_pixel_size, HalfMaps(first, second, fit).load(maps))
    fsc = masking.masked_fsc(a.finite, b.finite, masking.soft_mask(a.finite, b.finite, a.voxel), a.voxel, a.axes)
    if not (resolution := spectra.resolution(fsc.frequency, fsc.corrected, _THRESHOLD)):
        raise MonitorError("The half maps do not correlate, so there is no signal to fit. Type a B-factor instead.")
    _, power = spectra.power_spectrum(spectra.transform(a.finite + b.finite), a.data.shape, a.voxel, a.axes)
    if first[1].is_filtered:  # Regularisation has multiplied each shell's amplitudes by its FSC.
        power = power / np.fmax(fsc.unmasked, _THRESHOLD) ** 2
    return guinier_filter(fsc.frequency, signal_power(power, fsc.corrected), resolution, low_pass)
