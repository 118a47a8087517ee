"""What the tests need in order to run on Windows."""

import errno
import functools
import os
import re
import sys
import traceback
from contextlib import suppress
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


def _write_text_as_a_cluster_does():
    """Make the tests' own text files UTF-8 with line feeds. The product's calls keep the defaults of Windows."""
    Path.read_text = _with_defaults_for_tests(Path.read_text, encoding="utf-8")
    Path.write_text = _with_defaults_for_tests(Path.write_text, encoding="utf-8", newline="\n")
    Path.open = _with_defaults_for_tests(Path.open, encoding="utf-8", newline="\n")


class _NoSymlinks(OSError):
    pass


def _check_new_symlinks():
    """Make the creation of a symbolic link fail where it is refused or, as under Wine, does nothing."""
    symlink = os.symlink

    def checked(source, link, *arguments, **options):
        with suppress(OSError):
            symlink(source, link, *arguments, **options)
        if not os.path.islink(link):
            raise _NoSymlinks

    os.symlink = checked


def _spell_paths_as_locations():
    """Make `str(path)` in a test module use forward slashes, as a run's location does.

    The product, and the fixtures that pass paths to it, still get backslashes.
    """
    native = Path.__str__

    def text(path):
        is_test = sys._getframe(1).f_globals["__name__"].rpartition(".")[2].startswith("test_")
        return native(path).replace("\\", "/") if is_test else native(path)

    Path.__str__ = text


def adapt_tests():
    """Let tests that are written for Linux mean the same on Windows, without changing what the product sees."""
    import _winapi

    _write_text_as_a_cluster_does()
    _spell_paths_as_locations()
    _check_new_symlinks()
    vars(_winapi).pop("CopyFile2", None)  # Wine 8 aborts in it. Without it, shutil.copy2 copies the bytes itself.


def skip_if_the_file_cannot_exist(error):
    """Skip a test that failed to make its own files: a symbolic link, or a name that Windows forbids, such as `a<b`."""
    if isinstance(error, _NoSymlinks):
        pytest.skip("symbolic links need a privilege on Windows, and Wine has none")
    frames = [frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_about_a_name = error.errno == errno.EINVAL and re.search(
        r'[<>"|?*\0-\x1f]|..:', str(error.filename2 or error.filename)
    )
    if WINDOWS and is_about_a_name and not any(name.startswith("expmonitor") for name in frames):
        pytest.skip("Windows does not allow the name of this test's file")
