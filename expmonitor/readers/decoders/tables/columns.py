"""The fast path for regular rows, in which Arrow parses whole columns and reads floats exactly.

Wherever Python's parsers might read the same bytes differently, the result is None and the caller parses row by row.
"""

import codecs
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from expmonitor.model.data import Array
from expmonitor.readers.decoders.tables.series_builder import ABSENT, BLOCK_CELLS
from expmonitor.readers.decoders.tail import count_lines
from expmonitor.readers.decoders.values.documents import parse_json

T = TypeVar("T")
_PART_BYTES = 2 << 20
_SPACED_QUOTE = re.compile(' +"')


class EncodedColumn(NamedTuple):
    """A dictionary-encoded column, in which row `n` holds `values[index_of_row[n]]`."""

    values: Sequence[Any]
    index_of_row: Array

    def spread(self, results: Any, dtype: Any = None) -> Array:
        """Expand a result for each distinct value into a result for each row."""
        return np.asarray(results, dtype)[self.index_of_row]

    def by_row(self) -> Array:
        return self.spread(self.values, object)

    @property
    def last(self) -> Any:
        return self.values[self.index_of_row[-1]]


Columns = dict[str, Array | EncodedColumn]


def csv_columns(rows: bytes, names: list[str], delimiter: str, mark: str, texts: Collection[str]) -> Columns | None:
    """Return the columns of the complete lines in `rows`.

    Return None unless every row is full and every cell outside `texts` is empty or a number with the decimal `mark`.
    """
    import pyarrow
    from pyarrow import csv

    if rows.startswith(codecs.BOM_UTF8) or b"\0" in rows:
        return None
    text = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    # Between tabs or bars, the numbers beside an NA are also checked for a point that groups thousands.
    missing = [""] if texts and delimiter in "\t|" else ["", "NA"]
    types = {name: text if name in texts else pyarrow.float64() for name in names}
    reading = csv.ReadOptions(column_names=names, block_size=len(rows) + 1, use_threads=False)
    parsing = csv.ParseOptions(delimiter=delimiter, quote_char='"' if b'"' in rows else False)  # quicker without
    converting = csv.ConvertOptions(column_types=types, null_values=missing, decimal_point=mark)
    try:
        table = csv.read_csv(_source(rows), reading, parsing, converting, pyarrow.system_memory_pool())
    except pyarrow.ArrowInvalid:
        return None
    if not len(table) or table.column(0).num_chunks != 1:
        return None
    columns: Columns = {}
    has_brackets = b"(" in rows
    for name, column in zip(names, table.columns, strict=True):
        if name in texts:
            columns[name] = cells = _cells(column.chunk(0))
            if _has_odd_quotes(cells.values):
                return None
        else:
            columns[name] = numbers = _values(column.chunk(0), float, ABSENT)
            if has_brackets and np.isnan(numbers).any() and b"nan(" in rows.lower():  # only Arrow accepts this
                return None
    return columns


@contextmanager
def parsed_in_parts(lines: bytes, parse: Callable[[bytes], T]) -> Iterator[Iterator[tuple[bytes, T]]]:
    """Give the complete lines in parts, each with its result. Threads parse later parts while the caller uses one.

    Unlike Arrow's own threads, these have ended when the block is left, so none is at work while the program exits.
    """
    end = lines.rfind(b"\n") + 1
    count = -(-end // _PART_BYTES)
    cuts = sorted({0, end, *(lines.index(b"\n", end * at // count) + 1 for at in range(1, count))})

    def parse_part(span: tuple[int, int]) -> tuple[bytes, T]:
        return (part := lines[slice(*span)]), parse(part)

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        yield (pool.map if count > 1 else map)(parse_part, pairwise(cuts))
    finally:
        pool.shutdown(cancel_futures=True)


def _has_odd_quotes(cells: Sequence[str]) -> bool:
    """Return whether Python could read a cell differently, because of a spaced or unclosed quote."""
    text = "".join(cells)
    return "\r" in text or "\n" in text or ('"' in text and any(map(_SPACED_QUOTE.match, cells)))


def json_columns(lines: bytes, kinds: Mapping[str, type]) -> Columns | None:
    """Return the columns of JSON lines, or None unless each line is a flat object that fits `kinds`.

    A missing key reads as null. The explicit schema stops Arrow from guessing dates or building huge nested types.
    """
    import pyarrow
    from pyarrow import json

    count = count_lines(lines)
    one_a_line = lines.startswith(b"{") and lines.endswith(b"}\n") and lines.count(b"}\n{") == count - 1
    if not one_a_line or b"\r" in lines or b"\0" in lines or count * len(kinds) >= BLOCK_CELLS:
        return None
    types = {str: pyarrow.string(), bool: pyarrow.bool_()}
    try:
        schema = pyarrow.schema([(key, types.get(kind, pyarrow.float64())) for key, kind in kinds.items()])
        table = json.read_json(
            _source(lines),
            json.ReadOptions(block_size=len(lines) + 1, use_threads=False),
            json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            pyarrow.system_memory_pool(),
        )
        if len(table) != count or table.column(0).num_chunks != 1:
            return None
        columns: Columns = {
            key: _cells(column.chunk(0).dictionary_encode())
            if kind in types
            else _values(column.chunk(0), float, ABSENT)
            for (key, kind), column in zip(kinds.items(), table.columns, strict=True)
        }
        return columns if _extremes_agree(columns, lines) else None
    except ValueError:  # Arrow's refusal, Python's, or text that is not UTF-8
        return None


def _extremes_agree(columns: Columns, data: bytes) -> bool:
    """Return whether Python agrees on extreme values. Arrow accepts Inf and -NaN, and rounds huge integers."""
    lines: list[bytes] = []
    for key, column in columns.items():
        if isinstance(column, EncodedColumn):
            continue
        for row in np.flatnonzero(~(np.abs(column) < 1e308) | ((column == 0) & np.signbit(column))).tolist():
            lines = lines or data.split(b"\n")
            if type(parse_json(lines[row].decode()).get(key)) is not float:
                return False
    return True


def _source(data: bytes) -> Any:
    """Return a reader over a copy of the data in Arrow's own memory.

    Even without `use_threads`, an Arrow thread reads ahead and may be the last to release the input. Freeing Python's
    bytes would need the interpreter lock, and asking for that while Python exits aborts the process.
    """
    import pyarrow

    buffer = pyarrow.allocate_buffer(len(data), pyarrow.system_memory_pool())
    memoryview(buffer).cast("B")[:] = data
    return pyarrow.BufferReader(buffer)


def _values(array: Any, dtype: Any, null: float) -> Array:
    """Convert an Arrow array through its buffers, because `to_numpy` would import pandas."""
    present, data = array.buffers()
    values = np.frombuffer(data, dtype, len(array))
    if not array.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(present, np.uint8), count=len(array), bitorder="little"), values, null)


def _cells(array: Any) -> EncodedColumn:
    values = array.dictionary.to_pylist()
    return EncodedColumn([*values, None] if array.null_count else values, _values(array.indices, np.int32, len(values)))
