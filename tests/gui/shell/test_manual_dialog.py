"""The Help menu shows the manual, and its links, images and search work."""

import re

from PyQt5.QtCore import Qt, QUrl
from PyQt5.QtGui import QTextDocument
from support import ROOT

from expmonitor.gui.shell.manual import ManualDialog


def click_link(qtbot, browser, text):
    cursor = browser.document().find(text, 0, QTextDocument.FindFlag.FindCaseSensitively)
    cursor.setPosition(cursor.selectionStart() + 2)
    browser.setTextCursor(cursor)
    qtbot.mouseClick(browser.viewport(), Qt.MouseButton.LeftButton, pos=browser.cursorRect().center())


def test_the_manual_follows_links_to_headings_and_goes_back(opened, qtbot):
    user = opened()
    user.act("manual")
    dialog = user.window.findChild(ManualDialog)
    browser = dialog.browser
    assert dialog.isVisible() and not dialog.isModal() and not dialog.back.isEnabled()
    assert browser.toPlainText().startswith("expmonitor\n") and "512³" in browser.toPlainText()
    click_link(qtbot, browser, "The window")
    click_link(qtbot, browser, "earlier attempts")
    assert browser.source().fileName() == "connecting.md"
    heading = browser.cursorRect(browser.document().find("Reruns, purges and renames"))
    assert browser.verticalScrollBar().value() > 0 and browser.viewport().rect().contains(heading)
    dialog.back.click()
    assert browser.toPlainText().startswith("The window\n")
    dialog.search.setText("workspace")
    first = browser.textCursor().position()
    qtbot.keyClick(dialog.search, Qt.Key.Key_Return)
    assert browser.textCursor().selectedText().lower() == "workspace" and browser.textCursor().position() > first


def test_every_page_and_image_loads(qtbot):
    dialog = ManualDialog(None)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        dialog.browser.setSource(QUrl.fromLocalFile(str(page)))
        assert dialog.browser.document().firstBlock().text() == text.splitlines()[0].removeprefix("# ")
        for image in re.findall(r"!\[[^]]*]\(([^)]+)\)", text):
            loaded = dialog.browser.loadResource(QTextDocument.ResourceType.ImageResource, QUrl(image))
            assert 0 < loaded.width() < dialog.width(), image
    dialog.close()
