"""The commands' output: messages, JSON and tables."""

import json
import sys
from pathlib import Path
from typing import Any

from expmonitor.charts.tables import TABLE_FORMATS, ReportTable, printable
from expmonitor.export.files import json_safe, save_text
from expmonitor.model.redaction import redact_text


def say(message: str) -> None:
    """Print a message on standard error, with any secrets redacted."""
    print(f"expmonitor: {printable(redact_text(message))}", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """Print a value as JSON on standard output."""
    print(json.dumps(json_safe(value), indent=1))


def write_table(table: ReportTable, output: str) -> None:
    """Save a table in the format that the file's suffix names, or print it as CSV if `output` is "-"."""
    path = Path(output)
    if output == "-":
        print(table.csv(), end="")
    elif path.suffix.lower() == ".json":
        save_text(path, json.dumps(json_safe(table.records()), default=str) + "\n")
    else:
        save_text(path, TABLE_FORMATS[path.suffix.lower()](table))
