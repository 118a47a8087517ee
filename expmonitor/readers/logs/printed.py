"""Turn the lines of one log into series, incrementally."""

import re
from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from expmonitor.model.data import Series
from expmonitor.model.errors import Damaged
from expmonitor.model.meaning import METRIC_WORD
from expmonitor.readers.decoders.tables.column_roles import AxisColumns
from expmonitor.readers.decoders.tables.series_builder import SeriesBuilder, blocks_of
from expmonitor.readers.decoders.tail import LineParser, ReadAgain
from expmonitor.readers.logs.lines import (
    BAR,
    MAX_LINE_CHARS,
    NOTHING,
    ParsedLine,
    names_a_metric,
    read_bare_row,
    read_box,
    read_full_bar,
    read_line,
    validation_in,
    with_phase,
    without_colour,
)
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.readers.logs.settings import PrintedSettings

MAX_NAMES = 200
_HELD_BYTES = 64 << 10  # the limit on a buffered incomplete line
_SHOWN_LINES = 50
_MAX_RANKS = 64
_RISING_LINES = 3  # lines over which a number must rise to be taken for a counter
_MIN_LINES = 3  # lines needed before unknown names become curves
_DIGIT = re.compile(r"\d")
_STEP = " step"  # no printed name has a space


class LogStyle(NamedTuple):
    """How a log counts steps and ends lines. When a later line reveals more, the log is parsed again."""

    steps: bool = False
    epochs: bool = False
    within_epochs: bool = False  # "[100/469]" begins again in each
    counter: str = ""  # the name of a whole number that only rises, used as the step
    stale_steps: bool = False  # The metrics follow the epoch, and only other lines name a step.
    bare_rows: bool = False  # Its lines are a step, a name and a value.
    line_feeds: bool = False  # if true, a carriage return overwrites its line; otherwise it ends it


class PrintedLog(LineParser):
    """An incremental parser of printed metrics, which uses the user's `pattern` or else the built-in rules."""

    errors = "replace"
    chunk_size = 256 << 10

    def __init__(self, pattern: Pattern | None = None, style: LogStyle | None = None) -> None:
        super().__init__()
        self._pattern, self._style = pattern, style or LogStyle()
        self.line_end = b"\n" if self._style.line_feeds else b"\r"
        self._counter_name = "epoch" if self._style.epochs else "row"
        self.matched: deque[str] = deque(maxlen=_SHOWN_LINES)  # the last lines that gave points
        self.count = 0  # of all such lines
        self.unread = 0  # lines with a metric that could not be given a step
        self.speaks_of_training = False
        self.settings = PrintedSettings()
        self._builder: SeriesBuilder | None = None
        self._names: set[str] = set()
        self._is_in_long_line = self._is_redrawing = self._has_summaries = self._gave_up = False
        self._last = ParsedLine()  # the last line that counted steps
        self._epoch: float | None = None
        self._stored_epoch: float | None = None  # The builder carries it over to rows that have none.
        self._epochs: float | None = None  # the planned number of epochs
        self._heading: ParsedLine | None = None  # a line whose step holds for the lines that follow
        self._validating = ""  # the phase whose batches are being counted
        self._announced = ""  # the phase that a line without values has named since the last counter
        self._counted: dict[str, float] = {}  # the values of the last line that had a counter and values
        self._counted_at: tuple[float | None, float | None] = None, None  # that line's epoch and step
        self._uncounted: set[str] = set()  # the names on lines of their own since the last counter
        self._has_metrics = self._has_stepped_metric = self._step_spans_epochs = False
        self._ranks: set[int] = set()
        self._box: list[str] = []
        self._bars: dict[str, dict[float, float]] = {}  # by name and epoch, the values of completed progress bars
        self._first_epoch = 1.0
        self._summary_total: float | None = None
        self._rising: dict[str, tuple[float, int]] = {}  # each name's last value, and for how many lines it has risen

    def feed(self, data: bytes, offset: int) -> int:
        if not self._style.line_feeds:
            if b"\n" in data:
                raise ReadAgain(PrintedLog(self._pattern, LogStyle(line_feeds=True)))
            data = data.replace(b"\r", b"\n")
        data = data.rstrip(b"\r")  # only the next byte tells whether it ends a line, or draws over it
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if not end:
            if len(data) >= _HELD_BYTES and not self._is_in_long_line:
                self._is_in_long_line = True
                self._note_zeros(data, offset)
            return len(data) if self._is_in_long_line else 0
        if not self._is_in_long_line:
            self._note_zeros(data[:end], offset)
        # A writer that appends to a log which was emptied leaves zeros before its whole line.
        *lines, _ = self.decode(data[:end] if offset else data[:end].lstrip(b"\0"), offset).split("\n")
        if self._is_in_long_line and lines:
            lines[0] = lines[0].rstrip("\r").partition("\r")[2]
        self._is_in_long_line, self._is_redrawing = False, data[end - 1 : end] == b"\r"
        if not self.speaks_of_training:
            text = data[:end].decode(errors="replace")
            self.speaks_of_training = "loss" in text or bool(METRIC_WORD.search(text) or BAR.search(text))
        self._take([line.rstrip("\r").rpartition("\r")[2] for line in lines])
        if not (self._pattern or self._counted) and b"100%|" in data:
            self._take_bars(data[:end].decode(errors="replace"))
        return end

    def _take_bars(self, text: str) -> None:
        """Keep the last values of each epoch's completed bar, even if the next bar was drawn over it."""
        bars = (read_full_bar(without_colour(each)) for each in text.splitlines() if "100%|" in each)
        for line in filter(None, bars):
            assert line.epoch is not None
            self._epochs = line.epochs or self._epochs
            for name, value in self._within_limit(line.values).items():
                self._bars.setdefault(name, {})[line.epoch] = value

    @property
    def has_points(self) -> bool:
        """Whether a line or a completed progress bar gave a point."""
        return bool(self.count or self._bars)

    @property
    def _has_only_bars(self) -> bool:
        return bool(self._bars) and not (self.count and self._has_metrics)

    def _note_zeros(self, data: bytes, offset: int) -> None:
        if not offset and data.startswith(b"\0"):
            self.holes.append(0)
            offset, data = len(data) - len(data.lstrip(b"\0")), data.lstrip(b"\0")
        if b"\0" in data:
            self._found_zeros(offset + data.index(b"\0"))

    def is_complete(self, line: str) -> bool:
        """Accept a last line only if it ends like the previous one, since output is flushed at arbitrary points."""
        if self._is_redrawing or self._is_in_long_line or not self.matched or line.endswith("\r"):
            return False
        return _DIGIT.sub("0", without_colour(line)[-16:]) == _DIGIT.sub("0", self.matched[-1][-16:])

    def _take(self, texts: list[str]) -> None:
        rows = []
        for text in () if self._gave_up else map(without_colour, texts):
            if not text or "\0" in text:  # The text on the two sides of a hole belongs to different lines.
                continue
            if not self._has_metrics and self.settings.take(text) and not self._pattern:
                self._epoch = self._heading = None  # "epoch: 100" among settings is not a counter
                continue
            if len(text) > MAX_LINE_CHARS:
                continue
            try:
                line = self._pattern.read_line(text) if self._pattern else self._read_line(text)
            except Damaged as error:
                self.report(str(error))
                self._gave_up = True
                break
            if line and (row := self._row(line)):
                rows.append(row)
                self.matched.append(text)
            elif line and line.has_metric:
                self.unread += 1
        self.count += len(rows)
        if rows and self._builder is None:
            epoch = "epoch" if self._style.epochs else None
            self._builder = SeriesBuilder(AxisColumns(_STEP if self._style.steps else epoch, epoch))
        for block, part in blocks_of(rows):
            assert self._builder is not None
            self._builder.add(block, part.stop - part.start)

    def _read_again(self, **facts: Any) -> NoReturn:
        raise ReadAgain(PrintedLog(self._pattern, self._style._replace(**facts)))

    def _read_line(self, text: str) -> ParsedLine | None:
        """Parse a line by the built-in rules. The rows of a box are parsed together at the line that closes it."""
        if text.startswith("| ") and text.count("|") == 3 and text.rstrip().endswith("|"):
            self._box = [*self._box[-MAX_NAMES:], text]
            if ":" not in text and "=" not in text:
                return None
        elif self._box:
            box, self._box = self._box, []
            if text.startswith("---"):
                return read_box(box)
        if (self._style.bare_rows or not self.count) and (row := read_bare_row(text)):
            if self._style.bare_rows:
                return row
            if row.has_metric:
                self._read_again(bare_rows=True)
        if _DIGIT.search(text) or "nan" in text:
            line = read_line(text)
            return None if line is NOTHING else line
        if self._has_metrics:
            self._announced = validation_in(text) or self._announced
        return None

    def _row(self, line: ParsedLine) -> dict[str, float]:
        if self._style.stale_steps and line.step is not None:
            if not line.has_metric:
                return {}
            line.step = None
        if line.step is not None and line.validation and self._counts_own_batches(line):
            self._validating = line.validation
            if not line.results:
                return {}
            line.step, line.values, line.has_metric = None, line.results, True
        if line.step is None and line.epoch is None:
            if not self._place_uncounted(line):
                return {}
        else:
            self._follow_counters(line)
        row = self._within_limit(line.values)
        if not row:
            return {}
        self._has_metrics |= line.has_metric or self.count >= _MIN_LINES * _SHOWN_LINES
        if line.rank is not None:
            row = self._of_rank(row, line.rank)
        if self._epoch is not None and (line.step is not None or self._epoch != self._stored_epoch):
            if not self._style.epochs:
                self._read_again(epochs=True)
            row["epoch"] = self._stored_epoch = self._epoch
        if line.step is not None:
            if not self._style.steps:
                self._read_again(steps=True)
            line.epoch = self._epoch
            row[_STEP] = self._overall_step(line)
        return row

    def _counts_own_batches(self, line: ParsedLine) -> bool:
        """Return whether the step of a validation line counts its own batches, and not the steps of the training."""
        last = self._last
        if line.total and last.total:
            return line.total != last.total
        if line.counts_batches or last.step is None:
            return line.counts_batches
        is_behind = line.step is not None and line.step < last.step - 1 and not last.validation
        return bool(self._validating or is_behind or (line.total and line.step != last.step))

    def _follow_counters(self, line: ParsedLine) -> None:
        """Record the position that a line with a counter gives to the lines after it."""
        self._name_announced_phase(line)
        if line.epoch is not None:
            # A metric that comes again in a new epoch has moved on, although no metric has had a step.
            is_again = line.has_metric and line.epoch != self._epoch and line.values.keys() == self._counted.keys()
            if is_again and self._style.steps and line.step is None and not self._has_stepped_metric:
                self._read_again(steps=False, stale_steps=True)
            self._first_epoch = min(self._first_epoch, line.epoch)
            if line.is_heading or line.epoch != self._epoch:
                self._summary_total = None
            self._epoch, self._epochs = line.epoch, line.epochs or self._epochs
        if line.step is not None:
            self._has_stepped_metric |= line.has_metric
        if not line.validation and (line.values or line.is_heading):
            self._validating = ""
        is_heading = line.is_heading or (line.validation and not line.values)
        self._heading = line if is_heading and line.step is not None else None
        self._announced, self._uncounted = "" if line.values else line.validation, set()
        if line.has_metric:
            self._counted = line.values

    def _name_announced_phase(self, line: ParsedLine) -> None:
        """Prefix the names of a line that repeats the training's counters and names under a validation's heading."""
        if line.has_metric:
            is_repeat = (line.epoch, line.step) == self._counted_at and line.values.keys() <= self._counted.keys()
            if is_repeat and self._announced and not line.validation:
                line.values = {with_phase(self._announced, name): value for name, value in line.values.items()}
            self._counted_at = line.epoch, line.step

    def _place_uncounted(self, line: ParsedLine) -> bool:
        """Return whether a line without a step or epoch can be placed by the lines before it."""
        if self._heading and line.values and (self._pattern or line.has_metric):
            line.step, line.total = self._heading.step, self._heading.total
            self._has_stepped_metric = True
        if self._pattern:
            return bool(line.step is not None or self.matched or not self._pattern.has_counter)
        if line.is_summary:  # evaluating and predicting draw bars too, of another length
            self._summary_total = self._summary_total or line.total
            self._has_summaries = self._has_metrics = True
            return self._epoch is not None and line.total == self._summary_total
        if line.step is None and self._take_unusual_counter(line):
            return True
        if not line.has_metric:
            self._announced = line.validation or self._announced
            return False
        if not line.validation:
            self._keep_apart(line)
        return self._epoch is not None or line.step is not None or self._last.step is not None

    def _keep_apart(self, line: ParsedLine) -> None:
        """Prefix the names of a line without a counter if they would otherwise be mixed with the training's."""
        phase = self._validating
        if not self._counted.keys().isdisjoint(line.values):
            phase = phase or self._announced or "summary"
        elif not self._uncounted.isdisjoint(line.values):
            phase = phase or self._announced
        self._uncounted.update(line.values)
        if phase:
            line.values = {with_phase(phase, name): value for name, value in line.values.items()}

    def _take_unusual_counter(self, line: ParsedLine) -> bool:
        """Treat a steadily rising whole number, such as "it=3" or "round 3", as the step. Return whether it applied."""
        if line.whole_number is None:
            return False
        name, count = line.whole_number
        if name == self._style.counter:
            line.step = count
            line.values = {key: value for key, value in line.values.items() if key.rpartition("/")[2] != name}
            self._follow_counters(line)
            return True
        is_open = not (self._style.counter or self._has_stepped_metric or self._counted) and self._epoch is None
        if is_open and len(self._rising) < MAX_NAMES and any(not value.is_integer() for value in line.values.values()):
            before, lines = self._rising.get(name, (-1, 0))
            self._rising[name] = count, lines + (count > before) if count >= before else 1
            if self._rising[name][1] >= _RISING_LINES:
                self._read_again(counter=name, steps=False, stale_steps=self._style.steps)
        return False

    def _of_rank(self, row: dict[str, float], rank: int) -> dict[str, float]:
        """Return the values under names that end in the rank, after a space."""
        if rank and rank not in self._ranks and len(self._ranks) >= _MAX_RANKS:
            self.report(f"more than {_MAX_RANKS} ranks print values, and the rest are left out")
            return {}
        self._ranks.add(rank)
        return {f"{name} {rank}": value for name, value in row.items()}

    def _within_limit(self, values: dict[str, float]) -> dict[str, float]:
        if self._names.issuperset(values):
            return values
        self._names.update([name for name in values if name not in self._names][: MAX_NAMES - len(self._names)])
        if not self._names.issuperset(values):
            self.report(f"it prints more than {MAX_NAMES} names, and the rest are left out. Choose with --pattern")
        return {name: value for name, value in values.items() if name in self._names}

    def _overall_step(self, line: ParsedLine) -> float:
        """Return the step across epochs. If the epoch's length is not printed, `SeriesBuilder` accumulates it."""
        assert line.step is not None
        last, self._last, self._counter_name = self._last, line, line.step_name
        if line.validation and not line.total:
            line.total = last.total
        if line.epoch is None or not line.total:
            return line.step
        if self._style.within_epochs:
            return line.step + (line.epoch - self._first_epoch) * line.total
        if last.epoch is not None and last.step is not None and line.epoch > last.epoch:
            if line.step <= last.step:
                self._read_again(within_epochs=True)
            self._step_spans_epochs = True
        return line.step

    @property
    def step_name(self) -> str:
        """The name of what x counts. The builder chooses another x if the printed counter stands still."""
        if self._has_only_bars:
            return "epoch"
        builder = self._builder
        return builder.step_name if builder and builder.step_name != builder.roles.step_name else self._counter_name

    @property
    def last_step(self) -> float | None:
        """The step at which the job plans to stop, if the log prints a total for the counter that is x."""
        total = self._last.total
        if self._has_only_bars:
            return self._epochs
        if self.step_name != self._counter_name:
            return None
        if not self._style.steps:
            return self._epochs
        if self._style.within_epochs:
            return total and self._epochs and total * (self._epochs - self._first_epoch + 1)
        # During the first epoch, a total may be that of the epoch alone.
        return total if self._epoch is None or self._step_spans_epochs or self._epochs == 1 else None

    def series(self) -> dict[str, Series]:
        if self._has_only_bars:
            columns = {name: np.array(sorted(points.items())).T.copy() for name, points in self._bars.items()}
            return {name: Series(name, values, epochs, epochs) for name, (epochs, values) in columns.items()}
        series = self._builder.series() if self._builder else {}
        series.pop("epoch", None)
        if not (self._pattern or self.count >= _MIN_LINES or names_a_metric(series)):
            return {}
        if self._ranks:
            series = _named_by_rank(series)
        return {name: _last_at_each_step(each) for name, each in series.items()} if self._has_summaries else series


def _named_by_rank(series: dict[str, Series]) -> dict[str, Series]:
    """Give each metric's plain name to the lowest rank that prints it, and a prefix such as rank1/ to the others."""
    named: dict[str, Series] = {}
    for key in sorted(series, key=lambda key: int(key.partition(" ")[2] or -1)):
        name, _, rank = key.partition(" ")
        name = f"rank{rank}/{name}" if name in named else name
        named[name] = replace(series[key], name=name)
    return named


def _last_at_each_step(series: Series) -> Series:
    rows = np.flatnonzero(np.diff(series.step, append=np.inf))
    if len(rows) == len(series):
        return series
    restarts = tuple(np.searchsorted(rows, series.restarts).tolist())
    return replace(series.take(rows), restarts=restarts, all_points=series.all_points)


def parse_bytes(data: bytes, pattern: Pattern | None = None) -> PrintedLog:
    """Parse a part of a log that is already in memory, and return the parser."""
    parser = PrintedLog(pattern)
    while True:
        try:
            parser.feed(data, 0)
            return parser
        except ReadAgain as again:
            parser = again.args[0]
