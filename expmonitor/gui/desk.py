"""What the window shows: the watcher's runs and the user's choices, from which every panel draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from expmonitor.charts.chart import PALETTE, Span, StyledRun
from expmonitor.charts.maps import MapStore, Missing
from expmonitor.charts.scene import Group, PlotContext
from expmonitor.charts.settings import labels
from expmonitor.charts.vocabulary import natural
from expmonitor.charts.workspace import RunAnnotations, Workspace
from expmonitor.errors import MonitorError
from expmonitor.gui import Start
from expmonitor.gui.maps.choice import MapChoice
from expmonitor.gui.workers import LatestTaskWorker
from expmonitor.location import Location, parse_location
from expmonitor.model import Run
from expmonitor.tracking.host import covers
from expmonitor.watcher import INTERVAL, HostStatus, Watched, Watcher

TICKED_UNASKED = 24  # more curves than this cannot be told apart


class Desk(QObject):
    changed = pyqtSignal()  # the scene is new
    polled = pyqtSignal()  # the hosts' links or the runs' ages are
    edited = pyqtSignal()  # the workspace is worth saving
    zoomed = pyqtSignal()
    zoom_reset = pyqtSignal()
    restyled = pyqtSignal()
    noticed = pyqtSignal(object)
    asked = pyqtSignal(str, str, object)  # the host, its words, and a future for the answer
    said = pyqtSignal(str)
    complained = pyqtSignal(str)
    enlarged = pyqtSignal(object)
    _published = pyqtSignal(object)

    def __init__(self, start: Start, workspace: Workspace, parent: QObject) -> None:
        super().__init__(parent)
        self.workspace = workspace
        self.maps, self.map_choice = MapStore(), MapChoice(self)
        self.scene = PlotContext(maps=self.maps)
        self.shown: list[StyledRun] = []
        self.watched: dict[str, Watched] = {}
        self.hosts: tuple[HostStatus, ...] = ()
        self.filter_problem = ""
        self.quick, self.slow, self.tables, self.slices, self.surfaces, self.files = self.lanes = [
            LatestTaskWorker(name, self) for name in ("charts", "analysis", "tables", "slices", "surfaces", "files")
        ]
        self._labelled: tuple[list[Run], list[str]] = [], []
        self._drawn = self._labelled
        self._to_tick: list[Location] = []
        self._published.connect(self._take)
        self._redraw = QTimer(self)
        self._redraw.setSingleShot(True)
        self._redraw.timeout.connect(self._compose)
        interval = start.interval or workspace.interval or INTERVAL
        self.watcher = Watcher(start.settings, self._ask, self._publish, self.noticed.emit, interval, start.offline)

    @property
    def idle(self) -> bool:
        return not self._redraw.isActive() and all(lane.idle for lane in self.lanes)

    def _ask(self, host: str, prompt: str) -> str | None:
        answer: Future[str | None] = Future()
        self.asked.emit(host, prompt, answer)
        return answer.result()

    def _publish(self) -> None:
        """On the parsing thread, since labelling a thousand runs takes a while."""
        watched = self.watcher.runs
        if [each.run for each in watched] != self._labelled[0]:
            runs = [each.run for each in watched]
            self._labelled = runs, labels(runs)
        self._published.emit((watched, self.watcher.hosts, self._labelled))

    def _take(self, published: tuple[Sequence[Watched], tuple[HostStatus, ...], tuple[list[Run], list[str]]]) -> None:
        watched, self.hosts, labelled = published
        self.watched = {each.run.location: each for each in watched}
        if labelled is not self._drawn:
            self._drawn = labelled
            self._compose()
        self.polled.emit()

    def _compose(self) -> None:
        self._redraw.stop()
        workspace, hosts = self.workspace, [host.name for host in self.hosts]
        pairs = list(zip(*self._drawn, strict=True))
        pairs.sort(key=lambda pair: (hosts.index(self.watched[pair[0].location].host), natural(pair[0].location)))
        runs = [run for run, _ in pairs]
        if new := [run for run in runs if run.location not in workspace.runs]:
            ticked = sum(workspace.runs[run.location].ticked for run in runs if run.location in workspace.runs)
            for count, run in enumerate(new, ticked):
                workspace.runs[run.location] = RunAnnotations(count < TICKED_UNASKED or bool(workspace.view.group_by))
            self.edited.emit()
        self._tick_requested(runs)
        self.shown = workspace.assign_styles(runs, [label for _, label in pairs])
        try:
            admitted, self.filter_problem = workspace.admitted(self.shown), ""
        except MonitorError as error:
            admitted, self.filter_problem = self.shown, str(error)
        self.scene = workspace.scene(self.shown, admitted, self.maps)
        if (selected := self.scene.selected) and not workspace.selected and selected.run.step is not None:
            workspace.selected = selected.run.location  # so that a run that turns up later does not displace it
        self.changed.emit()

    def _tick_requested(self, runs: list[Run]) -> None:
        """Runs that are asked for again come into view, even if they were unticked last time."""
        for location in list(self._to_tick):
            if found := [run.location for run in runs if run.format and self.lies_in(run.location, location)]:
                self._to_tick.remove(location)
                for each in found[:TICKED_UNASKED]:
                    self.workspace.runs[each].ticked = True

    def lies_in(self, run: str, location: Location) -> bool:
        watched = self.watched[run]
        if watched.tracked is None:
            return run == str(location)
        return watched.host == location.machine and covers(location, watched.tracked.location.path)

    def redraw(self) -> None:
        """After the workspace was edited. Several edits in a row draw once."""
        self._redraw.start(0)
        self.edited.emit()

    def open(self, workspace: Workspace, named: Sequence[Location] = ()) -> None:
        for host in self.hosts:
            for location in host.locations:
                if location.saved not in workspace.locations:
                    self.watcher.remove(location)
        self.workspace = workspace
        saved = []
        for text in workspace.locations:
            try:
                saved.append(parse_location(text))
            except MonitorError as error:
                self.complain(str(error))
        self.add(named, also=[location for location in saved if location not in named])
        self._compose()

    def add(self, locations: Sequence[Location], also: Sequence[Location] = (), remembered: bool = True) -> None:
        """`also` are watched without being brought into view."""
        kept = locations if remembered else ()
        self.workspace.locations = list(dict.fromkeys([*self.workspace.locations, *(each.saved for each in kept)]))
        self._to_tick += locations
        self.watcher.add([*locations, *also])
        self.redraw()

    def remove(self, location: Location) -> None:
        """Stops watching. The cached copies stay, and so do notes."""
        others = [each for host in self.hosts for each in host.locations if each != location]
        for run in self.watched:
            leaves = self.lies_in(run, location) and not any(self.lies_in(run, other) for other in others)
            if leaves and self.workspace.selected == run:
                self.workspace.selected = ""
        self.workspace.locations = [text for text in self.workspace.locations if text != location.saved]
        self.watcher.remove(location)
        self.redraw()

    def set_view(self, **choices: Any) -> None:
        if choices.get("x", self.workspace.view.x) != self.workspace.view.x:
            self.workspace.limits = {key: ((None, None), y) for key, (_, y) in self.workspace.limits.items()}
            self.set_zoom(None)
        self.workspace.view = replace(self.workspace.view, **choices)
        self.redraw()

    def set_zoom(self, span: Span | None) -> None:
        self.workspace.zoom = span
        self.zoomed.emit()
        self.edited.emit()

    def reset_zoom(self) -> None:
        self.set_zoom(None)
        self.zoom_reset.emit()

    def select(self, location: str) -> None:
        if location != self.workspace.selected:
            self.workspace.selected = location
            self.map_choice.begin_again()
            self.redraw()

    def tick(self, locations: Iterable[str], ticked: bool) -> None:
        """A run that joins the comparison changes colour only if another in it has the same."""
        marks = self.workspace.runs
        used = Counter(each.colour for each in self.shown if marks[each.run.location].ticked)
        for own in (marks[location] for location in locations):
            if ticked and not own.ticked:
                if own.colour in PALETTE and used[own.colour] > min(used[colour] for colour in PALETTE):
                    own.colour = min(PALETTE, key=used.__getitem__)
                used[own.colour] += 1
            own.ticked = ticked
        self.redraw()

    def tick_only(self, locations: Iterable[str]) -> None:
        self.tick([each.run.location for each in self.shown], False)
        self.tick(locations, True)

    def groups(self) -> dict[str, Group]:
        """None if runs are not grouped, or cannot be; the charts then say why."""
        try:
            return self.scene.groups if self.scene.view.group_by else {}
        except MonitorError:
            return {}

    def group_colours(self) -> dict[Run, str]:
        return {run: group.colour for group in self.groups().values() for run in group.runs}

    def pin(self, key: str) -> None:
        pinned = self.workspace.pinned
        pinned.remove(key) if key in pinned else pinned.append(key)
        self.redraw()

    def fetch(self, missing: Missing) -> str:
        """Asks for the file, and says what to expect."""
        watched = self.watched.get(missing.location)
        if watched is None or watched.tracked is None or watched.tracked.is_local:
            return f"{missing.file} is no longer there."
        self.watcher.want(watched, missing.file)
        if any(host.name == watched.host and host.link == "live" for host in self.hosts):
            return f"Fetching {missing.file}…"
        return f"{missing.file} is not in the cache. It will come when {watched.host} is live."

    def in_background(self, work: Callable[[], Any], done: Callable[[Any], object] = lambda result: None) -> None:
        """File work whose failure the user must hear of."""
        self.files.submit(
            object(), work, lambda got: self.complain(str(got)) if isinstance(got, Exception) else done(got)
        )

    def complain(self, message: str) -> None:
        self.complained.emit(message)

    def stop(self) -> None:
        self.watcher.stop()
        for lane in self.lanes:
            lane.stop()
