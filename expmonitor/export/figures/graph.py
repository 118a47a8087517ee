"""Draws a graph of jobs with matplotlib."""

from typing import Any

from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path

from expmonitor.charts.drawing.colours import blended
from expmonitor.charts.drawing.graph import PRINTED_BOX, JobDiagram, curves
from expmonitor.export.figures.text import encodable, shortened

_TONES = {"accent": "#0b7fc2", "running": "#00805d", "quiet": "#a86500", "failed": "#c62828", "muted": "#616e7c"}


def draw_graph(axes: Any, graph: JobDiagram, room: tuple[float, float]) -> None:
    """Draw the graph on axes of that width and height in points."""
    layout, (width, height) = graph.for_print(), PRINTED_BOX
    scale = min(room[0] / layout.width, room[1] / layout.height)  # points for each unit of the layout
    size, codes = max(1.0, 12 * scale), [Path.MOVETO, *[Path.CURVE4] * 3]
    for points in curves(layout.lines.values()):
        axes.add_artist(PathPatch(Path(points, codes), fill=False, color="#9aa5b1", linewidth=1.2 * scale))
    for location, box in graph.boxes.items():
        (x, y), colour, indent = layout.corners[location], _TONES[box.tone], 7
        frame = FancyBboxPatch((x, y), width, height, "round,pad=0,rounding_size=5", edgecolor=colour)
        frame.set(facecolor=blended(colour, "#ffffff", 0.1 * box.has_begun), linestyle="-" if box.has_begun else "--")
        frame.set(linewidth=scale * (3 if box.is_best else 1.2))
        axes.add_artist(frame)
        if box.thumbnail is not None:
            up, across = ((height - 8) * edge / max(box.thumbnail.shape) for edge in box.thumbnail.shape)
            extent, indent = (x + 4, x + 4 + across, y + 4 + up, y + 4), height + 2
            axes.imshow(box.thumbnail, "gray", vmin=0, vmax=255, extent=extent, aspect="auto", zorder=2)
        state = " · ".join(filter(None, (box.state, box.alias)))
        lines = (box.title, {"weight": "bold"}), (state, {"c": colour}), (box.summary, dict[str, str]())
        for row, (text, look) in enumerate(lines):
            text = shortened(encodable(text), (width - indent - 4) * scale / (1 if row else 1.15), size)
            axes.text(x + indent, y + 17 + 15 * row, text, size=size, in_layout=False, **look)
    spare = (room[0] / scale - layout.width) / 2
    axes.set(xlim=(-spare, layout.width + spare), ylim=(room[1] / scale, 0))
