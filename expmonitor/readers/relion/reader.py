"""The reader of one RELION job of any type."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from expmonitor.model.files import LOG_POLICY, Entry, FetchPolicy, Folder
from expmonitor.model.location import RunId, join
from expmonitor.model.run import Run, origin_of
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Index, Reader, Reading, ancestors
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT
from expmonitor.readers.relion import meaning
from expmonitor.readers.relion.job import (
    JOB,
    TYPES,
    FileGroup,
    JobData,
    kind_by_contents,
    kind_by_listing,
    kind_by_path,
)
from expmonitor.readers.relion.logs import current_activity, last_command, last_error
from expmonitor.readers.relion.micrographs.preprocessing import Preprocessing, has_results_in
from expmonitor.readers.relion.micrographs.tomography import SUBFOLDERS, TiltSeriesFiles
from expmonitor.readers.relion.options import read_job, read_old_job, unused_options
from expmonitor.readers.relion.pipeline import LOCK, PIPELINE, PipelineReader
from expmonitor.readers.relion.refinement.group import Refinement
from expmonitor.readers.relion.refinement.iterations import ITERATION_FILE, files_by_root
from expmonitor.readers.relion.results.corrections import ParticleCorrections
from expmonitor.readers.relion.results.other_jobs import OtherJobs
from expmonitor.readers.relion.results.postprocess import PostProcessing

_FILE_GROUPS: tuple[type[FileGroup], ...] = (
    Refinement,
    PostProcessing,
    Preprocessing,
    TiltSeriesFiles,
    ParticleCorrections,
    OtherJobs,
)
_ITERATING = ("", "Refine3D", "Class3D", "Class2D", "InitialModel", "MultiBody")
_JOB_FILES = ("job.star", "run.job")
_BULK = {"Trash", "Movies", "Micrographs", "Particles"}  # at the top of a project
_MARKERS = {
    "RELION_JOB_EXIT_FAILURE": Verdict(State.FAILED, "RELION reports that it failed."),
    "RELION_JOB_EXIT_ABORTED": Verdict(State.ABORTED, "It was aborted from RELION."),
    "RELION_JOB_EXIT_SUCCESS": Verdict(State.FINISHED, "Finished successfully."),
}
_LOGS = ("run.out", "run.err", "note.txt")
_INCIDENTAL = re.compile(
    r"rln(CurrentIteration|.*(Accuracy|Changes|StarFile|RootName|IterWithout|ThusFar).*|Has.*|JobIsContinue)"
    r"|o|continue|fn_cont|pipeline_control"
)


class RelionReader(Reader):
    """Reads one job's folder by combining the results of all file groups."""

    format = "relion"

    @classmethod
    def owns_subfolder(cls, folder: Folder, subfolder: str) -> bool:
        if _is_job(folder):
            return kind_by_listing(folder) != "" and not _is_listed(folder, subfolder)
        return PIPELINE in folder.files and subfolder in _BULK

    @classmethod
    def is_inside_a_run(cls, folder: Folder) -> bool:
        kind = kind_by_path(folder.path) if folder.parent and JOB.search(folder.path) else ""
        if kind not in _ITERATING and TYPES.fullmatch(kind) and not _is_job(folder):
            return True  # what is left of a job: its micrographs are no maps
        return any(_is_listed(above, name) and _is_job(above) for above, name in ancestors(folder))

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        if not _is_job(folder):
            return None
        return [
            *folder.files.keys() & {*_JOB_FILES, *_MARKERS, *_LOGS},
            *(name for group in _FILE_GROUPS for name in group.files(folder)),
        ]

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        return cls.claim_folder(folder) if named and name.endswith(".star") else None

    @classmethod
    def index_of(cls, path: str) -> Index | None:
        if not kind_by_path(path):
            return None
        project = posixpath.dirname(posixpath.dirname(path)) or "."
        return Index(join(project, PIPELINE), join(project, LOCK), PipelineReader)

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        policies = dict.fromkeys(entries.keys() & _LOGS, LOG_POLICY)
        policies |= dict.fromkeys(entries.keys() & _JOB_FILES, FetchPolicy(limit=MAX_DOCUMENT))
        for group in _FILE_GROUPS:
            policies |= group.policies(entries)
        if len(roots := files_by_root(entries)) > 1:
            for files in roots.values():
                policies |= Refinement.policies(files)
        return policies

    def __init__(self, id: RunId, file: str | None) -> None:
        super().__init__(id, file)
        self._groups = [group() for group in _FILE_GROUPS]
        self._other_roots: set[str] = set()

    def restore_from(self, runs: Sequence[Run]) -> None:
        self._other_roots = {run.id.part for run in runs} - {""}

    def read_runs(self, reading: Reading) -> list[Run]:
        roots, entries = files_by_root(reading.entries), reading.entries
        if len(roots) < 2:
            return [self._read_job(reading)]
        # One root has the folder's location, and keeps it when another root overtakes it.
        self._other_roots = roots.keys() - {min(roots, key=self._other_roots.__contains__)}
        runs, folder = [], posixpath.basename(self.id.place.path)
        for root, files in roots.items():
            if root in self._other_roots:
                reading.entries = files
                run = self._read_job(reading, root)
            else:
                others = {name for other in self._other_roots for name in roots[other]}
                reading.entries = {name: entry for name, entry in entries.items() if name not in others}
                run = self._read_job(reading)
            written = max(entry.mtime for entry in reading.entries.values())
            runs.append(replace(run, name=f"{folder}/{root}", written=written))
        reading.entries = entries
        return runs

    def _read_job(self, reading: Reading, root: str = "") -> Run:
        """Return the folder's job, or that of a further output root, to which the folder's job file does not apply."""
        marker = next((name for name in _MARKERS if name in reading.entries), None)
        stated = None if root else reading.parsed("job.star", read_job) or reading.parsed("run.job", read_old_job)
        params, path = dict(stated or {}), self.id.place.path
        kind = kind_by_contents(path, params, reading.entries)
        job = JobData(replace(self.id, part=root), kind, marker is not None, dict(params))
        for group in [Refinement()] if root else self._groups:
            group.read(reading, job)
        if not (marker or job.fields.get("doing")):
            job.fields["doing"] = reading.parsed(job.log, current_activity) or ""
        verdict = _verdict_of_marker(reading, marker) if marker else job.verdict or Verdict(State.RUNNING, "")
        if marker and verdict.state == State.FINISHED and job.missing_output:
            evidence = f"It reported success, but produced nothing. {job.missing_output}"
            verdict = Verdict(State.FINISHED, evidence, "no output")
        # The command line, which the file groups have added, outranks the job file.
        unused = {name for name in unused_options(params) if job.params[name] == params[name]}
        job.fields["meaningless"] |= unused
        # RELION puts every job two folders below its project.
        project = RunId(self.id.place.at(posixpath.join(path, "../.."))) if kind_by_path(path) else None
        fields = {
            "id": job.id,
            "state": verdict.state,
            "evidence": verdict.evidence,
            "detail": verdict.detail,
            "kind": job.kind,
            "iterates": job.kind in _ITERATING,
            "series": job.series,
            "meaning": meaning.of_metric,
            "breakdowns": meaning.breakdowns(job.series),
            "params": job.params,
            "origin": origin_of(None if root else reading.parsed("note.txt", last_command)),
            "incidental": frozenset(filter(_INCIDENTAL.fullmatch, job.params)),
            "summary": job.summary,
            "acquisition": job.acquisition,
            "tables": job.tables,
            "project": project,
            "inputs": self._inputs(project, job.params) if project else (),
            "save_interval": 600,  # an iteration can be silent for long, and later ones take longer
            "volumes": tuple(job.volumes),
            "profiles": tuple(job.profiles),
        }
        return self.run(**fields | job.fields)

    def _inputs(self, project: RunId, params: Mapping[str, Any]) -> tuple[RunId, ...]:
        jobs = {match[0] for value in params.values() if isinstance(value, str) and (match := JOB.match(value))}
        inputs = (RunId(project.place.at(join(project.place.path, job))) for job in sorted(jobs))
        return tuple(each for each in inputs if each.place != self.id.place)


def _is_listed(job: Folder, subfolder: str) -> bool:
    """Return whether a job's subfolder holds files that the reader needs."""
    return subfolder in SUBFOLDERS or has_results_in(job, subfolder)


def _is_job(folder: Folder) -> bool:
    names = folder.files.keys()
    if names & {"postprocess.star", "job_pipeline.star", "job.star", *_MARKERS}:
        return True
    if names >= {"run.job", "note.txt"} or (names & {"run.job", "note.txt"} and kind_by_path(folder.path)):
        return True
    if names & set(_LOGS) and TYPES.fullmatch(posixpath.basename(posixpath.dirname(folder.path))):
        return True
    return any(name.endswith(("model.star", "optimiser.star")) and ITERATION_FILE.fullmatch(name) for name in names)


def _verdict_of_marker(reading: Reading, marker: str) -> Verdict:
    if _MARKERS[marker].state == State.FAILED and (reason := reading.parsed("run.err", last_error)):
        return Verdict(State.FAILED, f"run.err: {reason}")
    return _MARKERS[marker]
