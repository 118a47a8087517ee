"""Runs small real reconstructions, by gradient descent on noisy projections of a phantom.

Each image's pose is known, which keeps them fast. They are written in the cryo-EM format.
"""

import pickle
import time
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Array

EDGE, VOXEL = 40, 4.0
IMAGES, TEST_IMAGES, BATCH = 600, 8, 8
ITERATIONS = 400
RATES = (2.0, 0.5, 0.12)
NOISE = 1.2
SECONDS_PER_ITERATION = 0.25


class Camera:
    """Projects the voxels inside a sphere onto an image, and back-projects an image into them."""

    def __init__(self) -> None:
        grid = np.indices((EDGE,) * 3).reshape(3, -1).T - (EDGE - 1) / 2
        self.inside = np.linalg.norm(grid, axis=1) < EDGE / 2 - 2
        self.points = grid[self.inside].astype(np.float32)
        self._coordinates = self.points.T.copy()
        self.footprint = lru_cache(BATCH + TEST_IMAGES)(self._footprint)  # The runs take the same batches.

    def _footprint(self, image: int) -> tuple[Array, Array]:
        """Return the four pixels that each voxel falls on, with their weights."""
        axes = np.linalg.qr(np.random.default_rng([1, image]).normal(size=(3, 2)))[0].astype(np.float32)
        # einsum avoids BLAS, whose threads would cost more than these small products.
        (across, up), (u, v) = np.modf(np.einsum("ia,in->an", axes, self._coordinates) + (EDGE - 1) / 2)
        first = (u * EDGE + v).astype(np.intp)
        weights = [(1 - across) * (1 - up), (1 - across) * up, across * (1 - up), across * up]
        return first + np.array([[0], [1], [EDGE], [EDGE + 1]]), np.array(weights)

    @staticmethod
    def project(density: Array, footprint: tuple[Array, Array]) -> Array:
        return np.bincount(footprint[0].ravel(), (footprint[1] * density).ravel(), EDGE * EDGE)

    @staticmethod
    def back_project(image: Array, footprint: tuple[Array, Array]) -> Array:
        return (image[footprint[0]] * footprint[1]).sum(axis=0)


def phantom(points: Array) -> Array:
    """Return the density at the points of a seven-fold ring with a twisted crown and a central stalk."""
    blobs = [(0.0, 0.0, height, 1.7) for height in (-9, -5, -1, 3)]
    for angle in np.arange(7) * 2 * np.pi / 7:
        for radius, twist, height, size in (
            (12, 0, 0, 2.2),
            (9, 0.25, 5, 1.7),
            (6.5, 0.6, 9, 1.4),
            (11, -0.3, -5, 1.5),
        ):
            blobs.append((radius * np.cos(angle + twist), radius * np.sin(angle + twist), height, size))
    return np.sum([np.exp(-((points - centre) ** 2).sum(axis=1) / (2 * size**2)) for *centre, size in blobs], axis=0)


class Reconstruction:
    """Simulates one job, which writes its folder as it runs."""

    def __init__(self, folder: Path, rate: float, camera: Camera, truth: Array) -> None:
        self.folder, self.rate, self._camera, self._truth = folder, rate, camera, truth
        self._random = np.random.default_rng(1)
        self.density = self._random.uniform(0, 0.1, len(truth))
        self._previous = self.density
        self.stat: dict[str, list[Any]] = defaultdict(list)
        self._losses = np.full(IMAGES, np.nan)
        folder.mkdir(parents=True)
        (folder / "stdout").write_text(
            f"expmonitor demo, on synthetic images\nExperiment: Ring, learning rate {rate}\n", encoding="utf-8"
        )

    def _evaluate(self, images: Array, subset: str, counters: dict[str, float]) -> tuple[Array, Array]:
        """Log the statistics of a batch, and return each image's loss and the gradient of their mean."""
        camera, gradient, losses = self._camera, np.zeros(len(self.density)), []
        seconds = np.zeros(3)
        for index in images.tolist():
            stamps = [time.perf_counter()]
            footprint = camera.footprint(index)
            image = camera.project(self._truth, footprint) + np.random.default_rng([2, index]).normal(0, NOISE, EDGE**2)
            stamps.append(time.perf_counter())
            residual = camera.project(self.density, footprint) - image
            stamps.append(time.perf_counter())
            gradient += camera.back_project(residual, footprint) / len(images)
            seconds += np.diff([*stamps, time.perf_counter()])
            losses.append(residual @ residual / (2 * NOISE**2))
        phases = zip(("setup", "slice", "unslice", "total"), (*seconds.tolist(), float(seconds.sum())), strict=True)
        loss = float(np.mean(losses))
        row = counters | {"logp": loss, "like": loss, "sigma": NOISE * (2 * loss) ** 0.5 / EDGE}
        for name, value in (row | {f"like_timing_{phase}": spent for phase, spent in phases}).items():
            self.stat[f"{subset}_{name}"].append(value)
        return np.array(losses), gradient

    def advance(self) -> None:
        iteration = len(self.stat["iteration"]) + 1
        seen = iteration * BATCH
        counters = {"iteration": iteration, "epoch": seen // IMAGES, "cepoch": seen / IMAGES, "time": time.time()}
        counters |= {"num_data": IMAGES, "num_data_evals": seen}
        batch = self._random.choice(IMAGES, BATCH, replace=False)
        self._losses[batch], gradient = self._evaluate(batch, "train", counters)
        for name, losses in (("full", self._losses), ("mini", self._losses[batch])):
            self.stat[f"train_{name}_like_quantiles"].append(np.nanpercentile(losses, range(101)))
        if iteration == 1 or iteration % 10 == 0:
            self._evaluate(IMAGES + np.arange(TEST_IMAGES), "test", counters)
        step = self.rate / EDGE / (1 + iteration / 100) * gradient
        self._previous, self.density = self.density, np.maximum(self.density - step, 0)
        means = {
            name: float(np.mean(self.stat[f"train_{name}"][-IMAGES // BATCH :])) for name in ("logp", "like", "sigma")
        }
        for name, value in (counters | means | {"step_size": float(np.sqrt(np.sum(step**2)))}).items():
            self.stat[name].append(value)
        with (self.folder / "stdout").open("a", encoding="utf-8") as log:
            log.write(f"Iteration {iteration}: objective {self.stat['train_logp'][-1]:.2f}\n")
        if iteration % 2 == 0:
            self._save(iteration)

    def _save(self, iteration: int) -> None:
        """Overwrite the output files in place, as the real program does."""
        import mrcfile

        params = {"name": "Ring", "learning_rate": self.rate, "voxel_size": VOXEL, "minisize": BATCH, "sigma": NOISE}
        diag = {"params": params | {"max_iterations": ITERATIONS, "iteration": iteration}}
        for name, contents in (("stat", dict(self.stat)), ("diag", diag)):
            (self.folder / name).write_bytes(pickle.dumps(contents, 2))
        maps = {"model.mrc": self.density, "dmodel.mrc": self._previous - self.density}
        for name, values in (
            maps | ({f"model-{iteration:06}.mrc": self.density} if iteration % 50 == 0 else {})
        ).items():
            box = np.zeros(EDGE**3, np.float32)
            box[self._camera.inside] = values
            mrcfile.write(self.folder / name, box.reshape((EDGE,) * 3).T.copy(), overwrite=True, voxel_size=VOXEL)


def reconstructions(folder: Path) -> list[Reconstruction]:
    """Return one reconstruction for each learning rate."""
    camera = Camera()
    truth = phantom(camera.points)
    return [Reconstruction(folder / f"ring_lr{rate:g}", rate, camera, truth) for rate in RATES]
