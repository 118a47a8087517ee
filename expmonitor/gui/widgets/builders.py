"""Builds small widgets and layouts. All text goes through these, since Qt would render text that looks like HTML."""

import html
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from PyQt5.QtCore import QObject, QSignalBlocker, QSize, Qt, QTimer, pyqtSignal
from PyQt5.QtGui import QFont, QFontDatabase, QHideEvent, QPainter, QPaintEvent
from PyQt5.QtWidgets import (
    QAbstractSlider,
    QApplication,
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QSplitter,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

GAP = 8  # pixels between cards, and around a tab's contents
L = TypeVar("L", bound=QBoxLayout)
Item = QWidget | QLayout | str | None | tuple[QWidget | QLayout, int]


def tip(text: str) -> str:
    """Return a tooltip that shows the text literally."""
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>" if text else ""


def small_font() -> QFont:
    """Return the font for secondary text."""
    font = QApplication.font()
    font.setPointSizeF(max(7.5, font.pointSizeF() * 0.9))
    return font


def label(text: str = "", name: str = "", wrap: bool = False) -> QLabel:
    """Return a plain-text label. `name` selects its style in the style sheet."""
    widget = QLabel(text)
    widget.setObjectName(name)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setWordWrap(wrap)
    return widget


def message_label(name: str = "muted") -> QLabel:
    """Return a centred label for a message that takes the place of a chart or a picture."""
    widget = label(name=name, wrap=True)
    widget.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return widget


def show_text(widget: QLabel, text: str) -> None:
    """Set a label's text, and hide the label if the text is empty."""
    widget.setText(text)
    widget.setVisible(bool(text))


def text_view(wrap: bool) -> QPlainTextEdit:
    """Return a read-only view of plain text in a fixed-width font."""
    widget = QPlainTextEdit()
    widget.setReadOnly(True)
    widget.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
    if not wrap:
        widget.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
    return widget


def single_shot_timer(parent: QObject, milliseconds: int, action: Callable[[], object]) -> QTimer:
    """Return a timer that calls `action` once, this long after it was last started."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer


class ElidedLabel(QLabel):
    """Shows lines that are shortened when space is short, with the full text as its tooltip."""

    def __init__(self, name: str = "", most_lines: int = 1) -> None:
        super().__init__()
        self._most_lines = most_lines
        self.setObjectName(name)
        self.setTextFormat(Qt.TextFormat.PlainText)

    def setText(self, text: str) -> None:
        if text != self.text():
            super().setText(text)
            self.setToolTip(tip(text))

    def _lines(self) -> list[str]:
        return [line.replace("\n", "; ") for line in self.text().split("\n", self._most_lines - 1)]

    def sizeHint(self) -> QSize:
        metrics, lines = self.fontMetrics(), self._lines()
        return QSize(max(map(metrics.horizontalAdvance, lines)) + 2, metrics.height() * len(lines))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, self.sizeHint().height())

    def shown_text(self) -> str:
        """Return the text that fits. A line that is cut just after an ellipsis of its own does not get a second."""
        lines = (
            self.fontMetrics().elidedText(line, Qt.TextElideMode.ElideRight, self.width()) for line in self._lines()
        )
        return "\n".join(re.sub("…[ ·]*…$", "…", line) for line in lines)

    def paintEvent(self, event: QPaintEvent) -> None:
        QPainter(self).drawText(self.rect(), int(self.alignment()), self.shown_text())


def _filled(layout: L, items: Iterable[Item], margin: int, spacing: int) -> L:
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for item in items:
        part, stretch = item if isinstance(item, tuple) else (item, 0)
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part, stretch)
        else:
            layout.addWidget(label(part, "muted") if isinstance(part, str) else part, stretch)
    return layout


def row(*items: Item, margin: int = 0, spacing: int = 6) -> QHBoxLayout:
    """Return a horizontal layout. A string is a caption, None is a spacer, and a pair is an item with its stretch."""
    return _filled(QHBoxLayout(), items, margin, spacing)


def column(*items: Item, margin: int = 0, spacing: int = 6) -> QVBoxLayout:
    """Return a vertical layout of items as in `row`."""
    return _filled(QVBoxLayout(), items, margin, spacing)


def card_layout(*items: Item) -> QVBoxLayout:
    """Return a vertical layout with the margins of a card."""
    layout = column(*items, spacing=2)
    layout.setContentsMargins(9, 4, 6, 6)
    return layout


def container(layout: QLayout, name: str = "") -> QWidget:
    """Return a widget that holds the layout."""
    widget = QWidget()
    widget.setObjectName(name)
    widget.setLayout(layout)
    return widget


def splitter(*parts: tuple[QWidget | QLayout, int], vertical: bool = False, collapsible: bool = True) -> QSplitter:
    """Return a splitter of these parts, each of which is given with its relative size."""
    widget = QSplitter(Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal)
    widget.setHandleWidth(GAP)
    widget.setChildrenCollapsible(collapsible)
    for part, _ in parts:
        widget.addWidget(container(part) if isinstance(part, QLayout) else part)
    widget.setSizes([size for _, size in parts])
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    """Return a frameless area that the layout fills, and that scrolls if the layout needs more room."""
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    area.setWidget(container(layout))
    return area


def button(text: str, action: Callable[[], object]) -> QPushButton:
    """Return a push button that is never a dialog's default."""
    widget = QPushButton(text)
    widget.setAutoDefault(False)
    widget.clicked.connect(lambda: action())
    return widget


def small_button(text: str, hint: str, action: Callable[[], object]) -> QToolButton:
    """Return a flat button with `hint` as its tooltip and accessible name."""
    widget = QToolButton()
    widget.setObjectName("small")
    widget.setText(text)
    widget.setToolTip(hint)
    widget.setAccessibleName(hint)
    widget.clicked.connect(lambda: action())
    return widget


def check(text: str, action: Callable[[bool], object], hint: str = "") -> QCheckBox:
    """Return a check box that calls `action` when the user clicks it."""
    widget = QCheckBox(text)
    widget.setToolTip(hint)
    widget.clicked.connect(action)
    return widget


def search_box(hint: str, action: Callable[[str], object]) -> QLineEdit:
    """Return a search field that calls `action` whenever its text changes."""
    widget = QLineEdit()
    widget.setObjectName("search")
    widget.setPlaceholderText(hint)
    widget.setClearButtonEnabled(True)
    widget.textChanged.connect(action)
    return widget


def number_box(least: float, most: float, unit: str, step: float = 1.0) -> QDoubleSpinBox:
    """Return a field for a number with one decimal, which reports a typed value only when it is complete."""
    widget = QDoubleSpinBox()
    widget.setDecimals(1)
    widget.setRange(least, most)
    widget.setSingleStep(step)
    widget.setSuffix(f" {unit}")
    widget.setKeyboardTracking(False)
    return widget


class Checklist(QListWidget):
    """Lists texts, each with a check box."""

    def __init__(self, texts: Iterable[str], ticked: Callable[[str], bool]) -> None:
        super().__init__()
        self._items = [QListWidgetItem(text, self) for text in texts]
        for item in self._items:
            item.setCheckState(Qt.CheckState.Checked if ticked(item.text()) else Qt.CheckState.Unchecked)

    def ticked(self) -> dict[int, str]:
        """Return the ticked texts by their position."""
        return {at: item.text() for at, item in enumerate(self._items) if item.checkState()}


class Slider(QSlider):
    """Calls `action` when the slider moves, except when it is moved by `place`."""

    def __init__(self, action: Callable[[int], object], upright: bool = False) -> None:
        super().__init__(Qt.Orientation.Vertical if upright else Qt.Orientation.Horizontal)
        self.valueChanged.connect(action)

    def place(self, value: int, most: int) -> None:
        """Set the range, and the value unless the user is dragging the handle."""
        with QSignalBlocker(self):
            self.setRange(0, most)
            self.setEnabled(most > 0)
            if not self.isSliderDown():
                self.setValue(value)


class ValueComboBox(QComboBox):
    """Offers values under captions, and calls `action` only when the user chooses one."""

    def __init__(
        self, action: Callable[[Any], object], options: Mapping[Any, str] | None = None, letters: int = 0
    ) -> None:
        super().__init__()
        self._options: dict[Any, str] = {}
        self._wanted: Any = None
        self.setMaxVisibleItems(24)
        self.setStyleSheet("combobox-popup: 0")  # otherwise a long list fills the screen
        policy = QComboBox.SizeAdjustPolicy
        self.setSizeAdjustPolicy(policy.AdjustToMinimumContentsLengthWithIcon if letters else policy.AdjustToContents)
        self.setMinimumContentsLength(letters)
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.offer(options or {})
        self.activated.connect(lambda: self.offer(self._options, self.value))
        self.activated.connect(lambda: action(self.value))

    @property
    def value(self) -> Any:
        return list(self._options)[self.currentIndex()] if self._options else None

    def offer(self, options: Mapping[Any, str], *chosen: Any, fallback: Any = None) -> None:
        """Replace the options. Select `chosen` if it is given, or else the last choice whenever it is on offer."""
        self._wanted = chosen[0] if chosen else self._wanted
        wanted = self._wanted
        if wanted not in options:
            wanted = self.value if fallback is None else fallback
        if dict(options) != self._options and not self.view().isVisible():
            self._options = dict(options)
            self.clear()
            self.addItems(self._options.values())
        if wanted in self._options and not self.view().isVisible():
            self.setCurrentIndex(list(self._options).index(wanted))

    def minimumSizeHint(self) -> QSize:
        """Let a wide box shrink, so that a row of them does not take width from the run list."""
        return self.sizeHint().boundedTo(QSize(6 * self.fontMetrics().height(), self.maximumHeight()))

    def showPopup(self) -> None:
        self.view().setMinimumWidth(min(600, self.view().sizeHintForColumn(0) + 30))
        super().showPopup()


class PlayButton(QPushButton):
    """Advances a slider whenever `was_seen` says that the last frame was drawn. It pauses at the end or when hidden."""

    playing_changed = pyqtSignal(bool)

    def __init__(self, slider: QAbstractSlider, frame_ms: int, was_seen: Callable[[], bool]) -> None:
        super().__init__("Play")
        self._slider, self._was_seen = slider, was_seen
        self._timer = QTimer(self)
        self._timer.setInterval(frame_ms)
        self._timer.timeout.connect(self._advance)
        self.clicked.connect(lambda: self.play_or_pause())

    def play_or_pause(self) -> None:
        """Start or stop playing. Starting at the end goes back to the first frame."""
        if self._timer.isActive():
            self._timer.stop()
        else:
            self._timer.start()
            if self._slider.value() == self._slider.maximum():
                self._slider.setValue(0)
        self.playing_changed.emit(self._timer.isActive())
        self.setText("Pause" if self._timer.isActive() else "Play")

    def _advance(self) -> None:
        if self._slider.value() == self._slider.maximum():
            self.play_or_pause()
        elif self._was_seen():
            self._slider.setValue(self._slider.value() + 1)

    def hideEvent(self, event: QHideEvent) -> None:
        if self._timer.isActive():
            self.play_or_pause()
