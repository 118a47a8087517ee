"""The demo's SSH server. It listens on loopback, accepts one key, runs no commands and serves one folder read-only."""

import logging
import os
import posixpath
import select
import socket
import threading
from contextlib import suppress
from pathlib import Path

import paramiko
from paramiko import SFTPAttributes, SFTPServer

from expmonitor.remote.ssh.config import escape_tokens

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints a traceback when a client leaves

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC


class _Access(paramiko.ServerInterface):
    """Grants sessions to the holder of one key. The base class refuses shells, commands and forwarding."""

    def __init__(self, key: paramiko.PKey) -> None:
        self._key = key

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        return paramiko.AUTH_SUCCESSFUL if key.asbytes() == self._key.asbytes() else paramiko.AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return paramiko.OPEN_SUCCEEDED if kind == "session" else paramiko.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED


class _File(paramiko.SFTPHandle):
    """A file that is open for reading."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.readfile = path.open("rb", buffering=0)

    def stat(self) -> SFTPAttributes:
        return SFTPAttributes.from_stat(os.fstat(self.readfile.fileno()))


class _Folder(paramiko.SFTPServerInterface):
    """Presents a folder as the whole file system. The base class refuses every request that would change it."""

    def __init__(self, server: paramiko.ServerInterface, root: Path) -> None:
        super().__init__(server)
        self._root = root

    def canonicalize(self, path: str) -> str:
        return posixpath.normpath("/" + path.lstrip("/"))

    def _local(self, path: str) -> Path:
        local = (self._root / self.canonicalize(path)[1:]).resolve()
        if not local.is_relative_to(self._root):
            raise PermissionError(13, "outside the demo's folder")
        return local

    def list_folder(self, path: str) -> list[SFTPAttributes] | int:
        try:
            return [SFTPAttributes.from_stat(each.lstat(), each.name) for each in self._local(path).iterdir()]
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)

    def stat(self, path: str) -> SFTPAttributes | int:
        try:
            return SFTPAttributes.from_stat(self._local(path).stat())
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)

    lstat = stat  # The demo makes no links.

    def open(self, path: str, flags: int, attr: SFTPAttributes) -> _File | int:
        try:
            return paramiko.SFTP_PERMISSION_DENIED if flags & _WRITING else _File(self._local(path))
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)


class Server:
    """Serves `root` until `close`. Both of its keys are new, and are never used again."""

    def __init__(self, root: Path) -> None:
        self._root, self._closing = root.resolve(), threading.Event()
        self._host_key, self._user_key = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = self._listener.getsockname()[1]
        self._transports: list[paramiko.Transport] = []
        self._thread = threading.Thread(target=self._accept, name="demo server", daemon=True)
        self._thread.start()

    def write_config(self, config: Path, alias: str) -> None:
        """Write an ssh config that reaches the server as `alias`, with no agent and none of the user's files."""
        key, known = config.with_name("key"), config.with_name("known_hosts")
        self._user_key.write_private_key_file(str(key))
        known.write_text(f"{alias} {self._host_key.get_name()} {self._host_key.get_base64()}\n", encoding="utf-8")
        settings = {
            "Host": alias,
            "HostName": "127.0.0.1",
            "Port": self._port,
            "User": "demo",
            "HostKeyAlias": alias,
            "IdentityFile": f'"{escape_tokens(key.as_posix())}"',
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": f'"{escape_tokens(known.as_posix())}"',
            "GlobalKnownHostsFile": "none",
            "StrictHostKeyChecking": "yes",
        }
        config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()), encoding="utf-8")

    def _accept(self) -> None:
        while not self._closing.is_set():
            if select.select([self._listener], [], [], 0.1)[0]:
                with suppress(ConnectionError):  # The client has already left.
                    link = self._listener.accept()[0]
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    transport = paramiko.Transport(link)
                    transport.add_server_key(self._host_key)
                    transport.set_subsystem_handler("sftp", SFTPServer, _Folder, self._root)
                    transport.start_server(threading.Event(), _Access(self._user_key))
                    self._transports = [*(each for each in self._transports if each.is_active()), transport]

    def close(self) -> None:
        """Stop listening, and end every connection."""
        self._closing.set()
        self._thread.join()
        self._listener.close()
        for transport in self._transports:
            transport.close()
