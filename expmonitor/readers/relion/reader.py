"""RELION 3.0 to 5: refinements, classifications, initial models and post-processing."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.files import LOG_POLICY, Entry, FetchPolicy, FetchPriority, Folder
from expmonitor.location import RunId, join
from expmonitor.model import Artifact, OtherHalf, Profile, Run, Series, State, Verdict, Volume, VolumeRole
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.decoders.mrc import map_policy
from expmonitor.readers.decoders.values import MAX_DOCUMENT, number
from expmonitor.readers.relion import meaning, star
from expmonitor.readers.relion.names import CLEARLY_LATER, ITERATION_FILE, Iteration, live_iterations

_TYPES = {"Refine3D", "Class3D", "Class2D", "InitialModel", "PostProcess"}
_OTHER_TYPES = re.compile(
    "Import|MotionCorr|CtfFind|(Manual|Auto)Pick|Picks|Extract|Select|Sort|MaskCreate|JoinStar|Subtract|Polish"
    "|CtfRefine|LocalRes|MultiBody|External|Reconstruct.*|Denoise|Tomograms|AlignTiltSeries|ExcludeTiltImages"
    "|DynaMight|ModelAngelo|PseudoSubtomo|FrameAlignTomo|CtfRefineTomo"
)
_BULK = {"Trash", "Movies", "Micrographs", "Particles"}  # at the top of a project
_JOB = re.compile(r"[A-Z]\w+/job\d+")
_MARKERS = {
    "RELION_JOB_EXIT_FAILURE": State.FAILED,
    "RELION_JOB_EXIT_ABORTED": State.ABORTED,
    "RELION_JOB_EXIT_SUCCESS": State.FINISHED,
}
_LOGS = ("run.out", "run.err", "note.txt")
_SHARPENED = ("postprocess.mrc", "postprocess_masked.mrc")
_MEASURES = re.compile(
    r"rln(CurrentResolution|LogLikelihood|AveragePmax|SigmaOffsets(Angst)?|OverallAccuracy.*|ChangesOptimal.*"
    r"|HealpixOrder|PsiStep|OffsetRange|OffsetStep|Accuracy.*|EstimatedResolution)"
)
_INCIDENTAL = re.compile(
    r"rln(CurrentIteration|.*(Accuracy|Changes|StarFile|RootName|IterWithout|ThusFar).*|Has.*|JobIsContinue)"
    r"|o|continue|fn_cont|pipeline_control"
)
_FETCHED_UNASKED = 256 << 20  # past this, only an iteration's first map comes with a poll


@dataclass(frozen=True)
class _Saved:
    """An iteration whose files have been parsed."""

    step: int
    names: Iteration
    model: star.Model | None
    optimiser: star.Optimiser | None
    sampling: dict[str, Any]
    time: float

    @property
    def options(self) -> dict[str, Any]:
        return self.optimiser.options if self.optimiser else {}


class RelionReader(Reader):
    """One job's folder."""

    format = "relion"

    @classmethod
    def owns_subfolder(cls, folder: Folder, subfolder: str) -> bool:
        if "default_pipeline.star" in folder.files:
            return subfolder in _BULK
        is_other_type = _OTHER_TYPES.fullmatch(posixpath.basename(folder.path))
        return bool(is_other_type and re.fullmatch(r"job\d+", subfolder))

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        names = folder.files.keys()
        numbered = [name for name in names if ".star" in name or ".mrc" in name if ITERATION_FILE.fullmatch(name)]
        is_job = (
            any(name.endswith(("model.star", "optimiser.star")) for name in numbered)
            or names & {"postprocess.star", "job.star", *_MARKERS}
            or (names & set(_LOGS) and posixpath.basename(posixpath.dirname(folder.path)) in _TYPES)
        )
        others = names & {"postprocess.star", "job.star", *_MARKERS, *_LOGS, *_SHARPENED}
        return [*numbered, *others] if is_job else None

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        return cls.claim_folder(folder) if named and name.endswith(".star") else None

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        policies = dict.fromkeys(entries.keys() & _LOGS, LOG_POLICY)
        policies |= dict.fromkeys(entries.keys() & {"job.star", "postprocess.star"}, FetchPolicy(limit=MAX_DOCUMENT))
        policies |= {name: map_policy(name == _SHARPENED[0]) for name in _SHARPENED if name in entries}
        iterations = live_iterations(entries)
        for iteration in iterations:
            for kind, name in iteration.files.items():
                if ".mrc" in kind:
                    policies[name] = map_policy(current=False, once=True)
                elif kind == "data.star":
                    policies[name] = FetchPolicy(FetchPriority.ON_DEMAND, once=True)
                else:
                    check = star.read_model if "model" in kind else None
                    policies[name] = FetchPolicy(once=True, check=check, limit=MAX_DOCUMENT)
        complete = [iteration for iteration in iterations if iteration.model and iteration.maps]
        return policies | (_current_maps(complete[-1], entries) if complete else {})

    def read_runs(self, reading: Reading) -> list[Run]:
        marker = next((name for name in _MARKERS if name in reading.entries), None)
        saved = self._saved(reading, ended=marker is not None)
        params = _params(reading, saved)
        series = _series([each for each in saved if each.step > 0])
        profiles, volumes = _fsc_curves(saved), _volumes(reading, saved, self.id)
        planned = None if params.get("rlnDoAutoRefine") else number(params.get("rlnNumberOfIterations"))
        verdict = _verdict_of_iterations(saved, planned)
        summary = {}
        if result := reading.parsed("postprocess.star", star.read_postprocess):
            params |= result[0]
            profiles += result[1]
            if (resolution := number(params.get("rlnFinalResolution"))) is not None:
                series["rlnFinalResolution"] = Series("rlnFinalResolution", np.array([resolution]), np.zeros(1))
                summary["resolution"] = resolution
            volumes += [reading.volume(name, name[:-4], None) for name in _SHARPENED if name in reading.entries]
            verdict = Verdict(State.FINISHED, "It wrote postprocess.star.")
        if marker:
            verdict = _verdict_of_marker(reading, marker)
        # The newest iteration by name may not be whole yet, or may be left over from an abandoned branch.
        if newest := next((each.names for each in reversed(saved) if each.names.maps), None):
            reading.policies |= _current_maps(newest, reading.entries)
        project = self._project()
        run = self.run(
            state=verdict.state,
            evidence=verdict.evidence,
            series=series,
            meaning=meaning.of_metric,
            breakdowns=meaning.breakdowns(series),
            params=params,
            incidental=frozenset(filter(_INCIDENTAL.fullmatch, params)),
            summary=summary,
            project=project,
            inputs=self._inputs(project, params) if project else (),
            last_step=planned,
            save_interval=600,  # an iteration can be silent for long, and later ones take longer
            volumes=tuple(volumes),
            profiles=tuple(profiles),
            poses=_poses(reading, saved),
        )
        return [run]

    def _project(self) -> RunId | None:
        """RELION puts every job two folders below its project."""
        parts = self.id.place.path.split("/")
        if not _JOB.fullmatch("/".join(parts[-2:])):
            return None
        return RunId(self.id.place.at(posixpath.join(self.id.place.path, "../..")))

    def _inputs(self, project: RunId, params: Mapping[str, Any]) -> tuple[RunId, ...]:
        jobs = {match[0] for value in params.values() if isinstance(value, str) and (match := _JOB.match(value))}
        inputs = (RunId(project.place.at(join(project.place.path, job))) for job in sorted(jobs))
        return tuple(each for each in inputs if each.place != self.id.place)

    def _saved(self, reading: Reading, ended: bool) -> list[_Saved]:
        iterations = live_iterations(reading.entries)
        has_models = any(iteration.model for iteration in iterations)
        saved: list[_Saved] = []
        for iteration in iterations:
            # Only the newest can be in the middle of being written.
            newest = iteration is iterations[-1] and not ended
            names = iteration.files
            model = reading.parsed(iteration.model or "", star.read_model, quiet=newest)
            optimiser = reading.parsed(names.get("optimiser.star", ""), star.read_optimiser, quiet=newest)
            sampling = reading.parsed(names.get("sampling.star", ""), star.read_sampling, quiet=newest)
            # With no model file at all, they were cleaned away, and an optimiser with its sampling must do.
            if not ((model and (model.closed or not newest)) or (not has_models and optimiser and sampling)):
                continue
            step = iteration.number if iteration.number is not None else saved[-1].step + 1 if saved else 1
            time = reading.entries[iteration.model or names["optimiser.star"]].mtime
            this = _Saved(step, iteration, model, optimiser, sampling or {}, time)
            if saved and _left_over(this, saved, ended):
                break
            saved.append(this)
        return saved


def _current_maps(iteration: Iteration, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
    maps = list(iteration.maps.values())
    if sum(entries[name].size for name in maps) > _FETCHED_UNASKED:
        maps = maps[:1]
    return dict.fromkeys(maps, map_policy(current=True, once=True))


def _params(reading: Reading, saved: list[_Saved]) -> dict[str, Any]:
    params = dict(reading.parsed("job.star", star.read_job) or {})
    for each in saved:
        if each.optimiser:
            params |= each.options | each.optimiser.general | {"version": each.optimiser.version}
    return params


def _verdict_of_iterations(saved: list[_Saved], planned: float | None) -> Verdict:
    if saved and saved[-1].names.number is None:
        return Verdict(State.FINISHED, "It converged and wrote its final model.")
    if saved and planned and saved[-1].step >= planned:
        return Verdict(State.FINISHED, f"It wrote iteration {planned:g}, its last.")
    return Verdict(State.RUNNING, "")


def _verdict_of_marker(reading: Reading, marker: str) -> Verdict:
    if _MARKERS[marker] == State.FAILED and (reason := reading.parsed("run.err", _reason)):
        return Verdict(State.FAILED, f"run.err: {reason}")
    return Verdict(_MARKERS[marker], f"RELION left {marker}.")


def _fsc_curves(saved: list[_Saved]) -> list[Profile]:
    return [
        Profile("fsc", "Gold-standard FSC", *each.model.fsc, step=each.step)
        for each in saved
        if each.model and each.model.fsc and each.step > 0
    ]


def _poses(reading: Reading, saved: list[_Saved]) -> Artifact[tuple[Profile, ...]] | None:
    for each in reversed(saved):
        if file := each.names.files.get("data.star"):
            return Artifact("poses", file, reading.version(file), partial(star.read_poses, reading.files.path(file)))
    return None


def _left_over(this: _Saved, earlier: list[_Saved], ended: bool) -> bool:
    """From 4.0 a continuation overwrites in place, so later numbers can be those of the abandoned branch."""
    last = earlier[-1]
    if this.options and "continue" in last.options and this.options != last.options:
        start = re.search(r"_it(\d+)_optimiser", str(this.options.get("continue", "")))
        return (int(start[1]) if start else -1) < last.step
    in_order = all(a.time <= b.time for a, b in zip(earlier, earlier[1:], strict=False))
    return not ended and in_order and this.time < last.time - CLEARLY_LATER


def _measures(saved: _Saved) -> dict[str, float]:
    found = saved.sampling | (saved.optimiser.general if saved.optimiser else {})
    if saved.model:
        found |= saved.model.general
        for key, column in saved.model.classes.items():
            # A class's accuracy is 0 until it has been estimated.
            found |= {f"{key}/class{index:03}": value for index, value in enumerate(column, 1) if value}
    if saved.step == 1 and "firstiter_cc" in saved.options:  # these are then correlations, not likelihoods
        found |= {"rlnLogLikelihood": None, "rlnAveragePmax": None}
    numbers = {key: number(value) for key, value in found.items() if _MEASURES.fullmatch(key.partition("/")[0])}
    return {key: value for key, value in numbers.items() if value is not None and value not in (999, 9999999)}


def _series(saved: list[_Saved]) -> dict[str, Series]:
    steps, times = (np.array([getattr(each, key) for each in saved], float) for key in ("step", "time"))
    # An iteration's only time stamp is its file's, which means nothing once the job has been copied.
    timed = len(saved) > 1 and (np.diff(times) >= 0).all() and times[-1] - times[0] >= 1
    points: dict[str, list[tuple[int, Any]]] = defaultdict(list)
    for row, each in enumerate(saved):
        for key, value in _measures(each).items():
            points[key].append((row, value))
        if each.model and len(shares := each.model.classes["rlnClassDistribution"]) == len(
            next(e.model for e in saved if e.model).classes["rlnClassDistribution"]
        ):
            points["rlnClassDistribution"].append((row, shares))
        if timed and row:
            points["iteration_time"].append((row, (times[row] - times[row - 1]) / (steps[row] - steps[row - 1])))
    series = {}
    for key, pairs in points.items():
        rows, values = [row for row, _ in pairs], np.array([value for _, value in pairs])
        labels = tuple(f"class{index + 1:03}" for index in range(values.shape[1])) if values.ndim == 2 else ()
        series[key] = Series(key, values, steps[rows], time=times[rows] if timed else None, components=labels)
    return series


def _volumes(reading: Reading, saved: list[_Saved], run: RunId) -> list[Volume]:
    volumes = []
    for each in saved:
        shares = each.model.classes["rlnClassDistribution"].tolist() if each.model else []
        pixel = number(each.model.general.get("rlnPixelSize")) if each.model else None
        for name, file in each.names.maps.items():
            role, own, other_half = VolumeRole.MAP, list[float](), None
            if name == "classes":
                role, own = VolumeRole.STACK, shares
            elif len(shares) > 1:
                own = shares[int(name[-3:]) - 1 :][:1]
            if half := re.fullmatch(r"half([12])(_.+)", name):
                other_half = OtherHalf(run, f"half{3 - int(half[1])}{half[2]}")
            elif own and role == VolumeRole.MAP:
                role = VolumeRole.CLASS
            more = {"role": role, "shares": tuple(own), "other_half": other_half}
            volumes.append(reading.volume(file, name, each.step, pixel, **more))
    return sorted(volumes, key=lambda volume: volume.name)


def _reason(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 65536))
        text = file.read().decode(errors="replace")
    # Under MPI, the launcher's own complaint follows RELION's.
    said = re.findall(r"(?m)^ERROR: *\n(.+)", text) or [line for line in text.splitlines() if line.strip("=- ")]
    return said[-1].strip() if said else ""
