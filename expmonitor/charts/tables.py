"""A table that can be written as CSV, Markdown, LaTeX or aligned columns, with users' text escaped for each."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from expmonitor.analysis.parameters import value_text

ENDED_IN_NAN = "ended in NaN"
_WIDEST = 300
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "-": "-{}"}
_LATEX_SIGNS = str.maketrans({"±": r"$\pm$", "×": r"$\times$", "-": "$-$"})
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def inert(text: str) -> str:
    """Return the text with an apostrophe in front if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def printable(text: str) -> str:
    """Replace control characters with spaces, so that remote text cannot control a terminal."""
    return re.sub(r"[\0-\x1f\x7f-\x9f]", " ", text)


def plain(value: Any) -> Any:
    """Convert a numpy scalar to the Python type, whose repr is the bare number."""
    return value.item() if isinstance(value, np.generic) else value


def cell_text(value: Any) -> str:
    """Return a value as text for display, with floats rounded to six digits."""
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return f"{value:.6g}"
    return "" if value is None else printable(value_text(value))


def listed(labels: Sequence[str], most: int = 3) -> str:
    """Join labels as in "a, b and c", or as in "a, b and 9 more" if there are more than `most`."""
    if len(labels) > most:
        labels = [*labels[: most - 1], f"{len(labels) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(labels[:-1]), *labels[-1:])))


def csv_row(cells: Iterable[str]) -> str:
    """Return one row of CSV without its line ending. A cell with a carriage return or a line feed is quoted."""
    quoted = ('"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell for cell in cells)
    return ",".join(quoted) or '""'  # a reader would skip an empty line


def _csv_cell(value: Any) -> str:
    if value is None:
        return ""
    return inert(value) if isinstance(value, str) else value_text(value)


def _rounded(mean: float, sd: float | None) -> tuple[str, int]:
    """Return "mean ± SD", rounded to two significant digits of the SD, and the power of ten that multiplies it.

    The mean has four significant digits if the SD is unknown, zero, or only the error of floating-point arithmetic.
    """
    if sd is not None and 1e-12 * abs(mean) < sd < math.inf:
        error = Decimal(f"{sd:.1e}")
        numbers = [Decimal(mean).quantize(error), error]
    else:
        numbers = [Decimal(f"{mean:.0f}" if 1e3 <= abs(mean) < 1e6 else f"{mean:.4g}")]
    power = max(map(abs, numbers)).adjusted()
    power = 0 if -5 < power < 6 else power
    texts = [f"{number.scaleb(-power):zf}" for number in numbers]
    if len(texts) == 1 and sd is not None and math.isfinite(sd):
        texts.append("0")
    text = " ± ".join(texts)
    return f"({text})" if power and len(texts) > 1 else text, power


def result_text(mean: float, sd: float | None) -> str:
    """Return "mean ± SD" as plain text, rounded as in the tables for a paper."""
    return _markdown_result(*_rounded(mean, sd), is_best=False) if math.isfinite(mean) else str(mean)


def _markdown_result(text: str, power: int, is_best: bool) -> str:
    text += f" × 10{str(power).translate(_SUPERSCRIPTS)}" if power else ""
    return f"**{text}**" if is_best else text


def _latex_result(text: str, power: int, is_best: bool) -> str:
    text = (rf"{text} × 10\textsuperscript{{{power}}}" if power else text).translate(_LATEX_SIGNS)
    return rf"\textbf{{{text}}}" if is_best else text


class ResultColumn(NamedTuple):
    """A column of results, which Markdown and LaTeX round for a paper."""

    name: str  # its heading; with `has_sd`, the columns "NAME mean" and "NAME SD" are merged under it
    best: float | None  # the value to set in bold
    has_sd: bool = False


class ReportTable(NamedTuple):
    """Column headings and rows of values, to be shown, printed or saved."""

    columns: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]
    results: tuple[ResultColumn, ...] = ()

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[Any]]) -> ReportTable:
        """Return the table that has these cells under each heading."""
        return cls(tuple(columns), tuple(zip(*columns.values(), strict=True)))

    def records(self) -> list[dict[str, Any]]:
        """Return each row as a dictionary by heading."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def _texts(self) -> list[list[str]]:
        return [list(map(cell_text, row)) for row in (self.columns, *self.rows)]

    def is_numeric(self, column: int) -> bool:
        """Return whether any cell of the column is a number."""
        return any(type(row[column]) in (int, float) for row in self.rows)

    def csv(self) -> str:
        """Return the table as CSV, with exact numbers."""
        return "".join(csv_row(map(_csv_cell, row)) + "\n" for row in (self.columns, *self.rows))

    def _for_paper(
        self, escape: Callable[[str], str], write_result: Callable[[str, int, bool], str]
    ) -> tuple[list[list[str]], list[bool]]:
        """Return the marked-up cells, with the headings as the first row, and whether each column is numeric."""
        results = {self.columns.index(f"{each.name} mean" if each.has_sd else each.name): each for each in self.results}
        kept = [at for at in range(len(self.columns)) if not (at - 1 in results and results[at - 1].has_sd)]

        def text(row: tuple[Any, ...], at: int) -> str:
            value, result = plain(row[at]), results.get(at)
            if isinstance(value, float) and not math.isfinite(value):
                return "–"
            if result and isinstance(value, float):
                return write_result(*_rounded(value, row[at + 1] if result.has_sd else None), value == result.best)
            shown = cell_text(row[at])
            return escape(shown.replace(ENDED_IN_NAN, "diverged") if self.columns[at] == "remark" else shown)

        head = [escape(cell_text(results[at].name if at in results else self.columns[at])) for at in kept]
        return [head, *([text(row, at) for at in kept] for row in self.rows)], list(map(self.is_numeric, kept))

    def markdown(self) -> str:
        """Return the table as Markdown, with its results rounded and the best in bold."""

        def escaped(cell: str) -> str:
            return re.sub(r"[\\|`*<>\[\]$~&]|\b_|_\b", r"\\\g<0>", cell)

        (head, *rows), numeric = self._for_paper(escaped, _markdown_result)
        rule = ["---:" if each else "---" for each in numeric]
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *rows))

    def latex(self) -> str:
        """Return the table as a LaTeX tabular for the booktabs package, with results rounded and the best in bold."""

        def escaped(cell: str) -> str:
            return re.sub(r"[\\~^<>|\[*&%$#_{}]|-(?=-)", lambda match: _LATEX.get(match[0], f"\\{match[0]}"), cell)

        cells, numeric = self._for_paper(escaped, _latex_result)
        head, *rows = (" & ".join(row).replace("–", "--") + r" \\" for row in cells)
        begin = rf"\begin{{tabular}}{{{''.join('r' if each else 'l' for each in numeric)}}}"
        return "\n".join([begin, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])

    def aligned(self) -> str:
        """Return the table as padded columns for a terminal."""
        texts = self._texts()
        # One enormous cell overflows its column, rather than widening every row.
        widths = [
            max((len(cell) for cell in column if len(cell) <= _WIDEST), default=0)
            for column in zip(*texts, strict=True)
        ]
        pads = [str.rjust if self.is_numeric(column) else str.ljust for column in range(len(widths))]
        lines = (
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in texts
        )
        return "".join(f"{line.rstrip()}\n" for line in lines)


TABLE_FORMATS = {".csv": ReportTable.csv, ".md": ReportTable.markdown, ".tex": ReportTable.latex}
