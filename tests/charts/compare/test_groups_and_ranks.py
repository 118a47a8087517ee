import math
from dataclasses import replace

import numpy as np
import pytest
from support import sample
from support.groups import group_labels
from support.saved_settings import write_files

from expmonitor.analysis.curves.groups import combine
from expmonitor.charts import catalogue
from expmonitor.charts.chart import PALETTE, PlotOptions, StyledRun
from expmonitor.charts.compare.brushes import without_brushes
from expmonitor.charts.compare.ranking import RankingChoices, build_ranking
from expmonitor.charts.compare.results import by_value
from expmonitor.charts.context import PlotContext
from expmonitor.charts.spec import ChartSpec
from expmonitor.model.data import Series
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.run import Run


def run(location, params=(), curves=None, **traits):
    curves = curves or {"loss": [2, 1]}
    series = {name: Series(name, np.array(own, float), np.arange(len(own))) for name, own in curves.items()}
    made = Run(
        RunId(parse_location(location)), location.rpartition("/")[2], "table", series=series, params=dict(params)
    )
    return replace(made, **traits)


def in_view(*runs, **options):
    styled = tuple(StyledRun(each, each.name, PALETTE[at % 12]) for at, each in enumerate(runs))
    return PlotContext(styled, styled[0], PlotOptions(**options), styled, runs)


def shown(context, **choices):
    return build_ranking(context, RankingChoices(**choices), lambda each: str(each.state))


def seeded(location, seed, **traits):
    return run(location, {"lr": 0.1, "seed": seed}, **traits)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run("/p/version_0"), run("/p/version_1")], ["version_0", "version_1"]),
        ([seeded("/p/a", 0), seeded("/p/b", 1), run("/p/c"), run("/p/d")], ["all runs", "all runs", "c", "d"]),
        ([run("/p/high", {"seed": 0}), run("/p/low", {"seed": 1})], ["high", "low"]),
        ([run("/p/net_seed0"), run("/p/net_seed1"), run("/q/net_seed2")], ["net (p)", "net (p)", "net (q)"]),
        ([seeded("north:x/a", 0), seeded("south:y/b", 1)], ["all runs"] * 2),
        ([seeded("/p/a", 0), seeded("/q/b", 1, format="wandb")], ["all runs (p)", "all runs (q)"]),
        (
            [seeded("/p/a", 0, kind="Class3D"), seeded("/p/b", 1, kind="Refine3D")],
            ["all runs (Class3D)", "all runs (Refine3D)"],
        ),
        (
            [seeded(f"/{p}/j", at, project=RunId(parse_location(f"/{p}"))) for at, p in enumerate("pq")],
            ["all runs (p)", "all runs (q)"],
        ),
        ([seeded(f"/{p}/{p}{at}", at) for p in "pq" for at in (0, 1)], ["all runs (p)"] * 2 + ["all runs (q)"] * 2),
        (
            [seeded(f"/{p}/runs/{p}{at}", at) for p in "pq" for at in (0, 1)],
            ["all runs (p)"] * 2 + ["all runs (q)"] * 2,
        ),
        ([run(f"/p/lr{lr}", {"max_steps": 9}) for lr in (0.1, 0.2)], ["all runs (lr0.1)", "all runs (lr0.2)"]),
    ],
)
def test_only_runs_known_to_agree_are_seeds_of_one_another(runs, expected):
    assert group_labels(runs, ["auto"]) == expected


@pytest.mark.parametrize(("by", "why"), [("auto", "parameters unknown"), ("lr", "no lr")])
def test_the_chart_says_why_runs_stay_apart(by, why):
    runs = [seeded("/a", 0), seeded("/b", 1, curves={"loss": [4, 3]}), run("/c"), run("/d", curves={"loss": [9, 8]})]
    chart = catalogue.build(catalogue.metrics("loss"), in_view(*runs, group_by=(by,)))
    assert sorted(line.trace.y.tolist() for line in chart.lines) == [[2, 1], [3, 2], [9, 8]]
    assert f"2 runs kept apart: {why}" in chart.notes


@pytest.mark.parametrize("x", [[3, 1, 2], [1, 1, 1]])
def test_runs_are_not_grouped_along_an_x_that_does_not_rise(x):
    runs = [seeded(f"/s{at}", at, curves={"loss": [at, 5, 6], "gain": x}) for at in (0, 1)]
    chart = catalogue.build(catalogue.metrics("loss"), in_view(*runs, group_by=("auto",), x="gain"))
    assert [(line.label, line.trace.x.tolist(), line.band) for line in chart.lines] == [
        ("s0", x, None),
        ("s1", x, None),
    ]
    assert "not grouped: gain does not rise in every run" in chart.notes and "mean ± SD" not in chart.notes


def test_a_run_with_no_point_on_x_adds_nothing_to_its_group():
    found = combine([(np.empty(0), np.empty(0)), (np.array([1.0, 2]), np.array([5.0, 6]))])
    assert (found.centre.tolist(), found.n.tolist()) == ([5, 6], [1, 1])


def test_the_sample_array_is_exported_along_a_loss(cli):
    done = cli("export", sample("training/slurm_array"), "--group-by", "auto", "--x", "train/loss", "-o", "-")
    assert "not grouped: train/loss does not rise" in done.err and "lr0.1_seed1,val/loss," in done.out


def test_a_diverged_run_ranks_last_though_its_accuracy_is_a_number():
    bad, good = run("/bad", curves={"acc": [0.9, 0.1], "loss": [1, math.nan]}), run("/good", curves={"acc": [0.2, 0.5]})
    rows = shown(in_view(bad, good), objectives=["acc"]).table.rows
    assert [(row[0], row[2]) for row in rows] == [("good", None), ("bad", "ended in NaN")]


def test_like_names_are_one_column_and_steps_go_by_their_word():
    runs = [run(f"/r{at}", curves={name: [9, 3 - at]}) for at, name in enumerate(["val_loss", "val/loss", "eval_loss"])]
    found = shown(in_view(*runs[:2], replace(runs[2], step_name="epoch")))
    assert len(found.names) == 1 and found.table.columns[-1].endswith("best at")
    assert [row[2:] for row in found.table.rows] == [(1, 1, "epoch 1"), (2, 2, "step 1"), (3, 3, "step 1")]


def test_the_parameter_chart_shows_each_run_and_the_spread():
    runs = [seeded(f"/s{at}", at, curves={"loss": [9, last]}) for at, last in enumerate([1, 2, 3])]
    chart = catalogue.build(ChartSpec("versus", x="lr", metric="loss"), in_view(*runs))
    mean, *dots = chart.lines
    assert [trace.y[0] for trace in (mean.band[0], mean.trace, mean.band[1])] == [1, 2, 3]
    assert [(dot.label, dot.colour, dot.trace.y[0]) for dot in dots] == [
        (f"s{at}", PALETTE[at], at + 1) for at in range(3)
    ]
    assert mean.colour not in PALETTE


def test_the_default_series_is_not_another_name_for_x():
    cells = [{"out": f"o{lr}", "lr": lr, "seed": seed} for lr in (1, 2) for seed in (0, 1)]
    assert shown(in_view(*(run(f"/r{at}", each) for at, each in enumerate(cells)))).default_axes == ("lr", "")
    cells = [{"opt": opt, "lr": lr} for lr in (1, 2) for opt in ("a", "b", "c")]
    assert shown(in_view(*(run(f"/r{at}", each) for at, each in enumerate(cells)))).default_axes == ("lr", "opt")


@pytest.mark.parametrize(
    ("folder", "x"), [("huggingface", "learning_rate"), ("hydra", "optim/lr"), ("slurm_array", "lr")]
)
def test_default_axes_of_the_samples(follow, folder, x):
    assert shown(in_view(*follow(sample(f"training/{folder}"))())).default_axes == (x, "")


@pytest.fixture
def sweep(runs):
    for name, lr, last in (("a", 1, 1), ("b", 1, 3), ("c", 2, 4), ("d", 3, 0.5), ("e", 3, "nan")):
        table = f"epoch,val_loss,val_acc\n1,0.{9 - lr},0.{lr}\n2,{last},0.9\n"
        write_files(runs / name, {"metrics.csv": table, "config.json": {"base_lr": lr, "seed": ord(name)}})
    return runs


def test_compare_by_group(cli, sweep, tmp_path):
    words = "compare", sweep, "--metric", "val_loss", "--group-by", "base_lr"
    found = cli(*words, "--json").json
    assert [
        (each["params"]["base_lr"], each["n"], each["ended_in_nan"], each["metrics"]["val_loss"]) for each in found
    ] == [
        (1, 2, 0, {"mean": 2, "sd": pytest.approx(math.sqrt(2)), "n": 2}),
        (2, 1, 0, {"mean": 4, "sd": None, "n": 1}),
        (3, 2, 1, {"mean": "NaN", "sd": "NaN", "n": 2}),
    ]
    cli(*words, "-o", tmp_path / "t.tex")
    assert r"base\_lr=1 & 2 & \textbf{2.0 $\pm$ 1.4} &  \\" in (tmp_path / "t.tex").read_text()
    assert "1 of 2 ended in NaN" in cli(*words).out
    assert "No run has a parameter 'absent'" in cli("compare", sweep, "--group-by", "absent").err


def test_compare_at_the_best_epoch(cli, sweep):
    words = "compare", sweep, "--metric", "val_loss", "--at-best", "val_acc"
    found = [(each["name"], each["at_best"]["val_acc"], each["ended_in_nan"]) for each in cli(*words, "--json").json]
    assert found == [("d", 0.9, False), ("c", 0.2, False), ("a", 0.1, False), ("b", 0.1, False), ("e", 0.3, True)]
    assert "val_loss best epoch" in cli(*words).out and "val_loss best epoch" in cli(*words, "-o", "-").out


def test_runs_are_ranked_in_groups_even_if_the_ticked_ones_cannot_be_grouped():
    context = in_view(run("/s/plain"), seeded("/s/a", 1), seeded("/s/b", 2), group_by=("lr",))
    table = shown(replace(context, ticked=context.ticked[:1])).table
    assert [row[:2] for row in table.rows] == [("lr=0.1", 2), ("plain", 1)]


def test_a_parameter_that_is_nan_does_not_disturb_the_order_of_the_others():
    assert sorted(["3", "nan", "-inf", "10", "auto", "2"], key=by_value) == ["-inf", "2", "3", "10", "auto", "nan"]


def test_a_term_on_the_path_or_the_alias_is_no_brush():
    assert without_brushes("path=*/sweep/* lr<1 alias=good") == "path=*/sweep/* alias=good"
