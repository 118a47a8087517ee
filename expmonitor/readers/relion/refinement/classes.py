"""The classes of a RELION classification, with their particle counts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.cryoem import Classification, ParticleFile
from expmonitor.model.data import Array, Table, Volume
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.values.plain import number
from expmonitor.readers.relion import particles, star
from expmonitor.readers.relion.job import JobData
from expmonitor.readers.relion.refinement.iterations import Iteration, ModelFile, ParsedIteration

_NOT_ESTIMATED = 999


def _read_references(path: Path) -> list[str]:
    """Return the name of each class's reference image."""
    return [row.get("rlnReferenceImage", "") for row in star.read_star(path).records("model_classes")]


def add_classes(reading: Reading, job: JobData, saved: Sequence[ParsedIteration]) -> None:
    """Add each iteration's classes to the job, and a table of the newest iteration's."""
    models = [
        (each.step, each.names, each.model) for each in saved if each.model and _has_classes(each.model, job.kind)
    ]
    if not models:
        return
    _, newest, model = models[-1]
    references = reading.parsed(newest.model or "", _read_references, quiet=True) or []
    total = None if "half1_model.star" in newest.files else model.particles  # a half's model counts only its own
    volumes = {volume.file: volume for volume in job.volumes}
    found = [_classification(reading, *each, volumes, total) for each in models]
    found[-1] = _counted(reading, found[-1], total, job.has_ended)
    job.fields["classifications"] = tuple(found)
    job.tables["classes"] = _table(found[-1], model, references)


def _has_classes(model: ModelFile, kind: str) -> bool:
    """Return whether the model is a classification's. A refinement's one class and bodies do not count."""
    if (number(model.general.get("rlnNrBodies")) or 1) > 1:
        return False
    count = len(model.classes.get("rlnClassDistribution", ()))
    return count > 1 or (count == 1 and kind in ("Class2D", "Class3D"))


def _classification(
    reading: Reading, step: int, names: Iteration, model: ModelFile, volumes: Mapping[str, Volume], total: float | None
) -> Classification:
    shares = model.classes["rlnClassDistribution"]

    def known(column: str) -> Array:
        """Return a column with NaN for the 0, 999 or inf that RELION writes for what it has not estimated."""
        values = model.classes.get(column, np.zeros(len(shares)))
        return np.where((values > 0) & (values < _NOT_ESTIMATED), values, np.nan)

    shifts = known("rlnAccuracyTranslationsAngst")
    if "rlnAccuracyTranslations" in model.classes:  # 3.0 gives pixels
        shifts = known("rlnAccuracyTranslations") * (number(model.general.get("rlnPixelSize")) or np.nan)
    maps, particle_file = names.maps, None
    files = (
        maps.get("classes") or maps.get(f"class{index:03}") or maps.get(f"half1_class{index:03}", "")
        for index in range(1, len(shares) + 1)
    )
    if file := names.files.get("data.star"):
        path = reading.files.path(file)
        subset = partial(particles.write_subset, path, total)
        particle_file = ParticleFile(file, path if reading.version(file) else None, subset)
    return Classification(
        step=step,
        is_2d="classes" in maps or model.general.get("rlnReferenceDimensionality") == 2,
        shares=shares,
        particles=np.rint(shares * (total or np.nan)),
        is_counted=False,
        resolution=known("rlnEstimatedResolution"),
        rotation_accuracy=known("rlnAccuracyRotations"),
        shift_accuracy=shifts,
        completeness=known("rlnOverallFourierCompleteness"),
        volumes=tuple(map(volumes.get, files)),
        particle_file=particle_file,
    )


def _counted(reading: Reading, classes: Classification, total: float | None, has_ended: bool) -> Classification:
    """Return the classes with exact counts, if the particle file is cached and complete."""
    if not (classes.particle_file and classes.step):  # iteration 0 lists an earlier job's classes
        return replace(classes, particle_file=None)
    found = reading.parsed(classes.particle_file.file, particles.count_classes, quiet=not has_ended)
    if not (found and found.counts and found.is_whole(total)):
        return classes
    return replace(
        classes, particles=np.array([found.counts[each] for each in classes.numbers], float), is_counted=True
    )


def _table(classes: Classification, model: ModelFile, references: list[str]) -> Table:
    count = len(classes.numbers)
    columns: dict[str, Sequence[Any]] = {"rlnClassNumber": list(classes.numbers)}
    if len(references) == count and any(references):
        columns["rlnReferenceImage"] = references
    columns |= {name: values.tolist() for name, values in model.classes.items() if len(values) == count}
    columns["particles"] = [int(each) if np.isfinite(each) else None for each in classes.particles]
    columns["particles_are_estimates"] = [not classes.is_counted] * count
    how = "counted" if classes.is_counted else "estimated from the shares"
    return Table(columns, f"The classes of iteration {classes.step:g}. Particles are {how}.")
