"""Which reads are saved for the next start, and when one may stand in for parsing.

Only a new reader's first read is ever saved, so what is recalled is just what parsing would give. One that has
followed a run remembers more than the files now hold, such as the last good version of a damaged one.
"""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import replace
from typing import NamedTuple

from expmonitor.errors import unexpected
from expmonitor.location import RunId
from expmonitor.readers import registry
from expmonitor.readers.base import Reader, ReadResult
from expmonitor.sources.cache import Cache
from expmonitor.tracking.parsed_store import ParsedStore, stamp_of
from expmonitor.tracking.snapshot import SourceSnapshot

logger = logging.getLogger(__name__)

SETTLING_SECONDS = 2.0  # a file system's clock can be so coarse that a second write within this time leaves no trace
_KIND = "read"


class _Key(NamedTuple):
    digest: bytes
    is_settled: bool


class _Task(NamedTuple):
    due: float
    source: SourceSnapshot
    done: tuple[_Key, ReadResult] | None  # or else it is still to be read


class SavedReads:
    """The thread that parses uses it. It saves on a thread of its own, so that no update waits for the disk."""

    def __init__(self, cache: Cache) -> None:
        self._store = ParsedStore(cache)
        self._tasks: dict[RunId, _Task] = {}
        self._read_again: set[RunId] = set()
        self._saving: RunId | None = None
        self._condition = threading.Condition()
        self._stopped = False
        self.thread = threading.Thread(target=self._work, name="expmonitor saver", daemon=True)
        self.thread.start()

    @property
    def idle(self) -> bool:
        with self._condition:
            return not self._tasks and self._saving is None

    def recall(self, source: SourceSnapshot) -> ReadResult | None:
        """What a new reader would give, if that was saved for these very files."""
        key = self._key(source)
        return self._store.load(source.id, _KIND, key.digest) if key else None

    def read(self, new_reader: Reader, source: SourceSnapshot) -> tuple[ReadResult, bool]:
        """Reads, and tells whether the result is going to be saved."""
        key = self._key(source)
        result = registry.read(new_reader, source.files)
        if key and key.is_settled and _is_worth_saving(result):
            self._queue(_Task(0.0, source, (key, result)))
            return result, True
        return result, False

    def save_later(self, source: SourceSnapshot, is_running: bool) -> bool:
        """Has it read from its start and saved, if its files stay as they are for a moment.

        That takes a whole parse, so it is done only once while a run is running. False if it is refused for that.
        """
        if is_running and source.id in self._read_again:
            return False
        self._queue(_Task(time.monotonic() + SETTLING_SECONDS, source, None))
        return True

    def forget(self, source: RunId) -> None:
        with self._condition:
            self._tasks.pop(source, None)
            self._condition.wait_for(lambda: self._saving != source)
        self._store.forget(source)

    def stop(self) -> None:
        with self._condition:
            self._stopped = True
            self._condition.notify_all()

    def _key(self, source: SourceSnapshot) -> _Key | None:
        """None for what is never saved. A plug-in's result may rest on anything."""
        files = source.files
        if source.reader not in registry.READERS or files.problems:
            return None
        try:
            stamps = [stamp_of(files.moved.get(name) or f"{files.root}/{name}") for name in files.entries]
        except OSError:  # the reader reports it
            return None
        if not any(stamps):
            return None
        now = time.time()
        is_settled = all(abs(now - stamp[1] / 1e9) >= SETTLING_SECONDS for stamp in stamps if stamp)
        skipped = sorted((name, count) for name, count in files.skipped.items() if count)
        listing = sorted(zip(files.entries, map(tuple, files.entries.values()), stamps, strict=True))
        facts = str(source.id), source.reader.format, source.file, str(files.root), listing, skipped, files.purged
        return _Key(self._store.key(facts), is_settled)

    def _queue(self, task: _Task) -> None:
        with self._condition:
            self._tasks[task.source.id] = task
            self._condition.notify_all()

    def _next_task(self) -> _Task | None:
        with self._condition:
            self._saving = None
            self._condition.notify_all()
            while not self._stopped:
                task = min(self._tasks.values(), key=lambda each: each.due, default=None)
                if task and task.due <= time.monotonic():
                    self._saving = task.source.id
                    return self._tasks.pop(task.source.id)
                self._condition.wait(task.due - time.monotonic() if task else None)
            return None

    def _work(self) -> None:
        is_tidy = False
        while task := self._next_task():
            try:
                if not is_tidy:
                    is_tidy = True
                    self._store.tidy()
                self._save(task)
            except OSError as error:
                logger.info("%s: it will be parsed again at the next start (%s)", task.source.id, error)
            except Exception as error:  # the run is shown all the same
                unexpected(error)
            del task  # it holds a whole run

    def _save(self, task: _Task) -> None:
        source = task.source
        key = task.done[0] if task.done else self._key(source)
        if not (key and key.is_settled):
            return
        if task.done:
            result = task.done[1]
        else:
            self._read_again.add(source.id)
            result = registry.read(source.reader(source.id, source.file), source.files)
        if _is_worth_saving(result) and self._key(source) == key:
            # The writer's own objects are for scripts, and no secret has been taken out of them.
            self._store.save(source.id, _KIND, key.digest, replace(result, documents={}))


def _is_worth_saving(result: ReadResult) -> bool:
    """A problem can pass while the files stay the same, so it is looked into at every start."""
    return not (result.retry_soon or result.problems or any(run.faults for run in result.runs))
