"""Arranges the run list by host, and then by folder and project."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import NamedTuple

from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import ALL_HOSTS, folders_above
from expmonitor.charts.cryoem.lineage import job_name, job_order
from expmonitor.model.location import Location
from expmonitor.model.run import Run


class Leaf(NamedTuple):
    """Represents the row of a run."""

    key: str  # its location
    title: str
    depth: int
    styled: StyledRun

    @property
    def runs(self) -> tuple[StyledRun, ...]:
        return (self.styled,)


class Branch(NamedTuple):
    """Represents the row of a host, a project, a folder, or a chain of folders that each hold only the next."""

    chain: tuple[str, ...]  # a key for each folder, so that it stays collapsed when the chain splits or grows
    title: str
    depth: int  # 0 for a host
    runs: tuple[StyledRun, ...]  # the runs below it that pass the filter
    location: str
    is_folded: bool

    @property
    def key(self) -> str:
        return self.chain[-1]


Row = Branch | Leaf


@dataclass
class _Folder:
    path: tuple[str, ...] = ()
    folders: dict[str, _Folder] = field(default_factory=dict)
    runs: list[StyledRun] = field(default_factory=list)
    count: int = 0  # the number of runs below it, at any depth
    has_project: bool = False  # at any depth

    def chain(self) -> list[_Folder]:
        chain = [self]
        while not chain[-1].runs and len(chain[-1].folders) == 1:
            chain += chain[-1].folders.values()
        return chain


def branch_key(host: str, path: tuple[str, ...]) -> str:
    """Return the key of the branch for a folder, given as the parts of its path."""
    return "\0".join([host, *path])  # no location holds a NUL


def keys_above(host: str, run: Run) -> set[str]:
    """Return the keys of all branches that could hide a run."""
    path = folders_above(run)[1:]
    return {branch_key(host, path[:length]) for length in range(len(path) + 1)}


def key_around(locations: Sequence[Location], runs: Sequence[Run]) -> str:
    """Return the key of the innermost branch that holds these locations, given the runs that were found in them."""
    depth = min(len(each.path.rstrip("/").split("/")) for each in locations)
    common = commonprefix([folders_above(run)[: 1 + depth] for run in runs])
    return branch_key(common[0], tuple(common[1:])) if common else ALL_HOSTS


def row_of_scope(key: str, rows: Sequence[Row]) -> str:
    """Return the key of the row that stands for a scope: its own, or else the nearest one above it."""
    branches = [row for row in rows if isinstance(row, Branch)]
    above = [row for row in branches if f"{key}\0".startswith(f"{row.chain[0]}\0")]
    return next((row.key for row in (*above[::-1], *branches)), "")


def _folder_tree(runs: Sequence[StyledRun]) -> _Folder:
    by_path: dict[tuple[str, ...], list[StyledRun]] = {}
    for each in runs:
        by_path.setdefault(folders_above(each.run)[1:], []).append(each)
    root = _Folder()
    for path, own in by_path.items():
        folder, has_project = root, any(each.run.project for each in own)
        for name in path:
            if name not in folder.folders:
                folder.folders[name] = _Folder((*folder.path, name))
            folder = folder.folders[name]
            folder.count += len(own)
            folder.has_project |= has_project
        folder.runs = own
    return root


def _title(run: Run, heading: str) -> str:
    """Return a run's title without the part that its heading already shows."""
    if run.project:
        return job_name(run)
    return run.name.removeprefix(f"{heading}/") if heading else run.name


class HostTree:
    """Builds one host's rows. All its runs determine the shape and the titles, so a filter only removes rows."""

    def __init__(self, host: str, listed: Collection[str], named: Collection[str], folded: Collection[str]) -> None:
        """Take the locations that pass the filter, those that the user named, and the collapsed branches' keys."""
        self._host, self._listed, self._named, self._folded = host, listed, named, folded

    def rows(self, runs: Sequence[StyledRun]) -> list[Row]:
        root = _folder_tree(runs)
        # The folder that holds everything needs no row, unless it is a project.
        *above, top = root.chain()
        if above and any(each.run.project for each in top.runs):
            top = above[-1]
        rows, below = self._inside(top, "", 1)
        host = Branch((self._host,), self._host, 0, below, "", self._host in self._folded)
        return [host] if host.is_folded else [host, *rows]

    def _inside(self, folder: _Folder, heading: str, depth: int) -> tuple[list[Row], tuple[StyledRun, ...]]:
        """Return a folder's rows and listed runs. Runs come first, so that none seems to be in a subfolder."""
        runs, branches = [each for each in folder.runs if not each.run.project], []
        for inner in folder.folders.values():
            if inner.count == 1 and not inner.has_project:  # a heading would only double the rows
                runs += inner.chain()[-1].runs
            else:
                branches.append(inner)
        runs += sorted((each for each in folder.runs if each.run.project), key=lambda each: job_order(each.run))
        rows: list[Row] = [*self._leaves(runs, heading, depth)]
        below = [each for each in runs if each.run.location in self._listed]
        for inner in branches:
            branch, inside = self._branch(inner, depth)
            if branch.runs:
                rows += [branch] if branch.is_folded else [branch, *inside]
                below += branch.runs
        return rows, tuple(below)

    def _leaves(self, runs: list[StyledRun], heading: str, depth: int) -> list[Leaf]:
        titles = [_title(each.run, heading) for each in runs]
        counts = Counter(titles)
        leaves = []
        for each, title in zip(runs, titles, strict=True):
            if (location := each.run.location) in self._listed:
                needs_label = counts[title] > 1 or location in self._named
                leaves.append(Leaf(location, each.label if needs_label else title, depth, each))
        return leaves

    def _branch(self, folder: _Folder, depth: int) -> tuple[Branch, list[Row]]:
        chain = folder.chain()
        path, keys = chain[-1].path, tuple(branch_key(self._host, each.path) for each in chain)
        rows, below = self._inside(chain[-1], path[-1], depth + 1)
        title = "/".join(each.path[-1] for each in chain) or "/"
        location = str(below[0].run.id.place.at("/".join(path) or "/")) if below else ""
        return Branch(keys, title, depth, below, location, any(key in self._folded for key in keys)), rows
