"""The x of a table's points, whether its rows come at once or one by one."""

import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import age

from expmonitor.readers.decoders.tables.column_roles import AxisColumns
from expmonitor.readers.decoders.tables.delimited import Delimited
from expmonitor.readers.decoders.tables.json_logs import JsonLines, RecordTable
from expmonitor.readers.decoders.tail import ReadAgain


def parsed(pieces, parser):
    try:
        for piece in pieces:
            parser.lines(piece)
    except ReadAgain as again:
        return parsed(pieces, again.args[0])
    return parser.records.table if isinstance(parser, JsonLines) else parser.table


def summary(table):
    axes = {name: (s.step, s.values, s.time, s.epoch, s.restarts) for name, s in table.series().items()}
    return table.step_name, str(axes)


def table_of(rows):
    """From CSV text, or from records."""
    kind = Delimited if isinstance(rows, str) else JsonLines
    lines = [f"{line}\n" for line in (rows.split() if isinstance(rows, str) else map(json.dumps, rows))]
    whole = parsed(["".join(lines)], kind())
    assert summary(parsed(lines, kind())) == summary(whole)
    return whole


def points(table, name):
    series = table.series()[name]
    return list(zip(series.step.tolist(), series.values.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "word", "steps"),
    [
        ("time/iterations,time/total_timesteps,r 1,64,0 2,128,0", "step", [64, 128]),
        ("Epoch,TotalEnvInteracts,r 0,400,0 1,800,0", "step", [400, 800]),
        ("timesteps_total,training_iteration,r 400,1,0 800,2,0", "step", [1, 2]),
        ("Episode,frame,r 1,70,0 2,95,0", "episode", [1, 2]),
        ("episode,steps,total_steps,r 1,70,70,0 2,20,90,0", "step", [70, 90]),
        ("episode,steps,r 1,20,0 2,70,0 3,30,0", "episode", [1, 2, 3]),
        ("episode,steps,r 1,200,0 2,200,0", "episode", [1, 2]),
        ("episode,step,r 1,20,0 2,70,0 3,70,0 4,90,0", "step", [20, 70, 70, 90]),
        ("r,l,t 0,7,0.1 0,3,0.2 0,5,0.4", "step", [7, 10, 15]),
        ("epoch,r 1,0 2,0", "epoch", [1, 2]),
        ("a,r 5,0 6,0", "row", [0, 1]),
    ],
)
def test_what_x_counts(text, word, steps):
    table = table_of(text)
    assert (table.step_name, table.series()["r"].step.tolist()) == (word, steps)


def test_time_steps_can_still_be_asked_for_by_name():
    assert points(table_of("total_timesteps,r 8,0"), "total_timesteps") == [(8, 8)]


@pytest.mark.parametrize("counts", [(4, 8, 12), (0, 0, 0), (0, 1, 2)])
def test_validation_that_counts_differently_stands_at_the_last_training_step(counts):
    rows = []
    for turn, count in enumerate(counts, 1):
        rows.append({"step": 12 * turn, "epoch": 4 * turn, "loss": 1 / turn, "time": 2.0, "data_time": 1.0})
        rows.append({"step": count, "mIoU": turn, "time": 0.5, "data_time": 0.25})
    table = table_of(rows)
    assert points(table, "mIoU") == [(12, 1), (24, 2), (36, 3)]
    assert points(table, "time") == [(12, 2), (24, 2), (36, 2)]
    assert points(table, "val/data_time") == [(12, 0.25), (24, 0.25), (36, 0.25)]
    assert not any(each.restarts or each.time is not None for each in table.series().values())


@pytest.mark.parametrize(
    ("text", "name", "steps"),
    [
        ("step,loss,acc 100,1, 130,1, 100,,5 230,1, 200,,6", "acc", [100, 200]),  # a late evaluation
        ("step,loss,acc 1,1, 50,1, 1,1,5 2,1,6", "acc", [1, 2]),  # a restart that logs more
        ("step,loss,acc 1,1, 1,,4 50,1, 1,,5", "acc", [1, 1]),  # a restart that begins by evaluating
        ("step,loss,tune_loss 1,1, 50,1, 1,,5 2,,6", "tune_loss", [1, 2]),  # a second stage
        ("step,phase,loss 40,train,1 1,val,2 80,train,1 2,val,2", "val/loss", [40, 80]),
    ],
)
def test_other_rows_that_go_back(text, name, steps):
    assert table_of(text).series()[name].step.tolist() == steps


@pytest.mark.parametrize("key", ["phase", "Mode", "SPLIT"])
def test_a_phase_in_any_letter_case(key):
    rows = [{"Iter": 9, key: "Training", "loss": 1}, {"Iter": 3, key: "VAL", "loss": 2}]
    for table in (table_of(rows), table_of(f"Iter,{key},loss 9,Training,1 3,VAL,2")):
        assert (points(table, "training/loss"), points(table, "val/loss")) == ([(9, 1)], [(9, 2)])


@pytest.mark.parametrize(
    ("steps", "logged", "seconds"),
    [
        (range(6), [10, 20, 30, 11, 22, 33], [10, 20, 30, 41, 52, 63]),
        (range(7), [10, 20, 30, 10, 20, 10, 20], [10, 20, 30, 40, 50, 60, 70]),
        ([1, 2, 3, 4, 3, 4], [10, 20, 30, 40, 30, 40], [10, 20, 40, 50]),  # restored from a checkpoint
        (range(6), [10, 11, 12, 10, 11, 12], None),  # durations
        (range(6), [30, 10, 11, 12, 13, 14], None),
    ],
)
def test_a_clock_that_starts_again_goes_on(steps, logged, seconds):
    rows = [{"iteration": step, "elapsed_time": time, "loss": 1} for step, time in zip(steps, logged, strict=True)]
    time = table_of(rows).series()["loss"].time
    assert (None if time is None else time.tolist()) == seconds


NAMES = ("step", "epoch", "episode", "time", "loss", "acc", "lr")


@settings(max_examples=150, derandomize=True)
@given(st.lists(st.dictionaries(st.sampled_from(NAMES), st.sampled_from([0, 1, 2, 5, 30, 60]), min_size=1), max_size=9))
def test_any_rows_give_the_same_one_by_one(rows):
    rows = [{"step": 3, "loss": 1.0}, *rows]
    plan = AxisColumns.of(name for row in rows for name in row)
    whole, single = RecordTable(plan), RecordTable(plan)
    whole.add(rows)
    for row in rows:
        single.add([row])
    assert summary(single.table) == summary(whole.table)


def test_list_says_what_a_run_counts(runs, cli):
    for name, header in (("a", "epoch"), ("b", "width")):
        (runs / name).mkdir()
        (runs / name / "metrics.csv").write_text(f"{header},loss\n4,1\n5,1\n")
    age(runs, 60)
    assert cli("list", runs / "b").out.split()[3] == "row"
    assert "epoch 5" in (both := cli("list", runs).out) and "row 1" in both


def test_one_more_row_of_a_resumed_table_builds_no_array_of_the_tables_length():
    steps = [*range(60_000), *range(50_000, 100_000)]
    parser = Delimited()
    parser.lines("step,loss,acc\n" + "".join(f"{step},1,{'' if step % 1000 else 2}\n" for step in steps))
    parser.table.series()
    tracemalloc.start()
    parser.lines("100000,1,\n")
    series = parser.table.series()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(series["loss"]), series["loss"].restarts, len(series["acc"])) == (100_001, (50_000,), 100)
    assert peak < 100_000  # One array of the steps takes 800 kB.
