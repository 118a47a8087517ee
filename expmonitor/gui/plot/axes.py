"""Quiet axes with short labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pyqtgraph as pg
from PyQt5.QtGui import QColor

from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import small_font

Ticks = Sequence[tuple[float, str]]


def _round_ticks(low: float, high: float, most: int, whole: bool = False) -> tuple[list[float], float]:
    rough = (high - low) / max(most, 2)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    step = max(step, 1.0) if whole else step
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)], step


def _texts(values: list[float], step: float) -> list[str]:
    largest = max(map(abs, values), default=0)
    digits = min(15, max(1, math.floor(math.log10(largest or step)) - math.floor(math.log10(step) + 1e-9) + 1))
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(1e4, unit) <= largest < 1e12 and step >= unit / 100:
            return [f"{value / unit:.6g}{suffix}" if value else "0" for value in values]
    if 1e-3 <= largest < 1e7:
        return [f"{value:.{max(0, -math.floor(math.log10(step) + 1e-9))}f}" for value in values]
    return [f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e") for value in values]


def linear_ticks(low: float, high: float, most: int, whole: bool = False) -> Ticks:
    values, step = _round_ticks(low, high, most, whole)
    return list(zip(values, _texts(values, step), strict=True))


def log_ticks(low: float, high: float, most: int) -> Ticks:
    """`low` and `high` are logarithms."""
    if high - low < 0.9:
        return [(math.log10(at), text) for at, text in linear_ticks(10**low, 10**high, most) if at > 0]
    factors = (1, 2, 5) if (high - low) * 3 <= most + 1 else (1, 3) if (high - low) * 2 <= most + 1 else (1,)
    powers = range(math.floor(low), math.ceil(high) + 1) if len(factors) > 1 else _round_ticks(low, high, most, True)[0]
    values = [factor * 10.0**power for power in powers for factor in factors if abs(power) < 300]
    return [(math.log10(at), _texts([at], at)[0]) for at in values if low <= math.log10(at) <= high]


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
