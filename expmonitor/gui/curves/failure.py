"""Shows why a run failed, at the top of its Overview."""

from functools import partial

from PyQt5.QtGui import QFont
from PyQt5.QtWidgets import QWidget

from expmonitor.analysis.log_text import Page, read_page
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import ElidedLabel, button, column, row, text_view
from expmonitor.model.states import Log, State

_LINES_KEPT, _LINES_IN_VIEW = 200, 8


class FailureView(QWidget):
    """Shows the selected run's error and the end of its log. It is hidden unless that run has failed."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._model, self._worker = services.model, services.workers.files
        self._log: Log | None = None
        self.error, self.text = ElidedLabel("error", most_lines=3), text_view(wrap=False)
        self.text.setFont(QFont(self.text.font().family(), self.font().pointSize()))
        self.text.setFixedHeight((_LINES_IN_VIEW + 1) * self.fontMetrics().height())
        self.whole = button("Show the log", partial(self._model.tab_requested.emit, "Log"))
        self.setLayout(column(row((self.error, 1), self.whole), self.text))

    def refresh(self) -> None:
        context = self._model.context
        run = context.selected_run if not context.scope or context.compared == (context.selected,) else None
        self.setVisible(bool(run and run.state == State.FAILED))
        if not run or run.state != State.FAILED:
            return
        self.error.setText(run.evidence)
        log = max(run.logs, key=lambda log: (run.evidence.startswith(f"{log.name}:"), log.size > 0), default=None)
        for part in (self.text, self.whole):
            part.setVisible(log is not None)
        if log and log != self._log:
            self._log = log
            self.text.clear()
            self._worker.submit(id(self), partial(read_page, log.path), self._show)

    def _show(self, page: Page | Exception) -> None:
        text = page.text if isinstance(page, Page) else f"The log cannot be read: {page}"
        self.text.setPlainText("\n".join(text.rstrip().splitlines()[-_LINES_KEPT:]))
        self.text.verticalScrollBar().setValue(self.text.verticalScrollBar().maximum())
