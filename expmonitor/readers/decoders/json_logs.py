"""JSON lines, Hugging Face's trainer state, and parameter files."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.errors import Damaged, Torn
from expmonitor.readers.decoders.series_builder import (
    MODE_KEYS,
    SUBSETS,
    AxisColumns,
    SeriesBuilder,
    block_of,
    numbers_in,
)
from expmonitor.readers.decoders.tail import LineParser, ReadAgain
from expmonitor.readers.decoders.values import MAX_DOCUMENT, flatten, literal, whole_file

MAX_PARAMETER_FILE = 16 << 20
_BATCH = 2000  # rows; bounds the dense block made of sparse ones


class Records:
    """JSON objects as a table. The keys that give the axes may turn up late, and then all is read again."""

    def __init__(self, plan: AxisColumns | None = None) -> None:
        self.table = SeriesBuilder(plan or AxisColumns())
        self.params: dict[str, Any] = {}
        self.done = False
        self._first = True

    def add(self, records: list[dict[str, Any]], again: Callable[[AxisColumns], Exception] | None = None) -> None:
        rows = [self._numbers(record) for record in records]
        plan = AxisColumns.of(dict.fromkeys([*filter(None, self.table.plan), *(name for row in rows for name in row)]))
        if plan != self.table.plan:
            if again and not self._first:
                raise again(plan)
            self.table = SeriesBuilder(plan)
        if self._first and records:
            self._first = False
            if plan.step and not rows[0].keys() & {plan.step, plan.epoch} and _describes_run(records[0]):
                self.params |= flatten(records[0])
                records, rows = records[1:], rows[1:]
        for start in range(0, len(rows), _BATCH):
            modes = [_mode(record) for record in records[start : start + _BATCH]]
            block = block_of(rows[start : start + _BATCH])
            self.table.add(block, len(modes), np.array(modes) if any(modes) else None)
        if records:
            self.done = records[-1].get("done") is True

    def _numbers(self, record: dict[str, Any]) -> dict[str, float]:
        if isinstance(record.get("config"), dict):  # Ray Tune repeats it in every result
            self.params = self.params or flatten(record["config"])
            record = {key: value for key, value in record.items() if key != "config"}
        row = dict(numbers_in(record))
        for key in ("timestamp", "time", "datetime"):
            if isinstance(record.get(key), str):
                with suppress(ValueError):  # then it is text like any other
                    row[key] = datetime.fromisoformat(record[key]).timestamp()
        return row


def _describes_run(record: dict[str, Any]) -> bool:
    return not any(re.search("loss|acc", key) and type(value) is float for key, value in record.items())


def _mode(record: dict[str, Any]) -> str:
    return next((record[key] for key in MODE_KEYS if record.get(key) in SUBSETS), "")


def json_object(line: str, **options: Any) -> dict[str, Any] | None:
    try:
        record = json.loads(line.strip().removesuffix(","), **options)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


class JsonLines(LineParser):
    """Parses a record a line, as they arrive."""

    def __init__(self, plan: AxisColumns | None = None) -> None:
        super().__init__()
        self.records = Records(plan)
        self._count = 0

    def is_complete(self, line: str) -> bool:
        return json_object(line) is not None

    def lines(self, text: str) -> None:
        records = []
        for line in filter(str.strip, text.split("\n")):
            self._count += 1
            if (record := json_object(line)) is not None:
                records.append(record)
            elif line.strip() not in ("[", "]"):
                self.report(f"record {self._count} ({line[:30]!r}) is not a JSON object, and is skipped")
        self.records.add(records, lambda plan: ReadAgain(JsonLines(plan)))


def read_json(path: Path, limit: int) -> Any:
    text = whole_file(path, limit).decode("utf-8-sig")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if not text.rstrip().endswith(("}", "]")) or error.pos >= len(text.rstrip()):
            raise Torn("it ends early") from None
        raise Damaged(f"it is not valid JSON ({error}). Correct or restore it") from None


def read_history(path: Path) -> Records:
    """A whole JSON document: a trainer state, a list of records, or a list of values for each name."""
    document = read_json(path, MAX_DOCUMENT)
    history = document.get("log_history") if isinstance(document, dict) else document
    if history is None and isinstance(document, dict):
        columns = {key: values for key, values in document.items() if isinstance(values, list)}
        rows = range(max(map(len, columns.values()), default=0))
        history = [{key: values[row] for key, values in columns.items() if row < len(values)} for row in rows] or None
    if not isinstance(history, list) or not all(isinstance(record, dict) for record in history):
        raise Damaged("it holds no list of logged values. Name a log, such as trainer_state.json")
    records = Records()
    records.add(history)
    if isinstance(document, dict):
        records.params |= flatten({key: value for key, value in document.items() if not isinstance(value, list)})
    return records


def read_params(path: Path) -> dict[str, Any]:
    return read_json_params(path) if path.suffix == ".json" else _flat(_read_yaml(path))


def read_json_params(path: Path) -> dict[str, Any]:
    """Whatever the file is called: a download has a name of its own until it is checked."""
    return _flat(read_json(path, MAX_PARAMETER_FILE))


def _flat(found: Any) -> dict[str, Any]:
    if found is not None and not isinstance(found, dict):
        raise Damaged("it holds no names and values. Check the file")
    return flatten(found or {})


def _read_yaml(path: Path) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Shows what Python objects were saved with, and builds none of them."""

        def flatten_mapping(self, node: Any) -> None:
            super().flatten_mapping(node)
            if len(node.value) > 100_000:  # merge keys can double it at every level
                raise RecursionError

    def untagged(loader: Any, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node)
        return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value or tag

    Loader.add_multi_constructor("", untagged)
    # YAML 1.1 reads 1e-3 as text.
    Loader.add_implicit_resolver("!number", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"))
    Loader.add_constructor("!number", lambda loader, node: literal(node.value))
    try:
        return yaml.load(whole_file(path, MAX_PARAMETER_FILE).decode("utf-8-sig"), Loader)
    except yaml.YAMLError as error:
        raise Damaged(f"it is not valid YAML ({' '.join(str(error).split())[:200]}). Correct it") from None
