import importlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

GROUPS = (
    "link",
    "first_syncs",
    "polling",
    "previews",
    "transports",
    "reading",
    "trackers",
    "project",
    "drawing",
    "living",
    "interfaces",
    "masked_fsc",
    "filtering",
    "directional",
)


def run(wanted):
    """A group, or `group.case`."""
    os.environ.update(SLURM_CONF=os.devnull, SGE_ROOT=os.devnull)  # This computer's own scheduler is not asked.
    group, _, only = wanted.partition(".")
    if group not in GROUPS:
        sys.exit(f"The groups are {', '.join(GROUPS)}.")
    for case in importlib.import_module(f"benchmarks.{group}").CASES:
        if only in ("", case.__name__):
            with tempfile.TemporaryDirectory(prefix="bench-") as folder:
                os.environ["EXPMONITOR_CACHE_DIR"] = f"{folder}/cache"
                case(Path(folder))


if sys.argv[1:2] == ["--rows"]:
    run(sys.argv[2])
else:
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| work | expmonitor | beside | ratio | target | met |\n|---|---|---|---|---|---|", flush=True)
    # A process each, so that none inherits another's memory.
    commands = ([sys.executable, "-m", "benchmarks", "--rows", wanted] for wanted in sys.argv[1:] or GROUPS)
    sys.exit(max(abs(subprocess.call(command)) for command in commands))
