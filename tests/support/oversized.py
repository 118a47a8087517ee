"""Small files that would cost minutes or gigabytes if they were read naively."""

import gzip
import io
import json
import os
import tarfile

from support.writers import dlbs_log, scalar_record

ROWS = "step,loss\n" + "".join(f"{step},0.5\n" for step in range(100))
EVENTS = b"".join(scalar_record("loss", step, 0.5) for step in range(100))


def archive(count=5_000_000):
    return ('{"data": [{"exp.model": "a", "results.time": 1}' + ",{}" * count + "]}").encode()


def table(rows):
    return b"exp.model,results.time\n" + rows


def tgz(**logs):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as tar:
        for name, data in logs.items():
            member = tarfile.TarInfo(f"{name}.log")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def ragged():
    return {"loss": [0.5] * 200_000} | {f"m{index}": [index] for index in range(5000)}


def padded(path, before, size, after=b""):
    path.write_bytes(before)
    os.truncate(path, size)
    with path.open("ab") as file:
        file.write(after)
    return path


def place(folder, name, content):
    """Writes the file, and returns the location to name: for parameters, a run beside them."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    if "params" not in name:
        return folder / name
    (folder / "metrics.csv").write_text(ROWS)
    return folder


_LOG = dlbs_log().encode()
# By what is wrong: the file's name, its content, and words of the refusal.
REFUSED = {
    "empty records, gzip": ("r.json.gz", lambda: gzip.compress(archive()), "500,000 records"),
    "empty records, plain": ("r.json", archive, "500,000 records"),
    "fewer empty records": ("r.json", lambda: archive(400_000), "20,000 benchmarks"),
    "empty records, list": ("log.json", lambda: "[" + "{}," * 5_000_000 + "{}]", "500,000 records"),
    "empty records, lines": ("log.jsonl", lambda: "{}\n" * 5_000_000, "hold no number"),
    "no records, lines": ("log.jsonl", lambda: "x\n" * 5_000_000, "hold no number"),
    "empty records, one line": ("log.jsonl", lambda: '{"a":[' + "{}," * 5_000_000 + "{}]}\n", "500,000 records"),
    "empty records, parameters": ("params.json", lambda: '{"a":[' + "{}," * 5_000_000 + "{}]}", "500,000 records"),
    "empty rows, gzip": ("r.csv.gz", lambda: gzip.compress(table(b"a,1\n" + b",\n" * 5_000_000)), "200,000 lines"),
    "many rows": ("r.csv", lambda: table(b"a,1\n" * 100_000), "20,000 benchmarks"),
    "empty lines, tgz": ("r.tgz", lambda: tgz(a=_LOG + b"\n" * 5_000_000), "2,000,000 lines"),
    "empty records, tgz": (
        "r.tgz",
        lambda: tgz(**dict.fromkeys("abcdefghijkl", _LOG + b"__a.b__=[" + b"{}," * 200_000 + b"{}]\n")),
        "500,000 records",
    ),
    "many logs, tgz": ("r.tgz", lambda: tgz(a=_LOG, **{f"b{at}": b"" for at in range(20_000)}), "20,000 benchmarks"),
    "aliases": ("hparams.yaml", lambda: f"a: &a {'x' * 100_000}\nb: [{'*a,' * 30_000}]", "16 MiB of text"),
    "aliased names": ("hparams.yaml", lambda: f"a: &a {'x' * 100_000}\nb: [{'{*a : 1},' * 30_000}]", "16 MiB of text"),
    "merges": (
        "hparams.yaml",
        lambda: f"a: &a {dict.fromkeys(range(20_000), 1)}\nb: [{'{<<: *a},' * 20_000}]",
        "300,000 names and values",
    ),
    "a long list": ("hparams.yaml", lambda: f"a: [{'1,' * 500_000}]", "300,000 names and values"),
    "deep lists": ("hparams.yaml", lambda: "a:\n" + "- " * 500_000 + "1", "32 levels"),
    "a long name": ("params.json", lambda: json.dumps({"x" * 100_000: dict.fromkeys(range(30_000))}), "16 MiB of text"),
    "ragged rows": (
        "log.csv",
        lambda: (
            ",".join(["step", *(f"m{at}" for at in range(5000))]) + "\n" + ("1," * 5000 + "1\n" + "1,2\n" * 300) * 600
        ),
        "10,000,000 cells",
    ),
}
