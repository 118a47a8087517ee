"""A map that belongs to no job, shown as a run of its own."""

from collections.abc import Mapping

from expmonitor.files import Entry, FetchPolicy, Folder, RunFiles
from expmonitor.model import Run, State
from expmonitor.readers.base import Reader
from expmonitor.readers.mrc import MAP_NAME, check_map, map_need, volume_of

MOST_IN_A_FOLDER = 12  # more are micrographs or particles, unless they are named outright
FETCHED_UNASKED = 300 << 20


class MapReader(Reader):
    format = "mrc"

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        match = MAP_NAME.fullmatch(name)
        if not match or named:
            return [name] if match else None
        maps = filter(MAP_NAME.fullmatch, folder.files)
        crowded = any(count == MOST_IN_A_FOLDER for count, _ in enumerate(maps))
        return None if crowded or match[2].lower() == "mrcs" else [name]

    def needs(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        return {name: map_need(entry.size <= FETCHED_UNASKED) for name, entry in entries.items()}

    def read(self, files: RunFiles) -> list[Run]:
        assert self.file
        self.parsed(files, self.file, check_map)
        volume = volume_of(files, self.file, "map", None, stack=".mrcs" in self.file.lower())
        return [self.run(state=State.FINISHED, evidence="A map on its own.", volumes=(volume,))]
