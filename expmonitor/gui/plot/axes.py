"""Quiet axes."""

from __future__ import annotations

from typing import Any

import pyqtgraph as pg
from PyQt5.QtGui import QColor

from expmonitor.charts.scales import Ticks
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import small_font


class Axis(pg.AxisItem):
    """Draws the ticks that it is given; the grid is the plot's."""

    def __init__(self, side: str) -> None:
        super().__init__(side, maxTickLength=0)
        self.setStyle(tickFont=small_font(), tickTextOffset=5, hideOverlappingLabels=False, textFillLimits=[(0, 10)])
        self.enableAutoSIPrefix(False)
        self.restyle()

    def restyle(self) -> None:
        self.setPen(QColor(theme().faint) if self.orientation == "bottom" else pg.mkPen(None))
        self.setTextPen(QColor(theme().muted))

    def show_ticks(self, low: float, high: float, ticks: Ticks) -> None:
        self.setTicks([[(at, text) for at, text in ticks if low <= at <= high]])
        self.setRange(low, high)

    def wheelEvent(self, event: Any) -> None:
        event.ignore()
