"""Tracks which locations are watched."""

from collections.abc import Iterable, Sequence

from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.runs.run_tree import key_around
from expmonitor.gui.widgets.messages import Messages
from expmonitor.gui.widgets.workers import Workers
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.errors import MonitorError
from expmonitor.model.location import Location, parse_location
from expmonitor.workspace.recent import remember_locations
from expmonitor.workspace.workspace import Workspace


class WatchList:
    """Keeps the monitor and the workspace on the same locations, and hands the runs that turn up to the model."""

    def __init__(self, model: WorkspaceModel, bridge: MonitorBridge, messages: Messages, workers: Workers) -> None:
        self._model, self._bridge, self._messages, self._workers = model, bridge, messages, workers
        self._asked_for: dict[Location, list[str]] = {}  # with the runs that came into view for each
        self._loading: set[str] = set()  # the hosts whose runs were not all listed at the last update
        self._named: Sequence[Location] = ()  # the locations on the command line
        bridge.runs_changed.connect(self._update_model)
        model.corrections_changed.connect(lambda corrections: bridge.monitors.use_corrections(corrections))
        bridge.polled.connect(self._update_when_loaded)

    def open(self, workspace: Workspace, named: Sequence[Location] = ()) -> None:
        """Watch the workspace's locations instead of the current ones, and tick the runs in the `named` ones."""
        for location in self._bridge.locations:
            if location.saved not in workspace.locations:
                self._bridge.monitors.remove(location)
        self._asked_for.clear()
        self._named, self._model.awaits_subject = named, bool(named)
        self._model.set_workspace(workspace)
        try:
            self._bridge.monitors.use_pattern(workspace.pattern)
        except MonitorError as error:
            self._bridge.monitors.use_pattern("")
            self._messages.report_error(str(error))
        self.add(named, also=[location for location in self.parsed(workspace.locations) if location not in named])

    def parsed(self, texts: Iterable[str]) -> list[Location]:
        """Return the locations that were stored as these texts, and report any that is invalid."""
        locations = []
        for text in texts:
            try:
                locations.append(parse_location(text))
            except MonitorError as error:
                self._messages.report_error(str(error))
        return locations

    def add(self, locations: Sequence[Location], also: Sequence[Location] = ()) -> None:
        """Watch `locations` and tick their runs. The locations in `also` are watched without being ticked."""
        if locations:
            self._workers.run_file_task(lambda: remember_locations(self._bridge.monitors.settings.cache, locations))
            self._model.set_locations([*self._model.locations, *(each.saved for each in locations)])
        self._asked_for |= {location: [] for location in locations}
        self._bridge.monitors.add([*locations, *also])
        self._update_model()

    def remove(self, location: Location) -> None:
        """Stop watching a location. Its cached copies and notes are kept."""
        bridge, selected = self._bridge, self._model.selected
        if [each for each in bridge.locations if bridge.lies_in(selected, each)] == [location]:
            self._model.select("", keep_scope=True)
        self._model.set_locations(text for text in self._model.locations if text != location.saved)
        self._asked_for.pop(location, None)
        bridge.monitors.remove(location)

    def _hosts_loading(self) -> set[str]:
        return {host.name for host in self._bridge.hosts if not host.caught_up}

    def _update_when_loaded(self) -> None:
        if self._loading - self._hosts_loading():
            self._update_model()

    def _update_model(self) -> None:
        """Pass the runs to the model, and tick those that were asked for, even if they were unticked before.

        A search may list a sweep's logs before it finds its runs. The runs are then ticked when they replace the logs.
        """
        bridge, ticked = self._bridge, []
        listed = {each for run in bridge.runs for each in (run.location, *run.former_locations)}
        for location, shown in self._asked_for.items():
            if listed.isdisjoint(shown):
                found = [run for run in bridge.runs if run.format and bridge.lies_in(run.location, location)]
                shown[:] = [run.location for run in self._model.arrivals.asked_for(location, found)]
                ticked += shown
        self._loading = self._hosts_loading()
        if self._model.awaits_subject:
            self._select_named()
        self._model.set_runs(bridge.runs, bridge.labels, ticked, self._loading)

    def _select_named(self) -> None:
        """Select the one run in the named locations, or else their summary, until they are fully listed."""
        bridge, named = self._bridge, self._named
        if not (found := [run for run in bridge.runs if any(bridge.lies_in(run.location, each) for each in named)]):
            return
        is_complete = self._loading.isdisjoint(each.machine for each in named) and any(run.format for run in found)
        if len(found) == 1 and (is_complete or found[0].id.place in named):
            self._model.select(found[0].location)
        elif (key := key_around(named, found)) != self._model.scope_key:
            tab = self._model.preference("tab")  # The user may have chosen one meanwhile.
            self._model.select_scope(key)
            self._model.set_preference("tab", tab)
        self._model.awaits_subject = not is_complete
