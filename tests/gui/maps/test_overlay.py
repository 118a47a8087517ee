import re
from dataclasses import replace
from pathlib import Path

import mrcfile
import numpy as np
import pytest
from support.balls import cone, ramp, write_local_resolution
from support.clicks import choose
from support.writers import blobs, write_map

from expmonitor.charts import catalogue
from expmonitor.charts.drawing.colours import colour_table
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.overlay import overlay_chart
from expmonitor.charts.maps.slices import SliceOptions
from expmonitor.charts.maps.surface import Scene, draw_surface
from expmonitor.charts.maps.surface_options import Framing, Level, SurfaceOptions
from expmonitor.export.figures import image_layout
from expmonitor.gui.maps import chimerax
from expmonitor.gui.maps.views import Difference, Overlay, SideBySide
from expmonitor.model.data import Density, VolumeRole

DOWN_Z = SurfaceOptions(Level(0.5), (1, 0, 0, 0, 1, 0, 0, 0, 1), framing=Framing((0, 0, 0), 32))


def loaded(data, **options):
    return Map(Density(data, (2.0, 2.0, 2.0)), **options)


def seen(picture):
    """Return each pixel's x and y in Å, whether it is drawn, and whether it is more red than blue."""
    shape = np.array(picture.values.shape)
    x, y = (np.indices(shape) - (shape[:, None, None] - 1) / 2) * picture.extent[1] / shape[0]
    return x, y, picture.rgba[..., 3] > 0, picture.rgba[..., 0] > picture.rgba[..., 2]


@pytest.mark.parametrize("fine", [True, False])
def test_two_balls_hide_each_other_by_depth_at_equal_volumes(fine):
    first, second = loaded(cone(at=(-6, 0, 4))), loaded(cone(height=4, at=(6, 0, -4)))
    chart = draw_surface(Scene(first, second=second, labels=("a", "b")), DOWN_Z, (200, 200), fine=fine).chart
    x, y, drawn, is_second = seen(chart.picture)
    squares = [15**2 - (x - at) ** 2 - y**2 for at in (-6, 6)]
    a, b = (np.where(each > 0, np.abs(each) ** 0.5 + z, -99) for each, z in zip(squares, (4, -4), strict=True))
    clear = (np.abs(squares) > 30).all(axis=0) & ((np.abs(a - b) > 1) | (a == -99))
    assert np.array_equal(drawn[clear], (np.maximum(a, b) > -99)[clear])
    assert np.array_equal(is_second[clear], (b > a)[clear])
    assert [each[:2] for each in chart.legend] == [("a", "#0080ff"), ("b", "#ff7f00")]
    assert [colour for colour, _ in image_layout.fitted([chart], 9).swatches] == ["#0080ff", "#ff7f00"]


def test_both_signs_have_a_surface_in_the_colours_of_their_slices():
    data = (cone(at=(-20, 0, 0)) - 0.6).clip(0) - (cone(at=(20, 0, 0)) - 0.6).clip(0)
    chart = draw_surface(Scene(loaded(data, signed=True)), replace(DOWN_Z, level=Level(0.1)), (200, 200)).chart
    x, y, drawn, is_red = seen(chart.picture)
    distance = np.hypot(np.abs(x) - 20, y)
    assert drawn[distance < 8.5].all() and not drawn[distance > 9.5].any()
    assert np.array_equal(is_red[drawn], x[drawn] < 0) and chart.notes[0].startswith("level ±0.1")
    for entry, index in zip(chart.legend, (212, 43), strict=True):
        assert np.allclose(list(bytes.fromhex(entry.colour[1:])), colour_table("diverging")[index], atol=2)


def test_a_map_that_is_only_negative_has_a_surface_by_default():
    picture = draw_surface(Scene(loaded(-cone(), signed=True)), SurfaceOptions(), (80, 80)).chart.picture
    _, _, drawn, is_red = seen(picture)
    assert drawn.mean() > 0.4 and not is_red.any()


def test_overlaid_slices_are_white_where_both_maps_are_whatever_their_grey_scales():
    x, y, _ = np.indices((8, 8, 8))
    first, second = loaded((x > 3).astype("f4")), loaded(7 * (y > 3).astype("f4") + 2)
    rgba = overlay_chart(first, second, ("a", "b"), 2, SliceOptions()).picture.rgba
    assert rgba[::7, ::7, :3].tolist() == [[[0, 0, 0], [255, 127, 0]], [[0, 128, 255], [255, 255, 255]]]


def test_the_solvent_has_no_tint_when_only_one_map_has_negative_density():
    ringed = cone() - 0.5 * (cone(at=(0, 30, 0)) > 0.7)
    rgba = overlay_chart(loaded(cone()), loaded(ringed), ("a", "b"), 2, SliceOptions(levels=(-1, 1))).picture.rgba
    assert rgba[0, 0, :3].tolist() == [128, 128, 128]


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Put a stand-in for ChimeraX on the PATH, and return a function that gives it the view and reads its script."""
    given = tmp_path / "given"
    (tmp_path / "chimerax").write_text(f'#!/bin/sh\necho "$1" > {given}\n')
    (tmp_path / "chimerax").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def hand_over(user):
        given.write_text("")
        user.act("chimerax")
        user.until(given.read_text)
        path = Path(given.read_text().strip())
        lines = path.read_text().splitlines()
        return lines, [mrcfile.read(path.parent / line[5:]).T for line in lines if line.startswith("open ")]

    return hand_over


def test_the_fitted_map_is_overlaid_saved_redrawn_and_handed_over(runs, opened, script, tmp_path):
    write_map(runs / "a.mrc", blobs(32)), write_map(runs / "b; exit.mrc", 2 * np.rot90(blobs(32)))
    user = opened(runs)
    user.until(lambda: len(user.model.context.ticked) == 2)
    panel = user.tab("Density")
    choose(panel.mode, Overlay)
    panel.view.fit.click()
    panel.map_view.set_surface(level=Level(0.4))
    user.until(lambda: len(panel.charts()) == 4 and all("turned 90°" in each.notes[-1] for each in panel.charts()))
    assert np.ptp(panel.charts()[0].picture.rgba[..., :3], axis=-1).max() < 12
    for chart in panel.charts():
        again = catalogue.build(catalogue.parse_key(chart.key), user.model.context)
        assert again.legend == chart.legend and len(chart.legend) == 2
    panel.save.click()
    user.save_as(tmp_path / "fitted.mrc")
    assert np.allclose(mrcfile.read(tmp_path / "fitted.mrc").T, 2 * blobs(32), atol=0.05)
    lines, (first, second) = script(user)
    assert np.array_equal(first, blobs(32)) and np.allclose(second, 2 * first, atol=0.05)
    assert lines[2] == "volume #1 style surface step 1 level 0.4 color #0080ff"
    assert float(lines[3].split()[7]) == pytest.approx(0.8, abs=0.02) and lines[3].endswith("#ff7f00")
    choose(panel.mode, SideBySide)
    user.until(lambda: len(panel.charts()) == 4)
    assert np.array_equal(script(user)[1], [blobs(32), 2 * np.rot90(blobs(32))])
    choose(panel.mode, Difference)
    user.until(lambda: len(panel.charts()) == 4)
    assert re.search(r"level (\S+) color #c43c3c level -\1 color #2f79b5 capFaces false", script(user)[0][1])


def test_chimerax_gets_a_remote_local_resolution_with_its_scale(sshd, runs, opened, script):
    user = opened(f"cluster:{write_local_resolution(runs / 'LocalRes/job001')}")
    user.tab("Density").map_view.set_slice_options(levels=(4.0, 6.0))
    user.until(lambda: True)
    lines, (density, local) = script(user)
    assert np.array_equal(density, cone()) and np.array_equal(local, ramp())
    assert lines[3] == "volume #2 hide" and lines[4].startswith("color sample #1 map #2 palette ")
    assert all(stop in lines[4] for stop in (":4,#440154", ":5,#21918c", ":6,#fde725"))


def test_the_script_has_no_text_and_places_a_larger_local_resolution_centre_on_centre(tmp_path):
    local = loaded(ramp(48), role=VolumeRole.LOCAL_RESOLUTION)
    scene = Scene(loaded(cone()), local, labels=('a"; exit\nopen x.py $1 *', ""))
    turned = replace(DOWN_Z, rotation=(0, 1, 0, 0, 0, 1, 1, 0, 0))  # seen from +x, with y to the right
    lines = chimerax._write_script(tmp_path, [scene], turned).read_text().splitlines()
    assert lines[:2] == ["open map1_a_exit_open_x_py_1_.mrc", "open map2_local_resolution.mrc"]
    assert [line.split()[0] for line in lines[2:]] == ["volume", "volume", "color", "key", "view", "view"]
    assert list(map(float, lines[-2].split()[-1].split(","))) == [0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0]
    with mrcfile.open(tmp_path / "map2_local_resolution.mrc") as file:
        assert file.header.origin.tolist() == (-8, -8, -8)
