"""A legend below the plot, where it can never cover data."""

from __future__ import annotations

from PyQt5.QtCore import QLineF, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QLinearGradient, QPainter, QPaintEvent, QResizeEvent
from PyQt5.QtWidgets import QWidget

from expmonitor.charts.chart import Chart, LegendEntry
from expmonitor.charts.sections import colour_table
from expmonitor.gui.plot.painting import WIDTH, colour, pen
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import small_font, tip

_GAP = 10
_MOST_ROWS = 2


def gradient(colours: str, left: float, right: float) -> QLinearGradient:
    made = QLinearGradient(left, 0, right, 0)
    for index, rgb in enumerate(colour_table(colours)[::17].tolist()):
        made.setColorAt(index / 15, QColor(*rgb))
    return made


def _swatch(key: LegendEntry) -> int:
    """Only a dashed line needs length to be told apart."""
    return 24 if key.style else 15 if key.colour else 0


class Legend(QWidget):
    """What does not fit is counted, and named in the tip. For a picture it is the colour scale."""

    def __init__(self) -> None:
        super().__init__()
        self.setFont(small_font())
        self.most_rows = _MOST_ROWS
        self._chart: Chart | None = None
        self._placed: list[tuple[LegendEntry, float, int]] = []
        self.setFixedHeight(0)

    def show_for(self, chart: Chart | None) -> None:
        self._chart = chart
        self.setToolTip(tip("\n".join(key.label for key in chart.legend[:60])) if chart else "")
        self._flow()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._flow()

    def _flow(self) -> None:
        metrics, keys = self.fontMetrics(), self._chart.legend if self._chart else ()
        self._placed, x, row = [], 0.0, 0
        most_rows = max(self.most_rows, _MOST_ROWS if self._chart and self._chart.legend_has_results else 1)
        for index, key in enumerate(keys):
            text = metrics.elidedText(key.label, Qt.TextElideMode.ElideMiddle, max(40, self.width() - 90))
            width = _swatch(key) + metrics.horizontalAdvance(text)
            more = f"+{len(keys) - index} more"
            if x and row + 1 < most_rows and x + width > self.width():
                x, row = 0, row + 1
            kept = metrics.horizontalAdvance(more) + _GAP if row + 1 == most_rows and key is not keys[-1] else 0
            if x and x + width + kept > self.width():
                self._placed.append((LegendEntry(more, ""), x, row))
                break
            self._placed.append((key._replace(label=text), x, row))
            x += width + _GAP
        rows = (
            row + 1 if keys else int(bool(self._chart and self._chart.picture and self._chart.picture.has_colour_bar))
        )
        self.setFixedHeight(rows * metrics.height())
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, metrics = QPainter(self), self.fontMetrics()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        line = metrics.height()
        if self._chart and (picture := self._chart.picture) and picture.has_colour_bar:
            low, high = (f"{level:.3g}" for level in picture.levels)
            bar = QRectF(self.width() / 2 - 55, line / 2 - 4, 110, 8)
            painter.fillRect(bar, gradient(picture.colours, bar.left(), bar.right()))
            painter.setPen(QColor(theme().muted))
            painter.drawText(QPointF(bar.left() - 6 - metrics.horizontalAdvance(low), metrics.ascent()), low)
            painter.drawText(QPointF(bar.right() + 6, metrics.ascent()), high)
        for key, x, row in self._placed:
            middle = (row + 0.5) * line
            if key.filled:
                painter.fillRect(QRectF(x, middle - 5, 11, 10), colour(key.colour))
            elif key.colour:
                painter.setPen(pen(colour(key.colour), WIDTH if key.style else 2.5, key.style))
                painter.drawLine(QLineF(x, middle, x + _swatch(key) - 4, middle))
            painter.setPen(QColor(theme().text if key.colour else theme().muted))
            painter.drawText(QPointF(x + _swatch(key), row * line + metrics.ascent()), key.label)
