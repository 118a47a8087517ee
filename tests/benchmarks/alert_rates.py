"""Counts false alarms and detections on real runs: `python -m benchmarks.alert_rates FOLDER...`, from tests/."""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np

import expmonitor
from expmonitor.analysis.curves.divergence import divergence
from expmonitor.model.meaning import SeriesRole, is_held_out
from expmonitor.model.states import Job, Phase
from expmonitor.runs.stalls import rhythm_after

MOMENTS = 200


def beginning(series, count):
    return replace(series.take(slice(count)), restarts=tuple(at for at in series.restarts if at < count))


def diverges_on_the_way(run, losses):
    moments = min(MOMENTS, max(map(len, losses)))
    for share in np.arange(1, moments + 1) / moments:
        cut = {each.name: beginning(each, round(len(each) * share)) for each in losses}
        if divergence(replace(run, series={**run.series, **cut})):
            return True
    return False


def injected(run, loss):
    """Yield the run with each kind of trouble in the last 30% of a loss."""
    at = int(0.7 * len(loss))
    usual, count = abs(np.median(loss.values[at - 10 : at])) or 1, len(loss) - at
    noise, start = np.random.default_rng(0).lognormal(0, 0.1, count), np.median(loss.values[:3])
    tails = {"jump × 5,000": 5000 * usual, "climb × 5,000": usual * np.geomspace(1, 5000, count)}
    tails |= {"jump × 100": 100 * usual, "infinite": np.inf}
    if start > 3 * usual and count >= 10:
        tails["back to its start"] = start
    for kind, tail in tails.items():
        values = np.append(loss.values[:at], tail * noise)
        yield kind, replace(run, series={**run.series, loss.name: replace(loss, values=values)})


def stalls_on_the_way(run):
    """Return whether any long wait of the run, outside its restarts, would have been a stall in a running job."""
    clock = run.clock
    gaps = np.nan_to_num(np.diff(clock.time))
    for at in (at for at in np.flatnonzero(gaps > 100)[:MOMENTS] if at + 1 not in clock.restarts):
        last, now = clock.time[at : at + 2]
        job = Job("1", phase=Phase.RUNNING, started=clock.time[0], time_used=now - clock.time[0], as_of=now)
        so_far = replace(run, series={clock.name: beginning(clock, at + 1)}, job=job, logs=())
        if rhythm_after(None, so_far, last, now).is_overdue(gaps[at]):
            print(
                f"stalled: {run.location}: {gaps[at]:.0f} s after point {at}, before {gaps[:at].max(initial=0):.0f} s"
            )
            return True
    return False


def main(folders):
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as cache, expmonitor.open(*folders, cache_dir=cache) as monitors:
        runs = [monitor.run for monitor in monitors]
    for run in runs:
        if run.clock is not None and len(run.clock) >= 5:
            found["stalled at some moment"].append(stalls_on_the_way(run))
        curves = (each for each in run.series.values() if each.values.ndim == 1 and len(each) >= 5)
        if not (losses := [each for each in curves if run.meaning(each.name).role == SeriesRole.LOSS]):
            continue
        found["diverged as a whole"].append(bool(divergence(run)))
        found["diverged at some moment"].append(diverges_on_the_way(run, losses))
        loss = min(losses, key=lambda each: (is_held_out(each.name), run.meaning(each.name).rank))
        if len(loss) >= 20 and np.isfinite(loss.values).all():
            for kind, changed in injected(run, loss):
                found[f"injected: {kind}"].append(bool(divergence(changed)))
    for what, results in found.items():
        print(f"{what}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main(sys.argv[1:])
