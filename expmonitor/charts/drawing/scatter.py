"""Scatter plots, and their marks for both the window and the figures. Sizes are in pixels or in points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expmonitor.charts.chart import GREY, OUTLINE, Picture, Span
from expmonitor.charts.drawing.colours import faded
from expmonitor.model.data import Array

_MOST_DOTS = 10_000  # more points are drawn as a density image
_DOT_OPACITY = 0.55
_MARGIN = 0.05  # of the cloud's width and height
_LONE_OPACITY = 0.45
_SIDES = ((1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))  # where a number may go, best first


class Centre(NamedTuple):
    """The position of a cluster's centre, or of its number."""

    x: float
    y: float
    cluster: int


@dataclass(frozen=True, eq=False)
class Scatter(Picture):
    """A cloud of points, which is redrawn for each size and zoom. `values` has a row of x and y for each point."""

    has_colour_bar: bool = False
    colour: str = GREY
    clusters: Array | None = None  # the cluster of each point
    centres: tuple[Centre, ...] = ()
    chosen: int | None = None  # the cluster that is highlighted in the window


class Dots(NamedTuple):
    """Round dots of one colour."""

    points: Array  # a row of x and y for each
    colour: str
    width: float  # for a plot about 500 points wide


def extent_of(points: Array) -> tuple[float, float, float, float]:
    """Return the left, right, bottom and top of the points, with a margin."""

    def padded(values: Array) -> Span:
        low, high = float(values.min()), float(values.max())
        margin = _MARGIN * (high - low)
        if margin <= 1e-9 * abs(high):  # all in one place, as far as an axis could tell
            margin = max(0.5, _MARGIN * abs(high))
        return low - margin, high + margin

    return *padded(points[:, 0]), *padded(points[:, 1])


def pixel_positions(points: Array, x: Span, y: Span, size: tuple[int, int]) -> tuple[Array, Array]:
    """Return the distances from the left and from the bottom of the plot, for the points that are in view."""
    across = (points[:, 0] - x[0]) * (size[0] / (x[1] - x[0]))
    up = (points[:, 1] - y[0]) * (size[1] / (y[1] - y[0]))
    inside = (across >= 0) & (across < size[0]) & (up >= 0) & (up < size[1])
    return (across, up) if inside.all() else (across[inside], up[inside])


def point_marks(scatter: Scatter, x: Span, y: Span, size: tuple[int, int], deepest: str) -> list[Dots | Array]:
    """Return a mark for all points and one for the chosen cluster: dots, or a density image if many are in view."""
    layers = [(scatter.values, scatter.colour, _DOT_OPACITY)]
    if scatter.chosen is not None:
        layers.append((scatter.values[scatter.clusters == scatter.chosen], OUTLINE, 1))
    positions = [pixel_positions(points, x, y, size) for points, _, _ in layers]
    if (count := len(positions[0][0])) > _MOST_DOTS:
        return [density_image(*at, size, colour, deepest) for at, (_, colour, _) in zip(positions, layers, strict=True)]
    width = float(np.clip(22 / max(count, 1) ** 0.25, 2, 5))
    return [Dots(points, faded(colour, opacity), width) for points, colour, opacity in layers]


def density_image(across: Array, up: Array, size: tuple[int, int], colour: str, deepest: str) -> Array:
    """Return a density image of the points as RGBA bytes, indexed [across, up, band].

    Translucent dots would merge into one flat colour. Here a lone point shows, and the densest area nears `deepest`.
    """
    cells = across.astype(int) * size[1] + up.astype(int)
    counts = np.pad(np.bincount(cells, minlength=size[0] * size[1]).reshape(size).astype(np.float32), 1)
    counts = counts[1:-1] + 0.4 * (counts[:-2] + counts[2:])  # each dot spills a little into the cells around it
    counts = counts[:, 1:-1] + 0.4 * (counts[:, :-2] + counts[:, 2:])
    # The scale is set by many cells, since identical particles can make a single one very high.
    top = max(8.0, float(np.quantile(counts[counts > 0], 0.999))) if len(cells) else 1.0
    depth = np.sqrt(np.clip((counts - 1) / (top - 1), 0, 1))
    steps = np.linspace(0, 1, 256)
    pairs = zip(bytes.fromhex(colour[1:7]), bytes.fromhex(deepest[1:7]), strict=True)
    ramp = np.column_stack([*(np.interp(steps, (0.5, 1.25), pair) for pair in pairs), steps]).astype(np.uint8)
    rgba = ramp.take((255 * depth).astype(np.uint8), axis=0)
    rgba[..., 3] = 255 * np.minimum(1, _LONE_OPACITY * np.minimum(counts, 1) + depth)
    return rgba


def number_positions(
    scatter: Scatter, x: Span, y: Span, size: tuple[float, float], width_of: Callable[[str], float], height: float
) -> list[Centre]:
    """Return where to centre each cluster's number: beside the centre, where it covers the least of the others."""
    shown = [each for each in scatter.centres if x[0] <= each.x <= x[1] and y[0] <= each.y <= y[1]]
    scale = np.array(size) / (x[1] - x[0], y[1] - y[0])
    dot = np.array([height, height]) / 4
    taken = [(np.array(each[:2]) * scale, dot) for each in shown]  # boxes, by their middles and half their sizes
    numbers = []
    for each in shown:
        half = np.array([width_of(str(each.cluster)), height]) / 2
        places = np.array(each[:2]) * scale + np.array(_SIDES) * (half + dot)
        middles, halves = map(np.array, zip(*taken, strict=True))
        covered = (half + halves - np.abs(places[:, None] - middles)).clip(0).prod(axis=2).sum(axis=1)
        place = places[covered.round(3).argmin()]
        taken.append((place, half))
        across, up = (place / scale).tolist()
        numbers.append(Centre(across, up, each.cluster))
    return numbers
