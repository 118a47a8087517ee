"""The latent spaces and maps among a run's files, each under the epoch that the log gives it."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from expmonitor.plugin import Files, Latent, Map

VECTORS = re.compile(r"z(?:\.(\d{1,9}))?\.pkl")
_RECONSTRUCTION = re.compile(r"reconstruct(?:\.(\d{1,9}))?\.mrc")
_ANALYSIS = re.compile(r"analyze(?:\.(\d{1,9}))?/.+")
_LABELS = re.compile(r"[^/]+/kmeans(\d{1,4})/labels\.pkl")
_VOLUME = re.compile(r".+/vol_(\d{1,9})\.mrc")
_COPY_SECONDS = 60  # copying a run can reorder its files' times by this much
_CLOCK_SECONDS = 2  # the resolution of the coarsest file systems' times


class Numbering(NamedTuple):
    """How the numbers in file names correspond to the log's epochs."""

    from_zero: bool  # as up to version 3.4
    reached: float  # files of later epochs are left over from an earlier start
    final: int | None  # the epoch of the files that have no number, once the run has finished

    def by_epoch(self, pattern: re.Pattern[str], names: Collection[str]) -> dict[int, list[str]]:
        """Return the matching files by epoch. Files without a number count only if the last epoch has none."""
        numbered, plain = defaultdict(list), []
        for match in filter(None, map(pattern.fullmatch, sorted(names))):
            if match[1] is None:
                plain.append(match[0])
            elif (epoch := int(match[1]) + self.from_zero) <= self.reached:
                numbered[epoch].append(match[0])
        if plain and self.final is not None:
            numbered.setdefault(self.final, plain)
        return dict(sorted(numbered.items()))


def without_stale_files(
    run_files: Files, numbering: Numbering, trainings: Mapping[int, int], started: float | None
) -> set[str]:
    """Return the names of the run's files, without the outputs of an earlier training.

    Those are outputs written before the time `started`, and analyses older than their epoch's latent vectors. Unless
    the log shows that the epoch was repeated, a small difference in time is put down to copying.
    """
    current, modified = set(run_files.names), run_files.modified
    if started is not None:
        by_epoch = (numbering.by_epoch(pattern, current) for pattern in (VECTORS, _RECONSTRUCTION, _ANALYSIS))
        outputs = (file for epochs in by_epoch for files in epochs.values() for file in files)
        current -= {file for file in outputs if started - modified(file) > _COPY_SECONDS}
    vectors = numbering.by_epoch(VECTORS, current)
    # Each round can uncover the folder without a number, which a stale numbered one was hiding.
    while stale := {
        file
        for epoch, files in numbering.by_epoch(_ANALYSIS, current).items()
        if epoch in vectors
        for file in files
        if modified(vectors[epoch][0]) - modified(file) > (_CLOCK_SECONDS if trainings[epoch] > 1 else _COPY_SECONDS)
    }:
        current -= stale
    return current


def _analysed_map(file: str, epoch: int) -> Map:
    """Return a map named by its whole path, since clusters are not matched between epochs."""
    return Map(file.removesuffix(".mrc"), epoch, file)


def maps_in(names: Collection[str], numbering: Numbering) -> list[Map]:
    """Return the reconstructions and the analyses' maps among the file names."""
    trained = numbering.by_epoch(_RECONSTRUCTION, names).items()
    maps = [Map("reconstruct", epoch, files[0]) for epoch, files in trained]
    for epoch, files in reversed(numbering.by_epoch(_ANALYSIS, names).items()):
        maps += [_analysed_map(file, epoch) for file in files if _VOLUME.fullmatch(file)]
    return maps


def _cluster_files(labels: str, count: int, files: list[str], from_zero: bool) -> list[str | None]:
    """Return the map file of each cluster, or None where it has not been written."""
    folder = labels.removesuffix("labels.pkl")
    found = {
        int(match[1]): match[0] for match in map(_VOLUME.fullmatch, files) if match and match[0].startswith(folder)
    }
    # A flag, or an analysis by another version, moves the first number. Only a whole set, or a 0, shows it.
    first = min(found) if found and (len(found) == count or 0 in found) else int(not from_zero)
    return [found.get(first + label) for label in range(count)]


def latents_in(names: Collection[str], numbering: Numbering, subset: str) -> list[Latent]:
    """Return the latent space of each epoch that has vectors or an analysis."""
    vectors, analyses = numbering.by_epoch(VECTORS, names), numbering.by_epoch(_ANALYSIS, names)
    latents = []
    for epoch in sorted(vectors.keys() | analyses.keys()):
        files = analyses.get(epoch, [])
        umap = next((file for file in files if file.partition("/")[2] == "umap.pkl"), None)
        clusterings = [(int(match[1]), match[0]) for match in map(_LABELS.fullmatch, files) if match]
        count, labels = max(clusterings) if clusterings else (0, None)
        clusters = _cluster_files(labels, count, files, numbering.from_zero) if labels else []
        if epoch in vectors or umap or labels:
            maps = [_analysed_map(file, epoch) if file else None for file in clusters]
            own = vectors[epoch][0] if epoch in vectors else None
            latents.append(Latent(step=epoch, vectors=own, umap=umap, labels=labels, maps=maps, subset=subset))
    return latents
