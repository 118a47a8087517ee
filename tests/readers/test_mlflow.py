"""MLflow's file store and its database."""

import math
import os
import shutil
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest
from support.mlflow_stores import A, B, C, add_points, add_run, experiment_files, milliseconds, new_database, run_files
from support.specimens import lay_down
from support.writers import BEGAN

from expmonitor.readers.mlflow import database as store
from expmonitor.readers.mlflow import snapshot
from expmonitor.sync.cache.store import Cache

both_ways = pytest.mark.parametrize("prefix", ["", "cluster:"])
LOSS = {"loss": [(1, 4, 1), (2, 3, 2)]}


def points(run, name="loss"):
    return list(zip(run.series[name].step.tolist(), run.series[name].values.tolist(), strict=True))


def in_files(runs, run=A, **fields):
    return lay_down(lay_down(runs / "mlruns/1", experiment_files()) / run, run_files(**fields))


def in_database(runs, run=A, **fields):
    with closing(new_database(runs / "mlflow.db")) as database:
        add_run(database, run, **fields)


both_stores = pytest.mark.parametrize("write", [in_files, in_database])


@pytest.fixture
def job(runs, closing):
    """Gives the writer's connection to a database with one run."""

    def begin(journal_mode="DELETE"):
        add_run(database := closing(new_database(runs / "mlflow.db", journal_mode)), A, metrics=LOSS)
        return database

    return begin


@both_stores
@both_ways
def test_a_run_is_found_whole_and_opens_offline(sshd, runs, read, session, write, prefix):
    values = [1.5, math.nan, math.inf, -math.inf, 0]
    write(
        runs,
        name="1e-3",
        status="KILLED",
        params={"lr": "1e-3", "model/depth": "10", "note": "", "act": "relu"},
        tags={"data/set": "v2", "mlflow.user": "ada"},
        metrics={"train/a/loss": [(step, value, step) for step, value in enumerate(values)]},
    )
    for run in (read(f"{prefix}{runs}"), *(session(f"{prefix}{runs}").runs() if prefix else ())):
        assert (run.name, run.format, run.state, run.problems) == ("1e-3", "mlflow", "aborted", ())
        assert run.params == {"lr": 0.001, "model/depth": 10, "note": "", "act": "relu"}
        assert run.tags == ("data/set=v2", "experiment=tiny")
        np.testing.assert_array_equal(run.series["train/a/loss"].values, values)
        assert run.series["train/a/loss"].time.tolist() == [BEGAN + step for step in range(5)]


@both_stores
@pytest.mark.parametrize(
    ("logged", "shown"),
    [
        ([(3, 7, 3), (1, 9, 1), (2, 8, 2)], [(1, 9), (2, 8), (3, 7)]),  # stored out of order
        ([(1, 9, 1), (2, 7, 3), (3, 8, 2)], [(1, 9), (2, 8), (3, 7)]),  # logged out of order
        ([(1, 9, 1), (2, 8, 2), (3, 7, 3), (9, 5, 2), (10, 4, 3)], [(1, 9), (2, 5), (3, 4)]),  # resumed
    ],
)
def test_order_and_restarts(runs, read, write, logged, shown):
    write(runs, metrics={"loss": logged})
    assert points(read(runs)) == shown


@both_stores
def test_values_without_steps_are_counted(runs, read, write):
    write(runs, metrics={"loss": [(2, 7, 0), (1, 9, 0), (1, 8, 0)]})
    run = read(runs)
    assert (points(run), run.step_name) == ([(0, 9), (1, 8), (2, 7)], "row")


@both_stores
def test_values_without_steps_go_where_the_run_was(runs, read, write):
    loss, system = [(10, 3, 100), (20, 2, 200), (30, 1, 300)], [(25, 50, 0), (35, 60, 999)]
    write(runs, metrics={"loss": loss, "acc": [(11, 0.5, 0), (31, 0.9, 0)], "system/gpu": system})
    run = read(runs)
    assert (points(run, "acc"), points(run, "system/gpu")) == ([(100, 0.5), (300, 0.9)], [(200, 50), (300, 60)])
    assert (run.step, run.step_name) == (300, "step")


@both_ways
def test_a_file_store_is_followed(sshd, runs, follow, prefix):
    folder, update = in_files(runs, metrics=LOSS), follow(f"{prefix}{runs}")
    update()
    with (folder / "metrics/loss").open("a") as file:
        file.write(f"{milliseconds(3)} 2.0 3 my data 4f2a\n{milliseconds(4)} 1.0 4")
    lay_down(folder, run_files(status="FAILED", params={"late": 1}, metrics={"val/top/1": [(3, 0.5, 3)]}))
    (run,) = update()
    assert (points(run), points(run, "val/top/1")) == ([(1, 4), (2, 3), (3, 2)], [(3, 0.5)])
    assert (run.state, run.params, run.problems) == ("failed", {"late": 1}, ())
    lay_down(folder, run_files(stage="deleted"))
    assert update() == []


def test_a_bad_line_costs_only_itself(runs, read):
    lay_down(in_files(runs, metrics=LOSS), {"metrics/loss": b"1000 4.0 1\n2000 \xff 2\n3000 2.0 3\n"})
    run = read(runs)
    assert points(run) == [(1, 4), (3, 2)] and "is skipped" in run.problems[0]


def test_artifacts_models_and_trash_are_left_alone(sshd, runs, follow):
    table = {"artifacts/metrics.csv": b"step,loss\n1,2\n2,1\n"}
    lay_down(in_files(runs, metrics=LOSS, tags={"mlflow.log-model.history": "[]"}), table)
    lay_down(runs / "mlruns/2" / B, table)  # of a run in a database
    lay_down(runs / f"mlruns/1/models/m-{C}", run_files(metrics=LOSS) | table)
    lay_down(runs / "mlruns/1/datasets" / C, {"meta.yaml": b"name: data\n"})
    lay_down(runs / "mlruns/.trash/3" / C, run_files(metrics=LOSS))
    lay_down(runs / "recipe", {"meta.yaml": b"name: conda\n", "metrics/a": b"1 2 3\n"})
    assert [run.location for run in follow(f"cluster:{runs}")()] == [f"cluster:{runs}/mlruns/1/{A}"]
    fetched = {name for copy in Cache().copies([]) for name in copy.manifest.files}
    assert fetched == {"meta.yaml", "metrics/loss", "tags/mlflow.runName"}


@both_ways
def test_each_run_of_a_database_is_a_part(sshd, runs, job, follow, read, prefix):
    database = job()
    add_run(database, B, name="second", metrics={"loss": [(500, 1, 1)]})
    add_run(database, C, stage="deleted")
    add_run(database, "d" * 32, within=2)
    place = f"{prefix}{runs}/mlflow.db"
    found = {run.location: run.written for run in follow(f"{prefix}{runs}")()}
    assert found == {f"{place}#{A}": BEGAN + 2, f"{place}#{B}": BEGAN + 500}
    assert read(f"{place}#{B}").name == "second"


@both_ways
@pytest.mark.parametrize("journal_mode", ["DELETE", "PERSIST", "WAL"])
def test_a_database_is_followed_and_never_touched(sshd, runs, job, follow, prefix, journal_mode):
    database, update = job(journal_mode), follow(f"{prefix}{runs}")
    assert points(update()[0]) == [(1, 4), (2, 3)]
    add_points(database, A, "loss", [(3, 2, 3)])
    database.commit()
    database.execute("BEGIN EXCLUSIVE")  # a reader that took a lock would wait for ever
    before = {path: path.read_bytes() for path in runs.iterdir()}
    assert points(update()[0]) == [(1, 4), (2, 3), (3, 2)]
    assert before == {path: path.read_bytes() for path in runs.iterdir()}
    add_points(database, A, "loss", [(4, 1, 4)])
    database.commit()
    database.close()
    (run,) = update()
    assert (len(points(run)), run.problems, run.attempts) == (4, (), 0) and "purged" not in run.evidence


@both_ways
def test_a_half_made_change_is_never_shown(sshd, runs, job, follow, prefix):
    database, update = job(), follow(f"{prefix}{runs}")
    add_points(database, A, "long", [(step, 1, step) for step in range(5000)])
    database.commit()
    update()
    database.execute("PRAGMA cache_size=1")  # so that pages reach the file before the commit
    database.execute("UPDATE metrics SET is_nan = 1")
    os.utime(runs / "mlflow.db", (BEGAN, BEGAN))
    (run,) = update()
    assert run.series["long"].values.tolist() == [1] * 5000 and "half-made" in run.problems[0]
    database.rollback()
    (run,) = update()
    assert (run.series["long"].values.tolist(), run.problems) == ([1] * 5000, ())


@both_ways
@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_a_busy_writer_shows_only_whole_commits(sshd, runs, job, follow, prefix, journal_mode):
    job(journal_mode).close()
    update, stop = follow(f"{prefix}{runs}"), threading.Event()

    def write():
        with closing(sqlite3.connect(runs / "mlflow.db")) as database:
            database.execute("PRAGMA wal_autocheckpoint=50")
            for turn in range(300):
                for key in "ab":
                    add_points(database, A, key, [(step, step, step) for step in range(50 * turn, 50 * turn + 50)])
                database.commit()
                if stop.wait(0.005):
                    break

    (writer := threading.Thread(target=write)).start()
    try:
        seen = [update()[0] for _ in range(15)]
    finally:
        stop.set()
        writer.join()
    for run in (run for run in [*seen, *update()] if "a" in run.series):
        assert points(run, "a") == points(run, "b") == [(step, step) for step in range(len(run.series["a"]))]
    assert "a" in update()[0].series


def test_a_log_of_another_age_is_refused(runs, job, read, tmp_path):
    database = job("WAL")
    add_points(database, A, "long", [(step, 1, step) for step in range(3000)])
    database.commit()
    database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    add_points(database, A, "loss", [(3, 2, 3)])
    database.commit()
    shutil.copy(runs / "mlflow.db-wal", tmp_path / "old")
    add_points(database, A, "loss", [(step, 1, step) for step in range(4, 3000)])
    database.commit()
    database.close()
    shutil.copy(tmp_path / "old", runs / "mlflow.db-wal")
    run = read(runs)
    assert not run.series and "are inconsistent" in run.problems[0]


@pytest.mark.parametrize(
    "change",
    [
        "DROP TABLE runs",
        "ALTER TABLE tags RENAME TO t; CREATE VIEW tags AS WITH RECURSIVE n(a) AS (SELECT 1 UNION ALL SELECT a FROM n) "
        "SELECT a AS key, a AS value, a AS run_uuid FROM n",
        "DROP TABLE tags; CREATE TABLE tags (key, run_uuid, value AS (zeroblob(1e9)))",
    ],
)
def test_another_database_is_called_that(runs, job, follow, read, change):
    (database := job()).executescript(change)
    database.close()
    (runs / "mlflow.db").rename(runs / "study.sqlite")
    assert not any(run.format for run in follow(runs)())
    assert "an SQLite database, but not MLflow's" in read(runs / "study.sqlite").problems[0]


@pytest.mark.parametrize(
    ("module", "limit", "value"), [(snapshot, "MAX_DATABASE", 9), (snapshot, "MAX_SECONDS", -1), (store, "MAX_ROWS", 9)]
)
def test_limits(runs, read, monkeypatch, module, limit, value):
    in_database(runs, metrics={"loss": [(step, 1, step) for step in range(1000)]})
    monkeypatch.setattr(module, limit, value)
    run = read(runs)
    assert not run.series and "limit" in run.problems[0]
