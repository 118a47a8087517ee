"""Any number of charts, of which only those in view exist as widgets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QResizeEvent, QWheelEvent
from PyQt5.QtWidgets import QScrollBar, QWidget

from expmonitor.gui.plot.card import Card
from expmonitor.gui.services import Services
from expmonitor.gui.widgets import label

GAP = 8


class CardGrid(QWidget):
    """Scrolls by whole rows. `fill` puts an item in a card; by default items are specs."""

    def __init__(
        self, services: Services, least: tuple[int, int], fill: Callable[[Card, Any], None] = Card.show_spec
    ) -> None:
        super().__init__()
        self._services, self._least, self._fill = services, least, fill
        self.items: Sequence[Any] = ()
        self._pool: list[Card] = []
        self._item_of: dict[Card, Any] = {}
        self._wheel_angle = 0
        self.bar = QScrollBar(Qt.Orientation.Vertical, self)
        self.bar.valueChanged.connect(lambda: self._arrange(False))
        self._empty = label(name="muted", wrap=True)
        self._empty.setParent(self)
        self._empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setMinimumSize(200, 150)

    @property
    def cards(self) -> list[Card]:
        """Those in view, in reading order."""
        return list(self._item_of)

    def show_items(self, items: Sequence[Any], otherwise: str = "") -> None:
        self.items = items
        self._empty.setText(otherwise)
        self._arrange(True)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange(False)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._wheel_angle += event.angleDelta().y()
        rows = int(self._wheel_angle / 120)
        self._wheel_angle -= rows * 120
        self.bar.setValue(self.bar.value() - rows)

    def _shape(self) -> tuple[int, int]:
        """The rows in view and the columns: the fewest empty places, then cards near the wanted proportions."""
        count, (width, height) = max(1, len(self.items)), self._least
        most_columns, most_rows = max(1, self.width() // width), max(1, self.height() // height)
        if count > most_columns * most_rows:
            return most_rows, most_columns

        def awkwardness(columns: int) -> float:
            rows = -(-count // columns)
            ratio = self.width() / columns / (self.height() / rows) / (1.2 * width / height)
            return max(ratio, 1 / ratio) + 0.6 * (rows * columns - count)

        columns = min((each for each in range(1, most_columns + 1) if each * most_rows >= count), key=awkwardness)
        return -(-count // columns), columns

    def _arrange(self, changed: bool) -> None:
        rows, columns = self._shape()
        self.bar.blockSignals(True)
        self.bar.setRange(0, max(0, -(-len(self.items) // columns) - rows))
        self.bar.setPageStep(rows)
        self.bar.blockSignals(False)
        self.bar.setVisible(self.bar.maximum() > 0)
        self.bar.setGeometry(self.width() - 10, 0, 10, self.height())
        self._empty.setVisible(not self.items)
        self._empty.setGeometry(self.rect())
        wanted = self.items[self.bar.value() * columns :][: rows * columns]
        if len(self._pool) < len(wanted):  # one a turn of the event loop: a screenful at once would stall it
            self._pool.append(card := Card(self._services))
            card.setParent(self)
            self._services.workers.charts.submit(id(self), lambda: None, lambda _: self._arrange(False))
        placed = wanted[: len(self._pool)]
        before = {item: card for card, item in self._item_of.items()}
        spare = [card for card in self._pool if card not in self._item_of or self._item_of[card] not in placed]
        self._item_of = {before.get(item) or spare.pop(0): item for item in placed}
        self._place(rows, columns, len(wanted))
        for card, item in self._item_of.items():
            if changed or item not in before:
                self._fill(card, item)
            card.show()
        for card in spare:
            card.hide()
            card.clear()

    def _place(self, rows: int, columns: int, count: int) -> None:
        width, height = (self.width() - (12 if self.bar.maximum() else 0) + GAP) / columns, (self.height() + GAP) / rows
        for index, card in enumerate(self._item_of):
            beside = columns if self.bar.maximum() else min(columns, count - index // columns * columns)
            own = width * columns / beside  # a short last row fills its place
            card.setGeometry(
                round(index % columns * own), round(index // columns * height), round(own) - GAP, round(height) - GAP
            )
            card.canvas.wheel_zooms = not self.bar.maximum()
            card.legend.most_rows = 1 if height < 230 else 2 if height < 500 else 5
