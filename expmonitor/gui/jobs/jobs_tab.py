"""Defines the Jobs tab, which lists the jobs known from the scheduler or from logs above the selected job's log."""

from collections.abc import Callable, Sequence
from functools import partial

from PyQt5.QtWidgets import QFrame, QLayout, QListWidget, QListWidgetItem, QStackedWidget, QWidget

from expmonitor.charts.chart import StyledRun
from expmonitor.gui.jobs import wording
from expmonitor.gui.jobs.log_tab import LogView
from expmonitor.gui.jobs.tree import JobTree
from expmonitor.gui.panel import Command, Panel
from expmonitor.gui.runs.run_text import ago
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    button,
    column,
    container,
    label,
    message_label,
    row,
    search_box,
    show_text,
    splitter,
    tip,
)
from expmonitor.gui.widgets.forms import Form
from expmonitor.model.errors import MonitorError
from expmonitor.model.states import Job, Phase
from expmonitor.monitor.host_driver import HostStatus, Link


class LinkDialog(Form):
    """Asks which run a job belongs to, and passes that run's location to `then`."""

    def __init__(self, parent: QWidget, job: Job, runs: Sequence[StyledRun], then: Callable[[str], object]) -> None:
        super().__init__(parent, f"Link job {job.id} to a run", self._link, "Link")
        self._runs, self._then = runs, then
        self.search, self.choices = search_box("Filter", self._filter), QListWidget()
        for each in runs:
            item = QListWidgetItem(each.label, self.choices)
            item.setToolTip(tip(each.run.location))
            if each.run.location in job.runs:
                self.choices.setCurrentItem(item)
        self.choices.itemDoubleClicked.connect(lambda: self.accept())
        self.fields.addRow(self.search)
        self.fields.addRow(self.choices)

    def _filter(self, text: str) -> None:
        words = text.lower().split()
        for at, each in enumerate(self._runs):
            known_as = f"{each.label} {each.run.location}".lower()
            self.choices.setRowHidden(at, not all(word in known_as for word in words))

    def _link(self) -> None:
        shown = [at for at in range(len(self._runs)) if not self.choices.isRowHidden(at)]
        chosen = shown if len(shown) == 1 else [at for at in shown if at == self.choices.currentRow()]
        if not chosen:
            raise MonitorError("Choose a run.")
        self._then(self._runs[chosen[0]].run.location)


class JobsPanel(Panel):
    """Shows the jobs of every host, whichever runs are in view."""

    title = "Jobs"
    commands = (
        Command("job_run", "Jobs", "&Go to the job's run", lambda tab: tab.go_to_run()),
        Command("link", "Jobs", "&Link the job to a run…", lambda tab: tab.ask_for_run()),
        Command("unlink", "Jobs", "&Unlink the job", lambda tab: tab.unlink()),
        Command("link_automatically", "Jobs", "Link the job &automatically", lambda tab: tab.link_automatically()),
    )

    @classmethod
    def is_offered(cls, services: Services) -> bool:
        return services.bridge.has_jobs

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._bridge = services.bridge
        self._asked_for: tuple[object, ...] = ()
        self.age = ElidedLabel("muted")
        self.warning = label(wrap=True)
        self._warning_frame = QFrame()
        self._warning_frame.setObjectName("banner")
        self._warning_frame.setLayout(row(self.warning, margin=6))
        self.tree = JobTree(self._bridge)
        self.tree.itemSelectionChanged.connect(self._show_chosen)
        self.tree.itemActivated.connect(lambda item: self.go_to_run() if item.job else None)  # An array only expands.
        parts = splitter((self.tree, 1000), (self._details(), 1000), vertical=True, collapsible=False)
        self.setLayout(column(self._warning_frame, self.age, (parts, 1), margin=GAP))
        self._bridge.polled.connect(self.invalidate)
        self._bridge.aged.connect(self.invalidate)

    def _details(self) -> QLayout:
        self.name, self.why, self.link = ElidedLabel("title"), ElidedLabel(), ElidedLabel("muted")
        self.go, self.link_button = button("Go to its run", self.go_to_run), button("Link to a run…", self.ask_for_run)
        self.unlink_button, self.automatic = button("Unlink", self.unlink), button("Automatic", self.link_automatically)
        self.automatic.setToolTip("Discard the manual link, and match the job to a run automatically")
        self._link_row = container(row((self.link, 1), self.go, self.link_button, self.unlink_button, self.automatic))
        self.log, self.no_log = LogView(self._bridge.monitors, self.workers.files), message_label()
        self._below = QStackedWidget()
        self._below.addWidget(self.no_log)
        self._below.addWidget(self.log)
        heading = row(self.name, (self.why, 1), spacing=10)
        return column(heading, self._link_row, (self._below, 1), spacing=4)

    def refresh(self) -> None:
        self.tree.runs = {each.run.location: each for each in self.model.runs}
        self.tree.show_jobs({host.name: host.jobs for host in self._bridge.hosts if host.jobs})
        self._show_ages()
        self._show_chosen()

    def _show_ages(self) -> None:
        ages, warnings = [], []
        off = "" if self._bridge.monitors.settings.scheduler else ", since asking the scheduler is turned off"
        for host in self._bridge.hosts:
            if host.jobs_as_of is None:
                if host.jobs:
                    ages.append(f"{host.name}: known from logs alone{off}.")
            elif self._bridge.jobs_are_current(host.name):
                ages.append(f"{host.name}: the scheduler answered {ago(host.jobs_as_of)}.")
            elif host.jobs:
                warnings.append(f"{self._why_old(host)} These are its jobs as they were {ago(host.jobs_as_of)}.")
            if note := self._bridge.scheduler_note(host.name):
                warnings.append(note[:500] if note.startswith(f"{host.name}:") else f"{host.name}: {note[:500]}")
        show_text(self.age, "   ".join(ages))
        self.warning.setText("\n".join(warnings))
        self._warning_frame.setVisible(bool(warnings))

    def _why_old(self, host: HostStatus) -> str:
        if host.link != Link.LIVE:
            return f"{host.name} is {'offline' if host.link == Link.OFFLINE else 'not connected'}."
        if not self._bridge.monitors.settings.scheduler:
            return f"{host.name}: asking the scheduler is turned off."
        return f"{host.name}: the scheduler has not answered lately."

    def _show_chosen(self) -> None:
        chosen = self.tree.chosen
        job = chosen.job if chosen else None
        self.name.setText(f"{'Job' if job else 'Array'} {chosen.cell('Job')}" if chosen else "")
        self.why.setText(" · ".join(filter(None, map(chosen.cell, ("Name", "State", "Why")))) if chosen else "")
        self._link_row.setVisible(job is not None)
        self._below.setCurrentWidget(self.log if job and job.logs else self.no_log)
        if not (chosen and job):
            self.no_log.setText(f"Select {'one of its tasks' if chosen else 'a job'} to see its log.")
            return
        run = f"Run: {self.tree.runs_text(job.runs)}" if job.runs else "No run"
        self.link.setText(" · ".join(filter(None, [run, job.tie])))
        self.go.setEnabled(any(location in self.tree.runs for location in job.runs))
        self.unlink_button.setEnabled(bool(job.runs))
        if job.logs:
            self.log.show_logs(job.logs, job.verdict.evidence if job.verdict else "", None)
        else:
            self.no_log.setText(self._await_log(chosen.host, job))

    def _await_log(self, host: str, job: Job) -> str:
        """Request the job's log, and return the text to show until it arrives."""
        link = self._bridge.link(host)
        if job.output and (request := (host, job.id, job.output, job.state, link)) != self._asked_for:
            self._asked_for = request
            self._bridge.monitors.request_job_log(host, job.id)
        if job.phase == Phase.PENDING:
            return "It is waiting to start." + (f" Its log will be {job.output}" if job.output else "")
        if not job.output:
            return "The scheduler does not say where its log is."
        if link != Link.LIVE:
            return f"{job.output} is not in the cache. It will be fetched when {host} is connected."
        if wording.has_ended(job):
            return f"{job.output} was removed, or has not been fetched yet."
        return f"Waiting for {job.output}…"

    def _chosen_job(self) -> tuple[str, Job] | None:
        """Return the selected job with its host, or ask the user to select one."""
        if (chosen := self.tree.chosen) and chosen.job:
            return chosen.host, chosen.job
        self.messages.show_status("Select a job first.")
        return None

    def go_to_run(self) -> None:
        if not (chosen := self._chosen_job()):
            return
        if location := next((each for each in chosen[1].runs if each in self.tree.runs), None):
            self.model.show_run_requested.emit(location)
        else:
            self.messages.show_status("This job is not linked to a run.")

    def ask_for_run(self) -> None:
        """Ask which run to link the selected job to."""
        if not (chosen := self._chosen_job()):
            return
        (host, job), statuses = chosen, self._bridge.statuses
        on_host = {location for location, status in statuses.items() if status.host == host and status.source}
        if runs := [each for each in self.model.runs if each.run.location in on_host]:
            LinkDialog(self, job, runs, partial(self._bridge.monitors.link_job, host, job.id)).open()
        else:
            self.messages.show_status(f"No run of {host} is listed yet.")

    def unlink(self) -> None:
        if chosen := self._chosen_job():
            self._bridge.monitors.link_job(chosen[0], chosen[1].id, "")

    def link_automatically(self) -> None:
        if chosen := self._chosen_job():
            self._bridge.monitors.link_job(chosen[0], chosen[1].id, None)
