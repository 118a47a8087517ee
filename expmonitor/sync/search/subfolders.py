"""Decides which subfolders a search enters, and samples very large groups of similar ones."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from expmonitor.model.files import Folder
from expmonitor.model.location import join
from expmonitor.readers.registry import Discovery
from expmonitor.sync.search.name_patterns import name_pattern, shuffled
from expmonitor.sync.search.tree import Listing, Node, SkipReason

MAX_DEPTH = 10  # folders below a location; this bounds the round trips of a search
MAX_FOLDERS = 20_000
MAX_SIMILAR_FOLDERS = 2000  # a larger group at one depth is sampled
_FIRST_BATCH = 64  # folders in the first sample of such a group
_BATCH_PER_RUN = 64  # Each run that is found adds this many to the next batch, so that a sweep takes few round trips.
MANY_TO_SEARCH, SEARCHED_FIRST = 200, 24  # Of more folders or files than the first, a user first sees the newest few.
_NEVER_RUNS = re.compile(r"\.(?!(hydra|submitit)$).*|__pycache__|node_modules|site-packages")
_ENVIRONMENT_FOLDER = re.compile(r"(?i)bin|lib(32|64|exec)?|include|share|etc|man|scripts|conda-meta|pkgs|envs")


class Subfolder(NamedTuple):
    """A subfolder that the search may enter."""

    parent: Node
    name: str
    mtime: float
    link: str  # the real path, if it is a symlink

    @property
    def path(self) -> str:
        return join(self.parent.folder.path, self.name)


def new_subfolders(node: Node, entries: Listing, discovery: Discovery) -> list[Subfolder]:
    """Return the new subfolders in a listing. Drop those that are gone from the node, and record the skipped ones."""
    folders = {name: found for name, found in entries.items() if found[0].kind == "folder"}
    node.skipped_folders = _skipped(node, folders, discovery) if node.depth >= len(node.root.patterns) else {}
    for name in node.children.keys() - (folders.keys() - node.skipped_folders.keys()):
        node.drop(name)
    # An unvisited folder that has changed since its group was sampled is considered again.
    node.unvisited = {
        name: time for name, time in node.unvisited.items() if name in folders and folders[name][0].mtime == time
    }
    new = folders.keys() - node.children.keys() - node.skipped_folders.keys() - node.unvisited.keys()
    subfolders = [Subfolder(node, name, folders[name][0].mtime, folders[name][1]) for name in new]
    # Real folders go first, so that a run is known by its own name rather than by a link's.
    return sorted(filter(_may_enter, subfolders), key=lambda subfolder: (bool(subfolder.link), subfolder.name))


def _skipped(node: Node, names: Collection[str], discovery: Discovery) -> dict[str, SkipReason]:
    is_conda = "conda-meta" in names
    if is_conda and node.depth > len(node.root.patterns):
        return dict.fromkeys(names, SkipReason.PART_OF_ENVIRONMENT)
    skipped_folders = {name: SkipReason.BULK for name in names if discovery.is_bulk_data(node.folder, name)}
    if is_conda or "pyvenv.cfg" in node.folder.files:  # it may have been made in the project's own folder
        skipped_folders |= dict.fromkeys(filter(_ENVIRONMENT_FOLDER.fullmatch, names), SkipReason.PART_OF_ENVIRONMENT)
    if "venv" in names:
        skipped_folders["venv"] = SkipReason.ENVIRONMENT
    return skipped_folders


def _may_enter(subfolder: Subfolder) -> bool:
    node, root, link = subfolder.parent, subfolder.parent.root, subfolder.link
    if node.depth < len(root.patterns):
        return root.matches(node.depth, subfolder.name)
    top = f"{root.node.real}/" if root.node else ""
    leads_back = link and (link.startswith(top) or top.startswith(link.rstrip("/") + "/"))
    return not (leads_back or _NEVER_RUNS.fullmatch(subfolder.name))


def split_off_older(subfolders: list[Subfolder]) -> tuple[list[Subfolder], list[Subfolder]]:
    """Return the newest of many subfolders and the rest. Siblings stay together, since they may make up one run."""
    if len(subfolders) <= MANY_TO_SEARCH:
        return subfolders, []
    by_age = sorted(subfolders, key=lambda subfolder: -subfolder.mtime)
    parents = {parent: rank for rank, parent in enumerate(dict.fromkeys(subfolder.parent for subfolder in by_age))}
    # A link comes last, so that a run is known by its own name.
    by_age.sort(key=lambda subfolder: (bool(subfolder.link), parents[subfolder.parent]))
    return by_age[:SEARCHED_FIRST], by_age[SEARCHED_FIRST:]


def enter(subfolders: Iterable[Subfolder]) -> list[Node]:
    """Add a node to the tree for each subfolder, within the limits of the search, and return the new nodes."""
    entered = []
    for subfolder in subfolders:
        node, root = subfolder.parent, subfolder.parent.root
        real = subfolder.link or posixpath.join(node.real, subfolder.name)
        node.unvisited.pop(subfolder.name, None)
        if real in root.by_real_path:
            continue
        if node.depth >= MAX_DEPTH + len(root.patterns):
            root.problems["depth"] = (
                f"{root.location.at(node.folder.path)}: the search stops {MAX_DEPTH} folders deep, its limit. "
                "Give the path of a subfolder."
            )
        elif len(root.by_real_path) >= MAX_FOLDERS:
            root.problems["count"] = (
                f"{root.location}: the search stops at its limit of {MAX_FOLDERS:,} folders. Give a subfolder's path."
            )
        else:
            child = Node(Folder(subfolder.path, node.folder), root, node.depth + 1, real, subfolder.mtime, node)
            node.children[subfolder.name] = root.by_real_path[real] = child
            node.folder.folders[subfolder.name] = child.folder
            node.touch()
            entered.append(child)
    return entered


@dataclass
class SimilarFolders:
    """A group of similar folders, entered in growing batches for as long as each batch holds a run."""

    waiting: list[Subfolder]
    batch: list[Node] = field(default_factory=list)
    with_runs: int = 0  # the folders of the last batch that hold a run

    def enter_batch(self) -> list[Node]:
        count = max(_FIRST_BATCH, 2 * len(self.batch), _BATCH_PER_RUN * self.with_runs)
        self.batch, self.waiting = enter(self.waiting[:count]), self.waiting[count:]
        return self.batch


def split_off_similar(subfolders: list[Subfolder]) -> tuple[list[Subfolder], list[SimilarFolders]]:
    """Return the subfolders to enter now, and the groups to sample. Matches of a glob are never sampled."""
    if len(subfolders) <= MAX_SIMILAR_FOLDERS:
        return subfolders, []
    families = defaultdict(list)
    for subfolder in subfolders:
        if subfolder.parent.depth >= len(subfolder.parent.root.patterns):
            families[subfolder.parent.root, name_pattern(subfolder.path)].append(subfolder)
    groups = []
    for family in families.values():
        if len(family) > MAX_SIMILAR_FOLDERS:
            family = shuffled(family, lambda subfolder: subfolder.path)
            newest = sorted(family, key=lambda subfolder: -subfolder.mtime)[: _FIRST_BATCH // 4]
            groups.append(SimilarFolders(list(dict.fromkeys([*newest, *family]))))
            for subfolder in family:
                subfolder.parent.unvisited[subfolder.name] = subfolder.mtime
    return [subfolder for subfolder in subfolders if subfolder.name not in subfolder.parent.unvisited], groups
