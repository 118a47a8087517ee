"""Everything that charts are made from: the runs in view, and the user's choices."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from expmonitor.analysis.curves.progress import AXES
from expmonitor.charts.chart import Limits, PlotOptions, StyledRun, colour_of
from expmonitor.charts.compare.grouping import Members, grouped, rises, without_retried
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.maps.store import MapStore
from expmonitor.model.files import counted
from expmonitor.model.run import Run

ALL_HOSTS = "*"  # the key of the row, and of the scope, that holds every run


@dataclass(frozen=True)
class OwnOptions:
    """One chart's own axes and smoothing. A field that is None follows the options of all charts."""

    x: str | None = None
    log_x: bool = False
    log_y: bool | None = None
    span: float | None = None  # as in `PlotOptions`
    span_x: str = "step"  # the x along which `span` was measured


@dataclass(frozen=True)
class Scope:
    """The subject of a summary: all hosts, a host, a folder or a project."""

    title: str
    runs: tuple[StyledRun, ...]  # those that pass the filter


def folders_above(run: Run) -> tuple[str, ...]:
    """Return a run's host and the folders that lead to the run. A file that holds several runs is their folder."""
    place = (run.project or run.id).place
    parts = (place.machine, *place.path.rstrip("/").split("/"))
    return parts if run.project or run.id.part else parts[:-1]


def folder_title(folders: Sequence[str]) -> str:
    """Return the name of the innermost of these folders, or else that of their host."""
    return next(name for name in reversed(folders) if name not in ("", "."))


def scope_of(key: str, listed: Sequence[StyledRun]) -> Scope:
    """Return the scope for `ALL_HOSTS`, or for a host and folders that are joined by NUL characters."""
    if key == ALL_HOSTS:
        return Scope("All hosts", tuple(listed))
    path = tuple(key.split("\0"))
    return Scope(folder_title(path), tuple(each for each in listed if folders_above(each.run)[: len(path)] == path))


@dataclass(frozen=True)
class PlotContext:
    """The runs and choices of one moment. It is frozen, so a worker may build charts from it."""

    ticked: tuple[StyledRun, ...] = ()  # the runs to compare
    selected: StyledRun | None = None  # the run that single-run charts show
    options: PlotOptions = PlotOptions()
    listed: tuple[StyledRun, ...] = ()  # all that pass the filter, ticked or not
    all_runs: tuple[Run, ...] = ()  # every known run: the selected one's other half may be among them
    limits: Mapping[str, tuple[Limits, Limits]] = field(default_factory=dict)  # typed by the user, by chart
    micrograph_limits: Mapping[str, Mapping[str, Limits]] = field(default_factory=dict)  # as in `Corrections`
    group_names: Mapping[str, str] = field(default_factory=dict)
    group_colours: Mapping[str, str] = field(default_factory=dict)
    maps: MapStore = field(default_factory=MapStore)
    same_as: Mapping[str, str] = field(default_factory=dict)  # metric names that the user merged or separated
    fsc_masks: Mapping[str, str] = field(default_factory=dict)  # as `fsc_mask` takes them, by the first half's run
    pinned: tuple[str, ...] = ()  # charts, by their stored keys
    own_options: Mapping[str, OwnOptions] = field(default_factory=dict)  # by chart
    objective: str = ""  # the metric that the user chose as the main result
    where: str = ""  # the filter
    unbrushed: tuple[StyledRun, ...] = ()  # the runs that pass the filter without its brushes; empty if it has none
    scope: Scope | None = None  # set while a summary, rather than a run, is selected
    is_run_chosen: bool = False  # The user has selected `selected`, so it is not just the first run to show.

    @cached_property
    def compared(self) -> tuple[StyledRun, ...]:
        """Return the ticked runs in the scope. Without any, or if the user chose an unticked run, return that run."""
        ticked = self.ticked
        if self.scope and self.scope.runs:
            inside = {each.run.location for each in self.scope.runs}
            ticked = tuple(each for each in ticked if each.run.location in inside)
        if self.selected and (not ticked or (self.is_run_chosen and self.selected not in ticked)):
            return (self.selected,)
        return ticked

    @cached_property
    def ranked(self) -> Scope:
        """Return the runs to rank: those of the scope, the ticked ones, or those in the selected run's folder."""
        if self.scope:
            inside = {each.run.location for each in self.scope.runs}
            return Scope(self.scope.title, tuple(each for each in self.listed if each.run.location in inside))
        if self.is_run_chosen and self.selected:
            if len(self.ticked) > 1:
                return Scope(counted(len(self.ticked), "ticked run"), self.ticked)
            folder = folders_above(self.selected.run)
            if len(beside := tuple(each for each in self.listed if folders_above(each.run) == folder)) > 1:
                return Scope(folder_title(folder), beside)
        return Scope(counted(len(self.listed), "listed run"), self.listed)

    @property
    def selected_run(self) -> Run | None:
        """Return the selected run without its label and colour."""
        return self.selected.run if self.selected else None

    @cached_property
    def metrics(self) -> list[str]:
        """Return the name of every series of the compared runs."""
        return list(dict.fromkeys(chain.from_iterable(each.run.series for each in self.compared)))

    @cached_property
    def meanings(self) -> Meanings:
        """Return what the compared runs' metric names mean, and which are the same metric."""
        return Meanings((each.run for each in self.compared), self.same_as)

    def may_have(self, name: str) -> Iterator[StyledRun]:
        """Yield the compared runs, without those that are known to lack the metric under any name."""
        return map(self.compared.__getitem__, self.meanings.may_have(name))

    @cached_property
    def is_grouped(self) -> bool:
        """Return whether curves are averaged in groups, which needs an x that only increases."""
        x = self.options.x
        return bool(self.options.group_by) and (x in AXES or all(rises(each.run, x) for each in self.compared))

    @cached_property
    def groups(self) -> dict[str, Members]:
        """Return the groups by the label that their parameters give them, or none if ungrouped."""
        if not self.is_grouped:
            return {}
        runs = without_retried(self.compared, self.listed)
        found = grouped([each for each in runs if each.run.series], self.options.group_by)
        return {
            key: each._replace(label=self.group_names.get(key, key), colour=self.group_colours.get(key, colour_of(at)))
            for at, (key, each) in enumerate(found.items())
        }
