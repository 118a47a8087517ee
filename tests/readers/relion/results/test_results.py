"""The results of the later job types, and their default figures."""

import csv

import numpy as np
import pytest
from support.preprocessing import loop
from support.specimens import lay_down
from support.writers import blobs, write_map

from expmonitor.charts import catalogue, selection
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext

DONE = {"RELION_JOB_EXIT_SUCCESS": b""}
DEFOCUS = {"rlnMicrographName": ["a.mrc", "b.mrc"], "rlnDefocusU": [10100, 20100], "rlnDefocusV": [9900, 19900]}
everywhere = pytest.mark.parametrize("host", ["", "cluster:"])


def figure(run):
    shown = StyledRun(run, "a", "#123456")
    context = PlotContext(ticked=(shown,), selected=shown)
    return [catalogue.build(spec, context) for spec in selection.metric_specs(context, None)]


def test_resmap_has_no_value_outside_its_mask(runs, read):
    values = np.full((8, 8, 8), 100.0)
    values[2:6, 2:6, 2:6] = 4
    write_map(lay_down(runs / "LocalRes/job001", DONE) / "half1_resmap.mrc", values)
    picture = figure(read(runs))[0].picture
    assert np.nanmax(picture.values) == 4 and np.isnan(picture.values).sum() == 48


def test_a_reconstruction_has_its_map_and_halves(runs, read):
    for name in ("merged", "half1", "half2"):
        write_map(lay_down(runs / "Reconstruct/job001", DONE) / f"{name}.mrc", blobs(8))
    run = read(runs)
    assert run.volume("half1").is_half_of(run.location, run.volume("half2"))
    assert [chart.notes[0].count("merged") for chart in figure(run)] == [1, 1, 1]


@everywhere
def test_polishing_charts_its_b_factors_from_frame_one(runs, cli, sshd, host, tmp_path):
    factors = loop("perframe_bfactors", {"rlnMovieFrameNumber": [0, 1], "rlnBfactorUsedForSharpening": [-5, -20]})
    job = lay_down(runs / "Polish/job001", DONE | {"bfactors.star": factors.encode()})
    cli("export", f"{host}{job}", "--chart", "frame_b_factors", "-o", str(tmp_path / "b.csv"))
    rows = csv.DictReader((tmp_path / "b.csv").read_text(encoding="utf-8").splitlines())
    assert [(float(row["x"]), float(row["value"])) for row in rows] == [(1, -5), (2, -20)]


@everywhere
def test_ctf_refinement_shows_its_optics_defocus_and_aberrations(runs, read, sshd, host):
    particles = loop("optics", {"rlnOpticsGroup": [1], "rlnBeamTiltX": [-0.25]}) + loop("particles", DEFOCUS)
    job = lay_down(runs / "CtfRefine/job001", DONE | {"particles_ctf_refine.star": particles.encode()})
    ramp = np.broadcast_to(np.arange(-4.0, 4)[:, None, None], (8, 8, 1))
    write_map(job / "beamtilt_delta-phase_iter-fit_optics-group_1.mrc", ramp)
    run = read(f"{host}{job}")
    assert run.tables["Optics groups"].column("rlnBeamTiltX") == [-0.25] and run.summary["particles"] == 2
    defocus, phases = figure(run)
    bars = defocus.lines[0].trace
    assert bars.x[bars.y > 0].tolist() == [1.0625, 1.9375]
    assert phases.picture.extent == (-4.5, 3.5, -4.5, 3.5) and phases.picture.values[:, 0].tolist() == [*range(-4, 4)]
