"""Follow a file that is appended to, so that each byte is parsed once."""

import codecs
import io
import re
import time
from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

import google_crc32c
import numpy as np

from expmonitor.model.errors import PARSE_ERRORS, Damaged, Problem, ProblemKind, problem_with
from expmonitor.model.files import ALWAYS_VERIFIED, RunFiles
from expmonitor.model.system import read_at
from expmonitor.readers.decoders.values.plain import too_large

MAX_RECORD = 256 << 20
MAX_FILE = 4 << 30
LAST_LINE_SECONDS = 10
REWRITE_SECONDS = 2  # A writer that rewrites its file leaves it empty for less than this.
_SAMPLE_BYTES = 1024
_LONG_LINE = 4096
BAD_BYTE = re.compile("[\udc80-\udcff]")  # as "surrogateescape" decodes it

# Parsing a chunk makes and frees some megabytes of arrays. glibc hands them back to the system each time, and every
# page then faults again, until it has once freed a larger block (see M_MMAP_THRESHOLD in mallopt(3)).
np.empty(16 << 20, np.uint8)


class ReadAgain(Exception):
    """Raised by a parser that has learnt something that changes earlier bytes. The argument is a new parser."""


class Parser(Protocol):
    """The interface of an incremental parser that a `Tail` feeds."""

    problems: list[str]
    holes: list[int]  # offsets that read as zeros

    @property
    def chunk_size(self) -> int:
        """The number of bytes to feed at once."""

    def feed(self, data: bytes, offset: int) -> int:
        """Parse the complete records at the start of `data`, and return the number of bytes consumed."""


def count_lines(data: bytes, end: int | None = None) -> int:
    """Count the line feeds before `end`, several times faster than `bytes.count`, or else the carriage returns."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[:end] == ord("\n"))) or data.count(b"\r", 0, end)


def _lines_of(text: str) -> Iterable[str]:
    """Iterate over lines with their endings. `str.splitlines` would also split at control characters."""
    return io.StringIO(text, newline="")


class LineParser:
    """The base class for text parsers, which passes complete lines to `lines` whatever their line ending."""

    errors = "strict"
    line_end = b"\n"  # given to a last line that has none
    chunk_size = 1 << 20  # small enough that parsing one never stalls the window

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.holes: list[int] = []
        self.in_zeros = False  # inside a line that has zero bytes, whose start has been skipped
        self.line_count = 0
        self.has_bad_bytes = False

    def lines(self, text: str) -> None:
        """Parse one or more complete lines, each of which ends with a line feed."""
        raise NotImplementedError

    def is_complete(self, line: str) -> bool:
        """Return whether a last line without a line ending has all of its fields."""
        return True

    def feed(self, data: bytes, offset: int) -> int:
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if not end and (self.in_zeros or (len(data) >= _LONG_LINE and b"\0" in data)):
            # Padding can be gigabytes without a line's end, so it is not held until one comes.
            if not self.in_zeros:
                self._found_zeros(offset + data.index(b"\0"))
            self.in_zeros = True
            return len(data)
        start = 0
        if self.in_zeros:
            start = min(at for at in (data.find(b"\n"), data.find(b"\r")) if at >= 0)
            self.in_zeros = False
        text = self.decode(data[start:end], offset)
        if "\0" in text:
            self._found_zeros(offset + data.index(b"\0", start))
            text = "".join(line for line in _lines_of(text) if "\0" not in line)
        if text:
            self.lines(text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)
        self.line_count += count_lines(data, end)
        return end

    def _found_zeros(self, offset: int) -> None:
        self.holes.append(offset)
        self.report(
            "it holds zero bytes, whose lines are skipped. If it is not UTF-8, save it as UTF-8; if a crash left "
            "them, remove them"
        )

    def decode(self, data: bytes, offset: int) -> str:
        if not offset:
            data = data.removeprefix(codecs.BOM_UTF8)
        try:
            return data.decode("utf-8", self.errors)
        except UnicodeDecodeError as error:
            if not offset and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise
            if not self.has_bad_bytes:
                line = self.line_count + count_lines(data, error.start) + 1
                self.report(f"the encoding of line {line} is not UTF-8. Such rows are skipped. Save it as UTF-8")
            self.has_bad_bytes = True
            return self.without_bad_lines(data.decode("utf-8", "surrogateescape"))

    def without_bad_lines(self, text: str) -> str:
        return "".join(line for line in _lines_of(text) if not BAD_BYTE.search(line))

    def report(self, problem: str) -> None:
        if len(self.problems) < 5 and problem not in self.problems:
            self.problems.append(problem)


P = TypeVar("P", bound=Parser)


class Tail(Generic[P]):
    """One appended file, and the parser that has received its bytes so far."""

    def __init__(self, name: str, new_parser: Callable[[], P]) -> None:
        self.name, self._new_parser = name, new_parser
        self._version: tuple[int, int, int] | None = None
        self._last_growth = 0.0
        self.retry_soon = False  # the last update left something that may resolve without a change
        self._unreadable: Problem | None = None
        self._params: object = None  # the run's parameters when the file last had contents
        self._restart(new_parser())

    def _restart(self, parser: P) -> None:
        self.parser = parser
        self._offset = 0
        self._checksum = 0  # of the bytes up to the offset
        self._is_verified = True  # The checksum has been compared since the file last changed.
        self._samples: dict[int, bytes] = {}  # bytes, by offset, that must be unchanged for the parse to hold
        self._line_open = False  # a last line without a line ending was parsed
        self._damage: Problem | None = None

    def problems(self) -> list[Problem]:
        """Return the problems with the file and with the records that were skipped."""
        skipped = [problem_with(self.name, Damaged(text)) for text in self.parser.problems]
        return [*filter(None, [self._unreadable, self._damage]), *skipped]

    def update(self, files: RunFiles, params: object = None) -> None:
        """Parse what is new, or everything if the file was replaced, cut or rewritten. `params` are the run's."""
        self.retry_soon, self._unreadable = False, None
        try:
            self._update(files, params)
        except PARSE_ERRORS as error:
            problem = problem_with(self.name, error)
            if problem.kind == ProblemKind.UNREADABLE:  # keep what was parsed, and retry the rest
                self._unreadable, self._version = problem, None
            else:
                self._restart(self._new_parser())
                self._damage = problem

    def _update(self, files: RunFiles, params: object) -> None:
        version = files.version(self.name)
        if version is None:
            self._version = None
            self._restart(self._new_parser())
            return
        size, _, inode = version
        if not size:
            is_just_opened = abs(time.time() - files.entries[self.name].mtime) < REWRITE_SECONDS
            self.retry_soon = bool(self._offset) and is_just_opened and params == self._params
            if self._version and not self.retry_soon:
                self._version = None
                self._restart(self._new_parser())
            return
        self._params = params
        if version != self._version:
            self._last_growth = time.time() if self._version else min(time.time(), files.entries[self.name].mtime)
            last_size, _, last_inode = self._version or (0, 0, inode)
            self._is_verified = False
            # A file that changed without growing, or was replaced, may differ anywhere.
            if self._damage or size == last_size or inode != last_inode:
                self._restart(self._new_parser())
            self._version = version
        elif self._damage or (
            self._offset >= size and not self.parser.holes and (self._is_verified or not files.verify)
        ):
            return
        if size + files.skipped.get(self.name, 0) < files.entries[self.name].size:
            self._last_growth = time.time()  # the download is incomplete, so the last line may be cut
        with files.path(self.name).open("rb") as file:
            self._read(file.fileno(), size, files.verify)
        last_line_waits = self._offset < size and time.time() - self._last_growth < LAST_LINE_SECONDS + 1
        self.retry_soon = last_line_waits or bool(self.parser.holes)

    def _read(self, file: int, size: int, verify: bool) -> None:
        if size > MAX_FILE:
            raise too_large(size, MAX_FILE)
        line_went_on = self._line_open and read_at(file, 1, self._offset) not in b"\r\n"
        if line_went_on or any(read_at(file, len(ours), at) != ours for at, ours in self._samples.items()):
            self._restart(self._new_parser())
        elif not self._is_verified and (verify or self._offset <= ALWAYS_VERIFIED):
            self._verify(file)
        while True:
            try:
                self._feed_parser(file, size)
                break
            except ReadAgain as again:
                self._restart(again.args[0])
        starts = {0, max(0, self._offset - _SAMPLE_BYTES), *self.parser.holes[:16]}
        self._samples = {at: read_at(file, max(0, min(_SAMPLE_BYTES, self._offset - at)), at) for at in starts}

    def _verify(self, file: int) -> None:
        """Start again unless the file still has all the bytes that were parsed."""
        checksum, step = 0, 1 << 20
        for start in range(0, self._offset, step):
            checksum = google_crc32c.extend(checksum, read_at(file, min(step, self._offset - start), start))
        if checksum != self._checksum:
            self._restart(self._new_parser())
        self._is_verified = True

    def _feed_parser(self, file: int, size: int) -> None:
        length = self.parser.chunk_size
        while self._offset < size:
            data = read_at(file, min(length, size - self._offset), self._offset)
            if taken := self.parser.feed(data, self._offset):
                self._checksum = google_crc32c.extend(self._checksum, np.frombuffer(data, np.uint8, taken))
                self._offset, self._line_open, length = self._offset + taken, False, self.parser.chunk_size
            elif len(data) < length:
                self._take_last_line(data)
                return
            elif (length := length * 4) > MAX_RECORD:
                raise too_large(len(data), MAX_RECORD, "one of its records")

    def _take_last_line(self, data: bytes) -> None:
        parser = self.parser
        if isinstance(parser, LineParser) and time.time() - self._last_growth >= LAST_LINE_SECONDS:
            line = data.removeprefix(codecs.BOM_UTF8).decode(errors="replace")
            if line and not line.endswith("\ufffd") and parser.is_complete(line):
                parser.feed(data + parser.line_end, self._offset)
                self._checksum = google_crc32c.extend(self._checksum, data)
                self._offset, self._line_open = self._offset + len(data), True
