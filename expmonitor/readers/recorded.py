"""Runs written by `expmonitor.record`: a training log, with a stated end, checkpoints and maps."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from expmonitor.files import Entry, FetchPolicy, Folder, RunFiles
from expmonitor.model import Run, State
from expmonitor.readers.base import MAX_DOCUMENT, number
from expmonitor.readers.json_logs import read_params
from expmonitor.readers.mrc import map_need, volume_of
from expmonitor.readers.training import TrainingReader

STATUS = "expmonitor.json"
VERSION = 1
_MAP = re.compile(r"maps/([^.].*)-(\d+)\.mrc")


def _maps(entries: Mapping[str, Entry]) -> list[tuple[str, int, str]]:
    return sorted((match[1], int(match[2]), match[0]) for match in map(_MAP.fullmatch, entries) if match)


class RecordedReader(TrainingReader):
    format = "record"
    owns_folder = True

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        if STATUS not in folder.files:
            return None
        saved = [
            f"{part}/{name}"
            for part in folder.folders.keys() & {"maps", "checkpoints"}
            for name in folder.folders[part].files
            if not name.startswith(".")
        ]
        return [*(folder.files.keys() & {STATUS, "params.json", "metrics.jsonl"}), *saved]

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        return None

    def _is_table(self, name: str) -> bool:
        return name == "metrics.jsonl"

    def needs(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        needs = super().needs(entries) | {
            STATUS: FetchPolicy(check=self.checking(STATUS, read_params), limit=MAX_DOCUMENT)
        }
        for _, versions in groupby(_maps(entries), key=lambda found: found[0]):
            *older, newest = (file for *_, file in versions)
            needs |= dict.fromkeys(older, map_need(False, once=True)) | {newest: map_need(True)}
        return {name: need for name, need in needs.items() if name in entries}

    def read(self, files: RunFiles) -> list[Run]:
        status = self.parsed(files, STATUS, read_params) or {}
        if (number(status.get("version")) or VERSION) > VERSION:
            self.problems.append(f"{STATUS}: a newer recorder wrote it, so parts may be missing. Update expmonitor.")
        state = next((state for state in State if state.ended and state == status.get("state")), State.RUNNING)
        checkpoints = tuple(
            {"file": name.removeprefix("checkpoints/"), "bytes": entry.size}
            for name, entry in sorted(files.entries.items())
            if name.startswith("checkpoints/")
        )
        fields: dict[str, Any] = self.fields(files) | {
            "state": state,
            "evidence": str(status.get("reason") or f"It recorded that it {state}.") if state.ended else "",
            "last_step": number(status.get("last_step")),
            "volumes": tuple(volume_of(files, file, name, step) for name, step, file in _maps(files.entries)),
            "tables": {"Checkpoints": checkpoints} if checkpoints else {},
        }
        fields["series"].pop("wall_time", None)  # it is the time axis, and no metric of the user's
        return [self.run(**fields)]
