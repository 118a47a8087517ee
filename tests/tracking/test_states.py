import pickle

import numpy as np
import pytest
from support import age, eventually, found_in
from support.writers import blobs, cryo_stat, write_cryo

from expmonitor.sources.cache import Cache
from expmonitor.tracking import run_state, versions
from expmonitor.tracking.notices import Notices

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    x()\nValueError: bad mask\n'
CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2020-01-01T00:00:00"


@pytest.mark.parametrize(
    ("output", "state", "evidence"),
    [
        (TRACEBACK, "failed", "ValueError: bad mask"),
        (TRACEBACK + "Iteration 21\n", "running", "no sign of an end"),
        (CANCELLED + " DUE TO TIME LIMIT ***\n", "aborted", "TIME LIMIT"),
        (CANCELLED + " ***\n", "aborted", "CANCELLED"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch\n", "failed", "oom_kill"),
    ],
)
@pytest.mark.parametrize("prefix", ["", "cluster:"])
def test_the_log_tells_how_a_job_ended(sshd, runs, read, prefix, output, state, evidence):
    (write_cryo(runs) / "slurm-7.out").write_text("Iteration 20\n" + output)
    run = read(f"{prefix}{runs}")
    assert run.state == state and evidence in run.evidence


def test_an_earlier_jobs_failure_does_not_count(runs, read):
    (write_cryo(runs) / "slurm-9.out").write_text(TRACEBACK)
    (runs / "slurm-10.out").write_text("Iteration 1\n")
    assert read(runs).state == "running"


@pytest.mark.parametrize(("pace", "state"), [(1, "quiet"), (3600, "running")])
def test_quiet_is_judged_by_the_runs_own_rhythm(runs, read, pace, state):
    (runs / "metrics.csv").write_text("step,time,loss\n" + "".join(f"{i},{i * pace},1\n" for i in range(9)))
    age(runs, 3000)
    assert read(runs).state == state


@pytest.mark.parametrize(("seconds", "state"), [(300, "running"), (420, "quiet")])
def test_five_minutes_are_allowed_for_the_hosts_clock(runs, read, seconds, state):
    (runs / "metrics.csv").write_text("step,time,loss\n" + "".join(f"{i},{i},1\n" for i in range(9)))
    age(runs, seconds)
    assert read(runs).state == state


def test_each_notice_comes_once(runs, follow):
    update, notices = follow(write_cryo(runs)), Notices()
    assert notices.about(update()) == []
    stat = cryo_stat(30)
    stat["logp"][25:] = [np.nan] * 5
    (runs / "stat").write_bytes(pickle.dumps(stat))
    assert [(each.title, each.detail) for each in notices.about(update())] == [
        ("runs has turned NaN", "logp is NaN at step 26.")
    ]
    write_cryo(runs, 100)
    assert [each.title for each in notices.about(update())] == ["runs has finished"]
    assert notices.about(update()) == []


def test_going_quiet_is_told(runs, watch, monkeypatch):
    monkeypatch.setattr(run_state, "QUIET_AT_LEAST", 3)
    (log := runs / "metrics.csv").write_text("step,time,loss\n0,0,1\n")
    watcher = watch(runs)
    eventually(lambda: watcher.steps() == [0] and watcher.hosts[0].caught_up)
    log.write_text("step,time,loss\n0,0,1\n1,0.1,1\n")
    assert eventually(lambda: watcher.notices)[0].title == "runs has gone quiet"


def test_overwritten_maps_are_kept_within_a_budget(runs, watch, monkeypatch):
    monkeypatch.setattr(versions, "BUDGET", 4 * (write_cryo(runs, 10) / "model.mrc").stat().st_size)
    watcher = watch(runs)

    def maps():
        return [volume for each in watcher.runs for volume in each.run.volumes if volume.name == "model"]

    eventually(maps)
    for count in range(20, 80, 10):
        write_cryo(runs, count)
        eventually(lambda count=count: maps() and maps()[-1].step == count)
    assert len(maps()) == 4 and (maps()[0].step, maps()[-1].step) == (10, 70)
    assert all(np.array_equal(volume.load().data, blobs() * volume.step) for volume in maps())


def test_the_run_watched_longest_ago_gives_up_its_versions(runs, watch, monkeypatch):
    monkeypatch.setattr(versions, "CACHE_BUDGET", 200_000)
    for name in "abc":
        watcher = watch(write_cryo(runs / name, density=blobs(32)))
        eventually(lambda watcher=watcher: watcher.steps() == [20])
        watcher.stop()
    assert sorted(path.parent.name[0] for path in found_in(Cache().root, "versions")) == ["b", "c"]
