"""The runs by host and project: a tick to compare one, a click to select it."""

from __future__ import annotations

from typing import Any, NamedTuple

from PyQt5.QtCore import (
    QAbstractListModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QPointF,
    QRect,
    QRectF,
    QSize,
    Qt,
)
from PyQt5.QtGui import QColor, QFont, QFontMetrics, QKeyEvent, QMouseEvent, QPainter, QPen
from PyQt5.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QToolTip

from expmonitor.charts.chart import StyledRun
from expmonitor.charts.lineage import job_name, job_order, project_name
from expmonitor.charts.summary import summary_details, summary_text
from expmonitor.files import counted
from expmonitor.gui import run_text
from expmonitor.gui.run_text import ago
from expmonitor.gui.theme import theme
from expmonitor.gui.watcher_bridge import WatcherBridge
from expmonitor.gui.widgets import small_font, tip
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.location import LOCAL_NAME
from expmonitor.model.run import Run
from expmonitor.watcher import Link, RunStatus

_TICK_WIDTH = 32
_MOST_NOTES = 12
_SHORT_SUMMARY = 20  # letters
_LEFT = int(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
_RIGHT = int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
_Role = Qt.ItemDataRole


def notes_tip(notes: tuple[str, ...]) -> str:
    more = [f"and {len(notes) - _MOST_NOTES} more, which `expmonitor list` prints"] if len(notes) > _MOST_NOTES else []
    return tip("\n".join([*notes[:_MOST_NOTES], *more]))


class ProjectRow(NamedTuple):
    """The heading over a project's jobs."""

    location: str
    name: str
    jobs: int


Row = str | ProjectRow | StyledRun


def _key(row: Row) -> str:
    if isinstance(row, ProjectRow):
        return f"project {row.location}"
    return row if isinstance(row, str) else row.run.location


def _by_project(runs: list[StyledRun], folded: set[str]) -> list[Row]:
    """Runs of no project come first, so that none seems to belong to the heading above it."""
    projects: dict[str, list[StyledRun]] = {}
    for each in runs:
        if each.run.project:
            projects.setdefault(str(each.run.project), []).append(each)
    rows: list[Row] = [each for each in runs if not each.run.project]
    for location, jobs in projects.items():
        rows.append(heading := ProjectRow(location, project_name(jobs[0].run), len(jobs)))
        if _key(heading) not in folded:
            rows += sorted(jobs, key=lambda each: job_order(each.run))
    return rows


def _summary_has_own_line(run: Run) -> bool:
    """It takes the place of the details where there are none, if it is short enough to fit beside the age."""
    summary = summary_text(run)
    return bool(summary and (len(summary) > _SHORT_SUMMARY or run_text.details_text(run, is_live=False)))


def _line_count(run: Run) -> int:
    return 2 + _summary_has_own_line(run) + run_text.has_open_job(run)


class _Rows(QAbstractListModel):
    """A row is a host's name, a project's heading, or a run."""

    def __init__(self, model: WorkspaceModel, bridge: WatcherBridge) -> None:
        super().__init__()
        self._model, self._bridge = model, bridge
        self.rows: list[Row] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def flags(self, index: QModelIndex) -> Any:
        is_run = index.isValid() and isinstance(self.rows[index.row()], StyledRun)
        return Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable if is_run else Qt.ItemFlag.ItemIsEnabled

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        item = self.rows[index.row()]
        if isinstance(item, ProjectRow):
            return {_Role.DisplayRole: item.name, _Role.ToolTipRole: tip(item.location)}.get(_Role(role))
        if role == _Role.DisplayRole:
            return item if isinstance(item, str) else item.label
        if role == _Role.ToolTipRole and isinstance(item, str):
            return notes_tip(self._bridge.notes(item)) or None
        if role != _Role.ToolTipRole or isinstance(item, str) or item.run.location not in self._bridge.statuses:
            return None
        run, note = item.run, self._model.annotations(item.run.location).note
        status = self._bridge.statuses[run.location]
        lines = [
            item.label,
            run.alias,
            run.location,
            f"{run_text.state_phrase(status, self._bridge.is_live(status.host)).text}: {run.evidence}",
            run_text.job_text(run, self._bridge.jobs_are_current(status.host)),
            " · ".join(filter(None, [summary_text(run), *summary_details(run)])) if run.summary else "",
            run_text.overrun_text(run),
            run_text.nan_text(run),
            run_text.ages(status),
            f"↻ {counted(run.attempts, 'earlier attempt')} kept" if run.attempts else "",
            note,
        ]
        return tip("\n".join(filter(None, [*lines, *run.problems[:5]])))


class _Painter(QStyledItemDelegate):
    def __init__(self, view: RunList, model: WorkspaceModel, bridge: WatcherBridge) -> None:
        super().__init__(view)
        self._view, self._model, self._bridge = view, model, bridge

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        line = self._view.fontMetrics().height()
        item = self._view.rows[index.row()]
        if isinstance(item, str):
            return QSize(100, (2 if self._bridge.notes(item) else 1) * line + 14)
        return QSize(100, line + 10 if isinstance(item, ProjectRow) else _line_count(item.run) * line + 14)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, QColor(theme().highlight))
        item = self._view.rows[index.row()]
        if isinstance(item, str):
            self._host(painter, option.rect, item)
        elif isinstance(item, ProjectRow):
            self._project(painter, option.rect, item)
        else:
            self._run(painter, option.rect, item)
        painter.restore()

    @staticmethod
    def _pair(painter: QPainter, line: QRect, left: tuple[str, str, QFont], right: tuple[str, str]) -> None:
        """The right text is whole, and the left one gives way."""
        painter.setFont(small_font())
        painter.setPen(QColor(right[1]))
        painter.drawText(line, _RIGHT, right[0])
        room = line.width() - painter.fontMetrics().horizontalAdvance(right[0]) - 8
        painter.setFont(left[2])
        painter.setPen(QColor(left[1]))
        painter.drawText(line, _LEFT, QFontMetrics(left[2]).elidedText(left[0], Qt.TextElideMode.ElideMiddle, room))

    def _host(self, painter: QPainter, rect: QRect, name: str) -> None:
        if notes := self._bridge.notes(name):
            height = self._view.fontMetrics().height()
            rect = rect.adjusted(0, 0, 0, -height)
            below = QRect(rect.left() + 22, rect.bottom() - 3, rect.width() - 32, height)
            text, colour = f"{counted(len(notes), 'note')} on what was passed over", theme().muted
            if self._bridge.scheduler_note(name):
                more = f" · {counted(len(notes) - 1, 'note')}" if notes[1:] else ""
                text, colour = f"⚠ scheduler trouble{more}", theme().quiet
            self._pair(painter, below, (text, colour, small_font()), ("", theme().muted))
        link = self._bridge.link(name)
        colours = {Link.LIVE: theme().running, Link.ERROR: theme().failed, Link.NEEDS_LOGIN: theme().quiet}
        bold = self._view.font()
        bold.setBold(True)
        arrow = "▸" if name in self._view.folded else "▾"
        checked = max((each.checked or 0 for each in self._bridge.statuses.values() if each.host == name), default=0)
        state = f"● {link}"
        if checked and link == Link.LIVE and rect.width() > 240:
            state += f", checked {ago(checked)}"
        state = "" if name == LOCAL_NAME and link != Link.ERROR else state
        self._pair(
            painter,
            rect.adjusted(10, 4, -10, 0),
            (f"{arrow} {name}", theme().text, bold),
            (state, colours.get(link, theme().muted)),
        )

    def _project(self, painter: QPainter, rect: QRect, project: ProjectRow) -> None:
        painter.fillRect(rect, QColor(theme().window))
        bold = small_font()
        bold.setBold(True)
        name = f"{'▸' if _key(project) in self._view.folded else '▾'} {project.name}", theme().text, bold
        self._pair(painter, rect.adjusted(18, 0, -10, 0), name, (counted(project.jobs, "job"), theme().muted))

    def _run(self, painter: QPainter, rect: QRect, styled: StyledRun) -> None:
        run, colours, line = styled.run, theme(), self._view.fontMetrics().height()
        annotations, status = self._model.annotations(run.location), self._bridge.statuses.get(run.location)
        if status is None:
            return
        colour = QColor(self._view.group_colours.get(run, styled.colour))
        box = QRectF(rect.left() + 11.5, rect.top() + 5 + (line - 13) / 2, 13, 13)
        painter.setPen(QPen(colour, 1.5))
        painter.setBrush(colour if annotations.ticked else QColor(colours.card))
        painter.drawRoundedRect(box, 3, 3)
        if annotations.ticked:
            painter.setPen(QPen(QColor("white"), 1.7))
            painter.drawPolyline(*(box.topLeft() + QPointF(x, y) for x, y in ((3, 6.8), (5.6, 9.4), (10.2, 3.8))))
        first = QRect(rect.left() + _TICK_WIDTH, rect.top() + 5, rect.width() - _TICK_WIDTH - 10, line)
        self._lines(painter, first, styled, status)
        if run.last_step and run.step and not (run.state.ended or run.gone):
            bar = QRectF(first.left(), rect.bottom() - 5, first.width(), 2)
            painter.fillRect(bar, QColor(colours.border))
            bar.setWidth(bar.width() * min(1, max(0, run.step / run.last_step)))
            painter.fillRect(bar, colour)

    def _lines(self, painter: QPainter, first: QRect, styled: StyledRun, status: RunStatus) -> None:
        run, colours, is_live = styled.run, theme(), self._bridge.is_live(status.host)
        annotations, state = self._model.annotations(run.location), run_text.state_phrase(status, is_live)
        # Under its project's heading, a job needs nothing to tell it from those of other projects.
        title = job_name(run) if run.project and not annotations.name else styled.label
        name = title, colours.muted if run.gone else colours.text, self._view.font()
        word = f"⚠ {state.text.removeprefix('⚠ ')}" if run.faults else state.text
        self._pair(painter, first, name, (word, state.colour))
        second = first.translated(0, first.height())
        if run.first_nan:
            self._pair(painter, second, ("NaN", colours.failed, small_font()), ("", colours.muted))
            second.adjust(painter.fontMetrics().horizontalAdvance("NaN  "), 0, 0, 0)
        tags = dict.fromkeys([*annotations.tags, *run.tags])
        marks = [*(f"#{tag}" for tag in tags), *(["✎"] if annotations.note else [])]
        summary = "" if _summary_has_own_line(run) else summary_text(run)
        details = " · ".join(filter(None, [summary, run_text.details_text(run, is_live), *marks]))
        age = run_text.age_text(status, is_live)
        self._pair(painter, second, (details, colours.muted, small_font()), (age, colours.muted))
        if _summary_has_own_line(run):
            third = first.translated(0, 2 * first.height())
            self._pair(painter, third, (summary_text(run), colours.muted, small_font()), ("", colours.muted))
        if run_text.has_open_job(run):
            last = first.translated(0, (_line_count(run) - 1) * first.height())
            job = run_text.job_text(run, self._bridge.jobs_are_current(status.host))
            short = run_text.shortfall(run)
            warning = f"⚠ {short} short" if short else "", colours.failed
            self._pair(painter, last, (job, colours.muted, small_font()), warning)


class RunList(QListView):
    """The sidebar's list."""

    def __init__(self, model: WorkspaceModel, bridge: WatcherBridge) -> None:
        super().__init__()
        self._model, self._bridge, self._rows = model, bridge, _Rows(model, bridge)
        self.folded: set[str] = set()
        self.group_colours: dict[Run, str] = {}
        self._filling = False
        self._last_selected = ""
        self._hosts_with_notes: set[str] = set()
        self._line_counts: list[int] = []
        self.setModel(self._rows)
        self.setItemDelegate(_Painter(self, model, bridge))
        self.setSelectionMode(self.SelectionMode.ExtendedSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.selectionModel().currentChanged.connect(self._chosen)
        self.pressed.connect(self._chosen)  # a filter may have made the row current already
        self._model.changed.connect(self._fill)
        self._bridge.polled.connect(self._polled)
        self._bridge.aged.connect(self.viewport().update)

    @property
    def rows(self) -> list[Row]:
        return self._rows.rows

    def picked(self) -> list[StyledRun]:
        """The highlighted runs."""
        items = (self.rows[index.row()] for index in sorted(self.selectedIndexes(), key=QModelIndex.row))
        return [item for item in items if isinstance(item, StyledRun)]

    def unfold(self, status: RunStatus) -> None:
        """Opens the headings over a run."""
        self.folded -= {status.host, _key(ProjectRow(str(status.run.project), "", 0))}

    def _polled(self) -> None:
        if [item for item in self.rows if isinstance(item, str)] != [host.name for host in self._bridge.hosts]:
            self._fill()
        with_notes = {host.name for host in self._bridge.hosts if self._bridge.notes(host.name)}
        if with_notes != self._hosts_with_notes:
            self._hosts_with_notes = with_notes
            self.scheduleDelayedItemsLayout()  # their rows are taller
        self.viewport().update()

    def _fill(self) -> None:
        by_host: dict[str, list[StyledRun]] = {host.name: [] for host in self._bridge.hosts}
        for each in self._model.context.listed:
            if (status := self._bridge.statuses.get(each.run.location)) and status.host not in self.folded:
                by_host[status.host].append(each)
        rows: list[Row] = []
        for name, runs in by_host.items():
            rows += [name, *_by_project(runs, self.folded)]
        self.group_colours = self._model.group_colours()
        was_in_view = self.visualRect(self.currentIndex()).intersects(self.viewport().rect())
        keys, before = list(map(_key, rows)), list(map(_key, self.rows))
        picked, self._filling = {each.run.location for each in self.picked()}, True
        line_counts = [_line_count(item.run) for item in rows if isinstance(item, StyledRun)]
        if line_counts != self._line_counts:
            self._line_counts = line_counts
            self.scheduleDelayedItemsLayout()
        if keys == before:
            self._rows.rows = rows
        else:
            scrolled = self.verticalScrollBar().value()
            self._rows.beginResetModel()
            self._rows.rows = rows
            self._rows.endResetModel()
            self.executeDelayedItemsLayout()
            self.verticalScrollBar().setValue(scrolled)
        selected = self._model.context.selected.run.location if self._model.context.selected else ""
        if selected in keys and (keys != before or self.currentIndex().row() != keys.index(selected)):
            selection = QItemSelection()
            for at, key in enumerate(keys):
                if key == selected or (key in picked and selected in picked):
                    selection.select(self._rows.index(at), self._rows.index(at))
            self.setAutoScroll(keys == before)
            self.selectionModel().setCurrentIndex(
                self._rows.index(keys.index(selected)), QItemSelectionModel.SelectionFlag.NoUpdate
            )
            self.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.ClearAndSelect)
            self.setAutoScroll(True)
            if was_in_view or selected != self._last_selected:  # a long project would push it out of sight
                self.scrollTo(self.currentIndex())
        self._last_selected = selected
        self._filling = False
        self.viewport().update()

    def _chosen(self, index: QModelIndex) -> None:
        if not self._filling and index.isValid() and isinstance(item := self.rows[index.row()], StyledRun):
            self._model.select(item.run.location)

    def _toggle(self, runs: list[StyledRun]) -> None:
        locations = [each.run.location for each in runs]
        self._model.tick(locations, not all(self._model.annotations(location).ticked for location in locations))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        index, left = self.indexAt(event.pos()), event.button() == Qt.MouseButton.LeftButton
        item = self.rows[index.row()] if index.isValid() else None
        if isinstance(item, str | ProjectRow) and left and not self._notes_at(event):
            self.folded ^= {_key(item)}
            self._fill()
        elif isinstance(item, StyledRun) and left and event.x() < _TICK_WIDTH:
            self._toggle([item])
        elif isinstance(item, StyledRun):
            super().mousePressEvent(event)

    def _notes_at(self, event: QMouseEvent) -> tuple[str, ...]:
        """A host's, if the mouse is on the line that counts them."""
        index = self.indexAt(event.pos())
        item = self.rows[index.row()] if index.isValid() else None
        is_lower = event.y() > self.visualRect(index).center().y()
        return self._bridge.notes(item) if isinstance(item, str) and is_lower else ()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if notes := self._notes_at(event):  # not on the press, since a release hides any tip
            QToolTip.showText(event.globalPos(), notes_tip(notes), self)
        else:
            super().mouseReleaseEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.x() >= _TICK_WIDTH and (index := self.indexAt(event.pos())).isValid():
            if isinstance(item := self.rows[index.row()], StyledRun):
                self._model.tick_only([item.run.location])
        else:
            self.mousePressEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space:
            self._toggle(self.picked())
        else:
            super().keyPressEvent(event)
