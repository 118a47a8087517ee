"""Encodes the read-only requests of SFTP version 3, and decodes their replies (draft-ietf-secsh-filexfer-02)."""

from __future__ import annotations

import errno
import math
import os
import re
import struct
import time
from collections import deque
from typing import NamedTuple

from expmonitor.remote.failures import LOST
from expmonitor.remote.ssh.channels import Channel, Channels

HELLO = b"\0\0\0\5\1\0\0\0\3"
VERSION_REPLY = re.compile(b"\0\0..\2\0\0\0\3", re.DOTALL)
LIMITS = b"limits@openssh.com"  # an extension, which a server names in that reply
IN_FLIGHT = 4000  # unanswered requests; they must fit ssh's window, or both ends would block on writing

_OPEN, _CLOSE, _READ, _OPENDIR, _READDIR, _REALPATH, _STAT, _EXTENDED = 3, 4, 5, 11, 12, 16, 17, 200
_VERSION, _STATUS = 2, 101
_OK, _EOF = 0, 1
_ERRNOS = {2: errno.ENOENT, 3: errno.EACCES}
_HAS_SIZE, _HAS_OWNERS, _HAS_MODE, _HAS_TIMES, _HAS_EXTENSIONS = 1, 2, 4, 8, 1 << 31
_FOR_READING = struct.pack(">II", 1, 0)  # and with no attributes
_USUAL = _HAS_SIZE | _HAS_OWNERS | _HAS_MODE | _HAS_TIMES
_USUAL_FIELDS = struct.Struct(">Q8xIII")  # in the order of `Attributes`, past the owners
_HEADER = struct.Struct(">IBI")  # the length of what follows it, the kind, and the request's number
_LARGEST = 4 << 20  # of a packet; OpenSSH sends 256 kB at most
_SMALLEST_REREAD = 1024  # bytes in each request for the rest of a short read
_WRAPPED_TIME = 0xF000_0000  # in the year 2097


class Attributes(NamedTuple):
    """The attributes of a remote file. Any that the server omits is 0."""

    size: int
    mode: int
    atime: int
    mtime: int

    def with_signed_mtime(self) -> Attributes:
        """Correct a modification time shortly before 1970, which the protocol's unsigned field turns into 2106."""
        return self if self.mtime < _WRAPPED_TIME else self._replace(mtime=self.mtime - 2**32)


class Fields:
    """Reads a reply's fields in turn."""

    def __init__(self, body: bytes) -> None:
        self._body, self._at = body, 0

    def take(self, count: int) -> bytes:
        start, self._at = self._at, self._at + count
        if self._at > len(self._body):
            raise OSError(errno.EIO, "the server's reply is cut short")
        return self._body[start : self._at]

    def number(self, size: int = 4) -> int:
        return int.from_bytes(self.take(size), "big")

    def string(self) -> bytes:
        return self.take(self.number())

    def attributes(self) -> Attributes:
        flags = self.number()
        if flags == _USUAL:  # a poll reads thousands
            return Attributes(*_USUAL_FIELDS.unpack(self.take(_USUAL_FIELDS.size)))
        size = self.number(8) if flags & _HAS_SIZE else 0
        if flags & _HAS_OWNERS:
            self.take(8)
        mode = self.number() if flags & _HAS_MODE else 0
        atime, mtime = (self.number(), self.number()) if flags & _HAS_TIMES else (0, 0)
        for _ in range(2 * self.number() if flags & _HAS_EXTENSIONS else 0):
            self.string()
        return Attributes(size, mode, atime, mtime)


class Reply:
    """The pending or received reply to one request."""

    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self.answer: tuple[int, bytes] | None = None
        self.asked_at = time.monotonic()
        self.seconds = 0.0  # from request to reply

    def fields(self) -> Fields | None:
        """Wait for the reply and return its fields, or None at the end of a file or listing."""
        while self.answer is None:
            self._requests.receive()
        kind, fields = self.answer[0], Fields(self.answer[1])
        if kind != _STATUS:
            return fields
        code = fields.number()
        if code in (_OK, _EOF):
            return None
        if code in _ERRNOS:
            raise OSError(_ERRNOS[code], os.strerror(_ERRNOS[code]))
        raise OSError(errno.EIO, fields.string().decode(errors="replace"))

    def data(self) -> bytes:
        """Wait for a reply that holds file data or a handle, and return it."""
        fields = self.fields()
        return fields.string() if fields else b""

    def attributes(self) -> Attributes:
        """Wait for the reply to a stat request, and return the attributes."""
        return (self.fields() or Fields(b"")).attributes().with_signed_mtime()


class RangeRead:
    """A read of a byte range. A server may return fewer bytes than were asked for, and the rest is then requested."""

    def __init__(self, requests: Requests, handle: bytes, offset: int, length: int, file_size: float) -> None:
        self._requests, self._handle, self._file_size = requests, handle, file_size
        self._first = requests.read_once(handle, offset, length)
        self._pending = deque([(offset, length, self._first)])
        self._parts: list[bytes] = []

    @property
    def seconds(self) -> float:
        """The time that the first reply took."""
        return self._first.seconds

    @property
    def was_continued(self) -> bool:
        """Whether `data` had to request more, so that some bytes were read after requests that were sent later."""
        return len(self._parts) > 1

    def data(self) -> bytes:
        """Wait for the bytes, which fall short only at the end of the file. The handle must still be open."""
        while self._pending:
            offset, length, reply = self._pending[0]
            part = reply.data()[:length]
            self._pending.popleft()
            self._parts.append(part)
            reached, end = offset + len(part), offset + length
            if not part or (reached < end and reached >= self._file_size):
                self._pending.clear()
            elif reached < end:
                step = max(len(part), _SMALLEST_REREAD)
                rest = [(start, min(step, end - start)) for start in range(reached, end, step)]
                asked = [(start, size, self._requests.read_once(self._handle, start, size)) for start, size in rest]
                self._pending.extendleft(reversed(asked))
        return b"".join(self._parts)


def _string(value: str | bytes) -> bytes:
    encoded = os.fsencode(value)
    return len(encoded).to_bytes(4, "big") + encoded


class Requests:
    """Sends requests to one SFTP server. Each returns at once, with a `Reply` to wait on."""

    def __init__(self, channels: Channels, channel: Channel) -> None:
        self.channels, self._channel = channels, channel
        self.unanswered: dict[int, Reply] = {}
        self.round_trip = math.inf  # seconds, of the quickest answer so far
        self.chunk = 64 * 1024  # the bytes of one read, lowered if the server gives less
        self._count = 0

    def _request(self, kind: int, body: bytes) -> Reply:
        while len(self.unanswered) >= IN_FLIGHT:
            self.receive()
        self._count = (self._count + 1) % 2**32
        reply = self.unanswered[self._count] = Reply(self)
        self._channel.unsent += _HEADER.pack(len(body) + 5, kind, self._count) + body
        if len(self._channel.unsent) > 4096:  # let the server start while we write the rest
            self.channels.flush()
        return reply

    def _broken(self) -> Exception:
        """Return the error for a server that has closed the channel or sent an invalid packet."""
        if self._channel is self.channels.main:
            return self.channels.stream.failure(LOST)
        self._channel.is_open = False
        return ConnectionError("the channel was closed")

    def receive(self) -> None:
        """Wait for the next reply, and store it in its `Reply`."""
        received = self._channel.received
        self._await(_HEADER.size)
        length, kind, number = _HEADER.unpack_from(received)
        if not 5 <= length <= _LARGEST:
            raise self._broken()
        self._await(4 + length)
        body = bytes(received[_HEADER.size : 4 + length])
        del received[: 4 + length]
        if kind != _VERSION and (reply := self.unanswered.pop(number, None)):
            reply.answer, reply.seconds = (kind, body), time.monotonic() - reply.asked_at
            self.round_trip = min(self.round_trip, reply.seconds)

    def _await(self, size: int) -> None:
        while len(self._channel.received) < size:
            if not self._channel.is_open:
                raise self._broken()
            self.channels.wait(self._channel)

    def open(self, path: str) -> Reply:
        """Request a handle for reading a file."""
        return self._request(_OPEN, _string(path) + _FOR_READING)

    def read(self, handle: bytes, offset: int, length: int, file_size: float = math.inf) -> RangeRead:
        """Request a byte range. If it may reach past the end of the file, `file_size` saves a round trip."""
        return RangeRead(self, handle, offset, length, file_size)

    def read_once(self, handle: bytes, offset: int, length: int) -> Reply:
        """Send a single read request, whose reply may be short anywhere in the file."""
        return self._request(_READ, _string(handle) + struct.pack(">QI", offset, length))

    def release(self, handle: bytes) -> None:
        """Close a handle, without waiting for the reply."""
        if self._channel.is_open and self.channels.stream.alive():
            self._request(_CLOSE, _string(handle))

    def request_stat(self, path: str) -> Reply:
        """Request a path's attributes, following symlinks."""
        return self._request(_STAT, _string(path))

    def resolve(self, path: str) -> Reply:
        return self._request(_REALPATH, _string(path))

    def open_folder(self, path: str) -> Reply:
        return self._request(_OPENDIR, _string(path))

    def read_folder(self, handle: bytes) -> Reply:
        return self._request(_READDIR, _string(handle))

    def limits(self) -> Reply:
        return self._request(_EXTENDED, _string(LIMITS))
