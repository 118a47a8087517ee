"""Runs the program as its command does, and prints the clock once its window is usable.

Usable: the list holds every run with all of its points, and every chart in view has been painted with all the
ticked runs, with no work left waiting. Its arguments are the counts of runs, of points and of ticked runs, and
then the command's own. It closes the window once all that was parsed has been saved.
"""

import sys
import time

from PyQt5.QtCore import QTimer
from PyQt5.QtWidgets import QApplication

from expmonitor.cli import main


def is_usable(window, runs, points, ticked):
    from expmonitor.gui.plot.card import Card

    listed = [each.run for each in window.model.context.listed]
    if len(listed) < runs or not window.idle:
        return False
    if sum(len(series) for run in listed for series in run.series.values()) < points:
        return False
    cards = [card for card in window.findChildren(Card) if not card.visibleRegion().isEmpty()]
    # Tables without a clock have no throughput.
    timed = sum(
        any(series.time is not None for series in each.run.series.values()) for each in window.model.context.compared
    )
    return cards and all(
        card.chart and len(card.chart.lines) >= (timed if card.chart.title == "Throughput" else ticked)
        for card in cards
    )


def watch_the_window(run_loop=QApplication.exec):
    (window,) = [each for each in QApplication.topLevelWidgets() if hasattr(each, "bridge")]

    def look():
        if is_usable(window, *map(int, sys.argv[1:4])):
            timer.timeout.disconnect()
            window.repaint()
            print(time.monotonic(), flush=True)
            timer.timeout.connect(lambda: window.bridge.monitors.saved.idle and window.close())

    timer = QTimer()
    timer.timeout.connect(look)
    timer.start(10)
    return run_loop()


QApplication.exec = staticmethod(watch_the_window)
sys.exit(main(sys.argv[4:]))
