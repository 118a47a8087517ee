"""The results of imports, extractions, selections, masks, reconstructions and local resolution."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from expmonitor.model.data import Array, Density, OtherHalf, Table, Volume, VolumeRole
from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.mrc import map_policy
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, log_end, number
from expmonitor.readers.relion.job import TYPES, FileGroup, JobData, kind_by_path
from expmonitor.readers.relion.star import read_star

_RESMAP = "half1_resmap.mrc"
_OUTSIDE_MASK = 100  # what ResMap writes where it computed nothing
# By file: the map's name, its role and its title.
_MAPS = {
    "relion_locres_filtered.mrc": ("filtered", VolumeRole.MAP, "Locally filtered map"),
    "relion_locres.mrc": ("local_resolution", VolumeRole.LOCAL_RESOLUTION, "Local resolution (Å)"),
    _RESMAP: ("local_resolution", VolumeRole.LOCAL_RESOLUTION, "Local resolution (Å)"),
    "merged.mrc": ("merged", VolumeRole.MAP, ""),
    "mask.mrc": ("mask", VolumeRole.MASK, ""),
}
_HALVES = {"half1": "half2", "half2": "half1"}  # of a reconstruction; in a ResMap job, these are links to its inputs
_IMPORTED = ("movies.star", "micrographs.star")
_NUMBER = r"(\d+(?:\.\d+)?)"


class OtherJobs(FileGroup):
    """Reads maps and small tables. Counts come from run.out, since a particle table can be gigabytes."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        kind = kind_by_path(folder.path)
        tables = _IMPORTED if kind == "Import" or not TYPES.fullmatch(kind) else ()
        halves = (f"{half}.mrc" for half in _HALVES if "merged.mrc" in folder.files)
        return [name for name in (*_MAPS, *halves, *tables) if name in folder.files]

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        tables = entries.keys() & _IMPORTED
        maps = {name: map_policy(current=True) for name in _MAPS if name in entries}
        maps |= {f"{half}.mrc": map_policy(current=False) for half in _HALVES if f"{half}.mrc" in entries}
        return maps | dict.fromkeys(tables, FetchPolicy(limit=MAX_DOCUMENT))

    def read(self, reading: Reading, job: JobData) -> None:
        for file, (name, role, title) in _MAPS.items():
            if file in reading.entries:
                volume = reading.volume(file, name, None, role=role, title=title)
                job.volumes.append(_without_outside(volume) if file == _RESMAP else volume)
        for half, other in _HALVES.items():
            if f"{half}.mrc" in reading.entries:
                job.volumes.append(reading.volume(f"{half}.mrc", half, None, other_half=OtherHalf(job.id, other)))
        if job.kind == "MaskCreate" and "mask.mrc" not in reading.entries:
            job.missing_output = "It wrote no mask.mrc."
        if job.kind == "Import":
            _add_import(reading, job)
        elif job.kind in ("Extract", "Select", "LocalRes"):
            _add_log(reading.parsed("run.out", log_end) or "", job)


def _without_outside(volume: Volume) -> Volume:
    """Return ResMap's map with 0 outside the mask, as other maps of local resolution have."""

    def cleared(values: Array) -> Array:
        return values * (values != _OUTSIDE_MASK)

    def load() -> Density:
        density = volume.load()
        return replace(density, data=cleared(density.data))

    section = volume.section
    return replace(volume, load=load, section=section and (lambda position: cleared(section(position))))


def _add_import(reading: Reading, job: JobData) -> None:
    for name in _IMPORTED:
        if found := reading.parsed(name, _imported, quiet=not job.has_ended):
            job.summary["micrographs"], optics = found
            size = optics.get("rlnMicrographPixelSize", optics.get("rlnMicrographOriginalPixelSize", np.zeros(0)))
            job.add_optics(size, optics.get("rlnVoltage", np.zeros(0)))
            if not found[0]:
                job.missing_output = "It imported no files."


def _imported(path: Path) -> tuple[int, dict[str, Array]]:
    """Return the number of imported files, and the numeric columns of the optics groups."""
    star = read_star(path)
    count = sum(len(star.records(block)) for block in star.blocks if block != "optics")
    return count, star.columns("optics") if "optics" in star.blocks else {}


def _add_log(text: str, job: JobData) -> None:
    counts: dict[str, int] = {}  # a continued job appends to its log, so the last of each counts
    for found in re.finditer(
        r"Written out STAR file with (\d{1,12}) particles|Written: (.+) with (\d{1,12}) item", text
    ):
        name = posixpath.basename(found[2] or "particles.star").removesuffix(".star")
        if name in ("particles", "micrographs", "movies"):
            counts[name.replace("movies", "micrographs")] = int(found[1] or found[3])
    for count in re.findall(r"Saved \S*particles\.star with (\d{1,12}) selected particles", text):
        counts["particles"] = int(count)
    job.summary |= counts
    if counts and not any(counts.values()):
        job.missing_output = f"It wrote no {next(iter(counts))}."
    sizes = dict(re.findall(rf"extracted particles in optics group (\d+) is {_NUMBER} Angstrom", text))
    if len(set(sizes.values())) == 1:
        job.summary["pixel_size"] = float(sizes.popitem()[1])
    if job.kind == "Extract":
        box = number(job.params.get("rescale" if job.params.get("do_rescale") in ("Yes", True) else "extract_size"))
        if box and box.is_integer():
            job.summary["box"] = int(box)
    words = ("Min", "Q1", "Median", "Q3", "Max")
    if spread := re.findall(r"\s+".join(rf"{word}: *{_NUMBER}" for word in words), text):
        row = dict(zip(words, map(float, spread[-1]), strict=True))
        job.tables["Local resolution"] = Table.from_records([row], "In Å, within the mask")
