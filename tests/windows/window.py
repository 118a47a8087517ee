"""Runs the `expmonitor` command, saves a picture of its window once the runs are drawn, and stops it with a signal.

The arguments are the picture's path, the number of runs to wait for, and the command's own arguments.
"""

import signal
import sys
import time

from PyQt5.QtCore import QTimer

from expmonitor.cli import main
from expmonitor.gui.shell.window import Window

picture, count, *arguments = sys.argv[1:]
deadline, saved, show = time.monotonic() + 120, [], Window.show


def wait(window):
    if window.idle and sum(each.run.step is not None for each in window.model.runs) == int(count):
        QTimer.singleShot(3000, lambda: finish(window, True))
    elif time.monotonic() > deadline:
        finish(window, False)
    else:
        QTimer.singleShot(200, lambda: wait(window))


def finish(window, has_runs):
    saved.append(window.grab().save(picture) and has_runs and not window.banner.isVisible())
    signal.raise_signal(signal.SIGINT)


Window.show = lambda window: (show(window), wait(window))
sys.exit(main(arguments) or saved != [True])
