"""Shows the manual's Markdown pages, which are installed with the package."""

import re
from typing import Any

from PyQt5.QtCore import Qt, QUrl
from PyQt5.QtGui import QImage, QTextBlock, QTextCharFormat, QTextCursor, QTextDocument, QTextTable
from PyQt5.QtWidgets import QDialog, QTextBrowser, QWidget

from expmonitor.gui.widgets.builders import button, column, row, search_box
from expmonitor.model.files import resource

_IMAGE_WIDTH = 820


def _format_heading(block: QTextBlock) -> None:
    """Give a heading the anchor that links use, which Qt's Markdown reader omits, and space around it."""
    cursor, style = QTextCursor(block), block.blockFormat()
    cursor.movePosition(QTextCursor.MoveOperation.NextCharacter, QTextCursor.MoveMode.KeepAnchor)
    anchor = QTextCharFormat()
    anchor.setAnchor(True)
    anchor.setAnchorNames([re.sub(r"[^\w\- ]", "", block.text().lower()).replace(" ", "-")])
    cursor.mergeCharFormat(anchor)
    style.setTopMargin(18)
    style.setBottomMargin(6)
    cursor.setBlockFormat(style)


class _Browser(QTextBrowser):
    def loadResource(self, kind: int, name: QUrl) -> Any:
        """Scale images to the page's width here, since Qt would scale them without smoothing."""
        data = super().loadResource(kind, name)
        if kind != QTextDocument.ResourceType.ImageResource or not data:
            return data
        ratio = self.devicePixelRatioF()
        smooth = Qt.TransformationMode.SmoothTransformation
        image = QImage.fromData(data).scaledToWidth(round(_IMAGE_WIDTH * ratio), smooth)
        image.setDevicePixelRatio(ratio)
        return image


class ManualDialog(QDialog):
    """Shows the manual, starting at the README, whose table links to every page."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Manual")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.browser = _Browser()
        self.browser.document().setDocumentMargin(16)
        self.browser.sourceChanged.connect(self._format_page)
        self.search = search_box("Find on this page", lambda _: self._find(from_start=True))
        self.search.returnPressed.connect(self._find)
        self.back, contents = button("Back", self.browser.backward), button("Contents", self._show_contents)
        self.browser.backwardAvailable.connect(self.back.setEnabled)
        buttons = row(self.back, contents, (self.search, 1), button("Close", self.accept))
        self.setLayout(column(buttons, (self.browser, 1), margin=12))
        self.resize(_IMAGE_WIDTH + 100, 720)
        self._readme = QUrl.fromLocalFile(str(resource("../README.md").resolve()))
        self.browser.setSource(self._readme)

    def _show_contents(self) -> None:
        self.browser.setSource(self._readme.resolved(QUrl("#the-manual")))

    def _find(self, from_start: bool = False) -> None:
        """Select the next match of the search text, continuing from the top after the last one."""
        if from_start or not self.browser.find(self.search.text()):
            self.browser.moveCursor(QTextCursor.MoveOperation.Start)
            self.browser.find(self.search.text())

    def _format_page(self, url: QUrl) -> None:
        document = self.browser.document()
        edit = QTextCursor(document)
        edit.beginEditBlock()  # The page is laid out once, after all the changes.
        for block in map(document.findBlockByNumber, range(document.blockCount())):
            if block.blockFormat().headingLevel():
                _format_heading(block)
        for table in document.rootFrame().childFrames():
            if isinstance(table, QTextTable):
                style = table.format()
                style.setCellPadding(4)
                style.setBorderCollapse(True)
                style.setBorderBrush(self.palette().mid())
                table.setFormat(style)
        edit.endEditBlock()
        self.browser.scrollToAnchor(url.fragment())
