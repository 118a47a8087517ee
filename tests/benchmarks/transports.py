"""paramiko beside OpenSSH, over a link with a 50 ms round trip."""

import itertools
import os
import shutil
import sys
from contextlib import ExitStack
from functools import partial

import numpy as np
from support import age
from support.writers import write_map

from benchmarks.link import cluster, many_runs, run
from benchmarks.measuring import medians, race
from benchmarks.polling import idle
from benchmarks.previews import RATE, open_window, write_maps

TRANSPORTS = ("paramiko", "openssh")


def beside_openssh(work, times):
    race(f"paramiko: {work}", times[0], "OpenSSH", times[1], 0.8)


def idle_poll(folder):
    runs, polls = many_runs(folder / "runs", 200), []
    with cluster(folder) as (config, _), ExitStack() as monitors:
        for transport in TRANSPORTS:
            os.environ["EXPMONITOR_TRANSPORT"] = transport
            polls.append(monitors.enter_context(idle(runs, 200, config)))
        beside_openssh("idle poll, 200 runs", medians(*polls, repeats=21))


def large_map(folder):
    """Whole commands, from nothing: Python's start, the imports and the login count."""
    (place := folder / "map").mkdir()
    write_map(place / "model.mrc", np.random.default_rng(0).random((400,) * 3, np.float32))
    age(place, 60)
    with cluster(folder) as (config, _):

        def sync(transport):
            options = "--ssh-config", config, "--cache-dir", folder / "copy", "--transport", transport
            run(sys.executable, "-m", "expmonitor", "sync", f"cluster:{place}", *options)
            shutil.rmtree(folder / "copy")

        beside_openssh("first sync, a 256 MB map", medians(*(partial(sync, each) for each in TRANSPORTS)))


def first_slices(folder):
    maps, times = write_maps(folder), {transport: [] for transport in TRANSPORTS}
    with cluster(folder) as (config, proxy):
        proxy.rate = RATE
        for index, transport in itertools.product(range(3), TRANSPORTS):
            os.environ.update(EXPMONITOR_TRANSPORT=transport, EXPMONITOR_CACHE_DIR=f"{folder}/{transport}{index}")
            with open_window(maps, config) as (click, _):
                times[transport] += medians(click, repeats=1)
    beside_openssh("512³ map, click to three slices", [np.median(each) for each in times.values()])


CASES = (idle_poll, large_map, first_slices)
