"""Find how far a job says that it is, from counters such as "Epoch 10/10" at the end of its log."""

import re
from functools import lru_cache
from typing import NamedTuple

from expmonitor.analysis.log_text import strip_ansi
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import Log
from expmonitor.readers.decoders.values.plain import log_end

_READ_BYTES = 64 << 10
_MAX_LINES = 200
_COUNT = r"[ :=#\[(]{0,12}(\d{1,12})(?:\]? {0,9}(?:/|of) {0,9}\[?(\d{1,12}))?"
_EPOCH = lazy_regex(r"(?<![\w/-])epoch" + _COUNT)
_STEP = lazy_regex(r"(?<![\w/-])(?:global_step|step|iteration|iter|itr|update|episode|round)" + _COUNT)
_FRACTION = lazy_regex(r"(?<![\w/.])(\d{1,12}) {0,9}/ {0,9}(\d{1,12})(?![\w/.])")
_HELD_OUT = lazy_regex(r"(?<![a-z])(?:val|eval|test)")
_CLOSING = lazy_regex(
    r"(?<![\w-])(early stop(ping|ped)|stopp(ing|ed) early|training (is )?(completed?|finished)|finished training)"
    r"(?= triggered| at (epoch|step|iter)| after | in \d|[.!]| *$)"
)
_VALUE = lazy_regex(r"[a-z)\]'\"][ :=]{1,9}-?\d+\.\d")


class Counter(NamedTuple):
    """The last value of a printed counter."""

    value: int
    total: int  # 0 if none is printed
    interval: int = 1  # the distance from the value before
    is_complete: bool = True  # False for an epoch that has begun, but has no result or has batches left.


class Counters(NamedTuple):
    """The last epoch and the last overall step that a log prints."""

    epoch: Counter | None = None
    step: Counter | None = None
    closing: str = ""  # words such as "early stopping" that no new epoch or step follows


@lru_cache(maxsize=20_000)
def last_counters(log: Log) -> Counters:
    """Return the last counters in a log. A step that starts again in each epoch only tells whether that is complete."""
    try:
        texts = log_end(log.path, _READ_BYTES).lower().splitlines()
    except OSError:  # The error is reported when the run is read.
        return Counters()
    scan = _Scan()
    for text in [text for text in texts if re.search(r"[/.]|epoch|train|early", text)][-_MAX_LINES:]:
        text = strip_ansi(text[:1000])
        has_value = bool(_VALUE.search(text))
        scan.take_step(scan.take_epoch(text, has_value), has_value)
        if found := _CLOSING.search(text):
            scan.closing = found[1]
    epoch, within = scan.epoch, scan.within
    if epoch and within and within.value + within.interval < within.total:
        epoch = epoch._replace(is_complete=False)
    step = None if scan.has_restarted or len(scan.epochs) == 1 else scan.step
    return Counters(epoch, step, scan.closing)


class _Scan:
    """The counters of the lines that have been read so far."""

    def __init__(self) -> None:
        self.epoch: Counter | None = None
        self.step: Counter | None = None
        self.within: Counter | None = None  # the position in the last epoch
        self.epochs: set[int] = set()
        self.has_restarted = False
        self.closing = ""  # the last closing words, until a new epoch or a step follows them

    def take_epoch(self, text: str, has_value: bool) -> str:
        """Note the line's epoch, and return the line without it."""
        if found := _EPOCH.search(text):
            count, last = int(found[1]), self.epoch or Counter(-1, 0)
            if count != last.value and (found[2] or not last.total):
                self.epoch, self.within = Counter(count, int(found[2] or 0), is_complete=False), None
                self.epochs.add(count)
                self.closing = ""
            text = f"{text[: found.start()]} {text[found.end() :]}"
        if self.epoch and has_value:
            self.epoch = self.epoch._replace(is_complete=True)
        return text

    def take_step(self, text: str, has_value: bool) -> None:
        """Note the line's step or batch, unless it counts a validation's batches."""
        named = _STEP.search(text)
        if named and has_value and not _HELD_OUT.search(text):
            self.closing = ""
        found = named if named and named[2] else _FRACTION.search(text)
        if not found or not (has_value or "%|" in text) or _HELD_OUT.search(text, 0, found.start()):
            return
        if found is named:
            self.has_restarted |= self.step is not None and int(found[1]) < self.step.value
            self.within = self.step = _next(self.step, found)
        elif self.within is None or self.within.total == int(found[2]):
            self.within = _next(self.within, found)


def _next(last: Counter | None, found: re.Match[str]) -> Counter:
    count = int(found[1])
    interval = 1 if last is None else count - last.value if count > last.value else last.interval
    return Counter(count, int(found[2]), interval)
