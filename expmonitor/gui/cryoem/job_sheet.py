"""The Overview's textual description of a job."""

from collections.abc import Sequence
from functools import partial

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QListWidget, QWidget

from expmonitor.charts.cryoem.job_text import summary_details, summary_text
from expmonitor.charts.cryoem.lineage import inputs_not_open, job_name, jobs_beside
from expmonitor.charts.tables import ReportTable
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import GAP, ElidedLabel, button, column, label, row, show_text
from expmonitor.gui.widgets.table import TableView
from expmonitor.model.run import Run


class SummaryLine(QWidget):
    """A line with a job's alias, result and progress. It is hidden if there is nothing to show."""

    def __init__(self) -> None:
        super().__init__()
        self.alias, self.result, self.details = ElidedLabel(), ElidedLabel("title"), ElidedLabel("muted")
        self.setLayout(row(self.alias, self.result, self.details, None, spacing=12))
        self.setContentsMargins(6, 0, 0, 0)

    def show_run(self, run: Run | None) -> None:
        """Show this run's summary."""
        texts = ["", "", ""]
        if run and (run.kind or summary_text(run) or run.doing):
            texts = [run.alias, summary_text(run), " · ".join(summary_details(run))]
        for part, text in zip((self.alias, self.result, self.details), texts, strict=True):
            show_text(part, text)
        self.setVisible(any(texts))


class _JobList(QListWidget):
    """A list of jobs in which a click selects the job."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._entries: list[tuple[str, str]] = []  # texts, with locations
        self.setObjectName("card")
        self.setSpacing(3)
        self.setSelectionMode(self.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.clicked.connect(lambda index: self._go(self._entries[index.row()][1]))
        self._model = services.model

    def _go(self, location: str) -> None:
        if location:
            self._model.reveal_requested.emit(location)

    def show_jobs(self, jobs: Sequence[Run], not_open: Sequence[str], otherwise: str) -> None:
        entries = [
            (" · ".join(filter(None, [job_name(job), job.alias, summary_text(job)])), job.location) for job in jobs
        ]
        entries = [*entries, *((f"{name} (not open)", "") for name in not_open)] or [(otherwise, "")]
        if entries != self._entries:
            self._entries = entries
            self.clear()
            self.addItems(text for text, _ in entries)


class JobSheet(QWidget):
    """The page for a job without charts: its inputs, the jobs that use it, its parameters and its log."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._model = services.model
        self.inputs, self.users = _JobList(services), _JobList(services)
        self.parameters = TableView(services.workers.tables)
        self.parameters.refits = True
        self.evidence = label(name="muted", wrap=True)
        self.log = button("Show the log", partial(self._model.tab_requested.emit, "Log"))
        self.micrographs = button("Show the micrographs", partial(self._model.tab_requested.emit, "Micrographs"))
        left = column(label("Made from", "title"), self.inputs, label("Used by", "title"), self.users)
        right = column(label("Parameters", "title"), self.parameters)
        foot = row((self.evidence, 1), self.micrographs, self.log)
        self.setLayout(column((row((left, 3), (right, 5), spacing=GAP), 1), foot))

    def hasHeightForWidth(self) -> bool:
        """Return False, or Qt would take the lists' preferred height as their minimum and squeeze the maps."""
        return False

    def show_run(self, run: Run) -> None:
        """Describe this job."""
        runs = self._model.context.all_runs
        inputs = [each for each in runs if each.id in run.inputs]
        self.inputs.show_jobs(inputs, inputs_not_open([run], runs), "No job, as far as is known")
        users = [each for each in jobs_beside(run, runs) if run.id in each.inputs]
        self.users.show_jobs(users, (), "No job that is open")
        if run.settings:
            self.parameters.show_table(lambda: ReportTable(("topic", "parameter", "value"), run.settings))
        else:
            self.parameters.show_table(lambda: ReportTable(("parameter", "value"), tuple(run.params.items())))
        has_rows = bool(run.micrographs and run.micrographs.names)
        lacking = "" if has_rows else f"This job has no chart{'' if run.logs else ' and no log'}. "
        self.evidence.setText(lacking + run.evidence)
        self.micrographs.setVisible(has_rows)
        self.log.setVisible(bool(run.logs))
