import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from support import program
from support.writers import dlbs_log, write_cryo, write_training

from expmonitor.charts.chart import PlotOptions
from expmonitor.workspace.annotations import RunAnnotations
from expmonitor.workspace.workspace import Workspace


@pytest.fixture
def sweep(runs):
    for rate in (0.1, 1.0):
        for seed in (1, 2, 3):
            write_training(runs / f"lr{rate}/seed{seed}", rate=rate, seed=seed, output_dir=f"/scratch/{rate}-{seed}")
    return runs


def test_only_a_local_run_is_listed_as_read_in_place(sshd, runs, cli):
    write_cryo(runs / "ring")
    assert "in place" in cli("list", runs).out
    missing = cli("list", f"cluster:{runs}/later")
    assert missing.status == 0 and "waiting" in missing.out and "in place" not in missing.out
    sshd.stop()
    unreached = cli("list", f"cluster:{runs}")
    assert unreached.status == 1 and "waiting" in unreached.out and "in place" not in unreached.out


def test_list(runs, cli):
    write_cryo(runs / "ring")
    (run,) = cli("list", runs, "--json").json
    assert [run[key] for key in ("location", "name", "format", "state", "step", "problems")] == [
        (runs / "ring").as_posix(),
        "ring",
        "cryo",
        "running",
        20,
        [],
    ]
    assert {"train_logp", "throughput"} <= set(run["metrics"]) and run["params"]["voxel_size"] == 2
    assert cli("--offline", "list", runs).out.splitlines()[1].split()[:4] == ["ring", "cryo", "running", "20"]


def test_export_gives_every_point_exactly_and_smooths_only_when_asked(runs, cli):
    write_cryo(runs)
    exact = cli("export", runs, "--metric", "sigma", "-o", "-")
    assert exact.out.startswith("run,metric,x,value\nruns,sigma,1,1.0\n")
    assert exact.column("value") == [1 / step for step in range(1, 21)]
    assert cli("export", runs, "--metric", "logp", "--smooth", 2, "-o", "-").column("value")[:2] == [999, 998.5]
    assert cli("export", runs, "--metric", "throughput", "--x", "samples", "-o", "-").rows[0] == {
        "run": "runs",
        "metric": "throughput",
        "x": "200",
        "value": "50",
    }
    assert cli("export", runs, "--metric", "sigma", "--x", "logp", "-o", "-").column("x")[:2] == [999, 998]
    assert (
        cli(
            "export", runs, "--metric", "train_full*[50]", "--metric", "train_full_like_quantiles[50]", "-o", "-"
        ).column("value")[0]
        == 51
    )


def test_export_to_files(runs, cli, tmp_path):
    (runs / "metrics.csv").write_text("step,loss\n1,0.5\n2,nan\n")
    assert (
        cli("export", runs, "-o", tmp_path / "a.json").status
        == cli("export", runs, "-o", tmp_path / "a.csv").status
        == 0
    )
    assert json.loads((tmp_path / "a.json").read_text()) == [
        {"run": "runs", "metric": "loss", "x": [1, 2], "value": [0.5, "NaN"]}
    ]
    assert (tmp_path / "a.csv").read_text() == cli("export", runs, "-o", "-").out


def test_what_cannot_be_read_gives_1_and_the_rest_is_done(runs, cli):
    write_cryo(runs / "good")
    (write_cryo(runs / "bad") / "stat").write_bytes(b"\x80\x02junk" * 100)
    for words in ([runs], [runs / "good", runs / "absent"], [runs / "good", "--metric", "absent"]):
        partial = cli("export", *words, "--metric", "sigma", "-o", "-")
        assert (partial.status, len(partial.rows)) == (1, 20) and partial.err.startswith("expmonitor: ")
    assert "cannot be written" in cli("export", runs / "good", "-o", runs / "absent/out.csv").err


@pytest.mark.parametrize(
    "words",
    [
        "export . ",
        "export . -o x.doc",
        "export -o -",
        "export . -o - --smooth 0",
        "export . -o - --x nothing",
        "list --where lr<x",
        "sync",
        "list s3://b",
        "list --ssh-config absent",
    ],
)
def test_wrong_usage_gives_2(runs, cli, monkeypatch, words):
    monkeypatch.chdir(write_cryo(runs))
    assert cli(*words.split()).status == 2


def test_groups_match_numpy(sweep, cli):
    each = cli("export", sweep, "--where", "lr=1", "--metric", "val_loss", "-o", "-").column("value")
    table = np.reshape(each, (3, -1))
    for by in ("lr", "auto"):
        rows = [
            row
            for row in cli("export", sweep, "--group-by", by, "--metric", "val_loss", "-o", "-").rows
            if row["run"] == "lr=1"
        ]
        found = np.array([[float(row[key]) for key in ("value", "low", "high", "n")] for row in rows]).T
        mean, deviation = table.mean(0), table.std(0, ddof=1)
        assert np.allclose(found, [mean, mean - deviation, mean + deviation, np.full(5, 3)])
    assert "Those that differ: lr, seed" in cli("export", sweep, "--group-by", "rate", "-o", "-").err


def test_compare_ranks_and_drops_nobody(sweep, cli):
    (sweep / "blank").mkdir()
    (sweep / "blank/metrics.csv").write_text("step,train_loss\n0,1\n")
    rows = cli("compare", sweep, "--json").json
    assert [row["params"].get("lr") for row in rows] == [1.0] * 3 + [0.1] * 3 + [None]
    assert set(rows[0]["params"]) == {"lr", "seed"} and rows[-1]["metrics"] == {"val_loss": None}
    assert cli("compare", sweep, "--json", "--goal", "max").json[0]["metrics"]["val_loss"]["best_step"] == 9
    text = cli("compare", sweep).out
    assert "unavailable" in text and "7 runs: 7 running" in text


def test_scaling_and_parameter_against_result(runs, cli):
    for gpus, milliseconds in ((1, 50.0), (2, 60.0), (4, 0)):
        (runs / f"g{gpus}.log").write_text(dlbs_log(gpus=gpus, milliseconds=milliseconds))
    rows = cli("compare", runs, "--scaling", "weak", "--json").json
    assert [(row["GPUs"], round(row["speed-up"], 3), row["efficiency (%)"]) for row in rows] == [
        (1, 1, 100),
        (2, 1.667, 83.33),
    ]
    relative = cli("export", runs, "--versus", "num_gpus", "--metric", "results.time", "--baseline-x", 1, "-o", "-")
    assert (relative.column("x"), relative.column("value")) == ([1, 2], [1, 1.2])
    assert "g4 failed: RuntimeError: out of memory" in cli("compare", runs).out


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--slices"],
        ["--metric", "*_logp", "--log-y", "--smooth", 3],
        ["--versus", "learnrate", "--bars"],
        ["--metric", "train_full_like_quantiles"],
    ],
)
def test_figures_have_the_size_asked_for_and_are_white(runs, cli, tmp_path, options):
    write_cryo(runs / "a"), write_cryo(runs / "b", rate=2)
    assert cli("export", runs, *options, "--size", "8x5in", "--dpi", 50, "-o", tmp_path / "a.png").status == 0
    image = imread(tmp_path / "a.png")
    assert image.shape == (250, 400, 4) and (image[0, 0] == 1).all() and image.std() > 0.05


def test_names_stay_text(runs, cli, tmp_path):
    names = ["=cmd(1)", "$x^{ $<b>", "_first"]
    for name in names:
        write_training(runs / name)
    assert {row["run"] for row in cli("export", runs, "-o", "-").rows} == {"'=cmd(1)", *names[1:]}
    assert (
        cli("export", runs, "-o", tmp_path / "a.pdf").status
        == cli("compare", runs, "-o", tmp_path / "a.tex").status
        == 0
    )
    text = subprocess.run([program("pdftotext"), tmp_path / "a.pdf", "-"], capture_output=True, text=True).stdout
    assert all(name in text for name in names)
    assert r"\$x\textasciicircum{}\{ \$\textless{}b" in (tmp_path / "a.tex").read_text()


def test_a_workspace_is_redrawn_with_the_seeds_that_came_later(sweep, cli, tmp_path):
    unticked = {(sweep / "lr0.1/seed1").as_posix(): RunAnnotations(ticked=False)}
    saved = Workspace(
        [str(sweep)],
        unticked,
        options=PlotOptions(group_by=("auto",)),
        figure=["metrics\tval_loss"],
        group_names={"lr=1": "fast"},
    )
    saved.save(tmp_path / "w.json")
    for seed in (4, 5):
        write_training(sweep / f"lr1.0/seed{seed}", rate=1.0, seed=seed)
    assert cli("export", "--workspace", tmp_path / "w.json", "-o", tmp_path / "a.svg").status == 0
    assert all(words in (tmp_path / "a.svg").read_text() for words in ("fast (n=5)", "lr=0.1 (n=2)"))


@pytest.fixture
def interruptible():
    """A script's background job ignores Ctrl+C, and would hand that on to the programs that a test starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_watch_prints_notices_and_leaves_on_a_signal(sshd, runs, interruptible):
    command = [
        sys.executable,
        "-m",
        "expmonitor",
        "sync",
        "--watch",
        "--interval",
        "0.1",
        f"cluster:{write_cryo(runs)}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline() == "expmonitor: cluster: live\n"
            write_cryo(runs, 100)
            assert "runs has finished" in process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (process.wait(20), process.stderr.read()) == (130, "")
        finally:
            process.terminate()


def test_with_no_display_it_says_so():
    bare = {
        key: value for key, value in os.environ.items() if key not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    }
    for extra in ({}, {"QT_QPA_PLATFORM": "absent"}) if sys.platform == "linux" else ():
        ended = subprocess.run([sys.executable, "-m", "expmonitor"], env=bare | extra, capture_output=True, text=True)
        assert ended.returncode == 1 and "display" in ended.stderr.lower() and "Traceback" not in ended.stderr


def test_compare_puts_the_highest_accuracy_and_the_lowest_loss_first(runs, cli):
    for name, value in (("middle", 0.5), ("high", 0.9), ("low", 0.1)):
        (runs / name).mkdir()
        (runs / name / "metrics.csv").write_text(f"step,accuracy,loss\n1,0.05,1\n2,{value},{value}\n")
    by_accuracy, by_loss = (cli("compare", runs, "--metric", name, "--json").json for name in ("accuracy", "loss"))
    assert [(row["name"], row["metrics"]["accuracy"]["best"]) for row in by_accuracy] == [
        ("high", 0.9),
        ("middle", 0.5),
        ("low", 0.1),
    ]
    assert [row["name"] for row in by_loss] == ["low", "middle", "high"]


def test_a_plain_log_is_not_ranked_as_a_reconstruction(runs, cli):
    for name, accuracy in (("good", 0.9), ("poor", 0.2)):
        (runs / name).mkdir()
        (runs / name / "metrics.csv").write_text(f"step,logp,sigma,acc\n1,-12,3,0\n2,{accuracy - 2},2,{accuracy}\n")
    assert [(row["name"], *row["metrics"]) for row in cli("compare", runs, "--json").json] == [
        ("good", "acc"),
        ("poor", "acc"),
    ]


def test_watch_says_why_it_ends_when_every_host_needs_the_user(sshd, runs, cli):
    (sshd.folder / "key.pub").write_text("")  # the server now refuses the login
    ended = cli("sync", "--watch", f"cluster:{write_cryo(runs)}")
    assert ended.status == 1 and "denied" in ended.err
    assert ended.err.endswith("Run the command again to log in.\n")
