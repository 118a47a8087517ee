"""Read a W&B run from its summary, config and history files, for a folder that lacks its .wandb file."""

import posixpath
import re
from pathlib import Path
from typing import Any

from expmonitor.model.files import LOG_POLICY, FetchPolicy, Folder, Rewriting
from expmonitor.model.run import origin_of
from expmonitor.model.states import State
from expmonitor.readers.base import Reading, ancestors
from expmonitor.readers.decoders.tables.json_logs import json_object
from expmonitor.readers.decoders.tail import LineParser
from expmonitor.readers.decoders.values.documents import MAX_PARAMETER_FILE, parse_json, read_json, read_yaml
from expmonitor.readers.decoders.values.plain import flatten, require_dict
from expmonitor.readers.training.layouts import is_events
from expmonitor.readers.wandb.history import RowHistory, metric_meaning
from expmonitor.readers.wandb.messages import MALFORMED, NO_PROGRAM, leaves

METADATA = "wandb-metadata.json"
_SUMMARY, _HISTORY, _CONFIG = "wandb-summary.json", "wandb-history.jsonl", "config.yaml"
_FOLDER = re.compile(r"(?:offline-|dry)?run-\d{8}_\d{6}-([^/]+)")
_REWRITTEN = FetchPolicy(rewriting=Rewriting.ROUTINE, limit=MAX_PARAMETER_FILE)
POLICIES = dict.fromkeys((_SUMMARY, _CONFIG, METADATA), _REWRITTEN)
POLICIES |= {_HISTORY: FetchPolicy(appended=True), "output.log": LOG_POLICY}


def saved_files(folder: Folder) -> list[str]:
    """Return W&B's files if the folder is a run. They are in files/, or at the top in early versions."""
    for prefix, part in (("files/", folder.folders.get("files")), ("", folder)):
        names = [name for name in POLICIES if name in part.files] if part else []
        is_named = set(names) - {METADATA} and _FOLDER.fullmatch(posixpath.basename(folder.path))
        is_run = _SUMMARY in names or _HISTORY in names or is_named
        if part and is_run and not any(map(is_events, part.files)):  # event files have whole curves
            return [prefix + name for name in names]
    return []


def is_copy_of_latest(folder: Folder) -> bool:
    """Return whether the folder is, or is in, a copy of W&B's latest-run link whose target lies beside it."""
    if "/latest-run" not in folder.path:
        return False
    beside = next((above.folders for above, name in ancestors(folder) if name == "latest-run"), {})
    own = _sizes(beside["latest-run"]) if "latest-run" in beside else {}
    return bool(own) and any(_FOLDER.fullmatch(name) and _sizes(other) == own for name, other in beside.items())


def _sizes(folder: Folder) -> dict[str, int]:
    return {name: folder.entry(name).size for name in saved_files(folder)}


def _config(path: Path) -> dict[str, Any]:
    items = require_dict(read_yaml(path, MAX_PARAMETER_FILE) or {}).items()
    settings = {key: item["value"] for key, item in items if isinstance(item, dict) and "value" in item}
    return flatten({key: value for key, value in settings.items() if key != "_wandb"})


def _summary(path: Path) -> dict[str, Any]:
    return dict(leaves(require_dict(read_json(path, MAX_PARAMETER_FILE))))


def read_origin(path: Path) -> dict[str, str]:
    """Return the command, host and commit in W&B's metadata file."""
    saved = dict(leaves(require_dict(read_json(path, MAX_PARAMETER_FILE))))
    program = "" if saved.get("program") == NO_PROGRAM else saved.get("program")
    return origin_of(program, saved.get("args"), saved.get("host"), saved.get("git/commit"))


class _HistoryParser(LineParser):
    """An incremental parser of the history file, which has one JSON object for each row."""

    def __init__(self) -> None:
        super().__init__()
        self.history = RowHistory()

    def is_complete(self, line: str) -> bool:
        return json_object(line) is not None

    def lines(self, text: str) -> None:
        for line in filter(str.strip, text.split("\n")):
            try:
                self.history.add(dict(parse_json(line)), 0)
            except MALFORMED:
                self.report(f"the line that starts {line[:30]!r} is not a row of values, and is skipped")
        self.history.settle()


def saved_fields(reading: Reading, path: str) -> dict[str, Any]:
    """Return the keyword arguments for the `Run` in the folder at `path`."""
    prefix = "files/" if any(name.startswith("files/") for name in reading.entries) else ""
    has_history = prefix + _HISTORY in reading.entries
    history = reading.follow(prefix + _HISTORY, _HistoryParser).history if has_history else RowHistory()
    summary, placed = reading.parsed(prefix + _SUMMARY, _summary) or {}, history.placed()
    has_exited = "_wandb/runtime" in summary
    return {
        "state": State.FINISHED if has_exited else State.RUNNING,
        "evidence": "W&B has written its closing summary." if has_exited else "",
        "is_certain": not has_exited,  # it also writes one after an exception
        "series": history.with_summary(history.series(placed), summary),
        "meaning": metric_meaning,
        "step_name": placed.step_name,
        "params": reading.parsed(prefix + _CONFIG, _config) or {},
        "origin": reading.parsed(prefix + METADATA, read_origin, quiet=True) or {},
        "tracker_id": named[1] if (named := _FOLDER.fullmatch(posixpath.basename(path))) else "",
    }
