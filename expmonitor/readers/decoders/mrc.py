"""MRC maps as found in the wild. They are read, never memory-mapped: a job may truncate one at any moment."""

from __future__ import annotations

import bz2
import gzip
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.errors import PARSE_ERRORS, Damaged, FileError, Torn, problem_with
from expmonitor.files import FetchPolicy, FetchPriority
from expmonitor.model.data import Density, Volume
from expmonitor.readers.decoders.values import too_large

MAP_NAME = re.compile(r"(.+)\.(mrcs?|map|ccp4)(\.gz|\.bz2)?", re.IGNORECASE)
MAP_SUFFIX = ".mrc"
MAX_MAP = 4 << 30  # in memory, as float32: 1024 voxels a side
_MODES = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2"}
_PIECE = 16 << 20


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any, np.dtype[Any]]]:
    """The file at its first voxel, its header and its voxel type."""
    from mrcfile.dtypes import HEADER_DTYPE

    with path.open("rb") as plain:
        before = os.fstat(plain.fileno())
        magic = plain.peek(3)[:3]
        opener: Any = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open}.get(magic)
        file = opener(plain) if opener else plain
        if len(raw := file.read(HEADER_DTYPE.itemsize)) < HEADER_DTYPE.itemsize:
            raise Torn("it ends inside its header")
        # The machine stamp is often wrong, so take the byte order in which the header makes sense.
        for order in "<>":
            header = np.frombuffer(raw, HEADER_DTYPE.newbyteorder(order))[0]
            edges = [int(header[key]) for key in ("nx", "ny", "nz")]
            if min(edges) > 0 and max(edges) < 1 << 24 and 0 <= header["mode"] < 128 and header["nsymbt"] >= 0:
                break
        else:
            raise Damaged("it is not an MRC map: its header gives no sensible size. Check the file")
        if (mode := int(header["mode"])) not in _MODES:
            raise Damaged(f"it has MRC mode {mode}; modes 0, 1, 2, 6 and 12 are read. Convert it to mode 2")
        if (size := 4 * math.prod(edges) + int(header["nsymbt"])) > MAX_MAP:
            raise too_large(size, MAX_MAP, "its map")
        dtype = np.dtype(order + _MODES[mode])
        start = HEADER_DTYPE.itemsize + int(header["nsymbt"])
        expected, found = start + math.prod(edges) * dtype.itemsize, before.st_size
        if not opener and found < expected:
            raise Torn(f"it has {found:,} of {expected:,} bytes")
        file.seek(start)
        yield file, header, dtype
        if os.fstat(plain.fileno()).st_mtime_ns != before.st_mtime_ns:
            raise Torn("it changed while it was being read")


def check_map(path: Path) -> None:
    with _opened(path) as (file, header, dtype):
        # For a compressed file, seeking to the last byte is the only way to know that it is there.
        file.seek(math.prod(int(header[key]) for key in ("nx", "ny", "nz")) * dtype.itemsize - 1, 1)
        if not file.read(1):
            raise Torn("it ends early")


def read_map(path: Path) -> Density:
    with _opened(path) as (file, header, dtype):
        data = np.empty([int(header[key]) for key in ("nz", "ny", "nx")], np.float32)
        flat = data.reshape(-1)
        for start in range(0, flat.size, _PIECE):
            target = flat[start : start + _PIECE]
            piece = target if dtype == flat.dtype else np.empty(target.size, dtype)
            if file.readinto(piece.view(np.uint8)) != piece.nbytes:
                raise Torn("it ends early")
            if piece is not target:
                target[:] = piece
    data.flags.writeable = False
    axes = [int(header[key]) for key in ("maps", "mapr", "mapc")]
    order = np.argsort(axes) if sorted(axes) == [1, 2, 3] else (2, 1, 0)
    data = data.transpose(order)
    samples = [int(header[key]) or edge for key, edge in zip(("mx", "my", "mz"), data.shape, strict=True)]
    sizes = [float(cell) / count for cell, count in zip(header["cella"].tolist(), samples, strict=True)]
    known = [size for size in sizes if 0 < size < math.inf]
    if not known:
        return Density(data, None)
    x, y, z = (size if size in known else known[0] for size in sizes)
    origin = np.nan_to_num(header["origin"].tolist())
    if not origin.any():
        origin = np.array([header[key] for key in ("nzstart", "nystart", "nxstart")])[list(order)] * (x, y, z)
    return Density(data, (x, y, z), tuple(origin.tolist()))


def map_policy(current: bool, once: bool = False) -> FetchPolicy:
    priority = FetchPriority.MAP if current else FetchPriority.ON_DEMAND
    return FetchPolicy(priority, is_map=True, once=once, check=check_map, limit=MAX_MAP + (1 << 20))


def load_volume(path: Path, voxel_size: float | None) -> Density:
    try:
        density = read_map(path)
    except PARSE_ERRORS as error:
        raise FileError(problem_with(path.name, error)) from None
    if density.voxel_size is None and voxel_size:
        return Density(density.data, (voxel_size,) * 3)
    return density


def mrc_volume(
    path: Path,
    file: str,
    version: tuple[object, ...] | None,
    name: str,
    step: float | None,
    voxel_size: float | None,
    **more: Any,
) -> Volume:
    return Volume(name, file, version, partial(load_volume, path, voxel_size), step, voxel_size, **more)
