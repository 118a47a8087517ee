"""The stochastic-gradient cryo-EM reconstruction: `stat`, `diag` and two maps, all rewritten in place."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.files import Damaged, Entry, FetchPolicy, Folder, HistoryFingerprint, RunFiles
from expmonitor.model import Array, Run, Series, State, Volume
from expmonitor.readers.base import LOG, Reader, flatten, number
from expmonitor.readers.cryo_diagnostics import diagnostics
from expmonitor.readers.mrc import check_map, map_need, volume_of
from expmonitor.readers.pickles import MAX_PICKLE, load_pickle

_CHECKPOINT = re.compile(r"model-(\d+)\.mrc")
_OWN = re.compile(r"stat|diag|stdout|d?model\.mrc|model-\d+\.mrc")
_COUNTERS = re.compile(
    r"iteration|c?epoch|(exp|out)_path|save_iteration|evaluate_test_set|prev_max_frequency"
    r"|max_frequency_changed|num_max_frequency_changes|modelscale|sigma|sigma_out|data_std|noise_std"
)
_SCHEDULED = re.compile(r"max_frequency|sagd_(momentum|linesearch.*)|is_.*|quad_(degree|undersample).*")


def _latest(path: Path) -> dict[str, Any]:
    saved = load_pickle(path)
    saved = saved[-1] if isinstance(saved, list) and saved else saved
    if not isinstance(saved, dict):
        raise Damaged(f"it holds a {type(saved).__name__}, where a dict is expected. Check what wrote it")
    return {str(key): value for key, value in saved.items()}


def _column(values: Any) -> Array | None:
    """(n,) or (n, k) numbers; None for anything else."""
    try:
        column = np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        return None
    column = column[:, 0] if column.ndim == 2 and column.shape[1] == 1 else column
    return column if column.ndim in (1, 2) else None


def _mark(parsed: tuple[object, dict[str, Series]]) -> HistoryFingerprint:
    steps = parsed[1].get("iteration")
    return HistoryFingerprint(
        "" if steps is None or steps.time is None else repr(float(steps.time[0])), len(steps or ())
    )


def _read_stat(path: Path) -> tuple[dict[str, Any], dict[str, Series]]:
    stat = _latest(path)
    columns = {name: column for name, values in stat.items() if (column := _column(values)) is not None}
    if stat and not any(name.endswith("iteration") for name in columns):
        raise Damaged("it has no 'iteration' column. Check what wrote it")
    series = {}
    for name, column in sorted(columns.items()):
        prefix = next((p for p in ("train_", "test_") if name.startswith(p) and p + "iteration" in columns), "")
        step = columns.get(prefix + "iteration")
        if step is None or step.ndim != 1 or not (count := min(len(step), len(column))):
            continue
        # The writer races its own save, so a column can be a row longer than its iteration, or shorter.
        axes = [columns.get(prefix + key) for key in ("cepoch", "num_data_evals", "time")]
        axes[0] = columns.get(prefix + "epoch") if axes[0] is None else axes[0]
        epoch, samples, time = (None if axis is None or axis.ndim != 1 else _fit(axis, count) for axis in axes)
        is_fan = column.ndim == 2 and name.endswith("quantiles")
        levels = _levels(column.shape[1]) if is_fan else ()
        series[name] = Series(name, column[:count], step[:count], epoch, samples, time, quantiles=levels)
    return stat, series


@lru_cache(maxsize=4)
def _levels(count: int) -> tuple[float, ...]:
    return tuple(np.linspace(0, 1, count).tolist())


def _fit(axis: Array, count: int) -> Array:
    short = count - len(axis)
    return np.append(axis, np.full(short, math.nan)) if short > 0 else axis[:count]


def _read_diag(path: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    diag = _latest(path)
    params = diag["params"] if isinstance(diag.get("params"), dict) else {}
    return diag, flatten(params), diagnostics(diag, params)


class CryoReader(Reader):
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

    def __init__(self, location: str, name: str, file: str | None) -> None:
        super().__init__(location, name, file)
        self._maps: dict[str, Volume] = {}

    def needs(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        known = {
            "stat": FetchPolicy(check=self.checking("stat", _read_stat, _mark), limit=MAX_PICKLE),
            "diag": FetchPolicy(check=self.checking("diag", _read_diag), limit=MAX_PICKLE),
            "stdout": LOG,
            "model.mrc": map_need(current=True),
            "dmodel.mrc": map_need(current=True),
        }
        return {name: known.get(name, map_need(False, once=True)) for name in entries if _OWN.fullmatch(name)}

    def read(self, files: RunFiles) -> list[Run]:
        stat, series = self.parsed(files, "stat", _read_stat) or (None, {})
        diag, params, extras = self.parsed(files, "diag", _read_diag) or (None, {}, {})
        step, epoch = (
            float(series[key].values[-1]) if key in series else number(params.get(key))
            for key in ("iteration", "cepoch")
        )
        state, evidence = State.RUNNING, ""
        for what, reached, key in (("iteration", step, "max_iterations"), ("epoch", epoch, "max_epochs")):
            if (limit := number(params.get(key))) and reached is not None and reached >= limit:
                state, evidence = State.FINISHED, f"It reached {what} {limit:g}, its {key}."
        ends = [number(params.get("max_iterations"))]
        if (epochs := number(params.get("max_epochs"))) and step and number(epoch):
            ends.append(math.ceil(round(epochs * step / (epoch or 1), 6)))
        run = self.run(
            state=state,
            evidence=evidence,
            series=series,
            params=params,
            incidental=frozenset(filter(_COUNTERS.fullmatch, params)),
            scheduled=frozenset(filter(_SCHEDULED.fullmatch, params)),
            last_step=min(filter(None, ends), default=None),
            save_interval=number(params.get("save_time")) or 0.0,
            volumes=self._volumes(files, step, number(params.get("voxel_size"))),
            raw={"stat": stat, "diag": diag},
            **extras,
        )
        return [run]

    def _volumes(self, files: RunFiles, step: float | None, voxel_size: float | None) -> tuple[Volume, ...]:
        for name in ("model", "dmodel"):
            file, known = f"{name}.mrc", self._maps.get(name)
            before = len(self.problems)
            self.parsed(files, file, check_map)
            # Curves arrive before maps, so a map keeps the step at which we first saw it.
            fresh = known is None or known.version != files.version(file) or known.step is None
            if file in files.entries and fresh and len(self.problems) == before:
                self._maps[name] = volume_of(
                    files, file, name, step, voxel_size, difference=name == "dmodel", overwritten=name == "model"
                )
        saved = sorted((int(match[1]), match[0]) for match in map(_CHECKPOINT.fullmatch, files.entries) if match)
        # Checkpoints past the present step are left over from an earlier attempt.
        saved = [(at, file) for at, file in saved if step is None or at <= step]
        checkpoints = [volume_of(files, file, "model", at, voxel_size) for at, file in saved]
        return (*checkpoints, *(self._maps[name] for name in ("model", "dmodel") if name in self._maps))
