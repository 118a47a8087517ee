import os
import pickle
import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import age, eventually, found_in, sample
from support.receivers import Announcer
from support.writers import blobs, cryo_stat, write_cryo

from expmonitor.analysis.curves.progress import overrun
from expmonitor.model.data import Series
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Log, State
from expmonitor.remote.schedulers.slurm_replies import interpreted
from expmonitor.runs import map_versions, state
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.snapshot import Activity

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


@pytest.mark.parametrize("mtime", [0, -3600])
@pytest.mark.parametrize("prefix", ["", "cluster:"])
def test_files_dated_1970_are_old(sshd, runs, read, prefix, mtime):
    (runs / "metrics.csv").write_text("step,loss\n1,2\n2,1\n")
    os.utime(runs / "metrics.csv", (mtime, mtime))
    run = read(f"{prefix}{runs}")
    assert run.state == "quiet" and run.evidence.startswith("Nothing new for")


@pytest.mark.parametrize(("seconds", "state"), [(300, "running"), (420, "quiet")])
def test_five_minutes_are_allowed_for_the_hosts_clock(runs, read, seconds, state):
    (runs / "metrics.csv").write_text("step,time,loss\n" + "".join(f"{i},{i},1\n" for i in range(9)))
    age(runs, seconds)
    assert read(runs).state == state


def made(stamps=range(9), timed=True, metrics=None, place="/runs/a", **fields):
    """A run with a point at each time stamp."""
    steps = np.arange(len(stamps))
    metrics = metrics or {"loss": np.ones(len(steps))}
    series = {
        name: Series(name, np.array(values), np.arange(len(values)), time=stamps if timed else None)
        for name, values in metrics.items()
    }
    return Run(RunId(parse_location(place)), "a", "table", series=series, **fields)


def judged(run, seconds, gaps=()):
    """Its verdict, that long after a change that we saw."""
    now = time.time()
    activity, files = Activity(now - seconds, True, gaps), SimpleNamespace(purged=(), entries={})
    source = SimpleNamespace(id=run.id, activity=activity, checked=now, gone=False, files=files)
    return state.state_of(state.Observed(run, source, None))


@pytest.mark.parametrize(
    ("pace", "seconds", "is_certain", "evidence"),
    [
        (1, 5, True, "It has written lately, and shows no sign of an end."),
        (100, 150, True, "It has written lately, and shows no sign of an end."),
        (1, 240, False, "It last wrote 4 min ago; it writes about every 1 s."),
        (3600, 3000, False, "It last wrote 50 min ago; it writes about every 60 min."),
        (1, -3000, False, "Its files are dated in the future, so their age is unknown."),
    ],
)
def test_running_is_certain_only_on_fresh_evidence(runs, read, pace, seconds, is_certain, evidence):
    (runs / "metrics.csv").write_text("step,time,loss\n" + "".join(f"{i},{i * pace},1\n" for i in range(9)))
    age(runs, seconds)
    run = read(runs)
    assert (run.state, run.is_certain, run.evidence) == ("running", is_certain, evidence)


@pytest.mark.parametrize(
    ("timed", "gaps", "has_log", "patience"),
    [
        (False, (), False, 2400),  # only the assumed interval
        (True, (), False, 900),  # its points may lie in a buffer
        (True, (2, 2, 2), True, 60),  # we saw that they do not
        (False, (2, 2, 2), False, 60),
        (False, (2, 2, 2), True, 900),  # that may have been the log alone
        (True, (600, 600, 600), False, 2400),  # it does hold them back
    ],
)
def test_an_observed_rhythm_outranks_an_assumed_interval(runs, timed, gaps, has_log, patience):
    run = made(timed=timed, save_interval=600, logs=(Log("run.out", runs, 0),) * has_log)
    assert [judged(run, patience + more, gaps).state for more in (-1, 1)] == ["running", "quiet"]


@pytest.mark.parametrize("minutes", [2, 6, 10])
def test_a_real_array_that_has_ended_is_not_certainly_running(runs, follow, minutes):
    age(shutil.copytree(sample("training/slurm_array"), runs / "array"), minutes * 60)
    found = follow(runs)()
    assert len(found) >= 5 and not [run.name for run in found if run.state == "running" and run.is_certain]
    assert minutes < 10 or not [run.name for run in found if run.state == "running"]


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({"loss": [1, 2, np.nan, np.nan]}, ("loss", 2)),
        ({"loss": [1, np.nan, 1, 1]}, None),
        ({"loss": [1, np.nan, 1, np.nan]}, ("loss", 3)),
        ({"loss": [np.nan] * 2}, ("loss", 0)),
        ({"accuracy": [np.nan] * 2}, None),
        ({"grad_norm": [1, np.nan, 1, np.nan]}, None),
        ({"accuracy": [1, np.nan], "loss": [1, np.nan]}, ("loss", 1)),
        ({"loss": [1, 1, np.nan], "grad_norm": [1, np.nan, np.nan]}, ("grad_norm", 1)),
        ({"shares": [[np.nan, 1], [np.nan, 1], [np.nan, np.nan]]}, ("shares", 2)),
        ({"loss": []}, None),
    ],
)
def test_where_a_run_turned_nan(metrics, expected):
    assert made(timed=False, metrics=metrics).first_nan == expected


def test_the_evidence_tells_of_nan(runs, read):
    (runs / "metrics.csv").write_text("step,loss\n1,0.5\n2,nan\n3,nan\n")
    assert read(runs).evidence.endswith("no sign of an end. Its loss has been NaN since step 2.")


JOB = interpreted(Job("7", state="RUNNING", time_left=600))
STEADY = np.arange(11) * 10.0  # 90 more steps take 900 s


@pytest.mark.parametrize(
    ("stamps", "job", "expected"),
    [
        (STEADY, JOB, 300),
        (STEADY, replace(JOB, time_left=1000), None),
        (STEADY, replace(JOB, time_left=None), None),
        (STEADY, interpreted(replace(JOB, state="PENDING")), None),
        (STEADY, None, None),
        ([0, 100], JOB, None),
        ([0, *range(500, 510)], JOB, None),  # a slow start
        ([*range(10), 500], JOB, None),  # one stall
        (STEADY + 1e9, replace(JOB, started=1e9, time_used=50), 350),  # the job's word is 50 s older than the point
        (STEADY, replace(JOB, started=1e9, time_used=50), 300),  # another clock
    ],
)
def test_by_how_much_a_run_outlasts_its_job(stamps, job, expected):
    assert overrun(made(stamps, last_step=100, job=job)) == expected


def test_an_overrun_is_told_at_first_sight_and_once_a_job():
    notices, run = Announcer(), made(STEADY, last_step=100, job=JOB)
    assert [(each.title, each.detail) for each in notices.new_for([run])] == [
        ("a will not finish in time", "Job 7 has 10 min left, about 5 min too little at this pace.")
    ]
    assert notices.new_for([run, made(STEADY, place="/runs/b", last_step=100, job=JOB)]) == []
    assert len(notices.new_for([replace(run, job=replace(JOB, id="8"))])) == 1
    assert len(notices.new_for([made(STEADY, place="north:/runs/a", last_step=100, job=JOB)])) == 1
    assert overrun(replace(run, state=State.QUIET)) is None


@pytest.mark.parametrize(
    ("output", "titles"),
    [
        (CANCELLED + " DUE TO TIME LIMIT ***\n", ["runs hit its time limit"]),
        (CANCELLED + " ***\n", ["runs was cancelled"]),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch\n", ["runs ran out of memory"]),
        (CANCELLED + " DUE TO JOB REQUEUE ***\n", []),
    ],
)
def test_a_notice_tells_how_it_ended(runs, follow, output, titles):
    (log := write_cryo(runs) / "slurm-7.out").write_text("Iteration 20\n")
    update, notices = follow(runs), Announcer()
    notices.new_for(update())
    log.write_text("Iteration 20\n" + output)
    assert [each.title for each in notices.new_for(update())] == titles


def test_each_notice_comes_once(runs, follow):
    update, notices = follow(write_cryo(runs)), Announcer()
    assert notices.new_for(update()) == []
    stat = cryo_stat(30)
    stat["logp"][25:] = [np.nan] * 5
    (runs / "stat").write_bytes(pickle.dumps(stat))
    assert [(each.title, each.detail) for each in notices.new_for(update())] == [
        ("runs has turned NaN", "Its logp has been NaN since step 26.")
    ]
    write_cryo(runs, 100)
    assert [each.title for each in notices.new_for(update())] == ["runs has finished"]
    assert notices.new_for(update()) == []


def test_going_quiet_is_told(runs, watch, monkeypatch):
    monkeypatch.setattr(state, "QUIET_AT_LEAST", 3)
    (log := runs / "metrics.csv").write_text("step,time,loss\n0,0,1\n")
    watcher = watch(runs)
    eventually(lambda: watcher.steps() == [0] and watcher.hosts[0].caught_up)
    log.write_text("step,time,loss\n0,0,1\n1,0.1,1\n")
    assert eventually(lambda: watcher.notices)[0].title == "runs has gone quiet"


def test_overwritten_maps_are_kept_within_a_budget(runs, watch, monkeypatch):
    monkeypatch.setattr(map_versions, "BUDGET", 4 * (write_cryo(runs, 10) / "model.mrc").stat().st_size)
    watcher = watch(runs, for_window=True)

    def maps():
        return [volume for each in watcher.runs for volume in each.run.volumes if volume.name == "model"]

    eventually(maps)
    for count in range(20, 80, 10):
        write_cryo(runs, count)
        eventually(lambda count=count: maps() and maps()[-1].step == count)
    assert len(maps()) == 4 and (maps()[0].step, maps()[-1].step) == (10, 70)
    assert all(np.array_equal(volume.load().data, blobs() * volume.step) for volume in maps())


def test_the_run_watched_longest_ago_gives_up_its_versions(runs, watch, monkeypatch):
    monkeypatch.setattr(map_versions, "CACHE_BUDGET", 200_000)
    for name in "abc":
        watcher = watch(write_cryo(runs / name, density=blobs(32)), for_window=True)
        eventually(lambda watcher=watcher: watcher.steps() == [20])
        watcher.close()
    assert sorted(path.parent.name[0] for path in found_in(Cache().root, "versions")) == ["b", "c"]
