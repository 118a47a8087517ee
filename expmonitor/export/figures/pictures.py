"""Draws pictures with matplotlib: an image or a scatter on its own axes, or a layout of map images."""

from dataclasses import replace
from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from expmonitor.charts.chart import OUTLINE, Picture
from expmonitor.charts.drawing.colours import colour_table
from expmonitor.charts.drawing.scatter import Dots, Scatter, number_positions, point_marks
from expmonitor.export.figures.image_layout import Box, ImageLayout
from expmonitor.export.figures.text import encodable, small, width_of

POINTS_PER_CM = 72 / 2.54
_INK = "#14181f"
_DENSITY_CELLS = 640, 460  # of a scatter's density image, in about a figure's proportions
_TEXT_STYLES: dict[str, Any] = {"title": {"weight": "bold"}, "note": {"color": "#555555"}}
_TEXT_SIZES = {"title": 7.5, "note": 6.5}


def _colours(picture: Picture) -> ScalarMappable:
    return ScalarMappable(Normalize(*picture.levels), ListedColormap(colour_table(picture.colours) / 255))


def draw_picture(axes: Any, picture: Picture) -> None:
    """Draw the picture and its mask's outline on the axes."""
    pixels, colours = picture.values if picture.rgba is None else picture.rgba, _colours(picture)
    axes.imshow(pixels.swapaxes(0, 1), colours.cmap, colours.norm, origin="lower", extent=picture.extent)
    if picture.outline is not None:
        outline = LineCollection(list(picture.outline), colors=OUTLINE, linewidths=0.7, capstyle="round", gid="mask")
        axes.add_collection(outline, autolim=False)


def draw_colour_bar(axes: Any, picture: Picture) -> Any:
    """Draw the picture's colour bar. Numbers are written in full, since an offset would sit among the titles."""
    bar = axes.figure.colorbar(_colours(picture), cax=axes, label=encodable(picture.quantity))
    bar.ax.yaxis.set_major_formatter(lambda value, _: f"{value:.6g}".replace("e-0", "e-").replace("-", "−"))
    return bar


def draw_images(figure: Figure, layout: ImageLayout, room: tuple[float, float], scale: float) -> None:
    """Draw the layout centred in `room` cm at the figure's top right, magnified with its text by `scale`."""
    width, height = figure.get_size_inches() * 2.54 / scale
    left, top = width - (room[0] / scale + layout.width) / 2, (room[1] / scale - layout.height) / 2

    def place(x: float, y: float) -> tuple[float, float]:
        return (left + x) / width, 1 - (top + y) / height

    def fractions(box: Box) -> tuple[float, float, float, float]:
        return *place(box.left, box.top + box.height), box.width / width, box.height / height

    for picture, box in layout.pictures:
        axes = figure.add_axes(fractions(box))
        axes.set_axis_off()
        draw_picture(axes, picture)
        line = picture.caption_height * box.height / (picture.extent[3] - picture.extent[2]) * POINTS_PER_CM * scale
        for x, y, text in picture.captions:
            axes.text(x, y, encodable(text), size=min(7.5 * scale, 0.8 * line), ha="center", va="top", linespacing=1.1)
    for picture, box in layout.colour_bars:
        bar = draw_colour_bar(figure.add_axes(fractions(box), gid="colour-bar"), picture)
        _style_colour_bar(bar, picture, box, scale)
    for text, box in layout.scale_bars:
        x, y, across, up = fractions(box)
        figure.add_artist(Rectangle((x, y), across, up, facecolor="black", linewidth=0, gid="scale-bar"))
        figure.text(
            *place(box.left + box.width + 0.12, box.top + box.height / 2), text, size=7.5 * scale, va="center_baseline"
        )
    for colour, box in layout.swatches:
        x, y, across, up = fractions(box)
        figure.add_artist(Rectangle((x, y), across, up, facecolor=colour, linewidth=0, gid="swatch"))
    for x, y, text, style in layout.texts:
        figure.text(*place(x, y + 0.24), encodable(text), size=_TEXT_SIZES[style] * scale, **_TEXT_STYLES[style])


def _style_colour_bar(bar: Any, picture: Picture, box: Box, scale: float) -> None:
    bar.ax.locator_params("y", nbins=max(2, min(5, int(box.height * 1.5))))
    bar.ax.tick_params(labelsize=6.5 * scale, length=2, width=0.5, pad=1.5)
    bar.outline.set_linewidth(0.5)
    bar.set_label(encodable(picture.quantity), size=7 * scale, labelpad=2)


def draw_scatter(axes: Any, scatter: Scatter) -> None:
    """Draw the scatter's points and cluster centres on the axes."""
    x, y = scatter.extent[:2], scatter.extent[2:]
    for mark in point_marks(replace(scatter, chosen=None), x, y, _DENSITY_CELLS, _INK):
        if isinstance(mark, Dots):
            axes.plot(*mark.points.T, "o", color=mark.colour, markersize=mark.width / 2, markeredgewidth=0, gid="dots")
        else:
            axes.imshow(mark.swapaxes(0, 1), origin="lower", extent=scatter.extent, aspect="auto")
    for centre in scatter.centres:
        axes.plot(centre.x, centre.y, "o", color=_INK, markersize=3, markeredgecolor="white", markeredgewidth=0.5)
    axes.set(xlim=x, ylim=y)


def number_clusters(axes: Any, scatter: Scatter, room: tuple[float, float]) -> None:
    """Number the clusters for a plot of that width and height in points, replacing any earlier numbers."""
    for text in list(axes.texts):
        text.remove()
    x, y, size = scatter.extent[:2], scatter.extent[2:], 0.9 * small()
    look = {"size": size, "color": _INK, "ha": "center", "va": "center_baseline"}
    for across, up, cluster in number_positions(scatter, x, y, room, lambda text: width_of(text, size), 0.8 * size):
        # The halo is drawn as outlines, so a second text keeps the number searchable and editable.
        axes.text(across, up, str(cluster), path_effects=[withStroke(linewidth=1.5, foreground="white")], **look)
        axes.text(across, up, str(cluster), **look)
