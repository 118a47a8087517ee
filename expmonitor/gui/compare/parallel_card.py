"""The card of parallel coordinates and their controls. Brushes are stored as terms of the run filter."""

from collections.abc import Callable
from typing import NamedTuple

from PyQt5.QtWidgets import QFrame

from expmonitor.analysis.curves.metrics import metric_names
from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart
from expmonitor.charts.compare import brushes, parallel
from expmonitor.charts.compare.parallel_axes import Axis
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.compare.parallel import ParallelCanvas
from expmonitor.gui.plot.card import remark_label
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    Checklist,
    ValueComboBox,
    button,
    card_layout,
    label,
    message_label,
    row,
    show_text,
)
from expmonitor.gui.widgets.forms import Form
from expmonitor.model.errors import MonitorError

_AXES = "parallel_axes"  # the preference that holds the chosen parameters, separated by tabs


class _Drawing(NamedTuple):
    chart: Chart
    keys: list[str]  # the parameters that could have an axis
    metrics: list[str]
    objective: str


def _drawing(spec: ChartSpec, context: PlotContext) -> _Drawing | None:
    """Return the chart and the choices for its controls, or None if no parameter differs."""
    runs = [each.run for each in parallel.population(context)]
    objective = parallel.objective_of(runs, spec.arguments["metric"])
    keys = parallel.differing_keys(runs, objective)
    if not keys or len(keys) + bool(objective) < 2:
        return None
    metrics = Meanings(runs).in_order(name for run in runs for name in metric_names(run))
    return _Drawing(catalogue.build(spec, context), keys, metrics, objective)


class ParallelCard(QFrame):
    """Shows parallel coordinates, and hides itself while there is nothing to draw."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._model, self._workers, self._messages = services.model, services.workers, services.messages
        self.spec: ChartSpec | None = None
        self._drawn: _Drawing | None = None
        self._filters: list[tuple[str, str]] = []  # the filter before and after each brush
        self.setObjectName("card")
        self.canvas, self.remarks, self.problem = ParallelCanvas(), remark_label(), message_label("error")
        hint = remark_label(gives_way=True)
        hint.setText("Drag along an axis to filter")
        self.objective = ValueComboBox(self._choose_objective, letters=16)
        self.undo, self.clear = button("Undo", self.undo_brush), button("Clear brushes", self.clear_brushes)
        controls = "Objective", self.objective, button("Axes…", self.ask_for_axes), self.undo, self.clear
        heading = row(label("Parallel coordinates", "title"), (hint, 1), *controls)
        self.setLayout(card_layout(heading, (self.canvas, 1), (self.problem, 1), self.remarks))
        self.canvas.pointed.connect(self._model.point_at)
        self.canvas.clicked.connect(self._model.reveal_requested)
        self.canvas.brushed.connect(self._brush)
        self.canvas.cleared.connect(lambda axis: self._edit(lambda where: brushes.without_brushes(where, axis.key)))
        self._model.pointed_changed.connect(self._highlight)
        self._model.theme_changed.connect(self.canvas.restyle)
        self.hide()

    @property
    def chart(self) -> Chart | None:
        """Return the chart that is shown, if any."""
        return self._drawn.chart if self._drawn else None

    def refresh(self) -> None:
        """Rebuild the chart on a worker."""
        model, context = self._model, self._model.context
        names = tuple(filter(None, model.preference(_AXES).split("\t")))
        self.spec = spec = ChartSpec("parallel", metric=next(iter(model.objectives), ""), goal=model.goal, names=names)
        self.undo.setEnabled(self._can_undo())
        self.clear.setEnabled(bool(brushes.brush_terms(model.filter_text)))
        self._highlight()
        self._workers.charts.submit(id(self), lambda: _drawing(spec, context), self._show)

    def _show(self, drawing: _Drawing | Exception | None) -> None:
        self._drawn = drawn = None if isinstance(drawing, Exception) else drawing
        show_text(self.problem, str(drawing) if isinstance(drawing, Exception) else "")
        self.canvas.setVisible(drawn is not None)
        self.canvas.draw(drawn.chart.parallel if drawn else None)
        self.remarks.setText(" · ".join(drawn.chart.remarks) if drawn else "")
        if drawn:
            self.objective.offer({name: name for name in drawn.metrics}, drawn.objective)
        self.setVisible(drawing is not None)

    def _highlight(self) -> None:
        selected = self._model.context.selected_run
        self.canvas.highlight(self._model.pointed or (selected.location if selected else ""))

    def _choose_objective(self, name: str) -> None:
        self._model.set_objectives([name, *self._model.objectives[1:]], "")

    def ask_for_axes(self) -> None:
        """Open the dialog that chooses which parameters have an axis."""
        if not (self._drawn and (plot := self._drawn.chart.parallel)):
            self._messages.show_status("No parameter differs among the listed runs.")
            return
        shown = [axis.key for axis in (plot.axes[:-1] if self._drawn.objective else plot.axes)]
        keys = Checklist(dict.fromkeys([*shown, *self._drawn.keys]), shown.__contains__)

        def apply() -> None:
            if len(chosen := keys.ticked().values()) > parallel.MOST_AXES:
                raise MonitorError(
                    f"There is room for {parallel.MOST_AXES} parameters, not {len(chosen)}. Untick some."
                )
            self._model.set_preference(_AXES, "\t".join(chosen))
            self.refresh()

        form = Form(self, "Axes of the parallel coordinates", apply)
        form.fields.addRow(keys)
        form.fields.addRow(label("With none ticked, they are chosen for you.", "muted"))
        form.open()

    def _brush(self, axis: Axis, low: float, high: float) -> None:
        if axis.can_brush:
            self._edit(lambda where: brushes.with_brush(where, axis, low, high))
        else:
            self._messages.show_status(f"The filter cannot refer to {axis.title}, so its axis cannot be brushed.")

    def clear_brushes(self) -> None:
        """Remove every brush from the filter."""
        self._edit(brushes.without_brushes)

    def _edit(self, change: Callable[[str], str]) -> None:
        before = self._model.filter_text
        try:
            after = change(before)
        except MonitorError as error:
            self._messages.show_status(str(error))
            return
        if after != before:
            self._filters.append((before, after))
            self._model.set_filter(after)

    def _can_undo(self) -> bool:
        """Return whether the filter is as the last brush left it. Otherwise, undoing would lose typed text."""
        return bool(self._filters) and self._filters[-1][1] == self._model.filter_text

    def undo_brush(self) -> None:
        """Restore the filter to what it was before the last brush."""
        if self._can_undo():
            self._model.set_filter(self._filters.pop()[0])
        else:
            self._messages.show_status("There is no brush to undo.")
