import csv

import pytest
from support import sample
from support.named_metrics import write_curves

from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import PALETTE, PlotOptions
from expmonitor.charts.drawing.colours import PART_COLOURS
from expmonitor.charts.maps.store import MapStore
from expmonitor.workspace.workspace import Workspace

A, B, C = [3, 2, 1], [6, 5, 4], [9, 8, 7]


@pytest.fixture
def view(runs, read):
    def context(workspace=None, **logged):
        workspace = workspace or Workspace()
        found = [read(write_curves(runs / name, **curves)) for name, curves in logged.items()]
        shown = workspace.assign_styles(found, list(logged))
        return workspace.context(shown, shown, MapStore())

    return context


def names(specs):
    return [spec.arguments["names"] for spec in specs]


def drawn(spec, context):
    return {(line.label, line.metric): (line.style, *line.trace.y) for line in catalogue.build(spec, context).lines}


def test_every_spelling_is_one_chart_and_one_style(view):
    context = view(
        a={"loss": A, "eval_loss": B},
        b={"train__loss": B, "val__loss": C},
        c={"Loss__train": C, "Loss__val": A},
        d={"train_loss_step": A, "val_loss": C},
    )
    assert names(pages.metric_specs(context)) == [("train/loss",), ("val/loss",)]
    (spec,) = pages.overview_specs(context)
    assert drawn(spec, context) == {
        ("a", "loss"): (0, *A),
        ("b", "train/loss"): (0, *B),
        ("c", "Loss/train"): (0, *C),
        ("d", "train_loss_step"): (0, *A),
        ("a", "eval_loss"): (1, *B),
        ("b", "val/loss"): (1, *C),
        ("c", "Loss/val"): (1, *A),
        ("d", "val_loss"): (1, *C),
    }


def test_a_closing_summary_does_not_displace_the_curve(view):
    context = view(a={"loss": A, "train_loss": [None, None, 2], "eval_loss": B}, b={"train_loss": C, "val_loss": A})
    (spec,) = pages.overview_specs(context)
    assert set(drawn(spec, context)) == {("a", "loss"), ("a", "eval_loss"), ("b", "train_loss"), ("b", "val_loss")}
    assert ("train_loss",) in names(pages.metric_specs(context))


def test_the_overview_of_a_real_trainer_has_its_loss_curves(follow):
    workspace, found = Workspace(), follow(sample("training/huggingface"))()
    shown = workspace.assign_styles(found, [run.name for run in found])
    context = workspace.context(shown, shown, MapStore())
    lines = catalogue.build(pages.overview_specs(context)[0], context).lines
    assert sorted(len(line.trace.y) for line in lines) == [3, 3, 12, 12]


def test_names_that_one_run_logs_with_other_values_stay_two(view):
    context = view(a={"val_loss": A, "eval_loss": B}, b={"val__loss": C})
    assert [drawn(spec, context) for spec in pages.metric_specs(context)] == [
        {("a", "eval_loss"): (0, *B)},
        {("a", "val_loss"): (0, *A), ("b", "val/loss"): (0, *C)},
    ]


def test_a_bare_score_is_the_trainings_only_beside_a_held_out_one(view):
    context = view(a={"acc": A, "f1": A, "val_f1": B}, b={"train_acc": B, "train_f1": C})
    assert names(pages.metric_specs(context)) == [("acc",), ("train_acc",), ("train_f1",), ("val_f1",)]


def test_the_loss_by_step_pairs_with_the_validation_loss(view):
    context = view(a={"train_loss_step": A, "train_loss_epoch": B, "val_loss": C})
    (spec,) = pages.overview_specs(context)
    chart = catalogue.build(spec, context)
    assert names([spec]) == [("train_loss_step", "val_loss")]
    assert (chart.title, [each.label for each in chart.legend]) == ("loss", ["train", "val", "a"])


def test_a_group_has_one_band(view, runs):
    workspace = Workspace(options=PlotOptions(group_by=("lr",)))
    for name in "ab":
        (runs / name).mkdir()
        (runs / name / "config.json").write_text('{"lr": 0.1}')
    context = view(workspace, a={"val_loss": A}, b={"eval_loss": C})
    (line,) = catalogue.build(catalogue.metrics("val_loss"), context).lines
    assert (line.trace.y.tolist(), line.counts.tolist()) == (B, [2, 2, 2])


def test_missing_runs_are_named_with_the_reason(view):
    context = view(Workspace(options=PlotOptions(x="lr")), a={"loss": A}, **{name: {"lr": A} for name in "bcdef"})
    chart = catalogue.build(catalogue.metrics("loss"), context)
    assert chart.notes == ("not logged by b, c and 3 more", "a has no lr axis")
    assert chart.details == ("not logged by b, c, d, e and f",)


def test_pins_and_limits_hold_under_the_names_that_they_were_saved_with(view):
    limits = {"metrics\teval_loss": ((None, None), (0, 20))}
    workspace = Workspace(limits=limits, pinned=["metrics\tloss\teval_loss\tval_loss"])
    context = view(workspace, a={"loss": A, "eval_loss": B}, b={"train_loss": B, "val_loss": C})
    assert [catalogue.build(spec, context).y_limits for spec in pages.metric_specs(context)] == [(None, None), (0, 20)]
    (spec,) = pages.overview_specs(context)
    assert catalogue.stored_key(spec) == workspace.pinned[0]
    assert len(catalogue.build(spec, context).lines) == 4


def test_a_data_file_keeps_each_name(runs, cli, tmp_path):
    write_curves(runs / "a", val_loss=A)
    write_curves(runs / "b", eval_loss=B)
    cli("export", runs, "-o", tmp_path / "all.csv")
    rows = csv.DictReader((tmp_path / "all.csv").read_text().splitlines())
    assert [(row["run"], row["metric"]) for row in rows] == [("a", "val_loss")] * 3 + [("b", "eval_loss")] * 3


def test_the_parts_of_a_run_wear_no_runs_colour(view):
    context = view(a={"load": A, "compute": B})
    stack = catalogue.parse_key("stack\tTime\ts\tload\tcompute")
    assert [line.colour for line in catalogue.build(stack, context).lines] == list(PART_COLOURS[:2])
    assert not set(PART_COLOURS) & set(PALETTE)
