"""Defines the card that shows what one run logged under one tag at one step, and its gallery of images."""

import math
from collections.abc import Callable
from functools import partial

from PyQt5.QtCore import QEvent, QPoint, QRect, QRectF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QHelpEvent, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from PyQt5.QtWidgets import QStackedWidget, QToolTip, QWidget

from expmonitor.charts.chart import StyledRun
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.gui.media import decoding
from expmonitor.gui.media.decoding import Picture, reduced
from expmonitor.gui.plot.card import MenuCard, remark_label
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    ElidedLabel,
    card_layout,
    label,
    message_label,
    row,
    small_font,
    text_view,
    tip,
)
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.data import Media, media_indices_at

_MARGIN = 3
_MAX_PER_STEP = 64


class Gallery(QWidget):
    """Shows images, of which a click chooses one. Small ones are enlarged by whole factors to stay sharp."""

    clicked = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.pictures: list[Picture] = []
        self.chosen = 0
        self._reduced: dict[int, tuple[float, QImage]] = {}
        self.setFont(small_font())

    def show_pictures(self, pictures: list[Picture]) -> None:
        self.pictures, self._reduced = pictures, {}
        self.chosen = max(0, min(self.chosen, len(pictures) - 1))
        self.update()

    def _caption_height(self) -> int:
        return self.fontMetrics().height() if any(each.media.caption for each in self.pictures) else 0

    def cells(self) -> list[QRect]:
        if not (count := len(self.pictures)):
            return []
        shape = next((each.image.width() / each.image.height() for each in self.pictures if each.image), 1.5)

        def picture_width(columns: int) -> float:
            height = self.height() / math.ceil(count / columns) - self._caption_height()
            return min(self.width() / columns, height * shape)

        columns = max(range(1, count + 1), key=picture_width)
        width, height = self.width() // columns, self.height() // math.ceil(count / columns)
        return [QRect(at % columns * width, at // columns * height, width, height) for at in range(count)]

    def _index_at(self, point: QPoint) -> int | None:
        return next((index for index, cell in enumerate(self.cells()) if cell.contains(point)), None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if (index := self._index_at(event.pos())) is not None:
            self.chosen = index
            self.update()
        self.clicked.emit()

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (index := self._index_at(event.pos())) is not None:
            picture = self.pictures[index]
            QToolTip.showText(event.globalPos(), tip(f"{picture.media.caption[:1000]}\n{picture.remark}".strip()), self)
            return True
        return super().event(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, below = QPainter(self), self._caption_height()
        for index, (picture, cell) in enumerate(zip(self.pictures, self.cells(), strict=True)):
            room = cell.adjusted(_MARGIN, _MARGIN, -_MARGIN, -_MARGIN - below)
            painter.setPen(QColor(theme().muted))
            if picture.image and not room.isEmpty():
                room = self._draw(painter, index, picture.image, room)
            else:
                painter.drawText(room, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, picture.remark)
            caption = " ".join(picture.media.caption[:1000].split())
            caption = self.fontMetrics().elidedText(caption, Qt.TextElideMode.ElideRight, cell.width() - 2 * _MARGIN)
            painter.drawText(
                QRect(cell.x(), room.bottom() + _MARGIN, cell.width(), below), Qt.AlignmentFlag.AlignCenter, caption
            )
            if index == self.chosen and len(self.pictures) > 1:
                painter.setPen(QPen(QColor(theme().text), 1))
                painter.drawRect(room.adjusted(-2, -2, 1, 1))

    def _draw(self, painter: QPainter, index: int, image: QImage, room: QRect) -> QRect:
        """Draw an image in the middle of `room`, and return the rectangle that it covers."""
        ratio = self.devicePixelRatioF()
        scale = ratio * min(room.width() / image.width(), room.height() / image.height())
        if scale < 1:
            if index not in self._reduced or self._reduced[index][0] != scale:
                self._reduced[index] = scale, reduced(image, scale)
            image = self._reduced[index][1]
        factor = max(1, int(scale)) / ratio
        width, height = image.width() * factor, image.height() * factor
        left, top = room.x() + (room.width() - width) // 2, room.y() + (room.height() - height) // 2
        painter.drawImage(target := QRectF(left, top, width, height), image)
        return target.toRect()


def step_text(step_name: str, step: float) -> str:
    return f"{step_name} {step:,.15g}"


class MediaCard(MenuCard):
    """Shows images or text. The heading changes with the contents, so that it never names another step."""

    picked = pyqtSignal()

    def __init__(self, services: Services, actions: dict[str, Callable[[], None]]) -> None:
        super().__init__("Copy or save")
        self._actions = actions
        self._bridge, self._worker = services.bridge, services.workers.slices
        self.location = ""
        self._subject: object = None
        self._asked: object = None
        self._texts: list[Media] = []
        self.swatch, self.title, self.remarks = label(), ElidedLabel("title"), remark_label()
        self.swatch.setFixedSize(10, 10)
        self.gallery, self.text, self.message = Gallery(), text_view(wrap=True), message_label()
        self.body = QStackedWidget()
        for page in (self.message, self.gallery, self.text):
            self.body.addWidget(page)
        heading = row(self.swatch, (self.title, 1), self.menu_button)
        self.setLayout(card_layout(heading, self.remarks, (self.body, 1)))
        self.gallery.clicked.connect(self.picked)
        self.text.cursorPositionChanged.connect(lambda: self.picked.emit() if self.text.hasFocus() else None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.picked.emit()

    def menu_actions(self) -> dict[str, Callable[[], None]]:
        self.picked.emit()  # The actions apply to the card that was picked last.
        return self._actions

    @property
    def chosen(self) -> list[Media]:
        """Return what to copy or save: one image, or the texts in view."""
        pictures = self.gallery.pictures
        return [pictures[self.gallery.chosen].media] if pictures else self._texts

    def show_run(self, owner: StyledRun, tag: str, step: float) -> None:
        """Show the run's newest media under a tag, up to a step."""
        run, logged = owner.run, owner.run.media[tag]
        self.location = run.location
        self.title.setText(owner.label)
        if (style := f"background: {owner.colour}; border-radius: 5px") != self.swatch.styleSheet():
            self.swatch.setStyleSheet(style)
        if not (places := media_indices_at(logged, step)):
            self.show_message(f"Nothing until {step_text(run.step_name, logged[0].step)}.")
            return
        if (subject := (run.location, run.attempts, tag)) != self._subject:
            self.show_message("")
        items = [logged[at] for at in places[-_MAX_PER_STEP:]]
        heading = step_text(run.step_name, items[0].step).capitalize()
        if len(places) > len(items):
            heading += f" · the last {len(items)} of {len(places):,}"
        pending = {
            each.file: self._bridge.fetch(NotFetched(run.location, each.file)) for each in items if each.version is None
        }
        if (asked := (subject, items, heading, pending)) == self._asked:
            return
        self._subject, self._asked = subject, asked
        if not items[0].is_text:
            self._submit(partial(decoding.pictures, items), heading, partial(self._show_pictures, pending))
        elif pending:
            self.show_message(next(iter(pending.values())), heading)
        else:
            self._submit(partial(decoding.text, items), heading, partial(self._show_text, items))

    def _submit(self, work: Callable[[], object], heading: str, show: Callable[..., None]) -> None:
        subject = self._subject

        def arrived(result: object) -> None:
            if subject != self._subject:
                return
            if isinstance(result, Exception):
                self._display(self.message, heading)
                self.message.setText(str(result))
                self._asked = None
            else:
                show(heading, result)

        self._worker.submit(id(self), work, arrived)

    def show_message(self, message: str, heading: str = "") -> None:
        """Show a message instead of media, and ignore any result that is still being decoded."""
        self._subject = self._asked = None
        self.message.setText(message)
        self._display(self.message, heading)

    def _display(self, page: QWidget, *remarks: str) -> None:
        if page is not self.gallery:
            self.gallery.show_pictures([])
        if page is not self.text:
            self._texts = []
        self.body.setCurrentWidget(page)
        self.remarks.setText(" · ".join(filter(None, remarks)))
        self.menu_button.setEnabled(page is not self.message)

    def _show_pictures(self, pending: dict[str, str], heading: str, pictures: list[Picture]) -> None:
        self.gallery.show_pictures(
            [each._replace(remark=pending.get(each.media.file, each.remark)) for each in pictures]
        )
        if any(each.remark and not each.image for each in pictures):  # the error may be temporary
            self._asked = None
        sizes = {each.remark for each in pictures if each.image}
        count = f"{len(pictures)} images" if 1 < len(pictures) < _MAX_PER_STEP else ""
        self._display(self.gallery, heading, count, sizes.pop() if len(sizes) == 1 else "")

    def _show_text(self, items: list[Media], heading: str, result: tuple[str, bool]) -> None:
        text, is_cut = result
        self._texts = items
        if text != self.text.toPlainText():
            line = self.text.verticalScrollBar().value()
            self.text.setPlainText(text)
            self.text.verticalScrollBar().setValue(line)
        self._display(self.text, heading, f"the first {decoding.MAX_CHARACTERS:,} characters" if is_cut else "")
