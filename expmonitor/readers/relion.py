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

from expmonitor.files import Entry, FetchPolicy, FetchPriority, Folder, RunFiles
from expmonitor.model import Particles, Profile, Run, Series, State, Volume
from expmonitor.readers import star
from expmonitor.readers.base import LOG, MAX_DOCUMENT, Reader, number
from expmonitor.readers.mrc import map_need, volume_of
from expmonitor.readers.relion_names import CLEARLY_LATER, ITERATION_FILE, Iteration, live_iterations

_TYPES = {"Refine3D", "Class3D", "Class2D", "InitialModel", "PostProcess"}
_OTHER_TYPES = re.compile(
    "Import|MotionCorr|CtfFind|(Manual|Auto)Pick|Picks|Extract|Select|Sort|MaskCreate|JoinStar|Subtract|Polish"
    "|CtfRefine|LocalRes|MultiBody|External|Reconstruct.*|Denoise|Tomograms|AlignTiltSeries|ExcludeTiltImages"
    "|DynaMight|ModelAngelo|PseudoSubtomo|FrameAlignTomo|CtfRefineTomo"
)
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
    format = "relion"

    @classmethod
    def skips(cls, folder: Folder, subfolder: str) -> bool:
        if "default_pipeline.star" in folder.files:
            return subfolder not in _TYPES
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

    def __init__(self, location: str, name: str, file: str | None) -> None:
        super().__init__(location, name, file)
        self._newest: Iteration | None = None

    def needs(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        needs = dict.fromkeys(entries.keys() & _LOGS, LOG)
        needs |= dict.fromkeys(entries.keys() & {"job.star", "postprocess.star"}, FetchPolicy(limit=MAX_DOCUMENT))
        needs |= {name: map_need(name == _SHARPENED[0]) for name in _SHARPENED if name in entries}
        iterations = live_iterations(entries)
        for iteration in iterations:
            for kind, name in iteration.files.items():
                if ".mrc" in kind:
                    needs[name] = map_need(current=False, once=True)
                elif kind == "data.star":
                    needs[name] = FetchPolicy(FetchPriority.ON_DEMAND, once=True)
                else:
                    check = self.checking(name, star.read_model) if "model" in kind else None
                    needs[name] = FetchPolicy(once=True, check=check, limit=MAX_DOCUMENT)
        complete = [iteration for iteration in iterations if iteration.model and iteration.maps]
        for iteration in filter(None, [*complete[-1:], self._newest]):
            maps = [name for name in iteration.maps.values() if name in needs]
            small = sum(entries[name].size for name in maps) <= _FETCHED_UNASKED
            needs |= dict.fromkeys(maps if small else maps[:1], map_need(current=True, once=True))
        return needs

    def read(self, files: RunFiles) -> list[Run]:
        marker = next((name for name in _MARKERS if name in files.entries), None)
        saved = self._saved(files, ended=marker is not None)
        params = dict(self.parsed(files, "job.star", star.read_job) or {})
        for each in saved:
            if each.optimiser:
                params |= each.options | each.optimiser.general | {"version": each.optimiser.version}
        series = _series([each for each in saved if each.step > 0])
        profiles = [
            Profile("fsc", "Gold-standard FSC", *each.model.fsc, step=each.step)
            for each in saved
            if each.model and each.model.fsc and each.step > 0
        ]
        volumes = _volumes(files, saved)
        planned = None if params.get("rlnDoAutoRefine") else number(params.get("rlnNumberOfIterations"))
        state, evidence = State.RUNNING, ""
        if saved and saved[-1].names.number is None:
            state, evidence = State.FINISHED, "It converged and wrote its final model."
        elif saved and planned and saved[-1].step >= planned:
            state, evidence = State.FINISHED, f"It wrote iteration {planned:g}, its last."
        if result := self.parsed(files, "postprocess.star", star.read_postprocess):
            params |= result[0]
            profiles += result[1]
            if (resolution := number(params.get("rlnFinalResolution"))) is not None:
                series["rlnFinalResolution"] = Series("rlnFinalResolution", np.array([resolution]), np.zeros(1))
            volumes += [volume_of(files, name, name[:-4], None) for name in _SHARPENED if name in files.entries]
            state, evidence = State.FINISHED, "It wrote postprocess.star."
        if marker:
            state, evidence = _MARKERS[marker], f"RELION left {marker}."
            if state == State.FAILED and (reason := self.parsed(files, "run.err", _reason)):
                evidence = f"run.err: {reason}"
        self._newest = next((each.names for each in reversed(saved) if each.names.maps), None)
        poses = next((e.names.files["data.star"] for e in saved[::-1] if "data.star" in e.names.files), None)
        run = self.run(
            state=state,
            evidence=evidence,
            series=series,
            params=params,
            incidental=frozenset(filter(_INCIDENTAL.fullmatch, params)),
            last_step=planned,
            save_interval=600,  # an iteration can be silent for long, and later ones take longer
            volumes=tuple(volumes),
            profiles=tuple(profiles),
            particles=Particles(poses, files.version(poses), partial(star.read_poses, files.path(poses)))
            if poses
            else None,
        )
        return [run]

    def _saved(self, files: RunFiles, ended: bool) -> list[_Saved]:
        iterations = live_iterations(files.entries)
        has_models = any(iteration.model for iteration in iterations)
        saved: list[_Saved] = []
        for iteration in iterations:
            # Only the newest can be in the middle of being written.
            newest = iteration is iterations[-1] and not ended
            names = iteration.files
            model = self.parsed(files, iteration.model or "", star.read_model, quiet=newest)
            optimiser = self.parsed(files, names.get("optimiser.star", ""), star.read_optimiser, quiet=newest)
            sampling = self.parsed(files, names.get("sampling.star", ""), star.read_sampling, quiet=newest)
            # With no model file at all, they were cleaned away, and an optimiser with its sampling must do.
            if not ((model and (model.closed or not newest)) or (not has_models and optimiser and sampling)):
                continue
            step = iteration.number if iteration.number is not None else saved[-1].step + 1 if saved else 1
            time = files.entries[iteration.model or names["optimiser.star"]].mtime
            this = _Saved(step, iteration, model, optimiser, sampling or {}, time)
            if saved and _left_over(this, saved, ended):
                break
            saved.append(this)
        return saved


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


def _volumes(files: RunFiles, saved: list[_Saved]) -> list[Volume]:
    volumes = []
    for each in saved:
        shares = each.model.classes["rlnClassDistribution"].tolist() if each.model else []
        pixel = number(each.model.general.get("rlnPixelSize")) if each.model else None
        for name, file in each.names.maps.items():
            stack = name == "classes"
            own = shares if stack else shares[int(name[-3:]) - 1 :][:1] if len(shares) > 1 else []
            volumes.append(volume_of(files, file, name, each.step, pixel, stack=stack, shares=tuple(own)))
    return sorted(volumes, key=lambda volume: volume.name)


def _reason(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 65536))
        text = file.read().decode(errors="replace")
    # Under MPI, the launcher's own complaint follows RELION's.
    said = re.findall(r"(?m)^ERROR: *\n(.+)", text) or [line for line in text.splitlines() if line.strip("=- ")]
    return said[-1].strip() if said else ""
