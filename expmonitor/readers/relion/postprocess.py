"""Post-processing: the sharpened map, its FSC and its Guinier plot."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.errors import Torn
from expmonitor.files import Entry, FetchPolicy, Folder
from expmonitor.model.data import Series
from expmonitor.model.profile import Profile
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.mrc import map_policy
from expmonitor.readers.decoders.values import MAX_DOCUMENT, number
from expmonitor.readers.relion.part import Findings, Part
from expmonitor.readers.relion.star import Star, options_in

_SHARPENED = ("postprocess.mrc", "postprocess_masked.mrc")
_POSTPROCESS_CURVES = {
    "rlnFourierShellCorrelationCorrected": "Corrected",
    "rlnFourierShellCorrelationUnmaskedMaps": "Unmasked",
    "rlnFourierShellCorrelationMaskedMaps": "Masked",
    "rlnCorrectedFourierShellCorrelationPhaseRandomizedMaskedMaps": "Phase-randomised",
}


class PostProcessing(Part):
    """postprocess.star and its maps."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        return [name for name in ("postprocess.star", *_SHARPENED) if name in folder.files]

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        policies = dict.fromkeys(entries.keys() & {"postprocess.star"}, FetchPolicy(limit=MAX_DOCUMENT))
        return policies | {name: map_policy(name == _SHARPENED[0]) for name in _SHARPENED if name in entries}

    def read(self, reading: Reading, job: Findings) -> None:
        if not (result := reading.parsed("postprocess.star", read_postprocess)):
            return
        job.params |= result[0]
        job.profiles += result[1]
        if (resolution := number(job.params.get("rlnFinalResolution"))) is not None:
            job.series["rlnFinalResolution"] = Series("rlnFinalResolution", np.array([resolution]), np.zeros(1))
            job.summary["resolution"] = resolution
        job.volumes += [reading.volume(name, name[:-4], None) for name in _SHARPENED if name in reading.entries]
        job.verdict = Verdict(State.FINISHED, "It wrote postprocess.star.")


def read_postprocess(path: Path) -> tuple[dict[str, Any], tuple[Profile, ...]]:
    star = Star(path)
    shells = star.columns("fsc")
    if "rlnResolution" not in shells:
        raise Torn("its FSC table is empty")
    curves = ((label, shells[key]) for key, label in _POSTPROCESS_CURVES.items() if key in shells)
    profiles = [Profile("fsc", label, shells["rlnResolution"], curve) for label, curve in curves]
    guinier = star.columns("guinier") if "guinier" in star.blocks else {}
    for key, curve in guinier.items():
        if key.startswith("rlnLogAmplitudes") and "rlnResolutionSquared" in guinier:
            shown = np.where(curve > -99, curve, np.nan)  # -99 stands for the logarithm of zero
            label = key.removeprefix("rlnLogAmplitudes")
            profiles.append(Profile("guinier", label, guinier["rlnResolutionSquared"], shown))
    return options_in(star.text) | star.pairs("general"), tuple(profiles)
