"""Which map is shown and how. Every view of maps shares it, which is what links them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PyQt5.QtCore import QObject, pyqtSignal

from expmonitor.charts.sections import SliceOptions, chosen_volume
from expmonitor.model.data import Array, Volume, VolumeRole
from expmonitor.model.run import Run

# Looking down z, tilted so that depth shows.
DEFAULT_ROTATION = np.array([[0.906, 0.423, 0.0], [-0.242, 0.520, 0.819], [0.346, -0.742, 0.574]])


@dataclass(frozen=True, eq=False)
class SurfaceOptions:
    """How a map's surface is shown."""

    level: float | None = None  # None follows the map
    rotation: Array = field(default_factory=DEFAULT_ROTATION.copy)
    zoom: float = 1.0
    aligned: bool = False  # to the principal axes


class MapViewModel(QObject):
    """The map, version, slices and surface in view. It is not saved."""

    changed = pyqtSignal()
    surface_changed = pyqtSignal()  # only the surface's view has changed

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.name = ""  # of the map; none means the run's main one
        self.step: float | None = None  # None follows the newest
        self.slice_options = SliceOptions()
        self.surface = SurfaceOptions()

    def volume(self, run: Run) -> Volume | None:
        """Unless another map is chosen, a job that measures local resolution shows that."""
        local = next((each.name for each in run.volumes if each.role == VolumeRole.LOCAL_RESOLUTION), "")
        return chosen_volume(run, self.name or local, self.step)

    def set_slice_options(self, **fields: Any) -> None:
        self.slice_options = replace(self.slice_options, **fields)
        self.changed.emit()

    def reset(self, name: str | None = None) -> None:
        """Another run or map has another scale, so its levels follow it again."""
        self.name, self.step = ("", None) if name is None else (name, self.step)
        self.surface = replace(self.surface, level=None)
        self.set_slice_options(levels=None)

    def go_to(self, run: Run, step: float | None) -> None:
        newest = chosen_volume(run, self.name, None)
        self.step = None if chosen_volume(run, self.name, step) == newest else step
        self.changed.emit()

    def set_surface(self, **fields: Any) -> None:
        self.surface = replace(self.surface, **fields)
        self.surface_changed.emit()
