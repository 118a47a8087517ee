"""A private local socket whose connections reach a port behind an SSH host, over one login."""

import re
import socket
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote
from weakref import WeakSet

from expmonitor.remote.failures import LOST
from expmonitor.remote.ssh.login import Login, Service
from expmonitor.remote.ssh.openssh import socket_folder
from expmonitor.remote.ssh.prompts import Ask
from expmonitor.remote.ssh.shell import Command, Process, start_command

_HAS_UNIX_SOCKETS = hasattr(socket, "AF_UNIX")
_clients: WeakSet[socket.socket] = WeakSet()  # the sockets that this process has connected
_clients_lock = threading.RLock()


@cache
def _record_clients() -> None:
    """Start recording the sockets that this process connects. An audit hook sees those inside libraries too."""

    def record(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and isinstance(arguments[0], socket.socket):
            with _clients_lock:
                _clients.add(arguments[0])

    sys.addaudithook(record)


def _is_from_this_process(accepted: socket.socket) -> bool:
    with _clients_lock:
        clients = list(_clients)
    for client in clients:
        with suppress(OSError):  # it is closed
            if client.getsockname() == accepted.getpeername():
                return True
    return False


class Tunnel:
    """Forwards connections from a local `address`, as a URL spells it, to a port behind an SSH host.

    Other local users cannot use it. It is a Unix socket in a private folder, or on Windows a loopback port that serves
    only this process. Each connection gets a channel, since `ssh -L` would also open the forwards in the user's config,
    and on the user's own ControlMaster would outlive this process.
    """

    def __init__(self, stream: Login) -> None:
        self.stream = stream
        self._folder = socket_folder()
        if _HAS_UNIX_SOCKETS:
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(f"{self._folder.name}/tunnel.sock")
            self._listener.listen()
            self.address = quote(self._listener.getsockname(), safe="")
        else:
            _record_clients()
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._relays: list[Process] = []
        self._lock = threading.Lock()
        self._closed = False

    def open(self, target: str, ask: Ask | None) -> None:
        """Log in, and start forwarding to `target`, given as HOST:PORT."""
        self.stream.open(Service("command", "cat", b"expmonitor\n", re.compile(b"expmonitor\n")), ask)
        if not (relay := self.stream.channel_command("forward", target, may_confirm=True)):
            raise self.stream.failure(LOST)
        threading.Thread(target=self._serve, args=[relay], name="tunnel", daemon=True).start()

    def _serve(self, relay: Command) -> None:
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as client, self._lock:
                    if self._closed:
                        return
                    if _HAS_UNIX_SOCKETS or _is_from_this_process(client):
                        self._relays = [each for each in self._relays if not each.has_ended()]
                        self._relays.append(start_command(relay, client, client))

    def close(self) -> None:
        """End the login and all forwarded connections. Any thread may call this."""
        self.stream.close()
        with self._lock:
            self._closed = True
            with suppress(OSError), socket.socket(self._listener.family) as waker:  # closing does not end an accept
                waker.setblocking(False)
                waker.connect(self._listener.getsockname())
            self._listener.close()
            for relay in self._relays:
                relay.stop()
            self._folder.cleanup()
