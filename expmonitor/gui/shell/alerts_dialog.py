"""Defines the dialog that sets up alerts and sends a test."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Thread

from PyQt5 import sip
from PyQt5.QtWidgets import QAction, QCheckBox, QGridLayout, QPlainTextEdit, QWidget

from expmonitor.charts.compare.filters import Query
from expmonitor.gui.widgets.builders import button, label, row
from expmonitor.gui.widgets.forms import Form
from expmonitor.gui.widgets.workers import Workers
from expmonitor.model.errors import MonitorError
from expmonitor.monitor.alert_delivery import (
    AlertSettings,
    Destination,
    checked,
    destinations,
    load_settings,
    save_settings,
)
from expmonitor.monitor.notifications import EVENTS, Notification

_HELP = (
    "Alerts go to these Apprise addresses, and as JSON to the standard input of these commands. Write one on each "
    "line. The settings are saved privately for your account, and sync --watch uses them too."
)
_TEST = Notification("test", "A test from expmonitor", "Alerts about your runs will arrive like this one.")


def _lines(box: QPlainTextEdit) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, box.toPlainText().splitlines())))


class AlertsDialog(Form):
    """Edits the saved alert settings, and passes them to `use` on OK. `desktop` switches desktop notifications."""

    def __init__(
        self, parent: QWidget, workers: Workers, desktop: QAction, use: Callable[[AlertSettings], object]
    ) -> None:
        super().__init__(parent, "Alerts", self._save)
        self._workers, self._desktop, self._use = workers, desktop, use
        try:
            saved = load_settings()
        except MonitorError as error:
            saved = AlertSettings()
            self.show_error(str(error))
        self.fields.addRow(label(_HELP, wrap=True))
        self.addresses = self._box("Addresses", saved.addresses, "ntfys://HOST/TOPIC or mailtos://USER:PASSWORD@HOST")
        self.commands = self._box("Commands", saved.commands, "cat >> ~/alerts.jsonl")
        self.desktop, self.outcome = QCheckBox("Show desktop notifications"), label(wrap=True)
        self.desktop.setChecked(desktop.isChecked())
        self.fields.addRow("", self.desktop)
        self.test = button("Send a test", self._send_test)
        self.fields.addRow("", row(self.test, (self.outcome, 1)))
        self.kinds = {kind: QCheckBox(words) for kind, words in EVENTS.items()}
        grids = {"When a run": QGridLayout(), "When a host": QGridLayout()}
        for kind, box in self.kinds.items():
            box.setChecked(kind not in saved.muted)
            grid = grids["When a host" if kind in ("login", "unreachable") else "When a run"]
            grid.addWidget(box, *divmod(grid.count(), 2))
        self.fields.addRow("When a run", grids["When a run"])
        self.filters = self._box("or begins to pass", saved.filters, "val_acc>0.9")
        self.fields.addRow("When a host", grids["When a host"])
        self.setMinimumWidth(620)

    def _box(self, caption: str, lines: tuple[str, ...], example: str) -> QPlainTextEdit:
        box = QPlainTextEdit("\n".join(lines))
        box.setPlaceholderText(example)
        box.setTabChangesFocus(True)
        box.setFixedHeight(4 * box.fontMetrics().height())
        self.fields.addRow(caption, box)
        return box

    def _settings(self) -> AlertSettings:
        """Return the settings as they are typed, or raise MonitorError for an invalid address or filter."""
        for text in _lines(self.filters):
            Query(text)
        muted = tuple(kind for kind, box in self.kinds.items() if not box.isChecked())
        settings = AlertSettings(_lines(self.addresses), _lines(self.commands), _lines(self.filters), muted)
        return checked(settings, "Address")

    def _save(self) -> None:
        save_settings(settings := self._settings())
        self._use(settings)
        if self.desktop.isChecked() != self._desktop.isChecked():
            self._desktop.trigger()

    def _send_test(self) -> None:
        def send(destination: Destination, outcome: Future[str]) -> None:
            outcome.set_result(destination.attempt(_TEST) or f"Sent to {destination.name}.")

        def show(lines: dict[str, str], key: str, line: str) -> None:
            lines[key] = line
            if not sip.isdeleted(self):
                self.outcome.setText("\n".join(lines.values()))

        try:
            targets = destinations(self._settings())
        except MonitorError as error:
            self.show_error(str(error))
            return
        self.show_error("")
        lines = {each.key: f"Sending to {each.name}…" for each in targets}
        self.outcome.setText("\n".join(lines.values()) or "Give an address or a command first.")
        for each in targets:
            outcome: Future[str] = Future()
            self._workers.when_done(outcome, partial(show, lines, each.key))
            Thread(target=send, args=(each, outcome), name="expmonitor alert test", daemon=True).start()
