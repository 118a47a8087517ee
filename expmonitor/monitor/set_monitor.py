"""`ExpSetMonitor`, which yields a monitor for each run of some hosts, and `open`, which gives a script one."""

from __future__ import annotations

import glob
import os
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from expmonitor.analysis.curves.smoothing import whole_number
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.location import Location, RunId, parse_location, run_id_in
from expmonitor.model.states import Job
from expmonitor.model.system import portable_path
from expmonitor.monitor.display import runs_html, runs_text, shown_in_notebooks
from expmonitor.monitor.exp_monitor import ExpMonitor, NoSuchName, PathLike, location_from_parts, script_settings
from expmonitor.monitor.host_driver import HostStatus, Link, Schedule
from expmonitor.monitor.host_group import HostGroup
from expmonitor.runs.run_loader import RunStatus
from expmonitor.runs.saved.reads import MANY_SOURCES, SavedReads
from expmonitor.sync.hosts.host import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from expmonitor.charts.chart import StyledRun
    from expmonitor.charts.context import PlotContext, Scope
    from expmonitor.charts.maps.loaded_map import NotFetched
    from expmonitor.export.report import Report
    from expmonitor.model.previews import PreviewRequest
    from expmonitor.workspace.workspace import Workspace


@dataclass
class _Listing:
    """The runs that pass a filter. It is kept until they change, so that a loop over lookups takes linear time."""

    runs: list[StyledRun]
    monitors: list[ExpMonitor] | None = None

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[StyledRun]]:
        found = defaultdict(list)
        for each in self.runs:
            folders = each.run.location.split("/")
            ends = [("end", "/".join(folders[start:])) for start in range(len(folders))]
            for key in {("exact", each.label), ("exact", each.run.location), *ends, ("own", each.run.name)}:
                found[key].append(each)
        return found

    def named_like(self, name: str) -> list[StyledRun]:
        """Return the runs with this label or location, or else this end of a location, or else this name."""
        keys = ("exact", name), ("exact", portable_path(name)), ("end", name), ("own", name)
        return next(filter(None, map(self._by_name.get, keys)), [])


class ExpSetMonitor(HostGroup):
    """The runs at some locations, on any number of hosts, with one `ExpMonitor` for each run.

    The constructor takes the runs `rbase/base/exp` for each of `exps`. It reads what is on disk, and never connects.
    `fetch_update` updates the runs once, and `watch` keeps them up to date in the background.
    """

    where = ""  # the filter that `monitors`, `table`, `curves` and `figure` apply
    _named: list[ExpMonitor] | None = None  # one for each location that the constructor was given
    _last_listing: tuple[object, _Listing] = None, _Listing([])  # with what it was made from

    def __init__(
        self,
        exps: Iterable[str],
        base: PathLike,
        rbase: PathLike,
        lbase: PathLike | None,
        ruserhost: str | None,
        files: Iterable[str] | None = None,
    ) -> None:
        super().__init__(script_settings(lbase, files), resolves_locations=True)
        locations = [location_from_parts(posixpath.join(base, name), rbase, lbase, ruserhost) for name in exps]
        self.add(locations)
        self.read_disk()
        self._named = [ExpMonitor.of(self, location) for location in locations]

    @classmethod
    def at(cls, locations: Iterable[Location], settings: Settings, **options: Any) -> Self:
        """Return a monitor of all runs under these locations, with nothing read yet. `HostGroup` has the options."""
        self = cls.__new__(cls)
        HostGroup.__init__(self, settings, **options)
        self.add(locations)
        return self

    @cached_property
    def _monitors(self) -> dict[str, ExpMonitor]:
        return {}

    @property
    def monitors(self) -> list[ExpMonitor]:
        """A monitor for each run that passes the filter, or for each name that the constructor was given."""
        return list(self._listed_monitors())

    def _listed_monitors(self) -> list[ExpMonitor]:
        if self._named is not None:
            return self._named
        if (listing := self._listing()).monitors is None:
            statuses = (self.status_of(each.run.location) for each in listing.runs)
            listing.monitors = [self.monitor(status) for status in statuses if status]
        return listing.monitors

    def monitor(self, status: RunStatus) -> ExpMonitor:
        """Return the monitor of a listed run."""
        if (location := status.run.location) not in self._monitors:
            self._monitors[location] = ExpMonitor.of(self, status)
        return self._monitors[location]

    def __len__(self) -> int:
        return len(self._listed_monitors())

    def __iter__(self) -> Iterator[ExpMonitor]:
        return iter(self.monitors)

    def __contains__(self, key: object) -> bool:
        return bool(self._listing().named_like(key)) if isinstance(key, str) else key in self._listed_monitors()

    def __getitem__(self, key: str | int) -> ExpMonitor:
        """Return a run's monitor by its position, its name in `table`, its own name or its location."""
        monitors = self._listed_monitors()
        if not isinstance(key, str):
            return monitors[key]
        found = self._listing().named_like(key)
        if len(found) != 1:
            names = ", ".join(repr(each.label) for each in (found or self._listing().runs)[:20]) or "none"
            raise NoSuchName(f"{counted(len(found), 'run')} of this set have the name {key!r}. Use one of: {names}.")
        location = found[0].run.location
        if self._named is None and location in self._monitors:
            return self._monitors[location]
        return next(monitor for monitor in monitors if monitor.run.location == location)

    def _listing(self) -> _Listing:
        """Return the runs that pass the filter, with the labels and colours that the commands give them."""
        from expmonitor.analysis.parameters import labels
        from expmonitor.workspace.workspace import Workspace

        made_from, listing = self._last_listing
        if made_from != (key := (self.statuses, self.where)):
            statuses = self.statuses if self._named is None else [monitor.status for monitor in self._named]
            runs, workspace = [each.run for each in statuses if each.run.format], Workspace(where=self.where)
            listing = _Listing(workspace.admitted(workspace.assign_styles(runs, labels(runs))))
        self._last_listing = key, listing
        return listing

    def _context(self, group_by: str | Sequence[str] = (), smoothing: int = 1, **options: Any) -> PlotContext:
        from expmonitor.charts.chart import PlotOptions
        from expmonitor.charts.context import PlotContext

        listed = tuple(self._listing().runs)
        if not listed and "x" in options:
            raise MonitorError(f"There is no run to draw. Check the {'filter' if self.where else 'location'}.")
        chosen = PlotOptions(group_by=_names(group_by), smoothing=whole_number(smoothing, "smooth"), **options)
        return PlotContext(listed, next(iter(listed), None), chosen, listed, tuple(each.run for each in self.statuses))

    def table(self, group_by: str | Sequence[str] = (), of: str = "last") -> DataFrame:
        """Return a row for each run: its name, location, state, parameters and each metric's last value.

        With `group_by`, which is "auto" or names of parameters, return a row for each group, as `compare` does.
        `of` may also be "best", or "last:N" for the mean of the last N points.
        """
        from expmonitor.export.data_frames import run_table

        return run_table(self._context(), _names(group_by), of)

    def curves(self, *metrics: str, x: str = "step", smooth: int = 1, group_by: str | Sequence[str] = ()) -> DataFrame:
        """Return a row for each point of these metrics: run, metric, x, value, and the parameters that differ."""
        from expmonitor.export.data_frames import curve_table

        return curve_table(self._context(group_by, x=x, smoothing=smooth), _flat(metrics))

    def figure(
        self,
        *metrics: str,
        x: str = "step",
        smooth: int = 1,
        group_by: str | Sequence[str] = (),
        log_y: bool = False,
        size: tuple[float, float] | None = None,
    ) -> Figure:
        """Return the matplotlib figure that `export` draws of these metrics, or of the overview. `size` is in cm."""
        from expmonitor.export.data_frames import metric_figure

        context = self._context(group_by, x=x, smoothing=smooth, log_y=log_y)
        return shown_in_notebooks(metric_figure(context, _flat(metrics), size))

    def report(self, path: PathLike) -> None:
        """Write the runs' summary as one self-contained HTML page, after downloading the maps that it shows."""
        from expmonitor.workspace.workspace import Workspace

        workspace = Workspace(where=self.where)
        self.fetch_for_report(workspace)
        self.build_report(workspace).save(Path(path))

    def fetch_for_report(self, workspace: Workspace, scope: Scope | None = None) -> None:
        """Download the files that the report's charts need."""
        self.fetch_missing(lambda: self.build_report(workspace, scope).missing)

    def build_report(self, workspace: Workspace, scope: Scope | None = None) -> Report:
        """Return the report on the runs as they are now, or on those in `scope`, with the workspace's choices."""
        from expmonitor.analysis.parameters import labels
        from expmonitor.charts.compare.ranking import RankingChoices
        from expmonitor.charts.context import Scope
        from expmonitor.charts.maps.store import MapStore
        from expmonitor.export.report import Report

        workspace, statuses = workspace.copy(), self.statuses
        runs = [each.run for each in statuses if each.source]
        shown = workspace.assign_styles(runs, labels(runs))
        wanted = {each.run.location for each in (scope.runs if scope else shown)}
        listed = tuple(each for each in workspace.admitted(shown) if each.run.location in wanted)
        if not listed:
            raise MonitorError(f"There is no run to report. Check the {'filter' if workspace.where else 'location'}.")
        title = scope.title if scope else _title(self._locations())
        live = {host.name: host for host in self.hosts if host.link == Link.LIVE}
        return Report(
            replace(workspace.context(shown, listed, MapStore()), scope=Scope(title, listed)),
            RankingChoices(workspace.objectives, workspace.goal, workspace.rank_by),
            {location: (each.note, each.tags) for location, each in workspace.runs.items()},
            _jobs_at_locations(live.values()) if len(wanted) >= len(shown) else [],
            {each.run.location: each.checked for each in statuses if each.is_remote and each.host not in live},
            [message for host in self.hosts for message in host.messages],
        )

    def live_monitor(self, location: str) -> ExpMonitor | None:
        """Return the monitor of the run at this location, or None unless it is on a connected remote host."""
        status = self.status_of(location)
        is_live = status and any(host.name == status.host and host.link == Link.LIVE for host in self.hosts)
        return self.monitor(status) if status and status.is_remote and is_live else None

    def fetch_missing(self, lacking: Callable[[], Iterable[NotFetched]]) -> None:
        """Download the files that `lacking` names, until it names no new one. Only building a chart reveals them."""
        requested: set[tuple[str, str, PreviewRequest | None]] = set()
        while any(host.link == Link.LIVE and host.locations[0].kind != "local" for host in self.hosts):
            missing = {(each.location, each.file, each.sample) for each in lacking()}
            new = [(monitor, wanted) for wanted in missing - requested if (monitor := self.live_monitor(wanted[0]))]
            if not new:
                return
            requested |= missing
            for monitor, (_, file, sample) in new:
                if sample:
                    monitor.request_preview(file, sample)
                else:
                    monitor.request_file(file)
            self.update()

    @property
    def problems(self) -> list[str]:
        """Why runs are missing or incomplete: failures of the hosts, locations without a run, and damaged files."""
        empty = [f"{each.run.location}: {each.run.evidence}" for each in self.statuses if each.source is None]
        faults = [each.run.located(fault) for each in self.statuses for fault in each.run.faults]
        return list(dict.fromkeys([*(message for host in self.hosts for message in host.messages), *empty, *faults]))

    def __repr__(self) -> str:
        return f"<ExpSetMonitor {runs_text(self._locations(), [monitor.run for monitor in self], self.problems)}>"

    def _repr_html_(self) -> str:
        return runs_html(self._locations(), self._listing().runs, self.problems)

    def _locations(self) -> list[Location]:
        return [location for host in self.hosts for location in host.locations]

    def fetch_update(self, force: bool = False) -> list[bool]:
        """Download what has changed, or with `force` everything. Return, for each of `monitors`, whether it changed."""
        known = set(self.monitors)
        if failures := self.update(force):
            raise failures[0]
        return [monitor.take_change() or force or monitor not in known for monitor in self.monitors]

    def watch(self, callback: Callable[[Self], object], interval: float | None = None) -> Self:
        """Poll in the background until `close`, and call `callback(self)` on another thread whenever a run changes."""
        self.call_on_change(lambda: [monitor.run for monitor in self.monitors], partial(callback, self), interval)
        return self


def _title(locations: Iterable[Location]) -> str:
    names = dict.fromkeys(posixpath.basename(each.path) or str(each) for each in locations)
    return ", ".join(names) if len(names) <= 3 else "All runs"


def _jobs_at_locations(hosts: Iterable[HostStatus]) -> list[Job]:
    """Return the jobs that work in a location or in its parent. The user's other jobs do not belong in a report."""
    return [
        job
        for host in hosts
        for job in host.jobs
        if job.location_among(host.locations)
        or any(posixpath.dirname(at.path) == job.work_dir for at in host.locations)
    ]


def _names(group_by: str | Sequence[str] | None) -> tuple[str, ...]:
    keys = group_by.split(",") if isinstance(group_by, str) else group_by or ()
    return tuple(filter(None, map(str.strip, keys)))


def _flat(metrics: Sequence[str | Sequence[str]]) -> list[str]:
    return [name for each in metrics for name in ([each] if isinstance(each, str) else each)]


def open(
    *locations: PathLike | Iterable[PathLike],
    where: str = "",
    offline: bool = False,
    cache_dir: PathLike | None = None,
    transport: str | None = None,
) -> ExpSetMonitor:
    """Return a monitor of all runs under these locations, already fetched.

    `where` is a filter as in the window, such as "lr<0.1". With `offline`, remote runs are read from the cache.
    `transport` chooses the SSH client, as `--transport` does.
    Raise MonitorError if a local path does not exist, or a host cannot be reached.
    """
    from expmonitor.charts.compare.filters import Query

    texts = [text for each in locations for text in ([each] if isinstance(each, str | os.PathLike) else each)]
    places = [parse_location(os.fspath(text)) for text in texts]
    if not places:
        raise MonitorError('open() needs a location, such as "results" or "cluster:sweep".')
    for place in places:
        path = (run_id_in(place) or RunId(place)).place.path
        if place.kind == "local" and not (os.path.exists(place.path) or os.path.exists(path) or glob.glob(path)):
            raise MonitorError(f"{place}: no such file or folder. Check the path; a remote one is written host:path.")
    settings = replace(script_settings(cache_dir), transport=transport)
    saved = SavedReads(settings.cache, MANY_SOURCES, needs_documents=True)
    runs = ExpSetMonitor.at(places, settings, schedule=Schedule(offline=offline), saved=saved)
    runs.where = where = re.sub(r"(?<=\S)\s+(and|&&?)\s+(?=\S)", " ", where)  # Every term must hold anyway.
    try:
        failures = runs.update()
    finally:
        saved.stop()
    saved.finish()
    if failures:
        runs.close()
        raise MonitorError(f"{failures[0]} With offline=True, the cached runs open without a connection.") from None
    for key in Query(where).unknown_keys([each.run for each in runs.statuses]):
        warnings.warn(f"No run has {key!r}, which the filter asks about. Check its spelling.", stacklevel=2)
    return runs
