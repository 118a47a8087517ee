"""The stochastic-gradient cryo-EM reconstruction: `stat`, `diag` and two maps, all rewritten in place."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.data import Array, Breakdown, OtherHalf, Series, Volume, VolumeRole
from expmonitor.model.errors import Damaged, problem_with
from expmonitor.model.files import LOG_POLICY, Entry, FetchPolicy, Folder, Rewriting, counted
from expmonitor.model.location import RunId
from expmonitor.model.meaning import COUNTER_RANK, Meaning, SeriesRole, stated_meaning
from expmonitor.model.redaction import without_secrets
from expmonitor.model.run import Run
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.cryo.diagnostics import Diagnostics, diagnostics
from expmonitor.readers.decoders.mrc import check_map, map_policy
from expmonitor.readers.decoders.values.pickles import MAX_PICKLE, load_pickle
from expmonitor.readers.decoders.values.plain import flatten, number

_COUNTER = {"role": SeriesRole.COUNTER, "rank": COUNTER_RANK}
_FAMILIES: dict[str, dict[str, Any]] = {
    "logp": {"title": "Objective", "unit": "−log posterior", "rank": 0, "role": SeriesRole.LOSS},
    "sigma": {"title": "Error", "unit": "RMS error", "rank": 1},
    "like": {"title": "Likelihood", "unit": "−log likelihood"},
    "step_size": {"title": "Step size", "unit": "norm of the step", "role": SeriesRole.DIAGNOSTIC},
    "grad_size": {"title": "Gradient size", "unit": "norm of the gradient"},
    "nonzero_density": {"title": "Voxels at zero", "unit": "nonzero_density"},
    "full_like_quantiles": {"title": "Likelihood of all images seen", "unit": "−log likelihood"},
    "mini_like_quantiles": {"title": "Likelihood in the minibatch", "unit": "−log likelihood"},
    "is_speedup_R": {"word": "direction"},
    "is_speedup_I": {"word": "in-plane"},
    "is_speedup_S": {"word": "shift"},
    "is_speedup_Total": {"title": "Importance-sampling speed-up", "unit": "factor", "word": "total"},
    "cepoch": _COUNTER,
    "num_data": _COUNTER,
    "num_data_evals": _COUNTER,
}
_PHASE = re.compile(r"train_like_timing_(?!total)\w+")


@lru_cache(maxsize=2000)
def _meaning(name: str) -> Meaning:
    meaning = stated_meaning(name, _FAMILIES)
    return replace(meaning, word=name.rpartition("_")[2]) if _PHASE.fullmatch(name) else meaning


def _breakdowns(names: Collection[str]) -> tuple[Breakdown, ...]:
    speed_ups = tuple(name for name in names if name.startswith("train_is_speedup_"))
    candidates = (
        Breakdown("Likelihood timing", "seconds", tuple(filter(_PHASE.fullmatch, names))),
        Breakdown("Importance-sampling speed-up", "factor", speed_ups, stacked=False),
    )
    return tuple(each for each in candidates if each.names)


_CHECKPOINT = re.compile(r"model-(\d+)\.mrc")
_OWN = re.compile(r"stat|diag|stdout|d?model\.mrc|model-\d+\.mrc")
_INCIDENTAL = re.compile(
    r"iteration|c?epoch|(exp|out)_path|save_iteration|evaluate_test_set|prev_max_frequency"
    r"|max_frequency_changed|num_max_frequency_changes|modelscale|sigma|sigma_out|data_std|noise_std"
)
_SCHEDULED = re.compile(r"max_frequency|sagd_(momentum|linesearch.*)|is_.*|quad_(degree|undersample).*")


def _newest_record(path: Path) -> dict[str, Any]:
    saved = load_pickle(path)
    saved = saved[-1] if isinstance(saved, list) and saved else saved
    if not isinstance(saved, dict):
        raise Damaged(f"it holds a {type(saved).__name__}, where a dict is expected. Check what wrote it")
    return {str(key): value for key, value in saved.items()}


def _column(values: Any) -> Array | None:
    """Return the values as an array of shape (n,) or (n, k), or None if they are anything else."""
    try:
        column = np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        return None
    column = column[:, 0] if column.ndim == 2 and column.shape[1] == 1 else column
    return column if column.ndim in (1, 2) else None


class _Stat(NamedTuple):
    document: dict[str, Any]
    series: dict[str, Series]
    unplaced: int  # the number of rows whose iteration is not a number


def _read_stat(path: Path) -> _Stat:
    stat = _newest_record(path)
    columns = {name: column for name, values in stat.items() if (column := _column(values)) is not None}
    if stat and not any(name.endswith("iteration") for name in columns):
        raise Damaged("it has no 'iteration' column. Check what wrote it")
    series, unplaced = {}, 0
    all_placed = all(np.isfinite(column).all() for name, column in columns.items() if name.endswith("iteration"))
    for name in sorted(columns):
        if (each := _series(name, columns)) is None:
            continue
        if not all_placed and not (placed := np.isfinite(each.step)).all():
            unplaced = max(unplaced, int((~placed).sum()))
            each = each.take(np.flatnonzero(placed))
        if len(each):
            series[name] = each
    return _Stat(stat, series, unplaced)


def _series(name: str, columns: Mapping[str, Array]) -> Series | None:
    prefix = next((p for p in ("train_", "test_") if name.startswith(p) and p + "iteration" in columns), "")
    column, step = columns[name], columns.get(prefix + "iteration")
    if step is None or step.ndim != 1 or not (count := min(len(step), len(column))):
        return None
    # The writer races its own save, so a column can be a row longer than its iteration, or shorter.
    axes = [columns.get(prefix + key) for key in ("cepoch", "num_data_evals", "time")]
    if axes[0] is None:
        axes[0] = columns.get(prefix + "epoch")
    epoch, samples, time = (None if axis is None or axis.ndim != 1 else _with_length(axis, count) for axis in axes)
    levels = _levels(column.shape[1]) if column.ndim == 2 and name.endswith("quantiles") else ()
    return Series(name, column[:count], step[:count], epoch, samples, time, quantiles=levels)


@lru_cache(maxsize=4)
def _levels(count: int) -> tuple[float, ...]:
    return tuple(np.linspace(0, 1, count).tolist())


def _with_length(axis: Array, count: int) -> Array:
    """Return the axis cut to `count` entries, or padded with NaN."""
    short = count - len(axis)
    return np.append(axis, np.full(short, math.nan)) if short > 0 else axis[:count]


class _Diag(NamedTuple):
    document: dict[str, Any]
    params: dict[str, Any]
    diagnostics: Diagnostics


def _read_diag(path: Path) -> _Diag:
    diag = _newest_record(path)
    params = diag["params"] if isinstance(diag.get("params"), dict) else {}
    flat = flatten(params)  # This comes first, since it rejects parameters that are too large or contain themselves.
    document = diag | {"params": without_secrets(params)} if params else diag
    return _Diag(document, flat, diagnostics(diag, params))


_POLICIES = {
    "stat": FetchPolicy(check=_read_stat, rewriting=Rewriting.CUMULATIVE, limit=MAX_PICKLE),
    "diag": FetchPolicy(check=_read_diag, rewriting=Rewriting.ROUTINE, limit=MAX_PICKLE),
    "stdout": LOG_POLICY,
    "model.mrc": replace(map_policy(current=True), rewriting=Rewriting.ROUTINE),
    "dmodel.mrc": replace(map_policy(current=True), rewriting=Rewriting.ROUTINE),
}


def _progress(series: Mapping[str, Series], params: Mapping[str, Any]) -> tuple[float | None, float | None, Verdict]:
    """Return the iteration reached, the iteration at which the job will stop, and its state."""
    step, epoch = (
        number(series[key].values[-1] if key in series else params.get(key)) for key in ("iteration", "cepoch")
    )
    verdict = Verdict(State.RUNNING, "")
    for what, reached, key in (("iteration", step, "max_iterations"), ("epoch", epoch, "max_epochs")):
        if (limit := number(params.get(key))) and reached is not None and reached >= limit:
            verdict = Verdict(State.FINISHED, f"It reached {what} {limit:g}, its {key}.")
    ends = [number(params.get("max_iterations"))]
    if (epochs := number(params.get("max_epochs"))) and step and epoch:
        ends.append(math.ceil(round(epochs * step / epoch, 6)))
    return step, min(filter(None, ends), default=None), verdict


class CryoReader(Reader):
    """Reads a folder that holds `stat` and `diag`."""

    format = "cryo"

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        return name in ("stdout", "stat") and not {"stat", "diag"} <= folder.files.keys()

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        present = folder.files.keys() & {"stat", "diag", "model.mrc", "dmodel.mrc"}
        announced = re.match(rb"[^\n]*\nExperiment:", folder.heads.get("stdout", b""))
        if announced or len(present) > 1 or folder.heads.get("stat", b"").startswith(b"\x80"):
            return list(filter(_OWN.fullmatch, folder.files))
        return None

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        return list(filter(_OWN.fullmatch, folder.files)) if named and name in ("stat", "diag") else None

    def __init__(self, id: RunId, file: str | None) -> None:
        super().__init__(id, file)
        self._maps: dict[str, Volume] = {}

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        checkpoint = map_policy(current=False, once=True)
        return {name: _POLICIES.get(name, checkpoint) for name in entries if _OWN.fullmatch(name)}

    def read_runs(self, reading: Reading) -> list[Run]:
        stat, diag = reading.parsed("stat", _read_stat), reading.parsed("diag", _read_diag)
        reading.documents |= {name: each.document for name, each in (("stat", stat), ("diag", diag)) if each}
        series = stat.series if stat else {}
        params, found = (diag.params, diag.diagnostics) if diag else ({}, Diagnostics())
        if stat and stat.unplaced:
            cause = f"its iteration is not a number in {counted(stat.unplaced, 'row')}, left out here. Check the job"
            reading.report(problem_with("stat", Damaged(cause)))
        step, last_step, verdict = _progress(series, params)
        voxel_size = number(params.get("voxel_size"))
        run = self.run(
            state=verdict.state,
            evidence=verdict.evidence,
            series=series,
            meaning=_meaning,
            breakdowns=_breakdowns(series),
            objective="test_logp" if "test_logp" in series else None,
            params=params,
            incidental=frozenset(filter(_INCIDENTAL.fullmatch, params)),
            scheduled=frozenset(filter(_SCHEDULED.fullmatch, params)),
            summary={"pixel_size": voxel_size} if voxel_size else {},
            last_step=last_step,
            save_interval=number(params.get("save_time")) or 0.0,
            volumes=self._volumes(reading, step, voxel_size, found),
            profiles=found.profiles,
            images=found.images(reading.version("diag")),
        )
        return [run]

    def _volumes(
        self, reading: Reading, step: float | None, voxel_size: float | None, found: Diagnostics
    ) -> tuple[Volume, ...]:
        volume = partial(reading.volume, voxel_size=voxel_size, cutoff=found.cutoff)
        model = partial(volume, name="model", prior_rate=found.prior_rate, other_half=self._other_half())
        saved = sorted((int(match[1]), match[0]) for match in map(_CHECKPOINT.fullmatch, reading.entries) if match)
        # Checkpoints past the present step are left over from an earlier attempt.
        volumes = [model(file, step=at) for at, file in saved if step is None or at <= step]
        for now in (
            model("model.mrc", step=step, overwritten=True),
            volume("dmodel.mrc", "dmodel", step, role=VolumeRole.DIFFERENCE, title="dmodel (last step)"),
        ):
            if seen := self._last_whole(reading, now):
                volumes.append(replace(now, version=seen.version, step=seen.step))
        return tuple(volumes)

    def restore_from(self, runs: Sequence[Run]) -> None:
        self._maps = {volume.file: volume for run in runs for volume in run.volumes}

    def _last_whole(self, reading: Reading, now: Volume) -> Volume | None:
        """Return the last complete version of a map, with the step at which it was first seen."""
        reading.parsed(now.file, check_map)
        if now.file not in reading.entries:
            self._maps.pop(now.file, None)
            return None
        known = self._maps.get(now.file)
        is_whole = all(problem.file != now.file for problem in reading.problems)
        if is_whole and (known is None or known.version != now.version or known.step is None):
            self._maps[now.file] = now
        return self._maps.get(now.file)

    def _other_half(self) -> OtherHalf | None:
        if not (match := re.fullmatch(r"((?:.*/)?partition)([01])", self.id.place.path)) or self.id.attempt:
            return None
        return OtherHalf(RunId(self.id.place.at(f"{match[1]}{1 - int(match[2])}")), "model")
