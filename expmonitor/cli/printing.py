"""The commands' output: messages, JSON and tables, without the control characters that could control a terminal."""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

from expmonitor.charts.tables import TABLE_FORMATS, ReportTable, printable
from expmonitor.export.files import json_safe, save_text
from expmonitor.model.redaction import redact_text
from expmonitor.model.system import configure_output, write_error

_CONTROLS = r"[\0-\x08\v\f\x0e-\x1f\x7f-\x9f]"
# A progress bar returns to the start of its line and moves up to its own row.
_BAR_MOVEMENT = re.compile(r"(?:\x1b\[A)+")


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


class _Filtered:
    """A text stream that writes a space in place of each control character but tab and line feed."""

    def __init__(self, stream: TextIO | None, keeps_returns: bool) -> None:
        if isinstance(stream, io.TextIOWrapper):
            configure_output(stream)
        self._stream = stream or io.StringIO()  # None if the program was started with it closed
        self._unsafe = re.compile(_CONTROLS if keeps_returns else _CONTROLS + r"|\r")

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text if _BAR_MOVEMENT.fullmatch(text) else self._unsafe.sub(" ", text))
        except OSError as error:
            raise write_error(error) from None

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            raise write_error(error) from None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def filtered_output() -> Iterator[None]:
    """Filter standard output and standard error during the block.

    Carriage returns stay in CSV that goes to a file or a pipe, and on standard error, where progress bars need them.
    """
    out = _Filtered(sys.stdout, keeps_returns=not (sys.stdout and sys.stdout.isatty()))
    errors = _Filtered(sys.stderr, keeps_returns=True)
    with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, errors)):
        yield
