"""Finds ChimeraX, and opens maps in it as they are shown in the window."""

import glob
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PyQt5.QtWidgets import QLineEdit, QWidget

from expmonitor.charts.chart import Span
from expmonitor.charts.drawing.colours import COLOUR_MAPS
from expmonitor.charts.maps import surface
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.local_resolution import placed_on
from expmonitor.charts.maps.surface_options import SurfaceOptions
from expmonitor.export.files import save_bytes, save_text, saving
from expmonitor.gui.widgets.builders import button, label, row
from expmonitor.gui.widgets.forms import Form, ask_path
from expmonitor.model.data import VolumeRole
from expmonitor.model.errors import MonitorError
from expmonitor.model.system import chimerax_patterns, config_folder, is_program
from expmonitor.sync.cache.store import Cache

# The user may give a Mac's bundle, an installation's folder or its bin folder.
_WITHIN_FOLDER = ("Contents/MacOS/ChimeraX", "bin/ChimeraX", "ChimeraX", "bin/ChimeraX.exe", "ChimeraX.exe")
_COPY_LIFETIME = 86400  # seconds
_FAILS_WITHIN = 0.5  # seconds; a program that lasts longer has started
_REMEDY = "Choose File ▸ Locate ChimeraX… to give its path."


def _setting() -> Path:
    """Return the file that names the program. It is not in a workspace or cache, which others may have written."""
    return config_folder() / "chimerax-path"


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


def ask_where(parent: QWidget, why: str, then: Callable[[str], object] = lambda program: None) -> None:
    """Ask for the program's path, save it, and pass it to `then`."""
    typed = QLineEdit()

    def apply() -> None:
        program, setting = _program_at(typed.text().strip().strip('"')), _setting()
        with suppress(OSError):  # writing the file then says why
            setting.parent.mkdir(parents=True, exist_ok=True)
        save_bytes(setting, os.fsencode(program) + b"\n")
        then(program)

    def browse() -> None:
        ask_path(form, "Locate ChimeraX", None, "All files (*)", lambda path: typed.setText(str(path)))

    form = Form(parent, "Locate ChimeraX", apply)
    typed.setPlaceholderText(_example())
    form.fields.addRow(label(why, "title"))
    form.fields.addRow("Program", row((typed, 1), button("Browse…", browse)))
    form.fields.addRow("", label("It is remembered on this computer only.", "muted"))
    form.open()


def _new_folder(cache: Cache) -> Path:
    """Return a new folder, since ChimeraX may still be reading the last copy. Delete old copies."""
    cache.create()
    (copies := cache.root / "for-chimerax").mkdir(exist_ok=True)
    for old in copies.iterdir():
        with suppress(FileNotFoundError, PermissionError):  # Another window has removed it, or ChimeraX has it open.
            if old.is_dir() and time.time() - old.stat().st_mtime > _COPY_LIFETIME:
                shutil.rmtree(old)
    return Path(tempfile.mkdtemp(dir=copies))


def _colouring(model: int, local: Map, scale: Span) -> list[str]:
    """Return the commands that colour a model by the next one, its local resolution. Where that is 0, it is grey."""
    colours = COLOUR_MAPS[surface.LOCAL_COLOURS]
    stops = list(zip(np.linspace(*scale, len(colours)).tolist(), colours, strict=True))
    least = 0.99 * float(local.data.min(where=local.data > 0, initial=scale[0]))
    below = [(0.99 * least, bytes(surface.NO_VALUE).hex()), (least, colours[0])]
    palette = ":".join(f"{value:.6g},#{colour}" for value, colour in below + stops)
    key = " ".join(f"#{colour}:{value:.3g}" for value, colour in stops[::2])
    return [
        f"volume #{model + 1} hide",
        f"color sample #{model} map #{model + 1} palette {palette}",
        f"key {key} pos 0.55,0.08 size 0.4,0.04",
    ]


def _write_script(folder: Path, scenes: Sequence[surface.Scene], options: SurfaceOptions) -> Path:
    """Write copies of the maps and a script that shows them, and return its path. It runs in its own folder.

    Names are reduced to letters and digits, and all other values are numbers, so no text can become a command.
    """
    opening: list[str] = []
    styling: list[str] = []

    def add(loaded: Map, name: str) -> int:
        name = re.sub(r"[^A-Za-z0-9]+", "_", f"{name} {loaded.filter_note}".strip())[-80:]
        with saving(folder / (file := f"map{len(opening) + 1}_{name}.mrc")) as part:
            loaded.save(part)
        opening.append(f"open {file}")
        return len(opening)

    for scene in scenes:
        if scene.density.role in (VolumeRole.STACK, VolumeRole.LOCAL_RESOLUTION):  # These have no surface.
            add(scene.density, scene.labels[0])
            continue
        layers = surface.layers_of(scene, options)
        for loaded, name in zip(filter(None, (scene.density, scene.second)), scene.labels, strict=False):
            levels = " ".join(
                f"level {-each.level if each.is_negative else each.level:.7g} color #{int(each.colour[1:7], 16):06x}"
                for each in (layers if loaded.signed else [layers.pop(0)])
            )
            caps = " capFaces false" if loaded.signed else ""  # Caps would wrap the box in the negative surface.
            styling.append(f"volume #{add(loaded, name)} style surface step 1 {levels}{caps}")
        if scene.local and (scale := surface.local_scale(scene, options)):
            model = add(placed_on(scene.local, scene.density), "local resolution") - 1
            styling += _colouring(model, scene.local, scale)
    if styling:
        camera = np.column_stack([surface.rotation_of(scenes[0].density, options).T, np.zeros(3)])
        styling += ["view matrix camera " + ",".join(f"{number:.6f}" for number in camera.flat), "view"]
    save_text(script := folder / "show.cxc", "\n".join([*opening, *styling, ""]))
    return script


def start(program: str, cache: Cache, scenes: Sequence[surface.Scene], options: SurfaceOptions) -> None:
    """Open copies of the scenes' maps, since a job may rewrite the originals."""
    path = _write_script(_new_folder(cache), scenes, options)
    quiet = subprocess.DEVNULL
    try:
        process = subprocess.Popen([program, path], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    except OSError as error:
        raise MonitorError(f"{program} cannot be started ({error.strerror}). {_REMEDY}") from None
    with suppress(subprocess.TimeoutExpired):
        if status := process.wait(_FAILS_WITHIN):
            raise MonitorError(f"{program} ended at once, with status {status}. Is it ChimeraX? {_REMEDY}")
