"""Maps on different grids, against one field that is known everywhere."""

import mrcfile
import numpy as np
import pytest

from expmonitor import MonitorError
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.cryoem.fsc import map_fsc_chart
from expmonitor.charts.maps.store import MapStore

CENTRES = np.random.default_rng(0).uniform(-9, 9, (30, 3))


def field(box, voxel, corner=None, width=2.5):
    """Gaussians about the voxel box // 2, or with the first voxel at `corner`."""
    line = np.arange(box) * voxel + (-(box // 2) * voxel if corner is None else corner)
    x, y, z = np.exp(-((line - CENTRES.T[:, :, None]) ** 2) / (2 * width**2))
    return np.einsum("ni,nj,nk->ijk", x, y, z)


@pytest.fixture
def keyed(runs, read):
    def write(name, data, voxel, origin=0):
        with mrcfile.new(runs / name, np.ascontiguousarray(data.T, "f4")) as file:
            file.voxel_size, file.header.origin = voxel, (origin,) * 3
        run = write.runs[name] = read(runs / name)
        return run.location, run.volumes[0]

    write.runs = {}
    return write


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [((48, 1.0), (24, 2.0), (24, 2.0)), ((30, 1.7), (64, 0.9), (30, 1.7)), ((48, 1.0), (41, 1.5), (32, 1.5))],
)
def test_a_difference_is_on_the_coarser_pixel_over_the_shared_box(keyed, first, second, common):
    a, b = keyed("a.mrc", 3 * field(*first), first[1]), keyed("b.mrc", field(*second), second[1])
    difference = MapStore().difference(a, b, False)
    assert difference.data.shape == (common[0],) * 3 and np.abs(difference.data).max() < 0.005
    for loaded, factor in zip(MapStore().pair(a, b), (3, 1), strict=True):
        assert np.abs(loaded.data - factor * field(*common)).max() < 0.005
    box, voxel = common
    assert difference.note == f"second map scaled by 3; resampled to {box}×{box}×{box} at {voxel:g} Å, centre on centre"


@pytest.mark.parametrize(
    ("corner", "origin", "placed"), [(-17, 13, "by their origins"), (-20, -20, "centre on centre")]
)
def test_origins_count_where_the_maps_agree_by_them(keyed, corner, origin, placed):
    a, b = keyed("a.mrc", field(60, 1), 1), keyed("b.mrc", field(40, 1, corner), 1, origin)
    difference = MapStore().difference(a, b, False)
    assert difference.data.shape == (40, 40, 40) and not difference.data.any() and difference.note.endswith(placed)


def test_the_fsc_of_noise_and_its_fourier_crop_is_one_up_to_the_coarser_nyquist(keyed):
    noise = np.random.default_rng(0).normal(size=(48, 48, 48))
    spectrum = np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(noise)))[9:40, 9:40, 9:40]
    cropped = np.fft.fftshift(np.fft.ifftn(np.fft.ifftshift(spectrum))).real
    a, b = keyed("a.mrc", noise, 1), keyed("b.mrc", cropped, 48 / 31)
    owner = StyledRun(keyed.runs["a.mrc"], "a", "#123456")
    chart = map_fsc_chart(MapStore(), owner, a[1], keyed.runs["b.mrc"], b[1], False)
    trace = chart.lines[0].trace
    assert trace.x[-1] == pytest.approx(15 / 48) and trace.y.min() > 0.9999
    assert chart.notes[0].startswith("resampled to 31×31×31 at 1.548 Å")


def test_a_map_with_no_pixel_size_is_not_resampled(keyed):
    with pytest.raises(MonitorError, match="24×24×24 with no pixel size.*Write the pixel size"):
        MapStore().difference(keyed("a.mrc", field(48, 1), 1), keyed("b.mrc", field(24, 2), 0), False)
