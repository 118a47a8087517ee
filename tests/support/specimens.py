"""A small run in each format, at any length and from any seed. Tests that hold for every reader take them from here.

A specimen is a function from a count of steps and a seed to the run's files, in the order in which its program
writes them. Runs of different seeds share no value.
"""

import json
import pickle
import struct
import tempfile
from functools import cache
from pathlib import Path

from support import cryodrgn_files, cryosparc_files, mlflow_stores, tomography, wandb_files
from support.writers import BEGAN, blobs, cryo_diag, cryo_stat, dlbs_log, scalar_record, write_map
from support.writers import write_relion_iteration as write_iteration


def _loss(step, seed):
    return seed + 1 / 2**step if step < 12 else seed + step / 4


def _written(write):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        files = {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
    # mrcfile labels a map with the time, so that no two would be the same.
    return {name: data[:224] + bytes(800) + data[1024:] if ".mrc" in name else data for name, data in files.items()}


@cache
def _map(scale):
    return _written(lambda folder: write_map(folder / "a.mrc", blobs(8) * scale))["a.mrc"]


def _lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def cryo(count, seed):
    return {
        "stat": pickle.dumps(cryo_stat(count, seed + 1, BEGAN + 1000 * seed), 2),
        "diag": pickle.dumps(cryo_diag(count, learnrate=seed), 2),
        "model.mrc": _map(100 * seed + count),
        "dmodel.mrc": _map(-1 - seed),
    }


@cache
def _iteration(number, seed):
    options = {"resolution": 48 / number + seed, "options": f"--iter 5 --random_seed {seed}"}
    files = _written(lambda folder: write_iteration(folder, number, **options))
    order = ("optimiser", "class", "model", "data", "sampling")
    names = sorted(files, key=lambda name: next(at for at, kind in enumerate(order) if kind in name))
    return {name: _map(100 * seed + number) if ".mrc" in name else files[name] for name in names}


def relion(count, seed):
    return {name: data for number in range(1, count + 1) for name, data in _iteration(number, seed).items()}


def ctffind_summary(defocus):
    return f"# Output from CTFFind version 4.1.14\n1.0 {defocus + 100} {defocus - 100} 30.0 0.0 0.1 4.5\n".encode()


def ctffind(count, seed):
    files = {}
    for number in range(count):
        files |= {f"m{number}.txt": ctffind_summary(10000 + 1000 * seed + number), f"m{number}_avrot.txt": b"0 1\n" * 6}
    return files


def tilt_series(count, seed):
    names = [f"TS_{number}" for number in range(count)]
    return relion(count, seed) | tomography.job_files("CtfFind/job003", "tilt_series_ctf.star", names, 30000 + seed)


def recorded(count, seed):
    rows = ({"step": s, "wall_time": BEGAN + 1000 * seed + s, "train/loss": _loss(s, seed)} for s in range(count))
    return {
        "expmonitor.json": json.dumps({"version": 1, "state": "running", "reason": "", "last_step": 99}).encode(),
        "params.json": json.dumps({"seed": seed}).encode(),
        "metrics.jsonl": _lines(rows),
        "maps/model-000001.mrc": _map(seed + 1),
    }


def blocks(count, seed):
    epochs = "".join(f"e {s}, i {6 * s}:V_C_class {_loss(s, seed)}, T_C_class {s}\n" for s in range(count))
    return {"log.txt": f"== PARAMETERS ==\n seed   : {seed}\n{epochs}".encode()}


def tensordb(count, seed):
    return {"TrainLog.json": _lines({"studyID": "a", "epoch": s, "loss": _loss(s, seed)} for s in range(count))}


def dlbs(count, seed):
    chatter = "".join(f"batch {step}\n" for step in range(count))
    return {"bench.log": f"__exp.seed__={seed}\n{dlbs_log(milliseconds=50.0 + seed)}{chatter}".encode()}


def lone_map(count, seed):
    return {"volume.mrc": _map(seed + 1)}


def table(count, seed):
    rows = "".join(f"{step},{_loss(step, seed)}\n" for step in range(count))
    return {"hparams.yaml": f"seed: {seed}\n".encode(), "metrics.csv": f"step,loss\n{rows}".encode()}


def events(count, seed):
    records = (scalar_record("loss", s, _loss(s, seed), BEGAN + 1000 * seed + s) for s in range(count))
    return {f"events.out.tfevents.{1_700_000_000 + 1000 * seed}.host": b"".join(records)}


def trainer_states(count, seed):
    def state(last):
        history = [{"step": step, "loss": _loss(step, seed)} for step in range(1, last + 1)]
        return json.dumps({"global_step": last, "max_steps": 99, "seed": seed, "log_history": history}).encode()

    return {f"checkpoint-{last}/trainer_state.json": state(last) for last in range(1, count + 1)}


def _mlflow_run(count, seed):
    points = [(1000 * seed + step, _loss(step, seed), step) for step in range(count)]
    return {"params": {"seed": seed}, "metrics": {"train/loss": points}}


def mlflow_files(count, seed):
    return mlflow_stores.run_files(**_mlflow_run(count, seed))


@cache
def mlflow_database(count, seed):
    return {"mlflow.db": mlflow_stores.database_bytes(f"{seed:032x}", **_mlflow_run(count, seed))}


def wandb(count, seed):
    run = wandb_files.record(run={"config": {"update": wandb_files.items({"seed": seed})}})
    rows = [wandb_files.row(s, {"loss": _loss(s, seed)}, BEGAN + 1000 * seed + s) for s in range(count)]
    return {"run-a1.wandb": wandb_files.framed([run, *rows])}


def cryodrgn(count, seed):
    epochs = "".join(cryodrgn_files.epoch(number, _loss(number, seed)) for number in range(1, count + 1))
    files = {"run.log": (cryodrgn_files.start(seed=seed) + epochs).encode(), "config.yaml": cryodrgn_files.config(seed)}
    return files | {f"z.{number}.pkl": cryodrgn_files.vectors(100 * seed + number) for number in range(1, count + 1)}


def cryosparc(count, seed):
    maps = {f"J7_{number:03}_volume_map.mrc": _map(100 * seed + number) for number in range(1, count + 1)}
    progress = [{"message": f"iteration {s}", "gsfsc": _loss(s, seed) + 3} for s in range(1, count + 1)]
    document = cryosparc_files.job(status="running", params={"seed": seed}, progress=progress)
    return {"events.bson": b"", "job.json": document} | maps


SPECIMENS = (cryo, relion, recorded, blocks, tensordb, dlbs, lone_map, table, events, trainer_states)
SPECIMENS += (mlflow_files, mlflow_database, wandb, cryosparc, cryodrgn, tilt_series, ctffind)


def lay_down(folder, files):
    """As a job would: what has only grown is appended to, and what is the same is left alone."""
    for name, data in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        old = path.read_bytes() if path.exists() else None
        if old is None or not data.startswith(old):
            path.write_bytes(data)
        elif data != old:
            with path.open("ab") as file:
                file.write(data[len(old) :])
    return folder


def contents(run):
    """All that a run shows, less where and when. Maps that wait to be asked for are only named."""
    points = {name: (s.step.tolist(), s.values.tolist()) for name, s in run.series.items() if "time" not in name}
    for measure in run.micrographs.measures if run.micrographs else ():
        points[measure.name] = (list(run.micrographs.names), measure.values.tolist())
    newest = {volume.name: volume for volume in run.volumes}
    maps = {name: struct.pack("f", volume.load().data.sum()) for name, volume in newest.items() if volume.version}
    steps = [(volume.name, volume.step) for volume in run.volumes if not volume.overwritten and not volume.difference]
    return {"format": run.format, "points": points, "params": dict(run.params), "maps": maps, "versions": steps}
