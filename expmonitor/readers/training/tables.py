"""A run's tables: delimited text, JSON lines and JSON documents."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from typing import Any

from expmonitor.errors import Damaged, problem_with
from expmonitor.files import HEAD_BYTES, FetchPolicy
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.delimited import Delimited
from expmonitor.readers.decoders.json_logs import JsonLines, Records, read_history
from expmonitor.readers.decoders.series_builder import SUBSETS
from expmonitor.readers.decoders.tail import Tail
from expmonitor.readers.training.heads import is_json

_APPENDED = FetchPolicy(appended=True)


class Tables:
    """Follows the tables of one claim."""

    def __init__(self) -> None:
        self._tails: dict[str, Tail[Any]] = {}

    def read(self, reading: Reading, names: list[str], state: Records | None) -> list[tuple[str, Records | Delimited]]:
        """Each with the prefix of its metrics. Where a metric is logged twice the CSV wins, so it comes last."""
        self._tails = {name: tail for name, tail in self._tails.items() if name in names}
        sources: list[tuple[str, Records | Delimited]] = [("", state)] if state else []
        for name in names:
            stem = posixpath.splitext(name)[0].lower()
            if source := self._table(reading, name):
                sources.append((f"{stem}/" if stem in SUBSETS and len(names) > 1 else "", source))
        return sorted(sources, key=lambda pair: isinstance(pair[1], Delimited))

    def _table(self, reading: Reading, name: str) -> Records | Delimited | None:
        if (kind := reading.parsed(name, _kind)) is None:
            return None
        if kind is Records:
            return reading.parsed(name, read_history)
        if name not in self._tails or not isinstance(self._tails[name].parser, kind):
            self._tails[name] = Tail(name, kind)
        parser = reading.follow(self._tails[name], _APPENDED)
        if isinstance(parser, JsonLines):
            return parser.records
        if not parser.understood or (parser.table.rows and not parser.table.series()):
            cause = "it has no columns of numbers under a line of names. Name a CSV, TSV or JSON-lines log"
            reading.report(problem_with(name, Damaged(cause)))
        return parser


def _kind(path: Path) -> type:
    """What parses this file: a .json may be one document or a line a record, and a .txt anything."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not is_json(head):
        return JsonLines if path.suffix.lower() in (".jsonl", ".ndjson") else Delimited
    is_document = re.match(rb'\W*?(\[|\{\s*[\r\n]|\{\s*"[^"]*":\s*\[[^\n]*\n?\Z)', head)
    return Records if is_document and path.suffix.lower() == ".json" else JsonLines
