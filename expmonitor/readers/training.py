"""Training logs: event files, tables and trainer states. All that one folder holds make one run."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expmonitor.files import HEAD_BYTES, Entry, FetchPolicy, Folder, HistoryFingerprint, RunFiles
from expmonitor.model import Run, Series, State
from expmonitor.readers import training_claims as claims
from expmonitor.readers.base import MAX_DOCUMENT, Reader, number
from expmonitor.readers.delimited import Delimited
from expmonitor.readers.events import EventFile, EventSeries
from expmonitor.readers.json_logs import MAX_PARAMETER_FILE, JsonLines, Records, read_history, read_params
from expmonitor.readers.table import SUBSETS
from expmonitor.readers.tail import Tail

_INCIDENTAL = re.compile(
    r"best_.*|epoch|global_step|total_flos|num_input_tokens_seen|stateful_callbacks/.*|is_\w+_zero|env_info|config"
)
_EVENT_FLUSH_SECONDS = 120


def _table_mark(path: Path) -> HistoryFingerprint:
    """Lightning rewrites its file when a column appears; the first row's cells then stay the same."""
    with path.open("rb") as file:
        row = next(iter(file.read(HEAD_BYTES).splitlines()[1:2]), b"")
    return HistoryFingerprint(repr(sorted(filter(None, row.split(b","))))[:500], path.stat().st_size if row else 0)


def _newest_states(names: Mapping[str, Entry]) -> list[str]:
    """Each repeats all history. The one at the top, written last, may be an earlier attempt's."""
    found = [match for match in map(claims.TRAINER_STATE.fullmatch, names) if match]
    numbered = sorted((int(match[1]), match[0]) for match in found if match[1])
    return [name for _, name in numbered[-2:]] + [match[0] for match in found if not match[1]]


class TrainingReader(Reader):
    format = "table"
    owns_folder = False

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        if claims.is_events(name):  # its tags tell whether it is part of a run further up
            above = folder.parent
            while above and not any(map(claims.is_events, above.files)):
                above = above.parent
            return above is not None
        known = name in claims.PARAMETER_FILES or name == "trainer_state.json"
        in_checkpoint = "trainer_state.json" in folder.files and "/checkpoint-" in f"/{folder.path}"
        return not (known or in_checkpoint or len(folder.files) > claims.MOST_PEEKS) and bool(
            claims.TABLE.fullmatch(name)
        )

    @classmethod
    def claim_folder(cls, folder: Folder) -> list[str] | None:
        return claims.run_files(folder)

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        head = folder.heads.get(name) if claims.TABLE.fullmatch(name) else None
        is_log = head is not None and name not in claims.PARAMETER_FILES and claims.is_log(head)
        return list(dict.fromkeys([name, *claims.parameter_files(folder)])) if named or is_log else None

    def __init__(self, location: str, name: str, file: str | None) -> None:
        super().__init__(location, name, file)
        self._tails: dict[str, Tail[Any]] = {}
        self._events = EventSeries()

    def _is_params(self, name: str) -> bool:
        return name in claims.PARAMETER_FILES and name != self.file

    def _is_table(self, name: str) -> bool:
        is_other = self._is_params(name) or claims.TRAINER_STATE.fullmatch(name) or claims.is_events(name)
        return not is_other and (name == self.file or bool(claims.TABLE.fullmatch(name)))

    def needs(self, entries: Mapping[str, Entry]) -> dict[str, FetchPolicy]:
        needs = {
            name: FetchPolicy(check=self.checking(name, read_history), limit=MAX_DOCUMENT)
            for name in _newest_states(entries)
        }
        for name in entries:
            if self._is_params(name):
                needs[name] = FetchPolicy(limit=MAX_PARAMETER_FILE)
            elif claims.is_events(name) or self._is_table(name):
                need = FetchPolicy(appended=True, check=None if claims.is_events(name) else _table_mark)
                needs[name] = self._tails[name].need(need) if name in self._tails else need
        return needs

    def read(self, files: RunFiles) -> list[Run]:
        return [self.run(**self.fields(files))]

    def fields(self, files: RunFiles) -> dict[str, Any]:
        names = sorted(files.entries)
        for name in filter(claims.is_events, names):
            self._tails.setdefault(name, Tail(name, EventFile))
        events = {name: tail.follow(files, self) for name, tail in self._tails.items() if claims.is_events(name)}
        series: dict[str, Series] = self._events.of(events)
        params = {key: value for file in events.values() for key, value in file.params.items()}
        states = filter(None, (self.parsed(files, name, read_history) for name in _newest_states(files.entries)))
        newest = sorted(states, key=lambda state: number(state.params.get("global_step")) or 0)[-1:]
        sources: list[tuple[str, Records | Delimited]] = [("", state) for state in newest]
        tables = list(filter(self._is_table, names))
        sources += [(name, source) for name in tables if (source := self._table(files, name))]
        done = False
        # Where a metric is logged twice the CSV wins, so it comes last.
        for name, source in sorted(sources, key=lambda pair: isinstance(pair[1], Delimited)):
            stem = posixpath.splitext(name)[0].lower()
            series |= source.table.series(f"{stem}/" if stem in SUBSETS and len(tables) > 1 else "")
            params, done = params | source.params, done or source.done
        for name in filter(self._is_params, names):
            params |= self.parsed(files, name, read_params) or {}
        # Hugging Face and Ultralytics say where they will stop.
        planned = number(params.get("max_steps" if newest else "epochs" if "args.yaml" in names else ""))
        reached = number(params.get("global_step")) if newest else None
        reached = reached or max((s.step[-1] for s in series.values() if len(s)), default=0)
        evidence = "Its last result says done." if done else ""
        if planned and reached >= planned > 0:
            evidence = f"It reached step {planned:.0f}, its last."
        return {
            "format": "tensorboard" if events and not sources else self.format,
            "state": State.FINISHED if evidence else State.RUNNING,
            "evidence": evidence,
            "series": series,
            "params": params,
            "incidental": frozenset(filter(_INCIDENTAL.fullmatch, params)),
            "last_step": planned if planned and planned > 0 else None,
            # A trainer state changes only at a checkpoint.
            "save_interval": 1800 if newest and not events else _EVENT_FLUSH_SECONDS if events else 0,
        }

    def _table(self, files: RunFiles, name: str) -> Records | Delimited | None:
        if (kind := self.parsed(files, name, _kind)) is None:
            return None
        if kind is Records:
            return self.parsed(files, name, read_history)
        if name not in self._tails or not isinstance(self._tails[name].parser, kind):
            self._tails[name] = Tail(name, kind)
        parser = self._tails[name].follow(files, self)
        if isinstance(parser, JsonLines):
            return parser.records
        if not parser.understood or (parser.table.rows and not parser.table.series()):
            self.problems.append(
                f"{name}: it has no columns of numbers under a line of names. Name a CSV, TSV or JSON-lines log."
            )
        return parser


def _kind(path: Path) -> type:
    """What parses this file: a .json may be one document or a line a record, and a .txt anything."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not claims.is_json(head):
        return JsonLines if path.suffix.lower() in (".jsonl", ".ndjson") else Delimited
    is_document = re.match(rb'\W*?(\[|\{\s*[\r\n]|\{\s*"[^"]*":\s*\[[^\n]*\n?\Z)', head)
    return Records if is_document and path.suffix.lower() == ".json" else JsonLines
