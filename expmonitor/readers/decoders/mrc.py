"""Decode MRC maps. They are read and never memory-mapped, since a job may truncate one at any moment."""

import bz2
import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Density
from expmonitor.model.errors import Damaged, IncompleteFile, as_file_error
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority
from expmonitor.model.previews import RIGHT_ANGLES, MapLayout, Preview, Sampled, cell_axes
from expmonitor.readers.decoders.values.plain import too_large

MAP_NAME = re.compile(r"(.+)(?<!\.js)(?<!\.css)\.(mrcs?|map|ccp4|rec)(\.gz|\.bz2)?", re.IGNORECASE)
MAP_SUFFIX = ".mrc"
_MOST_POLLED_BYTES = 256 << 20
MAX_MAP = 4 << 30  # in memory, as float32: 1024 voxels a side
_HEADER_BYTES = 1024
_MODES = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2"}
_GZIP, _BZIP2 = b"\x1f\x8b\x08", b"BZh"
_IMOD_STAMP = 1146047817  # at byte 152; the lowest bit of the next word says that bytes are signed
_PIECE = 16 << 20


def _header(raw: bytes) -> tuple[Any, str]:
    """Return the header and the byte order in which it makes sense, since the machine stamp is often wrong."""
    from mrcfile.dtypes import HEADER_DTYPE

    if len(raw) < _HEADER_BYTES:
        raise IncompleteFile("it ends inside its header")
    for order in "<>":
        header = np.frombuffer(raw, HEADER_DTYPE.newbyteorder(order), 1)[0]
        edges = [int(header[key]) for key in ("nx", "ny", "nz")]
        if min(edges) > 0 and max(edges) < 1 << 24 and 0 <= header["mode"] < 128 and header["nsymbt"] >= 0:
            return header, order
    raise Damaged("it is not an MRC map: its header gives no sensible size. Check the file")


def _voxel_type(header: Any, order: str) -> np.dtype[Any]:
    if (mode := int(header["mode"])) not in _MODES:
        raise Damaged(f"it has MRC mode {mode}; modes 0, 1, 2, 6 and 12 are read. Convert it to mode 2")
    if mode == 0 and not header["dmin"] < 0:
        # Bytes are signed since MRC2014. IMOD has a flag for it, and older writers tell only by their maximum.
        stamp, flags = np.frombuffer(header.tobytes(), order + "i4", 2, 152)
        if (stamp == _IMOD_STAMP and not flags & 1) or (stamp != _IMOD_STAMP and 127 < header["dmax"] <= 255):
            return np.dtype("u1")
    return np.dtype(order + _MODES[mode])


def _cell_angles(header: Any) -> tuple[float, float, float]:
    """Return the cell's angles. Some writers leave them unset, so values that describe no cell count as 90°."""
    alpha, beta, gamma = (
        angle if 0 < angle < 180 and abs(angle - 90) > 0.05 else 90.0 for angle in header["cellb"].tolist()
    )
    is_cell = 2 * max(alpha, beta, gamma) + 0.05 < alpha + beta + gamma < 360 - 0.05
    return (alpha, beta, gamma) if is_cell else RIGHT_ANGLES


def _layout(raw: bytes, limit: float = MAX_MAP) -> MapLayout:
    header, order = _header(raw)
    dtype = _voxel_type(header, order)
    columns, rows, sections = (int(header[key]) for key in ("nx", "ny", "nz"))
    if (size := 4 * columns * rows * sections + int(header["nsymbt"])) > limit:
        raise too_large(size, MAX_MAP, "its map")
    axes = [int(header[key]) for key in ("mapc", "mapr", "maps")]
    x, y, z = np.argsort(axes).tolist() if sorted(axes) == [1, 2, 3] else (0, 1, 2)
    edges = columns, rows, sections
    steps = dtype.itemsize, columns * dtype.itemsize, columns * rows * dtype.itemsize
    shape, start = (edges[x], edges[y], edges[z]), _HEADER_BYTES + int(header["nsymbt"])
    angles = _cell_angles(header)
    skewed = [f"{name} = {angle:.1f}°" for name, angle in zip("αβγ", angles, strict=True) if angle != 90]
    note = f"cell not rectangular ({', '.join(skewed)}), but drawn so" if skewed else ""
    layout = MapLayout(shape, (steps[x], steps[y], steps[z]), start, dtype.str, None, note=note, angles=angles)

    samples = [int(header[key]) or edge for key, edge in zip(("mx", "my", "mz"), shape, strict=True)]
    sizes = [float(cell) / count for cell, count in zip(header["cella"].tolist(), samples, strict=True)]
    if not (known := [size for size in sizes if 0 < size < math.inf]):
        return layout
    voxel = [size if size in known else known[0] for size in sizes]
    origin = np.nan_to_num(header["origin"].tolist())
    if not origin.any():
        first = np.array([header[key] for key in ("nxstart", "nystart", "nzstart")])[[x, y, z]]
        origin = cell_axes(angles) @ (first * voxel)
    return replace(layout, voxel_size=(voxel[0], voxel[1], voxel[2]), origin=tuple(origin.tolist()))


def map_layout(head: bytes) -> MapLayout | None:
    """Return the layout from a file's first 1024 bytes, or None if the file is compressed."""
    return None if head.startswith((_GZIP, _BZIP2)) else _layout(head)


def tomogram_layout(head: bytes) -> MapLayout:
    """Return the layout of an uncompressed file of any size, of which only planes are read."""
    return _layout(head, limit=math.inf)


def begins_like_a_map(head: bytes) -> bool:
    """Return whether the first bytes of a file, which may be compressed, could be an MRC header."""
    if head.startswith(_BZIP2):  # nothing unpacks before a whole block of up to 900 kB
        return True
    try:
        if head.startswith(_GZIP):
            head = zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(head, _HEADER_BYTES)
        _header(head)
    except (Damaged, zlib.error):
        return False
    return True


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, MapLayout]]:
    """Open a map at its first voxel, and raise afterwards if the file changed while it was read."""
    with path.open("rb") as plain:
        before = os.fstat(plain.fileno())
        opener: Any = {_GZIP: gzip.open, _BZIP2: bz2.open}.get(plain.peek(3)[:3])
        file = opener(plain) if opener else plain
        layout = _layout(file.read(_HEADER_BYTES))
        if not opener and before.st_size < layout.end:
            raise IncompleteFile(f"it has {before.st_size:,} of {layout.end:,} bytes")
        file.seek(layout.start)
        yield file, layout
        if os.fstat(plain.fileno()).st_mtime_ns != before.st_mtime_ns:
            raise IncompleteFile("it changed while it was being read")


def check_map(path: Path) -> None:
    """Raise `Damaged` unless the file is a complete map."""
    with _opened(path) as (file, layout):
        # For a compressed file, seeking to the last byte is the only way to know that it is there.
        file.seek(layout.end - 1)
        if not file.read(1):
            raise IncompleteFile("it ends early")


def read_map(path: Path) -> Density:
    """Read a whole map as float32."""
    with _opened(path) as (file, layout):
        flat, dtype = np.empty(math.prod(layout.shape), np.float32), np.dtype(layout.dtype)
        for start in range(0, flat.size, _PIECE):
            target = flat[start : start + _PIECE]
            piece = target if dtype == flat.dtype else np.empty(target.size, dtype)
            if file.readinto(piece.view(np.uint8)) != piece.nbytes:
                raise IncompleteFile("it ends early")
            if piece is not target:
                target[:] = piece
    strides = [stride // dtype.itemsize * flat.itemsize for stride in layout.strides]
    data = np.ndarray(layout.shape, flat.dtype, flat, strides=strides)
    data.flags.writeable = False
    return Density(data, layout.voxel_size, layout.origin, layout.note, layout.angles)


def read_section(path: Path, position: float) -> Array:
    """Read only the file's section at a fraction of the box, indexed [column, row]. Raises `FileError`."""
    with as_file_error(path.name), _opened(path) as (file, layout):
        column, row, section = np.argsort(layout.strides, kind="stable").tolist()
        file.seek(layout.start + layout.index(section, position) * layout.strides[section])
        if len(raw := file.read(layout.strides[section])) < layout.strides[section]:
            raise IncompleteFile("it ends early")
        return np.frombuffer(raw, layout.dtype).reshape(layout.shape[row], layout.shape[column]).T.astype(np.float32)


def read_plane(path: Path, axis: int, position: float) -> Preview:
    """Read only the plane of a tomogram that cuts an axis at a fraction of the box. Raises `FileError`."""
    with as_file_error(path.name), path.open("rb") as file:
        layout = tomogram_layout(file.read(_HEADER_BYTES))
        if (size := os.fstat(file.fileno()).st_size) < layout.end:
            raise IncompleteFile(f"it has {size:,} of {layout.end:,} bytes")
        at, dtype = layout.index(axis, position), np.dtype(layout.dtype)
        fast, slow = sorted({0, 1, 2} - {axis}, key=layout.strides.__getitem__)
        values = np.empty((layout.shape[fast], layout.shape[slow]), np.float32)
        for row in range(layout.shape[slow]):
            file.seek(layout.start + at * layout.strides[axis] + row * layout.strides[slow])
            raw = file.read((layout.shape[fast] - 1) * layout.strides[fast] + dtype.itemsize)
            values[:, row] = np.frombuffer(raw, dtype)[:: layout.strides[fast] // dtype.itemsize]
    return Preview(layout, {(axis, at): Sampled(values if fast < slow else values.T, 1)})


def map_policy(current: bool, once: bool = False) -> FetchPolicy:
    """Return the fetch policy of a map. A `current` map is fetched by polls, and any other on demand."""
    priority = FetchPriority.MAP if current else FetchPriority.ON_DEMAND
    return FetchPolicy(priority, is_map=True, once=once, check=check_map, layout=map_layout, limit=MAX_MAP + (1 << 20))


def maps_to_poll(files: list[str], entries: Mapping[str, Entry]) -> list[str]:
    """Return those of an iteration's maps that polls fetch: all of them, or only the first if they are large."""
    return files if sum(entries[file].size for file in files) <= _MOST_POLLED_BYTES else files[:1]


def load_volume(path: Path, voxel_size: float | None) -> Density:
    """Read a map, using `voxel_size` if its header gives none. Raises `FileError`."""
    with as_file_error(path.name):
        density = read_map(path)
    if density.voxel_size is None and voxel_size:
        return replace(density, voxel_size=(voxel_size,) * 3)
    return density
