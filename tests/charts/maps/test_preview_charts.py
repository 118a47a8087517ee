"""Charts of previews, and the commands that make them."""

import numpy as np
import pytest
from support import age
from support.writers import write_map

from expmonitor.charts import catalogue
from expmonitor.charts.maps.loaded_map import PreviewNotFetched, WholeNotFetched
from expmonitor.charts.maps.slices import SliceOptions, section_chart
from expmonitor.charts.maps.store import MapStore
from expmonitor.model.data import Artifact, Volume
from expmonitor.model.previews import MapLayout, Preview, Sampled
from expmonitor.workspace.workspace import Workspace

RAMP = np.fromfunction(lambda x, y, z: x + 100 * y + 10_000 * z, (10, 12, 14), dtype=np.float32)


def volume_of(planes, coarse=None, note=""):
    preview = Preview(MapLayout(RAMP.shape, (4, 40, 480), 1024, "<f4", (2.0, 2.0, 2.0), note=note), planes, coarse)
    part = Artifact("map", "map.mrc", (len(planes),), lambda: preview)
    return Volume("map", "map.mrc", None, None, preview=part)


def test_a_coarse_plane_lies_where_its_voxels_do_and_says_how_coarse():
    loaded = MapStore().best("run", volume_of({(0, 5): Sampled(RAMP[5, ::4, ::4], 4)}, note="A skewed cell"))
    chart = section_chart(loaded, 0, SliceOptions())
    assert chart.title == "YZ slice, x = 10 Å (coarse preview)"
    assert chart.notes == ("Preview, 1 voxel in 4 each way", "A skewed cell")
    assert chart.picture.extent == (0, 24, 0, 28) and chart.picture.values.shape == (12, 14)
    assert chart.picture.values[:, 0].tolist() == [5] * 2 + [405] * 4 + [805] * 6


def test_no_plane_stands_in_for_its_neighbour():
    loaded = MapStore().best("run", volume_of({(2, 7): Sampled(RAMP[:, :, 7], 1)}, Sampled(RAMP[::4, ::4, ::4], 4)))
    assert np.array_equal(loaded.section(2, 0.5), RAMP[:, :, 7])
    assert np.array_equal(loaded.section(2, 8.5 / 14)[::4, ::4], RAMP[::4, ::4, 8])
    with pytest.raises(PreviewNotFetched):
        loaded.section(2, 6.5 / 14)


def test_nothing_is_computed_from_a_preview(tmp_path):
    maps, volume = MapStore(), volume_of({}, Sampled(RAMP[::2, ::2, ::2], 2))
    loaded = maps.best("run", volume)
    for compute in (
        lambda: maps.load("run", volume),
        lambda: maps.difference(("run", volume), ("run", volume), False),
        lambda: loaded.spectrum,
        lambda: loaded.section(2, None),
        lambda: loaded.save(tmp_path / "saved.mrc"),
    ):
        with pytest.raises(WholeNotFetched):
            compute()


@pytest.fixture
def place(sshd, runs, monkeypatch):
    monkeypatch.setattr("expmonitor.sync.fetch.previewer.SMALL_MAP", 0)
    write_map(runs / "big.mrc", RAMP)
    age(runs, 60)
    return f"cluster:{runs}/big.mrc"


def test_a_preview_has_the_values_of_the_map_and_fetches_no_map(place, cli):
    preview = cli("export", place, "--slices", "--preview", "-o", "-")
    assert preview.status == 0 and "(preview)" in preview.out
    assert cli("export", place, "--slices", "--preview", "--offline", "-o", "-").out == preview.out
    refused = cli("export", place, "--slices", "--offline", "-o", "-")
    assert refused.status == 1 and refused.err.count("has not been fetched") == 1
    assert cli("export", place, "--slices", "-o", "-").out == preview.out.replace(" (preview)", "")
    assert cli("export", place, "--preview", "-o", "-").status == 2


@pytest.mark.parametrize("saved", [False, True])
def test_slices_and_a_workspace_fetch_a_map_that_does_not_come_unasked(place, cli, monkeypatch, tmp_path, saved):
    monkeypatch.setattr("expmonitor.readers.maps.FETCHED_UNASKED", 0)
    key = catalogue.stored_key(SliceOptions().specs(place, volume_of({}))[0])
    Workspace(locations=[place], figure=[key]).save(tmp_path / "view.json")
    words = ("--workspace", tmp_path / "view.json") if saved else (place, "--slices")
    done = cli("export", *words, "-o", "-")
    assert (done.status, done.err) == (0, "") and "XY slice, z = 14 Å" in done.out
