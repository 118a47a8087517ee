"""The tabs. Adding one is a `Panel` and a line here."""

from expmonitor.gui.panels.base import Panel
from expmonitor.gui.panels.compare import Compare
from expmonitor.gui.panels.density import Density
from expmonitor.gui.panels.diagnostics import Diagnostics
from expmonitor.gui.panels.log import LogPanel
from expmonitor.gui.panels.metrics import Metrics
from expmonitor.gui.panels.overview import Overview

PANELS: tuple[type[Panel], ...] = (Overview, Metrics, Density, Diagnostics, Compare, LogPanel)
