"""One source's reader, and the saved read that may stand in for it."""

from __future__ import annotations

import time

from expmonitor.readers import registry
from expmonitor.readers.base import Reader, ReadResult
from expmonitor.tracking.saved_reads import SavedReads
from expmonitor.tracking.snapshot import SourceSnapshot

STAND_IN_SECONDS = 5.0  # for a run that is still being written


class SourceReader:
    """It belongs to the thread that parses."""

    def __init__(self, saved: SavedReads | None) -> None:
        self._saved = saved
        self._reader: Reader | None = None
        self._recalled_at: float | None = None
        self._is_saved = False  # the files of the last read, or they are about to be

    def begin_anew(self) -> None:
        """Forgets all that was parsed."""
        self._reader = None

    @property
    def is_due(self) -> bool:
        """Whether a saved read has stood in for as long as it should for a local run that is running.

        Such a run can be caught in the middle of a write, and only a reader knows the last good version.
        """
        return self._recalled_at is not None and time.monotonic() - self._recalled_at > STAND_IN_SECONDS

    def read(self, source: SourceSnapshot) -> ReadResult:
        saved, is_due = self._saved, self.is_due
        self._recalled_at, self._is_saved = None, False
        if self._reader:
            return registry.read(self._reader, source.files)
        if saved and not is_due and (result := saved.recall(source)):
            self._recalled_at, self._is_saved = time.monotonic(), True
            return result
        self._reader = source.reader(source.id, source.file)
        if saved is None:
            return registry.read(self._reader, source.files)
        result, self._is_saved = saved.read(self._reader, source)
        return result

    def save(self, source: SourceSnapshot, is_running: bool) -> None:
        """Sees to it that what was last read is saved."""
        if self._saved and not self._is_saved:
            self._is_saved = self._saved.save_later(source, is_running)
