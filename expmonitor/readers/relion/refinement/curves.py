"""The curves of a job's metrics over its iterations, and the FSC of each iteration."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Series
from expmonitor.model.profile import Profile
from expmonitor.readers.decoders.values.plain import number
from expmonitor.readers.relion.meaning import CRITERIA, FINAL_POINT_NOTES, RESOLUTION
from expmonitor.readers.relion.refinement.iterations import ModelFile, ParsedIteration

_METRICS = re.compile(
    r"rln(CurrentResolution|LogLikelihood|AveragePmax|SigmaOffsets(Angst)?|OverallAccuracy.*|ChangesOptimal.*"
    r"|HealpixOrder|PsiStep|OffsetRange|OffsetStep|Accuracy.*|EstimatedResolution|Helical(Rise|Twist))"
)
_OF_ALIGNMENT = re.compile(r"rln((Overall)?Accuracy.*|ChangesOptimal(Orientations|Offsets)|SigmaOffsets.*)")
_SHARES, _CLASS_CHANGES = "rlnClassDistribution", "rlnChangesOptimalClasses"


def refined_resolution(frequency: Array, fsc: Array, threshold: float) -> float | None:
    """Return the resolution in Å by auto-refine's rule (MlOptimiser::updateCurrentResolution), not interpolated.

    It is the last shell before the curve first falls below the threshold, unless the curve is above the threshold
    again more than three shells further on. Then it is the last such shell. Auto-refine never uses the Nyquist shell.
    """
    below = np.flatnonzero(~(fsc[1:-1] >= threshold))
    first = below[0] if len(below) else len(fsc) - 2
    last = np.flatnonzero(fsc[:-1] > threshold).max(initial=0)
    shell = frequency[last if last > first + 3 else first]
    return float(1 / shell) if shell > 0 else None


def _resolutions(model: ModelFile) -> dict[str, float]:
    """Return the resolution at each FSC threshold. As in RELION, the best of several bodies counts for the job."""
    found = {}
    for name, threshold in CRITERIA.items():
        lengths = {
            at: length for at, curve in model.curves.items() if (length := refined_resolution(*curve, threshold))
        }
        if lengths:
            found[name] = min(lengths.values())
        if model.bodies:
            found |= {f"{name}/body{at:03}": length for at, length in lengths.items()}
    return {name: round(length, 6) for name, length in found.items()}


def _metrics(saved: ParsedIteration, oversampling: float | None) -> dict[str, float]:
    found = saved.sampling | (saved.optimiser.general if saved.optimiser else {})
    if model := saved.model:
        found |= model.general
        word = "body" if model.bodies else "class"
        for key, column in (model.bodies or model.classes).items():
            # A class's accuracy is 0 until it has been estimated.
            found |= {f"{key}/{word}{index:03}": value for index, value in enumerate(column, 1) if value}
    if saved.step == 1 and "firstiter_cc" in saved.options:  # these are then correlations, not likelihoods
        found |= {"rlnLogLikelihood": None, "rlnAveragePmax": None}
    numbers = {key: number(value) for key, value in found.items() if _METRICS.fullmatch(key.partition("/")[0])}
    measured = {key: value for key, value in numbers.items() if value is not None and value not in (999, 9999999)}
    return measured | _derived(saved, measured.get("rlnHealpixOrder"), oversampling)


def _derived(saved: ParsedIteration, order: float | None, oversampling: float | None) -> dict[str, float]:
    if not (saved.model and saved.has_halves):
        return {}
    found = _resolutions(saved.model)
    if order is not None and oversampling is not None and 0 <= order + oversampling < 30:
        found["angular_step"] = 60 / 2 ** (order + oversampling)  # as run.out prints it
    return found


def series_of(saved: list[ParsedIteration], params: Mapping[str, Any]) -> dict[str, Series]:
    """Return the curve of each metric over the iterations."""
    steps, times = np.array([each.step for each in saved], float), np.array([each.time for each in saved], float)
    # An iteration's only time stamp is its file's, which means nothing once the job has been copied.
    timed = len(saved) > 1 and (np.diff(times) >= 0).all() and times[-1] - times[0] >= 1
    oversampling = number(params.get("rlnAdaptiveOversampleOrder"))
    points: dict[str, list[tuple[int, Any]]] = defaultdict(list)
    for row, each in enumerate(saved):
        for key, value in _metrics(each, oversampling).items():
            points[key].append((row, value))
        if timed and row:
            points["iteration_time"].append((row, (times[row] - times[row - 1]) / (steps[row] - steps[row - 1])))
    if shares := _shares(saved):
        points[_SHARES] = shares
    series = {}
    for key, pairs in points.items():
        rows, values = [row for row, _ in pairs], np.array([value for _, value in pairs])
        labels = tuple(f"class{index + 1:03}" for index in range(values.shape[1])) if values.ndim == 2 else ()
        changes = len(rows) > 1 and saved[rows[-1]].is_final and key.partition("/")[0] in FINAL_POINT_NOTES
        time, breaks = times[rows] if timed else None, (len(rows) - 1,) if changes else ()
        series[key] = Series(key, values, steps[rows], time=time, components=labels, breaks=breaks)
    return series


def _shares(saved: list[ParsedIteration]) -> list[tuple[int, Array]]:
    found = [(row, each.model.classes[_SHARES]) for row, each in enumerate(saved) if each.model]
    return [(row, shares) for row, shares in found if len(shares) == len(found[0][1])]


def meaningless_series(series: Mapping[str, Series], params: Mapping[str, Any]) -> frozenset[str]:
    """Return the series that RELION writes but that cannot vary: those of a single class, or of fixed poses."""
    names = set()
    if _SHARES in series and len(series[_SHARES].components) < 2:
        names |= {_SHARES, _CLASS_CHANGES}
    if params.get("rlnDoSkipAlign"):
        names |= set(filter(_OF_ALIGNMENT.fullmatch, series))
    return frozenset(names & series.keys())


def headlines(series: Mapping[str, Series], left_out: frozenset[str]) -> tuple[tuple[str, ...], ...]:
    """Return the series of each overview chart for this type of job. The FSC and class shares are charted elsewhere."""

    def parts(name: str) -> tuple[str, ...]:
        return tuple(each for each in series if each.startswith(f"{name}/"))

    helix = [parts("rlnHelicalRise"), parts("rlnHelicalTwist")]
    if RESOLUTION in series:
        charts = [tuple(CRITERIA), parts(RESOLUTION), ("angular_step",), ("rlnOverallAccuracyRotations",)]
    elif _CLASS_CHANGES in series.keys() - left_out:
        charts = [(_CLASS_CHANGES,), ("rlnCurrentResolution",), ("rlnLogLikelihood",)]
    else:
        charts = [("rlnCurrentResolution",), ("rlnLogLikelihood",), ("rlnAveragePmax",)]
    kept = (tuple(name for name in names if name in series and name not in left_out) for names in charts + helix)
    return tuple(filter(None, kept))


def fsc_curves(saved: list[ParsedIteration]) -> list[Profile]:
    """Return one FSC curve for each iteration. Of several bodies, it is the one with the best resolution."""
    profiles, is_masked = [], None
    for each in saved:
        if each.optimiser:  # The final iteration may have none.
            is_masked = bool(number(each.optimiser.general.get("rlnDoSolventFscCorrection")))
        if each.model and (curves := each.model.curves):
            lengths = {at: refined_resolution(*curve, 0.143) or math.inf for at, curve in curves.items()}
            best = min(lengths, key=lengths.__getitem__)
            label = "Half-map FSC" + (f", body {best}" if each.model.bodies else "")
            found = {level: refined_resolution(*curves[best], level) for level in CRITERIA.values()}
            x, y = curves[best]
            profiles.append(Profile("fsc", label, x, y, step=each.known_step, resolutions=found, is_masked=is_masked))
    return profiles
