"""The parser of STAR files."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import Damaged, IncompleteFile
from expmonitor.readers.decoders.values.plain import first_bytes, literal, whole_file

_CHUNK_BYTES = 1 << 18
_LONGEST_LINE = 1 << 20
# Consecutive lines that are not rows. A row can begin with data_ too, as a folder's name, but then has more words.
_HEADER_LINES = re.compile(rb"\n((?:[ \t\r]*+(?:[_#].*|(?:data_\S*+|loop_)[ \t\r]*+(?:#.*)?)?\n)++)")
_WORD = re.compile(rb"""#.*|(".*?"(?!\S)|'.*?'(?!\S)|\S+)""")


def _words(line: bytes) -> list[bytes]:
    """Split a line that may hold quoted spaces or end in a comment."""
    return list(filter(None, _WORD.findall(line)))


def _unquoted(word: bytes) -> str:
    is_quoted = word[0] in b"\"'" and word[0] == word[-1]
    return (word[1:-1] if is_quoted else word).decode(errors="replace")


@dataclass(eq=False)
class Block:
    """One data block: its single values, and the column labels of its table. Labels have no leading underscore."""

    name: str
    pairs: dict[str, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)  # the table's text; only `Star` keeps it

    def split(self, text: bytes) -> Iterator[list[bytes]]:
        """Yield the cells of each row in `text`, which holds whole lines of this block's table."""
        width = len(self.labels)
        for line in text.split(b"\n")[:-1]:
            if len(cells := line.split()) != width and len(cells := _words(line)) != width:
                raise Damaged(f"a row has {len(cells)} values for {width} columns. Check or restore the file")
            yield cells

    def _cells(self) -> dict[str, tuple[bytes, ...]]:
        columns = list(zip(*self.split(b"".join(self.rows)), strict=True))
        return dict(zip(self.labels, columns or [()] * len(self.labels), strict=True))

    def numbers(self) -> dict[str, Array]:
        """Return the table's numeric columns by label."""
        columns = {}
        for label, cells in self._cells().items():
            with suppress(ValueError):  # a column of file names
                columns[label] = np.fromiter(map(float, cells), float, len(cells))
        return columns

    def texts(self) -> dict[str, list[str]]:
        """Return all of the table's columns as text, by label."""
        return {label: list(map(_unquoted, cells)) for label, cells in self._cells().items()}


def _sections(file: BinaryIO) -> Iterator[tuple[bytes, bool]]:
    """Yield the file's text in runs of whole lines, each with whether those lines are rows."""
    while chunk := file.read(_CHUNK_BYTES) + file.readline(_LONGEST_LINE):
        end = chunk.rfind(b"\n") + 1
        if chunk[end:].strip():
            raise IncompleteFile("it ends in the middle of a line")
        start = 0
        for header in _HEADER_LINES.finditer(b"\n" + chunk):  # the added byte shifts the positions by one
            yield chunk[start : header.start()], True
            yield header[1], False
            start = header.end() - 1
        yield chunk[start:end], True
        yield chunk[end:], False


def scan(file: BinaryIO) -> Iterator[tuple[bytes, Block, bool]]:
    """Yield all of a STAR file's text in order, each piece with its block and whether it consists of table rows.

    Rows come many at a time and unsplit, so that a file of millions of particles is read quickly in little memory.
    """
    block, in_table = Block(""), False
    for text, is_rows in _sections(file):
        if is_rows and text:
            if not block.labels:
                raise Damaged("it has text that belongs to no STAR table. Check or restore the file")
            in_table = False
            yield text, block, True
            continue
        for line in text.splitlines(keepends=True):
            word, *rest = line.split() or (b"",)
            if word[:1] == b"_":
                label = word[1:].decode(errors="replace")
                if in_table:
                    block.labels.append(label)
                else:
                    values = rest if len(rest) < 2 else _words(line)[1:]
                    block.pairs[label] = _unquoted(values[0]) if values else ""
            elif word[:5] == b"data_":
                block, in_table = Block(word[5:].decode(errors="replace")), False
            elif word[:5] == b"loop_":
                block.labels, block.rows, in_table = [], [], True
            yield line, block, False


class Star:
    """A STAR file that is small enough to hold in memory. A table is split into cells only when it is used."""

    def __init__(self, data: bytes) -> None:
        if data and not data.endswith(b"\n"):
            raise IncompleteFile("it ends in the middle of a line")
        if b"\0" in data:
            raise IncompleteFile("part of it is still empty")
        self.data = data
        self.blocks: dict[str, Block] = {}
        for text, block, is_rows in scan(io.BytesIO(data)):
            if is_rows:
                block.rows.append(text)
            if is_rows or (block.name not in self.blocks and text.lstrip().startswith(b"data_")):
                self.blocks[block.name] = block

    def block(self, name: str) -> Block:
        """Return a block that must be present."""
        if name not in self.blocks:
            raise IncompleteFile(f"it has no block data_{name}")
        return self.blocks[name]

    def pairs(self, block: str) -> dict[str, Any]:
        """Return a block's single values, with numbers converted."""
        return {label: literal(text) for label, text in self.block(block).pairs.items()}

    def columns(self, block: str) -> dict[str, Array]:
        """Return the numeric columns of a block's table."""
        return self.block(block).numbers()

    def records(self, block: str) -> list[dict[str, str]]:
        """Return the rows of a block's table as text. RELION leaves out the block of an empty table."""
        columns = self.blocks[block].texts() if block in self.blocks else {}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def options(self) -> dict[str, Any]:
        """Return the options of the command line that RELION notes in a comment at the top."""
        line = re.search(r"(?m)^# (--.*)", self.data[:20000].decode(errors="replace"))
        options = (part.strip().partition(" ") for part in re.split(r"(?:^|\s)--", line[1] if line else "")[1:])
        return {name: literal(value.strip()) if value else True for name, _, value in options}


def read_star(path: Path) -> Star:
    """Read a STAR file that cannot be empty once it is complete."""
    if not (data := whole_file(path)):
        raise IncompleteFile("it is empty")
    return Star(data)


def read_head(path: Path, size: int) -> Star:
    """Read the whole lines among the first `size` bytes of a STAR file."""
    head = first_bytes(path, size)
    return Star(head[: head.rfind(b"\n") + 1])
