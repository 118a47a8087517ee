"""The window under load, and left open."""

import ctypes
import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas
import pyarrow.csv
from support import age
from support.sshd import Sshd
from support.writers import BEGAN, scalar_record

from benchmarks.drawing import wait, window, write_large_map
from benchmarks.link import many_runs
from benchmarks.measuring import cost, report, session, time_text
from benchmarks.reading import LIST, write_stat
from expmonitor.gui.compare.compare_tab import ComparePanel
from expmonitor.gui.curves.metrics_tab import MetricsPanel
from expmonitor.gui.curves.overview_tab import OverviewPanel
from expmonitor.model.location import Location
from expmonitor.monitor.host_driver import INTERVAL
from expmonitor.sync.cache.store import Cache


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def allocated_megabytes():
    """What glibc has handed out, which moves less by chance than the resident size does."""

    class Usage(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    (mallinfo2 := ctypes.CDLL("libc.so.6").mallinfo2).restype = Usage
    counts = mallinfo2().counts
    return (counts[4] + counts[7]) / 1e6  # hblkhd and uordblks


def stalls(folder):
    write_large_map(write_stat(folder / "runs/a_large", 20) / "model.mrc")
    many_runs(folder / "runs", 200)
    longest = []
    for _ in range(3):
        with window() as shown:
            ticks = []
            wait(lambda shown=shown: shown.idle, every=300)
            shown.watch_list.add([Location(str(folder / "runs"))])

            def loaded(shown=shown, ticks=ticks):
                ticks.append(time.perf_counter())
                if sum(bool(each.run.step) for each in shown.model.runs) < 201 or not shown.idle:
                    return False
                return (chart := shown.tabs.panel.orthogonal.slices[0].chart) and len(chart.picture.values) == 512

            wait(loaded)
            longest.append(np.diff(ticks).max())
    work = "longest stall while a 20 MB `stat`, a 512³ map and 200 runs load"
    report(work, time_text(np.median(longest)), target="< 100 ms", met=np.median(longest) < 0.1)


def many_tags(folder):
    """Three runs of 10,000 tags load, and then the tabs that list their metrics are opened."""
    tags = [f"layer{index // 20}/w{index % 20}" for index in range(10_000)]
    events = b"".join(scalar_record(tag, step, 1 / (step + 1), BEGAN + step) for step in range(5) for tag in tags)
    for index in range(3):
        (run := folder / f"runs/run{index}").mkdir(parents=True)
        (run / "events.out.tfevents.1.host").write_bytes(events)
    age(folder, 86400)
    with window() as shown:
        wait(lambda: shown.idle, every=300)
        ticks = [(time.perf_counter(), time.thread_time())]

        def is_loaded():
            ticks.append((time.perf_counter(), time.thread_time()))
            return sum(bool(each.run.step) for each in shown.model.runs) == 3 and shown.idle

        shown.watch_list.add([Location(str(folder / "runs"))])
        wait(is_loaded)
        for kind in (OverviewPanel, MetricsPanel, ComparePanel):
            shown.tabs.show_panel(kind)
            wait(is_loaded)
    wall, cpu = np.diff(ticks, axis=0).max(axis=0)
    ours = f"{time_text(wall)}; {time_text(cpu)} of the GUI thread's CPU"
    report("longest stall with 3 runs of 10,000 tags", ours, target="< 100 ms", met=wall < 0.1)


def updates(folder):
    logs = [folder / f"runs/run{index}/metrics.csv" for index in range(20)]
    for log in logs:
        log.parent.mkdir(parents=True)
        log.write_text("step,loss,acc\n0,1,0\n")
    age(folder, 60)
    memory = {}
    with window(folder / "runs", interval=0.01) as shown:
        for update in range(1, 2101):
            for log in logs:
                with log.open("a") as file:
                    file.write(f"{update},{1 / update},{1 - 1 / update}\n")
            wait(lambda at=update: [each.run.step for each in shown.model.runs] == [at] * 20 and shown.idle)
            if update in (100, 1100, 2100):
                memory[update] = np.array([resident_megabytes(), allocated_megabytes()])
        data = 1000 * 20 * 3 * 8 / 1e6
        for which, start in (("the first", 100), ("the next", 1100)):
            grown, allocated = memory[start + 1000] - memory[start]
            report(
                f"memory added by {which} 1,000 updates of 20 runs",
                f"{grown:.1f} MB resident, {allocated:.1f} MB allocated",
                f"the new data: {data:.1f} MB",
                None,
                "flat but for the data",
                grown < 2 * data + 2,
            )
        shown.bridge.monitors.configure(INTERVAL, False)
        for pause in (5, 30):
            began, cpu = time.monotonic(), time.process_time()
            wait(lambda: True, every=pause * 1000)
        share = (time.process_time() - cpu) / (time.monotonic() - began)
        report("then idle, polling every 5 s", f"{share:.2%} of a core", target="< 1%", met=share < 0.01)


METRICS = ("loss", "acc", "lr", "grad_norm")


def log_rows(folder, attempt, steps):
    path = folder / "metrics.csv"
    columns = {"step": steps} | dict.fromkeys(METRICS, steps % 997)
    pandas.DataFrame(columns).to_csv(path, mode="a", header=not path.exists(), index=False)


def log_events(folder, attempt, steps):
    """A hundred rows share each step, which makes 10M records quick to write."""
    coarse, counts = np.unique(steps // 100, return_counts=True)
    with (folder / f"events.out.tfevents.{attempt}.host").open("ab") as file:
        for step, count in zip(coarse.tolist(), counts.tolist(), strict=True):
            file.write(b"".join(scalar_record(tag, step, step % 997, BEGAN + step) for tag in METRICS) * count)


def append_cpu(folder, log, points):
    """The median for one more row, from the poll to the updated run. The resume abandons 1,000 rows."""
    folder.mkdir()
    rows = points // len(METRICS)
    log(folder, 1, np.arange(rows // 2 + 1000))
    log(folder, 2, np.arange(rows // 2, rows))
    opened, times = session(folder), []
    for step in range(rows, rows + 22):
        log(folder, 2, np.array([step]))
        began = time.process_time()
        opened.update()
        (run,) = opened.runs()
        times.append(time.process_time() - began)
        assert (len(run.series["loss"]), run.series["loss"].restarts) == (step + 1, (rows // 2,))
    opened.close()
    return np.median(times[1:])


def appends(folder):
    for kind, log in (("a table", log_rows), ("event files", log_events)):
        small, large = (append_cpu(folder / f"{kind} {points}", log, points) for points in (10**6, 10**7))
        report(
            f"one row appended to a 10M-point run that has been resumed once, in {kind}",
            f"{time_text(large)} of CPU",
            f"1M points: {time_text(small)}",
            target="≤ 20 ms, with no growth by size",
            met=large <= min(0.02, 1.5 * small),
        )


def until_usable(counts, *words):
    """Seconds from the start of the process, by the definition in until_usable.py."""
    command = [sys.executable, "-m", "benchmarks.until_usable", *map(str, counts), "--no-notices", *words]
    began = time.monotonic()
    return float(subprocess.check_output(command, timeout=300)) - began


def report_restart(work, counts, target, place, *options):
    """The first start names the place, and the next ones take up its workspace, as a user's would."""
    first = until_usable(counts, place, *options)
    again = np.median([until_usable(counts, *options) for _ in range(5)])
    beside = f"the first start, which parses all: {time_text(first)}"
    report(f"window usable again, {work}", time_text(again), beside, first / again, f"≤ {target} s", again <= target)


def write_sweep(folder, count):
    """Write a sweep of tables and event files, each run with its parameters and 1,000 points."""
    table = f"step,{','.join(METRICS)}\n" + "".join(f"{s},{1 / (s + 1)},{s / 250},0.1,{s % 7}\n" for s in range(250))
    events = b"".join(scalar_record(tag, s, 1 / (s + 1), BEGAN + s) for s in range(250) for tag in METRICS)
    for index in range(count):
        (run := folder / f"sweep/run{index}").mkdir(parents=True)
        (run / "hparams.yaml").write_text(f"seed: {index % 10}\nlr: {(1 + index // 10) / 1e4}\nmodel: resnet\n")
        name, data = ("metrics.csv", table.encode()) if index % 2 else ("events.out.tfevents.1.host", events)
        (run / name).write_bytes(data)
    age(folder, 86400)


def unchanged_runs(folder):
    """The whole of each command, for 5,000 runs on this disk."""
    write_sweep(folder, 5000)
    first = cost(LIST, folder / "sweep", repeats=1)
    for command in ("list", "compare"):
        cpu, megabytes = cost(LIST.replace('"list"', f'"{command}"'), folder / "sweep")
        ours, beside = f"{time_text(cpu)} of CPU, {megabytes:.0f} MB", f"the first `list`: {time_text(first.cpu)}"
        report(f"`{command}` of 5,000 unchanged runs", ours, beside, first.cpu / cpu, "≤ 3 s", cpu <= 3)


def restart_many(folder):
    """24 of the runs are ticked."""
    write_sweep(folder, 2000)
    place, server = f"cluster:{folder}/sweep", Sshd(folder / "sshd")
    try:
        sync = [sys.executable, "-m", "expmonitor", "sync", place, "--ssh-config", server.config]
        subprocess.run(sync, stdout=subprocess.DEVNULL, check=True)
    finally:
        server.stop()
    report_restart("2,000 cached runs, offline", (2000, 2 * 10**6, 24), 1.5, place, "--offline")
    report_summary()


def report_summary():
    """Report the time from the last of the 2,000 cached runs being listed to their ranking being painted."""
    delays = []
    for _ in range(3):
        saved = (Cache().root / "workspace.json").read_bytes()
        with window(offline=True) as shown:
            listed = []

            def note_when_listed(shown=shown, listed=listed):
                if sum(bool(each.run.step) for each in shown.model.runs) == 2000:
                    listed.append(time.perf_counter())

            shown.model.changed.connect(note_when_listed)
            wait(lambda shown=shown, at=listed: at and shown.tabs.panel.summary.counts.startswith("2,000 runs"))
            shown.repaint()
            delays.append(time.perf_counter() - listed[0])
            assert shown.tabs.panel.summary.leaders
        (Cache().root / "workspace.json").write_bytes(saved)
    delay = np.median(delays)
    report("the summary of 2,000 cached runs, after they are listed", time_text(delay), target="≤ 1 s", met=delay <= 1)


def restart_long(folder):
    """20 tables on this disk, all ticked."""
    random, steps = np.random.default_rng(0), np.arange(10**8 // 20 // len(METRICS))
    for index in range(20):
        (run := folder / f"runs/run{index}").mkdir(parents=True)
        curves = {name: (np.exp(-steps / len(steps)) + random.normal(0, 0.03, len(steps))).round(5) for name in METRICS}
        pyarrow.csv.write_csv(pyarrow.table({"step": steps} | curves), run / "metrics.csv")
    age(folder, 86400)
    report_restart("100M points", (20, 10**8, 20), 2, str(folder / "runs"))


# Memory that the others free would hide growth in the first.
CASES = (updates, stalls, many_tags, appends, unchanged_runs, restart_many, restart_long)
