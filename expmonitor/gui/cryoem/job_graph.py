"""Draws a graph of jobs, with thumbnails and zoom."""

from collections.abc import Iterable, Mapping, Sequence

from PyQt5 import QtGui
from PyQt5.QtCore import QEvent, QPoint, QPointF, QRectF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QFontMetrics, QImage, QPainter, QPainterPath, QPen
from PyQt5.QtWidgets import QAbstractScrollArea, QToolTip

from expmonitor.charts.drawing.graph import GraphLayout, JobBox, JobDiagram, Point, curves, lay_out
from expmonitor.gui.widgets.builders import small_font, tip
from expmonitor.gui.widgets.theme import theme

_ZOOMS = 0.3, 3.0


def _path(lines: Iterable[Sequence[Point]]) -> QPainterPath:
    """Return one path for all lines."""
    path = QPainterPath()
    for start, first, second, end in curves(lines):
        path.moveTo(*start)
        path.cubicTo(*first, *second, *end)
    return path


class JobGraph(QAbstractScrollArea):
    """A graph of jobs. Its boxes keep a readable size, so a large graph grows downwards and scrolls."""

    chosen = pyqtSignal(str)  # a location, on a click
    opened = pyqtSignal()  # the selected job, on a double click

    def __init__(self) -> None:
        super().__init__()
        self.boxes: Mapping[str, JobBox] = {}
        self.placed = GraphLayout({}, {}, 0, 0)
        self._parents: Mapping[str, Sequence[str]] = {}
        self._selected = ""
        self._ancestry: set[str] = set()
        metrics = QFontMetrics(small_font())
        height = 3 * metrics.height() + 8
        self._size = metrics.horizontalAdvance("3.32 Å, 100,000 particles, D7") + 12 + height, height
        self.zoom = 1.0
        self.setObjectName("card")
        self.setAccessibleName("The graph of the jobs")
        self.setMinimumWidth(self._size[0] + 40)
        # A bar that appears would change the rows.
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)

    def show_jobs(self, diagram: JobDiagram, selected: str, ancestry: set[str]) -> None:
        """Show the jobs and highlight `ancestry`. Scroll only if the selection changed or boxes were removed."""
        boxes, parents = diagram
        moves = selected != self._selected or not self.boxes.keys() <= boxes.keys()
        self.boxes, self._selected, self._ancestry = boxes, selected, ancestry
        if parents != self._parents:
            self._parents = parents
            self._arrange()
        if moves:
            self.reveal_selected()
        self.viewport().update()

    def zoom_by(self, factor: float) -> None:
        """Scale the boxes, and fill the rows again with as many as then fit."""
        self.zoom = min(max(self.zoom * factor, _ZOOMS[0]), _ZOOMS[1])
        self._arrange()
        self.reveal_selected()
        self.viewport().update()

    def wheelEvent(self, event: QtGui.QWheelEvent) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_by(1.25 ** (event.angleDelta().y() / 120))
        else:
            super().wheelEvent(event)

    def _arrange(self) -> None:
        view = self.viewport().size()
        self.placed = lay_out(self._parents, self._size, view.width() / self.zoom)
        for bar, whole, shown in (
            (self.horizontalScrollBar(), self.placed.width, view.width()),
            (self.verticalScrollBar(), self.placed.height, view.height()),
        ):
            bar.setRange(0, max(0, round(whole * self.zoom) - shown))
            bar.setPageStep(shown)
            bar.setSingleStep(24)

    def rect_of(self, location: str) -> QRectF:
        """Return a job's box in viewport coordinates."""
        return self._to_viewport().mapRect(QRectF(*self.placed.corners[location], *self._size))

    def _to_viewport(self) -> QtGui.QTransform:
        return QtGui.QTransform(self.zoom, 0, 0, self.zoom, -self._scrolled().x(), -self._scrolled().y())

    def _scrolled(self) -> QPointF:
        return QPointF(self.horizontalScrollBar().value(), self.verticalScrollBar().value())

    def reveal_selected(self) -> None:
        """Scroll to the selected job unless it is fully visible."""
        view = QRectF(self.viewport().rect())
        if self._selected in self.placed.corners and not view.contains(rect := self.rect_of(self._selected)):
            target = (self._scrolled() + rect.center() - view.center()).toPoint()
            self.horizontalScrollBar().setValue(target.x())
            self.verticalScrollBar().setValue(target.y())

    def _job_at(self, point: QPoint) -> str:
        return next((key for key in self.placed.corners if self.rect_of(key).contains(QPointF(point))), "")

    def resizeEvent(self, event: QtGui.QResizeEvent) -> None:
        self._arrange()
        self.reveal_selected()

    def mousePressEvent(self, event: QtGui.QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (location := self._job_at(event.pos())):
            self._selected = location  # so that the view stays still under the mouse
            self.chosen.emit(location)

    def mouseDoubleClickEvent(self, event: QtGui.QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self._job_at(event.pos()):
            self.opened.emit()

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QtGui.QHelpEvent):
            box = self.boxes.get(self._job_at(event.pos()))
            QToolTip.showText(event.globalPos(), tip(box.tip if box else ""), self)
            return True
        return super().viewportEvent(event)

    def paintEvent(self, event: QtGui.QPaintEvent) -> None:
        painter, view = QPainter(self.viewport()), QRectF(self.viewport().rect())
        painter.fillRect(view, QColor(theme().card))
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        painter.setTransform(self._to_viewport())
        for stands_out, pen in ((False, QPen(QColor(theme().faint), 1.2)), (True, QPen(QColor(theme().text), 1.6))):
            lines = self.placed.lines.items()
            painter.strokePath(_path(line for (_, to), line in lines if (to in self._ancestry) == stands_out), pen)
        for location, box in self.boxes.items():
            if self.rect_of(location).intersects(view):
                rect = QRectF(*self.placed.corners[location], *self._size)
                self._draw(painter, rect, box, location == self._selected)

    @staticmethod
    def _draw(painter: QPainter, rect: QRectF, box: JobBox, is_selected: bool) -> None:
        state_colour = box.colour or getattr(theme(), box.tone)
        tint = QColor(state_colour)
        tint.setAlpha(30 if box.has_begun else 0)
        pen = (
            QPen(QColor(theme().text), 2.5) if is_selected else QPen(QColor(state_colour), 2.5 if box.is_best else 1.2)
        )
        pen.setStyle(Qt.PenStyle.SolidLine if box.has_begun else Qt.PenStyle.DashLine)
        painter.setPen(pen)
        for fill in (QColor(theme().card), tint):
            painter.setBrush(fill)
            painter.drawRoundedRect(rect, 5, 5)
        if box.thumbnail is not None:
            (rows, columns), side = box.thumbnail.shape, rect.height() - 8
            pixels, scale = box.thumbnail.tobytes(), side / max(rows, columns)
            image = QImage(pixels, columns, rows, columns, QImage.Format.Format_Grayscale8)
            painter.drawImage(QRectF(rect.left() + 4, rect.top() + 4, columns * scale, rows * scale), image)
            rect = rect.adjusted(side + 2, 0, 0, 0)

        def write(line: int, text: str, colour: str, bold: bool = False, indent: int = 0) -> int:
            font = small_font()
            font.setBold(bold)
            painter.setFont(font)
            painter.setPen(QColor(colour))
            metrics = painter.fontMetrics()
            area = rect.adjusted(7 + indent, 4 + line * metrics.height(), -5, 0)
            text = metrics.elidedText(text, Qt.TextElideMode.ElideRight, int(area.width()))
            painter.drawText(area, int(Qt.TextFlag.TextSingleLine), text)
            return metrics.horizontalAdvance(text)

        write(0, box.title, theme().text, bold=True)
        used = write(1, box.state, state_colour)
        write(1, box.alias and f" · {box.alias}", theme().text, indent=used)
        write(2, box.summary, theme().text)
