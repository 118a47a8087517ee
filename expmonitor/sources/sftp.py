"""Read-only SFTP, with requests pipelined across files.

A task is a generator that sends requests, yields so that other tasks can send theirs, and then takes its
replies. Many files thus cost the round trips of one.
"""

from __future__ import annotations

import errno
import math
import os
import re
import shlex
import socket
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from paramiko import Message, SFTPAttributes, SFTPClient, SFTPError, SSHException
from paramiko import sftp as protocol

from expmonitor.files import HEAD_BYTES, Entry
from expmonitor.sources import ssh
from expmonitor.sources.failures import NO_SERVER
from expmonitor.sources.tree import MAX_ENTRIES, crowded, kind_of

A = TypeVar("A")
T = TypeVar("T")
Task = Generator[None, None, T]

OPEN_FILES = 400  # at most, in one batch
_FEW_FILES = 64  # as many as any server lets each batch open
_BATCHES = 3  # that hold files open at once: a search, the curves, and the maps that those have overtaken
IN_FLIGHT = 4000  # unanswered requests; they must fit ssh's window, or both ends would block on writing
_INIT = b"\0\0\0\5\1\0\0\0\3"
_VERSION_REPLY = re.compile(b"\0\0..\2\0\0\0\3", re.DOTALL)
_SERVERS = "/usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh /usr/libexec /usr/lib"
# Run by sh, since the login shell may be csh or fish.
_START_SERVER = "sh -c " + shlex.quote(
    f'for d in {_SERVERS}; do PATH="$PATH:$d"; done; '
    f"command -v sftp-server >/dev/null && exec sftp-server; echo {NO_SERVER} >&2"
)


class _Channel:
    """What paramiko needs of a channel. Writes are held until a read, so a batch leaves at once."""

    def __init__(self, link: socket.socket, received: bytes) -> None:
        self._link, self._received, self._taken = link, received, 0
        self.unsent = bytearray()

    def send(self, data: bytes) -> int:
        self.unsent += data
        return len(data)

    def flush(self) -> None:
        if self.unsent:
            self._link.sendall(self.unsent)
            self.unsent.clear()

    def recv(self, count: int) -> bytes:
        if self._taken >= len(self._received):
            self.flush()
            self._received, self._taken = self._link.recv(1 << 18), 0
        self._taken += count
        return self._received[self._taken - count : self._taken]

    def get_name(self) -> str:
        return "ssh"


class _Client(SFTPClient):
    def _send_version(self) -> int:
        self._read_packet()  # type: ignore[attr-defined]  # the stream sent our half while it logged in
        return 3


class Reply:
    """The answer to one request, once it has come."""

    def __init__(self, sftp: Sftp) -> None:
        self._sftp = sftp
        self._answer: tuple[int, Message] | None = None
        self._asked_at = time.monotonic()
        self.seconds = 0.0  # that it took

    def _async_response(self, kind: int, message: Message, number: int) -> None:
        self._answer, self.seconds = (kind, message), time.monotonic() - self._asked_at
        self._sftp.round_trip = min(self._sftp.round_trip, self.seconds)
        self._sftp.unanswered.discard(self)

    def message(self) -> Message | None:
        """Waits for the answer. None is the end of a file or listing."""
        while self._answer is None:
            self._sftp.receive()
        kind, message = self._answer
        if kind != protocol.CMD_STATUS:
            return message
        code = message.get_int()
        if code in (protocol.SFTP_OK, protocol.SFTP_EOF):
            return None
        number = {protocol.SFTP_NO_SUCH_FILE: errno.ENOENT, protocol.SFTP_PERMISSION_DENIED: errno.EACCES}
        text = os.strerror(number[code]) if code in number else message.get_string().decode(errors="replace")
        raise OSError(number.get(code, errno.EIO), text)

    def data(self) -> bytes:
        message = self.message()
        return message.get_string() if message else b""

    def attributes(self) -> SFTPAttributes:
        return SFTPAttributes._from_msg(self.message() or Message())  # type: ignore[attr-defined]


def entry_of(attributes: SFTPAttributes) -> Entry:
    return Entry(attributes.st_size or 0, attributes.st_mtime or 0, kind_of(attributes.st_mode or 0))


class Sftp:
    """One connection, for one thread. It is a `Tree`, and has no request that writes."""

    def __init__(self, stream: ssh.SshStream, ask: ssh.Ask | None, as_command: bool) -> None:
        self._stream = stream
        options = [] if as_command else ["-s"]
        command = [_START_SERVER if as_command else "sftp"]
        self._channel = _Channel(stream.socket, stream.open(options, command, _INIT, _VERSION_REPLY, ask))
        self._client: Any = self._guarded(lambda: _Client(self._channel))  # type: ignore[arg-type]
        self.unanswered: set[Reply] = set()  # paramiko holds them only weakly
        self.chunk = 64 * 1024  # lowered if the server gives less
        self._width: int | None = None
        self.round_trip = math.inf  # seconds, of the quickest answer so far
        self.meanwhile: Callable[[], None] = lambda: None  # work that cannot wait for a batch to end

    def width(self, wanted: int) -> int:
        """How many of `wanted` files one batch may hold open."""
        if wanted <= _FEW_FILES:
            return wanted
        if self._width is None:
            allowed = self._stated_handles() or self._counted_handles()
            self._width = min(max((allowed - 16) // _BATCHES, _FEW_FILES), OPEN_FILES)
        return min(wanted, self._width)

    def _stated_handles(self) -> int:
        try:
            limits = self._request(protocol.CMD_EXTENDED, "limits@openssh.com").message() or Message()
        except OSError:  # before OpenSSH 8.6
            return 0
        limits.get_bytes(24)  # the sizes of a packet, a read and a write
        return limits.get_int64()

    def _counted_handles(self) -> int:
        handles = []
        for reply in [self._request(protocol.CMD_OPENDIR, b"/") for _ in range(_BATCHES * OPEN_FILES)]:
            with suppress(OSError):
                handles.append(reply.data())
        for handle in handles:
            self.release(handle)
        return len(handles)

    def _guarded(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except TimeoutError:
            reason = f"the link stalled: nothing came for {ssh.STALL_SECONDS:.0f} s. Check your network or VPN."
            raise self._stream.failure(reason, wait=False) from None
        except (OSError, EOFError, SSHException, SFTPError):
            raise self._stream.failure("the connection was lost. Check your network or VPN.") from None

    def receive(self) -> None:
        self._guarded(self._client._read_response)

    def flush(self) -> None:
        self._guarded(self._channel.flush)

    def _request(self, command: int, *arguments: object) -> Reply:
        while len(self.unanswered) >= IN_FLIGHT:
            self.receive()
        reply = Reply(self)
        self.unanswered.add(reply)
        self._client._async_request(reply, command, *arguments)
        if len(self._channel.unsent) > 4096:  # let the server start while we write the rest
            self.flush()
        return reply

    def open(self, path: str) -> Reply:
        return self._request(protocol.CMD_OPEN, os.fsencode(path), protocol.SFTP_FLAG_READ, SFTPAttributes())

    def read(self, handle: bytes, offset: int, length: int) -> Reply:
        return self._request(protocol.CMD_READ, handle, protocol.int64(offset), length)

    def release(self, handle: bytes) -> None:
        if self._stream.alive():
            self._request(protocol.CMD_CLOSE, handle)

    def look(self, path: str) -> Reply:
        return self._request(protocol.CMD_STAT, os.fsencode(path))

    def _together(self, task: Callable[[A], Task[T]], paths: Sequence[A], width: int = 0) -> list[T | OSError]:
        width = width or self.width(len(paths))
        answers: list[Any] = [None] * len(paths)
        waiting = deque(enumerate(map(task, paths)))
        active: deque[tuple[int, Task[T]]] = deque()
        while waiting or active:
            self.meanwhile()
            index, running = (waiting if waiting and len(active) < width else active).popleft()
            try:
                next(running)
                active.append((index, running))
            except StopIteration as done:
                answers[index] = done.value
            except OSError as error:
                answers[index] = error
        return answers

    def stat(self, paths: Sequence[str]) -> list[Entry | OSError]:
        def task(path: str) -> Task[Entry]:
            reply = self.look(path)
            yield
            return entry_of(reply.attributes())

        return self._together(task, paths, IN_FLIGHT)

    def real_path(self, paths: Sequence[str]) -> list[str | OSError]:
        def task(path: str) -> Task[str]:
            reply = self._request(protocol.CMD_REALPATH, os.fsencode(path))
            yield
            message = reply.message() or Message()
            message.get_int()
            return os.fsdecode(message.get_string())

        return self._together(task, paths, IN_FLIGHT)

    def head(self, paths: Sequence[str]) -> list[bytes | OSError]:
        return self.pieces([(path, 0, HEAD_BYTES) for path in paths])

    def pieces(self, wanted: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        """By path, offset and length."""

        def task(piece: tuple[str, int, int]) -> Task[bytes]:
            opened = self.open(piece[0])
            yield
            handle = opened.data()
            reply = self.read(handle, *piece[1:])
            self.release(handle)
            yield
            return reply.data()

        return self._together(task, wanted)

    def listing(self, paths: Sequence[str]) -> list[dict[str, Entry] | OSError]:
        return self._together(self._list, paths)

    def _list(self, path: str) -> Task[dict[str, Entry]]:
        opened = self._request(protocol.CMD_OPENDIR, os.fsencode(path))
        yield
        handle, ahead, seen = opened.data(), 2, 0
        entries: dict[str, Entry] = {}
        try:
            while True:
                replies = [self._request(protocol.CMD_READDIR, handle) for _ in range(ahead)]
                yield
                for reply in replies:
                    if (message := reply.message()) is None:
                        return entries
                    count = message.get_int()
                    if (seen := seen + max(count, 1)) > MAX_ENTRIES:
                        raise crowded()
                    for _ in range(count):
                        name = os.fsdecode(message.get_string())
                        message.get_string()
                        attributes = SFTPAttributes._from_msg(message)  # type: ignore[attr-defined]
                        # A hostile server could name a path; a real one never does.
                        if name not in ("", ".", "..") and "/" not in name and "\0" not in name:
                            entries[name] = entry_of(attributes)
                ahead = min(ahead * 4, 64)
        finally:
            self.release(handle)
