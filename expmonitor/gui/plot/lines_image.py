"""Caches the drawing of a chart's lines and grid as an image.

The images are stored rotated by 90 degrees. Qt fills a shape row by row, and is far quicker if a row crosses a noisy
curve's outline twice rather than at every peak.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from PyQt5.QtCore import QRectF, QSize, Qt
from PyQt5.QtGui import QColor, QImage, QPainter

from expmonitor.charts.chart import Chart, Span
from expmonitor.gui.plot.axes import Layout
from expmonitor.gui.plot.painting import ChartPainter
from expmonitor.gui.widgets.theme import theme

_QUICK = 16  # up to this many raw curves are redrawn in every frame of a drag
_MARGIN = 0.25  # of the view, on each side of a backdrop
_VIEWS = 1 + 2 * _MARGIN
_MOST_STRETCH = 1.5
_GENTLE_ZOOM = 0.1  # per frame, as from a touchpad; a backdrop would not cover a wheel's larger steps


@contextmanager
def _painting(image: QImage) -> Iterator[QPainter]:
    """Yield a painter for which the rotated image is upright."""
    with QPainter(image) as painter:
        painter.translate(image.width(), 0)
        painter.rotate(90)
        yield painter


def _paste(painter: QPainter, image: QImage, target: QRectF) -> None:
    """Draw the rotated image upright in the target rectangle."""
    painter.save()
    painter.translate(target.bottomLeft())
    painter.rotate(-90)
    painter.scale(target.height() / image.width(), target.width() / image.height())
    painter.drawImage(0, 0, image)
    painter.restore()


def _length(span: Span) -> float:
    return span[1] - span[0]


def _widened(span: Span) -> Span:
    return span[0] - _MARGIN * _length(span), span[1] + _MARGIN * _length(span)


class _Backdrop:
    """An image of the faint raw data in and around a view, which is moved and stretched during a drag."""

    def __init__(self, chart: Chart, layout: Layout, size: tuple[int, int], scale: float) -> None:
        self._view_x, self._y = _widened(layout.view_x), _widened(layout.y_span)
        width, height = round(size[0] * _VIEWS), round(size[1] * _VIEWS)
        self._image = QImage(height, width, QImage.Format.Format_ARGB32_Premultiplied)
        self._image.fill(Qt.GlobalColor.transparent)
        x = layout.to_data(self._view_x[0]), layout.to_data(self._view_x[1])
        with _painting(self._image) as painter:
            ChartPainter(painter, chart, x, self._y, (width, height), scale, _VIEWS).paint_raw()

    def serves(self, layout: Layout) -> bool:
        return all(
            own[0] <= seen[0] and seen[1] <= own[1] and _length(own) / _VIEWS <= _MOST_STRETCH * _length(seen)
            for own, seen in ((self._view_x, layout.view_x), (self._y, layout.y_span))
        )

    def paint(self, painter: QPainter, layout: Layout, size: tuple[int, int]) -> None:
        across, down = size[0] / _length(layout.view_x), size[1] / _length(layout.y_span)
        left, top = (self._view_x[0] - layout.view_x[0]) * across, (layout.y_span[1] - self._y[1]) * down
        target = QRectF(left, top, _length(self._view_x) * across, _length(self._y) * down)
        # When it is squeezed, picking the nearest pixels would drop columns, and a spike with them.
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, target.width() < self._image.height() - 1)
        _paste(painter, self._image, target)


class LinesImage:
    """The image of one chart's lines. It is redrawn only when the layout changes, not when the pointer moves."""

    def __init__(self, chart: Chart) -> None:
        self._chart = chart
        self._has_much_raw = sum(line.raw is not None for line in chart.lines) > _QUICK
        self._image = QImage()
        self._drawn_for: tuple[Layout, float] | None = None
        self._backdrop: _Backdrop | None = None
        self.is_draft = False  # whether the raw data was reused from an earlier frame of a drag

    def paint(self, painter: QPainter, layout: Layout, scale: float) -> None:
        """Paint the lines in the layout's plot area, at `scale` device pixels per logical pixel."""
        size = round(layout.area.width() * scale), round(layout.area.height() * scale)
        if self._drawn_for != (layout, scale):
            self.is_draft = self._has_much_raw and self._is_small_move(layout, scale)
            self._draw(layout, size, scale)
            self._drawn_for = layout, scale
        _paste(painter, self._image, QRectF(layout.area.left(), layout.area.top(), size[0] / scale, size[1] / scale))

    def _is_small_move(self, layout: Layout, scale: float) -> bool:
        if not self._drawn_for:
            return False
        before, scale_before = self._drawn_for
        is_alike = (before.area, scale_before) == (layout.area, scale)
        zoom = _length(layout.view_x) / _length(before.view_x)
        return is_alike and before.view_x != layout.view_x and abs(zoom - 1) <= _GENTLE_ZOOM

    def _draw(self, layout: Layout, size: tuple[int, int], scale: float) -> None:
        grid, (width, height) = QColor(theme().grid), size
        if self._image.size() != QSize(height, width):  # fresh memory for every frame would slow a drag
            self._image = QImage(height, width, QImage.Format.Format_RGB32)
        self._image.fill(QColor(theme().card))
        with _painting(self._image) as painter:
            for at in (at for at, _ in layout.x_ticks if layout.view_x[0] <= at <= layout.view_x[1]):
                x = int((at - layout.view_x[0]) / _length(layout.view_x) * width)
                painter.fillRect(x, 0, round(scale), height, grid)
            for at, _ in layout.y_ticks:
                y = int((layout.y_span[1] - at) / _length(layout.y_span) * height)
                painter.fillRect(0, y, width, round(scale), grid)
            lines = ChartPainter(painter, self._chart, layout.x_span, layout.y_span, size, scale)
            if self.is_draft:
                if not (self._backdrop and self._backdrop.serves(layout)):
                    self._backdrop = _Backdrop(self._chart, layout, size, scale)
                self._backdrop.paint(painter, layout, size)
                lines.paint_lines()
            else:
                self._backdrop = None
                lines.paint()
