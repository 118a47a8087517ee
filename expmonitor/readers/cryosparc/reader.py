"""The reader of one CryoSPARC job. The server's database holds the true status, and job.json is a copy of it."""

import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Series
from expmonitor.model.files import LOG_POLICY, Entry, FetchPolicy, Folder, Rewriting, duration_text
from expmonitor.model.location import RunId, join
from expmonitor.model.profile import Profile
from expmonitor.model.run import Run
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.companions.endings import log_ending
from expmonitor.readers.cryosparc.document import JobFile, Output, positive, read_job
from expmonitor.readers.cryosparc.outputs import (
    OUTPUT_FILE,
    class_outputs,
    output_fields,
    output_files,
    output_policies,
)
from expmonitor.readers.decoders.values.documents import MAX_TEXT
from expmonitor.readers.decoders.values.plain import log_end, number
from expmonitor.readers.relion import meaning

_JOB, _LOG = "job.json", "job.log"
_PROJECT_FILES = ("workspaces.json", "job_manifest.json", "cs.lock")
_STATES = dict.fromkeys(("building", "queued", "launched", "waiting"), State.WAITING)
_STATES |= {"completed": State.FINISHED, "failed": State.FAILED, "killed": State.ABORTED}
_STALE_SECONDS = 300  # Files that are this much newer than job.json cast doubt on its status.
_STATISTICS = ("cfar", "tfar", "scf_star", "mean_class_ESS", "processed_fraction")
_ITERATING = re.compile(r"(?!ctf_).*(refine|class_[23]D|abinit).*")


class CryoSparcReader(Reader):
    """Reads a job's folder, without the server."""

    format = "cryosparc"

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        return name == _JOB and not _is_job_by_names(folder)

    @classmethod
    def owns_subfolder(cls, folder: Folder, subfolder: str) -> bool:
        is_project = "project.json" in folder.files and not folder.files.keys().isdisjoint(_PROJECT_FILES)
        return bool(is_project and re.fullmatch(r"S\d+|exports|imports", subfolder)) or _is_job(folder)

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        if not _is_job(folder):
            return None
        return [name for name in folder.files if name in (_JOB, _LOG) or OUTPUT_FILE.fullmatch(name)]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        own = {_JOB: FetchPolicy(check=read_job, rewriting=Rewriting.CUMULATIVE, limit=MAX_TEXT), _LOG: LOG_POLICY}
        return {name: own[name] for name in own if name in entries} | output_policies(entries)

    def read_runs(self, reading: Reading) -> list[Run]:
        job = reading.parsed(_JOB, read_job) or JobFile()
        if job.is_deleted:
            reading.policies |= output_policies(reading.entries, polls=False)
            return []
        outputs = [each for each in job.outputs.values() if each.type != "volume_multi"]
        best = min(outputs, key=lambda each: (each.resolution() or math.inf, each.type != "volume"), default=None)
        stats = {key: value for each in (*outputs, *filter(None, [best])) for key, value in each.stats.items()}
        written = {each.step: reading.entries[each.file].mtime for each in output_files(reading.entries)}
        written.pop(math.inf, None)
        reported = number(stats.get("version"))
        step = max([*written, *job.history, reported or 0]) or None
        summary, classes = _summary(job, best, stats), class_outputs(job)
        series = _series(job, best, stats, (step or 0) if reported is None else reported, written)
        project = self.id.place.at(posixpath.dirname(self.id.place.path) or ".")
        verdict = _verdict(reading, job)
        run = self.run(
            **verdict._replace(evidence=f"{verdict.evidence} The CryoSPARC reader is experimental.")._asdict(),
            kind=job.type,
            alias=job.title,
            tags=job.tags,
            project=RunId(project),
            inputs=tuple(RunId(project.at(join(project.path, parent))) for parent in job.parents),
            params=job.params,
            summary=summary,
            acquisition={"dose": dose} if (dose := positive(job.params.get("total_dose_e_per_A2"))) else {},
            series=series,
            meaning=meaning.of_metric,
            objective=meaning.RESOLUTION if meaning.RESOLUTION in series and not classes else None,
            profiles=_curves(best, classes, step),
            step_name="iteration",
            is_step_known=step is not None,
            last_step=total - 1 if (total := positive(stats.get("num_iters"))) else None,
            iterates=bool(_ITERATING.fullmatch(job.type)),
            save_interval=600,
            **output_fields(reading, self.id, job, step, summary),
        )
        return [run]


def _is_job_by_names(folder: Folder) -> bool:
    """Return whether the listings alone identify a job, whose job.json may then be damaged or missing."""
    has_events = "events.bson" in folder.files
    if not (has_events or re.fullmatch(r"J\d+", posixpath.basename(folder.path))):
        return False
    has_record = has_events or _JOB in folder.files or _LOG in folder.files
    has_outputs = any(map(OUTPUT_FILE.fullmatch, folder.files)) or (has_events and _JOB in folder.files)
    is_in_project = bool(folder.parent and "project.json" in folder.parent.files)
    return has_record + has_outputs + is_in_project >= 2


def _is_job(folder: Folder) -> bool:
    head = folder.heads.get(_JOB, b"")
    return (b'"project_uid"' in head and b'"uid"' in head) or _is_job_by_names(folder)


def _has_exited(log: Path) -> bool:
    return "main process now complete" in log_end(log, 2000)


def _verdict(reading: Reading, job: JobFile) -> Verdict:
    """Return the state that job.json gives, unless newer files contradict it."""
    state, entries = _STATES.get(job.status, State.RUNNING), reading.entries
    evidence = f"job.json says {job.status}." if job.status else "No status could be read from job.json."
    reason = job.reason if state != State.FINISHED else ""
    if state == State.FAILED and not reason and (ending := reading.parsed(_LOG, log_ending)):
        reason = ending.evidence if ending.state == State.FAILED else ""
    if reason:
        evidence = f"{reason.rstrip('.')}. {evidence}"
    # Copying a project dates its large maps later than job.json, so only the log can put an ending in doubt.
    times = [entry.mtime for name, entry in entries.items() if name == _LOG or not state.ended]
    lag = max(times, default=0) - entries[_JOB].mtime if _JOB in entries else 0
    if lag > _STALE_SECONDS:
        evidence += f" That may be stale: the job wrote other files {duration_text(lag)} later."
    elif state == State.RUNNING and job.status:
        evidence += " That may be stale, since only the server knows the present status."
    if state.ended or (state == State.WAITING and lag <= _STALE_SECONDS):
        return Verdict(state, evidence, job.status if state == State.WAITING else "")
    if reading.parsed(_LOG, _has_exited):
        return Verdict(State.FINISHED, f"job.log shows that its process has ended. {evidence}", is_certain=False)
    return Verdict(State.RUNNING, evidence, is_certain=False)


def _curves(best: Output | None, classes: Mapping[int, Output], step: float | None) -> tuple[Profile, ...]:
    """Return the reported FSC curve of each class, or all curves of a job that has no classes."""
    if best and not classes:
        return tuple(best.curves())
    reported = ((k, curve) for k, each in classes.items() for curve in each.curves()[:1])
    return tuple(replace(curve, label=f"class {k + 1}", step=step) for k, curve in reported)


def _summary(job: JobFile, best: Output | None, stats: Mapping[str, Any]) -> dict[str, Any]:
    """Return the job's results under the names that RELION's jobs use."""
    pixel_size, box = best.grid if best else (None, None)
    sizes = [number(each.stats.get("effective_class_size")) or 0 for each in class_outputs(job).values()]
    members = [each.num_items or 0 for each in class_outputs(job, "particles").values()]
    symmetries = (value for name, value in job.params.items() if name.endswith("_symmetry") and isinstance(value, str))
    found = {
        "resolution": (best and best.resolution()) or (job.history and job.history[max(job.history)]),
        "b_factor": number(stats.get("b_factor")) or number(stats.get("guinier_bfactor")),
        "particles": _count(job, "particle") or round(sum(members) or sum(sizes)),
        "micrographs": _count(job, "exposure"),
        "pixel_size": pixel_size,
        "box": int(box or 0),
        "symmetry": next(symmetries, "").upper(),
    }
    return {key: value for key, value in found.items() if value}


def _count(job: JobFile, kind: str) -> int:
    """Return the size of the job's main output of this type, which is not one class or the rejected items."""
    others = re.compile(r"_class_\d|excluded|rejected|unused|incomplete|remainder")
    counts = (
        each.num_items or 0 for name, each in job.outputs.items() if each.type == kind and not others.search(name)
    )
    return round(max(counts, default=0))


def _series(
    job: JobFile, best: Output | None, stats: Mapping[str, Any], step: float, written: Mapping[float, float]
) -> dict[str, Series]:
    """Return the job's curves. `step` is the iteration of its statistics, and `written` gives each iteration's time."""
    latest = {name: number(stats.get(name)) for name in _STATISTICS}
    latest |= {name: best.resolution(level) if best else None for name, level in meaning.CRITERIA.items()}
    points = {name: {step: value} for name, value in latest.items() if value is not None}
    points[meaning.RESOLUTION] = job.history | points.get(meaning.RESOLUTION, {})
    series = {
        name: Series(name, np.array([own[at] for at in sorted(own)]), np.array(sorted(own), float))
        for name, own in points.items()
        if own
    }
    steps, times = np.array(list(written), float), np.array(list(written.values()), float)
    if len(times) > 1 and (np.diff(times) >= 1).all():  # The times of copied files mean nothing.
        series["iteration_time"] = Series("iteration_time", np.diff(times) / np.diff(steps), steps[1:], time=times[1:])
    return series
