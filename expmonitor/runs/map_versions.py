"""Keeps versions of a map that the job overwrites, so that they can be played back."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from expmonitor.model.data import Volume
from expmonitor.model.errors import Problem, ProblemKind
from expmonitor.model.files import RunFiles, replacing, version_of
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.model.system import when_closed
from expmonitor.readers.decoders.mrc import MAP_SUFFIX, load_volume
from expmonitor.sync.cache.layout import disk_problem
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.snapshot import SourceSnapshot

BUDGET = 1 << 30  # bytes for each run
CACHE_BUDGET = 4 << 30  # bytes for all other runs, enforced when a run starts to keep versions
MAX_VERSIONS = 100  # for each run
_NEGLIGIBLE = 100_000  # Maps of fewer bytes never cause other runs' versions to be deleted.


def with_versions(run: Run, source: SourceSnapshot, cache: Cache | None) -> Run:
    """Return the run with its kept map versions added. With a `cache`, first keep the current map."""
    current = next((volume for volume in run.volumes if volume.overwritten), None)
    if current is None or current.step is None:
        return run
    folder, step = source.versions_folder, int(current.step)
    try:
        kept = {int(path.stem): path for path in folder.glob(f"[0-9]*{MAP_SUFFIX}")}
        if cache and run.state == State.RUNNING and step not in kept and _is_unchanged(source.files, current):
            cache.create()
            for stale in [at for at in kept if at > step]:  # The job has restarted.
                when_closed(kept.pop(stale).unlink, missing_ok=True)
            _keep(source.files, current, folder / f"{step:09}{MAP_SUFFIX}", kept, cache)
        return replace(run, volumes=_with_kept(run.volumes, current, {at: kept[at] for at in kept if at < step}))
    except OSError as error:
        problem = Problem("", ProblemKind.NOT_FETCHED, str(disk_problem(error, folder)))
        return replace(run, faults=(*run.faults, problem))


def _is_unchanged(files: RunFiles, volume: Volume) -> bool:
    with suppress(OSError):  # The reader reports a file that cannot be reached.
        return volume.version is not None and volume.version == files.version(volume.file)
    return False


def _with_kept(volumes: tuple[Volume, ...], current: Volume, kept: dict[int, Path]) -> tuple[Volume, ...]:
    same = [volume for volume in volumes if volume.name == current.name]
    for at in kept.keys() - {volume.step for volume in same}:
        path, load = kept[at], partial(load_volume, kept[at], current.voxel_size)
        same.append(replace(current, file=path.name, version=version_of(path), load=load, step=at, overwritten=False))
    others = (volume for volume in volumes if volume.name != current.name)
    return (*sorted(same, key=lambda volume: volume.step or 0), *others)


def _keep(files: RunFiles, volume: Volume, target: Path, kept: dict[int, Path], cache: Cache) -> None:
    size = files.entries[volume.file].size
    if size > BUDGET // 2:
        return
    while len(kept) > 1 and ((len(kept) + 1) * size > BUDGET or len(kept) >= MAX_VERSIONS):
        # Delete the version whose neighbours are closest, so that the rest still span the run.
        steps = sorted([*kept, int(target.stem)])
        densest = steps[1 + int(np.argmin(np.subtract(steps[2:], steps[:-2])))]
        when_closed(kept.pop(densest).unlink, missing_ok=True)
    if not kept and size > _NEGLIGIBLE:
        _make_room(cache.runs)
    os.makedirs(target.parent, 0o700, exist_ok=True)
    with replacing(target) as part:
        shutil.copyfile(files.path(volume.file), part)
    if files.version(volume.file) == volume.version:
        kept[int(target.stem)] = target
    else:
        when_closed(target.unlink)


def _make_room(runs: Path) -> None:
    """Delete the versions of the runs that were watched longest ago, until the rest fit the budget."""
    total = 0
    for folder in sorted(runs.glob("*/*/versions"), key=os.path.getmtime, reverse=True):
        if (total := total + sum(map(os.path.getsize, folder.glob(f"*{MAP_SUFFIX}")))) > CACHE_BUDGET:
            when_closed(shutil.rmtree, folder)
