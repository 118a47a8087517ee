"""Read a run's tables: delimited text, JSON lines and JSON documents."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from expmonitor.model.data import Series
from expmonitor.model.errors import Damaged, problem_with
from expmonitor.model.files import HEAD_BYTES
from expmonitor.model.run import Run
from expmonitor.readers.base import Reading
from expmonitor.readers.decoders.tables.delimited import Delimited
from expmonitor.readers.decoders.tables.json_logs import JsonLines, RecordTable, read_history
from expmonitor.readers.decoders.tables.stack import RunCurves
from expmonitor.readers.decoders.values.plain import first_bytes
from expmonitor.readers.training.heads import compares_configurations, is_binary, is_history, is_json
from expmonitor.readers.training.layouts import table_prefix
from expmonitor.readers.training.metric_files import run_and_metric


class TableSource(NamedTuple):
    """The data of one run in one table."""

    table: RunCurves
    params: dict[str, Any]
    done: bool
    renamed: tuple[str, str] | None = None  # the only column of a file that is named after its metric, and that metric

    def series(self, prefix: str) -> dict[str, Series]:
        """Return the table's series under the names that they have in the run."""
        if self.renamed is None:
            return self.table.series(prefix)
        column, name = self.renamed
        return {name: self.table.series()[column].renamed(name)}


class Tables:
    """The tables of one claim, split into the runs that they hold."""

    def __init__(self) -> None:
        self._parts: dict[str, list[tuple[str, TableSource]]] = {}

    def read(self, reading: Reading, names: list[str], is_folder: bool) -> list[tuple[str, TableSource]]:
        """Return each table with the prefix for its metrics. Tables that hold several runs are left to `runs`.

        CSV tables come last, so that they win when a metric is logged twice.
        """
        tables = [(name, table) for name in names if (table := self._table(reading, name))]
        self._parts = {}
        for name, table in sorted(tables, key=lambda pair: isinstance(pair[1], Delimited)):
            prefix = table_prefix(name, len(names) == 1)
            for problem in filter(None, [table.table.problem, isinstance(table, RecordTable) and table.problem]):
                reading.report(problem_with(name, Damaged(problem)))
            for part, (curves, params) in table.table.parts().items():
                source = TableSource(curves, table.params | params, table.done)
                columns = [each for each in curves.series() if each not in (table.table.roles.time, "rank")]
                named = is_folder and len(columns) == 1 and run_and_metric(name, columns[0], bool(prefix))
                if named:
                    source = source._replace(renamed=(columns[0], named[1]))
                self._parts.setdefault(part or (named[0] if named else ""), []).append((prefix, source))
        return self._parts.pop("", [])

    def runs(self, whole: Run) -> list[Run]:
        """Return a run for each seed or fold that the last read found, and `whole` if it has curves of its own."""
        runs = [whole] if whole.series or not self._parts else []
        for part, sources in self._parts.items():
            series: dict[str, Series] = {}
            params = dict(whole.params)
            for prefix, source in sources:
                series |= source.series(prefix)
                params |= source.params
            run = replace(whole, id=replace(whole.id, part=part), name=f"{whole.name} {part}")
            runs.append(replace(run, series=series, params=params, step_name=sources[-1][1].table.step_name))
        return runs

    def _table(self, reading: Reading, name: str) -> RecordTable | Delimited | None:
        if (kind := reading.parsed(name, _parser_class)) is None:
            return None
        if kind is RecordTable:
            return reading.parsed(name, read_history)
        reading.forget(name, Delimited if kind is JsonLines else JsonLines)
        parser = reading.follow(name, kind, kind)
        if isinstance(parser, JsonLines):
            return parser.records
        has_curves = any(curves.series() for curves, _ in parser.table.parts().values())
        if not parser.understood or (parser.table.rows and not has_curves):
            cause = "it has no columns of numbers under a line of names. Name a CSV, TSV or JSON-lines log"
            reading.report(problem_with(name, Damaged(cause)))
        elif parser.table.step_name == "row" and reading.parsed(name, _is_comparison):
            cause = "its rows are different configurations, not steps of one training. Name a training's log instead"
            reading.report(problem_with(name, Damaged(cause)))
        return parser


def _is_comparison(path: Path) -> bool:
    return compares_configurations(first_bytes(path, HEAD_BYTES))


def _parser_class(path: Path) -> type:
    """Return the parser class for a file. A .json may be one document or JSON lines, and a .txt may be anything."""
    head = first_bytes(path, HEAD_BYTES)
    if is_binary(head):
        raise Damaged("it is a binary file of a kind that expmonitor does not read. Name a log, or save it as CSV")
    has_lines = path.suffix.lower() in (".jsonl", ".ndjson")
    if not is_json(head):
        return JsonLines if has_lines else Delimited
    # An array, an indented object, or a single line whose first value is a list.
    is_document = re.match(rb'\W*?(\[|\{\s*[\r\n]|\{\s*"[^"]*":\s*\[[^\n]*\n?\Z)', head)
    if is_document and path.suffix.lower() == ".json":
        return RecordTable
    is_array = re.match(rb"[^{]*?\[", head)
    # An array with a record a line can be followed as it grows.
    is_followed = (has_lines and not is_array) or re.match(rb"\W*?\[\s*\n\s*\{[^\n]*\}", head)
    return RecordTable if not is_followed and is_history(head) else JsonLines
