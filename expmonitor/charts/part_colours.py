"""Colours for the parts of one run, such as its phases or its forms of FSC. No run is dealt one of them."""

from __future__ import annotations

# Between the hues of the runs' palette, and of a lightness that shows on both white and near-black.
PART_COLOURS = (
    *("#5a55f0", "#9c6b3f", "#6dbb2a", "#e0245e", "#3d7f85", "#bd8cf5"),
    *("#c9a97c", "#3f7d20", "#b92fe0", "#ff8a70", "#6b7399", "#c2b800"),
)


def part_colour(index: int) -> str:
    return PART_COLOURS[index % len(PART_COLOURS)]
