"""How a figure is divided, and how large it is, in cm. Pictures of maps make a plate, above a grid of the rest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from expmonitor.charts import plate
from expmonitor.charts.chart import Chart


def split(charts: Sequence[Chart]) -> tuple[list[Chart], list[Chart]]:
    """Those of the plate, and those of the grid."""
    pictures = list(filter(plate.belongs_on_plate, charts))
    return pictures, [chart for chart in charts if chart not in pictures]


def grid_shape(count: int) -> tuple[int, int]:
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    return -(-count // max(columns, 1)), columns


def _grid_size(charts: Sequence[Chart]) -> tuple[float, float]:
    """With room for the legend."""
    rows, columns = grid_shape(max(1, len(charts)))
    width, height = (14, 8) if len(charts) <= 1 else (8.5 * columns, 6.5 * rows)
    names = {key.label for chart in charts for key in chart.legend}
    abreast = max(1, width // (0.16 * max(map(len, names), default=0) + 1.1))
    return width, height + min(5, 0.5 * max(2, math.ceil(len(names) / abreast)))


def default_size(charts: Sequence[Chart]) -> tuple[float, float]:
    pictures, others = split(charts)
    if not (pictures and others):
        return plate.usual_size(pictures) if pictures else _grid_size(others)
    upper, lower = plate.usual_size(pictures), _grid_size(others)
    return max(upper[0], lower[0]), upper[1] + lower[1]


def plate_share(charts: Sequence[Chart]) -> float:
    """Of the figure's height, at most."""
    return plate.usual_size(split(charts)[0])[1] / default_size(charts)[1]
