"""Saves the workspace: by itself for the next start, and to a named file when asked."""

from __future__ import annotations

import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from expmonitor.charts.workspace import Workspace, load_workspace
from expmonitor.errors import MonitorError
from expmonitor.sources.cache import Cache, disk_problem


class WorkspaceStore:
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
        kept = {key: replace(marks, ticked=True) for key, marks in last.runs.items() if marks.written}
        return replace(workspace, runs=kept | workspace.runs)

    def opened(self, path: Path) -> Workspace:
        workspace = load_workspace(path)
        for key, marks in self.last()[0].runs.items():
            if (own := workspace.runs.get(key)) and not (own.note or own.tags):
                own.note, own.tags = marks.note, marks.tags
        return self.with_notes(workspace)

    def keep(self, workspace: Workspace) -> None:
        if self._usable:
            try:
                self._cache.create()
            except OSError as error:
                raise disk_problem(error, self._cache.root) from None
            self.with_notes(workspace).save(self._path)


def snapshot(workspace: Workspace) -> Workspace:
    """A copy that another thread can write out."""
    copy = deepcopy(replace(workspace, runs={}))
    copy.runs = {key: replace(marks) for key, marks in workspace.runs.items()}
    return copy
