"""Opens the window with the command line's options. Qt is imported late, so that this can say why it will not start."""

import gc
import importlib.util
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from expmonitor.model.errors import MonitorError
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


def qt_module(name: str) -> ModuleType:
    """Import a module of this package that needs Qt, or raise MonitorError if Qt cannot be loaded."""
    if importlib.util.find_spec("PyQt5") is None:
        raise MonitorError(
            "the window needs PyQt5, which is not installed: pip has no build of it for Linux on Arm. Install your "
            "distribution's (python3-pyqt5 and python3-pyqt5.qtsvg on Debian) and make the virtual environment with "
            "--system-site-packages, or install pyqt=5 from conda-forge. The commands work without it."
        )
    try:
        return importlib.import_module(f"expmonitor.gui.{name}")
    except ImportError as error:
        raise MonitorError(f"Qt cannot be loaded ({error}). {QT_REMEDY}") from None


def launch(start: StartOptions) -> int:
    """Open the window and return the exit status, or raise MonitorError if Qt cannot start."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise MonitorError("there is no display for the window. Use ssh -X or VNC, or the commands list and export.")
    gc.disable()  # imports create little garbage, and the window then collects on a timer
    try:
        app = qt_module("app")
    except MonitorError:
        gc.enable()
        raise
    return app.run(start)
