"""Saves the workspace: by itself for the next start, and to a named file when asked."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from expmonitor.charts.workspace import Workspace, load_workspace
from expmonitor.errors import MonitorError
from expmonitor.sources.cache import Cache, disk_problem


class WorkspaceStore:
    """The last workspace, in the cache's folder. The file worker uses it, but for the window's start and end."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._path = cache, cache.root / "workspace.json"
        self._usable = True

    def last(self) -> tuple[Workspace, str]:
        """What was open last time, and why not if it cannot be read. A damaged file is set aside."""
        if not self._path.exists():
            return Workspace(), ""
        try:
            return load_workspace(self._path), ""
        except MonitorError as error:
            aside = self._path.with_name(f"workspace-unread-{time.strftime('%Y%m%d-%H%M%S')}.json")
            try:
                self._path.rename(aside)
            except OSError:
                self._usable = False
                return Workspace(), f"{error} Nothing will be saved over it."
            return Workspace(), f"{error} Its name is now {aside.name}."

    def with_notes(self, workspace: Workspace) -> Workspace:
        """Notes belong to runs, so those written under another workspace, or in another window, are kept."""
        last, _ = self.last()
        kept = {key: replace(earlier, ticked=True) for key, earlier in last.runs.items() if earlier.has_text}
        return replace(workspace, runs=kept | workspace.runs)

    def load(self, path: Path) -> Workspace:
        workspace = load_workspace(path)
        for key, earlier in self.last()[0].runs.items():
            if (own := workspace.runs.get(key)) and not (own.note or own.tags):
                workspace.annotate(key, note=earlier.note, tags=earlier.tags)
        return self.with_notes(workspace)

    def save(self, workspace: Workspace) -> None:
        if self._usable:
            try:
                self._cache.create()
            except OSError as error:
                raise disk_problem(error, self._cache.root) from None
            self.with_notes(workspace).save(self._path)
