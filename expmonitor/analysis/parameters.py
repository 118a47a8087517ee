"""Finds the parameters in which runs differ, and gives runs labels that tell them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from expmonitor.model.location import without_logger_folders
from expmonitor.model.meaning import is_run_specific
from expmonitor.model.run import Run

AUTO = "auto"
_SEED = re.compile(r"(?i)seed|random_state")
_TIME_STAMP = r"(?:\d{4}-?\d\d-?\d\d[-_T]?)?\d\d[-_:]?\d\d[-_:]?\d\d|\d{4}-\d\d-\d\d"
_NUMBERED = re.compile(rf"(?:(?:{_TIME_STAMP})/|(?P<folder>[^/]+)/)?(?:\d+|{_TIME_STAMP})(?:/[a-z_]+(?:\.log)?)?")


def natural(text: str) -> list[tuple[float, str]]:
    """Return a sort key under which run2 comes before run10."""
    parts = re.findall(r"(\d{1,18}(?:\.\d+)?)|(\D+)", text.lower())
    return [(float(digits), "") if digits else (-1.0, letters) for digits, letters in parts]


def is_seed(key: str) -> bool:
    """Return whether a parameter's name suggests a random seed."""
    return bool(_SEED.search(key))


def value_text(value: Any) -> str:
    """Return a value as exact text, which is the same for 32 and 32.0."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


@lru_cache(maxsize=256)
def _ending_in(name: str, keys: tuple[str, ...]) -> list[str]:
    """Return the keys whose last components are `name`. It is cached, since a sweep's runs have the same keys."""
    name = name.replace(".", "/")
    paths = ((key, key.replace(".", "/")) for key in keys)
    return [key for key, path in paths if path.endswith(f"/{name}") or path.lower() == name.lower()]


def value_in_force(run: Run, key: str) -> Any:
    """Return a parameter's value, or None if the run lacks it or it has no effect in that run."""
    return None if key in run.meaningless else run.params.get(key)


def text_of(run: Run, name: str) -> str | None:
    """Return a parameter's value as text, or None. The end of a name is enough: `lr` finds `optimiser.lr`."""
    keys = [name] if name in run.params else _ending_in(name, tuple(run.params))
    key = min(keys, key=lambda key: (key in run.incidental, len(key), key), default=None)
    return None if key is None or key in run.meaningless else value_text(run.params[key])


@lru_cache(maxsize=20_000)
def _last_component(key: str) -> str:
    return key.replace(".", "/").rpartition("/")[2].lower()


def texts_of(runs: Iterable[Run], names: Sequence[str]) -> dict[str, dict[Run, str]]:
    """Return `text_of` for each name and each run that has it. No run is asked for another program's parameters."""
    found: dict[str, dict[Run, str]] = {name: {} for name in names}
    by_ending = defaultdict(list)
    for name in names:
        by_ending[_last_component(name)].append(name)
    for run in runs:
        for ending in by_ending.keys() & map(_last_component, run.params):
            for name in by_ending[ending]:
                if (text := text_of(run, name)) is not None:
                    found[name][run] = text
    return found


def _runs_by_parameter(runs: Sequence[Run]) -> dict[str, list[Run]]:
    found = defaultdict(list)
    for run in runs:
        for key in run.params:
            found[key].append(run)
    return found


def differing(runs: Sequence[Run]) -> list[str]:
    """Return the parameters that differ, except those that follow a schedule and the runs' own paths and IDs."""
    runs = [run for run in runs if run.params]
    incidental = set().union(*(run.incidental for run in runs))
    scheduled = set().union(*(run.scheduled for run in runs))
    # A name states only some of a run's settings, so one that it lacks may well be the same.
    complete = [run for run in runs if not run.params_note]
    found = []
    for key, own in _runs_by_parameter(runs).items():
        if key in incidental or is_run_specific(key):
            continue
        lacking = (run for run in complete if key not in run.params)
        informative = [*own, *islice(lacking, None if key in scheduled else 1)]  # One stands for all that lack it.
        values = [value_in_force(run, key) for run in informative]
        if values.count(values[0]) == len(values) or len(set(texts := list(map(value_text, values)))) == 1:
            continue
        if key in scheduled:  # only runs at the same step can show that their schedules differ
            steps = [run.step for run in informative]
            if len(set(zip(steps, texts, strict=True))) == len(set(steps)):
                continue
        if not all(_is_own_name_or_id(run, key, value) for run, value in zip(informative, values, strict=True)):
            found.append(key)
    return sorted(found, key=lambda key: (is_seed(key), natural(key)))


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """Return the parameters that differ, without aliases and without options that are off in every run."""
    shown = {name for run in runs for name in [each.name for each in run.settings] or run.params}
    return [key for key in differing(runs) if key in shown]


def params_notes(runs: Sequence[Run]) -> list[str]:
    """Return notes that say where parameters come from, if not from the runs' own files."""
    counts = Counter(run.params_note for run in runs if run.params_note)
    return [note if count == len(runs) else f"{count} of {len(runs)} runs: {note}" for note, count in counts.items()]


def _is_own_name_or_id(run: Run, key: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    if re.fullmatch(r"[0-9a-f-]{32,36}", value):
        return True
    own = run.name.rpartition("/")[2]
    if without_logger_folders(run.id.place.path) != run.id.place.path:  # its folder may hold the data too
        return "/" in value and without_logger_folders(value.rstrip("/")).endswith((f"/{own}", f"/{own}/checkpoints"))
    return own in value.split("/") and ("/" in value or key.lower() == "name")


def essential(runs: Sequence[Run], keys: Iterable[str]) -> list[str]:
    """Return the keys, shortest first, without any that separates no more runs than those before it."""
    kept: list[str] = []
    classes: list[tuple[str | None, ...]] = [()] * len(runs)
    for key in sorted(keys, key=lambda key: (is_seed(key), len(key))):
        finer = [(*known, text_of(run, key)) for known, run in zip(classes, runs, strict=True)]
        if len(set(finer)) > len(set(classes)):
            kept, classes = [*kept, key], finer
    return kept


def described(run: Run, keys: Iterable[str]) -> str:
    """Return the run's values of these parameters, as in "lr=0.1, seed=2"."""
    return ", ".join(f"{key}={'(none)' if (text := text_of(run, key)) is None else text}" for key in keys)


def labels(runs: Sequence[Run]) -> list[str]:
    """Return a unique label for each run: its name, with parameters or more of its location if names collide.

    Only runs of the same name affect a label, and those of the same format are told apart first. A name that is only a
    number or a time stamp gives way to the parameters in which such runs differ.
    """
    found = [run.name for run in runs]
    for rows in _collisions([_sweep_of(run) or row for row, run in enumerate(runs)]):
        _replace_numbers(found, rows, runs)
    for rows in _collisions([(label, run.format) for label, run in zip(found, runs, strict=True)]):
        if found[rows[0]] == runs[rows[0]].name:
            _add_parameters(found, rows, runs)
    for rows in _collisions(found):
        if len({runs[row].format for row in rows}) > 1:
            _add_parameters(found, rows, runs)
    for rows in _collisions(found):
        for row, label in zip(rows, _by_location(found[rows[0]], [runs[row] for row in rows]), strict=True):
            found[row] = label
    counts = Counter(found)
    return [label if counts[label] == 1 else run.location for label, run in zip(found, runs, strict=True)]


def _sweep_of(run: Run) -> tuple[str, str] | None:
    """Return the folder name and format shared by numbered runs, or None if the run's name says more than a number."""
    numbered = _NUMBERED.fullmatch(run.name) if run.params and not (run.params_note or run.project) else None
    return (numbered["folder"] or "", run.format) if numbered else None


def _replace_numbers(found: list[str], rows: list[int], runs: Sequence[Run]) -> None:
    sweep = [runs[row] for row in rows]
    keys = essential(sweep, differing(sweep))[:3]
    texts = [described(run, keys) for run in sweep]
    if keys and max(map(len, texts)) < 100:
        counts, (folder, _) = Counter(texts), _sweep_of(sweep[0]) or ("", "")
        for row, text in zip(rows, texts, strict=True):
            label = f"{folder} ({text})" if folder else text
            found[row] = label if counts[text] == 1 else f"{text} ({runs[row].name})"


def _by_location(label: str, runs: Sequence[Run]) -> list[str]:
    """Return labels for runs that share one, made from the parts of their locations that differ."""
    folders = [without_logger_folders(run.location) for run in runs]
    # A tracker keeps a run under an id, so the end of its path would not help the user.
    if any(run.name.split()[0] not in run.location for run in runs if run.name.strip()):
        return [f"{label} ({folder})" for folder in _distinguishing_folders(runs)]
    paths = [_segments(folder) for folder in folders]
    for length in range(2, max(map(len, paths)) + 2):
        if len(set(tails := ["".join(path[-length:]) for path in paths])) == len(set(folders)):
            break
    for rows in _collisions(folders):
        stem = label if len(rows) == len(runs) else tails[rows[0]]
        for row, folder in zip(rows, _distinguishing_folders([runs[row] for row in rows]), strict=True):
            tails[row] = f"{stem} ({folder.replace('version_', 'version ')})"
    return tails


def _add_parameters(found: list[str], rows: list[int], runs: Sequence[Run]) -> None:
    namesakes = [runs[row] for row in rows]
    if all(run.project for run in namesakes):  # jobs of different projects share a name by chance
        return
    keys = differing(namesakes)
    if len({run.format for run in namesakes}) > 1:  # what one format does not record is no difference
        keys = [key for key in keys if all(key in run.params for run in namesakes)]
    keys = essential(namesakes, keys)[:3]
    texts = [f"{run.name} ({described(run, keys)})" for run in namesakes]
    if keys and max(map(len, texts)) < 100:
        for row, text in zip(rows, texts, strict=True):
            found[row] = text


def _distinguishing_folders(runs: Sequence[Run]) -> list[str]:
    """Return, for each run, the first part of its location that no other run has in that position."""
    paths = [_segments(run.location) for run in runs]
    counts = Counter(tuple(path[: at + 1]) for path in paths for at in range(len(path)))
    return [
        next((piece for at, piece in enumerate(path) if counts[tuple(path[: at + 1])] == 1), path[-1]).rstrip("/:#")
        or run.id.place.machine
        for path, run in zip(paths, runs, strict=True)
    ]


def _segments(text: str) -> list[str]:
    """Split a location into its parts, each with the separator that ends it."""
    ends = [at + 1 for at, letter in enumerate(text) if letter in "/:#"]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]


def _collisions(names: Sequence[Hashable]) -> list[list[int]]:
    rows = defaultdict(list)
    for row, name in enumerate(names):
        rows[name].append(row)
    return [same for same in rows.values() if len(same) > 1]
