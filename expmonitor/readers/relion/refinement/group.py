"""The file group that combines a job's iterations into its curves, maps, summary and state."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from expmonitor.model.data import OtherHalf, Volume, VolumeRole
from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.location import RunId
from expmonitor.model.profile import PoseFile
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.mrc import map_policy, maps_to_poll
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, number
from expmonitor.readers.relion.job import FileGroup, JobData
from expmonitor.readers.relion.logs import converged_at
from expmonitor.readers.relion.meaning import RESOLUTION
from expmonitor.readers.relion.options import settings
from expmonitor.readers.relion.particles import particle_policies, pose_file, read_statistics, read_voltage
from expmonitor.readers.relion.refinement.classes import add_classes
from expmonitor.readers.relion.refinement.curves import fsc_curves, headlines, meaningless_series, series_of
from expmonitor.readers.relion.refinement.iterations import (
    CLEARLY_LATER,
    ITERATION_FILE,
    Iteration,
    ParsedIteration,
    live_iterations,
    read_model,
    read_optimiser,
    read_sampling,
)

_INITIAL_MODEL = "initial_model.mrc"  # from 4.0: the best class, aligned and with the symmetry applied
_SECOND_HALF = "half2_model.star"
_STAR_POLICY = FetchPolicy(once=True, limit=MAX_DOCUMENT)
_MODEL_POLICY = FetchPolicy(once=True, check=read_model, limit=MAX_DOCUMENT)


class Refinement(FileGroup):
    """Reads the files of the numbered iterations and of the final one."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        names = (name for name in folder.files if ".star" in name or ".mrc" in name)
        return [name for name in names if name == _INITIAL_MODEL or ITERATION_FILE.fullmatch(name)]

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
                elif kind not in ("data.star", _SECOND_HALF):
                    policies[name] = _MODEL_POLICY if "model" in kind else _STAR_POLICY
        halves = [each.files[_SECOND_HALF] for each in iterations if _SECOND_HALF in each.files]
        policies |= dict.fromkeys(halves[-2:], _MODEL_POLICY)  # they give the number of particles
        if _INITIAL_MODEL in entries:
            policies[_INITIAL_MODEL] = map_policy(current=True)
        complete = [iteration for iteration in iterations if iteration.model and iteration.maps]
        return policies | (_current_maps(complete[-1], entries) if complete else {})

    def read(self, reading: Reading, job: JobData) -> None:
        saved = self._parse_iterations(reading, job)
        job.fields["settings"] = settings(_stated_options(job.params, saved))
        for each in saved:
            if each.optimiser:
                job.params |= each.options | each.optimiser.general | {"version": each.optimiser.version}
        done = [each for each in saved if not each.is_start]
        job.series |= series_of(done, job.params)
        job.profiles += fsc_curves(done)
        if _INITIAL_MODEL in reading.entries:
            job.volumes.append(reading.volume(_INITIAL_MODEL, "initial_model", saved[-1].known_step if saved else None))
        job.volumes += _volumes(reading, saved, job.id)
        planned = None if job.params.get("rlnDoAutoRefine") else number(job.params.get("rlnNumberOfIterations"))
        job.verdict = _verdict_of_iterations(saved, planned)
        # The newest iteration by name may not be whole yet, or may be left over from an abandoned branch.
        if newest := next((each.names for each in reversed(saved) if each.names.maps), None):
            reading.policies |= _current_maps(newest, reading.entries)
        particles = [each.names.files["data.star"] for each in saved if "data.star" in each.names.files]
        symmetry, count = _symmetry(saved, job.params), _particle_count(reading, saved)
        poses = pose_file(reading, particles, symmetry, count) if particles else None
        meaningless = meaningless_series(job.series, job.params)
        job.fields |= {
            "step_name": "iteration",
            "last_step": planned,
            "is_step_known": not done or done[-1].step > 0,
            "meaningless": meaningless,
            "headlines": headlines(job.series, meaningless),
            "poses": poses,
        }
        if saved:
            _add_summary(job, saved, symmetry, count or _listed_particles(reading, poses))
        if particles and (voltage := reading.parsed(particles[-1], read_voltage, quiet=True)):
            job.acquisition["voltage"] = voltage
        add_classes(reading, job, saved)

    def _parse_iterations(self, reading: Reading, job: JobData) -> list[ParsedIteration]:
        """Return the complete iterations of the current branch, in order."""
        iterations, ended = live_iterations(reading.entries), job.has_ended
        has_models = any(iteration.model for iteration in iterations)
        saved: list[ParsedIteration] = []
        for iteration in iterations:
            # Only the newest can be in the middle of being written.
            newest = iteration is iterations[-1] and not ended
            names = iteration.files
            model = reading.parsed(iteration.model or "", read_model, quiet=newest)
            optimiser = reading.parsed(names.get("optimiser.star", ""), read_optimiser, quiet=newest)
            sampling = reading.parsed(names.get("sampling.star", ""), read_sampling, quiet=newest)
            # With no model file at all, they were cleaned away, and an optimiser with its sampling must do.
            if not ((model and (model.closed or not newest)) or (not has_models and optimiser and sampling)):
                continue
            step = _final_step(reading, job, saved) if iteration.number is None else iteration.number
            time = reading.entries[iteration.model or names["optimiser.star"]].mtime
            this = ParsedIteration(step, iteration, model, optimiser, sampling or {}, time)
            if saved and _is_left_over(this, saved, ended):
                break
            saved.append(this)
        return saved


def _final_step(reading: Reading, job: JobData, earlier: list[ParsedIteration]) -> int:
    """Return the number of the final iteration, or 0 if neither the log nor an earlier iteration gives it."""
    last = earlier[-1].step if earlier else 0
    logged = reading.parsed(job.log, converged_at, quiet=True) or 0
    if logged > last:
        return logged
    return last + 1 if last else 0


def _stated_options(job_file: Mapping[str, Any], saved: list[ParsedIteration]) -> dict[str, Any]:
    """Return the job file's options, or else those of the command lines, which say the same in other words."""
    options = dict(job_file) or {name: value for each in saved for name, value in each.options.items()}
    versions = [each.optimiser.version for each in saved if each.optimiser]
    return options | {"version": versions[-1]} if options and versions else options


def _symmetry(saved: list[ParsedIteration], params: Mapping[str, Any]) -> str:
    """Return the symmetry of the search. A continuation's command line omits it, and 2-D classes have none."""
    if any(each.model and each.model.general.get("rlnReferenceDimensionality") == 2 for each in saved):
        return ""
    sampled = saved[-1].sampling.get("rlnSymmetryGroup") if saved else None
    name = str(sampled or params.get("sym") or params.get("sym_name") or "")
    return name[:1].upper() + name[1:]


def _particle_count(reading: Reading, saved: list[ParsedIteration]) -> int | None:
    """Return the number of particles by the model files, adding the two halves where there are halves."""
    if not any(each.has_halves for each in saved):
        return next((each.model.particles for each in reversed(saved) if each.model), None)
    pairs = [each for each in saved if _SECOND_HALF in each.names.files and not each.is_start]
    for each in reversed(pairs[-2:]):
        second = reading.parsed(each.names.files[_SECOND_HALF], read_model, quiet=True)
        if each.model and each.model.particles and second and second.closed and second.particles:
            return each.model.particles + second.particles
    return None


def _listed_particles(reading: Reading, file: PoseFile | None) -> int | None:
    """Return the number of rows in a complete particle file. A large one is read only on demand, so it gives None."""
    found = reading.parsed(file.file, read_statistics, quiet=True) if file and not file.is_large else None
    return found[0].count if found and found[1] else None


def _add_summary(job: JobData, saved: list[ParsedIteration], symmetry: str, count: int | None) -> None:
    general = next((each.model.general for each in reversed(saved) if each.model), {})
    has_halves = any(each.has_halves for each in saved)
    resolution = job.series.get(RESOLUTION if has_halves else "rlnCurrentResolution")
    found = {
        "resolution": float(resolution.values[-1]) if resolution else None,
        "particles": count,
        "pixel_size": number(general.get("rlnPixelSize")),
        "box": int(number(general.get("rlnOriginalImageSize")) or 0),
        "symmetry": symmetry,
    }
    job.summary |= {key: value for key, value in found.items() if value}
    if has_halves:
        job.fields["objective"] = RESOLUTION


def _current_maps(iteration: Iteration, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
    return dict.fromkeys(maps_to_poll(list(iteration.maps.values()), entries), map_policy(current=True, once=True))


def _verdict_of_iterations(saved: list[ParsedIteration], planned: float | None) -> Verdict:
    if saved and saved[-1].is_final:
        return Verdict(State.FINISHED, "It converged and wrote its final model.")
    if saved and planned and saved[-1].step >= planned:
        return Verdict(State.FINISHED, f"It wrote iteration {planned:g}, its last.")
    return Verdict(State.RUNNING, "")


def _is_left_over(this: ParsedIteration, earlier: list[ParsedIteration], ended: bool) -> bool:
    """Return whether an iteration is of an abandoned branch. From 4.0, a continuation overwrites in place."""
    last = earlier[-1]
    if this.options and "continue" in last.options and this.options != last.options:
        start = re.search(r"_it(\d+)_optimiser", str(this.options.get("continue", "")))
        return (int(start[1]) if start else -1) < last.step
    is_older = this.time < last.time - CLEARLY_LATER
    return not ended and is_older and all(a.time <= b.time for a, b in pairwise(earlier))


def _volumes(reading: Reading, saved: list[ParsedIteration], run: RunId) -> list[Volume]:
    volumes = []
    # Where iterations have both kinds of half, the final ones continue the unfiltered kind.
    has_both = any(name.endswith("_unfil") for each in saved for name in each.names.maps)
    for each in saved:
        shares = each.model.classes["rlnClassDistribution"].tolist() if each.model else []
        pixel = number(each.model.general.get("rlnPixelSize")) if each.model else None
        for name, file in each.names.maps.items():
            is_unfiltered = file.endswith("_unfil.mrc")
            if has_both and is_unfiltered:
                name = name.removesuffix("_unfil") + "_unfil"
            role, own, other_half = VolumeRole.MAP, list[float](), None
            if name == "classes":
                role, own = VolumeRole.STACK, shares
            elif len(shares) > 1:
                class_number = int(name.removesuffix("_unfil")[-3:])
                own = shares[class_number - 1 : class_number]
            if half := re.fullmatch(r"half([12])(_.+)", name):
                other_half = OtherHalf(run, f"half{3 - int(half[1])}{half[2]}")
            elif own and role == VolumeRole.MAP:
                role = VolumeRole.CLASS
            more = {"role": role, "shares": tuple(own), "other_half": other_half}
            more["is_filtered"] = bool(half) and not is_unfiltered
            volumes.append(reading.volume(file, name, each.known_step, pixel, **more))
    return sorted(volumes, key=lambda volume: volume.name)
