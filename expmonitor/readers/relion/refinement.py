"""The iterations of a refinement, a classification or an initial model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from expmonitor.files import Entry, FetchPolicy, Folder
from expmonitor.location import RunId
from expmonitor.model.data import OtherHalf, Series, Volume, VolumeRole
from expmonitor.model.profile import Profile
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.mrc import map_policy
from expmonitor.readers.decoders.values import MAX_DOCUMENT, number
from expmonitor.readers.relion import star
from expmonitor.readers.relion.classes import add_classes
from expmonitor.readers.relion.names import CLEARLY_LATER, ITERATION_FILE, Iteration, live_iterations
from expmonitor.readers.relion.part import Findings, Part
from expmonitor.readers.relion.poses import particle_policies, poses_in

_MEASURES = re.compile(
    r"rln(CurrentResolution|LogLikelihood|AveragePmax|SigmaOffsets(Angst)?|OverallAccuracy.*|ChangesOptimal.*"
    r"|HealpixOrder|PsiStep|OffsetRange|OffsetStep|Accuracy.*|EstimatedResolution)"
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


class Refinement(Part):
    """The numbered files, and the final ones."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        return [name for name in folder.files if ".star" in name or ".mrc" in name if ITERATION_FILE.fullmatch(name)]

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        iterations = live_iterations(entries)
        policies = particle_policies(
            entries, [each.files["data.star"] for each in iterations if "data.star" in each.files]
        )
        for iteration in iterations:
            for kind, name in iteration.files.items():
                if ".mrc" in kind:
                    policies[name] = map_policy(current=False, once=True)
                elif kind != "data.star":
                    check = star.read_model if "model" in kind else None
                    policies[name] = FetchPolicy(once=True, check=check, limit=MAX_DOCUMENT)
        complete = [iteration for iteration in iterations if iteration.model and iteration.maps]
        return policies | (_current_maps(complete[-1], entries) if complete else {})

    def read(self, reading: Reading, job: Findings) -> None:
        saved = self._saved(reading, job.has_ended)
        for each in saved:
            if each.optimiser:
                job.params |= each.options | each.optimiser.general | {"version": each.optimiser.version}
        job.series |= _series([each for each in saved if each.step > 0])
        job.profiles += _fsc_curves(saved)
        job.volumes += _volumes(reading, saved, job.id)
        planned = None if job.params.get("rlnDoAutoRefine") else number(job.params.get("rlnNumberOfIterations"))
        job.verdict = _verdict_of_iterations(saved, planned)
        # The newest iteration by name may not be whole yet, or may be left over from an abandoned branch.
        if newest := next((each.names for each in reversed(saved) if each.names.maps), None):
            reading.policies |= _current_maps(newest, reading.entries)
        particles = [each.names.files["data.star"] for each in saved if "data.star" in each.names.files]
        job.fields |= {
            "last_step": planned,
            "poses": poses_in(reading, particles[-1], str(job.params.get("sym", ""))) if particles else None,
        }
        add_classes(reading, job, [(each.step, each.names) for each in saved])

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


def _verdict_of_iterations(saved: list[_Saved], planned: float | None) -> Verdict:
    if saved and saved[-1].names.number is None:
        return Verdict(State.FINISHED, "It converged and wrote its final model.")
    if saved and planned and saved[-1].step >= planned:
        return Verdict(State.FINISHED, f"It wrote iteration {planned:g}, its last.")
    return Verdict(State.RUNNING, "")


def _fsc_curves(saved: list[_Saved]) -> list[Profile]:
    return [
        Profile("fsc", "Gold-standard FSC", *each.model.fsc, step=each.step)
        for each in saved
        if each.model and each.model.fsc and each.step > 0
    ]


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
