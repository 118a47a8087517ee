"""Shows how the selected run was assembled, and lets the user correct that."""

import posixpath
from functools import partial

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QDialog, QFrame, QScrollArea, QWidget

from expmonitor.gui.widgets.builders import button, column, container, label, row, tip
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.run import Run
from expmonitor.workspace.workspace import separable_parts

_MOST_ANSWERS = 3  # With more candidates, the user merges from the run list.


class PartsDialog(QDialog):
    """Lists the selected run's parts, each with the reason why it belongs to the run."""

    def __init__(self, parent: QWidget, model: WorkspaceModel) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._model = model
        self.split_buttons: dict[str, QWidget] = {}  # by the part's location
        if selected := model.context.selected:
            self.setWindowTitle(f"Parts of {selected.label}")
            self._build(selected.run)

    def _build(self, run: Run) -> None:
        separable, rows = separable_parts(run), []
        folder = posixpath.dirname(posixpath.commonprefix([run.location, *(part.location for part in run.parts)]))
        for part in run.parts:
            text = column(label(part.location.removeprefix(f"{folder}/"), wrap=True), spacing=1)
            text.addWidget(label(part.reason, "muted", wrap=True))
            rows.append(row((text, 1)))
            if separable[1:] and part.location in separable:
                split_off = button("Split off", partial(self._split, run, [part.location]))
                rows[-1].addWidget(self.split_buttons.setdefault(part.location, split_off))
        area = QScrollArea()
        area.setWidgetResizable(True)
        area.setFrameShape(QFrame.Shape.NoFrame)
        area.setWidget(container(column(*rows, None, spacing=12)))
        split_all = button("Split into its parts", partial(self._split, run, separable))
        close = button("Close", self.reject)
        split_all.setEnabled(len(separable) > 1)
        close.setDefault(True)
        place = label(f"In {folder}" if folder else "", "muted", wrap=True)
        self.setLayout(column(place, (area, 1), row(split_all, None, close), margin=14, spacing=12))
        self.resize(620, min(520, 120 + 56 * len(rows)))
        close.setFocus()

    def _split(self, run: Run, parts: list[str]) -> None:
        self._model.split_off(run, parts)
        self.accept()


class QuestionRow(QWidget):
    """Asks whether the selected run belongs with another, with a button for each answer."""

    def __init__(self, model: WorkspaceModel) -> None:
        super().__init__()
        self._model, self._candidates = model, list[str]()
        self.text = label(wrap=True)
        self.answers = [button("", partial(self._merge, index)) for index in range(_MOST_ANSWERS)]
        self.keep_apart = button("Keep apart", self._keep_apart)
        self.setLayout(row((self.text, 1), "Merge with", *self.answers, self.keep_apart))
        self.hide()
        model.changed.connect(self._update)

    def _update(self) -> None:
        run = self._model.context.selected_run
        self.setVisible(bool(run and run.questions))
        if not (run and run.questions):
            return
        question, names = run.questions[0], {each.run.location: each.label for each in self._model.runs}
        self._candidates = [each for each in question.candidates if each in names][:_MOST_ANSWERS]
        self.text.setText(question.text)
        for index, answer in enumerate(self.answers):
            answer.setVisible(index < len(self._candidates))
        # Candidates are alike, so a button shows only the end of the name, from the first word that differs.
        common = posixpath.commonprefix([names[each] for each in self._candidates])
        start = common.rfind(" ") + 1 if len(self._candidates) > 1 else 0
        for answer, location in zip(self.answers, self._candidates, strict=False):
            name = names[location][start:].strip("()") if start else names[location]
            name = answer.fontMetrics().elidedText(name, Qt.TextElideMode.ElideLeft, 160)
            answer.setText(name.replace("&", "&&"))
            answer.setToolTip(tip(f"Merge with {location}"))

    def _merge(self, index: int) -> None:
        if run := self._model.context.selected_run:
            self._model.merge([self._candidates[index], run.location])

    def _keep_apart(self) -> None:
        if run := self._model.context.selected_run:
            self._model.keep_apart(run)
