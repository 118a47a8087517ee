"""Typesets the formulas, such as `$x^2$`, in the labels that a user types for a figure.

While a figure is laid out, one private-use character stands for each formula. Wrapping and shortening therefore never
split a formula, and a dollar sign in a name from a file never starts one.
"""

import re
from dataclasses import astuple, replace
from typing import Any

from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

from expmonitor.export.figures.style import FigureStyle, Labels
from expmonitor.model.errors import MonitorError

_FORMULA = re.compile(r"\\\$|\$(?!\s)(?:\\.|[^$\\])+(?<!\s)\$(?!\d)")  # "$5 to $10" is not one
_FIRST_PLACEHOLDER = 0x100000
_placeholders: dict[str, str] = {}  # by formula


def with_placeholders(style: FigureStyle) -> FigureStyle:
    """Return the style with a placeholder for each formula in its labels and names."""

    def placeholder(match: re.Match[str]) -> str:
        if match[0] == r"\$":
            return "$"
        return _placeholders.setdefault(match[0], chr(_FIRST_PLACEHOLDER + len(_placeholders)))

    labels = {
        key: Labels(*(text and _FORMULA.sub(placeholder, text) for text in astuple(typed)))
        for key, typed in style.labels.items()
    }
    names = {key: _FORMULA.sub(placeholder, text) for key, text in style.names.items()}
    return replace(style, labels=labels, names=names)


def mathtext(text: str) -> str | None:
    """Return the text in matplotlib's notation, or None if it has no formula. An invalid one raises MonitorError."""
    formulas = {ord(mark): formula for formula, mark in _placeholders.items() if mark in text}
    for formula in formulas.values():
        try:
            MathTextParser("path").parse(formula)
        except (ValueError, RecursionError) as error:
            cause = re.sub(r"^\w+: |(, found .*|\s*\(at char.*)", "", str(error).strip().rpartition("\n")[2])
            raise MonitorError(
                rf"{formula} is not valid mathematics ({cause}). Correct the label, or write \$ for a dollar sign."
            ) from None
    return text.replace("$", r"\$").translate(formulas) if formulas else None


def typeset(artist: Any) -> None:
    """Replace the placeholders in all texts of a matplotlib artist with their formulas."""
    for text in artist.findobj(Text) if _placeholders else ():
        if source := mathtext(text.get_text()):
            text.set(text=source, parse_math=True)
