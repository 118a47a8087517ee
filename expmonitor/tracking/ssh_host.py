"""A host that ssh reaches: one connection, and a cached copy of each of its runs."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from expmonitor.errors import MonitorError
from expmonitor.files import HEAD_BYTES, Entry, FetchPolicy, FetchPriority, Torn
from expmonitor.location import Location
from expmonitor.readers.base import describe, too_large
from expmonitor.sources.failures import LinkError, NoSubsystem
from expmonitor.sources.queue import Outcome, Progress, TransferQueue
from expmonitor.sources.ssh import Ask, SshStream
from expmonitor.sources.transfer import Transfer, is_due
from expmonitor.sources.tree import Tree
from expmonitor.tracking.host import Host, Settings
from expmonitor.tracking.scanner import join
from expmonitor.tracking.tracked import Tracked

if TYPE_CHECKING:
    from expmonitor.sources.sftp import Sftp

REST_FACTOR = 3  # a file that took long to fetch rests this many times as long
_TRIES = 4  # at one version of a bad file, before it is tried only once a minute


@dataclass
class _Rest:
    entry: Entry
    until: float
    failures: int = 0


class SshHost(Host):
    def __init__(self, place: Location, settings: Settings) -> None:
        super().__init__(place, settings)
        self._stream: SshStream | None = None
        self._sftp: Sftp | None = None
        self._queue: TransferQueue | None = None
        self._as_command = False
        self._rests: dict[tuple[str, str], _Rest] = {}
        self._cancelled: set[tuple[str, str]] = set()
        self._forced: set[tuple[str, str]] = set()
        self._heads: dict[str, tuple[Tracked, str]] = {}

    @property
    def connected(self) -> bool:  # type: ignore[override]
        return self._sftp is not None and self._stream is not None and self._stream.alive()

    @property
    def busy(self) -> bool:  # type: ignore[override]
        return bool(self._queue) and self.connected

    def connect(self, ask: Ask | None) -> None:
        from expmonitor.sources.sftp import Sftp

        self.close()
        self._drop_transfers()
        self._sftp = None
        stream = self._stream = SshStream(self.place, self.settings.ssh_config)
        try:
            self._sftp = Sftp(stream, ask, self._as_command)
        except NoSubsystem:
            if self._as_command:
                raise
            self._as_command = True
        except BaseException:
            stream.close()
            raise
        finally:
            self.prompted = stream.prompted
        if self._sftp is None:
            return self.connect(ask)
        self._queue = TransferQueue(self._sftp)
        for tracked in self.tracked.values():
            tracked.copy.sweep()
        return None

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _drop_transfers(self) -> list[Transfer]:
        return self._queue.cancel() if self._queue else []

    def _tree(self) -> Tree:
        if self._sftp is None:
            raise LinkError(f"{self.name}: not connected.")
        return self._sftp

    def add(self, *locations: Location) -> None:
        super().add(*locations)
        self._heads = {
            join(tracked.folder, name): (tracked, name)
            for tracked in self.tracked.values()
            for name, held in tracked.copy.manifest.held.items()
            if not held.skipped
        }

    def _known_head(self, path: str) -> bytes | None:
        if path in self._heads:
            tracked, name = self._heads[path]
            with suppress(FileNotFoundError), tracked.copy.path(name).open("rb") as file:
                return file.read(HEAD_BYTES)
        return None

    def step(self) -> None:
        if self._queue:
            try:
                self._queue.step()
            except LinkError:
                self._drop_transfers()
                raise

    def progress(self) -> Progress | None:
        return self._queue.progress() if self._queue else None

    def cancel_transfers(self) -> None:
        """They stay cancelled until they are asked for again."""
        for transfer in self._drop_transfers():
            tracked = self.tracked.get(str(transfer.copy.location))
            if tracked and (transfer.need.role >= FetchPriority.MAP or transfer.total > 1 << 20):
                tracked.wanted.discard(transfer.name)
                tracked.whole = False
                self._cancelled.add((tracked.key, transfer.name))
                tracked.troubles[transfer.name] = f"{transfer.name}: its download was cancelled. Refresh to fetch it."

    def forget_rests(self) -> None:
        self._rests.clear()
        self._cancelled.clear()

    def forget_copies(self) -> None:
        self.forget_rests()
        self._forced = {(key, name) for key, each in self.tracked.items() for name in each.copy.manifest.held}

    def _superseded(self, tracked: Tracked) -> None:
        with tracked.copy.editing() as manifest:
            manifest.reader = ""

    def _update(self, tracked: Tracked, entries: dict[str, Entry]) -> None:
        copy = tracked.copy
        try:
            with suppress(MonitorError):  # a damaged manifest is rebuilt just below
                if copy.reload():
                    tracked.load()
            before, activity = copy.manifest.entries, tracked.activity
            tracked.observe(before, entries)
            described = (copy.manifest.reader, copy.manifest.file, copy.manifest.real) == (
                tracked.reader.format,
                tracked.file,
                tracked.real,
            )
            if entries != before or activity != tracked.activity or not described or not tracked.files.entries:
                with copy.editing() as manifest:
                    manifest.reader, manifest.file, manifest.entries = (tracked.reader.format, tracked.file, entries)
                    manifest.real = tracked.real
                    manifest.activity = vars(tracked.activity) | {"gaps": list(tracked.activity.gaps)}
                if entries.keys() != before.keys() or not tracked.files.entries:
                    tracked.publish(copy.files())
            copy.note_checked()
            tracked.troubles.pop("", None)
        except MonitorError as error:
            tracked.troubles[""] = str(error)
            tracked.publish(tracked.files)
            return
        for name in tracked.troubles.keys() - entries.keys():
            del tracked.troubles[name]
        for name, need in tracked.needs(entries).items():
            self._consider(tracked, name, need, entries[name])

    def _consider(self, tracked: Tracked, name: str, need: FetchPolicy, entry: Entry) -> None:
        assert self._queue is not None
        copy, only = tracked.copy, self.settings.only
        asked = name in tracked.wanted or tracked.whole or (only is not None and name in only)
        unasked = need.role < FetchPriority.ON_DEMAND or (self.settings.all_maps and ".mrc" in name)
        held = copy.manifest.held.get(name)
        if not (asked or (only is None and (unasked or held))) or (copy, name) in self._queue:
            return
        afresh = (tracked.key, name) in self._forced or not os.path.exists(f"{copy.folder}/files/{name}")
        self._forced.discard((tracked.key, name))
        if not (afresh or is_due(held, entry, need, asked)):
            tracked.troubles.pop(name, None)
            return
        rest = self._rests.get((tracked.key, name))
        resting = rest and time.monotonic() < rest.until and (rest.entry == entry if rest.failures else self.paced)
        if resting or ((tracked.key, name) in self._cancelled and not asked):
            return
        if entry.size > need.limit:
            tracked.troubles[name] = describe(name, too_large(entry.size, need.limit))
        else:
            transfer = Transfer(copy, join(tracked.folder, name), name, need, asked, afresh)
            self._queue.add(transfer, partial(self._arrived, tracked))

    def _arrived(self, tracked: Tracked, outcome: Outcome) -> None:
        name, error, entry = outcome.transfer.name, outcome.error, outcome.transfer.entry
        key, now = (tracked.key, name), time.monotonic()
        last = self._rests.pop(key, None)
        failures = 0 if error is None else last.failures + 1 if last and last.entry == entry else 1
        if failures:
            self._rests[key] = _Rest(entry, now + 60 * (failures >= _TRIES), failures)
        elif outcome.seconds > 2 and not outcome.transfer.need.appended:
            self._rests[key] = _Rest(entry, now + REST_FACTOR * outcome.seconds)
        if error is None:
            tracked.troubles.pop(name, None)
            self._cancelled.discard(key)
        elif isinstance(error, OSError) and error.errno == errno.ENOENT:
            tracked.troubles[name] = describe(name, Torn("it vanished as it was being fetched"))
        else:
            ours = type(error) is MonitorError
            tracked.troubles[name] = str(error) if ours else describe(name, error)
        if outcome.changed:
            tracked.publish(tracked.copy.files())
