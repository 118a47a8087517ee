"""Defines the dialogs that fetch runs for offline use and free space in the cache."""

import shutil
from functools import partial
from typing import NamedTuple

from PyQt5 import sip
from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QCheckBox, QDialogButtonBox, QWidget

from expmonitor.charts.cryoem.latent import files_of_newest
from expmonitor.charts.tables import ReportTable
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.runs.run_text import ago
from expmonitor.gui.widgets.builders import button, label
from expmonitor.gui.widgets.forms import Form
from expmonitor.gui.widgets.table import TableView
from expmonitor.gui.widgets.workers import Workers
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted, size_text
from expmonitor.model.location import RunId
from expmonitor.model.run import Run
from expmonitor.model.system import when_closed
from expmonitor.monitor.host_driver import Link
from expmonitor.runs.run_loader import RunStatus
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.store import Cache

_HISTORY = "attempts", "versions"  # folders of a cached run


def _megabytes(size: int) -> float:
    return round(size / 1e6, 2)


def _files_of_earlier_iterations(run: Run, on_demand: set[str]) -> set[str]:
    """Return the run's on-demand files that its latest iteration does not need."""
    steps = [volume.step for volume in run.volumes if volume.step is not None]
    if not (steps or run.poses or run.latents):  # it has no iterations
        return set()
    last = max(steps, default=None)
    latest = {volume.file for volume in run.volumes if volume.step in (None, last)}
    return on_demand - latest - files_of_newest(run) - ({run.poses.file} if run.poses else set())


class OfflineDialog(Form):
    """Lists what the cache lacks of these runs, and fetches it."""

    def __init__(self, parent: QWidget, bridge: MonitorBridge, workers: Workers, runs: list[RunStatus]) -> None:
        super().__init__(parent, "Make available offline", self._fetch, "Fetch")
        self._bridge, self._runs = bridge, {each.source: each for each in runs if each.source}
        self._missing: dict[RunId, dict[str, int]] = {}
        self._earlier: dict[RunId, set[str]] = {}
        self.summary, self.table = label("Counting…", wrap=True), TableView(workers.tables)
        self.latest_only = QCheckBox("Latest iteration only")
        self.latest_only.setToolTip(
            "Leaves out the maps and particle files of earlier iterations. Curves stay complete."
        )
        self.latest_only.toggled.connect(lambda: self._recount())
        self.fields.addRow(self.summary)
        self.fields.addRow(self.latest_only)
        self.fields.addRow(self.table)
        self.ok.setEnabled(False)
        self.resize(640, 420)
        for source, status in self._runs.items():
            monitor = bridge.monitors.monitor(status)
            workers.when_done(monitor.missing_files(), partial(self._counted, source))
            workers.when_done(monitor.files_on_demand(), partial(self._note_earlier, source))
        if not self._runs:
            self._show([])

    def _counted(self, source: RunId, files: dict[str, int]) -> None:
        self._missing[source] = files
        self._recount()

    def _note_earlier(self, source: RunId, on_demand: set[str]) -> None:
        self._earlier[source] = _files_of_earlier_iterations(self._runs[source].run, on_demand)
        self._recount()

    def _chosen(self, source: RunId) -> dict[str, int]:
        left_out = self._earlier[source] if self.latest_only.isChecked() else set()
        return {file: size for file, size in self._missing[source].items() if file not in left_out}

    def _recount(self) -> None:
        if len(self._missing) == len(self._earlier) == len(self._runs) and not sip.isdeleted(self):
            by_run = ((each.run.name, self._chosen(key)) for key, each in self._runs.items())
            self._show([(name, file, size) for name, own in by_run for file, size in sorted(own.items())])

    def _show(self, missing: list[tuple[str, str, int]]) -> None:
        what = "The latest iteration" if any(self._missing.values()) else "Everything"
        nothing = f"{what} is on this disk." if self._runs else "No run is ticked or selected. Choose some first."
        total = size_text(sum(size for *_, size in missing))
        self.summary.setText(f"Missing: {counted(len(missing), 'file')}, {total}." if missing else nothing)
        self.table.show_table(
            lambda: ReportTable(("run", "file", "MB"), tuple((*names, _megabytes(size)) for *names, size in missing))
        )
        self.ok.setEnabled(bool(missing))

    def _fetch(self) -> None:
        hosts = {each.host for each in self._runs.values() if each.is_remote}
        if away := [host.name for host in self._bridge.hosts if host.name in hosts and host.link != Link.LIVE]:
            raise MonitorError(f"{', '.join(away)}: not connected. Connect first, and try again.")
        for source in self._runs:
            files: list[str | None] = [*self._chosen(source)] if self.latest_only.isChecked() else [None]
            for file in files:
                self._bridge.monitors.monitor(self._runs[source]).request_file(file)


class _DiskUsage(NamedTuple):
    copy: CachedRun
    total: int
    history: int  # earlier attempts and overwritten maps
    attempts: int

    def cells(self) -> tuple[float, float, int, str, str]:
        """Return the run's row of the table, without its location."""
        manifest = self.copy.manifest
        on_host = "gone" if manifest.gone else "partly purged" if manifest.purged() else "complete"
        return _megabytes(self.total), _megabytes(self.history), self.attempts, on_host, ago(self.copy.checked)


def _uses(cache: Cache) -> tuple[list[_DiskUsage], list[str]]:
    problems: list[str] = []
    copies = cache.copies(problems)
    uses = [
        _DiskUsage(copy, copy.size(), sum(map(copy.size, _HISTORY)), len(copy.attempt_numbers())) for copy in copies
    ]
    return sorted(uses, key=lambda use: -use.total), problems


class StorageDialog(Form):
    """Lists the cached runs by size, and deletes those that the user picks."""

    def __init__(self, parent: QWidget, bridge: MonitorBridge, workers: Workers, model: WorkspaceModel) -> None:
        super().__init__(parent, "Storage", lambda: None, "Close")
        self._model = model
        self._bridge, self._workers, self._cache = bridge, workers, bridge.monitors.settings.cache
        self._uses: dict[str, _DiskUsage] = {}
        self.summary, self.table = label("Counting…", wrap=True), TableView(workers.tables)
        self.fields.addRow(self.summary)
        self.fields.addRow(self.table)
        self.buttons.button(QDialogButtonBox.StandardButton.Cancel).deleteLater()
        self.trim = button("Delete history…", lambda: self._confirm(whole=False))
        self.trim.setToolTip("Earlier attempts, and maps that the job has since overwritten")
        self.remove = button("Delete copy…", lambda: self._confirm(whole=True))
        for each in (self.trim, self.remove):
            self.buttons.addButton(each, QDialogButtonBox.ButtonRole.ActionRole)
        self.table.first_column_width = 400
        self.table.setTextElideMode(Qt.TextElideMode.ElideLeft)  # runs differ at the ends of their paths
        self.resize(960, 460)
        self._count()

    def _count(self) -> None:
        self._workers.run_file_task(lambda: _uses(self._cache), self._show)

    def _show(self, found: tuple[list[_DiskUsage], list[str]]) -> None:
        if sip.isdeleted(self):
            return
        self._uses = {str(use.copy.location): use for use in found[0]}
        self.summary.setText(f"{size_text(sum(use.total for use in found[0]))} in {self._cache.root}")
        self.show_error("\n".join(found[1][:3]))
        rows = tuple((key, *use.cells()) for key, use in self._uses.items())
        columns = "run", "MB", "of which history", "attempts", "on the host", "checked"
        self.table.show_table(lambda: ReportTable(columns, rows))

    def _confirm(self, whole: bool) -> None:
        rows = self.table.as_shown().rows
        keys = (rows[index.row()][0] for index in self.table.selectionModel().selectedRows())
        chosen = [self._uses[key] for key in keys if key in self._uses]
        self.show_error("" if chosen else "Select the runs first.")
        if not chosen:
            return

        def delete() -> None:
            for use in chosen:
                for folder in [use.copy.folder] if whole else [use.copy.folder / name for name in _HISTORY]:
                    if folder.exists():
                        when_closed(shutil.rmtree, folder)

        def deleted(_: object) -> None:
            for use in chosen:  # later attempts will take these numbers
                for key in self._model.attempt_keys(str(use.copy.location)):
                    self._model.discard(key)
            self._bridge.monitors.reload_cache()
            if not sip.isdeleted(self):
                self._count()

        freed = size_text(sum(use.total if whole else use.history for use in chosen))
        form = Form(self, "Free space", lambda: self._workers.run_file_task(delete, deleted), "Delete")
        warning = "If the host has purged them, this is the last copy. A run that is still watched is fetched again."
        what = f"the {'copies' if whole else 'history'} of {counted(len(chosen), 'run')}"
        form.fields.addRow(
            label(f"Delete {what}, and free {freed}?\n\n{warning if whole else 'It exists nowhere else.'}", wrap=True)
        )
        if any(self._model.attempt_keys(str(use.copy.location)) for use in chosen):
            form.fields.addRow(label("The names, notes and tags of the earlier attempts are deleted too.", wrap=True))
        form.open()
