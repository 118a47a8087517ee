"""Defines the base class of form dialogs, the file dialogs, and the small dialogs that edit the workspace."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from PyQt5.QtCore import Qt, QTimer
from PyQt5.QtGui import QColor, QIcon, QPixmap, QShowEvent
from PyQt5.QtWidgets import (
    QColorDialog,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QMessageBox,
    QPlainTextEdit,
    QPushButton,
    QWidget,
)

from expmonitor.analysis.curves.groups import CENTRES
from expmonitor.analysis.parameters import AUTO
from expmonitor.charts.chart import Limits, StyledRun, are_rising
from expmonitor.charts.drawing.time_axis import CLOCK, TimeAxis
from expmonitor.gui.widgets.builders import (
    Checklist,
    ValueComboBox,
    column,
    container,
    label,
    number_box,
    row,
    show_text,
)
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.errors import MonitorError
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.remote.ssh.prompts import is_confirmation, is_current, is_notice, is_secret


def confirm_replacing(parent: QWidget, paths: Sequence[Path], then: Callable[[], object]) -> None:
    """Call `then` once the user agrees to replace these files of one folder, or at once if none exists."""
    if not (existing := [path for path in paths if os.path.lexists(path)]):
        then()
        return
    box = QMessageBox(parent.window())
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setWindowTitle("Replace")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(f"Replace {' and '.join(path.name for path in existing)} in {existing[0].parent}?")
    box.addButton("Replace", QMessageBox.ButtonRole.DestructiveRole).clicked.connect(lambda: then())
    box.setDefaultButton(box.addButton("Cancel", QMessageBox.ButtonRole.RejectRole))
    box.open()


_Button = QDialogButtonBox.StandardButton


class Form(QDialog):
    """Shows fields with OK and Cancel. OK calls `apply`; if that raises MonitorError, the dialog shows it and stays."""

    def __init__(self, parent: QWidget, title: str, apply: Callable[[], object], verb: str = "OK") -> None:
        super().__init__(parent.window())
        self._apply = apply
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(440)
        self.fields, self.problem = QFormLayout(), label(name="error", wrap=True)
        self.problem.hide()
        self.buttons = QDialogButtonBox(_Button.Ok | _Button.Cancel)
        self.ok = self.buttons.button(_Button.Ok)
        self.ok.setText(verb)
        for each in self.buttons.buttons():
            each.setIcon(QIcon())
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        self.setLayout(column((self.fields, 1), self.problem, self.buttons, margin=14, spacing=10))

    def showEvent(self, event: QShowEvent) -> None:
        """Focus the first field, since a space in a typed password would press a focused button."""
        super().showEvent(event)
        boxes = [box for box in self.findChildren(QLineEdit) if box.isVisible()]
        default = [each for each in self.findChildren(QPushButton) if each.isDefault()]
        next(iter([*boxes, *default]), self).setFocus()

    def show_error(self, message: str) -> None:
        """Show a message below the fields, or hide it if it is empty."""
        show_text(self.problem, message)

    def accept(self) -> None:
        try:
            self._apply()
        except MonitorError as error:
            self.show_error(str(error))
        else:
            super().accept()


def ask_path(
    parent: QWidget,
    title: str,
    name: str | None,
    kinds: str,
    then: Callable[[Path], object],
    written: Callable[[Path], list[Path]] = lambda path: [path],
) -> None:
    """Ask for a file to save as `name`, for a file to open if `name` is None, or for a folder if there are no `kinds`.

    `written` returns the files that saving under a name would write. The user must agree before any is replaced.
    """
    dialog = QFileDialog(parent.window(), title, "", kinds)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if name is None:
        dialog.setFileMode(QFileDialog.FileMode.ExistingFile if kinds else QFileDialog.FileMode.Directory)
    else:
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(Path(name).suffix)
        dialog.filterSelected.connect(lambda kind: dialog.setDefaultSuffix(re.findall(r"\*\.(\w+)", kind)[0]))
        dialog.selectFile(name)
        dialog.setOption(QFileDialog.Option.DontConfirmOverwrite)  # a desktop's dialog asks before the suffix is added

    def chosen(text: str) -> None:
        path = Path(text)
        confirm_replacing(parent, [] if name is None else written(path), lambda: then(path))

    dialog.fileSelected.connect(chosen)
    dialog.open()


def ask_login(parent: QWidget, host: str, prompt: str, answer: Future[str | None]) -> None:
    """Show the server's login prompt, and put the reply in `answer`. It goes to ssh and is never stored."""
    parent.setFocus()  # what is typed between two prompts must not land in the filter, which is saved
    confirms = is_confirmation(prompt)
    typed = QLineEdit("yes" if confirms else "")
    typed.setEchoMode(QLineEdit.EchoMode.Password if is_secret(prompt) else QLineEdit.EchoMode.Normal)
    form = Form(parent, f"Log in to {host}", lambda: answer.set_result(typed.text()), "Yes" if confirms else "Log in")
    words = label(prompt.strip()[-4000:], wrap=True)
    words.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    form.fields.addRow(label(host, "title"))
    form.fields.addRow(words)
    form.fields.addRow(typed)
    typed.setVisible(not confirms)
    form.ok.setDefault(not confirms)  # a stray Enter must not trust a host
    form.buttons.button(_Button.Cancel).setDefault(confirms)
    form.rejected.connect(lambda: answer.set_result(None))
    if is_notice(prompt):  # there is nothing to type, so the dialog stays until the server has decided
        typed.hide()
        form.ok.hide()
        form.buttons.button(_Button.Cancel).setAutoDefault(False)
        timer = QTimer(form)
        timer.timeout.connect(lambda: None if answer.done() or is_current(host, prompt) else form.accept())
        timer.start(100)
    form.open()


def edit_limits(parent: QWidget, model: WorkspaceModel, key: str, time: TimeAxis | None = None) -> None:
    """Open the dialog for a chart's axis limits. Times are typed as the axis shows them."""
    writers = time.text if time else "{:.12g}".format, "{:.12g}".format
    boxes = [
        [QLineEdit("" if end is None else write(end)) for end in ends]
        for write, ends in zip(writers, model.limits(key), strict=True)
    ]

    def read(pair: list[QLineEdit], axis: TimeAxis | None = None) -> Limits:
        value = axis.value if axis else float
        try:
            low, high = (value(box.text()) if box.text().strip() else None for box in pair)
        except ValueError:
            kind = "a time such as 2025-03-01 14:30" if axis == CLOCK else "a number such as 0.5 or 1e-3"
            raise MonitorError(f"A limit must be {kind}, or empty.") from None
        if not are_rising((low, high)):
            raise MonitorError("Each lower limit must be finite and below its upper one.")
        return low, high

    def apply() -> None:
        model.set_limits(key, read(boxes[0], time), read(boxes[1]))

    form = Form(parent, "Limits", apply)
    for name, (low, high) in zip((f"x ({time.unit})" if time and time.unit else "x", "y"), boxes, strict=True):
        for box in (low, high):
            box.setPlaceholderText("automatic")
        form.fields.addRow(f"{name} from", row(low, "to", high))
    form.open()


class _ColourButton(QPushButton):
    def __init__(self, colour: str) -> None:
        super().__init__("Colour…")
        self.setAutoDefault(False)
        self.clicked.connect(self._ask)
        self.set_colour(QColor(colour))

    def set_colour(self, colour: QColor) -> None:
        self.colour, patch = colour.name(), QPixmap(16, 16)
        patch.fill(colour)
        self.setIcon(QIcon(patch))

    def _ask(self) -> None:
        dialog = QColorDialog(QColor(self.colour), self)
        dialog.colorSelected.connect(self.set_colour)
        dialog.open()


def edit_run(parent: QWidget, model: WorkspaceModel, runs: list[StyledRun]) -> None:
    """Open the dialog for one run's name, colour, tags and note, or for the tags that several runs share.

    Only edited fields are set, since another window's edits may arrive while the dialog is open.
    """
    if len(runs) == 1:
        _edit_one_run(parent, model, runs[0])
    elif runs:
        tags = _Tags(model, [each.run.location for each in runs])
        form = Form(parent, f"Tags of {len(runs)} runs", tags.apply)
        form.fields.addRow("Tags", tags)
        form.open()


class _Tags(QLineEdit):
    """Edits the tags that several runs share, and leaves each run's other tags alone."""

    def __init__(self, model: WorkspaceModel, locations: list[str]) -> None:
        tags = [model.annotations(location).tags for location in locations]
        shared = [tag for tag in tags[0] if all(tag in each for each in tags)]
        super().__init__(" ".join(shared))
        self._model, self._locations, self._shared = model, locations, shared
        self.setPlaceholderText("baseline paper; filter by tag=paper")

    def apply(self) -> None:
        if (typed := re.findall(r"[^\s,#]+", self.text())) != self._shared:
            for location in self._locations:
                own = (tag for tag in self._model.annotations(location).tags if tag not in self._shared)
                self._model.annotate(location, tags=tuple(dict.fromkeys([*own, *typed])))


def _edit_one_run(parent: QWidget, model: WorkspaceModel, styled: StyledRun) -> None:
    location = styled.run.location
    before = model.annotations(location)
    name, swatch = QLineEdit(before.name), _ColourButton(styled.colour)
    tags, note = _Tags(model, [location]), QPlainTextEdit(before.note)

    def apply() -> None:
        wanted = name.text().strip()
        if any(each.label == wanted and each.run.location != location for each in model.runs):
            raise MonitorError(f"Another run is called {wanted!r}. Choose a different name.")
        tags.apply()
        fields = {"name": wanted, "colour": swatch.colour, "note": note.toPlainText().strip()}
        model.annotate(location, **{key: value for key, value in fields.items() if value != getattr(before, key)})

    form = Form(parent, "Name, colour, tags and note", apply)
    name.setPlaceholderText(styled.run.name)
    for caption, field in (("Name", container(row((name, 1), swatch))), ("Tags", tags), ("Note", note)):
        form.fields.addRow(caption, field)
    form.open()


def edit_groups(parent: QWidget, model: WorkspaceModel, keys: list[str]) -> None:
    """Open the dialog for grouping runs, and for the groups' names and colours."""
    options = model.options
    offered = dict.fromkeys([*keys, *(key for key in options.group_by if key != AUTO)])
    by = Checklist(offered, options.group_by.__contains__)
    centre, band = ValueComboBox(lambda value: None), ValueComboBox(lambda value: None)
    centre.offer({name: name for name in CENTRES}, options.centre)
    band.offer({"sd": "± standard deviation", "se": "± standard error", "minmax": "minimum to maximum"}, options.band)
    edits = {key: (QLineEdit(group.label), _ColourButton(group.colour)) for key, group in model.groups().items()}

    def apply() -> None:
        names = {key: name.text().strip() or key for key, (name, _) in edits.items()}
        if len(set(names.values())) < len(names):
            raise MonitorError("Two groups have the same name. Change one.")
        model.style_groups(names, {key: swatch.colour for key, (_, swatch) in edits.items()})
        chosen = tuple(by.ticked().values())
        model.set_options(group_by=chosen or (AUTO,), centre=centre.value, band=band.value)

    form = Form(parent, "Groups", apply)
    form.fields.addRow("Group by", by)
    form.fields.addRow("", label("With none ticked, all differing parameters except seeds are used.", "muted"))
    form.fields.addRow("Centre", centre)
    form.fields.addRow("Band", band)
    for index, (name, swatch) in enumerate(list(edits.values())[:12]):
        form.fields.addRow("" if index else "Names", row((name, 1), swatch))
    form.open()


def edit_interval(parent: QWidget, model: WorkspaceModel, monitors: ExpSetMonitor) -> None:
    """Open the dialog for the polling interval."""
    seconds = number_box(0.1, 86400, "s")
    seconds.setKeyboardTracking(True)  # OK may be clicked without taking the focus.
    seconds.setValue(monitors.schedule.interval)

    def apply() -> None:
        model.set_interval(seconds.value())
        monitors.configure(seconds.value(), monitors.schedule.offline)

    form = Form(parent, "Polling interval", apply)
    form.fields.addRow("Poll running jobs every", seconds)
    form.fields.addRow(label("Quiet runs are polled 4 times less often, and ended runs 12 times.", "muted"))
    form.open()
