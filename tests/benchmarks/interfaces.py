"""The main features on one sweep at two sizes, through the commands, Python and the window. All times are CPU time."""

import io
import json
import shlex
import time
from contextlib import chdir

import numpy as np
import pyarrow.csv
from support import age

import expmonitor
from benchmarks.drawing import wait, window
from benchmarks.measuring import cost, report, time_text
from expmonitor.gui.shell.tabs import PANELS

SMALL, LARGE = 100, 1000
METRICS = ("train/loss", "val/loss", *(f"layer{index // 4}/stat{index % 4}" for index in range(48)))
STALL = "window: the longest stall in these"
MAIN = "import sys\nfrom expmonitor.cli import main\nassert main() == 0\n"
COMMANDS = (
    "list",  # The first command parses every file.
    "list --where lr<0.01",
    "compare --group-by auto",
    "compare --expr gap=val/loss-train/loss --metric gap",
    "export --metric *loss --smooth 20 -o out.csv",
    "export --metric val/loss --group-by auto -o out.pdf",
    "export -o out.html",
)


def write_sweep(folder, count):
    """Write runs of 30 parameters and 50 metrics, with five seeds for each setting. Every seventh run was resumed."""
    random = np.random.default_rng(0)
    for index in range(count):
        (run := folder / f"trial{index}").mkdir(parents=True)
        varied = {"seed": index % 5, "lr": 0.1 ** (1 + index // 5 % 4), "width": 16 * (1 + index // 20)}
        (run / "config.json").write_text(json.dumps(varied | {f"option{at}": at for at in range(27)}))
        steps = np.arange(100) if index % 7 else np.r_[:60, 50:100]
        curves = {name: (np.exp(-steps / 40) + random.uniform(0.1, 0.2, len(steps))).round(5) for name in METRICS}
        pyarrow.csv.write_csv(pyarrow.table({"step": steps} | curves), run / "metrics.csv")
    age(folder, 86400)
    return folder


def cpu(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def through_commands(sweep):
    """Yield the time of each whole process, with its start and imports."""
    for command in COMMANDS:
        name, *options = shlex.split(command)
        yield f"`{command}`", cost(MAIN, name, sweep, *options, repeats=1).cpu


def through_python(sweep):
    opened = []
    yield "`open`", cpu(lambda: opened.append(expmonitor.open(sweep)))
    with opened[0] as runs:
        works = {
            "`table()`": runs.table,
            "`table(group_by)`": lambda: runs.table(group_by="auto"),
            "`curves` of two metrics": lambda: runs.curves("*loss", smooth=20),
            "`figure`, saved": lambda: runs.figure("val/loss", group_by="auto").savefig(io.BytesIO()),
            "every run by name": lambda: [runs[f"trial{index}"].run.step for index in range(len(runs))],
        }
        yield from ((name, cpu(work)) for name, work in works.items())


def through_window(sweep):
    """Yield the time of all threads until each action has been drawn, and then the GUI thread's longest stall."""
    count, ticks = len(list(sweep.iterdir())), [time.thread_time()]
    with window(sweep) as shown:
        model, tabs = shown.model, {kind.title: kind for kind in PANELS}

        def is_done():
            ticks.append(time.thread_time())
            return len(model.runs) == count and shown.idle

        def open_tab(title):
            return lambda: shown.tabs.show_panel(tabs[title])

        actions = {
            "opening": lambda: None,
            "selecting a run": lambda: model.select(model.runs[0].run.location),
            "ticking all": shown.menus.actions["all"].trigger,
            **{f"the {title} tab": open_tab(title) for title in ("Metrics", "Compare", "Parameters", "Overview")},
            "smoothing": lambda: model.set_options(span=20.0),
            "grouping": lambda: model.set_options(group_by=("auto",)),
            "a derived metric": lambda: model.set_expressions({"gap": "val/loss - train/loss"}),
            "filtering": lambda: model.set_filter("seed<3"),
            "the dark theme": shown.menus.actions["dark"].trigger,
            "saving a workspace": lambda: shown.save_workspace(sweep.with_suffix(".json")),
        }
        ticks.clear()
        for name, action in actions.items():
            yield f"window: {name}", cpu(lambda action=action: (action(), wait(is_done, every=10)))
    yield STALL, np.diff(ticks).max()


def sweep_features(folder):
    sweeps = [write_sweep(folder / f"sweep{count}", count) for count in (10, SMALL, LARGE)]
    with chdir(folder):
        for interface in (through_commands, through_python, through_window):
            if interface is not through_commands:
                list(interface(sweeps[0]))  # so that no time below includes imports
            small, large = (dict(interface(sweep)) for sweep in sweeps[1:])
            for name, ours in large.items():
                linear = "linear growth", max(0.1, 1.3 * small[name] * LARGE / SMALL)
                target, limit = ("< 100 ms", 0.1) if name == STALL else linear
                beside = f"{SMALL} runs: {time_text(small[name])}"
                report(f"{name}, {LARGE:,} runs", time_text(ours), beside, target=target, met=ours < limit)


CASES = (sweep_features,)
