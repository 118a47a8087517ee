"""Saves the charts in view as a figure, with their data beside it, but no pixels unasked."""

from __future__ import annotations

from pathlib import Path

from PyQt5.QtWidgets import QDoubleSpinBox, QWidget

from expmonitor.charts.chart import Chart
from expmonitor.charts.export import DATA, FIGURES, export, is_only_pixels
from expmonitor.charts.figure_size import default_size
from expmonitor.errors import MonitorError
from expmonitor.gui.dialogs.forms import Form, ask_path
from expmonitor.gui.messages import Messages
from expmonitor.gui.widgets import Checklist, ValueComboBox, row
from expmonitor.gui.workers import Workers
from expmonitor.gui.workspace_model import WorkspaceModel

_DATA_BESIDE = {".csv": "as CSV", ".json": "as JSON", "": "no"}
_CURVES_BESIDE = {".csv": "as CSV, without pixels", ".json": "as JSON, without pixels", "": "no"}
_PIXELS_BESIDE = {"": "no", ".csv": "every pixel, as CSV", ".json": "every pixel, as JSON"}


class ExportDialog(Form):
    """Asks which of the charts to save, and how."""

    def __init__(
        self, parent: QWidget, model: WorkspaceModel, workers: Workers, messages: Messages, charts: list[Chart]
    ) -> None:
        super().__init__(parent, "Export", self._ask, "Save…")
        self._model, self._workers, self._messages = model, workers, messages
        self._charts, self._owner = charts, parent
        self.chosen = Checklist((chart.title for chart in charts), lambda title: True)
        self.kind = ValueComboBox(
            lambda suffix: self._enable(), {suffix: suffix[1:].upper() for suffix in (*FIGURES, *DATA)}
        )
        self.beside = ValueComboBox(lambda suffix: None)
        self._offered: dict[str, str] = {}
        self.sides = QDoubleSpinBox(), QDoubleSpinBox()
        for box in self.sides:
            box.setRange(3, 200)
            box.setDecimals(1)
            box.setSuffix(" cm")
        self.chosen.itemChanged.connect(self._suggest)
        self._suggest()
        self.fields.addRow("Charts", self.chosen)
        self.fields.addRow("Format", self.kind)
        self.fields.addRow("Size", row(self.sides[0], "by", self.sides[1], None))
        self.fields.addRow("Data beside it", self.beside)

    def _picked(self) -> list[Chart]:
        return [self._charts[at] for at in self.chosen.ticked()]

    def _suggest(self) -> None:
        pixels = list(map(is_only_pixels, self._picked()))
        offered = _DATA_BESIDE if not any(pixels) else _PIXELS_BESIDE if all(pixels) else _CURVES_BESIDE
        if _PIXELS_BESIDE in (offered, self._offered) and offered is not self._offered:
            self.beside.offer(offered, next(iter(offered)))  # a wish for curves is no wish for pixels
        else:
            self.beside.offer(offered)
        self._offered = offered
        for box, side in zip(self.sides, default_size(self._picked()), strict=True):
            box.setValue(side)

    def _enable(self) -> None:
        for field in (*self.sides, self.beside):
            field.setEnabled(self.kind.value in FIGURES)

    def _ask(self) -> None:
        charts, suffix, beside = self._picked(), self.kind.value, self.beside.value
        if not charts:
            raise MonitorError("Tick at least one chart.")
        size = self.sides[0].value(), self.sides[1].value()
        self._model.set_figure_size(size)
        tabled = [chart for chart in charts if not is_only_pixels(chart)] or charts

        def save(path: Path) -> str:
            export(charts, path, size)
            if not beside or path.suffix.lower() not in FIGURES:
                return f"Saved {path}"
            # Not figure.csv: the user was not asked about replacing that, and it may be a log.
            export(tabled, data := path.with_name(path.name + beside))
            return f"Saved {path} and {data.name}"

        def chosen(path: Path) -> None:
            self._workers.run_file_task(lambda: save(path), self._messages.show_status)

        ask_path(self._owner, "Export", f"figure{suffix}", f"{suffix[1:].upper()} (*{suffix})", chosen)
