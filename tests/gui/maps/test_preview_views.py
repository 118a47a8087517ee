"""What the window shows of a map that is still on its host, through a real sshd."""

import mrcfile
import numpy as np
import pytest
from support import age
from support.classifications import write_classes
from support.clicks import choose
from support.writers import write_map

from expmonitor.gui.maps.views import Gallery, SideBySide

DATA = np.random.default_rng(0).random((40, 48, 56), np.float32)


@pytest.fixture(autouse=True)
def restless(monkeypatch):
    """No map comes whole unless it is needed, or a test lets the view rest."""
    monkeypatch.setattr("expmonitor.gui.maps.previews.REST_MS", 600_000)
    monkeypatch.setattr("expmonitor.readers.maps.FETCHED_UNASKED", 0)
    monkeypatch.setattr("expmonitor.sync.fetch.previewer.SMALL_MAP", 0)


@pytest.fixture
def place(sshd, runs):
    write_map(runs / "big.mrc", DATA)
    age(runs, 60)
    return f"cluster:{runs}/big.mrc"


def rest(user, monkeypatch):
    monkeypatch.setattr("expmonitor.gui.maps.previews.REST_MS", 1)
    user.window.bridge.previews.set_playing(False)


def whole_maps(user):
    return [volume.file for each in user.model.runs for volume in each.run.volumes if volume.version]


def flat(panel):
    """The slices or projections, without the surfaces."""
    return [chart for chart in panel.charts() if not chart.title.startswith("Surface")]


def titles(panel):
    return [chart.title for chart in flat(panel)]


def previewed(user):
    panel = user.tab("Density")
    user.until(lambda: [title.endswith("(preview)") for title in titles(panel)] == [True] * 3)
    return panel


def test_slices_come_first_and_the_whole_map_moves_nothing(place, opened, monkeypatch):
    user = opened(place)
    panel = previewed(user)
    card = panel.view.orthogonal.slices[0]
    for chart, plane in zip(flat(panel), (DATA[:, :, 28], DATA[:, 24], DATA[20]), strict=True):
        assert np.array_equal(chart.picture.values, plane) and "Preview, exact" in chart.notes
    assert card.caveats.isVisible() and card.caveats.text() == "Preview, exact"
    user.until(lambda: panel.view.surface.canvas.image)
    card.slider.setValue(7)
    panel.map_view.set_slice_options(levels=(0.2, 0.7))
    user.until(lambda: "XY slice, z = 14 Å (preview)" in titles(panel))
    assert np.array_equal(card.chart.picture.values, DATA[:, :, 7]) and not whole_maps(user)
    user.wheel(card.canvas, 240)
    zoom, extent = card._zoom, card.chart.picture.extent
    rest(user, monkeypatch)
    user.until(lambda: "XY slice, z = 14 Å" in titles(panel))
    assert zoom and (card._zoom, card.chart.picture.extent, card.chart.picture.levels) == (zoom, extent, (0.2, 0.7))
    assert not card.caveats.isVisible()


def test_offline_a_slice_that_was_seen_is_shown_and_another_says_why_not(place, opened):
    first = opened(place)
    previewed(first)
    first.window.close()
    user = opened(place, offline=True)
    panel = user.tab("Density")
    user.until(lambda: len(flat(panel)) == 3)
    card = panel.view.orthogonal.slices[0]
    assert np.array_equal(card.chart.picture.values, DATA[:, :, 28])
    card.slider.setValue(7)
    user.until(lambda: not card.chart)
    assert card.title.text() == "XY slice, z = 14 Å" and len(flat(panel)) == 2
    assert card.message.text() == "This slice is not in the cache. It will come when cluster is live."
    choose(panel.kind, True)
    user.until(lambda: card.message.text().startswith("This waits for the whole map. big.mrc is not in the cache."))
    assert not flat(panel)


def test_an_enlarged_surface_asks_for_its_own_preview(place, opened):
    user = opened(place)
    user.window.map_view.enlarge_surface(True)
    canvas = user.tab("Density").view.surface.canvas
    user.until(lambda: canvas.drawn)
    assert "Preview" in canvas.notes and not whole_maps(user)


def test_a_saved_map_waits_for_the_whole_map(place, opened, tmp_path):
    user = opened(place)
    panel = previewed(user)
    panel.save_to(tmp_path / "saved.mrc")
    user.until((tmp_path / "saved.mrc").exists)
    assert np.array_equal(mrcfile.read(tmp_path / "saved.mrc").T, DATA)


def test_choosing_projections_fetches_the_map(place, opened):
    user = opened(place)
    panel = previewed(user)
    choose(panel.kind, True)
    user.until(lambda: titles(panel)[:1] == ["XY projection"])
    assert np.allclose(flat(panel)[0].picture.values, DATA.mean(axis=2))


def test_maps_side_by_side_are_previewed(place, runs, opened):
    write_map(runs / "other.mrc", DATA * 2)
    age(runs, 60)
    user = opened(f"cluster:{runs}")
    user.until(lambda: len(user.model.runs) == 2 and all(each.run.volumes for each in user.model.runs))
    user.model.tick([each.run.location for each in user.model.runs], True)
    panel = user.tab("Density")
    choose(panel.mode, SideBySide)
    user.until(lambda: titles(panel) == ["XY slice, z = 56 Å (preview)"] * 2)
    assert sorted(chart.picture.values[3, 4] for chart in flat(panel)) == [DATA[3, 4, 28], 2 * DATA[3, 4, 28]]
    assert not whole_maps(user)


def test_a_stack_is_counted_from_its_header_and_shows_its_images(sshd, runs, opened):
    write_map(runs / "images.mrcs", DATA)
    age(runs, 60)
    user = opened(f"cluster:{runs}/images.mrcs")
    panel = user.tab("Density")
    tiles = panel.view.tiles
    user.until(lambda: tiles.gallery and {1, 2} <= tiles.gallery.images.keys())
    assert np.array_equal(tiles.gallery.images[2], DATA[:, ::-1, 1]) and "Preview" in tiles.note.text()
    assert len(tiles.gallery.order) == 56 and 56 not in tiles.gallery.images
    tiles.verticalScrollBar().setValue(tiles.verticalScrollBar().maximum())
    user.until(lambda: 56 in tiles.gallery.images)
    assert np.array_equal(tiles.gallery.images[56], DATA[:, ::-1, 55]) and not whole_maps(user)


def test_playing_fetches_no_whole_map(sshd, runs, opened, monkeypatch):
    for number in (1, 2, 3, 4):
        job = write_classes(runs / "Class3D/job001", (10,), (number,), number=number)
    age(runs, 60)
    user = opened(f"cluster:{job}")
    panel = user.tab("Density")
    user.until(lambda: len(whole_maps(user)) == 1)
    newest = whole_maps(user)
    monkeypatch.setattr("expmonitor.gui.maps.previews.REST_MS", 100)
    panel.timeline.play.click()
    seen = set()
    user.until(lambda: seen.update(each.notes[0][-1] for each in flat(panel)) or panel.timeline.play.text() == "Play")
    assert seen == set("1234") and whole_maps(user) == newest


def test_classes_show_slices_until_their_projections_can_be_made(sshd, runs, opened, monkeypatch):
    monkeypatch.setattr("expmonitor.sync.fetch.downloader.Downloader._is_fetched_by_default", only_data)
    job = write_classes(runs / "Class3D/job001", (2, 8), (1, 2))
    age(runs, 60)
    user = opened(f"cluster:{job}")
    density = user.tab("Density")
    choose(density.mode, Gallery)
    user.until(lambda: density.view.tiles.gallery and len(density.view.tiles.gallery.tiles) == 2)
    assert "Preview: slices along z" in density.view.tiles.note.text()
    panel = user.tab("Classes")
    user.until(lambda: panel.tiles.gallery and len(panel.tiles.gallery.tiles) == 2)
    assert (
        "Preview: slices" in panel.tiles.note.text()
        and "projections wait for the whole maps" in panel.tiles.note.text()
    )
    assert any(note.startswith("Preview") for note in flat(panel)[0].notes) and not whole_maps(user)
    rest(user, monkeypatch)
    user.until(lambda: panel.tiles.gallery.note.startswith("projections along"))


def only_data(downloader, policy, is_cached):
    """As while large maps are still on their way."""
    return not policy.is_map


def test_a_filter_waits_for_the_whole_map(place, opened):
    user = opened(place)
    panel = previewed(user)
    panel.filters.low_pass.field.setValue(20)
    user.until(lambda: [title.endswith("(filtered)") for title in titles(panel)] == [True] * 3)
    assert whole_maps(user) and flat(panel)[0].picture.values.std() < DATA.std() / 5
