"""The tilt series and tomograms of RELION 5's tomography jobs."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.cryoem import Measure
from expmonitor.model.data import Table
from expmonitor.model.errors import Damaged, IncompleteFile, Problem, ProblemKind
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority, Folder, Rewriting, counted
from expmonitor.model.tomography import TiltSeries, Tomogram, Tomography
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.mrc import load_volume, read_plane, tomogram_layout
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, log_end, number
from expmonitor.readers.relion.job import FileGroup, JobData
from expmonitor.readers.relion.micrographs.files import block_rows, column, in_angstroms, measures
from expmonitor.readers.relion.star import read_star

SUBFOLDERS = ("tilt_series", "tomograms")
_ALIGNED = "aligned_tilt_series.star"
# By the file that lists a job's series: the measures of that job's default figure.
_LISTS = {
    "tomograms.star": ("defocus", "ctf_scale"),
    _ALIGNED: ("shift", "tilt_axis"),
    "selected_tilt_series.star": ("fit_resolution", "motion"),
    "tilt_series_ctf.star": ("defocus", "fit_resolution"),
    "corrected_tilt_series.star": ("motion",),
    "tilt_series.star": ("dose",),
}
_SERIES_FILE = re.compile(r"tilt_series/([^/]+)\.star")
_TOMOGRAM_FILE = re.compile(r"tomograms/(?:rec_)?([^/]+?)(?:_half([12]))?\.mrc")
_TABLE_POLICY = FetchPolicy(rewriting=Rewriting.ROUTINE, limit=MAX_DOCUMENT)
_TOMOGRAM_POLICY = FetchPolicy(FetchPriority.ON_DEMAND, once=True, layout=tomogram_layout, limit=1 << 40)


class _Tilts(NamedTuple):
    """The rows of one series' own table, and the measures that they give."""

    rows: list[dict[str, Any]]
    measures: dict[str, Measure]


class TiltSeriesFiles(FileGroup):
    """Reads a job's list of tilt series and each series' own table. Until the list is written, the tables give it."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        below = (
            f"{name}/{file}" for name in SUBFOLDERS if name in folder.folders for file in folder.folders[name].files
        )
        return [name for name in (*folder.files, *below) if _policy(name)]

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        return {name: policy for name in entries if (policy := _policy(name))}

    def read(self, reading: Reading, job: JobData) -> None:
        list_file = next((name for name in _LISTS if name in reading.entries), "")
        listed = reading.parsed(list_file, _read_list, quiet=not job.has_ended) if list_file else None
        tomograms = tuple(_tomograms(reading))
        entries = _unlisted(reading, tomograms) if listed is None else listed
        if listed == {}:
            job.missing_output = f"{list_file} lists no tilt series. See run.err."
        if not entries:
            return
        series, rows, tilts = [], [], []
        for name, entry in entries.items():
            own, problem = _own_table(reading, entry, job.has_ended)
            size = column([entry], "rlnMicrographOriginalPixelSize")
            measured = {key: in_angstroms(each, size) for key, each in own.measures.items()} if own else {}
            series.append(TiltSeries(name, measured, problem))
            rows.append({"name": name, "tilts": own and len(own.rows)} | _overview(series[-1], entry))
            tilts += [{"rlnTomoName": name} | row for row in (own.rows if own else ())]
        is_alignment = list_file == _ALIGNED
        failed = reading.parsed("run.out", _failed_series) if is_alignment else None
        completed = reading.entries[list_file].mtime if listed else None
        main = _LISTS.get(list_file, ())
        job.fields["tomography"] = Tomography(tuple(series), tomograms, main, completed, is_alignment, failed or ())
        job.tables["tilt_series"] = Table.from_records(rows, f"{len(rows):,} tilt series")
        job.summary["tilt_series"] = len(rows)
        if tilts:
            job.tables["micrographs"] = Table.from_records(tilts, counted(len(tilts), "tilt"))
            job.summary["micrographs"] = len(tilts)
        job.add_optics(column(entries.values(), "rlnTomoTiltSeriesPixelSize"), column(entries.values(), "rlnVoltage"))


def _policy(name: str) -> FetchPolicy | None:
    if name in _LISTS or _SERIES_FILE.fullmatch(name):
        return _TABLE_POLICY
    return _TOMOGRAM_POLICY if _TOMOGRAM_FILE.fullmatch(name) else None


def _read_list(path: Path) -> dict[str, dict[str, Any]]:
    """Return the row of each series in a job's list, by name."""
    block = read_star(path).block("global")
    if "rlnTomoName" not in (*block.labels, *block.pairs):
        raise Damaged("it has no column rlnTomoName. Check or restore the file")
    return {row["rlnTomoName"]: row for row in block_rows(block)}


def _unlisted(reading: Reading, tomograms: tuple[Tomogram, ...]) -> dict[str, dict[str, Any]]:
    """Return the series of which a job has written a table or a tomogram, as its list would give them."""
    tables = filter(None, map(_SERIES_FILE.fullmatch, sorted(reading.entries)))
    return {each.name: {} for each in tomograms} | {each[1]: {"rlnTomoTiltSeriesStarFile": each[0]} for each in tables}


def _own_table(reading: Reading, entry: Mapping[str, Any], has_ended: bool) -> tuple[_Tilts | None, str]:
    """Return the table that a series' entry names by its path in the project, and any problem with it."""
    if not (path := str(entry.get("rlnTomoTiltSeriesStarFile") or "")):
        return None, ""
    file = "/".join(posixpath.normpath(path).split("/")[-2:])
    if file not in reading.entries or not _SERIES_FILE.fullmatch(file):
        message = f"it is listed as {path}, but is not in this job's folder. Restore it, or run the job again."
        reading.report(Problem(file, ProblemKind.DAMAGED, message))
        return None, "Its table is missing."
    tilts = reading.parsed(file, _read_tilts, quiet=not has_ended)
    return tilts, "" if tilts else next((str(each) for each in reading.problems if each.file == file), "")


def _read_tilts(path: Path) -> _Tilts:
    block = next((each for each in read_star(path).blocks.values() if each.labels or each.pairs), None)
    if not (rows := block_rows(block)):
        raise IncompleteFile("it lists no tilts")
    return _Tilts(rows, {each.name: each for each in _measures(rows) if np.isfinite(each.values).any()})


def _measures(rows: list[dict[str, Any]]) -> Iterator[Measure]:
    """Yield the measures of a series' tilts. Those of its geometry are NaN where the table lacks their columns."""
    angle = "rlnTomoNominalStageTiltAngle" if "rlnTomoNominalStageTiltAngle" in rows[0] else "rlnTomoYTilt"
    yield Measure("angle", "Tilt angle", "°", column(rows, angle))
    for each in measures(rows):
        yield each._replace(unit="µm", values=each.values / 1e4) if each.name == "defocus" else each
    shifts = np.array([column(rows, "rlnTomoXShiftAngst"), column(rows, "rlnTomoYShiftAngst")])
    yield Measure("shift", "Shift", "Å", np.sqrt(np.einsum("ij,ij->j", shifts, shifts)))  # hypot differs by system
    yield Measure("tilt_axis", "Tilt axis", "°", column(rows, "rlnTomoZRot"))
    yield Measure("refined_angle", "Refined tilt angle", "°", column(rows, "rlnTomoYTilt"))
    yield Measure("ctf_scale", "CTF scale factor", "", column(rows, "rlnCtfScalefactor"))
    yield Measure("dose", "Dose before the tilt", "e/Å²", column(rows, "rlnMicrographPreExposure"))


def _overview(series: TiltSeries, entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cells that sum up a series in its row."""
    values = {name: each.values for name, each in series.measures.items()}

    def nearest_zero_tilt(own: Any) -> Any:
        distance = np.nan_to_num(np.abs(values.get("angle", own * 0)), nan=360)
        return own[np.argmin(np.where(np.isfinite(own), distance, np.inf))]

    summaries: tuple[tuple[str, str, Any], ...] = (
        ("min tilt", "angle", np.nanmin),
        ("max tilt", "angle", np.nanmax),
        ("defocus at 0°", "defocus", nearest_zero_tilt),
        ("CTF fit at 0°", "fit_resolution", nearest_zero_tilt),
        ("max motion", "motion", np.nanmax),
        ("tilt axis", "tilt_axis", np.nanmedian),
        ("max shift", "shift", np.nanmax),
    )
    cells = {
        f"{heading} ({series.measures[name].unit})": float(reduce(values[name]))
        for heading, name, reduce in summaries
        if name in values
    }
    depth = (number(entry.get("rlnTomoSizeZ")) or 0) * (number(entry.get("rlnTomoTiltSeriesPixelSize")) or 0)
    others = {
        "alignment error (nm)": entry.get("rlnIMODResidualErrorMean"),
        "tilt axis score": entry.get("rlnAreTomoTiltAxisScore"),
        "tomogram depth (nm)": depth / 10 if depth > 0 else None,
        "problem": series.problem or None,
    }
    return cells | {heading: cell for heading, cell in others.items() if cell is not None}


def _tomograms(reading: Reading) -> Iterator[Tomogram]:
    for found in filter(None, map(_TOMOGRAM_FILE.fullmatch, sorted(reading.entries))):
        file, name, half = found[0], found[1], found[2]
        path, title = reading.files.path(file), f"half {half}" if half else ""
        load, plane = partial(load_volume, path, None), partial(read_plane, path)
        yield Tomogram(name, file, reading.version(file), load, title=title, read_plane=plane)


def _failed_series(path: Path) -> tuple[str, ...]:
    """Return the names that run.out lists under its last warning of failed alignments."""
    _, found, names = log_end(path).rpartition("the failed tomograms are:")
    return tuple(re.findall(r"(?m)^ *!!! WARNING: +- (\S+)", names)) if found else ()
