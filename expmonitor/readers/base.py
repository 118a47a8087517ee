"""What every reader answers, and the care they share: a damaged file costs only its own contents."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from expmonitor.files import (
    BEING_WRITTEN,
    Damaged,
    Entry,
    FetchPolicy,
    FetchPriority,
    Folder,
    HistoryFingerprint,
    RunFiles,
    Torn,
    size_text,
    version_of,
)
from expmonitor.model import Run

T = TypeVar("T")

LOG = FetchPolicy(FetchPriority.LOG, appended=True, log=True, limit=1 << 40)
MAX_DOCUMENT = 256 << 20  # a file that is parsed whole, after decompression
MAX_DEPTH = 32
MAX_PARAMS = 100_000


class Reader:
    """Follows one claim for as long as it is watched, so it may remember what it has parsed."""

    format: ClassVar[str]
    owns_folder: ClassVar[bool] = True  # files that it leaves in a claimed folder are not runs either

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        """Whether a claim needs this file's first bytes."""
        return False

    @classmethod
    def skips(cls, folder: Folder, subfolder: str) -> bool:
        """Whether this subfolder is known to hold bulk data and no runs."""
        return False

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        """The files, by relative path, that make this folder one run of this format."""
        return None

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        """The same for a file that is a run by itself. `named`: the user asked for this very file."""
        return None

    def __init__(self, location: str, name: str, file: str | None) -> None:
        self.location, self.name, self.file = location, name, file
        self.problems: list[str] = []
        self.impatient = False  # set during a read, to be read again even if nothing changes
        self._parsed: dict[tuple[str, object], _Parse] = {}
        self._checked: dict[tuple[str, object], tuple[object, Any]] = {}

    def needs(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        """How each file travels."""
        raise NotImplementedError

    def read(self, files: RunFiles) -> list[Run]:
        """The run as it is now; an archive or a database gives several."""
        raise NotImplementedError

    def run(self, **fields: Any) -> Run:
        own: dict[str, Any] = {"location": self.location, "name": self.name, "format": self.format}
        return Run(**own | fields)

    def part(self, key: str, **fields: Any) -> Run:
        """One of several runs in the same file or database."""
        return self.run(**{"location": f"{self.location}#{key}", "name": key} | fields)

    def good_versions(self, files: RunFiles) -> dict[str, object]:
        """What the last read rests on: each file's version, or for a damaged one the last that could be read."""
        read = {name: parse.good for (name, _), parse in self._parsed.items()}
        return {name: version for name in files.entries if (version := read.get(name, files.version(name)))} | {
            name: version for name, version in read.items() if version
        }

    def checking(
        self,
        name: str,
        parse: Callable[[Path], T],
        mark: Callable[[T], HistoryFingerprint | None] = lambda result: None,
    ) -> Callable[[Path], HistoryFingerprint | None]:
        """A download's check by parsing it. `parsed` then need not parse it again."""

        def check(path: Path) -> HistoryFingerprint | None:
            self._checked[name, parse] = version_of(path), (result := parse(path))
            return mark(result)

        return check

    def parsed(self, files: RunFiles, name: str, parse: Callable[[Path], T], quiet: bool = False) -> T | None:
        """`parse` of a file, once for each version. A damaged or missing one gives the last good result.

        `quiet` is for files that are expected to be caught half written.
        """
        version = files.version(name)
        last = self._parsed.setdefault((name, parse), _Parse())
        if version is not None and version != last.tried:
            last.tried, last.error = version, None
            try:
                checked, fresh = self._checked.pop((name, parse), (None, None))
                fresh = fresh if checked == version else parse(files.path(name))
                # A file that another was renamed over stayed whole; one rewritten in place may not have.
                if (now := files.version(name)) and now != version and now[2] == version[2]:
                    raise Torn("it changed while it was being read")
                last.good, last.result = version, fresh
            except FAULTS as error:
                last.error = error.with_traceback(None)
        if last.error and not (quiet and isinstance(last.error, Torn)):
            self.problems.append(describe(name, last.error))
        return last.result


@dataclass
class _Parse:
    tried: object = None
    good: object = None
    result: Any = None
    error: Exception | None = None


# What the standard parsers raise on bad input, beside our own.
FAULTS = (Damaged, OSError, ValueError, EOFError, RecursionError, zlib.error)


def describe(name: str, error: Exception) -> str:
    if isinstance(error, Torn):
        return f"{name}: {error}, so it is probably {BEING_WRITTEN}. It is read again when it changes."
    if isinstance(error, Damaged):
        return f"{name}: {error}."
    if isinstance(error, UnicodeDecodeError):
        return f"{name}: its encoding is not UTF-8. Save it as UTF-8."
    if isinstance(error, RecursionError):
        return f"{name}: it is nested too deeply (the limit is {MAX_DEPTH} levels). Flatten it."
    if isinstance(error, PermissionError):
        return f"{name}: no permission to read it. Ask its owner for read access."
    reason = error.strerror if isinstance(error, OSError) and error.strerror else error
    return f"{name}: it cannot be read ({reason}). Check or restore the file."


def too_large(size: float, limit: int, what: str = "it") -> Damaged:
    return Damaged(f"{what} is {size_text(size)} or more, over the limit of {limit >> 20:,} MiB. Use a smaller file")


def whole_file(path: Path, limit: int = MAX_DOCUMENT) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise too_large(size, limit)
    return path.read_bytes()


def flatten(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Parameters as plain values, with nested keys joined by '/'."""
    budget = MAX_PARAMS  # shared references can make a small file expand without bound

    def plain(value: Any, depth: int) -> Any:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise Damaged(f"it expands to more than {MAX_PARAMS:,} parameters, the limit. Trim it")
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist() if value.size <= 16 else f"array {'×'.join(map(str, value.shape))}"
        if isinstance(value, Mapping):
            return {str(key): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [plain(item, depth + 1) for item in value]
        return value if value is None or isinstance(value, bool | int | float | str) else str(value)

    def pairs(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in tree.items():
            if isinstance(value, dict) and value:
                yield from pairs(value, f"{prefix}{key}/")
            else:
                yield prefix + key, value

    return dict(pairs(plain(values, 0), ""))


def number(value: Any) -> float | None:
    """`value` if it is a finite number."""
    if isinstance(value, np.generic):
        value = value.item()
    return float(value) if type(value) in (int, float) and -1e308 < value < 1e308 else None


def literal(text: str) -> Any:
    """The number that `text` spells, or else the text."""
    for kind in (int, float):
        try:
            return text if "_" in text else kind(text)
        except ValueError:
            continue
    return text
