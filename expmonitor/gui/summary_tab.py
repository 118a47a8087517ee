"""Defines the Summary tab, which shows the state of a host, folder or project above its live charts."""

import posixpath
from collections.abc import Callable, Sequence

from PyQt5.QtCore import QModelIndex, QRect, QSize, Qt
from PyQt5.QtGui import QColor, QPainter, QResizeEvent
from PyQt5.QtWidgets import QFrame, QGridLayout, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from expmonitor.charts import pages
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare.ranking import RankingChoices
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.single_values import SingleValue, without_single_values
from expmonitor.charts.pages import result_specs
from expmonitor.charts.scope_summary import Item, Summary, condition, is_read, summarise
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.tables import printable
from expmonitor.gui.curves.overview_tab import ChartsAndMap
from expmonitor.gui.jobs.jobs_tab import JobsPanel
from expmonitor.gui.jobs.tree import JobTree
from expmonitor.gui.services import Services
from expmonitor.gui.widgets.builders import (
    GAP,
    ElidedLabel,
    card_layout,
    column,
    container,
    label,
    row,
    scrolling,
    small_button,
    tip,
)
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.states import Job, State
from expmonitor.workspace.recent import last_seen, remember_seen

_MOST_ITEMS = 200
_MOST_IN_TIP = 12
_BAR_WIDTH = 40
_LONG_NAME = 30  # characters
_TALL = 750  # pixels


class _Lines(QTreeWidget):
    """Lists a section's items in four columns: the state, the name, a progress bar and the text."""

    def __init__(self, name_share: float, most_lines: int) -> None:
        super().__init__()
        self._name_share, self._most_lines = name_share, most_lines
        self.shown: Sequence[Item] = ()
        self.most_rows = 0
        self.setColumnCount(4)
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setWordWrap(most_lines > 1)
        self.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setObjectName("summary")
        self.header().setMinimumSectionSize(0)
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)

    def drawRow(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        super().drawRow(painter, option, index)
        if (fraction := self.shown[index.row()].fraction) is not None:
            bar = QRect(self.columnViewportPosition(2), option.rect.center().y() - 1, _BAR_WIDTH, 5)
            painter.fillRect(bar, QColor(theme().border))
            bar.setWidth(round(bar.width() * fraction))
            painter.fillRect(bar, QColor(theme().accent))

    def fit(self) -> None:
        """Set the columns' widths and wrap the texts. The names get what the texts leave, but at least their share."""
        metrics, texts = self.fontMetrics(), [printable(item.text) for item in self.shown]
        word, name = (self.sizeHintForColumn(at) + GAP for at in (0, 1))
        bar = _BAR_WIDTH + 4 if any(item.fraction is not None for item in self.shown) else 0
        room = self.viewport().width() - word - bar
        longest = max(map(metrics.horizontalAdvance, texts), default=0) + 2 * GAP
        name = min(name, max(int(room * self._name_share), room - longest))
        for at, width in enumerate((word, name, bar, room - name)):
            self.setColumnWidth(at, width)
        heights, space = [], QRect(0, 0, max(1, room - name - GAP), 0)
        for at, text in enumerate(texts):
            lines = metrics.boundingRect(space, Qt.TextFlag.TextWordWrap, text).height() / metrics.height()
            heights.append(min(max(round(lines), 1), self._most_lines) * metrics.height() + 3)
            if line := self.topLevelItem(at):
                line.setSizeHint(3, QSize(0, heights[-1]))
        self.setFixedHeight(sum(heights[: self.most_rows]))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.fit()


class _Section(QFrame):
    """Shows a few items under a title, and scrolls to the others. It is hidden while it has none."""

    def __init__(self, title: str, action: Callable[[Item], object], hint: str, lines: _Lines) -> None:
        super().__init__()
        self._hint = hint
        self.setObjectName("card")
        self.note, self.more, self.lines = ElidedLabel("muted"), label(name="muted"), lines
        self.setLayout(card_layout(row(label(title, "title"), (self.note, 1), self.more, spacing=10), self.lines, None))
        for signal in (self.lines.clicked, self.lines.activated):
            signal.connect(lambda index: action(self.lines.shown[index.row()]))
        self.hide()

    def show_items(self, items: Sequence[Item], note: str, most_rows: int, colour: Callable[[Item], str]) -> None:
        """Update the rows in place, so that the list stays where the user scrolled it."""
        lines = self.lines
        while lines.topLevelItemCount() > len(items):
            lines.takeTopLevelItem(len(items))
        lines.shown, lines.most_rows = items[:_MOST_ITEMS], most_rows
        for at, item in enumerate(lines.shown):
            line = lines.topLevelItem(at) or QTreeWidgetItem(lines)
            names = [each.label for each in item.runs[:_MOST_IN_TIP]] if len(item.runs) > 1 else []
            for place, text in enumerate((item.word, item.label, "", item.text)):
                line.setText(place, printable(text))
                line.setTextAlignment(place, Qt.AlignmentFlag.AlignTop)
                line.setToolTip(place, tip("\n".join(filter(None, [item.label, item.text, *names, self._hint]))))
            line.setForeground(0, QColor(colour(item)))
        self.note.setText(note)
        self.more.setText(f"{len(items) - most_rows:,} more" if len(items) > most_rows else "")
        lines.fit()
        self.setVisible(bool(items))


def _problem_colour(item: Item) -> str:
    return theme().failed if item.word in ("failed", "aborted") else theme().quiet


def _progress_colour(item: Item) -> str:
    return theme().running if item.word == "running" else theme().muted


class SummaryPanel(ChartsAndMap):
    """Shows what needs attention, what is running, what has changed and what is best, and then the main charts."""

    title = "Summary"

    @staticmethod
    def applies(context: PlotContext) -> bool:
        return context.scope is not None

    def __init__(self, services: Services) -> None:
        super().__init__(services, (240, 150))  # Four charts fit side by side on a small screen.
        self._bridge, self.summary = services.bridge, Summary()
        self._cache = self._bridge.monitors.settings.cache
        self._seen = last_seen(self._cache)  # each run's condition, from which changes are counted
        self._saved = dict(self._seen)
        self._summarised: object = None
        self._results: list[ChartSpec] = []
        self.attention = _Section("Needs attention", self._show_log, "Click for the log.", _Lines(0.3, most_lines=4))
        self.active = _Section("Running and queued", self._show_item, "Click to show it.", _Lines(0.55, most_lines=1))
        self.leaders = _Section("Best so far", self._show_item, "Click to show the run.", _Lines(0.8, most_lines=1))
        self.changes = ElidedLabel()
        dismiss = small_button("✕", "Mark these changes as seen", self._dismiss_changes)
        self._news = container(row(label("Since you last looked", "title"), self.changes, dismiss, None, spacing=10))
        self._news.hide()
        self._sections = QGridLayout()
        self._sections.setSpacing(GAP)
        for at, section in enumerate((self.attention, self.active, self.leaders)):
            self._sections.addWidget(section, 0, at)
        self.maps.setMinimumHeight(7 * self.fontMetrics().height())
        parts = self._news, self._sections, self.value_tiles, (self.grid, 9), (self.maps, 4)
        self.page = scrolling(column(*parts, margin=GAP, spacing=GAP))  # A low window cannot show every part at once.
        self.setLayout(column(self.page))
        self._bridge.polled.connect(self._request_summary)

    def refresh(self) -> None:
        self._request_summary()
        self._results = result_specs(self.model.context)
        self._show_map()
        is_live = self._is_live()
        self._choose_then(
            lambda context: without_single_values(context, pages.overview_specs(context) if is_live else []),
            lambda chosen: self._show_chosen(*chosen),
        )

    def _show_chosen(self, charts: list[ChartSpec], singles: list[SingleValue]) -> None:
        context = self.model.context
        # A project's results fill a low window, and must not push all the charts of other runs out of view.
        first = [] if any(each.run.project for each in context.compared) else charts[:1]
        self._show_charts([*first, *self._results, *charts], singles, "These runs have no curves yet.")
        self.value_tiles.show_values([] if self.grid.items else singles, is_alone=True)

    def _is_live(self) -> bool:
        """Return whether to show the runs' own charts. A result takes their place until one of the runs is running."""
        return not self._results or any(each.run.state == State.RUNNING for each in self.model.context.compared)

    def _map_owner(self) -> StyledRun | None:
        return super()._map_owner() if self._is_live() else None

    def _jobs(self, context: PlotContext) -> list[Job]:
        """Return the jobs of the scope's hosts. For part of a host, they are those that start or log in its folder."""
        bridge, jobs = self._bridge, list[Job]()
        for host in (each for each in bridge.hosts if each.jobs):
            known = list(host.jobs)
            if not bridge.jobs_are_current(host.name):  # A failure holds even while no scheduler answers.
                known = [job for job in known if job.failed_without_run and job.location_among(host.locations)]
            inside, listed = (
                [each.run.id.place.path for each in runs if each.run.id.place.machine == host.name]
                for runs in (context.scope.runs if context.scope else (), context.listed)
            )
            if len(inside) == len(listed):
                jobs += known
            elif inside:
                folder = posixpath.commonprefix([f"{path}/" for path in inside]).rpartition("/")[0]
                jobs += [job for job in known if f"{job.work_dir or job.output}/".startswith(f"{folder}/")]
        return jobs

    def _request_summary(self) -> None:
        model, bridge, context = self.model, self._bridge, self.model.context
        if not (self.isVisible() and context.scope):
            return
        hosts = [(host.name, host.link, host.caught_up, host.jobs, host.jobs_as_of) for host in bridge.hosts]
        if (inputs := (context, hosts, self._seen)) == self._summarised:
            return
        self._summarised, runs, jobs, seen = inputs, context.scope.runs, self._jobs(context), self._seen
        choices = RankingChoices(model.objectives, model.goal, model.rank_by)
        statuses, live = bridge.statuses, {host.name for host in bridge.hosts if bridge.is_live(host.name)}
        loaded = {host.name for host in bridge.hosts if host.caught_up}

        def work() -> tuple[Summary, dict[str, str]]:
            unreached = {location for location, status in statuses.items() if status.host not in live}
            known = (each.run for each in runs if (at := statuses.get(each.run.location)) and at.host in loaded)
            conditions = {run.location: condition(run) for run in known if is_read(run)}
            return summarise(context, choices, jobs, seen, unreached), conditions

        self.workers.tables.submit(id(self), work, self.messages.or_report(self._arrived))

    def _arrived(self, result: tuple[Summary, dict[str, str]]) -> None:
        self.summary, conditions = result
        self._show_summary()
        if conditions and self._seen.keys().isdisjoint(conditions):  # This is the user's first look at these runs.
            self._seen = self._seen | conditions
        if self.isVisible() and not self.window().isMinimized() and not conditions.items() <= self._saved.items():
            self._saved |= conditions
            self.workers.run_file_task(lambda: remember_seen(self._cache, conditions))

    def _dismiss_changes(self) -> None:
        self._seen = self._seen | self._saved
        self._request_summary()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._show_summary()

    def _show_summary(self) -> None:
        summary, rows = self.summary, 3 if self.height() < _TALL else 5
        ranking = summary.leaders + summary.left_out
        sections = {self.attention: summary.attention, self.active: summary.active, self.leaders: ranking}
        shown = [section for section, items in sections.items() if items]
        # A cause is a long sentence, so it gets a row of its own unless there is room beside the others.
        above = shown[:1] if len(shown) > 1 and summary.attention and self.width() < 750 * len(shown) else []
        beside = shown[len(above) :]
        self.grid.setMinimumHeight(210 if above else 150)  # If the page scrolls anyway, the charts need not be small.
        for section in above:
            self._sections.addWidget(section, 0, 0, 1, len(beside))
        for at in range(len(beside), len(sections)):
            self._sections.setColumnStretch(at, 0)
        has_long_names = any(len(each.label) > _LONG_NAME for each in summary.leaders)
        for at, section in enumerate(beside):
            self._sections.setColumnStretch(at, 3 if section is self.leaders and has_long_names else 2)
            self._sections.addWidget(section, len(above), at)
        self.attention.show_items(summary.attention, "click for the log", rows, _problem_colour)
        self.active.show_items(summary.active, summary.end and f"the last ends {summary.end}", rows, _progress_colour)
        self.leaders.show_items(ranking, summary.ranked_by, rows, lambda item: theme().text)
        self.changes.setText(
            printable("  ·  ".join(f"{len(each.runs):,} {each.word}: {each.text}" for each in summary.changes))
        )
        self._news.setVisible(bool(summary.changes))

    def _show_item(self, item: Item) -> None:
        if item.runs:
            self.model.show_run_requested.emit(item.runs[0].run.location)
        elif self._bridge.has_jobs:
            self.model.tab_requested.emit(JobsPanel.title)
            job, tree = item.jobs[0], self.window().findChild(JobTree)
            assert tree is not None
            for host in (each for each in self._bridge.hosts if job in each.jobs):
                tree.setCurrentItem(tree.row_of(host.name, job.id))

    def _show_log(self, item: Item) -> None:
        if run := next((each.run for each in item.runs if each.run.logs), None):
            self.model.reveal_requested.emit(run.location)
            self.model.tab_requested.emit("Log")
        else:
            self._show_item(item)
