from support import mlflow_stores, wandb_files
from support.specimens import lay_down

PARAMS = {"lr": 0.1, "api_key": "abc", "hub_token": "def"}


def test_a_wandb_config_gives_no_secret(runs, read):
    record = wandb_files.record(run={"config": {"update": wandb_files.items(PARAMS)}})
    lay_down(runs, {"run-a1.wandb": wandb_files.framed([record])})
    assert read(runs).params == {"lr": 0.1}


def test_mlflow_parameters_give_no_secret(runs, read):
    lay_down(runs, mlflow_stores.run_files(params=PARAMS, metrics={"loss": [(1, 2.0, 0)]}))
    assert read(runs).params == {"lr": 0.1}
