"""Gets the runs that a command names, and reports what could not be read."""

import math
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from expmonitor.analysis.parameters import labels
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare.filters import Query
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves import derived
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.tables import listed
from expmonitor.cli.printing import say
from expmonitor.export.files import REPORT
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.location import Location, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import Job
from expmonitor.monitor.host_driver import Schedule
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.readers.registry import reader_named
from expmonitor.runs.run_loader import RunStatus
from expmonitor.runs.saved.reads import MANY_SOURCES, SavedReads
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.host import Settings
from expmonitor.workspace.later_runs import runs_to_redraw
from expmonitor.workspace.workspace import Workspace, load_workspace

# This downloads further files after the first update, while the connections are still open.
FetchMore = Callable[[Workspace, ExpSetMonitor], None]


def settings_of(args: Namespace, workspace: Workspace | None = None) -> Settings:
    """Return the hosts' settings that the options and the workspace ask for."""
    pattern = workspace.pattern if workspace and args.pattern is None else args.pattern or ""
    cache = Cache(args.cache_dir)
    settings = Settings(cache, args.ssh_config, args.all_maps, scheduler=not args.no_scheduler, pattern=pattern)
    settings = replace(settings, transport=args.transport, connections=args.connections)
    return replace(settings, corrections=workspace.corrections) if workspace else settings


def workspace_of(args: Namespace) -> tuple[Workspace, list[Location]]:
    """Return the workspace with the command's options applied, and all locations to open."""
    workspace = load_workspace(args.workspace) if args.workspace else Workspace()
    if workspace.problem and not (workspace.locations or args.locations):
        raise MonitorError(workspace.problem)  # Otherwise the whole cache would be opened instead.
    if workspace.problem:
        say(workspace.problem)
    if args.command == "export":
        workspace = workspace.as_exported()
    workspace.where = " ".join([workspace.where, *args.where]).strip()
    asked = dict(args.expr)
    for name, text in args.expr:
        if text != asked[name]:
            args.error(f"--expr defines {name!r} twice. Give each its own name")
    workspace.expressions |= asked
    return workspace, [*map(parse_location, workspace.locations), *args.locations]


@dataclass
class LoadedRuns:
    """The runs that a command works on."""

    workspace: Workspace
    shown: list[StyledRun]
    admitted: list[StyledRun]
    checked: dict[str, float]  # when each remote run's host last answered
    changed: dict[str, float | None]  # when each run last wrote
    failed: bool
    notes: list[str]  # what the searches skipped, and why a scheduler could not be asked
    jobs: list[tuple[str, Job]]  # each with its host
    monitors: ExpSetMonitor  # They are closed.


def load_runs(
    args: Namespace,
    must_exist: bool = True,
    for_jobs: bool = False,
    fetch_more: FetchMore | None = None,
    no_maps: bool = False,
) -> LoadedRuns:
    """Update and load the runs that a command names, and report any problems. With no location, read the cache."""
    workspace, locations = workspace_of(args)
    settings, problems = replace(settings_of(args, workspace), names_logs=bool(locations), no_maps=no_maps), list[str]()
    schedule = Schedule(offline=args.offline or not locations)
    locations = locations or _cached_locations(settings.cache, problems)
    many_sources = math.inf if args.command == "sync" else MANY_SOURCES  # A sync should end with its transfer.
    saved = SavedReads(settings.cache, many_sources)
    with ExpSetMonitor.at(locations, settings, schedule=schedule, saved=saved) as monitors:
        for driver in monitors.drivers.values() if for_jobs else ():
            driver.host.scheduler.request_query()  # Ask even a host that had no scheduler before.
        problems += map(str, monitors.update())
        if fetch_more and not schedule.offline:
            fetch_more(workspace, monitors)
    saved.finish()
    return _loaded(args, workspace, monitors, problems, must_exist)


def _loaded(
    args: Namespace, workspace: Workspace, monitors: ExpSetMonitor, problems: list[str], must_exist: bool
) -> LoadedRuns:
    """Apply the workspace to the updated runs, and report what is wrong with them."""
    statuses, hosts = monitors.statuses, monitors.hosts
    runs = _runs_for(args, workspace, statuses)
    _report_left_out(statuses, runs)
    shown = workspace.assign_styles(runs, labels(runs))
    admitted = workspace.admitted(shown)
    problems += [message for host in hosts for message in host.messages]
    problems += [each.run.located(fault) for each in admitted for fault in each.run.faults]
    for problem in dict.fromkeys(problems):
        say(problem)
    empty_failed = _report_empty(monitors, must_exist)
    derived_failed = _report_derived(args, workspace, shown, admitted)
    for key in Query(workspace.where).unknown_keys([each.run for each in shown]):
        say(f"no run has {key!r}, which the filter asks about. Check its spelling.")
    _report_unmatched(monitors)
    return LoadedRuns(
        workspace,
        shown,
        admitted,
        {each.run.location: each.checked or time.time() for each in statuses if each.is_remote},
        {each.run.location: each.changed for each in statuses},
        any((problems, workspace.problem, empty_failed, derived_failed)),
        list(dict.fromkeys(note for host in hosts for note in (*host.notes, host.scheduler_note) if note)),
        [(host.name, job) for host in hosts for job in host.jobs],
        monitors,
    )


def is_report(args: Namespace) -> bool:
    """Return whether `export` is asked for the HTML report."""
    return args.output.lower().endswith(REPORT)


def _runs_for(args: Namespace, workspace: Workspace, statuses: Sequence[RunStatus]) -> list[Run]:
    """Return the runs to work on. A workspace's figure takes in only those later runs that are like its own."""
    runs = [status.run for status in statuses]
    is_redrawn = args.command == "export" and args.workspace and not (args.table or is_report(args))
    return runs_to_redraw(workspace, runs, args.locations) if is_redrawn else runs


def _report_left_out(statuses: Sequence[RunStatus], runs: list[Run]) -> None:
    kept = set(runs)
    if others := [each.run.location for each in statuses if each.run.format and each.run not in kept]:
        say(
            f"left out {counted(len(others), 'later run')} unlike the workspace's own: {listed(others)}. "
            "To include a run, add its location to this command."
        )


def context_now(args: Namespace, workspace: Workspace, monitors: ExpSetMonitor, maps: MapStore) -> PlotContext:
    """Return the plot context of the runs as they are between two updates."""
    workspace = workspace.copy()  # Otherwise the runs that get a colour here would later count as the workspace's own.
    runs = _runs_for(args, workspace, monitors.statuses)
    shown = workspace.assign_styles(runs, labels(runs))
    return workspace.context(shown, workspace.admitted(shown), maps)


def fetch_missing(
    args: Namespace,
    workspace: Workspace,
    monitors: ExpSetMonitor,
    maps: MapStore,
    lacking: Callable[[PlotContext], list[NotFetched]],
) -> None:
    """Download the files that `lacking` finds missing in the current plot context."""
    monitors.fetch_missing(lambda: lacking(context_now(args, workspace, monitors, maps)))


def _cached_locations(cache: Cache, problems: list[str]) -> list[Location]:
    return [copy.location for copy in cache.copies(problems) if reader_named(copy.manifest.reader)]


def _report_derived(args: Namespace, workspace: Workspace, shown: list[StyledRun], admitted: list[StyledRun]) -> bool:
    """Say which runs cannot give a derived metric. Return whether no run gives one that --expr asks for."""
    if args.command not in ("export", "compare"):
        return False
    formulas = derived.Formulas(workspace.expressions, [each.run for each in shown], workspace.same_as)
    outcomes = formulas.outcomes(admitted or shown)
    for name, outcome in outcomes.items():
        if outcome.problem:
            say(f"{name}: {outcome.problem}")
    return any(not outcomes[name].runs for name, _ in args.expr)


def _report_unmatched(monitors: ExpSetMonitor) -> None:
    patterns = [driver.pattern for driver in monitors.drivers.values() if driver.pattern]
    if patterns and not any(pattern.has_matched for pattern in patterns):
        say("the pattern found no number in any log. Check it. The logs of runs with a logger's curves are not read.")


def _report_empty(monitors: ExpSetMonitor, must_exist: bool) -> bool:
    """Say why a location gave no run, unless its host has failed. Return whether that is a failure."""
    searched, failed = {host.name for host in monitors.hosts if host.searched}, False
    for status in monitors.statuses:
        if status.source is None and (status.host in searched or monitors.schedule.offline):
            say(f"{status.run.location}: {status.run.evidence}")
            failed |= must_exist or status.host not in searched
    return failed
