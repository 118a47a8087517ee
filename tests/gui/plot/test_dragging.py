"""The quick ways of drawing curves show what the plain ones do."""

import numpy as np
import pytest
from PyQt5 import sip
from PyQt5.QtCore import QPointF, QSize
from PyQt5.QtGui import QColor, QImage, QPainter
from scipy.ndimage import binary_dilation

from expmonitor.analysis.curves.decimation import Columns, Trace
from expmonitor.charts.chart import Chart, Line
from expmonitor.gui.plot.axes import Layout
from expmonitor.gui.plot.canvas import Canvas
from expmonitor.gui.plot.lines_image import LinesImage
from expmonitor.gui.plot.shapes import shapes
from expmonitor.gui.widgets.theme import theme

X = np.arange(1.0, 10_001)
SPIKE, GAP = 5000, slice(6000, 6400)


def many_lines(log_x=False):
    """Falling lines in noise of ±0.05, all with one gap. The first, which the others cover, has a spike."""
    lines = []
    for run in range(20):
        line = 1 - X / 10_000 + run / 200
        raw = line + np.random.default_rng(run).uniform(-0.05, 0.05, len(X))
        raw[SPIKE] += 0.25 * (run == 0)
        raw[GAP] = line[GAP] = np.nan
        lines.append(Line(f"run{run}", "loss", "#0000ff", Trace(X, line), raw=Trace(X, raw)))
    return Chart("loss", lines=tuple(lines), log_x=log_x)


def pixels(image):
    image = image.convertToFormat(QImage.Format_RGB32)
    return np.frombuffer(image.bits().asstring(image.byteCount()), np.uint32).reshape(image.height(), -1)


def place(layout, x, y):
    across = np.interp(layout.to_view(x), layout.view_x, (0, 600))
    return QPointF(across, np.interp(y, layout.y_span, (300, 0)))


def painted(lines, chart, x, y, scale):
    """Return the layout, and which pixels have ink."""
    layout = Layout(chart, x, y, QSize(600, 300), framed=False)
    image = QImage(QSize(600, 300) * scale, QImage.Format_RGB32)
    image.setDevicePixelRatio(scale)
    with QPainter(image) as painter:
        lines.paint(painter, layout, scale)
    return layout, pixels(image) != QColor(theme().card).rgb()


@pytest.mark.parametrize("scale", [1, 1.25, 2])
def test_a_line_is_drawn_where_its_points_are(qapp, scale):
    chart = Chart("", lines=(Line("a", "loss", "#0000ff", Trace(X, (X / 10_000) ** 2)),))
    _, ink = painted(LinesImage(chart), chart, (0, 10_000), (-0.5, 1.5), scale)
    rows, columns = np.nonzero(ink)
    assert len(set(columns)) >= 600 * scale - 1
    assert np.abs((rows + 0.5) / scale - 150 * (1.5 - ((columns + 0.5) / scale / 600) ** 2)).max() < 2.5


@pytest.mark.parametrize(
    ("scale", "log_x", "zoom"), [(1, False, 1), (2, False, 1), (1.25, True, 1), (1, False, 0.95), (1, False, 1.06)]
)
def test_every_frame_of_a_drag_has_the_ink_of_a_full_drawing_with_its_spike_and_gap(qapp, scale, log_x, zoom):
    chart = many_lines(log_x)
    lines = LinesImage(chart)
    for at, left in enumerate(np.linspace(2300, 4800, 11).tolist()):
        x, y = (left, 3 * left if log_x else left + 4500 * zoom**at), (0.1 - at / 50, 1 - at / 100)
        layout, ink = painted(lines, chart, x, y, scale)
        _, full = painted(LinesImage(chart), chart, x, y, scale)
        assert lines.is_draft == (at > 0)
        near = [binary_dilation(each, iterations=round(4 * scale)) for each in (ink, full)]
        assert not (ink & ~near[1]).any() and not (full & ~near[0]).any()
        tip = (place(layout, X[SPIKE], chart.lines[0].raw.y[SPIKE]) * scale).toPoint()
        assert near[0][tip.y(), tip.x()]
        assert not ink[:, round(place(layout, 6200, 0).x() * scale)].any()


def test_at_rest_a_dragged_chart_is_drawn_as_if_it_had_never_moved(qtbot):
    chart, dragged, still = many_lines(), Canvas(), Canvas()
    for canvas in (dragged, still):
        canvas.resize(600, 300)
    dragged.show()
    for left in (2000, 2200, 2400):
        dragged.draw(chart, (left, left + 5000))
        dragged.grab()
    assert dragged.is_draft
    qtbot.waitUntil(lambda: not dragged.is_draft)
    still.draw(chart, (2400, 7400))
    assert dragged.grab().toImage() == still.grab().toImage()
    dragged.draw(chart, (3500, 7400))
    dragged.grab()
    assert not dragged.is_draft, "a notch of the wheel is drawn in full"
    for canvas in (dragged, still):
        sip.delete(canvas)


def test_curves_worked_out_together_are_as_each_alone():
    random, curves = np.random.default_rng(0), []
    for count in random.choice([0, 1, 2, 30], 70):
        low = np.where(random.random(count) < 0.02, np.nan, random.random(count))
        curves.append(Columns(np.sort(random.random(count)), low, low + random.choice([0, 0.1], count)))

    def found(some):
        return shapes(some, (0, 1), (0, 1), (600, 300), 1)

    for curve, shape in zip(curves, found(curves), strict=True):
        (alone,) = found([curve])
        assert (shape.spread, shape.vertical_length) == pytest.approx((alone.spread, alone.vertical_length))
        assert shape.spread == pytest.approx(300 * np.nansum(curve.high - curve.low))
        assert shape.has_gaps == np.isnan(curve.low).any()
        assert shape.envelope() == alone.envelope() and shape.path() == alone.path()
        assert np.array_equal(shape.points(), alone.points(), equal_nan=True)


@pytest.mark.parametrize("count", [1500, 10_000])
@pytest.mark.parametrize("gap", [0, 50])
def test_a_spike_in_noise_is_drawn_to_its_full_height_wherever_it_falls(qapp, count, gap):
    x, y = np.arange(float(count)), np.random.default_rng(0).uniform(-0.1, 0.1, count)
    ups, downs = np.arange(100, count - 50, 61), np.arange(130, count - 50, 61)
    y[ups], y[downs], y[20 : 20 + gap] = 0.9, -0.9, np.nan
    chart = Chart("", lines=(Line("a", "loss", "#0000ff", Trace(x, y)),))
    for right in (count, 1.17 * count, 1.205 * count):
        layout, ink = painted(LinesImage(chart), chart, (0, right), (-1, 1), 1)
        for at in (*ups, *downs):
            tip = place(layout, at, 0.98 * y[at]).toPoint()
            assert ink[tip.y(), tip.x() - 2 : tip.x() + 3].any()
