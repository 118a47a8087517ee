"""Checksums, samples and comparisons of cached files, and their holes: zeros where data has yet to arrive."""

import math
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np

from expmonitor.model.system import change_time, read_at

MAX_HOLES = 16  # the number of holes that are tracked in one file
HOLE_SECONDS = 900.0  # Zeros that last longer are taken for the file's real contents.
_CHUNK = 1 << 20
_ZEROS = re.compile(rb"\0+")
_BINARY = re.compile(rb"[\x01-\x06\x10-\x1a]")


class Hole(NamedTuple):
    """A run of zero bytes in a cached file. NFS shows such zeros where data has not arrived yet."""

    start: int
    end: int
    found: float  # when it was downloaded


def _chunks(path: Path, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while start < end and (chunk := file.read(min(_CHUNK, end - start))):
            yield start, chunk
            start += len(chunk)


def checksum_of(path: Path, end: int) -> int:
    """Return the CRC-32C of a file's first `end` bytes."""
    return scan(path, 0, end, 0, None)[0]


def scan(path: Path, start: int, end: int, checksum: int, shortest_hole: int | None) -> tuple[int, list[Hole]]:
    """Continue a checksum over a range of a file, and return it with the holes in that range.

    In text, every zero byte is a hole. In binary data, only a run of `shortest_hole` zeros is. With None, nothing is.
    """
    holes: list[Hole] = []
    for offset, chunk in _chunks(path, start, end):
        checksum = google_crc32c.extend(checksum, chunk)
        for first, last in _zero_runs(chunk, shortest_hole) if shortest_hole else ():
            if holes and holes[-1].end == offset + first:
                holes[-1] = holes[-1]._replace(end=offset + last)
            else:
                holes.append(Hole(offset + first, offset + last, time.time()))
        holes = longest(holes)
    return checksum, holes


def _zero_runs(data: bytes, shortest: int) -> Iterator[tuple[int, int]]:
    if b"\0" not in data:
        return
    needle, position = bytes(shortest if _BINARY.search(data) else 1), 0
    for _ in range(64 * MAX_HOLES):  # More runs than this are part of the format.
        if (position := data.find(needle, position)) < 0 or not (run := _ZEROS.match(data, position)):
            return
        yield run.span()
        position = run.end()


def longest(holes: list[Hole]) -> list[Hole]:
    """Return the holes that are worth tracking, in the order of the file."""
    return sorted(sorted(holes, key=lambda hole: hole.start - hole.end)[:MAX_HOLES])


def spread_samples(start: int, end: int, length: int, most: int) -> list[tuple[int, int]]:
    """Return at most `most` evenly spaced (offset, length) ranges from `start` to `end`, which cover a small file."""
    count, span = min(most, math.ceil((end - start) / length)), max(0, end - start - length)
    return [(start + span * index // max(1, count - 1), length) for index in range(count)]


def read_samples(path: Path, ranges: Iterable[tuple[int, int]]) -> list[tuple[int, bytes]]:
    """Return the offset and bytes of each (offset, length) range of a local file, in the order of the file."""
    with path.open("rb") as file:
        return [(offset, read_at(file.fileno(), length, offset)) for offset, length in sorted(set(ranges))]


def first_difference(ours: bytes, theirs: bytes) -> int | None:
    """Return the first offset at which `theirs` differs from `ours` or ends early, or None if there is none."""
    if theirs.startswith(ours):
        return None
    length = min(len(ours), len(theirs))
    differences = np.frombuffer(ours, np.uint8, length) != np.frombuffer(theirs, np.uint8, length)
    return int(differences.argmax()) if differences.any() else length


def contains(new: Path, old: Path, shift: int = 0, start: int = 0, filling_zeros: bool = False) -> bool:
    """Return whether `new` has the bytes that `old` has from `start` on, each `shift` bytes later.

    With `filling_zeros`, anything may stand where `old` has a zero.
    """
    size = old.stat().st_size
    if start + shift < 0 or new.stat().st_size < size + shift:
        return False
    with new.open("rb") as file:
        file.seek(start + shift)
        for _, chunk in _chunks(old, start, size):
            other = file.read(len(chunk))
            if other != chunk:
                ours, theirs = np.frombuffer(chunk, np.uint8), np.frombuffer(other, np.uint8)
                if not filling_zeros or ours[ours != theirs].any():
                    return False
    return True


def last_change(path: str | Path, found: os.stat_result) -> int:
    """Return the later of a file's modification time and the time at which the system last saw it change."""
    return max(found.st_mtime_ns, change_time(path, found))
