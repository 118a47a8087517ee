import pytest
from support.named_metrics import write_curves

from expmonitor.analysis.parameters import labels
from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import PALETTE, PlotOptions
from expmonitor.charts.curves.single_values import single_value
from expmonitor.charts.drawing.colours import PART_COLOURS
from expmonitor.charts.maps.store import MapStore
from expmonitor.workspace.workspace import Workspace


@pytest.fixture
def context(runs, follow):
    def of(workspace=None, **columns):
        for index, (name, names) in enumerate(columns.items()):
            (runs / name).mkdir(exist_ok=True)
            width = len(names.split(","))
            rows = "".join(f"{step}{''.join(f',{index + at}' for at in range(width))}\n" for step in (1, 2, 3))
            (runs / name / "metrics.csv").write_text(f"step,{names}\n{rows}")
        found, workspace = follow(runs)(), workspace or Workspace()
        shown = workspace.assign_styles(found, labels(found))
        return workspace.context(shown, shown, MapStore())

    return of


def first_chart(context):
    return catalogue.build(pages.overview_specs(context)[0], context)


def drawn(chart):
    return sorted((line.label, line.metric, line.style) for line in chart.lines)


def test_each_runs_losses_are_drawn_whatever_it_calls_them(context):
    chart = first_chart(context(a="loss,val_loss", b="train/loss,val/loss", c="train_loss_step,eval_loss"))
    assert drawn(chart) == [
        *(("a", "loss", 0), ("a", "val_loss", 1), ("b", "train/loss", 0), ("b", "val/loss", 1)),
        *(("c", "eval_loss", 1), ("c", "train_loss_step", 0)),
    ]
    assert chart.title == "loss" and [key.label for key in chart.legend if not key.names_run] == ["train", "val"]


def test_metrics_has_one_chart_for_them_and_csv_keeps_each_name(context, runs, cli):
    assert len(pages.metric_specs(context(a="val_loss", b="val/loss", c="eval_loss"))) == 1
    assert {row["metric"] for row in cli("export", runs, "-o", "-").rows} == {"val_loss", "val/loss", "eval_loss"}
    assert len(cli("export", runs, "-o", "-").rows) == 9


def test_a_closing_summary_does_not_displace_the_curve(context, runs):
    (runs / "a").mkdir()
    (runs / "a/metrics.csv").write_text("step,loss,eval_loss,train_loss\n1,3,4,\n2,2,3,\n3,1,2,2\n")
    assert drawn(first_chart(context())) == [("a", "eval_loss", 1), ("a", "loss", 0)]


def test_a_ticked_run_that_is_missing_is_named(context):
    assert "not logged by b and c" in first_chart(context(a="loss", b="zeta", c="zeta")).notes


def test_the_user_joins_and_parts_names(context):
    joined = context(Workspace(same_as={"nll": "loss"}), a="loss", b="nll")
    assert drawn(first_chart(joined)) == [("a", "loss", 0), ("b", "nll", 0)]
    assert len(pages.metric_specs(context(Workspace(same_as={"val/loss": ""}), a="val_loss", b="val/loss"))) == 2


def test_a_group_averages_the_metric_under_all_its_names(context):
    workspace = Workspace(options=PlotOptions(group_by=("auto",)))
    (line,) = first_chart(context(workspace, x_seed1="val_loss", x_seed2="val/loss")).lines
    assert line.trace.y.tolist() == [0.5] * 3 and line.counts.tolist() == [2] * 3


def test_the_parts_of_a_run_wear_no_runs_colour(context):
    chart = catalogue.build(catalogue.metrics("p", "q", "u", "v"), context(a="p,q,u,v"))
    assert [line.colour for line in chart.lines] == list(PART_COLOURS[:4]) and not set(PART_COLOURS) & set(PALETTE)


def test_a_single_value_does_not_hide_a_curve_under_another_name(context, runs):
    (runs / "a").mkdir()
    (runs / "a/metrics.csv").write_text("step,lr,val_loss\n1,1,\n2,1,3\n")
    assert single_value(context(), "val_loss").values[0][1] == 3
    assert single_value(context(b="val/loss"), "val_loss") is None


@pytest.fixture
def sweep(runs):
    write_curves(runs / "a", val_loss=[5, 4])
    write_curves(runs / "b", val__loss=[3, 2])
    for seed, name in enumerate("ab"):
        (runs / name / "config.json").write_text(f'{{"lr": 0.1, "seed": {seed}}}')
    return runs


@pytest.mark.parametrize("asked", [(), *(("--metric", name) for name in ("val_loss", "val/loss", "eval_loss", "val*"))])
def test_every_spelling_gives_each_run_once(sweep, cli, asked):
    done = cli("compare", sweep, *asked, "--json")
    assert [[each["last"] for each in row["metrics"].values()] for row in done.json] == [[2], [4]] and not done.status
    (group,) = cli("compare", sweep, *asked, "--group-by", "auto", "--json").json
    assert [each["mean"] for each in group["metrics"].values()] == [3]
    curves = cli("export", sweep, *asked, "-o", "-")
    assert curves.column("value") == [5, 4, 3, 2] and "a,val_loss," in curves.out and "b,val/loss," in curves.out
    assert cli("export", sweep, *asked, "--group-by", "auto", "-o", "-").column("value") == [4, 3]
    assert cli("export", sweep, *asked, "--versus", "seed", "-o", "-").column("value") == [4, 2]


def test_a_figure_is_drawn_from_a_spelling_that_no_run_logs(sweep, cli, tmp_path):
    assert cli("export", sweep, "--metric", "eval_loss", "-o", tmp_path / "a.svg").status == 0
    assert cli("export", sweep, "--metric", "test_loss", "-o", tmp_path / "a.svg").status == 1


def test_names_that_the_user_joined_are_one_metric(sweep, cli, tmp_path):
    write_curves(sweep / "c", cost=[2, 1])
    Workspace([str(sweep)], same_as={"cost": "val_loss"}).save(saved := tmp_path / "w.json")
    rows = cli("compare", "--workspace", saved, "--metric", "val_loss", "--json").json
    assert [row["metrics"]["val_loss"]["last"] for row in rows] == [1, 2, 4]
