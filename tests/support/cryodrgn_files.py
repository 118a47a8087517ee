"""The pieces of a cryoDRGN run."""

import pickle

import numpy as np

END = "Finished in 0:00:51.869189 (0:00:10.373838 per epoch)\n"


def start(seed=0, total=9, load=None, version="4.3.1", command="train_vae"):
    return (
        f"/opt/bin/cryodrgn {command} stack.mrcs --seed {seed} -n {total}{f' --load {load}' if load else ''}\n"
        f"cryoDRGN {version}\n"
        f"Namespace(particles='/data/a, b=1.mrcs', zdim=2, load={load!r}, seed={seed}, num_epochs={total}, lr=1e-04, "
        "norm=[0, 1.5], func=<function main at 0x7f00>)\n"
    )


def epoch(number, loss, took="0:00:10.500000"):
    return (
        f"# =====> Epoch: {number} Average gen loss = {loss}, KLD = {number * 2.0}, total loss = {loss + 1}; "
        f"Finished in {took}\n"
    )


def config(seed=0, version="4.3.1"):
    groups = "dataset_args:\n  ind: null\nlattice_args:\n  D: 9\nmodel_args:\n  zdim: 2\n"
    return f"{groups}seed: {seed}\nversion: {version}\n".encode()


def array(values):
    return pickle.dumps(np.asarray(values), 4)


def vectors(value):
    """The means, and then the log variances."""
    return array(np.full((4, 2), value, np.float32)) + array(np.full((4, 2), -1, np.float32))
