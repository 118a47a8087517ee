"""The Latent tab: the selected run's latent space at each step, with its clusters and their maps."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from PyQt5.QtCore import QItemSelectionModel

from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, Span, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.latent import cluster_table, map_of, nearest
from expmonitor.charts.drawing.scatter import Scatter
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.maps.slices import MapName
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.tables import ReportTable
from expmonitor.export.class_files import save_indices
from expmonitor.gui.maps.surface import SurfaceCard
from expmonitor.gui.maps.surface_controls import SurfaceControls
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.images import ScatterPainter
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    PlayButton,
    Slider,
    ValueComboBox,
    button,
    column,
    container,
    label,
    message_label,
    row,
    show_text,
)
from expmonitor.gui.widgets.forms import ask_path
from expmonitor.gui.widgets.table import TableView
from expmonitor.model.cryoem import Latent
from expmonitor.model.files import counted

_FRAME_MS = 500


class _SpaceCard(Card):
    """A card that keeps its picture and zoom from one step to the next, although their extents differ."""

    def show_step(self, spec: ChartSpec, cluster: int | None) -> None:
        self.spec, context = spec, self._model.context

        def build() -> Chart:
            chart = catalogue.build(spec, context)
            if isinstance(chart.picture, Scatter):
                return replace(chart, picture=replace(chart.picture, chosen=cluster))
            return chart

        self.show_built((spec.kind, self._model.selected), build, "Loading…")

    def cluster_near(self, x: float, y: float) -> int | None:
        if not (self.chart and isinstance(self.chart.picture, Scatter)):
            return None
        canvas = self.canvas
        return ScatterPainter(self.chart.picture, canvas.x_span, canvas.y_span, canvas.area).cluster_near(x, y)

    def _draw(self, y: Span | None = None) -> None:
        if self._zoom and self.chart:
            is_of_picture = isinstance(self._zoom[0], tuple)
            if is_of_picture != bool(self.chart.picture):
                self._zoom = None
            elif self.chart.picture:
                self._zoom = self.chart.picture.extent, self._zoom[1]
        super()._draw(y)


class LatentPanel(Panel):
    """A timeline of the latent space. Where a step has been analysed, a click on a cluster shows its map."""

    title = "Latent"
    commands = (
        Command("play_latent", "View", "Play or pause the latent space", lambda tab: tab.play.play_or_pause()),
        Command("clusters", "View", "Go to the clusters", lambda tab: tab.go_to_clusters()),
        Command("save_indices", "File", "Save the selected clusters' indices…", lambda tab: tab.ask_to_save()),
    )

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.selected and context.selected.run.latents)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.step: float | None = None  # None follows the newest
        self.cluster: int | None = None
        self._location = ""
        self._steps: list[Latent] = []  # the steps available in the chosen view
        self._shown: Latent | None = None
        self._drawn_from: object = None
        self.view = ValueComboBox(lambda kind: self.invalidate())
        self.card, self.table = _SpaceCard(services), TableView(self.workers.tables)
        self.surface = SurfaceCard(services, controls := SurfaceControls(services.map_view, wide=False))
        self.surface.layout().addWidget(controls)
        self.note = message_label()
        self.analysed = button("Go to the clusters", self.go_to_clusters)
        self.slider, self.where = Slider(self._go), label(name="muted")
        self.play = PlayButton(self.slider, _FRAME_MS, self._frame_was_seen)
        self.save = button("Save indices…", self.ask_to_save)
        self._side = container(column((self.table, 1), self.save, self.note, (self.surface, 2)))
        timeline = row(self.view, self.play, (self.slider, 1), self.where, self.analysed)
        self.setLayout(column((row((self.card, 3), (self._side, 2), spacing=GAP), 1), timeline, margin=GAP))
        self.table.chosen.connect(lambda cells: self.choose(cells[0]))
        self.table.model().modelReset.connect(self._select_row)  # A table with new contents has no selection.
        self.card.canvas.clicked.connect(self._choose_near)
        services.map_view.changed.connect(self.invalidate)

    def refresh(self) -> None:
        owner = self.model.context.selected
        if not (owner and owner.run.latents):
            return
        run = owner.run
        if run.location != self._location:
            self._location, self.step, self.cluster = run.location, None, None
        umaps = [each for each in run.latents if each.umap]
        self.view.offer({"latent": "PCA", **({"umap": "UMAP"} if umaps else {}), "latent_movement": "Movement"})
        spaces = [each for each in run.latents if each.vectors]
        self._steps = umaps if self.view.value == "umap" else spaces or list(run.latents)
        latent = nearest(self._steps, self.step)
        if self._shown and self._shown.step != latent.step:  # each analysis numbers its clusters anew
            self.cluster = None
        if self.cluster is None:
            self.table.clearSelection()
        self._shown = latent
        kind = self.view.value
        spec = ChartSpec(kind) if kind == "latent_movement" else ChartSpec(kind, step=self.step)
        # A change to the map's level, or to another run, is no reason to go through a million particles again.
        if (drawn_from := (spec, self.cluster, owner, self.model.context.limits)) != self._drawn_from:
            self._drawn_from = drawn_from
            self.card.show_step(spec, self.cluster)
        self.slider.place(self._steps.index(latent), len(self._steps) - 1)
        self.play.setEnabled(len(self._steps) > 1)
        self.where.setText(f"{run.step_name} {latent.step:g}" + (", the newest" if latent is run.latents[-1] else ""))
        widest = f"{run.step_name} {run.latents[-1].step:g}, the newest"
        self.where.setMinimumWidth(self.fontMetrics().horizontalAdvance(widest) + 4)
        self._show_clusters(owner, latent)

    def _show_clusters(self, owner: StyledRun, latent: Latent) -> None:
        run = owner.run
        is_analysed = any(each.labels for each in self._steps)
        self._side.setVisible(is_analysed)
        self.analysed.setVisible(is_analysed)
        self.analysed.setEnabled(not latent.labels)
        self.table.setVisible(bool(latent.labels))
        self.save.setVisible(bool(latent.labels))
        self._show_map(owner, latent)
        if not latent.labels:
            show_text(self.note, f"No clusters have been saved for {run.step_name} {latent.step:g}.")
            return

        def arrived(result: ReportTable | Exception) -> None:
            if latent is not self._shown:
                return
            if isinstance(result, Exception):
                self.table.hide()
                bridge = self.services.bridge
                show_text(self.note, bridge.fetch(result) if isinstance(result, NotFetched) else str(result))
            else:
                self.table.show_table(lambda: result)

        self.workers.analysis.submit(id(self), partial(cluster_table, self.model.maps, run, latent), arrived)

    def _show_map(self, owner: StyledRun, latent: Latent) -> None:
        volume = None if self.cluster is None else map_of(latent, self.cluster)
        self.surface.setVisible(volume is not None)
        self.card.setHidden(volume is not None and self.services.map_view.is_surface_enlarged)
        if volume is None:
            note = "Click a cluster to see its map." if self.cluster is None else "This cluster has no map yet."
            show_text(self.note, note)
            return
        self.note.hide()
        self.surface.show_map(MapName(owner.run.location, volume.file), preview=False)
        self.surface.caption.setText(f"Cluster {self.cluster}: {PurePosixPath(volume.file).name}")

    def choose(self, cluster: int) -> None:
        """Select a cluster and stay at this step, so that a newer step does not replace the map."""
        self.step, self.cluster = self._shown.step if self._shown else None, cluster
        self.invalidate()

    def _choose_near(self, x: float, y: float) -> None:
        if (cluster := self.card.cluster_near(x, y)) is not None:
            self.choose(cluster)
            self._side.layout().activate()  # the map takes room from the table, which scrolls by what is left
            self._select_row()

    def _select_row(self) -> None:
        rows = [cells[0] for cells in self.table.as_shown().rows]
        if self.cluster in rows:
            # What `selectRow` does would depend on the modifier keys that are held.
            index, flag = self.table.model().index(rows.index(self.cluster), 0), QItemSelectionModel.SelectionFlag
            self.table.selectionModel().setCurrentIndex(index, flag.ClearAndSelect | flag.Rows)

    def ask_to_save(self) -> None:
        """Ask for a file name, and save the indices of the selected clusters' particles in the original stack."""
        latent, run = self._shown, self.model.context.selected_run
        clusters = [self.table.as_shown().rows[each.row()][0] for each in self.table.selectionModel().selectedRows()]
        if not (run and latent and latent.labels and clusters):
            self.messages.show_status("Select some clusters first. Ctrl+click adds one.")
            return

        def save(subset: Path | None, path: Path) -> None:
            def write() -> str:
                return f"Saved the indices of {counted(save_indices(latent, clusters, subset, path), 'particle')}"

            self.workers.run_file_task(write, lambda text: self.messages.show_status(f"{text} to {path}"))

        def ask(subset: Path | None) -> None:
            title, name = "Save the selected clusters' indices", f"ind_{Path(run.id.place.path).name}.pkl"
            self.ask_path_outside_jobs(title, name, "Pickle (*.pkl)", partial(save, subset))

        subset = Path(latent.subset) if latent.subset else None
        if subset is None or (run.id.place.kind == "local" and subset.is_absolute() and os.path.isfile(subset)):
            ask(subset)
        else:
            self.messages.show_status(
                f"This run used --ind {latent.subset}. No indices can be saved without that file."
            )
            ask_path(self, f"Open a copy of the run's --ind file, {subset.name}", None, "Pickle (*.pkl)", ask)

    def go_to_clusters(self) -> None:
        """Go to the nearest step that has clusters."""
        if analysed := [each for each in self._steps if each.labels]:
            self.step = nearest(analysed, self.step).step
            self.invalidate()

    def _go(self, index: int) -> None:
        self.step = None if index == len(self._steps) - 1 else self._steps[index].step
        self.invalidate()

    def _frame_was_seen(self) -> bool:
        vectors = self._shown.vectors if self._shown and self.view.value == "latent" else None
        return self.workers.analysis.idle and bool(self.card.chart or (vectors and vectors.version))

    def cards(self) -> list[Card]:
        return [self.card]

    def charts(self) -> list[Chart]:
        return super().charts() + (self.surface.as_shown() if self.surface.isVisible() else [])

    def specs(self) -> list[ChartSpec]:
        return super().specs() + (self.surface.specs() if self.surface.isVisible() else [])
