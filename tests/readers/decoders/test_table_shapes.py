"""Long-form, stacked, ragged and damaged tables, and the logs that a search has to tell from data."""

import json
import pickle
import random

import pytest
from support import age

from expmonitor.model.files import HEAD_BYTES
from expmonitor.readers.decoders.tables import stack
from expmonitor.readers.training.heads import is_log

FORMS = ["csv", "jsonl", "json"]
LONG = [(1, "loss", 4.0), (1, "acc", 0.25), (2, "loss", 3.0), (2, "acc", 0.75)]
POINTS = {"loss": [(1, 4), (2, 3)], "acc": [(1, 0.25), (2, 0.75)]}
SEEDS = [(7, 1, 4.0), (7, 2, 3.0), (8, 1, 6.0), (8, 2, 5.0)]
BY_SEED = {"seed=7": {"loss": [(1, 4), (2, 3)]}, "seed=8": {"loss": [(1, 6), (2, 5)]}}


def text_of(form, header, rows):
    records = [dict(zip(header.split(","), row, strict=True)) for row in rows]
    if form == "json":
        return json.dumps(records, indent=2)
    lines = map(json.dumps, records) if form == "jsonl" else [header, *(",".join(map(str, row)) for row in rows)]
    return "\n".join(lines) + "\n"


def points(run):
    return {name: list(zip(s.step.tolist(), s.values.tolist(), strict=True)) for name, s in run.series.items()}


def by_part(found):
    return {run.id.part: points(run) for run in found}


@pytest.fixture
def opened(runs, follow):
    def written(data, form="csv"):
        (path := runs / f"all.{form}").write_bytes(data if isinstance(data, bytes) else data.encode())
        age(runs, 60)
        return follow(path)()

    return written


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("header", ["step,metric,value", "Step,Tag,Value", "step,name,value", "step,key,value"])
def test_long_form(opened, form, header):
    for rows in (LONG, sorted(LONG, key=lambda row: row[1])):
        (run,) = opened(text_of(form, header, rows), form)
        assert (points(run), run.problems) == (POINTS, ())
        assert not any(series.restarts for series in run.series.values())


def test_further_columns_of_a_long_table_are_not_mixed(opened):
    (run,) = opened("step,tag,value,std,lr,size\n1,loss,4,0.5,0.1,32\n1,acc,1,0.25,0.1,64\n")
    last = {name: series.values.tolist() for name, series in run.series.items()}
    spreads = {"loss/std": [0.5], "acc/std": [0.25]}
    assert last == {"loss": [4], "acc": [1], "lr": [0.1], "size": [32], "size (acc)": [64]} | spreads


def test_a_metric_is_one_in_any_letter_case(opened):
    (run,) = opened("step,tag,value\n1,loss,4\n2, LOSS ,3\n1,R,1\n1,r,2\n")
    assert points(run) == {"loss": [(1, 4), (2, 3)], "R": [(1, 1)], "r": [(1, 2)]}


@pytest.mark.parametrize("form", ["jsonl", "txt"])
def test_an_array_of_records_under_any_suffix(opened, form):
    assert by_part(opened(text_of("json", "seed,step,loss", SEEDS), form)) == BY_SEED


def test_a_value_beside_a_reward_is_a_metric(opened):
    (run,) = opened("name,step,reward,value\nppo,1,3,2\n")
    assert (points(run), run.params["name"]) == ({"reward": [(1, 3)], "value": [(1, 2)]}, "ppo")


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize("names", [["a"], ["a", "-b#2"]])
def test_an_export_reads_back(runs, tmp_path, cli, follow, form, names):
    for name in names:
        (runs / name).mkdir()
        (runs / name / "metrics.csv").write_text("step,loss,acc\n1,4,0.25\n2,3,0.75\n")
    assert cli("export", runs, "-o", path := tmp_path / f"out.{form}").status == 0
    parts = ["run=a", "run=-b%232"] if len(names) > 1 else [""]
    assert by_part(follow(path)()) == dict.fromkeys(parts, POINTS)
    assert not is_log(path.read_bytes())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("order", [0, 1], ids=["stacked", "interleaved"])
def test_seeds_are_runs(opened, runs, read, form, order):
    found = opened(text_of(form, "seed,step,loss", sorted(SEEDS, key=lambda row: row[order])), form)
    assert by_part(found) == BY_SEED and [run.params["seed"] for run in found] == [7, 8]
    assert points(read(f"{runs}/all.{form}#seed=8")) == BY_SEED["seed=8"]


def test_seeds_over_ssh_and_offline(sshd, runs, follow, cli):
    (runs / "all.csv").write_text(text_of("csv", "seed,step,loss", SEEDS))
    update = follow(f"cluster:{runs}")
    assert by_part(update()) == BY_SEED
    update.session.close()
    assert cli("export", f"cluster:{runs}/all.csv#seed=8", "--offline", "-o", "-").column("value") == [6, 5]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("seed,step,loss\n7,1,4\n7,2,3\n7,1,2\n", [""]),
        ("episode,steps,seed,reward\n1,90,71,4\n2,40,13,3\n3,60,55,2\n", [""]),
        ("run_id,step,loss\nfirst,1,4\nfirst,2,3\nresumed,3,2\n", [""]),
        ("model,step,loss\nnet,1,4\nNET,2,3\nbig,1,2\nsee notes,,\n", ["model=net", "model=big"]),
        ("fold,loss\n0,4\n1,3\n", [""]),
        ("Fold,loss\n0,4\n0,3\n1,5\n", ["Fold=0", "Fold=1"]),
        ("seed,step,loss\n1,1,4\n,2,3\n2.0,1,5\n,2,4\n", ["seed=1", "seed=2"]),
        ("seed,step,loss\n1,10,4\n2,12,3\n1,21,5\n", ["seed=1", "seed=2"]),
        ("env,model,seed,step,loss\ne,a,1,1,4\ne,b,2,1,3\n", ["model=a,seed=1", "model=b,seed=2"]),
    ],
)
def test_what_makes_a_part(opened, text, parts):
    assert list(by_part(opened(text))) == parts


def test_too_many_runs_are_read_as_one_with_a_word(opened, monkeypatch):
    monkeypatch.setattr(stack, "MAX_RUNS", 3)
    (run,) = opened(text_of("csv", "seed,step,loss", [(seed, 1, 0.5) for seed in range(4)]))
    assert len(run.series["loss"]) == 4 and "more than 3 runs" in run.problems[0]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize("long", [False, True])
def test_a_growing_table_reads_as_a_whole_one(runs, follow, form, long):
    seeds = (2**60, 2**60 + 1) if form == "csv" and long else (1, 2)
    rows = [(seed, step, *["loss"] * long, at + step / 8) for at, seed in enumerate(seeds) for step in range(900)]
    data = text_of(form, "seed,step,metric,value" if long else "seed,step,loss", rows).encode()
    (path := runs / f"all.{form}").touch()
    update = follow(path)
    for end in [*sorted(random.Random(1).sample(range(len(data)), 6)), len(data)]:
        with path.open("ab") as file:
            file.write(data[path.stat().st_size : end])
        found = update()
    expected = {f"seed={seed}": {"loss": [(x, at + x / 8) for x in range(900)]} for at, seed in enumerate(seeds)}
    assert by_part(found) == by_part(follow(path)()) == expected


@pytest.mark.parametrize("count", [2, 3000])
def test_rows_that_lost_a_column_are_not_read_under_the_wrong_names(opened, count):
    full = "".join(f"{epoch},4,0.5,0.001\n" for epoch in range(count))
    (run,) = opened(f"epoch,loss,mAP,lr\n{full}{count},3,0.0009\n{count + 1},2,0.0008\n")
    assert run.series["mAP"].values.tolist() == [0.5] * count
    assert len(run.problems) == 1 and "3 cells under 4 names" in run.problems[0]


@pytest.mark.parametrize(
    ("rows", "loss"),
    [
        ("1,4\n2,3,3.5\n3,2\n", [4, 3, 2]),
        ("1,4,0.5\n2,0.5\n3,2,1\n", [4, 0.5, 2]),
        ("1,4,4.5\n2,3,2.5\n3,2.5\n", [4, 3, 2.5]),
        ("1,4,4.5\n2,3,2.5\n3,2.", [4, 3]),
    ],
)
def test_empty_cells_may_be_left_off_the_end(opened, rows, loss):
    (run,) = opened("step,loss,val_loss\n" + rows)
    assert (run.series["loss"].values.tolist(), run.problems) == (loss, ())


@pytest.mark.parametrize("count", [3, 3000])
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_bad_byte_costs_its_line(opened, form, count):
    rows = [(step, 7777 if step == count - 2 else 1) for step in range(count)]
    (run,) = opened(text_of(form, "step,loss", rows).encode().replace(b"7777", b"7\xe9"), form)
    assert points(run) == {"loss": [row for row in rows if row[1] == 1]}
    assert len(run.problems) == 1 and f"line {count - (form != 'csv')} is not UTF-8" in run.problems[0]


@pytest.mark.parametrize("data", [pickle.dumps({"loss": [1.0]}), b"PK\x03\x04\0\0", random.Random(0).randbytes(3000)])
def test_a_binary_file_is_called_that(opened, data):
    (problem,) = opened(data, "pt")[0].problems
    assert "binary file" in problem and "UTF-8" not in problem


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("shape", ["lists", "pandas", "records"])
def test_a_search_finds_json_documents(runs, read, shape, indent, count):
    losses = [1 / (epoch + 1) for epoch in range(count)]
    document = {
        "lists": {"loss": losses, "val_loss": losses},
        "pandas": {"loss": dict(enumerate(losses))},
        "records": [{"epoch": epoch, "note": "a, [b", "loss": loss} for epoch, loss in enumerate(losses)],
    }[shape]
    (runs / "history.json").write_text(json.dumps(document, indent=indent))
    assert points(read(runs))["loss"] == list(enumerate(losses))


@pytest.mark.parametrize(
    "text",
    [
        "episode,frames,ep_reward\n0,10,1\n",
        "Episode,Return\n0,1\n",
        "round,mAP,FID\n0,0.5,30.5\n",
        '#{"t_start": 1.5, "env_id": "Maze"}\nr,l,t\n',
        "run_id,step,key,value\na,1,loss,2\n",
    ],
)
def test_logs(text):
    assert is_log(text.encode())


@pytest.mark.parametrize(
    "content",
    [
        "season,episode,score\n1,1,8.5\n",
        "episode,viewers\n1,8.5\n",
        "FID,sample,depth\n0,1,8.5\n",
        "timestep,pressure\n1,8.5\n",
        "r,l,t\n1,2,3\n",
        {"lr": [0.1, 0.01], "epochs": [10, 20]},
        {"loss_weights": [1, 0.5]},
        {"loss": ["mse", "mae"], "lr": [0.1]},
        {"loss": [1, 0.5], "model": "unet"},
        [{"lr": 0.1, "epochs": 10, "loss": "mse"}] * 2,
        [{"id": at, "loss": 0.5} for at in range(5000)],
        [{"step": at, "text": "stir; some loss of water"} for at in range(5)],
    ],
)
def test_data_and_configs(content):
    assert not is_log((content if isinstance(content, str) else json.dumps(content, indent=1)).encode()[:HEAD_BYTES])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            {"small": {"loss": [4, 3]}, "large": {"loss": [6, 5]}},
            {"run=small": {"loss": [(0, 4), (1, 3)]}, "run=large": {"loss": [(0, 6), (1, 5)]}},
        ),
        (
            {"train": {"step": [1, 2, 3], "loss": [4, 3, 2]}, "val": {"step": [2], "loss": [5]}},
            {"": {"train/loss": [(1, 4), (2, 3), (3, 2)], "val/loss": [(2, 5)]}},
        ),
        (
            {"loss": {"train": [4, 3], "val": [6, 5]}},
            {"": {"loss/train": [(0, 4), (1, 3)], "loss/val": [(0, 6), (1, 5)]}},
        ),
        ({"model": "unet", "history": {"loss": [4, 3]}}, {"": {"loss": [(0, 4), (1, 3)]}}),
    ],
)
def test_nested_histories(opened, document, expected, indent):
    text = json.dumps(document, indent=indent)
    assert is_log(text.encode())
    assert {run.id.part or "": points(run) for run in opened(text, "json")} == expected


@pytest.mark.parametrize(
    "text",
    [
        "encoder,loss,acc\ncnn,2,0\nlstm,1,1\n",
        "encoder,length,loss\ncnn,5,1\nlstm,5,2\ncnn,10,3\nlstm,10,4\ncnn,20,5\nlstm,20,6\n",
        "model,loss,acc\nresnet18,2,0\nresnet50,1,1\n",
        "encoder,hidden_size,loss\ncnn,8,2\ncnn,16,1\ncnn,32,1\n",
        "lr,final_loss,best_acc\n0.1,2,0.5\n0.01,1,0.6\n",
    ],
)
def test_a_table_of_configurations_is_not_a_training(opened, text):
    assert not is_log(text.encode())
    assert "different configurations" in opened(text)[0].problems[0]


@pytest.mark.parametrize(
    "text",
    [
        ",loss,val_loss,lr\n0,2,3,0.1\n1,1,2,0.01\n",
        "loss,phase\n2,train\n3,val\n",
        "loss,saved,improved\n2,ckpt_1.pt,True\n3,ckpt_2.pt,False\n",
        "round,client,loss\n1,north,2\n1,south,3\n2,north,1\n",
        "loss,model\n3,cnn\n2,cnn\n1,cnn\n3,lstm\n2,lstm\n1,lstm\n",
    ],
)
def test_a_training_needs_no_step_column(text):
    assert is_log(text.encode())


def test_an_empty_event_file_is_waiting_only_while_it_is_fresh(runs, read):
    (runs / "events.out.tfevents.1700000000.node").touch()
    age(runs, 86400)
    (fresh := runs.parent / "fresh").mkdir()
    (fresh / "events.out.tfevents.1700000000.node").touch()
    assert (read(runs).state, read(fresh).state) == ("quiet", "waiting")
