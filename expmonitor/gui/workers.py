"""Work off the GUI thread."""

from __future__ import annotations

import os
import threading
import traceback
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from expmonitor.charts.maps import Missing
from expmonitor.errors import MonitorError


def explained(error: Exception) -> Exception:
    if isinstance(error, MonitorError | Missing):
        return error.with_traceback(None)
    if isinstance(error, OSError):
        return MonitorError(f"{error.filename or 'A file'}: {error.strerror or error}. Check it, and try again.")
    if isinstance(error, MemoryError):
        return MonitorError("There is not enough memory for this. Close other programs, or choose a smaller map.")
    return MonitorError(unexpected(error))


def unexpected(error: BaseException) -> str:
    if os.environ.get("EXPMONITOR_DEBUG"):
        traceback.print_exception(error)
    return f"Unexpected {error!r}. Please report it, with what EXPMONITOR_DEBUG=1 prints."


class LatestTaskWorker(QObject):
    """One thread. Of the requests that wait under one key, only the newest is run."""

    _finished = pyqtSignal()

    def __init__(self, name: str, parent: QObject) -> None:
        super().__init__(parent)
        self._waiting: dict[Hashable, tuple[Callable[[], Any], Callable[[Any], object]]] = {}
        self._turn = threading.Condition()
        self._stopped = False
        self._unanswered = 0
        self._results: deque[tuple[Callable[[Any], object], object]] = deque()
        # One result a turn of the event loop, so that it paints and takes input between them.
        self._pace = QTimer(self)
        self._pace.timeout.connect(self._deliver)
        self._finished.connect(self._pace.start)
        self._thread = threading.Thread(target=self._work, name=f"expmonitor {name}", daemon=True)
        self._thread.start()

    @property
    def idle(self) -> bool:
        return not self._unanswered

    def submit(self, key: Hashable, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        """`done` gets the result, or the exception, on the GUI thread."""
        with self._turn:
            self._unanswered += key not in self._waiting
            self._waiting[key] = work, done
            self._turn.notify()

    def _work(self) -> None:
        while True:
            with self._turn:
                self._turn.wait_for(lambda: self._waiting or self._stopped)
                if self._stopped:
                    return
                work, done = self._waiting.pop(next(iter(self._waiting)))
            try:
                result = work()
            except Exception as error:
                result = explained(error)
            with self._turn:
                if not self._stopped:
                    self._results.append((done, result))
                    self._finished.emit()
            del work, done, result  # they may hold a map

    def _deliver(self) -> None:
        if self._stopped or not self._results:
            self._pace.stop()
            return
        done, result = self._results.popleft()
        self._unanswered -= 1
        done(result)

    def stop(self) -> None:
        with self._turn:
            self._stopped = True
            self._turn.notify()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)
