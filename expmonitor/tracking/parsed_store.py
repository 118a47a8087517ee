"""What was parsed, on disk for the next start. Any of it may be deleted at any time, at the cost of parsing again.

    parsed/NAME   one source: a header, the arrays' types and shapes, the packed text, and the arrays

The header holds a digest of all that the parse rested on, and a checksum of the rest. Unless both agree, the file
is as good as absent.
"""

from __future__ import annotations

import hashlib
import json
import logging
import math
import os
import shutil
import struct
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from expmonitor.location import RunId
from expmonitor.model.data import Array
from expmonitor.sources.cache import Cache, digest
from expmonitor.tracking.packing import CannotPack, pack, unpack

logger = logging.getLogger(__name__)

BUDGET = 4 << 30  # bytes in all
KEPT_SECONDS = 30 * 86400  # since a file was last used
_SPARE = 2 << 30  # bytes of the disk that are left for the copies of runs, which matter more
_BLOCK = 4096  # the least that a file takes
_HEADER = struct.Struct("<16sIQQ")  # the key, the checksum, and the lengths of the shapes and the text
_PART = "part-"
KINDS = ("read",)


@cache
def _program() -> bytes:
    """Changes with any source file of ours, and with any package that is installed or removed."""
    package = os.path.dirname(os.path.dirname(__file__))
    paths = [f"{folder}/{name}" for folder, _, names in os.walk(package) for name in names if name.endswith(".py")]
    paths += [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    return hashlib.blake2b(ascii((sys.version, [(path, stamp_of(path)) for path in sorted(paths)])).encode()).digest()


def stamp_of(path: str | Path) -> tuple[int, int, int, int] | None:
    """Size, mtime, inode and ctime. The last shows even a change whose writer has put the mtime back."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ino, found.st_ctime_ns


def _checksum(pieces: Iterable[bytes | Array]) -> int:
    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return checksum


def _padding(length: int) -> int:
    """Each array starts at a multiple of 16 bytes, since numpy is slow with one that is not aligned."""
    return -length % 16


class ParsedStore:
    """Any thread may load and forget, but only one may save. No failure gets past it: each costs only time."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self.folder = cache, cache.root / "parsed"
        self._opened = time.time()
        self._used: int | None = None  # bytes, once they have been counted
        # Time stamps without a zone are read in this computer's.
        self._setting = _program() + ascii((os.environ.get("TZ"), time.tzname, time.timezone)).encode()

    def key(self, facts: object) -> bytes:
        """For what rests on these facts, and on this very program."""
        return hashlib.blake2b(self._setting + ascii(facts).encode(), digest_size=16).digest()

    def _path(self, source: RunId, kind: str) -> str:
        return f"{self.folder}/{digest(str(source.place))}-{source.attempt or 0}-{kind}"

    def load(self, source: RunId, kind: str, key: bytes) -> Any:
        """None unless it is there whole, under this key."""
        path = self._path(source, kind)
        try:
            with open(path, "rb") as file:
                own_key, checksum, shapes_length, text_length = _HEADER.unpack(file.read(_HEADER.size))
                status = os.fstat(file.fileno())
                rest = status.st_size - _HEADER.size - shapes_length - text_length
                if own_key != key or rest < 0:
                    return None
                shapes, text, data = file.read(shapes_length), file.read(text_length), np.empty(rest, np.uint8)
                is_whole = file.readinto(data.data) == rest
            data.setflags(write=False)
            if not is_whole or _checksum([key, shapes, text, data]) != checksum:
                raise ValueError("its checksum is wrong")
            if status.st_mtime < self._opened - 3600:  # it need be no more exact than this to tell what is in use
                with suppress(OSError):
                    os.utime(path)
            return unpack(text, _arrays(json.loads(shapes), data), source.place)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, RecursionError, MemoryError, struct.error) as error:
            logger.info("%s: %s is of no use, so the run is parsed again (%s)", source, path, error)
            return None

    def save(self, source: RunId, kind: str, key: bytes, value: object) -> None:
        try:
            text, arrays = pack(value, source.place)
            shapes = json.dumps([(array.dtype.str, array.shape) for array in arrays])
            self._cache.create()
            self.folder.mkdir(0o700, exist_ok=True)
            if self._make_room(self._path(source, kind), len(text) + sum(array.nbytes for array in arrays)):
                self._write(self._path(source, kind), key, shapes.encode(), text.encode(), arrays)
        except (OSError, CannotPack, ValueError, RecursionError, MemoryError) as error:
            logger.info("%s: it will be parsed again at the next start (%r)", source, error)

    def _write(self, path: str, key: bytes, shapes: bytes, text: bytes, arrays: list[Array]) -> None:
        """With no fsync: the checksum tells what a crash has left."""
        descriptor, part = tempfile.mkstemp(dir=self.folder, prefix=_PART)
        try:
            with open(descriptor, "wb") as file:
                file.write(bytes(_HEADER.size) + shapes + text)
                checksum = _checksum([key, shapes, text])
                for array in arrays:
                    data = array.tobytes() + bytes(_padding(array.nbytes))
                    checksum = google_crc32c.extend(checksum, data)
                    file.write(data)
                file.seek(0)
                file.write(_HEADER.pack(key, checksum, len(shapes), len(text)))
            os.replace(part, path)
        finally:
            Path(part).unlink(missing_ok=True)

    def forget(self, source: RunId) -> None:
        for kind in KINDS:
            _remove(Path(self._path(source, kind)))

    def tidy(self) -> None:
        """Removes what has long been unused, and what killed programs left half written."""
        for path, _, used in self._files():
            if time.time() - used > (3600 if path.name.startswith(_PART) else KEPT_SECONDS):
                _remove(path)

    def _files(self) -> list[tuple[Path, int, float]]:
        """Each with its size and when it was last used, the oldest first."""
        stamps = ((path, stamp_of(path)) for path in self.folder.glob("*"))
        files = [(path, max(stamp[0], _BLOCK), stamp[1] / 1e9) for path, stamp in stamps if stamp]
        return sorted(files, key=lambda file: file[2])

    def _make_room(self, path: str, size: int) -> bool:
        """What is in use stays, or else runs that do not all fit would displace each other at every start."""
        _remove(Path(path))
        size = max(size, _BLOCK)
        if size > BUDGET or shutil.disk_usage(self.folder).free < size + _SPARE:
            return False
        if self._used is None or self._used + size > BUDGET:
            files = self._files()
            self._used = sum(length for _, length, _ in files)
            for old, length, used in files:
                if self._used + size > BUDGET and used < self._opened - 3600:
                    _remove(old)
                    self._used -= length
        if self._used + size > BUDGET:
            return False
        self._used += size
        return True


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        logger.info("%s: cannot be removed (%s)", path, error.strerror)


def _arrays(shapes: list[tuple[str, list[int]]], data: Array) -> list[Array]:
    arrays, start = [], 0
    for dtype, shape in shapes:
        arrays.append(array := np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape))
        start += array.nbytes + _padding(array.nbytes)
    return arrays
