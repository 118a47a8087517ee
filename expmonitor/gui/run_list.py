"""The runs by host: a tick to compare one, a click to select it."""

from __future__ import annotations

import time
from typing import Any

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
from PyQt5.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from expmonitor.analysis.progress import seconds_left
from expmonitor.charts.chart import StyledRun
from expmonitor.files import duration_text
from expmonitor.gui.desk import Desk
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import small_font, tip
from expmonitor.location import LOCAL_NAME
from expmonitor.model import Run
from expmonitor.watcher import Link, Watched

_TICK_WIDTH = 32
_LEFT = int(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
_RIGHT = int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
_Role = Qt.ItemDataRole


def ago(moment: float | None) -> str:
    return "never" if moment is None else f"{duration_text(time.time() - moment)} ago"


def ages(watched: Watched) -> str:
    return f"checked {ago(watched.checked)}, changed {ago(watched.changed)}" if watched.tracked else ""


def progress_text(run: Run) -> str:
    parts = (
        []
        if not run.step
        else [f"{run.step:,.0f} / {run.last_step:,.0f}" if run.last_step else f"step {run.step:,.0f}"]
    )
    if (left := seconds_left(run)) is not None:
        parts.append(f"{duration_text(left)} left")
    return " · ".join(parts) or run.format


class _Model(QAbstractListModel):
    """A row is a host's name, or a run."""

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk = desk
        self.rows: list[str | StyledRun] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def flags(self, index: QModelIndex) -> Any:
        is_run = index.isValid() and isinstance(self.rows[index.row()], StyledRun)
        return Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable if is_run else Qt.ItemFlag.ItemIsEnabled

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        item = self.rows[index.row()]
        if role == _Role.DisplayRole:
            return item if isinstance(item, str) else item.label
        if role != _Role.ToolTipRole or isinstance(item, str) or item.run.location not in self.desk.watched:
            return None
        run, note = item.run, self.desk.workspace.runs[item.run.location].note
        lines = [item.label, run.location, f"{run.state}: {run.evidence}", ages(self.desk.watched[run.location]), note]
        return tip("\n".join(filter(None, [*lines, *run.problems[:5]])))


class _Painter(QStyledItemDelegate):
    def __init__(self, view: RunList) -> None:
        super().__init__(view)
        self._view, self._desk = view, view.desk

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        line = self._view.fontMetrics().height()
        return QSize(100, line + 14 if isinstance(self._view.rows[index.row()], str) else 2 * line + 14)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, QColor(theme().highlight))
        item = self._view.rows[index.row()]
        self._host(painter, option.rect, item) if isinstance(item, str) else self._run(painter, option.rect, item)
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
        link = next((host.link for host in self._desk.hosts if host.name == name), Link.CONNECTING)
        colours = {Link.LIVE: theme().running, Link.ERROR: theme().failed, Link.NEEDS_LOGIN: theme().quiet}
        bold = self._view.font()
        bold.setBold(True)
        arrow = "▸" if name in self._view.folded else "▾"
        checked = max((each.checked or 0 for each in self._desk.watched.values() if each.host == name), default=0)
        state = f"● {link}" + f", checked {ago(checked)}" * bool(checked and link == Link.LIVE and rect.width() > 240)
        state = "" if name == LOCAL_NAME and link != Link.ERROR else state
        self._pair(
            painter,
            rect.adjusted(10, 4, -10, 0),
            (f"{arrow} {name}", theme().text, bold),
            (state, colours.get(link, theme().muted)),
        )

    def _run(self, painter: QPainter, rect: QRect, shown: StyledRun) -> None:
        run, colours, line = shown.run, theme(), self._view.fontMetrics().height()
        marks, watched = self._desk.workspace.runs.get(run.location), self._desk.watched.get(run.location)
        if not (marks and watched):
            return
        colour = QColor(self._view.group_colours.get(run, shown.colour))
        box = QRectF(rect.left() + 11.5, rect.top() + 5 + (line - 13) / 2, 13, 13)
        painter.setPen(QPen(colour, 1.5))
        painter.setBrush(colour if marks.ticked else QColor(colours.card))
        painter.drawRoundedRect(box, 3, 3)
        if marks.ticked:
            painter.setPen(QPen(QColor("white"), 1.7))
            painter.drawPolyline(*(box.topLeft() + QPointF(x, y) for x, y in ((3, 6.8), (5.6, 9.4), (10.2, 3.8))))
        first = QRect(rect.left() + _TICK_WIDTH, rect.top() + 5, rect.width() - _TICK_WIDTH - 10, line)
        state = "⚠ " * bool(run.problems) + run.state
        self._pair(painter, first, (shown.label, colours.text, self._view.font()), (state, colours.of_state(run.state)))
        details = " · ".join([progress_text(run), *(f"#{tag}" for tag in marks.tags), *["✎"] * bool(marks.note)])
        live = any(host.name == watched.host and host.link == Link.LIVE for host in self._desk.hosts)
        age = "" if not watched.tracked else ago(watched.changed) if live else f"copy of {ago(watched.checked)}"
        self._pair(painter, first.translated(0, line), (details, colours.muted, small_font()), (age, colours.muted))
        if run.last_step and run.step and not run.state.ended:
            bar = QRectF(first.left(), rect.bottom() - 5, first.width(), 2)
            painter.fillRect(bar, QColor(colours.border))
            bar.setWidth(bar.width() * min(1, max(0, run.step / run.last_step)))
            painter.fillRect(bar, colour)


class RunList(QListView):
    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk, self._model = desk, _Model(desk)
        self.folded: set[str] = set()
        self.group_colours: dict[Run, str] = {}
        self._filling = False
        self.setModel(self._model)
        self.setItemDelegate(_Painter(self))
        self.setSelectionMode(self.SelectionMode.ExtendedSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.selectionModel().currentChanged.connect(self._chosen)
        self.pressed.connect(self._chosen)  # a filter may have made the row current already
        desk.changed.connect(self._fill)
        desk.polled.connect(self._polled)

    @property
    def rows(self) -> list[str | StyledRun]:
        return self._model.rows

    def picked(self) -> list[StyledRun]:
        """The highlighted runs."""
        items = (self.rows[index.row()] for index in sorted(self.selectedIndexes(), key=QModelIndex.row))
        return [item for item in items if isinstance(item, StyledRun)]

    def _polled(self) -> None:
        if [item for item in self.rows if isinstance(item, str)] != [host.name for host in self.desk.hosts]:
            self._fill()
        self.viewport().update()

    def _fill(self) -> None:
        desk = self.desk
        by_host: dict[str, list[StyledRun]] = {host.name: [] for host in desk.hosts}
        for each in desk.scene.listed:
            if (watched := desk.watched.get(each.run.location)) and watched.host not in self.folded:
                by_host[watched.host].append(each)
        rows: list[str | StyledRun] = []
        for name, runs in by_host.items():
            rows += [name, *runs]
        self.group_colours = desk.group_colours()
        keys, before = (
            [item if isinstance(item, str) else item.run.location for item in each] for each in (rows, self.rows)
        )
        picked, self._filling = {each.run.location for each in self.picked()}, True
        if keys == before:
            self._model.rows = rows
        else:
            scrolled = self.verticalScrollBar().value()
            self._model.beginResetModel()
            self._model.rows = rows
            self._model.endResetModel()
            self.executeDelayedItemsLayout()
            self.verticalScrollBar().setValue(scrolled)
        selected = desk.scene.selected.run.location if desk.scene.selected else ""
        if selected in keys and (keys != before or self.currentIndex().row() != keys.index(selected)):
            selection = QItemSelection()
            for at, key in enumerate(keys):
                if key == selected or (key in picked and selected in picked):
                    selection.select(self._model.index(at), self._model.index(at))
            self.setAutoScroll(keys == before)
            self.selectionModel().setCurrentIndex(
                self._model.index(keys.index(selected)), QItemSelectionModel.SelectionFlag.NoUpdate
            )
            self.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.ClearAndSelect)
            self.setAutoScroll(True)
        self._filling = False
        self.viewport().update()

    def _chosen(self, index: QModelIndex) -> None:
        if not self._filling and index.isValid() and isinstance(item := self.rows[index.row()], StyledRun):
            self.desk.select(item.run.location)

    def _toggle(self, runs: list[StyledRun]) -> None:
        locations = [each.run.location for each in runs]
        self.desk.tick(locations, not all(self.desk.workspace.runs[location].ticked for location in locations))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        index, left = self.indexAt(event.pos()), event.button() == Qt.MouseButton.LeftButton
        item = self.rows[index.row()] if index.isValid() else None
        if isinstance(item, str) and left:
            self.folded ^= {item}
            self._fill()
        elif isinstance(item, StyledRun) and left and event.x() < _TICK_WIDTH:
            self._toggle([item])
        elif isinstance(item, StyledRun):
            super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if event.x() >= _TICK_WIDTH and (index := self.indexAt(event.pos())).isValid():
            if isinstance(item := self.rows[index.row()], StyledRun):
                self.desk.tick_only([item.run.location])
        else:
            self.mousePressEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        self._toggle(self.picked()) if event.key() == Qt.Key.Key_Space else super().keyPressEvent(event)
