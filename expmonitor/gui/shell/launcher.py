"""Adds expmonitor to the user's applications menu, on Linux, macOS and Windows."""

import plistlib
import re
import shlex
import sys
from importlib.metadata import files
from pathlib import Path

import platformdirs
from PyQt5.QtCore import QFile, QStandardPaths

from expmonitor.model.errors import MonitorError
from expmonitor.model.files import resource


def _program() -> Path:
    """Return the installed program that opens the window. It need not be on the PATH."""
    for file in files("expmonitor") or ():
        if file.stem == "expmonitor-window" and (path := Path(str(file.locate())).resolve()).is_file():
            return path
    raise MonitorError("the program expmonitor-window is missing, so no launcher was added. Install expmonitor again.")


def _desktop_entry(program: Path) -> Path:
    def value(text: object) -> str:
        return str(text).replace("\\", "\\\\").replace("\n", "\\n")

    quoted = re.sub(r'["`$\\]', r"\\\g<0>", str(program)).replace("%", "%%")
    keys = {
        "Type": "Application",
        "Name": "expmonitor",
        "Comment": "Watch, review and compare experiments",
        "Exec": f'"{quoted}" %F',
        "Icon": resource("expmonitor.svg"),
        "Categories": "Science;DataVisualization;",
    }
    path = platformdirs.user_data_path("applications", ensure_exists=True) / "expmonitor.desktop"
    path.write_text("[Desktop Entry]\n" + "".join(f"{key}={value(text)}\n" for key, text in keys.items()), "utf-8")
    return path


def _application_bundle(program: Path) -> Path:
    bundle = Path.home() / "Applications/expmonitor.app"
    (script := bundle / "Contents/MacOS/expmonitor").parent.mkdir(parents=True, exist_ok=True)
    script.write_text(f"#!/bin/sh\nexec {shlex.quote(str(program))}\n", "utf-8")
    script.chmod(0o755)
    keys = {"CFBundleName": "expmonitor", "CFBundleExecutable": script.name, "CFBundlePackageType": "APPL"}
    (bundle / "Contents/Info.plist").write_bytes(plistlib.dumps(keys | {"NSHighResolutionCapable": True}))
    return bundle


def _start_menu_shortcut(program: Path) -> Path:
    path = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.ApplicationsLocation), "expmonitor.lnk")
    path.unlink(missing_ok=True)
    if not (target := QFile(str(program))).link(str(path)):
        raise OSError(None, target.errorString(), str(path))
    return path


def add_launcher() -> str:
    """Add or replace the launcher, and return a message that says where it is."""
    write = {"darwin": _application_bundle, "win32": _start_menu_shortcut}.get(sys.platform, _desktop_entry)
    try:
        return f"Added the launcher {write(_program())}"
    except OSError as error:
        raise MonitorError(
            f"{error.filename}: the launcher cannot be written ({error.strerror}). Check the folder's permissions."
        ) from None
