"""Runs the demo's host: writes its experiments into a temporary folder, and serves them over SSH."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from expmonitor.demo import reconstruction
from expmonitor.model.location import Location
from expmonitor.remote.ssh.shell import NO_WINDOW

HOST = "demo-host"
LIVE, PROJECT, SWEEP = (Location(name, "ssh", HOST) for name in ("ring", "barrel", "spirals"))


class Demo(threading.Thread):
    """Runs the host until `close`. Its threads call `announce` as each location becomes ready, and `report_error`."""

    def __init__(self, announce: Callable[[Location], object], report_error: Callable[[str], object]) -> None:
        super().__init__(name="expmonitor demo", daemon=True)
        self._announce, self._report_error, self._stopping = announce, report_error, threading.Event()
        self._temporary = tempfile.TemporaryDirectory(prefix="expmonitor-demo-", ignore_cleanup_errors=True)
        folder = Path(self._temporary.name).absolute()
        self.home, self.ssh_config, self.cache = folder / "home", folder / "ssh_config", folder / "cache"

    def run(self) -> None:
        from expmonitor.demo.server import Server  # paramiko is slow to import

        try:
            with ExitStack() as stack:
                writer = stack.enter_context(self._start_writer())
                stack.callback(writer.kill)
                stack.enter_context(closing(Server(self.home))).write_config(self.ssh_config, HOST)
                self._reconstruct(threading.Thread(target=self._follow, args=(writer,), daemon=True))
                self._stopping.wait()
        except OSError as error:
            self._fail(error.strerror or str(error))

    def _fail(self, cause: str) -> None:
        if not self._stopping.is_set():
            remedy = "It needs 200 MB of free space there, and permission to listen on 127.0.0.1."
            self._report_error(f"{self._temporary.name}: the demo cannot continue ({cause}). {remedy}")

    def _start_writer(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-m", "expmonitor.demo.earlier_work", self.home],
            cwd=Path(__file__).parents[2],  # so that it imports this copy of the package
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Its matrices are too small for threads.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=NO_WINDOW,
        )

    def _follow(self, writer: subprocess.Popen[bytes]) -> None:
        """Announce each location that the writer completes, and report its last line if it fails."""
        line = ""
        with suppress(ValueError):  # The pipe is closed when the demo stops.
            for output in writer.stdout or ():
                if (line := output.decode(errors="replace").strip()) in (SWEEP.path, PROJECT.path):
                    self._announce(Location(line, "ssh", HOST))
        if writer.wait():
            self._fail(line)

    def _reconstruct(self, follower: threading.Thread) -> None:
        runs = reconstruction.reconstructions(self.home / LIVE.path)
        for iteration in range(1, reconstruction.ITERATIONS + 1):
            began = time.monotonic()
            for each in runs:
                each.advance()
            if iteration == 2:  # The runs have saved their first files.
                self._announce(LIVE)
                follower.start()
            spent = time.monotonic() - began  # On a slow computer, most of the time is left to the window.
            if self._stopping.wait(max(3 * spent, reconstruction.SECONDS_PER_ITERATION - spent)):
                return

    def close(self) -> None:
        """Stop the server and the jobs, and delete the temporary folder."""
        self._stopping.set()
        self.join()
        self._temporary.cleanup()
