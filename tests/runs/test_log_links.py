"""Logs find their runs by what they print, and printed curves are never dropped."""

import os

import pytest
from support.specimens import lay_down

from expmonitor.model.data import Series
from expmonitor.model.location import Location, RunId
from expmonitor.model.run import Run
from expmonitor.model.states import Job
from expmonitor.remote.schedulers.slurm_replies import interpreted
from expmonitor.runs.job_matching import LogClues, RunIndex, RunPlace

CRASH = b'Traceback (most recent call last):\n  File "/src/a.py", line 1, in <module>\nKeyError: 41\n'
both_ways = pytest.mark.parametrize("prefix", ["", "cluster:"])


def table(scale):
    return b"step,loss\n" + b"".join(b"%d,%r\n" % (step, scale / (step + 2)) for step in range(1, 21))


def printed(scale):
    return b"".join(b"step %d loss=%.4f\n" % (step, scale / (step + 2)) for step in range(2, 21, 2))


def record(job, number):
    return f"hydra:\n  job:\n    name: train\n    id: '{job}'\n    num: {number}\n".encode()


@pytest.fixture
def found(sshd, runs, follow):
    def by_path(files, prefix=""):
        listed = follow(f"{prefix}{lay_down(runs, files)}")()
        return {run.location.partition(f"{runs}/")[2]: run for run in listed}

    return by_path


def logs_of(runs):
    return {path: [log.name for log in run.logs] for path, run in runs.items()}


@both_ways
def test_printed_values_find_the_run(found, prefix):
    files = {"a/metrics.csv": table(5), "b/metrics.csv": table(5.01), "logs/x-71.out": printed(5.01) + CRASH}
    runs = found(files, prefix)
    assert logs_of(runs) == {"a": [], "b": ["x-71.out"]} and runs["b"].state == "failed"
    assert runs["b"].parts[-1].location.endswith("logs/x-71.out") and "values" in runs["b"].parts[-1].reason


def test_values_that_fit_two_runs_link_nothing(found):
    runs = found({"a/metrics.csv": table(5), "b/metrics.csv": table(5), "x-71.out": printed(5) + CRASH})
    assert not any(run.state == "failed" for run in runs.values() if run.format == "table")


def sweep(*settings):
    files = {f"out/{index}/metrics.csv": table(index + 1) for index in range(len(settings))}
    return files | {f"out/{index}/hparams.yaml": text for index, text in enumerate(settings)}


@both_ways
@pytest.mark.parametrize("text", [b"overrides: ['opt.lr=1e-1', 'seed=1']", b"Namespace(lr=0.1, seed=1)", b"--lr 0.1"])
def test_printed_settings_find_the_run(found, prefix, text):
    files = sweep(b"lr: 0.01\nseed: 1", b"lr: 0.1\nseed: 1")
    runs = found(files | {"logs/m_71_0.out": b"hello\n", "logs/m_71_1.out": text + b"\n" + CRASH}, prefix)
    assert logs_of(runs) == {"out/0": [], "out/1": ["m_71_1.out"]} and runs["out/1"].state == "failed"


@pytest.mark.parametrize(
    "texts", [[b"seed=1"], [b"lr=0.1 seed=2"], [b"lr=0.1\nlr=0.01"], [b"lr=0.1 fold=1", b"lr=0.1 fold=2"]]
)
def test_settings_that_are_shared_or_contradicted_link_nothing(found, texts):
    logs = {f"logs/m_71_{task}.out": text + b"\n" + CRASH for task, text in enumerate(texts)}
    assert logs_of(found(sweep(b"lr: 0.01\nseed: 1", b"lr: 0.1\nseed: 1") | logs)) == {"out/0": [], "out/1": []}


def test_a_printed_folder_above_the_run(found):
    files = {f"out/{name}/lightning_logs/version_0/metrics.csv": table(1) for name in "ab"}
    runs = found(files | {"logs/x-71.out": b"Output folder: out/b\n" + CRASH})
    assert [run.state == "failed" for run in runs.values()] == [False, True]


@both_ways
@pytest.mark.parametrize("name", ["metrics.csv", "lightning_logs/version_0/metrics.csv", "train.log"])
def test_hydra_records_the_job_of_a_submitit_log(found, prefix, name):
    files = {}
    for task in (0, 1):
        files[f"sweep/{task}/{name}"] = printed(1) if name == "train.log" else table(1)
        files[f"sweep/{task}/.hydra/hydra.yaml"] = record(f"48151_{task}", task)
        files[f"sweep/.submitit/48151_{task}/48151_{task}_0_log.out"] = printed(1) + CRASH * task
    runs = found(files, prefix)
    assert [(run.state == "failed", run.logs[-1].name) for run in runs.values()] == [
        (False, "48151_0_0_log.out"),
        (True, "48151_1_0_log.out"),
    ]


def hydra_output(folder, seed, *tables):
    return {
        f"{folder}/.hydra/config.yaml": b"lr: 0.1\nseed: %d\n" % seed,
        f"{folder}/.hydra/overrides.yaml": b"- model=vit\n",
        f"{folder}/.hydra/hydra.yaml": b"hydra:\n  job:\n    name: fit\n",
        f"{folder}/fit.log": b"[2026-01-01 10:00:00,000][__main__][INFO] - Starting\n",
    } | {f"{folder}/{name}/metrics.csv": table(seed + index + 1) for index, name in enumerate(tables)}


@both_ways
def test_a_run_below_hydras_folder_has_its_parameters_and_its_log(found, prefix, monkeypatch):
    monkeypatch.setattr("expmonitor.sync.hosts.outside_logs.MOST_FOUND", 1)
    inner = "lightning_logs/version_0"
    files = hydra_output("a", 1, inner) | hydra_output("b", 2, inner) | hydra_output("crashed", 3)
    runs = found(files | {f"b/{inner}/hparams.yaml": b"lr: 0.5\n"}, prefix)
    assert logs_of(runs) == {f"a/{inner}": ["fit.log"], f"b/{inner}": ["fit.log"]}
    assert [run.params for run in runs.values()] == [
        {"model": "vit", "lr": 0.1, "seed": 1},
        {"model": "vit", "lr": 0.5, "seed": 2},
    ]


def test_hydras_parameters_do_not_join_the_runs_that_share_them(found):
    later = b"step,loss\n21,0.03\n22,0.02\n23,0.01\n"
    runs = found(hydra_output("a", 0, "fold1") | {"a/fold2/metrics.csv": later})
    assert {path: run.params["lr"] for path, run in runs.items()} == {"a/fold1": 0.1, "a/fold2": 0.1}


def test_runs_that_share_hydras_config_are_not_averaged(runs, cli):
    lay_down(runs, hydra_output("a", 0, "resnet", "vit"))
    lines = cli("compare", runs, "--group-by", "auto").out.splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["resnet", "1"], ["vit", "1"]]


def test_hydras_folder_without_metrics_is_awaited(runs, cli):
    assert "No run found there yet" in cli("list", lay_down(runs, hydra_output("a", 0))).err


def test_a_run_that_is_older_than_hydras_config_does_not_take_it(found, runs):
    old = lay_down(runs, {"a/lightning_logs/version_0/metrics.csv": table(9)})
    os.utime(old / "a/lightning_logs/version_0/metrics.csv", (1e9, 1e9))
    listed = found(hydra_output("a", 1, "lightning_logs/version_1"))
    assert {path[-1]: run.params.get("seed") for path, run in listed.items()} == {"0": None, "1": 1}


def test_a_job_that_failed_before_its_first_metric_is_reported(runs, cli, tmp_path):
    lay_down(runs, hydra_output("a", 1, "lightning_logs/version_0") | hydra_output("b", 2))
    lay_down(runs, {"slurm-5901.out": f"Output directory: {runs}/b\n".encode() + CRASH})
    assert "found 1 failed job with no run" in cli("list", runs).err
    cli("export", runs, "-o", tmp_path / "report.html")
    assert "slurm-5901.out (job 5901)" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_number_of_a_local_task_is_no_job_id(found):
    runs = found(
        {"7/metrics.csv": table(1), "7/.hydra/hydra.yaml": record(8, 8), "b/metrics.csv": table(2)}
        | {"slurm-8.out": CRASH}
    )
    assert logs_of(runs) == {"7": [], "b": []}


def test_plain_submitit(found):
    files = {f"exp/{job}/metrics.csv": table(1) for job in (48151, 48152)}
    runs = found(files | {"submitit_logs/48152_0_log.out": b"hello\n", "submitit_logs/48152_0_log.err": CRASH})
    assert {path: run.state == "failed" for path, run in runs.items()} == {"exp/48151": False, "exp/48152": True}


@both_ways
def test_a_log_gives_curves_to_a_run_that_has_only_a_summary(found, prefix):
    (run,) = found(
        {"a/train.log": printed(4), "a/results.json": b'{"epoch": 3, "loss": 0.25, "accuracy": 0.5}\n'}, prefix
    ).values()
    assert run.series["loss"].values[0] == 1 and len(run.series["loss"]) == 10
    assert (run.series["summary/loss"].values[0], run.series["accuracy"].values[0]) == (0.25, 0.5)


@pytest.mark.parametrize("log", ["a/other.log", "a/logs/train.log", "train.log", "slurm-71.out"])
def test_the_log_of_another_training_is_listed(found, log):
    runs = found({"a/metrics.csv": table(1), log: printed(4)})
    assert runs.keys() == {"a", log} and runs[log].series["loss"].values[0] == 1


@pytest.mark.parametrize("name", ["train.log", "logs/x-71.out"])
def test_a_log_of_averages_near_the_only_run_is_linked(found, name):
    assert logs_of(found({"a/metrics.csv": table(4), f"a/{name}": printed(4.1)})) == {"a": [name.split("/")[-1]]}


@pytest.mark.parametrize(("delays", "linked"), [((30, 5000), ["0"]), ((30, 40), []), ((-30, 5000), [])])
def test_the_only_run_that_began_with_the_job(delays, linked):
    start, places = 1.8e9, []
    for index, delay in enumerate(delays):
        source = RunId(Location(f"/p/runs/{index}"))
        loss = Series("loss", [2, 1], [1, 2], time=[start + delay, start + 6000])
        run = Run(source, "", "table", series={"loss": loss})
        places.append(RunPlace(source, source.place.path, "", False, start + 6000, run=run))
    match = RunIndex(places).match(interpreted(Job("71", state="RUNNING", work_dir="/p", started=start)), LogClues())
    assert [source.place.path[-1] for source in match.sources] == linked


def test_an_hour_in_a_folders_name_is_no_job_id(runs, follow):
    for name in ("10-00-57", "11-30-00"):
        (runs / name).mkdir()
        (runs / name / "metrics.csv").write_text(f"step,loss\n1,{name[:2]}\n2,1\n")
    (runs / "slurm-10.out").write_text("Traceback (most recent call last):\n  File x\nValueError: no\n")
    assert [run.state for run in follow(runs)() if run.series] == ["running", "running"]
