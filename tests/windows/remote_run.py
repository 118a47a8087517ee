"""Serves runs from an sshd on loopback, and has Windows Python sync them with paramiko and show them in the window.

`scripts/test-windows` runs this on Linux, with the paths of python.exe and of the screenshot to save.
If the shared samples are present, it also checks that both systems list them alike.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import SHARED
from support.sshd import Sshd
from support.writers import blobs, write_cryo, write_training


def output(*command):
    done = subprocess.run(list(map(str, command)), input=b"", capture_output=True, timeout=600)
    print(done.stderr.decode(errors="replace"), end="", file=sys.stderr)
    return done.returncode, done.stdout.decode()


def listed(*command):
    """Return a list command's exit status and runs, without Wine's drive letter or ages, which change as it runs."""
    status, text = output(*command, "--json")
    text = re.sub(r"Z:(?=/)|(?<= )[\d.]+ (s|min|h|d)\b", "", text)
    return status, json.loads(text)


def check_remote_run(windows, folder, screenshot):
    server = Sshd(folder / "sshd")
    try:
        config, runs = folder / "config", folder / "runs"
        config.write_text(server.entry("cluster").replace(" /dev/null", " none").replace(" /", " Z:/"))
        write_cryo(runs / "ring", density=blobs())
        for seed in range(3):
            write_training(runs / f"größe-{seed}", seed=seed)
        options = ["--ssh-config", f"Z:{config}", "--cache-dir", f"Z:{folder}/cache"]
        product, location = [*windows, "-m", "expmonitor"], f"cluster:{runs}"

        def steps():
            assert output(*product, "sync", location, *options)[0] == 0
            status, found = listed(*product, "list", location, "--offline", *options)
            assert status == 0
            return {run["name"]: run["step"] for run in found}

        before = steps()
        assert before.keys() == {"ring", "größe-0", "größe-1", "größe-2"}, before
        write_cryo(runs / "ring", count=30, density=blobs(seed=1))  # Its files are replaced.
        write_training(runs / "größe-0", count=80)  # Its log grows.
        after = steps()
        assert {name: after[name] - before[name] for name in after if after[name] != before[name]} == {
            "ring": 10,
            "größe-0": 30,
        }, after
        (runs / "größe-1").rename(runs / "renamed")
        shutil.rmtree(runs / "größe-2")
        write_training(runs / "größe-2", count=20, seed=9)  # It starts again, so the cache keeps the first attempt.
        after = steps()
        assert after == {"ring": 30, "größe-0": 79, "renamed": 49, "größe-2": 19}, after
        status, (attempt,) = listed(*product, "list", f"{location}/größe-2#attempt-1", "--offline", *options)
        assert (status, attempt["step"]) == (0, 49), attempt
        print(f"Synced {len(after)} runs from sshd as they grew, were renamed and started again.")
        options[3] += "-of-window"
        assert output(*windows, "-m", "tests.windows.window", f"Z:{screenshot}", len(after), location, *options)[0] == 0
        print(f"The window showed them: {screenshot}")
    finally:
        server.stop()


def check_samples(windows, folder):
    samples = (SHARED / "samples").resolve()
    arguments = ["-m", "expmonitor", "list"]
    expected = listed(sys.executable, *arguments, samples, "--cache-dir", folder / "linux")
    found = listed(*windows, *arguments, f"Z:{samples}".replace("/", "\\"), "--cache-dir", f"Z:{folder}/windows")
    assert found == expected, [pair for pair in zip(found[1], expected[1], strict=False) if pair[0] != pair[1]][:3]
    print(f"Both systems list the same {len(found[1])} runs in the samples.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check_remote_run(["wine", sys.argv[1]], Path(scratch), sys.argv[2])
        if (SHARED / "samples").exists():
            check_samples(["wine", sys.argv[1]], Path(scratch))
