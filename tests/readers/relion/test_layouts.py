"""Jobs and results outside the usual layout of a project."""

import pytest
from support.preprocessing import loop
from support.specimens import ctffind, ctffind_summary, lay_down
from support.writers import blobs, write_map, write_relion_iteration

from expmonitor.charts import catalogue, selection
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext

DEFOCUS = {"rlnMicrographName": ["a.mrc", "b.mrc"], "rlnDefocusU": [10100, 20100], "rlnDefocusV": [9900, 19900]}
TABLE = loop("micrographs", DEFOCUS).encode()
everywhere = pytest.mark.parametrize("host", ["", "cluster:"])


def figure(run):
    shown = StyledRun(run, "a", "#123456")
    context = PlotContext(ticked=(shown,), selected=shown)
    return [catalogue.build(spec, context) for spec in selection.metric_specs(context, None)]


@everywhere
@pytest.mark.parametrize("place", ["my copy", "Backup/job004"])
@pytest.mark.parametrize(
    "stated", [{"job.star": b"_rlnJobTypeLabel relion.ctffind.ctffind4\n"}, {"job.star": b"_rlnJobType 2\n"}]
)
def test_a_running_job_is_known_under_any_name(runs, read, sshd, host, place, stated):
    lay_down(runs / place, stated | {f"Movies/{name}": data for name, data in ctffind(2, 0).items()})
    write_map(runs / place / "Movies/m0.mrc", blobs(8))
    run = read(f"{host}{runs}")
    assert (run.kind, run.micrographs.measure("defocus").values.tolist()) == ("CtfFind", [10000, 10001])
    assert [chart.title for chart in figure(run)][:2] == ["Defocus: histogram", "Astigmatism: histogram"]


def test_a_copied_import_of_relion_3_0_is_counted(runs, read):
    files = {"run.job": b"job_type == 0\n", "note.txt": b"", "micrographs.star": TABLE}
    run = read(lay_down(runs / "copy", files))
    assert (run.kind, run.summary["micrographs"], run.project) == ("Import", 2, None)


@everywhere
def test_each_output_root_is_a_run_and_keeps_its_location(runs, follow, sshd, host):
    def write(root, number, resolution):
        write_relion_iteration(runs / "by_hand", number, root, resolution)

    def found():
        return {run.location: (run.name, run.series["rlnCurrentResolution"].values.tolist()) for run in update()}

    write("a", 1, 20), write("a", 2, 18), write("b", 1, 10), write("c", 1, 30)
    update = follow(place := f"{host}{runs}/by_hand")
    expected = {place: ("by_hand/a", [20, 18]), f"{place}#b": ("by_hand/b", [10]), f"{place}#c": ("by_hand/c", [30])}
    assert found() == expected
    write("b", 2, 9), write("b", 3, 8)
    assert found() == expected | {f"{place}#b": ("by_hand/b", [10, 9, 8])}


@everywhere
def test_ctf_estimates_outside_a_job_are_runs(runs, follow, sshd, host):
    particles = loop("particles", DEFOCUS | {"rlnImageName": ["1@a", "2@a"]}).encode()
    lay_down(runs / "tables", {"good.star": TABLE, "particles_ctf.star": particles})
    lay_down(runs / "fits", {"a.txt": ctffind_summary(15000), "a_avrot.txt": b"0 1\n" * 6})
    write_map(runs / "fits/model.mrc", blobs(8))
    found = {run.location.removeprefix(f"{host}{runs}/"): run for run in follow(f"{host}{runs}")()}
    assert found.keys() == {"tables/good.star", "fits", "fits/model.mrc"}
    assert found["tables/good.star"].micrographs.measure("defocus").values.tolist() == [10000, 20000]
    assert found["fits"].micrographs.measure("defocus").values.tolist() == [15000]
