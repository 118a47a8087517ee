"""The choices that apply to every chart."""

from __future__ import annotations

import math
from collections.abc import Mapping

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtWidgets import QAction, QSizePolicy, QSpinBox, QToolBar, QWidget

from expmonitor.charts.context import PlotContext
from expmonitor.charts.frames import AXIS_NAMES, axis_name
from expmonitor.charts.settings import AUTO, differing, natural
from expmonitor.gui.messages import Messages
from expmonitor.gui.widgets import Slider, ValueComboBox, container, row
from expmonitor.gui.workers import LatestTaskWorker
from expmonitor.gui.workspace_model import WorkspaceModel

_NOTCHES, _WIDEST = 100, 2000  # the slider is logarithmic


def _choices(context: PlotContext) -> tuple[dict[str, str], list[str]]:
    """What can be x, with its caption, and the parameters that differ."""
    runs = [each.run for each in context.compared]
    series = [each for run in runs for each in run.series.values()]
    axes = [
        "step",
        *(name for name in ("epoch", "samples", "time") if any(getattr(s, name) is not None for s in series)),
    ]
    if "epoch" in axes and context.options.x != "epoch" and axis_name(context, "step") == AXIS_NAMES["epoch"]:
        axes.remove("epoch")  # or it would be offered twice
    if "time" in axes:
        axes.append("active")
    names = sorted({each.name for each in series if each.values.ndim == 1} - AXIS_NAMES.keys(), key=natural)
    return {name: axis_name(context, name) for name in [*axes, *names[:500]]}, differing(runs)


class Toolbar(QToolBar):
    """The x axis, smoothing and grouping, beside the commonest actions."""

    def __init__(
        self, model: WorkspaceModel, worker: LatestTaskWorker, messages: Messages, actions: Mapping[str, QAction]
    ) -> None:
        super().__init__("Toolbar")
        self._model, self._worker, self._messages = model, worker, messages
        self.settings: list[str] = []  # the parameters that differ among the ticked runs
        self.setMovable(False)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.across = ValueComboBox(lambda name: self._model.set_options(x=name), letters=10)
        self.slider = Slider(lambda notch: self._model.set_options(smoothing=round(_WIDEST ** (notch / _NOTCHES))))
        self.slider.setFixedWidth(120)
        self.window_size = QSpinBox()
        self.window_size.setRange(1, 1_000_000)
        self.window_size.setKeyboardTracking(False)
        self.window_size.setToolTip("The number of points that are averaged")
        self.window_size.valueChanged.connect(lambda size: self._model.set_options(smoothing=size))
        self.group = ValueComboBox(lambda keys: self._model.set_options(group_by=keys), letters=12)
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
        self._model.changed.connect(self._update)

    def _add_row(self, *items: QWidget | str) -> None:
        self.addWidget(part := container(row(*items)))
        part.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Preferred)

    def _update(self) -> None:
        context = self._model.context
        options = context.options
        self.slider.place(round(_NOTCHES * math.log(options.smoothing, _WIDEST)), _NOTCHES)
        if self.window_size.value() != options.smoothing:
            with QSignalBlocker(self.window_size):
                self.window_size.setValue(options.smoothing)
        self._worker.submit(id(self), lambda: _choices(context), self._offer)

    def _offer(self, result: tuple[dict[str, str], list[str]] | Exception) -> None:
        if isinstance(result, Exception):
            self._messages.report_error(str(result))
            return
        (axes, self.settings), options = result, self._model.context.options
        self.across.offer(axes | {options.x: axes.get(options.x, options.x)}, options.x)
        groups = {(): "no", (AUTO,): "over seeds"} | {(key,): f"by {key}" for key in self.settings}
        self.group.offer(
            groups | {options.group_by: groups.get(options.group_by, f"by {', '.join(options.group_by)}")},
            options.group_by,
        )
