"""What a poll costs, in round trips and requests."""

import os
import time
from dataclasses import replace

import pytest
from support import age
from support.projects import write_project
from support.writers import write_cryo, write_training

from expmonitor.location import parse_location
from expmonitor.model.states import Job, State
from expmonitor.sources.cache import Cache
from expmonitor.sources.sftp import Sftp
from expmonitor.tracking import outside_logs, scanner
from expmonitor.tracking.scheduler import Scheduler

LIMIT = "slurmstepd: error: *** JOB 48151 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"


@pytest.fixture
def batches(monkeypatch):
    """Each batch of questions to the host, as its kind and its paths. A `stat` takes one round trip."""
    asked = []

    def record(kind):
        ask = getattr(Sftp, kind)

        def recorded(self, paths):
            if paths:
                asked.append((kind, list(paths)))
            return ask(self, paths)

        monkeypatch.setattr(Sftp, kind, recorded)

    for kind in ("stat", "listing", "real_path", "head"):
        record(kind)
    return asked


@pytest.fixture
def idle(sshd, follow, batches, monkeypatch):
    """Follows a folder until nothing is left to confirm. Gives the update, and the batches of one more."""
    monkeypatch.setattr(scanner, "SETTLE_SECONDS", 0)

    def begin(folder):
        update = follow(f"cluster:{folder}", scheduler=False)
        update(), update()
        batches.clear()
        update()
        return update, list(batches)

    return begin


@pytest.mark.parametrize(("write", "files"), [(write_cryo, 4), (write_training, 2)])
def test_an_idle_poll_asks_once_about_each_folder_and_file(runs, idle, write, files):
    for index in range(20):
        write(runs / f"run{index}")
    age(runs, 60)
    _, ((kind, paths),) = idle(runs)
    assert kind == "stat" and len(paths) == 1 + 20 * (1 + files)
    assert set(paths) == set(map(str, [runs, *runs.rglob("*")]))


def test_a_projects_index_shares_the_round_trip_and_its_change_is_seen_at_once(runs, idle):
    jobs = {"Import/job001": [], "Select/job002": ["Import/job001"]}
    age(write_project(runs, jobs), 60)
    update, asked = idle(runs)
    assert [kind for kind, _ in asked] == ["stat"]
    index = runs / "default_pipeline.star"
    index.write_text(index.read_text().replace("Select/job002/ None", "Select/job002/ Select/best/"))
    assert [run.alias for run in update()] == ["", "best"]


@pytest.mark.parametrize("minute", [60, 0], ids=["within a minute", "once a minute"])
def test_a_log_above_the_location_shares_it_too(runs, idle, monkeypatch, minute):
    monkeypatch.setattr(outside_logs, "_RELIST_SECONDS", minute)
    write_training(runs / "sweep/logs/version_48151")
    (log := runs / "sweep/slurm-48151.out").write_text("begun\n")
    age(runs, 60)
    update, asked = idle(runs / "sweep/logs")
    assert [kind for kind, _ in asked] == ["stat"] and str(log) in asked[0][1]
    with log.open("a") as file:
        file.write(LIMIT)
    assert [(run.state, run.detail) for run in update()] == [(State.ABORTED, "time limit")]


def test_a_first_search_asks_about_the_folders_above_with_the_location(sshd, runs, follow, batches):
    write_training(runs / "a")
    assert len(follow(f"cluster:{runs}", scheduler=False)()) == 1
    (paths,) = [paths for kind, paths in batches if kind == "stat"]
    assert {str(runs), str(runs.parent)} <= set(paths)


def test_an_answer_that_tells_nothing_new_is_not_saved():
    place, now = parse_location("cluster:/p"), time.time()
    scheduler, path = Scheduler(place, Cache(), True), Cache().host_folder(place) / "jobs.json"
    ended = Job("7", state="COMPLETED", as_of=now)
    scheduler.keep(jobs={"7": ended}, as_of=now)
    os.utime(path, (1, 1))
    scheduler.keep(jobs={"7": ended}, as_of=now + 60)
    scheduler.tie("7", None)
    assert path.stat().st_mtime == 1 and scheduler.book.as_of == now + 60

    def saved():
        return Scheduler(place, Cache(), True).book

    scheduler.tie("7", "")
    assert (saved().ties, saved().as_of) == ({"7": ""}, now + 60)
    scheduler.keep(as_of=now + 1000)
    assert saved().as_of == now + 1000
    scheduler.keep(jobs={"7": replace(ended, state="FAILED")}, as_of=now + 1060)
    assert saved() == scheduler.book and saved().jobs["7"].state == "FAILED"
