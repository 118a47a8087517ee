"""The automatic colours of runs, a separate set for the parts of one run, and the colour maps of pictures."""

from functools import cache, lru_cache

import numpy as np

from expmonitor.model.data import Array

# Okabe and Ito's colours, then Tol's muted ones: those that show on both white and near-black.
PALETTE = (
    *("#0b7fc2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),
    *("#999933", "#aa4499", "#44aa99", "#7766cc", "#cc6677", "#8a8a8a"),
)
GREY = "#8a8a8a"  # for what belongs to no run; only a saved workspace can give it to a run
FIRST_COLOURS = tuple(each for each in PALETTE if each != GREY)

# Ottosson's Oklab, in which distance is about the difference that the eye sees.
_TO_CONES = ((0.412221, 0.536333, 0.051446), (0.211903, 0.680700, 0.107397), (0.088302, 0.281719, 0.629979))
_TO_OKLAB = ((0.210454, 0.793618, -0.004072), (1.977998, -2.428592, 0.450594), (0.025904, 0.782772, -0.808676))


def _linear(rgb: Array) -> Array:
    level = rgb / 255
    return np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)


def _oklab(rgb: Array) -> Array:
    return np.cbrt(_linear(rgb) @ np.transpose(_TO_CONES)) @ np.transpose(_TO_OKLAB)


@cache
def _candidates() -> tuple[list[str], Array]:
    """Return a few thousand moderately saturated colours that show in both themes, and their Oklab values."""
    rgb = np.mgrid[3:256:10, 3:256:10, 3:256:10].reshape(3, -1).T
    places, luminance = _oklab(rgb), _linear(rgb) @ (0.2126, 0.7152, 0.0722)
    chroma = np.hypot(places[:, 1], places[:, 2])
    kept = (luminance > 0.13) & (luminance < 0.42) & (chroma > 0.06) & (chroma < 0.22)
    return [f"#{bytes(each).hex()}" for each in rgb[kept].tolist()], places[kept]


@cache
def _sequence(count: int) -> tuple[str, ...]:
    """Return the palette and `count` more colours, each as far as possible from all those before it."""
    names, places = _candidates()
    taken = _oklab(np.array([list(bytes.fromhex(each[1:])) for each in PALETTE]))
    distances = ((places[:, None] - taken) ** 2).sum(axis=2).min(axis=1)
    colours, axes = list(FIRST_COLOURS), places.T.copy()  # numpy is much quicker along contiguous rows
    for _ in range(min(count, len(names))):
        farthest = int(distances.argmax())
        colours.append(names[farthest])
        offsets = axes - axes[:, farthest, None]
        np.minimum(distances, np.einsum("ij,ij->j", offsets, offsets), out=distances)
    return tuple(colours)


def distinct_colours(count: int) -> tuple[str, ...]:
    """Return `count` colours, the easiest to tell apart first. There are at most a few thousand."""
    return (FIRST_COLOURS if count <= len(FIRST_COLOURS) else _sequence(1 << count.bit_length()))[:count]


@cache
def _further_colours() -> frozenset[str]:
    return frozenset(_candidates()[0])


def is_automatic_colour(colour: str) -> bool:
    """Return whether the colour is one that runs get automatically. Any other was chosen by the user."""
    return colour in PALETTE or colour in _further_colours()


# Between the hues of the runs' palette, and of a lightness that shows on both white and near-black.
PART_COLOURS = (
    *("#5a55f0", "#9c6b3f", "#6dbb2a", "#e0245e", "#3d7f85", "#bd8cf5"),
    *("#c9a97c", "#3f7d20", "#b92fe0", "#ff8a70", "#6b7399", "#c2b800"),
)


def part_colour(index: int) -> str:
    """Return the colour for the part of a run with that index."""
    return PART_COLOURS[index % len(PART_COLOURS)]


def faded(colour: str, opacity: float) -> str:
    """Return the colour as #rrggbbaa, with its own opacity multiplied by `opacity`."""
    return f"{colour[:7]}{round(opacity * int(colour[7:] or 'ff', 16)):02x}"


@lru_cache(maxsize=512)
def blended(colour: str, background: str, opacity: float) -> str:
    """Return the opaque colour that results from drawing `colour` on the background with that opacity."""
    pairs = zip(bytes.fromhex(colour[1:7]), bytes.fromhex(background[1:7]), strict=True)
    return "#" + bytes(round(opacity * above + (1 - opacity) * below) for above, below in pairs).hex()


DIVERGING = "diverging"
COLOUR_MAPS = {
    "grey": ("000000", "ffffff"),
    "inverted": ("ffffff", "000000"),
    "viridis": ("440154", "472d7b", "3b528b", "2c728e", "21918c", "28ae80", "5ec962", "addc30", "fde725"),
    "magma": ("000004", "1d1147", "51127c", "832681", "b73779", "e75263", "fc8961", "fec488", "fcfdbf"),
    DIVERGING: ("053061", "2f79b5", "87beda", "f7f7f7", "f09c7b", "c43c3c", "67001f"),
}


def colour_table(name: str) -> Array:
    """Return a colour map as 256 rows of red, green and blue bytes."""
    stops = np.array([list(bytes.fromhex(stop)) for stop in COLOUR_MAPS.get(name, COLOUR_MAPS["grey"])])
    positions = np.linspace(0, len(stops) - 1, 256)
    return np.column_stack([np.interp(positions, range(len(stops)), band) for band in stops.T]).round().astype(np.uint8)
