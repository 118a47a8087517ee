"""The formats that other packages have added."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterable

from expmonitor.plugin import Fetch, Format
from expmonitor.readers.plugins.adapter import PLUGIN_FAULTS, PluginReader, reader_for

logger = logging.getLogger(__name__)

ENTRY_POINT = "expmonitor.readers"


class Installed:
    """Loads them on first use: not on import, since they import this package. Any thread may ask."""

    def __init__(self, taken_names: Iterable[str]) -> None:
        self._taken = set(taken_names)
        self._lock = threading.RLock()
        self._readers: list[type[PluginReader]] | None = None
        self._failures: list[str] = []

    def readers(self) -> list[type[PluginReader]]:
        with self._lock:
            if self._readers is None:
                self._readers = []
                self._load(self._readers)
            return self._readers

    def failures(self) -> list[str]:
        """One for each that could not be loaded, or has failed to judge a folder."""
        faults = [reader.search_fault for reader in self.readers() if reader.search_fault]
        return self._failures + faults

    def _load(self, readers: list[type[PluginReader]]) -> None:
        from importlib.metadata import entry_points

        try:
            entries = sorted(entry_points(group=ENTRY_POINT), key=lambda entry: entry.name)
        except Exception as error:  # any package's damaged metadata stops the whole listing
            self._fail(f"Plug-ins cannot be listed ({error!r}). Reinstall the package that was added last.")
            return
        for entry in entries:
            try:
                readers.append(reader_for(self._checked(entry.load())))
                self._taken.add(readers[-1].format)
            except PLUGIN_FAULTS as error:
                self._fail(
                    f"The plug-in {entry.name} ({entry.value}) cannot be loaded: {error!r}. Update or uninstall it."
                )

    def _fail(self, message: str) -> None:
        logger.exception("%s", message)
        self._failures.append(message)

    def _checked(self, found: object) -> Format:
        if not (isinstance(found, type) and issubclass(found, Format)):
            raise TypeError("it is no subclass of expmonitor.plugin.Format")
        if not re.fullmatch(r"[\w.-]+", found.name):
            raise ValueError("its name may hold only letters, digits, '.', '-' and '_'")
        if found.name in self._taken:
            raise ValueError(f"another format is named {found.name}")
        if not all(isinstance(fetch, Fetch) for fetch in found.files.values()):
            raise TypeError("each of its files needs a Fetch")
        if isinstance(found.heads, str) or isinstance(found.subfolders, str):
            raise TypeError("its heads and subfolders must be lists of names")
        return found()
