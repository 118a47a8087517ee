"""Decide which columns the cells belong to in a row that has fewer cells than the header."""

import math
import re
from collections.abc import Callable
from itertools import accumulate

from expmonitor.model.meaning import is_held_out
from expmonitor.readers.decoders.tables.column_roles import AxisColumns, is_result_or_rate
from expmonitor.readers.decoders.values.plain import literal, number

_SETTLED_ROWS = 5  # after this many full rows, a short row is a change of format that needs evidence
_CLEARLY_CLOSER = 0.2  # a difference of two distances
_FEW_SHIFTS = 8  # bounds the work for each cell in a very wide table
_LEARNING_RATE = re.compile(r"(?i)learning.?rate")

Placement = tuple[int, ...]  # the columns of a row's first cells; its other cells are left out
Placements = dict[tuple[tuple[str, ...], int], Placement]  # by header and row length


class MisplacedRows(Exception):
    """The first full row has shown that earlier short rows must be read again."""


def _distance(cell: str, other: str) -> float:
    """Return 0 for equal cells, up to 1 for unrelated ones. A factor of 3 is 0.5, and one of 19 is 0.9."""
    if cell == other:
        return 0.0
    one, two = (number(literal(text.replace(",", "."))) for text in (cell, other))
    if one is None or two is None:
        return float(one is not two or not other)
    return abs(one - two) / (abs(one) + abs(two) or math.inf)


def _gain_by_shift(row: list[str], full: list[str]) -> float:
    """Return how much better the row continues the `full` one with its last cells moved to the right end."""
    pairs = zip(reversed(row[1:]), reversed(full[: len(row)]), reversed(full), strict=False)
    gains = ((_distance(cell, own) if own else 0.0) - _distance(cell, later) for cell, own, later in pairs)
    return max(accumulate(gains), default=0.0)


def _fits_best(row: list[str], full: list[str], cell: int, column: int) -> bool:
    """Return whether a cell is clearly closer to the full row's value in `column` than to the others it could be."""
    missing = len(full) - len(row)
    others = {cell + shift for shift in (*range(min(missing, _FEW_SHIFTS)), missing)} - {column}
    distance = _distance(row[cell], full[column]) + _CLEARLY_CLOSER
    return all(distance <= _distance(row[cell], full[other]) for other in others)


class ShortRows:
    """The placement of short rows under one header. All rows of one length are placed alike.

    The evidence is the nearest full row, and which columns hold held-out metrics, since those are logged less often.
    """

    def __init__(self, names: list[str], delimiter: str, report: Callable[[str], None], known: Placements) -> None:
        """`known` holds the placements from an earlier pass, and is extended before `MisplacedRows` is raised."""
        self._names, self._delimiter, self._report, self._known = tuple(names), delimiter, report, known
        self._regular = tuple(at for at, name in enumerate(names) if not is_held_out(name))
        step = AxisColumns.of(names).step
        self._step = names.index(step) if step else None
        self._full: list[str] = []  # the last full row
        self._full_rows = 0
        self._placements = {length: placement for (header, length), placement in known.items() if header == self._names}
        self._reported: set[int] = set()
        self._trims = False  # the writer leaves empty cells in the middle of a row, and omits only those at its end
        self.waiting: dict[int, list[str]] = {}  # by length, the last row that was placed before any full row

    def note_full(self, last: list[str], count: int = 1) -> None:
        """Remember the last of `count` full rows, and check the short rows that came before the first."""
        self._full, self._full_rows = last, self._full_rows + count
        if self.waiting:
            settled = {length: self._placement(row) for length, row in self.waiting.items()}
            self.waiting = {}
            if not settled.items() <= self._placements.items():
                self._known.update({(self._names, length): each for length, each in settled.items()})
                raise MisplacedRows

    def placed(self, row: list[str]) -> list[str]:
        """Return the row with each cell under its column. Cells that cannot be placed are left out and reported."""
        length = len(row)
        if length >= len(self._names):
            self.note_full(row)
            return row
        if length in self.waiting or not (self._full_rows or length in self._placements):
            self.waiting[length] = row
        if length not in self._placements:
            self._placements[length] = self._placement(row)
        placement = self._placements[length]
        if len(placement) == length and placement[-1] == length - 1:
            return row
        if length not in self._reported:
            self._reported.add(length)
            self._report(self._problem(row, placement))
        cells = [""] * (placement[-1] + 1 if placement else 0)
        for column, cell in zip(placement, row, strict=False):
            cells[column] = cell
        return cells

    def _placement(self, row: list[str]) -> Placement:
        own = tuple(range(len(row)))
        by_name = self._regular if len(self._regular) == len(row) and self._regular != own else ()
        if self._trims:
            return own
        if self._full_rows:
            placement = self._by_values(row, by_name)
        elif by_name and "" not in row and _is_metric(self._names[by_name[-1]]):
            placement = tuple(at for at in own if by_name[at] == at)
        else:
            placement = own
        self._trims = bool(self._full_rows) and placement == own and "" in row
        return placement if placement == own or self._step is None or self._step in placement else ()

    def _by_values(self, row: list[str], by_name: Placement) -> Placement:
        own, width = tuple(range(len(row))), len(self._names)
        full = (self._full + [""] * width)[:width]
        gain = _gain_by_shift(row, full)
        is_shifted = gain > (0.5 if self._full_rows > 1 else 0.9)
        lacks_only_held_out = not self._regular or self._regular[-1] < len(row)
        has_doubt = bool(by_name) or gain > 0.5 or self._full_rows >= _SETTLED_ROWS
        if not is_shifted and (not has_doubt or lacks_only_held_out or "" in row or "" in full):
            return own
        moved = [at for at, column in enumerate(by_name) if column != at]
        if moved and 10 * len(row) >= width and all(_fits_best(row, full, at, by_name[at]) for at in moved):
            return by_name
        start = moved[0] if moved and not is_shifted else 1
        return own[: next((at for at in own[start:] if not _fits_best(row, full, at, at)), len(row))]

    def _problem(self, row: list[str], placement: Placement) -> str:
        which = f"short rows such as {self._delimiter.join(row)[:40]!r} have {len(row)} cells under {len(self._names)}"
        if len(placement) == len(row):
            absent = ", ".join(name for name in self._names if is_held_out(name))[:80]
            outcome = f"Their values show that they lack {absent}, and they are read that way"
        elif placement:
            outcome = f"Their cells after {self._names[placement[-1]][:40]!r} cannot be placed, and are left out"
        else:
            outcome = "Their step cannot be placed, so they are left out"
        return f"{which} names. {outcome}. Write an empty cell for each missing value, or put a header above them"


def _is_metric(name: str) -> bool:
    return is_result_or_rate(name) or bool(_LEARNING_RATE.search(name))
