"""A run's state by its planned end, and by the evidence that outranks that."""

import os
import time

import pytest
from support import age
from support.cryodrgn_files import config, start
from support.saved_settings import table, write_files

from expmonitor.analysis.curves.progress import seconds_left
from expmonitor.readers.logs.reader import TAIL

CRASH = 'Traceback (most recent call last):\n  File "a.py", line 1\nOSError: disk full\n'


def stepped(params, steps, name="loss"):
    return {"config.json": params, "metrics.csv": table("step", steps, name)}


def batches(params, count):
    rows = "".join(f"{step},{step // 4},0.5\n" for step in range(count))
    return {"config.json": params, "metrics.csv": "step,epoch,loss\n" + rows}


def printed(form, counts, end=""):
    return {"train.log": "".join(form.format(count) + "\n" for count in counts) + end}


def nested(last_batch):
    places = [(epoch, batch) for epoch in (1, 2, 3) for batch in (10, 20, 30, 40) if (epoch, batch) <= (3, last_batch)]
    return printed("Epoch [{0[0]}/3], Step [{0[1]}/40], Loss: 0.5", places)


def mlflow(name):
    meta = f"run_id: {name}\nrun_name: r\nexperiment_id: '1'\nartifact_uri: a\nstart_time: 1700000000000\nstatus: 3\n"
    return {"meta.yaml": meta, "metrics/loss": "1700000001000 3 0\n1700000002000 2 1\n"}


@pytest.mark.parametrize(
    ("files", "is_finished"),
    [
        (stepped({"runner": {"train_cfg": {"max_iters": 30}}}, [10, 20, 30]), True),
        (stepped({"trainSteps": 200}, [49, 99, 149, 199]), True),
        (stepped({"train_iters": 35}, [10, 20, 30]), True),
        (stepped({"max_steps": 40}, [0, 10, 20, 30]), True),
        (stepped({"max_steps": 40}, [10, 20, 30]), False),
        (stepped({"max_steps": 100}, [1, 60]), False),
        (stepped({"scheduler": {"total_steps": 30}}, [10, 20, 30]), False),
        (stepped({"total_timesteps": 100, "num_steps": 32}, [32, 64, 96, 128], "reward"), True),
        (stepped({"total_timesteps": 1000, "num_steps": 64}, [32, 64], "reward"), False),
        (stepped({"n_epochs": 4}, range(4)), True),
        (stepped({"n_epochs": 4}, range(1, 4)), False),
        (stepped({"n_epochs": 4}, range(9)), False),
        (batches({"trainer": {"max_epochs": 3}}, 12), True),
        (batches({"trainer": {"max_epochs": 3}}, 10), False),
        ({"log.csv": "step,total_steps,loss\n10,30,0.5\n20,30,0.4\n30,30,0.3\n"}, True),
        ({"log.csv": "step,total_steps,loss\n10,10,0.5\n20,20,0.4\n30,30,0.3\n"}, False),
        (printed("Epoch {}/10 loss: 0.5", range(1, 11)), True),
        (printed("Epoch {}/10 loss: 0.5", range(10)), True),
        (printed("Epoch {}/10 loss: 0.5", range(1, 10)), False),
        (printed("Epoch {}/10\nloss: 0.5", range(1, 10), "Epoch 10/10\n"), False),
        (printed("Epoch {}/3\n50/50 [======] - 1s 2ms/step - loss: 0.5", range(1, 4)), True),
        (printed(" iteration {:8}/     500 | lm loss: 2.5E+00 |", range(100, 501, 100)), True),
        (printed(" iteration {:8}/     500 | lm loss: 2.5E+00 |", range(100, 401, 100)), False),
        (printed("Epoch 1 step {}/40 loss: 0.5", range(10, 41, 10)), False),
        (stepped({"max_steps": 30, "return_dict": True}, [10, 20, 30]), True),
        (printed("epoch: 1 step: {} loss: 0.5", [0]) | {"config.json": {"epochs": 1}}, False),
        (printed("Epoch {}/10 loss: 0.5", range(1, 5), "Epoch 00004: early stopping\ntest loss: 0.6\n"), True),
        (printed("Epoch {}/10 loss: 0.5", range(1, 5), "EarlyStopping counter: 1 out of 7\n"), False),
        (printed("step {} loss: 0.5", range(1, 5), "Training complete.\n"), True),
        (printed("step {} loss: 0.5", range(1, 5), "Training complete.\nstep 5 loss: 0.4\n"), False),
        ({"train.log": "cfg = dict(max_iters=30)\nstep 10 loss: 3.5\nstep 20 loss: 2.5\nstep 30 loss: 1.5\n"}, True),
        (batches({}, 12) | {"slurm-7.out": "trainer:\n  max_epochs: 3\n"}, True),
        (batches({}, 12) | {"slurm-7.out": "warmup_epochs: 3\nmax_epochs: 9\n"}, False),
        (batches({}, 12) | {"slurm-7.out": "python train.py --num-epochs 3\n"}, True),
        (batches({}, 12) | {"slurm-7.out": "--warmup-epochs 3 scheduler.max_epochs=3\n"}, False),
        ({"config.json": {"max_steps": 4}, "metrics.csv": table("step", range(4), "value_loss")}, True),
        (nested(40), True),
        (nested(20), False),
    ],
)
def test_a_run_at_its_planned_end_is_finished_but_not_certainly(runs, read, files, is_finished):
    run = read(write_files(runs, files))
    assert run.state == ("finished" if is_finished else "running")
    assert not (is_finished and run.is_certain)


@pytest.mark.parametrize(("log", "state"), [(CRASH, "failed"), ("done\n", "finished")])
def test_a_trackers_finished_yields_to_a_crash(runs, read, log, state):
    write_files(runs / "mlruns/1", {"meta.yaml": "experiment_id: '1'\nname: demo\nartifact_location: a\n"})
    write_files(runs / "mlruns/1" / (name := "b" * 32), mlflow(name))
    write_files(runs, {"slurm-7.out": f"logging to mlruns/1/{name}\n{log}"})
    assert read(runs).state == state


@pytest.mark.parametrize("log", ["out/slurm-7.out", "slurm-7.out", "out/console.txt"])
def test_a_cryodrgn_job_that_crashed_at_its_start_has_failed(runs, read, log):
    text = f"cryodrgn train_vae a.mrcs -o {runs}/out\n{CRASH}Starting cleanup\nLoading modules\n"
    write_files(runs, {"out/run.log": start(), "out/config.yaml": config().decode(), log: text})
    run = read(runs)
    assert run.state == "failed" and "disk full" in run.evidence


@pytest.mark.parametrize(("output", "state"), [("epilogue\n", "failed"), ("step 3 loss=0.1\n", "running")])
def test_only_progress_in_the_output_clears_an_ending_in_the_errors(runs, read, output, state):
    age(write_files(runs, {"metrics.csv": table("step", [1, 2]), "slurm-7.err": CRASH}), 200)
    assert read(write_files(runs, {"slurm-7.out": output})).state == state


def test_new_data_clears_an_ending_although_the_log_is_still_written(runs, follow, monkeypatch):
    monkeypatch.setattr("expmonitor.runs.state.SHUTDOWN_SECONDS", 0)
    update = follow(age(write_files(runs, {"metrics.csv": table("step", [1, 2]), "slurm-7.out": CRASH}), 20) or runs)
    assert update()[0].state == "failed"
    write_files(runs, {"metrics.csv": table("step", [1, 2, 3]), "slurm-7.out": CRASH + "working\n"})
    assert update()[0].state == "running"


@pytest.mark.parametrize(
    ("log", "state"),
    [("train.log", "failed"), ("stderr.log", "failed"), ("log.txt", "failed"), ("upload.log", "running")],
)
def test_a_crash_in_the_main_log_counts_although_it_prints_no_metrics(runs, follow, log, state):
    for name, text in {"a": "starting up\n" + CRASH, "b": "starting up\n"}.items():
        write_files(runs / name, {"metrics.csv": table("step", [1, 2]), log: text})
    crashed, healthy = follow(runs)()
    assert (crashed.state, healthy.state) == (state, "running")
    assert ("disk full" in crashed.evidence) == (state == "failed")


def test_a_crash_appended_to_a_log_that_was_empty_is_found(runs, follow):
    update = follow(write_files(runs, {"metrics.csv": table("step", [1, 2]), "train.log": ""}))
    assert [run.state for run in update()] == ["running"]
    write_files(runs, {"train.log": CRASH})
    assert [run.state for run in update()] == ["failed"]


def test_a_table_without_time_stamps_gets_its_time_left_from_watching(runs, follow):
    update, now, left = follow(write_files(runs, stepped({"max_steps": 100}, [1, 2]))), int(time.time()), []
    for step, seconds_ago in [(10, 1020), (20, 1010), (30, 10), (40, 0)]:  # One step a second, with a pause.
        write_files(runs, {"metrics.csv": table("step", range(1, step + 1))})
        age(runs, 2000)
        os.utime(runs / "metrics.csv", (now - seconds_ago,) * 2)
        left.append(seconds_left(update()[0]))
    assert (left[0], left[-1]) == (None, 60)


def test_a_run_without_curves_names_what_was_not_understood(runs, read):
    write_files(runs, {"notes.csv": "some words\nmore words\n"})
    assert read(runs / "notes.csv").evidence == "No data could be read from notes.csv."


def test_a_printed_total_is_the_last_step(runs, cli):
    (run,) = cli("list", "--json", write_files(runs, printed("iteration {}/500 loss: 0.5", [10, 20, 30]))).json
    assert (run["state"], run["last_step"]) == ("running", 500)


def test_an_ending_before_the_tail_of_a_remote_log_is_found(runs, sshd, follow):
    text = CRASH + f"copied a file to {runs}/out/a\n" * (TAIL // 10)
    write_files(runs, {"out/a/metrics.csv": table("step", [1, 2]), "slurm-7.out": text})
    update = follow(f"cluster:{runs}", scheduler=False)
    update()
    assert [run.state for run in update()] == ["failed"]
