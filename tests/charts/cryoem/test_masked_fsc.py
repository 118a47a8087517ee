"""The masked FSC, against known answers and against RELION."""

import numpy as np
import pytest
from support import sample
from support.postprocessing import particle_halves, sphere, write_particle_halves
from support.writers import write_map

from expmonitor.analysis.maps import masking, spectra
from expmonitor.charts import catalogue
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartSpec

VOXEL = (2.0, 2.0, 2.0)


def chart_of(runs, kind="halves_fsc", mask=""):
    styled = tuple(StyledRun(run, run.name, "#000000") for run in runs)
    masks = {run.location: mask for run in runs}
    context = PlotContext(styled, styled[0], listed=styled, all_runs=tuple(runs), fsc_masks=masks)
    return catalogue.build(ChartSpec(kind), context)


def test_a_mask_raises_the_fsc_by_the_noise_that_it_removes():
    signal, first, second = np.random.default_rng(0).normal(size=(3, 64, 64, 64)).astype(np.float32)
    body, mask = sphere(64, 14, 0.01), sphere(64, 15, 8)
    found = masking.masked_fsc(signal * body + first, signal * body + second, mask, VOXEL)
    power = (body**2).sum()
    assert found.unmasked[10:].mean() == pytest.approx(power / (power + 64**3), abs=0.01)
    for curve in (found.masked, found.corrected):
        assert curve[10:].mean() == pytest.approx(power / (power + (mask**2).sum()), abs=0.02)
    assert found.randomised[10:].mean() == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("edge", [48, 45])
def test_the_correction_removes_what_a_hard_mask_adds(edge):
    halves = particle_halves(edge)
    tight, soft = (masking.masked_fsc(*halves, sphere(edge, *size), VOXEL) for size in ((6, 0.01), (14, 8)))
    assert tight.masked[17:].mean() > 0.5 and abs(np.median(tight.corrected[17:])) < 0.2
    assert tight.is_too_tight(0.143) and not soft.is_too_tight(0.143)
    assert spectra.resolution(soft.frequency, soft.corrected, 0.143) == pytest.approx(2 * edge / 11, rel=0.12)
    assert np.array_equal(masking.masked_fsc(*halves, sphere(edge, 14, 8), VOXEL).corrected, soft.corrected)


def test_the_automatic_mask_is_soft_and_follows_the_particle():
    x, y, z = np.indices((80, 70, 60))
    radius = np.sqrt((x - 50) ** 2 + (y - 30) ** 2 + (z - 26) ** 2)
    first, second = ((radius < 10) + np.random.default_rng(0).normal(size=(2, 80, 70, 60))).astype(np.float32)
    mask = masking.soft_mask(first, second, VOXEL)
    assert mask[radius < 10].min() > 0.99 and mask[radius > 24].max() < 0.01
    assert [np.average(each, weights=mask) for each in (x, y, z)] == pytest.approx([50, 30, 26], abs=0.5)
    assert max(np.abs(each).max() for each in np.gradient(mask)) < 0.3


def test_the_chart_warns_of_a_tight_mask(runs, follow, tmp_path):
    found, path = follow(write_particle_halves(runs))(), tmp_path / "m.mrc"
    write_map(path, sphere(48, 6, 0.01))
    chart = chart_of(found, mask=str(path))
    assert chart.title == "Half-map FSC (masked, by expmonitor)"
    assert [key.label for key in chart.legend] == ["corrected", "unmasked", "masked", "phase-randomised"]
    assert chart.notes == ("the mask is too tight: use a wider, softer one", "mask: m.mrc")
    assert chart_of(found, mask="auto").notes == ("mask: automatic",)


@pytest.mark.parametrize(
    ("mask", "voxel", "message"),
    [
        (sphere(32, 8, 4), 2, "it is 32×32×32 at 2 Å, and the half maps are 48×48×48 at 2 Å"),
        (sphere(48, 8, 4), 3, "it is 48×48×48 at 3 Å"),
        (sphere(48, 8, 4) * 9, 2, "is not a mask"),
        (np.zeros((48,) * 3), 2, "is empty"),
        (None, 2, "m.mrc: it cannot be read"),
    ],
)
def test_a_bad_mask_is_named(runs, cli, tmp_path, mask, voxel, message):
    if mask is not None:
        write_map(tmp_path / "m.mrc", mask, voxel)
    done = cli("export", write_particle_halves(runs), "--chart", "halves_fsc", "--mask", tmp_path / "m.mrc", "-o", "-")
    assert done.status == 1 and message in done.err


def test_halves_on_different_grids_are_refused(runs, cli):
    write_map(write_particle_halves(runs) / "emd_1_half_map_2.map", sphere(32, 8, 4))
    assert "different grids" in cli("export", runs, "--chart", "halves_fsc", "-o", "-").err


def test_the_curves_are_relions(read, cli):
    project = sample("projects/groel")
    mask = project / "MaskCreate/job015/mask.mrc"
    theirs = {each.label: each for each in read(project / "PostProcess/job010").profiles if each.topic == "fsc"}
    chart = chart_of([read(project / "Refine3D/job009")], mask=str(mask))
    ours = {line.metric: line.trace for line in chart.lines}
    assert ours["FSC"].y == pytest.approx(theirs["Unmasked"].y, abs=1e-4)
    assert ours["masked"].y == pytest.approx(theirs["Masked"].y, abs=1e-4)
    assert spectra.resolution(ours["corrected"].x, ours["corrected"].y, 0.143) == pytest.approx(11.25)
    done = cli("export", project / "Refine3D/job009", "--chart", "halves_fsc", "--mask", mask, "-o", "-")
    assert {row["metric"] for row in done.rows} == {"FSC", "masked", "phase-randomised", "corrected"}


@pytest.mark.parametrize(
    ("job", "state"),
    [
        ("groel/Refine3D/job009", "unmasked"),
        ("groel/PostProcess/job010", "masked"),
        ("solvent_corrected/Refine3D/job004", "masked"),
    ],
)
def test_a_jobs_title_says_whether_it_masked(read, job, state):
    assert chart_of([read(sample(f"projects/{job}"))], "fsc").title == f"Half-map FSC ({state}, by the job)"
