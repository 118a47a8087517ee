"""Finds the pages of an SQLite file that may be stale in a copy which was taken while the database was written.

A table is a B-tree that is ordered by row id (see SQLite's "Database File Format"). New rows go to its last leaf, and
a leaf that holds every row id of its range gets no more. A copy therefore shows one commit once it has that commit's
interior pages and incomplete leaves.
"""

import sqlite3
import struct
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from expmonitor.model.errors import IncompleteFile
from expmonitor.model.system import read_at

HEADER = 100
_INTERIOR, _LEAF = 5, 13
_SCHEMA_ROOT = 1


def page_size(header: bytes) -> int:
    """Return the page size that a database's header states, or 0 if it is not a valid one."""
    size = int.from_bytes(header[16:18], "big")
    size = 65536 if size == 1 else size
    return size if size >= 512 and size.bit_count() == 1 else 0


def _varint(page: bytes, position: int) -> tuple[int, int]:
    """Return the variable-length integer at a position, and the position after it."""
    value = 0
    for index in range(position, position + 8):
        value = value << 7 | page[index] & 0x7F
        if page[index] < 0x80:
            return value, index + 1
    return value << 8 | page[position + 8], position + 9


def _cells(page: bytes, start: int) -> tuple[int, ...]:
    """Return the offsets of the cells of a page whose header begins at `start`."""
    (count,) = struct.unpack_from(">H", page, start + 3)
    return struct.unpack_from(f">{count}H", page, start + (12 if page[start] == _INTERIOR else 8))


def _children(page: bytes, start: int, low: int, high: int | None) -> list[tuple[int, int, int | None]]:
    """Return each child of an interior page, with the row id below its range and the last one in it."""
    children: list[tuple[int, int, int | None]] = []
    for cell in _cells(page, start):
        key = _varint(page, cell + 4)[0]
        children.append((int.from_bytes(page[cell : cell + 4], "big"), low, key))
        low = key
    return [*children, (int.from_bytes(page[start + 8 : start + 12], "big"), low, high)]


def _is_complete(page: bytes, start: int, low: int, high: int | None) -> bool:
    if high is None or page[start] != _LEAF or len(cells := _cells(page, start)) != high - low:
        return False
    return _varint(page, _varint(page, cells[-1])[1])[0] == high


def changeable_pages(path: Path, size: int, roots: Collection[int]) -> set[int]:
    """Return the pages of the schema and of the tables with these root pages, less the leaves that are complete."""
    changeable, seen = set(), set()
    waiting: list[tuple[int, int, int | None]] = [(root, 0, None) for root in (_SCHEMA_ROOT, *roots)]
    with path.open("rb") as file:
        while waiting:
            number, low, high = waiting.pop()
            if number < 1 or number in seen:
                continue
            seen.add(number)
            page, start = read_at(file.fileno(), size, (number - 1) * size), HEADER if number == 1 else 0
            try:
                if page[start] == _INTERIOR:
                    waiting += _children(page, start, low, high)
                elif _is_complete(page, start, low, high):
                    continue
            except (IndexError, struct.error):  # The page is missing from the copy, or was used for something else.
                pass
            changeable.add(number)
    return changeable


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    # With writable_schema, SQLite accepts a file that is shorter than its header says. Nothing writes the schema.
    database.executescript("PRAGMA writable_schema=1; PRAGMA trusted_schema=0; PRAGMA synchronous=0")
    return database


def root_pages(path: Path, tables: Collection[str]) -> list[int]:
    """Return the root pages of the named tables, or none if the copy's schema cannot be read yet."""
    try:
        with closing(_connect(path)) as database:
            rows = database.execute("SELECT name, rootpage FROM sqlite_master WHERE type = 'table'")
            return [root for name, root in rows if name in tables and isinstance(root, int)]
    except sqlite3.Error:
        return []


def merge_wal(path: Path) -> None:
    """Write the commits of the write-ahead log beside a private copy into the copy, which then needs no log."""
    try:
        with closing(_connect(path)) as database:
            database.execute("PRAGMA journal_mode=DELETE")
    except sqlite3.Error:
        raise IncompleteFile("it does not fit its write-ahead log") from None
    finally:
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
