"""The command, host and commit that runs record."""

import json
from dataclasses import replace

import pytest
from support.mlflow_stores import run_files
from support.saved_settings import write_files
from support.specimens import lay_down
from support.wandb_files import record, row, write_run
from support.writers import scalar_record, write_relion_iteration

from expmonitor.model.states import Job
from expmonitor.readers.training.layouts import events_host
from expmonitor.runs.joining import join_loggers


def write_wandb(folder):
    args = ["--name", "a b", "--api-key", "hunter2hunter2"]
    environment = {"program": "train.py", "args": args, "host": "n7", "git": {"commit": "abc123"}}
    return write_run(folder, [record(environment=environment), row(0, {"loss": 1})])


def test_list_gives_wandbs_record_without_secrets_also_from_a_saved_parse(runs, cli):
    write_wandb(runs / "w")
    for _ in range(2):
        (listed,) = json.loads(cli("list", "--json", runs)[1])
        assert listed["provenance"].pop("command").startswith("train.py --name 'a b' --api-key")
        assert (listed["provenance"], listed["params"]) == ({"host": "n7", "commit": "abc123"}, {})
    assert "hunter2" not in cli("list", "--json", runs)[1]


def test_older_wandb_has_it_in_the_metadata_file(runs, read):
    metadata = {"program": "old.py", "args": ["-v"], "host": 7, "git": {"commit": "def"}}
    write_run(runs, [record(run={"host": "n1"}), row(0, {"loss": 1})])
    write_files(runs, {"files/wandb-metadata.json": json.dumps(metadata)})
    assert read(runs).provenance == {"command": "old.py -v", "host": "n1", "commit": "def"}


def test_mlflows_tags_and_a_fuller_command_of_another_logger(runs, read):
    lay_down(runs / ("b2" * 16), run_files())
    write_files(runs / ("b2" * 16), {"tags/mlflow.source.name": "train.py", "tags/mlflow.source.git.commit": "abc123"})
    mlflow, wandb = read(runs / ("b2" * 16)), read(write_wandb(runs / "w"))
    assert mlflow.provenance == {"command": "train.py", "commit": "abc123"}
    assert join_loggers([mlflow, wandb], {wandb.location: ""}).provenance == wandb.provenance


def test_sacred(runs, read):
    experiment = {"mainfile": "main.py", "repositories": [{"commit": "abc"}]}
    saved = {"experiment": experiment, "status": "COMPLETED", "host": {"hostname": "n2"}}
    write_files(runs, {"run.json": json.dumps(saved | {"meta": {"options": {"UPDATE": ["lr=0.1"]}}})})
    assert read(runs).provenance == {"command": "main.py with lr=0.1", "host": "n2", "commit": "abc"}


def test_hydra_with_events_and_what_the_job_adds(runs, read):
    settings = "hydra:\n  overrides:\n    task:\n    - lr=0.1\n  job:\n    name: train\n"
    write_files(runs, {".hydra/hydra.yaml": settings})
    (runs / "events.out.tfevents.1700000000.n3.lab.12.0").write_bytes(scalar_record("loss", 1, 1.0))
    run, job = read(runs), Job("7", node="n9", commands=("srun x.py",))
    assert run.with_status(job=job).provenance == {"command": "train lr=0.1", "host": "n3.lab"}
    assert replace(run, origin={}, job=job).provenance == {"command": "srun x.py", "host": "n9"}


@pytest.mark.parametrize("end", ["", ".41.0", ".41.0.v2"])
@pytest.mark.parametrize("host", ["n1", "10.0.0.7", "gpu-2.lab.org"])
def test_the_host_in_an_event_files_name(host, end):
    assert events_host(["events.out.tfevents.1600000000.old", f"events.out.tfevents.1700000000.{host}{end}"]) == host


def test_relions_last_start(runs, read):
    write_relion_iteration(runs, 1)
    start = " ++++ Executing new job on Fri\n ++++ with the following command(s): \nrelion_refine {}\n ++++ \n"
    (runs / "note.txt").write_text(start.format("--i a") + start.format("--continue b"))
    assert read(runs).provenance == {"command": "relion_refine --continue b"}
