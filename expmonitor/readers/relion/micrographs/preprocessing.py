"""The results of motion correction, CTF estimation and picking for each micrograph."""

import posixpath
import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.cryoem import Detail, Measure, MicrographFiles, Micrographs
from expmonitor.model.data import Array, Artifact, Table
from expmonitor.model.errors import ProblemKind, as_file_error
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority, Folder, Rewriting, RunFiles, counted, version_of
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.tail import LineParser, Tail
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT
from expmonitor.readers.relion.job import FileGroup, JobData, kind_by_listing
from expmonitor.readers.relion.micrographs import files as parse
from expmonitor.readers.relion.micrographs.files import MicrographRow, column, write_subset


class _Stage(NamedTuple):
    """The files that one type of preprocessing job writes, and their parsers."""

    table: str  # the file that joins all results when the job ends
    suffix: str  # of each micrograph's result file
    read: Callable[[Path], MicrographRow]
    detail_title: str = ""
    read_detail: Callable[[Path], Any] | None = None


_MOTION = _Stage("corrected_micrographs.star", ".star", parse.read_motion, "Drift", parse.read_drift)
_CTF = _Stage("micrographs_ctf.star", ".txt", parse.read_ctf, "CTF fit", parse.read_ctf_fit)
_STAGES = {
    "MotionCorr": _MOTION,
    "CtfFind": _CTF,
    "AutoPick": _Stage("summary.star", "_autopick.star", parse.read_picks),
    "ManualPick": _Stage("", "_manualpick.star", parse.read_picks),  # no table has its counts
}
_TABLES = {stage.table for stage in _STAGES.values()} - {""}
_OF_TILT_SERIES = {"corrected_tilt_series.star", "tilt_series_ctf.star"}
_FIT = "_avrot.txt"
_ALSO_AT_THE_TOP = ("_PS.txt", _FIT, "_autopick.star", "_manualpick.star")
_NAME = "rlnMicrographName"
_SUCCESS = "RELION_JOB_EXIT_SUCCESS"
_JOB_FOLDER = re.compile(r"^(\./)?[A-Z]\w+/job\d+/+")
_TO_DO = re.compile(r"(?m)^ +\* (\S.*\.[A-Za-z]\w{1,4}) *$")
_LOOP_PASSES = 3  # A job that has been started this often is taken to run in a Scheme.
_SUFFIX = re.compile(r"(\.(mrcs?|tiff?))?\.\w+(:mrcs?)?$")
_COPY = re.compile(r"_(PS|noDW)$")  # the CTF may be fitted to a power spectrum, or to a sum that is not dose-weighted

_RESULT = FetchPolicy(once=True, rewriting=Rewriting.ROUTINE, limit=MAX_DOCUMENT)
_DETAIL = replace(_RESULT, priority=FetchPriority.ON_DEMAND)
_BY_HAND = replace(_RESULT, once=False)


class _WorkList(LineParser):
    """Collects the micrographs that run.out lists for processing."""

    errors = "replace"

    def __init__(self, stage: _Stage) -> None:
        super().__init__()
        self.paths: dict[str, str] = {}  # by the micrograph's name
        self.passes = 0  # Each start of the job lists its work again.
        self._dot = "_" if stage is _MOTION else "."  # RELION replaces each dot in a movie's name

    def lines(self, text: str) -> None:
        self.passes += text.count("the following micrographs")
        self.paths |= {_name(path).replace(".", self._dot): path for path in _TO_DO.findall(text)}

    def is_complete(self, line: str) -> bool:
        return False


class Preprocessing(FileGroup):
    """Reads the joined table, or each micrograph's own file until that table is written."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        if (stage := _STAGES.get(kind_by_listing(folder))) is None:
            return []
        below = (f"{path}/{name}" for path, each in folder.below() for name in each.files)
        return [
            *folder.files.keys() & {stage.table, *_OF_TILT_SERIES},
            *(name for name in (*folder.files, *below) if _is_own(stage, name)),
        ]

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        tables = entries.keys() & _TABLES
        policies = dict.fromkeys(tables, FetchPolicy(rewriting=Rewriting.ROUTINE, limit=MAX_DOCUMENT))
        joined_at = np.inf if _is_joined(entries) else max((entries[name].mtime for name in tables), default=-np.inf)
        for name, entry in entries.items():
            if name.endswith("_manualpick.star"):
                policies[name] = _BY_HAND
            elif name.endswith((".star", ".txt") if "/" in name else _ALSO_AT_THE_TOP) or _is_from_ctffind(name):
                policies[name] = _DETAIL if name.endswith(_FIT) or entry.mtime < joined_at else _RESULT
        return policies

    def __init__(self, table_file: str | None = None) -> None:
        """`table_file` names a table of CTF estimates to read in place of a job's own."""
        self._stages = {"CtfFind": _CTF._replace(table=table_file)} if table_file else _STAGES
        self._log: Tail[_WorkList] | None = None
        self._table: list[MicrographRow] | None = None
        self._joined: dict[str, MicrographRow] = {}

    def read(self, reading: Reading, job: JobData) -> None:
        if job.kind == "Extract":  # Its micrographs are those of its ancestors, so none of its folders is listed.
            job.fields["micrograph_files"] = _extracted_files
        if (stage := self._stages.get(job.kind)) is None:
            return
        table = reading.parsed(stage.table, parse.read_joined) if stage.table in reading.entries else None
        if table is not self._table:
            self._table, self._joined = table, {_name(row.cells[_NAME]): row for row in table or ()}
        given = self._work_list(reading, stage)
        rows, results = dict(self._joined), dict[str, str]()
        if table is None or not _is_joined(reading.entries):
            folder = "/".join(job.id.place.path.split("/")[-2:])
            for name, file, row in self._results(reading, stage, given):
                path = f"{folder}/{name}.mrc" if stage is _MOTION else given.get(name, name)
                rows[name], results[name] = MicrographRow({_NAME: path} | row.cells, row.optics), file
        names, found = tuple(rows), list(rows.values())
        paths = RunFiles(reading.files.root, {}, moved=reading.files.moved)
        detail = partial(_detail, stage, paths, names, found, results)
        micrographs = Micrographs(
            names,
            _measures(found),
            len(given.keys() | names) if given else None,
            stage.detail_title,
            detail if stage.read_detail else None,
            times=_times(reading, names, results),
            is_looping=self._is_looping,
            records=found,
            write_subset=write_subset,
            subset_suffix=".star",
            dose_record=_dose_record(stage, job, detail, names),
        )
        if not job.has_ended and not _is_joined(reading.entries) and (names or given):
            job.fields["doing"] = micrographs.progress
        if table == [] and _SUCCESS in reading.entries:
            which = f" of the {counted(micrographs.total, 'micrograph')}" if micrographs.total else " micrograph"
            job.missing_output = f"It has no result for any{which}: {stage.table} has no rows. See run.err."
            job.summary["micrographs"] = 0
        if names:
            job.fields["micrograph_files"] = partial(_picture_files, stage, names, found, results)
            _report(job, micrographs, found)

    @property
    def _is_looping(self) -> bool:
        return self._log is not None and self._log.parser.passes >= _LOOP_PASSES

    def _work_list(self, reading: Reading, stage: _Stage) -> Mapping[str, str]:
        """Return the paths of the micrographs to process by name, or nothing if the log's start is not cached."""
        self._log = self._log or Tail("run.out", partial(_WorkList, stage))
        self._log.update(reading.files)
        for problem in self._log.problems():
            if problem.kind == ProblemKind.UNREADABLE:
                reading.report(problem)
        return {} if reading.files.skipped.get("run.out") else self._log.parser.paths

    def _results(
        self, reading: Reading, stage: _Stage, given: Container[str]
    ) -> Iterator[tuple[str, str, MicrographRow]]:
        """Yield the name, file and row of each result that the joined table lacks or has in an older version."""
        joined_at = reading.entries[stage.table].mtime if self._joined else -np.inf
        for file in sorted(reading.entries):
            if not (_is_own(stage, file) or _is_from_ctffind(file)) or file.endswith(_FIT):
                continue
            name = file.removesuffix(stage.suffix)
            name = _COPY.sub("", name) if stage is _CTF and name not in given else name
            if reading.entries[file].mtime < joined_at:
                if name in self._joined:
                    continue
                reading.policies[file] = _RESULT
            if row := reading.parsed(file, stage.read, quiet=True):
                yield name, file, row


def _dose_record(
    stage: _Stage, job: JobData, detail: Callable[[int], Detail | None], names: tuple[str, ...]
) -> Callable[[], Detail | None] | None:
    """Return a function that gives the first movie's drift and dose. Without dose weighting, that dose is a default."""
    is_weighted = job.params.get("do_dose_weighting") not in (False, "No")
    return partial(detail, 0) if stage is _MOTION and names and is_weighted else None


def has_results_in(folder: Folder, subfolder: str) -> bool:
    """Return whether this subfolder of a job must be listed, because its results have not been joined yet."""
    return (
        _STAGES.get(kind_by_listing(folder)) is not None and subfolder != "tilt_series" and not _is_joined(folder.files)
    )


def _is_own(stage: _Stage, name: str) -> bool:
    """Return whether a file is a micrograph's result. That of a movie in the project's root is in no subfolder."""
    if name.startswith("coords_suffix"):  # it names the picks' files, and is not STAR
        return False
    return name.endswith(stage.suffix) and ("/" in name or name.endswith(_ALSO_AT_THE_TOP))


def _is_from_ctffind(name: str) -> bool:
    """Return whether one of a run's own files is CTFFIND's. Outside a job, it can have any name."""
    return name.endswith(".txt") and name != "note.txt"


def _is_joined(files: Mapping[str, Entry]) -> bool:
    """Return whether the joined table is final. A continued job keeps its old table until it ends."""
    tables = [files[name] for name in (*_TABLES, *_OF_TILT_SERIES) if name in files]
    if not tables:
        return False
    if "run.job" in files and "job.star" not in files and "note.txt" in files:  # 3.0 leaves no marker
        return tables[0].mtime >= files["note.txt"].mtime
    return any(f"RELION_JOB_EXIT_{how}" in files for how in ("SUCCESS", "FAILURE", "ABORTED"))


def _within_job(path: str) -> str:
    return posixpath.normpath(_JOB_FOLDER.sub("", path)).lstrip("/")


def _name(path: str) -> str:
    return _SUFFIX.sub("", _within_job(path))


def _times(reading: Reading, names: tuple[str, ...], results: Mapping[str, str]) -> Array:
    """Return the time of each micrograph's result file, or NaN if its result comes from the joined table."""
    return np.array([reading.entries[results[name]].mtime if name in results else np.nan for name in names])


def _measures(rows: list[MicrographRow]) -> tuple[Measure, ...]:
    size = column((row.optics for row in rows), "rlnMicrographOriginalPixelSize")
    return tuple(parse.in_angstroms(each, size) for each in parse.measures([row.cells for row in rows]))


def _report(job: JobData, micrographs: Micrographs, rows: list[MicrographRow]) -> None:
    job.fields["micrographs"] = micrographs
    job.tables["micrographs"] = Table.from_records((row.cells for row in rows), micrographs.progress)
    job.summary["micrographs"] = len(rows)
    if picks := micrographs.measure("picks"):
        job.summary["particles"] = int(np.nansum(picks.values))
    if (defocus := micrographs.measure("defocus")) and np.isfinite(defocus.values).any():
        job.acquisition["least_defocus"] = float(np.nanmin(defocus.values))
        job.acquisition["most_defocus"] = float(np.nanmax(defocus.values))
    optics = [row.optics for row in rows]
    job.add_optics(column(optics, "rlnMicrographPixelSize"), column(optics, "rlnVoltage"))


def _confined(path: str) -> str:
    """Return a path that a table gives, or "" if it could lead out of the folder that it is relative to."""
    parsed = PureWindowsPath(path)  # It knows the separators and drives of every system.
    return "" if parsed.anchor or ".." in parsed.parts or "\0" in path else path


def _ctf_stem(name: str, cells: Mapping[str, Any], results: Mapping[str, str]) -> str:
    """Return the path within the job with which the names of CTFFIND's files for a micrograph begin."""
    return _name(results.get(name) or cells.get("rlnCtfImage", f"{name}.ctf"))


def _extracted_files(name: str) -> MicrographFiles:
    return MicrographFiles(picks=_confined(f"{name}_extract.star"), parse_picks=parse.parse_coordinates)


def _picture_files(
    stage: _Stage, names: tuple[str, ...], rows: list[MicrographRow], results: Mapping[str, str], name: str
) -> MicrographFiles | None:
    """Return the files from which a micrograph's pictures are drawn, or None if the job has not processed it."""
    if name not in names:
        return None
    cells = rows[names.index(name)].cells
    image = _confined(cells[_NAME]) if cells[_NAME] != name else ""  # A bare name means that no file gave the path.
    if stage is _MOTION:
        spectrum = cells.get("rlnCtfPowerSpectrum", "")
        return MicrographFiles(image and _within_job(image), spectrum=_confined(spectrum) and _within_job(spectrum))
    image = image and f"../../{image}"
    if stage is _CTF:
        return MicrographFiles(image, fit=_confined(_ctf_stem(name, cells, results) + ".ctf"))
    return MicrographFiles(image, picks=_confined(name + stage.suffix), parse_picks=parse.parse_coordinates)


def _detail(
    stage: _Stage,
    paths: RunFiles,
    names: tuple[str, ...],
    rows: list[MicrographRow],
    results: Mapping[str, str],
    at: int,
) -> Detail | None:
    """Return the drift or CTF fit of row `at`. The table names its file, so no folder has to be listed."""
    cells, name = rows[at].cells, names[at]
    if stage is _MOTION:
        file = results.get(name) or _within_job(cells.get("rlnMicrographMetadata", f"{name}.star"))
    else:
        file = _ctf_stem(name, cells, results) + _FIT
    if not _confined(file):
        return None

    def load() -> Any:
        assert stage.read_detail
        with as_file_error(file):
            return stage.read_detail(paths.path(file))

    return Artifact(name, file, version_of(paths.path(file)), load)
