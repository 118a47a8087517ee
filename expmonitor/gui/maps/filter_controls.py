"""The low-pass and B-factor controls of the Density tab."""

from collections.abc import Callable

import numpy as np
from PyQt5.QtCore import QEvent, QObject, QSignalBlocker
from PyQt5.QtWidgets import QWidget

from expmonitor.analysis.maps.filtering import Filter
from expmonitor.gui.maps.view_model import MapViewModel
from expmonitor.gui.widgets.builders import Slider, button, number_box, row
from expmonitor.model.data import Array

# The sliders' notches are closer together at small values.
_LOW_PASSES = np.unique(np.r_[0, np.geomspace(1.5, 80, 150).round(1)])
_B_FACTORS = np.unique((np.sinh(np.linspace(-4, 4, 161)) / np.sinh(4) * 400).round() * 5) + 0.0


class _Setting(QWidget):
    """A number that can be typed, or chosen from `notches` with a slider."""

    def __init__(self, name: str, unit: str, notches: Array, action: Callable[[float], object]) -> None:
        super().__init__()
        self._notches, self.field = notches, number_box(5 * notches[0], 5 * notches[-1], unit)
        self.field.valueChanged.connect(action)
        self.slider = Slider(lambda notch: action(float(notches[notch])))
        self.setLayout(row(name, self.field, (self.slider, 1)))

    def place(self, value: float) -> None:
        if value != self.field.value():  # leave what the user is typing
            with QSignalBlocker(self.field):
                self.field.setValue(value)
        self.slider.place(int(np.abs(self._notches - value).argmin()), len(self._notches) - 1)


class FilterControls(QWidget):
    """Sets the filter of the slices and surfaces.

    `fit` is called to find the automatic B-factor, and `prepare` when the pointer or the focus reaches a control.
    """

    def __init__(self, map_view: MapViewModel, fit: Callable[[], object], prepare: Callable[[], object]) -> None:
        super().__init__()
        self._map_view, self._prepare = map_view, prepare
        self.low_pass = _Setting("Low-pass", "Å", _LOW_PASSES, lambda value: self._set(low_pass=value))
        self.low_pass.field.setSpecialValueText("off")
        self.b_factor = _Setting("B-factor", "Å²", _B_FACTORS, lambda value: self._set(b_factor=value))
        self.b_factor.setToolTip("A negative B-factor sharpens the map, and a positive one blurs it")
        self.auto, self.off = button("Auto B", fit), button("No filter", lambda: map_view.set_filter(Filter()))
        self.auto.setToolTip("Sharpens by the B-factor of the map's post-processing, or of a Guinier fit")
        self.setLayout(row((self.low_pass, 1), (self.b_factor, 1), self.auto, self.off))
        map_view.changed.connect(self._place)
        self._place()
        for control in self.findChildren(QWidget):
            control.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Enter, QEvent.Type.FocusIn):
            self._prepare()
        return False

    def _set(self, **fields: float) -> None:
        self._map_view.set_filter(self._map_view.filter._replace(**fields))

    def _place(self) -> None:
        self.low_pass.place(self._map_view.filter.low_pass)
        self.b_factor.place(self._map_view.filter.b_factor)
        self.off.setEnabled(any(self._map_view.filter))
