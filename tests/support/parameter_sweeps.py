"""Sweeps whose parameters and results are known."""

import json


def write_trial(folder, params, loss):
    folder.mkdir(parents=True)
    (folder / "params.json").write_text(json.dumps(params))
    (folder / "metrics.csv").write_text(f"step,loss\n1,9\n2,{loss}\n")


def write_five(folder):
    trials = {
        "a": ({"lr": 1e-4, "depth": 2, "opt": "adam", "epochs": 3}, 4.0),
        "b": ({"lr": 1e-3, "depth": 4, "opt": "sgd", "epochs": 3}, 1.0),
        "c": ({"lr": 1e-2, "depth": 10, "opt": "adam", "epochs": 3}, 2.0),
        "d": ({"lr": 1.0, "depth": 6, "opt": "lion", "epochs": 3}, float("nan")),
        "e": ({"lr": 1e-1, "opt": "sgd", "epochs": 3}, 5.0),
    }
    for name, (params, loss) in trials.items():
        write_trial(folder / name, params, loss)
