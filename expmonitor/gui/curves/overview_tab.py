"""Defines the Overview tab, which shows the ticked runs' main charts above the selected run's map."""

from dataclasses import replace

from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.job_text import summary_text
from expmonitor.charts.curves.single_values import SingleValue, single_value, without_single_values
from expmonitor.charts.maps import slices
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.cryoem.job_sheet import JobSheet, SummaryLine
from expmonitor.gui.curves.failure import FailureView
from expmonitor.gui.maps.slices import ContrastCard, ContrastControls, OrthogonalSlices
from expmonitor.gui.panel import ONLY_VALUES, ChartPage
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import GAP, ElidedLabel, button, column, container, row
from expmonitor.model.meaning import SeriesRole
from expmonitor.model.states import State


class ChartsAndMap(ChartPage):
    """Holds a grid of charts and the slices of the selected run's map, which a subclass lays out."""

    def __init__(self, services: Services, least: tuple[int, int]) -> None:
        super().__init__(services, least)
        self.map_view = services.map_view
        self._drawn_from: object = None
        self.contrast = ContrastControls(self.map_view)
        self.orthogonal = OrthogonalSlices(services, self.contrast)
        self.name, self.version = ElidedLabel("title"), ElidedLabel("muted")
        self.newest = button("Show the newest", self.map_view.reset)
        controls = ContrastCard(self.contrast, self.name, self.version, self.newest)
        self.maps = container(row(*((each, 1) for each in self.orthogonal.slices), (controls, 1), spacing=GAP))
        self.map_view.changed.connect(self._map_changed)

    def _map_changed(self) -> None:
        if self.isVisible():
            self._show_map()
        else:
            self.invalidate()

    def _show_charts(self, charts: list[ChartSpec], singles: list[SingleValue], otherwise: str) -> None:
        """Show the pinned charts and then these, or else say why there are none."""
        context, specs = (
            self.model.context,
            list(dict.fromkeys([*map(catalogue.parse_key, self.model.pinned), *charts])),
        )
        if singles:
            otherwise = ONLY_VALUES
        elif not (context.listed or context.selected):
            otherwise = "No run matches the filter." if context.all_runs else "Looking for runs…"
        # Curves depend only on the compared runs, so changes to other runs redraw nothing.
        if all(spec.kind in catalogue.PROGRESS_KINDS for spec in specs):
            context = replace(context, ticked=context.compared, scope=None, listed=(), all_runs=(), unbrushed=())
        if (drawn_from := (specs, otherwise, context)) != self._drawn_from:
            self._drawn_from = drawn_from
            self.grid.show_items(specs, otherwise)

    def _map_owner(self) -> StyledRun | None:
        """Return the run whose map is shown, which is the selected one if its curves are shown too."""
        context = self.model.context
        return context.selected if context.selected in context.compared else None

    def _show_map(self) -> None:
        owner, map_view = self._map_owner(), self.map_view
        volume = map_view.volume(owner.run) if owner else None
        self.maps.setVisible(bool(volume and not volume.stack))
        if not (owner and volume) or volume.stack:
            return
        self.name.setText(owner.label)
        self.version.setText(slices.caption("", volume, owner.run.step_name))
        self.newest.setVisible(map_view.step is not None)
        self.orthogonal.show_volume(owner.run.location, volume)


def _charts_and_values(context: PlotContext) -> tuple[list[ChartSpec], list[SingleValue]]:
    """Return the Overview's charts, and the single values that are shown above them."""
    charts, singles = without_single_values(context, pages.overview_specs(context))
    # A job of a known type lists its own headline values. For other runs, any single value may be the result.
    untyped = {name for each in context.compared if each.run.headlines is None for name in each.run.series}
    untyped = set(context.meanings.distinct(untyped))
    untyped -= {name for name in untyped if context.meanings.of(name).role == SeriesRole.COUNTER}
    others = (single_value(context, name) for name in untyped.difference(each.name for each in singles))
    by_name = {each.name: each for each in others if each}
    singles += [by_name[name] for name in context.meanings.in_order(by_name)]
    return charts, singles


class OverviewPanel(ChartsAndMap):
    """Shows the pinned charts, followed by those that suit the runs."""

    title = "Overview"

    @staticmethod
    def applies(context: PlotContext) -> bool:
        run = context.selected_run
        if context.metrics or not run or run.state == State.FAILED:
            return True
        return bool(not (run.volumes or run.media) or run.project or summary_text(run))

    def __init__(self, services: Services) -> None:
        super().__init__(services, (310, 150))
        self.head, self.sheet = SummaryLine(), JobSheet(services)
        self.failure = FailureView(services)
        parts = self.failure, self.head, self.value_tiles, (self.grid, 9), (self.sheet, 9), (self.maps, 4)
        self.setLayout(column(*parts, margin=GAP, spacing=GAP))
        for part in (self.failure, self.head, self.sheet, self.maps):
            part.hide()  # Shown all at once before the first refresh, they would make the window taller.

    def refresh(self) -> None:
        self._show_map()
        self.failure.refresh()
        self._choose_then(_charts_and_values, lambda chosen: self._show_chosen(*chosen))

    def _show_chosen(self, charts: list[ChartSpec], singles: list[SingleValue]) -> None:
        context = self.model.context
        evidence = context.selected.run.evidence if context.selected else ""
        self._show_charts(charts, singles, evidence or "These runs have no curves.")
        self.value_tiles.show_values(singles, is_alone=not self.grid.items)
        run = context.selected_run if context.selected in context.compared else None
        self.head.show_run(run)
        is_bare_job = bool(run and (run.kind or run.project) and not self.grid.items)
        self.grid.setVisible(not is_bare_job)
        self.sheet.setVisible(is_bare_job)
        if run and is_bare_job:
            self.sheet.show_run(run)
