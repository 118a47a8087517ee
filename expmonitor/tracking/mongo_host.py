"""A MongoDB database, whose cached collections are read like any other folder."""

from __future__ import annotations

from expmonitor.errors import MonitorError
from expmonitor.location import Location
from expmonitor.readers.tensordb import LOGS, NEVER_LOADED, QUEUES, RECORDS, TensorDbReader
from expmonitor.sources.mongo import Database
from expmonitor.sources.ssh import Ask
from expmonitor.tracking.host import Due, Host, Settings
from expmonitor.tracking.tracked import Tracked


class MongoHost(Host):
    def __init__(self, place: Location, settings: Settings) -> None:
        super().__init__(place, settings)
        self.connected = False
        self._database: Database | None = None

    def connect(self, ask: Ask | None) -> None:
        self.close()
        database = self._database = Database(self.locations[-1], self.settings.ssh_config)
        try:
            database.open(ask)
        except BaseException:
            database.close()
            raise
        finally:
            self.prompted = database.prompted
        self.connected = True

    def close(self) -> None:
        self.connected = False
        if self._database:
            self._database.close()

    def poll(self, due: Due = lambda tracked: True, deep: bool = False) -> list[Tracked]:
        assert self._database
        key = str(self.place)
        tracked = self.tracked.get(key)
        tracked = tracked or Tracked(self.place, TensorDbReader, None, self.settings.cache.copy_of(self.place))
        if not (deep or due(tracked)):
            return []
        copy = tracked.copy
        copy.manifest.reader = TensorDbReader.format
        try:
            self._database.copy_into(copy, (*LOGS, *RECORDS), QUEUES, NEVER_LOADED)
        except MonitorError:
            self.close()
            raise
        self.searched = True
        if not copy.manifest.held:
            self._notes[self.place] = "It has no TensorDB collections yet. Check the database's name."
            return []
        copy.note_checked()
        files = copy.files()
        tracked.observe(tracked.files.entries, files.entries)
        if files.entries != tracked.files.entries:
            tracked.publish(files)
        self.tracked = self.tracked | {key: tracked}
        return [tracked]
