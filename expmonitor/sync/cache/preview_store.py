"""The previews of one run's maps, in its copy in the cache.

    previews/NAME-VERSION/map.json        which file, which version of it, and its layout
                          AXIS-AT-STRIDE  a plane, or with the axis 3 the coarse box: float32, little-endian

Each version has its own folder, so that two processes cannot mix versions. Previews can always be fetched again.
"""

import json
import logging
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from expmonitor.model.errors import FileError, problem_with
from expmonitor.model.files import Entry, replacing
from expmonitor.model.previews import Array, MapLayout, Preview, Sampled
from expmonitor.model.system import when_closed
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.layout import digest, disk_problem
from expmonitor.sync.fetch.ranges import Part

logger = logging.getLogger(__name__)

MAP_BUDGET = 48 << 20  # bytes for each map, besides the parts in view; the oldest parts are deleted first
RUN_BUDGET = 256 << 20
_BOX_AXIS = 3
_PART_NAME = re.compile(r"([0-3])-([0-9]+)-([1-9][0-9]*)")


class MapVersion(NamedTuple):
    """One version of a remote map. `samples` is a digest of its header and of bytes from all over the file."""

    entry: Entry
    samples: str
    layout: MapLayout


@dataclass(frozen=True)
class StoredPreview:
    """The parts of one version of a map that are on this disk, oldest first. Any thread may load it."""

    file: str
    folder: Path
    version: MapVersion
    parts: tuple[Part, ...] = ()

    def size(self, parts: Collection[Part]) -> int:
        """Return the bytes that these parts take on disk."""
        return sum(4 * int(np.prod(part.shape(self.version.layout))) for part in parts)

    def best(self, part: Part) -> Part | None:
        """Return the finest stored version of the same plane or box, if there is one."""
        return min((each for each in self.parts if each[:2] == part[:2]), key=lambda each: each.stride, default=None)

    def sampled(self, part: Part) -> Sampled | None:
        """Return the values of a part, or None if it has been deleted meanwhile."""
        try:
            values = np.frombuffer((self.folder / _name(part)).read_bytes(), "<f4")
            return Sampled(values.reshape(part.shape(self.version.layout)), part.stride)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise FileError(problem_with(f"the preview of {self.file}", error)) from None

    def load(self) -> Preview:
        """Read the finest stored version of each plane and of the box."""
        finest_last = sorted(self.parts, key=lambda part: -part.stride)
        found = {(part.axis, part.at): sampled for part in finest_last if (sampled := self.sampled(part))}
        planes = {(axis, at): sampled for (axis, at), sampled in found.items() if axis is not None}
        return Preview(self.version.layout, planes, found.get((None, 0)))


class PreviewStore:
    """The previews of one run. Only the host's thread uses it, and `held` is replaced rather than changed."""

    def __init__(self, copy: CachedRun) -> None:
        self._copy, self._root = copy, copy.folder / "previews"
        self.held: Mapping[str, StoredPreview] = {}  # by file, the most recently used last

    def reload(self) -> None:
        """Read the list of previews from disk."""
        held = {}
        with suppress(OSError):  # Most runs have no previews, and the run itself reports an unreadable cache.
            for folder in sorted(self._root.iterdir(), key=os.path.getmtime):
                if stored := _read_preview(folder):
                    held[stored.file] = stored
        self.held = held

    def refresh(self, file: str) -> None:
        """Pick up the parts that another process has added to a preview or deleted from it."""
        if (known := self.held.get(file)) and (stored := _read_preview(known.folder)) != known:
            self._set(file, stored)

    def _set(self, file: str, stored: StoredPreview | None) -> None:
        others = {name: each for name, each in self.held.items() if name != file}
        self.held = others | {file: stored} if stored else others

    def add(self, file: str, version: MapVersion, parts: Mapping[Part, Array], in_view: Collection[Part]) -> None:
        """Store parts of a map, and delete its other versions and whatever exceeds the budgets."""
        folder = self._root / f"{digest(file)}-{digest(repr(version[:2]))}"
        try:
            if file not in self.held or self.held[file].version != version or not folder.is_dir():
                self.drop(file, keep=folder)
                self._write(folder / "map.json", _text(file, version).encode())
                self._set(file, _read_preview(folder) or StoredPreview(file, folder, version))
            for part, values in parts.items():
                self._write(folder / _name(part), values.astype("<f4").tobytes())
            stored = self.held[file]
            kept = list(dict.fromkeys([*stored.parts, *parts]))
            spare = [part for part in kept if part not in in_view and part.axis is not None]
            excess = stored.size(spare) - MAP_BUDGET
            while excess > 0:
                kept.remove(oldest := spare.pop(0))
                when_closed((folder / _name(oldest)).unlink, missing_ok=True)
                excess -= stored.size([oldest])
        except OSError as error:
            raise disk_problem(error, self._copy.cache.root) from None
        self._set(file, replace(stored, parts=tuple(kept)))
        total = sum(each.size(each.parts) for each in self.held.values())
        for each in list(self.held.values())[:-1]:
            if total > RUN_BUDGET:
                total -= each.size(each.parts)
                self.drop(each.file)

    def _write(self, path: Path, data: bytes) -> None:
        with replacing(path, self._copy.temporary_path(), fsync=False) as part:
            part.write_bytes(data)
            path.parent.mkdir(parents=True, exist_ok=True)

    def drop(self, file: str, keep: Path | None = None) -> None:
        """Delete all previews of a file, except for the folder `keep`."""
        self._set(file, None)
        for folder in set(self._root.glob(f"{digest(file)}-*")) - {keep}:
            shutil.rmtree(str(folder), ignore_errors=True)  # Another process may be deleting it too.


def _name(part: Part) -> str:
    return f"{_BOX_AXIS if part.axis is None else part.axis}-{part.at}-{part.stride}"


def _text(file: str, version: MapVersion) -> str:
    entry, samples, layout = version
    return json.dumps({"file": file, "size": entry.size, "mtime": entry.mtime, "spots": samples} | asdict(layout))


def _read_preview(folder: Path) -> StoredPreview | None:
    """Return the preview in a folder. Whatever is damaged is treated as missing, so that it is fetched again."""
    try:
        header = json.loads((folder / "map.json").read_bytes())
        entry = Entry(header["size"], header["mtime"])
        version = MapVersion(entry, header["spots"], msgspec.convert(header, MapLayout))
        stored, parts = StoredPreview(header["file"], folder, version), []
        for found in sorted(os.scandir(folder), key=lambda found: found.stat().st_mtime_ns):
            if match := _PART_NAME.fullmatch(found.name):
                axis, at, stride = map(int, match.groups())
                part = Part(None if axis == _BOX_AXIS else axis, at, stride)
                if found.stat().st_size == stored.size([part]):
                    parts.append(part)
        return replace(stored, parts=tuple(parts))
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        logger.info("%s: this preview is ignored (%r)", folder, error)
        return None
