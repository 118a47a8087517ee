"""W&B run folders, as wandb itself writes them and in small files of its messages."""

import gc
import json
import random
import shutil

import numpy as np
import pytest
from support import eventually, sample
from support.wandb_files import BLOCK, framed, items, logged_rows, record, row, run_wandb, sample_of_machine, write_run
from support.writers import scalar_record

from expmonitor import MonitorError
from expmonitor.charts.chart import PlotOptions, StyledRun
from expmonitor.charts.compare.filters import Query
from expmonitor.charts.compare.results import default_objective
from expmonitor.charts.context import PlotContext
from expmonitor.charts.pages import overview_specs
from expmonitor.readers.wandb import batches
from expmonitor.readers.wandb.framing import Framing
from expmonitor.readers.wandb.run_file import RunFile

ROWS = 400
SCRIPT = f"""
import numpy as np, wandb
settings = wandb.Settings(x_stats_sampling_interval=0.1, console="wrap")
run = wandb.init(name="first", tags=["base"], config={{"lr": 0.1, "model": {{"width": 8}}}}, settings=settings)
run.define_metric("val/*", step_metric="val_step")
for step in range({ROWS}):
    values = {{"loss": float("nan") if step == 7 else 1 / (step + 1), "grad": {{"norm": {{"top": step}}}}}}
    if step % 100 == 0:
        values |= {{"val/acc": step / 1000, "val_step": 2 * step, "answer": f"é{{step}}" * 20_000}}
        values["weights"] = wandb.Histogram(np_histogram=([5, 5], [step, step + 1, step + 2]))
        values["views"] = [wandb.Image(np.full((4, 4, 3), step // 2 + n, "uint8"), caption=f"n{{n}}") for n in (0, 1)]
        print("reached", step)
    run.log(values, step=step)
run.log({{"talk": wandb.Table(["ask", "score"], [["why?", 2]]), "face": wandb.Image(np.zeros((4, 4, 3), "uint8"))}})
run.config.update({{"lr": 0.2, "late": [1, 2]}}, allow_val_change=True)
run.name, run.tags = "second", ("base", "Best")
raise RuntimeError("the loss exploded")
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return run_wandb(tmp_path_factory.mktemp("project"), SCRIPT, SLURM_JOB_ID="48151")


@pytest.fixture(scope="module")
def whole(written):
    (path,) = (written / "latest-run").glob("*.wandb")
    assert path.stat().st_size > 10 * BLOCK
    return path.read_bytes()


def points(series):
    return list(zip(series.step.tolist(), series.values.tolist(), strict=True))


def parsed(*pieces):
    file, done, held = RunFile(), 0, b""
    for piece in pieces:
        held += piece
        taken = file.feed(held, done)
        done, held = done + taken, held[taken:]
    return file


def shown(file):
    series = file.history.series(file.history.placed())
    curves = {name: (s.step.tobytes(), s.values.tobytes(), s.time.tobytes()) for name, s in series.items()}
    console = [log.path.read_bytes() for log in file.console.logs()]
    return curves, console, file.history.media, file.config, file.name, file.exit_code, file.problems


@pytest.mark.parametrize("prefix", ["", "cluster:"])
def test_a_run_that_wandb_wrote(sshd, read, written, prefix):
    run = read(f"{prefix}{written}")
    assert (run.format, run.name, run.tags, run.problems) == ("wandb", "second", ("base", "Best"), ())
    assert "offline-run-" in run.location
    assert run.params == {"lr": 0.2, "model/width": 8, "late": [1, 2]}
    assert run.state == "failed" and "the loss exploded" in run.evidence
    own = {name for name in run.series if not name.startswith("system/")}
    assert own == {"loss", "grad/norm/top", "val/acc", "weights"} and "system/proc.memory.rssMB" in run.series
    np.testing.assert_array_equal(run.series["loss"].values, [np.nan if s == 7 else 1 / (s + 1) for s in range(ROWS)])
    assert points(run.series["grad/norm/top"]) == [(step, step) for step in range(ROWS)]
    assert points(run.series["val/acc"]) == [(0, 0), (200, 0.1), (400, 0.2), (600, 0.3)]
    weights = run.series["weights"]
    np.testing.assert_allclose(weights.values[1], 100 + 2 * np.array(weights.quantiles))
    assert run.logs[0].path.read_text().startswith("reached 0\nreached 100\n")
    assert [(each.step, each.load().decode()) for each in run.media["answer"]] == [
        (step, f"é{step}" * 20_000) for step in (0, 100, 200, 300)
    ]
    assert [Query(text).admits(run, "") for text in ("tag=best", "base", "tag!=base")] == [True, True, False]


def test_media_come_on_demand_and_stay_for_offline(sshd, watch, session, written):
    watcher = watch(f"cluster:{written}")
    eventually(lambda: watcher.runs and watcher.runs[0].run.media)
    status = watcher.runs[0]
    picture, table = status.run.media["views/1"][2], status.run.media["talk"][0]
    assert (picture.step, picture.caption, picture.is_text, picture.version) == (200, "n1", False, None)
    for each in (picture, table):
        watcher.request_file(status.source, each.file)
    eventually(lambda: all(watcher.runs[0].run.media[tag][at].version for tag, at in (("views/1", 2), ("talk", 0))))
    watcher.close()
    sshd.stop()
    (run,) = session(f"cluster:{written}").runs()
    assert run.media["views/1"][2].load() == (written / "latest-run" / picture.file).read_bytes()
    assert run.media["talk"][0].load() == b"ask: why?\nscore: 2"
    assert (run.media["face"][0].version, len(run.series["loss"]), run.logs[0].name) == (None, ROWS, "console")


def test_its_records_are_the_same_when_cut_anywhere(whole):
    right = list(Framing().records(whole))
    near_edges = [edge + by for edge in range(0, len(whole), BLOCK) for by in range(-16, 17) if edge + by >= 0]
    for cut in [*near_edges, *random.Random(1).sample(range(len(whole)), 100)]:
        framing = Framing()
        first = list(framing.records(whole[:cut]))
        assert first + list(framing.records(whole[framing.offset :])) == right, cut
        assert (framing.problems, framing.offset) == ([], len(whole)), cut


def test_it_reads_the_same_in_pieces(whole):
    right, chance = shown(parsed(whole)), random.Random(2)
    for by in (-7, -1, 0, 1, 6, 7, 8):
        cuts = sorted([0, *range(BLOCK + by, len(whole), BLOCK), *chance.sample(range(len(whole)), 40), len(whole)])
        assert shown(parsed(*(whole[start:end] for start, end in zip(cuts, cuts[1:], strict=False)))) == right


@pytest.mark.parametrize("left", range(9))
def test_a_block_may_end_with_any_room_left(left):
    records = [bytes([1]) * (BLOCK - 14 - left), b"next", b"last"]
    data = framed(records)
    for cut in range(BLOCK - 10, len(data)):
        framing = Framing()
        found = [*framing.records(data[:cut])]
        found += framing.records(data[framing.offset :])
        assert ([each for _, each in found], framing.problems) == (records, [])


@pytest.mark.parametrize("prefix", ["", "cluster:"])
def test_it_is_followed_as_it_grows(sshd, follow, runs, whole, prefix):
    update, counts = follow(f"{prefix}{runs}"), []
    for start in range(0, len(whole), 5 * BLOCK + 3):
        with (runs / "run-a1.wandb").open("ab") as file:
            file.write(whole[start : start + 5 * BLOCK + 3])
        (run,) = update()
        assert (run.problems, run.attempts) == ((), 0)
        counts.append(len(run.series.get("loss", ())))
    assert counts == sorted(counts) and counts[0] < counts[-1] == ROWS
    assert run.logs[0].path.read_text().count("reached") == 4


def test_damage_costs_at_most_its_block(whole):
    right, chance = list(Framing().records(whole)), random.Random(3)
    ends = [start for start, _ in right[1:]] + [len(whole)]
    lengths = [start + 5 for start, _ in right[-4:-1]]  # which then reach past the end of the file
    for at in [*chance.sample(range(7, len(whole)), 60), *lengths]:
        framing, edge = Framing(), at - at % BLOCK + BLOCK
        found = set(framing.records(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :]))
        spared = {each for each, end in zip(right, ends, strict=True) if end <= at or each[0] >= edge}
        assert spared <= found <= set(right)
        assert len(framing.problems) == (found != set(right))


def test_zeros_are_reported_and_read_once_they_are_filled(follow, runs, whole):
    path, update = runs / "run-a1.wandb", follow(runs)
    path.write_bytes(whole[:BLOCK] + bytes(6 * BLOCK) + whole[7 * BLOCK :])
    (run,) = update()
    assert len(run.problems) == 1 and "byte 32,768 is damaged" in run.problems[0] and run.series["loss"].step[-1] == 399
    path.write_bytes(whole)
    (run,) = update()
    assert (run.problems, len(run.series["loss"])) == ((), ROWS)


def test_a_malformed_record_costs_only_itself():
    chance = random.Random(4)
    good = [
        row(1, {"h": {"_type": "histogram", "values": [1], "bins": [0, 1]}, "a": {"b": [1, 2]}, "t": "x"}),
        row(1, {"i": {"_type": "images/separated", "filenames": ["a"], "captions": ["b"]}}),
        sample_of_machine(5, {"cpu": 1}),
        record(run={"config": {"update": items({"a": {"b": 1}})}, "tags": ["t"]}),
    ]
    for _ in range(500):
        spoilt = bytearray(chance.choice(good))
        spoilt[chance.randrange(len(spoilt))] = chance.randrange(256)
        file = parsed(framed([row(0, {"loss": 1}), bytes(spoilt), row(99, {"loss": 2})]))
        assert points(file.history.series(file.history.placed())["loss"]) == [(0, 1), (99, 2)]
    assert "byte 7 is malformed" in parsed(framed([b"\x12\x09cut"])).problems[0]


@pytest.mark.parametrize(
    ("data", "said"), [(b":W&B\xe1\xbe\x02", "version 2 of W&B's"), (b"step,loss\n" * 9, "does not start as a W&B")]
)
def test_another_kind_of_file_is_called_that(read, runs, data, said):
    (runs / "run-a1.wandb").write_bytes(data)
    assert said in read(runs).problems[0]


def test_nothing_else_in_its_folder_is_a_run(read, follow, runs, written):
    shutil.copytree(written, runs / "wandb", symlinks=True)
    folder = (runs / "wandb" / "latest-run").resolve()
    for part in ("files", "files/tb", "files/media/images", "logs", "tmp/code"):
        (folder / part).mkdir(exist_ok=True)
        (folder / part / "events.out.tfevents.1.host").write_bytes(scalar_record("loss", 1, 1.0, 1.7e9))
        (folder / part / "metrics.csv").write_text("step,loss\n1,2\n2,1\n3,0.5\n")
    (folder / "files" / "wandb-summary.json").write_text('{"loss": 1, "_step": 3}')
    for place in (runs, runs / "wandb" / "latest-run", runs / "wandb" / "*", *folder.glob("*.wandb")):
        assert read(place).name == "second"


def test_files_gathered_in_one_folder_are_a_run_each(follow, runs):
    for name in "ab":
        (runs / f"run-{name}.wandb").write_bytes(framed([record(run={"display_name": name}), row(0, {"loss": 1})]))
    assert sorted(run.name for run in follow(runs)()) == ["a", "b"]


def by(glob, metric):
    return record(metric={"glob_name": glob, "step_metric": metric})


def test_a_step_metric_of_all_is_the_step(read, runs):
    rows = [row(n, {"train/loss": n, "train/global_step": 50 * n}) for n in (1, 2)] + [row(3, {"eval/loss": 9})]
    run = read(write_run(runs, [rows[0], by("*", "train/global_step"), *rows[1:]]))
    assert {name: points(s) for name, s in run.series.items()} == {
        "train/loss": [(50, 1), (100, 2)],
        "eval/loss": [(100, 9)],
    }


def test_epochs_are_the_step_only_if_all_go_by_them(read, runs):
    rows = [row(10 * n, {"loss": n, "val/acc": n / 10, "epoch": n}) for n in (1, 2)]
    mixed = read(write_run(runs / "a", [by("val/*", "epoch"), *rows]))
    assert (mixed.step_name, points(mixed.series["val/acc"])) == ("step", [(10, 0.1), (20, 0.2)])
    assert mixed.series["val/acc"].epoch.tolist() == [1, 2]
    alike = read(write_run(runs / "b", [by("*", "epoch"), *rows]))
    assert (alike.step_name, points(alike.series["val/acc"])) == ("epoch", [(1, 0.1), (2, 0.2)])


def test_what_goes_by_epochs_stands_at_the_step_of_training(read, runs):
    rows = [row(n, {"train/loss": n, "train/step": 50 * n}) for n in (1, 2)] + [row(3, {"val/acc": 0.5, "epoch": 1})]
    run = read(write_run(runs, [by("train/*", "train/step"), by("val/*", "epoch"), *rows]))
    assert points(run.series["val/acc"]) == [(100, 0.5)]


def test_a_step_that_goes_back_is_a_restart(read, runs):
    rows = [row(n, {"loss": n, "global_step": step}) for n, step in enumerate([1, 2, 3, 2, 3])]
    loss = read(write_run(runs, rows)).series["loss"]
    assert (points(loss), loss.restarts) == ([(1, 0), (2, 3), (3, 4)], (1,))


def test_typed_values_and_packed_bins(read, runs):
    packed = {"_type": "histogram", "values": [1, 1], "packedBins": {"min": -1, "size": 2, "count": 2}}
    typed = [{"key": "a", "integer": -3}, {"nested_key": ["b", "c"], "number": 0.5}, {"key": "t", "text": "hi"}]
    run = read(write_run(runs, [record(history={"item": typed + items({"h": packed}), "step": {"num": 4}})]))
    assert (points(run.series["a"]), points(run.series["b/c"])) == ([(4, -3)], [(4, 0.5)])
    assert (run.series["h"].values[0, [0, 4, 8]].tolist(), run.media["t"][0].load()) == ([-1, 1, 3], b"hi")


def test_config_keys_are_replaced_and_removed(read, runs):
    change = {"update": [{"nested_key": ["m", "a"], "value_json": "3"}], "remove": [{"nested_key": ["m", "b"]}]}
    first = record(config={"update": items({"m": {"a": 1, "b": 2, "c": None}})})
    assert read(write_run(runs, [first, record(config=change)])).params == {"m/a": 3, "m/c": None}


def test_system_metrics_stand_at_the_step_reached_and_decide_nothing(read, runs):
    samples = [sample_of_machine(1.7e9 + 4 * n, {"gpu.0.gpu": n, "gpu.0.correctedMemoryErrors": 0}) for n in range(6)]
    records = [*samples[:3], row(10, {"loss": 1}), *samples[3:5], row(19, {"loss": 2}), samples[5]]
    run = read(write_run(runs / "a", records))
    use = run.series["system/gpu.0.gpu"]
    assert (use.step.tolist(), (use.time - 1.7e9).tolist()) == ([0, 0, 0, 10, 10, 19], [0, 4, 8, 12, 16, 20])
    assert (run.clock.name, run.step, default_objective([run])) == ("loss", 19, ["loss"])
    styled = (StyledRun(run, run.name, "#112233"),)
    overview = overview_specs(PlotContext(styled, styled[0], PlotOptions(), styled, (run,)))
    assert [spec.arguments["names"] for spec in overview] == [("loss",), ("throughput",)]
    assert (run.meaning(use.name).title, run.meaning(use.name).unit) == ("GPU 0 use", "%")
    idle = read(write_run(runs / "b", samples))
    assert (idle.clock, idle.step, default_objective([idle])) == (None, None, [])


@pytest.mark.parametrize("path", ["../../secret.png", "media/images/../../../../secret.png", "/etc/hosts", "media/x"])
def test_a_path_leads_only_to_the_runs_own_media(read, runs, path):
    (runs / "secret.png").write_bytes(b"secret")
    (runs / "a" / "files" / "media" / "images").mkdir(parents=True)
    (picture,) = read(write_run(runs / "a", [row(0, {"i": {"_type": "image-file", "path": path}})])).media["i"]
    assert picture.file == "run-a1.wandb"
    with pytest.raises(MonitorError, match="not among the run's media"):
        picture.load()


@pytest.mark.parametrize(("code", "state"), [(0, "finished"), (3, "failed"), (-9, "failed")])
def test_the_exit_code_tells_the_state(read, runs, code, state):
    run = read(write_run(runs, [row(0, {"loss": 1}), record(exit={"exit_code": code})]))
    assert (run.state, run.evidence) == (state, f"It recorded exit code {code}.")


def test_the_console_stands_beside_a_jobs_log_and_its_file_goes_with_it(read, runs):
    line = record(output_raw={"line": "hello\n"})
    (write_run(runs, [line]) / "slurm-7.out").write_text("started\n")
    assert [log.name for log in read(runs).logs] == ["console", "slurm-7.out"]
    (log,) = parsed(framed([line])).console.logs()
    gc.collect()
    assert (path := log.path).read_text() == "hello\n"
    del log
    assert not path.exists()


def test_the_job_that_it_records_is_its_own(follow, runs):
    for task in "12":
        slurm = {"job_id": f"9{task}", "array_job_id": "7", "array_task_id": task}
        own = write_run(runs / "wandb" / f"run-{task}", [record(environment={"slurm": slurm}), row(0, {"loss": 1})])
        (own / "run-a1.wandb").rename(own / f"run-b{task}.wandb")  # Runs with one id would be one run.
    (runs / "slurm-7_1.out").write_text("started\n")
    (runs / "slurm-7_2.out").write_text(
        "slurmstepd: error: *** JOB 92 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
    )
    first, second = sorted(follow(runs)(), key=lambda run: run.location)
    assert [[log.name for log in run.logs] for run in (first, second)] == [["slurm-7_1.out"], ["slurm-7_2.out"]]
    assert (first.state, second.detail) == ("running", "time limit")


def test_the_real_sample(follow):
    folder = sample("training/wandb_offline")
    answers = json.loads((folder.parents[2] / "expected/training/wandb_offline.json").read_text())["runs"]
    found = {run.location: run for run in follow(folder)()}
    assert len(found) == len(answers)
    for path, right in answers.items():
        run = found[str(folder / path)]
        assert (run.name, run.state) == (right["name"], "failed" if right["exit_code"] else "finished")
        assert run.params == {"lr": right["params"]["lr"], "seed": 0, "model/hidden": 32}
        for name, pairs in right["metrics"].items():
            np.testing.assert_array_equal(points(run.series[name]), np.array(pairs, dtype=float))
        assert [each.load()[:4] for each in run.media["sample"]] == [b"\x89PNG"] * 2


def test_rows_of_numbers_are_decoded_together():
    batch = batches.Batch(list(logged_rows({"loss": step / 2, "grad.norm": -step} for step in range(50))))
    assert batch.is_row.tolist() == [True, False, False] * 50 and batch.is_superseded.sum() == 96
    assert [each.tolist() for each in batch.columns["grad/norm"]] == [list(range(50)), list(range(0, -50, -1))]


@pytest.mark.parametrize("seed", range(40))
def test_records_read_the_same_together_as_one_by_one(seed, monkeypatch):
    chance = random.Random(seed)
    names = ["a", "a.b", "a/b", "c.d", "c._type", "_wandb.x", "_step.x", "_timestamp", "é" * 70, ""]
    texts = ["-0", "1e999", "NaN", "-Infinity", "9" * 30, '"7"', "[1]", "null", "nan", "1,2", '"a" ', "", " 1", "+1"]
    names, texts = chance.sample(names, 3), [*chance.sample(texts, 2), *["0.1", "3", "-2e-7"] * 10]
    records = []
    for plain in logged_rows({"loss": chance.random()} for _ in range(150)):
        keys = [*chance.choices(names, k=chance.randrange(3)), *["_step"] * (chance.random() < 0.9)]
        odd = [{"nested_key": key.split("."), "value_json": chance.choice(texts)} for key in keys]
        changed = bytearray(plain)
        changed[chance.randrange(len(plain))] = chance.randrange(256)
        others = [record(history={"item": odd}, uuid="u"), record(summary={"update": odd}), plain + row(3, {"a": 1})]
        others += [sample_of_machine(5, {"cpu": 1}), bytes(changed) if seed % 4 == 0 else plain]
        records += [plain, chance.choice(others)]
    together = parsed(framed(records))
    monkeypatch.setattr(batches, "MIN_RECORDS", len(records) + 1)
    alone = parsed(framed(records))
    assert shown(together) == shown(alone) and together.problems == alone.problems
    assert repr(together.summary) == repr(alone.summary)
