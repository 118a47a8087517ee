"""A seeded user who clicks on anything. An exception in a slot, a worker or a painting fails the test."""

import logging
import random

import pytest
from PyQt5.QtCore import QPoint, Qt, QTimer
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QAbstractButton, QAbstractSlider, QApplication, QComboBox, QDialog, QFileDialog, QLineEdit
from support import sample
from support.specimens import SPECIMENS, lay_down

# They would leave the test's own folders: for a host, another program, or the end of this one.
LEFT_ALONE = {"quit", "demo", "add", "about", "chimerax", "storage"}
TEXTS = ["", "loss", "lr<0.05", "state=finished", "3σ", "((", "a=exp(loss)", "-1", "$x_&<b>"]


def visible(top, kind):
    return [each for each in top.findChildren(kind) if each.isVisible() and each.isEnabled() and each.window() is top]


def close_popups():
    while popup := QApplication.activePopupWidget():
        popup.close()


def click(top, dice):
    at = QPoint(dice.randrange(top.width()), dice.randrange(top.height()))
    target = top.childAt(at)
    if target is None or (isinstance(target, QAbstractButton) and "ChimeraX" in target.text()):
        return
    press = dice.choice([QTest.mouseClick, QTest.mouseClick, QTest.mouseDClick])
    closer = QTimer(timeout=close_popups)  # A press on a button with a menu returns only once the menu has closed.
    closer.start(50)
    press(target, Qt.LeftButton, dice.choice([Qt.NoModifier, Qt.ShiftModifier]), target.mapFrom(top, at))
    closer.stop()


def choose(top, dice):
    if boxes := [box for box in visible(top, QComboBox) if box.count()]:
        box = dice.choice(boxes)
        box.setCurrentIndex(index := dice.randrange(box.count()))
        box.activated.emit(index)


def slide(top, dice):
    if sliders := visible(top, QAbstractSlider):
        slider = dice.choice(sliders)
        slider.setValue(dice.randint(slider.minimum(), slider.maximum()))


def type_text(top, dice):
    if fields := visible(top, QLineEdit):
        field = dice.choice(fields)
        field.selectAll()
        field.insert(dice.choice(TEXTS))
        QTest.keyClick(field, Qt.Key_Tab)


def use_menus(user, dice):
    menus = user.window.menus
    menus.charts.aboutToShow.emit()
    of_charts = [action for each in menus.charts.actions() if each.menu() for action in each.menu().actions()]
    named = [action for name, action in menus.actions.items() if not any(word in name for word in LEFT_ALONE)]
    dice.choice(dice.choice([named, named, of_charts or named])).trigger()


def pick_runs(user, dice):
    locations = [each.run.location for each in user.model.runs]
    user.window.filter.clear()
    user.model.select(dice.choice(locations))
    user.model.tick(dice.sample(locations, min(3, len(locations))), dice.random() < 0.7)


def leave_dialogs(user, dice):
    """After trying what is in them. No file is chosen, and no host."""
    close_popups()
    for dialog in [each for each in user.window.findChildren(QDialog) if each.isVisible()]:
        if not isinstance(dialog, QFileDialog) and type(dialog).__name__ != "AddDialog":
            for gesture in (choose, slide, type_text):
                gesture(dialog, dice)
            user.until(lambda: True)
            if dice.random() < 0.5 and type(dialog).__name__ != "ExportDialog":
                dialog.accept()
                continue
        dialog.reject()


def wander(user, seed, moves):
    dice = random.Random(seed)
    for _ in range(moves):
        gesture = dice.choice([click, click, click, choose, choose, slide, type_text, use_menus, use_menus, pick_runs])
        gesture(user if gesture in (use_menus, pick_runs) else user.window, dice)
        if gesture is pick_runs:
            user.until(lambda: True)
            user.tab(dice.choice(user.tabs()))
        user.until(lambda: True)
        leave_dialogs(user, dice)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("real", [False, True])
def test_clicking_at_random_raises_nothing(real, seed, runs, opened, caplog, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if real:
        places = [sample("training"), sample("projects/groel"), sample("cryo/halves")]
    else:
        places = [runs]
        for specimen in SPECIMENS:
            for count in (3, 6):
                lay_down(runs / f"{specimen.__name__}_{count}", specimen(count, count))
    user = opened(*places, notices=False)
    user.until(lambda: user.window.bridge.hosts and all(host.caught_up for host in user.window.bridge.hosts))
    wander(user, seed, 120)
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []
