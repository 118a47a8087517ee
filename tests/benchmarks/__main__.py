import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

GROUPS = ("link", "reading", "drawing", "living")

print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
print("| work | expmonitor | beside | ratio | target | met |\n|---|---|---|---|---|---|", flush=True)
for wanted in sys.argv[1:] or GROUPS:
    group, _, only = wanted.partition(".")
    if group not in GROUPS:
        sys.exit(f"The groups are {', '.join(GROUPS)}.")
    for case in importlib.import_module(f"benchmarks.{group}").CASES:
        if only in ("", case.__name__):
            with tempfile.TemporaryDirectory(prefix="bench-") as folder:
                os.environ["EXPMONITOR_CACHE_DIR"] = f"{folder}/cache"
                case(Path(folder))
