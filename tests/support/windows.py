"""What the tests need in order to run on Windows."""

import functools
import sys
from pathlib import Path

import pytest

from expmonitor.model.system import WINDOWS


def not_on_windows(reason):
    """Return a mark that skips a test of something that Windows does not have."""
    return pytest.mark.skipif(WINDOWS, reason=reason)


def _with_defaults_for_tests(method, **defaults):
    @functools.wraps(method)
    def call(path, *arguments, **options):
        is_binary = method.__name__ == "open" and "b" in (arguments[0] if arguments else options.get("mode", ""))
        is_test = not sys._getframe(1).f_globals["__name__"].startswith(("expmonitor", "pathlib"))
        if is_test and not is_binary and len(arguments) <= (method.__name__ != "read_text"):
            options = defaults | options
        return method(path, *arguments, **options)

    return call


def write_text_as_a_cluster_does():
    """Make the tests' own text files UTF-8 with line feeds. The product's calls keep the defaults of Windows."""
    Path.read_text = _with_defaults_for_tests(Path.read_text, encoding="utf-8")
    Path.write_text = _with_defaults_for_tests(Path.write_text, encoding="utf-8", newline="\n")
    Path.open = _with_defaults_for_tests(Path.open, encoding="utf-8", newline="\n")
