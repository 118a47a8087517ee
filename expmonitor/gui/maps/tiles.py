"""The gallery widget, which shows classes or the images of a stack as a grid of tiles."""

import math
from collections.abc import Callable, Collection
from functools import partial

import numpy as np
from PyQt5.QtCore import QEvent, QPoint, QRect, QSizeF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QHelpEvent, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from PyQt5.QtWidgets import QAbstractScrollArea, QFrame, QToolTip

from expmonitor.charts.chart import Picture
from expmonitor.charts.cryoem.classes import (
    ClassGallery,
    class_table,
    count_text,
    counts_note,
    has_shares,
    resolution_text,
)
from expmonitor.charts.maps.loaded_map import NotFetched, PreviewNotFetched
from expmonitor.gui.plot.images import picture_image
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import ElidedLabel, Slider, button, small_font, tip
from expmonitor.gui.widgets.theme import theme
from expmonitor.gui.widgets.workers import LatestTaskWorker
from expmonitor.model.errors import is_being_written
from expmonitor.model.previews import InView

_SMALLEST, _LARGEST = 40, 320  # pixels a side
_GAP = 3
_CENTRE = int(Qt.AlignmentFlag.AlignCenter)


class Tiles(QAbstractScrollArea):
    """The gallery of the Classes and Density tabs. Its owner lays out `note`, `size_slider` and `fit`.

    Until the user chooses a size, the tiles are as large as they can be with all of them in view.
    """

    picked = pyqtSignal(tuple)  # the class that was clicked, or with Shift a range of classes
    loaded = pyqtSignal()
    view_changed = pyqtSignal()  # other tiles may be in view

    def __init__(self, services: Services, worker: LatestTaskWorker, least_fitted: int = _SMALLEST) -> None:
        super().__init__()
        self._bridge, self._worker, self._least_fitted = services.bridge, worker, least_fitted
        self.gallery: ClassGallery | None = None
        self.message = ""  # shown while there is no gallery
        self.side = least_fitted
        self.resolution_first = False  # write the resolution on a tile whose caption has no room for it
        self.notes_counts = False  # say in the note whether the particle counts are exact
        self.note, self.size_slider = ElidedLabel("muted"), Slider(lambda notch: self._set_side(_SMALLEST + notch))
        self.size_slider.setFixedWidth(110)
        self.fit = button("Fit", lambda: self._set_side(None))
        self._subject: object = None
        self._version: object = None
        self._wanted_side: int | None = None
        self._images: dict[int, QImage] = {}
        self._chosen: Collection[int] = ()
        self._anchor: int | None = None  # where a range starts
        self.setFont(small_font())
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalScrollBar().valueChanged.connect(self.view_changed)

    def load(self, subject: object, version: object, make: Callable[[], ClassGallery]) -> None:
        """Show the gallery that `make` draws on the worker, unless this `version` of `subject` is shown already."""
        if subject != self._subject:
            self._subject, self._version = subject, None
            self._show(None, "Loading…")
        if version != self._version:
            self._version = version
            self._worker.submit(id(self), make, partial(self._arrived, subject))

    def _arrived(self, subject: object, result: ClassGallery | Exception) -> None:
        if subject != self._subject:
            return
        if isinstance(result, ClassGallery):
            self._take_gallery(result)
        else:
            # Any plane of a stack brings its header, which gives the number of images.
            needed = [(result.location, result.file)] if isinstance(result, PreviewNotFetched) else []
            self._bridge.previews.show(self, [InView(file, ((2, 0.0),)) for file in needed])
            self._show(None, self._explain(result))
        self.loaded.emit()

    def _take_gallery(self, result: ClassGallery) -> None:
        self._bridge.previews.show(self, result.previews)
        errors = {str(error): error for error in result.failures.values()}.values()
        problems = list(map(self._explain, errors))
        if errors:
            self._version = None
        is_coming = errors and all(isinstance(each, NotFetched) or is_being_written(each) for each in errors)
        shown = self.gallery
        # The last iteration stays up, under its own number, while the next one's pictures are fetched.
        if not (is_coming and shown and shown.tiles and shown.classes.step != result.classes.step):
            self._show(shown := result)
        iteration = f"Iteration {shown.classes.step:g}" if has_shares(shown.classes) else ""
        counts = counts_note(shown.classes) if self.notes_counts else ""
        self.note.setText(" · ".join(filter(None, (iteration, *problems[:1], shown.note, counts))))

    def _explain(self, error: Exception) -> str:
        if isinstance(error, PreviewNotFetched):
            return self._bridge.outlook(error.location, error.file)
        return self._bridge.fetch(error) if isinstance(error, NotFetched) else str(error)

    def _show(self, gallery: ClassGallery | None, message: str = "") -> None:
        self.gallery, self.message, self._images = gallery, message, {}
        if gallery:
            for number, tile in gallery.tiles.items():
                self._images[number] = picture_image(Picture(tile, (0, 1, 0, 1), (0, 1), gallery.colours))
        else:
            self.note.setText("")
        self._lay_out()

    def show_chosen(self, chosen: Collection[int]) -> None:
        self._chosen = chosen
        self.viewport().update()

    def _set_side(self, side: int | None) -> None:
        self._wanted_side = side
        self._lay_out()

    def _grid(self, side: int) -> tuple[int, int]:
        """Return the number of columns and a row's height. Room is kept for the scroll bar, so it cannot flicker."""
        room = self.width() - self.verticalScrollBar().sizeHint().width()
        panes = self.gallery.panes if self.gallery else 1
        return max(1, room // (side + _GAP)), side * panes + self.fontMetrics().height() + _GAP

    def _height(self, side: int) -> int:
        columns, height = self._grid(side)
        return math.ceil(len(self.gallery.order) / columns) * height if self.gallery else 0

    def _lay_out(self) -> None:
        fitting = (side for side in range(_LARGEST, self._least_fitted, -1) if self._height(side) <= self.height())
        self.side = self._wanted_side or next(fitting, self._least_fitted)
        bar = self.verticalScrollBar()
        bar.setRange(0, max(0, self._height(self.side) - self.height()))
        bar.setPageStep(self.height())
        bar.setSingleStep(self.side // 3)
        self.viewport().update()
        self.size_slider.place(self.side - _SMALLEST, _LARGEST - _SMALLEST)
        self.view_changed.emit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._lay_out()

    def in_view(self) -> slice:
        """Return the part of the gallery's order that can be seen."""
        (columns, height), top = self._grid(self.side), self.verticalScrollBar().value()
        return slice(top // height * columns, ((top + self.height()) // height + 1) * columns)

    def places(self) -> dict[int, QRect]:
        """Return the rectangle of each tile in view, with its caption, by class number."""
        (columns, height), top, seen = self._grid(self.side), self.verticalScrollBar().value(), self.in_view()
        return {
            number: QRect(at % columns * (self.side + _GAP), at // columns * height - top, self.side, height - _GAP)
            for at, number in enumerate(self.gallery.order[seen] if self.gallery else (), seen.start)
        }

    def _picture_area(self, gallery: ClassGallery, number: int, place: QRect) -> QRect:
        """Return where a tile's image is drawn. An image that is not square keeps its shape."""
        room, (across, up) = place.adjusted(0, 0, 0, -self.fontMetrics().height()), gallery.tiles[number].shape
        shape = QSizeF(across * gallery.pixel[0], up * gallery.pixel[1])
        area = QRect(QPoint(), shape.scaled(QSizeF(room.size()), Qt.AspectRatioMode.KeepAspectRatio).toSize())
        area.moveCenter(room.center())
        return area

    def _class_at(self, point: QPoint) -> int | None:
        return next((number for number, place in self.places().items() if place.contains(point)), None)

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self.viewport())
        painter.fillRect(event.rect(), QColor(theme().window))
        painter.setFont(self.font())
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        if not self.gallery:
            painter.setPen(QColor(theme().muted))
            painter.drawText(self.viewport().rect(), _CENTRE | Qt.TextFlag.TextWordWrap, self.message)
            return
        for number, place in self.places().items():
            if place.intersects(event.rect()):
                self._paint_tile(painter, self.gallery, number, place)

    def _paint_tile(self, painter: QPainter, gallery: ClassGallery, number: int, place: QRect) -> None:
        metrics, classes, chosen = self.fontMetrics(), gallery.classes, number in self._chosen
        picture = place.adjusted(0, 0, 0, -metrics.height())
        caption = place.adjusted(0, picture.height(), 0, 0)
        painter.fillRect(place, QColor(theme().accent if chosen else theme().card))
        if number in self._images:
            painter.drawImage(self._picture_area(gallery, number, place), self._images[number])
        elif number in gallery.failures or not classes.volumes[number - 1]:
            painter.setPen(QColor(theme().card if chosen else theme().muted))
            why = "not fetched yet" if isinstance(gallery.failures.get(number), NotFetched) else "no picture"
            painter.drawText(picture, _CENTRE | Qt.TextFlag.TextWordWrap, why)
        count = count_text(classes, [number]) if np.isfinite(classes.shares[number - 1]) else ""
        resolution = resolution_text(classes, number)
        both = " · ".join(filter(None, (count, resolution)))
        has_room = metrics.horizontalAdvance(both) <= place.width() - 4
        painter.setPen(QColor(theme().card if chosen else theme().text))
        painter.drawText(caption, _CENTRE, both if has_room else count)
        self._paint_label(painter, picture, Qt.AlignmentFlag.AlignTop, gallery.name(number))
        if self.resolution_first and resolution and not has_room:
            self._paint_label(painter, picture, Qt.AlignmentFlag.AlignBottom, resolution)
        if chosen:
            painter.setPen(QPen(QColor(theme().accent), 3, join=Qt.PenJoinStyle.MiterJoin))
            painter.drawRect(picture.adjusted(1, 1, -2, -2))

    @staticmethod
    def _paint_label(painter: QPainter, picture: QRect, where: Qt.AlignmentFlag, text: str) -> None:
        box = painter.boundingRect(picture.adjusted(3, 1, 0, 0), int(where), text)
        painter.fillRect(box.adjusted(-3, -1, 2, 0), QColor(0, 0, 0, 110))
        painter.setPen(QColor("white"))
        painter.drawText(box, _CENTRE, text)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton or not self.gallery:
            return
        if (number := self._class_at(event.pos())) is None:
            return
        order = self.gallery.order
        is_range = event.modifiers() & Qt.KeyboardModifier.ShiftModifier and self._anchor in order
        first, last = sorted(map(order.index, (number, self._anchor if is_range else number)))
        self._anchor = number
        self.picked.emit(tuple(order[first : last + 1]))

    def viewportEvent(self, event: QEvent) -> bool:
        if not isinstance(event, QHelpEvent):
            return super().viewportEvent(event)
        lines, gallery = [], self.gallery
        if gallery and (number := self._class_at(event.pos())):
            table = class_table(gallery.classes, (number,), ())
            cells = dict(zip(table.columns, table.rows[0], strict=True)) | {"class": gallery.name(number)}
            if has_shares(gallery.classes):
                lines = [f"{name}: {cell}" for name, cell in cells.items() if cell not in ("", "–")]
            if number in gallery.images and (gallery.levels or gallery.classes.is_2d):
                area, image = self._picture_area(gallery, number, self.places()[number]), gallery.images[number]
                if area.contains(event.pos()):
                    x = (event.x() - area.left()) * image.shape[0] // area.width()
                    y = (area.bottom() - event.y()) * image.shape[1] // area.height()
                    lines.append(f"{gallery.quantity}: {image[x, y]:.5g}")
        QToolTip.showText(event.globalPos(), tip("\n".join(lines)), self)
        return True
