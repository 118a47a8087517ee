"""CryoSPARC's .cs tables. They are NumPy files with rows of a fixed width, so a large one is sampled by range."""

import ast
import io
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from expmonitor.model.data import Array
from expmonitor.model.errors import Damaged, IncompleteFile, as_file_error
from expmonitor.model.previews import MapLayout, Preview
from expmonitor.model.profile import ParticleStatistics, Profile
from expmonitor.readers.cryosparc.document import positive
from expmonitor.readers.decoders.values.plain import first_bytes
from expmonitor.readers.relion.particles import SMALL, angle_columns, pose_profiles

HEADER_BYTES = 128 << 10
SAMPLE_ROWS = 20_000
_SAMPLED_COLUMN = re.compile(
    r"alignments(3D|3D_multi|_class_\d+)/(pose|shift|psize_A|class_posterior)|alignments2D/class"
)


class Header(NamedTuple):
    """Where a table's rows lie in its file."""

    dtype: np.dtype[Any]
    rows: int
    start: int

    @property
    def sample(self) -> range:
        """The indices of rows that are spread evenly over the table."""
        return range(0, self.rows, math.ceil(self.rows / SAMPLE_ROWS) or 1)


def _header(head: bytes) -> Header:
    if head.startswith(b"\x95CSDAT"):
        raise Damaged("it is in CryoSPARC's compressed format, which is not read. Export the job's particles")
    if len(head) < 12 or (len(head) < HEADER_BYTES and b"\n" not in head[10:]):
        raise IncompleteFile("it ends inside its header")
    file = io.BytesIO(head)
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(file, max_header_size=HEADER_BYTES)
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise Damaged("it is not a CryoSPARC table. Check the file") from None
    if dtype.hasobject or not dtype.names or not dtype.itemsize or len(shape) != 1 or shape[0] < 0:
        raise Damaged("it is not a table of plain columns, and pickled objects are never loaded. Check the file")
    return Header(dtype, shape[0], file.tell())


def read_header(path: Path) -> Header:
    """Return the header of a table, or raise `Damaged` unless the file holds all of its rows."""
    header = _header(first_bytes(path, HEADER_BYTES))
    if (size := path.stat().st_size) < (end := header.start + header.rows * header.dtype.itemsize):
        raise IncompleteFile(f"it has {size:,} of {end:,} bytes")
    return header


def read_rows(path: Path) -> Array:
    """Return all rows of a small table, or an even sample of a large one."""
    header = read_header(path)
    width = header.dtype.itemsize
    if header.rows * width <= SMALL:
        return np.fromfile(path, header.dtype, header.rows, offset=header.start)
    rows = bytearray()
    with path.open("rb", buffering=0) as file:
        for index in header.sample:
            file.seek(header.start + index * width)
            rows += file.read(width)
    return np.frombuffer(rows, header.dtype)


def _pieces(path: Path) -> Iterator[Array]:
    """Yield all rows of a table, a few megabytes at a time."""
    dtype, rows, start = read_header(path)
    step = SMALL // dtype.itemsize + 1
    for at in range(0, rows, step):
        yield np.fromfile(path, dtype, min(step, rows - at), offset=start + at * dtype.itemsize)


def _by_class(rows: Array, field: str) -> Array | None:
    """Return a 3-D alignment field indexed by particle and class, or None if the table does not have it."""
    names = rows.dtype.names or ()
    if f"alignments3D_multi/{field}" in names:
        return rows[f"alignments3D_multi/{field}"]
    own = [name for k in range(len(names)) if (name := f"alignments_class_{k}/{field}") in names]
    own = own or [name for name in names if name == f"alignments3D/{field}"]
    return np.stack([rows[name] for name in own], axis=1) if own else None


def _classes(rows: Array) -> Array:
    """Return each particle's most probable class, counted from 0."""
    if (posteriors := _by_class(rows, "class_posterior")) is not None and posteriors.ndim == 2:
        return np.asarray(posteriors.argmax(axis=1))
    return rows["alignments2D/class"] if "alignments2D/class" in (rows.dtype.names or ()) else np.zeros(len(rows), int)


def count_classes(path: Path) -> dict[int, int]:
    """Return the number of particles in each class, or nothing if the table has no column of classes."""
    if not any(name.endswith(("2D/class", "/class_posterior")) for name in read_header(path).dtype.names or ()):
        return {}
    classes = np.concatenate([np.zeros(0, int), *(_classes(rows).astype(int) for rows in _pieces(path))])
    return dict(zip(*(each.tolist() for each in np.unique(classes, return_counts=True)), strict=True))


def read_statistics(path: Path) -> ParticleStatistics:
    """Return the count, voltages and defocus range of all of a table's particles."""
    voltages, extremes = set[float](), list[float]()
    with as_file_error(path.name):
        header = read_header(path)
        names = set(header.dtype.names or ())
        for rows in _pieces(path):
            if "ctf/accel_kv" in names:
                voltages.update(filter(positive, np.unique(rows["ctf/accel_kv"]).astype(float).tolist()))
            if names >= {"ctf/df1_A", "ctf/df2_A"}:
                defocus = (rows["ctf/df1_A"].astype(float) + rows["ctf/df2_A"].astype(float)) / 2
                if len(defocus := defocus[np.isfinite(defocus)]):
                    extremes += float(defocus.min()), float(defocus.max())
    span = (min(extremes), max(extremes)) if extremes else None
    return ParticleStatistics(header.rows, tuple(sorted(voltages)), span)


def class_resolutions(path: Path) -> dict[int, float | None]:
    """Return the resolution in Å of each class in a table of 2-D class averages."""
    rows = read_rows(path)
    has_values = "blob/res_A" in (rows.dtype.names or ())
    return {k: positive(row["blob/res_A"]) if has_values else None for k, row in enumerate(rows)}


def write_subset(source: Path, classes: Collection[int], target: Path) -> int:
    """Copy a table with only these classes, counted from 1, and return the number of particles written."""
    with as_file_error(source.name):
        kept = [rows[np.isin(_classes(rows) + 1, list(classes))] for rows in _pieces(source)]
        table = np.concatenate([np.zeros(0, read_header(source).dtype), *kept])
    with target.open("wb") as file:
        np.save(file, table, allow_pickle=False)
    return len(table)


def sample_layout(head: bytes) -> MapLayout:
    """Describe the sampled rows' poses and classes as one plane of bytes, whose type is in the layout's note."""
    header = _header(head)
    fields: Any = header.dtype.fields
    if not (names := sorted(filter(_SAMPLED_COLUMN.fullmatch, fields), key=lambda name: fields[name][1])):
        raise Damaged("it lists no particle poses. Choose a 3-D job")
    first = fields[names[0]][1]
    formats, offsets = [fields[name][0] for name in names], [fields[name][1] - first for name in names]
    span = np.dtype({"names": names, "formats": formats, "offsets": offsets})
    stride, count = header.sample.step * header.dtype.itemsize, len(header.sample)
    shape, strides = (span.itemsize, count, 1), (1, stride, count * stride)
    return MapLayout(shape, strides, header.start + first, "|u1", None, note=repr(span.descr))


def _sampled_rows(preview: Preview) -> Array:
    data = b"".join(plane.values.T.astype(np.uint8).tobytes() for plane in preview.planes.values())
    return np.frombuffer(data, npy.descr_to_dtype(ast.literal_eval(preview.layout.note)))


def sampled_shares(count: int, preview: Preview) -> Array:
    """Return the share of each of `count` classes among the rows that were read by `sample_layout`."""
    classes = _classes(_sampled_rows(preview))
    return np.asarray(np.histogram(classes, count, (-0.5, count - 0.5))[0] / (len(classes) or np.nan))


def sampled_poses(symmetry: str, preview: Preview) -> tuple[Profile, ...]:
    """Return the distributions of the poses that were read by `sample_layout`."""
    with as_file_error("the sample of particles"):
        return _profiles(_sampled_rows(preview), symmetry, True)


def read_poses(path: Path, symmetry: str) -> tuple[Profile, ...]:
    """Return the distributions of a table's poses."""
    with as_file_error(path.name):
        rows = read_rows(path)
        return _profiles(rows, symmetry, len(rows) < read_header(path).rows)


def _profiles(rows: Array, symmetry: str, is_sample: bool) -> tuple[Profile, ...]:
    from scipy.spatial.transform import Rotation

    poses, shifts, pixels = (_by_class(rows, field) for field in ("pose", "shift", "psize_A"))
    if poses is None or poses.shape[2:] != (3,) or not len(rows):
        raise Damaged("it lists no particle poses. Choose a 3-D job")
    classes = _classes(rows) if poses.shape[1] > 1 else np.zeros(len(rows), int)
    usable = np.flatnonzero(np.isfinite(poses[np.arange(len(rows)), classes]).all(axis=1))
    if not len(usable):
        raise Damaged("none of its particles has a finite pose. Check the job's log")
    own = usable, classes[usable]
    # RELION's Euler angles describe the same rotation, and its view direction is the rotated z axis.
    columns = angle_columns(Rotation.from_rotvec(poses[own])) | {"rlnClassNumber": own[1] + 1}
    if shifts is not None and pixels is not None and shifts.shape == (*pixels.shape, 2) == (*poses.shape[:2], 2):
        lengths = np.nan_to_num(shifts[own] * pixels[own][:, None], posinf=0, neginf=0)
        columns["rlnOriginXAngst"], columns["rlnOriginYAngst"] = lengths.T
    is_cyclic = symmetry.upper().startswith("C")  # The axes of other groups may differ from RELION's.
    return tuple(
        replace(each, rotations=each.rotations if is_cyclic else None, is_sample=is_sample)
        for each in pose_profiles(columns, symmetry)
    )
