"""The automatic B-factor, for maps whose true B-factor is known."""

import pytest
from support import sample
from support.noisy_halves import B_FACTOR, PIXEL, halves, reconstruction
from support.refinements import write_iteration
from support.specimens import lay_down
from support.writers import write_map

from expmonitor.analysis.maps import filtering
from expmonitor.analysis.maps.filtering import Filter
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps.sharpening import sharpening_of
from expmonitor.model.errors import MonitorError


def automatic(run, name, *others, low_pass=0):
    context = PlotContext(all_runs=(run, *others))
    sharpening = sharpening_of(context, run, run.volume(name), low_pass)
    return sharpening.find(*sharpening.sources)


@pytest.mark.parametrize("name", ["merged", "half2"])
def test_the_noise_of_the_halves_does_not_flatten_the_fit(runs, read, name):
    found = automatic(read(reconstruction(runs / "Reconstruct/job001")), name)
    assert found.b_factor == pytest.approx(-B_FACTOR, rel=0.1) and 3 <= found.low_pass < 4


def test_the_regularisation_of_an_iterations_halves_is_undone(runs, read):
    write_iteration(runs, 1, (5, 6))
    for number, data in enumerate(halves(is_regularised=True), 1):
        write_map(runs / f"run_it001_half{number}_class001.mrc", data, PIXEL)
    assert automatic(read(runs), "half1_class001").b_factor == pytest.approx(-B_FACTOR, rel=0.1)


@pytest.mark.parametrize(("pixel", "reason"), [(4.5, "8 Å or better"), (0, "needs the map's pixel size")])
def test_nothing_is_guessed_where_no_fit_is_possible(runs, read, pixel, reason):
    with pytest.raises(MonitorError, match=reason):
        automatic(read(reconstruction(runs / "Reconstruct/job001", pixel)), "merged")


def test_only_a_post_processing_of_the_same_halves_gives_its_b_factor(runs, read):
    run, jobs = read(reconstruction(runs / "Reconstruct/job001")), []
    for number, (source, b_factor) in enumerate([("job001", -123.4), ("job009", -50), ("job001", 0)], 2):
        star = (
            f"data_general\n_rlnFinalResolution 3.52\n_rlnBfactorUsedForSharpening {b_factor}\n"
            f"_rlnUnfilteredMapHalf1 Reconstruct/{source}/half1.mrc\n\ndata_fsc\nloop_\n_rlnResolution\n0.1\n"
        )
        jobs.append(read(lay_down(runs / f"PostProcess/job00{number}", {"postprocess.star": star.encode()})))
    assert automatic(run, "merged", *jobs) == Filter(3.5, -123)
    assert automatic(run, "merged", *jobs, low_pass=6) == Filter(6, -123)


def test_the_fit_agrees_with_relion_postprocess(read, monkeypatch):
    project = sample("projects/groel")
    run = read(project / "Refine3D/job009")
    assert automatic(run, "class001", read(project / "PostProcess/job010")) == Filter(11.2, -1509)
    with pytest.raises(MonitorError, match=r"only 11\.2 Å"):
        automatic(run, "class001")
    monkeypatch.setattr(filtering, "_GUINIER_START", 30)  # as that job's --autob_lowres
    monkeypatch.setattr(filtering, "_COARSEST_FITTED", 30)
    assert automatic(run, "class001").b_factor == pytest.approx(-1509, rel=0.05)
