"""The Density tab's ways of looking: one map, its classes, several runs, or a difference."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

from PyQt5.QtWidgets import QHBoxLayout, QWidget

from expmonitor.charts import sections
from expmonitor.charts.chart import Chart, Spec, StyledRun
from expmonitor.charts.diagnostics import map_fsc_chart, other_half
from expmonitor.charts.maps import Map
from expmonitor.gui.desk import Desk
from expmonitor.gui.maps.slices import Contrast, ContrastCard, Cuts, Slice, Triple
from expmonitor.gui.maps.surface import Surface
from expmonitor.gui.plot.card import Card
from expmonitor.gui.plot.grid import GAP, Grid
from expmonitor.gui.widgets import Choice, Elided, check, column, holder, label, row
from expmonitor.gui.workers import explained
from expmonitor.model import Volume

MOST_SIDE_BY_SIDE = 6
_FIT_HINT = "Independent runs can end turned or mirrored against each other"


class MapView(QWidget):
    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.desk = desk

    @cached_property
    def contrast(self) -> Contrast:
        return Contrast(self.desk)

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        raise NotImplementedError

    def charts(self) -> list[Chart]:
        raise NotImplementedError

    def specs(self, owner: StyledRun, volume: Volume) -> list[Spec]:
        """What a workspace can draw again."""
        choice = self.desk.map_choice
        return [choice.cut.spec(owner.run.location, volume, choice.step is None, axis) for axis in sections.PLANES]


def _beside(triple: Triple, contrast: Contrast, other: QWidget) -> QHBoxLayout:
    """The slices and their contrast in a square, with `other` as large beside it."""
    cells = [(cell, 1) for cell in (*triple.slices, ContrastCard(contrast, label("Voxel values", "title")))]
    square = column((row(*cells[:2], spacing=GAP), 1), (row(*cells[2:], spacing=GAP), 1), spacing=GAP)
    return row((square, 4), (other, 3), spacing=GAP)


class OneMap(MapView):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.triple, self.surface = Triple(desk, self.contrast), Surface(desk)
        self.setLayout(_beside(self.triple, self.contrast, self.surface))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        subject, load = (owner.run.location, volume.name), partial(self.desk.maps.load, owner.run.location, volume)
        self.triple.show_map(subject, load, sections.caption(owner.label, volume))
        self.surface.show_map(subject, volume, load, owner.colour)

    def charts(self) -> list[Chart]:
        return self.triple.charts()


class Gallery(MapView):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.grid = Grid(desk, (190, 200), self._fill)
        self.setLayout(column(self.grid))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        location = owner.run.location
        if found := sections.classes(owner.run, self.desk.map_choice.step):
            self.grid.show_items([(location, *each) for each in found])
        else:  # a stack on its own: only the file knows how many images it has

            def counted(count: int | Exception) -> None:
                images = range(0 if isinstance(count, Exception) else count)
                self.grid.show_items([(location, volume, index) for index in images], str(count))

            self.desk.slices.submit(id(self), lambda: self.desk.maps.load(location, volume).data.shape[2], counted)

    def _fill(self, card: Card, item: tuple[str, Volume, int | None]) -> None:
        (location, volume, index), colours = item, self.desk.map_choice.cut.colours
        card.canvas.is_slice = True
        card.menu_button.hide()

        def make() -> Chart:
            return sections.class_chart(self.desk.maps.load(location, volume), volume, index, colours)

        self.desk.slices.submit(id(card), make, card.show_result)

    def charts(self) -> list[Chart]:
        return [chart for card in self.grid.cards for chart in card.as_shown()]


class SideBySide(MapView):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._columns: list[tuple[QWidget, Elided, Slice, Surface]] = []
        self._shown: list[tuple[StyledRun, Volume]] = []
        redraw = desk.map_choice.changed.emit
        self.plane = Choice(lambda axis: redraw(), {2: "XY", 1: "XZ", 0: "YZ"})
        self.fit = check("Fit each onto the first", lambda on: redraw(), _FIT_HINT)
        self.note, self._row = Elided("muted"), row(spacing=GAP)
        self.contrast.levels.setFixedWidth(220)
        controls = row("Plane", self.plane, self.fit, (self.note, 1), self.contrast.levels, self.contrast.auto)
        self.setLayout(column(controls, (self._row, 1)))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        choice, maps, fit = self.desk.map_choice, self.desk.maps, self.fit.isChecked()
        others = ((each, choice.volume(each.run)) for each in self.desk.scene.ticked if each.run is not owner.run)
        shown = [(owner, volume), *((each, own) for each, own in others if own and not own.stack)]
        self.note.setText(
            f"The first {MOST_SIDE_BY_SIDE} of {len(shown)} ticked maps" * (len(shown) > MOST_SIDE_BY_SIDE)
        )
        shown = self._shown = shown[:MOST_SIDE_BY_SIDE]
        while len(self._columns) < len(shown):
            name, view, surface = Elided("title"), Slice(self.desk, 2), Surface(self.desk)
            self._columns.append((holder(column(name, (view, 1), (surface, 1))), name, view, surface))
            self._row.addWidget(self._columns[-1][0], 1)
        first = owner.run.location, volume
        keys = [(each.run.location, own) for each, own in shown]
        loads = [partial(maps.fitted, first, key) if fit and key != first else partial(maps.load, *key) for key in keys]
        for index, (frame, name, view, surface) in enumerate(self._columns):
            frame.setVisible(index < len(shown))
            if index < len(shown):
                (each, own), view.axis = shown[index], self.plane.value
                name.setText(sections.caption(each.label, own))
                surface.show_map((each.run.location, own.name, fit), (own, fit and volume), loads[index], each.colour)
        cut = choice.cut

        def cut_all() -> list[tuple[Cuts | Exception, str]]:
            results: list[tuple[Cuts | Exception, str]] = []
            shared = cut
            for (each, own), load in zip(shown, loads, strict=True):
                try:
                    loaded = load()
                    # One contrast for all, so that what looks stronger is stronger.
                    shared = replace(shared, levels=shared.levels or loaded.levels_for(cut.projection))
                    notes = (sections.caption(each.label, own), *filter(None, [loaded.note]))
                    results.append((Cuts.of(loaded, shared, notes), loaded.note))
                except Exception as error:  # one bad map must not blank its neighbours
                    results.append((explained(error), ""))
            return results

        if fit:
            self.note.setText("Fitting…")
        self.desk.slices.submit(id(self), cut_all, self._arrived)

    def _arrived(self, results: list[tuple[Cuts | Exception, str]]) -> None:
        if self.note.text() == "Fitting…":
            self.note.setText("")
        self.contrast.show_cuts(results[0][0])
        for (_, _, view, surface), (cuts, note) in zip(self._columns, results, strict=False):
            view.show_cuts(cuts)
            surface.caption.setText(note and f"fitted: {note}")

    def charts(self) -> list[Chart]:
        return [chart for _, _, view, _ in self._columns[: len(self._shown)] for chart in view.as_shown()]

    def specs(self, owner: StyledRun, volume: Volume) -> list[Spec]:
        choice = self.desk.map_choice
        cut = replace(choice.cut, levels=self.contrast.levels.levels)
        return [cut.spec(each.run.location, own, choice.step is None, self.plane.value) for each, own in self._shown]


class Difference(MapView):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        redraw = desk.map_choice.changed.emit
        self.other = Choice(lambda key: redraw(), letters=28)
        self.fit = check("Fit it first", lambda on: redraw(), _FIT_HINT)
        self.first, self.triple, self.fsc = Elided("title"), Triple(desk, self.contrast), Card(desk)
        self.at = Elided("muted")
        self._pair: object = None
        grid = _beside(self.triple, self.contrast, self.fsc)
        self.setLayout(column(row(self.first, "minus", self.other, self.at, self.fit, None), (grid, 1)))

    def show_for(self, owner: StyledRun, volume: Volume) -> None:
        scene, maps, fit = self.desk.scene, self.desk.maps, self.fit.isChecked()
        runs = {each.run.location: each for each in (*scene.ticked, owner)}
        options = {
            (location, own.name): f"{each.label}, {own.name}"
            for location, each in runs.items()
            for own in each.run.volumes
            if not (own.stack or own.difference or (each.run is owner.run and own.name == volume.name))
        }
        if volume != owner.run.volume(volume.name) or not options:
            options[owner.run.location, volume.name] = f"{owner.label}, the newest {volume.name}"
        self.other.offer(options)
        self.first.setText(sections.caption(owner.label, volume))
        location, name = self.other.value if self.other.value in options else next(iter(options))
        other = runs[location].run
        is_same = other is owner.run and name == volume.name
        second = sections.chosen_volume(other, name, None if is_same else self.desk.map_choice.step)
        assert second
        keys = (owner.run.location, volume), (location, second)
        self.at.setText("" if second.step is None else f"at step {second.step:.0f}")

        def load() -> Map:
            return maps.difference(*keys, fit)

        waiting, pair = "Fitting…" if fit else "Loading…", (keys[0][0], volume.name, location, name, fit)
        self.triple.show_map(pair, load, f"{self.first.text()} minus {options[location, name]}", waiting)
        if pair != self._pair:
            self.fsc.say(waiting)
        self._pair = pair
        split = other is owner.run and {volume.name[:5], name[:5]} == {"half1", "half2"}
        halves = split or other_half(owner.run, [other]) is other
        measure = partial(map_fsc_chart, maps, owner, volume, other, second, fit, halves)
        self.desk.slow.submit(
            id(self), measure, lambda chart: self.fsc.show_result(chart) if pair == self._pair else None
        )

    def charts(self) -> list[Chart]:
        return self.triple.charts() + self.fsc.as_shown()
