"""Directory listings, fetch policies and a run's local files, which hosts and readers share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

from expmonitor.model.errors import IncompleteFile, Problem
from expmonitor.model.system import flush_to_disk, when_closed

HEAD_BYTES = 32 * 1024
ALWAYS_VERIFIED = 256 << 10  # A file of up to this size is compared in full whenever it changes.

# SQLite keeps these files beside a database, under its name and a suffix.
JOURNAL, WAL = "-journal", "-wal"
JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")  # A journal starts with this while a commit is half made.
WAL_HEADER = 32  # These first bytes of a write-ahead log change when it starts again.


class Entry(NamedTuple):
    """The size, modification time and kind of one name in a listing."""

    size: int
    mtime: int | float  # on the file's own machine; SFTP gives whole seconds, which stay integers when stored
    kind: Literal["file", "folder", "link", "other"] = "file"


@dataclass(eq=False)
class Folder:
    """A listing, with the first bytes of the files whose names alone do not tell their format."""

    path: str
    parent: Folder | None = None
    files: dict[str, Entry] = field(default_factory=dict)
    folders: dict[str, Folder] = field(default_factory=dict)
    heads: dict[str, bytes] = field(default_factory=dict)

    def entry(self, path: str) -> Entry:
        """Return the entry of a file at any depth, given its relative path."""
        *parents, name = path.split("/")
        holder = self
        for parent in parents:
            holder = holder.folders[parent]
        return holder.files[name]

    def below(self, prefix: str = "") -> Iterator[tuple[str, Folder]]:
        """Yield every subfolder at any depth, with its relative path."""
        for name, folder in sorted(self.folders.items()):
            yield prefix + name, folder
            yield from folder.below(f"{prefix}{name}/")


class FetchPriority(IntEnum):
    """The order in which files are downloaded, soonest first."""

    DATA = 0
    LOG = 1  # Only the end of a long log is fetched.
    MAP = 2
    ON_DEMAND = 3


class Rewriting(Enum):
    """What it means when a file's contents are replaced."""

    UNUSUAL = auto()  # The old contents are kept as an earlier attempt.
    CUMULATIVE = auto()  # Each save repeats the points of the last, unless it belongs to another attempt.
    ROUTINE = auto()  # It holds only the current state, so the old contents are discarded.


class InCommit(IncompleteFile):
    """A database is in the middle of a commit."""

    def __init__(self) -> None:
        super().__init__(
            "its journal shows a half-made change (if its job has died, open it once with its own program)"
        )


@dataclass(frozen=True)
class FetchPolicy:
    """How one file is downloaded. `check` runs on the host's thread, so it must keep no state."""

    priority: FetchPriority = FetchPriority.DATA
    appended: bool = False
    is_log: bool = False  # the job's own output, for people to read
    is_map: bool = False
    goes_with_maps: bool = False  # It is not a map, but is fetched whenever all maps are.
    once: bool = False  # It is normally written once, so it is not checked at every poll.
    check: Callable[[Path], Any] | None = None  # parses a download, and raises an error unless it is complete
    layout: Callable[[bytes], Any] | None = None  # returns a map's `MapLayout`, or None, from its first bytes
    layout_bytes: int = 0  # how many first bytes `layout` needs, if more than a map's header
    rewriting: Rewriting = Rewriting.UNUSUAL
    limit: int = 4 << 30
    tail: int | None = None  # the bytes of a log's end to fetch by default, if fewer than usual
    sqlite_tables: tuple[str, ...] = ()  # For an SQLite database, these are the tables that its reader needs.
    rebuild: Callable[[Path], None] | None = None  # This reduces a database to those tables, without indexes.
    is_wal: bool = False  # A database's write-ahead log is merged into the database's copy, and has none of its own.


LOG_POLICY = FetchPolicy(FetchPriority.LOG, appended=True, is_log=True, limit=1 << 40)


class CheckedFile(NamedTuple):
    """The result of a download's check, which saves the reader from parsing the file again."""

    check: Callable[[Path], Any]
    version: tuple[int, int, int] | None
    result: Any


@dataclass(frozen=True, eq=False)
class RunFiles:
    """A run's files as a reader sees them, in place or in the cache."""

    root: Path
    entries: Mapping[str, Entry]  # all of the run's files, fetched or not
    skipped: Mapping[str, int] = field(default_factory=dict)  # leading bytes that were left on the host
    checked: Mapping[str, CheckedFile] = field(default_factory=dict)
    moved: Mapping[str, Path] = field(default_factory=dict)  # the paths of files that are not under `root`
    purged: tuple[str, ...] = ()  # files that only the cache still has
    attempts: int = 0  # the number of earlier attempts in the cache
    problems: tuple[Problem, ...] = ()  # problems of the cached copy itself
    damaged: frozenset[str] = frozenset()  # These fail their checksum, and read as absent.
    verify: bool = False  # This read must check all that was parsed before against the files.

    def path(self, name: str) -> Path:
        """Return the local path of one of the run's files."""
        return self.moved.get(name) or self.root / name

    def version(self, name: str) -> tuple[int, int, int] | None:
        """Return a value that changes when the file does, or None if it is unlisted, damaged or not fetched."""
        if name not in self.entries or name in self.damaged:
            return None
        return version_of(self.moved.get(name) or os.path.join(self.root, name))


def version_of(path: str | Path) -> tuple[int, int, int] | None:
    """Return a file's size, mtime and inode, which a rename keeps, or None if it does not exist."""
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ino


@contextmanager
def replacing(path: Path, part: Path | None = None, fsync: bool = True) -> Iterator[Path]:
    """Write a file atomically: yield a temporary path, which replaces `path` only if the block succeeds.

    `part` chooses the temporary path, for callers that later delete what a killed process has left behind.
    """
    with ExitStack() as cleanup:
        part = part or Path(cleanup.enter_context(TemporaryDirectory(dir=path.parent, prefix=".part-")), path.name)
        cleanup.callback(part.unlink, missing_ok=True)
        yield part
        if fsync:
            flush_to_disk(part)
        when_closed(part.replace, path)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 run" or "1,200 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str], most: int = 3) -> str:
    """Return up to `most` names, separated by commas, with an ellipsis if there are more."""
    return ", ".join(names[:most]) + (", …" if len(names) > most else "")


def size_text(size: float) -> str:
    """Return a number of bytes as text, such as "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def duration_text(seconds: float) -> str:
    """Return a duration as text in its largest suitable unit, such as "3 h"."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def resource(name: str) -> Path:
    """Return the path of a resource file, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "resources").is_dir() else package.parent) / "resources" / name
