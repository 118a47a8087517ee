"""Opens the window. Qt is imported late, so that this can say why Qt will not start."""

from __future__ import annotations

import os
import sys

from expmonitor.errors import MonitorError
from expmonitor.gui.start import QT_REMEDY, StartOptions


def launch(start: StartOptions) -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise MonitorError("there is no display for the window. Use ssh -X or VNC, or the commands list and export.")
    try:
        from expmonitor.gui import app
    except ImportError as error:
        raise MonitorError(f"Qt cannot be loaded ({error}). {QT_REMEDY}") from None
    return app.run(start)
