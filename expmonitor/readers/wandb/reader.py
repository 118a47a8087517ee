"""Read a W&B run folder: its .wandb file and the media that the file refers to."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from expmonitor.model.data import Media
from expmonitor.model.errors import PARSE_ERRORS, problem_with
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority, Folder
from expmonitor.model.run import Run
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reader, Reading, ancestors
from expmonitor.readers.companions.endings import log_ending
from expmonitor.readers.decoders.values.plain import flatten
from expmonitor.readers.wandb import media
from expmonitor.readers.wandb.folder import (
    METADATA,
    POLICIES,
    is_copy_of_latest,
    read_origin,
    saved_fields,
    saved_files,
)
from expmonitor.readers.wandb.history import RowAxes, RowHistory, metric_meaning
from expmonitor.readers.wandb.run_file import RunFile

_RUN_FILE = re.compile(r"run-[^/]+\.wandb")
_METADATA = f"files/{METADATA}"  # older versions of wandb record the command only here
_MEDIA = FetchPolicy(FetchPriority.ON_DEMAND, once=True, limit=media.MAX_FILE)
_BUFFER_SECONDS = 600  # wandb may write only whole blocks, which an idle run's system metrics fill in about this time


def _run_files(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.endswith(".wandb") and _RUN_FILE.fullmatch(name))


def _is_run(folder: Folder) -> bool:
    """Return whether the folder has exactly one run file. If it has several, each file is a run by itself."""
    return len(_run_files(folder.files)) == 1


def _path_in_run(folder: Folder) -> str | None:
    """Return the folder's path within a run if it is under files/, logs/ or tmp/, and otherwise None."""
    path = ""
    for above, name in ancestors(folder):
        path = f"{name}/{path}"
        if name in ("files", "logs", "tmp") and _is_run(above):
            return path
    return None


def _leads_to_media(path: str) -> bool:
    return any(path.startswith(f"{each}/") or f"{each}/".startswith(path) for each in media.FOLDERS)


class WandbReader(Reader):
    """The reader of a W&B run's folder, or of a run-ID.wandb file alone."""

    format = "wandb"

    @classmethod
    def owns_subfolder(cls, folder: Folder, subfolder: str) -> bool:
        path = _path_in_run(Folder(subfolder, folder))
        return path is not None and not _leads_to_media(path)

    @classmethod
    def is_inside_a_run(cls, folder: Folder) -> bool:
        if is_copy_of_latest(folder):
            return True
        has_own_logs = folder.path.endswith("/logs") and folder.parent is not None and saved_files(folder.parent)
        return bool(has_own_logs) or _path_in_run(folder) is not None

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        if not _is_run(folder):
            return None if _run_files(folder.files) or is_copy_of_latest(folder) else saved_files(folder) or None
        below = (f"{path}/{name}" for path, part in folder.below() for name in part.files)
        return [*_run_files(folder.files), *filter(_is_wanted, below)]

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        return [name] if name.endswith(".wandb") and (named or _RUN_FILE.fullmatch(name)) else None

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        appended = [name for name in entries if name == file] or _run_files(entries)
        if not appended:
            return {name: policy for name in entries if (policy := POLICIES.get(name.removeprefix("files/")))}
        policies = {name: POLICIES[METADATA] if name == _METADATA else _MEDIA for name in entries if _is_wanted(name)}
        return policies | dict.fromkeys(appended, FetchPolicy(appended=True))

    def read_runs(self, reading: Reading) -> list[Run]:
        if not (name := self.file or next(iter(_run_files(reading.entries)), "")):
            return [self.run(**saved_fields(reading, self.id.place.path))]
        file = reading.follow(name, RunFile)
        placed, verdict = file.history.placed(), _verdict(file)
        saved = reading.parsed(_METADATA, read_origin, quiet=True) if _METADATA in reading.entries else None
        run = self.run(
            state=verdict.state,
            evidence=verdict.evidence,
            detail=verdict.detail,
            job=file.job,
            series=file.history.with_summary(file.history.series(placed), file.summary),
            meaning=metric_meaning,
            step_name=placed.step_name,
            save_interval=_BUFFER_SECONDS,
            params=_params(reading, name, file),
            origin=(saved or {}) | file.origin,
            tags=file.tags,
            tracker_id=file.id or (name[4:-6] if _RUN_FILE.fullmatch(name) else ""),
            media=_media(reading, name, file.history, placed),
            logs=file.console.logs(),
        )
        attempt = "" if self.id.attempt is None else f" attempt-{self.id.attempt}"
        return [replace(run, name=file.name + attempt) if file.name else run]


def _is_wanted(name: str) -> bool:
    """Return whether a file below the run's folder is its metadata or one of its media."""
    is_media = any(name.startswith(f"{folder}/") for folder in media.FOLDERS) and ".." not in name.split("/")
    return is_media or name == _METADATA


def _params(reading: Reading, name: str, file: RunFile) -> dict[str, Any]:
    try:
        return flatten(file.config)
    except PARSE_ERRORS as error:
        reading.report(problem_with(name, error))
        return {}


def _media(reading: Reading, name: str, history: RowHistory, placed: RowAxes) -> dict[str, tuple[Media, ...]]:
    found = {}
    for tag, logged in sorted(history.media.items()):
        kept = placed.series(tag, np.array([row for row, _ in logged]), np.arange(len(logged)))
        pairs = zip(kept.values.astype(int).tolist(), kept.step.tolist(), strict=True)
        found[tag] = tuple(media.media_of(reading, name, tag, logged[index][1], step) for index, step in pairs)
    return found


def _verdict(file: RunFile) -> Verdict:
    if file.exit_code is None:
        return Verdict(State.RUNNING, "")
    exited = f"It recorded exit code {file.exit_code}."
    if file.exit_code == 0:
        return Verdict(State.FINISHED, exited)
    for log in file.console.logs():
        with suppress(FileNotFoundError):  # the Log tab says so
            if (ending := log_ending(log.path)) and ending.state in (State.FAILED, State.ABORTED):
                return ending._replace(evidence=f"{log.name}: {ending.evidence}")
    return Verdict(State.FAILED, exited)
