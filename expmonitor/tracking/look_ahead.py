"""Lets the several steps of a poll share one round trip."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from expmonitor.files import Entry
from expmonitor.sources.tree import Tree


class LookAhead:
    """A `Tree` for one poll. Its first `stat` also asks for the `expected` paths, and keeps them for later steps."""

    def __init__(self, tree: Tree, expected: Iterable[str]) -> None:
        self._tree = tree
        self._expected = list(expected)
        self._early: dict[str, Entry | OSError] = {}

    def stat(self, paths: Sequence[str]) -> list[Entry | OSError]:
        if not paths:
            return []
        asked = list(dict.fromkeys([*(path for path in paths if path not in self._early), *self._expected]))
        found = self._early | dict(zip(asked, self._tree.stat(asked), strict=True))
        self._early |= {path: found[path] for path in self._expected}
        self._expected = []
        return [found[path] for path in paths]

    def listing(self, paths: Sequence[str]) -> list[dict[str, Entry] | OSError]:
        return self._tree.listing(paths)

    def real_path(self, paths: Sequence[str]) -> list[str | OSError]:
        return self._tree.real_path(paths)

    def head(self, paths: Sequence[str]) -> list[bytes | OSError]:
        return self._tree.head(paths)
