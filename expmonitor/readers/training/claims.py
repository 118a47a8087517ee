"""Tells training logs from the data sets, configs and other runs that lie beside them."""

from __future__ import annotations

import posixpath
import re

from expmonitor.files import Folder
from expmonitor.readers.companions.parameter_files import PARAMETER_FILES
from expmonitor.readers.decoders.series_builder import SUBSETS
from expmonitor.readers.training.heads import is_log

TRAINER_STATE = re.compile(r"(?:checkpoint-(\d+)/)?trainer_state\.json")
TABLE = re.compile(r".+\.(csv|tsv|jsonl|ndjson|json|log|txt)", re.IGNORECASE)
_STANDARD = re.compile(rf"(metrics|progress|results?|log|history|scalars|{'|'.join(SUBSETS)})\.\w+", re.IGNORECASE)
_LOG_WORD = re.compile(r"(?i)(?<![a-z])(log|metric|loss(e)?|history|progress|result|scalar|curve|stat)s?(?![a-z])")


def is_events(name: str) -> bool:
    return "tfevents" in name and "tfevents" in posixpath.basename(name) and not name.endswith(".profile-empty")


def is_named_like_a_log(name: str) -> bool:
    """Such a file is not judged by the data that it lies among."""
    return bool(_STANDARD.fullmatch(name) or _LOG_WORD.search(name))


def logs_in(folder: Folder) -> list[str]:
    heads = ((name, head) for name, head in sorted(folder.heads.items()) if TABLE.fullmatch(name))
    return [name for name, head in heads if name not in PARAMETER_FILES and is_log(head)]


def run_files(folder: Folder) -> list[str] | None:
    events = list(filter(is_events, folder.files))
    events += [
        f"{path}/{name}" for path, part in _parts(folder, bool(events)) for name in filter(is_events, part.files)
    ]
    states = [name for name in ["trainer_state.json"] if name in folder.files]
    states += [
        path
        for name, part in folder.folders.items()
        if "trainer_state.json" in part.files and TRAINER_STATE.fullmatch(path := f"{name}/trainer_state.json")
    ]
    logs = logs_in(folder)
    tables = list(filter(_STANDARD.fullmatch, logs))
    if not (events or states or tables):
        return None
    # Several tables under names of their own are several runs.
    others = [name for name in logs if name not in tables and name not in states]
    return [*events, *states, *tables, *(others if len(others) == 1 and events else [])]


def _parts(folder: Folder, has_events: bool) -> list[tuple[str, Folder]]:
    """The subfolders whose events belong to this folder's run."""
    below = folder.below() if has_events else folder.folders.items()
    candidates = {path: part for path, part in below if any(map(is_events, part.files)) and not logs_in(part)}
    parts, tuned = [], []
    for path, part in candidates.items():
        head = b"".join(head for name, head in part.heads.items() if is_events(name))
        if path in SUBSETS and (has_events or candidates.keys() & {"train", "training"}):
            parts.append((path, part))
        elif has_events and b"_hparams_/experiment" in head and b"_hparams_/session_start_info" in head:
            tuned.append((path, part))
        elif has_events and _is_add_scalars(path, head):
            parts.append((path, part))
    return parts + (tuned if len(tuned) == 1 else [])


def _is_add_scalars(path: str, head: bytes) -> bool:
    """Such a folder is named for the one tag that it holds."""
    found = re.findall(rb"(?s)\x2a.\x0a.\x0a([\x01-\x7f])(?=(.{1,127}))", head[:2048])
    tags = {text[: length[0]].decode(errors="replace") for length, text in found}
    return len(tags) == 1 and path.replace("/", "_").startswith(tags.pop().replace("/", "_") + "_")
