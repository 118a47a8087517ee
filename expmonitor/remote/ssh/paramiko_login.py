"""The paramiko transport, which needs no ssh program. It uses only paramiko's public calls.

Each channel is relayed to a local socket, which `select` accepts on every system.
"""

import getopt
import io
import logging
import os
import re
import select
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

import paramiko

from expmonitor.model.location import Location
from expmonitor.remote.failures import LOST, REFUSED, UNKNOWN_HOST, UNREACHABLE, LinkError, Remedy
from expmonitor.remote.ssh.config import PLAIN_SSH, last_jump
from expmonitor.remote.ssh.config_files import HostSettings, split_words
from expmonitor.remote.ssh.known_hosts import KnownHosts
from expmonitor.remote.ssh.login import Kind, Login, Progress, Service, Stage, socket_pair
from expmonitor.remote.ssh.paramiko_auth import Authentication
from expmonitor.remote.ssh.prompts import Ask, printable
from expmonitor.remote.ssh.shell import Command, LocalProcess, Stream

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks of errors that we report

_WINDOW = 32 << 20  # bytes that may be on their way on one channel
_CONNECT_SECONDS = 15.0
_FOREVER = 86400.0  # paramiko's own limits would include the time that the user takes, so `Login` keeps the time
_WEAK = re.compile("cbc|md5|-96")  # paramiko offers these ciphers and MACs, which ssh does not
_ENDED = (OSError, EOFError, ValueError, paramiko.SSHException)  # what a closed channel, socket or file raises


def _in_background(work: Callable[..., object], *arguments: Any) -> threading.Thread:
    """Run a function on a new thread, until it returns or a stream that it uses is closed."""

    def run() -> None:
        with suppress(*_ENDED):
            work(*arguments)

    (thread := threading.Thread(target=run, name="ssh relay", daemon=True)).start()
    return thread


def _copy(read: Callable[[int], bytes], write: Callable[[bytes], object], size: int = 1 << 16) -> None:
    while data := read(size):
        write(data)


def _hang_up(link: socket.socket) -> None:
    with link, suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


class _Tail(io.BytesIO):
    """A buffer that starts afresh when it is large, so that a host cannot fill the memory with error output."""

    def write(self, data: Any) -> int:
        if self.tell() > 1 << 16:
            self.truncate(self.seek(0))
        return super().write(data)


class Relay:
    """A `Process` that opens a channel and copies between it and local streams. A refused channel simply ends."""

    def __init__(
        self, open_channel: Callable[[], paramiko.Channel], stdin: Stream, stdout: Stream, stderr: IO[bytes] | None
    ) -> None:
        self._link = stdin.dup() if isinstance(stdin, socket.socket) else None
        self._channel: paramiko.Channel | None = None
        self._ended = threading.Event()
        _in_background(self._run, open_channel, stdin, stdout, stderr)

    def _run(
        self, open_channel: Callable[[], paramiko.Channel], stdin: Any, stdout: Any, stderr: IO[bytes] | None
    ) -> None:
        read, write = (self._link.recv, self._link.sendall) if self._link else (stdin.read, stdout.write)
        try:
            channel = self._channel = open_channel()
            if not self._ended.is_set():
                _in_background(self._send, read, channel)
                errors = _in_background(_copy, channel.recv_stderr, stderr.write if stderr else len)
                _copy(channel.recv, write, _WINDOW)  # paramiko moves the rest of its buffer after a partial read
                errors.join(0.2)
        finally:
            self.stop()

    @staticmethod
    def _send(read: Callable[[int], bytes], channel: paramiko.Channel) -> None:
        _copy(read, channel.sendall)
        channel.shutdown_write()

    def has_ended(self, seconds: float = 0) -> bool:
        return self._ended.wait(seconds)

    def stop(self) -> None:
        self._ended.set()
        if self._link:
            _hang_up(self._link)
        if self._channel and not self._channel.closed:
            _in_background(self._channel.close)  # which sends a message, and so can wait on a stalled link


def _open_channel(transport: paramiko.Transport, kind: Kind, target: str) -> paramiko.Channel:
    if kind == "forward":
        host, _, port = target.rpartition(":")
        return transport.open_channel("direct-tcpip", (host.strip("[]"), int(port)), ("127.0.0.1", 0))
    channel = transport.open_session()
    (channel.invoke_subsystem if kind == "subsystem" else channel.exec_command)(target)
    return channel


class ParamikoLogin(Login):
    """A login that paramiko makes on a background thread, while the thread in `open` prompts and keeps the time."""

    def __init__(self, location: Location, config: str | None) -> None:
        super().__init__(location, Progress())
        self._config, self._port = config, str(location.port or "")
        self._transport: paramiko.Transport | None = None
        self._main: Relay | None = None
        self._keys: dict[Path, paramiko.PKey] = {}  # kept only while logging in, so that each is unlocked once
        self._cleanups: list[Callable[[], object]] = []
        self._prompts: SimpleQueue[str] = SimpleQueue()
        self._answers: SimpleQueue[str | None] = SimpleQueue()
        self._error: Exception | None = None  # why the login failed
        self._error_output = _Tail()  # of the service and of a ProxyCommand

    def _start(self, service: Service) -> None:
        _in_background(self._log_in, service)

    def _log_in(self, service: Service) -> None:
        with self._far_end:
            try:
                user, _, alias = self._destination.rpartition("@")
                settings = HostSettings(self._config, alias, user, self._port)
                self.is_compressed = settings.is_on("compression")
                transport = self._transport = self._connect(settings, 0)
                self._progress.stage = Stage.STARTING
                try:
                    channel = _open_channel(transport, service.kind, service.target)
                except paramiko.SSHException as error:
                    if transport.is_active() and service.kind == "subsystem" and "closed" in str(error):
                        self._error_output.write(b"subsystem request failed\n")
                    raise
                with self._closing:
                    self._main = Relay(lambda: channel, self._far_end, self._far_end, self._error_output)
                    self._cleanups.append(self._main.stop)
            except Exception as error:  # `_await_output` raises it on the caller's thread
                self._error = error
            finally:
                self._keys.clear()

    def _on_close(self, cleanup: Callable[[], object]) -> None:
        """Have `close` call a function. If the login is already closed, call it now and raise."""
        with self._closing:
            if not self._closed:
                return self._cleanups.append(cleanup)
        cleanup()
        raise EOFError

    def _connect(self, settings: HostSettings, depth: int) -> paramiko.Transport:
        """Return an authenticated connection to a host, after logging in to its jump hosts."""
        known_hosts, link = KnownHosts(settings), self._link_to(settings, depth)
        self._on_close(partial(_hang_up, link))
        transport = paramiko.Transport(link, default_window_size=_WINDOW, default_max_packet_size=1 << 17)
        self._on_close(transport.close)
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = _FOREVER
        transport.use_compression(settings.is_on("compression"))
        options = transport.get_security_options()
        ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)  # GCM takes the least CPU time
        options.ciphers = settings.allowed("Ciphers", [name for name in ciphers if not _WEAK.search(name)])
        options.digests = settings.allowed("MACs", [name for name in options.digests if not _WEAK.search(name)])
        options.kex = settings.allowed("KexAlgorithms", list(options.kex))
        options.key_types = known_hosts.preferred(list(options.key_types))
        try:
            transport.start_client()
        except paramiko.IncompatiblePeer as error:
            raise settings.error(f"paramiko cannot agree with the server ({error}). Use --transport openssh.") from None
        known_hosts.check(transport.get_remote_server_key(), self._ask)
        Authentication(transport, settings, self._progress, self._ask, self._keys).run()
        self._progress.stage, self._progress.method = Stage.CONNECTING, ""
        self._progress.unshown.clear()
        transport.set_keepalive(15)
        return transport

    def _link_to(self, settings: HostSettings, depth: int) -> socket.socket:
        """Return a socket that reaches a host's SSH server."""
        command = settings["proxycommand"] if settings.is_on("proxycommand") else ""
        if command and re.search(r"[^\w.:@\\%+-]", settings.expand("%h%r%n").replace(" ", "")):
            raise settings.error("its name or user name has characters that are unsafe in a ProxyCommand.")
        if settings.is_on("proxyjump"):
            earlier, user, host, port = last_jump(settings.expand(settings["proxyjump"]), depth + 1)
            gate = HostSettings(settings.config, host, user, port, earlier)
            return self._jump(gate, settings.expand("%h:%p"), depth)
        if jump := _as_jump(settings.expand(command), depth):
            return self._jump(*jump, depth)
        return self._run_proxy(settings.expand(command)) if command else _dial(settings)

    def _jump(self, gate: HostSettings, target: str, depth: int) -> socket.socket:
        try:
            channel = _open_channel(self._connect(gate, depth + 1), "forward", target)
        except paramiko.ChannelException as error:
            reason = f"this jump host could not connect to {target} ({error.text})."
            raise gate.error(f"{reason} Check that the host is up, and its name and port.", Remedy.RETRY) from None
        near, far = socket_pair()
        with far:
            self._on_close(Relay(lambda: channel, far, far, None).stop)
        return near

    def _run_proxy(self, command: str) -> socket.socket:
        if program := PLAIN_SSH.match(command):  # with no way to prompt, ssh would send empty passwords
            command = f"{program[0]} -o BatchMode=yes{command[program.end() :]}"
        process = LocalProcess(command, *3 * (subprocess.PIPE,))
        self._on_close(process.stop)
        near, far = socket_pair()

        def send(pipe: Any) -> None:
            with pipe:
                _copy(far.recv, lambda data: (pipe.write(data), pipe.flush()))

        def receive(output: Any, errors: Any) -> None:
            with output, errors, far:
                complaints = _in_background(_copy, errors.read1, self._error_output.write)
                with suppress(OSError):
                    _copy(output.read1, far.sendall)
                complaints.join(1)
                _hang_up(far)

        _in_background(send, process.stdin)
        _in_background(receive, process.stdout, process.stderr)
        return near

    def _ask(self, prompt: str) -> str:
        """Pass a prompt to the thread in `open`, and wait for its answer."""
        self._prompts.put(prompt)
        if (answer := self._answers.get()) is None:
            raise EOFError
        return answer

    def _await_output(self, ask: Ask | None) -> None:
        progress, last_activity, before = self._progress, time.monotonic(), None
        while not select.select([self.socket], [], [], 0.05)[0]:
            state = progress.stage, progress.method, progress.instructions
            if state == before and self._prompts.empty():
                self._handle_silence(time.monotonic() - last_activity, ask)
                continue
            self._notice.close()
            if not self._prompts.empty():
                self._answers.put(self._ask_user(self._prompts.get(), ask))
            last_activity, before = time.monotonic(), state
        if self._error and not self._cancelled:
            self.close()
            if isinstance(self._error, LinkError) or not isinstance(self._error, _ENDED):
                raise self._error
            if isinstance(self._error, OSError) and self._error.filename:
                reason = f"{self._error.filename} cannot be read ({self._error.strerror}). Check its permissions."
                raise LinkError(f"{self.host}: {reason}", Remedy.STOP)
            detail = f" (paramiko: {printable(str(self._error))[:200]})" if str(self._error) else ""
            raise self.failure(LOST + detail)

    def channel_command(self, kind: Kind, target: str, may_confirm: bool = False) -> Command | None:
        if self._transport and self.alive():
            return partial(Relay, partial(_open_channel, self._transport, kind, target))
        return None

    def _last_output(self, wait: bool) -> str:
        self.close()
        return self._error_output.getvalue().decode(errors="replace")

    def alive(self) -> bool:
        is_connected = self._transport is not None and self._transport.is_active()
        return is_connected and not (self._main and self._main.has_ended())

    def _end(self) -> None:
        self._answers.put(None)
        while self._cleanups:
            self._cleanups.pop(0)()


def _dial(settings: HostSettings) -> socket.socket:
    source = (settings["bindaddress"], 0) if "bindaddress" in settings else None
    try:
        link = socket.create_connection((settings["hostname"], int(settings["port"])), _CONNECT_SECONDS, source)
    except (socket.gaierror, UnicodeError):
        raise settings.error(UNKNOWN_HOST, Remedy.RETRY) from None
    except OSError as error:
        reason = REFUSED if isinstance(error, ConnectionRefusedError) else UNREACHABLE
        raise settings.error(f"{reason} ({error.strerror or error})", Remedy.RETRY) from None
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _as_jump(command: str, depth: int) -> tuple[HostSettings, str] | None:
    """Return the jump host and target of a ProxyCommand that is a plain `ssh -W`, so that its prompts can be shown."""
    if program := PLAIN_SSH.match(command):
        with suppress(getopt.GetoptError):
            pairs, hosts = getopt.gnu_getopt(split_words(command[program.end() :]), "W:F:l:p:qaxACNTXY")
            if "-W" in (flags := dict(pairs)) and len(hosts) == 1:
                _, user, host, port = last_jump(hosts[0], depth + 1)
                config = flags.get("-F") and os.path.expanduser(flags["-F"])
                return HostSettings(config, host, flags.get("-l", user), flags.get("-p", port)), flags["-W"]
    return None
