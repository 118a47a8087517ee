"""Every tab, in order. Adding one is a `Panel` and a line here."""

from expmonitor.gui.panels.base import Panel
from expmonitor.gui.panels.classes import ClassesPanel
from expmonitor.gui.panels.compare import ComparePanel
from expmonitor.gui.panels.density import DensityPanel
from expmonitor.gui.panels.diagnostics import DiagnosticsPanel
from expmonitor.gui.panels.jobs import JobsPanel
from expmonitor.gui.panels.latent import LatentPanel
from expmonitor.gui.panels.log import LogPanel
from expmonitor.gui.panels.media import MediaPanel
from expmonitor.gui.panels.metrics import MetricsPanel
from expmonitor.gui.panels.micrographs import MicrographsPanel
from expmonitor.gui.panels.overview import OverviewPanel
from expmonitor.gui.panels.parameters import ParametersPanel
from expmonitor.gui.panels.project import ProjectPanel

PANELS: tuple[type[Panel], ...] = (
    OverviewPanel,
    MicrographsPanel,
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

# Ctrl+1 to Ctrl+9. Hands learn them, so they stay as they are wherever a new tab goes.
NUMBERED: tuple[type[Panel], ...] = (
    OverviewPanel,
    MetricsPanel,
    DensityPanel,
    DiagnosticsPanel,
    ComparePanel,
    LogPanel,
    ClassesPanel,
    MicrographsPanel,
    ParametersPanel,
)
