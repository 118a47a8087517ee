"""A host that ssh reaches: one connection, and a cached copy of each of its runs."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from expmonitor.errors import MonitorError, Problem, ProblemKind
from expmonitor.files import HEAD_BYTES, Entry
from expmonitor.location import Location, join
from expmonitor.sources.sftp_connection import SftpConnection
from expmonitor.sources.ssh import Ask
from expmonitor.sources.tree import Tree
from expmonitor.tracking.downloader import Downloader
from expmonitor.tracking.file_host import FileHost
from expmonitor.tracking.host import Settings
from expmonitor.tracking.run_source import RunSource


class SshHost(FileHost):
    """Keeps each run's listing in its manifest, and has the downloader bring the files."""

    connection: SftpConnection
    downloader: Downloader

    def __init__(self, place: Location, settings: Settings) -> None:
        super().__init__(place, settings)
        self.connection = SftpConnection(settings.ssh_config)
        self.downloader = Downloader(settings.all_maps, settings.only, settings.paced)
        self._heads: dict[str, Path] = {}  # the copy of each remote file

    def connect(self, ask: Ask | None) -> None:
        super().connect(ask)
        self.downloader.use(self.connection.sftp)
        for source in self.sources.values():
            source.copy.sweep()

    def _tree(self) -> Tree:
        return self.connection.sftp

    def add(self, *locations: Location) -> None:
        super().add(*locations)
        self._heads = {
            join(source.folder, name): source.copy.path(name)
            for source in self.sources.values()
            for name, cached in source.copy.manifest.files.items()
            if not cached.skipped and source.id.attempt is None
        }

    def _known_head(self, path: str) -> bytes | None:
        if path in self._heads:
            with suppress(OSError), self._heads[path].open("rb") as file:  # then the host is asked
                return file.read(HEAD_BYTES)
        return None

    def _update(self, source: RunSource, entries: dict[str, Entry]) -> None:
        try:
            self._record(source, entries)
        except MonitorError as error:
            source.fetch_errors[""] = Problem("", ProblemKind.NOT_FETCHED, str(error))
            return
        for name in source.fetch_errors.keys() - entries.keys():
            del source.fetch_errors[name]
        self.downloader.request(source, entries)

    @staticmethod
    def _record(source: RunSource, entries: dict[str, Entry]) -> None:
        copy = source.copy
        with suppress(MonitorError):  # a damaged manifest is rebuilt just below
            if copy.reload():
                source.take_up_copy()
        before, activity = copy.manifest.entries, source.activity
        source.observe(before, entries)
        described = source.reader.format, source.file, source.real
        is_described = described == (copy.manifest.reader, copy.manifest.file, copy.manifest.real)
        if entries != before or activity != source.activity or not is_described:
            with copy.editing() as manifest:
                manifest.reader, manifest.file, manifest.real = described
                manifest.entries, manifest.activity = entries, source.activity.stored()
        if entries.keys() != before.keys() or not source.files.entries:
            source.offer_copy()
        copy.note_checked()
