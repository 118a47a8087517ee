"""A run's console. It lies scattered through the run's file, so it is gathered in a temporary one to page through."""

from __future__ import annotations

import os
import tempfile
import weakref
from dataclasses import dataclass, field
from pathlib import Path

from expmonitor.model.states import Log

NAME = "console"


@dataclass(frozen=True)
class _ConsoleLog(Log):
    owner: Console | None = field(default=None, compare=False)  # the file lasts for as long as a run shows it


class Console:
    """Its file is made at the first line, and goes when it does."""

    def __init__(self) -> None:
        self.new: list[bytes] = []
        self._path: Path | None = None
        self._size = 0

    def flush(self) -> None:
        text, self.new = b"".join(self.new), []
        if not text:
            return
        if self._path is None:
            handle, name = tempfile.mkstemp(prefix="expmonitor-console-")
            os.close(handle)
            self._path = Path(name)
            weakref.finalize(self, self._path.unlink, missing_ok=True)
        with open(self._path, "ab", opener=_existing) as file:
            file.write(text)
            self._size = file.tell()

    def logs(self) -> tuple[Log, ...]:
        return (_ConsoleLog(NAME, self._path, self._size, owner=self),) if self._path else ()


def _existing(path: str, flags: int) -> int:
    """If it has been cleaned away, it must not be made anew in a shared folder, where others could read it."""
    return os.open(path, flags & ~os.O_CREAT)
