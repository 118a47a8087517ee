"""The best result of a project or of benchmarks, on data whose answer is known."""

from dataclasses import replace

import mrcfile
import numpy as np
import pytest
from support.postprocessing import write_postprocess
from support.remote_maps import noise, write_laid_out

from expmonitor.charts import catalogue, pages, selection
from expmonitor.charts.chart import GREY, StyledRun, colour_of
from expmonitor.charts.context import PlotContext, Scope
from expmonitor.charts.cryoem.project import best_jobs, graph_chart
from expmonitor.charts.drawing.scales import y_range
from expmonitor.charts.maps.loaded_map import PreviewNotFetched
from expmonitor.charts.pages import result_specs
from expmonitor.charts.spec import ChartSpec
from expmonitor.export.files import export
from expmonitor.model.data import Density, ScalingPoint, Volume
from expmonitor.model.states import State
from expmonitor.readers.decoders.mrc import read_section


def context_of(runs):
    styled = tuple(StyledRun(run, run.name, colour_of(at)) for at, run in enumerate(runs))
    return PlotContext(styled, styled[0], listed=styled, all_runs=tuple(runs))


def ball(centre, radius):
    """Return a map of 32³ voxels of 2 Å that holds one ball with a soft edge."""
    distance = np.linalg.norm(np.moveaxis(np.indices((32, 32, 32)), 0, -1) - centre, axis=-1)
    density = Density(np.clip(radius + 0.5 - distance, 0, 1).astype(np.float32), (2.0, 2.0, 2.0))
    return Volume("ball", "ball.mrc", (centre, radius), lambda: density)


@pytest.fixture
def jobs(runs, read):
    """Return jobs at 12 Å and 3.33 Å, and then an estimate and an aborted job with better numbers."""
    coarse = read(write_postprocess(runs / "job1", box=40, pixel=3, shell=10))
    fine, estimate, aborted = (read(write_postprocess(runs / f"job{at}")) for at in (2, 3, 4))
    made = [
        replace(coarse, volumes=()),
        replace(fine, volumes=(ball((16, 16, 16), 8),)),
        replace(estimate, profiles=(), summary={"resolution": 2.0}, kind="Class3D", objective="", volumes=()),
        replace(aborted, summary={"resolution": 2.5}, volumes=()),
    ]
    return [
        replace(run, name=f"job{at}", project=coarse.id, state=State.ABORTED if at == 4 else State.FINISHED)
        for at, run in enumerate(made, 1)
    ]


def test_the_best_map_is_finished_and_measured_by_an_fsc(jobs):
    assert list(best_jobs(jobs).values()) == [jobs[1]] and not best_jobs(jobs[2:])
    context = context_of(jobs)
    picture, fsc, resolutions, jobs_chart = (catalogue.build(spec, context) for spec in result_specs(context))
    assert selection.metric_specs(context, None) == result_specs(context)[:2]
    assert [box.is_best for box in jobs_chart.graph.boxes.values()] == [False, True, False, False]
    assert picture.title == "Best map: 3.33 Å, job2" and fsc.guides[0].label == "0.143: 3.33 Å"
    across, up = np.nonzero(picture.picture.rgba[..., 3])  # a ball's outline is a disc
    assert len(across) == pytest.approx(np.pi / 4 * np.ptp(across) * np.ptp(up), rel=0.04)
    assert [line.trace.y[0] for line in resolutions.lines] == pytest.approx([12, 10 / 3, 2, 2.5], abs=0.01)
    assert [line.colour == GREY for line in resolutions.lines] == [False, False, True, True]


def test_the_highest_resolution_has_a_margin_in_proportion_to_the_axis(jobs):
    context = context_of(jobs[1:])
    chart = catalogue.build(result_specs(context)[2], context)
    assert y_range(chart, chart.x_limits) == pytest.approx((0, 3.5), abs=0.01)


def test_a_thumbnail_is_the_central_slice_with_y_up_and_is_exported(runs, read, tmp_path):
    data = np.zeros((8, 8, 8), np.float32)  # indexed [z, y, x]
    data[4, 6, 1] = data[3, 0, 0] = 1
    folder = write_postprocess(runs / "job1")
    mrcfile.write(folder / "postprocess.mrc", data, overwrite=True)
    run = read(folder)
    chart = graph_chart([run], [run])
    assert np.argwhere(chart.graph.boxes[run.location].thumbnail).tolist() == [[1, 1]]
    export([chart], tmp_path / "jobs.svg")
    text = (tmp_path / "jobs.svg").read_text(encoding="utf-8")
    assert "★" in text and "Best map: 3.33 Å" in text and text.count("<image") == 1


@pytest.mark.parametrize(("mode", "order", "extended"), [(2, "<", 0), (1, ">", 40), (12, "<", 8)])
def test_one_section_is_read_as_the_whole_map_has_it(tmp_path, mode, order, extended):
    density = noise((5, 6, 7))
    path = write_laid_out(tmp_path / "a.mrc", density, mode=mode, order=order, extended=extended)
    assert np.array_equal(read_section(path, 0.5), density[:, :, 3])
    assert np.array_equal(read_section(write_laid_out(path, density[:, :, :1]), 0.5), density[:, :, 0])


def test_a_map_that_is_not_cached_is_not_read_for_a_thumbnail(jobs):
    run = replace(jobs[1], volumes=(Volume("map", "map.mrc", None, pytest.fail, section=pytest.fail),))
    assert graph_chart([run], []).graph.boxes[run.location].thumbnail is None
    with pytest.raises(PreviewNotFetched):
        catalogue.build(ChartSpec("best_map"), context_of([run]))


def test_an_aborted_job_does_not_lead_a_project_without_a_best_map(jobs):
    assert [spec.kind for spec in selection.metric_specs(context_of([jobs[3], jobs[2]]), None)] == ["resolutions"]


def test_a_summary_shows_its_scope_whatever_is_ticked(jobs):
    context = context_of(jobs)
    context = replace(context, ticked=context.ticked[:1], scope=Scope("all", context.listed))
    spec = next(each for each in result_specs(context) if each.kind == "best_fsc")
    assert (
        catalogue.build(catalogue.parse_key(catalogue.stored_key(spec)), context).title
        == "FSC of job2, 3.33 Å (masked, by the job)"
    )


def test_benchmarks_show_throughput_and_scaling_for_each_precision(jobs):
    def benchmark(precision, gpus, batch):
        rate = batch * gpus**0.5 * (20 if precision == "half" else 10)
        point = ScalingPoint("net", gpus, str(gpus * batch), str(batch), 1000 * gpus * batch / rate, rate, ("dtype",))
        return replace(jobs[2], project=None, headlines=None, params={"dtype": precision}, scaling=point)

    context = context_of([benchmark(p, n, batch) for p in ("full", "half") for n in (1, 4) for batch in (8, 16)])
    assert result_specs(context) == [ChartSpec("benchmarks"), ChartSpec("scaling")]
    assert set(result_specs(context)) <= set(pages.overview_specs(context))
    throughput, scaling = (catalogue.build(spec, context) for spec in result_specs(context))
    assert {line.label: line.trace.y.tolist() for line in throughput.lines} == {
        "net, full, 1 GPU": [80, 160],
        "net, full, 4 GPUs": [160, 320],
        "net, half, 1 GPU": [160, 320],
        "net, half, 4 GPUs": [320, 640],
    }
    assert [line.trace.y.tolist() for line in scaling.lines] == [[1, 2]] * 4 + [[1, 4]]
