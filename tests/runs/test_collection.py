import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from support import eventually
from support.preprocessing import CtfFind, MotionCorr
from support.receivers import webhook

from expmonitor.analysis.micrograph_limits import automatic_limits, hourly_rate, screen
from expmonitor.model.cryoem import Measure, Micrographs
from expmonitor.model.location import Corrections, RunId, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.runs.collection import CollectionWatch
from expmonitor.runs.run_loader import RunStatus
from expmonitor.workspace.workspace import Workspace

NAMES = [f"Movies/m{number:02}" for number in range(40)]


@pytest.mark.parametrize(
    "name, good, bad, limits",
    [("fit_resolution", 3.5, 9, (None, 7)), ("astigmatism", 100, 900, (None, 600)), ("defocus", 1e4, 5e4, (0, 3e4))],
)
def test_a_long_bad_stretch_does_not_move_the_automatic_limits(name, good, bad, limits):
    assert automatic_limits(name, np.array([good] * 100 + [bad] * 900)) == limits


def test_ordinary_scatter_is_accepted():
    random = np.random.default_rng(0)
    measures = [
        Measure("fit_resolution", "", "", random.lognormal(1.3, 0.15, 5000)),
        Measure("defocus", "", "", np.repeat(np.linspace(6e3, 3e4, 10), 500)),
        Measure("astigmatism", "", "", random.rayleigh(100, 5000)),
    ]
    assert screen(measures, np.arange(5000.0), {}).rejected.sum() == 0


def test_the_rate_is_that_of_the_last_hour():
    assert hourly_rate(np.r_[np.arange(0, 7200, 10.0), np.arange(7200, 14400, 30.0), np.nan]) == 120


def date(folder, age):
    then = time.time() - age
    for path in folder.rglob("*"):
        os.utime(path, (then, then))


def alerts(cli, *words):
    return [kind for run in json.loads(cli("list", "--json", "--no-scheduler", *words)[1]) for kind in run["alerts"]]


@pytest.mark.parametrize(
    "passes, ends, age, expected",
    [
        (1, False, 20, ["rejects"]),
        (1, False, 7200, ["rejects", "idle"]),
        (3, True, 20, ["rejects"]),
        (3, True, 7200, ["rejects", "idle"]),
        (1, True, 7200, []),
        (3, True, 30 * 86400, []),
        (1, False, 30 * 86400, []),
    ],
)
def test_only_a_live_collection_has_alerts(cli, runs, passes, ends, age, expected):
    job = CtfFind(runs, NAMES)
    for _ in range(passes - 1):
        job.begin([])
    for at, name in enumerate(NAMES):
        job.do(name, limit=4 if at < 12 else 21.5)
    if ends:
        job.end()
    date(runs, age)
    assert alerts(cli, runs) == expected


def test_a_job_that_died_after_a_few_micrographs_is_no_collection(cli, runs):
    MotionCorr(runs, NAMES).do(NAMES[0])
    date(runs, 7200)
    assert alerts(cli, runs) == []


def test_the_users_limits_replace_the_automatic_ones(cli, runs, tmp_path):
    job = MotionCorr(runs, NAMES)
    for name in NAMES:
        job.do(name)
    date(runs, 20)
    assert alerts(cli, runs) == []
    Workspace([str(runs)], micrograph_limits={str(runs): {"motion": (None, 7.0)}}).save(path := tmp_path / "w.json")
    assert alerts(cli, "--workspace", path) == ["rejects"]
    assert (
        "20 of the last 20 micrographs fail the limits: 20 on motion"
        in cli("list", "--no-scheduler", "--workspace", path)[1]
    )


def test_a_scheme_that_keeps_running_without_new_micrographs_is_idle():
    watch = CollectionWatch()

    def poll(minute, count):
        measures = (Measure("motion", "Motion", "Å", np.ones(count)),)
        micrographs = Micrographs(tuple(NAMES[:count]), measures, is_looping=True)
        run = Run(RunId(parse_location("/p/job")), "job", "relion", State.FINISHED, micrographs=micrographs)
        (status,) = watch.check([RunStatus(run, "", run.id, 60.0 * minute, 60.0 * minute)], False, Corrections())
        return [alert.text for alert in status.run.alerts]

    assert not any(poll(5 * cycle, 4 * min(cycle, 8)) for cycle in range(1, 12))
    assert poll(56, 32) == ["No new micrograph has arrived for over 15 min."]
    assert poll(57, 33) == []


def test_a_collection_is_followed_over_ssh_until_it_turns_bad(runs, sshd, tmp_path):
    job, log = CtfFind(runs, NAMES), tmp_path / "output"
    with webhook() as hook, log.open("w") as output:
        words = ["sync", "--watch", "--interval", "0.1", "--no-scheduler", "--ssh-config", sshd.config]
        words += ["--notify", hook.address, f"cluster:{runs}"]
        process = subprocess.Popen([sys.executable, "-m", "expmonitor", *words], stdout=output, stderr=output)
        try:
            eventually(lambda: ": live" in log.read_text())
            for at, name in enumerate(NAMES[:31]):
                job.do(name, limit=4 if at < 20 else 21.5)
                time.sleep(0.03)
            (alert,) = eventually(lambda: hook.received)
        finally:
            process.terminate()
            process.wait()
    assert alert["title"].endswith("job003 is getting bad micrographs")
    assert alert["message"].startswith("11 of the last 20 micrographs fail the limits: 11 on fit resolution.")
