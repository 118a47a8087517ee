"""The window: the only package that imports Qt. This module does not, so that it can say why Qt will not start."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from expmonitor.errors import MonitorError
from expmonitor.location import Location
from expmonitor.tracking.host import Settings

QT_REMEDY = "Check $DISPLAY, and that Qt's system libraries are installed: scripts/setup names them."


@dataclass(frozen=True)
class Start:
    settings: Settings
    locations: tuple[Location, ...] = ()
    workspace: Path | None = None
    where: str = ""
    offline: bool = False
    interval: float | None = None
    notices: bool = True
    demo: bool = False


def run(start: Start) -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise MonitorError("there is no display for the window. Use ssh -X or VNC, or the commands list and export.")
    try:
        from expmonitor.gui import app
    except ImportError as error:
        raise MonitorError(f"Qt cannot be loaded ({error}). {QT_REMEDY}") from None
    return app.run(start)
