"""Adds, edits and removes the metrics that are computed from an expression."""

from __future__ import annotations

from PyQt5.QtCore import QTimer
from PyQt5.QtWidgets import QLineEdit, QScrollArea, QWidget

from expmonitor.analysis.expressions import FUNCTIONS
from expmonitor.charts.derived import Formulas
from expmonitor.errors import MonitorError
from expmonitor.files import counted
from expmonitor.gui.dialogs.forms import Form
from expmonitor.gui.widgets import button, column, container, label, row
from expmonitor.gui.workspace_model import WorkspaceModel

_HELP = (
    f"Use metrics, parameters, step, other derived metrics, + - * / ^ and {', '.join(FUNCTIONS)}. "
    'Write val/loss as it is, and a name with spaces or signs in quotes: "top-1 (%)".\n'
    "Where steps differ, the result has those of the sparsest metric. The others are interpolated, "
    "but never past their ends."
)


class _Entry(QWidget):
    """One definition, with what comes of it below."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__()
        self.name, self.expression = QLineEdit(name), QLineEdit(text)
        self.name.setPlaceholderText("Name")
        self.name.setAccessibleName("Name")
        self.expression.setPlaceholderText("Such as val_loss - train_loss")
        self.expression.setAccessibleName("Expression")
        self.remove = button("Remove", self.hide)
        self.note, self.error = label(name="muted", wrap=True), label(name="error", wrap=True)
        fields = row((self.name, 1), "=", (self.expression, 3), self.remove)
        self.setLayout(column(fields, self.note, self.error, spacing=2))
        self.tell()

    @property
    def definition(self) -> tuple[str, str]:
        return self.name.text().strip(), self.expression.text()

    def tell(self, note: str = "", error: str = "") -> None:
        for place, text in ((self.note, note), (self.error, error)):
            place.setText(text)
            place.setVisible(bool(text))


class DerivedDialog(Form):
    """Nothing changes until OK."""

    def __init__(self, parent: QWidget, model: WorkspaceModel) -> None:
        super().__init__(parent, "Derived metrics", self._keep)
        self._model = model
        self.entries: list[_Entry] = []
        self._list = column(None, spacing=8)
        self._scroll = QScrollArea()
        self._scroll.setWidgetResizable(True)
        self._scroll.setFrameShape(QScrollArea.Shape.NoFrame)
        self._scroll.setWidget(container(self._list))
        self.add = button("Add another", self._add_blank)
        self.fields.addRow(label(_HELP, "muted", wrap=True))
        self.fields.addRow(self._scroll)
        self.fields.addRow(row(self.add, None))
        self._pause = QTimer(self)
        self._pause.setSingleShot(True)
        self._pause.setInterval(600)
        self._pause.timeout.connect(self._check)
        for name, text in model.expressions.items() or [("", "")]:
            self._add(name, text)
        self._check()
        self.resize(660, 420)

    def _add(self, name: str, text: str) -> _Entry:
        entry = _Entry(name, text)
        for box in (entry.name, entry.expression):
            box.textEdited.connect(lambda: self._pause.start())
        entry.remove.clicked.connect(lambda: self._remove(entry))
        self._list.insertWidget(len(self.entries), entry)
        self.entries.append(entry)
        return entry

    def _add_blank(self) -> None:
        entry = self._add("", "")
        entry.show()
        entry.name.setFocus()
        self._scroll.widget().adjustSize()
        self._scroll.ensureWidgetVisible(entry)

    def _remove(self, entry: _Entry) -> None:
        self.entries.remove(entry)
        entry.deleteLater()
        self._check()

    def _check(self) -> tuple[dict[str, str], list[_Entry]]:
        """Tells under each entry how it fares. Returns the definitions, and the entries that cannot be kept."""
        self.show_error("")
        named: dict[str, _Entry] = {}
        faulty = []
        for entry in self.entries:
            name, text = entry.definition
            if not (name or text.strip()):
                entry.tell()
            elif name in named:
                entry.tell(error="Another has this name.")
                faulty.append(entry)
            else:
                named[name] = entry
        texts, runs = {name: entry.definition[1] for name, entry in named.items()}, self._model.runs
        formulas = Formulas(texts, [each.run for each in runs], self._model.context.same_as)
        saved = self._model.expressions
        for name, (count, problem) in formulas.outcomes(runs).items():
            # One that was kept before may only be waiting for its runs, and must not block other edits.
            if name in formulas.errors or (runs and not count and saved.get(name) != texts[name]):
                named[name].tell(error=problem[:1].upper() + problem[1:])
                faulty.append(named[name])
            else:
                named[name].tell(f"Computed for {count} of {counted(len(runs), 'run')}. {problem}".strip())
        return texts, faulty

    def _keep(self) -> None:
        texts, faulty = self._check()
        if faulty:
            self._scroll.ensureWidgetVisible(faulty[0])
            raise MonitorError("Mend or remove what is marked above.")
        self._model.set_expressions(texts)
