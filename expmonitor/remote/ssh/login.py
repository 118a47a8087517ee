"""The interface of an SSH transport, and the rules of a login that both transports follow."""

import atexit
import re
import socket
import threading
from abc import ABC, abstractmethod
from collections import deque
from contextlib import closing, suppress
from enum import Enum, auto
from typing import Literal, NamedTuple

from expmonitor.model.location import Location
from expmonitor.remote.failures import CANCELLED, NEEDS_USER, UNREACHABLE, LinkError, Remedy, explain
from expmonitor.remote.ssh.prompts import Ask, LoginNotice
from expmonitor.remote.ssh.shell import Command, Process, start_command

STALL_SECONDS = 20.0
APPROVAL_SECONDS = 300.0  # the server may be waiting for a tap on a phone, or for a code typed in a browser
SERVICE_SECONDS = 75.0  # some sites send their push from a login script, and give it a minute
NOTICE_SECONDS = 2.0  # a server that is silent this long during a login is assumed to be waiting for the user

Kind = Literal["subsystem", "command", "forward"]  # what a channel leads to; a forward's target is HOST:PORT


class Service(NamedTuple):
    """A program to start on the host, the greeting to send it, and a pattern for the start of its reply."""

    kind: Kind
    target: str
    hello: bytes
    reply: re.Pattern[bytes]


class Stage(Enum):
    """How far the login to the present hop has come."""

    CONNECTING = auto()
    AUTHENTICATING = auto()
    STARTING = auto()  # the last hop has been asked for the service


class Progress:
    """The state of a login, which decides how long to wait and what to show the user."""

    def __init__(self) -> None:
        self.stage = Stage.CONNECTING
        self.method = ""  # the authentication method that is being tried
        self.unshown: deque[str] = deque(maxlen=100)  # the server's messages since the last prompt

    @property
    def is_interactive(self) -> bool:
        return self.stage == Stage.AUTHENTICATING and self.method in ("keyboard-interactive", "password")

    @property
    def instructions(self) -> str:
        """The banner and other server messages that no prompt has shown yet."""
        return "\n".join(self.unshown).strip()[-3000:]

    def note_prompt(self) -> None:
        self.stage = Stage.AUTHENTICATING
        self.unshown.clear()


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return two connected sockets that send without delay, even on Windows, where they use TCP."""
    pair = socket.socketpair()
    for end in pair:
        if end.family in (socket.AF_INET, socket.AF_INET6):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair


class Login(ABC):
    """One login to a host. The public members are all that SFTP, shells and tunnels need from a transport.

    After `open`, `socket` carries the main channel, and `open_channel` or `channel_command` adds others without a
    second login. `close` may be called from any thread, and interrupts whatever is waiting on the login.
    """

    def __init__(self, location: Location, progress: Progress) -> None:
        self.host = location.machine
        self.prompted = False  # the login needed the user, so it must not be repeated automatically
        self.is_compressed = False  # the user's ssh config turns compression on
        self._destination = re.sub(r"[\[\]]", "", location.host)
        self._progress = progress
        self._is_shared = False  # it goes through the user's own ControlMaster
        self._notice = LoginNotice(self.host, self._cancel)
        self._cancelled = False
        self._channels: dict[socket.socket, Process] = {}  # further channels on this login
        self._started_slowly = False  # a login script may have sent a push, and would again for each channel
        self._closing = threading.Lock()
        self._closed = False
        self.socket, self._far_end = socket_pair()
        self.socket.settimeout(STALL_SECONDS)

    @abstractmethod
    def _start(self, service: Service) -> None:
        """Begin to log in and to connect `_far_end` to the service, without waiting."""

    @abstractmethod
    def _await_output(self, ask: Ask | None) -> None:
        """Answer prompts and enforce the login's timeouts, until the main channel has output or has ended."""

    @abstractmethod
    def _end(self) -> None:
        """End the connection and release its resources. This is called with `_closing` held, possibly again."""

    @abstractmethod
    def _last_output(self, wait: bool) -> str:
        """Close the login and return its error output. With `wait`, first give it a second to state its reason."""

    @abstractmethod
    def alive(self) -> bool:
        """Return whether the login is still open."""

    @abstractmethod
    def channel_command(self, kind: Kind, target: str, may_confirm: bool = False) -> Command | None:
        """Return a command that opens another channel on this login, and never logs in by itself.

        Return None if the login has ended, or if the user's ControlMaster would ask for confirmation and `may_confirm`
        is false.
        """

    def open(self, service: Service, ask: Ask | None) -> bytes:
        """Log in, start the service, send its greeting, and return its output from the start of its reply.

        Anything that a login script prints before that is dropped. Raise `LinkError` if the login fails, or if it
        needs a prompt and `ask` is None.
        """
        self.socket.sendall(service.hello)
        atexit.register(self.close)
        with closing(self._notice):
            self._start(service)
            received = b""
            while not (match := service.reply.search(received)):
                self._await_output(ask)
                chunk = b""
                with suppress(ConnectionError):  # the other end left without reading the greeting
                    chunk = self.socket.recv(65536)
                received += chunk
                if not chunk or len(received) > 1 << 20:
                    printed = received.decode(errors="replace").strip()[-200:]
                    raise self.failure(
                        "the service did not start" + (f"; the host printed {printed!r}" if printed else "") + ". "
                        "Check that plain ssh works, and that no login script exits or starts another shell.",
                        Remedy.STOP,
                    )
            return received[match.start() :]

    def _ask_user(self, prompt: str, ask: Ask | None) -> str:
        """Return the user's answer to a prompt. Without one, close the login before anything is sent, and raise."""
        self.prompted = True
        answer, instructions = None, self._progress.instructions
        self._progress.note_prompt()
        try:
            answer = ask(self.host, f"{instructions}\n\n{prompt}" if instructions else prompt) if ask else None
        finally:
            if answer is None:
                self.close()
        if answer is None:
            raise LinkError(f"{self.host}: {CANCELLED if ask else NEEDS_USER}", Remedy.LOGIN)
        return answer

    def _handle_silence(self, seconds: float, ask: Ask | None) -> None:
        progress = self._progress
        if seconds > NOTICE_SECONDS and (progress.stage == Stage.STARTING or self._is_shared):
            self._started_slowly = True
        if progress.stage == Stage.CONNECTING:
            if seconds > STALL_SECONDS:
                raise self.failure(UNREACHABLE, wait=False)
        elif seconds > (APPROVAL_SECONDS if progress.stage == Stage.AUTHENTICATING else SERVICE_SECONDS):
            self.close()
            raise LinkError(f"{self.host}: the login was not approved in time. Log in to try again.", Remedy.LOGIN)
        elif seconds > NOTICE_SECONDS:
            self.prompted |= progress.is_interactive  # It is probably a push, which must not be resent automatically.
            if ask and progress.instructions:
                self._notice.show(progress.instructions, ask)
            elif progress.is_interactive and progress.instructions:
                self.close()
                raise LinkError(f"{self.host}: {NEEDS_USER}", Remedy.LOGIN)

    def _cancel(self) -> None:
        self._cancelled = True
        self.close()

    def open_channel(self, service: Service) -> socket.socket | None:
        """Open another channel and return its socket, or None if that could prompt the user or send them a push."""
        with self._closing:
            command = self.channel_command(service.kind, service.target)
            if self._closed or self._started_slowly or not command:
                return None
            near, far = socket_pair()
            near.settimeout(STALL_SECONDS)
            with far:
                self._channels[near] = start_command(command, far, far)
            return near

    def close_channel(self, link: socket.socket) -> None:
        """Close a channel that `open_channel` returned."""
        with self._closing, link:
            self._channels.pop(link).stop()

    def failure(self, default_reason: str, remedy: Remedy = Remedy.RETRY, wait: bool = True) -> LinkError:
        """Close the login, and return an error based on its error output, or else on `default_reason`."""
        output = self._last_output(wait)
        if self._cancelled:
            return LinkError(f"{self.host}: {CANCELLED}", Remedy.LOGIN)
        return explain(self.host, output, default_reason, remedy, self._progress.stage == Stage.AUTHENTICATING)

    def close(self) -> None:
        """End the login and all its channels. It is safe to call this more than once."""
        with self._closing:
            self._closed = True
            atexit.unregister(self.close)
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
            self._end()
            for process in self._channels.values():
                process.stop()

    def __del__(self) -> None:
        for resource in (self.socket, self._far_end, *self._channels):
            resource.close()
