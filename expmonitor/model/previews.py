"""Parts of a map that were read by byte range, while the whole file is still on its host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

File = tuple[str, str]  # a run's location, and the name of one of its files
Array = np.ndarray[Any, Any]
RIGHT_ANGLES = (90.0, 90.0, 90.0)


def cell_axes(angles: tuple[float, float, float]) -> Array:
    """Return a cell's unit axes as columns, with the first along x and the second in the xy plane.

    Raises numpy.linalg.LinAlgError if no cell has these angles (α, β and γ, in degrees).
    """
    if angles == RIGHT_ANGLES:
        return np.eye(3)
    alpha, beta, gamma = np.cos(np.radians(angles))
    return np.linalg.cholesky(np.array([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]])).T


@dataclass(frozen=True)
class MapLayout:
    """Where a map's voxels lie in its file, and what they measure. Triples are in the order x, y, z."""

    shape: tuple[int, int, int]
    strides: tuple[int, int, int]  # bytes from a voxel to the next along each axis
    start: int  # of the first voxel
    dtype: str  # as numpy spells it, with the byte order
    voxel_size: tuple[float, float, float] | None  # Å; None where the file gives none
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    note: str = ""  # what is not drawn as it truly is
    angles: tuple[float, float, float] = RIGHT_ANGLES  # of the cell, in degrees

    def index(self, axis: int, position: float) -> int:
        """Return the index of the plane at a fraction of the box."""
        return min(max(0, int(position * self.shape[axis])), self.shape[axis] - 1)

    @property
    def end(self) -> int:
        """Return the file offset just after the last voxel."""
        return self.start + int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize


class Sampled(NamedTuple):
    """Every `stride`-th voxel along each axis, from the first. With a stride of 1 it is exact."""

    values: Array  # float32, with its axes in the order x, y, z
    stride: int


class ReducedImage(NamedTuple):
    """An image in which each pixel is the mean of what has been read of a square block of the file's pixels."""

    values: Array  # indexed [column, row]; NaN where a block has no finite pixel
    block: int  # the edge of a block, in pixels
    share: float  # of the file's rows that have been read
    layout: MapLayout


class InView(NamedTuple):
    """What one widget shows of a map that has not been downloaded."""

    file: File
    planes: tuple[tuple[int, float], ...] = ()  # as in `PreviewRequest`
    coarse: bool = False  # it shows a surface, which needs a coarse copy of the whole box
    has_arrived: bool = False  # enough has been read to draw it


@dataclass(frozen=True)
class PreviewRequest:
    """The parts of a map to read. It replaces what is left of an older request for the same file."""

    planes: tuple[tuple[int, float], ...] = ()  # the axis that is cut, and where, as a fraction of the box
    coarse: bool = False  # a coarse copy of the whole box too, after the planes
    whole: bool = False  # and then the file itself


@dataclass(frozen=True, eq=False)
class Preview:
    """The parts of one version of a map that have been read. They are only displayed, never analysed."""

    layout: MapLayout
    planes: Mapping[tuple[int, int], Sampled] = field(default_factory=dict)  # by the axis that is cut, and the index
    coarse: Sampled | None = None
