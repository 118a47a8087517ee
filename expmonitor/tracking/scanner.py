"""What lies under a host's locations. An idle look costs one round trip; only changed folders are listed again."""

from __future__ import annotations

import errno
import posixpath
import re
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from expmonitor.files import HEAD_BYTES, Entry, Folder
from expmonitor.location import Location, join
from expmonitor.readers.registry import Discovery
from expmonitor.sources.transfer import SETTLE_SECONDS
from expmonitor.sources.tree import Tree
from expmonitor.tracking.claims import Claim, claims_of
from expmonitor.tracking.search_tree import Node, Root

MAX_DEPTH = 10
MAX_FOLDERS = 20_000
WATCHED_SPARES = 300  # folders, and files, of no run yet that a poll looks at; the rest wait for a deep search
_DECIDED = 512  # bytes of a claimed file that settle what it is
_NEVER_RUNS = re.compile(r"\..*|__pycache__|node_modules|site-packages|venv")
_ABSENT = (errno.ENOENT, errno.ENOTDIR)
_GLOB = re.compile(r"[*?[]")


def cause(error: OSError) -> str:
    if error.errno == errno.EACCES:
        return "no permission to read it. Ask its owner for access"
    return f"it cannot be read ({error.strerror}). Check it there, or name a folder further down"


class DirectoryScanner:
    """Keeps the listings under one host's locations, on that host's thread."""

    def __init__(self, known_head: Callable[[str], bytes | None], memory: Path | None) -> None:
        self.roots: dict[Location, Root] = {}
        self._known_head = known_head  # spares the link what the cache already holds
        self._discovery = Discovery()

    def nodes(self) -> Iterator[Node]:
        for root in self.roots.values():
            yield from root.node.walk() if root.node else ()

    def look(self, tree: Tree, watched: dict[str, set[str]], resting: set[str], deep: bool) -> bool:
        """Checks the `watched` files by folder, and for new runs. Folders in `resting` are left alone.

        True if any listing changed.
        """
        faulty, self._discovery.faults = self._discovery.faults, {}
        level = [*self._stale(tree, watched, resting, deep, faulty.keys()), *self._find_roots(tree)]
        changed = bool(faulty)  # so that the readers are asked again
        peeks: list[tuple[Node, str]] = []
        while level:
            listed, level = level, []
            for node, entries in zip(listed, self._listings(tree, listed), strict=True):
                before = node.folder.files, set(node.children), node.unreadable
                level += self._take(node, entries)
                changed |= before != (node.folder.files, set(node.children), node.unreadable)
                peeks += self._wanted_heads(node, before[0])
        return self._peek(tree, peeks) or changed

    def claims(self) -> list[Claim]:
        return [claim for root in self.roots.values() for claim in claims_of(root, self._discovery)]

    def problems(self) -> list[str]:
        problems = [text for root in self.roots.values() for text in root.problems.values()]
        for location in list(self.roots)[:1]:
            problems += [f"{location.at(path)}: {text}" for path, text in self._discovery.faults.items()]
        return problems

    def notes(self) -> tuple[str, ...]:
        return ()

    def folder(self, path: str) -> Folder | None:
        """The last listing of a folder, if a search has reached it."""
        return next((node.folder for node in self.nodes() if node.folder.path == path), None)

    def is_unreadable(self, path: str) -> bool:
        """Whether a fault hides what is in this folder, so that nothing there can be called gone."""
        faulty = [*self._discovery.faults, *(where for root in self.roots.values() for where in root.problems)]
        return any(f"{path}/".startswith(f"{where}/") or posixpath.dirname(where) == path for where in faulty)

    def _due(self, watched: Collection[str], resting: set[str]) -> list[Node]:
        nodes = list(self.nodes())
        spare = [node for node in nodes if node.folder.path not in resting and node.folder.path not in watched]
        spare.sort(key=lambda node: node.depth)
        return [node for node in nodes if node.folder.path in watched] + spare[:WATCHED_SPARES]

    def _stale(
        self, tree: Tree, watched: dict[str, set[str]], resting: set[str], deep: bool, faulty: Collection[str]
    ) -> list[Node]:
        """The folders to list again, found by one round of stats."""
        chosen = list(self.nodes()) if deep else self._due(watched, resting - set(faulty))
        files = [(node, name) for node in chosen for name in watched.get(node.folder.path, ())]
        files += _undecided(chosen)[:WATCHED_SPARES]
        found = tree.stat([node.folder.path for node in chosen] + [join(n.folder.path, name) for n, name in files])
        stale = dict.fromkeys(node for node in chosen if deep or not node.settled or node.folder.path in faulty)
        for node, entry in zip(chosen, found, strict=False):
            if isinstance(entry, OSError) or entry.mtime != node.mtime:
                node.mtime, node.noticed = getattr(entry, "mtime", 0), time.monotonic()
                stale[node] = None
        for (node, name), entry in zip(files, found[len(chosen) :], strict=True):
            if entry != node.folder.files.get(name):
                stale[node] = None
        return list(stale)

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
        if error.errno in _ABSENT:
            root.missing = "No such folder or file yet. Check the path, or wait for the job to make it."
        else:
            root.problems[root.location.path] = f"{root.location}: {cause(error)}."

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
        node.settled = time.monotonic() - node.noticed >= SETTLE_SECONDS
        node.unreadable = False
        root.problems.pop(folder.path, None)
        if isinstance(entries, OSError):
            if entries.errno not in _ABSENT:  # what was listed stands, and it is tried again at the next look
                root.problems[folder.path] = f"{root.location.at(folder.path)}: {cause(entries)}."
                node.settled, node.unreadable = False, True
                return []
            if node is root.node:
                self._note_missing(root, entries)
            entries = {}
        before = folder.files
        folder.files = {name: entry for name, (entry, _) in entries.items() if entry.kind == "file"}
        for name in before.keys() - folder.files.keys():
            root.problems.pop(join(folder.path, name), None)
        folder.heads = {name: head for name, head in folder.heads.items() if name in folder.files}
        node.unclaimed = [name for name in node.unclaimed if name in folder.files]
        _drop_children(node, {name for name, (entry, _) in entries.items() if entry.kind == "folder"})
        return self._new_children(node, entries)

    def _new_children(self, node: Node, entries: dict[str, tuple[Entry, str]]) -> list[Node]:
        root, folder, new = node.root, node.folder, []
        # Real folders go first, so that a run is known by its own name rather than by a link's.
        for name, (entry, link) in sorted(entries.items(), key=lambda item: (bool(item[1][1]), item[0])):
            if entry.kind != "folder" or name in node.children or not self._enters(node, name, link):
                continue
            if node.depth >= MAX_DEPTH + len(root.patterns):
                root.problems["depth"] = (
                    f"{root.location.at(folder.path)}: the search stops {MAX_DEPTH} folders deep, its limit. "
                    "Name a folder further down."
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

    def _enters(self, node: Node, name: str, link: str) -> bool:
        root = node.root
        if (link or posixpath.join(node.real, name)) in root.reached:
            return False
        if node.depth < len(root.patterns):
            return root.admits(node.depth, name)
        top = f"{root.node.real}/" if root.node else ""
        leads_back = link and (link.startswith(top) or top.startswith(link.rstrip("/") + "/"))
        return not (leads_back or _NEVER_RUNS.fullmatch(name) or self._discovery.is_bulk_data(node.folder, name))

    def _wanted_heads(self, node: Node, before: dict[str, Entry]) -> Iterator[tuple[Node, str]]:
        folder, root = node.folder, node.root
        for name, entry in folder.files.items():
            if name in folder.heads:
                undecided = name in node.unclaimed or len(folder.heads[name]) < _DECIDED
                if entry != before.get(name) and undecided:
                    yield node, name
            elif root.names_file(node.depth, name) or (
                node.depth >= len(root.patterns) and self._discovery.wants_head(name, folder)
            ):
                yield node, name

    def _peek(self, tree: Tree, peeks: list[tuple[Node, str]]) -> bool:
        """Reads these files' first bytes. True if any were had."""
        asked, failed = [], 0
        for node, name in peeks:
            head = None if name in node.folder.heads else self._known_head(join(node.folder.path, name))
            if head and len(head) >= min(_DECIDED, node.folder.files[name].size):
                node.folder.heads[name] = head
            else:
                asked.append((node, name))
        heads = tree.head([join(node.folder.path, name) for node, name in asked])
        for (node, name), answer in zip(asked, heads, strict=True):
            path = join(node.folder.path, name)
            node.root.problems.pop(path, None)
            if not isinstance(answer, OSError):
                node.folder.heads[name] = answer
                continue
            failed += 1
            if answer.errno != errno.ENOENT:
                node.root.problems[path] = f"{node.root.location.at(path)}: {cause(answer)}."
                node.settled = False  # so that it is tried again
        return len(peeks) > failed


def _drop_children(node: Node, present: set[str]) -> None:
    for name in node.children.keys() - present:
        del node.folder.folders[name]
        for gone in node.children.pop(name).walk():
            node.root.reached.pop(gone.real, None)
            for path in (gone.folder.path, *(join(gone.folder.path, file) for file in gone.folder.files)):
                node.root.problems.pop(path, None)


def _undecided(nodes: list[Node]) -> list[tuple[Node, str]]:
    """The files that are still too short to rule out, newest first."""
    short = [(node, name) for node in nodes for name in node.unclaimed if len(node.folder.heads[name]) < HEAD_BYTES]
    return sorted(short, key=lambda pair: -pair[0].folder.files[pair[1]].mtime)
