"""The command line. It exits with 0 on success, 1 if something could not be read, and 2 on wrong usage."""

import atexit
import gc
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from expmonitor.model.errors import MonitorError, unexpected
from expmonitor.model.runtime import ALLOCATIONS_PER_COLLECTION, fewer_collections, short_blas_spin

# The module that implements each command, in a function of the same name. Only the one that runs is imported.
_COMMANDS = {
    "": "window",
    "demo": "window",
    "list": "list_runs",
    "sync": "sync",
    "export": "export",
    "compare": "compare",
}


@short_blas_spin()
def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in the process's arguments, and return its exit status."""
    with fewer_collections():
        from expmonitor.cli.arguments import parse  # loads numpy
    from expmonitor.cli.printing import filtered_output
    from expmonitor.monitor.log_file import logging_to_file
    from expmonitor.runs.input_files import retaining_inputs

    with filtered_output():
        args = parse(sys.argv[1:] if argv is None else argv)
        if argv is None:  # exit normally, so that ssh processes are stopped
            signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        if argv is None and args.command in ("list", "compare"):
            # These keep nearly all that they allocate until they exit, so frequent collections only cost time.
            gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
            atexit.register(gc.freeze)  # The interpreter would otherwise collect once more as it exits.
        with logging_to_file(args.verbose), retaining_inputs():
            return _run(args)


def _run(args: Namespace) -> int:
    from expmonitor.cli.printing import say

    name = "watch" if args.command == "sync" and args.watch else _COMMANDS[args.command]
    try:
        status = getattr(import_module(f"expmonitor.cli.{name}"), name)(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as head, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except MonitorError as error:
        say(str(error))
    except Exception as error:
        if os.environ.get("EXPMONITOR_DEBUG"):
            raise
        say(unexpected(error))
    return 1
