"""The command line. Exit status: 0 done, 1 something could not be read (the rest is done), 2 wrong usage."""

from __future__ import annotations

import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from expmonitor.cli import commands
from expmonitor.cli.arguments import parse
from expmonitor.cli.compare import compare
from expmonitor.cli.load_runs import say
from expmonitor.errors import MonitorError, unexpected
from expmonitor.logfile import logging_to_file

_COMMANDS = {
    "": commands.window,
    "demo": commands.window,
    "list": commands.list_runs,
    "sync": commands.sync,
    "export": commands.export,
    "compare": compare,
}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    args = parse(sys.argv[1:] if argv is None else argv)
    if argv is None:  # so that ssh is ended on the way out
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with logging_to_file(args.verbose):
        return _run(args)


def _run(args: Namespace) -> int:
    try:
        status = _COMMANDS[args.command](args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as head, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except MonitorError as error:
        say(str(error))
    except Exception as error:
        if os.environ.get("EXPMONITOR_DEBUG"):
            raise
        say(unexpected(error))
    return 1
