"""Read a map that belongs to no job, and show it as a run of its own."""

import posixpath
import re
from collections.abc import Mapping
from itertools import islice

from expmonitor.model.data import OtherHalf, VolumeRole
from expmonitor.model.files import Entry, FetchPolicy, Folder
from expmonitor.model.location import RunId
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import State
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.decoders.mrc import MAP_NAME, begins_like_a_map, check_map, map_policy

MOST_IN_A_FOLDER = 12  # of one suffix; more are micrographs or particles, unless the user names them
FETCHED_UNASKED = 300 << 20

# EMDB's emd_N_half_map_1.map, RELION's run_half1_class001_unfil.mrc, cryoSPARC's volume_map_half_A.mrc
_HALF = lazy_regex(r"(?<![a-z])half[_-]?(?:map[_-]?)?([12ab])(?![a-z0-9])", re.IGNORECASE)
_OTHER_SIDE = str.maketrans("12abAB", "21baBA")
# RELION regularises each half unless its name ends in _unfil.
_FILTERED = lazy_regex(r"half[12]_(class|body)\d+\.|(?<![a-z])(filt|sharp|lowpass|denoised)", re.IGNORECASE)
_STACK = "mrcs"
_SHARED_SUFFIXES = ("map", "rec")  # also source maps, linker maps and record files


def _suffix(name: str) -> str:
    """Return the map suffix in lower case, ignoring any compression, or "" if the name is not a map's."""
    match = MAP_NAME.fullmatch(name)
    return match[2].lower() if match else ""


def _has_too_many(folder: Folder, suffix: str) -> bool:
    alike = (name for name in folder.files if _suffix(name) == suffix)
    return len(list(islice(alike, MOST_IN_A_FOLDER + 1))) > MOST_IN_A_FOLDER  # it may hold a million


class MapReader(Reader):
    """The reader of one MRC file."""

    format = "mrc"

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        return _suffix(name) in _SHARED_SUFFIXES and not _has_too_many(folder, _suffix(name))

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        if not (suffix := _suffix(name)):
            return None
        if named:
            return [name]
        if suffix == _STACK or _has_too_many(folder, suffix):
            return None
        if suffix in _SHARED_SUFFIXES and not begins_like_a_map(folder.heads.get(name, b"")):
            return None
        return [name]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return {name: map_policy(entry.size <= FETCHED_UNASKED) for name, entry in entries.items()}

    def read_runs(self, reading: Reading) -> list[Run]:
        assert self.file
        reading.parsed(self.file, check_map)
        role = VolumeRole.STACK if ".mrcs" in self.file.lower() else VolumeRole.MAP
        other_half = self._other_half() if role == VolumeRole.MAP else None
        is_filtered = bool(other_half and _FILTERED.search(self.file))
        volume = reading.volume(self.file, "map", None, role=role, other_half=other_half, is_filtered=is_filtered)
        return [self.run(state=State.FINISHED, evidence="A map on its own.", volumes=(volume,))]

    def _other_half(self) -> OtherHalf | None:
        folder, name = posixpath.split(self.id.place.path)
        if not (match := _HALF.search(name)):
            return None
        other = name[: match.start(1)] + match[1].translate(_OTHER_SIDE) + name[match.end(1) :]
        return OtherHalf(RunId(self.id.place.at(posixpath.join(folder, other))), "map")
