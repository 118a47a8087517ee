"""Live filtering in the real window, from moving a control until the three new slices are drawn."""

import re
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from support.writers import blobs, write_map

from benchmarks.drawing import wait, window
from benchmarks.measuring import race, report, seconds, time_text
from expmonitor.analysis.maps.filtering import Filter
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.model.data import Density

SETTINGS = Filter(6, -80), Filter(0, -60), Filter(8, -120), Filter(5, -40), Filter(12, 0)


def with_expmonitor(loaded, chosen):
    return [loaded.filtered(chosen).section(axis, 0.5) for axis in range(3)]


def with_numpy(half, squares, chosen):
    """Filter with plain numpy. It too keeps the map's transform, and also the squared frequencies."""
    gain = np.exp(-chosen.b_factor / 4 * squares)
    if chosen.low_pass:
        gain *= 0.5 - 0.5 * np.sin(((np.sqrt(squares) - 1 / chosen.low_pass) * len(half)).clip(-1, 1) * np.pi / 2)
    data = np.fft.irfftn(half * gain)
    return [data.take(len(data) // 2, axis) for axis in range(3)]


def measure(folder, edge):
    data = np.kron(blobs(64, count=30), np.ones((edge // 64,) * 3, np.float32))
    data += np.random.default_rng(0).standard_normal(data.shape, np.float32) / 10
    write_map(folder / "map.mrc", data)
    with window(folder / "map.mrc") as shown:
        wait(lambda: shown.tabs.panel.title == "Density" and shown.tabs.panel.view.surface.canvas.image)
        view, times = shown.tabs.panel.view, []

        def move(chosen):
            shown.map_view.set_filter(chosen)
            wait(lambda: all(card.caveats.text() == f"Filtered: {chosen.text()}" for card in view.orthogonal.slices))

        for chosen in (Filter(7, -50), *SETTINGS):
            wait(lambda: shown.idle and view.surface.is_refined)
            times.append(seconds(lambda chosen=chosen: move(chosen)))
        wait(lambda: shown.idle and view.surface.is_refined)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    half, frequency = np.fft.rfftn(data), np.fft.fftfreq(edge, 2.0)
    squares = frequency[:, None, None] ** 2 + frequency[:, None] ** 2 + np.fft.rfftfreq(edge, 2.0) ** 2
    loaded = Map(Density(data.T, (2.0,) * 3))
    loaded.filtered(Filter(7, -50))
    works = partial(with_expmonitor, loaded), partial(with_numpy, half, squares)
    pairs = [[seconds(partial(work, chosen)) for work in works] for chosen in SETTINGS]
    ours, theirs = np.median(pairs, axis=0)
    race(f"filtering a {edge}³ map and cutting three slices", ours, "numpy", theirs, 2)
    for work, text, target, met in (
        ("in the window, until they are drawn", time_text(median(times[1:])), "≤ 0.5 s", median(times[1:]) <= 0.5),
        ("the slowest setting", time_text(max(times[1:])), "≤ 0.5 s", max(times[1:]) <= 0.5),
        ("the first setting, with the forward FFT", time_text(times[0]), "≤ 0.5 s", times[0] <= 0.5),
        ("the window's peak memory", f"{peak:.2f} GB", "< 2 GB", peak < 2),
    ):
        report(work, text, **({"target": target, "met": met} if edge == 256 else {}))


def medium(folder):
    measure(folder, 256)


def large(folder):
    measure(folder, 512)


CASES = medium, large
