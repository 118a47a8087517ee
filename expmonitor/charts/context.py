"""Everything that charts are made from: the runs in view, and the user's choices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from expmonitor.analysis.curves.progress import AXES
from expmonitor.charts.chart import Limits, PlotOptions, StyledRun, colour_of
from expmonitor.charts.compare.grouping import grouped, rises, without_retried
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.maps.store import MapStore
from expmonitor.model.run import Run


@dataclass(frozen=True)
class OwnOptions:
    """One chart's own axes and smoothing. A field that is None follows the options of all charts."""

    x: str | None = None
    log_x: bool = False
    log_y: bool | None = None
    span: float | None = None  # as in `PlotOptions`
    span_x: str = "step"  # the x along which `span` was measured


@dataclass(frozen=True)
class Group:
    """Runs that are drawn together as one line with a band."""

    label: str
    colour: str
    runs: tuple[Run, ...]
    apart: str = ""  # as in `Members`


@dataclass(frozen=True)
class Scope:
    """The subject of a summary: all hosts, a host, a folder or a project."""

    title: str
    runs: tuple[StyledRun, ...]  # those that pass the filter


@dataclass(frozen=True)
class PlotContext:
    """The runs and choices of one moment. It is frozen, so a worker may build charts from it."""

    ticked: tuple[StyledRun, ...] = ()  # the runs to compare
    selected: StyledRun | None = None  # the run that single-run charts show
    options: PlotOptions = PlotOptions()
    listed: tuple[StyledRun, ...] = ()  # all that pass the filter, ticked or not
    all_runs: tuple[Run, ...] = ()  # every known run: the selected one's other half may be among them
    limits: Mapping[str, tuple[Limits, Limits]] = field(default_factory=dict)  # typed by the user, by chart
    group_names: Mapping[str, str] = field(default_factory=dict)
    group_colours: Mapping[str, str] = field(default_factory=dict)
    maps: MapStore = field(default_factory=MapStore)
    same_as: Mapping[str, str] = field(default_factory=dict)  # metric names that the user merged or separated
    pinned: tuple[str, ...] = ()  # charts, by their stored keys
    own_options: Mapping[str, OwnOptions] = field(default_factory=dict)  # by chart
    objective: str = ""  # the metric that the user chose as the main result
    where: str = ""  # the filter
    unbrushed: tuple[StyledRun, ...] = ()  # the runs that pass the filter without its brushes; empty if it has none
    scope: Scope | None = None  # set while a summary, rather than a run, is selected

    @property
    def compared(self) -> tuple[StyledRun, ...]:
        """Return the ticked runs, or the selected run if none is ticked."""
        return self.ticked or ((self.selected,) if self.selected else ())

    @property
    def selected_run(self) -> Run | None:
        """Return the selected run without its label and colour."""
        return self.selected.run if self.selected else None

    @cached_property
    def metrics(self) -> list[str]:
        """Return the name of every series of the compared runs."""
        return list(dict.fromkeys(name for each in self.compared for name in each.run.series))

    @cached_property
    def meanings(self) -> Meanings:
        """Return what the compared runs' metric names mean, and which are the same metric."""
        return Meanings((each.run for each in self.compared), self.same_as)

    @cached_property
    def is_grouped(self) -> bool:
        """Return whether curves are averaged in groups, which needs an x that only increases."""
        x = self.options.x
        return bool(self.options.group_by) and (x in AXES or all(rises(each.run, x) for each in self.compared))

    @cached_property
    def groups(self) -> dict[str, Group]:
        """Return the groups by the label that their parameters give them, or none if ungrouped."""
        if not self.is_grouped:
            return {}
        counted = without_retried(self.compared, self.listed)
        found = grouped([each for each in counted if each.run.series], self.options.group_by)
        return {
            key: Group(
                self.group_names.get(key, key), self.group_colours.get(key, colour_of(index)), each.runs, each.apart
            )
            for index, (key, each) in enumerate(found.items())
        }
