"""The state of a search: a tree of listed folders under each location, and notes on what was skipped."""

from __future__ import annotations

import errno
import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase

from expmonitor.model.files import Entry, Folder, counted
from expmonitor.model.location import Location, join
from expmonitor.remote.file_system import FileSystem

Listing = dict[str, tuple[Entry, str]]  # name -> (entry with links followed, real path if it is a link to a folder)


def error_reason(error: OSError) -> str:
    """Return the cause of a file system error and its remedy, as a clause for a message."""
    if error.errno == errno.EACCES:
        return "no permission to read it. Ask its owner for access"
    return f"it cannot be read ({error.strerror}). Check it on the host, or give the path of a subfolder"


class SkipReason(Enum):
    """The reason why the search does not enter a subfolder."""

    ENVIRONMENT = auto()
    PART_OF_ENVIRONMENT = auto()
    BULK = auto()


@dataclass(eq=False)
class Root:
    """The start of one location's search: a top folder, and optionally a glob pattern for each level below it."""

    location: Location
    node: Node | None = None
    patterns: tuple[str, ...] = ()
    literal: bool = False  # the path exists as written, so * and ? in it are ordinary characters
    searched: bool = False  # the first search is complete, so any folder found later is new
    newest_first: bool = False  # This poll covers only the newest of many folders, and leaves the rest to the next.
    missing: str = ""  # what to tell the user while its path does not exist
    problems: dict[str, str] = field(default_factory=dict)
    by_real_path: dict[str, Node] = field(default_factory=dict)  # visited folders, to stop symlink loops

    def matches(self, depth: int, name: str) -> bool:
        """Return whether a name at this depth matches the location's pattern, if there is one."""
        if depth >= len(self.patterns):
            return True
        pattern = self.patterns[depth]
        hidden = name.startswith(".") and not pattern.startswith(".")
        return name == pattern or (not self.literal and not hidden and fnmatchcase(name, pattern))

    def names_file(self, depth: int, name: str) -> bool:
        """Return whether the last part of the location selects this file."""
        return depth == len(self.patterns) - 1 and self.matches(depth, name)


@dataclass(eq=False)
class Node:
    """A folder that the search has reached, with its last listing and its polling state."""

    folder: Folder
    root: Root
    depth: int
    real: str
    mtime: float
    parent: Node | None = None
    mtime_seen_at: float = field(default_factory=time.monotonic)
    settled: bool = False  # listed so long after its mtime that no change in the same second was missed
    unreadable: bool = False  # the last listing failed, so the one before is kept
    retry: bool = False  # it, or a file in it, could not be read
    children: dict[str, Node] = field(default_factory=dict)
    unclaimed: list[str] = field(default_factory=list)  # files whose header was read, but that no reader claimed
    version: int = 0  # incremented on any change in or below the folder
    names_version: int = 0  # incremented when a file is added or removed

    # What the search skipped.
    skipped_files: set[str] = field(default_factory=set)  # assumed to be data, from a sample of similar files
    unvisited: dict[str, float] = field(default_factory=dict)  # mtimes of subfolders skipped on a sample's evidence
    skipped_folders: dict[str, SkipReason] = field(default_factory=dict)
    skipped_maps: int = 0
    cached_file_count: int | None = None  # set if not listed: the files that an earlier search skipped here
    looks_like_data: bool = False  # it holds many similar files
    is_sample: bool = False  # it was sampled to represent similar folders that were not entered

    last_checked_poll: int = 0
    last_changed_poll: int = 0
    next_listing_poll: int = 0  # a large folder is not listed again before this poll

    @property
    def skipped_file_count(self) -> int:
        return self.cached_file_count or len(self.skipped_files)

    def with_ancestors(self) -> Iterator[Node]:
        """Yield this folder and every folder above it."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def touch(self) -> None:
        """Invalidate the claims of this folder and of its ancestors, since a run may span subfolders."""
        for node in self.with_ancestors():
            node.version += 1

    def drop(self, name: str) -> None:
        """Remove a subfolder from the tree, with the problems recorded in it."""
        del self.folder.folders[name]
        for gone in self.children.pop(name).walk():
            self.root.by_real_path.pop(gone.real, None)
            for path in (gone.folder.path, *(join(gone.folder.path, file) for file in gone.folder.files)):
                self.root.problems.pop(path, None)
        self.touch()

    def walk(self) -> Iterator[Node]:
        yield self
        for _, child in sorted(self.children.items()):
            yield from child.walk()


def list_folders(file_system: FileSystem, nodes: list[Node]) -> list[Listing | OSError]:
    """List the folders and follow their symlinks, which takes two more round trips in total."""
    listings = file_system.listing([node.folder.path for node in nodes])
    links = [
        join(node.folder.path, name)
        for node, listing in zip(nodes, listings, strict=True)
        if not isinstance(listing, OSError)
        for name, entry in listing.items()
        if entry.kind == "link" and node.root.matches(node.depth, name)
    ]
    targets = {path: to for path, to in zip(links, file_system.stat(links), strict=True) if isinstance(to, Entry)}
    folders = [path for path, target in targets.items() if target.kind == "folder"]
    reals = {path: to for path, to in zip(folders, file_system.real_path(folders), strict=True) if isinstance(to, str)}

    def followed(node: Node, name: str, entry: Entry) -> tuple[Entry, str]:
        if entry.kind != "link":
            return entry, ""
        path = join(node.folder.path, name)
        return targets.get(path, entry), reals.get(path, "")

    return [
        listing if isinstance(listing, OSError) else {n: followed(node, n, e) for n, e in listing.items()}
        for node, listing in zip(nodes, listings, strict=True)
    ]


ABSENT = (errno.ENOENT, errno.ENOTDIR)
_GLOB = re.compile(r"[*?[]")


def find_roots(file_system: FileSystem, all_roots: Iterable[Root]) -> list[Node]:
    """Create and return the top node of each root that has none yet and whose path now exists."""
    roots = [root for root in all_roots if root.node is None]
    bases: list[tuple[Root, str, float]] = []
    for root, entry in zip(roots, file_system.stat([root.location.path for root in roots]), strict=True):
        parts = root.location.path.split("/")
        root.literal = not isinstance(entry, OSError)
        # The first `fixed` parts name the top folder, and the rest are matched against what is in it.
        if isinstance(entry, OSError):
            globs = [index for index, part in enumerate(parts) if _GLOB.search(part)]
            if not globs:
                record_root_error(root, entry)
                continue
            fixed, mtime = globs[0], 0.0
        elif entry.kind == "folder":
            fixed, mtime = len(parts), entry.mtime
        else:
            fixed, mtime = len(parts) - 1, 0.0
        root.patterns = tuple(parts[fixed:])
        bases.append((root, "/".join(parts[:fixed]) or ("/" if fixed else "."), mtime))
    tops = []
    for (root, base, mtime), real in zip(bases, file_system.real_path([base for _, base, _ in bases]), strict=True):
        root.missing, root.problems, root.searched = "", {}, False
        root.node = Node(Folder(base), root, 0, base if isinstance(real, OSError) else real, mtime)
        root.by_real_path = {root.node.real: root.node}
        tops.append(root.node)
    return tops


def record_root_error(root: Root, error: OSError) -> None:
    """Record that a location does not exist or cannot be read."""
    root.node, root.problems = None, {}
    if error.errno in ABSENT:
        root.missing = "No such folder or file yet. Check the path, or wait for the job to make it."
    else:
        root.problems[root.location.path] = f"{root.location}: {error_reason(error)}."


_PATHS_PER_NOTE = 3


def skip_notes(root: Root) -> Iterator[str]:
    """Yield a few notes that say what the search skipped, why, and how to include it."""
    nodes = list(root.node.walk()) if root.node else []
    for noun, counts, why in (
        ("file", {node: node.skipped_file_count for node in nodes}, "a sample of them held no logs"),
        ("folder", {node: len(node.unvisited) for node in nodes}, "a sample of them held no runs"),
        ("map", {node: node.skipped_maps for node in nodes}, "so many maps in one folder are assumed to be data"),
    ):
        if places := [node.folder.path for node in sorted(counts, key=lambda node: -counts[node]) if counts[node]]:
            how = "Give the path of one to include it" + ("" if noun == "map" else ", or FOLDER/* to check them all")
            what = f"{counted(sum(counts.values()), noun)} in {_format_paths(root, places)}"
            yield f"{root.location}: skipped {what}, since {why}. {how}."
    environments = [
        node.folder.path for node in nodes if SkipReason.PART_OF_ENVIRONMENT in node.skipped_folders.values()
    ]
    # A format's own logs and temporary files never hold runs, so they need no note.
    bulk = [path for path in _skipped_paths(nodes, SkipReason.BULK) if not path.endswith(("/logs", "/tmp"))]
    for places, why in (
        (environments + _skipped_paths(nodes, SkipReason.ENVIRONMENT), "a Python environment"),
        (bulk, "a project's bulk data"),
    ):
        if places:
            what = f"{why} in {_format_paths(root, places)}"
            yield f"{root.location}: skipped {what}. Give the path of a folder there to include it."


def _skipped_paths(nodes: list[Node], why: SkipReason) -> list[str]:
    return sorted(
        join(node.folder.path, name) for node in nodes for name, skip in node.skipped_folders.items() if skip is why
    )


def _format_paths(root: Root, paths: list[str]) -> str:
    top = root.node.folder.path if root.node else "."
    names = ["this folder" if path == top else posixpath.relpath(path, top) for path in paths[:_PATHS_PER_NOTE]]
    return ", ".join(names) + (f" and {len(paths) - _PATHS_PER_NOTE:,} more" if len(paths) > _PATHS_PER_NOTE else "")
