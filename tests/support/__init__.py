"""Real servers and writers for the tests and benchmarks."""

import inspect
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def program(name):
    """A missing server is a skip on a laptop, but a failure under CI."""
    places = os.pathsep.join(
        [os.environ["PATH"], "/usr/sbin", "/usr/lib/openssh", "/usr/libexec/openssh", str(ROOT / ".tools/mongodb/bin")]
    )
    if not (path := shutil.which(name, path=places)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; scripts/test installs it")
    return path


def sample(path):
    if not (SHARED / "samples" / path).exists():
        pytest.skip("the shared samples are absent")
    return SHARED / "samples" / path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _source_of(condition):
    try:
        return " ".join(inspect.getsource(condition).split())
    except (OSError, TypeError):  # It is a built-in method or a partial.
        return repr(condition)


def eventually(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {_source_of(condition)}"
        time.sleep(0.02)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def age(path, seconds):
    """Sets a file, or all in a folder, back in time."""
    moment = time.time() - seconds
    for each in [path, *path.rglob("*")]:
        os.utime(each, (moment, moment), follow_symlinks=os.utime not in os.supports_follow_symlinks)


def found_in(folder, pattern):
    """As rglob, which fails when a temporary folder vanishes under it."""
    paths = (Path(above, name) for above, folders, files in os.walk(folder) for name in folders + files)
    return [path for path in paths if path.match(pattern)]


def descendants(pid):
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True).stdout
    pairs = [tuple(map(int, line.split())) for line in table.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, above in pairs if above == parent]
    return found[1:]
