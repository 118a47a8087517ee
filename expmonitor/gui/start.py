"""Defines the options that the command line passes to the window, without importing Qt."""

from dataclasses import dataclass, field
from pathlib import Path

from expmonitor.model.location import Location
from expmonitor.monitor.alert_delivery import AlertSettings
from expmonitor.sync.hosts.host import Settings

QT_REMEDY = "Check $DISPLAY, and that Qt's system libraries are installed: scripts/setup names them."


@dataclass(frozen=True)
class StartOptions:
    """Holds the settings, locations and workspace that the window opens with."""

    settings: Settings
    locations: tuple[Location, ...] = ()
    workspace: Path | None = None
    where: str = ""
    offline: bool = False
    interval: float | None = None
    notices: bool = True
    demo: bool = False
    alerts: AlertSettings = field(default_factory=AlertSettings)  # in addition to the saved ones
