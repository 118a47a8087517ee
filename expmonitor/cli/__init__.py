"""The command line. It exits with 0 on success, 1 if something could not be read, and 2 on wrong usage."""

import atexit
import gc
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from expmonitor.model.errors import MonitorError, unexpected
from expmonitor.model.runtime import ALLOCATIONS_PER_COLLECTION, fewer_collections, short_blas_spin

# Each command is a function in a module of the same name, except for these. Only the one that runs is imported.
_RENAMED = {"": "window", "demo": "window", "list": "list_runs"}


@short_blas_spin()
def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in the process's arguments, and return its exit status."""
    from expmonitor.cli.arguments import parse
    from expmonitor.cli.streams import filtered_output
    from expmonitor.monitor.log_file import logging_to_file

    with filtered_output():
        with fewer_collections():
            args = parse(sys.argv[1:] if argv is None else argv)
        if argv is None:  # exit normally, so that ssh processes are stopped
            signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        if argv is None and args.command in ("list", "compare", "sync") and not getattr(args, "watch", False):
            # These keep nearly all that they allocate until they exit, so frequent collections only cost time.
            gc.set_threshold(5 * ALLOCATIONS_PER_COLLECTION)
            atexit.register(gc.freeze)  # The interpreter would otherwise collect once more as it exits.
        with logging_to_file(args.verbose):
            return _run(args)


def _run(args: Namespace) -> int:
    name = "watch" if args.command == "sync" and args.watch else _RENAMED.get(args.command, args.command)
    try:
        with fewer_collections():
            command = getattr(_import_during_login(f"expmonitor.cli.{name}", args), name)
        from expmonitor.runs.input_files import retaining_inputs

        with retaining_inputs():
            status = command(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as head, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except MonitorError as error:
        message = str(error)
    except Exception as error:
        if os.environ.get("EXPMONITOR_DEBUG"):
            raise
        message = unexpected(error)
    finally:
        for connection in args.connections.values():
            connection.close()
    from expmonitor.cli.printing import say

    say(message)
    return 1


def _import_during_login(module: str, args: Namespace) -> ModuleType:
    """Import a command's module. If the command reads from one SSH host, log in to it meanwhile."""
    hosts = {each.machine: each for each in args.locations if each.kind == "ssh"}
    if len(hosts) != 1 or args.offline or module in sys.modules or module.endswith(("window", "watch")):
        return import_module(module)
    from concurrent.futures import ThreadPoolExecutor

    from expmonitor.remote.ssh.prompts import ask_on_terminal
    from expmonitor.remote.ssh.sftp import EarlyConnection
    from expmonitor.remote.ssh.transports import SshClient

    ((machine, location),) = hosts.items()
    with ThreadPoolExecutor(1) as importer:  # Prompts stay on the main thread, where Ctrl+C ends them.
        imported = importer.submit(import_module, module)
        ssh = SshClient(args.ssh_config, args.transport)
        args.connections = {machine: EarlyConnection(ssh, location, ask_on_terminal)}
        return imported.result()
