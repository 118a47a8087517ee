"""The hosts of the walk-throughs: the demo's, and a real sshd and Slurm that run the demo's training script."""

import itertools
import shutil
import sys
from contextlib import ExitStack, closing, contextmanager

from expmonitor.demo import train
from expmonitor.demo.host import HOST
from expmonitor.demo.server import Server
from support import eventually
from support.slurm import Slurm
from support.sshd import Sshd

RATES = (0.1, 0.3, 1.0, 3.0)
FAILS, TIMES_OUT, RUN_ON = 4, 2, (12, 13)  # tasks of the array; those after the last are left in the queue
_SCRIPT = """set -o pipefail
words=$(sed -n "$((SLURM_ARRAY_TASK_ID + 1))p" settings.txt)
[ $SLURM_ARRAY_TASK_ID = {fails} ] && ulimit -f 5  # too little for its checkpoint
{python} train.py $words 2>&1 | sed -u "s|$PWD/||"
"""


class _UsedSlurm(Slurm):
    """Its job numbers are as long as a real cluster's, and it remembers ended jobs without accounting."""

    def _write(self, name, settings):
        super()._write(name, settings | {"FirstJobId": 48150, "MinJobAge": 3600})


@contextmanager
def demo_host(folder):
    """Serve `folder`/home as the demo does, and yield an ssh config for it."""
    with closing(Server(folder / "home")) as server:
        server.write_config(folder / "ssh_config", HOST)
        yield folder / "ssh_config"


@contextmanager
def cluster(folder):
    """Gives its Slurm and an ssh config. `cluster:NAME` is `folder`/home/NAME."""
    (folder / "home").mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        slurm = stack.enter_context(closing(_UsedSlurm()))
        server = Sshd(
            folder / "sshd", f"{slurm.sshd_option} HOME={folder}/home", sftp=f"internal-sftp -d {folder}/home"
        )
        stack.callback(server.stop)
        yield slurm, server.config


def submit_sweep(slurm, folder):
    """An array of 16 tasks, two at a time. Returns its id. One task reaches its time limit after a minute or so."""
    (folder / "logs").mkdir(parents=True)
    shutil.copy(train.__file__, folder)
    lines = []
    for task, (seed, width, lr) in enumerate(itertools.product((1, 2), (16, 128), RATES)):
        pause = 1.5 if task == TIMES_OUT else 2.5 if task in RUN_ON else 0
        lines.append(f"runs/lr{lr}_w{width}_s{seed} {lr} {width} {seed} {pause}\n")
    (folder / "settings.txt").write_text("".join(lines))
    options = "--array=0-15%2", "--job-name=spirals", "--time=30", "--output=logs/spirals-%A_%a.out"
    array = slurm.submit(folder, _SCRIPT.format(python=sys.executable, fails=FAILS), *options)
    eventually((folder / f"logs/spirals-{array}_{TIMES_OUT}.out").exists, 120)
    slurm.run("scontrol", "update", f"JobId={array}_{TIMES_OUT}", "TimeLimit=1")
    return array
