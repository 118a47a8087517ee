"""The lines around the tabs: trouble, the selected run, and the status bar."""

from __future__ import annotations

from PyQt5.QtCore import QTimer
from PyQt5.QtGui import QColor, QPalette
from PyQt5.QtWidgets import QFrame, QProgressBar, QStatusBar, QWidget

from expmonitor.files import BEING_WRITTEN, size_text
from expmonitor.gui.desk import Desk
from expmonitor.gui.run_list import ages
from expmonitor.gui.theme import theme
from expmonitor.gui.widgets import Elided, button, label, row, small_button, tip
from expmonitor.watcher import Link

_MOST_LINES = 3


class Banner(QFrame):
    """Trouble in place, never in a modal box: the hosts', the selected run's, and failed actions."""

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk = desk
        self._complaints: list[str] = []
        self._dismissed: set[str] = set()
        self.setObjectName("banner")
        self.text = label(wrap=True)
        self.retry = button("Try again", self._retry)
        self.setLayout(row((self.text, 1), self.retry, small_button("✕", "Dismiss", self._dismiss), margin=6))
        self.hide()
        for signal in (desk.polled, desk.changed):
            signal.connect(self._update)
        desk.complained.connect(self._complain)

    def _messages(self) -> list[str]:
        selected = self._desk.scene.selected
        # A file caught mid-write is routine while the job runs.
        problems = [
            f"{selected.label}: {problem}"
            for problem in (selected.run.problems if selected else ())
            if selected and (BEING_WRITTEN not in problem or selected.run.state not in ("running", "waiting"))
        ]
        return [*self._complaints, *(message for host in self._desk.hosts for message in host.messages), *problems]

    def _complain(self, message: str) -> None:
        self._complaints = list(dict.fromkeys([message, *self._complaints]))[:10]
        self._dismissed.discard(message)
        self._update()

    def _update(self) -> None:
        messages = self._messages()
        self._dismissed &= set(messages)
        messages = [message for message in messages if message not in self._dismissed]
        more = [f"and {len(messages) - _MOST_LINES} more"] * (len(messages) > _MOST_LINES)
        self.text.setText("\n".join([*(message[:500] for message in messages[:_MOST_LINES]), *more]))
        self.text.setToolTip(tip("\n".join(messages[:30])) if more else "")
        links = {host.link for host in self._desk.hosts}
        self.retry.setText("Log in" if Link.NEEDS_LOGIN in links else "Try again")
        self.retry.setVisible(bool(links & {Link.NEEDS_LOGIN, Link.ERROR}))
        self.setVisible(bool(messages))

    def _retry(self) -> None:
        for host in self._desk.hosts:
            if host.link in (Link.NEEDS_LOGIN, Link.ERROR):
                self._desk.watcher.refresh(host.name)

    def _dismiss(self) -> None:
        self._dismissed, self._complaints = set(self._messages()), []
        self._update()


class Heading(QWidget):
    """The selected run's state, with its evidence."""

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk = desk
        self.name, self.state, self.evidence = Elided("title"), Elided(), Elided("muted")
        self.aside = Elided("muted")
        self.name.setMaximumWidth(420)
        layout = row(self.name, self.state, (self.evidence, 1), self.aside, spacing=10)
        layout.setContentsMargins(14, 7, 8, 1)
        self.setLayout(layout)
        for signal in (desk.changed, desk.restyled):
            signal.connect(self._update)

    def _update(self) -> None:
        selected = self._desk.scene.selected
        hidden = selected and selected.run.series and selected not in self._desk.scene.compared
        self.aside.setText("Tick it to see its curves" if hidden else "")
        self.name.setText(selected.label if selected else "")
        self.state.setText(selected.run.state if selected else "")
        if selected:
            note = self._desk.workspace.runs[selected.run.location].note
            palette = self.state.palette()
            palette.setColor(QPalette.ColorRole.WindowText, QColor(theme().of_state(selected.run.state)))
            self.state.setPalette(palette)
        self.evidence.setText(selected.run.evidence + f"  ✎ {note}" * bool(note) if selected else "")


class Status(QStatusBar):
    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk = desk
        self.ages, self.transfer, self.bar = Elided("muted"), Elided("muted"), QProgressBar()
        self.bar.setFixedWidth(140)
        self.bar.setTextVisible(False)
        self.cancel = small_button("Cancel", "Cancel the downloads", desk.watcher.cancel_transfers)
        self.setSizeGripEnabled(False)
        self.setContentsMargins(8, 0, 8, 0)
        self.addWidget(self.ages, 1)
        for part in (self.transfer, self.bar, self.cancel):
            self.addPermanentWidget(part)
        self.clock = QTimer(self)
        self.clock.start(1000)
        for signal in (desk.polled, desk.changed, self.clock.timeout):
            signal.connect(self._update)
        desk.said.connect(lambda message: self.showMessage(message, 8000))
        self._update()

    def _update(self) -> None:
        desk = self._desk
        watched = desk.watched.get(desk.scene.selected.run.location) if desk.scene.selected else None
        self.ages.setText(f"{watched.host}: {ages(watched)}" if watched and watched.tracked else "")
        # A poll's few kilobytes are not worth a flickering bar.
        progress = next((host.progress for host in desk.hosts if host.progress and host.progress.total > 2e6), None)
        for part in (self.transfer, self.bar, self.cancel):
            part.setVisible(progress is not None)
        if progress:
            self.transfer.setText(
                f"{progress.name}  {progress.done / progress.total:.0%} of {size_text(progress.total)}"
            )
            self.bar.setValue(int(100 * progress.done / progress.total))
