"""What a search has seen: a tree of listed folders under each location."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from expmonitor.files import Folder
from expmonitor.location import Location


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
    """A folder within a search."""

    folder: Folder
    root: Root
    depth: int
    real: str
    mtime: float
    noticed: float = field(default_factory=time.monotonic)
    settled: bool = False  # listed well after its mtime's second had ended
    unreadable: bool = False  # its listing is the last that could be had
    children: dict[str, Node] = field(default_factory=dict)
    unclaimed: list[str] = field(default_factory=list)  # peeked files that no reader has taken

    def walk(self) -> Iterator[Node]:
        yield self
        for _, child in sorted(self.children.items()):
            yield from child.walk()
