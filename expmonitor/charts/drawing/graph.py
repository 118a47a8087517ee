"""Lays out a graph of jobs for the window and figures: top to bottom, in rows, with no line behind a box."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from expmonitor.model.data import Array

Point = tuple[float, float]
PRINTED_BOX = 240, 54
_GAP, _LINE_SLOT, _ROW_GAP, _MARGIN = 14, 7, 28, 8


class GraphLayout(NamedTuple):
    """The positions of a graph's boxes and lines."""

    corners: dict[str, Point]  # the top left of each box
    lines: dict[tuple[str, str], list[Point]]  # by parent and child
    width: float
    height: float


def _rows_of(parents: Mapping[str, Sequence[str]], most: int) -> dict[str, int]:
    """Return each box's row: the first below its parents that has fewer than `most` boxes."""
    rows: dict[str, int] = {}
    filled: Counter[int] = Counter()
    waiting = list(parents)
    while waiting:
        # In a cycle none is ready, and the earliest goes first.
        key = next((each for each in waiting if all(parent in rows for parent in parents[each])), waiting[0])
        waiting.remove(key)
        row = max((rows[parent] + 1 for parent in parents[key] if parent in rows), default=0)
        while filled[row] >= most:
            row += 1
        rows[key] = row
        filled[row] += 1
    return rows


def _spread(wanted: Sequence[float], widths: Sequence[float], room: float) -> list[float]:
    """Return centres between 0 and `room`, in order and as near to those wanted as is possible without overlap."""
    offsets, total = [], 0.0
    for width in widths:
        offsets.append(total + width / 2)
        total += width
    blocks: list[list[float]] = []  # neighbours that push one another move as one
    for centre, offset in zip(wanted, offsets, strict=True):
        blocks.append([centre - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = [min(max(0, fmean(block)), room - total) for block in blocks for _ in block]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]


def _places(parents: Mapping[str, Sequence[str]], rows: Mapping[str, int]) -> list[list[str]]:
    """Return the contents of each row: its boxes, and a slot for each box above whose lines pass through."""
    last: dict[str, int] = defaultdict(int)
    for key, own in parents.items():
        for parent in own:
            last[parent] = max(last[parent], rows[key])
    return [
        [key for key in parents if rows[key] == row or rows[key] < row < last[key]]
        for row in range(max(rows.values(), default=-1) + 1)
    ]


def lay_out(parents: Mapping[str, Sequence[str]], box: tuple[int, int], room: float) -> GraphLayout:
    """Lay out the boxes in `parents`, which are given earliest first, within the width `room` if possible."""
    for most in range(max(2, int(room // (box[0] + _GAP))), 1, -1):
        rows = _rows_of(parents, most)
        places = _places(parents, rows)
        widths = [
            [box[0] + _GAP if rows[key] == row else _LINE_SLOT for key in keys] for row, keys in enumerate(places)
        ]
        if (widest := max(map(sum, widths), default=0)) <= room - 2 * _MARGIN:
            break
    inner, pitch = max(widest, room - 2 * _MARGIN), box[1] + _ROW_GAP
    centres: dict[tuple[str, int], float] = {}
    for row, keys in enumerate(places):
        wanted = []
        for key in keys:
            above = [centres[each, row - 1] for each in (key, *parents[key]) if (each, row - 1) in centres]
            wanted.append(above[0] if rows[key] < row else fmean(above or [_MARGIN + inner / 2]))
        order = sorted(range(len(keys)), key=wanted.__getitem__)
        spread = _spread([wanted[at] - _MARGIN for at in order], [widths[row][at] for at in order], inner)
        centres |= {(keys[at], row): _MARGIN + x for at, x in zip(order, spread, strict=True)}

    def line(parent: str, child: str) -> list[Point]:
        points = [(centres[parent, rows[parent]], _MARGIN + rows[parent] * pitch + box[1])]
        for row in range(rows[parent] + 1, rows[child]):
            points += [(centres[parent, row], _MARGIN + row * pitch + down) for down in (0, box[1])]
        return [*points, (centres[child, rows[child]], _MARGIN + rows[child] * pitch)]

    return GraphLayout(
        {key: (centres[key, row] - box[0] / 2, _MARGIN + row * pitch) for key, row in rows.items()},
        {(parent, key): line(parent, key) for key, own in parents.items() for parent in own},
        inner + 2 * _MARGIN,
        len(places) * pitch - _ROW_GAP + 2 * _MARGIN,
    )


def curves(lines: Iterable[Sequence[Point]]) -> list[tuple[Point, Point, Point, Point]]:
    """Return the lines as cubic Bézier curves. A shared segment is given once, or it would look heavier."""
    segments = dict.fromkeys(segment for points in lines for segment in pairwise(points))
    return [((x0, y0), (x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)) for (x0, y0), (x1, y1) in segments]


class JobBox(NamedTuple):
    """The contents of one job's box."""

    name: str
    alias: str
    state: str
    summary: str
    tone: str  # "accent", "running", "quiet", "failed" or "muted", for which a theme or a figure has a colour
    has_begun: bool
    is_best: bool = False
    thumbnail: Array | None = None  # grey levels as bytes, with the top row first
    tip: str = ""
    colour: str = ""  # replaces the colour of the tone

    @property
    def title(self) -> str:
        return f"★ {self.name}" if self.is_best else self.name


class JobDiagram(NamedTuple):
    """The boxes of a project's jobs and each job's inputs, both by location and in the order of the jobs."""

    boxes: Mapping[str, JobBox]
    parents: Mapping[str, Sequence[str]]

    def for_print(self) -> GraphLayout:
        """Return the layout for a figure, with boxes of the size `PRINTED_BOX`."""
        return lay_out(self.parents, PRINTED_BOX, 1060)
