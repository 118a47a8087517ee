"""Choosing the mask of the half-map FSC, and cancelling its computation."""

import threading

from PyQt5.QtWidgets import QMenu
from support.postprocessing import sphere, write_particle_halves
from support.writers import write_map

from expmonitor.analysis.maps import spectra


def fsc_card(runs, opened):
    write_map(write_particle_halves(runs) / "mask.mrc", sphere(48, 14, 8))
    user = opened(runs)
    user.until(lambda: len(user.model.runs) == 3 and all(each.run.volumes for each in user.model.runs))
    user.model.select(str(runs / "emd_1_half_map_2.map"))
    panel = user.tab("Diagnostics")
    user.until(lambda: panel.cards() and panel.cards()[0].chart and "unmasked" in panel.cards()[0].chart.title)
    return user, panel.cards()[0]


def choose(card, text):
    card.mask_button.click()
    menu = card.findChildren(QMenu)[-1]
    next(each for each in menu.actions() if each.text().startswith(text)).trigger()
    menu.close()


def test_the_mask_is_chosen_on_the_card(runs, opened):
    user, card = fsc_card(runs, opened)
    for text, notes in (("mask", ("mask: mask.mrc",)), ("Automatic", ("mask: automatic",)), ("No mask", ())):
        choose(card, text)
        user.until(lambda notes=notes: card.chart and card.chart.notes == notes)


def test_the_computation_is_cancelled_and_started_again(runs, opened, monkeypatch):
    user, card = fsc_card(runs, opened)
    proceed, transform = threading.Event(), spectra.transform
    monkeypatch.setattr(spectra, "transform", lambda data: proceed.wait(30) and transform(data))
    choose(card, "Automatic")
    user.qtbot.waitUntil(lambda: card.task_bar.isVisible() and card.task_bar.bar.value() > 0, timeout=30_000)
    card.task_bar.button.click()
    proceed.set()
    user.until(lambda: card.message.text() == "The computation was cancelled.")
    assert card.task_bar.button.text() == "Compute"
    card.task_bar.button.click()
    user.until(lambda: card.chart and len(card.chart.lines) == 4 and not card.task_bar.isVisible())


def test_a_narrow_card_still_says_who_computed_the_fsc(runs, opened):
    _, card = fsc_card(runs, opened)
    card.resize(320, 250)
    assert (card.title.text(), card.subtitle.text()) == ("Half-map FSC", "unmasked, by expmonitor")
