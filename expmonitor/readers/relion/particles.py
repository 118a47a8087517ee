"""Class counts, statistics, subsets and poses of a particle file, which can hold millions of rows."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import Damaged, IncompleteFile, as_file_error
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority
from expmonitor.model.profile import ParticleStatistics, PoseFile, Profile
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.values.plain import literal, number
from expmonitor.readers.point_groups import Axis, axial_group, generated_by
from expmonitor.readers.relion.star import Block, read_head, scan

SMALL = 16_000_000  # bytes, or about 50,000 particles: up to this size, the newest file is fetched automatically
_ANGLES = ("rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi")
_SUBTOMOGRAM_ANGLES = ("rlnTomoSubtomogramRot", "rlnTomoSubtomogramTilt", "rlnTomoSubtomogramPsi")
_COLUMNS = {
    *(*_ANGLES, *_SUBTOMOGRAM_ANGLES, "rlnClassNumber", "rlnOriginXAngst", "rlnOriginYAngst"),
    *("rlnOriginX", "rlnOriginY", "rlnDetectorPixelSize", "rlnMagnification"),  # 3.0
}
_GOLDEN = (1 + 5**0.5) / 2
# As in RELION's symmetries.cpp. Two axes are enough to give each group.
_AXES: dict[str, tuple[Axis, Axis]] = {
    "T": ((3, (0, 0, 1)), (2, (0, 2**0.5, 1))),
    "O": ((4, (0, 0, 1)), (3, (1, 1, 1))),
    "I1": ((5, (_GOLDEN, 0, -1)), (3, (_GOLDEN**2, 1, 0))),
    "I2": ((5, (1, 0, _GOLDEN)), (3, (0, 1, _GOLDEN**2))),
    "I3": ((5, (0, 0, 1)), (2, (-1, 0, _GOLDEN))),
    "I4": ((5, (0, 0, 1)), (2, (1, 0, _GOLDEN))),
}
_CLASS, _DEFOCUS_U = "rlnClassNumber", "rlnDefocusU"
_PARTICLE_LABELS = {"rlnAnglePsi", "rlnImageName", _CLASS, _DEFOCUS_U}


class ClassCounts(NamedTuple):
    """The number of particles in each class. Particles that no iteration has seen yet are in class 0."""

    counts: Counter[int]
    closed: bool  # the table is followed by the blank line with which RELION ends it

    def is_whole(self, expected: float | None) -> bool:
        """Return whether the file is complete, given the number of particles that the model files state."""
        return self.closed or self.counts.total() >= (expected or 0)


def _with_classes(path: Path) -> Iterator[tuple[bytes, list[int]]]:
    """Yield the file's text in pieces, each with the class of every row if it holds particles."""
    with path.open("rb") as file:
        for text, block, is_rows in scan(file):
            if is_rows and _CLASS in block.labels:
                yield text, list(map(int, map(itemgetter(block.labels.index(_CLASS)), block.split(text))))
            else:
                yield text, []


def count_classes(path: Path) -> ClassCounts:
    """Count the particles in each class."""
    counts, classes = Counter[int](), list[int]()
    for _, classes in _with_classes(path):
        counts.update(classes)
    return ClassCounts(counts, closed=not classes)


def _subset(source: Path, expected: float | None, wanted: Collection[int]) -> Iterator[tuple[bytes, int]]:
    """Yield the text to keep, with its number of particles. As a generator, it names `source` only in read errors."""
    counts, classes = Counter[int](), list[int]()
    with as_file_error(source.name):
        for text, classes in _with_classes(source):
            counts.update(classes)
            rows = [row + b"\n" for row, number in zip(text.split(b"\n"), classes, strict=False) if number in wanted]
            yield b"".join(rows) if classes else text, len(rows)
        if not counts:
            raise Damaged("it gives no particle a class. Wait for the next iteration")
        if not ClassCounts(counts, not classes).is_whole(expected):
            raise Damaged(f"it lists only {counts.total():,} of {expected:,.0f} particles. Try again once it is whole")


def write_subset(source: Path, expected: float | None, classes: Collection[int], target: Path) -> int:
    """Copy a particle file without the particles of other classes, and return the number of particles written."""
    written = 0
    with target.open("wb") as file:
        for text, count in _subset(source, expected, classes):
            file.write(text)
            written += count
    return written


def read_statistics(path: Path) -> tuple[ParticleStatistics, bool]:
    """Return the file's statistics, and whether its particle table ends with RELION's closing blank line."""
    count, least, most, is_rows = 0, math.inf, -math.inf, True
    optics: dict[bytes, bytes] = {}  # the voltage of each optics group
    used: set[tuple[bytes, bytes]] = set()  # each particle's group, and before 3.1 its own voltage
    with path.open("rb") as file:
        for text, block, is_rows in scan(file):
            if not is_rows:
                continue
            columns = dict(zip(block.labels, zip(*block.split(text), strict=True), strict=True))
            absent = (b"",) * text.count(b"\n")
            groups = zip(columns.get("rlnOpticsGroup", absent), columns.get("rlnVoltage", absent), strict=True)
            if _PARTICLE_LABELS.isdisjoint(columns):
                optics = dict(groups) | optics
                continue
            count += len(absent)
            used.update(groups)
            first = columns.get(_DEFOCUS_U, ())
            means = ((float(u) + float(v)) / 2 for u, v in zip(first, columns.get("rlnDefocusV", first), strict=False))
            if finite := list(filter(math.isfinite, means)):
                least, most = min(least, *finite), max(most, *finite)
    if not count:
        raise IncompleteFile("it lists no particles")
    voltages = {float(own or optics.get(group) or "nan") for group, own in used}
    known = tuple(sorted(voltages)) if all(0 < each < math.inf for each in voltages) else ()
    return ParticleStatistics(count, known, (least, most) if least <= most else None), not is_rows


def read_voltage(path: Path) -> float | None:
    """Return the voltage in kV from the start of a particle file, or None unless it gives exactly one."""
    for block in read_head(path, 65536).blocks.values():
        if "rlnVoltage" in block.labels:
            found = {number(literal(cell)) for cell in set(block.texts()["rlnVoltage"])}
            return found.pop() if len(found) == 1 else None
    return None


def load_statistics(path: Path, expected: int | None) -> ParticleStatistics:
    """Return the statistics of a complete file. `expected` is the count that the job's model files give, if any."""
    with as_file_error(path.name):
        found, closed = read_statistics(path)
        if not (closed or (expected and found.count >= expected)):
            raise IncompleteFile(f"its table breaks off after {found.count:,} particles")
    return found


def rotations_of(symmetry: str) -> Array | None:
    """Return a point group's rotation matrices, or None for a group with mirrors or a file of axes."""
    name = "I2" if symmetry.upper() == "I" else symmetry.upper()
    return generated_by(*_AXES[name]) if name in _AXES else axial_group(name, (1, 0, 0))


def read_poses(path: Path, symmetry: str = "") -> tuple[Profile, ...]:
    """Return histograms of a particle file's poses."""
    with as_file_error(path.name):
        poses = _pose_columns(path)
    if poses.keys() >= {*_ANGLES, *_SUBTOMOGRAM_ANGLES}:
        poses |= _angles_in_tomogram(poses)
    return pose_profiles(poses, symmetry)


def pose_profiles(poses: Mapping[str, Array], symmetry: str) -> tuple[Profile, ...]:
    """Return histograms of poses that are given as RELION's columns."""
    profiles: list[Profile] = []
    if {"rlnAngleRot", "rlnAngleTilt"} <= poses.keys() and poses["rlnAngleTilt"].any():
        profiles += _directions(poses, symmetry)
    counts, edges = np.histogram(poses["rlnAnglePsi"] % 360, 36, (0, 360))
    profiles.append(Profile("in_plane", "", edges[:-1] + 5, counts / counts.sum()))
    if shifts := _shifts(poses):
        profiles.append(Profile("shifts", "", *_cloud(*shifts, 21)))
    return tuple(profiles)


def _angles_in_tomogram(poses: Mapping[str, Array]) -> dict[str, Array]:
    """Return the Euler angles of each particle's full rotation, which includes that of its subtomogram."""
    from scipy.spatial.transform import Rotation

    particle, subtomogram = (
        Rotation.from_euler("ZYZ", np.column_stack([poses[label] for label in labels]), degrees=True)
        for labels in (_ANGLES, _SUBTOMOGRAM_ANGLES)
    )
    # RELION's ParticleSet::getMatrix3x3 is A_subtomogram * A_particle. SciPy's matrices are the transposes of RELION's,
    # which reverses the order.
    return angle_columns(particle * subtomogram)


def angle_columns(rotations: Any) -> dict[str, Array]:
    """Return SciPy's rotations as RELION's Euler angles. Unlike `as_euler`, this does not warn of views along z."""
    x, y, z, w = rotations.as_quat().T
    half_sum, half_difference = np.arctan2(z, w), np.arctan2(-x, y)
    angles = half_sum + half_difference, 2 * np.arctan2(np.hypot(x, y), np.hypot(z, w)), half_sum - half_difference
    return dict(zip(_ANGLES, np.degrees(angles), strict=True))


def _directions(poses: Mapping[str, Array], symmetry: str) -> Iterator[Profile]:
    """Yield the directions of all particles, then of each class if there are several, binned by whole degrees."""
    tilt = np.rint(poses["rlnAngleTilt"] % 360).astype(int)
    beyond = tilt > 180  # the same view as from the other side, with the opposite tilt
    rot = np.rint(poses["rlnAngleRot"] % 360).astype(int) + 180 * beyond
    keys = np.where(beyond, 360 - tilt, tilt) * 360 + (rot + 180) % 360
    rotations = rotations_of(symmetry)

    def pooled(own: Array, group: int | None) -> Profile:
        used, counts = np.unique(own, return_counts=True)
        more: dict[str, Any] = {"symmetry": symmetry, "rotations": rotations, "group": group, "particles": len(own)}
        return Profile("directions", "", used % 360 - 180.0, 90.0 - used // 360, counts / len(own), **more)

    yield pooled(keys, None)
    classes = poses.get("rlnClassNumber", np.ones(len(keys)))
    if classes.max() > 1:
        yield from (pooled(keys[classes == number], int(number)) for number in np.unique(classes[classes >= 1])[:1000])


def _shifts(poses: Mapping[str, Array]) -> tuple[Array, Array] | None:
    """Return the x and y shifts in Å, which RELION 3.0 gives in pixels."""
    if {"rlnOriginXAngst", "rlnOriginYAngst"} <= poses.keys():
        return poses["rlnOriginXAngst"], poses["rlnOriginYAngst"]
    needed = {"rlnOriginX", "rlnOriginY", "rlnDetectorPixelSize", "rlnMagnification"}
    if needed <= poses.keys() and (poses["rlnMagnification"] > 0).all():
        pixel = 10_000 * poses["rlnDetectorPixelSize"] / poses["rlnMagnification"]
        return poses["rlnOriginX"] * pixel, poses["rlnOriginY"] * pixel
    return None


def _cloud(x: Array, y: Array, bins: int) -> tuple[Array, Array, Array]:
    """Return the x, y and share of each occupied bin of a 2-D histogram."""
    counts, x_edges, y_edges = np.histogram2d(x, y, bins)
    i, j = np.nonzero(counts)
    return (x_edges[i] + x_edges[i + 1]) / 2, (y_edges[j] + y_edges[j + 1]) / 2, counts[i, j] / len(x)


def _pose_columns(path: Path) -> dict[str, Array]:
    """Return the pose columns of the first table that has angles, without the rows that are not finite."""
    pieces, block, particles = [], Block(""), None
    with path.open("rb") as file:
        for text, block, is_rows in scan(file):
            if is_rows and "rlnAnglePsi" in block.labels and particles in (None, block):
                particles, rows = block, text.decode(errors="replace").split("\n")
                wanted = {label: index for index, label in enumerate(block.labels) if label in _COLUMNS}
                pieces.append(np.loadtxt(rows, usecols=list(wanted.values()), ndmin=2, quotechar='"', comments=None))
    if not pieces:
        if not block.labels or "rlnAnglePsi" in block.labels:
            raise IncompleteFile("it lists no particles")
        raise Damaged("it lists no particle angles. Choose an iteration after the first")
    table = np.concatenate(pieces)
    table = table[np.isfinite(table).all(axis=1)]
    if not len(table):
        raise Damaged("none of its particles has a finite pose. Check the job's log")
    return dict(zip(wanted, table.T, strict=True))


def _are_large(entries: Mapping[str, Entry], files: Sequence[str]) -> bool:
    """Return whether any particle file is large. All list the same particles, but the newest may be unfinished."""
    return any(entries[file].size > SMALL for file in files)


def _newest_policy(is_large: bool) -> FetchPolicy:
    return FetchPolicy(FetchPriority.ON_DEMAND if is_large else FetchPriority.MAP, once=True, goes_with_maps=True)


def pose_file(reading: Reading, files: Sequence[str], symmetry: str, expected: int | None) -> PoseFile:
    """Return the last of a job's particle files. `expected` is the count that the model files give, if any."""
    file, is_large = files[-1], _are_large(reading.entries, files)
    # The newest by name may be left over from an abandoned branch, so this one is asked for too.
    reading.policies |= {file: _newest_policy(is_large)}
    size, load = reading.entries[file].size, partial(read_poses, reading.files.path(file), symmetry)
    statistics = partial(load_statistics, reading.files.path(file), expected)
    return PoseFile("poses", file, reading.version(file), load, size, is_large, symmetry, statistics)


def particle_policies(entries: Mapping[str, Entry], files: Sequence[str]) -> dict[str, FetchPolicy]:
    """Return the fetch policies of a job's particle files, which are given oldest first."""
    policies = dict.fromkeys(files, FetchPolicy(FetchPriority.ON_DEMAND, once=True))
    if files:
        policies[files[-1]] = _newest_policy(_are_large(entries, files))
    return policies
