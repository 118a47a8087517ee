"""Defines the dialog that saves a tab's charts as a figure, optionally with their data beside it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PyQt5 import sip
from PyQt5.QtCore import QMargins, QRect, QSignalBlocker, QSize, Qt
from PyQt5.QtGui import QImage, QPainter, QPaintEvent
from PyQt5.QtWidgets import QFormLayout, QLineEdit, QSizePolicy, QWidget

from expmonitor.charts.chart import Chart
from expmonitor.export.figures.image_layout import is_map_image
from expmonitor.export.figures.size import JOURNAL_WIDTHS, check_count, default_size
from expmonitor.export.figures.style import (
    FONT_SIZES,
    LEGEND_PLACES,
    Exported,
    FigureStyle,
    Labels,
    identity,
    split_count,
    usual_labels,
)
from expmonitor.export.files import DATA, FIGURES, export, is_only_pixels
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    Checklist,
    ValueComboBox,
    button,
    check,
    column,
    container,
    label,
    number_box,
    row,
)
from expmonitor.gui.widgets.forms import Form, ask_path
from expmonitor.gui.widgets.workers import Workers
from expmonitor.model.errors import MonitorError
from expmonitor.runs.input_files import check_output

_DATA_BESIDE = {".csv": "as CSV", ".json": "as JSON", "": "no"}
_CURVES_BESIDE = {".csv": "as CSV, without pixels", ".json": "as JSON, without pixels", "": "no"}
_PIXELS_BESIDE = {"": "no", ".csv": "every pixel, as CSV", ".json": "every pixel, as JSON"}
_WIDTHS: dict[float | None, str] = {width: f"{name}, {width:g} cm" for width, name in JOURNAL_WIDTHS.items()}
_WIDTHS[None] = "other"
_SIZE = QSize(1120, 630)
_PIXELS = 1400, 1200  # larger than it is shown, so that it is sharp on HiDPI screens
_EDGE = QMargins(2, 2, 2, 2)


def _titles(charts: Sequence[Chart]) -> list[str]:
    """Return the charts' titles, with a note added where titles are equal."""
    counts = Counter(chart.title for chart in charts)
    return [" · ".join([each.title, *(each.notes[:1] if counts[each.title] > 1 else ())]) for each in charts]


def _files(typed: Path, suffix: str, beside: str) -> list[Path]:
    """Return the paths of the figure and its data. The data go to figure.pdf.csv, since figure.csv may be a log."""
    path = typed if typed.suffix.lower() in (*FIGURES, *DATA) else typed.with_name(typed.name + suffix)
    return [path, path.with_name(path.name + beside)] if beside and path.suffix.lower() in FIGURES else [path]


class FigurePreview(QWidget):
    """Shows a figure as it would be saved. The file worker draws it, since only one thread may use matplotlib."""

    def __init__(self, workers: Workers) -> None:
        super().__init__()
        self._workers = workers
        self._request = 0
        self.image, self.message = QImage(), "Drawing…"
        self.setMinimumSize(320, 240)

    def show_message(self, message: str) -> None:
        self._request += 1
        self.image, self.message = QImage(), message
        self.update()

    def show_figure(self, charts: Sequence[Chart], size: tuple[float, float], style: FigureStyle) -> None:
        request = self._request = self._request + 1

        def draw() -> QImage:
            from expmonitor.export.figures.compose import preview

            return QImage.fromData(preview(charts, size, style, _PIXELS))

        def arrived(result: QImage | Exception) -> None:
            if sip.isdeleted(self) or request != self._request:
                return
            self.image, self.message = (QImage(), str(result)) if isinstance(result, Exception) else (result, "")
            self.update()

        self._workers.files.submit(FigurePreview, draw, arrived)

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        if self.image.isNull():
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.message)
            return
        ratio, keep = self.devicePixelRatioF(), Qt.AspectRatioMode.KeepAspectRatio
        page = QRect(self.rect().topLeft(), self.image.size().scaled(self.size().shrunkBy(_EDGE), keep))
        page.moveCenter(self.rect().center())
        painter.drawImage(
            page, self.image.scaled(page.size() * ratio, keep, Qt.TransformationMode.SmoothTransformation)
        )
        painter.setPen(Qt.GlobalColor.gray)
        painter.drawRect(page.adjusted(-1, -1, 0, 0))


class ExportDialog(Form):
    """Asks which of the charts to save, and how. `in_view` has the keys of those that are ticked at first."""

    def __init__(self, parent: QWidget, services: Services, charts: list[Chart], in_view: Sequence[str] = ()) -> None:
        super().__init__(parent, "Export", self._ask, "Save…")
        self._model = model = services.model
        self._workers, self._messages = services.workers, services.messages
        self._charts, self._owner, self._style = charts, parent, model.exported.style
        self._selected = run.location if (run := model.context.selected_run) else ""
        self._offered: dict[str, str] = {}
        self._width: float | None = None  # the width and height are None until the user chooses them
        self._height: float | None = None
        self.chosen = Checklist(_titles(charts), lambda title: True)
        self._tick_first(in_view)
        self._make_fields()
        self._lay_out()
        self.chosen.itemChanged.connect(self._ticks_changed)
        self.chosen.currentRowChanged.connect(self._show_labels)
        self.chosen.setCurrentRow(next(iter(self.chosen.ticked()), 0))
        self._suggest()

    def _tick_first(self, in_view: Sequence[str]) -> None:
        """Tick the charts of the last figure if all are here, or else those in view. Keep a journal's width."""
        keys, last, size = {chart.key for chart in self._charts}, self._model.exported.charts, self._model.figure_size
        is_again = bool(last) and keys.issuperset(last)
        wanted = keys
        if is_again:
            wanted = set(last)
        elif all(in_view) and keys.intersection(in_view):
            wanted = set(in_view)
        self._tick([chart.key in wanted for chart in self._charts])
        if size and (is_again or size[0] in JOURNAL_WIDTHS):
            self._width, self._height = size[0], size[1] if is_again else None

    def _tick(self, ticks: Sequence[bool]) -> None:
        with QSignalBlocker(self.chosen):
            for at, on in enumerate(ticks):
                if item := self.chosen.item(at):
                    item.setCheckState(Qt.CheckState.Checked if on else Qt.CheckState.Unchecked)

    def _tick_all(self, on: bool) -> None:
        self._tick([on] * len(self._charts))
        self._ticks_changed()

    def _make_fields(self) -> None:
        self.preview, self.remark = FigurePreview(self._workers), label(name="muted", wrap=True)
        self.labels = {part: QLineEdit() for part in vars(Labels())}
        for part, box in self.labels.items():
            box.setPlaceholderText("none")
            box.setToolTip(r"Write mathematics between dollar signs, as in $\eta$")
            box.textEdited.connect(partial(self._set_label, part))
        self.entry, self.name = ValueComboBox(lambda name: self._show_name(), letters=28), QLineEdit()
        self.name.setPlaceholderText("left out")
        self.name.textEdited.connect(lambda text: self._restyle(names={**self._style.names, self.entry.value: text}))
        self.place = ValueComboBox(lambda place: self._restyle(legend=place))
        self.place.offer(LEGEND_PLACES, self._style.legend)
        self.caption = check("Notes as a caption", lambda on: self._restyle(caption=on))
        self.caption.setChecked(self._style.caption)
        self.font_size = number_box(*FONT_SIZES, "pt", 0.5)
        self.font_size.setValue(self._style.font_size)
        self.font_size.valueChanged.connect(lambda size: self._restyle(font_size=size))
        self.journal = ValueComboBox(lambda width: self._set_size(width, None), _WIDTHS)
        self.sides = number_box(3, 200, "cm", 0.5), number_box(3, 200, "cm", 0.5)
        self.sides[0].valueChanged.connect(lambda width: self._set_size(width, self._height))
        self.sides[1].valueChanged.connect(lambda height: self._set_size(self.sides[0].value(), height))
        kinds = {suffix: suffix[1:].upper() for suffix in (*FIGURES, *DATA)}
        self.kind, self.beside = ValueComboBox(lambda suffix: self._redraw(), kinds), ValueComboBox(lambda suffix: None)

    def _lay_out(self) -> None:
        fields = QFormLayout()
        for title, box in zip(("Title", "x label", "y label"), self.labels.values(), strict=True):
            fields.addRow(title, box)
        fields.addRow("Legend", row(self.place, None, self.caption))
        fields.addRow("Rename", self.entry)
        fields.addRow("to", self.name)
        fields.addRow("Width", row(self.journal, None, "Font", self.font_size))
        fields.addRow("Size", row(self.sides[0], "by", self.sides[1], None))
        fields.addRow("Format", row(self.kind, None))
        fields.addRow("Data beside it", self.beside)
        ticking = button("All", lambda: self._tick_all(True)), button("None", lambda: self._tick_all(False))
        side = container(column(row("Charts: select one to label it", None, *ticking), (self.chosen, 1), fields))
        side.setFixedWidth(max(420, side.minimumSizeHint().width()))
        whole = container(row(side, (column((self.preview, 1), self.remark), 1), spacing=14))
        whole.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.fields.addRow(whole)
        self.resize(self.screen().availableSize().boundedTo(_SIZE).expandedTo(self.minimumSizeHint()))

    def _picked(self) -> list[Chart]:
        return [self._charts[at] for at in self.chosen.ticked()]

    def _size(self) -> tuple[float, float]:
        return self.sides[0].value(), self.sides[1].value()

    def _show_labels(self) -> None:
        chart = self._charts[self.chosen.currentRow()]
        for (part, box), text in zip(self.labels.items(), vars(self._style.labels_of(chart)).values(), strict=True):
            has_it = part == "title" or not (is_map_image(chart) or chart.bare)
            box.setText((text or "") if has_it else "")
            box.setEnabled(has_it)

    def _set_label(self, part: str, text: str) -> None:
        chart = self._charts[self.chosen.currentRow()]
        typed = self._style.labels.get(identity(chart), Labels())
        typed = replace(typed, **{part: None if text == getattr(usual_labels(chart), part) else text})
        self._restyle(labels={**self._style.labels, identity(chart): typed})

    def _show_name(self) -> None:
        name = self.entry.value or ""
        self.name.setText(self._style.names.get(name, name))

    def _restyle(self, **changes: Any) -> None:
        self._style = replace(self._style, **changes)
        self._redraw()

    def _set_size(self, width: float | None, height: float | None) -> None:
        self._width, self._height = width, height
        self._redraw()

    def _ticks_changed(self) -> None:
        self._height = None  # it suited other charts
        self._suggest()

    def _suggest(self) -> None:
        charts = self._picked()
        pixels = list(map(is_only_pixels, charts))
        offered = _DATA_BESIDE
        if any(pixels):
            offered = _PIXELS_BESIDE if all(pixels) else _CURVES_BESIDE
        if _PIXELS_BESIDE in (offered, self._offered) and offered is not self._offered:
            self.beside.offer(offered, next(iter(offered)))  # asking for curve data does not imply pixel data
        else:
            self.beside.offer(offered)
        self._offered = offered
        names = {name: name for chart in charts for name, _ in (split_count(key.label) for key in chart.legend)}
        self.entry.offer(names)
        for field in (self.entry, self.name, self.place):
            field.setEnabled(bool(names))
        self._show_name()
        lost = [chart.title for chart in charts if not chart.key]
        self.remark.setText(f"A workspace cannot redraw: {', '.join(lost)}." if lost else "")
        self._redraw()

    def _redraw(self) -> None:
        charts, is_figure = self._picked(), self.kind.value in FIGURES
        width, height = default_size(charts, self._style, self._width)
        for box, side in zip(self.sides, (width, self._height or height), strict=True):
            with QSignalBlocker(box):
                box.setValue(side)
        self.journal.offer(_WIDTHS, width if width in _WIDTHS else None)
        for field in (*self.sides, self.journal, self.font_size, self.caption, self.beside):
            field.setEnabled(is_figure)
        if not charts:
            self.preview.show_message("Tick at least one chart.")
        elif not is_figure:
            self.preview.show_message("Only the charts' data are saved.")
        else:
            self.preview.show_figure(charts, self._size(), self._style.with_typed_names(self._model.typed_names))

    def _ask(self) -> None:
        charts, size, style, suffix = self._picked(), self._size(), self._style, self.kind.value
        if not charts:
            raise MonitorError("Tick at least one chart.")
        if suffix in FIGURES:
            check_count(charts)
        # The dialog is gone by the time that a name is chosen.
        model, workers, messages = self._model, self._workers, self._messages
        model.set_exported(replace(model.exported, style=style))
        redrawn = [chart for chart in charts if chart.key]
        exported = Exported(tuple(chart.key for chart in redrawn), self._selected, style)
        style = style.with_typed_names(model.typed_names)
        # If a workspace can redraw only some of the charts, the full size would stretch them.
        kept_size = default_size(redrawn, style, size[0]) if 0 < len(redrawn) < len(charts) else size
        tabled = [chart for chart in charts if not is_only_pixels(chart)] or charts
        files = partial(_files, suffix=suffix, beside=self.beside.value)

        def save(paths: list[Path]) -> list[Path]:
            for path in paths:  # so that no figure is written if its data file is refused
                check_output(path)
            for path, own in zip(paths, (charts, tabled), strict=False):
                export(own, path, size, style=style)
            return paths

        def saved(paths: list[Path]) -> None:
            if paths[0].suffix.lower() in FIGURES:
                model.set_figure_size(kept_size)
                model.set_exported(exported)
            messages.show_status(" and ".join([f"Saved {paths[0]}", *(path.name for path in paths[1:])]))

        def chosen(typed: Path) -> None:
            workers.run_file_task(lambda: save(files(typed)), saved)

        ask_path(self._owner, "Export", f"figure{suffix}", f"{suffix[1:].upper()} (*{suffix})", chosen, files)
