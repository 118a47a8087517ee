"""A real sshd behind a loopback proxy with a 50 ms round trip."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
from support import age, eventually
from support.proxy import Proxy
from support.sshd import Sshd
from support.writers import write_cryo, write_map

from benchmarks.measuring import medians, race, report, seconds, session, time_text


@contextmanager
def cluster(folder):
    server = Sshd(folder / "sshd")
    proxy = Proxy(server.port, 0.05)
    master = server.entry("master", f"ControlPath {folder}/master", port=proxy.port)
    server.config.write_text(server.entry("cluster", port=proxy.port) + master)
    try:
        yield server.config, proxy
    finally:
        proxy.close()
        server.stop()


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def many_runs(folder, count):
    write_cryo(folder / "run0")
    for index in range(1, count):
        shutil.copytree(folder / "run0", folder / f"run{index}")
    age(folder, 60)
    return folder


def idle_poll(folder):
    with cluster(folder) as (config, _), subprocess.Popen(["ssh", "-F", config, "-MN", "master"]) as master:
        eventually((folder / "master").exists)
        for count in (20, 200):
            runs = many_runs(folder / f"runs{count}", count)
            ours = session(f"cluster:{runs}", config)

            def poll(ours=ours, count=count):
                assert not ours.fetch() and len(ours.runs()) == count

            def rsync(runs=runs):
                run("rsync", "-a", "-e", f"ssh -F {config}", f"master:{runs}", folder / "copy")

            def stat_each(runs=runs):
                for path in runs.glob("*/*"):
                    run("ssh", "-F", config, "cluster", "stat", path)

            poll(), rsync(), time.sleep(2.1), poll(), poll()  # until the first copies have been confirmed
            polled, synced = medians(poll, rsync, repeats=9)
            ours.close()
            if count == 20:
                race("idle poll, 20 runs", polled, "one `ssh stat` a file", seconds(stat_each), 500)
            else:
                race("idle poll, 200 runs", polled, "`rsync -a` over a ControlMaster", synced, 2)
        master.terminate()


def first_sync(folder):
    """Each from nothing: the program's start, the login and the transfer."""
    (folder / "map").mkdir()
    write_map(folder / "map/model.mrc", np.random.default_rng(0).random((400,) * 3, np.float32))
    age(folder / "map", 60)
    places = {"200 small runs": many_runs(folder / "runs", 200), "a 256 MB map": folder / "map"}
    with cluster(folder) as (config, _):
        for what, place in places.items():
            targets = (folder / f"copy-{place.name}-{index}" for index in range(99))

            def ours(place=place, targets=targets):
                options = "--ssh-config", config, "--cache-dir", next(targets)
                run(sys.executable, "-m", "expmonitor", "sync", f"cluster:{place}", *options)

            def rsync(place=place, targets=targets):
                run("rsync", "-a", "-e", f"ssh -F {config}", f"cluster:{place}", next(targets))

            def scp(place=place, targets=targets):
                run("scp", "-q", "-F", config, f"cluster:{place}/model.mrc", next(targets))

            mine, synced = medians(ours, rsync)
            race(f"first sync, {what}", mine, "`rsync -a`", synced, 1)
            if "map" in what:  # scp takes several round trips a file, and so minutes for many
                race(f"first sync, {what}", mine, "`scp`", medians(scp)[0], 1)


def appending(folder):
    with cluster(folder) as (config, proxy):
        parsing = {}
        for megabytes in (5, 50):
            (log := folder / f"{megabytes}/metrics.csv").parent.mkdir()
            rows = (f"{step:09},{step % 997 / 997:.7f}\n" for step in range(10**8))  # 20 bytes each
            log.write_text("step,loss\n" + "".join(next(rows) for _ in range(megabytes * 50_000)))
            ours, times, sizes = session(f"cluster:{log.parent}", config), [], []
            ours.fetch(), ours.runs()
            for _ in range(9):
                with log.open("a") as file:
                    file.writelines(next(rows) for _ in range(50))
                proxy.bytes = 0
                ours.fetch()
                sizes.append(proxy.bytes)
                times.append(seconds(ours.runs))
            assert len(ours.runs()[0].series["loss"]) == (os.path.getsize(log) - 10) // 20
            ours.close()
            parsing[megabytes] = np.median(times)
        wire = np.median(sizes) / 1000
        report("1 kB appended to a 50 MB log, on the wire", f"{wire:.1f} kB", target="< 16 kB", met=wire < 16)
        ratio = parsing[50] / parsing[5]
        report(
            "the same, parsing",
            time_text(parsing[50]),
            f"a 5 MB log: {time_text(parsing[5])}",
            ratio,
            "no growth",
            ratio < 1.5,
        )


CASES = (idle_poll, first_sync, appending)
