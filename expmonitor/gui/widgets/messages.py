"""Carries status messages, errors and login prompts from any part of the window to the user."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from PyQt5.QtCore import QObject, pyqtSignal


class Messages(QObject):
    """Turns calls from any thread into signals that reach their widgets on the GUI thread."""

    status_message = pyqtSignal(str)
    error_reported = pyqtSignal(str)
    charts_changed = pyqtSignal()  # a card shows another chart, so other controls may apply
    login_requested = pyqtSignal(str, str, object)  # the host, its prompt, and a future for the answer

    def show_status(self, text: str) -> None:
        """Show a brief message in the status bar."""
        self.status_message.emit(text)

    def report_error(self, text: str) -> None:
        """Show an error in the banner until the user dismisses it."""
        self.error_reported.emit(text)

    def or_report(self, done: Callable[[Any], object]) -> Callable[[Any], object]:
        """Return a callback that passes a task's result to `done`, or reports it if it is an error."""
        return lambda result: self.report_error(str(result)) if isinstance(result, Exception) else done(result)

    def ask_login(self, host: str, prompt: str) -> str | None:
        """Wait for the user's reply, or None if they cancel. Call this only from a host's thread."""
        answer: Future[str | None] = Future()
        self.login_requested.emit(host, prompt, answer)
        return answer.result()
