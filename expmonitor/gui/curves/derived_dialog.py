"""Defines the dialog that adds, edits and removes metrics that are computed from an expression."""

from PyQt5 import sip
from PyQt5.QtWidgets import QLineEdit, QWidget

from expmonitor.analysis.curves.expressions import FUNCTIONS
from expmonitor.charts.curves.derived import Availability, Formulas
from expmonitor.gui.widgets.builders import button, column, label, row, scrolling, show_text, single_shot_timer
from expmonitor.gui.widgets.forms import Form
from expmonitor.gui.widgets.workers import Workers
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.files import counted

_HELP = (
    f"Use metrics, parameters, step, other derived metrics, + - * / ^ and {', '.join(FUNCTIONS)}. "
    'Write val/loss as it is, and a name with spaces or signs in quotes: "top-1 (%)".\n'
    "Where steps differ, the result has those of the sparsest metric. The others are interpolated, "
    "but never past their ends."
)


class _Entry(QWidget):
    """Edits one definition, and shows its result or its error below."""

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
        self.show_result()

    @property
    def definition(self) -> tuple[str, str]:
        return self.name.text().strip(), self.expression.text()

    def show_result(self, note: str = "", error: str = "") -> None:
        show_text(self.note, note)
        show_text(self.error, error)


class DerivedDialog(Form):
    """Edits the derived metrics, and applies them when the user presses OK."""

    def __init__(self, parent: QWidget, model: WorkspaceModel, workers: Workers) -> None:
        super().__init__(parent, "Derived metrics", lambda: model.set_expressions(self._definitions()))
        self._model, self._workers = model, workers
        self.entries: list[_Entry] = []
        self._list = column(None, spacing=8)
        self._scroll = scrolling(self._list)
        self.add = button("Add another", self._add_blank)
        self.fields.addRow(label(_HELP, "muted", wrap=True))
        self.fields.addRow(self._scroll)
        self.fields.addRow(row(self.add, None))
        self._check_timer = single_shot_timer(self, 600, self._check)
        for name, text in model.expressions.items() or [("", "")]:
            self._add(name, text)
        self._check()
        self.resize(660, 420)

    def _add(self, name: str, text: str) -> _Entry:
        entry = _Entry(name, text)
        for box in (entry.name, entry.expression):
            box.textEdited.connect(lambda: self._check_timer.start())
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

    def _definitions(self) -> dict[str, str]:
        """Return the expressions by name. If two have the same name, the first is used."""
        texts: dict[str, str] = {}
        for name, text in (entry.definition for entry in self.entries):
            if name or text.strip():
                texts.setdefault(name, text)
        return texts

    def accept(self) -> None:
        self._check(then_accept=True)

    def _check(self, then_accept: bool = False) -> None:
        """Evaluate the definitions on the runs in the background, and show the results."""
        self._check_timer.stop()
        self.show_error("")
        texts, runs, same_as = self._definitions(), self._model.runs, self._model.context.same_as

        def compute() -> tuple[dict[str, Availability], dict[str, str]]:
            formulas = Formulas(texts, [each.run for each in runs], same_as)
            return formulas.outcomes(runs), formulas.errors

        def arrived(result: tuple[dict[str, Availability], dict[str, str]] | Exception) -> None:
            # It may have been cancelled or edited meanwhile.
            if sip.isdeleted(self) or not self.isVisible() or texts != self._definitions():
                return
            if isinstance(result, Exception):
                self.show_error(str(result))
                return
            invalid = self._show_results(*result, len(runs))
            if then_accept and invalid:
                self._scroll.ensureWidgetVisible(invalid[0])
                self.show_error("Correct or remove the marked definitions.")
            elif then_accept:
                Form.accept(self)

        self._workers.derived.submit(id(self), compute, arrived)

    def _show_results(self, outcomes: dict[str, Availability], errors: dict[str, str], runs: int) -> list[_Entry]:
        """Show the result under each entry, and return the entries that are invalid."""
        invalid, seen, saved = [], set(), self._model.expressions
        for entry in self.entries:
            name, text = entry.definition
            if not (name or text.strip()):
                entry.show_result()
                continue
            count, problem = outcomes[name]
            if name in seen:
                entry.show_result(error="Another derived metric has this name.")
                invalid.append(entry)
            # A saved definition may only be waiting for its runs, and must not block other edits.
            elif name in errors or (runs and not count and saved.get(name) != text):
                entry.show_result(error=problem[:1].upper() + problem[1:])
                invalid.append(entry)
            else:
                entry.show_result(f"Computed for {count} of {counted(runs, 'run')}. {problem}".strip())
            seen.add(name)
        return invalid
