"""Saves parsed runs for the next start, and decides when a saved result may replace parsing.

Only a parse from the start of the files is saved, so a loaded result equals what parsing would give. A reader that has
followed a run remembers more than the files now hold, such as the last good version of a damaged one.
"""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from expmonitor.model.errors import unexpected
from expmonitor.model.location import RunId
from expmonitor.runs.saved.store import ParsedStore, Slot, stamp_of
from expmonitor.sync.cache.store import Cache

logger = logging.getLogger(__name__)

SETTLING_SECONDS = 2.0  # On some file systems, a second write within this time leaves the mtime unchanged.
_FIRST_TIDY_SECONDS = 10.0  # The first clean-up waits until start-up is over.
_PROBE_SECONDS = 0.03  # for which the saving thread sleeps to see whether other threads are working
_TURN_SECONDS = 0.3  # for which it then saves, before it looks again
_LONGEST_WAIT = 5.0  # It takes a turn after this many seconds, however busy the others are.

# A command or a script waits for its parses to be saved. That pays for a run of many files, for many runs, and for a
# large file that is parsed far more slowly than it could be copied.
_MANY_FILES, MANY_SOURCES = 20, 500
_LARGE_BYTES, _SLOW_SECONDS, _SLOW_SECONDS_PER_BYTE = 1 << 20, 0.2, 1e-8


class ParseInputs(NamedTuple):
    """All the inputs that determine the result of a parse."""

    slot: Slot
    paths: Sequence[str]  # the files that it may read
    facts: object  # any other inputs, such as options, which are compared by their repr
    waits: float = 0.0  # seconds after a write in which time alone may change the result


class InputVersion(NamedTuple):
    """The state of a parse's inputs at one moment."""

    key: bytes
    origin: str  # one of the files
    is_settled: bool  # No file was written so recently that another write could go unnoticed.
    slow_after: float  # A parse that begins now is slow if it ends after this CPU time of its thread.


class SavedReads:
    """Loads saved parses for the parsing thread, and saves them on its own thread so that no update waits."""

    def __init__(self, cache: Cache, many_sources: float = 0, needs_documents: bool = False) -> None:
        """Until a host has `many_sources`, only the parses that are slow or have many files are saved."""
        self._store, self._many_sources = ParsedStore(cache), many_sources
        self._least_files = _MANY_FILES if many_sources else 0
        self.needs_documents = needs_documents  # A script can ask for a run's documents, which are never saved.
        self._tasks: dict[Hashable, tuple[float, Callable[[], None]]] = {}  # each with when it is due
        self._parsed_again: set[Slot] = set()
        self._condition = threading.Condition()
        self._is_working = self._stopped = False
        self._turn_ends = 0.0
        self._tidy_at: float | None = time.monotonic() + _FIRST_TIDY_SECONDS
        self.thread = threading.Thread(target=self._work, name="expmonitor saver", daemon=True)
        self.thread.start()

    @property
    def idle(self) -> bool:
        """Whether all queued work has finished."""
        with self._condition:
            return not (self._tasks or self._is_working)

    def expect_sources(self, count: int) -> None:
        """Take note of a host's number of sources. If there are many, even the smallest parses are worth saving."""
        if count >= self._many_sources:
            self._least_files = 0

    def version(self, inputs: ParseInputs) -> InputVersion | None:
        """Return the current state of the inputs, or None if they are few and small or one cannot be reached."""
        try:
            stamps = {path: stamp for path in inputs.paths if (stamp := stamp_of(path))}
        except OSError:  # Parsing reports the error.
            return None
        size = sum(stamp.size for stamp in stamps.values())
        if not stamps or (len(inputs.paths) < self._least_files and size < _LARGE_BYTES):
            return None
        ages = (abs(time.time() - stamp.modified / 1e9) for stamp in stamps.values())
        # A file in the cache is only ever extended or replaced by another, so each write shows in its size or inode.
        is_cached = inputs.slot.source.place.kind != "local"
        is_settled = min(ages) >= (0 if is_cached else SETTLING_SECONDS) + inputs.waits
        key = self._store.key((str(inputs.slot.source), inputs.facts, list(stamps), list(map(tuple, stamps.values()))))
        slow_after = time.thread_time() + _SLOW_SECONDS + size * _SLOW_SECONDS_PER_BYTE
        return InputVersion(key, next(iter(stamps)), is_settled, slow_after)

    def recall(self, inputs: ParseInputs, version: InputVersion) -> Any:
        """Return the result that was saved for exactly this version, or None."""
        return self._store.load(inputs.slot, version.key)

    def save(self, inputs: ParseInputs, before: InputVersion, parsed: object) -> None:
        """Queue a result if it is worth saving. This thread must have taken `before`, settled, just before parsing."""
        if len(inputs.paths) >= self._least_files or time.thread_time() > before.slow_after:
            # It has a name of its own, or `save_later` would replace it and parse the same files again.
            self._queue((inputs.slot, "parsed"), 0.0, partial(self._save, inputs, before, parsed))

    def save_later(self, inputs: ParseInputs, parse: Callable[[], object], is_running: bool) -> bool:
        """Call `parse` once the files stop changing, and save its result unless that is None.

        A full parse is slow, so it is done only once for a running run. Return False if it is refused for that reason.
        """
        if is_running and inputs.slot in self._parsed_again:
            return False
        if len(inputs.paths) >= self._least_files:
            self._queue(inputs.slot, SETTLING_SECONDS, partial(self._parse_and_save, inputs, parse))
        return True

    def forget(self, source: RunId) -> None:
        """Queue the deletion of everything that is saved for a source."""
        for slot in (Slot(source, "read"), Slot(source, "printed")):
            self._queue(slot, 0.0, partial(self._store.forget, slot))

    def tidy(self) -> None:
        """Queue the deletion of saved parses that are unused or whose files are gone."""
        self._queue("tidy", 0.0, self._store.tidy)

    def stop(self) -> None:
        """End the saving thread after its current task."""
        with self._condition:
            self._stopped = True
            self._condition.notify()

    def finish(self) -> None:
        """End the saving thread, and do the queued work now, without waiting for files that are still changing."""
        self.stop()
        self.thread.join()
        for _, task in list(self._tasks.values()):
            _attempt(task)
        self._tasks.clear()

    def _parse_and_save(self, inputs: ParseInputs, parse: Callable[[], object]) -> None:
        version = self.version(inputs)
        if version and not version.is_settled:
            with self._condition:
                if inputs.slot not in self._tasks:
                    self.save_later(inputs, parse, is_running=False)
        elif version and not self._store.has(inputs.slot, version.key):
            self._parsed_again.add(inputs.slot)
            if (parsed := parse()) is not None:
                self._save(inputs, version, parsed)

    def _save(self, inputs: ParseInputs, before: InputVersion, parsed: object) -> None:
        if (now := self.version(inputs)) and now.key == before.key:
            self._store.save(inputs.slot, before.key, parsed, before.origin)

    def _queue(self, name: Hashable, delay: float, task: Callable[[], None]) -> None:
        """Queue a task, replacing any that is waiting under the same name. Tasks run in order."""
        with self._condition:
            if self._stopped:
                return
            if next(iter(self._tasks), name) == name:  # The thread only ever waits for the first task.
                self._condition.notify()
            self._tasks.pop(name, None)
            self._tasks[name] = time.monotonic() + delay, task

    def _next_task(self) -> Callable[[], None] | None:
        with self._condition:
            self._is_working = False
            while not self._stopped:
                name = next(iter(self._tasks), None)
                due = self._tidy_at if name is None else self._tasks[name][0]
                if due is None or due > time.monotonic():
                    self._condition.wait(due and due - time.monotonic())
                    continue
                if time.monotonic() > self._turn_ends:
                    self._wait_for_turn()
                    continue
                self._is_working = True
                if name is None:
                    self._tidy_at = None
                    return self._store.tidy
                return self._tasks.pop(name)[1]
            return None

    def _wait_for_turn(self) -> None:
        """Wait until the other threads rest. Sharing the interpreter's lock would slow down parsing and the window."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline:
            used = time.process_time()
            self._condition.wait_for(lambda: self._stopped, _PROBE_SECONDS)
            if self._stopped or time.process_time() - used < _PROBE_SECONDS / 4:
                break
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    def _work(self) -> None:
        while task := self._next_task():
            _attempt(task)
            del task  # It may keep a whole run in memory.


def _attempt(task: Callable[[], None]) -> None:
    """Run a task, and only log its failure, which does not affect the runs that are shown."""
    try:
        task()
    except OSError as error:
        logger.info("the next start may be slower (%s)", error)
    except Exception as error:
        unexpected(error)
