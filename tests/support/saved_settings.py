"""Training folders with their settings and their signs of an end."""

import argparse
import enum
import json
import pickle
import zipfile


class Schedule(enum.Enum):
    COSINE = "cosine"


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def table(counter, steps, name="loss", scale=1):
    return f"{counter},{name}\n" + "".join(f"{step},{scale / (step + 1)}\n" for step in steps)


def write_zipped(path, data):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("training_args/data.pkl", data)


def write_arguments(folder, **arguments):
    write_zipped(folder / "training_args.bin", pickle.dumps(argparse.Namespace(**arguments), 2))


def trainer_state(step, stop=False, closing=False, scale=1):
    history = [{"step": at, "loss": scale / at} for at in range(10, step + 1, 10)]
    return {
        "global_step": step,
        "max_steps": 100,
        "log_history": history + [{"step": step, "train_runtime": 5.0}] * closing,
        "stateful_callbacks": {"TrainerControl": {"args": {"should_training_stop": stop}}},
    }


def write_checkpoint(folder, step, scale=1, **arguments):
    checkpoint = write_files(folder / f"checkpoint-{step}", {"trainer_state.json": trainer_state(step, scale=scale)})
    write_arguments(checkpoint, **arguments)
    return checkpoint
