"""The directional FSC of two half maps, beside plain numpy, which selects each cone's voxels in turn."""

import time

import numpy as np

from benchmarks.measuring import report, seconds, time_text
from expmonitor.analysis.maps.directional import directional_fsc
from expmonitor.analysis.particles.directions import CELLS

TIMED_CONES = 3


def plain_seconds(first, second):
    """Return the time for all cones, scaled from a few. A cone and its opposite count as one."""
    began, box = time.perf_counter(), len(first)
    a, b = np.fft.rfftn(first), np.fft.rfftn(second)
    whole = np.fft.fftfreq(box, 1 / box).astype(np.float32)
    z, y, x = np.meshgrid(whole, whole, np.abs(whole[: box // 2 + 1]), indexing="ij", sparse=True)
    radius = np.sqrt(x * x + y * y + z * z)
    shell, rim = np.rint(radius).astype(np.int16), radius * np.float32(np.cos(np.radians(20)))
    products = [(p * q.conj()).real.copy() for p, q in ((a, b), (a, a), (b, b))]
    prepared = time.perf_counter()
    for u, v, w in CELLS.centres[:: CELLS.count // TIMED_CONES][:TIMED_CONES].tolist():
        inside = np.abs(x * u + y * v + z * w) >= rim
        shells = shell[inside]
        for each in products:
            np.bincount(shells, each[inside])
    return prepared - began + (time.perf_counter() - prepared) / TIMED_CONES * CELLS.count / 2


def measure(box):
    first, second = np.random.default_rng(0).standard_normal((2, box, box, box), np.float32)
    second += first
    ours = seconds(lambda: directional_fsc(first.T, second.T, (1, 1, 1), 0.143))
    with open("/proc/self/status") as status:
        gigabytes = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e9
    plain = plain_seconds(first, second)
    is_met = plain >= 2 * ours and (box > 256 or (ours <= 5 and gigabytes < 2))
    beside = f"numpy, scaled from {TIMED_CONES} cones: {time_text(plain)}"
    target = "≥ 2×" if box > 256 else "≤ 5 s, < 2 GB, ≥ 2×"
    report(f"directional FSC, {box}³", f"{time_text(ours)}, {gigabytes:.2f} GB", beside, plain / ours, target, is_met)


def box_256(folder):
    measure(256)


def box_512(folder):
    measure(512)


CASES = (box_256, box_512)
