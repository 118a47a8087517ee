"""Parameters that come with a log's own records are cleaned like those of any other file."""

import json

from tensorboardX import SummaryWriter

SETTINGS = {"lr": 0.1, "api_key": "abc", "store": "s3://me:word@host/x", "eos_token": "</s>"}
CLEANED = {"lr": 0.1, "store": "s3://***@host/x", "eos_token": "</s>"}


def test_arguments_logged_as_text(tmp_path, read):
    with SummaryWriter(tmp_path / "run") as writer:
        writer.add_text("args", json.dumps(SETTINGS))
    assert dict(read(tmp_path / "run").params) == CLEANED


def test_a_config_within_results(tmp_path, read):
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"step": 1, "loss": 0.5, "config": SETTINGS}) + "\n")
    assert dict(read(log).params) == CLEANED
