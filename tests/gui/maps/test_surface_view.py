import numpy as np
import pytest
from PyQt5.QtCore import QPoint, QPointF, Qt
from PyQt5.QtGui import QWheelEvent
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication
from support.balls import cone, width_of, write_local_resolution
from support.clicks import choose
from support.writers import write_cryo, write_map

from expmonitor.charts import catalogue
from expmonitor.charts.maps.slices import MapName
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.maps.surface import SurfaceCard
from expmonitor.gui.maps.views import Difference, SideBySide


def at_rest(user, card):
    user.until(lambda: card.canvas.drawn and card.is_refined)
    return card.canvas.drawn


def type_level(view, text):
    view.controls.level.selectAll()
    QTest.keyClicks(view.controls.level, text)
    QTest.keyClick(view.controls.level, Qt.Key_Return)


def middle(user, card):
    """Of the ball, in the canvas's pixels."""
    filled = at_rest(user, card).chart.picture.rgba[:, ::-1, 3] > 0
    return (np.argwhere(filled).mean(axis=0) + 0.5) / filled.shape * (card.canvas.width(), card.canvas.height())


@pytest.fixture
def ball(runs, opened):
    write_map(runs / "a.mrc", cone())
    user = opened(runs / "a.mrc")
    view = user.tab("Density").view
    at_rest(user, view.surface)
    return user, view


def test_a_typed_level_shows_in_both_units_and_bad_text_changes_nothing(ball):
    (user, view), level = ball, cone().mean() + 3 * cone().std()
    type_level(view, "3 sigma")
    assert at_rest(user, view.surface).level == pytest.approx(level, rel=1e-3)
    assert (view.controls.level.text(), view.controls.other_unit.text()) == ("3σ", f"= {level:.3g}")
    type_level(view, "high")
    assert at_rest(user, view.surface).level == pytest.approx(level, rel=1e-3)
    assert view.controls.problem.isVisible() and "'high' is not a level" in view.controls.problem.text()
    type_level(view, "0.5")
    assert width_of(at_rest(user, view.surface).chart.picture) == pytest.approx(30, abs=0.5)
    assert view.controls.other_unit.text() == f"= {(0.5 - cone().mean()) / cone().std():.3g}σ"
    assert not view.controls.problem.isVisible()


def test_it_pans_with_the_pointer_and_zooms_about_it(ball):
    user, view = ball
    type_level(view, "0.85")
    canvas, start = view.surface.canvas, middle(user, view.surface)
    user.mouse(canvas, QPoint(100, 100), QPoint(140, 75), button=Qt.RightButton)
    panned = middle(user, view.surface)
    assert panned - start == pytest.approx((40, -25), abs=1)
    at = QPointF(*(panned + (30, 20)))
    wheel = QWheelEvent(at, at, QPoint(), QPoint(0, 240), Qt.NoButton, Qt.NoModifier, Qt.NoScrollPhase, False)
    QApplication.sendEvent(canvas, wheel)
    zoom = view.map_view.surface.zoom
    assert zoom > 1.2 and middle(user, view.surface) == pytest.approx(panned + np.multiply((30, 20), 1 - zoom), abs=1)
    user.act("reset")
    assert middle(user, view.surface) == pytest.approx(start, abs=1)


def test_it_says_that_it_is_reduced_only_while_it_moves(ball):
    user, view = ball
    canvas, notes = view.surface.canvas, []
    canvas.update = lambda: notes.append(canvas.notes)
    user.mouse(canvas, QPoint(100, 100), QPoint(140, 75))
    at_rest(user, view.surface)
    assert "reduced" in notes[0] and notes[-1] == ""


def test_enlarged_it_fills_the_tab_and_a_workspace_draws_the_same_view(ball):
    user, view = ball
    view.surface.enlarge.click()
    type_level(view, "0.5")
    view.controls.near.setValue(350)
    shown, canvas = at_rest(user, view.surface).chart.picture, view.surface.canvas
    assert canvas.width() > 0.9 * view.width()
    assert shown.extent[1] / shown.extent[3] == pytest.approx(canvas.width() / canvas.height(), rel=0.01)
    (spec,), (chart,) = user.window.tabs.panel.specs(), view.charts()
    again = catalogue.build(catalogue.parse_key(catalogue.stored_key(spec)), user.model.context)
    assert again.notes == chart.notes and again.picture.extent == pytest.approx(shown.extent, rel=0.01)
    assert width_of(again.picture) == pytest.approx(width_of(shown), abs=0.4) and width_of(shown) < 29
    view.surface.menu_actions()["Export…"]()
    user.dialog(ExportDialog).reject()
    user.act("shrink")
    assert len(view.charts()) == 4


def test_a_new_version_of_the_map_does_not_move_the_view(runs, opened):
    user = opened(write_cryo(runs, density=cone()))
    card = user.tab("Density").view.surface
    before = at_rest(user, card)
    write_cryo(runs, 30, density=9 * cone(at=(8, 0, 0)) ** 4)
    user.until(lambda: card.canvas.drawn.span[1] > 2)
    after = at_rest(user, card)
    assert after.framing == before.framing
    assert min(after.chart.picture.extent[1::2]) == pytest.approx(min(before.chart.picture.extent[1::2]))


def test_side_by_side_encloses_equal_volumes_at_one_scale(runs, opened):
    write_map(runs / "a.mrc", cone()), write_map(runs / "b.mrc", cone(64, 1.0, height=50), 1.0)
    user = opened(runs / "a.mrc", runs / "b.mrc")
    user.until(lambda: len(user.steps()) == 2)
    user.model.select(str(runs / "a.mrc"))
    panel = user.tab("Density")
    choose(panel.mode, SideBySide)
    user.until(lambda: len(panel.charts()) == 4)
    type_level(panel.view, "0.5")
    first, second = (at_rest(user, card) for card in panel.view.findChildren(SurfaceCard))
    assert (first.level, second.level) == pytest.approx((0.5, 25), rel=0.02)
    assert first.chart.picture.extent[3] == pytest.approx(second.chart.picture.extent[3], rel=0.02)
    assert "equal volumes" in panel.view.note.text()
    assert catalogue.build(panel.specs()[-1], user.model.context).notes == panel.charts()[-1].notes


def test_local_resolution_colours_its_job_unasked_and_another_map_when_chosen(sshd, runs, opened):
    job = write_local_resolution(runs / "LocalRes/job002")
    write_map(runs / "a.mrc", cone())
    user = opened(runs / "a.mrc", f"cluster:{job}")
    user.until(lambda: len(user.steps()) == 2)
    user.model.select(str(runs / "a.mrc"))
    view = user.tab("Density").view
    assert not at_rest(user, view.surface).chart.picture.has_colour_bar
    choose(view.controls.colouring, MapName(f"cluster:{job}", "local_resolution"))
    user.until(lambda: view.surface.canvas.drawn and view.surface.canvas.drawn.chart.picture.has_colour_bar)
    user.model.select(f"cluster:{job}")
    user.until(lambda: view.surface.caption.text() == "surface of the filtered map")
    figure = at_rest(user, view.surface).captioned()
    assert figure.notes[1] == "surface of the filtered map" and figure.notes[2].startswith("level ")
    assert 2 < np.nanmin(at_rest(user, view.surface).chart.picture.values) < 5
    assert view.surface.isVisible() and "grey has no value" in view.surface.canvas.notes


def test_a_damaged_first_map_does_not_blank_the_surface_beside_it(runs, opened):
    write_map(runs / "a.mrc", cone()), write_map(runs / "b.mrc", cone())
    with (runs / "a.mrc").open("r+b") as file:
        file.seek(12)
        file.write(b"\x04")  # a mode that is not read
    user = opened(runs / "a.mrc", runs / "b.mrc")
    user.until(lambda: len(user.steps()) == 2)
    user.model.select(str(runs / "a.mrc"))
    panel = user.tab("Density")
    choose(panel.mode, SideBySide)
    user.until(lambda: len(panel.view.findChildren(SurfaceCard)) == 2)
    first, second = panel.view.findChildren(SurfaceCard)
    assert "not matched: the first map is missing" in at_rest(user, second).chart.notes
    assert "mode 4" in first.canvas.message


def test_the_slices_of_a_difference_say_that_it_was_resampled(runs, opened):
    write_map(runs / "a.mrc", cone(), 1.0)
    write_map(runs / "b.mrc", cone()[::2, ::2, ::2], 2.0)
    user = opened(runs / "a.mrc", runs / "b.mrc")
    panel = user.tab("Density")
    choose(panel.mode, Difference)
    user.until(lambda: len(panel.charts()) == 4)
    for card in panel.view.orthogonal.slices:
        assert card.caveats.isVisible()
        assert sum("resampled to" in note and "at 2 Å" in note for note in card.chart.notes) == 1


def test_the_level_of_one_map_is_not_shown_while_the_next_loads(runs, opened):
    write_map(runs / "a.mrc", cone())
    user = opened(runs / "a.mrc")
    view = user.tab("Density").view
    user.until(lambda: view.surface.canvas.drawn and view.surface.is_refined)
    assert view.controls.level.text()
    run = view.model.context.selected_run
    view.surface.show_map(MapName(run.location, run.volumes[0].name), fit=True)
    assert (view.controls.level.text(), view.controls.other_unit.text()) == ("", "")
    user.until(lambda: view.surface.canvas.drawn)
    assert view.controls.level.text() == f"{view.surface.canvas.drawn.level:.3g}"
