"""Finds ChimeraX, and opens a map in it."""

import glob
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
from PyQt5.QtWidgets import QLineEdit, QWidget

from expmonitor.charts.maps.loaded_map import Map
from expmonitor.export.files import saving
from expmonitor.gui.widgets.builders import button, label, row
from expmonitor.gui.widgets.forms import Form, ask_path
from expmonitor.model.errors import MonitorError
from expmonitor.model.system import chimerax_patterns, is_program
from expmonitor.sync.cache.aliases import PathChooser
from expmonitor.sync.cache.store import Cache

# The user may give a Mac's bundle, an installation's folder or its bin folder.
_WITHIN_FOLDER = ("Contents/MacOS/ChimeraX", "bin/ChimeraX", "ChimeraX", "bin/ChimeraX.exe", "ChimeraX.exe")
_COPY_LIFETIME = 86400  # seconds
_FAILS_WITHIN = 0.5  # seconds; a program that lasts longer has started
_REMEDY = "Choose File ▸ Locate ChimeraX… to give its path."


def _setting() -> Path:
    """Return the file that names the program. It is not in a workspace or cache, which others may have written."""
    return platformdirs.user_config_path("expmonitor") / "chimerax-path"


def find() -> str | None:
    """Return the program that the user chose if it still exists, or else one from the usual places."""
    with suppress(OSError):  # no path has been saved
        if is_program(chosen := os.fsdecode(_setting().read_bytes()).removesuffix("\n")):
            return chosen
    installed = (path for each in chimerax_patterns() for path in sorted(glob.glob(each), key=_version, reverse=True))
    return shutil.which("chimerax") or shutil.which("ChimeraX") or next(filter(is_program, installed), None)


def _version(program: str) -> list[int]:
    """Return the numbers in a program's path, by which 1.10 is later than 1.9."""
    return [int(number) for number in re.findall(r"[0-9]+", program)]


def _example() -> str:
    return chimerax_patterns()[0].replace("*", "")


def _program_at(typed: str) -> str:
    if not typed:
        raise MonitorError("Give the path of the ChimeraX program.")
    path = os.path.abspath(os.path.expanduser(typed))
    if program := next(filter(is_program, [path, *(os.path.join(path, each) for each in _WITHIN_FOLDER)]), None):
        return program
    if os.path.isdir(path):
        cause = "does not contain ChimeraX"
    else:
        cause = "is not a program" if os.path.exists(path) else "does not exist"
    raise MonitorError(f"{path} {cause}. Give the path of the program, such as {_example()}.")


def ask_where(parent: QWidget, why: str, then: Callable[[str], object]) -> None:
    """Ask for the program's path, save it, and pass it to `then`."""
    typed = QLineEdit()

    def apply() -> None:
        program, setting = _program_at(typed.text().strip().strip('"')), _setting()
        with suppress(OSError):  # writing the file then says why
            setting.parent.mkdir(parents=True, exist_ok=True)
        with saving(setting) as part:
            part.write_bytes(os.fsencode(program) + b"\n")
        then(program)

    def browse() -> None:
        ask_path(form, "Locate ChimeraX", None, "All files (*)", lambda path: typed.setText(str(path)))

    form, browser = Form(parent, "Locate ChimeraX", apply), button("Browse…", browse)
    browser.setAutoDefault(False)
    typed.setPlaceholderText(_example())
    form.fields.addRow(label(why, "title"))
    form.fields.addRow("Program", row((typed, 1), browser))
    form.fields.addRow("", label("It is remembered on this computer only.", "muted"))
    form.open()


def _new_copy(cache: Cache, name: str) -> Path:
    """Return a path in a new folder, since ChimeraX may still be reading the last copy. Delete old copies."""
    cache.create()
    (copies := cache.root / "for-chimerax").mkdir(exist_ok=True)
    for old in copies.iterdir():
        with suppress(FileNotFoundError, PermissionError):  # Another window has removed it, or ChimeraX has it open.
            if old.is_dir() and time.time() - old.stat().st_mtime > _COPY_LIFETIME:
                shutil.rmtree(old)
    file = f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[-80:]}.mrc"
    return Path(tempfile.mkdtemp(dir=copies), PathChooser("", {}).aliases_for([file]).get(file, file))


def start(program: str, name: str, cache: Cache, loaded: Map) -> None:
    """Open a copy of the map under a safe name: ChimeraX runs some names as scripts, and a job may rewrite the map."""
    with saving(path := _new_copy(cache, name)) as part:
        loaded.save(part)
    quiet = subprocess.DEVNULL
    try:
        process = subprocess.Popen([program, path], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    except OSError as error:
        raise MonitorError(f"{program} cannot be started ({error.strerror}). {_REMEDY}") from None
    with suppress(subprocess.TimeoutExpired):
        if status := process.wait(_FAILS_WITHIN):
            raise MonitorError(f"{program} ended at once, with status {status}. Is it ChimeraX? {_REMEDY}")
