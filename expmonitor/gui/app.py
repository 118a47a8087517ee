"""Runs the window's process: starts Qt, handles signals, and reports uncaught errors."""

import gc
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from PyQt5.QtCore import QSocketNotifier, Qt, QTimer, QtMsgType, qInstallMessageHandler
from PyQt5.QtGui import QCursor
from PyQt5.QtWidgets import QApplication

from expmonitor.gui.shell.window import Window
from expmonitor.gui.start import QT_REMEDY, StartOptions
from expmonitor.model.errors import unexpected
from expmonitor.model.system import STOP_SIGNALS, WINDOWS
from expmonitor.sync.cache.store import Cache

_IDLE_MS, _BUSY_MS = 250, 50  # between two collections
_MANY_OBJECTS = 1000  # This many new objects since the last collection show that runs or charts are being loaded.
_MIDDLE_SECONDS, _FULL_SECONDS = 10.0, 600.0  # between two collections of the older generations


class GarbageCollector:
    """Collects garbage in short steps, since no thread runs during a collection."""

    def __init__(self) -> None:
        self._middle_at = self._full_at = time.monotonic()
        self._pointer = QCursor.pos()

    def step(self) -> int:
        """Collect the new objects, and return the milliseconds until the next step."""
        now, is_busy = time.monotonic(), gc.get_count()[0] > _MANY_OBJECTS
        generation = int(is_busy)  # What a load keeps goes straight to the oldest generation, and is examined once.
        if now - self._middle_at > _MIDDLE_SECONDS:
            # A full collection cannot be divided, so it waits until the pointer rests.
            before, self._pointer = self._pointer, QCursor.pos()
            generation = 2 if now - self._full_at > _FULL_SECONDS and self._pointer == before else 1
            self._middle_at, self._full_at = now, now if generation == 2 else self._full_at
        gc.collect(generation)
        return _BUSY_MS if is_busy else _IDLE_MS


def _qt_message(kind: QtMsgType, context: Any, message: str | None) -> None:
    if kind == QtMsgType.QtFatalMsg:  # Qt would abort next
        cause = (message or "").partition("\n")[0]
        print(f"expmonitor: Qt cannot continue ({cause}) {QT_REMEDY}", file=sys.stderr, flush=True)
        os._exit(1)
    if "XDG_RUNTIME_DIR" not in (message or ""):  # Qt has then made a folder of its own, and all is well
        print(message, file=sys.stderr)


def application() -> QApplication:
    """Return the QApplication, creating it if needed, and move garbage collection to the GUI thread."""
    if not isinstance(app := QApplication.instance(), QApplication):
        qInstallMessageHandler(_qt_message)
        QApplication.setAttribute(Qt.ApplicationAttribute.AA_EnableHighDpiScaling)
        QApplication.setAttribute(Qt.ApplicationAttribute.AA_UseHighDpiPixmaps)
        # Qt 5 would round a desktop's 150% to 200%.
        QApplication.setHighDpiScaleFactorRoundingPolicy(Qt.HighDpiScaleFactorRoundingPolicy.PassThrough)
        app = QApplication(["expmonitor"])
        if WINDOWS:  # Qt 5 defaults to the small font of Windows 2000. Message boxes have today's.
            app.setFont(QApplication.font("QMessageBox"))
    # Each call into Qt gives up the interpreter's lock, and would wait 5 ms to get it back from a parser.
    sys.setswitchinterval(0.0005)
    # The collector runs on the GUI thread only, since it could otherwise finalise a widget on a worker.
    gc.freeze()
    gc.disable()
    collector, timer = GarbageCollector(), QTimer(app)
    timer.timeout.connect(lambda: timer.setInterval(collector.step()))
    timer.start(_IDLE_MS)
    return app


def run(start: StartOptions) -> int:
    """Show the window until it is closed, and return the exit status."""
    app = application()
    with ExitStack() as stack:
        if start.demo:  # a temporary cache leaves nothing behind, and keeps the user's runs and notes untouched
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="expmonitor-", ignore_cleanup_errors=True))
            start = replace(start, settings=replace(start.settings, cache=Cache(folder)))
        window = Window(start)
        sys.excepthook = lambda kind, error, trace: window.messages.report_error(unexpected(error))
        # Python's handlers run only between bytecodes, so a signal must also wake Qt's loop.
        reader, writer = map(stack.enter_context, socket.socketpair())
        writer.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        waker = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read)  # type: ignore[arg-type]
        waker.activated.connect(lambda: reader.recv(64))
        stack.callback(waker.setEnabled, False)
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, frame: QTimer.singleShot(0, app.quit))
        stack.callback(window.shut_down)
        window.show()
        return app.exec()
