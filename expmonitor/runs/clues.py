"""The facts about a part of a run by which it is matched to other parts: its folder, steps, times and values."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np

from expmonitor.analysis.parameters import is_seed, value_text
from expmonitor.model.data import EARLIEST_DATE, Array, Series
from expmonitor.model.meaning import SeriesRole, is_metric_word, is_run_specific, is_split_word, is_system_metric
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex

MAY_CHANGE = lazy_regex(r"(?i)epochs|steps|iters|resume|ckpt|checkpoint|(^|[/._])(global_|local_)rank$")
_LOGGER_FOLDER = lazy_regex(
    r"(?i)version_\d+|(offline-)?run-\d{8}_\d{6}-\w+|[a-z]{3}\d\d_\d\d-\d\d-\d\d_.*|wandb|files|runs|dvclive|plots"
    r"|((tb|tf|tensorboard|csv|lightning)[_-]?)?(logs?|events|summar(y|ies)|metrics)|tb|tensorboard|csv"
)
_RESULTS_FOLDER = lazy_regex(r"(?i)(\w+[_-])?(logs?|results?|outs?|outputs?)|checkpoints?|ckpts?|models?|slurm|history")
_MLFLOW_RUN = lazy_regex(r"/mlruns/[^/]+/[0-9a-f]{32}$")
_RANK = lazy_regex(r"(?i)(?<![a-z])(?:(?:global|local)[_-]?)?(?:rank|worker|proc)[_-]?(\d+)")
_GENERIC_WORD = lazy_regex(r"logs?|history|hist|metrics?|results?|progress|stats?|scalars|out|output|trainer|curves?")
_WORD = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[\d.]+")
_RESTART_WORD = lazy_regex(r"resum\w*|restart\w*|re(try|run|queued?)|cont(inued?)?|again|try|attempt|part|first|second")
_CHECKPOINT_KEY = lazy_regex(r"(?i)resum|ckpt|checkpoint")
_HASH = lazy_regex(r"(?=.*\d.*[a-z].*\d).*|(?=.*\d)[\da-f]{5,}")
_PUNCTUATION = lazy_regex(r"[^\w.-]")
_FEWEST_VALUES = 3  # Fewer distinct values could agree by chance.
_DECIMAL_SCALES = 10.0 ** np.arange(2, 7)  # A logger may round to between two and six decimals.


class Clues:
    """What a part's location, parameters and curves say about it. Each clue is worked out when it is first needed."""

    def __init__(self, run: Run) -> None:
        self._run = proxy(run)  # The run is the key under which this object is cached.
        path = _MLFLOW_RUN.sub("", run.id.place.path)
        *folders, name = path.split("/")
        stem, dot, extension = name.rpartition(".")
        if not (dot and extension.isalpha()):
            folders, stem, extension = [*folders, name], "", ""
        self.logger = run.format, extension.lower()
        self.rank: int | None = None
        self.split = ""
        while len(folders) > 1 and (_LOGGER_FOLDER.fullmatch(folders[-1]) or self._take_qualifier(folders[-1])):
            folders.pop()
        if found := _RANK.search(stem):
            self.rank, stem = int(found[1]), _RANK.sub(" ", stem)
        words = [word.lower() for word in _WORD.findall(stem)]
        self.split = next(filter(is_split_word, words), self.split)
        self.metric = "_".join(filter(is_metric_word, words))
        own = (word for word in words if not (is_split_word(word) or is_metric_word(word)))
        # Parts with the same `output` differ in name only by a logger, a split, a metric or a rank.
        self.output = "/".join(folders), tuple(word for word in own if not _GENERIC_WORD.fullmatch(word)), run.id.part

    @cached_property
    def place(self) -> tuple[str, ...]:
        """The folder names in the part's output path, without generic ones such as `logs` or `results`."""
        names = self.output[0].split("/")
        return tuple(name for name in names if not (_LOGGER_FOLDER.fullmatch(name) or _RESULTS_FOLDER.fullmatch(name)))

    @cached_property
    def checkpoints(self) -> list[str]:
        """The paths of the checkpoints that its parameters name."""
        named = (value for key, value in self._run.params.items() if _CHECKPOINT_KEY.search(key))
        return [value for value in named if isinstance(value, str) and "/" in value]

    def _take_qualifier(self, folder: str) -> bool:
        if found := _RANK.fullmatch(folder):
            self.rank = int(found[1])
        elif is_split_word(folder.lower()) and not self.split:
            self.split = folder.lower()
        else:
            return False
        return True

    @cached_property
    def measured(self) -> dict[str, Series]:
        """The series that the job has measured, without counters and system metrics."""
        run = self._run
        own = ((name, series) for name, series in run.series.items() if len(series) and not is_system_metric(name))
        return {name: series for name, series in own if run.meaning(name).role != SeriesRole.COUNTER}

    @cached_property
    def outcomes(self) -> dict[str, Series]:
        """The losses and results. Unlike a schedule, they are equal only within one training."""
        single = ((name, series) for name, series in self.measured.items() if series.values.ndim == 1)
        return {
            name: each for name, each in single if self._run.meaning(name).role in (SeriesRole.LOSS, SeriesRole.RESULT)
        }

    @cached_property
    def outcome_keys(self) -> set[str]:
        return {key for series in self.outcomes.values() for key in value_keys(series)}

    @cached_property
    def _curves(self) -> list[Series]:
        """The measured series. Beside others, a lone value at step 0, such as Lightning's hp_metric, is left out."""
        measured = list(self.measured.values())
        return [each for each in measured if len(each) > 1 or each.step[0] > 0] or measured

    @cached_property
    def first_step(self) -> float:
        """The step at which its curves start."""
        return min((float(each.step[0]) for each in self._curves), default=math.inf)

    @cached_property
    def interval(self) -> float:
        """The usual number of steps between two points of its densest curve."""
        steps = max(self.measured.values(), key=len).step[:1000] if self.measured else np.zeros(1)
        return float(np.median(np.diff(steps))) if len(steps) > 1 else float(steps[0]) + 1

    @cached_property
    def period(self) -> tuple[float, float] | None:
        """The dates of its first and last point, if it has logged any."""
        times = [each.time[[0, -1]] for each in self._curves if each.time is not None]
        dates = [time for pair in times for time in pair.tolist() if time > EARLIEST_DATE]
        return (min(dates), max(dates)) if dates else None

    @cached_property
    def settings(self) -> dict[str, str]:
        """The parameters that a resumed job or another logger must have too, as text."""
        run = self._run
        own, params = self.output[0].rpartition("/")[2], run.params
        return {
            key: _number_text(value) if type(value) in (int, float) else _normalised(value)
            for key in _setting_keys(tuple(params), run.incidental | run.shared_params)
            if not (isinstance(value := params[key], str) and _names(value, own))
        }

    @cached_property
    def bare_settings(self) -> dict[str, str]:
        """The settings without the brackets, quotes and spaces in which loggers differ."""
        return {key: _PUNCTUATION.sub("", value) for key, value in self.settings.items()}

    @cached_property
    def settings_key(self) -> tuple[str, ...]:
        """The settings in a hashable form. Their keys are always in sorted order."""
        return (*self.settings, *self.settings.values())

    @cached_property
    def has_seed(self) -> bool:
        return any(self.settings[key] not in ("none", "-1") for key in _seed_keys(tuple(self.settings)))


_clues: WeakKeyDictionary[Run, Clues] = WeakKeyDictionary()


def clues_of(run: Run) -> Clues:
    """Return a run's clues, which are kept for as long as the run is."""
    if (found := _clues.get(run)) is None:
        found = _clues[run] = Clues(run)
    return found


@lru_cache(maxsize=1000)  # The runs of a sweep have the same keys.
def _setting_keys(keys: tuple[str, ...], incidental: frozenset[str]) -> list[str]:
    return sorted(key for key in keys if not (key in incidental or is_run_specific(key) or MAY_CHANGE.search(key)))


@lru_cache(maxsize=1000)
def _seed_keys(keys: tuple[str, ...]) -> list[str]:
    return list(filter(is_seed, keys))


def _names(value: str, folder: str) -> bool:
    """Return whether a value is a path through the run's own folder."""
    return "/" in value and folder in value.split("/")


def _normalised(value: Any) -> str:
    """Return a value as text that is the same whether a logger kept its type, made it text or rounded it to float32."""
    if isinstance(value, bool):
        value = int(value)
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else value_text(value).lower()


_number_text = lru_cache(maxsize=10_000, typed=True)(_normalised)  # A sweep repeats most of its values.


def are_near(first: Run, second: Run) -> bool:
    """Return whether one part's folder holds the other's, or both folders are named for the same experiment."""
    shorter, longer = sorted((clues_of(first).place, clues_of(second).place), key=len)
    return longer[: len(shorter)] == shorter or longer[-1] == shorter[-1]


def names_differ(first: Run, second: Run) -> bool:
    """Return whether each part's path has a word that the other's lacks, as with `cifar/seed0` and `svhn/seed0`."""
    own, other = ({*clues.place, *clues.output[1]} for clues in map(clues_of, (first, second)))
    ours, theirs = _name_words(own - other), _name_words(other - own)
    return bool(ours - theirs and theirs - ours)


def _name_words(names: set[str]) -> set[str]:
    """Return the words that may name an experiment, without numbers, hashes and words such as "resume"."""
    pieces = re.findall(r"[a-z\d]+", " ".join(names).lower())
    words = re.findall(r"[a-z]+", " ".join(piece for piece in pieces if not _HASH.fullmatch(piece)))
    return {word for word in words if not _RESTART_WORD.fullmatch(word)}


def loads_checkpoint_of(run: Run, start: Run) -> bool:
    """Return whether a part's parameters name a checkpoint in the folders by which `start` differs from it."""
    own = clues_of(run).output[0].split("/")
    folders = {folder for folder in clues_of(start).output[0].split("/") if folder not in own}
    return bool(folders) and any(folders.issubset(path.split("/")) for path in clues_of(run).checkpoints)


def settings_differ(first: Run, second: Run) -> bool:
    """Return whether two parts have different values of a parameter that both record."""
    ours, theirs = clues_of(first).bare_settings, clues_of(second).bare_settings
    return any(theirs.get(key, value) != value for key, value in ours.items())


def value_keys(series: Series) -> list[str]:
    """Return short texts of a curve's first and last values, under which copies of it can be looked up."""
    if series.values.ndim > 1 or len(series) < _FEWEST_VALUES:
        return []
    ends = series.values[:_FEWEST_VALUES].tolist(), series.values[-_FEWEST_VALUES:].tolist()
    return [f"{a:.3g} {b:.3g} {c:.3g}" for a, b, c in ends if not a == b == c]


def equal_curves(own: Mapping[str, Series], others: Mapping[str, Series]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of names under which two loggers have the same curve. For each, the same name comes first."""
    by_key = {key: name for name, series in others.items() for key in value_keys(series)}
    for name, series in own.items():
        for other in dict.fromkeys([name, *(by_key[key] for key in value_keys(series) if key in by_key)]):
            if other in others and agreement(series, others[other]).startswith("by"):
                yield name, other


def _share_equal(ours: Array, theirs: Array) -> float:
    """Return the share of the values that are equal, to the decimals that the coarser logger has kept."""
    if np.array_equal(ours, theirs):
        return 1.0
    with np.errstate(invalid="ignore", over="ignore"):
        errors, allowed = np.abs(ours - theirs), 1e-6 * np.abs(theirs)
        is_equal = (errors <= allowed) | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        if not is_equal.all():
            scaled = np.nan_to_num(np.array([ours[:50], theirs[:50]]))[..., None] * _DECIMAL_SCALES
            is_rounded = (np.abs(scaled - scaled.round()) <= 1e-7 * np.abs(scaled)).all(axis=1).any(axis=0)
            is_equal |= errors <= allowed + (0.51 / _DECIMAL_SCALES[is_rounded]).max(initial=0)
    return float(is_equal.mean())


def _varies(values: Array) -> bool:
    return any(len(set(values[:count].tolist())) >= _FEWEST_VALUES for count in (8, 1000))


def agreement(ours: Series, theirs: Series) -> str:
    """Return how two curves relate: equal "by step", equal "by order" on other steps, "different", or "unknown"."""
    if ours.values.ndim > 1 or theirs.values.ndim > 1:
        return "unknown"
    if np.array_equal(ours.step, theirs.step):
        by_step = ours.values[:100_000], theirs.values[:100_000]
    else:
        _, rows, other_rows = np.intersect1d(ours.step[:100_000], theirs.step[:100_000], return_indices=True)
        by_step = ours.values[rows], theirs.values[other_rows]
    count = min(len(ours), len(theirs), 100_000)
    for kind, (first, second) in (("by step", by_step), ("by order", (ours.values[:count], theirs.values[:count]))):
        # After a restart, one logger may still have the points that the other has abandoned.
        if _varies(first) and _share_equal(first, second) > 0.6:
            return kind
    return "different" if len(by_step[0]) and _share_equal(*by_step) <= 0.6 else "unknown"
