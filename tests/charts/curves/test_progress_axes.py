"""What a chart says of its x, its restarts and its throughput."""

import random

import numpy as np
import pytest

from expmonitor.analysis.curves.progress import throughput
from expmonitor.charts.chart import PlotOptions, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.progress import metrics_chart
from expmonitor.charts.drawing.scales import linear_ticks
from expmonitor.model.data import Series
from expmonitor.model.location import RunId
from expmonitor.model.run import Run


def series(name, step, **fields):
    return Series(name, np.ones(len(step)), np.array(step), **fields)


def run_of(*own, name="a", **fields):
    return Run(RunId("", f"/{name}"), name, "table", series={each.name: each for each in own}, **fields)


def chart(runs, *names, **options):
    ticked = tuple(StyledRun(run, run.name, "#123456") for run in runs)
    return metrics_chart(PlotContext(ticked=ticked, options=PlotOptions(**options)), names)


def test_runs_that_count_different_things():
    rows = run_of(series("loss", [0, 1]), series("acc", [0, 1], time=[0, 1]), step_name="row")
    epochs = run_of(series("loss", [1, 2]), name="b", step_name="epoch")
    both, one = chart([rows, epochs], "loss"), chart([rows, epochs], "acc")
    assert (both.x_label, both.notes) == ("Row or epoch", ("x differs: rows in a, epochs in b",))
    assert one.x_label == "Row" and "x differs" not in str(one.notes)
    assert chart([rows], "throughput").y_label == "rows / s"


def test_one_restart_has_one_mark():
    run = run_of(series("loss", range(1, 41), restarts=(20,)), series("val_loss", [10, 20, 30, 40], restarts=(2,)))
    for names in (["loss", "val_loss"], ["val_loss"]):
        assert [x for line in chart([run], *names).lines for x in line.restarts] == [21]


def test_throughput_passes_over_an_evaluation():
    run = run_of(series("epoch", [10, 20, 20, 30], time=[0, 5, 9, 14]))
    (line,) = chart([run], "throughput").lines
    assert (line.trace.x.tolist(), line.trace.y.tolist()) == ([20, 30], [2, 2])
    assert throughput(run, 3).values.tolist() == [2, 2, 2]


@pytest.mark.parametrize(("wait", "restarts"), [(200, ()), (9, (3,))])
@pytest.mark.parametrize("smoothing", [1, 3])
def test_throughput_is_not_drawn_through_an_outage(wait, restarts, smoothing):
    run = run_of(series("loss", range(6), time=np.cumsum([0, 2, 2, wait, 2, 2]), restarts=restarts))
    lines = chart([run], "throughput", smoothing=smoothing).lines
    assert [(line.trace.x.tolist(), set(line.trace.y)) for line in lines] == [([1, 2], {0.5}), ([4, 5], {0.5})]
    assert [x for line in lines for x in line.restarts] == list(restarts)


def test_a_job_that_stays_slow_keeps_its_throughput():
    run = run_of(series("loss", range(6), time=np.cumsum([0, 2, 2, 2, 400, 400])))
    assert throughput(run).values.tolist() == [0.5, 0.5, 0.5, 1 / 400, 1 / 400]


def test_a_short_axis_takes_the_widest_step_that_gives_a_scale():
    assert [text for _, text in linear_ticks(0.05, 1.2, 2)] == ["0.5", "1.0"]


def test_a_short_axis_has_two_to_five_ticks_whatever_its_range():
    chance = random.Random(0)
    for _ in range(2000):
        low = chance.uniform(-5, 5)
        assert 2 <= len(linear_ticks(low, low + 10 ** chance.uniform(-2, 2), 2)) <= 5
