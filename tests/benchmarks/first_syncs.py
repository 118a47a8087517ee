"""First syncs at a lab's scale, over the link of link.py. Each figure is a single run."""

from support import age
from support.preprocessing import MotionCorr
from support.specimens import lay_down, table
from support.writers import BEGAN, scalar_record

from benchmarks.drawing import tensorboard_serves
from benchmarks.link import cluster, run
from benchmarks.living import until_usable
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


def first_open(folder, count=5000, points=250):
    """The time until the window lists every run, has the points of 24, and has drawn the charts in view."""
    events = b"".join(scalar_record("train/loss_0", step, 1 / (step + 1), BEGAN + step) for step in range(points))
    for number in range(count):
        files = {"hparams.yaml": b"seed: %d\n" % number, "events.out.tfevents.1.host": events}
        age(lay_down(folder / f"runs/run{number}", files), 86_400 + number)
    with cluster(folder) as (config, _):
        place = f"cluster:{folder}/runs"
        ours = until_usable((count, 24 * points, 1), place, "--ssh-config", config)
        theirs = seconds(lambda: run("rsync", "-az", "-e", f"ssh -F {config}", f"{place}/", folder / "copy"))
    theirs += tensorboard_serves(folder / "copy")
    race(f"first open of {count:,} remote runs", ours, "`rsync -az`, then TensorBoard", theirs, 3)


CASES = (micrographs, renamed_sweep, first_open)
