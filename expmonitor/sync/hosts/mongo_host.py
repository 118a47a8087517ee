"""A MongoDB database as a host. Its collections are copied to the cache, and read there like any folder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from expmonitor.model.errors import MonitorError
from expmonitor.model.files import replacing
from expmonitor.model.location import Location, RunId, parse_location, run_id_in
from expmonitor.readers.tensordb import LOGS, NEVER_LOADED, QUEUES, RECORDS, TensorDbReader
from expmonitor.remote.ssh.prompts import Ask
from expmonitor.remote.ssh.transports import SshClient
from expmonitor.sync.fetch.mongo_copy import DatabaseCopier
from expmonitor.sync.hosts.host import Host, IsDue, Settings
from expmonitor.sync.source import RunSource


def _with_known_options(location: Location, address: Path) -> Location:
    """Add the options of the last connection, saved in `address`, to a location.

    A bare address, such as one from a manifest, gets all of them. Any other gets only the TLS options, if it has none.
    """
    try:
        known = parse_location(address.read_text(encoding="utf-8"))
    except (OSError, ValueError, MonitorError):
        return location
    options = known.options
    if location.options or location.via:
        options = [] if any(map(_is_tls, location.options)) else list(filter(_is_tls, options))
    else:
        location = replace(location, via=known.via)
    base, _, query = (location.uri or str(location)).partition("?")
    return replace(location, uri=f"{base}?{'&'.join(filter(None, [query, *options]))}")


def _is_tls(option: str) -> bool:
    return option.lower().startswith(("tls", "ssl"))


class MongoConnection:
    """The connection to one database. Only `close` may be called from outside the host's thread."""

    def __init__(self, ssh: SshClient, address: Path) -> None:
        self._address, self._saved = address, ""
        self.connected = self.prompted = False
        self.database: DatabaseCopier | None = None
        self._ssh = ssh

    def open(self, location: Location, ask: Ask | None) -> None:
        self.close()
        location = _with_known_options(location, self._address)
        self._saved = location.saved
        database = self.database = DatabaseCopier(location, self._ssh)
        try:
            database.open(ask)
        except BaseException:
            database.close()
            raise
        finally:
            self.prompted = database.prompted
        self.connected = True

    def remember(self) -> None:
        """Save the connection's options, without secrets, beside the cached copy."""
        if self._saved:
            with suppress(OSError):  # the copy reports a bad disk, and the next poll tries again
                with replacing(self._address) as part:
                    part.write_text(self._saved, encoding="utf-8")
                self._saved = ""

    def close(self) -> None:
        self.connected = False
        if self.database:
            self.database.close()


class MongoHost(Host):
    """A host whose only source is one database."""

    connection: MongoConnection

    def __init__(self, place: Location, settings: Settings) -> None:
        super().__init__(place.at(place.path.partition("#")[0]), settings)
        self.connection = MongoConnection(settings.ssh, settings.cache.copy_of(self.place).folder / "address")

    def browse(self, path: str) -> tuple[str, list[str]]:
        raise MonitorError(f"{self.place}: a database has no folders. Add it as it is.")

    def poll(self, due: IsDue = lambda source: True, deep: bool = False) -> list[RunSource]:
        assert self.connection.database
        run = RunId(self.place)
        source = self.sources.get(run) or RunSource(run, TensorDbReader, None, self.settings.cache.copy_of(self.place))
        if not (deep or due(source)):
            return []
        copy = source.copy
        copy.manifest.reader = TensorDbReader.format
        try:
            self.connection.database.copy_into(copy, (*LOGS, *RECORDS), QUEUES, NEVER_LOADED)
        except MonitorError:
            self.connection.close()
            raise
        self.searched = True
        if not copy.manifest.files:
            self._empty_reasons[self.place] = "It has no TensorDB collections yet. Check the database's name."
            return []
        copy.note_checked()
        self.connection.remember()
        entries = copy.files().entries
        source.observe(source.files.entries, entries)
        if entries != source.files.entries:
            source.publish_copy()
        self.sources[run] = source
        for location in self.locations:
            if selection := run_id_in(location):
                self._select(location, selection)
        return [source]
