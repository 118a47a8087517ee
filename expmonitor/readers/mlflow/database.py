"""Read MLflow's SQLite store, which gives a run for each record that is not deleted."""

import re
import sqlite3
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import PARSE_ERRORS, Damaged, Problem, ProblemKind, problem_with
from expmonitor.model.files import WAL, Entry, FetchPolicy, Folder, InCommit, Rewriting
from expmonitor.model.location import RunId
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.decoders.values.documents import too_many
from expmonitor.readers.decoders.values.plain import number
from expmonitor.readers.mlflow import snapshot
from expmonitor.readers.mlflow.record import MlflowRun
from expmonitor.readers.mlflow.snapshot import MAGIC, MAX_DATABASE

MAX_RUNS = 20_000
MAX_SERIES = 200_000
MAX_ROWS = 10_000_000  # of one table
_REMEDY = "Use a smaller database"
_NAME = re.compile(r"(?i).*ml(flow|runs).*\.(db|sqlite3?)")
_COLUMNS = {
    "runs": ("run_uuid", "name", "status", "lifecycle_stage", "experiment_id", "start_time", "end_time"),
    "experiments": ("experiment_id", "name", "lifecycle_stage"),
    "params": ("run_uuid", "key", "value"),
    "tags": ("run_uuid", "key", "value"),
    "metrics": ("run_uuid", "key", "timestamp", "value", "step", "is_nan"),
}

_Runs = dict[str, dict[str, Any]]  # the fields of each run, by its id


def _rows(database: sqlite3.Connection, table: str, limit: int) -> Iterator[Any]:
    """Yield a table's rows in insertion order, which orders the points that share a millisecond."""
    for count, row in enumerate(database.execute(f"SELECT {', '.join(_COLUMNS[table])} FROM {table} NOT INDEXED")):
        if count == limit:
            raise too_many(limit, f"rows of {table}", _REMEDY)
        yield row


def _metrics(database: sqlite3.Connection) -> Iterator[tuple[str, str, Array]]:
    found: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
    for run, key, milliseconds, value, step, is_nan in _rows(database, "metrics", MAX_ROWS):
        try:
            found[run, key].extend((milliseconds, np.nan if is_nan else value, step))
        except TypeError:
            raise Damaged(f"a point of {str(key)[:50]!r} is not a number. Check or restore the file") from None
        if len(found) > MAX_SERIES:
            raise too_many(MAX_SERIES, "curves", _REMEDY)
    for (run, key), numbers in found.items():
        rows = np.frombuffer(numbers).reshape(-1, 3)
        infinite = np.abs(rows[:, 1]) == sys.float_info.max  # as MLflow stores an infinity
        rows[infinite, 1] *= np.inf
        yield run, str(key), rows


def _records(database: sqlite3.Connection) -> dict[str, MlflowRun]:
    experiments = {key: (str(name), stage) for key, name, stage in _rows(database, "experiments", MAX_RUNS)}
    records = {}
    for run, name, status, stage, key, *times in _rows(database, "runs", MAX_RUNS):
        experiment, its_stage = experiments.get(key, ("", ""))
        if "deleted" not in (stage, its_stage):
            written = max(number(milliseconds) or 0 for milliseconds in times) / 1000
            records[run] = MlflowRun(str(name or ""), str(status), experiment, written=written or None)
    for table in ("params", "tags"):
        for run, key, text in _rows(database, table, MAX_ROWS):
            if run in records:
                getattr(records[run], table)[str(key)] = "" if text is None else str(text)
    for run, key, rows in _metrics(database):
        if record := records.get(run):
            record.metrics[key] = rows
            record.written = max(record.written or 0, (number(rows[:, 0].max()) or 0) / 1000) or None
    return records


def _require_columns(database: sqlite3.Connection, table: str) -> None:
    if not snapshot.stored_columns(database, table).issuperset(_COLUMNS[table]):
        raise Damaged(
            f"it is an SQLite database, but not MLflow's: it has no plain table {table!r} with MLflow's "
            "columns. Export what it holds as CSV"
        )


def _read(path: Path, wal: Path | None = None) -> _Runs:
    has_wal = snapshot.has_wal(path)
    with snapshot.opened(path, wal if has_wal else None) as database:
        for table in _COLUMNS:
            _require_columns(database, table)
            # If a database and its write-ahead log are of different ages, its indexes show it.
            snapshot.check_table(database, table, with_indexes=has_wal)
        return {str(run): record.fields() | {"tracker_id": str(run)} for run, record in _records(database).items()}


def _rebuild(path: Path) -> None:
    """Replace a downloaded database, of which only the tables that we read are consistent, by those tables."""
    with snapshot.opened(path, None) as source:
        path.unlink()
        with closing(sqlite3.connect(path)) as target:
            target.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=0")
            for table, columns in _COLUMNS.items():
                _require_columns(source, table)
                target.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
                places = ", ".join("?" * len(columns))
                target.executemany(f"INSERT INTO {table} VALUES ({places})", _rows(source, table, MAX_ROWS))
            target.commit()


_POLICY = FetchPolicy(
    check=_read, rewriting=Rewriting.CUMULATIVE, limit=MAX_DATABASE, sqlite_tables=tuple(_COLUMNS), rebuild=_rebuild
)
_WAL_POLICY = FetchPolicy(rewriting=Rewriting.ROUTINE, is_wal=True)


class DatabaseReader(Reader):
    """The reader of a database that is named like MLflow's, or of any SQLite file that the user names."""

    format = "mlflow-db"

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        if not (_NAME.fullmatch(name) or (named and folder.heads.get(name, b"").startswith(MAGIC))):
            return None
        return [each for each in (name, name + WAL) if each in folder.files]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return {name: _POLICY if name == file else _WAL_POLICY for name in entries}

    def __init__(self, id: RunId, file: str | None) -> None:
        super().__init__(id, file)
        self._runs: _Runs | None = None  # from the last versions that could be read
        self._tried: object = None
        self._problem: Problem | None = None

    def read_runs(self, reading: Reading) -> list[Run]:
        self._update(reading)
        if self._problem:
            reading.report(self._problem)
        if not self._runs:
            why = "It has not been read." if self._runs is None else "It holds no runs."
            return [self.run(format="mlflow", state=State.WAITING, evidence=why)]
        return [self.run(**{"id": replace(self.id, part=run), "name": run} | each) for run, each in self._runs.items()]

    def _update(self, reading: Reading) -> None:
        """Read the database again if it or its write-ahead log changed, or a commit was in progress."""
        assert self.file
        files, wal = reading.files, self.file + WAL
        version, wal_version = reading.version(self.file), reading.version(wal)
        if version is None or (version, wal_version) == self._tried:
            return
        self._tried, self._problem = (version, wal_version), None
        checked = files.checked.get(self.file)
        if checked and checked.version == version and not wal_version:
            self._runs = checked.result
            return
        try:
            self._runs = _read(files.path(self.file), files.path(wal) if wal_version else None)
        except PARSE_ERRORS as error:
            self._problem = problem_with(self.file, error)
            if self._problem.kind == ProblemKind.UNREADABLE or isinstance(error, InCommit):
                self._tried, reading.retry_soon = None, True
