"""Decode the framing of a .wandb file: a LevelDB log, whose records are split into checksummed fragments."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from expmonitor.model.errors import Damaged

BLOCK = 32 * 1024
MAX_RECORD = 64 << 20
_MAGIC = b":W&B\xe1\xbe"  # and then a version byte
_HEADER = struct.Struct("<IHB")  # checksum, length, kind
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_SEEDS = {kind: zlib.crc32(bytes([kind])) for kind in (_WHOLE, _FIRST, _MIDDLE, _LAST)}
_ZEROS = bytes(64)


class Framing:
    """An incremental decoder that takes a file's bytes in chunks of any size and yields its records."""

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset  # the number of bytes consumed
        self.problems: list[str] = []
        self.holes: list[int] = []
        self._resume = 0  # after damage, the start of the next block
        self._in_zeros = False
        self._start: int | None = None  # of the record whose fragments are being gathered
        self._gathered = bytearray()

    def report(self, problem: str) -> None:
        if len(self.problems) < 5 and problem not in self.problems:
            self.problems.append(problem)

    def records(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and contents of each complete record. `data` must start at `self.offset`."""
        base, end = self.offset, self.offset + len(data)
        if not base and len(data) > len(_MAGIC):
            self._begin(data)
        while self.offset:
            if self._start is None and self.offset >= self._resume:
                yield from self._whole_records(data, base)
            at = max(self.offset, self._resume)
            if (room := BLOCK - at % BLOCK) < _HEADER.size:  # padding
                at, room = at + room, BLOCK
            self.offset = min(at, end)
            if at + _HEADER.size > end:
                return
            checksum, length, kind = _HEADER.unpack_from(data, at - base)
            fragment = data[at - base + _HEADER.size : at - base + _HEADER.size + length]
            may_be_one = kind in _SEEDS and _HEADER.size + length <= room
            if may_be_one and len(fragment) < length and not _ends_with_a_fragment(fragment):
                return
            if not may_be_one or zlib.crc32(fragment, _SEEDS[kind]) != checksum:
                self._skip_block(at, data[at - base : at - base + room])
                continue
            self.offset, self._in_zeros = at + _HEADER.size + length, False
            yield from self._gather(at, kind, fragment)

    def _whole_records(self, data: bytes, base: int) -> list[tuple[int, bytes]]:
        """Consume the valid, unfragmented records that follow in the current block. This is the fast path."""
        at, found = self.offset - base, []
        limit = min(len(data), at + BLOCK - self.offset % BLOCK)
        unpack, size, seed = _HEADER.unpack_from, _HEADER.size, _SEEDS[_WHOLE]
        while (start := at + size) <= limit:
            checksum, length, kind = unpack(data, at)
            record = data[start : (end := start + length)]
            if kind != _WHOLE or end > limit or zlib.crc32(record, seed) != checksum:
                break
            found.append((base + at, record))
            at = end
        if found:
            self.offset, self._in_zeros = base + at, False
        return found

    def _begin(self, data: bytes) -> None:
        if not data.startswith(_MAGIC):
            self.report("it does not start as a W&B file does. Check or restore the file")
        elif version := data[len(_MAGIC)]:
            raise Damaged(f"it is in version {version} of W&B's format, and only 0 is known. Update expmonitor")
        self.offset = len(_MAGIC) + 1

    def _gather(self, at: int, kind: int, fragment: bytes) -> Iterator[tuple[int, bytes]]:
        if kind in (_WHOLE, _FIRST):
            if self._start is not None:
                self.report(f"the record at byte {self._start:,} has no end. It is skipped, and the rest is read")
            self._start, self._gathered = at, bytearray()
        if (start := self._start) is None:  # the rest of a record that has been reported
            return
        self._gathered += fragment
        if len(self._gathered) > MAX_RECORD:
            self.report(f"the record at byte {start:,} is over the limit of {MAX_RECORD >> 20} MiB, and is skipped")
            self._start, self._gathered = None, bytearray()
        elif kind in (_WHOLE, _LAST):
            record, self._start, self._gathered = bytes(self._gathered), None, bytearray()
            yield start, record

    def _skip_block(self, at: int, rest: bytes) -> None:
        """Skip to the next block after damage, because only there is a fragment certain to begin."""
        self._resume, self._start = at - at % BLOCK + BLOCK, None
        zeros = rest.find(_ZEROS) if any(rest[: _HEADER.size]) else 0
        if not (self._in_zeros and zeros == 0):
            if zeros >= 0:
                self.holes.append(at + zeros)
            self.report(
                f"the record at byte {at:,} is damaged. The rest of its 32 KiB block is skipped; other blocks are read"
            )
        self._in_zeros = zeros >= 0


def _ends_with_a_fragment(data: bytes) -> bool:
    """Return whether the data ends with a valid fragment, which shows an earlier length to be damaged."""
    starts = np.arange(_HEADER.size, len(data))
    octets = np.frombuffer(data, np.uint8).astype(int)
    lengths = octets[starts - 3] + 256 * octets[starts - 2]
    for start in starts[starts + lengths == len(data)].tolist():
        checksum, _, kind = _HEADER.unpack_from(data, start - _HEADER.size)
        if kind in _SEEDS and zlib.crc32(data[start:], _SEEDS[kind]) == checksum:
            return True
    return False


def record_at(path: Path, offset: int) -> bytes:
    """Read the record that starts at `offset`."""
    framing = Framing(offset)
    with path.open("rb") as file:
        while not framing.problems:
            before = file.seek(framing.offset)
            for start, record in framing.records(file.read(2 * BLOCK)):
                if start == offset:
                    return record
            if framing.offset == before or framing.offset > offset + 2 * MAX_RECORD:
                break
    raise Damaged(f"the record at byte {offset:,} is no longer there. Open the run again")
