"""Maps in every layout, and what has been previewed of them."""

import mrcfile
import numpy as np
from mrcfile.dtypes import HEADER_DTYPE

from support import age

TYPES = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2"}


def noise(shape, seed=0):
    """Whole numbers that every mode can hold."""
    return np.random.default_rng(seed).integers(0, 100, shape, np.int8).astype(np.float32)


def write_laid_out(path, density, axes=(1, 2, 3), mode=2, order="<", extended=0, old=True):
    """`density` is [x, y, z], and `axes` are those of the file's columns, rows and sections."""
    stored = density.transpose([axis - 1 for axis in reversed(axes)])
    header = np.zeros((), HEADER_DTYPE.newbyteorder(order))
    header["nz"], header["ny"], header["nx"] = stored.shape
    header["mapc"], header["mapr"], header["maps"] = axes
    header["mx"], header["my"], header["mz"] = density.shape
    header["cella"], header["cellb"] = tuple(1.5 * edge for edge in density.shape), (90, 90, 90)
    header["mode"], header["nsymbt"], header["map"] = mode, extended, mrcfile.constants.MAP_ID
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.tobytes() + b"\xff" * extended + stored.astype(order + TYPES[mode]).tobytes())
    if old:
        age(path, 60)
    return path


def is_of(preview, density):
    """Whether every part has exactly that map's voxels."""
    parts = [(sampled, density.take(at, axis)) for (axis, at), sampled in preview.planes.items()]
    parts += [(preview.coarse, density)] if preview.coarse else []
    return all(np.array_equal(part.values, whole[(np.s_[:: part.stride],) * whole.ndim]) for part, whole in parts)
