import tracemalloc
from itertools import permutations

import mrcfile
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from support import atoms, sample

from expmonitor.analysis.maps.surface import SurfaceRenderer, View
from expmonitor.analysis.task import TaskCancelled

CUBIC = (1.0, 1.0, 1.0)
PLACE, RADIUS = np.array([6.0, -4.0, 3.0]), 14
TURN = Rotation.random(random_state=1).as_matrix()


def distances(shape, voxel=CUBIC, place=(0, 0, 0)):
    axes = np.ix_(*((np.arange(edge) - (edge - 1) / 2) * size for edge, size in zip(shape, voxel, strict=True)))
    return np.sqrt(sum((axis - at) ** 2 for axis, at in zip(axes, place, strict=True))).astype("f4")


def ball(shape=(64, 64, 64), voxel=CUBIC):
    """Its surface at level 0.5 is a sphere."""
    return (0.5 + (RADIUS - distances(shape, voxel, PLACE)) / 8).clip(0, 1)


def pixel_places(frame):
    rows, columns = frame.shade.shape
    up, right = np.indices((rows, columns))
    return (right - (columns - 1) / 2) * frame.units_per_pixel, (up - (rows - 1) / 2) * frame.units_per_pixel


def disc_radius(frame, pixels):
    return np.sqrt(pixels.sum() / np.pi) * frame.units_per_pixel


def largest_piece(inside):
    return np.bincount(ndimage.label(inside)[0][inside]).max() / inside.sum()


@pytest.mark.parametrize("fine", [True, False])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_sphere_has_its_outline_and_depth_in_any_box_and_memory_order(order, fine):
    voxel = (1.0, 0.6, 1.5)
    data = np.ascontiguousarray(ball((56, 81, 36), voxel).transpose(order)).transpose(np.argsort(order))
    frame = SurfaceRenderer(data, voxel).render(0.5, View(TURN, 0.6, (3, -2), np.zeros(3)), 300, 170, fine)
    hit, (right, up) = np.isfinite(frame.shade), pixel_places(frame)
    x, y, z = TURN @ PLACE
    off = np.hypot(right + 3 - x, up - 2 - y)
    assert hit[off < RADIUS - 0.15].all() and not hit[off > RADIUS].any()
    inner = off < 0.9 * RADIUS
    wanted = np.stack([right[inner] + 3, up[inner] - 2, z + np.sqrt(RADIUS**2 - off[inner] ** 2)], axis=1)
    assert np.abs(frame.points[inner] @ TURN.T - wanted).max() < 0.1
    assert np.isnan(frame.points[~hit]).all() and not frame.is_cap.any()
    assert frame.shade[hit & (right + 3 < x) & (up - 2 > y)].mean() > 1.3 * frame.shade[hit & (up - 2 < y)].mean()


def test_an_outline_is_true_to_a_pixel_at_forty_times():
    view = View(TURN, 40, (RADIUS, 0), PLACE)
    frame = SurfaceRenderer(ball(), CUBIC).render(0.5, view, 150, 100)
    right, up = pixel_places(frame)
    off, hit = np.hypot(right + RADIUS, up), np.isfinite(frame.shade)
    assert hit[off < RADIUS - 0.03].all() and not hit[off > RADIUS].any() and 0.45 < hit.mean() < 0.5


@pytest.mark.parametrize("edge", [48, 150])
def test_the_particle_fills_the_panel_whatever_the_box_level_or_turn(edge):
    solid = SurfaceRenderer(ball((edge,) * 3), CUBIC)
    assert solid.centre == pytest.approx(PLACE, abs=1.1) and 0.35 < solid.default_level < 0.5
    frame = solid.render(solid.default_level, View(TURN), 200, 100)
    assert frame.shade.shape == (100, 200) and 85 < np.isfinite(frame.shade).any(axis=1).sum() < 99
    assert solid.render(0.9, View(), 200, 100).units_per_pixel == frame.units_per_pixel


@pytest.mark.parametrize("near", [-10, 0, 6])
def test_the_near_plane_leaves_a_flat_cap(near):
    frame = SurfaceRenderer(ball(), CUBIC).render(0.5, View(TURN, centre=PLACE, near=near), 240, 200)
    assert disc_radius(frame, frame.is_cap) == pytest.approx(np.sqrt(RADIUS**2 - near**2), abs=0.06)
    assert np.allclose((frame.points[frame.is_cap] - PLACE) @ TURN[2], -near, atol=1e-3)
    assert np.ptp(frame.shade[frame.is_cap]) == 0


def test_the_far_plane_hides_what_is_behind_it():
    solid = SurfaceRenderer(ball(), CUBIC)
    frame = solid.render(0.5, View(TURN, centre=PLACE, far=-10), 240, 200)
    assert disc_radius(frame, np.isfinite(frame.shade)) == pytest.approx(np.sqrt(RADIUS**2 - 100), abs=0.06)
    assert np.isnan(solid.render(0.5, View(near=2, far=1), 40, 30).shade).all()


@pytest.mark.parametrize("edge", [64, 160])
def test_a_sphere_encloses_its_volume(edge):
    radii = distances((edge,) * 3, (1.0, 2.0, 1.5), (0.3, 0.2, 0.1))
    solid = SurfaceRenderer(-radii, (1.0, 2.0, 1.5))
    for radius in (edge / 8, edge / 2.1):
        assert solid.enclosed(-radius) == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.015)
        assert solid.level_enclosing(4 / 3 * np.pi * radius**3) == pytest.approx(-radius, rel=0.01)
    assert solid.enclosed(0) == 0 and solid.enclosed(-1e4) == pytest.approx(3 * edge**3)
    assert (solid.mean, solid.sigma) == pytest.approx((-radii.mean(dtype=float), radii.std(dtype=float)))


def test_two_single_voxels_of_a_large_map_stay_two():
    data = np.zeros((260, 260, 260), "f4")
    data[200, 31, 77] = data[202, 31, 77] = 1
    solid = SurfaceRenderer(data, CUBIC)
    frame = solid.render(0.5, View(centre=np.array([201, 31, 77]) - 129.5, radius=2), 300, 200)
    hit = np.isfinite(frame.shade)
    assert frame.reduction == 1 and ndimage.label(hit)[1] == 2 and solid.enclosed(0.5) == 2
    # Each is where (1 - |x|)(1 - |y|) > 1/2.
    assert hit.sum() * frame.units_per_pixel**2 == pytest.approx(2 * 2 * (1 - np.log(2)), rel=0.08)
    moving = solid.render(0.5, View(radius=130), 900, 600, fine=False)
    assert moving.reduction > 1 and moving.shade.shape[1] * moving.units_per_pixel == pytest.approx(405.6, rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_no_ray_leaps_over_what_it_should_meet(seed):
    random = np.random.default_rng(seed)
    data = np.zeros((130, 101, 90), "f4")
    data[tuple(random.integers(3, np.array(data.shape) - 3, (150, 3)).T)] = 1
    data = ndimage.maximum_filter(data, 3)
    turn = Rotation.random(random_state=seed).as_matrix() if seed else np.eye(3)
    frame = SurfaceRenderer(data, CUBIC).render(0.3137, View(turn, centre=np.zeros(3), radius=60), 60, 50)
    depths = np.arange(-100, 100, 0.5)
    rays = np.stack(np.broadcast_arrays(*(each[..., None] for each in pixel_places(frame)), -depths), axis=-1)
    places = np.moveaxis(rays @ turn + (np.array(data.shape) - 1) / 2, -1, 0)
    inside = ndimage.map_coordinates(data, places, order=1) > 0.3137
    hit = inside.any(axis=-1)
    assert hit.sum() > 100 and (np.isfinite(frame.shade) == hit).all()
    assert np.abs(-frame.points[hit] @ turn[2] - (depths[inside.argmax(axis=-1)][hit] - 0.25)).max() < 0.251


def test_a_helix_at_three_angstroms_shows_its_side_chains():
    helix = atoms.helix()
    solid = SurfaceRenderer(atoms.density(helix, 200, 0.8), (0.8, 0.8, 0.8))
    frame = solid.render(solid.default_level, View(np.eye(3)[[2, 0, 1]]), 400, 300)
    points = frame.points[np.isfinite(frame.shade)]
    assert KDTree(helix).query(points)[0].max() < 1.8
    tips = helix[np.abs(helix[:, 0]) > 6]
    assert len(tips) > 5 and KDTree(points).query(tips)[0].max() < 1.5


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-20, 0), (1e20, 0), (30, -500)])
@pytest.mark.parametrize("noise", [0, 0.08])
def test_the_first_level_joins_dense_lumps_and_leaves_out_noise(noise, scale, offset):
    ring = [(16 * np.cos(angle), 16 * np.sin(angle), 0) for angle in np.arange(7) * 2 * np.pi / 7]
    data = sum(np.exp(-(distances((56,) * 3, place=place) ** 2) / 32) for place in ring)
    data = (data + np.random.default_rng(0).normal(0, noise, data.shape)).astype("f4") * scale + offset
    solid = SurfaceRenderer(data, CUBIC)
    assert largest_piece(data > solid.default_level) > 0.9 and 20 < solid.radius < 26


@pytest.mark.parametrize(
    "name",
    [
        "mrc/groel/groel-11.5A.mrc",
        "mrc/beta_tubulin/beta-tubulin.mrc",
        "projects/groel/PostProcess/job010/postprocess.mrc",
        "projects/groel/Refine3D/job009/run_half1_class001_unfil.mrc",
    ],
)
def test_real_particles_are_whole_at_first(name):
    data = mrcfile.read(sample(name))
    inside = data > SurfaceRenderer(data, CUBIC).default_level
    assert largest_piece(inside) > 0.88 and 0.03 < inside.mean() < 0.1


@pytest.mark.parametrize("shape", [(1, 1, 1), (40, 30, 1), (1, 2, 50), (9, 9, 9)])
@pytest.mark.parametrize("fine", [True, False])
def test_a_constant_map_is_empty_or_below_its_value_a_box(shape, fine):
    solid = SurfaceRenderer(np.full(shape, 3, "i2"), CUBIC)
    assert np.isnan(solid.render(solid.default_level, View(), 30, 20, fine).shade).all() and solid.sigma == 0
    frame = solid.render(2, View(radius=max(shape[:2])), 300, 300, fine)
    assert frame.is_cap.sum() * frame.units_per_pixel**2 == pytest.approx(shape[0] * shape[1], rel=0.06)
    assert np.allclose(frame.points[frame.is_cap][:, 2], shape[2] / 2, atol=1e-4)
    assert np.isfinite(frame.shade[frame.is_cap]).all()


def test_a_picture_is_abandoned_when_asked():
    answers = iter([False, False, True])
    with pytest.raises(TaskCancelled):
        SurfaceRenderer(ball(), CUBIC).render(0.5, View(), 900, 600, cancelled=lambda: next(answers, True))


def test_a_large_map_is_not_copied():
    data = np.zeros((400, 400, 400), "f4", order="F")
    data[100:164, 100:164, 100:164] = ball()
    tracemalloc.start()
    solid = SurfaceRenderer(data, CUBIC)
    solid.render(solid.level_enclosing(9000), View(), 200, 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2
