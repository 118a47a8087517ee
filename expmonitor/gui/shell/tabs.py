"""Lists the tabs, and shows those that apply to the runs in view, or one enlarged chart in their place."""

from collections.abc import Callable
from typing import TypeVar

from PyQt5.QtCore import QTimer
from PyQt5.QtWidgets import QStackedWidget, QTabWidget

from expmonitor.charts.chart import Chart
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.compare.compare_tab import ComparePanel
from expmonitor.gui.compare.parameters_tab import ParametersPanel
from expmonitor.gui.cryoem.classes_tab import ClassesPanel
from expmonitor.gui.cryoem.latent_tab import LatentPanel
from expmonitor.gui.cryoem.micrographs_tab import MicrographsPanel
from expmonitor.gui.cryoem.project_tab import ProjectPanel
from expmonitor.gui.cryoem.tomography_tab import TomographyPanel
from expmonitor.gui.curves.diagnostics_tab import DiagnosticsPanel
from expmonitor.gui.curves.metrics_tab import MetricsPanel
from expmonitor.gui.curves.overview_tab import OverviewPanel
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.jobs.jobs_tab import JobsPanel
from expmonitor.gui.jobs.log_tab import LogPanel
from expmonitor.gui.maps.density_tab import DensityPanel
from expmonitor.gui.media.media_tab import MediaPanel
from expmonitor.gui.panel import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.services import Services
from expmonitor.gui.summary_tab import SummaryPanel
from expmonitor.gui.widgets.builders import GAP, button, column, container, row

# Every tab, in order. To add one, subclass `Panel` and list it here.
PANELS: tuple[type[Panel], ...] = (
    SummaryPanel,
    OverviewPanel,
    MicrographsPanel,
    TomographyPanel,
    MetricsPanel,
    ClassesPanel,
    DensityPanel,
    MediaPanel,
    DiagnosticsPanel,
    ComparePanel,
    LogPanel,
    ParametersPanel,
    LatentPanel,
    JobsPanel,
    ProjectPanel,
)


P = TypeVar("P", bound=Panel)


class EnlargedPanel(Panel):
    """Shows one chart in place of the tabs."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.card = Card(services)
        self.card.legend.most_rows = 6
        back = button("← Back", lambda: self.model.enlarge_requested.emit(None))
        hint = "Drag to pan, scroll to zoom; Esc goes back."
        self.setLayout(column(row(back, hint, None, spacing=12), (self.card, 1), margin=GAP))

    def show_spec(self, spec: ChartSpec) -> None:
        self.card.clear()
        self.card.show_spec(spec)

    def refresh(self) -> None:
        if self.card.spec:
            self.card.show_spec(self.card.spec)

    def cards(self) -> list[Card]:
        return [self.card]


class Tabs(QStackedWidget):
    """Holds the panels, and builds each when it is first shown."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._services, self._model = services, services.model
        self._panels: dict[type[Panel], Panel] = {}
        self._enlarged: EnlargedPanel | None = None
        self._offered: list[type[Panel]] = []
        self._offered_for: tuple[object, bool] = None, False
        self.pages = QTabWidget()
        for kind in PANELS:
            self.pages.addTab(container(column()), kind.title)
        self.pages.currentChanged.connect(lambda index: self._panel_of(PANELS[index]))
        self.pages.tabBarClicked.connect(lambda index: self.show_panel(PANELS[index]))
        self.addWidget(self.pages)
        self._model.changed.connect(self._update)
        services.bridge.has_jobs_changed.connect(self._update)
        self._model.enlarge_requested.connect(self.enlarge)
        self._model.tab_requested.connect(self._show_titled)

    def _panel_of(self, kind: type[P]) -> P:
        if not isinstance(panel := self._panels.get(kind), kind):
            panel = self._panels[kind] = kind(self._services)
            self.pages.widget(PANELS.index(kind)).layout().addWidget(panel)
            panel.show()
        return panel

    @property
    def panel(self) -> Panel:
        """Return the panel that is in view."""
        if self._enlarged and self.currentWidget() is self._enlarged:
            return self._enlarged
        return self._panel_of(PANELS[self.pages.currentIndex()])

    def offers(self, kind: type[Panel]) -> bool:
        """Return whether a tab applies now. The answers are kept, since some look at every metric or run."""
        context, has_jobs = self._model.context, self._services.bridge.has_jobs
        if context is not self._offered_for[0] or has_jobs != self._offered_for[1]:
            self._offered = [each for each in PANELS if each.is_offered(self._services)]
            self._offered_for = context, has_jobs
        return kind in self._offered

    def _update(self) -> None:
        offered = [kind for kind in PANELS if self.offers(kind)]
        # Show new tabs before hiding others, so that one is always visible.
        for index, kind in sorted(enumerate(PANELS), key=lambda pair: pair[1] not in offered):
            if self.pages.isTabVisible(index) != (kind in offered):
                self.pages.setTabVisible(index, kind in offered)
        # The tab that the user chose comes back as soon as a run has something for it.
        wanted = next((kind for kind in offered if kind.title == self._model.preference("tab")), offered[0])
        self.pages.setCurrentIndex(PANELS.index(wanted))
        self._panel_of(wanted)

    def show_panel(self, kind: type[P]) -> P:
        self.enlarge(None)
        self._model.set_preference("tab", kind.title)
        self.pages.setCurrentIndex(PANELS.index(kind))
        return self._panel_of(kind)

    def _show_titled(self, title: str) -> None:
        self.show_panel(next(kind for kind in PANELS if title in ("", kind.title) and self.offers(kind)))

    def run_on(self, kind: type[P], command: Callable[[P], object]) -> None:
        """Show the panel, and run the command once the panel has been laid out."""
        panel = self.show_panel(kind)
        QTimer.singleShot(0, lambda: command(panel))

    def enlarge(self, spec: ChartSpec | None) -> None:
        """Enlarge a chart. With None, or while a chart is enlarged, go back to the tabs."""
        if spec is None or self.currentWidget() is self._enlarged:
            self.setCurrentWidget(self.pages)
            return
        if not self._enlarged:
            self._enlarged = EnlargedPanel(self._services)
            self.addWidget(self._enlarged)
        self._enlarged.show_spec(spec)
        self.setCurrentWidget(self._enlarged)

    def export(self) -> None:
        self.panel.gather_charts(self._ask_how_to_export)

    def _ask_how_to_export(self, charts: list[Chart]) -> None:
        services = self._services
        if charts:
            in_view = [chart.key for chart in self.panel.charts()]
            ExportDialog(self, services, charts, in_view).open()
        else:
            services.messages.show_status("This tab has no chart to export.")
