"""Works the real window as a user would, and takes its picture."""

import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from PIL import Image  # comes with matplotlib
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QFileDialog, QLabel, QPlainTextEdit, QStatusBar

from expmonitor.demo.host import HOST
from expmonitor.gui.maps.surface import SurfaceCard
from expmonitor.gui.shell.tabs import PANELS
from expmonitor.gui.shell.window import Window
from expmonitor.gui.start import StartOptions
from expmonitor.model.location import parse_location
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.host import Settings
from support import ROOT

IMAGES = ROOT / "docs/images"


def keep(picture, name):
    """A large picture is cut to 256 colours, which more than halves it."""
    image, kept = Image.open(picture).convert("RGB"), IMAGES / f"{name}.png"
    image.save(kept, optimize=True)
    if kept.stat().st_size > 150_000:
        image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(kept, optimize=True)


class Camera:
    def __init__(self, window, folder):
        self.window, self.model, self.folder = window, window.model, folder

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (self.window.idle and condition()):
            assert time.monotonic() < deadline, "the window never came to show it"
            QTest.qWait(50)

    def rest(self):
        QTest.qWait(1500)
        self.until(lambda: all(card.is_refined for card in self.window.findChildren(SurfaceCard)))

    def location(self, name):
        return next(each.run.location for each in self.model.runs if each.run.location.endswith(name))

    def tab(self, title, run=None):
        if run:
            self.window.run_list.scrollToTop()
            self.model.reveal_requested.emit(self.location(run))
        (kind,) = (each for each in PANELS if each.title == title)
        self.until(lambda: self.window.tabs.offers(kind))
        panel = self.window.tabs.show_panel(kind)
        self.rest()
        return panel

    def choose(self, box, text):
        index = box.findText(text)
        assert index >= 0, f"no {text!r} in {[box.itemText(at) for at in range(box.count())]}"
        box.setCurrentIndex(index)
        box.activated.emit(index)
        self.rest()

    def type(self, field, text):
        field.selectAll()
        QTest.keyClicks(field, text)
        field.editingFinished.emit()
        self.rest()

    def act(self, action):
        self.window.menus.actions[action].trigger()
        self.rest()

    def dialog(self, kind):
        def shown():
            return [each for each in self.window.findChildren(kind) if each.isVisible()]

        self.until(shown)
        return shown()[-1]

    def save_as(self, path):
        dialog = self.dialog(QFileDialog)
        dialog.fileSelected.emit(str(path))
        dialog.reject()
        self.until(path.exists)

    def take(self, name, widget=None):
        self.rest()
        widget = widget or self.window
        texts = [each.text() for each in widget.findChildren(QLabel) if each.isVisible()]
        texts += [each.toPlainText() for each in widget.findChildren(QPlainTextEdit) if each.isVisible()]
        texts += [each.currentMessage() for each in widget.findChildren(QStatusBar)]
        private = f"{tempfile.gettempdir()}/", f"{Path.home()}/", f"{sys.base_prefix}/", socket.gethostname()
        told = [text for text in texts if any(word in text for word in private)]
        assert not told, f"{name} would tell of this machine: {told}"
        widget.grab().save(str(self.folder / "picture.png"))
        keep(self.folder / "picture.png", name)


@contextmanager
def opened(*places, config=None, runs=1, **options):
    """Once the window lists that many runs."""
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(
            Cache(Path(folder, "cache")), config and str(config), scheduler=not places[0].startswith(HOST)
        )
        window = Window(StartOptions(settings, tuple(map(parse_location, places)), notices=False, **options))
        window.model.set_theme("light")
        window.resize(1360, 820)
        window.show()
        try:
            camera = Camera(window, Path(folder))
            camera.until(lambda: len(window.model.runs) >= runs and all(host.caught_up for host in window.bridge.hosts))
            yield camera
        finally:
            window.close()
