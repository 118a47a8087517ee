"""Secrets are removed from every format, and ordinary settings stay."""

import json

import pytest
from support import mlflow_stores
from support.specimens import dlbs, lay_down
from support.writers import write_cryo

import expmonitor
from expmonitor.analysis.log_text import read_page
from expmonitor.model.data import Table
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.redaction import redact_text, without_secrets
from expmonitor.model.run import Run, Setting
from expmonitor.model.states import Job, Log
from expmonitor.readers.base import ReadResult
from expmonitor.readers.logs.preview import try_pattern
from expmonitor.readers.redacting import redact_job, redact_result
from expmonitor.runs.named_params import params_in_names

RANDOM = "a1B2" * 10
COMMIT = "0123456789abcdef" * 2 + "01234567"
LOG = b"step,loss\n1,3\n2,2\n"

SECRET_NAMES = """hub_token hub_token/value hub_token.value api_keys apiKey APIKey X-Api-Key openai_key hf_key db_pwd
    DB_PASS password2 secrets/wandb credentials/user AWS_SECRET_ACCESS_KEY HF_TOKEN_WRITE api_key_openai access_tokens
    env/SERVICE_KEY wandb/key headers/Authorization github_pat use_auth_token authtoken client_secret PGPASSWORD"""
ORDINARY = {
    "max_tokens": 512,
    "tokenizer": "gpt2",
    "tokenizer/name": "bert-base",
    "eos_token": "</s>",
    "pad_token/content": "PAD",
    "extra_token": "<extra>",
    "special_tokens": ["a", "b"],
    "token_pattern": r"\w+",
    "token/type": "bpe",
    "loss_per_token": 0.5,
    "use_auth_token": True,
    "hub_token": None,
    "key": "val_loss",
    "keys": ["image", "label"],
    "sort_key": "length",
    "LABEL_KEY": "y",
    "cache_key": COMMIT,
    "commit": COMMIT,
    "key_dim": 64,
    "num_key_value_heads": 8,
    "forward_pass": "fused",
    "pass@1": 0.3,
    "author": "me",
    "password_file": "/run/password",
    "api_key_env": "MY_KEY",
    "env/PWD": "/home/me",
    "model": "sk-learn-baseline-with-a-long-name",
    "url": "https://host:8080/a@b?key=name&page=2",
    "repo": "ssh://git@host:22/me/code.git@main",
    "command": f"python -u train.py --max_tokens 5 --tokenizer=gpt2 --key loss --eos_token END --rev {COMMIT}",
    "args": ["--sort-key", "length", "key=loss", "--use_auth_token", "--lr", "0.1"],
    "line": "step 3 ms/token: 3.4 tokens=100 KeyError: 'hub_token'",
}


@pytest.mark.parametrize("name", SECRET_NAMES.split())
@pytest.mark.parametrize("value", ["hunter", ["hunter"], {"value": "hunter"}])
def test_all_that_is_below_a_secret_name_is_left_out(name, value):
    assert without_secrets({name: value, "lr": 0.1}) == {"lr": 0.1}


def test_ordinary_settings_stay():
    assert without_secrets(ORDINARY) == ORDINARY


@pytest.mark.parametrize(
    "prefix",
    ["hf_", "ghp_", "github_pat_", "glpat-", "sk-", "sk-proj-", "sk-ant-api03-", "xoxb-1-", "AIza", "wandb_v1_"],
)
def test_a_token_is_known_by_its_shape(prefix):
    assert redact_text(f"got {prefix}{RANDOM}, sorry") == "got ***, sorry"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("train.py --password={} --lr 1", "hun,ter"),
        ("train.py --password {} --lr 1", "hunter"),
        ("train.py --hub-token '{}' --lr 1", "hun ter"),
        ("WANDB_API_KEY={} python train.py", "hunter"),
        ("KEY={}", "hunter"),
        ("--key {}", RANDOM),
        ("lr=0.1,db.password={},seed=1", "hunter"),
        ("connect(user='me', password='{}')", "hun ter"),
        ("connect(password={})", "hunter"),
        ('os.environ["HF_TOKEN"] = "{}"', "hunter"),
        ('{{"api_key": "{}", "lr": 1}}', 'hun\\"ter'),
        ("{{'hub_token': {}, 'lr': 1}}", "{'value': 'hunter'}"),
        ("Command '['login', '--password', '{}']' failed", "hunter"),
        ("ValueError: wrong password: {}", "hunter"),
        ("login failed with password {} for me", "hunter2"),
        ("Authorization: {}", "Basic aHVudGVy"),
        ("sent Bearer {}", RANDOM),
        ("Server=db;Pwd={};Database=a", "hunter"),
        ("postgresql://{}@db/a", "me:p@hunter"),
        ("postgresql://{}@db/a", "me:p/hunter"),
        ("https://{}@host/a.git", RANDOM),
        ("https://host/d?sv=1&sig={}&se=2", "hun%2Fter"),
        ("https://host/d?X-Amz-Signature={}", "1234"),
        ("https://host/d?access_token={}#top", "hunter"),
        ("https://hooks.slack.com/services/{}", "T0/B0/hunter"),
        ("wandb login {}", COMMIT),
        ("curl -u me:{} host", "hunter"),
        ("id {}", "AKIA" + "A1" * 8),
        ("got {}", f"eyJ{RANDOM}.{RANDOM}.{RANDOM}"),
    ],
)
def test_only_the_secret_in_a_text_is_masked(template, secret):
    masked = template.format("***")
    assert redact_text(template.format(secret)) == masked
    assert redact_text(masked) == masked


def test_secrets_in_lists_are_masked():
    found = without_secrets({"a": ["--password", 1234, "HF_TOKEN=x", "N=1"], "b": [{"name": "HF_TOKEN", "value": "x"}]})
    assert found == {"a": ["--password", "***", "HF_TOKEN=***", "N=1"], "b": [{"name": "HF_TOKEN", "value": "***"}]}


@pytest.mark.parametrize(
    "unit", ["key=", "key=[", "key='", "a", "A", "://a:", "-eyJ", "--key ", "token:1 ", "login ", "?a-", "key.", " "]
)
def test_a_long_text_of_near_misses_is_no_obstacle(unit):
    """A quadratic pattern would not finish."""
    text = "key -u " + unit * (300_000 // len(unit))
    assert redact_text(text).startswith("key -u")
    without_secrets({text: "x"})


def test_no_command_shows_a_secret_of_any_format(runs, cli):
    for name in "ab":
        params = {"lr": name, "hub_token": {"value": f"hunter{name}"}, "env": [f"MY_API_KEY=hunter{name}"]}
        failure = f"Traceback (most recent call last):\n  x\nOSError: no route to db://me:hunter{name}@db/a\n"
        files = {"metrics.csv": LOG, "params.json": json.dumps(params).encode(), "slurm-7.out": failure.encode()}
        lay_down(runs / name, files)
    tags = {"api_key": "hunter two", "call": "run --password=hunter", "team": "x"}
    lay_down(runs / "m", mlflow_stores.run_files(tags=tags, metrics={"loss": [(1, 2.0, 0)]}))
    listed = cli("list", runs, "--json")
    assert listed.json[0]["evidence"] == "slurm-7.out: OSError: no route to db://***@db/a"
    assert listed.json[0]["params"] == {"lr": "a", "env": ["MY_API_KEY=***"]}
    for outcome in (
        listed,
        cli("compare", runs),
        cli("compare", runs, "-o", "-"),
        cli("list", runs, "--jobs", "--json"),
    ):
        assert outcome.out and "hunter" not in outcome.out + outcome.err


def test_a_trackers_tags_and_run_name_give_no_secret(runs, read):
    tags = {"api_key": "hunter two", "call": "run --password=hunter", "mlflow.runName": "lr=1,token=hunter"}
    run = read(lay_down(runs, mlflow_stores.run_files(tags=tags, metrics={"loss": [(1, 2.0, 0)]})) or runs)
    assert (run.name, run.tags) == ("lr=1,token=***", ("call=run --password=***",))


def test_tables_settings_and_jobs_give_no_secret():
    job = Job("7", "run --token hunter", commands=("python a.py --password hunter",))
    table = Table.from_records([{"step": 1, "password": "hunter"}, {"uri": "db://me:hunter@db"}])
    settings = (Setting("", "api_key", "hunter"), Setting("", "extra", "--password hunter"))
    run = Run(RunId(parse_location("/a")), "a", "x", tables={"t": table}, settings=settings)
    (run,) = redact_result(ReadResult((run,))).runs
    assert run.tables["t"].records() == [{"step": 1}, {"uri": "db://***@db"}]
    assert run.settings == (Setting("", "extra", "--password ***"),)
    assert redact_job(job) == Job("7", "run --token ***", commands=("python a.py --password ***",))


def test_a_page_of_a_log_gives_no_secret_and_keeps_its_lines(tmp_path):
    key = "-----BEGIN RSA PRIVATE KEY-----\nhunter\n-----END RSA PRIVATE KEY-----"
    (log := tmp_path / "a.out").write_text(f"+ export HF_TOKEN=\x1b[1mhunter\x1b[0m\n{key}\nstep 1\n")
    assert read_page(log).text == "+ export HF_TOKEN=***\n***\n\n\nstep 1\n"


def test_the_preview_of_a_pattern_gives_no_secret(tmp_path):
    size = (path := tmp_path / "a.out").write_text("+ export HF_TOKEN=hunter\n")
    assert try_pattern("", [Log("a.out", path, size)]).lines == ["+ export HF_TOKEN=***"]


@pytest.mark.parametrize(
    "name", ["lr0.{0}_api_key=hunter", "lr=0.{0}_wandb_key=12", "lr0.{0}_password12{0}", "hub_token=hunter_lr=0.{0}"]
)
def test_a_folders_name_gives_no_secret_parameter(name):
    assert list(params_in_names([name.format(1), name.format(2)]).values()) == [{"lr": 0.1}, {"lr": 0.2}]


def test_the_saved_parameters_of_a_reconstruction_give_no_secret(runs, tmp_path):
    write_cryo(runs, api_key="hunter", source="db://me:hunter@db", wandb={"key": "hunter", "project": "ring"})
    (monitor,) = expmonitor.open(runs, offline=True, cache_dir=tmp_path / "cache")
    params = monitor.diag["params"]
    assert (params["source"], params["wandb"], params["voxel_size"]) == ("db://***@db", {"project": "ring"}, 2)
    assert "hunter" not in repr((monitor.diag, monitor.stat))


def test_benchmarks_and_reconstructions_give_no_secret(runs, cli):
    write_cryo(runs / "ring", api_key="hunter", source="db://me:hunter@db")
    settings = b'__exp.docker_args__="-e HF_TOKEN=hunter"\n__exp.password__="hunter"\n'
    lay_down(runs / "bench", {"bench.log": settings + dlbs(3, 1)["bench.log"]})
    printed = cli("list", runs, "--json").out
    assert "db://***@db" in printed and "-e HF_TOKEN=***" in printed and "hunter" not in printed
