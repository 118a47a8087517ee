"""Metrics' names among several runs: what they mean, which belong together, and their order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from expmonitor.analysis.metrics import DERIVED
from expmonitor.charts.settings import natural
from expmonitor.meaning import Meaning, guess_meaning
from expmonitor.model.run import Run


def matching(names: Sequence[str], pattern: str) -> list[str]:
    """A name as it is comes first, since name[0] is also a pattern."""
    if pattern in names:
        return [pattern]
    return [
        name for name in names if fnmatchcase(name, pattern) or name.startswith((f"{pattern}[", f"{pattern}/class"))
    ]


def _meaning_in(run: Run, name: str) -> Meaning:
    own = run.meaning(name)
    if name not in run.series and name in run.metrics:  # a vector's column is no better or more telling than it
        whole = run.metrics[name][0].name
        if (stated := run.meaning(whole)) != guess_meaning(whole):
            return replace(own, goal=stated.goal, rank=max(own.rank, stated.rank))
    return own


class Family(NamedTuple):
    """Metrics that differ only in their subset, training first."""

    meaning: Meaning  # of the first
    names: tuple[str, ...]


class Meanings:
    """What names mean in a set of runs.

    Two formats can use one name for different things. Neither's title or goal is then true of all, so the name
    counts as the user's own.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = list(runs)
        self._by_format: dict[Callable[[str], Meaning], list[Run]] = {}
        for run in self._runs:
            self._by_format.setdefault(run.meaning, []).append(run)

    def _stated(self, name: str) -> list[Meaning]:
        """Each different meaning among the runs that logged it."""
        found = []
        for runs in self._by_format.values():
            if run := next((run for run in runs if name in run.series or name in run.metrics), None):
                found.append(_meaning_in(run, name))
        return list(dict.fromkeys(found))

    def is_derived(self, name: str) -> bool:
        return name in DERIVED and not self._stated(name)

    def of(self, name: str) -> Meaning:
        if self.is_derived(name):
            return replace(guess_meaning(name), title=DERIVED[name].title, unit=DERIVED[name].unit(self._runs))
        stated = self._stated(name)
        return stated[0] if len(stated) == 1 else guess_meaning(name)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """What people look at first comes first."""
        return sorted(set(names), key=lambda name: (self.of(name).rank, natural(name)))

    def families(self, names: Iterable[str]) -> list[Family]:
        """A name with two meanings is in the family of each."""
        members: dict[tuple[str, str], dict[str, Meaning]] = {}
        for name in names:
            for meaning in self._stated(name) or [self.of(name)]:
                members.setdefault((meaning.family, meaning.title), {})[name] = meaning
        return [_family(own) for own in members.values()]


def _family(members: dict[str, Meaning]) -> Family:
    def order(name: str) -> tuple[bool, bool, str]:
        subset = members[name].subset
        return subset[:2] not in ("", "tr"), subset == "test", name

    names = sorted(members, key=order)
    if len(names) > 2:  # beside training and held-out values, a bare name only repeats the first
        names = [name for name in names if name != members[name].family]
    return Family(members[names[0]], tuple(names))
