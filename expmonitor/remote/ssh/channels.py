"""The channels of one login. Waiting on one also receives from the others, so that none blocks another."""

import logging
import select
import socket

from expmonitor.remote.failures import LOST, LinkError
from expmonitor.remote.ssh import login
from expmonitor.remote.ssh.login import Login, Service
from expmonitor.remote.ssh.prompts import Ask

logger = logging.getLogger(__name__)

_MAX_PREAMBLE = 1 << 20  # bytes that a login script may print before the service starts
_MAX_UNREAD = 64 << 20  # bytes; more is left with ssh until some has been used


class Channel:
    """A buffered byte stream to and from one program on the host."""

    def __init__(self, link: socket.socket, received: bytes = b"") -> None:
        self.link = link
        self.received, self.unsent = bytearray(received), bytearray()
        self.is_open = True

    def send(self) -> None:
        try:
            self.link.sendall(self.unsent)
        except TimeoutError:
            raise
        except OSError:  # `receive` then finds it closed
            pass
        self.unsent.clear()

    def receive(self) -> None:
        try:
            data = self.link.recv(1 << 18)
        except OSError:
            data = b""
        self.received += data
        self.is_open = bool(data)


class SideChannel(Channel):
    """An additional channel on the login. The server may refuse, close or stall it, so it must be optional."""

    def __init__(self, link: socket.socket, service: Service) -> None:
        super().__init__(link)
        self._reply = service.reply
        self.unsent += service.hello
        self._has_started = False

    def has_started(self) -> bool:
        """Return whether the service has replied, and if so drop what a login script printed before the reply."""
        if not self._has_started:
            if match := self._reply.search(self.received):
                del self.received[: match.start()]
                self._has_started = True
            elif len(self.received) > _MAX_PREAMBLE:
                self.is_open = False
        return self._has_started


class Channels:
    """The channels of one login, for use by one thread. Writes are buffered until a flush or a wait."""

    def __init__(self, stream: Login, service: Service, ask: Ask | None) -> None:
        self.stream, self.service = stream, service
        self.main = Channel(stream.socket, stream.open(service, ask))
        self._sides: list[SideChannel] = []
        self._silence = 0.0  # seconds spent waiting since anything came

    def open_side(self, service: Service) -> SideChannel | None:
        """Open an additional channel without waiting for it to start. Return None if the login allows none."""
        if (link := self.stream.open_channel(service)) is None:
            return None
        self._sides.append(side := SideChannel(link, service))
        self.flush()
        return side

    def close_side(self, side: SideChannel) -> None:
        """Close an additional channel, if it is still open."""
        if side in self._sides:
            self._sides.remove(side)
            side.is_open = False
            self.stream.close_channel(side.link)

    def _stalled(self) -> LinkError:
        reason = f"the link stalled: nothing came for {login.STALL_SECONDS:.0f} s. Check your network or VPN."
        return self.stream.failure(reason, wait=False)

    def flush(self) -> None:
        for channel in (self.main, *self._sides):
            if channel.unsent and channel.is_open:
                try:
                    channel.send()
                except TimeoutError:
                    raise self._stalled() from None

    def receive(self, seconds: float) -> bool:
        """Flush, wait up to `seconds` for data on any channel, and return whether any arrived."""
        self.flush()
        all_channels = (self.main, *self._sides)
        channels = {each.link: each for each in all_channels if each.is_open and len(each.received) < _MAX_UNREAD}
        ready = select.select(list(channels), [], [], seconds)[0] if channels else []
        for link in ready:
            channels[link].receive()
            self._silence = 0.0
        return bool(ready)

    def wait(self, channel: Channel) -> None:
        """Wait for data on any channel. On a timeout, close a side channel, or raise `LinkError` for the main one.

        A side channel gets half of the stall timeout. That leaves the main channel the other half to show that the
        login is alive, which matters because a new login may need the user.
        """
        if not self.main.is_open:
            raise self.stream.failure(LOST)
        limit = login.STALL_SECONDS if channel is self.main else login.STALL_SECONDS / 2
        if self.receive(max(0, limit - self._silence)):
            return
        self._silence = limit
        if channel is self.main:
            raise self._stalled()
        logger.info("%s: an extra channel fell silent, so files come by the first alone", self.stream.host)
        channel.is_open = False

    def receive_available(self) -> None:
        """Receive all available data without waiting. ssh buffers only 2 MB, and then leaves the connection idle."""
        while self.receive(0):
            pass
