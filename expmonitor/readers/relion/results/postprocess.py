"""Post-processing: the sharpened map, its FSC and its Guinier plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.data import Array, Series
from expmonitor.model.errors import IncompleteFile
from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.profile import Profile
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.mrc import map_policy
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, number
from expmonitor.readers.relion.job import FileGroup, JobData
from expmonitor.readers.relion.meaning import RESOLUTION
from expmonitor.readers.relion.star import read_star

_SHARPENED = ("postprocess.mrc", "postprocess_masked.mrc")
_POSTPROCESS_CURVES = {
    "rlnFourierShellCorrelationCorrected": "Corrected",
    "rlnFourierShellCorrelation": "FSC",
    "rlnFourierShellCorrelationUnmaskedMaps": "Unmasked",
    "rlnFourierShellCorrelationMaskedMaps": "Masked",
    "rlnCorrectedFourierShellCorrelationPhaseRandomizedMaskedMaps": "Phase-randomised",
}
_FIT_FROM = 10.0  # Å, where --autob_lowres is not given
_COPY_SECONDS = 5  # copying a job can reorder its files' times by this much


class PostProcessFile(NamedTuple):
    """The contents of postprocess.star."""

    params: dict[str, Any]
    profiles: tuple[Profile, ...]
    summary: dict[str, Any]
    is_whole: bool  # its last table is there


class PostProcessing(FileGroup):
    """Reads postprocess.star and the sharpened maps."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        return [name for name in ("postprocess.star", *_SHARPENED) if name in folder.files]

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        policies = dict.fromkeys(entries.keys() & {"postprocess.star"}, FetchPolicy(limit=MAX_DOCUMENT))
        return policies | {name: map_policy(name == _SHARPENED[0]) for name in _SHARPENED if name in entries}

    def read(self, reading: Reading, job: JobData) -> None:
        job.volumes += [reading.volume(name, name[:-4], None) for name in _SHARPENED if name in reading.entries]
        if job.kind == "PostProcess" and job.has_ended and "postprocess.star" not in reading.entries:
            job.missing_output = "It wrote no postprocess.star."
        if not (result := reading.parsed("postprocess.star", read_postprocess)):
            return
        job.params |= result.params
        job.profiles += result.profiles
        job.summary |= result.summary
        if (resolution := number(result.params.get("rlnFinalResolution"))) is not None:
            job.series["rlnFinalResolution"] = Series("rlnFinalResolution", np.array([resolution]), np.zeros(1))
        if resolution := result.summary.get("resolution"):
            job.series[RESOLUTION] = Series(RESOLUTION, np.array([resolution]), np.zeros(1))
            job.fields |= {"objective": RESOLUTION, "headlines": (("rlnFinalResolution",),)}
        # Continuing the job rewrites job.star, but keeps the old result for now.
        started, written = reading.entries.get("job.star"), reading.entries.get("postprocess.star")
        if started and written and started.mtime > written.mtime + _COPY_SECONDS:
            job.verdict = Verdict(State.RUNNING, "It was started again; postprocess.star is the earlier result.")
        elif result.is_whole:
            job.verdict = Verdict(State.FINISHED, "It wrote postprocess.star.")


def read_postprocess(path: Path) -> PostProcessFile:
    """Return the parameters, curves and summary in postprocess.star."""
    star = read_star(path)
    shells = star.columns("fsc")
    if not len(shells.get("rlnResolution", ())):
        raise IncompleteFile("its FSC table is empty")
    params = star.options() | star.pairs("general")
    curves = ((label, shells[key]) for key, label in _POSTPROCESS_CURVES.items() if key in shells)
    profiles = [
        Profile("fsc", label, shells["rlnResolution"], curve, is_masked=label not in ("FSC", "Unmasked"))
        for label, curve in curves
    ]
    summary: dict[str, Any] = {}
    if 0 < (resolution := number(params.get("rlnFinalResolution")) or 0) < 999:  # 999 stands for none
        summary["resolution"] = resolution
    if (b_factor := number(params.get("rlnBfactorUsedForSharpening"))) is not None and np.isfinite(b_factor):
        summary["b_factor"] = b_factor
    if is_whole := "guinier" in star.blocks:
        profiles += _guinier(star.columns("guinier"), params)
        summary |= _grid(shells)
    return PostProcessFile(params, tuple(profiles), summary, is_whole)


def _grid(shells: Mapping[str, Array]) -> dict[str, Any]:
    """Return the pixel size and box size, given that the shells run from zero to Nyquist."""
    frequency = shells["rlnResolution"]
    if len(frequency) < 2 or not 0 < frequency[-1] < np.inf:
        return {}
    nyquist = shells["rlnAngstromResolution"][-1] if "rlnAngstromResolution" in shells else 1 / frequency[-1]
    return {"pixel_size": round(float(nyquist) / 2, 5), "box": 2 * (len(frequency) - 1)}


def _guinier(columns: Mapping[str, Array], params: Mapping[str, Any]) -> list[Profile]:
    """Return the curves of the Guinier plot. Its straight lines are marked `assumed`, since they are a model."""
    if (x := columns.get("rlnResolutionSquared")) is None:
        return []
    curves = {
        key.removeprefix("rlnLogAmplitudes"): np.where(curve > -99, curve, np.nan)  # -99 is the logarithm of zero
        for key, curve in columns.items()
        if key.startswith("rlnLogAmplitudes")
    }
    profiles = [Profile("guinier", label, x, y, assumed=label == "Intercept") for label, y in curves.items()]
    slope, intercept = (number(params.get(f"rlnFitted{name}GuinierPlot")) for name in ("Slope", "Intercept"))
    if slope and intercept is not None:
        # Over the shells that were fitted: those within the limits that the FSC weighting has left an amplitude.
        with np.errstate(divide="ignore", invalid="ignore"):
            length = x**-0.5
        longest, shortest = number(params.get("autob_lowres")) or _FIT_FROM, number(params.get("autob_highres")) or 0
        fitted = (length <= longest * 1.001) & (length >= shortest * 0.999) & np.isfinite(curves.get("Weighted", x))
        profiles.append(Profile("guinier", "Fit", x[fitted], intercept + slope * x[fitted], assumed=True))
    return profiles
