"""Interprets metric names across runs: what they mean, which are the same metric, and in what order to show them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.curves.metrics import DERIVED, resolve_all
from expmonitor.analysis.parameters import natural
from expmonitor.model.data import Series
from expmonitor.model.errors import MonitorError
from expmonitor.model.meaning import Meaning, SeriesRole, guess_meaning
from expmonitor.model.run import Run


def _meaning_in(run: Run, name: str) -> Meaning:
    own = run.meaning(name)
    if name not in run.series and name in run.metrics:  # a column inherits its vector's goal and rank
        whole = run.metrics[name][0].name
        if (stated := run.meaning(whole)) != guess_meaning(whole):
            return replace(own, goal=stated.goal, rank=max(own.rank, stated.rank))
    return own


class Family(NamedTuple):
    """Metrics that differ only in their data subset, such as training and validation loss, with training first."""

    meaning: Meaning  # of the first, with the best rank of them all
    names: tuple[str, ...]


class _Key(NamedTuple):
    stem: str
    split: str
    measure: tuple[str, str]


class _Choice(NamedTuple):
    """Which of the spellings of one metric are drawn as that metric, and which are kept apart."""

    own: dict[Run, str]  # the name under which each run's curve is drawn
    apart: set[str]  # names that a run logs with other values than its main one
    shared: str  # the name shown for all runs; empty if all are apart


def _agree(a: Series, b: Series) -> bool:
    """Return whether two series have the same steps and, to the precision that trackers store, the same values."""
    return a is b or (np.array_equal(a.step, b.step) and np.allclose(a.values, b.values, 1e-6, 0, equal_nan=True))


class Meanings:
    """The meanings of metric names in a set of runs, and which names are the same metric.

    If two formats give one name different meanings, its meaning is guessed from the name alone.

    `val_loss`, `val/loss` and `eval_loss` are one metric, and any of these names finds it. If one run logs two of them
    with different values, the second is kept apart as its own metric. `same_as` holds the user's overrides: it maps a
    name to another name of the same metric, or to "" to keep it apart.
    """

    def __init__(self, runs: Iterable[Run], same_as: Mapping[str, str] | None = None) -> None:
        self._runs, self._same_as = list(runs), same_as or {}
        self._by_format: dict[Callable[[str], Meaning], list[Run]] = {}
        for run in self._runs:
            self._by_format.setdefault(run.meaning, []).append(run)
        self._meanings: dict[str, list[Meaning]] = {}
        self._keys: dict[str, _Key] = {}
        self._choices: dict[_Key, _Choice] = {}

    def _stated(self, name: str) -> list[Meaning]:
        """Return the distinct meanings that the name has in the runs that log it."""
        if name not in self._meanings:
            found = []
            for runs in self._by_format.values():
                if run := next((run for run in runs if name in run.series or name in run.metrics), None):
                    found.append(_meaning_in(run, name))
            self._meanings[name] = list(dict.fromkeys(found))
        return self._meanings[name]

    def is_derived(self, name: str) -> bool:
        """Return whether the name is a built-in computed metric, such as throughput, that no run logs."""
        return name in DERIVED and not self._stated(name)

    def of(self, name: str) -> Meaning:
        """Return the name's meaning, which is guessed unless the runs agree on one."""
        if self.is_derived(name):
            return replace(guess_meaning(name), title=DERIVED[name].title, unit=DERIVED[name].unit(self._runs))
        stated = self._stated(name)
        return stated[0] if len(stated) == 1 else guess_meaning(name)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Return the distinct names, the most important first."""
        return sorted(set(names), key=lambda name: (self.of(name).rank, natural(name)))

    # One metric under several names

    def name_in(self, run: Run, name: str) -> str:
        """Return the run's own name for the metric, or `name` if the run has that name or no equivalent."""
        if name in run.series or name in run.metrics or self.is_apart(name):
            return name
        return self._choice(name).own.get(run, name)

    def may_have(self, name: str) -> Sequence[int]:
        """Return the positions of the runs that may have the metric under any name. All others lack it.

        Among the runs of many projects, each metric is in only a few.
        """
        logging = self._runs_by_name.get(name, ())
        if name in DERIVED or len(logging) == len(self._runs):
            return range(len(self._runs))
        return sorted(self._positions[run] for run in {*logging, *self._choice(name).own, *self._with_other_names})

    @cached_property
    def _positions(self) -> dict[Run, int]:
        return {run: position for position, run in enumerate(self._runs)}

    @cached_property
    def _with_other_names(self) -> list[Run]:
        """Return the runs with aliases or vectors, whose names `_runs_by_name` leaves out."""
        return [run for run in self._runs if run.aliases or any(each.values.ndim > 1 for each in run.series.values())]

    def shared_name(self, name: str) -> str:
        """Return the one name under which the metric is shown for all runs."""
        return name if self.is_apart(name) else self._choice(name).shared or name

    def distinct(self, names: Iterable[str]) -> list[str]:
        """Return each of these metrics once, under its shared name."""
        names = list(dict.fromkeys(names))
        # A name that is set apart in one run may be all that another calls the metric.
        main = (each.shared for name in names if name in (each := self._choice(name)).own.values() and each.shared)
        return list(dict.fromkeys([*map(self.shared_name, names), *main]))

    def each_once(self, names: Iterable[str]) -> list[str]:
        """Return the first of these names for each metric."""
        firsts: dict[str, str] = {}
        for name in names:
            firsts.setdefault(self.shared_name(name), name)
        return list(firsts.values())

    def matching(self, names: Sequence[str], pattern: str) -> list[str]:
        """Return the names that match a pattern, or else the pattern itself if it names one of the runs' metrics."""
        if pattern in names:  # it comes first, since name[0] is also a pattern
            return [pattern]
        parts = f"{pattern}[", f"{pattern}/class"
        if found := [name for name in names if fnmatchcase(name, pattern) or name.startswith(parts)]:
            return found
        return [pattern] if any(resolve_all(run, self.name_in(run, pattern)) for run in self._runs) else []

    def is_apart(self, name: str) -> bool:
        """Return whether some run logs both this name and another spelling of it, with different values."""
        return name in self._choice(name).apart

    def joining(self, names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
        """Return `same_as` with these names merged into one metric. `labels` name the runs in error messages."""
        for run, label in zip(self._runs, labels, strict=True):
            logged = [run.series[name] for name in names if name in run.series]
            if several := [each.name for each in logged if each.values.ndim > 1]:
                raise MonitorError(f"{several[0]} holds several curves, so it cannot be merged. Choose other names.")
            if unlike := [each.name for each in logged if not _agree(each, logged[0])]:
                raise MonitorError(
                    f"{label} logs {logged[0].name} and {unlike[0]} with different values, so they stay two metrics. "
                    "To see them together, use “On one chart” in Metrics."
                )
        first = self._same_as.get(names[0]) or names[0]
        same_as = {name: first if other in names else other for name, other in self._same_as.items()}
        return same_as | {name: first for name in names if name != first}

    @cached_property
    def _runs_by_name(self) -> dict[str, list[Run]]:
        """Return, for each name, the runs that log it as a single-column curve."""
        found: dict[str, list[Run]] = {}
        for run in self._runs:
            for name, series in run.series.items():
                if series.values.ndim == 1:
                    found.setdefault(name, []).append(run)
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        """Index the names by spelling, so that a lookup reads the meanings of only the similar names."""
        found: dict[str, list[str]] = {}
        for name in self._runs_by_name:
            found.setdefault(self._stem(name), []).append(name)
        return found

    def _stem(self, name: str) -> str:
        return guess_meaning(self._same_as.get(name) or name).measure[0]

    def _spelt_like(self, name: str) -> list[str]:
        return self._by_stem.get(self._stem(name), [])

    def _key(self, name: str) -> _Key:
        """Return a key that is equal for all names of one metric."""
        if name not in self._keys:
            other = self._same_as.get(name) or name
            if self._same_as.get(other) == "":
                self._keys[name] = _Key(other, "", (other, ""))
            else:
                self._keys[name] = _Key(self._stem(name), self._split(other), self.of(other).measure)
        return self._keys[name]

    def _split(self, name: str) -> str:
        """Return the data split. With none in its name, a loss is "train", as is a score beside a held-out one."""
        meaning = self.of(name)
        if meaning.split or meaning.role not in (SeriesRole.RESULT, SeriesRole.SPEED):
            return meaning.split or "train"
        held_out = (each for each in self._spelt_like(name) if self.of(each).split in ("val", "test"))
        with_held_out = {run for each in held_out for run in self._runs_by_name[each]}
        runs = self._runs_by_name.get(name)
        return "train" if runs and with_held_out.issuperset(runs) else ""

    def _choice(self, name: str) -> _Choice:
        key = self._key(name)
        if key not in self._choices:
            self._choices[key] = self._choose([each for each in self._spelt_like(name) if self._key(each) == key])
        return self._choices[key]

    def _choose(self, names: list[str]) -> _Choice:
        if len(names) == 1:  # the usual case, in which no run has a choice
            return _Choice(dict.fromkeys(self._runs_by_name[names[0]], names[0]), set(), names[0])
        logged: dict[Run, list[Series]] = {}
        names = sorted(names, key=self._preference)
        for name in names:
            for run in self._runs_by_name[name]:
                logged.setdefault(run, []).append(run.series[name])
        own, apart = {}, set[str]()
        for run, candidates in logged.items():
            longest = max(map(len, candidates))
            main = next(each for each in candidates if 2 * len(each) > longest or not longest)  # not a closing summary
            own[run] = main.name
            apart.update(each.name for each in candidates if not _agree(each, main))
        return _Choice(own, apart, next((name for name in names if name not in apart), ""))

    def _preference(self, name: str) -> tuple[object, ...]:
        """Return a sort key that prefers the user's chosen name, then the plainest that states its subset."""
        meaning = self.of(name)
        is_plain = meaning.family == meaning.measure[0]
        return (
            bool(self._same_as.get(name)),
            not is_plain,
            meaning.subset != meaning.split,
            not meaning.subset,
            name.endswith("_epoch"),
            name,
        )

    # Training beside held-out values

    def families(self, names: Iterable[str]) -> list[Family]:
        """Group the names into families. A name with two meanings is in the family of each."""
        members: dict[tuple[str, str], dict[str, Meaning]] = {}
        for name in names:
            joined = self._same_as.get(name)
            for meaning in [self.of(joined)] if joined else self._stated(name) or [self.of(name)]:
                members.setdefault(meaning.measure, {})[name] = meaning
        return [self._family(own) for own in members.values()]

    def _family(self, members: dict[str, Meaning]) -> Family:
        def order(name: str) -> tuple[bool, bool, bool, str]:
            subset = members[name].subset
            return subset[:2] not in ("", "tr"), subset == "test", self.is_apart(name), name

        def is_redundant(name: str) -> bool:
            """Return whether it repeats the training curve as a summary, or would crowd the chart."""
            shared = self._choice(name).shared
            if not (self.is_apart(name) and self._key(name).split == "train" and shared in members):
                return False
            return len(members) > 2 or any(len(run.series[name]) == 1 for run in self._runs_by_name[name])

        names = [name for name in sorted(members, key=order) if not is_redundant(name)]
        return Family(replace(members[names[0]], rank=min(members[name].rank for name in names)), tuple(names))
