"""Filters the control characters that could control a terminal out of standard output and standard error."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from expmonitor.model.system import configure_output, write_error

_CONTROLS = r"[\0-\x08\v\f\x0e-\x1f\x7f-\x9f]"
# A progress bar returns to the start of its line and moves up to its own row.
_BAR_MOVEMENT = re.compile(r"(?:\x1b\[A)+")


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
