"""Saves a selection of classes or clusters, or their particles, to a local file."""

import pickle
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from expmonitor.export.files import save_bytes, save_text, saving
from expmonitor.model.cryoem import Latent, ParticleFile
from expmonitor.model.errors import MonitorError, as_file_error
from expmonitor.model.run import Run
from expmonitor.readers.decoders.values.pickles import load_pickle


def check_outside(path: Path, runs: Iterable[Run]) -> None:
    """Refuse a path in a job's folder, where it could replace the job's file or be deleted with the job."""
    target = path.parent.resolve()
    for run in runs:
        folder = Path(str(run.id.place))
        if (run.classifications or run.latents or run.project) and folder.is_absolute():
            folder = folder.parent if folder.is_file() else folder
            if target.is_relative_to(folder.resolve()):
                raise MonitorError(f"{path}: that is in the folder of {run.name}. Choose a place outside the job.")


def save_numbers(numbers: Collection[int], path: Path) -> None:
    """Write the class numbers in order, one on each line."""
    save_text(path, "".join(f"{number}\n" for number in sorted(numbers)))


def save_particles(particles: ParticleFile, numbers: Collection[int], path: Path) -> int:
    """Write the particles of these classes, and return their count."""
    with saving(path) as part:
        if not (count := particles.write_subset(numbers, part)):
            raise MonitorError(f"{particles.file} has no particle in the selected classes. Select others.")
    return count


def save_indices(latent: Latent, clusters: Collection[int], subset: Path | None, path: Path) -> int:
    """Write the indices of these clusters' particles as a pickled array, and return their count.

    `subset` is a local copy of `latent.subset`, through which the rows are traced back to the original stack.
    """
    assert latent.labels and (subset or not latent.subset)
    labels = latent.labels.load()
    indices = np.arange(len(labels))
    if subset:
        if subset.resolve() == path.resolve():
            raise MonitorError(f"{path}: the run was trained with this file. Choose another name.")
        with as_file_error(str(subset)):
            indices = np.asarray(load_pickle(subset))
        indices = np.flatnonzero(indices) if indices.dtype == bool else indices
        if indices.dtype.kind not in "iu" or indices.shape != labels.shape:
            raise MonitorError(
                f"{subset} does not hold the indices of this run's {len(labels):,} particles, so nothing was saved. "
                f"Use {latent.subset} as it was when the run was trained."
            )
    chosen = np.sort(indices[np.isin(labels, list(clusters))]).astype(np.int64)
    if not len(chosen):
        raise MonitorError("The selected clusters have no particles. Select others.")
    # NumPy 1 knows only the module's old name, which NumPy 2 also reads. Protocol 3 stores the name as a line.
    save_bytes(path, pickle.dumps(chosen, 3).replace(b"cnumpy._core.", b"cnumpy.core.", 1))
    return len(chosen)
