"""Paints the rows of the run list."""

from typing import NamedTuple

from PyQt5.QtCore import QModelIndex, QPointF, QRect, QRectF, QSize, Qt
from PyQt5.QtGui import QColor, QFont, QFontMetrics, QPainter, QPen
from PyQt5.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from expmonitor.charts.context import ALL_HOSTS
from expmonitor.charts.cryoem.job_text import summary_text
from expmonitor.charts.cryoem.project import best_jobs
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.runs import run_text
from expmonitor.gui.runs.run_text import ago
from expmonitor.gui.runs.run_tree import Branch, Leaf, Row
from expmonitor.gui.widgets.builders import small_font
from expmonitor.gui.widgets.theme import theme
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.files import counted
from expmonitor.model.location import LOCAL_NAME
from expmonitor.model.run import Run
from expmonitor.monitor.host_driver import Link
from expmonitor.runs.run_loader import RunStatus

_INDENT, _DEEPEST = 7, 5  # pixels per level, and the last level that is indented
_MARGIN, _GAP = 6, 8
_SHORT_SUMMARY = 20  # characters
_LEFT = int(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
_RIGHT = int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)


def _tick_left(depth: int) -> int:
    return _MARGIN + _INDENT * min(depth, _DEEPEST)


def text_left(row: Row) -> int:
    """Return the x at which a row's text begins. A click to the left of it is on the tick box."""
    return _tick_left(row.depth) + 19


def elided_name(name: str, font: QFont, room: int) -> str:
    """Shorten a name from the left, since runs and folders differ at the ends of their names."""
    return QFontMetrics(font).elidedText(name, Qt.TextElideMode.ElideLeft, room)


def _elided_chain(title: str, font: QFont, room: int) -> str:
    """Shorten a chain of folders in the middle: the first and the last are the most informative."""
    first, *rest = title.split("/")
    if not (first and rest):
        return elided_name(title, font, room)
    for text in (title, f"{first}/…/{rest[-1]}", f"{first}/…"):
        if QFontMetrics(font).horizontalAdvance(text) <= room:
            return text
    return elided_name(f"{first}/…", font, room)


def _width(texts: list[str]) -> int:
    """Return the width of the texts in the small font, with a gap after each."""
    metrics = QFontMetrics(small_font())
    return sum(metrics.horizontalAdvance(text) + _GAP for text in texts)


def _whole_phrases(details: str, room: int) -> str:
    """Return as many whole phrases as fit, since eliding the middle could splice two numbers together."""
    phrases, metrics = details.split(" · "), QFontMetrics(small_font())
    while len(phrases) > 1 and metrics.horizontalAdvance(details) > room:
        phrases.pop()
        details = " · ".join(phrases) + " …"
    return details


def _summary_has_own_line(run: Run) -> bool:
    """Return whether the summary needs its own line, because it is long or the run also has details."""
    summary = summary_text(run) if run.summary else ""
    return bool(summary and (len(summary) > _SHORT_SUMMARY or run_text.details_text(run, is_live=False)))


def _line_count(run: Run) -> int:
    return 2 + _summary_has_own_line(run) + run_text.has_open_job(run)


class _BranchSummary(NamedTuple):
    ticks: set[bool]
    states: list[run_text.StateCount]


class RowPainter(QStyledItemDelegate):
    """Draws the rows that were given to `set_rows`."""

    def __init__(self, view: QListView, model: WorkspaceModel, bridge: MonitorBridge) -> None:
        super().__init__(view)
        self._view, self._model, self._bridge = view, model, bridge
        self._rows: list[Row] = []
        self._heights: list[int] = []
        self._line_counts: dict[Run, int] = {}  # kept, since few runs change from one update to the next
        self._best: set[Run] = set()  # the job with the best map of each project
        self._group_colours: dict[Run, str] = {}
        # These are kept by branch, since the list is painted at every move of the mouse.
        self._summaries: dict[str, _BranchSummary] = {}
        model.theme_changed.connect(self.clear_summaries)

    def clear_summaries(self) -> None:
        self._summaries = {}

    def _summary(self, branch: Branch) -> _BranchSummary:
        if branch.key not in self._summaries:
            ticks = {self._model.annotations(each.run.location).ticked for each in branch.runs}
            self._summaries[branch.key] = _BranchSummary(ticks, run_text.state_counts(branch.runs, self._bridge))
        return self._summaries[branch.key]

    def set_rows(self, rows: list[Row]) -> bool:
        """Replace the rows, and return whether their heights have changed."""
        runs = (row.styled.run for row in rows if isinstance(row, Leaf))
        self._line_counts = {run: self._line_counts.get(run) or _line_count(run) for run in runs}
        self._best = set(best_jobs(self._model.context.all_runs).values())
        self._group_colours = self._model.group_colours()
        self.clear_summaries()
        line, before = self._view.fontMetrics().height(), self._heights
        self._rows, self._heights = rows, [self._height(row, line) for row in rows]
        return self._heights != before

    def _height(self, row: Row, line: int) -> int:
        if isinstance(row, Leaf):
            return self._line_counts[row.styled.run] * line + 12
        if row.depth:
            return line + 10
        return (1 + bool(row.runs) + bool(self._bridge.notes(row.title))) * line + 10

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(100, self._heights[index.row()])

    def is_pointed(self, row: Row) -> bool:
        """Return whether the row is highlighted by the pointer. A collapsed branch stands for its runs."""
        pointed = self._model.pointed
        if not pointed or (isinstance(row, Branch) and not row.is_folded):
            return False
        members = {run for group in self._model.groups().values() if group.label == pointed for run in group.runs}
        return any(each.run.location == pointed or each.run in members for each in row.runs)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        row, rect, colours = self._rows[index.row()], option.rect, theme()
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(rect, QColor(colours.highlight))
        elif isinstance(row, Branch):
            painter.fillRect(rect, QColor(colours.window))
        for depth in range(1, min(row.depth, _DEEPEST)):
            painter.fillRect(_tick_left(depth) + 2, rect.top(), 1, rect.height(), QColor(colours.border))
        if self.is_pointed(row):
            painter.setPen(QColor(colours.accent))
            painter.drawRect(rect.adjusted(0, 0, -1, -1))
            painter.fillRect(rect.left(), rect.top(), 3, rect.height(), QColor(colours.accent))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        left = text_left(row)
        first = QRect(left, rect.top() + 5, rect.width() - left - _GAP, self._view.fontMetrics().height())
        if isinstance(row, Leaf):
            self._run(painter, first, rect, row)
        elif row.depth:
            self._folder(painter, first, row)
        else:
            self._host(painter, first, row)
        painter.restore()

    @staticmethod
    def _draw_pair(painter: QPainter, line: QRect, left: tuple[str, str, QFont], right: tuple[str, str]) -> None:
        """Draw a left and a right text on one line, and shorten the left one if they do not fit."""
        painter.setFont(small_font())
        painter.setPen(QColor(right[1]))
        painter.drawText(line, _RIGHT, right[0])
        room = line.width() - painter.fontMetrics().horizontalAdvance(right[0]) - (_GAP if right[0] else 0)
        painter.setFont(left[2])
        painter.setPen(QColor(left[1]))
        painter.drawText(line, _LEFT, QFontMetrics(left[2]).elidedText(left[0], Qt.TextElideMode.ElideMiddle, room))

    def _tick(self, painter: QPainter, line: QRect, row: Row, colour: str) -> None:
        """Draw the tick box, with a dash if only some of the row's runs are ticked."""
        ticks = self._summary(row).ticks if isinstance(row, Branch) else {self._model.annotations(row.key).ticked}
        box = QRectF(_tick_left(row.depth) + 0.5, line.top() + (line.height() - 13) / 2, 13, 13)
        painter.setPen(QPen(QColor(colour), 1.5))
        painter.setBrush(QColor(colour if True in ticks else theme().card))
        painter.drawRoundedRect(box, 3, 3)
        if True in ticks:
            points = ((3.2, 6.5), (9.8, 6.5)) if False in ticks else ((3, 6.8), (5.6, 9.4), (10.2, 3.8))
            painter.setPen(QPen(QColor("white" if isinstance(row, Leaf) else theme().card), 1.7))
            painter.drawPolyline(*(box.topLeft() + QPointF(x, y) for x, y in points))

    def _counts(self, painter: QPainter, line: QRect, counts: list[tuple[str, str]]) -> None:
        for text, colour in counts:
            self._draw_pair(painter, line, (text, colour, small_font()), ("", colour))
            line = line.adjusted(_width([text]), 0, 0, 0)

    def _heading(self, painter: QPainter, line: QRect, branch: Branch, font: QFont, right: tuple[str, str]) -> None:
        self._tick(painter, line, branch, theme().muted)
        font.setBold(True)
        arrow = "" if branch.key == ALL_HOSTS else "▸ " if branch.is_folded else "▾ "
        room = line.width() - _width([right[0]]) - QFontMetrics(font).horizontalAdvance(arrow) - 2
        self._draw_pair(painter, line, (arrow + _elided_chain(branch.title, font, room), theme().text, font), right)

    def _folder(self, painter: QPainter, line: QRect, branch: Branch) -> None:
        counts = [(each.short, each.colour) for each in self._summary(branch).states]
        while len(counts) > 2 and _width([text for text, _ in counts]) > line.width() / 2:
            counts[-2:] = [("…", theme().muted)] if counts[-1][0] == "…" else [counts[-2], ("…", theme().muted)]
        width = _width([text for text, _ in counts]) - _GAP
        self._heading(painter, line.adjusted(0, 0, -width, 0), branch, small_font(), ("", theme().muted))
        self._counts(painter, line.adjusted(line.width() - width, 0, 2 * _GAP, 0), counts)

    def _host(self, painter: QPainter, line: QRect, host: Branch) -> None:
        name, link = host.title, self._bridge.link(host.title)
        colours = {Link.LIVE: theme().running, Link.ERROR: theme().failed, Link.NEEDS_LOGIN: theme().quiet}
        state = "" if host.key == ALL_HOSTS or (name == LOCAL_NAME and link != Link.ERROR) else f"● {link}"
        if state and link == Link.LIVE and line.width() > 220:
            times = (each.checked for each in self._bridge.statuses.values() if each.host == name and each.checked)
            if checked := max(times, default=None):
                state += f", checked {ago(checked)}"
        self._heading(painter, line, host, self._view.font(), (state, colours.get(link, theme().muted)))
        if host.runs:
            line = line.translated(0, line.height())
            counts = self._summary(host).states
            fits = _width([each.words for each in counts]) < line.width()
            self._counts(painter, line, [(each.words if fits else each.short, each.colour) for each in counts])
        if notes := self._bridge.notes(name):
            text, colour = f"{counted(len(notes), 'note')} on skipped folders", theme().muted
            if self._bridge.scheduler_note(name):
                more = f" · {counted(len(notes) - 1, 'note')}" if notes[1:] else ""
                text, colour = f"⚠ scheduler error{more}", theme().quiet
            self._draw_pair(painter, line.translated(0, line.height()), (text, colour, small_font()), ("", colour))

    def _run(self, painter: QPainter, first: QRect, rect: QRect, leaf: Leaf) -> None:
        run = leaf.styled.run
        if (status := self._bridge.statuses.get(run.location)) is None:
            return
        colour = self._group_colours.get(run, leaf.styled.colour)
        self._tick(painter, first, leaf, colour)
        self._lines(painter, first, leaf, status)
        if run.last_step and run.step and not (run.state.ended or run.gone):
            bar = QRectF(first.left(), rect.bottom() - 4, first.width(), 2)
            painter.fillRect(bar, QColor(theme().border))
            bar.setWidth(bar.width() * min(1, max(0, run.step / run.last_step)))
            painter.fillRect(bar, QColor(colour))

    def _lines(self, painter: QPainter, first: QRect, leaf: Leaf, status: RunStatus) -> None:
        run, colours, is_live = leaf.styled.run, theme(), self._bridge.is_live(status.host)
        annotations, phrase = self._model.annotations(run.location), run_text.state_phrase(status, is_live)
        state = f"⚠ {phrase.text.removeprefix('⚠ ')}" if run.faults else phrase.text, phrase.colour
        age, font = (run_text.age_text(status, is_live), colours.muted), self._view.font()
        title = f"★ {leaf.title}" if run in self._best else leaf.title
        if QFontMetrics(font).horizontalAdvance(title) + _width([state[0]]) >= first.width():
            state, age = ("", colours.muted), state  # a long name has its line to itself
        name = elided_name(title, font, first.width() - _width([state[0]]))
        self._draw_pair(painter, first, (name, colours.muted if run.gone else colours.text, font), state)
        second = first.translated(0, first.height())
        for word in run_text.alert_words(run):
            self._draw_pair(painter, second, (word, colours.failed, small_font()), ("", colours.muted))
            second.adjust(painter.fontMetrics().horizontalAdvance(f"{word}  "), 0, 0, 0)
        tags = dict.fromkeys([*annotations.tags, *run.tags])
        marks = [*(f"#{tag}" for tag in tags), *(["✎"] if annotations.note else [])]
        summary = "" if _summary_has_own_line(run) else summary_text(run)
        details = " · ".join(filter(None, [summary, run_text.details_text(run, is_live), *marks]))
        details = _whole_phrases(details, second.width() - _width([age[0]]))
        self._draw_pair(painter, second, (details, colours.muted, small_font()), age)
        if _summary_has_own_line(run):
            third = first.translated(0, 2 * first.height())
            self._draw_pair(painter, third, (summary_text(run), colours.muted, small_font()), ("", colours.muted))
        if run_text.has_open_job(run):
            last = first.translated(0, (_line_count(run) - 1) * first.height())
            job = run_text.job_text(run, self._bridge.jobs_are_current(status.host))
            short = run_text.shortfall(run)
            warning = f"⚠ {short} short" if short else "", colours.failed
            self._draw_pair(painter, last, (job, colours.muted, small_font()), warning)
