"""Open a private copy of one committed version of an untrusted SQLite file that a job may be writing."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

from expmonitor.model.errors import Damaged, IncompleteFile
from expmonitor.model.files import JOURNAL, JOURNAL_MAGIC, WAL, WAL_HEADER, InCommit, version_of
from expmonitor.readers.decoders.values.plain import first_bytes, too_large

MAGIC = b"SQLite format 3\0"
MAX_DATABASE = 1 << 30
MAX_SECONDS = 60
_MAX_CELL = 1 << 20
_HEADER = 100  # the header counts commits, which the modification time is too coarse to show
_TRIES = 20


def _first_bytes(path: Path, length: int) -> bytes:
    try:
        return first_bytes(path, length) if path.is_file() else b""
    except FileNotFoundError:  # a journal lasts for a moment
        return b""


def has_wal(path: Path) -> bool:
    """Return whether the database is in write-ahead mode, so that its newest commits may be in a separate file."""
    header = _first_bytes(path, _HEADER)
    if not (header.startswith(MAGIC) or MAGIC.startswith(header)):
        raise Damaged("it is not an SQLite database. Name MLflow's own mlflow.db")
    if len(header) < _HEADER:
        raise IncompleteFile("it is cut short")
    return header[18] == 2


def _is_in_a_commit(path: Path) -> bool:
    return _first_bytes(Path(f"{path}{JOURNAL}"), len(JOURNAL_MAGIC)) == JOURNAL_MAGIC


def _stamp(path: Path, wal: Path | None) -> object:
    # A log may grow meanwhile: its checksums end it at the last whole commit.
    return version_of(path), _first_bytes(path, _HEADER), _first_bytes(wal, WAL_HEADER) if wal else b""


def _copy(path: Path, wal: Path | None, to: Path) -> None:
    """Copy the database between commits, without taking a lock that could block the job."""
    files = {path: to} | ({wal: Path(f"{to}{WAL}")} if wal else {})
    if (size := sum(file.stat().st_size for file in files)) > MAX_DATABASE:
        raise too_large(size, MAX_DATABASE)
    deadline = time.monotonic() + 1
    for _ in range(_TRIES):
        before = _stamp(path, wal)
        if not _is_in_a_commit(path):
            for file, copy in files.items():
                shutil.copyfile(file, copy)
            if not _is_in_a_commit(path) and _stamp(path, wal) == before:
                return
        if time.monotonic() > deadline:
            break
        time.sleep(0.005)
    raise InCommit() if _is_in_a_commit(path) else IncompleteFile("it changed while it was being read")


def _authorize(action: int, first: str | None, second: str | None, database: str | None, within: str | None) -> int:
    """Allow only plain reads: no functions, and nothing inside a view or trigger."""
    is_read = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA)
    return sqlite3.SQLITE_OK if is_read and within is None else sqlite3.SQLITE_DENY


@contextmanager
def opened(path: Path, wal: Path | None) -> Iterator[sqlite3.Connection]:
    """Yield a read-only connection to a copy. SQLite's errors in the block become `Damaged` or `IncompleteFile`."""
    with tempfile.TemporaryDirectory(prefix="expmonitor-") as folder:
        try:
            _copy(path, wal, copy := Path(folder, "copy.db"))
        except FileNotFoundError:  # a log goes when its last writer closes
            raise IncompleteFile("it changed while it was being read") from None
        deadline = time.monotonic() + MAX_SECONDS
        try:
            with closing(sqlite3.connect(copy)) as database:
                # Every point repeats its run's id and its key, so the decoded texts are cached.
                database.text_factory = lru_cache(4096)(lambda text: text.decode(errors="replace"))
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_CELL)
                database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
                database.set_authorizer(_authorize)
                for setting in ("trusted_schema=0", "query_only=1", "cell_size_check=1", "ignore_check_constraints=1"):
                    database.execute(f"PRAGMA {setting}")
                yield database
        except sqlite3.Error as error:
            if time.monotonic() > deadline:
                raise Damaged(f"reading it takes over {MAX_SECONDS} s, the limit. Use a smaller database") from None
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_CORRUPT:
                raise IncompleteFile("its pages are inconsistent") from None
            raise Damaged(f"SQLite cannot read it ({str(error)[:200]}). Check or restore the file") from None


def stored_columns(database: sqlite3.Connection, table: str) -> set[str]:
    """Return an ordinary table's columns. Views, virtual tables and computed columns run code, so give none."""
    found = database.execute("SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = ?", [table]).fetchone()
    if not (found and found[0]):
        return set()
    columns = database.execute(f"PRAGMA table_xinfo({table})").fetchall()
    return set() if any(hidden for *_, hidden in columns) else {column[1] for column in columns}


def check_table(database: sqlite3.Connection, table: str, with_indexes: bool) -> None:
    """Raise `IncompleteFile` if the table fails SQLite's integrity check."""
    check = "integrity_check" if with_indexes else "quick_check"
    if database.execute(f"PRAGMA {check}({table})").fetchone() != ("ok",):
        raise IncompleteFile("its pages are inconsistent")
