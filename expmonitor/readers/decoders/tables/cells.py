"""Parse numbers and time stamps as programs write them and as spreadsheets save them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from expmonitor.model.runtime import lazy_regex
from expmonitor.model.system import unix_time

MISSING = {"", "na", "n/a", "#n/a", "none", "null", "-", "--", "–", "—"}
_GROUPED = lazy_regex(r"[+-]?[1-9]\d{0,2}([.,' \xa0\u202f’])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")
_PLAIN = {mark: lazy_regex(rf"-?[0-9]+([{mark}][0-9]*)?([eE][-+]?[0-9]+)?|(?i:nan|-?inf)|NA|") for mark in ".,"}
_MAY_BE_NUMBER = lazy_regex(r"\n(?:[^A-Za-z/\n]|(?i:nan|inf))")
_SLASHED = lazy_regex(r"(\d\d?)[/-](\d\d?)[/-](\d{4}|\d\d)\b")
_DAYS = ("%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d %Y", "%d %B %Y", "%B %d %Y")
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "", " %H:%M:%S.%f", " %H:%M:%S%z")
_DATE_FORMATS = (*(day + clock for day in _DAYS for clock in _CLOCKS), "%a %b %d %H:%M:%S %Y")  # the last is ctime's
_MAX_FAILURES = 100  # trying every format is slow, so after this many misses only the last good one is tried


def first_if_all_text(cells: Sequence[str]) -> str | None:
    """Return the first non-empty cell if no cell starts like a number or a list, and otherwise None."""
    if _MAY_BE_NUMBER.search("\n" + "\n".join(cells)):
        return None
    return next((cell for cell in cells if cell.lower() not in MISSING), None)


class AmbiguousCell(ValueError):
    """A cell can be read in two ways. The message says how to remove the ambiguity."""


class NumberParser:
    """A parser for the numbers of one file, whose decimal marks must agree."""

    def __init__(self, with_comma: str = "") -> None:
        self.with_comma = with_comma  # the first number seen with a decimal comma

    @property
    def mark(self) -> str:
        return "," if self.with_comma else "."

    def are_plain(self, cells: Iterable[str]) -> bool:
        """Return whether any parser that knows the decimal mark would read these cells as `of` does."""
        return all(map(_PLAIN[self.mark].fullmatch, cells))

    def of(self, cell: str, delimiter: str) -> float:
        """Return the cell's value, or raise ValueError if it is not clearly a number."""
        text = cell.replace("−", "-").removeprefix("'")
        if text.endswith("%"):
            return self.of(text[:-1].strip(), delimiter) / 100
        if "_" in text:
            raise ValueError(text)
        if grouped := _GROUPED.fullmatch(text):
            mark = grouped[1]
            if mark not in ".," or grouped[2] or text.count(mark) > 1:
                return float(text.replace(mark, "").replace(",", "."))
            if mark == "." and delimiter != "," and self.with_comma:
                raise AmbiguousCell(
                    f"the point in {text} may group thousands, since the file also has {self.with_comma}. Such "
                    "numbers are skipped. Save the file without thousands separators"
                )
            if mark == "," and delimiter != ";" and not self.with_comma:
                raise AmbiguousCell(
                    f"{text} may be a decimal or a number of thousands, and is skipped. "
                    "Save the file with decimal points and no thousands separators"
                )
        value = float(text.replace(",", "."))
        if "," in text:
            self.with_comma = self.with_comma or text
        return value


class DateParser:
    """A parser for the dates of one file. A date such as 13/03 fixes the order of day and month for all of them."""

    def __init__(self, day_first: bool | None = None) -> None:
        self.day_first = day_first
        self._has_refused = False
        self._format = ""
        self._failures = 0

    @property
    def settled_late(self) -> bool:
        """Whether a date that was refused as ambiguous could be read now."""
        return self._has_refused and self.day_first is not None

    def learn(self, cells: Iterable[str]) -> None:
        """Take the order of day and month from the first of these cells that shows it."""
        for match in filter(None, map(_SLASHED.match, cells if self.day_first is None else ())):
            if max(int(match[1]), int(match[2])) > 12:
                self.day_first = int(match[1]) > 12
                return

    def seconds(self, cell: str) -> float | None:
        """Return the cell as Unix time, or None if it is not a date."""
        if re.match(r"\d{4}[-/]\d\d[-/]\d\d|\d{8}T", cell):
            return unix_time(datetime.fromisoformat(cell.replace("/", "-").removesuffix(" UTC")))
        if match := _SLASHED.match(cell):
            if self.day_first is None and int(match[1]) != int(match[2]):
                self._has_refused = True
                raise AmbiguousCell("day and month could be either way round. Write dates as 2024-03-01")
            day, month = (match[1], match[2]) if self.day_first else (match[2], match[1])
            cell = f"{day}.{month}.{match[3]}{cell[match.end() :]}"
        if re.match(r"\d\d?\.\d\d?\.\d\d|(\d\d?[ -]|[A-Za-z]{3} )?[A-Za-z]{3,9}[ -]+\d", cell):
            for spelling in (self._format, *_DATE_FORMATS) if self._failures < _MAX_FAILURES else (self._format,):
                with suppress(ValueError):  # then the next spelling
                    stamp, self._format = datetime.strptime(cell.replace(",", ""), spelling), spelling
                    return unix_time(stamp)
            self._failures += 1
        return None
