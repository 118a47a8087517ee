"""The Tilt series tab: a row for each series, its values against angle or dose, and slices of its tomogram."""

from functools import partial
from typing import Any

from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.lineage import relatives
from expmonitor.charts.cryoem.tomography import measure_titles, slice_chart
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.tables import ReportTable
from expmonitor.gui.panel import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import GAP, Slider, ValueComboBox, column, container, row, splitter
from expmonitor.gui.widgets.table import TableView
from expmonitor.model.data import Table
from expmonitor.model.previews import PreviewRequest
from expmonitor.model.run import Run
from expmonitor.model.tomography import Tomogram

_SLIDER_STEPS = 1000
_AGAINST = {"angle": "against tilt angle", "dose": "against dose"}


def _rounded(table: Table, column: str) -> list[Any]:
    return [round(cell, 2) if isinstance(cell, float) else cell for cell in table.column(column)]


class TomographyPanel(Panel):
    """Shows the selected job's tilt series, and the tomograms that it or a related job made of the chosen one."""

    title = "Tilt series"

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return context.selected_run is not None and context.selected_run.tomography is not None

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._chosen = ""
        self._tomograms: dict[str, tuple[Run, Tomogram]] = {}  # of the chosen series, by location
        self.table = TableView(self.workers.tables)
        self.table.selectionModel().currentRowChanged.connect(lambda index: self._choose(index.row()))
        self.values, self.slice = Card(services), Card(services)
        self.slice.canvas.is_slice = True
        self.measure = ValueComboBox(lambda _: self._show_values())
        self.against = ValueComboBox(lambda _: self._show_values(), _AGAINST)
        self.tomogram = ValueComboBox(lambda _: self._show_slice())
        self.plane = ValueComboBox(lambda _: self._show_slice(), {2: "xy", 1: "xz"})
        self.position = Slider(lambda _: self._show_slice())
        self.position.place(_SLIDER_STEPS // 2, _SLIDER_STEPS)
        self.position.setToolTip("The position of the slice")
        self._slice_side = container(column(row(self.tomogram, self.plane, (self.position, 1)), (self.slice, 1)))
        charts = row((column(row(self.measure, self.against, None), (self.values, 1)), 1), (self._slice_side, 1))
        parts = splitter((charts, 2000), (self.table, 1000), vertical=True, collapsible=False)
        self.setLayout(column(parts, margin=GAP))

    def cards(self) -> list[Card]:
        return [self.values, self.slice]

    def refresh(self) -> None:
        if not ((run := self.model.context.selected_run) and run.tomography):
            return
        names, table = [each.name for each in run.tomography.series], run.tables["tilt_series"]
        self._chosen = self._chosen if self._chosen in names else names[0]
        self.table.show_table(lambda: ReportTable.from_columns({name: _rounded(table, name) for name in table.names}))
        self.measure.offer(measure_titles(run.tomography))
        self._show_series(run)

    def _choose(self, at: int) -> None:
        if at >= 0 and (run := self.model.context.selected_run):
            self._chosen = self.table.as_shown().rows[at][0]
            self._show_series(run)

    def _show_series(self, run: Run) -> None:
        self._tomograms = {
            f"{job.location}/{each.file}": (job, each)
            for job in (run, *relatives(run, self.model.context.all_runs))
            for each in (job.tomography.tomograms if job.tomography else ())
            if each.name == self._chosen
        }
        self.tomogram.offer({key: f"{job.name} {each.title}".strip() for key, (job, each) in self._tomograms.items()})
        self._slice_side.setVisible(bool(self._tomograms))
        self._show_values()
        self._show_slice()

    def _show_values(self) -> None:
        measure, x = self.measure.value or "", self.against.value
        self.values.show_spec(ChartSpec("tilts", measure=measure, x=x, series=self._chosen))

    def _show_slice(self) -> None:
        """Show a plane of the tomogram, and request just that plane if it is still on its host."""
        if (key := self.tomogram.value) not in self._tomograms:
            self.slice.clear()
            return
        (run, tomogram), bridge = self._tomograms[key], self.services.bridge
        plane = self.plane.value, self.position.value() / _SLIDER_STEPS

        def show(result: Chart | Exception | None) -> None:
            if key != self.tomogram.value:
                return
            if result is not None:
                self.slice.show_result(result)
                return
            fault = next((str(each) for each in run.faults if each.file == tomogram.file), "")
            message = fault or bridge.outlook(run.location, tomogram.file, "the slice")
            self.slice.show_message(message, title=tomogram.name)
            if monitor := bridge.remote_monitor(run.location):
                monitor.request_preview(tomogram.file, PreviewRequest((plane,)))

        self.workers.slices.submit(id(self), partial(slice_chart, tomogram, *plane), show)
