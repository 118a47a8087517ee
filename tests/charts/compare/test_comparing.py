import json

import numpy as np
import pytest
from support import ROOT
from support.groups import group_labels

from expmonitor import MonitorError
from expmonitor.analysis.parameters import differing, labels
from expmonitor.charts import pages
from expmonitor.charts.chart import PlotOptions
from expmonitor.charts.compare.filters import Query
from expmonitor.charts.compare.results import ParameterPlot
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.tables import ReportTable, ResultColumn
from expmonitor.model.data import Series
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.meaning import guess_meaning
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.workspace.annotations import RunAnnotations
from expmonitor.workspace.workspace import Workspace, load_workspace

LOSSES = "train/box_loss,train/cls_loss,train/obj_loss,val/box_loss,val/cls_loss,val/obj_loss,lr"


def run(location, loss=(1.0,), traits=None, **params):
    series = {"loss": Series("loss", np.array(loss), np.arange(len(loss)))}
    return Run(
        RunId(parse_location(location)),
        location.rpartition("/")[2],
        "table",
        series=series,
        params=params,
        **(traits or {}),
    )


@pytest.mark.parametrize(
    ("text", "admitted"),
    [
        ("lr<0.01 model=resnet50", True),
        ("lr >= 1e-2", False),
        ("lr=1e-3 model=vgg,ResNet*", True),
        ("model!=resnet50", False),
        ("state=finished host=gpu ring tag=paper", True),
        ("failed", False),
        ("loss<0.5 note='a b'", True),
        ("absent>0", False),
    ],
)
def test_filters(text, admitted):
    one = run(
        "me@gpu:exp/ring", [1, 0.25], {"state": State.FINISHED}, **{"lr": 0.001, "exp.model": "resnet50", "note": "a b"}
    )
    assert Query(text).admits(one, "ring", ["paper"]) == admitted


@pytest.mark.parametrize("text", ["lr<", "lr<fast", "=3", "name=<"])
def test_an_unclear_filter_is_refused(text):
    with pytest.raises(MonitorError, match="filter"):
        Query(text)


def test_only_settings_count_as_differing():
    traits = {"incidental": frozenset({"iteration"}), "scheduled": frozenset({"cutoff"})}
    runs = [
        run(
            f"/x/{name}",
            [1] * steps,
            traits,
            lr=lr,
            same=32.0 if lr else 32,
            iteration=steps,
            cutoff=steps,
            run_id=name,
            dump=f"/y/{name}/z",
        )
        for name, lr, steps in (("a", 0, 1), ("b", 1, 2))
    ]
    assert differing(runs) == ["lr"]


def test_labels_use_parameters_then_paths_where_names_collide():
    runs = [run("/a/net", lr=1, seed=1), run("/b/net", lr=2, seed=2), run("/p/x/same"), run("/q/x/same"), run("/solo")]
    assert labels(runs) == ["net (lr=1)", "net (lr=2)", "p/x/same", "q/x/same", "solo"]


def test_runs_with_no_parameters_group_by_name():
    runs = [run(f"/{name}") for name in ("lr0.1_seed1", "lr0.1_seed2", "lr1_seed1")]
    assert group_labels(runs, ["auto"]) == ["lr0.1", "lr0.1", "lr1"]


def test_parameter_against_result():
    cells = [("a", 1, 2.0), ("a", 1, 4.0), ("a", 10, 6.0), ("b", 1, 1.0), ("b", 2, 5.0), ("b", 2, 5.0)]
    runs = [run(f"/{index}", [9, loss], model=model, n=n) for index, (model, n, loss) in enumerate(cells)]
    assert ParameterPlot("n", "loss", "model").values(runs) == ({"a": {"1": 3, "10": 6}, "b": {"1": 1, "2": 5}}, 0)
    assert ParameterPlot("n", "loss", "model").values([*runs, run("/no_n", [9, 1], model="a")])[1] == 1
    assert ParameterPlot("n", "loss", "model", "min", baseline_x="1").values(runs)[0]["a"] == {"1": 1, "10": 3}
    assert ParameterPlot("n", "loss", "model", "max", baseline_series="a").values(runs)[0]["b"] == {"1": 0.25}


def test_tables_keep_text_as_text():
    table = ReportTable(("run", "best"), (("=a|<b>_", -0.1), ("50%", None)))
    assert table.csv() == "run,best\n'=a|<b>_,-0.1\n50%,\n"
    assert table.markdown().splitlines()[1:3] == ["| --- | ---: |", r"| =a\|\<b\>\_ | -0.1 |"]
    assert r"50\% &  \\" in table.latex()


@pytest.mark.parametrize(
    ("mean", "sd", "text"),
    [
        (0.848333, 0.0166458, "0.848 ± 0.017"),
        (0.848333, 0.0996, "0.85 ± 0.10"),
        (123.456, 9.96, "123 ± 10"),
        (12346.0, 678.0, "12350 ± 680"),
        (-0.0001, 0.5, "0.00 ± 0.50"),
        (0.848333, 0.0, "0.8483 ± 0"),
        (0.3, 4e-17, "0.3 ± 0"),
        (0.0, 0.0, "0 ± 0"),
        (12345.6, None, "12346"),
        (-1.23456e-7, 5.6e-9, "(-1.235 ± 0.056) × 10⁻⁷"),
        (9.9996e11, 2e10, "(1.000 ± 0.020) × 10¹²"),
        (1.5e300, float("inf"), "1.5 × 10³⁰⁰"),
        (float("nan"), float("nan"), "–"),
    ],
)
def test_a_mean_is_rounded_to_two_digits_of_its_sd(mean, sd, text):
    table = ReportTable(("a mean", "a SD"), ((mean, sd),), (ResultColumn("a", None, has_sd=True),))
    assert table.markdown() == f"| a |\n| ---: |\n| {text} |\n"
    assert table.latex().isascii() and "nan" not in table.latex()


def test_a_workspace_comes_back_whole(tmp_path):
    marks = {"/a": RunAnnotations(False, "#112233", "µ", "note", ("x",))}
    saved = Workspace(
        ["h:a"], marks, options=PlotOptions(group_by=("lr",)), limits={"k": ((None, 1.0), (0.0, None))}, zoom=(1.0, 2.0)
    )
    saved.save(tmp_path / "w.json")
    assert load_workspace(tmp_path / "w.json") == saved and json.loads(saved.text())["version"] == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 1, "loc', "not a valid"),
        ('{"version": 1, "view": {"smoothing": "x"}}', "smoothing"),
        ('{"version": 2}', "newer"),
        ("[" * 100_000, "not a valid"),
    ],
    ids=["cut", "mistyped", "newer", "nested"],
)
def test_a_damaged_workspace_is_kept_and_reported(tmp_path, text, words):
    (tmp_path / "w.json").write_text(text)
    with pytest.raises(MonitorError, match=f"w.json: .*{words}"):
        load_workspace(tmp_path / "w.json")
    assert (tmp_path / "w.json").read_text() == text


def test_a_workspace_of_version_1_is_written_as_it_was_read():
    stored = ROOT / "tests/stored/1/workspace.json"
    assert load_workspace(stored).text() == stored.read_text()


def test_composing_the_context_edits_nothing():
    workspace = Workspace(where="tag!=x")
    styled = workspace.styled([run("/a"), run("/b")], ["a", "b"])
    assert len(workspace.context(styled, workspace.admitted(styled), MapStore()).ticked) == 2
    assert workspace == Workspace(where="tag!=x")


def table(runs, names):
    (runs / "metrics.csv").write_text(
        f"step,{names}\n" + "".join(f"{step}{f',{step}' * len(names.split(','))}\n" for step in (1, 2, 3))
    )
    return runs


@pytest.mark.parametrize(
    ("names", "metric", "goal"),
    [
        ("train/loss,rollout/ep_len_mean,rollout/ep_rew_mean", "rollout/ep_rew_mean", "max"),
        ("LossPi,LossV,MaxEpRet,AverageEpRet", "AverageEpRet", "max"),
        ("losses/value_loss,charts/episodic_return", "charts/episodic_return", "max"),
        ("loss,a/episode_reward_mean,episode_reward_max,episode_reward_mean", "episode_reward_mean", "max"),
        ("loss,max 50 episode reward,mean 50 episode reward", "mean 50 episode reward", "max"),
        ("train_loss,val_loss,kappa_m", "val_loss", "min"),
        ("loss,best_val_loss", "loss", "min"),
        ("loss,ep_reward", "ep_reward", "max"),
        (f"{LOSSES},metrics/mAP_0.5,metrics/mAP_0.5:0.95", "metrics/mAP_0.5:0.95", "max"),
        (f"{LOSSES},metrics/mAP50(B),metrics/mAP50-95(B)", "metrics/mAP50-95(B)", "max"),
        ("loss,acc,coco/bbox_mAP_50,coco/bbox_mAP,coco/bbox_mAP_s", "coco/bbox_mAP", "max"),
        ("train_loss,eval_loss,eval_top5,eval_top1", "eval_top1", "max"),
        ("loss,accuracy/top5,accuracy/top1", "accuracy/top1", "max"),
        ("Loss/train,Loss/val,Accuracy/train,Accuracy/val", "Accuracy/val", "max"),
        ("train_loss,train_acc,val_loss,val_f1,val_precision", "val_f1", "max"),
        ("loss,dev_loss,dev_acc,dev_cer,dev_wer", "dev_wer", "min"),
        ("loss,return_mean,test_return_std,test_return_mean,grad_norm", "test_return_mean", "max"),
        ("loss,valid_ppl,valid_loss,loss_scale", "valid_loss", "min"),
        ("loss,valid_ppl", "valid_ppl", "min"),
        ("loss,best_acc1,acc5,acc1", "acc1", "max"),
        ("val_loss,val_f1,test_acc,test_f1", "val_f1", "max"),
        ("Loss/value,Episode_Reward/upright,Metrics/error_vel,Train/mean_reward", "Train/mean_reward", "max"),
        ("loss,aAcc,mAcc,mIoU", "mIoU", "max"),
        ("loss,val_loss,a_loss,b_loss,c_loss,d_loss,e_loss,f_loss,eval_rouge1,eval_rougeL", "eval_rougeL", "max"),
        ("loss,val_loss,heatmap,grad_acc_steps", "val_loss", "min"),
    ],
)
def test_the_main_result_is_the_objective_and_leads_the_overview(runs, cli, read, names, metric, goal):
    assert cli("list", table(runs, names), "--json").json[0]["objective"] == {"metric": metric, "goal": goal}
    workspace = Workspace()
    shown = workspace.assign_styles([read(runs)], ["run"])
    first, second, *_ = pages.overview_specs(workspace.context(shown, shown, MapStore()))
    assert metric in first.arguments["names"]
    assert "loss" in f"{first.arguments['names']} {second.arguments['names']}".lower()


def test_a_validation_loss_tells_more_than_the_training_accuracy(runs, cli):
    (listed,) = cli("list", table(runs, "train_loss,train_acc,val_loss"), "--json").json
    assert listed["objective"] == {"metric": "val_loss", "goal": "min"}


def test_runs_without_a_known_result_or_loss_are_not_ranked(runs, cli):
    (listed,) = cli("list", table(runs, "timestamp,time/iterations,SamplesPerSec,lr,zeta"), "--json").json
    assert listed["objective"] is None
    assert "The runs are not ranked" in cli("compare", runs).err
    assert "not ranked" not in cli("compare", runs, "--metric", "zeta").err


def test_which_way_is_better_is_known_for_the_usual_names():
    higher = "eval_exact_match eval_matthews_correlation val/mrr ndcg@10 hits@10 pass@1 success_rate win_rate val_auroc"
    higher += " tokens_per_sec samples/s log_likelihood elbo val_r2 mAP50 bleu_score negative_recall"
    lower = "fid_score brier_score wer_score negative_log_likelihood neg_elbo perplexity top1_error layer2_norm mem"
    assert [name for name in higher.split() if guess_meaning(name).goal != "max"] == []
    assert [name for name in lower.split() if guess_meaning(name).goal != "min"] == []
