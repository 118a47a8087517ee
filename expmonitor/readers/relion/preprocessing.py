"""Motion correction, CTF estimation and picking, micrograph by micrograph."""

from __future__ import annotations

from collections.abc import Mapping

from expmonitor.files import Entry, FetchPolicy, Folder
from expmonitor.readers.base import Reading
from expmonitor.readers.relion.part import Findings, Part


class Preprocessing(Part):
    """The joined table, and until there is one the files of each micrograph."""

    @classmethod
    def files(cls, folder: Folder) -> list[str]:
        return []

    @classmethod
    def policies(cls, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        return {}

    def read(self, reading: Reading, job: Findings) -> None:
        pass
