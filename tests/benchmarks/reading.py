"""Loading, each time in a fresh process."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median

import numpy as np
import pandas
import tensorboard_data_server
from support.driving import Driven
from support.writers import BEGAN, cryo_stat, scalar_record, write_cryo, write_map, write_training

from benchmarks.link import many_runs
from benchmarks.measuring import Cost, cost, growth, medians, race, report, seconds, time_text
from expmonitor.model.data import Series
from expmonitor.model.location import Corrections, Location, RunId
from expmonitor.model.run import Run
from expmonitor.runs.assembly import Assembler
from expmonitor.sync.hosts.host import Settings

# No scheduler is asked, so that the figures do not depend on which ones this machine has.
OURS = """
import os, sys
os.environ["PATH"] = ""
os.environ["EXPMONITOR_CACHE_DIR"] += f"/{os.getpid()}"  # so that no saved parse is used
import expmonitor
runs = [each.run for each in expmonitor.open(sys.argv[1]).statuses]
assert not any(run.problems for run in runs)
assert sum(len(series) for run in runs for series in run.series.values()) >= int(sys.argv[2])
maps = [volume.load() for volume in runs[0].volumes]
"""
LIST = """
import sys
from expmonitor.cli import main
sys.argv[1:1] = ["list", "--no-scheduler"]
assert main() == 0
"""
ACCUMULATOR = """
import glob, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
kept = [EventAccumulator(folder, {"scalars": 0}).Reload() for folder in glob.glob(sys.argv[1] + "/*")]
"""


def write_events(folder, runs, tags, total):
    random, steps = np.random.default_rng(0), total // runs // tags
    for run in range(runs):
        (folder / f"run{run}").mkdir(parents=True)
        with (folder / f"run{run}/events.out.tfevents.1.host").open("wb") as file:
            for step, values in enumerate(random.random((steps, tags), np.float32)):
                file.writelines(
                    scalar_record(f"train/loss_{tag}", step, value, BEGAN + step)
                    for tag, value in enumerate(values.tolist())
                )
    return folder


def rust_cpu(folder):
    options = ["--port", "0", "--reload", "once", "--samples-per-plugin", "scalars=all", "--verbose"]
    command = [tensorboard_data_server.server_binary(), "--logdir", folder, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        next(line for line in server.stderr if "Finished load cycle" in line)
        server.kill()
        usage = os.wait4(server.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def beside_rust(place, total, repeats):
    """Return the median cost of a script, and the CPU time of `list` and of the server, with nothing saved earlier."""
    turns = []
    for _ in range(repeats):
        listing = cost(LIST, place, "--cache-dir", tempfile.mkdtemp(dir=place.parent), repeats=1)
        turns.append((*cost(OURS, place, str(total), repeats=1), listing.cpu, rust_cpu(place)))
    cpu, megabytes, listing, rust = map(median, zip(*turns, strict=True))
    return Cost(cpu, megabytes), listing, rust


def events(folder):
    for name, runs, tags, allowed in (("one run", 1, 10, 1), ("100 runs", 100, 10, 1), ("1,000 tags", 1, 1000, 1.5)):
        work, place = f"1M scalars, {name}", write_events(folder / name, runs, tags, 10**6)
        ours, listing, rust = beside_rust(place, 10**6, 5)
        race(f"{work}, CPU", ours.cpu, "EventAccumulator", cost(ACCUMULATOR, place, repeats=1).cpu, 20)
        race(f"{work}, CPU", ours.cpu, "Rust data server", rust, 1 / allowed)
        race(f"{work}, `expmonitor list`, CPU", listing, "Rust data server", rust, 1 / allowed)
        report(f"{work}, peak memory", f"{ours.megabytes:.0f} MB", target="< 150 MB", met=ours.megabytes < 150)
        larger = write_events(folder / f"larger {name}", runs, tags * (10 if tags > 10 else 1), 10**7)
        growth(work, ours, cost(OURS, larger, "10000000", repeats=1))


def ten_million_events(folder):
    for runs in (100, 1000):
        work = f"10M scalars, {runs:,} runs"
        ours, listing, rust = beside_rust(write_events(folder / str(runs), runs, 10, 10**7), 10**7, 3)
        race(f"{work}, CPU, with {ours.megabytes:.0f} MB", ours.cpu, "Rust data server", rust, 2)
        race(f"{work}, `expmonitor list`, CPU", listing, "Rust data server", rust, 2)


def write_table(path, rows):
    random = np.random.default_rng(0)
    columns = {"step": np.arange(rows), "epoch": np.arange(rows) // 1000}
    pandas.DataFrame(columns | {name: random.random(rows) for name in ("loss", "acc", "lr")}).to_csv(path, index=False)
    return path


def load_table(path):
    (opened := Driven.of([path], Settings(scheduler=False))).update()
    assert len(opened.runs()[0].series["loss"]) == 10**6


def table(folder):
    path = write_table(folder / "small.csv", 10**6)

    mine, theirs, exact = medians(
        partial(load_table, path),
        lambda: pandas.read_csv(path),
        lambda: pandas.read_csv(path, float_precision="round_trip"),
        repeats=5,
    )
    race("CSV of 1M rows", mine, "`pandas.read_csv`", theirs, 1)
    report(
        "CSV of 1M rows",
        f"{mine:.3g} s",
        f"the same, reading floats exactly as expmonitor does: {exact:.3g} s",
        exact / mine,
    )
    growth(
        "CSV of 1M rows", cost(OURS, path, "1"), cost(OURS, write_table(folder / "large.csv", 10**7), "1", repeats=1)
    )


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def tables_with_text(folder):
    frame = pandas.read_csv(write_table(folder / "numbers.csv", 10**6))
    frame.to_csv(folder / "commas.csv", index=False, sep=";", decimal=",")
    commas = partial(pandas.read_csv, sep=";", decimal=",")
    ours, theirs = medians(partial(load_table, folder / "commas.csv"), partial(commas, folder / "commas.csv"))
    race("CSV of 1M rows with semicolons and decimal commas", ours, "`pandas.read_csv`", theirs, 1)
    frame["stage"] = np.random.default_rng(0).choice(["warm-up", "main", "cool-down"], len(frame))
    frame.to_csv(folder / "text.csv", index=False)
    frame.to_json(folder / "text.jsonl", orient="records", lines=True, double_precision=15)
    for work, path, peer, read in (
        ("CSV of 1M rows with a text column", folder / "text.csv", "read_csv", pandas.read_csv),
        ("1M JSON lines", folder / "text.jsonl", "read_json", partial(pandas.read_json, lines=True)),
    ):
        turns = [(cpu_seconds(partial(load_table, path)), cpu_seconds(partial(read, path))) for _ in range(3)]
        ours, theirs = map(median, zip(*turns, strict=True))
        race(f"{work}, CPU", ours, f"`pandas.{peer}`", theirs, 1)
        ours, theirs = medians(partial(load_table, path), partial(read, path))
        race(f"{work}, wall time", ours, f"`pandas.{peer}`", theirs, 1)


def printed(folder):
    losses = np.random.default_rng(0).random(200_000).tolist()
    lines = (
        f"{time.strftime('%F %T', time.gmtime(BEGAN + step))} INFO epoch {step // 1000} step {step} "
        f"loss: {loss:.4f} acc: {1 - loss:.4f} lr: {loss / 1000:.2e}\n"
        for step, loss in enumerate(losses)
    )
    (log := folder / "train.log").write_text("".join(lines))
    report("200,000 printed lines, CPU", time_text(cost(OURS, log, "600000").cpu))


def write_stat(folder, megabytes):
    """About 2.7 kB an iteration."""
    (write_cryo(folder) / "stat").write_bytes(pickle.dumps(cryo_stat(megabytes * 366), 2))
    return folder


def reconstructions(folder):
    growth("20 MB `stat`", *(cost(OURS, write_stat(folder / f"stat{size}", size), "1") for size in (20, 200)))
    growth("200 runs", *(cost(OURS, many_runs(folder / f"runs{count}", count), "1") for count in (200, 2000)))
    for edge in (238, 512):
        write_map(folder / f"{edge}.mrc", np.ones((edge,) * 3, np.float32))
    growth("238³ map", *(cost(OURS, folder / f"{edge}.mrc", "0") for edge in (238, 512)))


def assembling(folder):
    """5,000 trainings of 30 parameters. Each tenth has a second logger, and each tenth was resumed."""
    parts, steps = {}, np.arange(200.0)
    for index in range(5000):
        params = {f"option{key}": key for key in range(28)} | {"lr": index // 5, "seed": index % 5}
        losses = np.random.default_rng(index).random((4, 200))
        pieces = {"csv/version_0": slice(100 if index % 10 == 1 else 200)}
        pieces |= {0: {"tb/version_0": slice(200)}, 1: {"csv/version_1": slice(100, 200)}}.get(index % 10, {})
        for name, rows in pieces.items():
            names = "train_loss", "val_loss", "val_acc", "lr"
            series = {key: Series(key, values[rows], steps[rows]) for key, values in zip(names, losses, strict=True)}
            place = RunId(Location(f"/sweep/run{index}/{name}"))
            parts[Run(place, name, name.split("/")[0], series=series, params=params)] = 0.0
    assembler, began = Assembler(), time.process_time()
    assert len(assembler.assemble(parts, Corrections())) == 5000
    first, again = time.process_time() - began, seconds(lambda: assembler.assemble(parts, Corrections()))
    report("assembling 5,000 runs", time_text(first), f"again: {time_text(again)}", target="< 1 s", met=first < 1)


def html_report(folder):
    """200 trainings of 5,000 steps, as 40 settings with five seeds, and 200 reconstructions."""
    for index in range(200):
        write_training(folder / f"sweep/run{index}", 5000, (1 + index // 5) / 1000, index % 5)
    for name, place in (("trainings", folder / "sweep"), ("reconstructions", many_runs(folder / "maps", 200))):
        command = [sys.executable, "-m", "expmonitor", "export", place, "-o", folder / "report.html"]
        took, size = seconds(partial(subprocess.check_call, command)), (folder / "report.html").stat().st_size / 1e6
        ours, is_met = f"{time_text(took)}, {size:.2f} MB", took < 10 and size < 10
        report(f"a report of 200 {name}", ours, target="< 10 s, < 10 MB", met=is_met)


CASES = (html_report, assembling, events, ten_million_events, table, tables_with_text, printed, reconstructions)
