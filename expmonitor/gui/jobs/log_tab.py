"""Defines the Log tab and the log viewer, which shows a run's or a job's output one page at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PyQt5.QtGui import QColor, QTextCursor
from PyQt5.QtWidgets import QTextEdit, QWidget

from expmonitor.analysis import log_text
from expmonitor.charts.context import PlotContext
from expmonitor.gui.panel import Panel
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    ValueComboBox,
    button,
    check,
    column,
    row,
    search_box,
    text_view,
)
from expmonitor.gui.widgets.workers import LatestTaskWorker
from expmonitor.model.files import size_text
from expmonitor.model.location import RunId
from expmonitor.model.states import Log
from expmonitor.monitor.set_monitor import ExpSetMonitor


class _Excerpt(NamedTuple):
    page: log_text.Page
    line: int | None = None  # the line of a match in the page
    offset: int | None = None  # the offset of that match in the file


class LogView(QWidget):
    """Follows, pages through and searches one of several logs."""

    def __init__(self, monitors: ExpSetMonitor, worker: LatestTaskWorker) -> None:
        super().__init__()
        self._monitors, self._worker = monitors, worker
        self._logs: Sequence[Log] = ()
        self._source: RunId | None = None
        self._log: Log | None = None
        self._page = log_text.Page("", 0, 0, 0)
        self._found: int | None = None
        self.which = ValueComboBox(lambda name: self._open_chosen())
        self.search = search_box("Search", lambda text: self._forget_match())
        self.search.returnPressed.connect(lambda: self.find_text(backward=True))
        self.follow = check("Follow", self._set_following, "Stay at the end as the log grows")
        self.earlier = button("Earlier", lambda: self._go_to_page(self._page.start))
        self.later = button("Later", lambda: self._go_to_page(self._page.end + log_text.PAGE))
        self.whole = button("Fetch the whole log", self._fetch_whole)
        self.where, self.text = ElidedLabel("muted"), text_view(wrap=False)
        font = self.text.font()
        font.setPointSizeF(self.font().pointSizeF())
        self.text.setFont(font)
        bar = self.text.verticalScrollBar()
        bar.actionTriggered.connect(
            lambda: self.follow.setChecked(bar.sliderPosition() >= bar.maximum() and self._page.end >= self._page.size)
        )
        steps = button("Previous", lambda: self.find_text(True)), button("Next", lambda: self.find_text(False))
        controls = row(self.which, (self.search, 1), *steps, None, self.follow)
        self.setLayout(column(controls, (self.text, 1), row((self.where, 1), self.whole, self.earlier, self.later)))

    def show_logs(self, found: Sequence[Log], evidence: str, source: RunId | None) -> None:
        """Offer one or more logs, and open the one that `evidence` quotes.

        `source` is used to fetch the logs that name no source of their own.
        """
        self._logs, self._source = found, source
        quoted = next((log for log in found if evidence.startswith(f"{log.name}:")), found[0])
        same_owner = self._log and self._log.path in [log.path for log in found]
        self.which.offer({log.path: log.name for log in found}, *([] if same_owner else [quoted.path]))
        self._open_chosen()

    def _open_chosen(self) -> None:
        before, self._log = self._log, next((log for log in self._logs if log.path == self.which.value), self._logs[0])
        self.whole.setVisible(self._log.skipped > 0 and bool(self._log.source or self._source))
        if not before or (before.path, before.skipped) != (self._log.path, self._log.skipped):
            self.follow.setChecked(True)
            self._found = None
        if before != self._log and self.follow.isChecked():
            self._read(None)

    def _set_following(self, on: bool) -> None:
        if on:
            self._read(None)

    def _fetch_whole(self) -> None:
        if self._log and (source := self._log.source or self._source):
            self._monitors.request_file(source, self._log.name)

    def _go_to_page(self, end: int) -> None:
        self.follow.setChecked(False)
        self._read(end, to_end=end <= self._page.end)

    def _read(self, end: int | None, to_end: bool = True) -> None:
        if log := self._log:
            self._request(lambda: _Excerpt(log_text.read_page(log.path, end)), to_end)

    def _request(self, work: Callable[[], _Excerpt | None], to_end: bool) -> None:
        log = self._log

        def arrived(result: _Excerpt | Exception | None) -> None:
            if not (log and self._log and log.path == self._log.path):
                return
            if isinstance(result, _Excerpt):
                if result.offset is not None:
                    self._found = result.offset
                self._show(log, result.page, result.line, to_end)
            elif result is None and log.skipped:
                self.where.setText(
                    f"No match in this direction, but {size_text(log.skipped)} of the log are not fetched."
                )
            else:
                self.where.setText(
                    str(result or f"No {'more' if self._found is not None else 'match'} in this direction.")
                )

        self._worker.submit(id(self), work, arrived)

    def _show(self, log: Log, page: log_text.Page, line: int | None, to_end: bool) -> None:
        self._page, bar = page, self.text.verticalScrollBar()
        across = self.text.horizontalScrollBar().value()
        self.text.setPlainText(page.text.removesuffix("\n"))
        bar.setValue(bar.maximum() if to_end else 0)
        self.text.horizontalScrollBar().setValue(across)
        start, end, size = (size_text(log.skipped + offset) for offset in page[1:])
        self.where.setText(size if page.end - page.start == log.skipped + page.size else f"{start} to {end} of {size}")
        self.earlier.setEnabled(page.start > 0)
        self.later.setEnabled(page.end < page.size)
        if line is not None:
            mark = QTextEdit.ExtraSelection()
            mark.cursor = QTextCursor(self.text.document().findBlockByNumber(line))
            self.text.setTextCursor(mark.cursor)
            self.text.centerCursor()
            mark.cursor.select(QTextCursor.SelectionType.LineUnderCursor)
            mark.format.setBackground(QColor(230, 159, 0, 90))
        self.text.setExtraSelections([] if line is None else [mark])

    def _forget_match(self) -> None:
        self._found = None

    def find_text(self, backward: bool) -> None:
        if not ((log := self._log) and (text := self.search.text())):
            return
        self.follow.setChecked(False)
        fresh = self._page.end if backward else self._page.start
        offset = fresh if self._found is None else self._found + (not backward)

        def search() -> _Excerpt | None:
            if (found := log_text.find(log.path, text, offset, backward)) is None:
                return None
            page = log_text.read_page(log.path, found + log_text.PAGE // 2)
            return _Excerpt(page, log_text.line_at(log.path, page, found), found)

        self.where.setText("Searching…")
        self._request(search, False)


class LogPanel(Panel):
    """Shows the selected run's logs."""

    title = "Log"

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.selected and context.selected.run.logs)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.view = LogView(services.bridge.monitors, self.workers.files)
        self.setLayout(column(self.view, margin=GAP))

    def refresh(self) -> None:
        if (selected := self.model.context.selected) and selected.run.logs:
            status = self.services.bridge.statuses.get(selected.run.location)
            self.view.show_logs(selected.run.logs, selected.run.evidence, status.source if status else None)
