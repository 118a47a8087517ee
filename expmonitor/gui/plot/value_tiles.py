"""Shows metrics that have one value for each run as a row of tiles."""

from collections.abc import Sequence

from PyQt5.QtCore import QEvent, QPoint, QRect, QRectF, Qt
from PyQt5.QtGui import QColor, QFont, QFontMetrics, QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PyQt5.QtWidgets import QToolTip, QWidget

from expmonitor.charts import catalogue
from expmonitor.charts.curves.single_values import SingleValue, number_text
from expmonitor.gui.plot.painting import colour
from expmonitor.gui.widgets.builders import GAP, small_font, tip
from expmonitor.gui.widgets.theme import theme
from expmonitor.gui.workspace_model import WorkspaceModel

_PAD = 8
_MOST_IN_TIP = 24


def _number_font() -> QFont:
    font = small_font()
    font.setPointSizeF(font.pointSizeF() * 1.25)
    font.setBold(True)
    return font


class ValueTiles(QWidget):
    """Tiles that show the value of the run that is pointed at or selected, and the range over all runs.

    A click on a tile enlarges its chart. Tiles that do not fit are counted, and a click on the count shows them.
    """

    def __init__(self, model: WorkspaceModel) -> None:
        super().__init__()
        self._model = model
        self.values: Sequence[SingleValue] = ()
        self.tiles: list[tuple[SingleValue, QRect]] = []
        self.more = QRect()
        self._first, self._most_rows = 0, 1
        self.setFont(small_font())
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        model.pointed_changed.connect(self.update)
        self.hide()

    def show_values(self, values: Sequence[SingleValue], is_alone: bool) -> None:
        """Show a tile for each value. The tiles may take more rows if `is_alone`, with no chart below."""
        if [each.name for each in values] != [each.name for each in self.values]:
            self._first = 0
        self.values, self._most_rows = values, 6 if is_alone else 1
        self.setVisible(bool(values))
        self._flow()

    def texts(self, value: SingleValue) -> tuple[str, str, str]:
        """Return a tile's number as text, the colour of its run, and the line below it."""
        selected = self._model.context.selected_run
        owner, number = value.of(self._model.pointed, selected.location if selected else "")
        is_compared = len(self._model.context.compared) > 1
        below = value.spread or (owner.label if is_compared else "")
        return f"{number_text(number)} {value.unit}".strip(), owner.colour if is_compared else "", below

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._flow()

    def _flow(self) -> None:
        metrics = self.fontMetrics()
        height = (3 if len(self._model.context.compared) > 1 else 2) * metrics.height() + 12
        kept = metrics.horizontalAdvance(f"+{len(self.values)} more") + 2 * _PAD
        self.tiles, x, row = [], 0, 0
        for value in self.values[self._first :]:
            number, _, below = self.texts(value)
            captions = min(max(map(metrics.horizontalAdvance, (value.name, below))), 24 * metrics.height())
            # The spare digits are for the number of another run, which is shown while that run is pointed at.
            width = max(captions, QFontMetrics(_number_font()).horizontalAdvance(f"{number}00") + 15) + 2 * _PAD + 2
            if x and row + 1 < self._most_rows and x + width > self.width():
                x, row = 0, row + 1
            is_all = len(self.tiles) + 1 == len(self.values)
            if x and row + 1 == self._most_rows and x + width + (0 if is_all else kept) > self.width():
                break
            self.tiles.append((value, QRect(x, row * (height + GAP), width, height)))
            x += width + GAP
        self.more = QRect(x, row * (height + GAP), kept, height) if len(self.tiles) < len(self.values) else QRect()
        self.setFixedHeight((row + 1) * (height + GAP) - GAP)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, metrics = QPainter(self), self.fontMetrics()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        line, large = metrics.height(), _number_font()
        for value, tile in self.tiles:
            number, ink, below = self.texts(value)
            left, top = tile.left() + _PAD, tile.top() + 4 + metrics.ascent()
            painter.setPen(QColor(theme().border))
            painter.setBrush(QColor(theme().card))
            painter.drawRoundedRect(QRectF(tile).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6)
            painter.setFont(self.font())
            painter.setPen(QColor(theme().muted))
            for text, y in ((value.name, top), (below, top + 2 * line + 4)):
                painter.drawText(left, y, metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, tile.width() - 16))
            if ink:
                painter.fillRect(left, top + line - 5, 11, 4, colour(ink))
            painter.setFont(large)
            painter.setPen(QColor(theme().text))
            painter.drawText(left + (15 if ink else 0), top + line + 3, number)
        if self.more:
            painter.setFont(self.font())
            painter.setPen(QColor(theme().accent))
            painter.drawText(
                self.more, int(Qt.AlignmentFlag.AlignVCenter), f"+{len(self.values) - len(self.tiles)} more"
            )

    def _value_at(self, point: QPoint) -> SingleValue | None:
        return next((value for value, tile in self.tiles if tile.contains(point)), None)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if value := self._value_at(event.pos()):
            self._model.enlarge_requested.emit(catalogue.metrics(value.name))
        elif self.more.contains(event.pos()):
            self._first = (self._first + len(self.tiles)) % len(self.values)
            self._flow()

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (value := self._value_at(event.pos())):
            rows = [f"{owner.label}: {number:.6g}" for owner, number in value.values[:_MOST_IN_TIP]]
            QToolTip.showText(event.globalPos(), tip("\n".join([value.name, *rows, "Click for a chart of all."])), self)
            return True
        return super().event(event)
