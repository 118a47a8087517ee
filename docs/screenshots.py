"""Takes the docs' pictures. Run by scripts/screenshots."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from PyQt5.QtTest import QTest
from support.sweep import two_clusters

from expmonitor.charts.export import export
from expmonitor.gui.app import application
from expmonitor.gui.panels.compare import ComparePanel
from expmonitor.gui.panels.density import DensityPanel
from expmonitor.gui.panels.overview import OverviewPanel
from expmonitor.gui.start import StartOptions
from expmonitor.gui.window import Window
from expmonitor.location import parse_location
from expmonitor.sources.cache import Cache
from expmonitor.tracking.host import Settings

IMAGES = Path(__file__).with_name("images")
APP = application()


@contextmanager
def window(config=None, places=(), **options):
    with tempfile.TemporaryDirectory() as cache:
        shown = Window(
            StartOptions(Settings(Cache(cache), config), tuple(map(parse_location, places)), notices=False, **options)
        )
        shown.resize(1440, 860)
        shown.show()
        yield shown
        shown.close()


def wait(shown, runs, step):
    while sum((each.run.step or 0) >= step for each in shown.model.runs) < runs:
        QTest.qWait(100)


def take(shown, name):
    QTest.qWait(2000)
    while not shown.idle:
        QTest.qWait(20)
    shown.grab().save(str(IMAGES / f"{name}.png"))


IMAGES.mkdir(exist_ok=True)
with window(demo=True) as shown:
    wait(shown, 3, 100)
    shown.model.select(shown.model.runs[1].run.location)
    take(shown, "overview")
    shown.tabs.show_panel(DensityPanel)
    shown.model.set_theme("dark")
    take(shown, "density")
    shown.model.set_theme("light")

with tempfile.TemporaryDirectory() as folder:
    servers, config = two_clusters(Path(folder))
    try:
        with window(str(config), ["north:sweep", "south:sweep"]) as shown:
            wait(shown, 12, 599)
            shown.tabs.show_panel(ComparePanel)
            take(shown, "compare")
            shown.tabs.show_panel(OverviewPanel)
            shown.model.set_options(group_by=("auto",), log_y=True)
            take(shown, "groups")
            export(shown.tabs.panel.charts()[:1], IMAGES / "figure.png", (14, 9), dpi=130)
    finally:
        for server in servers:
            server.stop()
