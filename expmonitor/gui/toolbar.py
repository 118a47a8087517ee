"""The choices that apply to every chart."""

from __future__ import annotations

import math
from collections.abc import Mapping

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtWidgets import QAction, QSizePolicy, QSpinBox, QToolBar, QWidget

from expmonitor.charts.settings import AUTO, differing
from expmonitor.charts.vocabulary import AXIS_LABELS, natural
from expmonitor.gui.desk import Desk
from expmonitor.gui.widgets import Choice, Slider, holder, row

_NOTCHES, _WIDEST = 100, 2000  # the slider is logarithmic


class Toolbar(QToolBar):
    def __init__(self, desk: Desk, actions: Mapping[str, QAction]) -> None:
        super().__init__("Toolbar")
        self._desk = desk
        self.settings: list[str] = []  # the parameters that differ among the ticked runs
        self.setMovable(False)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.across = Choice(lambda name: desk.set_view(x=name), letters=10)
        self.slider = Slider(lambda notch: desk.set_view(smoothing=round(_WIDEST ** (notch / _NOTCHES))))
        self.slider.setFixedWidth(120)
        self.window_size = QSpinBox()
        self.window_size.setRange(1, 1_000_000)
        self.window_size.setKeyboardTracking(False)
        self.window_size.setToolTip("The number of points that are averaged")
        self.window_size.valueChanged.connect(lambda size: desk.set_view(smoothing=size))
        self.group = Choice(lambda keys: desk.set_view(group_by=keys), letters=12)
        slack = QWidget()
        slack.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.addActions([actions["add"], actions["refresh"], actions["live"]])
        self.addSeparator()
        self._add_row("x", self.across, " Smoothing", self.slider, self.window_size)
        self.addAction(actions["log_y"])
        self.addSeparator()
        self._add_row("Group", self.group)
        self.addWidget(slack)
        self.addActions([actions["reset"], actions["export"]])
        desk.changed.connect(self._update)

    def _add_row(self, *items: QWidget | str) -> None:
        self.addWidget(part := holder(row(*items)))
        part.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Preferred)

    def _update(self) -> None:
        scene = self._desk.scene
        view, runs = scene.view, [each.run for each in scene.compared]
        self.slider.place(round(_NOTCHES * math.log(view.smoothing, _WIDEST)), _NOTCHES)
        if self.window_size.value() != view.smoothing:
            with QSignalBlocker(self.window_size):
                self.window_size.setValue(view.smoothing)

        def choices() -> tuple[dict[str, str], list[str]]:
            series = [each for run in runs for each in run.series.values()]
            known = {
                "step",
                *(axis for axis in ("epoch", "samples", "time") if any(getattr(s, axis) is not None for s in series)),
            }
            axes = {
                name: text.removesuffix(" (h)")
                for name, text in AXIS_LABELS.items()
                if name.replace("active", "time") in known
            }
            names = sorted({each.name for each in series if each.values.ndim == 1} - AXIS_LABELS.keys(), key=natural)
            return axes | {name: name for name in names[:500]}, differing(runs)

        self._desk.tables.submit(id(self), choices, self._offer)

    def _offer(self, result: tuple[dict[str, str], list[str]] | Exception) -> None:
        if isinstance(result, Exception):
            self._desk.complain(str(result))
            return
        (axes, self.settings), view = result, self._desk.scene.view
        self.across.offer(axes | {view.x: axes.get(view.x, view.x)}, view.x)
        groups = {(): "no", (AUTO,): "over seeds"} | {(key,): f"by {key}" for key in self.settings}
        self.group.offer(
            groups | {view.group_by: groups.get(view.group_by, f"by {', '.join(view.group_by)}")}, view.group_by
        )
