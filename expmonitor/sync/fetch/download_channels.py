"""Chooses the SSH channel for each piece of a download.

The main SFTP channel can carry everything. Two more are opened while they help: text on a slow link is compressed by
gzip, and on a high-latency link the pieces of a large file, or many small files, alternate between two SFTP channels,
since ssh allows each only 2 MB in flight. Whatever fails on an extra channel is read again on the main one.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from expmonitor.remote.ssh.channels import SideChannel
from expmonitor.remote.ssh.compressor import Compressor, compressor_service
from expmonitor.remote.ssh.sftp import Sftp
from expmonitor.remote.ssh.sftp_packets import Reply, Requests

logger = logging.getLogger(__name__)

SLOW_LINK = 12e6  # bytes a second; above it, waiting for gzip can cost more than it saves
LONG_LINK = 0.01  # seconds of a round trip; below it, one channel fills any common link
WORTH_COMPRESSING = 2 << 20  # bytes, of all files together
WORTH_TWO_CHANNELS = 16 << 20  # bytes, of one file or of all smaller ones together
_SMALLEST_COMPRESSED = 64 << 10  # each piece costs the host three processes
_LARGEST_COMPRESSED = 256 << 10
_POOR_RATIO = 0.85
_SAMPLE_BYTES = 128
_START_SECONDS = 3.0


class Piece(NamedTuple):
    """A pending request for a part of a file."""

    length: int
    wait: Callable[[], tuple[bytes, float]]  # returns its bytes, possibly too few, and the seconds taken


def _is_slow(session: Requests, handle: bytes) -> bool:
    """Return whether the link is slow. Timing from the first reply to the last leaves out the round trip."""
    first, *rest = [session.read_once(handle, 0, 32 << 10) for _ in range(7)]
    first.data()
    began = time.monotonic()
    size = sum(len(reply.data()) for reply in rest)
    return size < SLOW_LINK * (time.monotonic() - began)


class DownloadChannels:
    """The main and extra channels of one SSH connection. Only the connection's thread uses it."""

    def __init__(self, sftp: Sftp) -> None:
        self.sftp = sftp
        self._compressible = 0  # bytes, since the extra channels were last closed
        self._small = 0  # likewise, of the files that are too small to use two channels each
        self._main_lead = 0  # the bytes of such files that the main channel has been given more than the second
        self._shell: SideChannel | None = None
        self._compressor: Compressor | None = None
        self._has_timed_link = False
        self._second_side: SideChannel | None = None
        self._second: Requests | None = None
        # A channel that the server has refused once is not requested again.
        self._may_compress = not sftp.channels.stream.is_compressed
        self._may_use_second = True

    def expect(self, size: int, is_compressible: bool) -> None:
        """Count a queued file towards the amounts at which the extra channels become worthwhile."""
        if is_compressible and size > _SMALLEST_COMPRESSED:
            self._compressible += size
        if size < WORTH_TWO_CHANNELS:
            self._small += size

    def session_for(self, size: int) -> Requests:
        """Return the SFTP session for a file that is about to be opened."""
        if size >= WORTH_TWO_CHANNELS or self._small < WORTH_TWO_CHANNELS or not (second := self.second()):
            return self.sftp
        is_second = self._main_lead > 0
        self._main_lead += -size if is_second else size
        return second if is_second else self.sftp

    def close_extra(self) -> None:
        """Close the extra channels when idle, since a server allows only a few and other programs may need them."""
        if self._second_side:
            self._may_use_second = self._second_side.is_open
            self.sftp.channels.close_side(self._second_side)
        if self._shell:
            self._may_compress &= self._shell.is_open
            self.sftp.channels.close_side(self._shell)
        self._shell = self._compressor = self._second_side = self._second = None
        self._compressible, self._small, self._has_timed_link = 0, 0, False

    def compressor(self, session: Requests, handle: bytes) -> Compressor | None:
        """Return the compressor if it is worth using. The link's speed is measured by reading from `handle`."""
        if self._may_compress and self._compressible >= WORTH_COMPRESSING and not self._has_timed_link:
            self._has_timed_link = True
            if _is_slow(session, handle):
                self._start_compressor()
        return self._compressor if self._compressor and self._compressor.is_open else None

    def _start_compressor(self) -> None:
        channels = self.sftp.channels
        shell = self._shell = channels.open_side(compressor_service(self.sftp.home)) if self.sftp.home else None
        end = time.monotonic() + _START_SECONDS
        while shell and shell.is_open and not shell.has_started() and time.monotonic() < end:
            channels.receive(_START_SECONDS / 10)
        if shell and shell.has_started():
            self._compressor = Compressor(channels, shell)
        else:
            logger.info("%s: gzip cannot be run there, so text is fetched uncompressed", channels.stream.host)
            self._may_compress = False

    def second(self) -> Requests | None:
        """Return the second SFTP channel if it has started, without waiting for it."""
        channels = self.sftp.channels
        if self._second_side is None and self._may_use_second and self.sftp.round_trip > LONG_LINK:
            self._second_side = channels.open_side(channels.service)
            self._may_use_second = self._second_side is not None
        if not (self._second_side and self._second_side.is_open and self._second_side.has_started()):
            return None
        self._second = self._second or Requests(channels, self._second_side)
        return self._second


class PieceReader:
    """Requests the pieces of one open file, each on the channel that suits it."""

    def __init__(
        self, channels: DownloadChannels, session: Requests, path: str, handle: bytes, compressible: bool
    ) -> None:
        self._channels, self._sftp, self._path, self._handle = channels, session, path, handle
        self._compressible = compressible
        self._may_use_second = session is channels.sftp
        self._opened: tuple[Requests, Reply] | None = None  # on the second channel
        self._second_is_next = False
        self.in_order = True  # A request that is made now is answered after all pieces have been read.

    def request(self, offset: int, left: int) -> Piece:
        """Request the next piece of the `left` bytes that start at `offset`."""
        may_compress = self._compressible and left > _SMALLEST_COMPRESSED
        if may_compress and (compressor := self._channels.compressor(self._sftp, self._handle)):
            return self._request_compressed(compressor, offset, min(left, _LARGEST_COMPRESSED))
        length = min(left, self._sftp.chunk)
        self._second_is_next = not self._second_is_next
        if self._second_is_next and (second := self._second_handle(left)):
            return self._request_second(*second, offset, length)
        return self._request_main(offset, length)

    def _request_main(self, offset: int, length: int) -> Piece:
        """Request a piece that may come back short. The download then asks again, which keeps its reads in order."""
        reply = self._sftp.read_once(self._handle, offset, length)

        def wait() -> tuple[bytes, float]:
            data = reply.data()[:length]
            if 0 < len(data) < length:  # the end of the file, or a server with smaller packets
                self._sftp.chunk = max(len(data), 16384)
            return data, reply.seconds

        return Piece(length, wait)

    def _second_handle(self, left: int) -> tuple[Requests, bytes] | None:
        if not self._may_use_second:
            return None
        if self._opened is None and left >= WORTH_TWO_CHANNELS and (second := self._channels.second()):
            self._opened = second, second.open(self._path)
        if self._opened is None:
            return None
        try:
            return self._opened[0], self._opened[1].data()
        except OSError:
            self._may_use_second = False
            return None

    def _request_second(self, second: Requests, handle: bytes, offset: int, length: int) -> Piece:
        reply = second.read(handle, offset, length)

        def read() -> tuple[bytes, float]:
            try:
                return reply.data(), reply.seconds
            except OSError:
                return b"", 0.0

        return self._confirmed(read, offset, length)

    def _request_compressed(self, compressor: Compressor, offset: int, length: int) -> Piece:
        piece = compressor.ask(self._path, offset, length)

        def read() -> tuple[bytes, float]:
            data = compressor.wait_for(piece)
            if piece.wire_bytes > _POOR_RATIO * length:
                self._compressible = False
            return data, piece.seconds

        return self._confirmed(read, offset, length)

    def _confirmed(self, read: Callable[[], tuple[bytes, float]], offset: int, length: int) -> Piece:
        """Return a piece whose end is checked on the main channel, since another channel may open a newer file."""
        self.in_order = False
        size = min(_SAMPLE_BYTES, length)
        sample = self._sftp.read(self._handle, offset + length - size, size)

        def wait() -> tuple[bytes, float]:
            data, seconds = read()
            if len(data) == length and data[-size:] == sample.data():
                return data, seconds
            self._compressible = self._may_use_second = False
            return self._request_main(offset, min(length, self._sftp.chunk)).wait()

        return Piece(length, wait)

    def close(self) -> None:
        if self._opened:
            with suppress(OSError):  # it was never open
                self._opened[0].release(self._opened[1].data())
