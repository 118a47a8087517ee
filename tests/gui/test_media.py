import struct
import zlib

import numpy as np
import pytest
from PyQt5.QtWidgets import QApplication, QMenu
from support.logged_media import append, encoded, grey, image, scalar, strings

from expmonitor.gui.media import decoding
from expmonitor.model.data import Media


def levels(tab):
    return [[each.image and each.image.pixelColor(0, 0).red() for each in card.gallery.pictures] for card in tab.shown]


def media_tab(opened, folder, count):
    driver = opened(folder)
    driver.until(lambda: len(driver.model.runs) == count and None not in driver.steps())
    driver.act("all")
    return driver, driver.tab("Media")


def test_the_slider_follows_until_moved_and_each_run_says_its_own_step(tmp_path, opened):
    runs = tmp_path / "runs"
    append(runs / "a", *((step, image("x", grey(step))) for step in (10, 20, 30)))
    append(runs / "b", (15, image("x", grey(15))))
    append(runs / "c", (1, scalar("loss", 1)))
    driver, tab = media_tab(opened, runs, 3)
    assert levels(tab) == [[30], [15]]
    assert [card.remarks.text() for card in tab.shown] == ["Step 30 · 6 × 4", "Step 15 · 6 × 4"]
    assert tab.note.text() == "Nothing under this tag in c"
    assert driver.model.context.compared[1].colour in tab.shown[1].swatch.styleSheet()
    append(runs / "a", (40, image("x", grey(40))))
    driver.until(lambda: levels(tab) == [[40], [15]])
    tab.slider.setValue(0)
    append(runs / "a", (50, image("x", grey(50))))
    driver.until(lambda: tab.steps == [10, 15, 20, 30, 40, 50])
    assert (levels(tab), tab.position.text()) == ([[10], []], "Step 10")
    assert tab.shown[1].message.text() == "Nothing until step 15."
    driver.act("newest_media")
    driver.until(lambda: levels(tab) == [[50], [15]])


def test_a_small_image_is_enlarged_to_equal_sharp_squares(tmp_path, opened):
    append(tmp_path / "run", (1, image("x", encoded([[10, 90], [90, 10]]))))
    driver, tab = media_tab(opened, tmp_path / "run", 1)
    assert driver.tabs()[0] == "Media"
    shot = tab.shown[0].gallery.grab().toImage()
    line = [shot.pixelColor(x, shot.height() // 3).red() for x in range(shot.width())]
    assert line.count(10) == line.count(90) > 100
    assert len(set(line)) == 3  # with the background


def test_a_bad_image_costs_only_its_place_and_the_clicked_one_is_copied_and_saved(tmp_path, opened):
    append(tmp_path / "run", (1, strings("x", "images", [b"6", b"4", grey(1), grey(2)[:40], grey(3)])))
    driver, tab = media_tab(opened, tmp_path / "run", 1)
    gallery = tab.shown[0].gallery
    assert levels(tab) == [[1, None, 3]]
    assert "damaged" in gallery.pictures[1].remark
    driver.mouse(gallery, gallery.cells()[2].center())
    QApplication.clipboard().clear()
    driver.act("copy_media")
    driver.until(lambda: not QApplication.clipboard().image().isNull())
    copied = QApplication.clipboard().image()
    assert (copied.width(), copied.pixelColor(0, 0).red()) == (6, 3)
    tab.shown[0].menu_button.click()
    menu = tab.shown[0].findChild(QMenu)
    menu.actions()[1].trigger()
    menu.close()
    driver.save_as(tmp_path / "from_menu.png")
    driver.act("save_media")
    driver.save_as(tmp_path / "saved.png")
    assert (tmp_path / "saved.png").read_bytes() == (tmp_path / "from_menu.png").read_bytes() == grey(3)


def test_text_stays_plain_and_is_cut_at_the_limit(tmp_path, opened):
    markup = "<a href='x'><b>bold</b></a>"
    append(
        tmp_path / "run", *((at, strings("x", "text", [t.encode()])) for at, t in enumerate([markup, "é " * 30_000]))
    )
    driver, tab = media_tab(opened, tmp_path / "run", 1)
    (card,) = tab.shown
    assert (card.text.toPlainText(), card.remarks.text()) == ("é " * 25_000, "Step 1 · the first 50,000 characters")
    tab.slider.setValue(0)
    driver.until(lambda: card.text.toPlainText() == markup)


def picture(data):
    return decoding.pictures([Media("x", "file", (1,), lambda: data)])[0]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP", "WEBP"])
def test_raster_formats(qapp, kind):
    found = picture(encoded(np.full((4, 6, 3), 128), kind))
    assert (found.remark, found.image.pixelColor(0, 0).red()) == ("6 × 4", pytest.approx(128, abs=2))


def test_other_formats_and_too_many_pixels_are_refused(qapp):
    assert "not PNG" in picture(b'<svg xmlns="http://www.w3.org/2000/svg" width="4" height="4"/>').remark
    small = grey(1)
    header = b"IHDR" + struct.pack(">II", 60_000, 50_000) + small[24:29]
    found = picture(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    assert "60,000 × 50,000 pixels, over the limit" in found.remark


def test_a_large_image_is_kept_reduced_under_its_true_size(qapp):
    found = picture(encoded(np.zeros((2000, 8000))))
    assert (found.remark, found.image.width(), found.image.height()) == ("8,000 × 2,000", 4000, 1000)
