"""Runs in each format, with values that tests can predict."""

import json
import pickle
import struct

import numpy as np

from expmonitor.demo.relion_files import loop as _loop
from expmonitor.demo.relion_files import pairs as _pairs
from expmonitor.demo.relion_files import write_map

BEGAN = 1_700_000_000.0


def blobs(edge=24, seed=0, count=7):
    """A smooth map [x, y, z] with no symmetry."""
    random = np.random.default_rng(seed)
    grid = np.indices((edge,) * 3).transpose(1, 2, 3, 0) / edge - 0.5
    centres, sizes = random.uniform(-0.22, 0.22, (count, 3)), random.uniform(0.045, 0.075, count)
    return sum(np.exp(-((grid - c) ** 2).sum(-1) / (2 * s**2)) for c, s in zip(centres, sizes, strict=True)).astype(
        "f4"
    )


def cryo_stat(count, rate=1.0, began=BEGAN):
    """Iteration i takes 2 s and 100 images; its train_logp is 1000 - rate * i."""
    stat = {}
    for prefix, steps in (
        ("", range(1, count + 1)),
        ("train_", range(1, count + 1)),
        ("test_", range(5, count + 1, 5)),
    ):
        offset = 0.5 if prefix == "test_" else 0
        columns = {
            "iteration": list(steps),
            "epoch": [i // 10 for i in steps],
            "cepoch": [[i / 10] for i in steps] if prefix else [i / 10 for i in steps],
            "time": [began + 2 * i + offset for i in steps],
            "num_data": [1000] * len(steps),
            "num_data_evals": [100 * i for i in steps],
            "logp": [np.float64(1000 - rate * i + offset) for i in steps],
            "sigma": [1 / i for i in steps],
        }
        if prefix:
            phases = {"setup": 0.5, "slice": 1.5, "total": 2.0}
            columns |= {f"like_timing_{phase}": [seconds] * len(steps) for phase, seconds in phases.items()}
            columns |= {f"is_speedup_{part}": [n] * len(steps) for n, part in enumerate(["R", "I", "S", "Total"], 1)}
            columns |= {f"{of}_like_quantiles": [np.arange(101.0) + i for i in steps] for of in ("full", "mini")}
        else:
            columns["step_size"] = [10 / i for i in steps]
        stat |= {prefix + name: values for name, values in columns.items()}
    return stat


def cryo_diag(count, **params):
    known = {"name": "Ring", "voxel_size": 2.0, "max_frequency": 0.1, "max_iterations": 100, "iteration": count}
    known |= {"sigma": 2.0, "learn_like_envelope_bfactor": 400.0, "quad_degree_R": 60, "quad_degree_S": 3}
    known |= {"quad_shiftsigma": 2.0, "quad_shiftextent": 50.0, "prior": "SparsityPrior()", "sparsity_lambda": 3.0}
    planes = {"sigma2_mle": np.full((24, 24), 3.0), "envelope_mle": np.ones((24, 24))}
    planes |= {"train_sigma2_est": np.full(576, 3.0), "test_sigma2_est": np.full(576, 5.0)}
    poses = {f"global_phi_{part}": np.arange(1.0, size + 1) for part, size in (("R", 60), ("I", 12), ("S", 9))}
    return {"params": known | {"modelscale": 2.0} | params} | planes | poses


def write_cryo(folder, count=20, rate=1.0, began=BEGAN, density=None, **params):
    """In place and in the real writer's order. Unless given, the map is `blobs() * count`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "stat").write_bytes(pickle.dumps(cryo_stat(count, rate, began), 2))
    (folder / "diag").write_bytes(pickle.dumps(cryo_diag(count, **{"learnrate": rate} | params), 2))
    write_map(folder / "model.mrc", blobs() * count if density is None else density)
    write_map(folder / "dmodel.mrc", -blobs())
    return folder


def relion_model(resolution, shares):
    shells = np.arange(13) / 48
    fsc = np.where(shells <= 1 / resolution + 1e-9, 0.9, 0.01)
    text = _pairs(
        "model_general",
        ReferenceDimensionality=3,
        CurrentResolution=resolution,
        PixelSize=2.0,
        NrClasses=len(shares),
        NrGroups=1,
        LogLikelihood=1000.0,
        AveragePmax=0.2,
    )
    text += _loop("model_classes", ClassDistribution=shares, AccuracyRotations=[999, *[2.5] * (len(shares) - 1)])
    for index in range(1, len(shares) + 1):
        text += _loop(f"model_class_{index}", Resolution=shells, GoldStandardFsc=fsc)
    return text + _loop(f"model_pdf_orient_class_{len(shares)}", OrientationDistribution=[0.5, 0.5])


def write_relion_iteration(folder, number, root="run", resolution=None, shares=(0.75, 0.25), options="--iter 5"):
    """In RELION's order. Unless given, the resolution is 48 / number Å."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = folder / (root if number is None else f"{root}_it{number:03}")
    general = _pairs("optimiser_general", CurrentIteration=number, NumberOfIterations=5, ChangesOptimalOrientations=9)
    files = (
        {"optimiser.star": f"# RELION optimiser; version 3.1.3\n# {options}\n{general}"} if number is not None else {}
    )
    for kind, text in files.items():
        stem.with_name(f"{stem.name}_{kind}").write_text(text)
    for index in range(1, len(shares) + 1):
        write_map(f"{stem}_class{index:03}.mrc", blobs(seed=index) * (number or 1))
    files = {
        "model.star": relion_model(resolution or (48 / number if number else float("inf")), shares),
        "data.star": _loop(
            "particles",
            AngleRot=[10, 10, -100],
            AngleTilt=[80, 80, 20],
            AnglePsi=[5, 5, 185],
            OriginXAngst=[0, 1, 2],
            OriginYAngst=[0, 1, 2],
        ),
        "sampling.star": _pairs("sampling_general", HealpixOrder=2),
    }
    for kind, text in files.items():
        stem.with_name(f"{stem.name}_{kind}").write_text(text)
    return folder


def dlbs_log(model="resnet50", gpus=1, batch=16, milliseconds=50.0):
    values = {"exp.model": model, "exp.num_gpus": gpus, "exp.replica_batch": batch, "exp.effective_batch": gpus * batch}
    lines = [f"__{key}__={json.dumps(value)}" for key, value in (values | {"exp.status": "ok"}).items()]
    results = {"time": milliseconds, "throughput": gpus * batch * 1000 / (milliseconds or 1), "time_data": [1, 2, 3]}
    lines += [f"__results.{k}__={v}" for k, v in results.items()] if milliseconds else ["RuntimeError: out of memory"]
    return "\n".join([*lines, '__results.end_time__= "2019-10-16:04:12:11:757"', ""])


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def event_record(data):
    from google_crc32c import value as crc32c

    def masked(piece):
        crc = crc32c(piece)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    length = struct.pack("<Q", len(data))
    return length + masked(length) + data + masked(data)


def scalar_record(tag, step, value, time=BEGAN):
    """What tensorboardX writes, many times faster; a test holds the two together."""
    inner = b"\x0a" + _varint(len(tag)) + tag.encode() + b"\x15" + struct.pack("<f", value)
    summary = b"\x0a" + _varint(len(inner)) + inner
    counted = b"\x10" + _varint(step) if step else b""
    return event_record(b"\x09" + struct.pack("<d", time) + counted + b"\x2a" + _varint(len(summary)) + summary)


def write_training(folder, count=50, rate=0.1, seed=0, **params):
    """A Lightning-style log whose loss falls at `rate`, with noise by `seed`."""
    folder.mkdir(parents=True, exist_ok=True)
    random, lines = np.random.default_rng(seed), ["epoch,step,train_loss,val_loss"]
    for step in range(count):
        loss = float(np.exp(-rate * step / 10 * (1 + seed / 10)) + (0.1 + rate / 3) * (1 + seed / 20))
        lines.append(f"{step // 10},{step},{loss + random.normal(0, 0.02)!r},")
        lines += [f"{step // 10},{step},,{loss + 0.05 + random.normal(0, 0.01)!r}"] * (step % 10 == 9)
    (folder / "metrics.csv").write_text("\n".join(lines) + "\n")
    (folder / "hparams.yaml").write_text(
        "".join(f"{k}: {v}\n" for k, v in ({"lr": rate, "seed": seed} | params).items())
    )
    return folder
