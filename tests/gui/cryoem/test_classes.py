import numpy as np
from gemmi import cif
from PyQt5.QtCore import QEvent, Qt
from PyQt5.QtGui import QHelpEvent
from PyQt5.QtWidgets import QApplication, QFileDialog, QToolTip
from support import sample
from support.classifications import write_classes
from support.clicks import choose

from expmonitor.gui.maps.views import Gallery


def shown(user):
    panel = user.tab("Classes")
    user.until(lambda: panel.tiles.gallery and panel.tiles.gallery.tiles)
    return panel


def click(user, panel, number):
    user.mouse(panel.tiles, panel.tiles.places()[number].center())


def saved_classes(path):
    return sorted(map(int, cif.read_file(str(path))["particles"].find_values("_rlnClassNumber")))


def test_a_hundred_classes_are_on_one_screen_with_their_first_row_on_top(runs, opened, tmp_path):
    user = opened(write_classes(runs / "Class2D/job001", range(100)))
    panel = shown(user)
    places = panel.tiles.places()
    assert list(places) == list(range(100, 0, -1))
    assert all(map(panel.tiles.viewport().rect().contains, places.values()))
    screen, side = panel.tiles.viewport().grab().toImage(), panel.tiles.side
    assert [screen.pixelColor(side - 4, y).red() > 200 for y in (0, side - 1)] == [True, False]
    choose(panel.order, "resolution")
    user.until(lambda: panel.tiles.gallery.order == (*range(2, 101), 1))
    click(user, panel, 3)
    user.qtbot.mouseClick(panel.tiles.viewport(), Qt.LeftButton, Qt.ShiftModifier, panel.tiles.places()[6].center())
    click(user, panel, 4)
    assert panel.total.text() == "3 of 100 classes selected: 11 of 4,950 particles (0.2%)"
    panel.save_numbers.click()
    user.save_as(tmp_path / "numbers.txt")
    assert (tmp_path / "numbers.txt").read_text() == "3\n5\n6\n"
    panel.tiles.size_slider.setValue(100)
    assert panel.tiles.side == 140 and panel.tiles.verticalScrollBar().maximum() > 0
    tiles = user.tab("Density").view.tiles
    user.until(lambda: tiles.gallery and tiles.gallery.images)
    image = tiles.gallery.images[100]
    assert image[:, -1].all() and not image[:, :-1].any()


def test_particles_are_fetched_to_be_saved_and_the_choice_outlasts_an_iteration(
    sshd, runs, opened, tmp_path, monkeypatch
):
    monkeypatch.setattr("expmonitor.readers.relion.particles.SMALL", 0)  # as for a file too large to come unasked
    job = write_classes(runs / "Class3D/job001", (2, 8), (1, 1), shares=(0.3, 0.7))
    user = opened(f"cluster:{job}")
    panel = shown(user)
    click(user, panel, 2)
    assert panel.total.text() == "1 of 2 classes selected: ~7 of ~10 particles (70.0%)"
    assert "estimated" in panel.tiles.note.text()
    panel.save_particles.click()
    user.save_as(tmp_path / "good.star")
    assert saved_classes(tmp_path / "good.star") == [2] * 8
    user.until(lambda: panel.total.text() == "1 of 2 classes selected: 8 of 10 particles (80.0%)")
    write_classes(job, (1, 9), (1, 1), number=2)
    user.until(lambda: "~9 of" in panel.total.text())


def test_nothing_is_saved_into_the_job(runs, opened):
    job = write_classes(runs / "Class3D/job001", (2, 8), (1, 1))
    before = (job / "run_it001_data.star").read_bytes()
    user = opened(job)
    panel = shown(user)
    click(user, panel, 1)
    user.act("particles")
    dialog = user.dialog(QFileDialog)
    dialog.fileSelected.emit(str(job / "run_it001_data.star"))
    dialog.reject()
    user.until(lambda: "outside the job" in user.window.banner.text.text())
    assert (job / "run_it001_data.star").read_bytes() == before


def test_the_density_tab_gives_3d_classes_one_contrast(runs, opened):
    user = opened(write_classes(runs / "Class3D/job001", (2, 8), (0.25, 1)))
    panel = user.tab("Density")
    choose(panel.mode, Gallery)
    tiles = panel.view.tiles
    user.until(lambda: tiles.gallery and len(tiles.gallery.tiles) == 2)
    assert np.allclose(tiles.gallery.levels, (0, 10 / 16))
    assert tiles.note.isVisible() and tiles.note.text() == "Iteration 1 · projections along z, at one contrast"
    at = tiles.places()[2].center()
    QApplication.sendEvent(tiles.viewport(), QHelpEvent(QEvent.ToolTip, at, tiles.mapToGlobal(at)))
    assert "class002" in QToolTip.text() and "Mean along the axis: 0.625" in QToolTip.text()


def test_the_good_class_of_a_real_job_is_chosen_and_saved(opened, tmp_path):
    user = opened(sample("projects/groel/Class3D/job008"))
    panel = shown(user)
    tiles = panel.tiles.gallery.tiles
    assert tiles[1].std() < 0.6 * tiles[4].std()  # its map is half as strong
    assert panel.table.as_shown().rows[0] == (4, "", 403, 40.4, 18.0, "–", "–", 92.1)
    click(user, panel, 4)
    panel.save_particles.click()
    user.save_as(tmp_path / "good.star")
    assert saved_classes(tmp_path / "good.star") == [4] * 403
