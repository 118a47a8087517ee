"""The work for many runs or metrics grows no faster than their number. It is counted in function calls, never timed."""

import cProfile
from functools import partial

import pytest

import expmonitor
from expmonitor.analysis.curves.metrics import resolve
from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import PlotOptions, StyledRun
from expmonitor.charts.compare.ranking import RankingChoices, build_ranking
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.run_curve import curve
from expmonitor.readers.logs.reader import shows_training
from expmonitor.readers.training.heads import is_log
from expmonitor.workspace.workspace import Workspace

FEW, MANY = 100, 400


def write_rows(path, steps, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("step,loss\n" + "".join(f"{step},{seed + 1 / (step + 1)}\n" for step in steps))


def write_flat_sweep(folder, count):
    for seed in range(count):
        write_rows(folder / f"seed{seed}.csv", range(4), seed)


def calls(work):
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


def assert_linear(work_for):
    """`work_for` returns the work for a size. The first round fills the caches that all rounds share."""
    _, few, many = (calls(work_for(count)) for count in (FEW - 1, FEW, MANY))
    assert many < 1.15 * few * MANY / FEW


def test_finding_the_runs_of_one_folder(runs):
    def work_for(count):
        write_flat_sweep(runs / str(count), count)
        return lambda: expmonitor.open(runs / str(count)).close()

    assert_linear(work_for)


def test_assembling_versions_that_start_at_different_steps(runs):
    def work_for(count):
        for seed in range(count):
            version = runs / f"{count}/lightning_logs/version_{seed}"
            write_rows(version / "metrics.csv", range(seed % 3 * 5, 20), seed)
            (version / "hparams.yaml").write_text(f"seed: {seed}\n")
        return lambda: expmonitor.open(runs / str(count)).close()

    assert_linear(work_for)


def test_the_curves_of_a_resumed_run_with_many_metrics(runs):
    def work_for(count):
        rows = [["step", *(f"loss{at}" for at in range(count))], *([step] * (count + 1) for step in (1, 2, 3, 2, 3, 4))]
        (path := runs / f"{count}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        (run,) = (each.run for each in expmonitor.open(path))
        assert run.series["loss0"].restarts
        return lambda: [curve(resolve(run, name), PlotOptions()) for name in run.series]

    assert_linear(work_for)


@pytest.mark.parametrize(
    ("header", "row", "recognise"),
    [("", "step {} loss=0.{}", partial(shows_training, "train.log")), ("step,loss\n", "{},0.{}", is_log)],
)
def test_a_usual_log_is_recognised_by_its_first_lines(header, row, recognise):
    def work_for(count):
        head = (header + "".join(row.format(step, 1000 + count) + "\n" for step in range(count))).encode()
        return lambda: recognise(head) or pytest.fail("It is not recognised.")

    _, few, many = (calls(work_for(count)) for count in (FEW - 1, FEW, MANY))
    assert many < 1.2 * few


def test_runs_of_many_projects_are_asked_only_for_their_own_names(runs):
    for number in range(FEW):
        (run := runs / f"project{number}").mkdir(parents=True)
        spelling = "val/loss" if number % 2 else "val_loss"
        (run / "metrics.csv").write_text(f"step,{spelling},task{number}/acc\n1,2,0.25\n2,1,{number}\n")
        (run / "config.json").write_text(f'{{"depth{number}": {number}}}')
    monitors = expmonitor.open(runs)
    styled = tuple(StyledRun(each.run, each.run.name, "#000000") for each in monitors)
    context = PlotContext(styled, styled[0], listed=styled)
    with cProfile.Profile() as profile:
        table, groups, curves = monitors.table(), monitors.table(group_by="auto"), monitors.curves()
        pages.overview_specs(context)
        build_ranking(context, RankingChoices(), lambda run: "")
    counts = {getattr(entry.code, "co_name", ""): entry.callcount for entry in profile.getstats()}
    assert counts["text_of"] < FEW**2 / 3 and counts["name_in"] < FEW**2 / 3
    assert table["task7/acc"].dropna().tolist() == table["depth7"].dropna().tolist() == [7]
    assert table["val/loss"].tolist() == [1] * FEW and groups["task7/acc"].dropna().tolist() == [7]
    assert curves[curves["depth7"] == 7]["value"].tolist() == [2, 1, 0.25, 7]


@pytest.fixture
def sweep(runs):
    def opened(count):
        write_flat_sweep(runs / str(count), count)
        monitors = expmonitor.open(runs / str(count))
        assert len(monitors) == count
        return monitors

    return opened


def test_looking_up_every_run(sweep):
    def work_for(count):
        monitors = sweep(count)
        return lambda: [(monitors[f"seed{seed}.csv"], monitors[seed], len(monitors)) for seed in range(count)]

    assert_linear(work_for)


def test_choosing_and_building_the_charts_of_a_derived_metric(sweep):
    def work_for(count):
        runs, workspace = [each.run for each in sweep(count)], Workspace(expressions={"twice": "2 * loss"})
        styled = workspace.assign_styles(runs, [run.location for run in runs])
        context = PlotContext(tuple(styled), styled[0])
        return lambda: [catalogue.build(spec, context) for spec in pages.overview_specs(context)]

    assert_linear(work_for)
