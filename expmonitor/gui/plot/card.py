"""A chart with its title, legend, read-out and menu."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtGui import QContextMenuEvent
from PyQt5.QtWidgets import QApplication, QFrame, QLabel, QMenu, QSizePolicy

from expmonitor.analysis.progress import axis
from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, Span, Spec
from expmonitor.charts.maps import Missing
from expmonitor.files import BEING_WRITTEN
from expmonitor.gui.desk import Desk
from expmonitor.gui.dialogs.export import ExportDialog
from expmonitor.gui.dialogs.forms import edit_limits
from expmonitor.gui.plot.canvas import Canvas
from expmonitor.gui.plot.legend import Legend
from expmonitor.gui.plot.readout import curve_readout, nearest_points, picture_readout
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import Elided, button, card_layout, column, holder, label, row, small_button, small_font


class Card(QFrame):
    """Shows the chart of a spec, which it builds off the GUI thread, or a chart that it is handed."""

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk = desk
        self.spec: Spec | None = None
        self.chart: Chart | None = None
        self._zoom: Any = None  # its own; charts of progress share the desk's
        self._drawn_for: object = None
        self._subject: object = None
        self._behind = False  # the zoom moved while it was hidden
        self._missing: Missing | None = None
        self.setObjectName("card")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.title, self.remarks = Elided("title"), Elided("muted")
        self.subtitle = Elided("muted")  # the remarks, where they do not fit beside the title
        for text in (self.remarks, self.subtitle):
            text.setFont(small_font())
        self.remarks.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.remarks.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.canvas, self.legend = Canvas(), Legend()
        self.message = label(name="muted", wrap=True)
        self.message.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.fetch = button("Fetch the particle file", self._fetch)
        self._instead = holder(column(None, self.message, row(None, self.fetch, None), None))
        self.menu_button = small_button("⋯", "Enlarge, pin, set limits or export", lambda: self._menu(None))
        heading = row(self.title, (self.remarks, 1), self.menu_button)
        self.middle = row((self.canvas, 1), (self._instead, 1))
        self.setLayout(card_layout(heading, self.subtitle, (self.middle, 1), self.legend))
        self.readout = QLabel(self)
        self.readout.setObjectName("readout")
        self.readout.setFont(small_font())
        self.readout.setWindowFlags(Qt.WindowType.ToolTip)
        self.readout.setTextFormat(Qt.TextFormat.RichText)
        self.canvas.moved.connect(self._move)
        self.canvas.pointed.connect(self._point)
        self.canvas.clicked.connect(self._click)
        self.canvas.doubled.connect(self._enlarge)
        desk.zoomed.connect(self._follow_zoom)
        desk.zoom_reset.connect(lambda: self._move(None))
        desk.restyled.connect(self.canvas.restyle)
        self.say("")

    def show_spec(self, spec: Spec) -> None:
        scene = self.desk.scene
        subject = None if spec.kind in ("metrics", "versus") else scene.selected and scene.selected.run.location
        slow = spec.kind in catalogue.SLOW
        if spec != self.spec:
            self._zoom = None
        if (spec, subject) != self._subject:  # rather than another chart meanwhile
            self.title.setText("")
            self.say("Fitting one half onto the other…" if spec.kind == "halves_fsc" else "Working…" * slow)
        self.spec, self._subject = spec, (spec, subject)
        options = spec, scene.view, scene.limits.get(spec.key), [each.run.location for each in scene.compared]

        def arrived(result: Chart | Exception) -> None:
            if self._subject == (spec, subject):
                self.show_result(result, keep_y=options == self._drawn_for)
                self._drawn_for = options

        (self.desk.slow if slow else self.desk.quick).submit(id(self), lambda: catalogue.build(spec, scene), arrived)

    def show_result(self, result: Chart | Exception, keep_y: bool = False) -> None:
        if isinstance(result, Missing) and self.spec and self.spec.kind in catalogue.POSES:
            self.title.setText(catalogue.POSES[self.spec.kind])
            self.say(f"This comes from {result.file}, which can be large.", result)
        elif isinstance(result, Exception):
            if not (self.chart and BEING_WRITTEN in str(result)):  # then the last good one stands
                self.say(self.desk.fetch(result) if isinstance(result, Missing) else str(result))
        elif not (result.lines or result.picture):
            self.title.setText(result.title)
            self.say("; ".join(result.notes).capitalize() or "No ticked run has this.")
        else:
            self.chart = result
            self.title.setText(result.title)
            self._remark()
            self._instead.hide()
            self.canvas.show()
            self.legend.show_for(None if self.canvas.is_slice else result)
            self._draw(self.canvas.y_span if keep_y and self._x_zoom() else None)

    def say(self, message: str, missing: Missing | None = None) -> None:
        self.chart, self._missing = None, missing
        self.message.setText(message)
        self._remark()
        self.fetch.setVisible(missing is not None)
        self.canvas.hide()
        self.canvas.draw(None)
        self._instead.show()
        self.legend.show_for(None)

    def _remark(self) -> None:
        text = " · ".join(self.chart.remarks) if self.chart and not self.canvas.is_slice else ""
        room = self.width() - self.title.sizeHint().width() - 50
        below = bool(text) and self.height() > 220 and self.remarks.fontMetrics().horizontalAdvance(text) > room
        self.remarks.setText("" if below else text)
        self.subtitle.setText(text if below else "")
        self.subtitle.setVisible(below)

    def resizeEvent(self, event: Any) -> None:
        self._remark()

    def _fetch(self) -> None:
        if self._missing:
            self.say(self.desk.fetch(self._missing))

    def _x_zoom(self) -> Span | None:
        chart = self.chart
        return None if not chart or chart.picture else self.desk.workspace.zoom if chart.progress else self._zoom

    def _draw(self, y: Span | None = None) -> None:
        self._behind = False
        if self.chart and self.chart.picture and self._zoom and self._zoom[0] == self.chart.picture.extent:
            self.canvas.draw(self.chart, *self._zoom[1])
        else:
            self.canvas.draw(self.chart, self._x_zoom(), y)

    def _follow_zoom(self) -> None:
        self._behind = bool(self.chart and self.chart.progress)
        if self._behind and self.isVisible():
            self._draw()

    def showEvent(self, event: Any) -> None:
        if self._behind:
            self._draw()

    def _move(self, span: Any) -> None:
        if span and self.chart and self.chart.progress:
            self.desk.set_zoom(span)
        else:
            self._zoom = (self.chart.picture.extent, span) if span and self.chart and self.chart.picture else span
            self._draw()

    def _point(self, at: tuple[float, float] | None) -> None:
        chart, text = self.chart, ""
        if chart and at and chart.picture:
            text = picture_readout(chart, *at)
        elif chart and not chart.picture:
            points = nearest_points(chart, *at) if at else []
            x = min((near.x for near in points), key=lambda x: abs(x - at[0]), default=None) if at else None
            text = "" if x is None else curve_readout(chart, points, x, theme().muted)
            self.canvas.crosshair = x, None
            self.canvas.viewport().update()
        if text and at:
            self.readout.setText(text)
            self.readout.adjustSize()
            pointer = self.canvas.mapToGlobal(self.canvas.place(*at).toPoint())
            edge = self.window().geometry()
            x = (
                pointer.x() + 18
                if pointer.x() + 18 + self.readout.width() < edge.right()
                else pointer.x() - 18 - self.readout.width()
            )
            self.readout.move(x, min(pointer.y() + 14, edge.bottom() - self.readout.height()))
        self.readout.setVisible(bool(text))

    def hideEvent(self, event: Any) -> None:
        self.readout.hide()

    def _click(self, x: float, y: float) -> None:
        """Goes to the map that is nearest this point of a curve."""
        points = nearest_points(self.chart, x, y) if self.chart and self.chart.progress else []
        owner = next((each for each in self.desk.scene.listed if points and each.label == points[0].line.label), None)
        if owner is None:
            return
        run, at = owner.run, points[0].x
        self.desk.select(run.location)
        series = run.metrics[points[0].line.metric][0] if points[0].line.metric in run.metrics else run.clock
        if run.volumes and series and (places := axis(run, series, self.desk.scene.view.x)) is not None:
            self.desk.map_choice.go_to(run, float(series.step[np.nanargmin(np.abs(places - at))]))

    def _enlarge(self) -> None:
        if self.spec:
            self.desk.enlarged.emit(self.spec)

    def as_shown(self) -> list[Chart]:
        """With the zoom, for export."""
        return [replace(self.chart, x_limits=self._x_zoom() or self.chart.x_limits)] if self.chart else []

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        self._menu(event.globalPos())

    def menu_actions(self) -> dict[str, Callable[[], None]]:
        actions: dict[str, Callable[[], None]] = {"Reset zoom": self.desk.reset_zoom}
        if spec := self.spec:
            pinned = spec.key in self.desk.workspace.pinned
            actions["Enlarge or shrink"] = self._enlarge
            actions["Unpin from Overview" if pinned else "Pin to Overview"] = lambda: self.desk.pin(spec.key)
            actions["Limits…"] = lambda: edit_limits(self, self.desk, spec.key)
        if self.chart:
            actions["Copy picture"] = lambda: QApplication.clipboard().setPixmap(self.grab())
            actions["Export…"] = lambda: ExportDialog(self, self.desk, self.as_shown()).open()
        return actions

    def _menu(self, at: QPoint | None) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for text, action in self.menu_actions().items():
            menu.addAction(text, action)
        menu.popup(at or self.menu_button.mapToGlobal(self.menu_button.rect().bottomLeft()))
