"""Read the logs, parameters and checkpoints of the tagger and ladder programs, which are built on Blocks."""

import ast
import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Breakdown, Series, Table
from expmonitor.model.errors import IncompleteFile
from expmonitor.model.files import Entry, FetchPolicy, FetchPriority, Folder, Rewriting
from expmonitor.model.meaning import ACCURACY_RANK, PARTIAL_LOSS_RANK, Meaning, stated_meaning
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import State
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.decoders.history import resolve
from expmonitor.readers.decoders.tail import LineParser
from expmonitor.readers.decoders.values.pickles import MAX_PICKLE, load_pickle
from expmonitor.readers.decoders.values.plain import flatten, literal, number, require_dict

_TEXT = lazy_regex(r".+\.(txt|log|out|err)|std(out|err)")
_CHECKPOINT = lazy_regex(r"trained_params.*\.npz")
_HEADING = lazy_regex(r"(?:# PARAMETERS #|== PARAMETERS ==)\s*")
_PARAMETER = lazy_regex(r" (?:p\.(\w+)\s*=|(\w+)\s*:) (.*)")
_EPOCH = lazy_regex(r"e (\d+), i (\d+):(.*)")
_LOG_PREFIX = lazy_regex(r"^INFO:[\w.]+:")
_MAX_PREFETCHED_BYTES = 64 << 20
_TIMING = Breakdown("Time reading and training", "seconds", ("rd", "tr"))
_FAMILIES: dict[str, dict[str, Any]] = {
    "rd": {"title": "Time reading", "unit": "seconds", "word": "reading"},
    "tr": {"title": "Time training", "unit": "seconds", "word": "training"},
    "E": {"rank": ACCURACY_RANK},  # ladder's error rate
    "C_class": {"rank": PARTIAL_LOSS_RANK},  # and its classification cost
}


def _meaning(name: str) -> Meaning:
    """Return a metric's meaning. Ladder marks training and validation with the prefixes T_ and V_."""
    if match := re.fullmatch(r"([TV])_([A-Z].*)", name):
        name = f"{'train' if match[1] == 'T' else 'validation'}_{match[2]}"
    return stated_meaning(name, _FAMILIES)


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text) if len(text) < 2000 else text
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


class _LogParser(LineParser):
    """A parser for the parameters and per-epoch results that these programs print."""

    errors = "replace"

    def __init__(self) -> None:
        super().__init__()
        self.params: dict[str, Any] = {}
        self.epochs: list[tuple[int, dict[str, list[float]]]] = []
        self.finished = False
        self._section = ""

    def lines(self, text: str) -> None:
        for line in text.splitlines():
            line = _LOG_PREFIX.sub("", line)
            if not line.strip():
                continue
            if _HEADING.fullmatch(line):
                self._section, self.finished = "parameters", False
            elif self._section == "parameters" and (match := _PARAMETER.fullmatch(line)):
                self.params[match[1] or match[2]] = _value(match[3].strip())
            elif match := _EPOCH.match(line):
                self._section = "epoch"
                if not self.epochs or self.epochs[-1][0] != int(match[1]):  # the last is printed twice
                    self.epochs.append((int(match[1]), {}))
                self._add_values(f"iteration {match[2]} {match[3]}")
            elif self.epochs and (self._section == "epoch" and line[0] == "\t" or line.startswith("valid_final")):
                self._add_values(line)
                self.finished |= line.lstrip().startswith(("Test_", "valid_final"))
            elif self.epochs and (match := re.match(r"Iter \d+, (lr \S+)", line)):
                self._add_values(match[1])
            else:
                self._section = ""

    def _add_values(self, text: str) -> None:
        """Add the values of a line in which each name is followed by its numbers."""
        values: list[float] = []
        for word in text.replace(",", " ").split():
            if not isinstance(value := literal(word), str):
                values.append(value)
            elif word not in ("s", "|"):
                values = self.epochs[-1][1][word] = []

    def series(self) -> dict[str, Series]:
        printed: dict[str, list[tuple[int, list[float]]]] = defaultdict(list)
        for row, (_, values) in enumerate(self.epochs):
            for name, numbers in values.items():
                if numbers:
                    printed[name].append((row, numbers))
        epochs = np.array([epoch for epoch, _ in self.epochs], float)
        spent = np.cumsum([sum(values.get("rd", []) + values.get("tr", [])) for _, values in self.epochs])
        series = {}
        for name, points in printed.items():
            rows, width = [row for row, _ in points], max(len(numbers) for _, numbers in points)
            table = np.array([numbers + [np.nan] * (width - len(numbers)) for _, numbers in points], float)
            time = spent[rows] if spent[-1] else None
            logged = Series(name, table[:, 0] if width == 1 else table, epochs[rows], epochs[rows], time=time)
            series[name] = resolve(logged, may_cycle=False)
        return series


def _read_params(path: Path) -> dict[str, Any]:
    return flatten(require_dict(load_pickle(path)))


def _arrays(path: Path) -> list[dict[str, Any]]:
    """Return the name, shape and type of each array in an .npz file, reading only the headers."""
    arrays = []
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    old = np.lib.format.read_magic(file) == (1, 0)
                    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                    shape, _, dtype = read(file)
                arrays.append({"array": member.removesuffix(".npy"), "shape": list(shape), "type": str(dtype)})
    except zipfile.BadZipFile:
        raise IncompleteFile("the archive is incomplete") from None
    return arrays


class BlocksReader(Reader):
    """The reader of a tagger or ladder folder, or of its log alone."""

    format = "blocks"

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        return name == "params" or ("params" in folder.files and bool(_TEXT.fullmatch(name)))

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        # Ladder's `params` is HDF5 with pickles inside, so its parameters come from the log.
        pickled = ["params"] if b"AttributeDict" in folder.heads.get("params", b"")[:200] else []
        logs = [name for name in sorted(folder.heads) if cls._is_log(folder, name)]
        if not (pickled or (logs and ("params" in folder.files or "log.txt" in logs))):
            return None
        log = ["log.txt"] if "log.txt" in logs else logs[-1:]
        return [*pickled, *log, *filter(_CHECKPOINT.fullmatch, folder.files)]

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        if named and name == "params":
            return cls.claim_folder(folder)
        return [name] if cls._is_log(folder, name) else None

    @staticmethod
    def _is_log(folder: Folder, name: str) -> bool:
        head = folder.heads.get(name, b"")
        return b"# PARAMETERS #" in head or b"== PARAMETERS ==" in head

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        policies = {}
        for name, entry in entries.items():
            if _CHECKPOINT.fullmatch(name):
                priority = FetchPriority.MAP if entry.size <= _MAX_PREFETCHED_BYTES else FetchPriority.ON_DEMAND
                policies[name] = FetchPolicy(priority, once=True, check=_arrays)
                if name == "trained_params.npz":  # the latest
                    policies[name] = replace(policies[name], once=False, rewriting=Rewriting.ROUTINE)
            elif name == "params":
                policies[name] = FetchPolicy(limit=MAX_PICKLE)
            else:
                policies[name] = FetchPolicy(appended=True, is_log=True)
        return policies

    def read_runs(self, reading: Reading) -> list[Run]:
        logs = [name for name, policy in self.fetch_policies(reading.entries, self.file).items() if policy.is_log]
        log = "log.txt" if "log.txt" in logs else max(logs, default=None)
        printed = reading.follow(log, _LogParser) if log else _LogParser()
        series, params = printed.series(), flatten(printed.params) | (reading.parsed("params", _read_params) or {})
        checkpoints = Table.from_records(
            {"file": name} | array
            for name in sorted(filter(_CHECKPOINT.fullmatch, reading.entries))
            for array in reading.parsed(name, _arrays) or [{"array": "(not read)"}]
        )
        run = self.run(
            state=State.FINISHED if printed.finished else State.RUNNING,
            evidence="It printed its final evaluation." if printed.finished else "",
            series=series,
            meaning=_meaning,
            breakdowns=(_TIMING,) if series.keys() >= set(_TIMING.names) else (),
            params=params,
            incidental=frozenset({"save_to", "save_dir", "cmd", "name"}),
            last_step=number(params.get("num_epochs")),
            tables={"Checkpoints": checkpoints} if checkpoints else {},
        )
        return [run]
