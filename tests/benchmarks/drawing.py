"""The real window at 1600x900, with no GPU."""

import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from statistics import mean, median

import numpy as np
import pyqtgraph
from PyQt5 import sip
from PyQt5.QtCore import QEventLoop, QTimer
from scipy.spatial.transform import Rotation
from support import eventually, free_port
from support.atoms import protein
from support.preprocessing import CtfFind
from support.sshd import Sshd
from support.writers import blobs, write_map

from benchmarks.measuring import race, report, seconds, time_text
from benchmarks.reading import write_events
from expmonitor.charts import catalogue
from expmonitor.gui.app import application
from expmonitor.gui.cryoem.micrographs_tab import MicrographsPanel
from expmonitor.gui.shell.window import Window
from expmonitor.gui.start import StartOptions
from expmonitor.model.location import parse_location
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.host import Settings

APP = application()
UNTIL_FIRST_CURVE = """
import os, sys
from expmonitor.cli import main

class Hook:  # patches the painter when the program itself imports it
    def find_spec(self, name, *rest):
        if (module := sys.modules.get("expmonitor.gui.plot.painting")) and hasattr(module, "ChartPainter"):
            sys.meta_path.remove(self)
            paint = module.ChartPainter.paint
            module.ChartPainter.paint = lambda painter: (paint(painter), os._exit(0))

sys.meta_path.insert(0, Hook())
main(sys.argv[1:])
"""


def wait(condition, every=2):
    """Runs the event loop as the program does."""
    loop, timer = QEventLoop(), QTimer()
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start(every)
    loop.exec()
    timer.stop()


@contextmanager
def window(*places, **options):
    made = Window(
        StartOptions(Settings(Cache()), tuple(parse_location(str(place)) for place in places), notices=False, **options)
    )
    made.resize(1600, 900)
    made.show()
    yield made
    made.close()
    sip.delete(made)
    (Cache().root / "workspace.json").unlink()


def frame(show, moves):
    """The median time from a move to its picture on the screen."""

    def one(move):
        show(move)
        APP.processEvents()

    return median(seconds(lambda move=move: one(move)) for move in moves)


def until_idle(worker):
    while not worker.idle:
        APP.processEvents(QEventLoop.WaitForMoreEvents)


def mean_frame(show, moves):
    """Unlike the median, it counts the few slow frames that renew what the others only move."""
    return mean(frame(show, [move]) for move in moves)


def pyqtgraph_frame(curves, size, spans):
    plot = pyqtgraph.PlotWidget(background="w")
    plot.resize(size)
    plot.show()
    plot.disableAutoRange()
    plot.setYRange(-0.1, 1.1)
    for run, y in enumerate(curves):
        item = plot.plot(np.arange(len(y), dtype=float), y, pen=(run, len(curves)))
        item.setDownsampling(auto=True, method="peak")
        item.setClipToView(True)
    took = mean_frame(lambda span: plot.setXRange(*span, padding=0), spans)
    sip.delete(plot)
    return took


def report_frame(work, took):
    report(work, time_text(took), target="≤ 33 ms", met=took <= 0.033)


def panning(folder):
    random = np.random.default_rng(0)
    for runs, count, factor in ((20, 10**6, 6), (100, 10**4, 3)):
        x = np.arange(count)
        curves = [np.exp(-x / count * (2 + run / runs)) + random.normal(0, 0.03, count) for run in range(runs)]
        for run, y in enumerate(curves):
            (place := folder / f"{runs}/run{run}").mkdir(parents=True)
            (place / "metrics.csv").write_text(
                "step,loss\n" + "".join(map("{},{:.5f}\n".format, x.tolist(), y.tolist()))
            )
        # Zooming in to a half while panning across.
        spans = [(count * at / 4, count * (1 - at / 4) - count * at / 8) for at in np.linspace(0.02, 0.8, 40)]
        drag = [(start, start + count / 2) for start in np.linspace(0, count / 2, 60)]
        notches = [(count * (1 - 0.79**turns) / 2, count * (1 + 0.79**turns) / 2) for turns in np.r_[:10, 10:0:-1]]
        ours = {}
        with window(folder / str(runs)) as shown:
            wait(lambda shown=shown, runs=runs: sum(bool(each.run.step) for each in shown.model.runs) == runs)
            shown.menus.actions["all"].trigger()
            shown.tabs.enlarge(catalogue.metrics("loss"))
            canvas = shown.tabs.panel.card.canvas
            for smoothing in (1, count // 100):
                shown.model.set_options(smoothing=smoothing)
                wait(lambda shown=shown: shown.idle)
                assert len(canvas.chart.lines) == runs
                ours[smoothing > 1] = mean_frame(canvas.moved.emit, spans)
            moving = mean_frame(canvas.moved.emit, drag)
            wait(lambda canvas=canvas: not canvas.is_draft)
            at_rest = frame(canvas.moved.emit, [drag[-1]] * 9)
            wheel, size = frame(canvas.moved.emit, notches), canvas.size()
        theirs = pyqtgraph_frame(curves, size, spans)
        work = f"a frame of pan and zoom, {runs} curves of {count:,}"
        race(work, ours[False], "pyqtgraph's peak downsampling", theirs, factor)
        if runs == 100:
            report_frame("the same, smoothed, with the faint raw data moved along", ours[True])
        else:
            race(
                "the same, smoothed, with the faint raw data moved along",
                ours[True],
                "the same, raw only",
                theirs,
                factor,
            )
        report_frame("a frame of panning alone", moving)
        report("the frame at rest after it, drawn in full", time_text(at_rest))
        report("a notch of the wheel, drawn in full", time_text(wheel))


def write_large_map(path):
    noise = np.random.default_rng(0).standard_normal((512,) * 3, np.float32)
    write_map(path, blobs(128, count=30).repeat(4, 0).repeat(4, 1).repeat(4, 2) + noise / 10)
    return path


def maps(folder):
    with window(write_large_map(folder / "large.mrc")) as shown:
        wait(lambda: shown.tabs.panel.title == "Density" and shown.tabs.panel.view.surface.canvas.image)
        view = shown.tabs.panel.view
        wait(lambda: shown.idle and view.surface.is_refined)

        for cut in view.orthogonal.slices:
            rate = 1 / frame(
                lambda at, cut=cut: (cut.slider.setValue(at), until_idle(shown.workers.slices)), range(100, 400, 5)
            )
            report(
                f"scrubbing a 512³ map along {'xyz'[cut.axis]}", f"{rate:.0f} frames/s", target="≥ 30", met=rate >= 30
            )
        rate = turning(shown)
        report("turning its surface", f"{rate:.0f} frames/s", target="≥ 15", met=rate >= 15)


def turning(shown, **options):
    """Frames a second."""
    turns = map(tuple, Rotation.random(60, random_state=0).as_matrix().reshape(-1, 9).tolist())
    return 1 / frame(
        lambda turn: (shown.map_view.set_surface(rotation=turn, **options), until_idle(shown.workers.surfaces)), turns
    )


def surfaces(folder):
    write_map(folder / "atoms.mrc", protein(320, noise=0.02))
    with window(folder / "atoms.mrc") as shown:
        wait(lambda: shown.tabs.panel.title == "Density")
        began, card = time.perf_counter(), shown.tabs.panel.view.surface
        shown.map_view.enlarge_surface(True)

        def is_sharp():
            return card.canvas.image and card.is_refined and shown.workers.surfaces.idle

        wait(is_sharp)
        took, size = time.perf_counter() - began, f"{card.canvas.width()}×{card.canvas.height()}"
        report(
            f"a 320³ map at 3 Å, until its surface is sharp at {size}",
            time_text(took),
            target="≤ 1.5 s",
            met=took <= 1.5,
        )
        for zoom in (1, 3, 20):
            rate = turning(shown, zoom=zoom)
            report(f"turning it at zoom {zoom}", f"{rate:.0f} frames/s", target="≥ 30", met=rate >= 30)
            took = seconds(lambda: wait(is_sharp))
            report("and sharp again", time_text(took), target="≤ 1.5 s", met=took <= 1.5)


def tensorboard_serves(place, tag="train/loss_0"):
    port = free_port()
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", place, "--host", "127.0.0.1", "--port", str(port)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def serves():
        with suppress(OSError):
            return (
                len(direct.open(f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=run0&tag={tag}").read()) > 99
            )

    began = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        eventually(serves)
        took = time.perf_counter() - began
        server.terminate()
    return took


def starting(folder):
    place, server = write_events(folder / "events", 1, 10, 10**6), Sshd(folder / "sshd")
    subprocess.run(
        [sys.executable, "-m", "expmonitor", "sync", f"cluster:{place}", "--ssh-config", server.config],
        stdout=subprocess.DEVNULL,
        check=True,
    )
    server.stop()
    command = [sys.executable, "-c", UNTIL_FIRST_CURVE, f"cluster:{place}", "--offline"]
    times = [
        (seconds(lambda: subprocess.run(command, check=True, timeout=60)), tensorboard_serves(place)) for _ in range(5)
    ]
    ours, theirs = map(median, zip(*times, strict=True))
    race("start to first curve, 1M points cached", ours, "`tensorboard` until it serves scalars", theirs, 1)


def micrographs(folder):
    names, chance = [f"Movies/grid{number % 4}/m{number:05}" for number in range(20_000)], np.random.default_rng(0)
    job = CtfFind(folder, names)
    for name in names:
        job.do(name, chance.uniform(5000, 30_000), chance.uniform(3, 20), files=False)
    job.end()
    with window(folder) as shown:
        wait(lambda: shown.tabs.offers(MicrographsPanel))
        panel = shown.tabs.show_panel(MicrographsPanel)
        wait(lambda: shown.idle and panel.table.model().rowCount())
        columns = range(1, len(panel.table.model().keys))
        filters = ["grid1", "defocus>20000", "grid2 fit<5", "m1", ""]
        for work, move, moves in (("sorting", panel.sort_by, columns), ("filtering", panel.search.setText, filters)):
            took = frame(move, [*moves] * 3)
            report(f"{work} 20,000 micrographs", f"{took * 1000:.0f} ms", target="< 100 ms", met=took < 0.1)


CASES = (panning, maps, surfaces, micrographs, starting)
