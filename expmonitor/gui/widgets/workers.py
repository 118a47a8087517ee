"""Runs work on background threads, and delivers the results on the GUI thread."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.gui.widgets.messages import Messages
from expmonitor.model.errors import MonitorError, unexpected


def as_user_error(error: Exception) -> Exception:
    """Return an error with a message for the user, and without a traceback, which could keep a map in memory."""
    if isinstance(error, MonitorError | NotFetched):
        return error.with_traceback(None)
    if isinstance(error, OSError):
        return MonitorError(f"{error.filename or 'A file'}: {error.strerror or error}. Check it, and try again.")
    if isinstance(error, MemoryError):
        return MonitorError("There is not enough memory for this. Close other programs, or choose a smaller map.")
    return MonitorError(unexpected(error))


class LatestTaskWorker(QObject):
    """Runs tasks from the GUI thread on one thread. Of the tasks that wait under one key, only the newest runs."""

    _finished = pyqtSignal()

    def __init__(self, name: str, parent: QObject) -> None:
        super().__init__(parent)
        self._waiting: dict[Hashable, tuple[Callable[[], Any], Callable[[Any], object]]] = {}
        self._condition = threading.Condition()
        self._stopped = False
        self._pending = 0
        self._results: deque[tuple[Callable[[Any], object], object]] = deque()
        # Deliver one result per turn of the event loop, so that it paints and takes input between them.
        self._delivery = QTimer(self)
        self._delivery.timeout.connect(self._deliver)
        self._finished.connect(self._delivery.start)
        self._thread = threading.Thread(target=self._work, name=f"expmonitor {name}", daemon=True)
        self._thread.start()

    @property
    def idle(self) -> bool:
        return not self._pending

    def submit(self, key: Hashable, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        """Queue `work`, and pass its result or its exception to `done` on the GUI thread."""
        with self._condition:
            if key not in self._waiting:
                self._pending += 1
            self._waiting[key] = work, done
            self._condition.notify()

    def _work(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._waiting or self._stopped)
                if self._stopped:
                    return
                work, done = self._waiting.pop(next(iter(self._waiting)))
            try:
                result = work()
            except Exception as error:
                result = as_user_error(error)
            with self._condition:
                if not self._stopped:
                    self._results.append((done, result))
                    self._finished.emit()
            del work, done, result  # they may hold a map

    def _deliver(self) -> None:
        if self._stopped or not self._results:
            self._delivery.stop()
            return
        done, result = self._results.popleft()
        self._pending -= 1
        done(result)

    def stop(self) -> None:
        with self._condition:
            self._stopped = True
            self._condition.notify()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)


class Workers(QObject):
    """Holds the window's threads, one for each kind of work, so that slow work never delays quick work."""

    _future_done = pyqtSignal(object)

    def __init__(self, messages: Messages, parent: QObject) -> None:
        super().__init__(parent)
        self._messages, self._stopped, self._futures = messages, False, 0
        names = "charts", "analysis", "derived", "tables", "slices", "surfaces", "files"
        self._all = [LatestTaskWorker(name, self) for name in names]
        self.charts, self.analysis, self.derived, self.tables, self.slices, self.surfaces, self.files = self._all
        self.downloads = LatestTaskWorker("downloads", self)
        self._all.append(self.downloads)
        self._future_done.connect(self._deliver)

    @property
    def idle(self) -> bool:
        return not self._futures and all(worker.idle for worker in self._all)

    def run_file_task(self, work: Callable[[], Any], done: Callable[[Any], object] = lambda result: None) -> None:
        """Queue `work` in order, never dropping it. Pass its result to `done` on the GUI thread, or show its error."""
        self.files.submit(object(), work, self._messages.or_report(done))

    def save(self, path: Path, write: Callable[[], object]) -> None:
        """Queue `write`, which writes the file at `path`, and tell the user once that is saved."""
        self.run_file_task(write, lambda _: self._messages.show_status(f"Saved {path}"))

    def when_done(self, future: Future[Any], done: Callable[[Any], object]) -> None:
        """Pass a future's result to `done` on the GUI thread, or show its error, without blocking a worker."""

        def forward(_: object) -> None:
            if not self._stopped:
                self._future_done.emit((future, self._messages.or_report(done)))

        self._futures += 1
        future.add_done_callback(forward)

    def _deliver(self, answer: tuple[Future[Any], Callable[[Any], object]]) -> None:
        future, done = answer
        self._futures -= 1
        error = future.exception()
        done(as_user_error(error) if isinstance(error, Exception) else future.result())

    def stop(self) -> None:
        self._stopped = True
        for worker in self._all:
            worker.stop()
