"""Parse JSON lines and whole JSON histories, such as Hugging Face's trainer state."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import Damaged
from expmonitor.model.meaning import is_split_word
from expmonitor.model.system import unix_time
from expmonitor.readers.decoders.tables.cells import AmbiguousCell, DateParser
from expmonitor.readers.decoders.tables.column_roles import (
    AxisColumns,
    Layout,
    is_counter,
    is_result,
    layout_of,
    name_key,
    time_columns,
)
from expmonitor.readers.decoders.tables.columns import Columns, EncodedColumn, json_columns
from expmonitor.readers.decoders.tables.series_builder import (
    ABSENT,
    MODE_KEYS,
    Block,
    blocks_of,
    check_width,
    numbers_in,
    phase_of,
)
from expmonitor.readers.decoders.tables.stack import RunCount, RunCountChanged, StackedTable, axes_of
from expmonitor.readers.decoders.tail import LineParser, ReadAgain, count_lines
from expmonitor.readers.decoders.values.documents import MAX_RECORDS, MAX_TEXT, parse_json, read_json, too_many
from expmonitor.readers.decoders.values.plain import flatten, number

MAX_NON_NUMERIC = 100_000  # records without a number, beyond ten for each that has one
_LIKE_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")


class RecordTable:
    """A table built from JSON objects. If the keys that give the axes appear late, everything is read again."""

    def __init__(
        self, roles: AxisColumns | None = None, runs: RunCount | None = None, day_first: bool | None = None
    ) -> None:
        """Create an empty table of records.

        If `runs` is given, records may be in long form or from several runs, and `add` may raise `RunCountChanged`.
        """
        self.table = StackedTable(roles or AxisColumns(), runs or RunCount.ONE)
        self._has_layout = runs is not None
        self.params: dict[str, Any] = {}
        self.done = False
        self._first = True
        self._non_numeric = 0
        self._long: Layout | None = None
        self.dates = DateParser(day_first)
        self._unread_dates: dict[str, str] = {}  # by key, why its first such date was not read

    @property
    def problem(self) -> str:
        """Why the dates that would give the time axis were not all read, or an empty string."""
        key = AxisColumns.of([*filter(None, self.table.roles), *self._unread_dates]).time
        return f"under {key!r}, {self._unread_dates[key]}" if key in self._unread_dates else ""

    def add(self, records: list[dict[str, Any]], again: Callable[[AxisColumns], Exception] | None = None) -> None:
        """Add records. If they change the axes of earlier records, raise the exception that `again` returns."""
        rows = self._rows(records)
        names = dict.fromkeys(name for row in rows for name in row)
        check_width(len(names))
        useful = sum(map(bool, rows))
        self.count_non_numeric(len(rows) - useful - 10 * useful)
        layouts = [layout_of(record) if self._has_layout else Layout() for record in records]
        self._long = self._long or next((layout for layout in layouts if layout.metric), None)
        roles = axes_of([*filter(None, self.table.roles), *names], self._long or Layout())
        if roles != self.table.roles:
            if again and not self._first:
                raise again(roles)
            self.table = StackedTable(roles, self.table.runs)
        if self._first and records:
            self._first = False
            if roles.step and not rows[0].keys() & {roles.step, roles.epoch} and _describes_run(records[0]):
                self.params |= flatten(records[0])
                records, rows, layouts = records[1:], rows[1:], layouts[1:]
        start = 0
        for layout, same in groupby(layouts):
            end = start + sum(1 for _ in same)
            self._add_alike(records[start:end], rows[start:end], layout)
            start = end
        if records:
            self.done = records[-1].get("done") is True

    def _rows(self, records: list[dict[str, Any]]) -> list[dict[str, float]]:
        rows = [self._numbers(record) for record in records]
        if self.dates.settled_late and self._first:  # nothing is stored yet, so these alone need reading again
            self.dates, self._unread_dates = DateParser(self.dates.day_first), {}
            return self._rows(records)
        return rows

    def _add_alike(self, records: list[dict[str, Any]], rows: list[dict[str, float]], layout: Layout) -> None:
        for block, span in blocks_of(rows):
            modes = [phase_of(record) for record in records[span]]
            labels = {name: [_scalar(record[name]) for record in records[span]] for name in layout.labels}
            self.table.add(block, len(modes), np.array(modes) if any(modes) else None, layout, labels)

    def add_columns(self, columns: Columns, count: int) -> bool:
        """Add flat records given as columns. Return False if they could change the axes or differ in layout."""
        block: Block = {}
        for key, column in columns.items():
            if isinstance(column, EncodedColumn):
                column = column.spread([self._numbers({key: value}).get(key, ABSENT) for value in column.values])
            if (column != ABSENT).any():
                block[key] = column
        layout = shared_layout(columns)
        if self._first or layout is None or (layout.metric and not self._long):
            return False
        if axes_of([*filter(None, self.table.roles), *block], self._long or Layout()) != self.table.roles:
            return False
        labels = {}
        for name in layout.labels:
            column = columns[name]
            if isinstance(column, EncodedColumn):
                column = column.by_row()
            elif not (np.abs(column) < 2**53).all():  # a float cannot hold a long seed
                return False
            labels[name] = column.tolist()
        check_width(len(block))
        useful = int(np.any([values != ABSENT for values in block.values()], axis=0).sum())
        self.count_non_numeric(count - useful - 10 * useful)
        self.table.add(block, count, phases(columns), layout, labels)
        self.done = isinstance(done := columns.get("done"), EncodedColumn) and done.last is True
        return True

    def count_non_numeric(self, count: int) -> None:
        """Count records without numbers, so that a file that is not a log is rejected early."""
        self._non_numeric += count
        if self._non_numeric > MAX_NON_NUMERIC:
            raise Damaged(f"more than {MAX_NON_NUMERIC:,} of its records hold no number, the limit. Remove them")

    def _numbers(self, record: dict[str, Any]) -> dict[str, float]:
        if not record:
            return {}
        if isinstance(record.get("config"), dict):  # Ray Tune repeats it in every result
            self.params = self.params or flatten(record["config"])
            record = {key: value for key, value in record.items() if key != "config"}
        row = dict(numbers_in(record))
        for key in time_columns(tuple(record)):
            if key not in row and type(text := record[key]) is str and (time := self._date(key, text)) is not None:
                row[key] = time
        return row

    def _date(self, key: str, text: str) -> float | None:
        """Return a date as Unix time. Other text gives None, and is noted as a problem if it looks like a date."""
        try:
            return unix_time(datetime.fromisoformat(text))  # the usual form, and much quicker to read than the others
        except ValueError:
            self.dates.learn([text := text.strip()])
        try:
            if (seconds := self.dates.seconds(text)) is not None:
                return seconds
        except AmbiguousCell as error:
            self._unread_dates.setdefault(key, str(error))
        except ValueError:
            pass  # noted below
        if _LIKE_DATE.match(text):
            self._unread_dates.setdefault(key, f"{text[:40]!r} is not a known date format. Write dates as 2024-03-01")
        return None


def _scalar(value: Any) -> Any:
    return None if isinstance(value, dict | list) else value


def _describes_run(record: dict[str, Any]) -> bool:
    return not any(re.search("loss|acc", key) and type(value) is float for key, value in record.items())


def json_object(line: str, **options: Any) -> dict[str, Any] | None:
    """Return the JSON object on a line, or None if the line holds anything else."""
    try:
        record = parse_json(line.strip().removesuffix(","), **options)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


class JsonLines(LineParser):
    """An incremental parser for one JSON object on each line."""

    def __init__(
        self, roles: AxisColumns | None = None, runs: RunCount = RunCount.ONE, day_first: bool | None = None
    ) -> None:
        super().__init__()
        self.records = RecordTable(roles, runs, day_first)
        self._count = 0
        self._kinds: dict[str, type] = {}  # from the last long chunk that was parsed line by line

    def is_complete(self, line: str) -> bool:
        return json_object(line) is not None

    def feed(self, data: bytes, offset: int) -> int:
        end = data.rfind(b"\n") + 1
        try:
            may_be_regular = self._kinds and not self.in_zeros and self.chunk_size // 8 < end <= self.chunk_size
            if not (may_be_regular and self._regular(data[:end])):
                end = super().feed(data, offset)
        except RunCountChanged as restack:
            raise self._read_again(self.records.table.roles, *restack.args) from None
        if self.records.dates.settled_late:
            raise self._read_again(self.records.table.roles, self.records.table.runs)
        return end

    def _read_again(self, roles: AxisColumns, runs: RunCount = RunCount.ONE) -> ReadAgain:
        return ReadAgain(JsonLines(roles, runs, self.records.dates.day_first))

    def _regular(self, data: bytes) -> bool:
        """Parse all lines with Arrow and return True, or parse none and return False."""
        data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
        columns, count = json_columns(data, self._kinds), count_lines(data)
        if columns is None or not self.records.add_columns(columns, count):
            return False
        self._count += count
        self.line_count += count
        return True

    def lines(self, text: str) -> None:
        records = []
        for line in filter(str.strip, text.split("\n")):
            self._count += 1
            if (record := json_object(line)) is not None:
                records.append(record)
            elif line.strip() not in ("[", "]"):
                self.records.count_non_numeric(1)
                self.report(f"record {self._count} ({line[:30]!r}) is not a JSON object, and is skipped")
        self.records.add(records, self._read_again)
        if len(text) > self.chunk_size // 8:
            self._kinds = kinds_in(records)


def _records_of(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Turn columns into records, in time proportional to the number of values even if their lengths differ."""
    if (count := max(map(len, columns.values()), default=0)) > MAX_RECORDS:
        raise too_many(MAX_RECORDS, "values in one list")
    records: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, values in columns.items():
        for record, value in zip(records, values, strict=False):
            record[key] = value
    return records


def columns_in(document: dict[str, Any]) -> dict[str, list[Any]]:
    """Return a document's lists, including those that pandas writes as objects keyed by row number."""
    columns = {}
    for key, values in document.items():
        if isinstance(values, list):
            columns[key] = values
        elif isinstance(values, dict) and values and all(row == str(at) for at, row in enumerate(values)):
            columns[key] = list(values.values())
    return columns


def groups_in(document: dict[str, Any]) -> dict[str, dict[str, list[Any]]]:
    """Return the lists of each nested object that has curves, unless the document has curves or a step of its own."""
    columns = columns_in(document)
    is_record = any(not key.endswith("s") and is_counter(key) for key in document.keys() - columns.keys())
    if is_record or "log_history" in document or any(map(is_result, columns)):
        return {}
    groups = {key: columns_in(value) for key, value in document.items() if isinstance(value, dict)}
    return {key: own for key, own in groups.items() if any(is_result(f"{key}/{name}") for name in own)}


def _are_runs(groups: dict[str, dict[str, list[Any]]]) -> bool:
    """Return whether the keys of nested objects name trainings, and not the splits or metrics of one training."""
    return not all(map(is_split_word, groups)) and all(any(map(is_result, own)) for own in groups.values())


def _grouped_records(groups: dict[str, dict[str, list[Any]]], shared: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Turn nested objects into records. A key either labels its run's records or prefixes its metrics."""
    if _are_runs(groups):
        labels = {key: {"run": key} if len(groups) > 1 else {} for key in groups}
        return [record | labels[key] for key, own in groups.items() for record in _records_of(shared | own)]
    by_place: dict[tuple[float, ...], dict[str, Any]] = {}
    for key, own in groups.items():
        columns = shared | {name if is_counter(name) else f"{key}/{name}": values for name, values in own.items()}
        roles, repeats = AxisColumns.of(columns), Counter[tuple[float, ...]]()
        for record in _records_of(columns):
            place = tuple(number(record.get(name or "")) or 0 for name in (roles.epoch, roles.step))
            repeats[place] += 1
            by_place.setdefault((*place, repeats[place]), {}).update(record)
    return [by_place[place] for place in sorted(by_place)]


def _points_of(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Split a long-form record that holds a whole curve, as in an export, into one record for each point."""
    if not isinstance(record.get(layout_of(record).value), list):
        return [record]
    shared = {name: record[name] for name in layout_of(record).labels}
    return [point | shared for point in _records_of(columns_in(record))]


def _stacked(history: list[dict[str, Any]], runs: RunCount = RunCount.ONE) -> RecordTable:
    records = RecordTable(runs=runs)
    try:
        records.add(history)
    except RunCountChanged as restack:
        return _stacked(history, *restack.args)
    return records


def read_history(path: Path) -> RecordTable:
    """Read a whole JSON document: a trainer state, a list of records, or a list of values for each name."""
    document = read_json(path, MAX_TEXT, "replace")  # a stray byte can only be in some text
    history = document.get("log_history") if isinstance(document, dict) else document
    used, runs = set[str](), RunCount.ONE
    if history is None and isinstance(document, dict):
        columns, groups = columns_in(document), groups_in(document)
        history = (_grouped_records(groups, columns) if groups else _records_of(columns)) or None
        used, runs = {*columns, *groups}, RunCount.SEVERAL if len(groups) > 1 and _are_runs(groups) else runs
    if not isinstance(history, list) or not all(isinstance(record, dict) for record in history):
        raise Damaged("it holds no list of logged values. Name a log, such as trainer_state.json")
    records = _stacked([point for record in history for point in _points_of(record)], runs)
    if isinstance(document, dict):
        others = {key: value for key, value in document.items() if not isinstance(value, list) and key not in used}
        records.params |= flatten(others)
    return records


def shared_layout(columns: Columns) -> Layout | None:
    """Return the layout that all records share whichever optional keys they have, or None if they may differ."""
    full = [
        key for key, c in columns.items() if (None not in c.values if isinstance(c, EncodedColumn) else ABSENT not in c)
    ]
    layout = layout_of(columns)
    others = layout_of(full), layout_of(key for key in columns if key in full or not is_result(key))
    return layout if others == (layout, layout) and len(set(map(name_key, columns))) == len(columns) else None


def phases(columns: Columns) -> Array | None:
    """Return `phase_of` for each record, or None if no record names a phase."""
    texts = {key.strip().lower(): column for key, column in columns.items() if isinstance(column, EncodedColumn)}
    phases = np.array([""])
    for key in filter(texts.__contains__, MODE_KEYS):
        own = texts[key].spread([phase_of({key: value}) for value in texts[key].values])
        phases = np.where(phases == "", own, phases)
    return phases if (phases != "").any() else None


def kinds_in(records: list[dict[str, Any]]) -> dict[str, type]:
    """Return the type of each key, ignoring nulls, or an empty dict if any record is nested."""
    pairs = dict.fromkeys((key, type(value)) for record in records for key, value in record.items())
    if any(kind in (dict, list) for _, kind in pairs):
        return {}
    return {key: float for key, _ in pairs} | {key: kind for key, kind in pairs if kind in (str, bool)}
