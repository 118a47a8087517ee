"""Follows a login through ssh's standard error.

The log never contains the answer to a prompt.
"""

import os
import re
import sys
import threading
from collections import deque
from contextlib import suppress

from expmonitor.remote.ssh.login import Progress, Stage

# LogVerbose puts this before a line. The details in brackets vary with the version, and ssh cuts long ones short.
_ORIGIN = re.compile(r"\S+\.c:\w+\(\):\d+(?: \(.*?)?: ")
# These lines are ssh's own, so they are neither the server's instructions nor the cause of a failure.
_SSH_OWN_LINE = re.compile(
    r"debug\d: |OpenSSH_|Authenticated |Transferred: |Bytes per second|Warning: Permanently added"
    r"|\*\* .*(not using a post-quantum key exchange|store now, decrypt later|openssh\.\w+/pq\.html)"
)


class SshLog(Progress):
    """Parses the standard error of ssh. One thread calls `read` during the login, and `drain` after it.

    After a refusal ssh immediately tries again, which can send a second push notification without a prompt. To prevent
    that on Linux, the pipe holds only one line during a login. ssh must write two more before it retries, so it blocks
    and can be killed in time.
    """

    def __init__(self) -> None:
        super().__init__()
        self.refused = False  # a password, code or push was refused, so ssh must be stopped
        self._tried = False
        self._lines: deque[str] = deque(maxlen=100)  # since the last hop was authenticated
        self._partial_line = b""
        self._throttled = False
        self._drainer: threading.Thread | None = None
        ends = os.pipe2(os.O_DIRECT | os.O_CLOEXEC) if sys.platform == "linux" else os.pipe()
        os.set_blocking(ends[0], False)
        self.reader, self.writer = os.fdopen(ends[0], "rb", 0), os.fdopen(ends[1], "wb", 0)

    @property
    def output(self) -> str:
        return "\n".join([*self._lines, self._partial_line.decode(errors="replace")])

    def note_prompt(self) -> None:
        super().note_prompt()
        self._tried = self.is_interactive

    def set_throttled(self, throttled: bool) -> None:
        """Limit the pipe to one line, or lift the limit. Never limit an open session: ssh would drop lines."""
        self._throttled = throttled
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # the pipe currently holds more than the new size
                fcntl.fcntl(self.reader, fcntl.F_SETPIPE_SZ, 4096 if throttled else 1 << 18)

    def read(self) -> bool:
        """Parse the available output, stopping at a refusal. Return False after a refusal or the end of the output."""
        while not self.refused and (chunk := self.reader.read(65536)) is not None:
            if not chunk:
                return False
            *lines, self._partial_line = (self._partial_line[-65536:] + chunk).split(b"\n")
            for line in lines:
                self._parse_line(line)
            if self._throttled:
                self.set_throttled(True)
        return not self.refused

    def _parse_line(self, raw: bytes) -> None:
        raw = re.sub(rb"\\([23][0-7]{2})", lambda escape: bytes([int(escape[1], 8)]), raw)
        whole = raw.decode(errors="replace").rstrip()
        line = _ORIGIN.sub("", whole)
        if not _SSH_OWN_LINE.match(line):
            self._lines.append(line)
            self.unshown.append(line)
            self._tried |= self.is_interactive
        elif self._drainer is None:
            self._tried |= self.is_interactive and "input_userauth_info_req" in whole
            self._advance(line.removeprefix("debug1: "))

    def _advance(self, line: str) -> None:
        if line.startswith("Remote protocol version"):
            self._throttled = True
            self.unshown.clear()
        elif line.startswith(("SSH2_MSG_SERVICE_ACCEPT received", "Will attempt key")):
            self.stage = Stage.AUTHENTICATING
        elif line.startswith("Next authentication method: "):
            self.method = line.rpartition(" ")[2]
        elif line.endswith("with partial success."):
            self._tried = False
        elif line.startswith("Authentications that can continue"):
            self.stage, self.refused = Stage.AUTHENTICATING, self._tried
        elif line.startswith("Authenticated to "):
            self.stage, self.method, self._tried = Stage.CONNECTING, "", False
            self._lines.clear()
            self.unshown.clear()
            self.set_throttled(False)
        elif line.startswith(("Sending subsystem", "Sending command")):
            self.stage = Stage.STARTING

    def drain(self) -> None:
        """Keep reading on a background thread until ssh exits, so that it never blocks on a full pipe."""
        self.stage, self._tried = Stage.STARTING, False
        self.set_throttled(False)
        os.set_blocking(self.reader.fileno(), True)
        self._drainer = threading.Thread(target=self.read, name="ssh log", daemon=True)
        self._drainer.start()

    def finish(self) -> None:
        """Read the remaining output of an ssh process that has exited."""
        if self._drainer:
            self._drainer.join(0.5)  # the user's own master may hold the pipe open
        else:
            self.read()

    def __del__(self) -> None:
        self.reader.close()
        self.writer.close()
