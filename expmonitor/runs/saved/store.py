"""The files that hold saved parses. Any of them may be deleted at any time, at the cost of parsing again.

    parsed/NAME   a header; the source file's path and the arrays' shapes, as JSON; the packed text; and the arrays

The header holds a digest of the parse's inputs and a checksum of the rest. A file is ignored unless both match.
"""

import hashlib
import json
import logging
import math
import os
import shutil
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple
from uuid import uuid4

import google_crc32c
import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.files import replacing
from expmonitor.model.location import RunId
from expmonitor.model.system import change_time
from expmonitor.runs.saved.packing import CannotPack, pack, unpack
from expmonitor.sync.cache.store import Cache

logger = logging.getLogger(__name__)

BUDGET = 4 << 30  # bytes in all
KEPT_SECONDS = 30 * 86400  # since a file was last used
_RESERVED_BYTES = 2 << 30  # disk space that is left free for cached runs, which matter more
_BLOCK = 4096  # the least disk space that a file takes
_HEADER = struct.Struct("<16sIQQ")  # the key, the checksum, and the lengths of the two texts
_PART = "part-"
_CHUNK_VALUES = 1 << 17
_HOUR = 3600
_RECOUNT_SECONDS = 60  # The total size is recounted, because other windows also save here.
_LARGE = 1 << 20  # A file of this size justifies a recount when the budget seems full.
_UNUSABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, MemoryError, struct.error)


class Stamp(NamedTuple):
    """The attributes that distinguish versions of a file. Times are in nanoseconds."""

    size: int
    modified: int
    inode: int
    changed: int  # This changes even if a writer restores `modified`.


@cache
def _program() -> bytes:
    """Return a digest that changes when expmonitor's source changes, or a package is installed or removed."""
    package = Path(__file__).parents[2]
    paths = [f"{folder}/{name}" for folder, _, names in os.walk(package) for name in names if name.endswith(".py")]
    paths += [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    return hashlib.blake2b(ascii((sys.version, [(path, stamp_of(path)) for path in sorted(paths)])).encode()).digest()


def stamp_of(path: str | Path) -> Stamp | None:
    """Return a file's stamp, or None if it does not exist."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(found.st_size, found.st_mtime_ns, found.st_ino, change_time(path, found))


def _checksum(pieces: Iterable[bytes | Array]) -> int:
    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return checksum


def _padded(length: int) -> int:
    """Round a length up to a multiple of 16 bytes, since numpy is slow with unaligned arrays."""
    return length + -length % 16


class Slot(NamedTuple):
    """Identifies one saved parse of a source."""

    source: RunId
    kind: Literal["read", "printed"]


class ParsedStore:
    """The folder of saved parses. Any thread may load, but only one may save. Failures are only logged."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self.folder = cache, cache.root / "parsed"
        self._in_use_since = time.time() - _HOUR
        self._bytes, self._counted_at = 0, -math.inf
        # Time stamps without a zone are read in this computer's.
        self._setting = _program() + ascii((os.environ.get("TZ"), time.tzname, time.timezone)).encode()

    def key(self, facts: object) -> bytes:
        """Return a digest of these inputs, the installed program and the time zone."""
        return hashlib.blake2b(self._setting + ascii(facts).encode(), digest_size=16).digest()

    def _path(self, slot: Slot) -> str:
        name = hashlib.blake2b(ascii(str(slot.source)).encode(), digest_size=12).hexdigest()
        return f"{self.folder}/{name}-{slot.kind}"

    def load(self, slot: Slot, key: bytes) -> Any:
        """Return the saved value, or None unless it is intact and has this key."""
        path = self._path(slot)
        try:
            with open(path, "rb") as file:
                own_key, checksum, metadata_length, text_length = _HEADER.unpack(file.read(_HEADER.size))
                status = os.fstat(file.fileno())
                rest = status.st_size - _HEADER.size - metadata_length - text_length
                if own_key != key:
                    return None
                if rest < 0:
                    raise ValueError("it is cut short")
                metadata, text, data = file.read(metadata_length), file.read(text_length), np.empty(rest, np.uint8)
                is_whole = file.readinto(data.data) == rest
            data.setflags(write=False)
            if not is_whole or _checksum([key, metadata, text, data]) != checksum:
                raise ValueError("its checksum is wrong")
            if status.st_mtime < self._in_use_since:
                with suppress(OSError):  # A read-only cache can still be read.
                    os.utime(path)
            return unpack(text.decode(), _arrays(json.loads(metadata.decode())["arrays"], data), slot.source.place)
        except FileNotFoundError:
            return None
        except _UNUSABLE as error:
            logger.info("%s: %s is unusable, so the run is parsed again (%r)", slot.source, path, error)
            _remove(path)
            return None

    def has(self, slot: Slot, key: bytes) -> bool:
        """Return whether the slot's header has this key, without checking the contents."""
        try:
            with open(self._path(slot), "rb") as file:
                return _HEADER.unpack(file.read(_HEADER.size))[0] == key
        except _UNUSABLE:
            return False

    def save(self, slot: Slot, key: bytes, value: object, origin: str) -> None:
        """Save a value if there is room. It is deleted once `origin`, a file that it was parsed from, is gone."""
        try:
            text, arrays = pack(value, slot.source.place)
            metadata = json.dumps({"origin": origin, "arrays": [(array.dtype.str, array.shape) for array in arrays]})
            if not self.folder.is_dir():
                self._cache.create()
                self.folder.mkdir(0o700, exist_ok=True)
            self.forget(slot)
            size = _HEADER.size + len(metadata) + len(text) + sum(_padded(array.nbytes) for array in arrays)
            if self._make_room(size):
                self._write(self._path(slot), key, metadata.encode(), text.encode(), arrays)
        except (CannotPack, *_UNUSABLE) as error:
            logger.info("%s: it will be parsed again at the next start (%r)", slot.source, error)

    def _write(self, path: str, key: bytes, metadata: bytes, text: bytes, arrays: list[Array]) -> None:
        """Write a saved parse. It needs no fsync, since the checksum shows whether a crash has damaged it."""
        part = self.folder / f"{_PART}{uuid4().hex}"
        with replacing(Path(path), part, fsync=False), open(part, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(bytes(_HEADER.size) + metadata + text)
            checksum = _checksum([key, metadata, text])
            for array in arrays:
                for data in _chunks(array):
                    checksum = google_crc32c.extend(checksum, data)
                    file.write(data)
            file.seek(0)
            file.write(_HEADER.pack(key, checksum, len(metadata), len(text)))

    def forget(self, slot: Slot) -> None:
        _remove(self._path(slot))

    def tidy(self) -> None:
        """Delete the parses whose run is gone or that are long unused, and the partial files of killed processes."""
        for path, _, used in self._files():
            if path.name.startswith(_PART):
                is_obsolete = time.time() - used > _HOUR
            else:
                is_obsolete = time.time() - used > KEPT_SECONDS or not _has_origin(path)
            if is_obsolete:
                _remove(path)

    def _files(self) -> list[tuple[Path, int, float]]:
        """Return each file with its size and the time of its last use, oldest first."""
        stamps = ((path, stamp_of(path)) for path in self.folder.glob("*"))
        files = [(path, max(stamp.size, _BLOCK), stamp.modified / 1e9) for path, stamp in stamps if stamp]
        return sorted(files, key=lambda file: file[2])

    def _make_room(self, size: int) -> bool:
        """Free space, and return whether `size` bytes fit. Files in use stay, or runs would evict each other."""
        size = max(size, _BLOCK)
        if size > BUDGET or shutil.disk_usage(self.folder).free < size + _RESERVED_BYTES:
            return False
        is_full = self._bytes + size > BUDGET
        if time.monotonic() - self._counted_at > (0 if is_full and size > _LARGE else _RECOUNT_SECONDS):
            files, self._counted_at = self._files(), time.monotonic()
            self._bytes = sum(length for _, length, _ in files)
            for path, length, used in files:
                if self._bytes + size > 0.9 * BUDGET and used < self._in_use_since:
                    _remove(path)
                    self._bytes -= length
        if self._bytes + size > BUDGET:
            return False
        self._bytes += size
        return True


def _remove(path: str | Path) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        logger.info("%s: cannot be removed (%s)", path, error.strerror)


def _has_origin(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            _, _, metadata_length, _ = _HEADER.unpack(file.read(_HEADER.size))
            return os.path.exists(json.loads(file.read(min(metadata_length, path.stat().st_size)))["origin"])
    except _UNUSABLE:
        return False


def _chunks(array: Array) -> Iterator[bytes]:
    """Yield an array's padded bytes in chunks, so that no single copy stalls the window."""
    values = array.reshape(-1)
    for start in range(0, len(values), _CHUNK_VALUES):
        yield values[start : start + _CHUNK_VALUES].tobytes()
    yield bytes(_padded(array.nbytes) - array.nbytes)


def _arrays(shapes: list[tuple[str, list[int]]], data: Array) -> list[Array]:
    arrays, start = [], 0
    for dtype, shape in shapes:
        arrays.append(array := np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape))
        start += _padded(array.nbytes)
    return arrays
