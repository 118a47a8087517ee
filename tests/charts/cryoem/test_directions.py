import pickle

import numpy as np
import pytest
from support import found_in
from support.particles import cap, particle_file, write_views
from support.writers import write_cryo

from expmonitor.analysis.parameters import labels
from expmonitor.analysis.particles.directions import CELLS, unit_vectors
from expmonitor.charts import catalogue, pages
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import ChartSpec
from expmonitor.export.files import export
from expmonitor.model.errors import FileError, is_being_written
from expmonitor.readers.relion import particles as relion_particles
from expmonitor.workspace.workspace import Workspace

CAP = 2 / (1 - np.cos(np.radians(20)))  # 33.2: the sphere's area over that of a cap of 20 degrees


@pytest.fixture
def job(runs):
    return runs / "Class3D/job002"


@pytest.fixture
def context(runs, follow):
    def made(prefix=""):
        found, workspace = follow(f"{prefix}{runs}")(), Workspace()
        shown = workspace.assign_styles(found, labels(found))
        return workspace.context(shown, shown, MapStore())

    return made


def directions(context, **arguments):
    chart = catalogue.build(ChartSpec("directions", **arguments), context)
    return chart, np.array(chart.data.column("value"))


def at(values, rot, tilt):
    return values[CELLS.index_of(unit_vectors(np.radians(rot), np.radians(90 - tilt)))]


def test_cells_have_one_area_and_hold_their_centres():
    assert np.array_equal(CELLS.index_of(CELLS.centres), np.arange(CELLS.count))
    rot, tilt = np.radians(cap(count=400 * CELLS.count))
    assert np.bincount(CELLS.index_of(unit_vectors(rot, np.pi / 2 - tilt))) == pytest.approx(400, rel=0.03)


def test_uniform_views_read_one_everywhere(job, context, tmp_path):
    write_views(job, 1, *cap())
    chart, values = directions(context())
    assert values == pytest.approx(1, abs=0.05) and chart.data.names[:4] == ("run", "metric", "x", "value")
    painted = chart.picture.values
    assert np.isfinite(painted).mean() == pytest.approx(np.pi / 4, abs=0.002) and np.nanmin(painted) > 0.95
    export([chart], tmp_path / "views.svg")
    assert "tilt 30°" in (tmp_path / "views.svg").read_text()


@pytest.mark.parametrize("side", [False, True])
def test_a_cluster_reads_the_same_anywhere(job, context, side):
    write_views(job, 1, *cap(20, side=side))
    chart, values = directions(context())
    assert values.max() == pytest.approx(CAP, rel=0.04) and values.mean() == pytest.approx(1, rel=0.01)
    assert at(values, 0, 90 * side) == pytest.approx(CAP, rel=0.04) and at(values, 180, 120) == 0
    assert chart.picture.values[200, 100 if side else -1] == pytest.approx(CAP, rel=0.04)


def test_one_asymmetric_unit_of_d7_covers_the_sphere(job, context):
    rot, tilt = cap(count=140_000)
    unit = (np.abs(rot) < 180 / 7) & (tilt < 90)
    write_views(job, 1, rot[unit], tilt[unit], "d7")
    chart, values = directions(context())
    assert values == pytest.approx(1, abs=0.08) and "expanded by D7" in chart.notes


def test_the_two_fold_axis_of_d7_is_x(job, context):
    write_views(job, 1, [10], [60], "D7")
    values = directions(context())[1]
    assert at(values, -10, 120) > 0.9 * values.max() and at(values, 170, 120) == 0


@pytest.mark.parametrize(
    ("name", "order", "fold", "axis"),
    [
        ("T", 12, 2, (0, 0.816496, 0.577350)),
        ("O", 24, 4, (1, 0, 0)),
        ("I", 60, 2, (0, 0, 1)),
        ("I2", 60, 5, (0.525731, 0, 0.850651)),
        ("I1", 60, 2, (1, 0, 0)),
        ("I1", 60, 5, (0, 0.525731, 0.850651)),
        ("I3", 60, 3, (-0.491123, 0.356822, 0.794654)),
        ("I4", 60, 3, (0.491123, 0.356822, 0.794654)),
        ("I4", 60, 5, (0.894427, 0, 0.447214)),
    ],
)
def test_groups_have_relions_axes(name, order, fold, axis):
    rotations = relion_particles.rotations_of(name)
    assert len(rotations) == order and (np.abs(rotations @ axis - axis).max(axis=1) < 1e-4).sum() == fold


def test_an_unknown_symmetry_is_said(job, context):
    write_views(job, 1, *cap(20), "C2v")
    chart, values = directions(context())
    assert "not expanded: the axes of C2v are not known" in chart.notes and values.max() == pytest.approx(CAP, rel=0.04)


def test_each_class_is_offered(job, context):
    rot, tilt = np.concatenate([cap(20), cap()], axis=1)
    write_views(job, 1, rot, tilt, shares=(0.5, 0.5, 0), ClassNumber=np.repeat([1, 2], 20_000))
    made = context()
    specs = [spec for spec in pages.diagnostic_specs(made) if spec.kind == "directions"]
    assert [spec.arguments.get("group") for spec in specs] == [None, 1, 2, 3]
    peaks = [directions(made, **spec.arguments)[1].max() for spec in specs[:3]]
    assert peaks == pytest.approx([(CAP + 1) / 2, CAP, 1], rel=0.05)
    assert catalogue.build(specs[3], made).notes == ("no particle is in class 3",)
    assert [catalogue.parse_key(catalogue.stored_key(spec)) for spec in specs] == specs


def write_spiral(runs, weights, count, symmetry):
    diag = pickle.loads((write_cryo(runs) / "diag").read_bytes())
    diag["params"] |= {"quad_degree_R": count, "symmetry": symmetry}
    (runs / "diag").write_bytes(pickle.dumps(diag | {"global_phi_R": weights / weights.sum()}))


def test_the_main_format_has_the_same_scale(runs, context):
    write_spiral(runs, 1.0 * (np.linspace(-1, 1, 4000) > np.cos(np.radians(20))), 4000, None)
    assert directions(context())[1].max() == pytest.approx(CAP, rel=0.02)


def d7_unit(count):
    """The heights of the spiral's points in the asymmetric unit."""
    z = np.linspace(-1, 1, count)
    azimuth = (np.pad(np.cumsum(3.6 / np.sqrt(count * (1 - z[1:-1] ** 2))), 1) + np.pi) % (2 * np.pi) - np.pi
    return z[(np.abs(azimuth) <= np.pi / 7) & (z >= 0)]


@pytest.mark.parametrize("count", [200, 4000])
def test_the_main_formats_asymmetric_unit_is_expanded(runs, context, count):
    write_spiral(runs, np.ones_like(d7_unit(count)), count, "d7")
    assert directions(context())[1] == pytest.approx(1)


def test_the_main_formats_two_fold_axis_is_y(runs, context):
    write_spiral(runs, np.ones_like(d7_unit(200)), 200, "d7")
    (views,) = (each for each in context().selected.run.profiles if each.topic == "directions")
    assert any(np.allclose(rotation, np.diag([-1, 1, -1])) for rotation in views.rotations)


def test_a_particle_file_of_3_0_has_its_shifts_in_pixels(tmp_path):
    old = {"OriginalParticleName": "1@a.mrcs", "DetectorPixelSize": 5, "Magnification": 25_000}
    text = particle_file([10, 10], [-80, 80], "images", OriginX=[-3, 3], OriginY=[0, 1], **old)
    (path := tmp_path / "run_data.star").write_text(text)
    views, _, shifts = relion_particles.read_poses(path)
    assert (views.x.tolist(), views.y.tolist()) == ([-170, 10], [10, 10])
    assert shifts.x == pytest.approx([-6, 6], abs=0.3)


@pytest.mark.parametrize("cut", [0, 62, -5])
def test_a_cut_file_is_being_written(tmp_path, cut):
    (path := tmp_path / "run_data.star").write_text(particle_file([10, 20], [30, 40], AnglePsi=123)[:cut])
    with pytest.raises(FileError) as raised:
        relion_particles.read_poses(path)
    assert is_being_written(raised.value)


def test_only_the_newest_small_file_comes_unasked(sshd, job, context, setup):
    write_views(job, 1, *cap(count=50)), write_views(job, 2, *cap(20))
    assert directions(context("cluster:"))[1].max() == pytest.approx(CAP, rel=0.04)
    assert [path.name for path in found_in(setup().cache.root, "*_data.star")] == ["run_it002_data.star"]


@pytest.mark.parametrize("written", [0, 600])
def test_a_large_file_that_has_just_been_begun_does_not_come_unasked(sshd, job, follow, setup, monkeypatch, written):
    monkeypatch.setattr(relion_particles, "SMALL", 1000)
    write_views(job, 1, *cap(count=50)), write_views(job, 2, *cap(count=50))
    newest = job / "run_it002_data.star"
    whole, update = newest.read_bytes(), follow(f"cluster:{job}")
    for part in (whole[:written], whole):
        newest.write_bytes(part)
        (run,) = update()
        assert found_in(setup().cache.root, "*_data.star") == [] and run.poses.is_large


def test_all_maps_brings_the_newest_large_file(sshd, job, cli, setup, monkeypatch):
    monkeypatch.setattr(relion_particles, "SMALL", 100)
    write_views(job, 1, *cap(count=50)), write_views(job, 2, *cap(count=50))
    for options, expected in (([], []), (["--all-maps"], ["run_it002_data.star"])):
        assert cli("sync", f"cluster:{job}", *options).status == 0
        assert [path.name for path in found_in(setup().cache.root, "*_data.star")] == expected
