import gzip
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import age, sample
from support.postprocessing import INTERCEPT, halves, postprocess_star, write_postprocess
from support.writers import write_map, write_relion_iteration

from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import StyledRun, colour_of
from expmonitor.charts.context import PlotContext
from expmonitor.charts.drawing.scales import length_text, reciprocal_ticks
from expmonitor.charts.spec import ChartSpec


def context_of(runs):
    styled = tuple(StyledRun(run, run.name, colour_of(at)) for at, run in enumerate(sorted(runs, key=lambda r: r.name)))
    return PlotContext(styled, styled[0], listed=styled, all_runs=tuple(runs))


def chart_of(name, runs):
    return catalogue.build(ChartSpec(name), context_of(runs))


def test_the_reported_curve_is_on_top_and_first_in_the_legend(runs, read):
    chart = chart_of("fsc", [read(write_postprocess(runs))])
    assert chart.lines[-1].metric == chart.legend[0].label == "Corrected"
    assert chart.guides[0].label == "0.143: 3.33 Å"


def test_jobs_on_different_grids_share_a_chart(runs, follow):
    write_postprocess(runs / "a"), write_postprocess(runs / "b", box=40, pixel=3, shell=10)
    for number in (1, 2, 3):
        write_relion_iteration(runs / "c", number)
    context = context_of(follow(runs)())
    chart = catalogue.build(ChartSpec("fsc"), context)
    assert [key.label for key in chart.legend] == ["a: 3.33 Å", "b: 12.0 Å", "c: 16.0 Å"]
    ends = [(line.label, line.trace.x[-1]) for line in chart.lines]
    assert ends == [("b", pytest.approx(1 / 6)), ("c", 0.25), ("a", 0.4)]  # the selected one on top
    assert {"fsc", "job_fsc"} <= {spec.kind for spec in pages.overview_specs(context)}
    assert "job_fsc" not in {spec.kind for spec in pages.overview_specs(replace(context, ticked=context.ticked[:1]))}


def test_jobs_of_one_colour_differ_in_dashes(runs, follow):
    write_postprocess(runs / "a"), write_postprocess(runs / "b")
    context = context_of(follow(runs)())
    alike = replace(context, ticked=tuple(each._replace(colour="#000000") for each in context.ticked))
    assert [key.style for key in catalogue.build(ChartSpec("fsc"), alike).legend] == [0, 1]


def test_lengths():
    assert list(map(length_text, (3.3249, 8, 9.996, 13.5))) == ["3.32", "8.00", "10.0", "13.5"]
    assert [text for _, text in reciprocal_ticks(0, 0.41, 6)] == ["20", "10", "5", "4", "3", "2.5"]


@given(st.floats(0.01, 2), st.floats(0, 0.999), st.integers(3, 20))
def test_ticks_are_true_and_apart(right, share, most):
    left = right * share
    ticks = reciprocal_ticks(left, right, most)
    assert ticks and all(left <= at <= right and float(text) * at == pytest.approx(1) for at, text in ticks)
    assert (np.diff([at for at, _ in ticks]) > 0.8 * (right - left) / (most + 1)).all()


def test_the_guinier_plot(runs, read):
    chart = chart_of("guinier", [read(write_postprocess(runs))])
    fit = chart.lines[-1]
    assert (fit.metric, chart.notes) == ("Fit", ("B-factor −120.0 Å², fitted",))
    assert fit.trace.x[[0, -1]] ** -0.5 == pytest.approx([20, 80 / 24])
    assert np.polyfit(fit.trace.x, fit.trace.y, 1) == pytest.approx([-30, INTERCEPT])
    assert chart.y_span()[1] < INTERCEPT  # the zero frequency is at 5


@pytest.mark.parametrize(("b_factor", "note"), [(-50, "B-factor −50.0 Å², set by hand"), (0, "not sharpened")])
def test_a_b_factor_that_was_not_fitted(runs, read, b_factor, note):
    chart = chart_of("guinier", [read(write_postprocess(runs, b_factor=b_factor, fitted=False))])
    assert chart.notes == (note,) and "Fit" not in [line.metric for line in chart.lines]


@pytest.mark.parametrize(
    ("job", "box", "pixel"), [("groel/PostProcess/job010", 48, 5.625), ("polished/PostProcess/job006", 32, 3)]
)
def test_the_fit_spans_the_shells_that_relion_fitted(read, job, box, pixel):
    run = read(sample(f"projects/{job}"))
    curves = {each.label: each for each in run.profiles if each.topic == "guinier"}
    used = np.isin(curves["Weighted"].x, curves["Fit"].x)
    slope = np.polyfit(curves["Fit"].x, curves["Weighted"].y[used], 1)[0]
    assert 4 * slope == pytest.approx(run.summary["b_factor"], rel=1e-3)
    assert (run.summary["box"], run.summary["pixel_size"]) == (box, pixel)


def test_the_summary(runs, read):
    wanted = {"resolution": 80 / 24, "b_factor": -120, "pixel_size": 1.25, "box": 64}
    assert dict(read(write_postprocess(runs)).summary) == pytest.approx(wanted)


def test_it_is_finished_only_with_its_whole_result(runs, follow):
    job, text = runs / "PostProcess/job001", postprocess_star()
    job.mkdir(parents=True)
    (job / "job.star").write_text("data_job\n_rlnJobTypeLabel relion.postprocess\n")
    write_map(job / "postprocess.mrc", halves()[0])
    update = follow(job)
    assert update()[0].state == "running"
    (job / "postprocess.star").write_text(text[: text.index("\n20 ") + 1])
    assert (update()[0].state, update()[0].summary.get("box")) == ("running", None)
    (job / "postprocess.star").write_text(text)
    assert update()[0].state == "finished"
    age(job / "postprocess.star", 600)  # as when the job is continued
    assert update()[0].state == "running"


@pytest.mark.parametrize(
    ("names", "is_filtered"),
    [
        (("emd_1_half_map_1.map", "emd_1_half_map_2.map"), False),
        (("emd_1_half_map_1.map.gz", "emd_1_half_map_2.map.gz"), False),
        (("emd_1_half_map_1.map", "emd_1_half_map_2.map.gz"), False),
        (("J1_volume_map_half_A.mrc", "J1_volume_map_half_B.mrc"), False),
        (("run_half1_class001_unfil.mrc", "run_half2_class001_unfil.mrc"), False),
        (("run_it004_half1_class001.mrc", "run_it004_half2_class001.mrc"), True),
    ],
)
def test_lone_halves(runs, follow, names, is_filtered):
    for name, density in zip(names, halves(), strict=True):
        write_map(plain := runs / name.removesuffix(".gz"), density)
        if name.endswith(".gz"):
            (runs / name).write_bytes(gzip.compress(plain.read_bytes()))
            plain.unlink()
    context = context_of(follow(runs)())
    assert ChartSpec("halves_fsc") in pages.diagnostic_specs(context)
    chart = catalogue.build(ChartSpec("halves_fsc"), context)
    assert chart.lines[0].trace.y[1:] == pytest.approx([1] * 6 + [-1] * 6, abs=1e-4)
    assert chart.guides[0].label == "0.143: 8.00 Å"
    assert ("filtered" in chart.title, len(chart.notes)) == (is_filtered, int(is_filtered))


def test_halves_of_two_entries_are_no_pair(runs, follow):
    for name, density in zip(("emd_1_half_map_1.map", "emd_2_half_map_2.map"), halves(), strict=True):
        write_map(runs / name, density)
    assert ChartSpec("halves_fsc") not in pages.diagnostic_specs(context_of(follow(runs)()))


def test_a_jobs_own_halves_are_compared_unfiltered_and_unmoved(runs, read):
    write_relion_iteration(runs, 1)
    for side, density in enumerate(halves(), 1):
        write_map(runs / f"run_it001_half{side}_class001_unfil.mrc", density)
    chart = chart_of("halves_fsc", [read(runs)])
    assert (chart.title, chart.notes, chart.guides[0].label) == (
        "Half-map FSC (unmasked, by expmonitor)",
        (),
        "0.143: 8.00 Å",
    )
