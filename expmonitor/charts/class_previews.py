"""A gallery of 3-D classes whose maps are still on their host."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from expmonitor.charts.classes import ClassGallery, GalleryOptions, gallery
from expmonitor.charts.map_store import MapStore
from expmonitor.charts.maps import NotFetched, PreviewMap
from expmonitor.errors import MonitorError
from expmonitor.model.classes import Classification
from expmonitor.model.data import Volume
from expmonitor.model.run import Run


def newest_classes(run: Run) -> Classification:
    """With the previews of its maps, which only the run's own volumes carry."""
    classes, previews = run.classifications[-1], {each.file: each.preview for each in run.volumes if each.preview}
    volumes = tuple(each and replace(each, preview=previews.get(each.file)) for each in classes.volumes)
    return replace(classes, volumes=volumes)


def previewed(classes: Classification) -> dict[int, Volume]:
    """The maps that are not here, by class. Every image of a stack is in view, so a stack comes whole."""
    volumes = () if classes.is_2d else classes.volumes
    return {number: volume for number, volume in enumerate(volumes, 1) if volume and volume.version is None}


def planes_in_view(options: GalleryOptions) -> tuple[tuple[int, float], ...]:
    return () if options.view == "surface" else tuple(("xyz".index(name), options.position) for name in options.axes)


def best_gallery(maps: MapStore, location: str, classes: Classification, options: GalleryOptions) -> ClassGallery:
    """Slices stand in for projections until all maps are whole, since the two cannot share a contrast."""
    if not (volumes := previewed(classes)):
        return gallery(maps, location, classes, options)
    waits = options.view == "projection"
    shown = gallery(maps, location, classes, replace(options, view="slice") if waits else options, previews=True)
    coarsest = max(_stride(maps, location, volume, options) for volume in volumes.values())
    label = "Preview" if coarsest == 1 else f"Preview, as coarse as 1 voxel in {coarsest}"
    note = f"{label}: {shown.note}"
    if waits:
        note += "; projections wait for the whole maps"
    return replace(shown, note=note)


def _stride(maps: MapStore, location: str, volume: Volume, options: GalleryOptions) -> int:
    with suppress(MonitorError, NotFetched):  # the gallery holds that failure
        if isinstance(loaded := maps.best(location, volume), PreviewMap):
            coarse = loaded.preview.coarse
            strides = (loaded.stride(*plane) or 1 for plane in planes_in_view(options))
            return max(strides, default=coarse.stride if coarse else 1)
    return 1
