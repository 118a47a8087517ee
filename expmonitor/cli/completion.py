"""Completes commands, options, SSH hosts and recent locations in the user's shell."""

import argparse
import glob
import os
from collections.abc import Iterable

import argcomplete

from expmonitor.remote.ssh.config_files import host_aliases
from expmonitor.sync.cache.layout import CacheLayout
from expmonitor.workspace.recent import recent_locations


def shell_code(shell: str) -> str:
    """Return the code that makes a shell ask expmonitor for completions."""
    return argcomplete.shellcode(["expmonitor"], shell=shell)


def _paths(prefix: str) -> list[str]:
    folder = prefix.removesuffix(os.path.basename(prefix))
    found = glob.glob(glob.escape(os.path.expanduser(prefix)) + "*")
    return [folder + os.path.basename(path) + "/" * os.path.isdir(path) for path in found]


def complete(parser: argparse.ArgumentParser, commands: Iterable[str]) -> None:
    """Send the shell its completions and exit. No host is contacted. `commands` are offered beside the locations."""

    def values(prefix: str, action: argparse.Action, parsed_args: argparse.Namespace, **_: object) -> list[str]:
        if action.metavar != "LOCATION":
            return _paths(prefix) if action.metavar in ("FILE", "DIR") else []
        hosts = [f"{alias}:" for alias in host_aliases(parsed_args.ssh_config)]
        return [*commands, *hosts, *recent_locations(CacheLayout(parsed_args.cache_dir)), *_paths(prefix)]

    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=values)  # type: ignore[arg-type]
