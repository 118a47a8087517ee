"""The batched file system interface that a search needs, and its implementation for the local computer."""

import os
import stat
from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeVar

from expmonitor.model.files import HEAD_BYTES, Entry
from expmonitor.model.system import listed_stat, portable_path, system_path

T = TypeVar("T")
P = TypeVar("P")
MAX_ENTRIES = 200_000


class FileSystem(Protocol):
    """Read-only access to many paths at once. Results are in request order, with an OSError for each failure."""

    def stat(self, paths: Sequence[str]) -> list[Entry | OSError]:
        """Return each path's size, mtime and kind, following symlinks."""

    def listing(self, paths: Sequence[str]) -> list[dict[str, Entry] | OSError]:
        """Return each folder's entries by name, without following symlinks."""

    def real_path(self, paths: Sequence[str]) -> list[str | OSError]:
        """Return each path with its symlinks resolved."""

    def head(self, paths: Sequence[str]) -> list[bytes | OSError]:
        """Return the first `HEAD_BYTES` of each file."""

    def read_ranges(self, wanted: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        """Read byte ranges, each given as a path, an offset and a length."""


def kind_of(mode: int) -> Literal["file", "folder", "link", "other"]:
    if stat.S_ISREG(mode):
        return "file"
    if stat.S_ISDIR(mode):
        return "folder"
    return "link" if stat.S_ISLNK(mode) else "other"


def too_many_entries() -> OSError:
    return OSError(0, f"it holds more than {MAX_ENTRIES:,} entries, the most that are listed")


def _entry(found: os.stat_result) -> Entry:
    return Entry(found.st_size, found.st_mtime, kind_of(found.st_mode))


def _each(ask: Callable[[P], T], paths: Sequence[P]) -> list[T | OSError]:
    answers: list[T | OSError] = []
    for path in paths:
        try:
            answers.append(ask(path))
        except OSError as error:
            answers.append(error)
    return answers


def _listing(path: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    with os.scandir(system_path(path)) as found:
        for item in found:
            if len(entries) == MAX_ENTRIES:
                raise too_many_entries()
            try:
                status, is_link = listed_stat(item)
                entries[item.name] = Entry(status.st_size, status.st_mtime, "link") if is_link else _entry(status)
            except FileNotFoundError:  # a writer's temporary file, gone since the listing
                continue
    return entries


def _read(path: str, offset: int = 0, length: int = HEAD_BYTES) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


class LocalFileSystem:
    """The `FileSystem` of the local computer."""

    def stat(self, paths: Sequence[str]) -> list[Entry | OSError]:
        return _each(lambda path: _entry(os.stat(system_path(path))), paths)

    def listing(self, paths: Sequence[str]) -> list[dict[str, Entry] | OSError]:
        return _each(_listing, paths)

    def real_path(self, paths: Sequence[str]) -> list[str | OSError]:
        return _each(lambda path: portable_path(os.path.realpath(system_path(path))), paths)

    def head(self, paths: Sequence[str]) -> list[bytes | OSError]:
        return _each(_read, paths)

    def read_ranges(self, wanted: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        return _each(lambda piece: _read(*piece), wanted)
