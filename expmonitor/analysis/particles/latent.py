"""Principal components of latent vectors, with axes that keep their direction from step to step."""

import math
from typing import NamedTuple

import numpy as np

from expmonitor.model.data import Array

_MOST_COMPARED = 50_000  # particles; plenty to tell the sign of a correlation
_UNRELATED = 0.3  # a correlation below this says little of which way an axis points


class Projection(NamedTuple):
    """Particles on the first two principal components."""

    points: Array  # (particles, 2); NaN for a particle whose vector is not finite
    shares: tuple[float, ...]  # of the variance, along each


def finite_rows(values: Array) -> Array:
    """Return a mask of the rows whose values are all finite."""
    is_finite = np.isfinite(values)
    return np.ones(len(values), bool) if is_finite.all() else np.asarray(is_finite.all(axis=1))  # slow for short rows


def project(vectors: Array) -> Projection:
    """Project vectors onto two principal components, each pointing to the side of its largest loading."""
    kept, points = finite_rows(vectors), np.full((len(vectors), 2), np.nan)
    if not kept.any():
        return Projection(points, (0.0, 0.0))
    rows = slice(None) if kept.all() else kept  # A mask would cost more than the projection.
    centred = vectors[rows].astype(float)
    centred -= centred.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    variances, axes = variances[::-1].clip(0), axes[:, ::-1][:, :2]
    points[rows] = centred @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]]))
    return Projection(points, tuple((variances[:2] / (variances.sum() or 1)).tolist()))


def anchors(index: int) -> list[int]:
    """Return the indices of the earlier steps that orient a step's axes: the first four, the 8th, the 16th, etc.

    They depend neither on what has been viewed nor on later steps. Each is a file to fetch, so they are close
    together only at the start, when the space changes fastest.
    """
    return [at for at in range(index) if at < 4 or math.log2(at + 1).is_integer()]


def match_signs(points: Array, earlier: Array) -> Array:
    """Mirror each axis whose coordinates are anticorrelated with the same particles' earlier coordinates."""
    if len(points) != len(earlier):
        return points
    every = len(points) // _MOST_COMPARED + 1
    both = np.hstack([points[::every], earlier[::every]])
    both = both[finite_rows(both)]
    if len(both) < 2:
        return points
    with np.errstate(invalid="ignore", divide="ignore"):  # an axis may have no spread
        correlations = np.nan_to_num(np.corrcoef(both.T)[:2, 2:])
    signs = []
    for axis, row in enumerate(correlations):
        # Two components change places when one's variance overtakes the other's.
        match = axis if abs(row[axis]) >= _UNRELATED else np.abs(row).argmax()
        signs.append(-1 if row[match] < 0 else 1)
    return points * np.array(signs)


def movement(earlier: Array, later: Array) -> float:
    """Return the particles' median distance between two steps, in units of the later step's RMS radius.

    The unit makes it independent of the space's scale. The result is NaN if the space has no extent.
    """
    kept = finite_rows(earlier) & finite_rows(later)
    if not kept.any():
        return math.nan
    rows = slice(None) if kept.all() else kept
    later = later[rows].astype(float)
    radius = math.sqrt(later.var(axis=0).sum())
    return float(np.median(np.linalg.norm(later - earlier[rows], axis=1))) / radius if radius else math.nan
