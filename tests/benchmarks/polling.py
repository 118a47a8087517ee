"""Polls of runs that have not changed, over a link with a 50 ms round trip."""

import os
import subprocess
import time
from contextlib import contextmanager

import numpy as np
from support import age, eventually
from support.writers import scalar_record, write_training

from benchmarks.link import cluster, many_runs, run
from benchmarks.measuring import medians, race, report, seconds, time_text
from expmonitor import ExpSetMonitor
from expmonitor.model.data import Series
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Phase
from expmonitor.runs.health import HealthWatch
from expmonitor.runs.run_loader import RunStatus

TWO_ROUND_TRIPS = 0.1


def tables(folder, count):
    for index in range(count):
        write_training(folder / f"run{index}", seed=index)
    age(folder, 60)
    return folder


def event_files(folder, count):
    for index in range(count):
        (place := folder / f"run{index}").mkdir(parents=True)
        records = (scalar_record("loss", step, 1 / (1 + index + step), time.time() - 110 + step) for step in range(50))
        (place / "events.out.tfevents.1700000000.node.1.0").write_bytes(b"".join(records))
        (place / "config.json").write_text(f'{{"seed": {index}}}')
    age(folder, 60)
    return folder


@contextmanager
def idle(runs, count, config):
    """Gives a poll: it asks the host, checks the cache, and judges the state of each run."""
    os.environ["EXPMONITOR_SSH_CONFIG"] = str(config)
    ours = ExpSetMonitor(sorted(os.listdir(runs)), "", runs, None, "cluster")

    def poll():
        assert len(ours.fetch_update()) == count

    poll(), time.sleep(2.1), poll(), poll()  # until the first copies have been confirmed
    yield poll
    ours.close()


def idle_poll(folder):
    layouts = {"four files": many_runs, "a CSV and its parameters": tables, "an event file and a config": event_files}
    with cluster(folder) as (config, _), subprocess.Popen(["ssh", "-F", config, "-MN", "master"]) as master:
        eventually((folder / "master").exists)
        for what, write in layouts.items():
            runs = write(folder / write.__name__, 200)

            def rsync(runs=runs):
                run("rsync", "-a", "-e", f"ssh -F {config}", f"master:{runs}", folder / "copy")

            rsync()
            with idle(runs, 200, config) as poll:
                polled, synced = medians(poll, rsync, repeats=9)
            report(
                f"idle poll, 200 runs of {what}",
                time_text(polled),
                f"`rsync -a` over a ControlMaster: {time_text(synced)}",
                synced / polled,
                f"≤ {time_text(TWO_ROUND_TRIPS)}",
                polled <= TWO_ROUND_TRIPS,
            )
        master.terminate()


def stat_each(folder):
    runs = many_runs(folder / "runs", 20)
    with cluster(folder) as (config, _):
        with idle(runs, 20, config) as poll:
            (polled,) = medians(poll, repeats=9)
        theirs = seconds(lambda: [run("ssh", "-F", config, "cluster", "stat", path) for path in runs.glob("*/*")])
        race("idle poll, 20 runs", polled, "one `ssh stat` a file", theirs, 500)


def health(folder):
    def running(index, points):
        steps, now = np.arange(float(points)), time.time()
        noise = np.random.default_rng(index).lognormal(0, 0.1, points)
        names = ("loss", "val_loss", "box_loss", "accuracy")
        series = {name: Series(name, noise * (1 + 9 / (1 + steps)), steps, time=now - points + steps) for name in names}
        job = Job(str(index), phase=Phase.RUNNING, started=now - points, time_used=points, as_of=now)
        made = Run(RunId(parse_location(f"/runs/{index}")), "run", "training", series=series, job=job)
        return RunStatus(made, "host", made.id, now, now)

    statuses, watch = [running(index, 1000) for index in range(200)], HealthWatch()
    first = seconds(lambda: watch.check(statuses, False))
    (again,) = medians(lambda: watch.check(statuses, False), repeats=9)
    report("health checks in an idle poll, 200 running jobs", time_text(again), target="≤ 10 ms", met=again <= 0.01)
    report("first health checks, 200 runs of 4 × 1,000 points", time_text(first))
    long = [running(0, 1_000_000)]
    report("first health checks, 4 × 1,000,000 points", time_text(seconds(lambda: HealthWatch().check(long, False))))


CASES = (idle_poll, stat_each, health)
