"""What every tab does: draw only when it is visible and something has changed."""

from __future__ import annotations

from typing import ClassVar

from PyQt5.QtGui import QShowEvent
from PyQt5.QtWidgets import QWidget

from expmonitor.charts.chart import Chart, Spec
from expmonitor.charts.scene import PlotContext
from expmonitor.gui.desk import Desk
from expmonitor.gui.plot.card import Card


class Panel(QWidget):
    title: ClassVar[str]

    @staticmethod
    def applies(scene: PlotContext) -> bool:
        """Whether these runs hold anything for this tab."""
        raise NotImplementedError

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk = desk
        self._stale = True
        desk.changed.connect(self.invalidate)

    def refresh(self) -> None:
        raise NotImplementedError

    def invalidate(self) -> None:
        self._stale = not self.isVisible()
        if not self._stale:
            self.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        if self._stale:
            self.invalidate()

    def cards(self) -> list[Card]:
        return []

    def charts(self) -> list[Chart]:
        """What is in view, for export."""
        return [chart for card in self.cards() for chart in card.as_shown()]

    def specs(self) -> list[Spec]:
        """The same, as a workspace remembers it."""
        return [card.spec for card in self.cards() if card.spec]
