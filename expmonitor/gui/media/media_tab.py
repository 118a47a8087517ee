"""Defines the Media tab, which shows the images and texts that the ticked runs logged, side by side."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PyQt5.QtGui import QImage
from PyQt5.QtWidgets import QApplication, QGridLayout

from expmonitor.charts.context import PlotContext
from expmonitor.export.files import save_bytes
from expmonitor.gui.media import decoding
from expmonitor.gui.media.card import MediaCard, step_text
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    Slider,
    ValueComboBox,
    button,
    column,
    label,
    row,
    show_text,
)
from expmonitor.gui.widgets.forms import ask_path
from expmonitor.model.data import Media
from expmonitor.model.redaction import redact_text

MAX_RUNS = 12


def _steps(logs: list[Sequence[Media]]) -> list[float]:
    return sorted({media.step for logged in logs for media in logged})


def _as_file(items: list[Media]) -> tuple[bytes, str]:
    """Return the bytes as they were logged, but with the secrets in a text masked, and the suffix that suits them."""
    data = b"\n\n".join(media.load() for media in items)
    if items[0].is_text:
        data = redact_text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return data, decoding.file_type(items[0], data)


def _for_clipboard(items: list[Media]) -> str | QImage:
    return _as_file(items)[0].decode(errors="replace") if items[0].is_text else decoding.whole_image(items[0])[0]


class MediaPanel(Panel):
    """Shows one card per run, for one tag and one step."""

    title = "Media"
    commands = (
        Command("save_media", "File", "Save the image or text…", lambda tab: tab.ask_to_save()),
        Command("copy_media", "File", "Copy the image or text", lambda tab: tab.copy()),
        Command("newest_media", "View", "Show the newest media", lambda tab: tab.show_newest()),
    )

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return any(each.run.media for each in context.compared)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.step: float | None = None  # None follows the newest
        self.steps: list[float] = []
        self.shown: list[MediaCard] = []
        self._pool: list[MediaCard] = []
        self._logs: list[Sequence[Media]] = []
        self._picked, self._step_name = "", "step"
        self.tags = ValueComboBox(self._choose_tag, letters=24)
        self.slider, self.position = Slider(self._move), label()
        self.position.setMinimumWidth(self.fontMetrics().horizontalAdvance("Step 0,000,000 (newest)"))
        self.newest, self.note = button("Show the newest", self.show_newest), ElidedLabel("muted", most_lines=2)
        self._grid = QGridLayout()
        self._grid.setSpacing(GAP)
        controls = row("Tag", self.tags, (self.slider, 1), self.position, self.newest, spacing=GAP)
        self.setLayout(column(controls, self.note, (self._grid, 1), margin=GAP))

    def _choose_tag(self, tag: str) -> None:
        self.model.set_preference("media_tag", tag)
        self.invalidate()

    def _move(self, index: int) -> None:
        self.step = self.steps[index] if index < len(self.steps) - 1 else None
        self.invalidate()

    def show_newest(self) -> None:
        self.step = None
        self.invalidate()

    def refresh(self) -> None:
        runs = self.model.context.compared
        is_text = {tag: logged[-1].is_text for each in runs for tag, logged in each.run.media.items() if logged}
        tags = sorted(is_text, key=lambda tag: (is_text[tag], tag))
        self.tags.offer({tag: tag for tag in tags}, self.model.preference("media_tag"))
        tag = self.tags.value
        having = [each for each in runs if each.run.media.get(tag)]
        lacking = [each.label for each in runs if not each.run.media.get(tag)]
        notes = [f"Nothing under this tag in {', '.join(lacking)}"] if lacking else []
        if len(having) > MAX_RUNS:
            notes.append(f"The first {MAX_RUNS} of {len(having):,} runs are shown. Untick some to see the others")
        show_text(self.note, "\n".join(notes))
        having = having[:MAX_RUNS]
        self._arrange(len(having))
        for card, owner in zip(self.shown, having, strict=True):
            card.show_run(owner, tag, math.inf if self.step is None else self.step)
        names = {each.run.step_name for each in having}
        self._step_name = names.pop() if len(names) == 1 else "step"
        if (logs := [each.run.media[tag] for each in having]) != self._logs:
            self._logs = logs
            self.workers.tables.submit(id(self), partial(_steps, logs), self.messages.or_report(self._steps_arrived))
        self._place_slider()

    def _arrange(self, count: int) -> None:
        if count == len(self.shown):
            return
        while len(self._pool) < count:
            self._pool.append(card := MediaCard(self.services, {"&Copy": self.copy, "&Save…": self.ask_to_save}))
            card.picked.connect(partial(self._pick, card))
        for card in self.shown:
            self._grid.removeWidget(card)
        for card in self.shown[count:]:
            card.hide()
            card.show_message("")
        self.shown = self._pool[:count]
        columns = count if count <= 3 else math.ceil(math.sqrt(count))
        for index, card in enumerate(self.shown):
            self._grid.addWidget(card, *divmod(index, columns))
            card.show()

    def _steps_arrived(self, steps: list[float]) -> None:
        self.steps = steps
        self._place_slider()

    def _place_slider(self) -> None:
        last = max(0, len(self.steps) - 1)
        self.slider.place(last if self.step is None else max(0, bisect_right(self.steps, self.step) - 1), last)
        self.newest.setEnabled(self.step is not None)
        if self.step is not None:
            self.position.setText(step_text(self._step_name, self.step).capitalize())
        elif self.steps:
            self.position.setText(f"{step_text(self._step_name, self.steps[-1]).capitalize()} (newest)")

    def _pick(self, card: MediaCard) -> None:
        self._picked = card.location

    def _chosen(self) -> tuple[list[Media], str]:
        """Return the media and their name from the last clicked card, the selected run's card, or the first."""
        selected = self.model.context.selected_run
        wanted = (self._picked, selected.location if selected else "")
        cards = [card for location in wanted for card in self.shown if card.location == location] + self.shown
        if not (cards and (items := cards[0].chosen) and all(each.version is not None for each in items)):
            self.messages.show_status("Click an image or a text first.")
            return [], ""
        return items, f"{items[0].name} of {cards[0].title.text()} at {step_text(self._step_name, items[0].step)}"

    def copy(self) -> None:
        """Copy the chosen image or text to the clipboard."""
        items, name = self._chosen()

        def put(content: str | QImage) -> None:
            if isinstance(content, str):
                QApplication.clipboard().setText(content)
            else:
                QApplication.clipboard().setImage(content)
            self.messages.show_status(f"Copied {name}")

        if items:
            self.workers.run_file_task(partial(_for_clipboard, items), put)

    def ask_to_save(self) -> None:
        """Ask for a file, and save the chosen image or text in it."""
        items, name = self._chosen()

        def ask(file: tuple[bytes, str]) -> None:
            data, ending = file
            stem = re.sub(r"[^\w.=-]+", "_", name.replace(",", "")).lstrip(".")[:120]
            ask_path(self, "Save", f"{stem}.{ending}", f"{ending.upper()} (*.{ending})", partial(save, data))

        def save(data: bytes, path: Path) -> None:
            self.workers.save(path, partial(save_bytes, path, data))

        if items:
            self.workers.run_file_task(partial(_as_file, items), ask)
