"""Parse CSV and TSV as training programs write them and as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import Damaged
from expmonitor.readers.decoders.tables.cells import MISSING, AmbiguousCell, DateParser, NumberParser, first_if_all_text
from expmonitor.readers.decoders.tables.column_roles import AxisColumns, Layout, layout_of
from expmonitor.readers.decoders.tables.columns import Columns, EncodedColumn, csv_columns, parsed_in_parts
from expmonitor.readers.decoders.tables.headers import (
    MAX_TITLE_LINES,
    Header,
    cells_of,
    distinct_names,
    find_header,
    width_of,
)
from expmonitor.readers.decoders.tables.series_builder import (
    ABSENT,
    BLOCK_CELLS,
    MAX_VECTOR,
    MODE_KEYS,
    SUBSETS,
    Block,
    check_width,
)
from expmonitor.readers.decoders.tables.short_rows import MisplacedRows, Placements, ShortRows
from expmonitor.readers.decoders.tables.stack import RunCount, RunCountChanged, StackedTable, axes_of
from expmonitor.readers.decoders.tail import BAD_BYTE, LineParser, ReadAgain, count_lines

MAX_PADDING = 10_000_000  # the limit on missing cells, beyond ten for each cell that is present
_BLANK_LINES = re.compile(r"(?m)^[ \t,;\n]*\n")
_IDENTIFIERS = re.compile(r"(trial|experiment|run)_id|hostname|node_ip|", re.IGNORECASE)
_QUICK_BYTES, _QUICK_CHUNK = 2048, 12 << 20
_FEW_TEXTS = 10_000  # distinct cells in a chunk; Python looks at each
_END = "\x1e"  # put after the last line: if it ends up inside a cell, a quote is still open
csv.field_size_limit(max(csv.field_size_limit(), 16 << 20))


def _filled_rows(columns: Columns) -> Array:
    """Return a mask of the rows that have a non-empty cell."""
    filled: Array = np.zeros(1, bool)
    for column in columns.values():
        filled = filled | (
            column.spread(list(map(bool, column.values))) if isinstance(column, EncodedColumn) else column != ABSENT
        )
        if filled.all():
            break
    return filled


def _last_row(data: bytes) -> str:
    """Return the last complete line that holds more than separators."""
    end = data.rfind(b"\n")
    while end > 0:
        start = data.rfind(b"\n", 0, end)
        if line := data[start + 1 : end].rstrip(b"\r,;|\t "):
            return line.rpartition(b"\r")[2].decode(errors="replace")
        end = start
    return ""


class Delimited(LineParser):
    """An incremental parser for delimited text."""

    def __init__(
        self,
        runs: RunCount = RunCount.ONE,
        with_comma: str = "",
        day_first: bool | None = None,
        placements: Placements | None = None,
    ) -> None:
        """The arguments carry what an earlier pass learnt. `with_comma` is a number that has a decimal comma."""
        super().__init__()
        self.table = StackedTable(AxisColumns(), runs)
        self.params: dict[str, object] = {}
        self.done = False
        self._names: list[str] = []
        self._delimiter = ","
        self._pending = ""  # lines before the header is known, or of a row whose quote is still open
        self._dates = DateParser(day_first)
        self._numeric: set[str] = set()
        self._text_columns: set[str] = set()  # columns whose latest cells were not all plain numbers
        self._first_text: dict[str, str] = {}
        self._numbers = NumberParser(with_comma)
        self._has_unchecked_points = False  # numbers such as 1.234 may have been read before any decimal comma
        self._padding = 0
        self._layout = Layout()
        self._placements = placements or {}
        self._short_rows = ShortRows([], self._delimiter, self.report, self._placements)

    def _read_again(self, runs: RunCount | None = None) -> ReadAgain:
        """Return the request to parse the file from its start, with all that has been learnt about it."""
        learnt = self._numbers.with_comma, self._dates.day_first, self._placements
        return ReadAgain(Delimited(runs or self.table.runs, *learnt))

    def without_bad_lines(self, text: str) -> str:
        return text  # bad rows are dropped later: the header must stay, and a quoted cell can span lines

    def _name_columns(self, names: list[str]) -> None:
        names = distinct_names([BAD_BYTE.sub("\ufffd", name) for name in names])
        if names != self._names:
            self._names, self._layout = names, layout_of(names)
            self._short_rows = ShortRows(names[: width_of(names)], self._delimiter, self.report, self._placements)

    @property
    def understood(self) -> bool:
        """Whether the file has a header or is still empty."""
        return bool(self._names) or not self._pending.strip() or bool(find_header(self._pending.split("\n"), True))

    @property
    def _has_decimal_commas(self) -> bool:
        return bool(self._numbers.with_comma) and self._delimiter != ","

    def is_complete(self, line: str) -> bool:
        header = Header(0, self._delimiter, self._names)
        header = header if self._names else find_header([*self._pending.split("\n"), line]) or header
        return len(cells_of(line, header.delimiter)) >= len(header.names)

    def lines(self, text: str) -> None:
        text, self._pending = self._pending + text, ""
        if '"' not in text:  # a spreadsheet can leave millions of blank lines
            text = _BLANK_LINES.sub("", text)
        try:
            if not self._names:
                lines = text.split("\n")
                if not (header := find_header(lines)):
                    if sum(map(bool, lines)) > 2 * MAX_TITLE_LINES:
                        raise Damaged("it has no line of column names above its numbers. Add a header")
                    self._pending = text
                    return
                check_width(len(header.names))
                self._delimiter = header.delimiter
                self._name_columns(header.names)
                self.table = StackedTable(axes_of(self._names, self._layout), self.table.runs)
                text = "\n".join(lines[header.line + 1 :])
            if text.strip():
                self._any_cells(text)
        except csv.Error as error:
            raise Damaged(f"it is not a valid table ({error}). Check its quotes") from None
        except MisplacedRows:
            raise self._read_again() from None

    def feed(self, data: bytes, offset: int) -> int:
        self._has_unchecked_points |= not self._numbers.with_comma and b"." in data
        if not self._names and len(data) > 4 * _QUICK_BYTES and (taken := super().feed(data[:_QUICK_BYTES], offset)):
            return taken  # the header alone, so that the rest can take the fast path
        starts_a_row = self._names and not self._pending and not self.in_zeros and not self._short_rows.waiting
        may_be_regular = starts_a_row and self._delimiter != " " and _QUICK_BYTES <= data.rfind(b"\n") < _QUICK_CHUNK
        if not (end := self._regular_rows(data) if may_be_regular else 0):
            self.chunk_size = LineParser.chunk_size
            end = super().feed(data[: self.chunk_size], offset) or super().feed(data, offset)
        if (self._has_decimal_commas and self._has_unchecked_points) or self._dates.settled_late:
            raise self._read_again()
        return end

    def _regular_rows(self, data: bytes) -> int:
        """Parse complete rows with Arrow, up to the first part with an irregular one, and return the bytes consumed."""
        texts = {name for name in self._names if _IDENTIFIERS.fullmatch(name) or name.lower() in MODE_KEYS}
        texts |= self._text_columns.union(self._layout.labels).intersection(self._names)
        settings, end = (self._names, self._delimiter, self._numbers.mark, texts), 0
        with parsed_in_parts(data, lambda part: (csv_columns(part, *settings), count_lines(part))) as parts:
            for part, (columns, lines) in parts:
                if columns is None or not self._add_columns(columns, part, bool(texts)):
                    self.chunk_size = LineParser.chunk_size
                    break
                end += len(part)
                self.line_count += lines
        return end

    def _add_columns(self, columns: Columns, data: bytes, has_texts: bool) -> bool:
        """Add the rows that Arrow read from `data` and return True, or return False if Python might read others."""
        for name, column in columns.items():
            if isinstance(column, EncodedColumn):
                cells = [cell.strip() for cell in column.values]
                if self._may_be_non_data(name, cells) or _END in "".join(column.values):
                    return False
                columns[name] = column._replace(values=cells)
        if not (filled := _filled_rows(columns)).all():
            if not filled.any() or (has_texts and b"NA" in data):  # a row of NA counts, unlike a blank one
                return False
            columns = {
                name: EncodedColumn(c.values, c.index_of_row[filled]) if isinstance(c, EncodedColumn) else c[filled]
                for name, c in columns.items()
            }
        count = int(np.count_nonzero(filled))
        self._padding -= 10 * count * len(columns)
        self._add_block(columns, count)
        self._short_rows.note_full(cells_of(_last_row(data), self._delimiter), count)
        distinct = sum(len(column.values) for column in columns.values() if isinstance(column, EncodedColumn))
        self.chunk_size = _QUICK_CHUNK if distinct < _FEW_TEXTS and not self._layout.labels else LineParser.chunk_size
        return True

    def _may_be_non_data(self, name: str, cells: list[str]) -> bool:
        """Return whether a cell could belong to a header, a comment or a line of separators."""
        if (name and name in cells) or self.table.roles.step in cells:
            return True
        if name == self._names[0] and any(cell.startswith("#") for cell in cells):
            return True
        return any(cell and not cell.strip(" \t,;") for cell in cells)

    def _any_cells(self, text: str) -> None:
        """Parse rows with Python's csv module, which handles everything that the fast path declines."""
        lines = list(io.StringIO(text))
        reader = csv.reader([*lines, _END], delimiter=self._delimiter, skipinitialspace=True)
        rows: list[list[str]] = []
        start, step = 0, self.table.roles.step
        for row in reader:
            if row and row[-1].endswith(_END):
                self._pending = "".join(lines[start:])
                break
            start = reader.line_num
            if not "".join(row).strip() or row[0].startswith("# "):
                continue
            if (names := [cell.strip() for cell in row]) == self._names or step in names:
                self._add(rows)  # a writer that started again, perhaps with other columns
                rows = []
                self._name_columns(names)
            elif self.has_bad_bytes and BAD_BYTE.search("".join(row)):
                continue
            elif any(names[len(self._names) :]):
                self._add(rows)
                rows = []
                self.report(
                    f"the row that starts {self._delimiter.join(row)[:40]!r} has more cells than the header, and is "
                    "skipped. If commas mark decimals, separate the cells with semicolons"
                )
            elif placed := self._short_rows.placed(names):
                rows.append(placed[: len(self._names)])
        self._add(rows)

    def _add(self, rows: list[list[str]]) -> None:
        """Add rows in blocks, padded only to each block's widest row so that a wide header does not slow short rows."""
        count = max(1, BLOCK_CELLS // max(map(len, rows), default=1))
        for start in range(0, len(rows), count):
            some = rows[start : start + count]
            width, cells = max(map(len, some)), sum(map(len, some))
            self._padding += width * len(some) - cells - 10 * cells
            if self._padding > MAX_PADDING:
                raise Damaged(f"its rows lack more than {MAX_PADDING:,} cells, the limit. Split it by its columns")
            padded = (row + [""] * (width - len(row)) for row in some)
            columns = (EncodedColumn(cells, np.arange(len(some))) for cells in zip(*padded, strict=True))
            self._add_block(dict(zip(self._names, columns, strict=False)), len(some))

    def _add_block(self, columns: Columns, count: int) -> None:
        self.done = False
        block: Block = {}
        modes, counted = None, np.ones(count, bool)
        labels = {name: np.full(count, "") for name in self._layout.labels}
        for name, column in columns.items():
            if not isinstance(column, EncodedColumn):
                block[name] = column
                continue
            cells = column.values
            if name in labels:
                labels[name] = column.by_row()
            if name == "done":
                self.done = column.last.lower() == "true"
            if name.lower() in MODE_KEYS and any(cell.lower() in SUBSETS for cell in cells):
                modes = column.spread([cell.lower() if cell.lower() in SUBSETS else "" for cell in cells])
            elif not _IDENTIFIERS.fullmatch(name):
                for part, values in self._column(name, cells).items():
                    block[part] = column.spread(values)
                if name == self.table.roles.step:  # a row such as "Total" is no point
                    counted = (block[name] != ABSENT) | column.spread([cell.lower() in MISSING for cell in cells])
        rows = slice(None) if counted.all() else counted
        block = {name: values[rows] for name, values in block.items()}
        kept = {name: cells[rows].tolist() for name, cells in labels.items()}
        count, modes = int(np.count_nonzero(counted)), None if modes is None else modes[rows]
        self._note_numbers(block)
        try:
            self.table.add(block, count, modes, self._layout, kept)
        except RunCountChanged as restack:
            raise self._read_again(*restack.args) from None

    def _note_numbers(self, block: Block) -> None:
        self._numeric.update(n for n, v in block.items() if n not in self._numeric and (v != ABSENT).any())
        for name in sorted(self._numeric.intersection(self._first_text).difference(self._layout.labels)):
            self.report(
                f"column {name!r} holds {self._first_text[name][:40]!r}, which is not a number and is skipped. "
                "Correct or empty that cell"
            )

    def _column(self, name: str, cells: Sequence[str]) -> Block:
        if self._delimiter != ";" and not self._has_decimal_commas and "_" not in "".join(cells):
            try:
                numbers = np.array([cell or ABSENT for cell in cells], dtype=float)
                if any(cells):
                    self._text_columns.discard(name)
                return {name: numbers}
            except ValueError:
                pass  # cell by cell, below
        if name == self.table.roles.time:
            self._dates.learn(cells)
        elif text := first_if_all_text(cells):
            self._text_columns.add(name)
            self._first_text.setdefault(name, text)
            return {name: np.full(len(cells), ABSENT)}
        known = {cell: self._cell(name, cell) for cell in dict.fromkeys(cells)}
        if not self._numbers.are_plain(known):
            self._text_columns.add(name)
        elif any(known):
            self._text_columns.discard(name)
        block = {name: np.array([value if isinstance(value := known[c], float) else ABSENT for c in cells])}
        for row, cell in enumerate(cells):
            if isinstance(items := known[cell], list):
                for index, item in enumerate(items):
                    part: Array = block.setdefault(f"{name}[{index}]", np.full(len(cells), ABSENT))
                    part[row] = item
        return block

    def _cell(self, name: str, cell: str) -> float | list[float] | None:
        if cell.lower() in MISSING:
            return None
        try:
            if (text := cell.strip('"')).startswith("[") and text.endswith("]"):
                items = text[1:-1].replace(",", " ").split()
                return [float(item) for item in items] if len(items) <= MAX_VECTOR else None
            if name == self.table.roles.time and (seconds := self._dates.seconds(cell)) is not None:
                return seconds
            return self._numbers.of(cell, self._delimiter)
        except AmbiguousCell as error:
            self.report(f"in column {name!r}, {error}")
            return None
        except ValueError:
            self._first_text.setdefault(name, cell)
            return None
