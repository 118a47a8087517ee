"""Read-only SFTP, with requests pipelined across files.

A task is a generator that sends requests, yields so that other tasks can send theirs, and then takes its
replies. Many files thus cost the round trips of one.
"""

import math
import os
import shlex
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from expmonitor.model.errors import MonitorError
from expmonitor.model.files import HEAD_BYTES, Entry
from expmonitor.model.location import Location
from expmonitor.remote.failures import NO_SERVER, NoSubsystem
from expmonitor.remote.file_system import MAX_ENTRIES, kind_of, too_many_entries
from expmonitor.remote.ssh.channels import Channels
from expmonitor.remote.ssh.login import Login, Service
from expmonitor.remote.ssh.prompts import Ask
from expmonitor.remote.ssh.sftp_packets import (
    HELLO,
    IN_FLIGHT,
    LIMITS,
    VERSION_REPLY,
    Attributes,
    Fields,
    Reply,
    Requests,
)
from expmonitor.remote.ssh.shell import Command
from expmonitor.remote.ssh.transports import SshClient

A = TypeVar("A")
T = TypeVar("T")
Task = Generator[None, None, T]

OPEN_FILES = 400  # at most, in one batch
_SAFE_OPEN_FILES = 64  # every server allows each batch this many
_BATCHES = 3  # batches with open files at one time: a search, the curves, and paused map downloads
_FEW_FOLDERS = 4
_SERVERS = "/usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh /usr/libexec /usr/lib"
# Run by sh, since the login shell may be csh or fish.
_START_SERVER = "sh -c " + shlex.quote(
    f'for d in {_SERVERS}; do PATH="$PATH:$d"; done; '
    f"command -v sftp-server >/dev/null && exec sftp-server; echo {NO_SERVER} >&2"
)


def _entry_of(attributes: Attributes) -> Entry:
    return Entry(attributes.size, attributes.mtime, kind_of(attributes.mode))


def _path_in(reply: Reply) -> str:
    fields = reply.fields() or Fields(b"")
    fields.number()  # the number of names, always 1
    return os.fsdecode(fields.string())


class Sftp(Requests):
    """A read-only SFTP session that implements `FileSystem`, for use by one thread."""

    def __init__(self, stream: Login, ask: Ask | None, as_command: bool) -> None:
        service = Service("subsystem", "sftp", HELLO, VERSION_REPLY)
        channels = Channels(
            stream, service._replace(kind="command", target=_START_SERVER) if as_command else service, ask
        )
        super().__init__(channels, channels.main)
        self.between_requests: Callable[[], None] = lambda: None  # urgent work to run during a long batch
        self._max_open: int | None = None
        # These are sent with the first request, so they add no round trip.
        self._home = self.resolve(".")
        self._limits = self.limits() if LIMITS in channels.main.received else None  # since OpenSSH 8.6

    @property
    def home(self) -> str:
        """The folder that relative paths start from, or an empty string if the server does not say."""
        try:
            return _path_in(self._home)
        except OSError:
            return ""

    def width(self, wanted: int) -> int:
        """Return how many of `wanted` files one batch may hold open."""
        if wanted <= _SAFE_OPEN_FILES:
            return wanted
        if self._max_open is None:
            allowed = self._stated_handles() or self._counted_handles()
            self._max_open = min(max((allowed - 16) // _BATCHES, _SAFE_OPEN_FILES), OPEN_FILES)
        return min(wanted, self._max_open)

    def _stated_handles(self) -> int:
        if self._limits is None:
            return 0
        try:
            limits = self._limits.fields() or Fields(b"")
            limits.take(24)  # the sizes of a packet, a read and a write
            return limits.number(8)
        except OSError:  # then they are counted
            return 0

    def _counted_handles(self) -> int:
        handles = []
        for reply in [self.open_folder("/") for _ in range(_BATCHES * OPEN_FILES)]:
            with suppress(OSError):
                handles.append(reply.data())
        for handle in handles:
            self.release(handle)
        return len(handles)

    def _run_tasks(self, task: Callable[[A], Task[T]], paths: Sequence[A], limit: int = 0) -> list[T | OSError]:
        limit = limit or self.width(len(paths))
        answers: list[Any] = [None] * len(paths)
        waiting = deque(enumerate(map(task, paths)))
        active: deque[tuple[int, Task[T]]] = deque()
        while waiting or active:
            self.between_requests()
            index, running = (waiting if waiting and len(active) < limit else active).popleft()
            try:
                next(running)
                active.append((index, running))
            except StopIteration as done:
                answers[index] = done.value
            except OSError as error:
                answers[index] = error
        return answers

    def stat(self, paths: Sequence[str], while_waiting: Callable[[], None] = lambda: None) -> list[Entry | OSError]:
        """Stat the paths. `while_waiting` is called after the requests are sent, so it overlaps the round trip."""
        replies = []
        for path in paths:
            self.between_requests()
            replies.append(self.request_stat(path))
        if replies:
            self.channels.flush()
        while_waiting()
        answers: list[Entry | OSError] = []
        for reply in replies:
            self.between_requests()
            try:
                answers.append(_entry_of(reply.attributes()))
            except OSError as error:
                answers.append(error)
        return answers

    def real_path(self, paths: Sequence[str]) -> list[str | OSError]:
        def task(path: str) -> Task[str]:
            reply = self.resolve(path)
            yield
            return _path_in(reply)

        return self._run_tasks(task, paths, IN_FLIGHT)

    def head(self, paths: Sequence[str]) -> list[bytes | OSError]:
        return self.read_ranges([(path, 0, HEAD_BYTES) for path in paths])

    def read_ranges(self, wanted: Sequence[tuple[str, int, int]]) -> list[bytes | OSError]:
        """Read byte ranges, each given as a path, an offset and a length."""

        def task(piece: tuple[str, int, int]) -> Task[bytes]:
            path, offset, length = piece
            opened, stat = self.open(path), self.request_stat(path)
            yield
            handle = opened.data()
            try:
                reply = self.read(handle, offset, length, stat.attributes().size or math.inf)
                yield
                return reply.data()
            finally:
                self.release(handle)

        return self._run_tasks(task, wanted)

    def listing(self, paths: Sequence[str]) -> list[dict[str, Entry] | OSError]:
        # A reply holds about 100 names. With few folders, spare requests cost less than another round trip.
        return self._run_tasks(partial(self._list, batch=16 if len(paths) <= _FEW_FOLDERS else 2), paths)

    def _list(self, path: str, batch: int) -> Task[dict[str, Entry]]:
        opened = self.open_folder(path)
        yield
        handle, seen = opened.data(), 0
        entries: dict[str, Entry] = {}
        try:
            while True:
                replies = [self.read_folder(handle) for _ in range(batch)]
                yield
                for reply in replies:
                    if (fields := reply.fields()) is None:
                        return entries
                    count = fields.number()
                    if (seen := seen + max(count, 1)) > MAX_ENTRIES:
                        raise too_many_entries()
                    for _ in range(count):
                        name = os.fsdecode(fields.string())
                        fields.string()  # as `ls -l` would print it
                        attributes = fields.attributes().with_signed_mtime()
                        # A hostile server could name a path; a real one never does.
                        if name not in ("", ".", "..") and "/" not in name and "\0" not in name:
                            entries[name] = _entry_of(attributes)
                batch = min(batch * 4, 64)
        finally:
            self.release(handle)


class SftpConnection:
    """The SSH login and SFTP session of one host. Only `close` and `shell_command` are safe on other threads."""

    def __init__(self, ssh: SshClient) -> None:
        self.prompted = False
        self._ssh = ssh
        self._stream: Login | None = None
        self._sftp: Sftp | None = None
        self._as_command = False  # the host has no SFTP subsystem

    @property
    def connected(self) -> bool:
        return self._sftp is not None and self._stream is not None and self._stream.alive()

    @property
    def sftp(self) -> Sftp:
        assert self._sftp is not None, "open comes first"
        return self._sftp

    def shell_command(self) -> Command | None:
        """Return a command that runs its standard input with the host's sh over this login, or None if there is none.

        The command never logs in or prompts. It fails if the server allows no second channel or no commands, and its
        output may start with that of a login script.
        """
        stream = self._stream
        return stream.channel_command("command", "sh -s") if stream and self.connected else None

    def open(self, location: Location, ask: Ask | None) -> None:
        """Log in. If the host has no SFTP subsystem, log in again and run sftp-server as a command."""
        try:
            self._log_in(location, ask)
        except NoSubsystem:
            if self._as_command:
                raise
            self._as_command = True
            self._log_in(location, ask)

    def _log_in(self, location: Location, ask: Ask | None) -> None:
        self.close()
        self._sftp = None
        stream = self._stream = self._ssh.new_login(location)
        try:
            self._sftp = Sftp(stream, ask, self._as_command)
        except BaseException:
            stream.close()
            raise
        finally:
            self.prompted = stream.prompted

    def close(self) -> None:
        if self._stream:
            self._stream.close()


class EarlyConnection(SftpConnection):
    """A connection that logs in at once, before its host is set up. The first `open` gives that login's outcome."""

    def __init__(self, ssh: SshClient, location: Location, ask: Ask) -> None:
        super().__init__(ssh)
        self._is_taken = False
        self._failure: MonitorError | None = None
        try:
            super().open(location, ask)
        except MonitorError as error:
            self._failure = error

    @property
    def connected(self) -> bool:
        return self._is_taken and super().connected

    def open(self, location: Location, ask: Ask | None) -> None:
        was_taken, self._is_taken = self._is_taken, True
        if was_taken:
            super().open(location, ask)
        elif self._failure:
            raise self._failure
