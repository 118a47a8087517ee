"""Starts commands, locally or on a channel of a login, and runs short scripts with a host's sh for a limited time."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Protocol

from expmonitor.model.errors import MonitorError
from expmonitor.model.files import size_text

NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # Windows would open a console for each program
MAX_REPLY = 64 << 20


class NoAnswer(MonitorError):
    """A command gave no usable output. The message is a clause, such as "it did not answer within 25 s"."""


class Process(Protocol):
    """A running command. Any thread may use it."""

    def has_ended(self, seconds: float = 0) -> bool:
        """Wait up to `seconds` for the command to end, and return whether it has."""

    def stop(self) -> None:
        """End the command now, if it is still running."""


Stream = socket.socket | IO[bytes]
# The words of a local program, or a function that starts a command on its input, output and error streams.
Command = list[str] | Callable[[Stream, Stream, IO[bytes] | None], Process]


class LocalProcess(subprocess.Popen[bytes]):
    """A program in a session of its own, so that it has no terminal to prompt on, and its children end with it."""

    def __init__(
        self, words: list[str] | str, stdin: int, stdout: int, stderr: int, env: Mapping[str, str] | None = None
    ) -> None:
        """Start a program. If `words` is a string, the system's shell runs it."""
        super().__init__(
            words,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            shell=isinstance(words, str),
            start_new_session=True,
            creationflags=NO_WINDOW,
        )

    def has_ended(self, seconds: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.wait(seconds)
        return self.returncode is not None

    def stop(self) -> None:
        if self.returncode is None:
            with suppress(OSError):  # it has just ended
                if sys.platform == "win32":
                    tree = ["taskkill", "/F", "/T", "/PID", str(self.pid)]
                    subprocess.run(tree, capture_output=True, creationflags=NO_WINDOW, check=False)
                else:
                    os.killpg(self.pid, signal.SIGKILL)
            self.kill()
            self.wait()


def start_command(command: Command, stdin: Stream, stdout: Stream, stderr: IO[bytes] | None = None) -> Process:
    """Start a command without waiting for it. The caller may close its own copy of a socket at once."""
    if callable(command):
        return command(stdin, stdout, stderr)
    return LocalProcess(command, stdin.fileno(), stdout.fileno(), stderr.fileno() if stderr else subprocess.DEVNULL)


class Shell:
    """Runs one script at a time through a command that reads it from standard input."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._process: Process | None = None
        self._stopped = False
        self._starting = threading.Lock()

    def run(self, script: str, seconds: float) -> tuple[str, str]:
        """Run a script, and return its standard output and standard error."""
        # Files, not pipes: nothing can block, and a login script's daemon cannot hold one open.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            given.write(script.encode())
            given.seek(0)
            with self._starting:
                if self._stopped:
                    raise NoAnswer("the connection was closed")
                process = self._process = start_command(self._command, given, output, errors)
            if not process.has_ended(seconds):
                process.stop()
                raise NoAnswer(f"it did not answer within {seconds:.0f} s")
            if output.seek(0, os.SEEK_END) > MAX_REPLY:
                raise NoAnswer(f"its answer is over {size_text(MAX_REPLY)}, the most that is read")
            output.seek(0)
            errors.seek(0)
            return output.read().decode(errors="replace"), errors.read(1 << 16).decode(errors="replace")

    def stop(self) -> None:
        """Kill the running script and refuse further ones. Any thread may call this."""
        with self._starting:
            self._stopped = True
        if self._process:
            self._process.stop()
