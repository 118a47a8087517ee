"""The charts that say most about the ticked runs, over the selected run's map."""

from __future__ import annotations

from functools import partial

from expmonitor.charts import catalogue, sections
from expmonitor.charts.chart import Spec
from expmonitor.charts.scene import PlotContext
from expmonitor.gui.desk import Desk
from expmonitor.gui.maps.slices import Contrast, ContrastCard, Triple
from expmonitor.gui.panels.base import Panel
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP, Grid
from expmonitor.gui.widgets import Elided, button, column, holder, row


class Overview(Panel):
    title = "Overview"

    @staticmethod
    def applies(scene: PlotContext) -> bool:
        return bool(scene.metrics) or not (scene.selected and scene.selected.run.volumes)

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.grid = Grid(desk, (310, 165))
        self.contrast = Contrast(desk)
        self.triple = Triple(desk, self.contrast)
        self.name, self.version = Elided("title"), Elided("muted")
        self.newest = button("Show the newest", desk.map_choice.begin_again)
        controls = ContrastCard(self.contrast, self.name, self.version, self.newest)
        self.maps = holder(row(*((each, 1) for each in self.triple.slices), (controls, 1), spacing=GAP))
        self.setLayout(column((self.grid, 9), (self.maps, 4), margin=GAP, spacing=GAP))
        desk.map_choice.changed.connect(lambda: self._show_map() if self.isVisible() else self.invalidate())

    def refresh(self) -> None:
        self._show_map()
        scene = self.desk.scene
        pinned = map(Spec.from_key, self.desk.workspace.pinned)
        specs = dict.fromkeys([*pinned, *catalogue.overview_specs(scene)])
        nothing = (
            scene.selected.run.evidence
            if scene.selected
            else "No run matches the filter."
            if scene.others
            else "Looking for runs…"
        )
        self.grid.show_items(list(specs), nothing or "These runs have no curves.")

    def _show_map(self) -> None:
        owner, choice = self.desk.scene.selected, self.desk.map_choice
        volume = choice.volume(owner.run) if owner else None
        self.maps.setVisible(bool(volume and not volume.stack))
        if not (owner and volume) or volume.stack:
            return
        self.name.setText(owner.label)
        self.version.setText(sections.caption("", volume).lstrip(", "))
        self.newest.setVisible(choice.step is not None)
        load = partial(self.desk.maps.load, owner.run.location, volume)
        self.triple.show_map((owner.run.location, volume.name), load, sections.caption(owner.label, volume))

    def cards(self) -> list[Card]:
        return self.grid.cards
