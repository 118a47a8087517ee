"""The brightness of a surface, from its normals and depths. Directions are the screen's right, up and outward."""

from __future__ import annotations

import numpy as np

from expmonitor.model.data import Array

CAP = 0.7  # a cut is flat and evenly lit
_KEY = np.array([-0.42, 0.52, 0.744], np.float32)
_GLINT = np.array([-0.225, 0.278, 0.934], np.float32)  # halfway between that light and the eye
_HOLLOWS = 0.02, 0.07  # their widths, as shares of the picture


def lit(normals: Array, distance: Array) -> Array:
    """For unit normals indexed [direction, point]. It fades as `distance` goes from 0 to 1."""
    key, glint = (np.einsum("i,ij", light, normals).clip(0, 1) for light in (_KEY, _GLINT))
    shade = 0.17 + 0.45 * key + 0.28 * normals[2].clip(0, 1) + 0.14 * glint.clip(0.5) ** 40
    return (shade * (1 - 0.5 * distance.clip(0, 1))).clip(0, 1)


def openness(depth: Array, radius: float) -> Array:
    """Less than 1 where the surface lies behind its surroundings, which sets near parts off from far ones.

    `depth` is a picture, infinite where it is empty. It and the particle's radius are in pixels.
    """
    from scipy.ndimage import uniform_filter

    seen = np.isfinite(depth)
    depth = np.where(seen, depth, 0)
    light = np.ones_like(depth)
    blurred = np.stack([depth, seen.astype(np.float32)])
    for share in _HOLLOWS:
        width = int(share * min(depth.shape) / 2) * 2 + 1
        for _ in range(2):  # once would leave bands along the edges
            blurred = uniform_filter(blurred, width, axes=(1, 2))
        behind = np.maximum(depth - blurred[0] / np.maximum(blurred[1], 1e-6), 0)
        light *= 1 - 0.36 * behind / (behind + width + 0.03 * radius)
    return light
