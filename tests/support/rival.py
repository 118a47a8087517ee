"""Other programs that sync into the same cache, for a test to kill."""

import subprocess
import sys
from contextlib import contextmanager

SYNC_FOR_EVER = """
import os, sys
from expmonitor.sync.cache.store import Cache
from expmonitor.model.location import parse_location
from expmonitor.sync.hosts.host import Settings
from expmonitor import ExpSetMonitor
import expmonitor.remote.ssh.paramiko_login, expmonitor.remote.ssh.sftp, filelock, mrcfile, yaml

while sys.stdin.readline():  # a fork is a new program without the wait for its imports
    if (pid := os.fork()) == 0:
        settings = Settings(Cache(), os.environ["EXPMONITOR_SSH_CONFIG"])
        monitors = ExpSetMonitor.at([parse_location(sys.argv[1])], settings)
        while True:
            monitors.update(force=os.urandom(1)[0] < 60)
    print(pid, flush=True)
    os.waitpid(pid, 0)
"""


@contextmanager
def rival_syncs(place):
    """Gives a function that starts one, once the last has ended, and returns its process id."""
    command = [sys.executable, "-c", SYNC_FOR_EVER, place]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as parent:

        def start():
            parent.stdin.write("\n")
            return int(parent.stdout.readline())

        yield start
