"""Shows the jobs of every host as a tree, with one expandable row for each job array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from expmonitor.analysis.parameters import natural
from expmonitor.analysis.usage import usage_text
from expmonitor.charts.chart import StyledRun
from expmonitor.gui.jobs import wording
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.widgets.builders import tip
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.files import counted
from expmonitor.model.location import LOCAL_NAME
from expmonitor.model.states import Job, State, Verdict

_Role = Qt.ItemDataRole
# Each column has a sample text that sets its width. Widths are not fitted to the rows, or an update would move them.
_COLUMNS = {
    "Job": "00000000_000",
    "Host": LOCAL_NAME,
    "Name": "sweep-00_0.out",
    "State": "out of memory",
    "Why": "",
    "Node": "gpu-000",
    "Used": "00:00:00",
    "Left": "00:00:00",
    "Exit": "0000",
    "Run": "sweep/version_00",
}
COLUMNS = tuple(_COLUMNS)
_RIGHT = int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
_ALIGNED = {"Used": _RIGHT, "Left": _RIGHT, "Exit": int(Qt.AlignmentFlag.AlignCenter)}
_INDENT = 14
_LONGEST_RUN = 32  # characters


class _Key(NamedTuple):
    host: str
    id: str
    is_array: bool = False


class JobRow(QTreeWidgetItem):
    """Represents a job, or an array with its tasks. Its cells are formatted only when they are drawn."""

    def __init__(self, tree: JobTree, key: _Key) -> None:
        super().__init__()
        self._tree, self.key, self.host = tree, key, key.host
        self.jobs: Sequence[Job] = ()

    @property
    def job(self) -> Job | None:
        return None if self.key.is_array else self._tree.with_run_ending(self.jobs[0])

    def cell(self, column: str) -> str:
        if column == "Name" and self.key.is_array:  # a task that is known only from a log is named after that log
            return next((job.name for job in self.jobs if job.state), "")
        if column in ("Job", "Host", "Name"):
            return {"Job": self.key.id, "Host": self.host, "Name": self.jobs[0].name}[column]
        is_current = self._tree.is_current(self.host)
        return self._job_cell(self.job, column, is_current) if self.job else self._array_cell(column, is_current)

    def _job_cell(self, job: Job, column: str, is_current: bool) -> str:
        return {
            "State": wording.state_text(job, is_current),
            "Why": wording.reason_text(job),
            "Node": job.node,
            "Used": wording.clock_text(wording.time_used(job, is_current)),
            "Left": wording.clock_text(wording.time_left(job, is_current)),
            "Exit": "" if job.exit_code is None else str(job.exit_code),
            "Run": self._tree.runs_text(job.runs),
        }[column]

    def _array_cell(self, column: str, is_current: bool) -> str:
        if column == "State":
            return counted(len(self.jobs), "task")
        if column == "Why":
            tasks = list(map(self._tree.with_run_ending, self.jobs))
            is_settled = is_current or all(wording.has_ended(job) or not job.state for job in self.jobs)
            return ("" if is_settled else "were: ") + wording.array_text(tasks)
        if column == "Run" and (runs := {run for job in self.jobs for run in job.runs}):
            return counted(len(runs), "run")
        return ""

    def data(self, column: int, role: int) -> Any:
        name, job = COLUMNS[column], self.job
        if role == _Role.DisplayRole:
            return " ".join(self.cell(name)[:300].split())
        if role == _Role.ToolTipRole:
            lines = [*job.runs[:12], job.tie] if job and name == "Run" else [self.cell(name)]
            lines += [usage_text(job.usage)] if job and name == "Used" else []
            return tip("\n".join(lines).strip()[:3000])
        if role == _Role.TextAlignmentRole:
            return _ALIGNED.get(name)
        if role == _Role.ForegroundRole and job and name == "State":
            return QColor(wording.state_colour(job, self._tree.is_current(self.host)))
        if role == _Role.ForegroundRole and name in ("Used", "Left") and not self._tree.is_current(self.host):
            return QColor(theme().muted)
        return None


class JobTree(QTreeWidget):
    """Lists jobs. Rows are added and removed singly and never reordered, so updates keep the scroll and selection."""

    def __init__(self, bridge: MonitorBridge) -> None:
        super().__init__()
        self.is_current = bridge.jobs_are_current
        self.runs: Mapping[str, StyledRun] = {}  # by location
        self._shown: Mapping[str, tuple[Job, ...]] = {}
        self._rows: dict[_Key, JobRow] = {}
        self._run_length = 0  # of the longest name that the Run column has been widened for
        self.setObjectName("card")
        self.setStyleSheet("QTreeView::item { padding: 3px 0; } QHeaderView::section { padding: 4px 3px; }")
        self.setHeaderItem(titles := QTreeWidgetItem(COLUMNS))
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.setIndentation(_INDENT)
        self.setVerticalScrollMode(self.ScrollMode.ScrollPerItem)
        self.header().setStretchLastSection(False)
        self.header().setSectionsMovable(False)
        self.header().setSectionResizeMode(COLUMNS.index("Why"), QHeaderView.ResizeMode.Stretch)
        for at, (name, sample) in enumerate(_COLUMNS.items()):
            self.setColumnWidth(at, self.fontMetrics().horizontalAdvance(sample) + 14 + (0 if at else _INDENT))
            if name in _ALIGNED:
                titles.setTextAlignment(at, _ALIGNED[name])

    @property
    def chosen(self) -> JobRow | None:
        return next((row for row in self.selectedItems() if isinstance(row, JobRow)), None)

    def row_of(self, host: str, job: str) -> JobRow | None:
        return self._rows.get(_Key(host, job))

    def runs_text(self, locations: Sequence[str]) -> str:
        if len(locations) > 1:
            return counted(len(locations), "run")
        return "".join(self.runs[each].label if each in self.runs else each for each in locations)

    def with_run_ending(self, job: Job) -> Job:
        """Return the job as finished if its runs all are, and neither a scheduler nor its log says otherwise."""
        runs = [self.runs[each].run for each in job.runs if each in self.runs]
        if job.state or job.verdict or not runs or sum(run.state == State.FINISHED for run in runs) < len(job.runs):
            return job
        evidence = "Its runs have finished." if runs[1:] else f"Its run has finished. {runs[0].evidence}"
        return replace(job, verdict=Verdict(State.FINISHED, evidence))

    def show_jobs(self, by_host: Mapping[str, tuple[Job, ...]]) -> None:
        if by_host != self._shown:
            self._shown = by_host
            self.setColumnHidden(COLUMNS.index("Host"), len(by_host) < 2)
            only_logs = all(job.as_of is None for jobs in by_host.values() for job in jobs)
            for name in ("Node", "Used", "Left", "Exit"):
                self.setColumnHidden(COLUMNS.index(name), only_logs)
            self._arrange(by_host)
        if self.isColumnHidden(COLUMNS.index("Node")):
            self._widen_run_column()
        self.viewport().update()

    def _widen_run_column(self) -> None:
        """Give the runs' names the room of the scheduler's hidden columns, whenever a longer name appears."""
        name = max((each.label for each in self.runs.values()), key=len, default="")[:_LONGEST_RUN]
        if len(name) > self._run_length:
            self._run_length, at = len(name), COLUMNS.index("Run")
            self.setColumnWidth(at, max(self.columnWidth(at), self.fontMetrics().horizontalAdvance(name) + 14))

    def _arrange(self, by_host: Mapping[str, tuple[Job, ...]]) -> None:
        groups: dict[_Key, list[Job]] = {}
        for host, jobs in by_host.items():
            for job in jobs:
                groups.setdefault(_Key(host, job.array or job.id, bool(job.array)), []).append(job)
        # At the very top, a new job comes into view; anywhere else, the rows in view stay there.
        top = self.itemAt(1, 1) if self.verticalScrollBar().value() else None
        with QSignalBlocker(self):
            newest_first = sorted(groups, key=lambda key: (natural(key.id), key), reverse=True)
            self._set_children(self.invisibleRootItem(), {key: groups[key] for key in newest_first})
            for key in (key for key in groups if key.is_array):
                tasks = sorted(groups[key], key=lambda job: (len(job.id), job.id))
                self._set_children(self._rows[key], {_Key(key.host, job.id): [job] for job in tasks})
        if isinstance(top, JobRow) and self._rows.get(top.key) is top:
            self.scrollToItem(top, self.ScrollHint.PositionAtTop)

    def _set_children(self, parent: QTreeWidgetItem, wanted: Mapping[_Key, Sequence[Job]]) -> None:
        for at in reversed(range(parent.childCount())):
            if isinstance(row := parent.child(at), JobRow) and row.key not in wanted:
                self._forget(row)
                parent.takeChild(at)
        for at, (key, jobs) in enumerate(wanted.items()):
            is_new = key not in self._rows
            if is_new:
                self._rows[key] = JobRow(self, key)
            self._rows[key].jobs = jobs
            if is_new:
                parent.insertChild(at, self._rows[key])

    def _forget(self, row: JobRow) -> None:
        if row is self.currentItem():  # or Qt would select its neighbour
            self.selectionModel().clear()
        for at in range(row.childCount()):
            if isinstance(task := row.child(at), JobRow):
                self._forget(task)
        del self._rows[row.key]
