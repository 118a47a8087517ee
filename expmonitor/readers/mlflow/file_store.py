"""Read MLflow's file store: `EXPERIMENT/RUN/`, with a file for each metric, parameter and tag."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expmonitor.model.errors import Damaged, IncompleteFile, problem_with
from expmonitor.model.files import Entry, FetchPolicy, Folder, Rewriting
from expmonitor.model.run import Run
from expmonitor.readers.base import EVERY_RUN, Index, Member, Reader, Reading, ancestors
from expmonitor.readers.decoders.history import GrowingArray
from expmonitor.readers.decoders.tail import LineParser
from expmonitor.readers.decoders.values.documents import parse_yaml
from expmonitor.readers.decoders.values.plain import whole_file
from expmonitor.readers.mlflow.record import KNOWN_TAGS, MlflowRun, experiment_tag, is_users_tag

META = "meta.yaml"
_MAX_TEXT = 1 << 20  # MLflow itself allows a few thousand characters
_ID = re.compile(r"[0-9a-f]{32}")
_RUN_OR_MODEL = re.compile(r"(.*/)?\d+/(models/m-)?[0-9a-f]{32}")
_RUN_META = re.compile(rb"(?ms)^lifecycle_stage: .*^run_(uu)?id: ")
_DATA_FOLDERS = ("metrics", "params", "tags")
_BULK_OF_A_RUN = ("artifacts", "inputs", "outputs")
_BULK_OF_AN_EXPERIMENT = ("datasets", "models", "traces")
_STATUSES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}


def _text(path: Path) -> str:
    return whole_file(path, _MAX_TEXT).decode(errors="replace")


def _meta(path: Path) -> dict[str, Any]:
    """Read meta.yaml. Its keys are sorted, so a complete file has a run's `status` or an experiment's `name`."""
    text = _text(path)
    meta = parse_yaml(text) if text.endswith("\n") else None
    if not isinstance(meta, dict) or ("status" if "artifact_uri" in meta else "name") not in meta:
        raise IncompleteFile("it is cut short")
    return meta


_META_POLICY = FetchPolicy(check=_meta, rewriting=Rewriting.ROUTINE, limit=_MAX_TEXT)
_POLICIES = {
    META: _META_POLICY,
    "metrics": FetchPolicy(appended=True),
    "params": FetchPolicy(once=True, limit=_MAX_TEXT),
    "tags": FetchPolicy(rewriting=Rewriting.ROUTINE, limit=_MAX_TEXT),
}


class _MetricParser(LineParser):
    """A parser of `milliseconds value step` lines. Early versions wrote no step, and later ones may add a data set."""

    errors = "replace"

    def __init__(self) -> None:
        super().__init__()
        self.rows = GrowingArray()

    def is_complete(self, line: str) -> bool:
        return False  # MLflow ends every line, and a step that is cut short is still a number

    def lines(self, text: str) -> None:
        rows = []
        for line in filter(str.strip, text.split("\n")):
            try:
                milliseconds, value, step = [*line.split(), "0"][:3]
                rows.append((float(int(milliseconds)), float(value), float(int(step))))
            except (ValueError, OverflowError):
                self.report(f"the line that starts {line[:30]!r} is not a time, a value and a step, and is skipped")
        self.rows.extend(rows)


def _has_an_id(folder: Folder) -> bool:
    return bool(_ID.fullmatch(posixpath.basename(folder.path)))


def _is_run(folder: Folder) -> bool:
    """Return whether the folder is an MLflow run. A renamed copy is recognised by the contents of its meta.yaml."""
    if META not in folder.files:
        has_metrics = "metrics" in folder.folders and _has_an_id(folder)
        return has_metrics and ("params" in folder.folders or bool(_RUN_OR_MODEL.fullmatch(folder.path)))
    if _has_an_id(folder):
        return not folder.folders.keys().isdisjoint(_DATA_FOLDERS)
    return bool(_RUN_META.search(folder.heads.get(META, b"")))


def _is_wanted(path: str) -> bool:
    kind, _, key = path.partition("/")
    if posixpath.basename(key).startswith("."):  # left by a file manager or a network file system
        return False
    return kind != "tags" or key in KNOWN_TAGS or is_users_tag(key)


class ExperimentReader(Reader):
    """The reader of an experiment's meta.yaml, which gives its runs the experiment's name."""

    format = "mlflow-experiment"
    is_index = True

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return dict.fromkeys(entries, _META_POLICY)

    def read_runs(self, reading: Reading) -> list[Run]:
        meta = reading.parsed(META, _meta, quiet=True) or {}
        if "name" in meta:
            reading.members = {EVERY_RUN: Member("", (), None, (experiment_tag(str(meta["name"])),))}
        return []


class FileStoreReader(Reader):
    """The reader of one run's folder."""

    format = "mlflow"

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        return name == META and not _has_an_id(folder)

    @classmethod
    def owns_subfolder(cls, folder: Folder, subfolder: str) -> bool:
        if subfolder in _BULK_OF_A_RUN:  # beside a database, a run's folder has nothing else
            is_in_a_store = bool(_RUN_OR_MODEL.fullmatch(folder.path))
            return is_in_a_store or (META in folder.files and _has_an_id(folder)) or _is_run(folder)
        is_experiment = META in folder.files and posixpath.basename(folder.path).isdigit()
        return is_experiment and subfolder in _BULK_OF_AN_EXPERIMENT

    @classmethod
    def is_inside_a_run(cls, folder: Folder) -> bool:
        return any(name in (*_DATA_FOLDERS, *_BULK_OF_A_RUN) and _is_run(above) for above, name in ancestors(folder))

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        if not _is_run(folder):
            return None
        parts = ((path, part) for path, part in folder.below() if path.partition("/")[0] in _DATA_FOLDERS)
        return [
            *(folder.files.keys() & {META}),
            *filter(_is_wanted, (f"{path}/{name}" for path, part in parts for name in part.files)),
        ]

    @classmethod
    def index_of(cls, path: str) -> Index | None:
        experiment, name = posixpath.split(path)
        if not (_ID.fullmatch(name) and posixpath.basename(experiment).isdigit()):
            return None
        return Index(f"{experiment}/{META}", f"{experiment}/{META}.lock", ExperimentReader)

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return {name: policy for name in entries if (policy := _POLICIES.get(name.partition("/")[0]))}

    def read_runs(self, reading: Reading) -> list[Run]:
        meta = reading.parsed(META, _meta) or {}
        if META not in reading.entries:
            reading.report(problem_with(META, Damaged("it is missing, so the run's state is unknown. Restore it")))
        if meta.get("lifecycle_stage") == "deleted":
            return []
        record = MlflowRun(str(meta.get("run_name") or ""), _STATUSES.get(str(meta.get("status")), ""))
        for name in reading.entries:
            kind, _, key = name.partition("/")
            if kind == "metrics":
                record.metrics[key] = reading.follow(name, _MetricParser).rows.array
            elif kind in _DATA_FOLDERS and (text := reading.parsed(name, _text)) is not None:
                (record.params if kind == "params" else record.tags)[key] = text
        folder = posixpath.basename(self.id.place.path)
        run_id = meta.get("run_id") or meta.get("run_uuid") or (folder if _ID.fullmatch(folder) else "")
        return [self.run(**record.fields(), tracker_id=str(run_id))]
