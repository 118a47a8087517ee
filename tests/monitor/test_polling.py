"""What a poll costs, in round trips and requests."""

import os
import shutil
import time
from dataclasses import replace

import pytest
from support import age
from support.projects import write_project
from support.writers import write_cryo, write_training

from expmonitor.model.location import parse_location
from expmonitor.model.states import Job, State
from expmonitor.readers.logs.reader import TAIL
from expmonitor.remote.schedulers.slurm_replies import interpreted
from expmonitor.remote.ssh.sftp import Sftp
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch.downloader import Downloader
from expmonitor.sync.hosts import outside_logs
from expmonitor.sync.hosts.scheduler import Scheduler
from expmonitor.sync.search import scanner

LIMIT = "slurmstepd: error: *** JOB 48151 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"


@pytest.fixture
def batches(monkeypatch):
    """Each batch of questions to the host, as its kind and its paths. A `stat` takes one round trip."""
    asked = []

    def record(kind):
        ask = getattr(Sftp, kind)

        def recorded(self, paths, *more):
            if paths:
                asked.append((kind, list(paths)))
            return ask(self, paths, *more)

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
    write_training(runs / "project/sweep/logs/version_48151")
    (log := runs / "project/sweep/slurm-48151.out").write_text("begun\n")
    age(runs, 60)
    update, asked = idle(runs / "project/sweep/logs")
    assert [kind for kind, _ in asked] == ["stat"] and str(log) in asked[0][1]
    with log.open("a") as file:
        file.write(LIMIT)
    assert [(run.state, run.detail) for run in update()] == [(State.ABORTED, "time limit")]


@pytest.mark.parametrize("by_link", [False, True])
def test_a_first_search_finds_the_logs_above_in_its_own_batches(sshd, runs, follow, batches, by_link):
    write_training(runs / "project/sweep/logs/a/version_48151")
    (runs / "project/sweep/slurm-48151.out").write_text(LIMIT)
    (runs / "link").symlink_to(runs / "project/sweep/logs/a")
    (run,) = follow(f"cluster:{runs}/{'link' if by_link else 'project/sweep/logs/a'}", scheduler=False)()
    assert (run.state, run.detail) == (State.ABORTED, "time limit")
    unforeseen = ["stat", "listing"] if by_link else []
    assert [kind for kind, _ in batches] == ["stat", "real_path", "listing", "listing", "head", *unforeseen, "stat"]


def test_a_log_made_in_the_second_of_a_listing_is_found_a_minute_later(runs, follow, monkeypatch):
    monkeypatch.setattr(outside_logs, "_RELIST_SECONDS", 0)
    update = follow(write_training(runs / "logs/version_48151").parent, scheduler=False)
    assert update()[0].state == State.RUNNING
    before = runs.stat()
    (runs / "slurm-48151.out").write_text(LIMIT)
    os.utime(runs, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert update()[0].state == State.ABORTED


def test_a_long_log_that_is_written_over_names_its_new_run(sshd, runs, follow):
    write_training(runs / "out/a"), write_training(runs / "out/b")
    log, update = runs / "slurm-7.out", follow(f"cluster:{runs}", scheduler=False)
    for name, length, tied in (
        ("a", 2 * TAIL, [True, False]),
        ("b", 10, [False, True]),
        ("b", 3 * TAIL, [False, True]),
    ):
        log.write_text(f"Saving to {runs}/out/{name}\n" + "working\n" * (length // 8))
        assert [bool(run.logs) for run in update()] == tied


def test_an_idle_run_is_checked_once_and_stays_current(runs, idle, monkeypatch):
    age(write_cryo(runs / "a").parent, 60)
    update, _ = idle(runs)
    requested, began = [], time.time()
    monkeypatch.setattr(Downloader, "request", lambda *arguments: requested.append(arguments))
    update()
    (source,) = update.session.host.sources.values()
    assert not requested and source.checked >= began and source.copy.checked >= began - 0.02


def cut_short(copy, update, run):
    copy.path("metrics.csv").write_text("epoch")


def spoil_and_force(copy, update, run):
    copy.path("metrics.csv").write_text(copy.path("metrics.csv").read_text().replace("4", "5"))
    next(iter(update.session.drivers.values())).force()


UPSETS = {
    "cut short": cut_short,
    "forced": spoil_and_force,
    "file deleted": lambda copy, update, run: copy.path("hparams.yaml").unlink(),
    "copy deleted": lambda copy, update, run: shutil.rmtree(copy.folder),
    "manifest damaged": lambda copy, update, run: (copy.folder / "manifest.json").write_text("{"),
    "grown": lambda copy, update, run: write_training(run, count=60),
}


@pytest.mark.parametrize("upset", UPSETS)
def test_the_poll_after_an_idle_one_mends_the_copy(runs, idle, upset):
    run = write_training(runs / "a")
    age(runs, 60)
    update, _ = idle(runs)
    (source,) = update.session.host.sources.values()
    UPSETS[upset](source.copy, update, run)
    assert not update()[0].problems
    for file in run.iterdir():
        assert source.copy.path(file.name).read_bytes() == file.read_bytes()
    assert (source.copy.folder / "manifest.json").read_text() == (source.copy.folder / "manifest.spare").read_text()


def test_an_answer_that_tells_nothing_new_is_not_saved():
    place, now = parse_location("cluster:/p"), time.time()
    scheduler, path = Scheduler(place, Cache(), True), Cache().host_folder(place) / "jobs.json"
    ended = interpreted(Job("7", state="COMPLETED", as_of=now))
    scheduler.keep(jobs={"7": ended}, as_of=now)
    os.utime(path, (1, 1))
    scheduler.keep(jobs={"7": ended}, as_of=now + 60)
    scheduler.tie("7", None)
    assert path.stat().st_mtime == 1 and scheduler.job_cache.as_of == now + 60

    def saved():
        return Scheduler(place, Cache(), True).job_cache

    scheduler.tie("7", "")
    assert (saved().ties, saved().as_of) == ({"7": ""}, now + 60)
    scheduler.keep(as_of=now + 1000)
    assert saved().as_of == now + 1000
    scheduler.keep(jobs={"7": replace(ended, state="FAILED")}, as_of=now + 1060)
    assert saved() == scheduler.job_cache and saved().jobs["7"].state == "FAILED"
