"""Divides runs into groups that may be averaged, and into sets that are similar enough to compare by default."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.analysis.parameters import AUTO, described, differing, essential, is_seed, natural, text_of
from expmonitor.charts.chart import StyledRun
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted, first_few
from expmonitor.model.location import without_logger_folders
from expmonitor.model.meaning import guess_meaning, is_run_specific
from expmonitor.model.run import Run

_T = TypeVar("_T")
_ALL = "all runs"
_UNKNOWN = "parameters unknown"
_ELSEWHERE = "another kind or project"
_SEPARATORS = "_/ ,-#"
_SEED_IN_NAME = re.compile(r"(?i)[_/ #-]*(?<![a-z])(seed|s|rep)[_=-]?\d+(?![\d.])")
_RUN_IN_NAME = re.compile(r"(?i)[_/ -]*(?<![a-z])run[_=-]?\d+(?![\d.])")
_FRACTION = re.compile(r"\d*\.\d+(?:e-?\d+)?|\de-\d+")


class Members(NamedTuple):
    """The runs of one group. A run that is not known to agree with any other is a group of its own."""

    label: str
    runs: tuple[Run, ...]
    apart: str = ""  # why these runs are kept apart from others that they might belong with
    colour: str = ""  # set for the groups that are drawn


def without_retried(styled: Sequence[StyledRun], listed: Sequence[StyledRun] = ()) -> list[StyledRun]:
    """Return the runs without the failed ones whose retry is among them or among the `listed` runs."""
    if not any(each.run.retried_as for each in styled):
        return list(styled)
    locations = {each.run.location for each in (*styled, *listed)}
    return [each for each in styled if each.run.retried_as not in locations]


def grouped(styled: Sequence[StyledRun], by: Sequence[str]) -> dict[str, Members]:
    """Return the groups by label, in order. `by` names parameters, or is "auto" for all that differ except seeds."""
    runs, names = [each.run for each in without_retried(styled)], {each.run: each.label for each in styled}
    found = _over_seeds(runs, names) if AUTO in by else _by_parameters(runs, by, names)
    groups: dict[str, Members] = {}
    for same in _partition(found, lambda each: each.label):
        for each, origin in zip(same, _origins([each.runs[0] for each in same]), strict=True):
            label = f"{each.label} ({origin})" if origin else each.label
            groups[label] = Members(label, each.runs, each.apart or (_ELSEWHERE if origin else ""))
    return {label: groups[label] for label in sorted(groups, key=natural)}


def apart_notes(groups: Iterable[Members]) -> list[str]:
    """Return notes that say why some runs were not averaged with the others."""
    notes = []
    for same in _partition((each for each in groups if each.apart), lambda each: each.apart):
        count = sum(len(each.runs) for each in same)
        notes.append(f"{same[0].label if count == 1 else counted(count, 'run')} kept apart: {same[0].apart}")
    return notes


def also_differing(groups: Iterable[Sequence[Run]]) -> list[str]:
    """Return a note that names the settings, other than seeds, that differ within a group, if there are any."""
    keys = list(dict.fromkeys(key for runs in groups if len(runs) > 1 for key in differing(runs) if not is_seed(key)))
    return [f"averaged runs differ in {first_few(keys)}"] if keys else []


def rises(run: Run, x: str) -> bool:
    """Return whether runs can be averaged along this metric as x. It is true for a run that lacks the metric."""
    if x not in run.metrics:
        return True
    values = run.metrics[x][1]
    values = values[np.isfinite(values)]
    return len(values) < 2 or bool(values[-1] > values[0] and (np.diff(values) >= 0).all())


def _partition(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def _by_parameters(runs: list[Run], by: Sequence[str], names: dict[Run, str]) -> list[Members]:
    for key in by:
        if runs and all(text_of(run, key) is None for run in runs):
            known = ", ".join(differing(runs)[:12]) or "none"
            raise MonitorError(f"No run has a parameter {key!r} to group by. Those that differ: {known}.")
    found, complete = [], []
    for run in runs:
        if lacking := [key for key in by if text_of(run, key) is None]:
            found.append(Members(names[run], (run,), f"no {lacking[0]}"))
        else:
            complete.append(run)
    parts = _partition(complete, lambda run: (run.kind, described(run, by)))
    return found + [Members(described(part[0], by), tuple(part)) for part in parts]


def _over_seeds(runs: list[Run], names: dict[Run, str]) -> list[Members]:
    found = []
    for related in _partition(runs, lambda run: (run.format, run.kind, run.project)):
        stated = {run: keys for run in related if (keys := _settings(run)) and not run.params_note}
        for family in _programs(stated):
            found += _by_settings(family)
        found += _by_names([run for run in related if run not in stated], names)
    return found


def _settings(run: Run) -> frozenset[str]:
    return _without_seeds(frozenset(run.params.keys() - run.incidental))


@lru_cache(maxsize=256)
def _without_seeds(keys: frozenset[str]) -> frozenset[str]:
    return frozenset(key for key in keys if not (is_seed(key) or is_run_specific(key)))


def _programs(settings: dict[Run, frozenset[str]]) -> list[list[Run]]:
    """Divide runs by the program that made them, which shows in the names of their parameters."""
    families: dict[frozenset[str], list[Run]] = {}
    for run, own in settings.items():
        alike = (keys for keys in families if 2 * len(keys & own) > min(len(keys), len(own)))
        families.setdefault(next(alike, own), []).append(run)
    return list(families.values())


def _by_settings(runs: list[Run]) -> list[Members]:
    keys = essential(runs, (key for key in differing(runs) if not is_seed(key)))
    found = []
    for same in _partition(runs, lambda run: described(run, keys)):
        label = described(same[0], keys) or _ALL
        found += [Members(label, tuple(part)) for part in _repeats(same)]
    return found


def _repeats(runs: list[Run]) -> list[list[Run]]:
    """Split runs with equal parameters if their names or folders show that they are not repeats of one another."""
    seeds = Counter(tuple(sorted((key, str(run.params[key])) for key in run.params if is_seed(key))) for run in runs)
    if () in seeds:  # files without the seed may also lack other settings, such as a rate given in the name
        return _partition(runs, lambda run: tuple(_FRACTION.findall(run.name)))
    if len(seeds) < len(runs):  # one sweep has each seed once
        return _partition(runs, lambda run: _path(run)[1:-1])
    return [runs]


def _by_names(runs: list[Run], names: dict[Run, str]) -> list[Members]:
    """Group runs without known parameters. They agree only if their paths differ in nothing but a seed."""
    keys = essential(runs, (key for key in differing(runs) if not is_seed(key)))
    parts = _partition(runs, lambda run: tuple(_stem(run, part) for part in (run.name, *_last_folders(run))))
    keys_suffice = len({described(part[0], keys) for part in parts}) == len(parts)
    found = []
    for part in parts:
        stem = _stem(part[0], part[0].name)
        if stem == part[0].name.strip(_SEPARATORS):
            found += [Members(names[run], (run,), _UNKNOWN) for run in part]
        elif keys and keys_suffice and all(text_of(part[0], key) for key in keys):
            found.append(Members(described(part[0], keys), tuple(part)))
        else:
            found.append(Members(stem or _ALL, tuple(part)))
    return found


def without_seed(name: str) -> str:
    """Return a run's or folder's name without the part that states a seed."""
    return _SEED_IN_NAME.sub("", name)


def _stem(run: Run, text: str) -> str:
    """Return a name without its seed. A run number counts as a seed in `lr0.1_run2`, but not in `run2`."""
    text = without_seed(text)
    if any(key.lower() not in ("run", "version") for key in _settings(run)):
        text = _RUN_IN_NAME.sub("", text)
    return text.strip(_SEPARATORS)


def _path(run: Run) -> tuple[str, ...]:
    """Return the parts of a run's location. The first is the host, which is empty for this computer."""
    return tuple(re.split("[/:#]", run.location))


def _last_folders(run: Run) -> tuple[str, ...]:
    """Return the last two parts of a run's location that no logger has named, and the logger's folders below them."""
    own = without_logger_folders(run.location)
    return *re.split("[/:#]", own)[-2:], run.location.removeprefix(own)


def _origins(runs: list[Run]) -> list[str]:
    """Return a suffix for each of several groups with the same label, given one run from each."""
    if len(runs) == 1:
        return [""]
    paths = [_path(run) for run in runs]
    # The outermost folder that differs is the most likely to be a project's name.
    start = next((at for at, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1), 0)
    choices = [[run.kind for run in runs]]
    choices += [["/".join(path[start : start + length]) for path in paths] for length in range(1, max(map(len, paths)))]
    return next((each for each in choices if all(each) and len(set(each)) == len(runs)), [run.location for run in runs])


_measures_by_run: WeakKeyDictionary[Run, set[tuple[str, str]]] = WeakKeyDictionary()


def _measures(run: Run) -> set[tuple[str, str]]:
    """Return what a run's metrics measure, however they are spelt."""
    if (found := _measures_by_run.get(run)) is None:
        found = _measures_by_run[run] = {guess_meaning(name).measure for name in run.series}
    return found


def _are_alike(one: Run, other: Run) -> bool:
    """Return whether two runs of one format share half of their metrics, or two of different formats all settings."""
    if (one.format, one.kind, one.project) != (other.format, other.kind, other.project):
        # A run of a sweep can have another format than the rest until all its loggers have written.
        is_training = not (one.kind or other.kind or one.project or other.project)
        return is_training and len(_settings(one)) > 2 and _settings(one) == _settings(other)
    if one.series.keys() == other.series.keys():  # This is the usual case, and is quick even with thousands of names.
        return True
    # A run that has just begun has only some of its metrics.
    ours, theirs = _measures(one), _measures(other)
    return 2 * len(ours & theirs) >= min(len(ours), len(theirs))


def _kinds(runs: Sequence[Run]) -> list[list[Run]]:
    kinds: list[list[Run]] = []
    for run in runs:
        if kind := next((each for each in kinds if _are_alike(run, each[0])), None):
            kind.append(run)
        else:
            kinds.append([run])
    return kinds


def largest_similar_set(runs: Sequence[Run]) -> list[Run]:
    """Return the largest set of similar runs, preferring one that has curves."""
    return max(_kinds(runs), key=lambda kind: (any(run.series for run in kind), len(kind)), default=[])


def similar_to_ticked(new: Sequence[Run], ticked: Sequence[Run]) -> list[Run]:
    """Return the new runs that resemble a ticked run, or each other if none is ticked. Unread runs are included."""
    awaited, read = [run for run in new if not run.format], [run for run in new if run.format]
    if examples := [kind[0] for kind in _kinds([run for run in ticked if run.format])]:
        return awaited + [run for run in read if any(_are_alike(run, each) for each in examples)]
    return awaited + largest_similar_set(read)
