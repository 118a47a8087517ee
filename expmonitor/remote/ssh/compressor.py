"""Compresses byte ranges of remote files with the host's gzip, in a shell on an additional channel.

ssh's own compression applies to a whole login, and would limit map downloads to the speed of zlib.
"""

import os
import re
import shlex
import time
import zlib
from collections import deque

from expmonitor.remote.ssh.channels import Channels, SideChannel
from expmonitor.remote.ssh.login import Service

_READY = b"expmonitor: ready\n"


def compressor_service(home: str) -> Service:
    """Return a shell service that starts in SFTP's `home`, and replies only if tail, head and gzip all work."""
    trial = "echo '.expmonitor: ready.' | tail -c +2 | head -c 17 | gzip | gzip -d"
    script = f'unset GZIP; cd {shlex.quote(home)} && said=$({trial}) && echo "$said" || exit\n'
    return Service("command", "sh -s", os.fsencode(script), re.compile(re.escape(_READY)))


class Compressed:
    """A requested byte range, with its data and transfer statistics once it has arrived."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.data: bytes | None = None  # shorter than `length` if the host could not read it all
        self.wire_bytes = 0
        self.asked_at = time.monotonic()
        self.seconds = 0.0  # from request to reply


class Compressor:
    """Reads byte ranges through gzip. They arrive in order, each as a gzip stream with its own end and checksum."""

    def __init__(self, channels: Channels, side: SideChannel) -> None:
        """Use a channel on which `compressor_service` has started."""
        self._channels, self._side = channels, side
        self._pending: deque[Compressed] = deque()
        del side.received[: len(_READY)]

    @property
    def is_open(self) -> bool:
        return self._side.is_open

    def ask(self, path: str, offset: int, length: int) -> Compressed:
        """Request a byte range without waiting for it."""
        # As a redirection, a name cannot be taken for an option.
        line = f"tail -c +{offset + 1} < {shlex.quote(path)} | head -c {length} | gzip || exit\n"
        self._side.unsent += os.fsencode(line)
        self._pending.append(piece := Compressed(length))
        return piece

    def wait_for(self, piece: Compressed) -> bytes:
        """Return the data of a requested range, or no bytes if the channel has failed."""
        while piece.data is None:
            first = self._pending[0]
            first.data, first.seconds = self._inflate(first), time.monotonic() - first.asked_at
            self._pending.popleft()
        return piece.data

    def _inflate(self, piece: Compressed) -> bytes:
        received, inflater, data = self._side.received, zlib.decompressobj(wbits=31), b""
        while not inflater.eof:
            if not self._side.is_open:
                return b""
            if not received:
                self._channels.wait(self._side)
                continue
            some = received[: 1 << 17]
            try:
                data += inflater.decompress(some, piece.length + 1 - len(data))
            except zlib.error:
                self._side.is_open = False
            used = len(some) - len(inflater.unused_data)
            piece.wire_bytes += used
            del received[:used]
            if len(data) > piece.length or piece.wire_bytes > 2 * piece.length:  # more than was requested
                self._side.is_open = False
        return data if self._side.is_open else b""
