"""A 512³ map and 4096² micrographs behind a link of 100 Mbit/s with a round trip of 50 ms."""

import sys
import time
from contextlib import contextmanager

import numpy as np
from PyQt5 import sip
from support import age
from support.preprocessing import AutoPick, CtfFind, MotionCorr
from support.remote_maps import noise, write_laid_out
from support.writers import write_map

from benchmarks.drawing import APP, wait
from benchmarks.link import cluster, run
from benchmarks.measuring import medians, race, report, seconds, time_text
from expmonitor.gui.cryoem.micrographs_tab import MicrographsPanel
from expmonitor.gui.maps.density_tab import DensityPanel
from expmonitor.gui.shell.window import Window
from expmonitor.gui.start import StartOptions
from expmonitor.model.location import parse_location
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.host import Settings

RATE = 100e6 / 8  # bytes a second
PATIENCE = 120  # seconds


def write_maps(folder):
    """A small map to have selected at first, and the large one."""
    (maps := folder / "maps").mkdir()
    for name, side in (("a_small", 16), ("large", 512)):
        write_map(maps / f"{name}.mrc", np.random.default_rng(0).random((side,) * 3, np.float32), 1.0)
    age(maps, 60)
    return maps


def until(condition):
    end = time.monotonic() + PATIENCE
    wait(lambda: condition() or time.monotonic() > end)
    assert time.monotonic() <= end
    APP.processEvents()  # which paints it


@contextmanager
def open_window(maps, config):
    """Gives two actions, which wait for their slices: a click on the large map, and a move to another slice."""
    places = (parse_location(f"cluster:{maps}"),)
    window = Window(StartOptions(Settings(Cache(), str(config)), places, notices=False))
    window.resize(1600, 900)
    window.show()
    until(lambda: len(window.model.runs) == 2 and window.tabs.offers(DensityPanel))
    window.model.select(f"cluster:{maps}/a_small.mrc")
    panel = window.tabs.show_panel(DensityPanel)
    until(lambda: len(panel.charts()) == 4 and window.idle)

    def slices():
        return [chart.title for chart in panel.charts() if chart.picture.values.shape == (512, 512)]

    def click():
        window.model.select(f"cluster:{maps}/large.mrc")
        until(lambda: len(slices()) == 3)

    def move(index):
        panel.view.orthogonal.slices[0].slider.setValue(index)
        until(lambda: f"XY slice, z = {index} Å (preview)" in slices())

    yield click, move
    window.close()
    sip.delete(window)


def in_the_window(folder):
    maps = write_maps(folder)
    with cluster(folder) as (config, proxy), open_window(maps, config) as (click, move):
        proxy.rate, proxy.bytes = RATE, 0
        first, megabytes = seconds(click), proxy.bytes / 1e6
        report("512³ map: click to three slices", time_text(first), target="≤ 1.5 s", met=first <= 1.5)
        report("512³ map: bytes until then", f"{megabytes:.2g} MB", "the file: 537 MB", None, "< 5 MB", megabytes < 5)
        indices = iter(range(101, 512, 2))  # none is in a coarse copy
        (another,) = medians(lambda: move(next(indices)), repeats=5)
        report("512³ map: another XY slice", time_text(another), target="≤ 0.3 s", met=another <= 0.3)


def command(folder):
    """From nothing: the program's start, the login, the reads and the figure."""
    place = f"cluster:{write_maps(folder)}/large.mrc"
    with cluster(folder) as (config, proxy):
        proxy.rate = RATE
        caches = (folder / f"cache{index}" for index in range(9))

        def ours():
            options = "--ssh-config", config, "--cache-dir", next(caches), "-o", folder / "slices.png"
            run(sys.executable, "-m", "expmonitor", "export", place, "--slices", "--preview", *options)

        copied = seconds(lambda: run("scp", "-q", "-F", config, place, folder / "copy.mrc"))
        race("512³ map: `export --slices --preview`", medians(ours)[0], "`scp`", copied, 10)


def micrographs(folder):
    """Each click but the first comes while the micrograph before it is still being read."""
    names, project = [f"Movies/m{number}" for number in range(5)], folder / "project"
    jobs = motion, ctf, _ = [kind(project, names) for kind in (MotionCorr, CtfFind, AutoPick)]
    for job in jobs:
        for name in names:
            job.do(name)
        job.end()
    for name in names:
        write_laid_out(motion.folder / f"{name}.mrc", np.random.default_rng(0).random((4096, 4096, 1), np.float32))
        write_laid_out(ctf.folder / f"{name}_PS.ctf", noise((512, 512, 1)))
    with cluster(folder) as (config, proxy):
        places = (parse_location(f"cluster:{project}"),)
        window = Window(StartOptions(Settings(Cache(), str(config)), places, notices=False))
        window.show()
        until(lambda: sum(bool(each.run.micrographs) for each in window.model.runs) == 3)
        window.model.select(f"cluster:{ctf.folder}")
        until(lambda: window.tabs.offers(MicrographsPanel))
        panel = window.tabs.show_panel(MicrographsPanel)
        until(lambda: panel.table.model().rowCount() == len(names) and window.idle)
        proxy.rate, card, rows = RATE, panel.pictures.image, iter(range(len(names)))

        def click():
            panel.table.selectRow(row := next(rows))
            until(lambda: card.chart and card.chart.title.endswith(f"m{row}"))

        first = float(np.median([seconds(click) for _ in names]))
        report("4096² micrograph: click to the first picture", time_text(first), target="≤ 1.5 s", met=first <= 1.5)
        rest = seconds(lambda: until(lambda: not card.chart.notes))
        report("4096² micrograph: click to the final picture", time_text(first + rest))
        window.close()
        sip.delete(window)


CASES = (in_the_window, command, micrographs)
