"""The items that a canvas shows over a chart's lines or picture: rules, outlines, captions and the scale bar."""

from collections.abc import Callable

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QPainter, QPainterPath, QPen
from PyQt5.QtWidgets import QGraphicsItem, QGraphicsPathItem

from expmonitor.charts.chart import OUTLINE, Chart
from expmonitor.charts.drawing.marks import scale_bar
from expmonitor.gui.plot.axes import Layout
from expmonitor.gui.plot.painting import colour, pen
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.system import with_key_names

Crosshair = tuple[float | None, float | None]
_CENTRED = int(Qt.AlignmentFlag.AlignCenter)


class Outline(QGraphicsPathItem):
    """An antialiased path in data coordinates."""

    def paint(self, painter: QPainter, *options: object) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.strokePath(self.path(), self.pen())


class Overlays:
    """Keeps a view box's guides, crosshair and outlines in step with its chart."""

    def __init__(self, view: pg.ViewBox, dropped: Callable[[int, float], object]) -> None:
        """`dropped` is called with the index and the new x of a guide that the user has dragged."""
        self._view, self._dropped = view, dropped
        self.are_guides_movable = False
        self._rules: list[pg.InfiniteLine] = []  # reused, so that the garbage collector never has to delete an item
        self._graticule, self._mask = Outline(), Outline()
        for item in (self._graticule, self._mask):
            self._add(item)

    def _add(self, item: QGraphicsItem) -> None:
        item.setZValue(1)
        self._view.addItem(item, ignoreBounds=True)

    def _add_rule(self) -> None:
        rule, index = pg.InfiniteLine(), len(self._rules)
        if self.are_guides_movable:
            rule.sigDragged.connect(lambda _: self._view.getViewWidget().viewport().update())
            rule.sigPositionChangeFinished.connect(lambda moved: self._dropped(index, moved.value()))
        self._rules.append(rule)
        self._add(rule)

    def set_outlines(self, chart: Chart) -> None:
        """Show the chart's outlines, and the outline of its picture's mask."""
        graticule, pieces = QPainterPath(), chart.picture.outline if chart.picture else None
        for x, y in chart.outlines:
            graticule.addPath(pg.arrayToQPath(x, y))
        self._graticule.setPath(graticule)
        ends = np.empty((0, 2)) if pieces is None else pieces.reshape(-1, 2)
        self._mask.setPath(pg.arrayToQPath(*ends.T, connect="pairs"))

    def arrange(self, layout: Layout, crosshair: Crosshair, pixel_ratio: float) -> None:
        """Place the guides and the crosshair, and give every item the theme's colours."""

        def cosmetic(ink: QColor, width: float = 1, style: int = 0) -> QPen:
            made = pen(ink, width, style)
            made.setWidthF(width * pixel_ratio)  # a cosmetic pen's width is in device pixels
            made.setCosmetic(True)
            return made

        self._graticule.setPen(cosmetic(colour(theme().muted, 0.5)))
        self._mask.setPen(cosmetic(colour(OUTLINE), 1.3))
        ink = colour("#e69f00", 0.65) if layout.chart.picture else colour(theme().faint)
        wanted = [(str(axis), at, cosmetic(colour(theme().muted), style=1)) for axis, at, _ in layout.chart.guides]
        wanted += [(axis, at, cosmetic(ink)) for axis, at in zip("xy", crosshair, strict=True) if at is not None]
        while len(self._rules) < len(wanted):
            self._add_rule()
        for index, (rule, (axis, at, stroke)) in enumerate(zip(self._rules, wanted, strict=False)):
            if rule.moving:
                continue
            if self.are_guides_movable:
                rule.setMovable(index < len(layout.chart.guides))
                rule.setHoverPen(cosmetic(colour(theme().failed), 5))  # Its width is also the reach of the pointer.
                stroke = cosmetic(colour(theme().failed), 2) if rule.movable else stroke
                rule.setCursor(Qt.CursorShape.SizeHorCursor if rule.movable else Qt.CursorShape.ArrowCursor)
            rule.setAngle(90 if axis == "x" else 0)
            rule.setPos((layout.to_view(at), 0) if axis == "x" else (0, at))
            rule.setPen(stroke)
        for index, rule in enumerate(self._rules):
            rule.setVisible(index < len(wanted))


def paint_texts(painter: QPainter, layout: Layout, place: Callable[[float, float], QPointF]) -> None:
    """Paint the guides' labels, the captions, and a hint if no data is in view. `place` maps data to pixels."""
    chart, area, metrics = layout.chart, layout.area, layout.metrics
    for axis, at, text in chart.guides:
        painter.setPen(QColor(theme().muted if axis == "x" else theme().text))
        if axis == "x":
            baseline = area.bottom() - 4 if chart.is_high_at(at, layout.y_span) else area.top() + metrics.ascent()
            x, width = place(at, 0).x(), metrics.horizontalAdvance(text) + 4
            painter.drawText(QPointF(x + 4 if area.left() <= x < area.left() + width else x - width, baseline), text)
        else:
            y = place(0, at).y()
            is_at_top = area.top() <= y < area.top() + metrics.ascent()  # A label above it would be cut off.
            painter.drawText(QPointF(area.left() + 6, y + metrics.ascent() if is_at_top else y - 3), text)
    if chart.x_span and (chart.x_span[1] < layout.x_span[0] or chart.x_span[0] > layout.x_span[1]):
        painter.setPen(QColor(theme().muted))
        painter.drawText(area, _CENTRED, with_key_names("No points in this range. Ctrl+0 resets the zoom."))
    painter.setPen(QColor("white"))
    for x, y, text in chart.captions:
        box = QRectF(0, 0, metrics.horizontalAdvance(text) + 4, metrics.height() - 2)
        box.moveCenter(place(x, y))
        painter.fillRect(box, colour("#000000", 0.5))
        painter.drawText(box, _CENTRED, text)


def paint_scale_bar(
    painter: QPainter, area: QRectF, pixels_per_unit: float, unit: str, ink: QColor, background: QColor
) -> float:
    """Paint a scale bar in the bottom left corner of `area`, and return the width that it takes."""
    length, text = scale_bar(area.width() / pixels_per_unit, 200 / pixels_per_unit, unit)
    pixels, metrics = length * pixels_per_unit, painter.fontMetrics()
    box = QRectF(area.left(), 0, pixels + metrics.horizontalAdvance(text) + 18, metrics.height() + 4)
    box.moveBottom(area.bottom())
    painter.fillRect(box, background)
    painter.fillRect(QRectF(box.left() + 6, box.top() + metrics.height() / 2 + 1, pixels, 3), ink)
    painter.setPen(ink)
    painter.drawText(QPointF(box.left() + pixels + 12, box.top() + metrics.ascent() + 2), text)
    return box.width()
