"""Reading W&B's and MLflow's stores, beside each tracker's own reader.

The peers run in the Python that BENCH_TRACKERS_PYTHON names, which needs mlflow-skinny, sqlalchemy, alembic and a wandb
that still has its Python reader, such as 0.23. Without it, only expmonitor is measured.
"""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from statistics import median

import numpy as np
from support.mlflow_stores import milliseconds, new_database
from support.wandb_files import logged_rows, write_run

from benchmarks.measuring import race, report, time_text

PEER_PYTHON = os.environ.get("BENCH_TRACKERS_PYTHON")
# Each script defines read(), which returns the number of points. Its imports are not timed.
TIMED = """
import sys, time
began = time.process_time()
assert read(sys.argv[1]) >= int(sys.argv[2])
print(time.process_time() - began)
"""
OURS = """
import os
from expmonitor import open
os.environ["EXPMONITOR_CACHE_DIR"] += f"/{os.getpid()}"  # so that no saved parse is used
def read(path):
    return sum(len(series) for each in open(path).statuses for series in each.run.series.values())
"""
WANDB = """
import collections, json
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.internal.datastore import DataStore
def read(path):
    store, curves = DataStore(), collections.defaultdict(list)
    store.open_for_scan(path)
    while data := store.scan_data():
        for item in Record.FromString(data).history.item:
            curves[item.key or "/".join(item.nested_key)].append(json.loads(item.value_json))
    return sum(map(len, curves.values()))
"""
MLFLOW = """
import mlflow.store.tracking.sqlalchemy_store
def read(path):
    client = mlflow.MlflowClient(f"sqlite:///{path}")
    runs = client.search_runs(["0"])
    return sum(len(client.get_metric_history(run.info.run_id, key)) for run in runs for key in run.data.metrics)
"""
CREATE_MLFLOW_TABLES = "import mlflow, sys; mlflow.MlflowClient(f'sqlite:///{sys.argv[1]}').search_experiments()"


def reading_cpu(python, script, path, points):
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
    command = [python, "-c", script + TIMED, path, str(points)]
    return float(subprocess.check_output(command, cwd=path.parent, env=environment).split()[-1])


def compare(work, path, points, peer, script):
    ours = median(reading_cpu(sys.executable, OURS, path, points) for _ in range(3))
    if PEER_PYTHON:
        race(work, ours, peer, reading_cpu(PEER_PYTHON, script, path, points), 2)
    else:
        report(work, time_text(ours), "not measured: set BENCH_TRACKERS_PYTHON")


def wandb(folder):
    values = np.random.default_rng(0).random((100_000, 5)).tolist()
    rows = ({f"train/loss_{index}": value for index, value in enumerate(row)} for row in values)
    path = write_run(folder / "run", logged_rows(rows)) / "run-a1.wandb"
    compare("a W&B run of 100,000 rows, CPU", path, 500_000, "wandb's `DataStore`", WANDB)


def write_database(path):
    """Write 20 runs of 10 metrics and 5,000 steps, in MLflow's own tables if MLflow is installed."""
    if PEER_PYTHON:
        environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
        command = [PEER_PYTHON, "-c", CREATE_MLFLOW_TABLES, path]
        subprocess.run(command, cwd=path.parent, env=environment, check=True, capture_output=True)
    random = np.random.default_rng(0)
    with closing(sqlite3.connect(path) if PEER_PYTHON else new_database(path)) as database, database:
        database.execute("PRAGMA cache_size=-500000")
        for run in (f"{index:032x}" for index in range(20)):
            database.execute(
                "INSERT INTO runs (run_uuid, name, status, start_time, lifecycle_stage, experiment_id) "
                "VALUES (?, ?, 'FINISHED', ?, 'active', 0)",
                (run, run, milliseconds(0)),
            )
            points = [
                (f"loss_{index}", value, milliseconds(step), run, step)
                for step, row in enumerate(random.random((5000, 10)).tolist())
                for index, value in enumerate(row)
            ]
            insert = "INSERT INTO {} (key, value, timestamp, run_uuid, step, is_nan) VALUES (?, ?, ?, ?, ?, 0)"
            database.executemany(insert.format("metrics"), points)
            if PEER_PYTHON:
                database.executemany(insert.format("latest_metrics"), points[-10:])
        if PEER_PYTHON:
            database.execute("UPDATE runs SET user_id = 'ada', artifact_uri = 'artifacts'")
    return path


def mlflow(folder):
    compare("`mlflow.db` with 1M points, CPU", write_database(folder / "mlflow.db"), 10**6, "`MlflowClient`", MLFLOW)


CASES = (wandb, mlflow)
