from datetime import datetime

import numpy as np
import pytest

from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare.ranking import Measures, RankingChoices, compare_runs
from expmonitor.charts.context import PlotContext, Scope
from expmonitor.charts.scope_summary import summarise, time_of_day
from expmonitor.model.data import Series
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import Alert, Job, Phase, State, Verdict

NOON = datetime(2026, 3, 2, 12).timestamp()


def run(name, state=State.FINISHED, curves=(), **fields):
    series = {key: Series(key, np.array(own, float), np.arange(len(own))) for key, own in dict(curves).items()}
    return Run(RunId(parse_location(f"host:/sweep/{name}")), name, "table", state, **{"series": series, **fields})


def summary(*runs, **options):
    styled = tuple(StyledRun(each, each.name, "#000000") for each in runs)
    return summarise(PlotContext(listed=styled, scope=Scope("sweep", styled)), now=NOON, **options)


def lines(items):
    return [item[:3] for item in items]


def test_problems_come_worst_first_and_alike_ones_are_folded():
    found = summary(
        run("empty", detail="no output", evidence="It wrote nothing."),
        run("cancelled", State.ABORTED, evidence="It was cancelled."),
        run("stuck", State.RUNNING, alerts=(Alert("stalled", "It has made no progress."),)),
        *(run(f"big{n}", State.FAILED, evidence=f"Job {n} ran out of memory.") for n in range(4)),
        run("typo", State.FAILED, evidence="KeyError: 'lr'"),
        run("first", State.FAILED, retried_as="host:/sweep/second"),
        run("second"),
    )
    assert lines(found.attention) == [
        ("failed", "4 runs: big0, big1, big2, …", "Job 0 ran out of memory."),
        ("failed", "typo", "KeyError: 'lr'"),
        ("stalled", "stuck", "It has made no progress."),
        ("aborted", "cancelled", "It was cancelled."),
        ("no output", "empty", "It wrote nothing."),
    ]


def test_a_job_that_failed_before_it_wrote_a_run_needs_attention():
    job = Job("7", "train", phase=Phase.FAILED, verdict=Verdict(State.FAILED, "python: command not found"))
    assert lines(summary(jobs=[job]).attention) == [("failed", "train (job 7)", "python: command not found")]


def test_a_running_run_has_its_end_and_a_job_without_a_run_is_queued():
    steps = np.arange(1.0, 11)
    loss = Series("loss", 1 / steps, steps, time=NOON - 30 + 60 * (steps - 10))
    going = run("a", State.RUNNING, series={"loss": loss}, last_step=100)
    jobs = [Job("7", "next", phase=Phase.PENDING, reason="Priority"), Job("6", phase=Phase.RUNNING, runs=("a",))]
    found = summary(going, jobs=jobs)
    assert lines(found.active) == [
        ("running", "a", "ends 13:29 · step 10 of 100"),
        ("queued", "next (job 7)", "Priority"),
    ]
    assert (found.active[0].fraction, found.end) == (0.1, "13:29")
    assert lines(summary(going, unreached={going.location}).active) == [("unconfirmed", "a", "step 10 of 100")]


def test_an_end_on_another_day_names_the_day():
    texts = [time_of_day(NOON + days * 86400, NOON) for days in (1, 3, 10, 400)]
    assert texts == ["tomorrow 12:00", "Thu 12:00", "Mar 12 12:00", "2027-04-06"]


def test_changes_are_told_only_to_a_user_who_has_looked_before():
    runs = run("a"), run("b", State.FAILED), run("c", State.RUNNING), run("d", State.QUIET)
    seen = {f"host:/sweep/{name}": "running" for name in "abd"}
    expected = [("failed", "1 run", "b"), ("finished", "1 run", "a"), ("started", "1 run", "c")]
    assert lines(summary(*runs, seen=seen).changes) == expected
    assert summary(*runs, seen={"elsewhere": "running"}).changes == ()


def sweep(metric):
    results = {(0.1, 1): 0.5, (0.1, 2): 0.9, (0.01, 1): 0.8, (0.01, 2): 0.84}
    return [
        run(f"r{at}", curves={metric: [0.1, value]}, params={"lr": lr, "seed": seed})
        for at, ((lr, seed), value) in enumerate(results.items())
    ]


def test_settings_lead_by_their_mean_over_seeds():
    found = summary(*sweep("val_acc"))
    assert lines(found.leaders) == [("0.820 ± 0.028", "lr=0.01", "n = 2"), ("0.70 ± 0.28", "lr=0.1", "n = 2")]
    assert found.ranked_by == "highest val_acc at the last step, mean ± SD"


def test_a_metric_of_unknown_direction_ranks_nothing_until_the_user_gives_one():
    runs = sweep("wobble")
    assert summary(*runs).leaders == summary(*runs, choices=RankingChoices(["wobble"])).leaders == ()
    assert summary(*runs, choices=RankingChoices(["wobble"], "min")).leaders[0].label == "lr=0.1"


def test_settings_have_the_means_of_the_comparison_and_every_other_is_accounted_for():
    def seed(lr, number, values, state=State.FINISHED, metric="val_acc"):
        curves = {metric: values, "train_loss": values}
        return run(f"lr{lr}_s{number}", state, curves, params={"lr": lr, "seed": number})

    runs = [seed(lr, number, [0.1, lr / 10]) for lr in range(1, 8) for number in (1, 2)]
    runs += seed(7, 3, [0.55], State.FAILED), seed(8, 1, [0.1, 0.99]), seed(8, 2, [0.1, np.nan])
    runs += seed(9, 1, [0.1, 0.2], metric="train_acc"), run("early", State.FAILED), run("cat", curves={"purr": [1]})
    found = summary(*runs)
    styled = [StyledRun(each, each.name, "#000000") for each in runs]
    compared = compare_runs(styled, Measures({"val_acc": True}, by="last"), ["auto"]).groups
    assert [item.label for item in found.leaders] == [each.members.label for each in compared[:5]]
    assert compared[0].metrics["val_acc"].mean == pytest.approx(0.65)
    assert found.leaders[0][:3] == ("0.650 ± 0.087", "lr=7", "n = 3; 1 of 3 failed")
    assert lines(found.left_out) == [
        ("–", "2 settings: lr=2, lr=1", "ranked lower"),
        ("NaN", "lr=8", "a run ended in NaN"),
        ("–", "lr=9", "no val_acc"),
        ("–", "early", "no curves"),
        ("–", "cat", "not comparable"),
    ]
    assert sum(len(item.runs) for item in (*found.leaders, *found.left_out)) == len(runs)
