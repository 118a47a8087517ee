"""Keeps versions of a map that the job overwrites, so that they can be played back."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import numpy as np

from expmonitor.files import Entry, RunFiles, replacing
from expmonitor.model import Run, State, Volume
from expmonitor.readers.mrc import volume_of

BUDGET = 1 << 30  # bytes a run
CACHE_BUDGET = 4 << 30  # for all other runs, when one begins to keep versions
MOST = 100  # a run
_NEGLIGIBLE = 100_000  # bytes a map


def with_versions(run: Run, files: RunFiles, folder: Path, keep: bool) -> tuple[Volume, ...]:
    """The run's volumes and the kept ones, after keeping its present map if `keep`."""
    current = next((v for v in run.volumes if v.overwritten and v.step is not None), None)
    if current is None or current.step is None:
        return run.volumes
    kept = {int(path.stem): path for path in folder.glob("[0-9]*.mrc")}
    step = int(current.step)
    if keep and run.state == State.RUNNING and step not in kept and current.version == files.version(current.file):
        for stale in [at for at in kept if at > step]:  # the job began again
            kept.pop(stale).unlink(missing_ok=True)
        _keep(files, current, folder / f"{step:09}.mrc", kept)
    own = {volume.step for volume in run.volumes if volume.name == current.name}
    held = RunFiles(folder, {path.name: Entry(0, 0) for path in kept.values()})
    older = [
        volume_of(held, path.name, current.name, at, current.voxel_size)
        for at, path in kept.items()
        if at < step and at not in own
    ]
    same = [*older, *(volume for volume in run.volumes if volume.name == current.name)]
    others = (volume for volume in run.volumes if volume.name != current.name)
    return (*sorted(same, key=lambda volume: volume.step or 0), *others)


def _keep(files: RunFiles, volume: Volume, target: Path, kept: dict[int, Path]) -> None:
    size = files.entries[volume.file].size
    if size > BUDGET // 2:
        return
    while len(kept) > 1 and ((len(kept) + 1) * size > BUDGET or len(kept) >= MOST):
        # Thin out where they are closest, so that what is left still spans the run.
        steps = sorted([*kept, int(target.stem)])
        kept.pop(steps[1 + int(np.argmin(np.subtract(steps[2:], steps[:-2])))]).unlink(missing_ok=True)
    if not kept and size > _NEGLIGIBLE:
        _make_room(target.parents[3])
    os.makedirs(target.parent, 0o700, exist_ok=True)
    with replacing(target) as part:
        shutil.copyfile(files.path(volume.file), part)
    if files.version(volume.file) == volume.version:
        kept[int(target.stem)] = target
    else:
        target.unlink()


def _make_room(runs: Path) -> None:
    """Those of the runs that were watched longest ago go first."""
    total = 0
    for folder in sorted(runs.glob("*/*/versions"), key=os.path.getmtime, reverse=True):
        if (total := total + sum(map(os.path.getsize, folder.glob("*.mrc")))) > CACHE_BUDGET:
            shutil.rmtree(folder)
