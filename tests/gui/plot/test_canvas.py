"""What the mouse does to a canvas, and where the canvas draws."""

from dataclasses import replace

import numpy as np
import pytest
from PyQt5 import sip
from PyQt5.QtCore import QEvent, QPoint, QPointF, QRectF, Qt
from PyQt5.QtGui import QMouseEvent, QPainter, QWheelEvent
from PyQt5.QtWidgets import QApplication

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.chart import Chart, Guide, Line, Picture
from expmonitor.gui.plot.canvas import Canvas
from expmonitor.gui.plot.legend import Legend

CURVE = Chart("", "Step", "loss", (Line("a", "loss", "#0000ff", Trace(np.arange(101.0), np.arange(101.0))),))
IMAGE = Chart("", picture=Picture(np.array([[0.0, 0], [0, 1]]), (0, 100, 0, 100), (0, 1), unit="Å"))


@pytest.fixture
def canvas(qapp):
    made = Canvas()
    made.resize(600, 402)
    made.show()
    made.moves, made.clicks = [], []
    made.moved.connect(made.moves.append)
    made.clicked.connect(lambda *at: made.clicks.append(at))
    yield made
    sip.delete(made)


def drag(canvas, start, end, button=Qt.LeftButton):
    for kind, point, changed, held in (
        (QEvent.MouseButtonPress, start, button, button),
        (QEvent.MouseMove, end, Qt.NoButton, button),
        (QEvent.MouseButtonRelease, end, button, Qt.NoButton),
    ):
        QApplication.sendEvent(canvas.viewport(), QMouseEvent(kind, canvas.place(*point), changed, held, Qt.NoModifier))


def wheel(canvas, turn):
    at = QPointF(canvas.area.center())
    screen = QPointF(canvas.mapToGlobal(at.toPoint()))
    event = QWheelEvent(at, screen, QPoint(), QPoint(0, turn), Qt.NoButton, Qt.NoModifier, Qt.NoScrollPhase, False)
    QApplication.sendEvent(canvas.viewport(), event)
    return event.isAccepted()


def test_a_drag_asks_for_a_range_and_the_view_stays_until_the_owner_sets_it(canvas):
    canvas.draw(CURVE, (0, 100))
    before = canvas.place(20, 20)
    drag(canvas, (50, 50), (30, 80), Qt.RightButton)
    drag(canvas, (50, 50), (30, 80))
    assert canvas.moves == [pytest.approx((20, 120), abs=0.3)]
    assert canvas.place(20, 20) == before and not canvas.clicks


def test_the_wheel_is_left_to_a_page_that_scrolls(canvas):
    canvas.draw(CURVE, (0, 100))
    assert wheel(canvas, 120) and canvas.moves == [pytest.approx((10.7, 89.3), abs=0.1)]
    canvas.wheel_zooms = False
    assert not wheel(canvas, 120) and len(canvas.moves) == 1


def test_on_a_slice_the_left_button_points_and_the_middle_one_pans_within_the_picture(canvas):
    canvas.is_slice = True
    canvas.draw(IMAGE, (10, 60), (10, 60))
    drag(canvas, (20, 20), (40, 50))
    assert canvas.clicks[-1] == pytest.approx((40, 50), abs=0.2) and not canvas.moves
    drag(canvas, (20, 50), (50, 30), Qt.MiddleButton)
    assert np.ravel(canvas.moves) == pytest.approx([0, 50, 30, 80], abs=0.2)


def test_a_picture_is_drawn_with_y_upward(canvas):
    canvas.draw(IMAGE)
    image = canvas.grab().toImage()
    corners = [image.pixelColor(canvas.place(x, y).toPoint()).lightness() for x in (25, 75) for y in (25, 75)]
    assert corners == [0, 0, 0, 255]


def test_a_canvas_that_is_smaller_than_its_margins_has_no_plot_area(canvas):
    canvas.resize(60, 50)
    canvas.draw(CURVE, (0, 100), (1e-300, 2e-300))
    assert canvas.area.width() == 0 and not canvas.area.contains(canvas.area.center())


def written(monkeypatch, widget):
    """Paint the widget, and return the arguments with which each text was drawn."""
    calls = {}
    monkeypatch.setattr(QPainter, "drawText", lambda self, *given: calls.update({given[-1].strip(): given[:-1]}))
    widget.grab()
    return calls


def test_the_label_of_a_guide_at_the_top_goes_below_it(canvas, monkeypatch):
    canvas.draw(replace(CURVE, guides=(Guide("y", 104, "best"), Guide("y", 50, "half"))))
    texts = written(monkeypatch, canvas)
    assert texts["best"][0].y() > canvas.place(0, 104).y() and texts["half"][0].y() < canvas.place(0, 50).y()


def test_a_narrow_colour_bar_keeps_its_numbers_whole(opened, runs, monkeypatch):
    legend = Legend(opened(runs).model)
    legend.resize(180, 0)
    legend.show_for(replace(IMAGE, picture=replace(IMAGE.picture, levels=(-0.00393, 0.0337))))
    texts = written(monkeypatch, legend)
    assert all(QRectF(legend.rect()).contains(texts[number][0]) for number in ("-0.00393", "0.0337"))
    sip.delete(legend)
