"""The level, the clipping planes and the colouring of the surfaces in view."""

from functools import partial

import numpy as np
from PyQt5.QtWidgets import QLineEdit, QWidget

from expmonitor.charts.chart import Span
from expmonitor.charts.maps.surface import Drawn
from expmonitor.charts.maps.surface_options import Level, parse_level
from expmonitor.gui.maps.view_model import MapViewModel
from expmonitor.gui.widgets.builders import ElidedLabel, Slider, ValueComboBox, column, row, show_text
from expmonitor.model.errors import MonitorError

_STEPS = 500


class SurfaceControls(QWidget):
    """The controls of the surfaces in view, on one line if `wide` and otherwise on two."""

    def __init__(self, map_view: MapViewModel, wide: bool) -> None:
        super().__init__()
        self._map_view = map_view
        self._span: Span = (0.0, 1.0)
        self.level = QLineEdit()
        self.level.setFixedWidth(self.fontMetrics().horizontalAdvance("-0.000000") + 14)
        self.level.setToolTip("A voxel value such as 0.02, or standard deviations above the mean such as 3σ or 3 sigma")
        self.level.editingFinished.connect(self._read_level)
        self.other_unit, self.problem = ElidedLabel("muted"), ElidedLabel()
        self.other_unit.setFixedWidth(self.fontMetrics().horizontalAdvance("= -0.000000"))
        self.problem.hide()
        self.slider = Slider(self._slide_level)
        self.slider.setToolTip("The density at which the surface is drawn")
        self.near, self.far = Slider(partial(self._clip, "near", 0)), Slider(partial(self._clip, "far", _STEPS))
        self.near.setToolTip("Move it right to cut away the front")
        self.far.setToolTip("Move it left to cut away the back")
        self.colouring = ValueComboBox(map_view.colour_by, letters=12)
        self.colouring.setToolTip("Colour the surface by a map of local resolution")
        self.colouring.hide()
        level = row("Level of the first" if wide else "Level", self.level, self.other_unit, (self.slider, 1))
        planes = row("Near", (self.near, 1), "Far", (self.far, 1), self.colouring)
        lines = [row((level, 1), (planes, 1), spacing=18)] if wide else [level, planes]
        self.setLayout(column(self.problem, *lines, spacing=2))
        map_view.surface_changed.connect(self._place_planes)
        map_view.changed.connect(self._place_planes)
        self._place_planes()

    def show_for(self, drawn: Drawn) -> None:
        """Show the level at which the leading surface was drawn."""
        level, (low, high) = self._map_view.surface.level, drawn.span
        self._span = drawn.span
        if not self.level.isModified():  # leave what the user is typing
            self.level.setText(str(level) if level else f"{drawn.level:.3g}")
        in_sigma = f"= {drawn.sigmas:.3g}σ" if np.isfinite(drawn.sigmas) else ""
        self.other_unit.setText(f"= {drawn.level:.3g}" if level and level.in_sigma else in_sigma)
        self.slider.place(round(np.clip((drawn.level - low) / (high - low or 1), 0, 1) * _STEPS), _STEPS)

    def show_waiting(self) -> None:
        """Clear the last map's numbers while another map loads."""
        self.discard_typing()
        self.level.setText(str(self._map_view.surface.level or ""))
        self.other_unit.setText("")

    def _read_level(self) -> None:
        if not self.level.isModified():
            return
        try:
            self._set_level(parse_level(self.level.text()) if self.level.text().strip() else None)
        except MonitorError as error:
            show_text(self.problem, str(error))

    def _slide_level(self, notch: int) -> None:
        low, high = self._span
        value, step = low + notch / _STEPS * (high - low), (high - low) / _STEPS
        self._set_level(Level(round(value, -int(np.floor(np.log10(step)))) if step > 0 else value))

    def discard_typing(self) -> None:
        self.level.setModified(False)
        self.problem.hide()

    def _set_level(self, level: Level | None) -> None:
        self.discard_typing()
        self._map_view.set_surface(level=level)

    def _clip(self, plane: str, off: int, notch: int) -> None:
        self._map_view.set_surface(**{plane: None if notch == off else 2 * notch / _STEPS - 1})

    def _place_planes(self) -> None:
        options = self._map_view.surface
        for slider, depth, off in ((self.near, options.near, 0), (self.far, options.far, _STEPS)):
            slider.place(off if depth is None else round(np.clip((depth + 1) / 2 * _STEPS, 1, _STEPS - 1)), _STEPS)
