"""What lies under a host's locations. An idle look costs one round trip; only changed folders are listed again."""

from __future__ import annotations

import errno
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from expmonitor.files import HEAD_BYTES, Entry, Folder
from expmonitor.location import Location
from expmonitor.readers import READERS
from expmonitor.sources.transfer import SETTLE_SECONDS
from expmonitor.sources.tree import Tree

MAX_DEPTH = 10
MAX_FOLDERS = 20_000
WATCHED_SPARES = 300  # folders, and files, of no run yet that a poll looks at; the rest wait for a deep search
_DECIDED = 512  # bytes of a claimed file that settle what it is
_NEVER_RUNS = re.compile(r"\..*|__pycache__|node_modules|site-packages|venv")
_GLOB = re.compile(r"[*?[]")


@dataclass(eq=False)
class Root:
    """A location: a folder to search, or a folder and a pattern for each level below it."""

    location: Location
    node: Node | None = None
    patterns: tuple[str, ...] = ()
    literal: bool = False
    missing: str = ""
    problems: dict[str, str] = field(default_factory=dict)
    reached: dict[str, Node] = field(default_factory=dict)  # by real path, which ends loops of links

    def admits(self, depth: int, name: str) -> bool:
        if depth >= len(self.patterns):
            return True
        pattern = self.patterns[depth]
        hidden = name.startswith(".") and not pattern.startswith(".")
        return name == pattern or (not self.literal and not hidden and fnmatchcase(name, pattern))

    def names_file(self, depth: int, name: str) -> bool:
        return depth == len(self.patterns) - 1 and self.admits(depth, name)


@dataclass(eq=False)
class Node:
    folder: Folder
    root: Root
    depth: int
    real: str
    mtime: float
    noticed: float = field(default_factory=time.monotonic)
    settled: bool = False  # listed well after its mtime's second had ended
    children: dict[str, Node] = field(default_factory=dict)
    unclaimed: list[str] = field(default_factory=list)  # peeked files that no reader has taken

    def walk(self) -> Iterator[Node]:
        yield self
        for _, child in sorted(self.children.items()):
            yield from child.walk()


def join(folder: str, name: str) -> str:
    return name if folder == "." else posixpath.join(folder, name)


def cause(error: OSError) -> str:
    if error.errno == errno.EACCES:
        return "no permission to read it. Ask its owner for access"
    return f"it cannot be read ({error.strerror}). Check it there, or name a folder further down"


class DirectoryScanner:
    def __init__(self, known_head: Callable[[str], bytes | None] = lambda path: None) -> None:
        self.roots: dict[Location, Root] = {}
        self._known_head = known_head  # spares the link what the cache already holds

    def nodes(self) -> Iterator[Node]:
        for root in self.roots.values():
            yield from root.node.walk() if root.node else ()

    def look(self, tree: Tree, watched: dict[str, set[str]], resting: set[str], deep: bool) -> bool:
        """Checks the `watched` files by folder, and for new runs. Folders in `resting` are left alone.

        True if any listing changed.
        """
        nodes = list(self.nodes())
        of_runs = resting | watched.keys()
        spare = sorted((node for node in nodes if node.folder.path not in of_runs), key=lambda node: node.depth)
        chosen = [node for node in nodes if node.folder.path in watched] + spare[:WATCHED_SPARES]
        chosen = nodes if deep else chosen
        undecided = [(node, name) for node in chosen for name in node.unclaimed if _may_yet_be_claimed(node, name)]
        undecided.sort(key=lambda pair: -pair[0].folder.files[pair[1]].mtime)
        files = [(node, name) for node in chosen for name in watched.get(node.folder.path, ())]
        files += undecided[:WATCHED_SPARES]
        found = tree.stat([n.folder.path for n in chosen] + [join(n.folder.path, name) for n, name in files])
        stale = dict.fromkeys(node for node in chosen if deep or not node.settled)
        for node, entry in zip(chosen, found, strict=False):
            if isinstance(entry, OSError) or entry.mtime != node.mtime:
                node.mtime, node.noticed = getattr(entry, "mtime", 0), time.monotonic()
                stale[node] = None
        for (node, name), entry in zip(files, found[len(chosen) :], strict=True):
            if (None if isinstance(entry, OSError) else entry) != node.folder.files.get(name):
                stale[node] = None
        level = [*stale, *self._find_roots(tree)]
        changed = False
        peeks: list[tuple[Node, str]] = []
        while level:
            listed, level = level, []
            for node, entries in zip(listed, self._listings(tree, listed), strict=True):
                before = node.folder.files, set(node.children)
                level += self._take(node, entries)
                changed |= before != (node.folder.files, set(node.children))
                peeks += self._wanted_heads(node, before[0])
        self._peek(tree, peeks)
        return changed

    def _find_roots(self, tree: Tree) -> list[Node]:
        roots = [root for root in self.roots.values() if root.node is None]
        bases: list[tuple[Root, str]] = []
        for root, entry in zip(roots, tree.stat([root.location.path for root in roots]), strict=True):
            parts = root.location.path.split("/")
            root.literal = not isinstance(entry, OSError)
            if not isinstance(entry, OSError):
                fixed = len(parts) - (entry.kind != "folder")
            elif (fixed := next((i for i, part in enumerate(parts) if _GLOB.search(part)), -1)) < 0:
                self._note_missing(root, entry)
                continue
            root.patterns = tuple(parts[fixed:])
            bases.append((root, "/".join(parts[:fixed]) or ("/" if fixed else ".")))
        for (root, base), real in zip(bases, tree.real_path([base for _, base in bases]), strict=True):
            root.missing, root.problems = "", {}
            root.node = Node(Folder(base), root, 0, base if isinstance(real, OSError) else real, 0)
            root.reached = {root.node.real: root.node}
        return [root.node for root, _ in bases if root.node]

    @staticmethod
    def _note_missing(root: Root, error: OSError) -> None:
        root.node, root.problems = None, {}
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            root.missing = "No such folder or file yet. Check the path, or wait for the job to make it."
        else:
            root.problems[""] = f"{root.location}: {cause(error)}."

    @staticmethod
    def _listings(tree: Tree, nodes: list[Node]) -> list[dict[str, tuple[Entry, str]] | OSError]:
        """Each entry with links followed, and its real path."""
        listings = tree.listing([node.folder.path for node in nodes])
        links = [
            join(node.folder.path, name)
            for node, listing in zip(nodes, listings, strict=True)
            if not isinstance(listing, OSError)
            for name, entry in listing.items()
            if entry.kind == "link" and node.root.admits(node.depth, name)
        ]
        targets = {path: to for path, to in zip(links, tree.stat(links), strict=True) if isinstance(to, Entry)}
        folders = [path for path, target in targets.items() if target.kind == "folder"]
        reals = {path: to for path, to in zip(folders, tree.real_path(folders), strict=True) if isinstance(to, str)}

        def followed(node: Node, name: str, entry: Entry) -> tuple[Entry, str]:
            if entry.kind != "link":
                return entry, ""
            path = join(node.folder.path, name)
            return targets.get(path, entry), reals.get(path, "")

        return [
            listing if isinstance(listing, OSError) else {n: followed(node, n, e) for n, e in listing.items()}
            for node, listing in zip(nodes, listings, strict=True)
        ]

    def _take(self, node: Node, entries: dict[str, tuple[Entry, str]] | OSError) -> list[Node]:
        """Records a listing, and returns the subfolders that are new."""
        root, folder = node.root, node.folder
        where = root.location.at(folder.path)
        node.settled = time.monotonic() - node.noticed >= SETTLE_SECONDS
        root.problems.pop(folder.path, None)
        if isinstance(entries, OSError):
            if node is root.node:
                self._note_missing(root, entries)
            elif entries.errno != errno.ENOENT:
                root.problems[folder.path] = f"{where}: {cause(entries)}."
            entries = {}
        folder.files = {name: entry for name, (entry, _) in entries.items() if entry.kind == "file"}
        folder.heads = {name: head for name, head in folder.heads.items() if name in folder.files}
        node.unclaimed = [name for name in node.unclaimed if name in folder.files]
        for name in [name for name in node.children if name not in entries or entries[name][0].kind != "folder"]:
            del folder.folders[name]
            for gone in node.children.pop(name).walk():
                root.reached.pop(gone.real, None)
                root.problems.pop(gone.folder.path, None)
        new = []
        # Real folders go first, so that a run is known by its own name rather than by a link's.
        for name, (entry, link) in sorted(entries.items(), key=lambda item: (bool(item[1][1]), item[0])):
            if entry.kind != "folder" or name in node.children or not self._enters(node, name, link):
                continue
            if node.depth >= MAX_DEPTH + len(root.patterns):
                root.problems["depth"] = (
                    f"{where}: the search stops {MAX_DEPTH} folders deep, its limit. Name a folder further down."
                )
            elif len(root.reached) >= MAX_FOLDERS:
                root.problems["count"] = (
                    f"{root.location}: the search stops at {MAX_FOLDERS:,} folders, its limit. "
                    "Name a folder further down."
                )
            else:
                real = link or posixpath.join(node.real, name)
                child = Node(Folder(join(folder.path, name), folder), root, node.depth + 1, real, entry.mtime)
                node.children[name], folder.folders[name], root.reached[real] = child, child.folder, child
                new.append(child)
        return new

    @staticmethod
    def _enters(node: Node, name: str, link: str) -> bool:
        root = node.root
        if (link or posixpath.join(node.real, name)) in root.reached:
            return False
        if node.depth < len(root.patterns):
            return root.admits(node.depth, name)
        top = f"{root.node.real}/" if root.node else ""
        leads_back = link and (link.startswith(top) or top.startswith(link.rstrip("/") + "/"))
        return not (leads_back or _NEVER_RUNS.fullmatch(name) or any(r.skips(node.folder, name) for r in READERS))

    @staticmethod
    def _wanted_heads(node: Node, before: dict[str, Entry]) -> Iterator[tuple[Node, str]]:
        folder, root = node.folder, node.root
        for name, entry in folder.files.items():
            if name in folder.heads:
                undecided = name in node.unclaimed or len(folder.heads[name]) < _DECIDED
                if entry != before.get(name) and undecided:
                    yield node, name
            elif root.names_file(node.depth, name) or (
                node.depth >= len(root.patterns) and any(r.wants_head(name, folder) for r in READERS)
            ):
                yield node, name

    def _peek(self, tree: Tree, peeks: Iterable[tuple[Node, str]]) -> None:
        asked = []
        for node, name in peeks:
            head = None if name in node.folder.heads else self._known_head(join(node.folder.path, name))
            if head and len(head) >= min(_DECIDED, node.folder.files[name].size):
                node.folder.heads[name] = head
            else:
                asked.append((node, name))
        heads = tree.head([join(node.folder.path, name) for node, name in asked])
        for (node, name), answer in zip(asked, heads, strict=True):
            path = join(node.folder.path, name)
            node.folder.heads[name] = b"" if isinstance(answer, OSError) else answer
            node.root.problems.pop(path, None)
            if isinstance(answer, OSError) and answer.errno != errno.ENOENT:
                node.root.problems[path] = f"{node.root.location.at(path)}: {cause(answer)}."


def _may_yet_be_claimed(node: Node, name: str) -> bool:
    return len(node.folder.heads[name]) < HEAD_BYTES
