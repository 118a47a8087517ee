"""What the user's ssh configuration says of a host, as ssh itself reads it."""

import os
import socket
import subprocess
from collections.abc import Sequence

_READ_SECONDS = 15.0  # `Match exec` and `CanonicalizeHostname` can wait on the network


def settings_for(arguments: Sequence[str]) -> dict[str, str]:
    """By lower-case keyword. Empty if ssh cannot tell; the login then fails, and gives the reason."""
    try:
        said = subprocess.run(
            ["ssh", "-G", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_READ_SECONDS,
            start_new_session=True,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return {key: value for key, _, value in (line.partition(" ") for line in os.fsdecode(said).splitlines())}


def open_master(settings: dict[str, str]) -> str | None:
    """The socket of the user's own ControlMaster, if one listens there."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(settings["controlpath"])
        except (KeyError, OSError):
            return None
    return settings["controlpath"]


def literal(text: str) -> str:
    """For an option in which ssh expands % tokens."""
    return text.replace("%", "%%")
