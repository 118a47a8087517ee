"""Logs and their runs, with no scheduler to ask."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support import age, eventually, sample
from support.specimens import lay_down

from expmonitor.model.location import parse_location
from expmonitor.readers.companions.job_logs import job_id_in, paths_in
from expmonitor.sync.cache.store import Cache

TABLE = b"step,loss\n1,2\n2,1\n"
LIMIT = b"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
CRASH = b'Traceback (most recent call last):\n  File "/src/a.py", line 1, in <module>\nKeyError: 41\n'
both_ways = pytest.mark.parametrize("prefix", ["", "cluster:"])


@pytest.fixture
def listed(cli, runs):
    def states(*words):
        found = cli("list", "--json", *words)
        assert (found.status, found.err) == (0, "")
        return {run["location"].partition(f"{runs}/")[2]: (run["state"], *run["logs"]) for run in found.json}

    return states


@pytest.mark.parametrize(
    ("name", "job"),
    [
        *[("slurm-7.out", "7"), ("slurm-7_03.out", "7_3"), ("lr0.1-123.err", "123"), ("my_job_12_4.out", "12_4")],
        *[("stage_2_48151.out", "48151"), ("48151.out", "48151"), ("48151-train.out", "48151"), ("a.sh.o123", "123")],
        *[("a.e123-4", "123_4"), ("slurm-7-n1.log", "7"), ("run.out", ""), ("frame_0001.out", ""), ("a-12.csv", "")],
    ],
)
def test_the_job_in_a_name(name, job):
    assert job_id_in(name) == job


def test_the_paths_that_a_job_writes_to():
    text = "epoch 3/10\nLoading weights from runs/old/a.pt\nx --resume runs/b --out=runs/lr=0.1\nSaved in '/a/b'.\n"
    assert paths_in(text) == ("runs/lr=0.1", "/a/b")


@both_ways
@pytest.mark.parametrize("names", [("a-7.out", "a-7.err"), ("a.sh.o7", "a.sh.e7"), ("train.out", "train.err")])
def test_logs_under_any_name_in_the_run(sshd, runs, listed, prefix, names):
    lay_down(runs / "a", {"metrics.csv": TABLE, names[0]: b"hello\n", names[1]: CRASH})
    assert listed(f"{prefix}{runs}") == {"a": ("failed", *names)}


def test_the_newest_is_by_time_and_within_a_second_by_id(runs, listed):
    lay_down(runs / "a", {"metrics.csv": TABLE, "z-99.out": LIMIT, "a-100.out": CRASH})
    now = int(time.time())
    os.utime(runs / "a/z-99.out", (now, now + 0.9))
    os.utime(runs / "a/a-100.out", (now, now + 0.1))
    assert listed(runs) == {"a": ("failed", "z-99.out", "a-100.out")}
    os.utime(runs / "a/z-99.out", (now, now + 2))
    assert listed(runs) == {"a": ("aborted", "a-100.out", "z-99.out")}


@both_ways
@pytest.mark.parametrize("named", ["", "/lightning_logs", "/lightning_logs/version_7", "/lightning_logs/*_7"])
def test_a_log_above_its_run_is_found_and_kept(sshd, runs, listed, prefix, named):
    lay_down(runs, {"lightning_logs/version_7/metrics.csv": TABLE, "slurm-7.out": LIMIT, "slurm-8.out": CRASH})
    right = {"lightning_logs/version_7": ("aborted", "slurm-7.out")}
    assert listed(f"{prefix}{runs}{named}") == listed("--offline", f"{prefix}{runs}{named}") == right
    assert not prefix or listed() == right


@both_ways
def test_a_long_log_names_its_run_at_its_start(sshd, runs, listed, prefix):
    log = b"Writing to runs/b\n" + b"fine\n" * 100_000 + CRASH
    lay_down(runs, {"runs/a/metrics.csv": TABLE, "runs/b/metrics.csv": TABLE, "logs/x-7.out": log})
    assert listed(f"{prefix}{runs}") == {"runs/a": ("running",), "runs/b": ("failed", "x-7.out")}


@pytest.mark.parametrize("text", [b"", b"runs/a and runs/seed_7\n", b"Loading runs/a/model.pt\n"])
def test_no_guess_is_made(runs, listed, cli, text):
    tables = {f"runs/{name}/metrics.csv": TABLE for name in ("a", "seed_7", "lr0.7", "2026-12-7")}
    lay_down(runs, tables | {"slurm-7.out": text + CRASH})
    assert set(listed(runs).values()) == {("running",)}
    (job,) = cli("list", "--jobs", "--json", runs).json
    assert (job["id"], job["runs"], job["run_state"]) == ("7", [], "failed") and "KeyError: 41" in job["evidence"]
    assert listed(runs / "slurm-7.out") == {"slurm-7.out": ("failed", "slurm-7.out")}


@both_ways
def test_a_job_that_died_before_its_first_metric(sshd, runs, listed, prefix):
    lay_down(runs, {"a/x-7.out": b"hello\n", "a/x-7.err": CRASH, "b/slurm-8.out": b"hello\n"})
    age(runs / "b", 7200)
    right = {"a/x-7.out": ("failed", "x-7.out", "x-7.err"), "b/slurm-8.out": ("quiet", "slurm-8.out")}
    assert listed(f"{prefix}{runs}") == right


def test_a_log_gives_way_to_the_run_that_its_job_begins(sshd, runs, follow):
    update = follow(f"cluster:{lay_down(runs, {'slurm-7.out': b'hello'})}")
    assert [run.format for run in update()] == ["log"]
    lay_down(runs, {"metrics.csv": TABLE})
    assert [(run.format, run.logs[0].name, run.gone) for run in update()] == [("table", "slurm-7.out", False)]


def test_an_old_log_does_not_end_a_run_that_has_written_since(runs, listed):
    age(lay_down(runs, {"slurm-7.out": LIMIT}), 3600)
    lay_down(runs, {"version_7/metrics.csv": TABLE})
    assert listed(runs) == {"version_7": ("running", "slurm-7.out")}


def test_of_a_crowd_of_logs_the_newest_are_read_and_those_of_runs(runs, cli, monkeypatch):
    monkeypatch.setattr("expmonitor.sync.hosts.outside_logs.MOST_FOUND", 2)
    lay_down(runs, {"version_1/metrics.csv": TABLE} | {f"slurm-{job}.out": CRASH for job in range(1, 7)})
    found = cli("list", "--jobs", "--json", runs)
    assert [job["id"] for job in found.json] == ["1", "5", "6"] and "skipped 3 older job logs" in found.err
    assert "may not be known how their runs ended" in found.err


def test_a_table_that_is_named_like_a_log_is_read_when_named(runs, read):
    assert read(lay_down(runs, {"loss-1.out": TABLE}) / "loss-1.out").step == 2


def test_a_tie_by_hand_is_kept_and_can_be_undone(runs, watch, listed):
    lay_down(runs, {"a/metrics.csv": TABLE, "version_7/metrics.csv": TABLE, "slurm-7.out": LIMIT})
    watcher = watch(runs)
    for run, right in [(f"{runs}/a", ["aborted", "running"]), ("", ["running"] * 2), (None, ["running", "aborted"])]:
        eventually(lambda: watcher.hosts and watcher.hosts[0].jobs)
        watcher.link_job(watcher.hosts[0].name, "7", run)
        eventually(lambda right=right: [each.run.state for each in watcher.runs] == right)
        assert [state[0] for state in listed(runs).values()] == right


def book_path():
    path = Cache().host_folder(parse_location("cluster:/p")) / "jobs.json"
    path.parent.mkdir(parents=True)
    return path


def test_a_stored_list_of_jobs_opens(cli):
    shutil.copy(Path(__file__).parents[1] / "stored/jobs-1/jobs.json", book_path())
    (job,) = cli("list", "--jobs", "--json", "--offline", "cluster:/p").json
    assert (job["id"], job["state"], job["time_left"], job["tie"]) == (
        "7_3",
        "RUNNING",
        540,
        "You linked it to no run.",
    )
    assert job["as_of"] == "2026-01-01T00:00:00+00:00"


def test_a_damaged_list_of_jobs_is_reported_and_left(sshd, runs, cli):
    (path := book_path()).write_text('{"version": 1, "ties": {"7"')
    found = cli("list", f"cluster:{lay_down(runs, {'metrics.csv': TABLE})}")
    assert f"{path}: the list of jobs is damaged. Delete" in found.err and path.read_text().endswith('"7"')


def test_the_real_samples(cli):
    runs = cli("list", "--json", sample("training/slurm_array")).json
    assert [run["logs"] for run in runs] == [[f"slurm-{job}.out"] for job in ("1_1", "29_4", "1_6", "1_7", "1_9")]
    assert len(cli("list", "--jobs", "--json", sample("training/slurm_array")).json) == 5
    assert [run["state"] for run in cli("list", "--json", sample("slurm/endings/crash-early")).json] == ["failed"]
    (run,) = cli("list", "--json", sample("../faults/log_in_submit_folder")).json
    assert run["state"] == "aborted" and "TIME LIMIT" in run["evidence"]


def test_a_sweep_without_jobs_or_logs_is_not_indexed_for_them(runs, listed, monkeypatch):
    monkeypatch.setattr("expmonitor.runs.jobs.RunIndex", None)
    lay_down(runs, {"a/metrics.csv": b"step,loss\n1,2\n", "b/metrics.csv": b"step,loss\n1,3\n"})
    assert len(listed(runs)) == 2
