"""Which map is shown and how. Every view of maps shares it, which is what links them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from PyQt5.QtCore import QObject, pyqtSignal

from expmonitor.charts.sections import Cut, chosen_volume
from expmonitor.model import Array, Run, Volume

# Looking down z, tilted so that depth shows.
FIRST_TURN = np.array([[0.906, 0.423, 0.0], [-0.242, 0.520, 0.819], [0.346, -0.742, 0.574]])


class MapChoice(QObject):
    changed = pyqtSignal()
    turned = pyqtSignal()  # only the surface's view has changed

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.name = ""  # of the map; none means the run's main one
        self.step: float | None = None  # None follows the newest
        self.cut = Cut()
        self.level: float | None = None  # of the surface; None follows the map
        self.turn: Array = FIRST_TURN
        self.zoom = 1.0
        self.aligned = False

    def volume(self, run: Run) -> Volume | None:
        return chosen_volume(run, self.name, self.step)

    def set_cut(self, **fields: Any) -> None:
        self.cut = replace(self.cut, **fields)
        self.changed.emit()

    def begin_again(self, name: str | None = None) -> None:
        """Another run or map has another scale, so its levels follow it again."""
        self.name, self.step = ("", None) if name is None else (name, self.step)
        self.level = None
        self.set_cut(levels=None)

    def go_to(self, run: Run, step: float | None) -> None:
        newest = chosen_volume(run, self.name, None)
        self.step = None if chosen_volume(run, self.name, step) == newest else step
        self.changed.emit()

    def set_surface(self, **fields: Any) -> None:
        vars(self).update(fields)
        self.turned.emit()
