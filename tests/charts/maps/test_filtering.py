import numpy as np
import pytest

from expmonitor.analysis.maps import spectra
from expmonitor.analysis.maps.filtering import Filter, guinier_filter, read_filter
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.model.data import Density, VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.previews import cell_axes

SHAPE, VOXEL = (61, 48, 40), (1.0, 1.25, 1.5)


def gaussian(sigma, angles):
    """Return a Gaussian of this width in Å, whose integral does not depend on the width."""
    places = (np.indices(SHAPE).T - np.array(SHAPE) // 2) * VOXEL
    if (axes := cell_axes(angles)) is not None:
        places = places @ axes.T
    return (np.exp(-(places**2).sum(axis=-1) / (2 * sigma**2)) * (3 / sigma) ** 3).T.astype("f4")


def noise(seed=0):
    return np.random.default_rng(seed).standard_normal((96, 80, 72), "f4")


@pytest.mark.parametrize("angles", [(90, 90, 90), (80, 100, 115)])
@pytest.mark.parametrize(("before", "after"), [(3, 4), (3, 2.8)])
def test_a_b_factor_changes_the_width_of_a_gaussian(angles, before, after):
    loaded = Map(Density(gaussian(before, angles), VOXEL, angles=angles))
    result = loaded.filtered(Filter(0, 8 * np.pi**2 * (after**2 - before**2)))
    assert np.abs(result.data - gaussian(after, angles)).max() < 1e-3


@pytest.mark.parametrize("axis", range(3))
def test_a_low_pass_keeps_long_waves_halves_its_own_and_removes_short_ones(axis):
    length = SHAPE[axis] * VOXEL[axis]
    long, own, short = (np.cos(2 * np.pi * count * np.indices(SHAPE)[axis] / SHAPE[axis]) for count in (7, 10, 13))
    loaded = Map(Density((1 + long + own + short).astype("f4"), VOXEL))
    assert np.abs(loaded.filtered(Filter(length / 10)).data - (1 + long + own / 2)).max() < 1e-4


def test_the_map_is_transformed_once_and_only_the_last_result_is_kept(monkeypatch):
    loaded = Map(Density(noise(), VOXEL))
    first = loaded.filtered(Filter(5))
    size = loaded.nbytes
    monkeypatch.delattr(spectra, "transform")
    assert loaded.filtered(Filter(5)) is first and loaded.filtered(Filter()) is loaded
    loaded.filtered(Filter(9, 100))
    assert np.array_equal(loaded.filtered(Filter(5)).data, first.data)
    assert loaded.nbytes == size == pytest.approx(3 * loaded.data.nbytes, rel=0.02)


@pytest.mark.parametrize("role", [VolumeRole.MASK, VolumeRole.LOCAL_RESOLUTION, VolumeRole.STACK])
def test_only_densities_are_filtered(role):
    loaded = Map(Density(noise(), VOXEL), role=role)
    assert loaded.filtered(Filter(5)) is loaded


@pytest.mark.parametrize(
    ("low_pass", "floor", "resolution"), [(0, 0, None), (0, 0.02, None), (5, 0, None), (5, 0, 6.0), (0, 0.02, 6.0)]
)
def test_the_guinier_fit_finds_a_known_b_factor(low_pass, floor, resolution):
    data = Map(Density(noise(), VOXEL)).filtered(Filter(low_pass, 250)).data + floor * noise(1)
    found = guinier_filter(*Map(Density(data, VOXEL)).spectrum[:2], resolution, 0)
    assert found.b_factor == pytest.approx(-250, rel=0.08)
    assert found.low_pass == resolution if resolution else max(3, low_pass) <= found.low_pass < 6.5


def test_impossible_requests_are_explained():
    with pytest.raises(MonitorError, match="add a low-pass"):
        Map(Density(noise(), VOXEL)).filtered(Filter(0, -2000))
    with pytest.raises(MonitorError, match=r"only 9\.0 Å.* Type a B-factor"):
        guinier_filter(*Map(Density(noise(), VOXEL)).spectrum[:2], 9.0, 0)
    with pytest.raises(MonitorError, match="too few shells"):
        guinier_filter(*Map(Density(np.zeros(SHAPE, "f4"), VOXEL)).spectrum[:2], None, 0)
    for damaged in ([-1, 0], [0, float("nan")]):
        with pytest.raises(ValueError, match="not a filter"):
            read_filter(damaged)
