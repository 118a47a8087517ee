"""First syncs at a lab's scale, over the link of link.py. Each figure is a single run."""

from statistics import median

from support import age
from support.preprocessing import MotionCorr
from support.specimens import lay_down, table

from benchmarks.drawing import tensorboard_serves
from benchmarks.link import cluster, run
from benchmarks.living import METRICS, until_usable, write_sweep
from benchmarks.measuring import cost, race, report, seconds, time_text

SYNC = """
import sys
from expmonitor.cli import main
sys.argv.insert(1, "sync")
assert main() == 0
"""


def sync_cost(place, config):
    return cost(SYNC, f"cluster:{place}", "--ssh-config", config, repeats=1)


def cost_text(each):
    return f"{time_text(each.cpu)} of CPU, {each.megabytes:.0f} MB"


def micrographs(folder):
    """A running MotionCorr job, which has a file for each micrograph and no joined table yet."""
    costs = []
    with cluster(folder) as (config, _):
        for count in (2000, 20_000):
            names = [f"Movies/FoilHole_{number:08}_Data_fractions" for number in range(count)]
            job = MotionCorr(folder / str(count), names)
            for name in names:
                job.do(name)
            age(job.folder, 60)
            costs.append(sync_cost(job.folder, config))
    small, large = costs
    ratio, beside = large.cpu / small.cpu, f"2,000: {cost_text(small)}"
    is_met = large.cpu <= 10 and ratio <= 10
    report("first sync, 20,000 micrographs", cost_text(large), beside, ratio, "≤ 10 s, ≤ 10×", is_met)


def renamed_sweep(folder):
    """The runs have only an appended file, so that sizes and times cannot tell them apart."""
    for number in range(1000):
        lay_down(folder / f"runs/old/run{number}", {"metrics.csv": table(250, number)["metrics.csv"]})
    age(folder / "runs", 1000)
    with cluster(folder) as (config, _):
        first = sync_cost(folder / "runs", config)
        (folder / "runs/old").rename(folder / "runs/new")
        again = sync_cost(folder / "runs", config)
    assert len(list(folder.glob("cache/v1/*/*/manifest.json"))) == 1000
    beside, ratio = f"its first sync: {cost_text(first)}", first.cpu / again.cpu
    report("a renamed sweep of 1,000 runs", cost_text(again), beside, ratio, "≥ 1×", ratio >= 1)


def first_open(folder, count=5000):
    """The time until the window lists the newest 24 runs and has drawn their curves, and until it lists them all."""
    write_sweep(folder, count)
    for number in range(count):
        age(folder / f"sweep/run{number}", 86_400 + number)
    with cluster(folder) as (config, _):
        place = f"cluster:{folder}/sweep"

        def until(runs, cache):
            options = "--ssh-config", config, "--cache-dir", folder / cache
            return until_usable((runs, 24 * 1000, 24), place, *options)

        newest, listed = median(until(24, f"newest{turn}") for turn in range(3)), until(count, "all")
        theirs = seconds(lambda: run("rsync", "-az", "-e", f"ssh -F {config}", f"{place}/", folder / "copy"))
    theirs += tensorboard_serves(folder / "copy", METRICS[0])
    work = f"first open of {count:,} remote runs, until the newest are listed and drawn"
    report(work, time_text(newest), target="≤ 3 s", met=newest <= 3)
    race("the same", newest, "`rsync -az`, then TensorBoard", theirs, 3)
    report("the same, until all are listed", time_text(listed), target="≤ 3 s", met=listed <= 3)


CASES = (micrographs, renamed_sweep, first_open)
