"""Decides which runs are ticked or selected when they first appear."""

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence

from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare.grouping import largest_similar_set, similar_to_ticked
from expmonitor.charts.cryoem.lineage import job_to_show_first
from expmonitor.model.location import Location, RunId
from expmonitor.model.run import Run
from expmonitor.workspace.workspace import Workspace

MOST_TICKED_BY_DEFAULT = 24  # more curves than this cannot be told apart


class Arrivals:
    """Ticks new runs. A project's jobs differ too much to share charts, so they stay unticked."""

    def __init__(self) -> None:
        self.came_with_project: Callable[[Run], bool] = lambda run: False  # whether its whole project is watched
        self.changed: Callable[[Run], float] = lambda run: 0.0  # when it last wrote
        self._projects_asked_for: set[RunId | None] = set()
        self._undecided: set[str] = set()  # the unticked runs that have had no curves since they arrived

    def asked_for(self, location: Location, found: Sequence[Run]) -> list[Run]:
        """Return all of a project's jobs, plus the runs that a location names or the most common kind inside it."""
        jobs = [run for run in found if self.came_with_project(run)]
        others = [run for run in found if not self.came_with_project(run)]
        depth = location.path.count("/")
        named = [run for run in others if run.id.place.path.count("/") == depth and location.path not in (".", "/")]
        return jobs + self._newest(named or largest_similar_set(others), MOST_TICKED_BY_DEFAULT)

    def _newest(self, runs: list[Run], count: int) -> list[Run]:
        return runs if len(runs) <= count else heapq.nlargest(count, runs, key=self.changed)

    def tick(self, workspace: Workspace, runs: Sequence[Run], new: Collection[Run], asked: Iterable[str]) -> None:
        """Tick the locations that were `asked` for, and then the `new` runs that resemble the ticked ones."""
        jobs = {run.location: run for run in runs if self.came_with_project(run)}
        for run in new:
            workspace.annotate(run.location, ticked=False)
        for location in asked:
            if location in jobs:
                self._projects_asked_for.add(jobs[location].project)
            else:
                workspace.annotate(location, ticked=True)
        self._tick_similar(workspace, runs, {run.location for run in new} - jobs.keys())

    def _tick_similar(self, workspace: Workspace, runs: Sequence[Run], new: set[str]) -> None:
        """Tick the new runs that resemble the ticked ones. A run that came without curves is judged again with them."""
        ticked = [run for run in runs if workspace.annotations(run.location).ticked]
        self._undecided = (self._undecided | new).difference(run.location for run in ticked)
        waiting = [run for run in runs if run.location in self._undecided]
        unasked = [run for run in waiting if run.location in new or (ticked and run.series)]
        # A user who has ticked more runs than the default wants to see the whole sweep.
        is_unlimited = workspace.options.group_by or len(ticked) > MOST_TICKED_BY_DEFAULT
        free_ticks = len(unasked) if is_unlimited else MOST_TICKED_BY_DEFAULT - len(ticked)
        if unasked and free_ticks:
            for run in self._newest(similar_to_ticked(unasked, ticked), free_ticks):
                workspace.annotate(run.location, ticked=True)
                self._undecided.remove(run.location)
        self._undecided.difference_update(run.location for run in waiting if run.series)

    def first_job(self, listed: Sequence[StyledRun]) -> StyledRun | None:
        """Return the project job to show while nothing is selected or ticked."""
        jobs = {each.run: each for each in listed if each.run.project}
        candidates = [job for job in jobs if job.project in self._projects_asked_for] or list(jobs)
        return jobs[job_to_show_first(candidates)] if candidates else None
