"""Defines the base classes of tabs, which redraw only when they are visible and something has changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from PyQt5.QtGui import QShowEvent
from PyQt5.QtWidgets import QWidget

from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.spec import ChartSpec
from expmonitor.export.class_files import check_outside
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import CardGrid
from expmonitor.gui.plot.value_tiles import ValueTiles
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.forms import ask_path, confirm_replacing
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted

T = TypeVar("T")
MANY_METRICS, MANY_RUNS = 300, 12  # Choosing charts for this many would stall the window.


class Control(Enum):
    """Names a group of toolbar controls and menu items that only some charts use."""

    CURVES = auto()  # x, smoothing and log y
    GROUP = auto()


@dataclass(frozen=True)
class Command:
    """Describes a tab's action. Its menu has it while the tab is in view, and the action list while it is offered."""

    name: str  # the key in `Menus.actions`
    menu: Literal["File", "Jobs", "View"]
    text: str
    run: Callable[[Any], object]  # called with the panel


class Panel(QWidget):
    """The base class of tabs. A subclass defines `title`, `applies` and `refresh`, and `cards` if it has charts."""

    title: ClassVar[str]
    commands: ClassVar[tuple[Command, ...]] = ()

    @staticmethod
    def applies(context: PlotContext) -> bool:
        """Return whether the runs in the context have anything for this tab."""
        raise NotImplementedError

    @classmethod
    def is_offered(cls, services: Services) -> bool:
        """Return whether the tab is shown. A tab that does not depend on the runs overrides this, not `applies`."""
        return cls.applies(services.model.context)

    def __init__(self, services: Services) -> None:
        super().__init__()
        self.services = services
        self.model, self.workers, self.messages = services.model, services.workers, services.messages
        self._stale = True
        self.model.changed.connect(self.invalidate)

    @property
    def controls(self) -> tuple[Control, ...]:
        """Return the controls that affect the charts in view."""
        specs = [card.spec for card in Card.shown_in(self) if card.spec]
        return tuple(Control) if any(spec.kind in catalogue.PROGRESS_KINDS for spec in specs) else ()

    def refresh(self) -> None:
        raise NotImplementedError

    def invalidate(self) -> None:
        """Refresh now if the tab is visible, or else when it is next shown."""
        self._stale = not self.isVisible()
        if not self._stale:
            self.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        if self._stale:
            self.invalidate()

    def ask_path_outside_jobs(self, title: str, name: str, kinds: str, save: Callable[[Path], object]) -> None:
        """Ask where to save a selection. A file in a job's folder is refused before the user is asked to replace it."""

        def check_then_save(path: Path) -> None:
            check = partial(check_outside, path, self.model.context.all_runs)
            self.workers.run_file_task(check, lambda _: confirm_replacing(self, [path], partial(save, path)))

        ask_path(self, title, name, kinds, check_then_save, lambda path: [])

    def cards(self) -> list[Card]:
        return []

    def charts(self) -> list[Chart]:
        """Return the charts as they are shown, for export."""
        return [chart for card in self.cards() for chart in card.as_shown()]

    def gather_charts(self, then: Callable[[list[Chart]], object]) -> None:
        """Pass the charts to export to `then`. A tab that must first build them overrides this."""
        then(self.charts())

    def specs(self) -> list[ChartSpec]:
        """Return the specs of the charts, which a workspace stores."""
        return [card.spec for card in self.cards() if card.spec]


ONLY_VALUES = "These are single values. Click one for a chart of it."


class GridPanel(Panel):
    """Shows a `grid` of charts, which a subclass lays out and fills. It also exports the charts out of view."""

    def __init__(self, services: Services, least: tuple[int, int]) -> None:
        super().__init__(services)
        self.grid = CardGrid(services, least)

    def cards(self) -> list[Card]:
        return self.grid.cards

    def _specs_to_export(self) -> list[ChartSpec]:
        """Return the specs of all charts that are not in a collapsed section."""
        return list(self.grid.items)

    def gather_charts(self, then: Callable[[list[Chart]], object]) -> None:
        specs, context, zoom = self._specs_to_export(), self.model.context, self.model.zoom
        shown = {card.spec: chart for card in self.cards() for chart in card.as_shown()}
        problems: list[str] = []

        def build() -> list[Chart]:
            charts = []
            for spec in specs:
                try:
                    chart = shown.get(spec) or catalogue.build(spec, context)
                except NotFetched as missing:
                    problems.append(f"{missing.file} has not been fetched.")
                except MonitorError as error:
                    problems.append(str(error))
                else:
                    if zoom and chart.progress and not chart.own_x and spec not in shown:
                        chart = replace(chart, x_limits=zoom)
                    if not chart.is_empty:
                        charts.append(chart)
            return charts

        def built(charts: list[Chart]) -> None:
            if problems:
                self.messages.show_status(f"{counted(len(problems), 'chart')} cannot be exported. {problems[0]}")
            then(charts)

        self.workers.run_file_task(build, built)


class ChartPage(GridPanel):
    """Shows a grid of charts with the runs' single values above it."""

    def __init__(self, services: Services, least: tuple[int, int]) -> None:
        super().__init__(services, least)
        self.value_tiles = ValueTiles(self.model)
        self._choices_begun = self._choice_shown = 0

    def _choose_then(self, choose: Callable[[PlotContext], T], show: Callable[[T], object]) -> None:
        """Pass `choose`'s result for the current context to `show`. With much to choose from, a worker calls it."""
        self._choices_begun += 1
        context, number = self.model.context, self._choices_begun

        def show_unless_outdated(chosen: T) -> None:
            if number > self._choice_shown:
                self._choice_shown = number
                show(chosen)

        if len(context.metrics) < MANY_METRICS and len(context.compared) < MANY_RUNS:
            show_unless_outdated(choose(context))
        else:
            done = self.messages.or_report(show_unless_outdated)
            self.workers.charts.submit(id(self), lambda: choose(context), done)

    def _specs_to_export(self) -> list[ChartSpec]:
        """Return the grid's specs, or charts of the single values if the page has nothing else."""
        if self.grid.sections:
            return super()._specs_to_export()
        return [catalogue.metrics(each.name) for each in self.value_tiles.values]

    def specs(self) -> list[ChartSpec]:
        return self._specs_to_export()
