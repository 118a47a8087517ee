"""Decides which of the runs that appeared after a workspace was saved belong in its figure."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from expmonitor.analysis.parameters import differing, is_seed, labels
from expmonitor.charts.chart import colour_of
from expmonitor.charts.compare.grouping import Members, without_seed
from expmonitor.charts.maps.store import MapStore
from expmonitor.model.errors import MonitorError
from expmonitor.model.location import Location, parse_location
from expmonitor.model.meaning import guess_meaning
from expmonitor.model.run import Run
from expmonitor.workspace.workspace import Workspace

_DATE_OR_ID = re.compile(r"^\d+$|\d{2,4}([-_:T]\d\d){2,}|\d{4,}")
_NUMBER = re.compile(r"\d+(\.\d+)?(e-?\d+)?")


def runs_to_redraw(workspace: Workspace, runs: Sequence[Run], asked: Sequence[Location] = ()) -> list[Run]:
    """Return the workspace's own runs, the later ones that are like them, and all that lie in the `asked` locations.

    The workspace is edited so that its groups keep their colours, and so that a later run is unticked where the runs
    that it is like are unticked.
    """
    workspace.follow_runs(runs)
    named = {str(parse_location(text)) for text in workspace.locations}
    if not any(each.ticked or each.colour for key, each in workspace.runs.items() if key not in named):
        return list(runs)  # it lists no runs, as when it is written by hand, so its locations say what is drawn
    own = [run for run in runs if run.location in workspace.runs or named & {run.location, *run.former_locations}]
    later = set(runs).difference(own)
    unasked = [run for run in later if not any(location.contains(run.id.place) for location in asked)]
    left_out = _unrelated_runs(workspace, own, unasked)
    found = [run for run in runs if run not in left_out]
    if workspace.options.group_by and len(found) > len(own):
        with suppress(MonitorError):  # the charts say why there are no groups
            _keep_group_colours(workspace, own, found)
    return found


def _unrelated_runs(workspace: Workspace, own: Sequence[Run], later: Sequence[Run]) -> set[Run]:
    """Untick the later runs that are only like unticked ones, and return those that are like none."""
    listed = [each.run for each in workspace.admitted(workspace.styled(own, labels(own)))]
    ticked = [run for run in listed if workspace.annotations(run.location).ticked]
    unticked = [run for run in listed if not workspace.annotations(run.location).ticked]
    left_out = set()
    for run in later:
        if _belongs_to_sweep(run, ticked) and (_repeats(run, ticked) or not _repeats(run, unticked)):
            continue
        if _belongs_to_sweep(run, listed):  # the charts of parameters show unticked runs too
            workspace.annotate(run.location, ticked=False)
        else:
            left_out.add(run)
    return left_out


def _repeats(run: Run, others: Sequence[Run]) -> bool:
    """Return whether the run differs from one of the others in nothing but its seed."""
    if not run.params:
        return any(without_seed(run.name) == without_seed(other.name) for other in others)
    return any(other.params and all(map(is_seed, differing([run, other]))) for other in others)


def _belongs_to_sweep(run: Run, sweep: Sequence[Run]) -> bool:
    """Return whether the run is of that sweep: it differs from its runs only as they differ among themselves."""
    similar = [each for each in sweep if (each.format, each.kind, each.project) == (run.format, run.kind, run.project)]
    similar = [each for each in similar if bool(each.params) == bool(run.params) and _logs_alike(run, each)]
    if not _shares_folders(run, similar):
        return False
    if not run.params:  # then only its name tells what it is
        return _name_pattern(run) in map(_name_pattern, similar)
    return all(map(is_seed, set(differing([*similar, run])).difference(differing(similar))))


def _logs_alike(run: Run, other: Run) -> bool:
    """Return whether most of the run's metrics are the other's too. A run that has just begun has only some."""
    ours, theirs = ({guess_meaning(name).measure for name in each.series} for each in (run, other))
    return not (ours and theirs) or 2 * len(ours & theirs) > len(ours)


def _name_pattern(run: Run) -> str:
    return _NUMBER.sub("#", without_seed(run.name.rpartition("/")[2]))


def _folders(run: Run) -> list[str]:
    """Return the folders above a run, without the seeds, dates and job numbers in their names."""
    return [_DATE_OR_ID.sub("#", without_seed(name)) for name in run.id.place.path.split("/")[:-1]]


def _shares_folders(run: Run, others: Sequence[Run]) -> bool:
    """Return whether the run's path has every folder that the other runs at its depth have in common."""
    own = _folders(run)
    paths = [path for path in map(_folders, others) if len(path) == len(own)]
    levels = map(set, zip(*paths, strict=True))
    return bool(paths) and all(len(names) > 1 or name in names for name, names in zip(own, levels, strict=True))


def _groups(workspace: Workspace, runs: Sequence[Run]) -> dict[str, Members]:
    styled = workspace.styled(runs, labels(runs))
    return workspace.context(styled, workspace.admitted(styled), MapStore()).groups


def _keep_group_colours(workspace: Workspace, own: Sequence[Run], runs: Sequence[Run]) -> None:
    """Give each group the colour that it had without the later runs, and a new group one that is still free."""
    before = {run.location: group.colour for group in _groups(workspace, own).values() for run in group.runs}
    used = {*before.values(), *workspace.group_colours.values()}
    free = (colour for at in count() if (colour := colour_of(at)) not in used or at > 2 * len(used))
    for key, group in _groups(workspace, runs).items():
        if key not in workspace.group_colours:
            earlier = (before[run.location] for run in group.runs if run.location in before)
            workspace.group_colours[key] = next(earlier, "") or next(free)
