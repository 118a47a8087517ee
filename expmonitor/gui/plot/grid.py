"""A scrolling grid of charts, which creates widgets only for those in view."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtGui import QResizeEvent, QWheelEvent
from PyQt5.QtWidgets import QScrollBar, QToolButton, QWidget

from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.legend import PageLegend, run_entries
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import GAP, message_label


class Section(NamedTuple):
    """Items under a heading. A section with an empty title has no heading."""

    title: str
    items: Sequence[Any]
    folded: bool = False


class _Row(NamedTuple):
    """The unit of scrolling: cards side by side, or a folded section."""

    section: Section
    items: Sequence[Any]
    is_first: bool


def _legend_rows(card_height: float) -> int:
    if card_height < 230:
        return 1
    return 2 if card_height < 500 else 5


class CardGrid(QWidget):
    """A grid of cards that scrolls by whole rows.

    `fill` puts an item in a card. By default the items are chart specs, and share a legend.
    """

    heading_clicked = pyqtSignal(str)

    def __init__(
        self, services: Services, least: tuple[int, int], fill: Callable[[Card, Any], None] = Card.show_spec
    ) -> None:
        super().__init__()
        self._services, self._least, self._fill = services, least, fill
        self.sections: Sequence[Section] = ()
        self.items: Sequence[Any] = ()  # of the sections that are open
        self._pool: list[Card] = []
        self._item_of: dict[Card, Any] = {}
        self.headings: list[QToolButton] = []
        self._wheel_angle = 0
        self.legend = PageLegend(services.model)
        self.legend.setParent(self)
        self.bar = QScrollBar(Qt.Orientation.Vertical, self)
        self.bar.valueChanged.connect(lambda: self._arrange(False))
        self._empty = message_label()
        self._empty.setParent(self)
        self.setMinimumSize(200, 150)

    @property
    def cards(self) -> list[Card]:
        """Return the cards in view, in reading order."""
        return list(self._item_of)

    def show_items(self, items: Sequence[Any], otherwise: str = "") -> None:
        """Show the items with no heading, or the message `otherwise` if there are none."""
        self.show_sections([Section("", items)] if items else [], otherwise)

    def show_sections(self, sections: Sequence[Section], otherwise: str = "") -> None:
        """Show the sections, or the message `otherwise` if there are none."""
        self.sections = sections
        self.items = [item for section in sections if not section.folded for item in section.items]
        has_legend = self._fill is Card.show_spec and any(each.kind == "metrics" for each in self.items)
        self.legend.show_entries(run_entries(self._services.model) if has_legend else [])
        self._empty.setText(otherwise)
        self._arrange(True)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange(False)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.setAccepted(self.bar.maximum() > 0)  # Otherwise the page around the grid may scroll.
        self._wheel_angle += event.angleDelta().y()
        rows = int(self._wheel_angle / 120)
        self._wheel_angle -= rows * 120
        self.bar.setValue(self.bar.value() - rows)

    @property
    def _top(self) -> int:
        return self.legend.height() + GAP - 2 if self.legend.entries else 0

    @property
    def _heading_height(self) -> int:
        return self.fontMetrics().height() + 8

    def _columns(self) -> int:
        """Return the number of columns that leaves few cells empty and gives the cards good proportions."""
        count, (width, height) = max(1, len(self.items)), self._least
        room = max(1, self.height() - self._top)
        most_columns, most_rows = max(1, self.width() // width), max(1, room // height)
        if len(self.sections) > 1:
            return min(most_columns, max(2, *(len(each.items) for each in self.sections)))
        if count > most_columns * most_rows:
            return most_columns

        def awkwardness(columns: int) -> float:
            rows = -(-count // columns)
            ratio = self.width() / columns / (room / rows) / (1.2 * width / height)
            return max(ratio, 1 / ratio) + 0.6 * (rows * columns - count)

        return min((each for each in range(1, most_columns + 1) if each * most_rows >= count), key=awkwardness)

    def _rows(self, columns: int) -> list[_Row]:
        rows = []
        for section in self.sections:
            items = () if section.folded else section.items
            rows += [_Row(section, items[at : at + columns], at == 0) for at in range(0, len(items) or 1, columns)]
        return rows

    def _headed(self, rows: Sequence[_Row]) -> list[bool]:
        """Return whether each row has a heading. The top row always names its section."""
        return [bool(row.section.title) and (row.is_first or at == 0) for at, row in enumerate(rows)]

    def _fit(self, rows: Sequence[_Row]) -> bool:
        needed = sum(self._headed(rows)) * self._heading_height + sum(self._least[1] for row in rows if row.items)
        return len(rows) <= 1 or needed <= self.height() - self._top

    def _rows_in_view(self, columns: int) -> list[_Row]:
        """Set the range of the scroll bar, and return the rows that fit at its position."""
        rows = self._rows(columns)
        last = len(rows)
        while last and self._fit(rows[last - 1 :]):
            last -= 1
        self.bar.blockSignals(True)
        self.bar.setRange(0, last)
        self.bar.setPageStep(max(1, len(rows) - last))
        self.bar.blockSignals(False)
        first = end = self.bar.value()
        while end < len(rows) and self._fit(rows[first : end + 1]):
            end += 1
        return rows[first:end]

    def _arrange(self, changed: bool) -> None:
        self.legend.setGeometry(2, 0, self.width() - 4, self.legend.height())
        self.legend.flow()
        columns = self._columns()
        rows = self._rows_in_view(columns)
        self.bar.setVisible(self.bar.maximum() > 0)
        self.bar.setGeometry(self.width() - 10, self._top, 10, self.height() - self._top)
        self._empty.setVisible(not self.sections)
        self._empty.setGeometry(self.rect())
        wanted = [item for row in rows for item in row.items]
        if len(self._pool) < len(wanted):  # one per turn of the event loop, which many would stall
            self._pool.append(card := Card(self._services))
            card.setParent(self)
            card.chart_changed.connect(self._show_legend_if_used)
            self._services.workers.charts.submit(id(self), lambda: None, lambda _: self._arrange(False))
        placed = wanted[: len(self._pool)]
        before = {item: card for card, item in self._item_of.items()}
        spare = [card for card in self._pool if card not in self._item_of or self._item_of[card] not in placed]
        self._item_of = {before.get(item) or spare.pop(0): item for item in placed}
        self._place(rows, columns)
        on_page = {each[:2] for each in self.legend.entries}
        for card, item in self._item_of.items():
            card.on_page = on_page
            if changed or item not in before:
                self._fill(card, item)
            card.show()
        for card in spare:
            card.hide()
            card.clear()
        self._show_legend_if_used()

    def _show_legend_if_used(self) -> None:
        """Hide the legend if no chart is coloured by run. Its space is kept, so that no card moves."""
        charts = [card.chart for card in self._item_of if card.chart]
        self.legend.setVisible(not charts or any(entry.names_run for chart in charts for entry in chart.legend))

    def _place(self, rows: Sequence[_Row], columns: int) -> None:
        headed, cards = self._headed(rows), iter(self._item_of)
        width = self.width() - (12 if self.bar.maximum() else 0) + GAP
        room = self.height() - self._top - sum(headed) * self._heading_height + GAP
        height = room / max(1, sum(bool(row.items) for row in rows))
        keeps_columns = self.bar.maximum() or len(self.sections) > 1  # or else a short last row fills its place
        for heading in self.headings[sum(headed) :]:
            heading.hide()
        y = float(self._top)
        for at, row in enumerate(rows):
            if headed[at]:
                self._place_heading(sum(headed[:at]), row.section, round(y))
                y += self._heading_height
            own = width / (columns if keeps_columns else len(row.items) or 1)
            for index, card in zip(range(len(row.items)), cards, strict=False):
                card.setGeometry(round(index * own), round(y), round(own) - GAP, round(height) - GAP)
                card.canvas.wheel_zooms = not self.bar.maximum()
                card.legend.most_rows = _legend_rows(height)
            y += height if row.items else 0

    def _place_heading(self, index: int, section: Section, y: int) -> None:
        if index == len(self.headings):
            made = QToolButton(self)
            made.setStyleSheet("padding: 0 2px; font-weight: 600")
            made.clicked.connect(lambda: self.heading_clicked.emit(made.accessibleName()))
            self.headings.append(made)
        heading = self.headings[index]
        heading.setAccessibleName(section.title)
        heading.setText(
            f"{'▸' if section.folded else '▾'} {section.title.replace('&', '&&')}  ({len(section.items):,})"
        )
        heading.setGeometry(0, y, min(heading.sizeHint().width(), self.width() - 12), self._heading_height - 3)
        heading.show()
