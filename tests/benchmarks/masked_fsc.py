"""The corrected FSC of two half maps, beside the same steps in plain numpy."""

import os
import re
from pathlib import Path

import numpy as np
from support.postprocessing import sphere

from benchmarks.measuring import race, report, seconds, time_text
from expmonitor.analysis.maps import masking

VOXEL = (1.0, 1.0, 1.0)


def with_numpy(first, second, mask):
    edge, random = len(first), np.random.default_rng(0)
    full, half = (each(edge, 1 / edge).astype(np.float32) for each in (np.fft.fftfreq, np.fft.rfftfreq))
    shells = np.rint(np.sqrt(full[:, None, None] ** 2 + full[:, None] ** 2 + half**2)).astype(int)

    def fsc(a, b):
        cross, one, two = (
            np.bincount(shells.ravel(), (p * q.conj()).real.ravel()) for p, q in ((a, b), (a, a), (b, b))
        )
        return (cross / np.sqrt(one * two))[: edge // 2 + 1]

    def randomised(each):
        each[beyond] *= np.exp(2j * np.pi * random.random(beyond.sum(), np.float32))
        return np.fft.rfftn(np.fft.irfftn(each) * mask)

    masked = fsc(np.fft.rfftn(first * mask), np.fft.rfftn(second * mask))
    halves = [np.fft.rfftn(first), np.fft.rfftn(second)]
    beyond = shells >= 1 + np.argmax(fsc(*halves)[1:] < 0.8)
    noise = fsc(randomised(halves.pop()), randomised(halves.pop()))
    with np.errstate(invalid="ignore", divide="ignore"):
        return (masked - noise) / (1 - noise)


def measure(edge):
    mask, random = sphere(edge, edge / 4, 10), np.random.default_rng(0)
    first, second = (random.standard_normal(mask.shape, np.float32) + mask for _ in range(2))
    masking.masked_fsc(*[mask[:8, :8, :8] + 1] * 3, VOXEL)  # for the imports
    Path("/proc/self/clear_refs").write_text("5")  # Reset the peak memory.
    ours = seconds(lambda: masking.masked_fsc(first.T, second.T, mask.T, VOXEL))  # laid out as in a file
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    work = f"corrected FSC of {edge}³ at a load of {os.getloadavg()[0]:.1f}"
    goal = {"target": "≤ 3 s, < 2 GB", "met": ours <= 3 and peak < 2} if edge == 256 else {}
    report(work, f"{time_text(ours)}, {peak:.2f} GB", **goal)
    report(f"automatic mask of {edge}³", time_text(seconds(lambda: masking.soft_mask(first.T, second.T, VOXEL))))
    race(work, ours, "plain numpy", seconds(lambda: with_numpy(first, second, mask)), 2)


def usual(folder):
    measure(256)


def large(folder):
    measure(512)


CASES = (usual, large)
