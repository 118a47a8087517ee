"""Which reader each folder and file of a search belongs to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from expmonitor.files import Entry
from expmonitor.location import join
from expmonitor.readers.base import Reader
from expmonitor.readers.registry import Discovery
from expmonitor.tracking.search_tree import Node, Root


@dataclass(frozen=True)
class Claim:
    """The files that make one run, or one archive of runs."""

    reader: type[Reader]
    folder: str
    file: str | None
    entries: dict[str, Entry]
    real: str  # its path with links resolved, which is the same however the user spelt it

    @property
    def path(self) -> str:
        return join(self.folder, self.file) if self.file else self.folder


def claims_of(root: Root, discovery: Discovery) -> Iterator[Claim]:
    taken: set[str] = set()  # subfolders that are part of a run above them
    for node in root.node.walk() if root.node else ():
        folder = node.folder
        inside = node.depth >= len(root.patterns)
        offered = [name for name in folder.files if inside or root.names_file(node.depth, name)]
        if folder.path in taken:
            offered = []
        elif inside and (found := discovery.claim(folder, None)):
            reader, entries = found
            yield Claim(reader, folder.path, None, entries, node.real)
            taken.update(_subfolders(folder.path, entries))
            offered = [] if reader.owns_folder else [name for name in offered if name not in entries]
        yield from _file_claims(node, offered, discovery)


def _subfolders(folder: str, names: Iterable[str]) -> Iterator[str]:
    return (join(folder, str(above)) for name in names if "/" in name for above in PurePosixPath(name).parents[:-1])


def _file_claims(node: Node, offered: list[str], discovery: Discovery) -> Iterator[Claim]:
    root, folder = node.root, node.folder
    node.unclaimed = []
    for name in sorted(offered):
        # "*" matches everything, so it names nothing outright; "*.csv" does.
        named = root.names_file(node.depth, name) and (root.literal or not root.patterns[-1].endswith("*"))
        if found := discovery.claim(folder, name, named):
            yield Claim(found[0], folder.path, name, found[1], join(node.real, name))
        elif name in folder.heads:
            node.unclaimed.append(name)
