import numpy as np
import pytest
from support import age
from support.tomography import write_job
from support.writers import write_map

from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.scope_summary import summarise
from expmonitor.readers.decoders.mrc import read_plane
from expmonitor.readers.relion.particles import read_poses

both_ways = pytest.mark.parametrize("host", ["", "cluster:"])
CTF, ALIGN = ("CtfFind/job003", "tilt_series_ctf.star"), ("AlignTiltSeries/job005", "aligned_tilt_series.star")


def context_of(run):
    styled = StyledRun(run, run.name, "#000000")
    return PlotContext((styled,), styled, listed=(styled,))


@both_ways
def test_each_series_has_a_row_even_without_its_table(runs, sshd, read, host):
    job = write_job(runs, *CTF, ["01", "02", "03"])
    (job / "tilt_series/02.star").unlink()
    age(runs, 60)
    run = read(f"{host}{job}")
    first, missing, last = run.tables["tilt_series"].records()
    assert first == {
        "name": "01",
        "tilts": 13,
        "min tilt (°)": -18,
        "max tilt (°)": 18,
        "defocus at 0° (µm)": 3,
        "max motion (Å)": 1500,
    }
    assert missing == {"name": "02", "tilts": None, "problem": "Its table is missing."}
    assert last["defocus at 0° (µm)"] == 2.8
    assert [fault.file for fault in run.faults] == ["tilt_series/02.star"]
    assert (len(run.tables["micrographs"]), run.summary["pixel_size"]) == (26, 1.35)


def test_the_default_figure_is_sorted_by_angle_and_ignores_an_extreme_tilt(runs, read):
    context = context_of(read(write_job(runs, "MotionCorr/job002", "corrected_tilt_series.star", ["a", "b"])))
    (chart,) = (catalogue.build(spec, context) for spec in pages.overview_specs(context))
    assert chart.lines[0].trace.x.tolist() == list(range(-18, 19, 3))
    assert chart.lines[0].trace.y.tolist() == [1500, 7.5, 6.5, 5.5, 4.5, 3.5, 2.5, 3, 4, 5, 6, 7, 8]
    assert chart.y_limits == pytest.approx((2.225, 8.275))
    assert chart.notes == ("2 tilts off the scale, reaching 1,500 Å",)


def test_motion_is_in_movie_pixels_until_the_list_gives_their_size(runs, read):
    job = write_job(runs, "MotionCorr/job002", "corrected_tilt_series.star", ["a"])
    (job / "corrected_tilt_series.star").unlink()
    assert read(job).tables["tilt_series"].column("max motion (movie pixels)") == [3000]


@both_ways
def test_a_series_that_the_alignment_dropped_needs_attention(runs, sshd, cli, host):
    write_job(runs, *CTF, ["a", "b", "c"])
    write_job(runs, *ALIGN, ["a", "c"], "/".join(CTF))
    age(runs, 60)
    assert sorted(run["alerts"] for run in cli("list", f"{host}{runs}", "--json").json) == [[], ["dropped"]]
    assert "the alignment dropped 1 of 3 tilt series: b " in cli("list", f"{host}{runs}").out


def test_the_log_names_dropped_series_when_the_input_is_not_open(runs, read):
    job = write_job(runs, *ALIGN, ["a", "c"])
    (job / "run.out").write_text(" !!! WARNING: the failed tomograms are: \n !!! WARNING:  - b\n")
    (item,) = summarise(context_of(read(job))).attention
    assert (item.word, item.text) == ("series dropped", "The alignment dropped 1 of 3 tilt series: b. See its log.")


def test_series_that_came_after_the_alignment_were_not_dropped(runs, cli):
    age(write_job(runs, *ALIGN, ["a"], "/".join(CTF)), 3600)
    write_job(runs, *CTF, ["a", "b"])
    assert [run["alerts"] for run in cli("list", runs, "--json").json] == [[], []]


def test_no_command_downloads_a_tomogram(runs, sshd, cli, tmp_path):
    job = write_job(runs, "Tomograms/job006", "tomograms.star", ["a"])
    (job / "tomograms").mkdir()
    write_map(job / "tomograms/rec_a.mrc", np.ones((8, 8, 8)))
    age(runs, 60)
    cli("sync", f"cluster:{runs}", "--all-maps")
    cli("export", f"cluster:{runs}", "-o", tmp_path / "report.html")
    assert [run["maps"] for run in cli("list", f"cluster:{runs}", "--json").json] == [[]]
    assert len(list(tmp_path.rglob("a.star"))) == 2
    assert list(tmp_path.rglob("rec_a.mrc")) == [job / "tomograms/rec_a.mrc"]


@pytest.mark.parametrize("axis", range(3))
def test_a_plane_is_read_alone(tmp_path, axis):
    density = np.arange(4 * 6 * 8).reshape(4, 6, 8)
    write_map(tmp_path / "a.mrc", density)
    at = density.shape[axis] // 2
    assert np.array_equal(read_plane(tmp_path / "a.mrc", axis, 0.5).planes[axis, at].values, density.take(at, axis))


def relion_matrix(rot, tilt, psi):
    def about(first, second, angle):
        matrix, cos, sin = np.eye(3), np.cos(np.radians(angle)), np.sin(np.radians(angle))
        matrix[np.ix_([first, second], [first, second])] = [[cos, sin], [-sin, cos]]
        return matrix

    return about(0, 1, psi) @ about(2, 0, tilt) @ about(0, 1, rot)


@pytest.mark.parametrize("particle, subtomogram", [((30, 40, 50), (-70, 100, 20)), ((0, 0, 0), (120, 60, 15))])
def test_views_include_the_rotation_of_the_subtomogram(tmp_path, particle, subtomogram):
    labels = [f"_rln{kind}{angle}" for kind in ("Angle", "TomoSubtomogram") for angle in ("Rot", "Tilt", "Psi")]
    row = " ".join(map(str, particle + subtomogram))
    (tmp_path / "p.star").write_text("\n".join(["data_particles", "loop_", *labels, row, ""]))
    x, y, z = (relion_matrix(*subtomogram) @ relion_matrix(*particle))[2]  # the direction of view
    directions = read_poses(tmp_path / "p.star")[0]
    assert (directions.x[0], directions.y[0]) == pytest.approx(np.degrees([np.arctan2(y, x), np.arcsin(z)]), abs=0.5)
