"""Legends, which lie outside the plot so that they never cover data."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from PyQt5.QtCore import QEvent, QLineF, QPoint, QPointF, QRectF, Qt
from PyQt5.QtGui import (
    QColor,
    QFontMetrics,
    QLinearGradient,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPixmap,
    QRegion,
    QResizeEvent,
)
from PyQt5.QtWidgets import QWidget

from expmonitor.charts.chart import Chart, LegendEntry, Picture
from expmonitor.charts.drawing.colours import colour_table
from expmonitor.gui.plot.painting import WIDTH, colour, pen
from expmonitor.gui.plot.pointing import key_of, pointed_styles
from expmonitor.gui.widgets.builders import small_font, tip
from expmonitor.gui.widgets.theme import theme
from expmonitor.gui.workspace_model import WorkspaceModel

_GAP = 10
_MOST_ROWS = 2


def gradient(colours: str, left: float, right: float) -> QLinearGradient:
    """Return a horizontal gradient through the named colour map."""
    made = QLinearGradient(left, 0, right, 0)
    for index, rgb in enumerate(colour_table(colours)[::17].tolist()):
        made.setColorAt(index / 15, QColor(*rgb))
    return made


def colour_bar_width(metrics: QFontMetrics, picture: Picture, unit: str = "") -> int:
    """Return the width that `paint_colour_bar` needs for a bar of the usual length."""
    return 110 + metrics.horizontalAdvance(f" {picture.levels[0]:.3g}  {picture.levels[1]:.3g}{unit} ")


def paint_colour_bar(painter: QPainter, picture: Picture, box: QRectF, unit: str = "") -> None:
    """Paint the picture's levels at the ends of `box`, and its colours in the room that they leave."""
    low, high = f" {picture.levels[0]:.3g} ", f" {picture.levels[1]:.3g}{unit} "
    before, after = map(painter.fontMetrics().horizontalAdvance, (low, high))
    bar = QRectF(box.left() + before, box.center().y() - 4, max(0, box.width() - before - after), 8)
    painter.fillRect(bar, gradient(picture.colours, bar.left(), bar.right()))
    for text, side in ((low, Qt.AlignmentFlag.AlignLeft), (high, Qt.AlignmentFlag.AlignRight)):
        painter.drawText(box, int(side | Qt.AlignmentFlag.AlignVCenter), text)


def _swatch(key: LegendEntry) -> int:
    """Return the width of an entry's swatch. A dashed line needs more length to be recognised."""
    if key.style:
        return 24
    return 15 if key.colour else 0


class PlacedEntry(NamedTuple):
    """An entry with its box and its shortened label. An entry with no colour counts those that are left out."""

    entry: LegendEntry
    text: str
    box: QRectF


class Legend(QWidget):
    """A chart's legend, or a picture's colour bar.

    Entries that do not fit are counted, and a click on the count shows them.
    """

    def __init__(self, model: WorkspaceModel) -> None:
        super().__init__()
        self.setFont(small_font())
        self.most_rows = _MOST_ROWS
        self.entries: Sequence[LegendEntry] = ()
        self.placed: list[PlacedEntry] = []
        self._model = model
        self._chart: Chart | None = None
        self._first = 0
        self.setFixedHeight(0)
        self.setMouseTracking(True)
        model.pointed_changed.connect(self.update)

    def show_for(self, chart: Chart | None, on_page: Collection[tuple[str, str]] = ()) -> None:
        """Show the chart's legend, without the (label, colour) pairs that the page's legend already has."""
        self._chart = chart
        entries = chart.legend if chart else ()
        self.show_entries([each for each in entries if not (each.names_run and each[:2] in on_page)])

    def show_entries(self, entries: Sequence[LegendEntry]) -> None:
        """Show these entries."""
        if len(entries) != len(self.entries):
            self._first = 0
        self.entries = entries
        self.flow()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.flow()

    def _choose_flow(self) -> tuple[int, int]:
        """Return the most rows to use, and the most width for a label."""
        return max(self.most_rows, _MOST_ROWS if self._chart and self._chart.legend_has_results else 1), self.width()

    def _flowed(self, entries: Sequence[LegendEntry], most_rows: int, widest: int) -> list[PlacedEntry]:
        metrics, placed, x, row = self.fontMetrics(), list[PlacedEntry](), 0, 0
        line, widest = metrics.height(), max(40, min(widest, self.width() - 90))
        kept = metrics.horizontalAdvance(f"+{len(self.entries)} more") + _GAP
        for entry in entries:
            text = metrics.elidedText(entry.label, Qt.TextElideMode.ElideMiddle, widest)
            width = _swatch(entry) + metrics.horizontalAdvance(text)
            if x and row + 1 < most_rows and x + width > self.width():
                x, row = 0, row + 1
            is_all = len(placed) + 1 == len(self.entries)
            if x and row + 1 == most_rows and x + width + (0 if is_all else kept) > self.width():
                break
            placed.append(PlacedEntry(entry, text, QRectF(x, row * line, width, line)))
            x += width + _GAP
        if len(placed) < len(self.entries):
            more = f"+{len(self.entries) - len(placed)} more"
            placed.append(PlacedEntry(LegendEntry(more, ""), more, QRectF(x, row * line, kept, line)))
        return placed

    def flow(self) -> None:
        """Lay out the entries for the current width, and set the height."""
        rows, widest = self._choose_flow()
        self.placed = self._flowed(self.entries, rows, widest)
        has_scale = bool(self._chart and self._chart.picture and self._chart.picture.has_colour_bar)
        self.setFixedHeight(
            int(self.placed[-1].box.bottom()) if self.placed else has_scale * self.fontMetrics().height()
        )
        if self._first and self.placed[-1].entry.colour:  # all fit by now
            self._first = 0
        if self._first:
            self.placed = self._flowed(self.entries[self._first :], rows, widest)
        self.update()

    def _entry_at(self, point: QPoint) -> LegendEntry | None:
        reach = _GAP / 2  # so that nothing flickers between two entries
        return next(
            (each.entry for each in self.placed if each.box.adjusted(-reach, 0, reach, 0).contains(point)), None
        )

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        entry = self._entry_at(event.pos())
        self.setToolTip(tip(entry.label if entry.colour else "Click for the next ones") if entry else "")
        self._model.point_at(key_of(self._model, entry.label, entry.colour) if entry else "")

    def leaveEvent(self, event: QEvent) -> None:
        self._model.point_at("")

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if (entry := self._entry_at(event.pos())) and not entry.colour:
            self._first = (self._first + len(self.placed) - 1) % len(self.entries)
            self.flow()

    def highlighted(self) -> PlacedEntry | None:
        """Return the entry of the run that is pointed at. One that was left out is placed over the last entries."""
        styles = pointed_styles(self._model) if len(self.entries) > 1 else ()
        own = (
            each
            for each in self.entries
            for label, ink in styles
            if each.colour == ink and each.label.startswith(label)
        )
        if (entry := next(own, None)) is None:
            return None
        if found := next((each for each in self.placed if each.entry is entry), None):
            return found
        alone = self._flowed([entry], 1, self.width())[0]
        alone.box.moveBottomRight(QPointF(self.width() - 4, self.height()))
        return alone

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, metrics = QPainter(self), self.fontMetrics()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if self._chart and (picture := self._chart.picture) and picture.has_colour_bar:
            width = min(self.width(), colour_bar_width(metrics, picture))
            painter.setPen(QColor(theme().muted))
            paint_colour_bar(painter, picture, QRectF((self.width() - width) / 2, 0, width, metrics.height()))
        highlighted = self.highlighted()
        painter.setOpacity(0.45 if highlighted else 1)
        for each in self.placed:
            self._paint_entry(painter, each)
        if highlighted:
            painter.setOpacity(1)
            painter.fillRect(highlighted.box.adjusted(-4, 0, 4, 0), QColor(theme().highlight))
            self._paint_entry(painter, highlighted)

    def _paint_entry(self, painter: QPainter, placed: PlacedEntry) -> None:
        key, x, middle = placed.entry, placed.box.left(), placed.box.center().y()
        if key.filled:
            painter.fillRect(QRectF(x, middle - 5, 11, 10), colour(key.colour))
        elif key.colour:
            solid_width = 3.5 if key.names_run else 2.5
            painter.setPen(pen(colour(key.colour), WIDTH if key.style else solid_width, key.style))
            painter.drawLine(QLineF(x, middle, x + _swatch(key) - 4, middle))
        painter.setPen(QColor(theme().text if key.colour else theme().accent))
        painter.drawText(QPointF(x + _swatch(key), placed.box.top() + self.fontMetrics().ascent()), placed.text)


def with_legend(widget: QWidget, entries: Sequence[LegendEntry], model: WorkspaceModel) -> QPixmap:
    """Return a screenshot of the widget, with a legend of these entries below it."""
    legend, margin, seen = Legend(model), 9, widget.grab()
    legend.most_rows = 12
    legend.resize(widget.width() - 2 * margin, 0)
    legend.show_entries(entries)
    scale, below = seen.devicePixelRatioF(), legend.height() + margin if entries else 0
    whole = QPixmap(seen.width(), seen.height() + round(scale * below))
    whole.setDevicePixelRatio(scale)
    whole.fill(QColor(theme().card))
    with QPainter(whole) as painter:
        painter.drawPixmap(0, 0, seen)
        legend.render(painter, QPoint(margin, widget.height() + 4), QRegion(), QWidget.RenderFlag.DrawChildren)
    return whole


def run_entries(model: WorkspaceModel) -> list[LegendEntry]:
    """Return an entry for each compared run that has curves, or for each group."""
    if groups := model.groups().values():
        return [LegendEntry(f"{each.label} (n={len(each.runs)})", each.colour, names_run=True) for each in groups]
    return [LegendEntry(each.label, each.colour, names_run=True) for each in model.context.compared if each.run.series]


class PageLegend(Legend):
    """The legend that a page's charts share. It takes a third row, then shortens names, to list every run."""

    def _choose_flow(self) -> tuple[int, int]:
        line = self.fontMetrics().height()
        for widest in (self.width(), 14 * line, 11 * line, 9 * line, 7 * line):
            placed = self._flowed(self.entries, 3, widest)
            if len({each.text for each in placed if each.entry.colour}) == len({each.label for each in self.entries}):
                return 3, widest
        return 2, 20 * line
