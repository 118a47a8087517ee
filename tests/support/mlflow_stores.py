"""MLflow's two stores, as MLflow 3 writes them. A point is (seconds since BEGAN, value, step)."""

import math
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import yaml

from support.writers import BEGAN

A, B, C = "a" * 32, "b" * 32, "c" * 32
_STATUSES = {"RUNNING": 1, "SCHEDULED": 2, "FINISHED": 3, "FAILED": 4, "KILLED": 5}
_SCHEMA = """
CREATE TABLE experiments (experiment_id INTEGER PRIMARY KEY, name VARCHAR(256), lifecycle_stage VARCHAR(32));
CREATE TABLE runs (run_uuid VARCHAR(32) PRIMARY KEY, name VARCHAR(250), status VARCHAR(9), start_time BIGINT,
    end_time BIGINT, lifecycle_stage VARCHAR(20), experiment_id INTEGER);
CREATE TABLE params (key VARCHAR(250), value VARCHAR(8000), run_uuid VARCHAR(32), PRIMARY KEY (key, run_uuid));
CREATE TABLE tags (key VARCHAR(250), value VARCHAR(8000), run_uuid VARCHAR(32), PRIMARY KEY (key, run_uuid));
CREATE TABLE metrics (key VARCHAR(250), value FLOAT NOT NULL, timestamp BIGINT, run_uuid VARCHAR(32), step BIGINT,
    is_nan BOOLEAN, PRIMARY KEY (key, timestamp, step, run_uuid, value, is_nan));
INSERT INTO experiments VALUES (1, 'tiny', 'active'), (2, 'dropped', 'deleted');
"""


def milliseconds(seconds):
    return round(1000 * (BEGAN + seconds))


def run_files(name="first", status="RUNNING", params=(), tags=(), metrics=(), stage="active"):
    meta = {"artifact_uri": "file:///artifacts", "end_time": None, "experiment_id": "1", "lifecycle_stage": stage}
    meta |= {"run_id": A, "run_name": name, "start_time": milliseconds(0), "status": _STATUSES[status]}
    files = {"meta.yaml": yaml.safe_dump(meta | {"tags": [], "user_id": "ada"})}
    files |= {f"tags/{key}": text for key, text in ({"mlflow.runName": name} | dict(tags)).items()}
    files |= {f"params/{key}": str(value) for key, value in dict(params).items()}
    for key, points in dict(metrics).items():
        files[f"metrics/{key}"] = "".join(f"{milliseconds(at)} {float(value)} {step}\n" for at, value, step in points)
    return {path: text.encode() for path, text in files.items()}


def experiment_files(name="tiny"):
    return {"meta.yaml": yaml.safe_dump({"experiment_id": "1", "lifecycle_stage": "active", "name": name}).encode()}


def new_database(path, journal_mode="DELETE"):
    database = sqlite3.connect(path)
    database.executescript(f"PRAGMA journal_mode={journal_mode}; {_SCHEMA}")
    return database


def add_points(database, run, key, points):
    for at, value, step in points:
        stored = 0 if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))
        row = key, stored, milliseconds(at), run, step, math.isnan(value)
        database.execute("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?)", row)


def add_run(database, run, name="first", status="RUNNING", params=(), tags=(), metrics=(), stage="active", within=1):
    row = run, name, status, milliseconds(0), stage, within
    database.execute("INSERT INTO runs VALUES (?, ?, ?, ?, NULL, ?, ?)", row)
    for table, pairs in (("params", params), ("tags", {"mlflow.runName": name} | dict(tags))):
        rows = [(key, str(value), run) for key, value in dict(pairs).items()]
        database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)
    for key, points in dict(metrics).items():
        add_points(database, run, key, points)
    database.commit()


def database_bytes(run, **fields):
    with tempfile.TemporaryDirectory() as folder:
        with closing(new_database(path := Path(folder, "mlflow.db"))) as database:
            add_run(database, run, **fields)
            # Two that differ must differ in their count of commits, as two versions of one file do.
            for count in range(sum(map(len, fields.get("metrics", {}).values()))):
                database.execute(f"PRAGMA user_version={count}")
        return path.read_bytes()
