"""The numbers that a RELION job reports: its resolution, its particles, and the options that were in force."""

import numpy as np
import pytest
from support import SHARED, sample
from support.particles import particle_file
from support.preprocessing import loop
from support.projects import write_project
from support.specimens import lay_down
from support.writers import _loop, _pairs

from expmonitor.analysis.parameters import differing, text_of
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare.parameter_table import parameter_table
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.fsc import resolution_caveat, saved_fsc_chart
from expmonitor.readers.relion.options import unused_options


def final_model(fsc):
    """Shell k is at 120 / k Å."""
    general = _pairs("model_general", ReferenceDimensionality=3, PixelSize=4, NrClasses=1)
    shells = _loop("model_class_1", Resolution=np.arange(len(fsc)) / 120, GoldStandardFsc=fsc)
    return (general + _loop("model_classes", ClassDistribution=[1]) + shells).encode()


@pytest.mark.parametrize(
    ("above", "shell"),
    [([], 5), ([8], 5), ([9], 9), ([7, 8, 12], 12), ([15], 5), (range(16), 14)],
    ids=["no dip", "three shells on", "four shells on", "two dips", "only at Nyquist", "never below"],
)
def test_the_resolution_follows_the_rule_of_auto_refine(runs, read, above, shell):
    fsc = [0.9 if at <= 5 or at in above else 0.05 for at in range(16)]
    run = read(lay_down(runs / "Refine3D/job001", {"run_model.star": final_model(fsc)}))
    assert [run.summary["resolution"], run.series["resolution_0.5"].values[0]] == pytest.approx([120 / shell] * 2, 1e-4)
    chart = saved_fsc_chart(PlotContext(selected=StyledRun(run, "a", "#123456")))
    assert all(f"{120 / shell:.3g}" in guide.label for guide in chart.guides)
    assert ("dips below 0.143 after 24.0 Å" in resolution_caveat(run)) == (shell in (9, 12))


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real samples")
def test_the_resolution_agrees_with_relions_own(read):
    run = read(sample("projects/groel/Refine3D/job009"))
    ours = [*run.series["resolution_0.5"].values[:-1], run.summary["resolution"]]
    assert ours[1:] == pytest.approx(run.series["rlnCurrentResolution"].values[1:], 1e-5)


OPTICS = loop("optics", {"rlnOpticsGroup": [1, 2, 3], "rlnVoltage": [200, 300, 100]})
DEFOCUS = {"DefocusU": [9000, 15000, 26000], "DefocusV": [11000, 15000, 24000]}


def paper(cli, runs, particles, host=""):
    """The table of a refinement whose iterations were cleaned away, and whose reference is of other data."""
    write_project(runs, {"Refine3D/job001": [], "Refine3D/job002": ["Refine3D/job001"]})
    model = {"run_model.star": final_model([1, 1, 1, 0, 0])}
    others = particle_file([0] * 9, 1, DefocusU=90000, DefocusV=90000, Voltage=120)
    lay_down(runs / "Refine3D/job001", model | {"run_data.star": others.encode()})
    lay_down(runs / "Refine3D/job002", model | {"run_data.star": particles.encode()})
    outcome = cli("export", f"{host}{runs}", "--where", "job002", "--table", "paper", "-o", "-")
    return [outcome.rows[at] for at in (0, 3, 5)]


@pytest.mark.parametrize("host", ["", "cluster:"])
@pytest.mark.parametrize(
    ("head", "columns", "voltage"),
    [
        (OPTICS, {"OpticsGroup": 2}, "300"),
        (OPTICS, {"OpticsGroup": [2, 1, 2]}, "200 and 300"),
        ("", {"Voltage": 200}, "200"),
    ],
    ids=["one group", "two groups", "3.0"],
)
def test_the_paper_table_describes_the_jobs_own_particles(cli, runs, read, sshd, host, head, columns, voltage):
    rows = paper(cli, runs, head + particle_file([0, 0, 0], 1, **DEFOCUS, **columns), host)
    assert [row["Value"] for row in rows] == [voltage, "1.00 to 2.50", "3"]
    assert read(f"{host}{runs}/Refine3D/job002").summary["particles"] == 3


@pytest.mark.parametrize("host", ["", "cluster:"])
def test_a_large_particle_file_is_counted_for_the_paper(cli, runs, sshd, monkeypatch, host):
    monkeypatch.setattr("expmonitor.readers.relion.particles.SMALL", 0)
    assert [row["Value"] for row in paper(cli, runs, particle_file([0, 0, 0], 1, **DEFOCUS), host)] == [
        "",
        "1.00 to 2.50",
        "3",
    ]


@pytest.mark.parametrize("cut", [2, 5])
def test_a_particle_file_that_breaks_off_gives_no_count(cli, runs, cut):
    rows = paper(cli, runs, particle_file([0, 0, 0], 1, **DEFOCUS)[:-cut])
    assert all(row["Value"] == "" and "run_data.star" in row["Note"] for row in rows)


def post_processing(folder, **options):
    head = "data_joboptions_values\nloop_\n_rlnJobOptionVariable\n_rlnJobOptionValue\n"
    return lay_down(
        folder, {"job.star": (head + "".join(f"{key} {value}\n" for key, value in options.items())).encode()}
    )


def test_an_option_without_effect_is_not_compared(runs, read, cli):
    first, second, by_hand = (
        read(post_processing(runs / f"PostProcess/job00{at}", do_adhoc_bfac=switch, adhoc_bfac=value))
        for at, (switch, value) in enumerate([("No", -1000), ("No", -50), ("Yes", -1000)], 1)
    )
    assert differing([first, second]) == [] and differing([first, by_hand]) == ["adhoc_bfac", "do_adhoc_bfac"]
    assert [text_of(run, "adhoc_bfac") for run in (first, by_hand)] == [None, "-1000"]
    assert [row["adhoc_bfac"] for row in cli("compare", runs, "-o", "-").rows] == ["", "", "-1000"]
    assert [each["params"].get("adhoc_bfac") for each in cli("compare", runs, "--json").json] == [None, None, -1000]
    styled = [StyledRun(run, run.name, "#123456") for run in (first, by_hand)]
    assert ("adhoc_bfac", "(not used)", -1000) in parameter_table(styled).rows
    assert ("adhoc_bfac", -1000, -1000) in parameter_table(styled, as_written=True).rows


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"do_own_motioncor": "Yes", "gpu_ids": 0}, {"gpu_ids"}),
        ({"do_own_motioncor": "No", "gpu_ids": 0}, set()),
        ({"do_aniso_mag": "Yes", "do_tilt": "Yes", "do_trefoil": "Yes"}, {"do_tilt", "do_trefoil"}),
        ({"do_analyse": "No", "do_select": "Yes", "eigenval_min": 1}, {"do_select", "eigenval_min"}),
        ({"do_relion_locres": "Yes", "adhoc_bfac": -50, "do_resmap_locres": "No", "pval": 0.05}, {"pval"}),
    ],
)
def test_options_depend_on_their_switches(options, unused):
    assert unused_options(options) == unused
