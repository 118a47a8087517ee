"""Defines the toolbar, which holds the options that apply to every chart."""

import math
from collections.abc import Mapping

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QAction, QLineEdit, QSizePolicy, QToolBar, QToolButton, QWidget

from expmonitor.analysis.parameters import AUTO, differing
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.axes import x_choices
from expmonitor.charts.curves.span_units import converted, extent, read_span, rounded, span_text
from expmonitor.gui.widgets.builders import Slider, ValueComboBox, container, row
from expmonitor.gui.widgets.messages import Messages
from expmonitor.gui.widgets.workers import LatestTaskWorker
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.errors import MonitorError

_SLIDER_STEPS = 100
_MIN_SHARE, _MAX_SHARE = 0.001, 0.5  # of the longest run; the slider is logarithmic between them
_FIRST_SHARE = 0.01


def _choices(context: PlotContext) -> tuple[dict[str, str], list[str], float]:
    """Return the possible x axes, the parameters that differ, and the length of the longest run."""
    return x_choices(context), differing([each.run for each in context.compared]), extent(context, context.options.x)


def _button_for(action: QAction) -> QToolButton:
    made = QToolButton()
    made.setDefaultAction(action)
    made.setAutoRaise(True)
    return made


class Toolbar(QToolBar):
    """Offers the x axis, smoothing and grouping, beside the most common actions."""

    def __init__(
        self, model: WorkspaceModel, worker: LatestTaskWorker, messages: Messages, actions: Mapping[str, QAction]
    ) -> None:
        super().__init__("Toolbar")
        self._model, self._worker, self._messages = model, worker, messages
        self.settings: list[str] = []  # the parameters that differ among the ticked runs
        self._extent = 0.0
        self.setMovable(False)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.across = ValueComboBox(self._choose_x, letters=10)
        self.slider = Slider(self._slide)
        self.slider.setMinimumWidth(50)
        self.span = QLineEdit()
        self.span.setMinimumWidth(self.fontMetrics().horizontalAdvance("2500 steps") + 14)
        self.span.setMaximumWidth(self.fontMetrics().horizontalAdvance("25000 samples") + 14)
        for each in (self.slider, self.span):
            each.setToolTip("The span of x that is averaged, so that sparse and dense curves are smoothed alike")
        self.span.editingFinished.connect(self._read_span)
        self.log_y = _button_for(actions["log_y"])
        self.group = ValueComboBox(lambda keys: self._model.set_options(group_by=keys), letters=12)
        spacer = QWidget()
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.addActions([actions["add"], actions["live"]])
        self.addSeparator()
        self._add_row(actions["x"], "x", self.across, "Smooth over", self.slider, self.span, self.log_y)
        self._add_row(actions["groups"], "Group", self.group)
        self.addWidget(spacer)
        self._add_row(actions["reset"], _button_for(actions["reset"]))
        self.addAction(actions["export"])
        self._model.changed.connect(self._update)

    def _add_row(self, action: QAction, *items: QWidget | str) -> None:
        """Add controls that are visible while the action is. They keep their space, so that nothing else moves."""
        part = container(row(*items))
        policy = part.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        part.setSizePolicy(policy)
        self.addWidget(place := container(row(part)))
        place.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Preferred)
        part.setVisible(action.isVisible())
        action.changed.connect(lambda: part.setVisible(action.isVisible()))

    def _choose_x(self, x: str) -> None:
        options = self._model.options
        self._model.set_options(x=x, span=converted(self._model.context, options.span, options.x, x))

    def _set_span(self, span: float) -> None:
        self._model.set_options(span=span, smoothing=1)

    def _set_share(self, share: float) -> None:
        self._set_span(rounded(share * self._extent, self._model.options.x))

    def _slide(self, position: int) -> None:
        self._set_share(_MIN_SHARE * (_MAX_SHARE / _MIN_SHARE) ** (position / _SLIDER_STEPS) if position else 0)

    def scale_smoothing(self, factor: float) -> None:
        """Multiply the amount of smoothing by a factor."""
        if span := self._model.options.span * factor:
            self._set_span(min(span, self._extent or span) if span >= _MIN_SHARE * self._extent else 0.0)
        else:
            self._set_share(_FIRST_SHARE if factor > 1 else 0)

    def _read_span(self) -> None:
        if not self.span.isModified():
            return
        self.span.setModified(False)
        try:
            self._set_span(read_span(self.span.text(), self._model.options.x))
        except MonitorError as error:
            self._messages.show_status(str(error))
        self._show_span()

    def _show_span(self) -> None:
        options = self._model.options
        counts_points = options.smoothing > 1 and not options.span
        text = f"{options.smoothing} points" if counts_points else span_text(options.span, options.x)
        if not self.span.isModified() and text != self.span.text():  # an update must not undo what is being typed
            self.span.setText(text)
        share = options.span / self._extent if self._extent else 0
        position = _SLIDER_STEPS * math.log(share / _MIN_SHARE, _MAX_SHARE / _MIN_SHARE) if share > 0 else 0
        # Spans are rounded, so a step of the slider may leave the span as it was, and must not be taken back.
        if abs(position - self.slider.value()) > 1.5 or not share or self.slider.maximum() != _SLIDER_STEPS:
            self.slider.place(round(min(max(position, 0), _SLIDER_STEPS)), _SLIDER_STEPS)

    def _update(self) -> None:
        context = self._model.context
        self._worker.submit(id(self), lambda: _choices(context), self._messages.or_report(self._offer))

    def _offer(self, result: tuple[dict[str, str], list[str], float]) -> None:
        (axes, self.settings, self._extent), options = result, self._model.context.options
        self._show_span()
        self.across.offer(axes | {options.x: axes.get(options.x, options.x)}, options.x)
        groups = {(): "no", (AUTO,): "over seeds"} | {(key,): f"by {key}" for key in self.settings}
        groups.setdefault(options.group_by, f"by {', '.join(options.group_by)}")
        self.group.offer(groups, options.group_by)
