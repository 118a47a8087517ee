"""The card that frames a chart, with its title, legend, read-out and menu."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self
from weakref import WeakSet

from PyQt5 import sip
from PyQt5.QtCore import QPoint, Qt, QTimer, pyqtSignal
from PyQt5.QtGui import QContextMenuEvent, QPixmap
from PyQt5.QtWidgets import QApplication, QFrame, QMenu, QProgressBar, QSizePolicy, QWidget

from expmonitor.analysis.task import Task, TaskCancelled
from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, Span
from expmonitor.charts.cryoem.directional_fsc import MASKED_KINDS
from expmonitor.charts.cryoem.one_run import ParticlesNotFetched
from expmonitor.charts.curves.run_curve import step_near
from expmonitor.charts.drawing.graph import JobDiagram
from expmonitor.charts.maps.half_maps import find_halves
from expmonitor.charts.maps.loaded_map import NotFetched, PreviewNotFetched
from expmonitor.charts.maps.masks import fsc_mask_choices
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.cryoem.job_graph import JobGraph
from expmonitor.gui.curves.options_dialog import OwnOptionsDialog
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.plot.canvas import Canvas
from expmonitor.gui.plot.legend import Legend, with_legend
from expmonitor.gui.plot.pointing import HighlightOverlay, Readout, key_of, line_under, nearest_points, run_of
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    ElidedLabel,
    button,
    card_layout,
    column,
    container,
    message_label,
    row,
    small_button,
    small_font,
    tip,
)
from expmonitor.gui.widgets.forms import ask_path, edit_limits
from expmonitor.gui.widgets.workers import LatestTaskWorker
from expmonitor.model.errors import is_being_written
from expmonitor.model.files import size_text


def remark_label(gives_way: bool = False, most_lines: int = 1) -> ElidedLabel:
    """Return a label for a card's secondary text. If it `gives_way`, it takes only the width that is left over."""
    made = ElidedLabel("muted", most_lines)
    made.setFont(small_font())
    if gives_way:
        made.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return made


class CardFrame(QFrame):
    """The frame of a card, which takes the size that its layout gives it, whatever it holds."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("card")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)


class MenuCard(CardFrame):
    """A card with a menu, whose button a subclass lays out."""

    _all: ClassVar[WeakSet["MenuCard"]] = WeakSet()

    @classmethod
    def shown_in(cls, parent: QWidget) -> list[Self]:
        """Return the cards of this class that show in a widget, in no particular order.

        `findChildren` is far slower while workers are busy, since it waits for the interpreter's lock many times.
        """
        cards = (card for card in cls._all if isinstance(card, cls) and not sip.isdeleted(card))
        return [card for card in cards if parent.isAncestorOf(card) and card.isVisibleTo(parent)]

    def __init__(self, hint: str) -> None:
        super().__init__()
        self._all.add(self)
        self.menu_button = small_button("⋯", hint, lambda: self._show_menu(self.menu_actions(), self.menu_button))

    def menu_actions(self) -> dict[str, Callable[[], None]]:
        """Return the actions of the card's menu, by their text."""
        raise NotImplementedError

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if self.menu_button.isEnabled():
            self._show_menu(self.menu_actions(), event.globalPos())

    def _show_menu(self, actions: dict[str, Callable[[], None]], at: QPoint | QWidget) -> None:
        """Open a menu at a position on the screen, or below a button."""
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for text, action in actions.items():
            menu.addAction(text, action)
        menu.popup(at if isinstance(at, QPoint) else at.mapToGlobal(at.rect().bottomLeft()))


class TaskBar(QWidget):
    """Shows the progress of a card's long computation, with a button that cancels it or starts it again."""

    restarted = pyqtSignal()

    def __init__(self, worker: LatestTaskWorker) -> None:
        super().__init__()
        self._worker, self.task, self.bar = worker, Task(), QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(6)
        self.button = small_button("Cancel", "Cancel the computation, or start it again", self._toggle)
        self.setLayout(row((self.bar, 1), self.button))
        self._timer = QTimer(self, interval=100)  # type: ignore[call-arg]
        self._timer.timeout.connect(self._show_progress)
        self.hide()

    def reset(self) -> None:
        """Cancel the running computation, whose result is no longer wanted."""
        self.task.is_cancelled = True
        self.task = Task()
        self._timer.stop()
        self.hide()

    def follow(self) -> Task:
        """Return the task for the next build, and follow its progress. A cancelled task stays cancelled."""
        self._timer.start()
        return self.task

    def _show_progress(self) -> None:
        progress, is_cancelled = self.task.progress, self.task.is_cancelled
        self.bar.setValue(round(100 * (progress or 0)))
        self.button.setText("Compute" if is_cancelled else "Cancel")
        self.setVisible(is_cancelled or progress is not None)
        if self._worker.idle:
            self._timer.stop()

    def _toggle(self) -> None:
        if self.task.is_cancelled:
            self.reset()
            self.restarted.emit()
        else:
            self.task.is_cancelled = True
            self._show_progress()


class Card(MenuCard):
    """Shows the chart of a spec, which it builds off the GUI thread, or a chart that it is given."""

    chart_changed = pyqtSignal()

    def __init__(self, services: Services) -> None:
        super().__init__("Enlarge, pin, set limits or export")
        self._model, self._map_view, self._bridge = services.model, services.map_view, services.bridge
        self._services, self._workers = services, services.workers
        self.spec: ChartSpec | None = None
        self.chart: Chart | None = None
        self.graph: JobGraph | None = None  # made when the first job graph is shown
        self._zoom: Any = None  # this card's zoom; charts of progress use the model's instead
        self._own_x: object = None  # what `_zoom` is measured in, if the chart has its own options
        self._drawn_for: object = None
        self._subject: object = None
        self._zoom_pending = False  # the zoom moved while it was hidden
        self._missing: NotFetched | None = None
        self._asked: tuple[str, str] | None = None  # the run and the large file that the user last fetched
        self._undrawn: Chart | None = None  # a chart that failed to draw, which is tried again when the zoom changes
        self.title, self.remarks = ElidedLabel("title"), remark_label(gives_way=True)
        self.subtitle = remark_label(most_lines=2)  # the remarks, where they do not fit beside the title
        self.remarks.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.canvas, self.legend = Canvas(), Legend(self._model)
        self.highlight = HighlightOverlay(self.canvas, self._model)
        self.on_page: Collection[tuple[str, str]] = ()  # the labels and colours in the page's legend
        self.message = message_label()
        self.fetch = button("Fetch the particle file", self._fetch)
        self._placeholder = container(column(None, self.message, row(None, self.fetch, None), None))
        self.newer = remark_label()  # shown under a picture when a newer file exists
        self.fetch_newer = small_button("Fetch", "Fetch the newest particle file", self._fetch)
        self._newer_row = container(row((self.newer, 1), self.fetch_newer))
        self.mask_button = small_button("Mask", "Choose the mask of this FSC", self._offer_masks)
        self.mask_button.hide()
        heading = row(self.title, (self.remarks, 1), self.mask_button, self.menu_button)
        self.middle = row((self.canvas, 1), (self._placeholder, 1))
        self.task_bar = TaskBar(self._workers.analysis)
        self.task_bar.restarted.connect(self._build_again)
        below = self.legend, self._newer_row, self.task_bar
        self.setLayout(card_layout(heading, self.subtitle, (self.middle, 1), *below))
        self.readout = Readout(self.canvas)
        self.canvas.moved.connect(self.zoom_to)
        self.canvas.failed.connect(self._drawing_failed, Qt.ConnectionType.QueuedConnection)  # type: ignore[call-arg]
        self.canvas.pointed.connect(self._point)
        self.canvas.clicked.connect(self._click)
        self.canvas.double_clicked.connect(self._enlarge)
        self._model.zoom_changed.connect(self._follow_zoom)
        self._model.zoom_reset.connect(lambda: self.zoom_to(None))
        self._model.theme_changed.connect(self.canvas.refresh)
        self.chart_changed.connect(services.messages.charts_changed)
        self.show_message("")

    def show_spec(self, spec: ChartSpec) -> None:
        """Build the spec's chart on a worker, and show it when it is ready."""
        context, kind = self._model.context, catalogue.KINDS[spec.kind]
        subject = spec, context.selected.run.location if kind.follows_selection and context.selected else None
        if spec != self.spec:
            self._zoom = None
        if subject != self._subject:  # do not show the previous chart while this one is built
            self.task_bar.reset()
            self.show_message(kind.waiting if kind.slow else "", title="")
        self.spec, self._subject = spec, subject
        self.mask_button.setVisible(spec.kind in MASKED_KINDS)
        key = catalogue.stored_key(spec)
        limits, own = context.limits.get(key), context.own_options.get(key)
        x = own and (own.x or context.options.x, own.log_x)
        if x != self._own_x:
            self._zoom, self._own_x = None, x
        options = spec, context.options, own, limits, [each.run.location for each in context.compared]

        task = self.task_bar.follow() if kind.slow else self.task_bar.task

        def arrived(result: Chart | Exception) -> None:
            if subject != self._subject or task is not self.task_bar.task:  # the card shows another chart now
                return
            self.show_result(result, keep_y=options == self._drawn_for)
            self._drawn_for = options

        worker = self._workers.analysis if kind.slow else self._workers.charts
        worker.submit(id(self), lambda: task.run(lambda: catalogue.build(spec, context)), arrived)

    def show_built(self, subject: object, build: Callable[[], Chart], waiting: str) -> None:
        """Show the chart that `build` makes on a worker. The last one stays meanwhile if `subject` is the same."""
        if subject != self._subject:
            self._subject, self._zoom = subject, None
            self.show_message(waiting, title="")

        def arrived(result: Chart | Exception) -> None:
            if subject == self._subject:
                self.show_result(result)

        self._workers.analysis.submit(id(self), build, arrived)

    def _build_again(self) -> None:
        if self.spec:
            self._subject = None
            self.show_spec(self.spec)

    def clear(self) -> None:
        """Empty the card, and ignore any chart that is still being built."""
        self._subject = None
        self.task_bar.reset()
        self.show_message("")

    def show_result(self, result: Chart | Exception, keep_y: bool = False) -> None:
        """Show a chart, or the reason why there is none. With `keep_y`, a zoomed chart keeps its y range."""
        if isinstance(result, Exception):
            self._show_error(result)
        elif result.is_empty:
            why = "; ".join(result.notes) or "No ticked run has this."
            self.show_message(why[0].upper() + why[1:], title=result.title)  # capitalize() would change Å and NaN
        else:
            self.chart, self._undrawn = result, None
            self.title.setText(result.title)
            self._show_part(self._graph_of(result.graph) if result.graph else self.canvas)
            self.legend.show_for(None if self.canvas.is_slice else result, self.on_page)
            self.chart_changed.emit()
            self.layout().activate()  # showing the canvas laid the card out for the legend's former height
            self._draw(self.canvas.y_span if keep_y and self._x_zoom() else None)

    def _graph_of(self, diagram: JobDiagram) -> JobGraph:
        """Return the widget that shows these jobs, at first scrolled to the best one."""
        if not self.graph:
            self.graph = JobGraph()
            self.graph.setObjectName("")
            self.graph.setFrameShape(QFrame.Shape.NoFrame)
            self.graph.zoom = 0.7
            self.graph.chosen.connect(self._model.reveal_requested)
            self.middle.addWidget(self.graph, 1)
        self.graph.show_jobs(diagram, next((key for key, box in diagram.boxes.items() if box.is_best), ""), set())
        return self.graph

    def _show_part(self, part: QWidget) -> None:
        """Show the remarks, and one of the canvas, the job graph and the message."""
        self._show_remarks()
        for each in (self._placeholder, self.graph, self.canvas, self._newer_row):
            if each is not None and each is not part:
                each.hide()
        part.show()

    def _show_error(self, error: Exception) -> None:
        kind = catalogue.KINDS[self.spec.kind] if self.spec else None
        if self.chart and is_being_written(error):  # keep the last good chart
            return
        if kind and not self.title.text():
            self.title.setText(kind.title)
        if isinstance(error, TaskCancelled):
            self.show_message("The computation was cancelled.")
        elif not isinstance(error, NotFetched):
            self.show_message(str(error))
        elif isinstance(error, ParticlesNotFetched):
            self._await_particles(error)
        elif kind and kind.large_file and not isinstance(error, PreviewNotFetched):
            self.show_message(f"This comes from {error.file}, which can be large.", error)
        else:
            self.show_message(self._bridge.fetch(error))

    def _await_particles(self, missing: ParticlesNotFetched) -> None:
        """Fetch the particle file, or offer to if it is large. The last picture stays in the meantime."""
        size = size_text(missing.size)
        must_ask = missing.is_large and self._asked != (missing.location, missing.file)
        if self.chart:
            self._missing = missing
            self.newer.setText(f"Newer: {missing.file}, {size}" if must_ask else self._bridge.fetch(missing))
            self.fetch_newer.setVisible(must_ask)
            self._newer_row.show()
        elif must_ask:
            self.show_message(f"This comes from {missing.file} ({size}).", missing)
        else:
            self.show_message(f"{self._bridge.fetch(missing)} ({size})")

    def _drawing_failed(self, chart: Chart | None, message: str) -> None:
        if chart is self.chart and self.canvas.chart is None:  # nothing has been drawn since
            self.show_message(message)
            self._undrawn = chart

    def show_message(self, message: str, missing: NotFetched | None = None, title: str | None = None) -> None:
        """Show a message in place of the chart, with a button to fetch `missing` and a new title if those are given."""
        if title is not None:
            self.title.setText(title)
        self.chart, self._undrawn, self._missing = None, None, missing
        self.message.setText(message)
        self.fetch.setVisible(missing is not None)
        self._show_part(self._placeholder)
        self.canvas.draw(None)
        self.legend.show_for(None)
        self.chart_changed.emit()

    def _show_remarks(self) -> None:
        remarks = self.chart.remarks if self.chart and not self.canvas.is_slice else ()
        room = self.width() - self.menu_button.sizeHint().width() - 32
        room -= 0 if self.mask_button.isHidden() else self.mask_button.sizeHint().width()
        if self.chart and (parts := re.fullmatch(r"(.+) \((.+, by .+)\)", self.chart.title)):
            # Who computed a chart, and how, moves to the remarks if the title would cut it off.
            fits = self.title.fontMetrics().horizontalAdvance(parts[0]) <= room
            self.title.setText(parts[0] if fits else parts[1])
            remarks = remarks if fits else (parts[2], *remarks)
        text, room = " · ".join(remarks), room - self.title.sizeHint().width()
        below = bool(text) and self.height() > 190 and self.remarks.fontMetrics().horizontalAdvance(text) > room
        self.remarks.setText("" if below else text)
        first_line = self.subtitle.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, self.width() - 20)
        end = text.rfind(" ", 0, len(first_line)) if first_line != text else -1
        self.subtitle.setText("" if not below else text if end < 0 else f"{text[:end]}\n{text[end + 1 :]}")
        self.subtitle.setVisible(below)
        for each in (self.remarks, self.subtitle):
            each.setToolTip(tip("\n\n".join([text, *self.chart.details])) if self.chart and text else "")

    def resizeEvent(self, event: Any) -> None:
        self._show_remarks()

    def _fetch(self) -> None:
        if self._missing:
            self._asked = self._missing.location, self._missing.file
            if isinstance(self._missing, ParticlesNotFetched):
                self._await_particles(self._missing)
            else:
                self.show_message(self._bridge.fetch(self._missing))

    def _x_zoom(self) -> Span | None:
        if not self.chart or self.chart.picture:
            return None
        return self._model.zoom if self._shares_zoom() else self._zoom

    def _shares_zoom(self) -> bool:
        return bool(self.chart and self.chart.progress and not self.chart.own_x)

    def _draw(self, y: Span | None = None) -> None:
        self._zoom_pending = False
        if self.chart and self.chart.graph:
            return
        if self.chart and self.chart.picture and self._zoom and self._zoom[0] == self.chart.picture.extent:
            self.canvas.draw(self.chart, *self._zoom[1])
        else:
            self.canvas.draw(self.chart, self._x_zoom(), y)

    def _follow_zoom(self) -> None:
        if self._undrawn:
            self._zoom = None
            self.show_result(self._undrawn)
        self._zoom_pending = self._shares_zoom()
        if self._zoom_pending and self.isVisible():
            self._draw()

    def showEvent(self, event: Any) -> None:
        if self._zoom_pending:
            self._draw()

    def zoom_to(self, span: Any) -> None:
        """Zoom to an x range, or for a picture to (x range, y range). None shows all the data."""
        if span and self._shares_zoom():
            self._model.set_zoom(span)
        else:
            self._zoom = (self.chart.picture.extent, span) if span and self.chart and self.chart.picture else span
            self._draw()

    def _point(self, at: tuple[float, float] | None) -> None:
        self.readout.point_at(at)
        if self.chart and not self.chart.picture:
            line = line_under(self.canvas, *at) if at else None
            self._model.point_at(key_of(self._model, line.label, line.colour) if line else "")

    def hideEvent(self, event: Any) -> None:
        if self.readout.isVisible():  # the pointer is on this card, and no leave event will come
            self._model.point_at("")
        self.readout.hide()

    def _click(self, x: float, y: float) -> None:
        """Select the run under the pointer, and go to its map nearest this point of the curve."""
        points = nearest_points(self.chart, x, y) if self.chart and self.chart.progress else []
        if not points or (owner := run_of(self._model, points[0].line)) is None:
            return
        run, at = owner.run, points[0].x
        self._model.select(run.location)
        options = catalogue.options_of(self.spec, self._model.context) if self.spec else self._model.options
        if run.volumes and (step := step_near(run, points[0].line.metric, options, at)) is not None:
            self._map_view.go_to(run, step)

    def _enlarge(self) -> None:
        if self.spec:
            self._model.enlarge_requested.emit(self.spec)

    def as_shown(self) -> list[Chart]:
        """Return the chart with its current zoom, for export, or an empty list if there is none."""
        return [replace(self.chart, x_limits=self._x_zoom() or self.chart.x_limits)] if self.chart else []

    def picture(self) -> QPixmap:
        """Return a screenshot of the card, with the runs that only the page's legend lists below it."""
        missing = [each for each in (self.chart.legend if self.chart else ()) if each not in self.legend.entries]
        return with_legend(self, missing, self._model)

    def menu_actions(self) -> dict[str, Callable[[], None]]:
        actions: dict[str, Callable[[], None]] = {"Reset zoom": self._model.reset_zoom}
        if self.spec and (key := catalogue.stored_key(self.spec)):
            pinned = key in self._model.pinned
            actions["Enlarge or shrink"] = self._enlarge
            actions["Unpin from Overview" if pinned else "Pin to Overview"] = lambda: self._model.toggle_pin(key)
            actions["Limits…"] = lambda: edit_limits(self, self._model, key, self.chart.x_time if self.chart else None)
            if self.spec.kind in catalogue.PROGRESS_KINDS:
                actions["Axes and smoothing…"] = lambda: OwnOptionsDialog(self, self._model, key).open()
        if self.chart:
            actions["Copy picture"] = lambda: QApplication.clipboard().setPixmap(self.picture())
            actions["Export…"] = lambda: ExportDialog(self, self._services, self.as_shown()).open()
        return actions

    def _offer_masks(self) -> None:
        """Open the menu of masks for the FSC of the selected run's half maps."""
        context = self._model.context
        if not ((run := context.selected_run) and (halves := find_halves(run, context.all_runs))):
            return

        def choose(mask: object) -> None:
            self._subject = None  # so that the next build cancels the one with the previous mask
            self._model.set_fsc_mask(halves.first[0], str(mask))

        actions: dict[str, Callable[[], None]] = {}
        for text, mask in fsc_mask_choices(context, run).items():
            actions[text.replace("&", "&&")] = partial(choose, mask)
        kinds = "Maps (*.mrc *.map *.gz);;All files (*)"
        actions["File…"] = lambda: ask_path(self, "Choose a mask", None, kinds, choose)
        self._show_menu(actions, self.mask_button)
