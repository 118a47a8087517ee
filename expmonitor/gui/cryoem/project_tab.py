"""The Project tab: the graph of a project's jobs, and the selected job's table for a paper."""

from functools import partial

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QGridLayout, QScrollArea

from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import lineage
from expmonitor.charts.cryoem.job_text import summary_details
from expmonitor.charts.cryoem.one_run import ParticlesNotFetched
from expmonitor.charts.cryoem.paper_table import paper_table
from expmonitor.charts.cryoem.project import best_jobs, graph_chart, job_box
from expmonitor.charts.drawing.graph import JobBox, JobDiagram
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.tables import ReportTable, cell_text
from expmonitor.gui.cryoem.job_graph import JobGraph
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.export.table_saving import TableSaver
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.plot.card import TaskBar
from expmonitor.gui.runs import run_text
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    button,
    check,
    column,
    container,
    label,
    row,
    small_button,
    small_font,
    splitter,
)
from expmonitor.model.files import counted
from expmonitor.model.run import Run


class _PaperView(QScrollArea):
    """Shows the table for a paper, with each note under its row."""

    def __init__(self) -> None:
        super().__init__()
        self.table = ReportTable((), ())
        self.setObjectName("card")
        self.setWidgetResizable(True)

    def show_table(self, table: ReportTable) -> None:
        if table == self.table:
            return
        self.table, grid = table, QGridLayout()
        grid.setVerticalSpacing(1)
        grid.setColumnStretch(0, 1)
        for at, (quantity, value, source, note) in enumerate(table.rows):
            shown = label("not known", "muted") if value is None else label(cell_text(value), "title")
            shown.setAlignment(Qt.AlignmentFlag.AlignRight)
            remark = label(" ".join(filter(None, [source and f"From {source}.", note])), "muted", wrap=True)
            remark.setFont(small_font())
            remark.setContentsMargins(0, 0, 0, 7)
            grid.addWidget(label(quantity, wrap=True), 2 * at, 0)
            grid.addWidget(shown, 2 * at, 1)
            grid.addWidget(remark, 2 * at + 1, 0, 1, 2)
        page = container(column(grid, None, margin=10), "paper")
        self.setWidget(page)
        page.setStyleSheet("#paper { background: transparent }")
        self.viewport().setAutoFillBackground(False)


class ProjectPanel(Panel):
    """Shows the project of the selected job."""

    title = "Project"
    commands = (
        Command("paper", "File", "Save the table for a &paper…", lambda tab: tab.saver.ask_to_save()),
        Command("lineage", "View", "Show or hide a job's li&neage", lambda tab: tab.alone.click()),
    )

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return bool(context.selected and context.selected.run.project)

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._shown: list[Run] = []
        self._best: list[Run] = []
        self._tally = ""
        self._chart: Chart | None = None  # the graph with its thumbnails
        self._anchor = ""  # the job whose lineage is shown alone
        self._reported = ""  # the job whose table is shown
        self._missing: list[NotFetched] = []
        self._fetching = ""  # the job whose missing files the user has asked for
        self.task_bar = TaskBar(self.workers.analysis)
        self.task_bar.restarted.connect(self.refresh)
        self.fetch = button("Fetch the missing files", self._fetch_missing)
        self.fetch.hide()
        self.graph, self.paper = JobGraph(), _PaperView()
        self.tally, self.paper_title = ElidedLabel("muted"), ElidedLabel("title")
        hint = "The selected job, all that it was made from, and all that was made from it"
        self.alone = check("Lineage only", self.show_lineage, hint)
        self.saver = TableSaver(services, lambda: self.paper.table, "Save the table for the paper", "paper.csv")
        zoom_out = small_button("−", "Zoom out (Ctrl+wheel)", lambda: self.graph.zoom_by(0.8))
        self.zoom_in = small_button("+", "Zoom in (Ctrl+wheel)", lambda: self.graph.zoom_by(1.25))
        self.export = button("Export…", self._export)
        heading = row((self.tally, 1), self.alone, zoom_out, self.zoom_in, self.export)
        paper = column(self.paper_title, (self.paper, 1), self.task_bar, self.fetch, row(None, self.saver))
        self.paper_title.setMinimumHeight(self.export.sizeHint().height())
        parts = splitter((column(heading, (self.graph, 1)), 720), (paper, 280))
        parts.setStretchFactor(0, 1)
        self.setLayout(column(parts, margin=GAP))
        self.graph.chosen.connect(self.model.reveal_requested)
        self.graph.opened.connect(lambda: self.model.tab_requested.emit(""))
        self.model.theme_changed.connect(self.invalidate)
        services.bridge.aged.connect(self._show_states)  # the states shown depend on the host's connection

    def show_lineage(self, alone: bool) -> None:
        """Switch between the whole project and only the selected job's lineage."""
        self._anchor = ""
        self.alone.setChecked(alone)
        self.refresh()
        self.graph.reveal_selected()

    def refresh(self) -> None:
        context = self.model.context
        if not ((run := context.selected_run) and run.project):
            return
        jobs = shown = lineage.jobs_beside(run, context.all_runs)
        tally = f"{lineage.project_name(run)}: {counted(len(jobs), 'job')}"
        if self.alone.isChecked():
            # A click within the lineage must not rearrange it under the mouse.
            if run.location not in lineage.lineage(self._anchor, jobs):
                self._anchor = run.location
            related = lineage.lineage(self._anchor, jobs)
            shown = [job for job in jobs if job.location in related]
            anchor = next(job for job in shown if job.location == self._anchor)
            tally += f", {len(shown)} in the lineage of {lineage.job_name(anchor)}"
        if missing := lineage.inputs_not_open(shown, context.all_runs):
            tally += f". Inputs that are not open: {', '.join(missing)}"
        self.tally.setText(tally)
        self._shown, self._best, self._tally = shown, list(best_jobs(jobs).values()), tally
        build = partial(graph_chart, shown, self._best)
        self.workers.slices.submit(id(self), build, self.messages.or_report(self._graph_built))
        boxes = {job.location: self._box(job) for job in shown}
        made_from = {job.location for job in lineage.ancestry(run, jobs)}
        self.graph.show_jobs(JobDiagram(boxes, lineage.parents_by_location(shown)), run.location, made_from)
        self._show_paper(run, context)

    def _show_paper(self, run: Run, context: PlotContext) -> None:
        """Build the table on a worker, since that may read a large particle file and compare the half maps."""
        if run.location != self._reported:
            self.paper.show_table(ReportTable((), ()))
            self.task_bar.reset()
            self.fetch.hide()
        self._reported, task, missing = run.location, self.task_bar.follow(), list[NotFetched]()
        self.paper_title.setText(f"For the paper: {lineage.job_name(run)}")

        def arrived(table: ReportTable | Exception) -> None:
            if isinstance(table, Exception):
                self.messages.report_error(str(table))
            elif task is self.task_bar.task:
                self.paper.show_table(table)
                # A small particle file is downloaded without being asked for.
                self._missing = [each for each in missing if not isinstance(each, ParticlesNotFetched) or each.is_large]
                self.fetch.setVisible(bool(self._missing))
                if self._fetching == run.location:  # One file's arrival can show that another is needed.
                    self._fetch_missing()

        build = partial(paper_table, run, context.all_runs, context, missing.append)
        self.workers.analysis.submit(id(self), partial(task.run, build), arrived)

    def _fetch_missing(self) -> None:
        self._fetching = self._reported if self._missing else ""
        for each in self._missing:
            self.messages.show_status(self.services.bridge.fetch(each))

    def _show_states(self) -> None:
        if self.isVisible():
            self.graph.boxes = {job.location: self._box(job) for job in self._shown}
            self.graph.viewport().update()

    def _box(self, run: Run) -> JobBox:
        """Return the job's box, with its state as the run list words it and the thumbnail that was last built."""
        bridge, box = self.services.bridge, job_box(run, run in self._best)
        if self._chart and self._chart.graph and (built := self._chart.graph.boxes.get(run.location)):
            box = box._replace(thumbnail=built.thumbnail)
        if status := bridge.statuses.get(run.location):
            state, colour = run_text.state_phrase(status, bridge.is_live(status.host))
            # A finished job keeps its tone, since the list's grey would not tell it from a job that waits.
            box = box._replace(state=state, colour="" if box.tone == "accent" else colour)
        lines = box.name, box.alias, run_text.state_with_evidence(box.state, run), box.summary
        return box._replace(tip="\n".join(filter(None, (*lines, " · ".join(summary_details(run))))))

    def _graph_built(self, chart: Chart) -> None:
        self._chart = chart
        self.tally.setText(". ".join((self._tally, *chart.notes)))
        self._show_states()

    def charts(self) -> list[Chart]:
        return [self._chart] if self._chart else []

    def _export(self) -> None:
        if charts := self.charts():
            ExportDialog(self, self.services, charts).open()
