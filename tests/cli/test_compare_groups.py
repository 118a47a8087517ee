import pytest

import expmonitor
from expmonitor.workspace.workspace import Workspace


def write(runs, name, losses, params=None, acc=(0.1, 0.2, 0.3)):
    (folder := runs / name).mkdir(parents=True)
    rows = "".join(f"{step},{loss},{a}\n" for step, (loss, a) in enumerate(zip(losses, acc, strict=True), 1))
    (folder / "metrics.csv").write_text("step,val_loss,f1\n" + rows)
    if params:
        (folder / "hparams.yaml").write_text("".join(f"{key}: {value}\n" for key, value in params.items()))


@pytest.fixture
def sweep(runs):
    write(runs, "a", (9, 1, 2), {"l_r": 0.1, "seed": 1})
    write(runs, "b", (9, 5, 4), {"l_r": 0.1, "seed": 2})
    write(runs, "c", (9, 8, 7), {"l_r": 0.5, "seed": 1})
    return runs


def test_a_row_a_group_with_mean_sd_and_n(sweep, cli, tmp_path):
    first, second = cli("compare", sweep, "--group-by", "l_r", "--metric", "val_loss", "--json").json
    assert (first["n"], first["metrics"]["val_loss"]["mean"]) == (2, 3)
    assert first["metrics"]["val_loss"]["sd"] == pytest.approx(2**0.5)
    assert (second["n"], second["metrics"]["val_loss"]["mean"], second["metrics"]["val_loss"]["sd"]) == (1, 7, None)
    cli("compare", sweep, "--group-by", "l_r", "--metric", "val_loss", "-o", table := tmp_path / "table.tex")
    assert table.read_text().splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"group & n & val\_loss last \\",
        r"\midrule",
        r"l\_r=0.1 & 2 & \textbf{3.0 $\pm$ 1.4} \\",
        r"l\_r=0.5 & 1 & 7 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_the_best_is_bold_only_in_a_known_direction_and_never_a_diverged_run(sweep, cli, tmp_path):
    write(sweep, "d", (9, 0, "nan"), {"l_r": 0.9, "seed": 1}, acc=(1, 1, 1))
    write(sweep, "e", (9, 8, 8), {"l_r": 0.7, "seed": 1}, acc=(0, 0, 0.5))

    def markdown(*words):
        cli("compare", sweep, "--expr", "odd=2*f1", *words, "-o", table := tmp_path / "table.md")
        return table.read_text(encoding="utf-8")

    assert markdown("--group-by", "l_r", "--metric", "val_loss", "--metric", "f1", "--metric", "odd").splitlines()[
        2:
    ] == [
        "| l_r=0.1 | 2 | **3.0 ± 1.4** | 0.3 ± 0 | 0.6 ± 0 |  |",
        "| l_r=0.5 | 1 | 7 | 0.3 | 0.6 |  |",
        "| l_r=0.7 | 1 | 8 | **0.5** | 1 |  |",
        "| l_r=0.9 | 1 | – | 1 | 2 | 1 of 1 diverged |",
    ]
    assert "**" not in markdown("--metric", "odd") and "| **1** | **1** |" in markdown(
        "--metric", "odd", "--goal", "max"
    )
    assert "| **2** | **1** |" in (runs := markdown("--metric", "val_loss")) and "nan" not in runs.lower()


@pytest.mark.parametrize(
    ("of", "losses", "f1"),
    [("last", [2, 4, 7], 0.3), ("best", [1, 4, 7], 0.3), ("last:2", [1.5, 4.5, 7.5], 0.25), ("last:9", [4, 6, 8], 0.2)],
)
def test_every_interface_takes_the_same_value_of_a_run(sweep, cli, tmp_path, of, losses, f1):
    means = [sum(losses[:2]) / 2, losses[2]]
    found = cli("compare", sweep, "--group-by", "l_r", "--metric", "val_loss", "--of", of, "--json").json
    assert [each["metrics"]["val_loss"]["mean"] for each in found] == means
    for metric, values in (("val_loss", means), ("f1", [f1, f1])):
        drawn = cli("export", sweep, "--versus", "l_r", "--metric", metric, "--of", of, "-o", "-")
        assert drawn.column("value") == pytest.approx(values)
    with expmonitor.open(sweep, cache_dir=tmp_path / "cache") as opened:
        assert list(opened.table(of=of)["val_loss"]) == losses
        assert list(opened.table("l_r", of=of)["val_loss"]) == means


def test_runs_are_ranked_by_the_mean_of_their_last_points(sweep, cli):
    write(sweep, "d", (0, 9, 1), {"l_r": 0.9, "seed": 1})
    words = "compare", sweep, "--metric", "val_loss", "--json", "--of"
    found = [(each["name"], each["mean_of_last"]["val_loss"]) for each in cli(*words, "last:2").json]
    assert found == [("a", 1.5), ("b", 4.5), ("d", 5), ("c", 7.5)]
    for wrong in ("last:0", "last:", "last:-1", "mean"):
        assert (refused := cli(*words, wrong)).status == 2 and "is not last, best or last:N" in refused.err


def test_a_group_name_that_the_user_typed_may_hold_mathematics(sweep, cli, tmp_path):
    workspace = Workspace(locations=[str(sweep)], group_names={"l_r=0.1": r"$\eta$ low"})
    workspace.save(saved := tmp_path / "paper.json")
    cli("export", "--workspace", saved, "--group-by", "l_r", "--metric", "f1", "-o", figure := tmp_path / "a.svg")
    assert ">η<" in figure.read_text(encoding="utf-8")


def test_runs_whose_parameters_are_unknown_stay_apart(sweep, cli):
    write(sweep, "fast", (1, 1, 1))
    write(sweep, "slow", (5, 5, 5))
    for by, why in (("auto", "parameters unknown"), ("l_r", "no l_r")):
        outcome = cli("compare", sweep, "--group-by", by, "--json")
        assert {each["name"]: each["n"] for each in outcome.json} == {"l_r=0.1": 2, "l_r=0.5": 1, "fast": 1, "slow": 1}
        assert f"2 runs kept apart: {why}" in outcome.err


def test_a_run_that_ended_in_nan_is_marked_and_comes_last(sweep, cli):
    write(sweep, "d", (9, 0.1, "nan"), {"l_r": 9, "seed": 1})
    found = [(each["name"], each["ended_in_nan"]) for each in cli("compare", sweep, "--json").json]
    assert found == [("a", False), ("b", False), ("c", False), ("d", True)]


def test_one_metric_at_anothers_best_step(sweep, cli):
    found = cli("compare", sweep, "--metric", "val_loss", "--at-best", "f1", "--json").json
    assert [each["at_best"]["f1"] for each in found] == [0.2, 0.3, 0.3]


def test_runs_are_not_grouped_along_an_x_that_does_not_rise(sweep, cli):
    outcome = cli("export", sweep, "--metric", "f1", "--x", "val_loss", "--group-by", "l_r", "-o", "-")
    assert {row["run"] for row in outcome.rows} == {"a", "b", "c"} and "not grouped" in outcome.err


def test_a_figures_caption_tells_of_smoothing(sweep, cli, tmp_path):
    cli("export", sweep, "--metric", "f1", "--smooth", 2, "-o", figure := tmp_path / "figure.svg")
    assert "smoothed over 2 points" in figure.read_text()


def test_a_final_result_does_not_date_the_nan(runs, read):
    (runs / "metrics.csv").write_text("step,loss,final_loss\n0,3,nan\n1,2,\n2,nan,\n")
    assert read(runs).first_nan == ("loss", 2)
