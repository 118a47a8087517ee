"""The maps, particle tables and classes in a job's folder. They are found by name, since job.json can lag behind."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.cryoem import Classification, ParticleFile
from expmonitor.model.data import OtherHalf, Table, Volume, VolumeRole
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority
from expmonitor.model.location import RunId
from expmonitor.model.profile import PoseFile
from expmonitor.readers.base import Reading
from expmonitor.readers.cryosparc import tables
from expmonitor.readers.cryosparc.document import JobFile, Output
from expmonitor.readers.decoders.mrc import map_policy, maps_to_poll
from expmonitor.readers.decoders.values.plain import number
from expmonitor.readers.relion.particles import SMALL

OUTPUT_FILE = re.compile(
    r"(?:cryosparc_P\d+_)?J\d+_(?:class_(?P<group>\d{1,3})_)?(?:(?P<step>\d{3,9}|final)_)?"
    r"(?:(?:volume_)?(?P<map>volume|sharp|map\w*|mask\w*|class_averages|templates\w*)\.mrc"
    r"|(?P<table>particles|class_averages)(?:_all_classes)?\.cs)"
)
_ROLES = {"mask": VolumeRole.MASK, "map_locres": VolumeRole.LOCAL_RESOLUTION}
_ROLES |= {"class_averages": VolumeRole.STACK, "templates": VolumeRole.STACK}


class OutputFile(NamedTuple):
    """A map or table, as its file name describes it."""

    file: str
    kind: str  # such as "map_half_A" or "particles.cs"
    group: int | None  # its class, counted from 0
    step: float  # infinite for a final or unnumbered file

    @property
    def name(self) -> str:
        """The name that the map keeps through all iterations."""
        return self.kind if self.group is None else f"class_{self.group:02}_{self.kind}".replace("_map", "")

    @property
    def role(self) -> VolumeRole:
        plain = VolumeRole.CLASS if self.group is not None and self.kind == "map" else VolumeRole.MAP
        return next((role for start, role in _ROLES.items() if self.kind.startswith(start)), plain)

    def own(self, shares: tuple[float, ...]) -> tuple[float, ...]:
        """Return the shares of those classes that the file shows."""
        if self.role == VolumeRole.CLASS:
            return shares[self.group :][:1]
        return shares if self.kind == "class_averages" else ()


def output_files(entries: Mapping[str, Entry]) -> list[OutputFile]:
    """Return the job's maps and tables in order of iteration."""
    found = []
    for match in filter(None, map(OUTPUT_FILE.fullmatch, entries)):
        kind = {"volume": "map", "sharp": "map_sharp"}.get(match["map"], match["map"]) or f"{match['table']}.cs"
        step = math.inf if match["step"] in (None, "final") else float(match["step"])
        found.append(OutputFile(match[0], kind, int(match["group"]) if match["group"] else None, step))
    return sorted(found, key=lambda each: (each.step, "half" in each.kind, each.name))


def _newest_table(files: list[OutputFile], kind: str) -> str:
    return next((each.file for each in reversed(files) if each.kind == kind and each.group is None), "")


def output_policies(entries: Mapping[str, Entry], polls: bool = True) -> dict[str, FetchPolicy]:
    """Return the fetch policies. With `polls`, the newest main maps and small tables are fetched unasked."""
    files = output_files(entries)
    maps = [each for each in files if each.file.endswith(".mrc")]
    main = [each for each in maps if each.kind in ("map", "class_averages")] or maps[:1]
    current = maps_to_poll([each.file for each in main if each.step == main[-1].step], entries)
    policies = {each.file: map_policy(polls and each.file in current, once=True) for each in maps}
    for file in filter(None, (_newest_table(files, kind) for kind in ("particles.cs", "class_averages.cs"))):
        is_small = entries[file].size <= SMALL
        policies[file] = FetchPolicy(
            FetchPriority.MAP if polls and is_small else FetchPriority.ON_DEMAND,
            once=True,
            goes_with_maps=is_small,
            check=tables.read_header,
            layout=tables.sample_layout,
            layout_bytes=tables.HEADER_BYTES,
            limit=1 << 40,
        )
    return policies


def class_outputs(job: JobFile, prefix: str = "volume") -> dict[int, Output]:
    """Return the job's volume or particle outputs by class, counted from 0."""
    matches = (re.fullmatch(prefix + r"_class_(\d{1,3})", name) for name in job.outputs)
    return {int(match[1]): job.outputs[match[0]] for match in matches if match}


def output_fields(
    reading: Reading, run: RunId, job: JobFile, step: float | None, summary: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the fields of the `Run` that hold its maps, poses and classes. `step` is the job's last iteration."""
    files, volumes = output_files(reading.entries), dict[tuple[str, float | None], Volume]()
    classes = _classes(reading, files, job, step or 0)
    shares = tuple(classes.shares.tolist()) if classes and np.isfinite(classes.shares).all() else ()
    for each in (each for each in files if each.file.endswith(".mrc")):
        at = each.step if math.isfinite(each.step) else step
        half = re.fullmatch(r"(.*half_)([AB])", each.name)
        other = OtherHalf(run, half[1] + "AB".replace(half[2], "")) if half else None
        more = {"role": each.role, "other_half": other, "shares": each.own(shares) if at == step else ()}
        volumes[each.name, at] = reading.volume(each.file, each.name, at, summary.get("pixel_size"), **more)
    order = {name: at for at, name in enumerate(dict.fromkeys(name for name, _ in volumes))}
    fields: dict[str, Any] = {"volumes": tuple(sorted(volumes.values(), key=lambda each: order[each.name]))}
    if (file := _newest_table(files, "particles.cs")) and any(not each.stack for each in volumes.values()):
        fields["poses"] = _pose_file(reading, file, summary.get("symmetry", ""))
    if classes:
        newest = {name: volume for (name, _), volume in volumes.items()}
        maps = tuple(newest.get("class_averages" if classes.is_2d else f"class_{k - 1:02}") for k in classes.numbers)
        fields["classifications"] = (replace(classes, volumes=maps),)
        fields["tables"] = {"classes": _table(classes, class_outputs(job))}
    return fields


def _pose_file(reading: Reading, file: str, symmetry: str) -> PoseFile:
    size, sampled = reading.entries[file].size, partial(tables.sampled_poses, symmetry)
    load = partial(tables.read_poses, reading.files.path(file), symmetry)
    statistics = partial(tables.read_statistics, reading.files.path(file))
    return PoseFile(
        "poses", file, reading.version(file), load, size, size > SMALL, symmetry, statistics, from_preview=sampled
    )


def _particle_file(reading: Reading, file: str, classes: int) -> ParticleFile | None:
    if not file:
        return None
    path, sampled = reading.files.path(file), partial(tables.sampled_shares, classes)
    return ParticleFile(file, path if reading.version(file) else None, partial(tables.write_subset, path), sampled)


def _counts(reading: Reading, job: JobFile, file: str) -> Mapping[int, float]:
    """Return the number of particles in each class, from job.json or else from the particle table."""
    stated = {k: each.num_items for k, each in class_outputs(job, "particles").items() if each.num_items}
    return stated or reading.parsed(file, tables.count_classes) or {}


def _classes(reading: Reading, files: list[OutputFile], job: JobFile, step: float) -> Classification | None:
    """Return the newest classes without their maps, or None if the job has none."""
    maps = class_outputs(job)
    is_2d = any(each.kind.startswith("class_averages") for each in files)
    groups = [*maps, *(each.group for each in files if each.group is not None)]
    if not (is_2d or groups):
        return None
    sizes = {k: size for k, each in maps.items() if (size := number(each.stats.get("effective_class_size")))}
    averages = reading.parsed(_newest_table(files, "class_averages.cs"), tables.class_resolutions)
    resolution = averages or {k: each.resolution() for k, each in maps.items()}
    file = _newest_table(files, "particles.cs")
    counts = _counts(reading, job, file)
    is_counted = bool(counts)
    last = max([*groups, *resolution, *counts, (number(job.params.get("class2D_K")) or 0) - 1])
    if not 0 <= last <= 10_000:
        return None
    indices = range(int(last) + 1)
    particles = np.array([counts.get(k, 0) if is_counted else sizes.get(k) for k in indices], float)
    unknown = np.full(len(indices), np.nan)
    table = _particle_file(reading, file, len(indices))
    shares = particles / (np.nansum(particles) or np.nan)
    lengths = np.array([resolution.get(k) for k in indices], float)
    return Classification(step, is_2d, shares, particles, is_counted, lengths, unknown, unknown, unknown, (), table)


def _table(classes: Classification, maps: Mapping[int, Output]) -> Table:
    columns: dict[str, Any] = {
        "class": list(classes.numbers),
        "cryosparc_class": [k - 1 for k in classes.numbers],
        "particles": [round(each) if math.isfinite(each) else None for each in classes.particles.tolist()],
        "particles_are_estimates": [not classes.is_counted] * len(classes.numbers),
        "resolution": classes.resolution.tolist(),
        "resolution_is_at_limit": [k - 1 in maps and maps[k - 1].is_at_limit for k in classes.numbers],
    }
    return Table(columns, f"The classes of iteration {classes.step:g}.")
