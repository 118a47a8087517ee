"""Clouds of points, whose places and densities are known."""

from itertools import combinations

import numpy as np
import pytest

from expmonitor.charts.chart import Chart
from expmonitor.charts.drawing.scatter import (
    Centre,
    Scatter,
    density_image,
    extent_of,
    number_positions,
    pixel_positions,
)
from expmonitor.export.figures.compose import composed
from expmonitor.export.figures.style import FigureStyle


def scatter_of(points, **fields):
    points = np.asarray(points, float)
    return Scatter(points, extent_of(points), (0, 1), colour="#0000ff", **fields)


def test_each_axis_fits_its_own_values_even_if_they_do_not_spread():
    assert extent_of(np.array([[0.0, -1], [100, 1]])) == pytest.approx((-5, 105, -1.1, 1.1))
    assert extent_of(np.array([[0.0, 1e12]])) == pytest.approx((-0.5, 0.5, 0.95e12, 1.05e12))


def test_a_million_points_keep_their_density_and_a_lone_one_shows():
    crowd = np.random.default_rng(0).normal(size=(1_000_000, 2)) * (20, 10) + (100, 50)
    points, size = np.vstack([crowd, [[290.5, 190.5], [999, 0]]]), (300, 200)
    rgba = density_image(*pixel_positions(points, (0, 300), (0, 200), size), size, "#0000ff", "#000000")
    assert rgba[290, 190].tolist() == [0, 0, 255, 114] and rgba[250, 150, 3] == 0
    # The depth is the root of the density: e^-1 at two standard deviations.
    depths = np.mean([rgba[59:61, 49:51, 3], rgba[139:141, 49:51, 3], rgba[99:101, 29:31, 3], rgba[99:101, 69:71, 3]])
    assert depths / 255 - 0.45 == pytest.approx(np.exp(-1), abs=0.02)
    assert rgba[100, 50, 3] == 255 and rgba[100, 50, 2] < 100


def test_numbers_cover_neither_each_other_nor_a_centre():
    centres = tuple(Centre(50 + at, 50, at) for at in range(4))
    scatter = scatter_of([[0, 0], [100, 100]], centres=(*centres, Centre(500, 0, 9)))
    numbers = number_positions(scatter, (0, 100), (0, 100), (100, 100), lambda text: 8, 10)
    assert [each.cluster for each in numbers] == [0, 1, 2, 3]
    assert all(abs(a.x - b.x) >= 8 or abs(a.y - b.y) >= 10 for a, b in combinations(numbers, 2))
    assert all(abs(a.x - b.x) > 4 or abs(a.y - b.y) > 5 for a in numbers for b in centres)


@pytest.mark.parametrize("count", [400, 20_000])
def test_a_figure_has_dots_for_few_and_an_image_for_many(count):
    points = np.column_stack([np.linspace(0, 100, count), np.linspace(0, 1, count)])
    chart = Chart("Cloud", picture=scatter_of(points, centres=(Centre(50, 0.5, 7),)))
    with composed([chart], (9, 7), FigureStyle()) as figure:
        (axes,) = figure.axes
        assert (*axes.get_xlim(), *axes.get_ylim()) == pytest.approx((-5, 105, -0.05, 1.05))
        assert [text.get_text() for text in axes.texts] == ["7", "7"]  # its halo, and itself
        if count == 400:
            assert not axes.images and np.array_equal(axes.lines[0].get_xydata(), points)
        else:
            inked = axes.images[0].get_array()[..., 3] > 0
            up, across = np.nonzero(inked)
            assert np.allclose(up / inked.shape[0], across / inked.shape[1], atol=0.01)
