"""Writes the demo's sweep and RELION project into the folder that is its argument, and prints each one's name.

It runs as a process of its own, where it does not compete with the window for the interpreter's lock.
"""

import sys
from pathlib import Path

from expmonitor.demo.host import PROJECT, SWEEP
from expmonitor.demo.relion import write_example_project
from expmonitor.demo.sweep import write_sweep

if __name__ == "__main__":
    for location, write in ((SWEEP, write_sweep), (PROJECT, write_example_project)):
        try:
            write(Path(sys.argv[1], location.path))
        except OSError as error:
            sys.exit(error.strerror)
        print(location.path, flush=True)
