"""A real sshd behind a loopback proxy with a 50 ms round trip."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
from support import age
from support.proxy import Proxy
from support.sshd import Sshd
from support.writers import write_cryo, write_map

from benchmarks.measuring import race, report, seconds, session, time_text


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


def write_logs(folder, runs=10, megabytes=5):
    """Each run has half in a table and half in JSON lines, with every digit of its noisy float32 values."""
    random = np.random.default_rng(0)
    for index in range(runs):
        (place := folder / f"run{index}").mkdir(parents=True)
        steps = np.arange(megabytes * 6000)
        noise = random.normal(size=(4, len(steps)))
        columns = {
            "step": steps,
            "epoch": steps // 500,
            "time": 1.7e9 + np.cumsum(0.4 + 0.01 * noise[0]),
            "lr": 3e-4 * np.cos(steps / len(steps)),
            "loss": (3 / (1 + steps / 900) + 0.05 * noise[1]).astype(np.float32),
            "grad_norm": np.exp(0.3 * noise[2]).astype(np.float32),
            "accuracy": np.round(128 * (1 - 1 / (1.2 + steps / 900)) + 2 * noise[3]) / 128,
        }
        rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
        table = "".join(",".join(map(str, row)) + "\n" for row in [columns, *rows])
        lines = "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
        for name, text in (("metrics.csv", table), ("log.jsonl", lines)):
            (place / name).write_text(text[: text.rindex("\n", 0, megabytes * 500_000) + 1])
    age(folder, 60)
    return folder


def first_sync(what, place, config, peer, *command):
    """Each from nothing, with its login. `command` is the peer's, but for where the copy goes."""
    copy, times = place.with_name("copy"), []
    for _ in range(3):
        options = "--ssh-config", config, "--cache-dir", copy
        ours = seconds(partial(run, sys.executable, "-m", "expmonitor", "sync", f"cluster:{place}", *options))
        assert size_of(copy.glob("v1/*/*/files/*")) == size_of(place.rglob("*"))
        shutil.rmtree(copy)
        copy.mkdir()
        times.append((ours, seconds(lambda: run(*command, copy))))
        shutil.rmtree(copy)
    ours, theirs = np.median(times, axis=0)
    race(f"first sync, {what}", ours, peer, theirs, 1)


def size_of(paths):
    return sum(path.stat().st_size for path in paths if path.is_file())


def small_runs(folder):
    runs = many_runs(folder / "runs", 200)
    with cluster(folder) as (config, _):
        rsync = "rsync", "-a", "-e", f"ssh -F {config}", f"cluster:{runs}"
        first_sync("200 small runs", runs, config, "`rsync -a`", *rsync)


def large_map(folder):
    (place := folder / "map").mkdir()
    write_map(place / "model.mrc", np.random.default_rng(0).random((400,) * 3, np.float32))
    age(place, 60)
    with cluster(folder) as (config, _):
        first_sync("a 256 MB map", place, config, "`scp`", "scp", "-q", "-F", config, f"cluster:{place}/model.mrc")


def text_logs(folder):
    logs = write_logs(folder / "logs")
    with cluster(folder) as (config, proxy):
        proxy.rate = 20e6 / 8
        rsync = "rsync", "-az", "-e", f"ssh -F {config}", f"cluster:{logs}"
        first_sync("50 MB of text logs at 20 Mbit/s", logs, config, "`rsync -az`", *rsync)


def appending(folder):
    with cluster(folder) as (config, proxy):
        parsing = {}
        for megabytes in (5, 50):
            (log := folder / f"{megabytes}/metrics.csv").parent.mkdir()
            rows = (f"{step:09},{step % 997 / 997:.7f}\n" for step in range(10**8))  # 20 bytes each
            log.write_text("step,loss\n" + "".join(next(rows) for _ in range(megabytes * 50_000)))
            ours, times, sizes = session(f"cluster:{log.parent}", config), [], []
            ours.update(), ours.runs()
            for _ in range(9):
                with log.open("a") as file:
                    file.writelines(next(rows) for _ in range(50))
                proxy.bytes = 0
                began = time.thread_time()
                ours.update()
                times.append(time.thread_time() - began)
                sizes.append(proxy.bytes)
            assert len(ours.runs()[0].series["loss"]) == (os.path.getsize(log) - 10) // 20
            ours.close()
            parsing[megabytes] = np.median(times)
        wire = np.median(sizes) / 1000
        report("1 kB appended to a 50 MB log, on the wire", f"{wire:.1f} kB", target="< 16 kB", met=wire < 16)
        ratio = parsing[50] / parsing[5]
        report(
            "the same, CPU of the whole update",
            time_text(parsing[50]),
            f"a 5 MB log: {time_text(parsing[5])}",
            ratio,
            "no growth",
            ratio < 1.5,
        )


CASES = (small_runs, large_map, text_logs, appending)
