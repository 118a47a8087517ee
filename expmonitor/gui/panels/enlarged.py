"""One chart in place of the tabs."""

from __future__ import annotations

from expmonitor.charts.chart import Spec
from expmonitor.gui.desk import Desk
from expmonitor.gui.panels.base import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP
from expmonitor.gui.widgets import button, column, row


class Enlarged(Panel):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.card = Card(desk)
        self.card.legend.most_rows = 6
        back = button("← Back", lambda: desk.enlarged.emit(None))
        hint = "Drag to pan, scroll to zoom; Esc goes back."
        self.setLayout(column(row(back, hint, None, spacing=12), (self.card, 1), margin=GAP))

    def show_spec(self, spec: Spec) -> None:
        self.card.say("")
        self.card.show_spec(spec)

    def refresh(self) -> None:
        if self.card.spec:
            self.card.show_spec(self.card.spec)

    def cards(self) -> list[Card]:
        return [self.card]
