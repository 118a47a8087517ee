"""Parse printed lines with a regular expression that the user supplies."""

import math
import re
import time

from expmonitor.model.errors import Damaged, MonitorError
from expmonitor.readers.logs.lines import ParsedLine

EXAMPLE = r"round (?P<step>\d+): score (?P<score>\S+)"
_MAX_LENGTH = 2000
_MAX_REPEATS = 100_000  # counted repeats are written out when it is compiled
_BUDGET_SECONDS = 1.0  # the longest search of one line, so that a pattern that backtracks cannot stall the reading
_SECONDS_PER_LINE = 0.0005  # the average allowed; each line adds this much to the budget
_COUNTERS = ("step", "epoch")


class Pattern:
    """A regular expression whose named groups are metrics, except for `step` and `epoch`. Use it on one thread.

    It is compiled by the package `regex`, because Python's `re` has no timeout and blocks other threads.
    """

    def __init__(self, text: str) -> None:
        import regex  # few need it, and it is slow to import

        counts = (max(1, int(count)) for count in re.findall(r"\{([0-9]+)", text))
        if len(text) > _MAX_LENGTH or math.prod(counts) > _MAX_REPEATS:
            raise MonitorError("The pattern is too long, or counts too many repeats. Shorten it, or use + for {N}.")
        try:
            self._compiled = regex.compile(text)
        except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
            raise MonitorError(f"The pattern is not a regular expression: {error}. Write it like {EXAMPLE}") from None
        if not self._compiled.groupindex.keys() - _COUNTERS:
            raise MonitorError(f"The pattern names no metric. Give each a named group, as in {EXAMPLE}")
        self.text = text
        self.has_counter = any(name in self._compiled.groupindex for name in _COUNTERS)
        self.has_matched = False
        self._budget = _BUDGET_SECONDS

    def read_line(self, text: str) -> ParsedLine:
        """Parse a line. Once the pattern has used up its time budget, this and every later call raises `Damaged`."""
        began = time.thread_time()
        try:
            if self._budget <= 0:
                raise TimeoutError
            found = self._compiled.search(text, timeout=_BUDGET_SECONDS, concurrent=True)
        except (TimeoutError, MemoryError):
            self._budget = 0
            raise Damaged("the pattern is too slow on its lines. Avoid a repeat within a repeat, as in (.*)*") from None
        self._budget = min(_BUDGET_SECONDS, self._budget + _SECONDS_PER_LINE - (time.thread_time() - began))
        groups = found.groupdict().items() if found else ()
        values = {name: number for name, group in groups if (number := _number(group or "")) is not None}
        step, epoch = (values.pop(name, None) for name in _COUNTERS)
        self.has_matched |= bool(values)
        return ParsedLine(values, epoch=epoch, step=step, is_heading=not values)


def _number(text: str) -> float | None:
    text = text.strip().rstrip("%,;")
    if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", text):
        text = text.replace(",", "")
    try:
        return float(text)
    except ValueError:
        return None
