"""The cards that show the selected micrograph's image, with its picks, and its Thon rings."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtGui import QHideEvent, QShowEvent
from PyQt5.QtWidgets import QWidget

from expmonitor.charts.chart import Chart
from expmonitor.charts.cryoem.micrograph_pictures import JobFiles, files_of, image_chart, rings_chart
from expmonitor.gui.plot.card import Card
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import row
from expmonitor.gui.widgets.workers import as_user_error
from expmonitor.model.location import join
from expmonitor.model.previews import ReducedImage
from expmonitor.sync.fetch.image_reads import ImageRead


@dataclass(eq=False)
class _File:
    """One file of the selected micrograph, with its read and the newest result of that read."""

    job: JobFiles
    name: str
    read: ImageRead | None = None
    result: Any = None

    def cancel(self) -> None:
        if self.read:
            self.read.is_cancelled, self.read = True, None


class MicrographView(QWidget):
    """Reads and shows one micrograph while it is visible. It keeps nothing of the micrographs shown before."""

    _arrived = pyqtSignal(object, object)

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._services, self._name = services, ""
        self._files: dict[str, _File] = {}  # by the field of `MicrographFiles`
        self.image, self.rings = Card(services), Card(services)
        self.setLayout(row((self.image, 1), (self.rings, 1)))
        self.setMinimumWidth(240)
        self._arrived.connect(self._receive)
        self.hide()

    def show_micrograph(self, name: str | None) -> None:
        """Show the selected job's micrograph with this name, and cancel the reads of any other."""
        context = self._services.model.context
        jobs = files_of(name, context.selected_run, context.all_runs) if name and context.selected_run else []
        before, self._files, self._name = self._files, {}, name or ""
        has_fit = any(job.files.fit for job in jobs)
        for kind in ("picks", "fit" if has_fit else "spectrum", "image"):
            if job := next((each for each in jobs if getattr(each.files, kind)), None):
                file, old = _File(job, getattr(job.files, kind)), before.get(kind)
                is_same = old and (old.job.run.id, old.name) == (job.run.id, file.name)
                self._files[kind] = before.pop(kind) if is_same else file
        for file in before.values():
            file.cancel()
        self.setVisible(bool(jobs))
        self._start_reads()
        self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        self._start_reads()

    def hideEvent(self, event: QHideEvent) -> None:
        for file in self._files.values():
            file.cancel()

    def _start_reads(self) -> None:
        """Read each file but a complete image. Picks may have changed, and a missing file may have been written."""
        for kind, file in self._files.items():
            if file.read or not self.isVisible() or (isinstance(file.result, ReducedImage) and file.result.share == 1):
                continue
            run, parse = file.job.run, file.job.files.parse_picks if kind == "picks" else None
            file.read = ImageRead(join(run.id.place.path, file.name), partial(self._arrived.emit, file), parse)
            if monitor := self._services.bridge.remote_monitor(run.location):
                monitor.request_image(file.read)
            elif run.id.place.kind == "local":
                self._services.workers.slices.submit((id(self), kind), file.read.from_disk, lambda _: None)

    def _receive(self, file: _File, result: object) -> None:
        if file in self._files.values():
            file.result = as_user_error(result) if isinstance(result, Exception) else result
            if not isinstance(result, ReducedImage):
                file.cancel()
            self._draw()

    def _draw(self) -> None:
        picks = self._files["picks"].result if "picks" in self._files else None
        notes = (f"No picks: {picks}",) if isinstance(picks, Exception) else ()
        image = partial(image_chart, self._name, picks=None if notes else picks, notes=notes)
        self._show(self.image, "Micrograph", self._files.get("image"), image)
        rings = self._files.get("fit") or self._files.get("spectrum")
        self.rings.setVisible(rings is not None)
        self._show(self.rings, "Thon rings", rings, partial(rings_chart, has_fit="fit" in self._files))

    def _show(self, card: Card, title: str, file: _File | None, build: partial[Chart]) -> None:
        result = file.result if file else None

        def show(chart: Chart | Exception) -> None:
            if file in self._files.values():
                card.show_result(chart)

        if isinstance(result, ReducedImage):
            self._services.workers.charts.submit(id(card), lambda: build(result), show)
            return
        if file is None:
            result = "No open job names an image of this micrograph inside the project."
        elif result is None and file.job.run.id.place.kind != "local":
            result = self._services.bridge.outlook(file.job.run.location, file.name, "the image")
        card.show_message(str(result or ""), title=title)
