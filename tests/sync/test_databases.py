"""An MLflow database comes over SSH as one committed version, however busy its job is."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from support.mlflow_stores import A, B, add_points, add_run, new_database

from expmonitor import ExpMonitor


def count(steps):
    return [(step, step, step) for step in steps]


@pytest.mark.parametrize("fate", ["purge", "rerun", "log purged"])
def test_points_that_are_only_in_the_write_ahead_log_are_kept(sshd, runs, follow, tmp_path, fate):
    with closing(new_database(tmp_path / "mlflow.db", "WAL")) as database:
        add_run(database, A, metrics={"loss": count(range(3))})
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        add_points(database, A, "loss", count(range(3, 9)))
        database.commit()
        for name in ("mlflow.db", "mlflow.db-wal"):
            shutil.copy(tmp_path / name, runs)
    update = follow(f"cluster:{runs}")
    assert update()[0].step == 8
    (runs / "mlflow.db-wal").unlink()
    if fate != "log purged":
        (runs / "mlflow.db").unlink()
    if fate == "rerun":
        with closing(new_database(runs / "mlflow.db")) as database:
            add_run(database, B, metrics={"loss": count(range(2))})
    (run,) = update()
    if run.attempts:
        run = ExpMonitor(f"cluster:{runs}/mlflow.db#attempt-1").run
    assert (run.series["loss"].values.tolist(), run.problems) == (list(range(9)), ())


@pytest.mark.parametrize("journal_mode", ["DELETE", "PERSIST", "WAL"])
def test_a_database_that_changes_faster_than_it_downloads(proxy, runs, follow, journal_mode, monkeypatch):
    monkeypatch.delattr(os, "pwrite", raising=False)  # Windows has none.
    with closing(new_database(runs / "mlflow.db", journal_mode)) as database:
        add_run(database, A, params={"lr": 0.5}, metrics={key: count(range(15_000)) for key in "ab"})
    stop, steps = threading.Event(), [15_000]

    def write():
        with closing(sqlite3.connect(runs / "mlflow.db")) as database:
            database.executescript(f"PRAGMA journal_mode={journal_mode}; PRAGMA wal_autocheckpoint=300")
            while not stop.wait(0.05):
                for key in "ab":
                    add_points(database, A, key, count(range(steps[0], steps[0] + 20)))
                database.commit()
                steps[0] += 20

    proxy.pause = 0.02  # The download takes dozens of commits.
    update = follow(f"cluster:{runs}")
    (writer := threading.Thread(target=write)).start()
    try:
        seen = [update()[0], update()[0]]
    finally:
        stop.set()
        writer.join()
    seen += update()
    for run in seen:
        assert (run.params["lr"], run.problems, run.attempts) == (0.5, (), 0)
        assert run.series["a"].values.tolist() == run.series["b"].values.tolist() == list(range(len(run.series["a"])))
    assert 15_000 <= len(seen[0].series["a"]) < len(seen[1].series["a"]) <= len(seen[2].series["a"]) == steps[0]
