"""Shows status around the tabs: the error banner, the run heading, the status bar and desktop notifications."""

from PyQt5.QtGui import QColor, QPalette
from PyQt5.QtWidgets import (
    QAction,
    QApplication,
    QFrame,
    QProgressBar,
    QSizePolicy,
    QStatusBar,
    QSystemTrayIcon,
    QWidget,
)

from expmonitor.analysis.usage import usage_of, usage_text
from expmonitor.charts.context import PlotContext, Scope, folder_title, folders_above
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.runs import run_text
from expmonitor.gui.runs.parts import PartsDialog, QuestionRow
from expmonitor.gui.widgets.builders import ElidedLabel, button, column, container, label, row, small_button, tip
from expmonitor.gui.widgets.messages import Messages
from expmonitor.gui.widgets.workers import Workers
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.errors import ProblemKind
from expmonitor.model.files import counted, size_text
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.model.system import notify
from expmonitor.monitor.host_driver import Link
from expmonitor.monitor.notifications import Notification
from expmonitor.runs.run_loader import RunStatus
from expmonitor.workspace.annotations import location_of
from expmonitor.workspace.workspace import separable_parts

_MOST_LINES = 3


class Banner(QFrame):
    """Shows the errors of hosts, of the selected run and of failed actions, without a modal dialog."""

    def __init__(self, model: WorkspaceModel, bridge: MonitorBridge, messages: Messages) -> None:
        super().__init__()
        self._model, self._bridge = model, bridge
        self._errors: list[str] = []
        self._dismissed: set[str] = set()
        self.setObjectName("banner")
        self.text = label(wrap=True)
        self.retry = button("Try again", self._retry)
        self.setLayout(row((self.text, 1), self.retry, small_button("✕", "Dismiss", self._dismiss), margin=6))
        self.hide()
        for signal in (self._bridge.polled, self._model.changed):
            signal.connect(self._update)
        messages.error_reported.connect(self._add_error)

    def _messages(self) -> list[str]:
        messages = [*self._errors, *(message for host in self._bridge.hosts for message in host.messages)]
        if selected := self._model.context.selected:
            is_writing = selected.run.state in (State.RUNNING, State.WAITING)  # so an incomplete file is normal
            faults = (
                each for each in selected.run.faults if not (is_writing and each.kind == ProblemKind.BEING_WRITTEN)
            )
            messages += [f"{selected.label}: {fault}" for fault in faults]
        return messages

    def _add_error(self, message: str) -> None:
        self._errors = list(dict.fromkeys([message, *self._errors]))[:10]
        self._dismissed.discard(message)
        self._update()

    def _update(self) -> None:
        messages = self._messages()
        self._dismissed &= set(messages)
        messages = [message for message in messages if message not in self._dismissed]
        more = [f"and {len(messages) - _MOST_LINES} more"] if len(messages) > _MOST_LINES else []
        self.text.setText("\n".join([*(message[:500] for message in messages[:_MOST_LINES]), *more]))
        self.text.setToolTip(tip("\n".join(messages[:30])) if more else "")
        links = {host.link for host in self._bridge.hosts}
        self.retry.setText("Log in" if Link.NEEDS_LOGIN in links else "Try again")
        self.retry.setVisible(bool(links & {Link.NEEDS_LOGIN, Link.ERROR}))
        self.setVisible(bool(messages))

    def _retry(self) -> None:
        for host in self._bridge.hosts:
            if host.link in (Link.NEEDS_LOGIN, Link.ERROR):
                self._bridge.monitors.refresh(host.name)

    def _dismiss(self) -> None:
        self._dismissed, self._errors = set(self._messages()), []
        self._update()


class OfflineStrip(QFrame):
    """Says across the window that Live is off. It cannot be dismissed."""

    def __init__(self, bridge: MonitorBridge, live: QAction) -> None:
        super().__init__()
        self.setObjectName("offline")
        text = ElidedLabel()
        text.setText("No host is contacted. Remote runs are shown as they were when last fetched.")
        self.go_live = button("Go live", live.trigger)
        self.setLayout(row(label("Offline", "title"), (text, 1), self.go_live, margin=4, spacing=10))
        self.layout().setContentsMargins(12, 3, 8, 3)
        self.setHidden(not bridge.monitors.schedule.offline)
        live.toggled.connect(self.setHidden)


class EarlierNote(QWidget):
    """Shows what the user wrote about an experiment that the selected run has replaced, and that is not kept."""

    def __init__(self, model: WorkspaceModel) -> None:
        super().__init__()
        self._model, self._key, self._location = model, "", ""
        self.text = ElidedLabel("muted")
        self.keep = small_button(
            "Use for this run",
            "Give this run the earlier run's name, note and tags",
            lambda: model.reassign_annotations(self._key, self._location),
        )
        self.discard = small_button(
            "Delete", "Delete the earlier run's name, note and tags", lambda: model.discard(self._key)
        )
        self.setLayout(row(self.text, self.keep, self.discard, None, spacing=10))
        self.hide()
        model.changed.connect(self._update)

    def _update(self) -> None:
        run = self._model.context.selected_run
        earlier = self._model.earlier_annotations(run) if run else {}
        self._key = next((key for key in reversed(earlier) if location_of(key) != key), "")
        self.setVisible(bool(self._key))
        if run and self._key:
            self._location = run.location
            self.text.setText(f"✎ About an earlier run at this location: {earlier[self._key].summary}")


def _several_runs(tab: str, context: PlotContext) -> Scope | None:
    """Return the name and the runs of a tab's subject, or None if the tab shows only the selected run."""
    match tab:
        case "Summary" if context.scope:
            return Scope(f"Summary: {context.scope.title}", context.scope.runs)
        case "Overview" | "Metrics" | "Media" | "Diagnostics" if context.compared not in ((), (context.selected,)):
            return Scope(counted(len(context.compared), "ticked run"), context.compared)
        case "Compare":
            return context.ranked
        case "Parameters" if len(context.listed) > 1:
            return Scope(counted(len(context.listed), "listed run"), context.listed)
        case "Project" if (run := context.selected_run) and run.project:
            jobs = tuple(each for each in context.listed if each.run.project == run.project)
            return Scope(f"Project {folder_title(folders_above(run))}", jobs)
        case "Jobs":
            return Scope("Jobs on all hosts", ())
    return None


class RunHeading(QWidget):
    """Names what the tab below shows. For the selected run it adds the state, evidence, job and warnings."""

    def __init__(self, model: WorkspaceModel, bridge: MonitorBridge) -> None:
        super().__init__()
        self._model, self._bridge = model, bridge
        self.name, self.state, self.evidence = ElidedLabel("title"), label(), ElidedLabel("muted")
        self.job, self.aside, self.warning = label(), ElidedLabel("muted"), ElidedLabel("error")
        self.name.setMaximumWidth(420)
        # Long evidence is shortened before the name is.
        self.evidence.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.parts = small_button("", "Show what the run is made of, and why", lambda: PartsDialog(self, model).open())
        self.question = QuestionRow(model)
        first = row(self.name, self.state, (self.evidence, 1), self.job, self.aside, self.parts, spacing=10)
        self.earlier = EarlierNote(model)
        self.usage = ElidedLabel("muted")
        self._usage_of: Run | None = None
        self.subject, self.counts, self._tab = ElidedLabel("title"), ElidedLabel("muted"), ""
        self.several = container(row(self.subject, (self.counts, 1), spacing=10))
        self.one = container(column(first, self.usage, self.warning, self.question, self.earlier, spacing=2))
        layout = column(self.several, self.one, spacing=2)
        layout.setContentsMargins(14, 7, 8, 1)
        self.setLayout(layout)
        for signal in (model.changed, model.theme_changed, bridge.polled, bridge.aged):
            signal.connect(self._update)
        self.parts.hide()

    def show_tab(self, title: str) -> None:
        """Name the subject of the tab with this title."""
        self._tab = title
        self._update()

    def _update(self) -> None:
        context = self._model.context
        selected, several = context.selected, _several_runs(self._tab, context)
        self.several.setVisible(several is not None)
        self.one.setVisible(several is None or not context.scope)
        self.subject.setText(several.title if several else "")
        counts = run_text.state_counts(several.runs if several else (), self._bridge)
        searching = ["searching for older runs…"] if any(host.is_searching for host in self._bridge.hosts) else []
        self.counts.setText(" · ".join([*(each.words for each in counts), *searching]))
        is_alone = context.ticked and context.compared != context.ticked and selected and selected.run.series
        self.aside.setText("Tick it to draw it with the ticked runs" if is_alone else self._retry_text())
        self.parts.setText(f"{len(selected.run.parts)} parts…" if selected else "")
        self.parts.setVisible(bool(selected and separable_parts(selected.run)[1:]))
        self.name.setText(f"{'Selected: ' if several else ''}{selected.label}" if selected else "")
        if selected and (status := self._bridge.statuses.get(selected.run.location)):
            self._show(status, run_text.evidence_text(selected.run))
        else:
            for part in (self.state, self.evidence, self.job, self.warning):
                part.setText("")
        if context.selected_run is not self._usage_of:  # It looks at every metric, so not once a second.
            self._usage_of = context.selected_run
            self.usage.setText(usage_text(usage_of(selected.run)) if selected else "")
        self.usage.setVisible(bool(self.usage.text()))
        self.warning.setVisible(bool(self.warning.text()))

    def _retry_text(self) -> str:
        context = self._model.context
        if context.selected_run and (location := context.selected_run.retried_as):
            for retry in (each for each in context.listed if each.run.location == location):
                return f"Not counted in groups: retried as {retry.label}"
        return ""

    def _show(self, status: RunStatus, evidence: str) -> None:
        run, is_live = status.run, self._bridge.is_live(status.host)
        text, colour = run_text.state_phrase(status, is_live)
        if run_text.is_past(status, is_live):
            text += f", as of {run_text.ago(status.checked)}"
        self.state.setText(text)
        palette = self.state.palette()
        palette.setColor(QPalette.ColorRole.WindowText, QColor(colour))
        self.state.setPalette(palette)
        note = self._model.annotations(run.location).note
        self.evidence.setText(f"{evidence}  ✎ {note}".strip() if note else evidence)
        self.job.setText(run_text.job_text(run, self._bridge.jobs_are_current(status.host)))
        self.warning.setText("   ".join(f"⚠ {each}" for each in run_text.alert_texts(run)))


class StatusBar(QStatusBar):
    """Shows when the selected run was checked and changed, brief messages, and large downloads."""

    def __init__(self, model: WorkspaceModel, bridge: MonitorBridge, messages: Messages) -> None:
        super().__init__()
        self._model, self._bridge = model, bridge
        self.ages, self.transfer, self.bar = ElidedLabel("muted"), ElidedLabel("muted"), QProgressBar()
        self.bar.setFixedWidth(140)
        self.bar.setTextVisible(False)
        self.cancel = small_button("Cancel", "Cancel the downloads", self._bridge.monitors.cancel_transfers)
        self.setSizeGripEnabled(False)
        self.setContentsMargins(8, 0, 8, 0)
        self.addWidget(self.ages, 1)
        for part in (self.transfer, self.bar, self.cancel):
            self.addPermanentWidget(part)
        for signal in (self._bridge.polled, self._model.changed, self._bridge.aged):
            signal.connect(self._update)
        messages.status_message.connect(lambda message: self.showMessage(message, 8000))
        self._update()

    def _update(self) -> None:
        run = self._model.context.selected_run
        status = self._bridge.statuses.get(run.location) if run else None
        if not (status and status.source):
            self.ages.setText("")
        elif self._model.context.scope:  # One run's last change says nothing about a summary of many.
            checked = max(each.checked or 0 for each in self._bridge.statuses.values() if each.host == status.host)
            self.ages.setText(f"{status.host}: checked {run_text.ago(checked or None)}")
        else:
            self.ages.setText(f"{status.host}: {run_text.ages(status)}")
        # A poll's few kilobytes are not worth a flickering bar.
        progress = next(
            (host.progress for host in self._bridge.hosts if host.progress and host.progress.total > 2e6), None
        )
        for part in (self.transfer, self.bar, self.cancel):
            part.setVisible(progress is not None)
        if progress:
            total = size_text(progress.total)
            self.transfer.setText(f"{progress.name} · {progress.done / progress.total:.0%} of {total} in all")
            self.bar.setValue(int(100 * progress.done / progress.total))


class DesktopNotifier:
    """Shows a notification in the status bar and on the desktop."""

    def __init__(self, window: QWidget, workers: Workers, messages: Messages) -> None:
        self._window, self._workers, self._messages = window, workers, messages
        self._tray: QSystemTrayIcon | None = None

    def announce(self, notice: Notification) -> None:
        self._messages.show_status(f"{notice.title}. {notice.detail}")
        QApplication.alert(self._window)
        self._workers.run_file_task(
            lambda: notify(notice.title, notice.detail), lambda sent: self._show_in_tray(notice, sent)
        )

    def _show_in_tray(self, notice: Notification, already_sent: bool) -> None:
        if not already_sent and QSystemTrayIcon.isSystemTrayAvailable():
            self._tray = self._tray or QSystemTrayIcon(self._window.windowIcon(), self._window)
            self._tray.show()
            self._tray.showMessage(notice.title, notice.detail)
