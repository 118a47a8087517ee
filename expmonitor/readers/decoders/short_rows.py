"""Rows with fewer cells than the header: were empty cells left off the end, or has a column gone from the middle?"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate

from expmonitor.readers.decoders.values import literal, number

_HABIT = 5  # full rows, after which a change of width deserves a word even if nothing speaks against it


def _distance(cell: str, other: str) -> float:
    """From 0 for the same to 1 for unrelated. A factor of 3 is 0.5, and one of 19 is 0.9."""
    if cell == other:
        return 0.0
    one, two = (number(literal(text.replace(",", "."))) for text in (cell, other))
    if one is None or two is None:
        return float(one is not two or not other)
    return abs(one - two) / (abs(one) + abs(two) or math.inf)


def _gain_by_shift(row: list[str], full: list[str]) -> float:
    """How much better the row continues the `full` one with its last cells moved to the right end."""
    pairs = zip(reversed(row[1:]), reversed(full[: len(row)]), reversed(full), strict=False)
    gains = ((_distance(cell, own) if own else 0.0) - _distance(cell, later) for cell, own, later in pairs)
    return max(accumulate(gains), default=0.0)


class ShortRows:
    """Judges the rows under one header. The first row of each width settles it for the rest."""

    def __init__(self, width: int, delimiter: str, report: Callable[[str], None]) -> None:
        self._width, self._delimiter, self._report = width, delimiter, report
        self._full: list[str] = []  # the last such row
        self._full_rows = 0
        self._shifted: set[int] = set()
        self._leaves_off = False

    def note_full(self, last: list[str], count: int = 1) -> None:
        self._full, self._full_rows = last, self._full_rows + count

    def fits(self, row: list[str]) -> bool:
        """Whether its cells stand under their own names."""
        if len(row) >= self._width:
            self.note_full(row)
            return True
        if len(row) in self._shifted:
            return False
        if self._leaves_off:
            return True
        full = (self._full + [""] * self._width)[: self._width]
        which = f"rows such as {self._delimiter.join(row)[:40]!r} have {len(row)} cells under {self._width} names"
        if self._full_rows and _gain_by_shift(row, full) > (0.5 if self._full_rows > 1 else 0.9):
            self._shifted.add(len(row))
            self._report(f"{which}. These short rows seem shifted, and are skipped. Put their own header above them")
            return False
        if self._full_rows >= _HABIT and len(row) > 1:
            self._report(f"{which}. In these short rows the last columns count as empty. If not so, add a header")
        self._leaves_off = True
        return True
