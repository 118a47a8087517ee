"""Chooses and names a run's maps, and draws their slices and projections as charts."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from expmonitor.analysis.maps.filtering import Filter
from expmonitor.charts.chart import Chart, Picture, Span, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.drawing.colours import DIVERGING
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.masks import Mask
from expmonitor.charts.maps.store import MapKey
from expmonitor.charts.spec import ChartSpec
from expmonitor.model.data import Volume, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.run import Run

PLANES = {2: (0, 1), 1: (0, 2), 0: (1, 2)}  # by the axis that is cut: the axes across and up
QUANTITIES = {VolumeRole.LOCAL_RESOLUTION: "Local resolution (Å)", VolumeRole.MASK: "Mask (0 to 1)"}  # not densities


@dataclass(frozen=True)
class SliceOptions:
    """How a map is shown. Positions are fractions of the box, so that they carry over between maps."""

    position: tuple[float, float, float] = (0.5, 0.5, 0.5)
    projection: bool = False
    levels: Span | None = None  # None follows the map
    colours: str = "grey"
    preview: bool = False  # allow a preview of a map that is not downloaded; never stored
    mask: Mask | None = None  # the mask to outline
    filter: Filter = Filter()

    def specs(self, location: str, volume: Volume) -> list[ChartSpec]:
        """Return the specs of the three slices of the map's newest version."""
        section = ChartSpec("section", location=location, name=volume.name, step=None)
        return [self.applied_to(section, axis) for axis in PLANES]

    def applied_to(self, spec: ChartSpec, axis: int) -> ChartSpec:
        """Complete a spec that names only a map or a difference with these options and the axis to cut."""
        return spec.with_arguments(axis=axis, options=self, **({"mask": self.mask.key} if self.mask else {}))


def main_volume(run: Run) -> Volume | None:
    """Return the newest version of the map that is shown by default."""
    newest = {volume.name: volume for volume in run.volumes}
    return max(
        newest.values(),
        key=lambda v: (v.role not in QUANTITIES, not v.difference, v.step or 0, v.shares[:1]),
        default=None,
    )


def chosen_volume(run: Run, name: str, step: float | None) -> Volume | None:
    """Return the named map, or else the main one, at the nearest step. With no step, return the newest."""
    newest = run.volume(name) or main_volume(run)
    if newest is None or step is None:
        return newest
    versions = [volume for volume in run.volumes if volume.name == newest.name]
    return min(reversed(versions), key=lambda volume: abs((volume.step or 0) - step))


class MapName(NamedTuple):
    """The name by which specs and workspaces refer to a map."""

    location: str
    name: str
    step: float | None = None  # None follows the newest

    @classmethod
    def read(cls, text: str) -> MapName:
        """Parse the stored form, which is a JSON list."""
        location, name, step = json.loads(text)
        return cls(str(location), str(name), None if step is None else float(step))

    def find(self, context: PlotContext) -> tuple[StyledRun, Volume]:
        """Return the run and the map. Raise MonitorError if it has gone, since no other map may take its place."""
        runs = (each for each in (context.selected, *context.listed) if each)
        if owner := next((each for each in runs if each.run.location == self.location), None):
            volume = chosen_volume(owner.run, self.name, self.step)
            if volume and volume.name == self.name:
                return owner, volume
            # The map of a latent cluster is not among the run's volumes, so it is named by its file.
            for cluster, volume in (each for latent in owner.run.latents for each in enumerate(latent.maps)):
                if volume and volume.file == self.name:
                    return owner, replace(volume, name=f"Cluster {cluster}")
        raise MonitorError(f"{self.location} has no map {self.name!r} any more. Save the view again.")

    def key(self, context: PlotContext) -> MapKey:
        """Return the key by which a MapStore loads the map."""
        return self.location, self.find(context)[1]

    def caption(self, context: PlotContext) -> str:
        """Return the run's label, the map's name and its step as one caption."""
        owner, volume = self.find(context)
        return caption(owner.label, volume, owner.run.step_name)


def caption(label: str, volume: Volume, step_name: str) -> str:
    """Return a caption such as "job008, class001 at iteration 15". The label may be empty."""
    return ", ".join(filter(None, [label, volume.name])) + (
        "" if volume.step is None else f" at {step_name} {volume.step:.0f}"
    )


def _colours(loaded: Map, chosen: str) -> str:
    if loaded.role == VolumeRole.LOCAL_RESOLUTION and chosen == "grey":  # grey would be taken for density
        return "viridis"
    return DIVERGING if loaded.signed else chosen


def slice_title(loaded: Map, axis: int, position: float) -> str:
    """Return a title that names the plane and its depth."""
    across, up = PLANES[axis]
    depth = loaded.index(axis, position) * loaded.voxel[axis]
    return f"{'XYZ'[across]}{'XYZ'[up]} slice, {'xyz'[axis]} = {depth:.4g} {loaded.unit}"


def caveats(loaded: Map, axis: int, position: float) -> tuple[str, ...]:
    """Return the notes that must be shown with this plane, such as that it is a preview."""
    stride = loaded.stride(axis, position) if loaded.preview_of else None
    preview = "Preview, exact" if stride == 1 else f"Preview, 1 voxel in {stride} each way"
    return tuple(filter(None, (preview if stride else "", loaded.filter_note, loaded.density.note)))


def section_chart(loaded: Map, axis: int, options: SliceOptions, notes: tuple[str, ...] = ()) -> Chart:
    """Return the chart of one slice or projection of a loaded map."""
    across, up = PLANES[axis]
    position = options.position[axis]
    plane = None if options.projection else position
    values = loaded.section(axis, plane)
    levels = options.levels or loaded.levels_for(options.projection)
    width, height = (loaded.data.shape[each] * loaded.voxel[each] for each in (across, up))
    title = f"{'XYZ'[across]}{'XYZ'[up]} projection" if options.projection else slice_title(loaded, axis, position)
    if loaded.preview_of:  # in the title, since rows of pixels carry no notes
        title += " (preview)" if loaded.stride(axis, position) == 1 else " (coarse preview)"
    elif loaded.filter_note:
        title += " (filtered)"
    x_label, y_label = (f"{'xyz'[each]} ({loaded.unit})" for each in (across, up))
    if loaded.role in QUANTITIES:
        title = f"{title}: {QUANTITIES[loaded.role]}"
    if loaded.role == VolumeRole.STACK and axis == 2:
        values, y_label = values[:, ::-1], f"from the last row ({loaded.unit})"
    quantity = QUANTITIES.get(loaded.role, "Mean along the axis" if options.projection else "Voxel value")
    colours = _colours(loaded, options.colours)
    picture = Picture(values, (0, width, 0, height), levels, colours, loaded.unit, quantity=quantity)
    chart = Chart(title, x_label, y_label, picture=picture, notes=(*notes, *caveats(loaded, axis, position)))
    return options.mask.drawn_on(chart, loaded, axis, plane) if options.mask else chart
