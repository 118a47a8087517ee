"""Read TensorLayer's TensorDB and TensorHub from a dump or the cache, with a JSON file for each collection."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from expmonitor.model.data import Series, Table
from expmonitor.model.files import Entry, FetchPolicy, Folder, Rewriting
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.model.system import unix_time
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.decoders.tables.column_roles import AxisColumns
from expmonitor.readers.decoders.tables.json_logs import RecordTable, json_object
from expmonitor.readers.decoders.tail import LineParser, ReadAgain
from expmonitor.readers.decoders.values.plain import flatten, number

LOGS = ("TrainLog", "ValidLog", "TestLog")
QUEUES = ("JOBS", "Task")  # the only collections whose documents change
RECORDS = {
    "Params": "Saved parameters",
    "Model": "Saved models",
    "march": "Architectures",
    "Dataset": "Data sets",
    "Job": "Job settings",
}
COLLECTIONS = (*LOGS, *QUEUES, *RECORDS)
NEVER_LOADED = ("script", "architecture")
_RUN_KEYS = ("studyID", "project_name")


def _unwrap(value: dict[str, Any]) -> Any:
    """Unwrap a value of MongoDB's extended JSON. Binary values are pickles or code, and are never decoded."""
    key, inner = next(iter(value.items()), ("", None))
    if key in ("$numberDouble", "$numberDecimal", "$numberLong", "$numberInt"):
        return float(str(inner))
    if key == "$date":
        return unix_time(datetime.fromisoformat(inner)) if isinstance(inner, str) else (number(inner) or 0) / 1000
    if key == "$binary":
        return "(binary)"
    return inner if key == "$oid" else value


def _created(identifier: object) -> int | None:
    """Return the creation time in an ObjectId, or None for a user-defined id."""
    text = str(identifier)
    return int(text[:8], 16) if re.fullmatch(r"[0-9a-fA-F]{24}", text) else None


class _Collection(LineParser):
    """A parser for one collection. A log becomes a table for each study, and other collections stay documents."""

    def __init__(self, is_log: bool, study_roles: Mapping[str, AxisColumns] | None = None) -> None:
        super().__init__()
        self._is_log = is_log
        self.logs = {study: RecordTable(roles) for study, roles in (study_roles or {}).items()}
        self.documents: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.newest: dict[str, float] = {}

    def is_complete(self, line: str) -> bool:
        return json_object(line) is not None

    def lines(self, text: str) -> None:
        arrived = defaultdict(list)
        for line in filter(str.strip, text.split("\n")):
            if (document := json_object(line, object_hook=_unwrap)) is None:
                self.report(f"the line that starts {line[:30]!r} is not a document, and is skipped")
                continue
            study = str(next((document[key] for key in _RUN_KEYS if key in document), "unnamed"))
            created = _created(document.get("_id"))
            self.newest[study] = created or self.newest.get(study, 0)
            document = {k: v for k, v in document.items() if k not in ("_id", *_RUN_KEYS, *NEVER_LOADED)}
            # A user's own "time" can be anything, so the id's time is the clock of every log.
            if self._is_log and created:
                stamp = number(document.get("time"))
                document["wall_time"] = stamp if stamp and abs(stamp - created) < 2 else created
            arrived[study].append(document)
        for study, documents in arrived.items():
            if self._is_log:
                self.logs.setdefault(study, RecordTable()).add(documents, partial(self._read_again, study))
            else:
                self.documents[study] += documents

    def _read_again(self, study: str, roles: AxisColumns) -> ReadAgain:
        """Return the request to parse the collection again, with new axis columns for one study."""
        study_roles = {name: log.table.roles for name, log in self.logs.items()}
        return ReadAgain(_Collection(True, study_roles | {study: roles}))


def _row(document: dict[str, Any]) -> dict[str, Any]:
    row = flatten(document)
    for key in row.keys() & {"time", "Since", "Finished"}:
        if 1e9 < (stamp := number(row[key]) or 0) < 1e10:
            row[key] = f"{datetime.fromtimestamp(stamp, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return row


def _job(document: dict[str, Any]) -> dict[str, Any]:
    row = _row(document)
    # In JOBS, Running stays true after the job has finished.
    status = "running" if row.get("Running") else "pending"
    if row.get("Finished"):
        status = "finished"
    return {"status": status} | {key: value for key, value in row.items() if key != "Running"}


class TensorDbReader(Reader):
    """The reader of a folder of collections, which gives a run for each study."""

    format = "tensordb"

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        if not any(f"{name}.json" in folder.files for name in LOGS):
            return None
        return [file for name in COLLECTIONS if (file := f"{name}.json") in folder.files]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        queue = FetchPolicy(rewriting=Rewriting.ROUTINE)
        return {name: queue if name.removesuffix(".json") in QUEUES else FetchPolicy(appended=True) for name in entries}

    def read_runs(self, reading: Reading) -> list[Run]:
        for name in QUEUES:
            reading.forget(f"{name}.json")  # queues are rewritten in place
        found = {name: reading.follow(f"{name}.json", partial(_Collection, name in LOGS)) for name in COLLECTIONS}
        studies = sorted({study for collection in found.values() for study in collection.newest})
        return [self._study(study, found) for study in studies] or [self.run()]

    def _study(self, study: str, found: Mapping[str, _Collection]) -> Run:
        series: dict[str, Series] = {}
        for name in LOGS:
            if study in found[name].logs:
                series |= found[name].logs[study].table.series(f"{name}/")
        series = {name: each for name, each in series.items() if not name.endswith("/wall_time")}
        jobs = [_job(document) for name in QUEUES for document in found[name].documents.get(study, ())]
        counts = Counter(str(job["status"]) for job in jobs)
        tables = {"Job queue": Table.from_records(jobs, ", ".join(f"{n} {status}" for status, n in counts.items()))}
        for name, title in RECORDS.items():
            tables[title] = Table.from_records(map(_row, found[name].documents.get(study, ())))
        params = {key: value for row in tables.pop("Job settings").records() for key, value in row.items()}
        only_queued = not series and counts.keys() == {"pending"}
        return self.part(
            study,
            state=State.WAITING if only_queued else State.RUNNING,
            evidence="All of its jobs are pending." if only_queued else "",
            series=series,
            params=params,
            incidental=frozenset({"job_id", "script_name"}),
            tables={title: table for title, table in tables.items() if table},
            written=max(collection.newest.get(study, 0) for collection in found.values()) or None,
        )
