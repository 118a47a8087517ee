"""The dependencies between a project's jobs. Inputs may be jobs that are not open, and may form a cycle."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from expmonitor.analysis.parameters import natural
from expmonitor.model.run import Run
from expmonitor.model.states import State


def job_order(run: Run) -> tuple[float, list[tuple[float, str]]]:
    """Return a key that sorts jobs by the number at the end of their folder's name."""
    number = re.search(r"(\d{1,18})/?$", run.id.place.path)
    return int(number[1]) if number else float("inf"), natural(run.location)


def job_name(run: Run) -> str:
    """Return the job's path within its project, or else the run's name."""
    project = f"{str(run.project).rstrip('/')}/"
    return run.location.removeprefix(project) if run.project and run.location.startswith(project) else run.name


def project_name(run: Run) -> str:
    """Return the name of the folder of the job's project, or "" if it has none."""
    return (run.project.place.path.rstrip("/").rpartition("/")[2] or str(run.project)) if run.project else ""


def jobs_beside(run: Run, runs: Iterable[Run]) -> list[Run]:
    """Return all jobs of the run's project, in order."""
    return sorted((each for each in runs if run.project and each.project == run.project), key=job_order)


def parents_by_location(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Return, for each run, the locations of its inputs that are among the runs."""
    known = {run.location for run in runs}
    return {
        run.location: [key for key in dict.fromkeys(map(str, run.inputs)) if key in known and key != run.location]
        for run in runs
    }


def _distances(start: str, neighbours: Mapping[str, Sequence[str]]) -> dict[str, int]:
    found, queue = {start: 0}, [start]
    for key in queue:
        for each in neighbours.get(key, ()):
            if each not in found:
                found[each] = found[key] + 1
                queue.append(each)
    return found


def ancestry(run: Run, runs: Sequence[Run]) -> list[Run]:
    """Return the run and then all jobs that it was made from, nearest first.

    A job comes after every job that was made from it, even if the run also uses it directly, as a particle polishing
    uses the motion correction. Of two that are as near, the later job is first.
    """
    by_location = {each.location: each for each in (*runs, run)}
    parents = parents_by_location(list(by_location.values()))
    distances = _distances(run.location, parents)
    latest_first = sorted(distances, key=lambda key: job_order(by_location[key]), reverse=True)
    waiting = sorted(latest_first, key=distances.__getitem__)
    users = Counter(parent for key in waiting for parent in parents[key])
    ordered: list[Run] = []
    while waiting:
        key = next((each for each in waiting if not users[each]), waiting[0])  # in a cycle, none is free
        waiting.remove(key)
        users.subtract(parents[key])
        ordered.append(by_location[key])
    return ordered


def relatives(run: Run, runs: Iterable[Run]) -> Iterator[Run]:
    """Yield the run's ancestors and then its descendants, the nearest and newest first."""
    others = sorted((each for each in runs if each.inputs or each.micrographs), key=lambda each: natural(each.location))
    seen = {run.id}
    for upward in (True, False):
        level = [run]
        while level:
            ids, inputs = {each.id for each in level}, {id for each in level for id in each.inputs}
            level = [
                each
                for each in reversed(others)
                if each.id not in seen and (each.id in inputs if upward else not ids.isdisjoint(each.inputs))
            ]
            seen |= {each.id for each in level}
            yield from level


def lineage(location: str, runs: Sequence[Run]) -> set[str]:
    """Return the locations of a run, its ancestors and its descendants."""
    parents, children = parents_by_location(runs), defaultdict(list)
    for key, own in parents.items():
        for parent in own:
            children[parent].append(key)
    return {*_distances(location, parents), *_distances(location, children)}


def inputs_not_open(jobs: Iterable[Run], runs: Iterable[Run]) -> list[str]:
    """Return the inputs of `jobs` that are not among `runs`, as paths within the project."""
    known = {run.location for run in runs}
    missing = ((job, key) for job in jobs for key in map(str, job.inputs) if key not in known)
    return list(dict.fromkeys(key.removeprefix(f"{job.project}/") for job, key in missing))


def job_to_show_first(jobs: Sequence[Run]) -> Run:
    """Return the latest running job, or else the latest with an FSC, a resolution, curves or any progress."""

    def interest(run: Run) -> tuple[bool, ...]:
        has_result = run.state == State.FINISHED and "resolution" in run.summary
        has_fsc = has_result and any(each.topic == "fsc" for each in run.profiles)
        has_begun = run.state != State.WAITING
        return not run.gone, run.state == State.RUNNING, has_fsc, has_result, bool(run.series), has_begun

    return max(jobs, key=lambda run: (interest(run), job_order(run)))
