"""The OpenSSH transport, which runs the user's own ssh program, so that all of their configuration applies."""

import os
import select
import socket
import sys
import tempfile
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

from expmonitor.model.location import Location
from expmonitor.remote.failures import DENIED, LinkError, Remedy
from expmonitor.remote.ssh import login
from expmonitor.remote.ssh.config import escape_tokens, find_master, route_options, settings_for
from expmonitor.remote.ssh.login import Kind, Login, Service, Stage
from expmonitor.remote.ssh.login_log import SshLog
from expmonitor.remote.ssh.prompts import Ask, printable
from expmonitor.remote.ssh.shell import LocalProcess

_ASKPASS = Path(__file__).with_name("askpass.sh")


class OpenSshLogin(Login):
    """A login that is made by one ssh process. Each further channel is another ssh that shares its connection."""

    def __init__(self, location: Location, config: str | None) -> None:
        self._log = SshLog()
        super().__init__(location, self._log)
        self._config = ["-F", config] if config else []
        self._arguments = self._config + (["-p", str(location.port)] if location.port else [])
        self._folder = socket_folder()
        self._master = ""
        self._master_confirms = False  # it asks the user at every use
        self._can_ask = os.access(_ASKPASS, os.X_OK)
        self._process: LocalProcess | None = None

    def open(self, service: Service, ask: Ask | None) -> bytes:
        with socket.socket(socket.AF_UNIX) as self._prompts:
            received = super().open(service, ask)
        self._log.drain()
        return received

    def _start(self, service: Service) -> None:
        command = [*self._ssh_command(), *self._channel_arguments(service.kind, service.target)]
        environment = {
            "DISPLAY": "none",  # before OpenSSH 8.4, the helper is used only when this is set
            **os.environ,
            "SSH_ASKPASS": str(_ASKPASS),
            "EXPMONITOR_PYTHON": sys.executable,
            "SSH_ASKPASS_REQUIRE": "force",
            "EXPMONITOR_ASKPASS": f"{self._folder.name}/prompts",
        }
        with self._closing, self._far_end as end, self._log.writer as log:
            if self._closed:
                raise LinkError(f"{self.host}: the connection was closed.")
            self._prompts.bind(environment["EXPMONITOR_ASKPASS"])
            self._prompts.listen()
            self._process = LocalProcess(command, end.fileno(), end.fileno(), log.fileno(), environment)

    def _ssh_command(self) -> list[str]:
        """Return the ssh command, which uses the user's open ControlMaster or else becomes a private one."""
        settings = settings_for([*self._arguments, "--", self._destination])
        user_master = find_master(settings)
        self._master = user_master or f"{self._folder.name}/master"
        self._is_shared = bool(user_master)
        self._master_confirms = bool(user_master) and settings.get("controlmaster") in ("ask", "autoask")
        self.is_compressed = settings.get("compression") == "yes"
        self._log.set_throttled(not user_master)
        sharing = ["-o", f"ControlMaster={'no' if user_master else 'yes'}", "-S", escape_tokens(self._master)]
        return ["ssh", *route_options(settings, self._config, self._can_ask), *sharing, *self._arguments]

    def _channel_arguments(self, kind: Kind, target: str) -> list[str]:
        if kind == "forward":
            return ["-W", target, "--", self._destination]
        return [*(["-s"] if kind == "subsystem" else []), "--", self._destination, target]

    def _await_output(self, ask: Ask | None) -> None:
        log, prompts, last_activity = self._log, self._prompts, time.monotonic()
        watched: list[socket.socket | FileIO] = [self.socket, prompts, log.reader]
        while True:
            ready = select.select(watched, [], [], login.NOTICE_SECONDS / 4)[0]
            before = log.stage, log.instructions
            if log.reader in watched and not log.read():
                watched.remove(log.reader)
            if log.refused:
                self.close()
                raise LinkError(f"{self.host}: {DENIED} {printable(log.instructions)[-200:]}".strip(), Remedy.LOGIN)
            if prompts in ready or before != (log.stage, log.instructions):
                self._notice.close()
                if prompts in ready:
                    self._answer(ask)
                last_activity = time.monotonic()
            elif self.socket in ready:
                return
            else:
                self._handle_silence(time.monotonic() - last_activity, ask)

    def _answer(self, ask: Ask | None) -> None:
        # With no answer, ssh is ended before the helper returns. Otherwise it would send an empty password.
        with self._prompts.accept()[0] as helper, helper.makefile("rb") as question:
            answer = self._ask_user(question.read().decode(errors="replace"), ask)
            with suppress(BrokenPipeError):  # ssh gave up meanwhile, and its reason comes next
                helper.sendall(answer.encode() + b"\n")

    def channel_command(self, kind: Kind, target: str, may_confirm: bool = False) -> list[str] | None:
        if not self.alive() or (self._master_confirms and not may_confirm):
            return None
        # When a master is gone or refuses a channel, ssh logs in by itself. This proxy leaves it no way to.
        never_log_in = ["-o", "ProxyCommand=false", "-o", "BatchMode=yes"]
        shared = ["-F", os.devnull, "-S", escape_tokens(self._master), *never_log_in]
        return ["ssh", *shared, "-T", *self._channel_arguments(kind, target)]

    def _last_output(self, wait: bool) -> str:
        if self._process and wait:
            self._process.has_ended(1)
        self.close()
        self._log.finish()
        return self._log.output

    def failure(self, default_reason: str, remedy: Remedy = Remedy.RETRY, wait: bool = True) -> LinkError:
        error = super().failure(default_reason, remedy, wait)
        if self._log.stage == Stage.AUTHENTICATING and not self._can_ask:
            return LinkError(f"{error} No prompt can be shown until {_ASKPASS} is executable.", error.remedy)
        return error

    def alive(self) -> bool:
        return self._process is not None and not self._process.has_ended()

    def _end(self) -> None:
        if self._process:
            self._process.stop()
        self._folder.cleanup()


def socket_folder() -> tempfile.TemporaryDirectory[str]:
    """Create a private folder for Unix sockets. Their paths are limited to about 100 bytes, so avoid a long TMPDIR."""
    return tempfile.TemporaryDirectory(prefix="expmonitor-", dir="/tmp" if len(tempfile.gettempdir()) > 56 else None)
