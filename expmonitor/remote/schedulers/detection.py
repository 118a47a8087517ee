"""Finds out which scheduler a host has."""

from collections.abc import Iterator

from expmonitor.remote.schedulers.client import Client, run_commands
from expmonitor.remote.schedulers.gridengine import GridEngine
from expmonitor.remote.schedulers.lsf import Lsf
from expmonitor.remote.schedulers.pbs import Pbs, Torque
from expmonitor.remote.schedulers.slurm import Slurm
from expmonitor.remote.ssh.shell import Shell

PROGRAMS = ("squeue", "qstat", "bjobs")
# The keys are the names that the script prints.
CLIENTS: dict[str, type[Client]] = {"gridengine": GridEngine, "slurm": Slurm, "pbs": Pbs, "torque": Torque, "lsf": Lsf}

# Three families have a qstat, and Slurm ships an imitation of one, so squeue comes first. No line asks a server.
# Without SGE_ROOT, Grid Engine's qstat asks for that variable instead of printing its help.
_SCRIPT = """
    if command -v squeue >/dev/null; then echo slurm; fi
    if command -v qstat >/dev/null; then
        case $($T qstat --version 2>&1) in
            *pbs_version*) echo pbs;;
            [Vv]ersion:*) echo torque;;
            *) if $T qstat -help 2>&1 | grep -q -e -explain -e 'variable SGE_ROOT'; then echo gridengine; fi;;
        esac
    fi
    if command -v bjobs >/dev/null; then echo lsf; fi
"""


def candidates(shell: Shell, last: str) -> Iterator[str]:
    """Yield the keys of `CLIENTS` to try: the one that answered `last`, and only then the others that are installed."""
    if last in CLIENTS:
        yield last
    yield from (name for name in run_commands(shell, PROGRAMS, _SCRIPT).split() if name in CLIENTS and name != last)
