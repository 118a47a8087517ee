import numpy as np
import pytest
from PyQt5.QtCore import QPoint, Qt
from support.clicks import choose
from support.writers import blobs, write_cryo, write_map, write_relion_iteration

from expmonitor.charts import catalogue
from expmonitor.charts.cryoem.classes import count_text
from expmonitor.gui.maps.slices import SliceCard
from expmonitor.gui.maps.views import Difference, Gallery, SideBySide


def test_crosshair_value_projection_and_levels(runs, opened):
    write_map(runs / "a.mrc", blobs())
    user = opened(runs / "a.mrc")
    panel = user.tab("Density")
    xy, xz, yz = panel.view.orthogonal.slices
    assert user.tabs() == ["Density", "Diagnostics"]
    user.mouse(xy.canvas, xy.canvas.place(19, 31))
    assert np.array_equal(xz.chart.picture.values, blobs()[:, 15]) and np.array_equal(
        yz.chart.picture.values, blobs()[9]
    )
    user.mouse(xy.canvas, xy.canvas.place(19, 31), button=Qt.NoButton)
    assert f"{blobs()[9, 15, 12]:.5g}" in xy.readout.text()
    levels, before = panel.view.contrast.levels, xy.chart.picture.levels
    user.mouse(levels, QPoint(levels.width() - 5, 10), QPoint(levels.width() // 2, 10))
    assert xz.chart.picture.levels[1] < 0.7 * before[1] and not panel.view.contrast.auto.isChecked()
    choose(panel.kind, True)
    user.until(lambda: np.allclose(xy.chart.picture.values, blobs().mean(axis=2)))


def test_the_surface_is_coarse_while_it_turns_and_fine_at_rest(runs, opened):
    user = opened(write_cryo(runs))
    stage = user.tab("Density").view.surface.canvas
    user.until(lambda: stage.image and stage.image.width() >= stage.width() and stage.parent().is_refined)
    before = stage.image.copy()
    sizes = []
    stage.update = lambda: sizes.append(stage.image.width())
    user.mouse(stage, QPoint(100, 100), QPoint(180, 120))
    user.until(lambda: sizes[-1] == before.width())
    assert sizes[0] < stage.width() and stage.image != before


def test_a_click_on_a_curve_goes_to_the_nearest_map_and_play_locks_the_contrast(runs, opened):
    for step in (5, 10):
        write_map(write_cryo(runs) / f"model-{step:06}.mrc", blobs() * step)
    user = opened(runs)
    overview = user.tab("Overview")
    user.until(lambda: overview.cards() and overview.cards()[0].chart)
    canvas = overview.cards()[0].canvas
    user.mouse(canvas, canvas.place(11, 989))
    assert overview.version.text() == "model at step 10"
    panel = user.tab("Density")
    cut = panel.view.orthogonal.slices[0]
    levels = cut.chart.picture.levels
    panel.timeline.play.click()
    user.until(lambda: panel.timeline.play.text() == "Play")
    assert (panel.timeline.where.text(), cut.chart.picture.levels) == ("step 20, the newest", levels)


def test_side_by_side_and_difference(runs, opened):
    write_cryo(runs / "a", density=blobs(32)), write_cryo(runs / "b", density=2 * np.rot90(blobs(32)))
    user = opened(runs)
    user.until(lambda: len(user.steps()) == 2)
    panel = user.tab("Density")
    choose(panel.mode, SideBySide)
    panel.view.fit.click()
    user.until(lambda: len(panel.charts()) == 4 and "turned 90°" in panel.charts()[1].notes[-1])
    first, second = (chart.picture for chart in panel.charts()[:2])
    assert first.levels == second.levels and np.allclose(2 * first.values, second.values, atol=0.05)
    for key in (panel.charts()[1].key, catalogue.stored_key(panel.specs()[1])):
        again = catalogue.build(catalogue.parse_key(key), user.model.context).picture
        assert np.array_equal(again.values, second.values) and again.levels == second.levels
    choose(panel.mode, Difference)
    user.until(lambda: len(panel.charts()) == 4)
    assert [chart.key for chart in panel.charts()] == list(map(catalogue.stored_key, panel.specs()))
    line = np.polyfit(np.rot90(blobs(32)).ravel().astype(float), blobs(32).ravel().astype(float), 1)
    residual = blobs(32) - np.polyval(line, np.rot90(blobs(32)))
    assert np.allclose(panel.charts()[0].picture.values, residual[:, :, 16], atol=1e-5)
    assert "not independent halves" in panel.charts()[3].notes[0]


def test_the_difference_view_shows_the_factor_and_saves_the_difference(sshd, runs, opened, read, tmp_path):
    x, y, _ = np.indices((32, 32, 32)) * 2 * np.pi / 32
    shared, extra = np.sin(x).astype("f4"), np.cos(y).astype("f4")
    write_map(runs / "a.mrc", shared + extra), write_map(runs / "b.mrc", 4 * shared)
    user = opened(f"cluster:{runs}")
    user.until(lambda: len(user.model.context.ticked) == 2)
    panel = user.tab("Density")
    panel.aligned.click()
    choose(panel.mode, Difference)
    user.until(lambda: len(panel.charts()) == 4)
    assert panel.view.orthogonal.slices[0].caveats.text() == "second map scaled by 0.25"
    panel.save.click()
    user.save_as(tmp_path / "saved.mrc")
    assert np.allclose(read(tmp_path / "saved.mrc").volumes[0].load().data, extra, atol=1e-5)


def test_classes_show_their_shares_and_particles_wait_to_be_asked_for(sshd, runs, opened, monkeypatch):
    monkeypatch.setattr("expmonitor.readers.relion.particles.SMALL", 0)
    user = opened(f"cluster:{write_relion_iteration(runs, 1, shares=(0.25, 0.75))}")
    panel = user.tab("Density")
    choose(panel.mode, Gallery)
    user.until(lambda: panel.view.tiles.gallery and len(panel.view.tiles.gallery.tiles) == 2)
    shown = panel.view.tiles.gallery
    captions = [(shown.name(number), count_text(shown.classes, [number])) for number in shown.order]
    assert captions == [("class002", "75.0%"), ("class001", "25.0%")]
    panel = user.tab("Diagnostics")
    user.until(lambda: any(each.fetch.isVisible() for each in panel.cards()))
    card = next(each for each in panel.cards() if each.fetch.isVisible())
    card.fetch.click()
    user.until(lambda: card.chart)
    panel = user.tab("Parameters")
    panel.search.setText("iter 5")
    user.until(lambda: True)
    assert ("  iter", 5) in panel.table.as_shown().rows and len(panel.table.as_shown().rows) < 4


def test_a_map_is_saved_as_it_is_or_aligned_and_handed_to_chimerax(runs, opened, read, tmp_path, monkeypatch):
    (tmp_path / "chimerax").write_text(
        f'#!/bin/sh\n/bin/cp "${{1%/*}}"/*.mrc {tmp_path}/part && /bin/mv {tmp_path}/part {tmp_path}/seen.mrc\n'
    )
    (tmp_path / "chimerax").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    user = opened(write_cryo(runs, density=blobs()))
    panel = user.tab("Density")
    panel.viewer.click()
    user.until((tmp_path / "seen.mrc").exists)
    panel.aligned.click()
    user.act("map")
    user.save_as(tmp_path / "aligned.mrc")
    plain, aligned = (read(tmp_path / name).volumes[0].load().data for name in ("seen.mrc", "aligned.mrc"))
    assert np.array_equal(plain, blobs()) and not np.allclose(aligned, plain, atol=0.1)
    assert abs(aligned.sum() / plain.sum() - 1) < 0.05


def test_a_short_stack_is_drawn_after_scrolling_through_a_long_one(runs, opened):
    write_map(runs / "long.mrcs", np.ones((8, 8, 2000), "f4")), write_map(runs / "short.mrcs", blobs()[:, :, :1])
    user = opened(runs / "long.mrcs", runs / "short.mrcs")
    user.until(lambda: len(user.steps()) == 2)
    user.model.select(str(runs / "long.mrcs"))
    tiles = user.tab("Density").view.tiles
    user.until(lambda: tiles.gallery)
    tiles.verticalScrollBar().setValue(tiles.verticalScrollBar().maximum())
    user.until(lambda: 2000 in tiles.gallery.tiles)
    assert len(tiles.gallery.tiles) < 100
    user.model.select(str(runs / "short.mrcs"))
    user.until(lambda: tiles.gallery and list(tiles.gallery.tiles) == [1])


def side_by_side(runs, opened, **maps):
    for name, (edge, voxel) in maps.items():
        write_map(runs / f"{name}.mrc", blobs(edge), voxel)
    user = opened(*(runs / f"{name}.mrc" for name in maps))
    user.until(lambda: len(user.steps()) == len(maps))
    user.act("all")
    panel = user.tab("Density")
    choose(panel.mode, SideBySide)
    user.until(lambda: len(panel.charts()) == 2 * len(maps))
    return user, panel.view, panel.view.findChildren(SliceCard)


def scales(cards):
    """Pixels to an Ångström, across and up."""
    steps = [card.canvas.place(1, 0) - card.canvas.place(0, 1) for card in cards]
    return [length for step in steps for length in (step.x(), step.y())]


def test_slices_side_by_side_are_at_one_scale_at_any_size_and_zoom(runs, opened):
    user, _, cards = side_by_side(runs, opened, a=(24, 2.0), b=(32, 3.0), c=(48, 1.5))
    large = max(cards, key=lambda card: card.chart.picture.extent)

    def fitting():
        return (min(large.canvas.width(), large.canvas.height()) - 2) / 96

    assert scales(cards) == pytest.approx([before := fitting()] * 6, rel=0.015)
    user.window.resize(1400, 900)
    user.until(lambda: fitting() > before)
    assert scales(cards) == pytest.approx([fitting()] * 6, rel=0.015)
    user.wheel(cards[0].canvas, 360)
    assert scales(cards) == pytest.approx([fitting() / 0.998**360] * 6, rel=0.015)
    user.act("reset")
    cards[0].slider.setValue(3)
    user.until(lambda: True)
    assert scales(cards) == pytest.approx([fitting()] * 6, rel=0.015)


def test_a_map_with_no_pixel_size_fills_its_card_and_is_said_to_be_unmatched(runs, opened):
    _, view, cards = side_by_side(runs, opened, a=(24, 8.0), b=(24, 0.0))
    assert cards[0].canvas.area.height() == pytest.approx(cards[1].canvas.area.height(), rel=0.1)
    assert "no pixel size" in view.note.text()
