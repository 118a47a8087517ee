"""Stalled and diverged runs."""

import time
from dataclasses import replace

import numpy as np
import pytest
from support import eventually
from support.slurm import Slurm

import expmonitor
from expmonitor.analysis.curves.progress import seconds_left
from expmonitor.model.data import Series
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Log, Phase, State
from expmonitor.runs import stalls
from expmonitor.runs.health import HealthWatch, with_alerts
from expmonitor.runs.run_loader import RunStatus

START = 1.7e9
FALL = (0.5 + 4 * np.exp(-np.arange(200) / 30)) * np.random.default_rng(0).lognormal(0, 0.03, 200)


def made(series, name="a", **fields):
    return Run(RunId(parse_location(f"/runs/{name}")), name, "test", series={s.name: s for s in series}, **fields)


def diverged_at(*stretches, name="loss", beside="accuracy", restarts=()):
    values = np.concatenate(stretches)
    run = made([Series(name, values, np.arange(len(values)), restarts=restarts), Series(beside, [1], [0])])
    return next((alert.step for alert in with_alerts(run).alerts if alert.kind == "diverged"), None)


@pytest.mark.parametrize(
    ("stretches", "step"),
    [
        (([2] * 50, [1e4] * 5), 50),
        (([2.2, 2.1, 2], [90, 800, 1e4]), 3),
        ((np.geomspace(2, 1e4, 100),), pytest.approx(0, abs=5)),
        ((FALL, np.geomspace(1, 1e4, 300)), pytest.approx(200, abs=5)),
        ((FALL, [np.inf] * 2), 200),
        ((FALL, [1e4] * 8, [np.nan] * 9), 200),
        ((FALL, [4.5] * 20), 200),
        ((FALL - 100, [-20] * 20), 200),
        ((FALL - 5, [1e4] * 8), 200),
    ],
)
def test_a_lasting_rise_is_a_divergence(stretches, step):
    assert diverged_at(*stretches) == step


@pytest.mark.parametrize(
    ("stretches", "options"),
    [
        ((FALL, [1e4] * 3, FALL[150:]), {}),
        ((FALL, 0.5 + 50 * 0.8 ** np.arange(60)), {}),
        ((np.linspace(0.3, 4.5, 40), FALL), {}),
        (([0] * 30, FALL), {}),
        ((FALL, [4.5] * 30), {"restarts": (200,)}),
        ((FALL, np.linspace(0.5, 6, 100)), {"name": "val_loss"}),
        ((np.geomspace(2, 1e-3, 100), [0.05] * 50), {}),
        ((FALL, [60] * 50), {"name": "g_loss"}),
        ((np.geomspace(0.01, 300, 200),), {"beside": "episode_reward"}),
    ],
)
def test_ordinary_rises_are_no_divergence_at_any_moment(stretches, options):
    values = np.concatenate(stretches)
    assert {diverged_at(values[:count], **options) for count in range(1, len(values) + 1)} == {None}


def test_a_divergence_is_listed_and_marked(runs, cli, tmp_path):
    rows = "".join(f"{step},{2 if step < 50 else 10_000}\n" for step in range(60))
    (runs / "metrics.csv").write_text(f"step,loss\n{rows}")
    assert cli("list", "--json", runs).json[0]["alerts"] == ["diverged"]
    assert "diverged at step 50" in cli("list", runs).out
    with expmonitor.ExpMonitor(runs.name, "", runs.parent, None, None) as monitor:
        monitor.fetch_update()
        assert monitor.run.alerts == (("diverged", "Its loss has risen from about 2 to 10,000 since step 50.", 50),)
    with expmonitor.open(runs, cache_dir=tmp_path / "cache") as opened:
        assert list(opened.table()["alerts"]) == ["diverged"] and "diverged" in repr(opened)
        assert [50, 50] in [list(line.get_xdata()) for line in opened.figure("loss").axes[0].lines]


def polled(stamps, now, changed=None, timed=True, name="a", job=(), **fields):
    """Return the status of a running job's run at `now`. All times are seconds since the job's start."""
    stamps = START + np.array(stamps, float)
    series = Series("loss", np.ones(len(stamps)), np.arange(len(stamps)), time=stamps if timed else None)
    job = Job("7", **{"phase": Phase.RUNNING, "started": START, "time_used": now, "as_of": START + now} | dict(job))
    run = made([series], name, job=job, **{"last_step": 10_000} | fields)
    return RunStatus(run, "host", run.id, START + now, stamps[-1] if changed is None else START + changed)


def is_stalled(*statuses, watch=None, is_downloading=False):
    run = (watch or HealthWatch()).check(statuses, is_downloading)[0].run
    return any(alert.kind == "stalled" for alert in run.alerts)


STEADY = range(10, 610, 10)
EVALUATED = [*range(10, 200, 10), *range(500, 610, 10)]


def test_a_stalled_run_is_running_with_no_time_left():
    (before,), (after,) = (HealthWatch().check([polled(STEADY, now)], False) for now in (700, 900))
    assert not before.run.alerts and seconds_left(before.run)
    text = "It has made no progress for 5 min, since step 59; its longest wait before was 10 s."
    assert (after.run.state, after.run.alerts, seconds_left(after.run)) == ("running", (("stalled", text, 59),), None)


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        pytest.param(polled(STEADY, 900, changed=899), True, id="chatter in a log"),
        pytest.param(polled(EVALUATED, 1400), False, id="an evaluation"),
        pytest.param(polled(EVALUATED, 1600), True, id="longer than three evaluations"),
        pytest.param(polled(STEADY, 900, timed=False), False, id="no time stamps"),
        pytest.param(polled(STEADY, 1300, timed=False), True, id="no time stamps, for long"),
        pytest.param(polled(STEADY, 900, save_interval=600), False, id="a writer that holds data back"),
        pytest.param(polled(STEADY, 900, last_step=59), False, id="after the last step"),
        pytest.param(polled(STEADY, 900, state=State.WAITING, job={"phase": Phase.SUSPENDED}), False, id="suspended"),
        pytest.param(polled(STEADY, 9000, job={"time_used": 620}), False, id="just resumed"),
        pytest.param(polled(STEADY, 9000, job={"time_used": 620, "as_of": START + 620}), False, id="no scheduler"),
        pytest.param(replace(polled(STEADY, 9000), checked=START + 620), False, id="no connection"),
        pytest.param(polled(range(-9000, -8000, 10), 900), False, id="starting again"),
        pytest.param(polled(range(-3600, 3600, 10), 7200, changed=7195), False, id="another time zone"),
        pytest.param(polled([*range(-9000, -8000, 10), *STEADY], 900, changed=899), True, id="after a requeue"),
    ],
)
def test_one_look_tells_a_stall(status, expected):
    assert is_stalled(status) == expected


def test_a_job_that_has_gone_on_is_not_stalled(tmp_path):
    assert not is_stalled(polled(STEADY, 900), polled(range(620, 900, 10), 900, name="b"))
    (log := tmp_path / "out").write_text("step 88/100 loss 1.5\n")
    assert not is_stalled(polled(STEADY, 900, changed=899, logs=(Log("out", log, 21),)))


def test_watching_tells_chatter_from_progress_without_time_stamps():
    watch = HealthWatch()

    def at(now, points, **options):
        return is_stalled(polled(range(points), now, changed=now, timed=False), watch=watch, **options)

    assert not any(at(now, min(now, 100) // 10) for now in range(20, 220, 10))
    assert [at(230, 10, is_downloading=True), at(240, 10), at(250, 10, is_downloading=True)] == [False, True, True]
    assert not at(260, 11)


def test_an_idle_poll_keeps_the_same_run():
    watch, status = HealthWatch(), polled(STEADY, 900)
    assert watch.check([status], False)[0].run is watch.check([replace(status, checked=START + 905)], False)[0].run


HANG = """mkdir version_$SLURM_JOB_ID; cd version_$SLURM_JOB_ID; echo step,timestamp,loss > metrics.csv
for step in 1 2 3 4 5; do echo $step,$(date +%s.%N),1.5 >> metrics.csv; sleep 0.1; done
while true; do echo "waiting for the other ranks"; sleep 0.2; done"""


def test_a_hung_job_on_slurm_is_stalled_until_it_is_suspended(runs, cli, closing, monkeypatch):
    slurm = closing(Slurm())
    monkeypatch.setenv("SLURM_CONF", str(slurm.conf))
    monkeypatch.setattr(stalls, "_AT_LEAST", 2)
    job = slurm.submit(runs, HANG, "--time=10")

    def listed():
        time.sleep(0.5)
        return [(run["state"], run["alerts"]) for run in cli("list", "--json", runs).json]

    eventually(lambda: listed() == [("running", ["stalled"])], 60)
    slurm.run("scontrol", "suspend", job)
    assert listed() == [("waiting", [])]
    slurm.run("scontrol", "resume", job)


@pytest.mark.parametrize(("percent", "is_idle"), [(0, True), (95, False)])
def test_a_stall_says_whether_the_gpu_is_idle(percent, is_idle):
    (status,) = HealthWatch().check([polled(STEADY, 900, job={"usage": {"gpu_percent_now": percent}})], False)
    assert status.run.alerts[0].text.endswith("10 s. GPU idle.") == is_idle
