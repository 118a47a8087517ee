"""Keeps slices of different boxes and pixel sizes at one scale."""

from __future__ import annotations

from functools import partial

from PyQt5.QtCore import QObject, QRectF

from expmonitor.charts.chart import Picture, Span
from expmonitor.gui.maps.slices import SliceCard
from expmonitor.gui.plot.axes import fitting_scale
from expmonitor.gui.workspace_model import WorkspaceModel


class SameScale(QObject):
    """An Ångström is equally long on all its cards: the box that fits worst sets the scale, and they zoom together."""

    def __init__(self, model: WorkspaceModel, parent: QObject) -> None:
        super().__init__(parent)
        self._cards: list[SliceCard] = []
        self._zoom: tuple[Span, Span] | None = None  # across and up, as shares of a box
        model.zoom_reset.connect(self._forget_zoom)

    def add(self, card: SliceCard) -> None:
        self._cards.append(card)
        card.canvas.resized.connect(self._match_sizes)
        card.canvas.moved.connect(partial(self._follow, card))

    def _pictures(self) -> dict[SliceCard, Picture]:
        return {card: card.chart.picture for card in self._cards if card.chart and card.chart.picture}

    @property
    def has_mixed_units(self) -> bool:
        """Then only those with the same unit are matched."""
        return len({picture.unit for picture in self._pictures().values()}) > 1

    def match(self) -> None:
        """After the cards have been given their slices."""
        self._match_sizes()
        if self._zoom:
            (left, right), (bottom, top) = self._zoom
            for card, picture in self._pictures().items():
                _, width, _, height = picture.extent
                card.zoom_to(((left * width, right * width), (bottom * height, top * height)))

    def _match_sizes(self) -> None:
        pictures = self._pictures()
        fitting = [
            (picture.unit, fitting_scale(picture, QRectF(card.canvas.rect()))) for card, picture in pictures.items()
        ]
        for card, picture in pictures.items():
            card.canvas.limit_scale(min(scale for unit, scale in fitting if unit == picture.unit))

    def _follow(self, card: SliceCard, spans: tuple[Span, Span]) -> None:
        ((left, right), (bottom, top)), (_, width, _, height) = spans, self._pictures()[card].extent
        self._zoom = (left / width, right / width), (bottom / height, top / height)
        self.match()

    def _forget_zoom(self) -> None:
        self._zoom = None
