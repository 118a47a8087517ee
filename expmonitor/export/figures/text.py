"""Measures a figure's text and legends, and fits them to their space. Lengths are in points."""

import math
import re
from collections.abc import Sequence
from typing import Any

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path

from expmonitor.charts.chart import DASHES, LegendEntry
from expmonitor.export.figures.mathematics import mathtext, typeset

_HANDLE, _HANDLE_GAP, _COLUMN_GAP, _ROW = 1.6, 0.5, 1.0, 1.3  # of a legend, in its font's size


def encodable(text: str) -> str:
    """Return the text without the characters that XML forbids or that no font draws. Line feeds stay."""
    return re.sub(r"[\0-\t\v-\x1f\x7f-\x9f\ufffe\uffff]", " ", text.encode(errors="replace").decode())


def small() -> float:
    """Return the font size of ticks, legends and captions."""
    return float(rcParams["legend.fontsize"])


def dashes(style: int) -> Any:
    """Return matplotlib's line style for an index into DASHES."""
    return (0, DASHES[style]) if style else "-"


def width_of(text: str, size: float, weight: Any = "normal") -> float:
    """Return the width of the text at that font size."""
    font, plain = FontProperties(size=size, weight=weight), encodable(text)
    source = mathtext(plain)
    # Hinting makes text on a coarse raster a little wider than its outline.
    return 1.03 * float(text_to_path.get_text_width_height_descent(source or plain, font, bool(source))[0])


def wrapped(text: str, room: float, size: float, most_lines: int, weight: str = "normal") -> str:
    """Wrap the text at spaces, or inside a word that is too long. An ellipsis replaces what does not fit."""
    rest, lines = " ".join(encodable(text).split()), list[str]()
    while rest and len(lines) < most_lines:
        end = min(len(rest), max(1, int(4 * room / size)))
        while end > 1 and (width := width_of(rest[:end], size, weight)) > room:
            end = max(1, min(end - 1, math.ceil(end * room / width)))
        if end < len(rest):
            if len(lines) == most_lines - 1:
                return "\n".join([*lines, rest[: max(1, end - 2)] + "…"])
            end = max(rest.rfind(mark, 0, end) + 1 for mark in " /_") or end
        lines.append(rest[:end].rstrip())
        rest = rest[end:].lstrip()
    return "\n".join(lines)


def shortened(text: str, room: float, size: float) -> str:
    """Shorten the text to fit by removing its middle, since the names of runs differ at their ends."""
    short = text = " ".join(encodable(text).split())
    kept = len(text)
    while kept > 3 and (width := width_of(short, size)) > room:
        kept = max(3, min(kept - 1, int(kept * room / width)))
        short = f"{text[: kept // 3]}…{text[kept // 3 - kept :]}"
    return short


def _columns(widths: Sequence[float], room: float) -> int:
    """Return the fewest legend columns that give the fewest rows. matplotlib fills the first columns most."""
    for rows in range(1, len(widths)):
        columns = math.ceil(len(widths) / rows)
        each, fuller = divmod(len(widths), columns)
        starts = [at * each + min(at, fuller) for at in range(columns + 1)]
        total = sum(max(widths[start:end]) for start, end in zip(starts, starts[1:], strict=False))
        if total + small() * _COLUMN_GAP * (columns - 1) <= room:
            return columns
    return 1


def add_legend(
    container: Any,
    keys: Sequence[LegendEntry],
    room: tuple[float, float],
    one_column: bool,
    loc: str,
    anchor: Any,
    **look: Any,
) -> Any:
    """Add a legend that fits in `room`, in `one_column` if possible. It counts entries left out."""
    size, handle = small(), small() * (_HANDLE + _HANDLE_GAP)
    most_rows = max(2, int(room[1] / (size * _ROW)))
    too_many = most_rows * max(1, int(room[0] / handle)) + 1
    shown = [key._replace(label=shortened(key.label, room[0] - handle, size)) for key in keys[:too_many]]
    widths = [handle + width_of(key.label, size) for key in shown]
    count = len(shown)
    while math.ceil(len(shown) / (columns := _columns(widths, room[0]))) > most_rows:
        count = min(count - 1, most_rows * (columns + 1))
        shown = [*shown[:count], LegendEntry(f"and {len(keys) - count} more", "#ffffff00")]
        widths = [*widths[:count], handle + width_of(shown[-1].label, size)]
    if one_column:
        columns = 1 if len(shown) <= most_rows else columns
    handles = [
        Patch(facecolor=key.colour) if key.filled else Line2D([], [], color=key.colour, linestyle=dashes(key.style))
        for key in shown
    ]
    spacing = {"handlelength": _HANDLE, "handletextpad": _HANDLE_GAP, "columnspacing": _COLUMN_GAP}
    legend = container.legend(
        handles, ["-"] * len(shown), ncols=columns, loc=loc, bbox_to_anchor=anchor, **spacing, **look
    )
    for text, key in zip(legend.get_texts(), shown, strict=True):  # as a label, a leading underscore would hide it
        text.set_text(key.label)
    typeset(legend)
    legend.set_in_layout(False)
    return legend


def size_of(artist: Any) -> tuple[float, float]:
    """Return the width and height of a matplotlib artist."""
    box, points = artist.get_window_extent(), 72 / artist.figure.dpi
    return box.width * points, box.height * points
