"""The files in which training frameworks save their settings."""

from __future__ import annotations

from expmonitor.files import FetchPolicy, Folder
from expmonitor.readers.base import Companion, Reading
from expmonitor.readers.decoders.json_logs import MAX_PARAMETER_FILE, read_params

PARAMETER_FILES = ("hparams.yaml", "args.yaml", "opt.yaml", "params.json", "args.json", "hparams.json")


class ParameterFiles(Companion):
    """Gives the reading its `params`."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        return [name for name in PARAMETER_FILES if name in folder.files]

    def policy(self, name: str) -> FetchPolicy | None:
        return FetchPolicy(limit=MAX_PARAMETER_FILE) if name in PARAMETER_FILES else None

    def read(self, reading: Reading, names: list[str]) -> None:
        for name in sorted(names):
            reading.params |= reading.parsed(name, read_params) or {}
