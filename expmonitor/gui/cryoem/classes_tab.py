"""The Classes tab, in which the user selects classes and saves their numbers or particles."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from PyQt5.QtWidgets import QHBoxLayout

from expmonitor.charts.catalogue import stored_key
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import classes
from expmonitor.charts.cryoem.classes import best_gallery, newest_classes
from expmonitor.charts.maps.loaded_map import NotFetched, SampleNotFetched
from expmonitor.charts.spec import ChartSpec
from expmonitor.export import class_files
from expmonitor.gui.maps.tiles import Tiles
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    Slider,
    ValueComboBox,
    button,
    check,
    column,
    container,
    row,
)
from expmonitor.gui.widgets.table import TableView
from expmonitor.model.files import counted
from expmonitor.model.run import Run

_NOTCHES = 100
_HIGHEST_LEVEL = 2
_TABLE_ROWS = 6


class _PendingSave(NamedTuple):
    """A request to save particles once their file has been downloaded, from the iteration that the user saw."""

    subject: tuple[str, int]
    file: str
    numbers: frozenset[int]
    path: Path


def _subject(run: Run) -> tuple[str, int]:
    """Identify a run's attempt, since a job that is run again has other classes under the same numbers."""
    return run.location, run.attempts


class ClassesPanel(Panel):
    """A gallery and a table of the newest iteration's classes."""

    title = "Classes"
    commands = (
        Command("class_numbers", "File", "Save class numbers…", lambda tab: tab.ask_to_save_numbers()),
        Command("particles", "File", "Save classes' particles…", lambda tab: tab.ask_to_save_particles()),
    )

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.selected and context.selected.run.classifications)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.options = classes.DEFAULT_OPTIONS
        self._owner: StyledRun | None = None
        self._choices: dict[tuple[str, int], frozenset[int]] = {}
        self._saves: list[_PendingSave] = []
        self.tiles, self.table = Tiles(services, self.workers.analysis), TableView(self.workers.tables)
        self.tiles.notes_counts = True
        self.total = ElidedLabel("title")
        self.save_numbers = button("Save numbers…", self.ask_to_save_numbers)
        self.save_particles = button("Save particles…", self.ask_to_save_particles)
        self.select_all = button("All", lambda: self._choose(self._numbers()))
        self.select_none = button("None", lambda: self._choose(()))
        self.invert = button("Invert", lambda: self._choose(set(self._numbers()) - self.chosen))
        saving = (self.select_all, self.select_none, self.invert, self.save_numbers, self.save_particles)
        foot = row((self.total, 1), *saving)
        self.setLayout(
            column(self._controls(), self.tiles.note, (self.tiles, 1), self.table, foot, margin=GAP, spacing=4)
        )
        self.tiles.picked.connect(self._pick)
        self.tiles.loaded.connect(self._show_choice)
        self.table.chosen.connect(lambda cells: self._pick(cells[:1]) if isinstance(cells[0], int) else None)
        self.table.setSelectionMode(TableView.SelectionMode.NoSelection)
        self.model.changed.connect(self._save_fetched)

    def _controls(self) -> QHBoxLayout:
        self.order = ValueComboBox(lambda order: self._set(order=order), classes.ORDERS)
        self.view = ValueComboBox(lambda view: self._set(view=view), classes.VIEWS)
        self.axes = ValueComboBox(lambda axes: self._set(axes=axes), classes.AXES)
        self.position = Slider(lambda notch: self._set(position=notch / _NOTCHES))
        self.position.place(_NOTCHES // 2, _NOTCHES)
        self.level = Slider(lambda notch: self._set(level=notch / _NOTCHES * _HIGHEST_LEVEL))
        self.level.place(round(self.options.level * _NOTCHES / _HIGHEST_LEVEL), _NOTCHES)
        for slider in (self.position, self.level):
            slider.setFixedWidth(110)
        self._depth, self._level = container(row("Depth", self.position)), container(row("Level", self.level))
        hint = "Gives each class its own contrast, so a weak class looks as strong as the best"
        self.own_contrast = check("Own contrast", lambda on: self._set(own_contrast=on), hint)
        self.with_table = check("Table", lambda on: self.invalidate())
        ways = (self.order, self.view, self.axes, self._depth, self._level, self.own_contrast, self.with_table)
        return row(*ways, None, "Size", self.tiles.size_slider, self.tiles.fit)

    def _set(self, **fields: Any) -> None:
        self.options = replace(self.options, **fields)
        self.invalidate()

    def refresh(self) -> None:
        owner, options = self.model.context.selected, self.options
        if not (owner and owner.run.classifications):
            return
        newest, subject = newest_classes(owner.run), _subject(owner.run)
        self._owner = owner
        for control in (self.view, self.axes):
            control.setVisible(not newest.is_2d)
        for box in (self.own_contrast, self.with_table):
            box.setVisible(newest.is_2d)
        self._depth.setVisible(not newest.is_2d and options.view == "slice")
        self._level.setVisible(not newest.is_2d and options.view == "surface")
        if (file := newest.particle_file) and file.shares_in and not (file.path or (newest.shares >= 0).any()):
            self.services.bridge.fetch(SampleNotFetched(owner.run.location, file.file))
        # A run is read anew whenever its log grows, which is no reason to draw surfaces again.
        particles = newest.particle_file and (newest.particle_file.file, newest.particle_file.path)
        asked = subject, options, newest.step, newest.volumes, newest.particles.tobytes(), newest.is_counted, particles
        self.tiles.resolution_first = options.order == "resolution"
        self.tiles.load(subject, asked, partial(best_gallery, self.model.maps, owner.run.location, newest, options))
        self._show_choice()

    def _numbers(self) -> range:
        return self.tiles.gallery.classes.numbers if self.tiles.gallery else range(0)

    @property
    def chosen(self) -> frozenset[int]:
        """Return the numbers of the selected classes."""
        held = self._choices.get(_subject(self._owner.run), frozenset()) if self._owner else frozenset()
        return held.intersection(self._numbers())

    def _pick(self, numbers: tuple[int, ...]) -> None:
        self._choose(self.chosen ^ set(numbers) if len(numbers) == 1 else self.chosen | set(numbers))

    def _choose(self, numbers: Iterable[int]) -> None:
        if self._owner and self.tiles.gallery:
            self._choices[_subject(self._owner.run)] = frozenset(numbers)
            self._show_choice()

    def _show_choice(self) -> None:
        shown, chosen = self.tiles.gallery, self.chosen
        self.tiles.show_chosen(chosen)
        self.save_numbers.setEnabled(bool(chosen))
        self.save_particles.setEnabled(bool(chosen and shown and shown.classes.particle_file))
        if not shown:
            self.total.setText("")
            self.table.hide()
            return
        hint = "Click a class to select it; with Shift, a range"
        self.total.setText(classes.total_text(shown.classes, chosen) if chosen else hint)
        self.table.setVisible(not shown.classes.is_2d or self.with_table.isChecked())
        self.table.show_table(partial(classes.class_table, shown.classes, shown.order, chosen))
        rows = min(len(shown.order), _TABLE_ROWS) * self.table.verticalHeader().defaultSectionSize()
        self.table.setFixedHeight(rows + self.fontMetrics().height() + 16)

    def _ask(self, title: str, ending: str, kinds: str, save: Callable[[Path], object]) -> None:
        if self._owner and self.chosen:
            self.ask_path_outside_jobs(title, f"{Path(self._owner.run.id.place.path).name}_{ending}", kinds, save)
        else:
            self.messages.show_status("Select some classes first.")

    def ask_to_save_numbers(self) -> None:
        """Ask for a file name, and save the selected classes' numbers."""
        chosen = self.chosen

        def save(path: Path) -> None:
            done = f"Saved {counted(len(chosen), 'class number')} to {path}"
            work = partial(class_files.save_numbers, chosen, path)
            self.workers.run_file_task(work, lambda _: self.messages.show_status(done))

        self._ask("Save class numbers", "classes.txt", "Text (*.txt)", save)

    def ask_to_save_particles(self) -> None:
        """Ask for a file name, and save the selected classes' particles."""
        particles = self.tiles.gallery.classes.particle_file if self.tiles.gallery else None
        if not (self._owner and particles):
            self.messages.show_status("This iteration has no particle file.")
            return
        wanted = partial(_PendingSave, _subject(self._owner.run), particles.file, self.chosen)
        suffix = Path(particles.file).suffix

        def save(path: Path) -> None:
            self._saves.append(wanted(path))
            self._save_fetched()

        self._ask("Save the selected classes' particles", f"particles{suffix}", f"Particles (*{suffix})", save)

    def _save_fetched(self) -> None:
        saves, self._saves = self._saves, []
        for save in saves:
            runs = (run for run in self.model.context.all_runs if _subject(run) == save.subject)
            files = (each.particle_file for run in runs for each in run.classifications)
            particles = next((each for each in files if each and each.file == save.file), None)
            if particles is None:
                self.messages.report_error(f"{save.path} was not saved: {save.file} has gone. Select and save again.")
            elif particles.path is None:
                self._saves.append(save)
                coming = self.services.bridge.fetch(NotFetched(save.subject[0], save.file))
                self.messages.show_status(f"{coming} {save.path.name} is saved once it is here.")
            else:
                self.messages.show_status(f"Saving {save.path}…")
                work = partial(class_files.save_particles, particles, save.numbers, save.path)
                self.workers.run_file_task(work, partial(self._saved, save.path))

    def _saved(self, path: Path, count: int) -> None:
        self.messages.show_status(f"Saved {counted(count, 'particle')} to {path}")

    def charts(self) -> list[Chart]:
        shown, key = self.tiles.gallery, stored_key(self.specs()[0])
        return [replace(classes.gallery_chart(self._owner.label, shown), key=key)] if self._owner and shown else []

    def specs(self) -> list[ChartSpec]:
        return [ChartSpec("classes", options=self.options)]
