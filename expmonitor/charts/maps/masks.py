"""Finds the masks that belong with a run, loads the mask of an FSC, and outlines a mask on a slice."""

import posixpath
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.maps.masking import soft_mask
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.lineage import job_name, jobs_beside
from expmonitor.charts.maps.half_maps import grid_text
from expmonitor.charts.maps.loaded_map import Map, NotFetched
from expmonitor.charts.maps.store import MapStore
from expmonitor.model.data import Array, Volume, VolumeRole
from expmonitor.model.errors import MonitorError, as_file_error
from expmonitor.model.run import Run
from expmonitor.readers.decoders.mrc import read_map

_AUTOMATIC = "auto"
_LEVEL = 0.5
_MASK_NAME = re.compile("mask(?!ed)|msk", re.IGNORECASE)
_MOST_PIECES = 20_000  # of an outline; only noise has more


@dataclass(frozen=True)
class Mask:
    """A mask to outline. Its methods read the file, so only workers call them."""

    location: str
    volume: Volume
    label: str
    maps: MapStore = field(compare=False)

    @property
    def key(self) -> tuple[str, str]:
        return self.location, self.volume.name

    def load(self) -> Map:
        """Load the mask. Raise MonitorError if its values are not between about 0 and 1."""
        return _checked(self.maps.load(self.location, self.volume), self.label)

    def check(self, loaded: Map) -> None:
        """Raise MonitorError if the mask cannot be drawn on that map."""
        _mask_voxel(self.load(), loaded)

    def drawn_on(self, chart: Chart, loaded: Map, axis: int, position: float | None) -> Chart:
        """Add the outline to the chart of a section of `loaded`, or else a note that says why there is none."""
        assert chart.picture
        try:
            pieces = outline(self.load(), loaded, axis, position)
        except (MonitorError, NotFetched) as error:
            return chart.with_notes(f"No outline: {error}")
        picture = replace(chart.picture, outline=pieces)
        return replace(chart, picture=picture).with_notes(f"outline: {self.label} at {_LEVEL}")


def _checked(mask: Map, label: str) -> Map:
    low, high = mask.histogram(False)[1]
    if low < -0.25 or high > 1.25:  # a mask that was rescaled rings a little
        raise MonitorError(f"{label} is not a mask: its values run from {low:.3g} to {high:.3g}, not 0 to 1")
    return mask


def is_mask(volume: Volume) -> bool:
    """Return whether a volume is a mask by its role or, for a lone map, by its file name."""
    is_named_so = volume.role == VolumeRole.MAP and _MASK_NAME.search(posixpath.basename(volume.file))
    return volume.role == VolumeRole.MASK or bool(is_named_so)


def _masks_of(context: PlotContext, run: Run) -> dict[tuple[str, str], Mask]:
    volumes = {volume.name: volume for volume in run.volumes if is_mask(volume)}
    masks = {}
    for name, volume in volumes.items():
        label = next((each.label for each in context.listed if each.run is run), job_name(run))
        if len(run.volumes) > 1:
            label += f", {name}"
        masks[run.location, name] = Mask(run.location, volume, label, context.maps)
    return masks


def masks_for(context: PlotContext, run: Run) -> dict[tuple[str, str], Mask]:
    """Return the run's own masks, then those of its inputs, of its project and of runs outside any project."""
    inputs = [each for each in context.all_runs if each.id in run.inputs]
    alone = [each.run for each in context.listed if each.run.project is None]
    owners = (run, *inputs, *jobs_beside(run, context.all_runs), *alone)
    return {key: mask for owner in owners for key, mask in _masks_of(context, owner).items()}


def saved_mask(context: PlotContext, location: str, name: str) -> Mask:
    """Return the mask that a workspace names. Raise NotFetched if it has to be downloaded first."""
    run = next((each for each in context.all_runs if each.location == location), None)
    if not (run and (mask := _masks_of(context, run).get((location, name)))):
        raise MonitorError(f"{location} has no mask {name!r} any more. Save the view again.")
    mask.load()
    return mask


class FscMask(NamedTuple):
    """The mask of a half-map FSC."""

    label: str
    version: Hashable  # It changes when the mask does.
    values: Callable[[Map, Map], Array]  # It takes the half maps, and raises MonitorError if the mask does not fit.


def fsc_mask_choices(context: PlotContext, run: Run) -> dict[str, str]:
    """Return the choices for `fsc_mask` other than a file, by their labels."""
    known = {mask.label: "\t".join(key) for key, mask in masks_for(context, run).items()}
    return {"No mask": "", "Automatic soft mask": _AUTOMATIC} | known


def fsc_mask(context: PlotContext, choice: str) -> FscMask:
    """Return the mask for "auto", for a local file's path, or for a run's location and map name joined by a tab."""
    if choice == _AUTOMATIC:
        return FscMask("automatic", choice, lambda a, b: soft_mask(a.finite, b.finite, a.voxel))
    if "\t" in choice:
        mask = saved_mask(context, *choice.rsplit("\t", 1))
        return FscMask(mask.label, (mask.location, mask.volume), lambda a, _: _fitting(mask.load(), mask.label, a))
    path = Path(choice).expanduser()

    def read(half: Map, _: Map) -> Array:
        with as_file_error(choice):
            loaded = Map(read_map(path), role=VolumeRole.MASK)
        return _fitting(_checked(loaded, choice), choice, half)

    with as_file_error(choice):
        status = path.stat()
    return FscMask(path.name, f"{path} {status.st_mtime_ns} {status.st_size}", read)


def _fitting(mask: Map, label: str, half: Map) -> Array:
    """Return the mask's values if it has the half map's grid. Its header may omit the pixel size and the origin."""
    is_scaled = mask.unit == half.unit and not np.allclose(mask.voxel, half.voxel, rtol=0.01)
    is_moved = any(mask.density.origin) and not mask.shares_origin(half)
    if mask.data.shape != half.data.shape or is_scaled or is_moved or not mask.shares_angles(half):
        raise MonitorError(
            f"The mask {label} does not fit: it is {grid_text(mask)}, and the half maps are {grid_text(half)}. "
            "Resample it onto their grid, or choose another mask."
        )
    if not mask.finite.any():
        raise MonitorError(f"The mask {label} is empty. Choose another mask.")
    return mask.finite


def _mask_voxel(mask: Map, loaded: Map) -> Array:
    """Return the mask's voxel size in the map's unit. Raise MonitorError if their boxes differ."""
    if not mask.shares_angles(loaded):
        raise MonitorError("the mask's cell has other angles than the map's")
    if mask.data.shape == loaded.data.shape and not (mask.density.voxel_size and loaded.density.voxel_size):
        return np.array(loaded.voxel)
    boxes = [np.multiply(each.data.shape, each.voxel) for each in (mask, loaded)]
    if mask.unit != loaded.unit or not np.allclose(boxes[0], boxes[1], rtol=0.01):
        own, other = ("×".join(f"{side:.4g}" for side in box) for box in boxes)
        raise MonitorError(f"the mask's box is {own} {mask.unit}, and the map's {other} {loaded.unit}")
    return np.array(mask.voxel)


def outline(mask: Map, loaded: Map, axis: int, position: float | None) -> Array:
    """Return `Picture.outline` for a section of `loaded`. With no position, outline the mask's projection."""
    import contourpy

    voxel = _mask_voxel(mask, loaded)
    # Where the mask's voxels lie on the map's slices. Rescaling a map keeps its middle voxel in place.
    places = [
        (np.arange(count) - count // 2) * step + (edge // 2 + 0.5) * spacing
        for count, step, edge, spacing in zip(mask.data.shape, voxel, loaded.data.shape, loaded.voxel, strict=True)
    ]
    depths, planes = places.pop(axis), np.moveaxis(mask.finite, axis, 0)
    if position is None:
        plane = planes.max(axis=0)
    else:
        depth = (loaded.index(axis, position) + 0.5) * loaded.voxel[axis]
        below, share = divmod(float(np.interp(depth, depths, np.arange(len(depths)))), 1)
        plane = (1 - share) * planes[int(below)] + share * planes[min(int(below) + 1, len(planes) - 1)]
    across, up = places
    found = contourpy.contour_generator(across, up, plane.T).lines(_LEVEL) if min(plane.shape) > 1 else []
    lines = map(np.asarray, found)
    pieces = np.concatenate([np.empty((0, 2, 2)), *(np.stack([line[:-1], line[1:]], axis=1) for line in lines)])
    if len(pieces) > _MOST_PIECES:
        raise MonitorError(f"the mask's edge is too ragged to draw (over {_MOST_PIECES:,} pieces)")
    return pieces
