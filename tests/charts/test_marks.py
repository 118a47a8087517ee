"""The marks that the window and the figures share."""

import numpy as np
import pytest
from matplotlib.colors import to_hex

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.chart import Chart, Line
from expmonitor.charts.drawing.marks import line_marks, scale_bar
from expmonitor.export.figures.compose import composed
from expmonitor.export.figures.style import FigureStyle


def smoothed(lines, points):
    trace = Trace(np.arange(float(points)), np.arange(float(points)))
    return Chart("loss", lines=(Line("a", "loss", "#0000ff", trace, raw=trace),) * lines, progress=True)


@pytest.mark.parametrize(("lines", "points", "faint", "dots"), [(1, 12, "#0000ff38", 12), (7, 13, "#d6d6ff", 0)])
def test_a_figure_has_the_dots_and_the_faint_raw_data_of_the_window(lines, points, faint, dots):
    chart = smoothed(lines, points)
    marks = line_marks(chart, "#ffffff")
    assert (marks.raw[0].colour, marks.curves[0].has_dots) == (faint, bool(dots))
    with composed([chart], (9, 7), FigureStyle()) as figure:
        raw, *_, curve = figure.axes[0].lines
        assert to_hex(raw.get_color(), keep_alpha=True).startswith(faint) and sum(curve.get_markevery()) == dots


def test_a_scale_bar_is_the_longest_round_length_that_is_allowed():
    assert [scale_bar(128, longest, "Å") for longest in (999, 49, 0.7)] == [(50, "50 Å"), (20, "20 Å"), (0.5, "0.5 Å")]
