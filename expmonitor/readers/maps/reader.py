"""A map that belongs to no job, shown as a run of its own."""

from collections.abc import Mapping

from expmonitor.files import Entry, FetchPolicy, Folder
from expmonitor.model.data import VolumeRole
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.decoders.mrc import MAP_NAME, check_map, map_policy

MOST_IN_A_FOLDER = 12  # more are micrographs or particles, unless they are named outright
FETCHED_UNASKED = 300 << 20


class MapReader(Reader):
    """One MRC file."""

    format = "mrc"

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        match = MAP_NAME.fullmatch(name)
        if not match or named:
            return [name] if match else None
        maps = filter(MAP_NAME.fullmatch, folder.files)
        crowded = any(count == MOST_IN_A_FOLDER for count, _ in enumerate(maps))
        return None if crowded or match[2].lower() == "mrcs" else [name]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return {name: map_policy(entry.size <= FETCHED_UNASKED) for name, entry in entries.items()}

    def read_runs(self, reading: Reading) -> list[Run]:
        assert self.file
        reading.parsed(self.file, check_map)
        role = VolumeRole.STACK if ".mrcs" in self.file.lower() else VolumeRole.MAP
        volume = reading.volume(self.file, "map", None, role=role)
        return [self.run(state=State.FINISHED, evidence="A map on its own.", volumes=(volume,))]
