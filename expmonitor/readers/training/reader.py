"""Read training logs. The event files, tables and trainer states in one folder make one run."""

import posixpath
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from expmonitor.analysis.curves.alignment import merge_by_step
from expmonitor.model.data import Series
from expmonitor.model.files import LOG_POLICY, Entry, FetchPolicy, Folder, Rewriting
from expmonitor.model.location import RunId
from expmonitor.model.run import Run, origin_of
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.companions.job_logs import ConsoleLogs, is_console_log
from expmonitor.readers.companions.parameter_files import PARAMETER_FILES, ParameterFiles, is_incidental
from expmonitor.readers.decoders.events.event_file import EventFile
from expmonitor.readers.decoders.events.media import EventMedia
from expmonitor.readers.decoders.events.series import EventSeries
from expmonitor.readers.decoders.tables.json_logs import RecordTable, read_history
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, number
from expmonitor.readers.logs.job_record import RECORD_POLICY, recorded_command, recorded_job
from expmonitor.readers.training import claims, layouts
from expmonitor.readers.training.ending import EndFiles, end_of
from expmonitor.readers.training.heads import is_log
from expmonitor.readers.training.tables import Tables
from expmonitor.readers.training.trainer_events import merge_events_and_state

_EVENT_FLUSH_SECONDS = 120
_CHECKPOINT_SECONDS = 1800  # a trainer state changes only at a checkpoint
_WRITTEN_TOGETHER = 60  # seconds within which the order of two files' times means nothing
_LONGEST_COPY = 86400  # seconds that copying a folder's checkpoints may take

_APPENDED = FetchPolicy(appended=True)
_STATE_POLICY = FetchPolicy(check=read_history, rewriting=Rewriting.CUMULATIVE, limit=MAX_DOCUMENT)


def _newest_states(names: Mapping[str, Entry]) -> list[str]:
    """Return the trainer states that may be current: the highest two, two written after them, and the top one."""
    found = [match for match in map(layouts.TRAINER_STATE.fullmatch, names) if match]
    numbered = sorted((int(match[1]), match[0]) for match in found if match[1])
    paths = [name for _, name in numbered]
    later = [name for name in paths[:-2] if names[name].mtime > names[paths[-1]].mtime + _WRITTEN_TOGETHER]
    later.sort(key=lambda name: names[name].mtime)
    return later[-2:] + paths[-2:] + [match[0] for match in found if not match[1]]


class TrainingReader(Reader):
    """The reader of a folder's event files, tables and trainer states, or of a single table."""

    format = "table"
    owns_folder = False
    companions = (ParameterFiles(), EndFiles(), ConsoleLogs())

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        if layouts.is_events(name):
            return claims.may_be_part(folder)
        known = name in PARAMETER_FILES or name == "trainer_state.json"
        in_checkpoint = "trainer_state.json" in folder.files and "/checkpoint-" in f"/{folder.path}"
        return not (known or in_checkpoint) and bool(layouts.TABLE.fullmatch(name))

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        return claims.run_files(folder)

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        head = folder.heads.get(name) if layouts.TABLE.fullmatch(name) else None
        is_found = head is not None and name not in PARAMETER_FILES and is_log(head)
        return [name] if named or is_found else None

    @classmethod
    def parts(cls, names: Collection[str]) -> list[str]:
        return layouts.parts_among(names)

    def __init__(self, id: RunId, file: str | None) -> None:
        super().__init__(id, file)
        self._events = EventSeries()
        self._media = EventMedia()
        self._tables = Tables()

    @classmethod
    def _is_table(cls, name: str, file: str | None) -> bool:
        if layouts.TRAINER_STATE.fullmatch(name) or layouts.is_events(name):
            return False
        return name == file or bool(layouts.TABLE.fullmatch(name))

    @classmethod
    def _table_names(cls, names: Collection[str], file: str | None) -> list[str]:
        tables = [name for name in sorted(names) if cls._is_table(name, file) and not layouts.is_duplicate(name, names)]
        return [name for name in tables if not layouts.is_hydras_log(name, names)]

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        policies = dict.fromkeys(_newest_states(entries), _STATE_POLICY)
        policies |= dict.fromkeys(cls._table_names(entries, file), _APPENDED)
        for name in entries:
            is_loggers_console = layouts.logger_folder(name) and is_console_log(posixpath.basename(name))
            if layouts.is_events(name):
                policies[name] = _APPENDED
            elif is_loggers_console or layouts.is_hydras_log(name, entries):
                policies[name] = LOG_POLICY
            elif name == layouts.HYDRAS_SETTINGS:
                policies[name] = RECORD_POLICY
        return policies

    def read_runs(self, reading: Reading) -> list[Run]:
        job, origin = None, origin_of(host=layouts.events_host(reading.entries))
        if (record := layouts.HYDRAS_SETTINGS) in reading.entries:
            job = reading.parsed(record, recorded_job)
            origin |= reading.parsed(record, recorded_command) or {}
        return self._tables.runs(self.run(job=job, origin=origin, **self._fields(reading)))

    def _fields(self, reading: Reading) -> dict[str, Any]:
        files = {name: reading.follow(name, EventFile) for name in sorted(filter(layouts.is_events, reading.entries))}
        events, state = _without_logger_folders(files), _trainer_state(reading)
        sources = self._tables.read(reading, self._table_names(reading.entries, self.file), not self.file)
        series, aliases = self._events.of(events), dict[str, str]()
        if state or any(map(layouts.SESSION_FOLDER.match, files)):
            series, aliases = merge_events_and_state(series, state.table.series() if state else {})
        media, params = self._media.of(events, files, reading.files)
        params |= {key: value for file in files.values() for key, value in file.params.items()}
        counted, of_events = dict.fromkeys(series, "step"), dict(zip(map(str.lower, series), series, strict=True))
        for prefix, source in sources:
            step_name = source.table.step_name
            for name, own in source.series(prefix).items():
                if known := _other_spelling(name, own, series, of_events):
                    aliases[name], name, own = known, known, own.renamed(known)
                series[name] = _merged(own, series[name], counted[name] == step_name) if name in series else own
                counted[name] = step_name
            params |= source.params
        params = params | reading.params
        if state:  # the state has the final values of what the arguments leave open
            params |= state.params
        step_name = " or ".join(dict.fromkeys(counted.values())) or "step"
        return {
            "format": "tensorboard" if events and not (sources or state) else self.format,
            **end_of(reading, series, params, any(source.done for _, source in sources)),
            "series": series,
            "aliases": aliases,
            "media": media,
            "step_name": step_name,
            "params": params,
            "incidental": frozenset(filter(is_incidental, params)),
            "save_interval": _EVENT_FLUSH_SECONDS if events else _CHECKPOINT_SECONDS if state else 0,
        }


def _other_spelling(name: str, own: Series, series: Mapping[str, Series], known: Mapping[str, str]) -> str:
    """Return the name under which a curve is already known, such as `val/f1` for `val_f1`, or an empty string."""
    spellings = (name.replace("_", "/", 1), "/".join(name.rsplit("_", 1)), name.replace("_", "/"))
    found = (known[each] for each in map(str.lower, spellings) if each in known and name not in series)
    return next((other for other in found if _agree(own, series[other])), "")


def _without_logger_folders(events: Mapping[str, EventFile]) -> dict[str, EventFile]:
    """Remove logger folders from the paths, so that they do not prefix metrics and resumed curves join."""
    moved: dict[str, EventFile] = {}
    for name, file in sorted(events.items()):
        short = name.removeprefix(layouts.logger_folder(name))
        while short in moved:
            short += "+"
        moved[short] = file
    return moved


def _trainer_state(reading: Reading) -> RecordTable | None:
    """Return the state that got furthest, leaving out those that a later training in the folder has superseded."""
    read = ((name, reading.parsed(name, read_history)) for name in _newest_states(reading.entries))
    states = [(reading.entries[name].mtime, state) for name, state in read if state]
    current = [state for time, state in states if not any(_supersedes(new, state, at - time) for at, new in states)]
    return max(reversed(current), key=_global_step, default=None)


def _global_step(state: RecordTable) -> float:
    return number(state.params.get("global_step")) or 0


def _supersedes(new: RecordTable, old: RecordTable, seconds_later: float) -> bool:
    """Return whether a lower state is from a later training. Copying also changes times, but the values then agree."""
    if seconds_later <= _WRITTEN_TOGETHER or _global_step(new) >= _global_step(old):
        return False
    ours, theirs = new.table.series(), old.table.series()
    differs = any(_agree(ours[name], theirs[name]) is False for name in ours.keys() & theirs.keys())
    return differs or seconds_later > _LONGEST_COPY


def _agree(first: Series, second: Series) -> bool | None:
    """Return whether two series are equal, but for rounding, at their shared steps, or None if they share none."""
    if first.values.shape[1:] != second.values.shape[1:]:
        return False
    _, ours, theirs = np.intersect1d(first.step, second.step, return_indices=True)
    return np.allclose(first.values[ours], second.values[theirs], 1e-3, 1e-4, equal_nan=True) if len(ours) else None


def _merged(table: Series, other: Series, count_alike: bool) -> Series:
    """Complete a table's series with another logger's points, unless the two are not the same curve."""
    if not len(table) or not len(other):
        return table if len(table) or table.all_points else other  # In the second case, its points were abandoned.
    if len(table) >= len(other) and table.step[0] <= other.step[0] and table.step[-1] >= other.step[-1]:
        return table
    agree = _agree(table, other)
    return merge_by_step(table, other) if agree or (agree is None and count_alike) else table
