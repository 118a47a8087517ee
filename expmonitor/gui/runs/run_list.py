"""Defines the run list, where a tick compares a run or a branch and a click selects it."""

from collections.abc import Iterable
from typing import Any

from PyQt5.QtCore import QAbstractListModel, QEvent, QItemSelection, QItemSelectionModel, QModelIndex, QPoint, Qt
from PyQt5.QtGui import QFocusEvent, QKeyEvent, QMouseEvent
from PyQt5.QtWidgets import QApplication, QListView, QMessageBox

from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import ALL_HOSTS, scope_of
from expmonitor.gui.jobs.log_tab import LogPanel
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.runs.run_painter import RowPainter, text_left
from expmonitor.gui.runs.run_text import notes_tip, row_tip
from expmonitor.gui.runs.run_tree import Branch, HostTree, Leaf, Row, keys_above, row_of_scope
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.runs.run_loader import RunStatus

_Role, _Key, _Select = Qt.ItemDataRole, Qt.Key, QItemSelectionModel.SelectionFlag
_ARROW_WIDTH = 14  # pixels at the start of a branch's title, where a click collapses or expands it


class _Rows(QAbstractListModel):
    """Holds the visible rows as a flat list, since a QTreeView's indentation would leave no room for names."""

    def __init__(self, model: WorkspaceModel, bridge: MonitorBridge) -> None:
        super().__init__()
        self._model, self._bridge = model, bridge
        self.rows: list[Row] = []

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        if role == _Role.DisplayRole:
            return self.rows[index.row()].title
        return row_tip(self.rows[index.row()], self._model, self._bridge) if role == _Role.ToolTipRole else None


class RunList(QListView):
    """Shows the tree of hosts, folders and runs in the sidebar."""

    def __init__(self, model: WorkspaceModel, bridge: MonitorBridge) -> None:
        super().__init__()
        self._model, self._bridge, self._rows = model, bridge, _Rows(model, bridge)
        self.painter = RowPainter(self, model, bridge)
        self.folded: set[str] = set()
        self._filling = False
        self._last_selected = ""
        self._hosts: list[tuple[str, bool]] = []  # and whether each has notes, which make its row taller
        self.setModel(self._rows)
        self.setItemDelegate(self.painter)
        self.setMouseTracking(True)
        self.setSelectionMode(self.SelectionMode.ExtendedSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(self.ScrollMode.ScrollPerPixel)
        self.selectionModel().currentChanged.connect(self._chosen)
        self.pressed.connect(self._chosen)  # a filter may have made the row current already
        self._model.changed.connect(self._fill)
        self._model.pointed_changed.connect(self.viewport().update)
        self._bridge.polled.connect(self._polled)
        self._bridge.aged.connect(self.viewport().update)

    @property
    def rows(self) -> list[Row]:
        return self._rows.rows

    def _row(self, index: QModelIndex) -> Row | None:
        return self.rows[index.row()] if index.isValid() else None

    def _highlighted(self) -> list[Row]:
        return [self.rows[at] for at in sorted(index.row() for index in self.selectedIndexes())]

    def picked(self) -> list[StyledRun]:
        """Return the runs of the highlighted rows, or else the selected run, which may be in a collapsed branch."""
        runs = {each.run.location: each for row in self._highlighted() for each in row.runs}
        selected = self._model.context.selected
        return list(runs.values()) or ([selected] if selected else [])

    # Commands

    def copy_locations(self) -> None:
        locations = [row.key if isinstance(row, Leaf) else row.location for row in self._highlighted()]
        if found := list(filter(None, locations)) or [each.run.location for each in self.picked()]:
            QApplication.clipboard().setText("\n".join(found))

    def show_log(self) -> None:
        if LogPanel.applies(self._model.context):
            self._model.tab_requested.emit(LogPanel.title)

    def unfold(self, status: RunStatus) -> None:
        """Expand the branches above a run."""
        self.folded -= keys_above(status.host, status.run)
        self._fill()

    def fold_all(self) -> None:
        """Collapse every branch except the hosts."""
        self.folded |= {row.key for row in self.rows if isinstance(row, Branch) and row.depth}
        self._fill()

    def unfold_all(self) -> None:
        self.folded.clear()
        self._fill()

    def _fold_or_unfold(self, branch: Branch) -> None:
        if branch.is_folded:
            self.folded -= set(branch.chain)
        else:
            self.folded.add(branch.key)
        self._fill()

    def _toggle(self, runs: Iterable[StyledRun]) -> None:
        locations = [each.run.location for each in runs]
        self._model.tick(locations, not all(self._model.annotations(location).ticked for location in locations))

    # Updates

    def _polled(self) -> None:
        self.painter.clear_summaries()
        if self._hosts != self._hosts_now():
            self._fill()
        self.viewport().update()

    def _hosts_now(self) -> list[tuple[str, bool]]:
        return [(host.name, bool(self._bridge.notes(host.name))) for host in self._bridge.hosts]

    def _arranged(self) -> list[Row]:
        model = self._model
        by_host: dict[str, list[StyledRun]] = {host.name: [] for host in self._bridge.hosts}
        for each in model.runs:
            if status := self._bridge.statuses.get(each.run.location):
                by_host[status.host].append(each)
        listed = {each.run.location for each in model.context.listed}
        named = {location for location in listed if model.annotations(location).name}
        rows = [row for host, runs in by_host.items() for row in HostTree(host, listed, named, self.folded).rows(runs)]
        if len(by_host) < 2:
            return rows
        everything = scope_of(ALL_HOSTS, model.context.listed)
        return [Branch((ALL_HOSTS,), everything.title, 0, everything.runs, "", False), *rows]

    def _fill(self) -> None:
        """Rebuild the rows, and keep the scroll position and the highlight."""
        self._hosts = self._hosts_now()
        rows, in_view = self._arranged(), self._tops_in_view()
        places = {row.key: at for at, row in enumerate(rows)}
        current = row.key if (row := self._row(self.currentIndex())) else ""
        highlighted = [row.key for row in self._highlighted()]
        selected = self._model.context.selected.run.location if self._model.context.selected else ""
        selected = row_of_scope(self._model.scope_key, rows) if self._model.scope_key else selected
        is_new = selected != self._last_selected
        # While runs are still being found, a long project would push the selected job out of sight.
        is_pushed = selected in in_view and self.verticalScrollBar().value() == 0 and self._has_grown(rows)
        self._filling, self._last_selected = True, selected
        has_moved = self._show(rows, in_view, places)
        if (is_new and selected != current) or current not in places:
            current, highlighted = selected, highlighted if selected in highlighted else [selected]
        if has_moved or is_new:
            self._highlight(places.get(current), [places[key] for key in highlighted if key in places])
        if selected in places and (is_new or is_pushed):
            self.scrollTo(self._rows.index(places[selected]))
        self._filling = False
        self.viewport().update()

    def _show(self, rows: list[Row], tops: dict[str, int], places: dict[str, int]) -> bool:
        """Show the rows, and return whether any were added, removed or moved, which clears the highlight."""
        has_moved = list(places) != [row.key for row in self.rows]
        if has_moved:
            self._rows.beginResetModel()
        self._rows.rows = rows
        is_resized = self.painter.set_rows(rows)
        if has_moved:
            self._rows.endResetModel()
        if has_moved or is_resized:
            self.scheduleDelayedItemsLayout()
            self.executeDelayedItemsLayout()
            self._scroll_back(tops, places)
        return has_moved

    def _has_grown(self, rows: list[Row]) -> bool:
        """Return whether the new rows hold more runs, including those in collapsed branches."""
        before, now = (sum(len(row.runs) for row in each if row.depth == 0) for each in (self.rows, rows))
        return now > before

    def _tops_in_view(self) -> dict[str, int]:
        tops = {}
        for at in range(max(0, self.indexAt(QPoint(0, 0)).row()), len(self.rows)):
            if (top := self.visualRect(self._rows.index(at)).top()) >= self.viewport().height():
                break
            tops[self.rows[at].key] = top
        return tops

    def _scroll_back(self, tops: dict[str, int], places: dict[str, int]) -> None:
        if key := next((key for key in tops if key in places), None):
            bar = self.verticalScrollBar()
            bar.setValue(bar.value() + self.visualRect(self._rows.index(places[key])).top() - tops[key])

    def _highlight(self, current: int | None, highlighted: list[int]) -> None:
        selection = QItemSelection()
        for at in highlighted:
            selection.select(self._rows.index(at), self._rows.index(at))
        self.setAutoScroll(False)
        index = QModelIndex() if current is None else self._rows.index(current)
        self.selectionModel().setCurrentIndex(index, _Select.NoUpdate)
        self.selectionModel().select(selection, _Select.ClearAndSelect)
        self.setAutoScroll(True)

    # The mouse and the keys

    def _chosen(self, index: QModelIndex) -> None:
        if not self._filling and (row := self._row(index)):
            (self._model.select if isinstance(row, Leaf) else self._model.select_scope)(row.key)

    def _notes_at(self, event: QMouseEvent) -> tuple[str, ...]:
        """Return a host's notes if the mouse is on the line that counts them."""
        index = self.indexAt(event.pos())
        is_on_last_line = event.y() > self.visualRect(index).bottom() - self.fontMetrics().height() - 5
        row = self._row(index)
        return self._bridge.notes(row.title) if row and row.depth == 0 and is_on_last_line else ()

    def focusInEvent(self, event: QFocusEvent) -> None:
        self._filling = True  # Qt makes the first row current if none is, which is not the user's choice.
        super().focusInEvent(event)
        self._filling = False

    def mousePressEvent(self, event: QMouseEvent) -> None:
        row, is_left = self._row(self.indexAt(event.pos())), event.button() == Qt.MouseButton.LeftButton
        if row is None or self._notes_at(event):
            return
        if is_left and event.x() < text_left(row):
            self._toggle(row.runs)
        elif is_left and isinstance(row, Branch) and row.key != ALL_HOSTS and event.x() < text_left(row) + _ARROW_WIDTH:
            self._fold_or_unfold(row)
        else:
            super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        row = self._row(self.indexAt(event.pos()))
        self._model.point_at(row.key if isinstance(row, Leaf) else "")
        if isinstance(row, Leaf) and event.x() >= text_left(row):  # a shaky click on a tick or a fold selects nothing
            super().mouseMoveEvent(event)

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self._model.point_at("")
        return super().viewportEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if notes := self._notes_at(event):  # A tooltip would vanish when the click activates the window.
            box = QMessageBox(QMessageBox.Icon.NoIcon, "Notes on this host", notes_tip(notes), parent=self)
            box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            box.open()
        else:
            super().mouseReleaseEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        row = self._row(self.indexAt(event.pos()))
        if isinstance(row, Leaf) and event.x() >= text_left(row):
            self._model.tick_only([row.key])
        elif isinstance(row, Branch) and event.x() >= text_left(row):
            self._fold_or_unfold(row)
        else:
            self.mousePressEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        row, key = self._row(self.currentIndex()), event.key()
        if key == _Key.Key_Space:
            self._toggle(self.picked())
        elif isinstance(row, Branch) and key in (_Key.Key_Return, _Key.Key_Right if row.is_folded else _Key.Key_Left):
            self._fold_or_unfold(row)
        elif row and row.depth and key == _Key.Key_Left:
            parent = max(at for at in range(self.currentIndex().row()) if self.rows[at].depth < row.depth)
            self.setCurrentIndex(self._rows.index(parent))
        else:
            super().keyPressEvent(event)
