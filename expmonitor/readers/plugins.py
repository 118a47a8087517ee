"""Load the installed `plugin.Format` classes and adapt them to `Reader`. Their errors never escape this module."""

import fnmatch
import logging
import re
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from expmonitor import plugin
from expmonitor.model.cryoem import Latent
from expmonitor.model.data import Array, Artifact, Series, Volume, read_only
from expmonitor.model.errors import Damaged, Problem, ProblemKind, as_file_error
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority, Folder
from expmonitor.model.run import Run, origin_of
from expmonitor.model.states import State
from expmonitor.plugin import Fetch, Format
from expmonitor.readers.base import Reader, Reading, ancestors
from expmonitor.readers.companions.parameter_files import is_incidental
from expmonitor.readers.decoders.history import resolve
from expmonitor.readers.decoders.mrc import MAP_NAME, map_policy
from expmonitor.readers.decoders.tail import LineParser
from expmonitor.readers.decoders.values.documents import read_json, read_yaml
from expmonitor.readers.decoders.values.pickles import MAX_PICKLE, load_pickle
from expmonitor.readers.decoders.values.plain import flatten, number

logger = logging.getLogger(__name__)

_DOCUMENT_READERS: dict[str, Any] = {".json": read_json, ".yaml": read_yaml, ".yml": read_yaml, ".pkl": load_pickle}
PLUGIN_FAULTS = (Exception, SystemExit)

ENTRY_POINT = "expmonitor.readers"


def check_pickle(path: Path) -> None:
    """Validate a pickle without returning it, because the result of a check is kept in memory."""
    load_pickle(path)


def load_array(path: Path, file: str, row: tuple[int, ...] | None) -> Array:
    """Load a pickled array with a row for each particle. `row` is the row's shape, or None for any vector."""
    with as_file_error(file):
        array = load_pickle(path)
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf" or not array.ndim:
            raise Damaged("it holds no array of numbers. Check what wrote it")
        if (array.ndim != 2) if row is None else (array.shape[1:] != row):
            raise Damaged(f"its array has the unsuitable shape {array.shape}. Check what wrote it")
    return array


class _LineAdapter(LineParser):
    """An adapter that passes one line at a time to a plug-in's parser."""

    errors = "replace"

    def __init__(self, new_parser: Callable[[], Any]) -> None:
        super().__init__()
        self.parser = new_parser()

    def lines(self, text: str) -> None:
        for line in text.removesuffix("\n").split("\n"):
            self.parser.line(line)

    def is_complete(self, line: str) -> bool:
        return False


class PluginFiles:
    """The implementation of `plugin.Files` for one read."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.names: Collection[str] = frozenset(reading.entries)

    def modified(self, name: str) -> float:
        return self._reading.entries[name].mtime

    def document(self, name: str) -> Any:
        if not (read := _DOCUMENT_READERS.get(name[name.rfind(".") :])):
            raise ValueError(f"{name} is not named as JSON, YAML or a pickle")
        return self._reading.parsed(name, read)

    def follow(self, name: str, parser: Callable[[], Any]) -> Any:
        return self._reading.follow(name, partial(_LineAdapter, parser)).parser

    def path(self, name: str) -> Path | None:
        return self._reading.files.path(name) if self._reading.version(name) else None


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def _policy(name: str, fetch: Fetch) -> FetchPolicy:
    if fetch in (Fetch.APPENDED, Fetch.LOG):
        return FetchPolicy(appended=True, is_log=fetch == Fetch.LOG)
    on_demand = fetch == Fetch.ON_DEMAND
    if MAP_NAME.fullmatch(name):
        return map_policy(not on_demand, once=on_demand)
    priority = FetchPriority.ON_DEMAND if on_demand else FetchPriority.DATA
    if name.endswith(".pkl"):
        return FetchPolicy(priority, once=on_demand, check=check_pickle, limit=MAX_PICKLE)
    return FetchPolicy(priority, once=on_demand, check=read_json if name.endswith(".json") else None)


class PluginReader(Reader):
    """The base class of the readers that `reader_for` creates."""

    source: ClassVar[Format]
    patterns: ClassVar[list[tuple[re.Pattern[str], Fetch]]]
    subfolders: ClassVar[re.Pattern[str]]
    heads: ClassVar[frozenset[str]]
    search_fault: ClassVar[str] = ""  # only the first, since a broken plug-in fails in every folder

    @classmethod
    def _fetch(cls, name: str) -> Fetch | None:
        return next((fetch for pattern, fetch in cls.patterns if pattern.match(name)), None)

    @classmethod
    def _recognises(cls, folder: Folder) -> bool:
        heads = {name: folder.heads[name] for name in cls.heads if name in folder.heads}
        try:
            return bool(cls.source.recognises(folder.files.keys(), heads))
        except PLUGIN_FAULTS as error:
            if not cls.search_fault:
                logger.exception("the plug-in %s failed on %s", cls.format, folder.path)
                cls.search_fault = (
                    f"The plug-in {cls.format} failed on {folder.path}: {error!r}. Its runs may be missing. "
                    "Update or uninstall it."
                )
            return False

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        return name in cls.heads

    @classmethod
    def is_inside_a_run(cls, folder: Folder) -> bool:
        return any(cls.subfolders.match(name) and cls._recognises(above) for above, name in ancestors(folder))

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        if not cls._recognises(folder):
            return None
        own = ((path, part) for path, part in folder.below() if cls.subfolders.match(path.partition("/")[0]))
        below = (f"{path}/{name}" for path, part in own for name in part.files)
        return [name for name in (*folder.files, *below) if cls._fetch(name)]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        return {name: _policy(name, fetch) for name in entries if (fetch := cls._fetch(name))}

    def read_runs(self, reading: Reading) -> list[Run]:
        try:
            return [self._run_of(self.source.read(PluginFiles(reading)), reading)]
        except PLUGIN_FAULTS as error:
            logger.exception("the plug-in %s failed on %s", self.format, self.id)
            for name in reading.entries:
                reading.forget(name)  # its parser may have stopped half way
            message = f"The {self.format} reader failed: {error!r}. Check the run's files, or tell the reader's author."
            reading.report(Problem("", ProblemKind.UNEXPECTED, message))
            return [self.run(state=State.WAITING, evidence="It could not be read.")]

    def _run_of(self, result: plugin.Result, reading: Reading) -> Run:
        """Convert a plug-in's result at once, so that a wrong value fails here and not in a chart."""
        params = flatten(result.params)
        by_epoch = result.step_name == "epoch"
        series = {str(name): _series(str(name), curve, by_epoch) for name, curve in result.curves.items()}
        latents = tuple(_latent(each, reading) for each in sorted(result.latents, key=lambda each: each.step))
        volumes = [_volume(each, reading) for each in result.maps]
        volumes += [volume for latent in latents for volume in latent.maps if volume]
        volumes = list(dict.fromkeys(volumes))
        order = {name: at for at, name in enumerate(dict.fromkeys(volume.name for volume in volumes))}
        return self.run(
            state=State(result.ending or State.RUNNING),
            evidence=str(result.evidence or "Its files say so.") if result.ending else "",
            series={name: each for name, each in series.items() if len(each)},
            headlines=tuple((name,) for name in result.overview if name in series) or None,
            params=params,
            origin=origin_of(result.command, host=result.host, commit=result.commit),
            incidental=frozenset(filter(is_incidental, params)),
            step_name=str(result.step_name),
            last_step=number(result.last_step),
            pace_from=number(result.pace_from),
            doing=str(result.doing),
            volumes=tuple(sorted(volumes, key=lambda volume: (order[volume.name], volume.step))),
            latents=latents,
        )


def _numbers(name: str, values: object) -> Array:
    array = read_only(values).copy()  # a parser may go on to change its own
    if array.ndim != 1:
        raise ValueError(f"the curve {name} needs flat lists of numbers")
    return array


def _series(name: str, curve: plugin.Curve, by_epoch: bool) -> Series:
    steps, values = _numbers(name, curve.steps), _numbers(name, curve.values)
    times = None if curve.times is None else _numbers(name, curve.times)
    restarts = tuple(sorted({int(index) for index in curve.restarts if 0 < index < len(steps)}))
    logged = Series(name, values, steps, steps if by_epoch else None, time=times, restarts=restarts)
    return resolve(logged, [(index, steps[index]) for index in restarts], may_cycle=False)


def _listed(file: str, reading: Reading) -> str:
    """Return the name if it is one of the run's files. It may come from a remote file, so it is not trusted."""
    if file not in reading.entries:
        raise ValueError(f"{file} is not among the run's files")
    return file


def _volume(given: plugin.Map, reading: Reading) -> Volume:
    return reading.volume(_listed(given.file, reading), str(given.name), float(given.step))


def _latent(given: plugin.Latent, reading: Reading) -> Latent:
    def array(name: str, file: str | None, row: tuple[int, ...] | None) -> Artifact[Array] | None:
        if file is None:
            return None
        path = reading.files.path(_listed(file, reading))
        return Artifact(name, file, reading.version(file), partial(load_array, path, file, row))

    return Latent(
        float(given.step),
        vectors=array("vectors", given.vectors, None),
        umap=array("umap", given.umap, (2,)),
        labels=array("labels", given.labels, ()),
        maps=tuple(_volume(each, reading) if each else None for each in given.maps),
        subset=str(given.subset),
    )


def reader_for(given: Format) -> type[PluginReader]:
    """Return a reader class for a plug-in format."""

    class Adapted(PluginReader):
        format = given.name
        source = given
        patterns = [(_any_of([pattern]), fetch) for pattern, fetch in given.files.items()]
        subfolders = _any_of(given.subfolders)
        heads = frozenset(given.heads)

    return Adapted


class InstalledPlugins:
    """The installed plug-ins, loaded on first use because they import this package. It is thread-safe."""

    def __init__(self, taken_names: Iterable[str]) -> None:
        self._taken = set(taken_names)
        self._lock = threading.RLock()
        self._readers: list[type[PluginReader]] | None = None
        self._failures: list[str] = []

    def readers(self) -> list[type[PluginReader]]:
        """Return a reader class for each plug-in that could be loaded."""
        with self._lock:
            if self._readers is None:
                self._readers = []
                self._load(self._readers)
            return self._readers

    def failures(self) -> list[str]:
        """Return a message for each plug-in that failed to load or failed while examining a folder."""
        faults = [reader.search_fault for reader in self.readers() if reader.search_fault]
        return self._failures + faults

    def _load(self, readers: list[type[PluginReader]]) -> None:
        from importlib.metadata import entry_points

        try:
            entries = sorted(entry_points(group=ENTRY_POINT), key=lambda entry: entry.name)
        except Exception as error:  # any package's damaged metadata stops the whole listing
            self._fail(f"Plug-ins cannot be listed ({error!r}). Reinstall the package that was added last.")
            return
        for entry in entries:
            try:
                readers.append(reader_for(self._checked(entry.load())))
                self._taken.add(readers[-1].format)
            except PLUGIN_FAULTS as error:
                self._fail(
                    f"The plug-in {entry.name} ({entry.value}) cannot be loaded: {error!r}. Update or uninstall it."
                )

    def _fail(self, message: str) -> None:
        logger.exception("%s", message)
        self._failures.append(message)

    def _checked(self, found: object) -> Format:
        if not (isinstance(found, type) and issubclass(found, Format)):
            raise TypeError("it is not a subclass of expmonitor.plugin.Format")
        if not re.fullmatch(r"[\w.-]+", found.name):
            raise ValueError("its name may hold only letters, digits, '.', '-' and '_'")
        if found.name in self._taken:
            raise ValueError(f"another format is named {found.name}")
        if not all(isinstance(fetch, Fetch) for fetch in found.files.values()):
            raise TypeError("each of its files needs a Fetch")
        if isinstance(found.heads, str) or isinstance(found.subfolders, str):
            raise TypeError("its heads and subfolders must be lists of names")
        return found()
