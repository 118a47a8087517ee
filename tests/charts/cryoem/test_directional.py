"""The directional FSC of half maps whose common signal fills a known ellipsoid, and its range in the paper table."""

import mrcfile
import numpy as np
import pytest
from support.postprocessing import write_postprocess
from support.projects import write_project
from support.writers import write_relion_iteration

from expmonitor.analysis.maps.directional import directional_fsc
from expmonitor.analysis.particles.directions import CELLS
from expmonitor.analysis.task import Task, TaskCancelled
from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartSpec

PIXEL, BOX = 1.5, 64
AXIS = np.array([2, -3, 6]) / 7  # No exchange or reversal of x, y and z leaves it in place.
NAMES = "run_half1_class001_unfil.mrc", "run_half2_class001_unfil.mrc"
CUBE = (BOX,) * 3


def frequencies(shape=CUBE):
    return np.stack(np.meshgrid(*(np.fft.fftfreq(edge, PIXEL) for edge in shape), indexing="ij"), -1)


def noisy_halves(envelope, seed=0):
    signal, *noises = np.random.default_rng(seed).normal(size=(3, *envelope.shape))
    return [(np.fft.ifftn(np.fft.fftn(signal) * envelope).real + noise).astype(np.float32) for noise in noises]


def scaled_radius(vectors, along, across):
    height = vectors @ AXIS
    return np.sqrt((height * along) ** 2 + ((vectors**2).sum(-1) - height**2).clip(0) * across**2)


def ellipsoid_halves(along=8.0, across=4.0, shape=CUBE):
    """The signal reaches `along` Å along AXIS, and `across` Å at right angles to it."""
    return noisy_halves(2.0 * (scaled_radius(frequencies(shape), along, across) <= 1))


def write(path, data, order=(1, 2, 3)):
    """`order` gives the axes of the file's columns, rows and sections."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with mrcfile.new(path, np.ascontiguousarray(data.transpose([axis - 1 for axis in order[::-1]]), "f4")) as file:
        file.voxel_size = PIXEL
        file.header.mapc, file.header.mapr, file.header.maps = order


def write_halves(folder, halves, order=(1, 2, 3)):
    for name, half in zip(NAMES, halves, strict=True):
        write(folder / name, half, order)


def exported(cli, place, *options):
    rows = cli("export", place, *options, "--table", "directional_resolution", "-o", "-").rows
    return np.array([[float(row[name]) for name in ("x", "y", "z", "resolution")] for row in rows])


def context_of(runs):
    selected = StyledRun(runs[0], runs[0].name, "#000000")
    return PlotContext((selected,), selected, all_runs=tuple(runs))


@pytest.mark.parametrize(("order", "host"), [((1, 2, 3), ""), ((3, 1, 2), ""), ((1, 2, 3), "cluster:")])
def test_the_table_follows_a_tilted_ellipsoid(cli, runs, sshd, order, host):
    write_halves(runs, ellipsoid_halves(), order)
    table = exported(cli, f"{host}{runs}")
    assert len(table) == CELLS.count
    directions, found = table[:, :3], table[:, 3]
    assert np.linalg.norm(directions, axis=1) == pytest.approx(1)
    # A cone reaches at least as far as its axis does, and no further than its best direction.
    angle = np.arccos(np.abs(directions @ AXIS))
    worst, best = (np.hypot(8 * np.cos(at), 4 * np.sin(at)) for at in (angle, np.minimum(angle + 0.35, np.pi / 2)))
    shells, length = BOX * PIXEL / found, BOX * PIXEL
    assert (shells > length / worst - 1.5).all() and np.mean(shells < length / best + 1.5) > 0.97
    assert np.median(found[angle < 0.15]) == pytest.approx(8, abs=0.7)
    assert np.median(found[angle > 1.4]) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("shape", [CUBE, (49, 64, 56)])
def test_a_cone_agrees_with_a_direct_sum(shape):
    halves, vectors = ellipsoid_halves(shape=shape), frequencies(shape)
    found = directional_fsc(*halves, (PIXEL,) * 3, 0.143)
    (a, b), radius = map(np.fft.fftn, halves), np.linalg.norm(vectors, axis=-1)
    for direction in (0, 700, 1300, 2000):
        inside = np.abs(vectors @ CELLS.centres[direction]) >= np.cos(np.radians(20)) * radius
        shell = np.rint(radius[inside] / found.frequency[1]).astype(int)
        cross, *powers = (np.bincount(shell, (p * q.conj()).real[inside])[10:24] for p, q in ((a, b), (a, a), (b, b)))
        assert found.correlation[direction, 10:24] == pytest.approx(cross / np.sqrt(np.prod(powers, 0)), abs=0.07)
    assert found.is_anisotropic and abs(CELLS.centres[found.worst] @ AXIS) > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("radius", [BOX, 16])
@pytest.mark.parametrize(("strength", "fall"), [(1, 18), (10, 90)])
def test_noise_is_not_called_anisotropy(seed, radius, strength, fall):
    halves = noisy_halves(strength * np.exp(-fall * (frequencies() ** 2).sum(-1)), seed)
    mask = ((radius - np.linalg.norm(np.indices(CUBE) - BOX / 2, axis=0)) / 4 + 0.5).clip(0, 1)
    assert not directional_fsc(*(half * mask for half in halves), (PIXEL,) * 3, 0.143).is_anisotropic


@pytest.mark.parametrize("along", [4.0, 8.0])
def test_the_charts_say_in_one_line_when_a_map_is_anisotropic(runs, follow, along):
    write_halves(runs, ellipsoid_halves(along))
    context = context_of(follow(runs)())
    specs = ChartSpec("directional_fsc"), ChartSpec("directional_resolution")
    assert set(specs) <= set(pages.diagnostic_specs(context))
    curves, sphere = charts = [catalogue.build(spec, context) for spec in specs]
    for chart in charts:
        assert "(unmasked, by expmonitor)" in chart.title
        assert sum("anisotropic" in note for note in chart.notes) == (along > 4)
    best, worst = (float(key.label.split()[1]) for key in curves.legend[:2])
    assert (best, worst) == pytest.approx((4, along), rel=0.12)
    overall, (low, high) = curves.lines[0].trace, curves.lines[0].band
    assert (low.y <= overall.y).all() and (overall.y <= high.y).all()
    assert (np.nanmin(sphere.picture.values), np.nanmax(sphere.picture.values)) == pytest.approx((best, worst), 0.01)


def test_the_chosen_mask_is_applied(cli, runs, tmp_path):
    inside = np.linalg.norm(np.indices(CUBE) - BOX / 2, axis=0) < 28
    noises = np.random.default_rng(1).normal(size=(2, *CUBE)) * 30
    write_halves(runs, [np.where(inside, *pair) for pair in zip(ellipsoid_halves(4.0), noises, strict=True)])
    write(mask := tmp_path / "mask.mrc", ((27 - np.linalg.norm(np.indices(CUBE) - BOX / 2, axis=0)) / 6).clip(0, 1))
    assert np.median(exported(cli, runs, "--mask", mask)[:, 3]) == pytest.approx(4, abs=0.2)
    plain = cli("export", runs, "--table", "directional_resolution", "-o", "-").rows
    assert np.median([float(row["resolution"] or "inf") for row in plain] or np.inf) > 10


@pytest.mark.parametrize("chart", ["halves_fsc", "directional_fsc"])
def test_each_pair_of_loose_half_maps_is_exported_once(cli, runs, tmp_path, chart):
    for pair in "ab":
        for number, half in enumerate(ellipsoid_halves(), 1):
            write(runs / f"{pair}_half{number}.mrc", half)
    cli("export", runs, "--chart", chart, "-o", figure := tmp_path / "fsc.svg")
    assert figure.read_text(encoding="utf-8").count("Resolution (Å)") == 2


def test_halves_on_different_grids_are_refused(cli, runs):
    write_halves(runs, [np.ones((8, 8, 8)), np.ones((10, 10, 10))])
    assert "different grids" in cli("export", runs, "--table", "directional_resolution", "-o", "-").err


def test_it_can_be_cancelled():
    task = Task()
    task.is_cancelled = True
    assert isinstance(task.run(lambda: directional_fsc(*ellipsoid_halves(), (1, 1, 1), 0.143)), TaskCancelled)


@pytest.mark.parametrize("host", ["", "cluster:"])
def test_the_paper_table_has_both_ranges(cli, runs, sshd, host):
    refinement = "Refine3D/job001"
    write_project(runs, {refinement: [], "PostProcess/job002": [refinement], "LocalRes/job003": [refinement]})
    write_relion_iteration(runs / refinement, None, resolution=8, shares=(1.0,))
    write_halves(runs / refinement, ellipsoid_halves())
    write_postprocess(runs / "PostProcess/job002")
    x, y, z = np.indices((32, 32, 32)) - 16
    inside = np.sqrt(x**2 + y**2 + z**2) < 6
    write(runs / "LocalRes/job003/relion_locres_filtered.mrc", inside)
    write(runs / "LocalRes/job003/relion_locres.mrc", np.where(inside, np.where(x < 0, 3.0, 5.0), 25.0))
    rows = cli("export", f"{host}{runs}", "--where", "job002", "--table", "paper", "-o", "-").rows
    values = {row["Quantity"]: (row["Value"], row["From"]) for row in rows}
    assert values["FSC threshold"] == ("0.143", "PostProcess/job002")
    assert values["Local resolution range (Å)"] == ("3.00 to 5.00", "LocalRes/job003")
    span, job = values["Directional resolution range (Å)"]
    assert list(map(float, span.split(" to "))) == pytest.approx([4, 8], rel=0.12) and job == refinement
