"""W&B run files: small ones from wandb's own messages, and whole folders from wandb itself, always offline."""

import json
import os
import struct
import subprocess
import sys
import zlib

import pytest

BLOCK = 32768
START = b":W&B\xe1\xbe\0"


def framed(records):
    """As a LevelDB log."""
    data = bytearray(START)
    for record in records:
        is_first = True
        while is_first or record:
            if (room := BLOCK - len(data) % BLOCK) < 7:
                data += bytes(room)
                continue
            part, record = record[: room - 7], record[room - 7 :]
            kind = (2 if record else 1) if is_first else (3 if record else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + part), len(part), kind) + part
            is_first = False
    return bytes(data)


def record(**fields):
    from wandb.proto.wandb_internal_pb2 import Record

    return Record(**fields).SerializeToString()


def items(values):
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def row(step, values, time=None):
    own = {"_step": step, "_timestamp": 1.7e9 + step if time is None else time}
    return record(history={"item": items(values | own)})


def logged_rows(rows):
    """Yield what wandb writes for each call of `log`: the history record and two updates of the summary."""
    for step, values in enumerate(rows):
        values = values | {"_timestamp": 1.7e9 + step / 7, "_runtime": step / 7, "_step": step}
        nested = [{"nested_key": key.split("."), "value_json": json.dumps(value)} for key, value in values.items()]
        yield record(num=3 * step + 1, history={"item": nested, "step": {"num": step}})
        yield record(num=3 * step + 2, summary={"update": nested})
        yield record(num=3 * step + 3, summary={"update": items({"_runtime": step // 7})})


def sample_of_machine(time, values):
    return record(stats={"timestamp": {"seconds": int(time)}, "item": items(values)})


def write_run(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run-a1.wandb").write_bytes(framed(records))
    return folder


def run_wandb(folder, script, **environment):
    """Gives the folder that holds the runs. Nothing is sent anywhere, or written outside `folder`."""
    if sys.platform == "win32":
        pytest.skip("wandb's own service does not start under Wine, and its folders need symbolic links")
    own = {"HOME": str(folder), "WANDB_DIR": str(folder), "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    (folder / "train.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "train.py"],
        cwd=folder,
        env={"PATH": os.environ["PATH"], **own, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (folder / "wandb" / "latest-run").exists(), done.stderr
    return folder / "wandb"
